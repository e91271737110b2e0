import pytest
import xarray as xr

from evobatch.config.grid import load_experiment
from evobatch.launcher import check_experiment, launch_experiment


def load_gene_experiment(settings):
    """Return the serial experiment, without a report, that the mapping `settings` overrides `pgbsm` with."""
    arguments = [
        f"{key}={value}" for key, value in {"experiment": "pgbsm", "executor": "serial", **settings}.items()
    ]
    return load_experiment([*arguments, "report=false"])


@pytest.fixture(scope="session")
def run(tmp_path_factory):
    """A function that runs keyword settings in process, and returns the outcome and the dataset."""

    def run(**settings):
        outcome = launch_experiment(
            load_gene_experiment({"output": tmp_path_factory.mktemp("output"), **settings})
        )
        return outcome, xr.load_dataset(outcome.output_directory / "results.nc")

    return run


@pytest.fixture(scope="session")
def check_settings():
    """A function that returns the plan and the problems of keyword settings, as `check=true` does."""
    return lambda **settings: check_experiment(load_gene_experiment(settings))
