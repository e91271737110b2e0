import pytest

from tests.report.null_results import write_inputs
from tests.report.scans import run_small_scan


@pytest.fixture(scope="package")
def scan_directory(tmp_path_factory):
    """The output directory of `run_small_scan`."""
    return run_small_scan(tmp_path_factory.mktemp("scan"))


@pytest.fixture(scope="package")
def null_input_directory(tmp_path_factory):
    """A directory of input files with no signal, from `write_inputs`."""
    directory = tmp_path_factory.mktemp("null_inputs")
    write_inputs(directory)
    return directory
