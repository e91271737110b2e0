"""Run the command line as a user does, and compare its results."""

import os
import subprocess
import sys
import time
from pathlib import Path

import psutil
import xarray as xr

PROJECT_ROOT = Path(__file__).parents[1]
LAUNCH_COMMAND = [sys.executable, str(PROJECT_ROOT / "launch.py")]
# Short walks, of which a good share still reach five mutations.
SMALL_WALK_ARGUMENTS = [
    "experiment=fgm2d",
    "generations=1500",
    "mutation.rate=1e-4",
    "population.size=500",
    "report=false",
]
TIMING_VARIABLES = ["fit_seconds"]


def start_cli(*arguments, env=None):
    """Start `launch.py` with `arguments` and the environment `env`, and return the process."""
    command = [*LAUNCH_COMMAND, *map(str, arguments)]
    return subprocess.Popen(command, env=env, text=True, stdout=subprocess.PIPE, stderr=subprocess.STDOUT)


def wait_for_exit(process, expected_exit_code=0):
    """Return the output of `process`, after asserting its exit code and that it printed no traceback."""
    output = process.communicate(timeout=400)[0]
    assert process.returncode == expected_exit_code, output
    assert "Traceback" not in output, output
    return output


def wait_until(condition, timeout_seconds=300):
    """Poll `condition` until it returns a true value, and return that value."""
    deadline = time.monotonic() + timeout_seconds
    while not (result := condition()):
        assert time.monotonic() < deadline
        time.sleep(0.02)
    return result


def list_checkpoints(output_directory):
    """Return the paths of the complete checkpoints in `output_directory`."""
    return [path for path in Path(output_directory, "checkpoints").glob("*") if not path.name.startswith(".")]


def filter_running_processes(processes):
    """Return those of the psutil `processes` that have not exited."""

    def is_running(process):
        try:
            return process.is_running() and process.status() != psutil.STATUS_ZOMBIE
        except psutil.NoSuchProcess:
            return False

    return [process for process in processes if is_running(process)]


def find_actor_processes(pid):
    """Return the running Ray actors among the descendants of the process `pid`."""

    def is_actor(process):
        try:
            return process.name().startswith("ray::Worker")
        except psutil.NoSuchProcess:
            return False

    return [
        process
        for process in filter_running_processes(psutil.Process(pid).children(recursive=True))
        if is_actor(process)
    ]


def load_results(output_directory):
    """Return the results.nc in `output_directory` as an in-memory dataset."""
    return xr.load_dataset(os.fspath(Path(output_directory) / "results.nc"))


def assert_same_results(first_directory, second_directory):
    """Assert that two output directories hold identical results, except for timings and attributes."""
    first, second = (
        load_results(directory).drop_vars(TIMING_VARIABLES, errors="ignore")
        for directory in (first_directory, second_directory)
    )
    first.attrs = second.attrs = {}
    xr.testing.assert_identical(first, second)
