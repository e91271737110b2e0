import itertools

import pytest
import xarray as xr

from evobatch.config.grid import load_experiment
from evobatch.launcher import launch_experiment


@pytest.fixture
def run_paths(tmp_path):
    """A function that runs `paths` on a table (a path or CSV text) and overrides, and returns the dataset."""
    run_indices = itertools.count()

    def run_experiment(table, *arguments):
        output_directory = tmp_path / f"run{next(run_indices)}"
        if isinstance(table, str):
            (tmp_path / "table.csv").write_text(table)
            table = tmp_path / "table.csv"
        launch_experiment(
            load_experiment(
                [
                    "experiment=paths",
                    f"table={table}",
                    f"output={output_directory}",
                    "executor=serial",
                    "report=false",
                    *arguments,
                ]
            )
        )
        return (
            xr.load_dataset(output_directory / "results.nc")
            .isel(walk=0)
            .assign_attrs(output_directory=output_directory)
        )

    return run_experiment
