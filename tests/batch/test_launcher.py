import errno
import fcntl
import json
import os
import pickle
import socket
import zlib
from pathlib import Path

import netCDF4
import numpy as np
import pandas as pd
import pytest
import xarray as xr

from evobatch.batch.running.worker import TaskReply
from evobatch.batch.storage.manifest import Manifest
from evobatch.batch.storage.outcome import PointMessage, RunOutcome
from evobatch.batch.storage.output_directory import lock_output_directory
from evobatch.errors import EvobatchError, InputError
from evobatch.launcher import check_experiment, launch_experiment
from evobatch.report.grids import format_grid_table
from evobatch.results.results_io import FORMAT_VERSION
from evobatch.study_interface import CostEstimate, VariableSchema
from tests.batch import toy
from tests.batch.toy import ToyStudy, make_toy_experiment, pop_recorded_calls
from tests.cli_helpers import list_checkpoints, load_results, wait_until


def test_a_run_leaves_its_results_and_no_checkpoints(tmp_path):
    launch_experiment(make_toy_experiment(tmp_path))
    assert pop_recorded_calls(tmp_path) == ["ccc", "bb", "a"]  # the longest first
    names = {path.name for path in (tmp_path / "out").iterdir()}
    assert names - {".lock", ".manifest"} == {"results.nc", "summary.csv", "config.yaml", "run.log"}
    dataset = load_results(tmp_path / "out")
    assert dataset["length"].to_series().to_dict() == {"a": 1, "bb": 2, "ccc": 3}
    assert (dataset["length"].dtype, dataset["even"].dtype) == (np.int32, bool)
    assert dataset.attrs["format_version"] == FORMAT_VERSION
    assert "numba" in json.loads(dataset.attrs["versions"])


def test_a_finished_run_is_not_modified(tmp_path):
    first_outcome = launch_experiment(make_toy_experiment(tmp_path))
    modification_time = (tmp_path / "out" / "results.nc").stat().st_mtime_ns
    pop_recorded_calls(tmp_path)
    assert launch_experiment(make_toy_experiment(tmp_path)) == first_outcome
    assert not pop_recorded_calls(tmp_path)
    assert (tmp_path / "out" / "results.nc").stat().st_mtime_ns == modification_time


@pytest.mark.parametrize("max_buffered_cells", [10**6, 0])
def test_grid_points_of_different_shapes_are_padded(tmp_path, monkeypatch, max_buffered_cells):
    monkeypatch.setattr("evobatch.batch.storage.netcdf.MAX_BUFFERED_CELLS", max_buffered_cells)
    outcome = launch_experiment(make_toy_experiment(tmp_path, sweep=("width", [1, 3])))
    row = load_results(tmp_path / "out")["row"]
    assert row.dims == ("width", "item", "column")
    np.testing.assert_equal(row.sel(item="a").values, [[0.5, np.nan, np.nan], [0.5, 1.5, 2.5]])
    assert outcome.findings[0] == "[width=1] int32 {'item': 3, 'column': 1}"
    assert pd.read_csv(tmp_path / "out" / "summary.csv")["width"].tolist() == [1, 1, 1, 3, 3, 3]


@pytest.mark.parametrize("max_buffered_cells", [10**6, 0])
def test_grid_points_are_aligned_by_label(tmp_path, monkeypatch, max_buffered_cells):
    monkeypatch.setattr("evobatch.batch.storage.netcdf.MAX_BUFFERED_CELLS", max_buffered_cells)
    outcome = launch_experiment(make_toy_experiment(tmp_path, sweep=("names", [["a", "bb"], ["ccc", "a"]])))
    dataset = load_results(tmp_path / "out")
    assert dataset["item"].values.tolist() == ["a", "bb", "ccc"]
    np.testing.assert_equal(dataset["length"].values, [[1, 2, np.nan], [1, np.nan, 3]])
    assert outcome.findings[1].endswith("int32 {'item': 2, 'column': 2}")
    assert pd.read_csv(tmp_path / "out" / "summary.csv")["item"].tolist() == ["a", "bb", "ccc", "a"]


def test_names_stay_text_in_tables(tmp_path):
    launch_experiment(make_toy_experiment(tmp_path, names=["=1+1", "@x", "plain"]))
    assert pd.read_csv(tmp_path / "out" / "summary.csv")["item"].tolist() == ["'=1+1", "'@x", "plain"]
    assert load_results(tmp_path / "out")["item"].values.tolist() == ["=1+1", "@x", "plain"]


def run_with_failed_task(directory):
    """Run the toy experiment in `directory` with the task "bb" failing, and return the outcome."""
    (directory / "bb").write_text("raise")
    outcome = launch_experiment(make_toy_experiment(directory))
    (directory / "bb").unlink()
    pop_recorded_calls(directory)
    return outcome


def test_only_the_failed_task_is_retried(tmp_path):
    assert run_with_failed_task(tmp_path).failures == ["bb: ZeroDivisionError: injected fault"]
    np.testing.assert_equal(load_results(tmp_path / "out")["length"].values, [1, np.nan, 3])
    with xr.open_dataset(tmp_path / "out" / "results.nc") as reader:
        assert not launch_experiment(make_toy_experiment(tmp_path)).failures
        assert np.isnan(reader["row"].values[1]).all()  # its file was replaced, not overwritten
    assert pop_recorded_calls(tmp_path) == ["bb"]
    assert load_results(tmp_path / "out")["length"].values.tolist() == [1, 2, 3]


def test_collecting_computes_nothing(tmp_path):
    run_with_failed_task(tmp_path)
    assert launch_experiment(make_toy_experiment(tmp_path, collect=True)).failures == ["bb: not run yet"]
    assert not pop_recorded_calls(tmp_path)


@pytest.mark.parametrize("damage", [lambda b: b[:-9], lambda b: b"", lambda b: b[:40] + b"\xff" + b[41:]])
def test_a_damaged_checkpoint_is_computed_again(tmp_path, damage):
    run_with_failed_task(tmp_path)
    for path in list_checkpoints(tmp_path / "out"):
        path.write_bytes(damage(path.read_bytes()))
    launch_experiment(make_toy_experiment(tmp_path))
    assert sorted(pop_recorded_calls(tmp_path)) == ["a", "bb", "ccc"]


def test_a_checkpoint_cannot_run_code(tmp_path):
    run_with_failed_task(tmp_path)
    content = pickle.dumps(os.getcwd)
    list_checkpoints(tmp_path / "out")[0].write_bytes(zlib.crc32(content).to_bytes(4) + content)
    with pytest.raises(EvobatchError, match="not plain data"):
        launch_experiment(make_toy_experiment(tmp_path))


@pytest.mark.parametrize("name", ["results.nc", "summary.csv"])
def test_a_full_disk_loses_nothing(tmp_path, monkeypatch, name):
    original_replace = Path.replace

    def replace_or_fail(temporary_path, path):
        if path.name == name:
            raise OSError(errno.ENOSPC, "No space left on device")
        return original_replace(temporary_path, path)

    monkeypatch.setattr(Path, "replace", replace_or_fail)
    with pytest.raises(OSError, match=f"{name}: No space left"):
        launch_experiment(make_toy_experiment(tmp_path))
    assert not list((tmp_path / "out").glob("*results.nc*"))
    monkeypatch.undo()
    pop_recorded_calls(tmp_path)
    launch_experiment(make_toy_experiment(tmp_path))
    assert not pop_recorded_calls(tmp_path)


def test_a_different_experiment_is_rejected(tmp_path):
    launch_experiment(make_toy_experiment(tmp_path))
    original_files = {path: path.read_bytes() for path in (tmp_path / "out").iterdir()}
    with pytest.raises(InputError, match="width is 2 there and 3 here"):
        launch_experiment(make_toy_experiment(tmp_path, width=3))
    assert {path: path.read_bytes() for path in (tmp_path / "out").iterdir()} == original_files


def test_results_from_other_input_are_kept(tmp_path):
    (tmp_path / "version").write_text("1")
    launch_experiment(make_toy_experiment(tmp_path))
    (tmp_path / "version").write_text("2")
    with pytest.raises(InputError, match=r"before input\.txt changed"):
        launch_experiment(make_toy_experiment(tmp_path))


def test_a_directory_with_unrelated_files_is_rejected(tmp_path):
    (tmp_path / "out").mkdir()
    (tmp_path / "out" / "summary.csv").write_text("mine")
    with pytest.raises(InputError, match="not an evobatch run"):
        launch_experiment(make_toy_experiment(tmp_path))


def test_two_runs_cannot_share_an_output_directory(tmp_path):
    experiment = make_toy_experiment(tmp_path)
    with (
        lock_output_directory(tmp_path / "out", experiment),
        pytest.raises(InputError, match="Another run is writing"),
    ):
        launch_experiment(experiment)


@pytest.mark.parametrize("error_number", [errno.ENOSYS, errno.ENOLCK])
def test_without_flock_a_live_run_blocks_and_a_killed_run_resumes(tmp_path, monkeypatch, error_number):
    def raise_os_error(*_):
        raise OSError(error_number, os.strerror(error_number))

    monkeypatch.setattr(fcntl, "flock", raise_os_error)
    monkeypatch.setattr("evobatch.numerics.locks.LEASE_SECONDS", 0.6)
    experiment = make_toy_experiment(tmp_path)
    with lock_output_directory(tmp_path / "out", experiment):
        with pytest.raises(InputError, match="Another run is writing"):
            launch_experiment(experiment)
        lock_files = {path: path.read_text() for path in (tmp_path / "out").glob(".lock*")}
    for path, text in lock_files.items():  # as a run that was killed on another node leaves them
        path.write_text(text.replace(socket.gethostname(), "another-node"))
    assert not launch_experiment(experiment).failures


def test_new_results_delete_the_outdated_report(tmp_path):
    run_with_failed_task(tmp_path)
    (tmp_path / "out" / "figures").mkdir()
    for name in ("report.html", "figures/a.svg", "figures/a.pdf"):
        Manifest(tmp_path / "out").write_text(tmp_path / "out" / name, "partial")
    (tmp_path / "out" / "figures" / "mine.png").write_text("partial")
    launch_experiment(make_toy_experiment(tmp_path))
    assert not (tmp_path / "out" / "report.html").exists()
    assert [path.name for path in (tmp_path / "out" / "figures").iterdir()] == ["mine.png"]


def test_findings_of_another_version_are_labelled(tmp_path):
    launch_experiment(make_toy_experiment(tmp_path))
    with netCDF4.Dataset(tmp_path / "out" / "results.nc", "a") as file:
        file.versions = json.dumps({"evobatch": "0.0.7", "evobatch_source": "other"})
    assert (
        "another build of evobatch (0.0.7"
        in launch_experiment(make_toy_experiment(tmp_path)).format_lines()[0]
    )


def patch_length_dimensions(monkeypatch, dimensions):
    """Patch `ToyStudy` with `monkeypatch`, so that `length` has `dimensions` when the width is 3."""

    def initialize_study(self, settings):
        self.settings = settings
        if settings.width == 3:
            self.variables = self.variables | {"length": VariableSchema(dimensions, "int32", "")}

    def iter_blocks(self, results):
        yield {"item": ["a"], "length": [[1, 2, 3]] if self.settings.width == 3 else [7]}

    monkeypatch.setattr(ToyStudy, "__init__", initialize_study)
    monkeypatch.setattr(ToyStudy, "iter_blocks", iter_blocks)
    monkeypatch.setattr(
        ToyStudy, "summarise", lambda _, dataset: toy.StudySummary({}, [str(dataset["length"].values)])
    )


@pytest.mark.parametrize("max_buffered_cells", [10**6, 0])
def test_a_variable_is_repeated_along_a_dimension_that_its_point_lacks(
    tmp_path, monkeypatch, max_buffered_cells
):
    monkeypatch.setattr("evobatch.batch.storage.netcdf.MAX_BUFFERED_CELLS", max_buffered_cells)
    patch_length_dimensions(monkeypatch, ("item", "column"))
    outcome = launch_experiment(make_toy_experiment(tmp_path, sweep=("width", [3, 1])))
    assert load_results(tmp_path / "out")["length"].values.tolist() == [[[1, 2, 3]], [[7, 7, 7]]]
    assert [line.split("] ")[1] for line in outcome.findings] == ["[[1 2 3]]", "[7]"]


def test_an_unmergeable_grid_is_rejected_before_running(tmp_path, monkeypatch):
    patch_length_dimensions(monkeypatch, ("column",))
    with pytest.raises(InputError, match="`length` in different ways"):
        launch_experiment(make_toy_experiment(tmp_path, sweep=("width", [3, 1])))
    assert not pop_recorded_calls(tmp_path)


@pytest.mark.parametrize(
    ("cost", "message"),
    [
        (CostEstimate(1, 1e15, 1), "1,000 TB of memory"),
        (CostEstimate(1, 1, 1e18), "TB of disk"),
        (CostEstimate(1e12, 1, 1), "32,000 years"),
    ],
)
def test_a_run_that_exceeds_resources_is_rejected_before_running(tmp_path, monkeypatch, cost, message):
    monkeypatch.setattr(ToyStudy, "estimate_cost", lambda _: cost)
    for entry_point in (check_experiment, launch_experiment):
        with pytest.raises(InputError, match=message):
            entry_point(make_toy_experiment(tmp_path))
    assert not (tmp_path / "out").exists()


def test_the_plan_sums_the_costs_of_grid_points(tmp_path, monkeypatch):
    monkeypatch.setattr(ToyStudy, "estimate_cost", lambda _: CostEstimate(100, 50e6, 2e6))
    plan, _ = check_experiment(make_toy_experiment(tmp_path, sweep=("width", [1, 2, 3])))
    assert (
        plan[-1] == "Expect about 5 minutes of CPU time, 370 MB of memory for each worker, and 6 MB of disk."
    )


def test_the_progress_bar_refreshes_during_a_long_task(tmp_path, monkeypatch, capsys):
    def run_after_refresh(*_):
        wait_until(lambda: "ccc: " in capsys.readouterr().err, timeout_seconds=20)
        return toy.run_toy_task("ccc", 2, tmp_path)

    monkeypatch.setattr("evobatch.batch.running.progress.LOG_REFRESH_SECONDS", 0.05)
    monkeypatch.setattr(
        "evobatch.batch.running.pools.run_pickled_call",
        lambda task_id, _: TaskReply(task_id, pickle.dumps(run_after_refresh())),
    )
    assert not launch_experiment(make_toy_experiment(tmp_path, names=["ccc"])).failures


def test_a_grid_ends_with_a_table_and_each_warning_once(tmp_path):
    labels = {"size": [10, 20], "shape": ["a", "b"]}
    table = format_grid_table({"Mean": xr.DataArray([[0.12345, 1234.5], [np.nan, 3]], labels)}, list(labels))
    rows = ["size shape Mean", "10 a 0.123", "10 b 1234.50", "20 a -", "20 b 3"]
    assert [" ".join(line.split()) for line in table] == rows
    warnings = [
        PointMessage("m=[a] size=10", "Odd."),
        PointMessage("m=[a] size=20", "Odd."),
        PointMessage("m=[a] size=20", "Odder."),
    ]
    assert [PointMessage.from_stored_line(warning.format_line()) for warning in warnings] == warnings
    lines = RunOutcome(tmp_path, ["A finding."] * 99, warnings, []).format_lines(table)
    assert lines[:5] == table
    assert lines[6:8] == ["Warning: [2 points] Odd.", "Warning: [m=[a] size=20] Odder."]


def test_work_in_later_rounds_counts_towards_starting_ray(tmp_path, monkeypatch):
    def raise_os_error(*_):
        raise OSError("Ray was requested")

    monkeypatch.setattr("evobatch.batch.running.schedule.RayPool", raise_os_error)
    experiment = make_toy_experiment(tmp_path, executor={"name": "local", "min_seconds": 100})
    monkeypatch.setattr(ToyStudy, "future_round_seconds", 100.0)
    with pytest.raises(OSError, match="Ray was requested"):
        launch_experiment(experiment)
    monkeypatch.setattr(ToyStudy, "future_round_seconds", 10.0)
    assert not launch_experiment(experiment).failures
