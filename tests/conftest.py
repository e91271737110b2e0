import os
import subprocess
import sys
from pathlib import Path

import pytest
from hypothesis import settings

from evobatch.numerics.blas_threads import limit_blas_threads

# Derandomised, so that a failure repeats; no deadline, because a first call may compile a kernel.
settings.register_profile("evobatch", derandomize=True, deadline=None, max_examples=40, database=None)
settings.load_profile("evobatch")


@pytest.fixture(scope="session", autouse=True)
def single_blas_thread():
    """Tests that call the kernels directly would otherwise oversubscribe the cores under `pytest -n`."""
    with limit_blas_threads():
        yield


@pytest.fixture(scope="session")
def real_data():
    """The directory of public data sets, which the project does not carry."""
    directory = Path(os.environ.get("EVOBATCH_DATA") or Path(__file__).parents[2] / "shared" / "data")
    if not directory.is_dir():
        pytest.skip("needs the public data sets: set EVOBATCH_DATA to their directory")
    return directory


@pytest.fixture(scope="session")
def shared_cases(real_data):
    """The directory of small inputs with known results, which the project does not carry."""
    if not (directory := real_data.parent / "cases").is_dir():
        pytest.skip("needs the directory `cases` beside the public data sets")
    return directory


@pytest.fixture(scope="session")
def installed_wheel(tmp_path_factory):
    """A directory that holds the installed wheel, with its command in `bin`."""
    directory, pip = tmp_path_factory.mktemp("wheel"), [sys.executable, "-m", "pip", "-q"]
    subprocess.run([*pip, "wheel", "--no-deps", "-w", directory, Path(__file__).parents[1]], check=True)
    subprocess.run(
        [*pip, "install", "--no-deps", "-t", directory / "site", *directory.glob("*.whl")], check=True
    )
    return directory / "site"


def pytest_addoption(parser):
    parser.addoption("--slow", action="store_true", help="also run the cluster, install and docs tests")
    parser.addoption("--driver-kills", type=int, default=5, help="drivers to kill per study on the cluster")


def pytest_runtest_setup(item):
    if item.get_closest_marker("slow") and not item.config.getoption("--slow"):
        pytest.skip("takes minutes: run with --slow")
