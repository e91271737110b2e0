"""Runs on a real Ray, started as users start it."""

import os
import re
import shlex
import shutil
import signal
import subprocess
import sys

import netCDF4  # noqa: F401  (it sets HDF5_PLUGIN_PATH as it loads)
import psutil
import pytest

from evobatch.batch.running.ray_start import build_ray_environment
from evobatch.launcher import launch_experiment
from tests.batch.toy import make_toy_experiment, pop_recorded_calls
from tests.cli_helpers import (
    LAUNCH_COMMAND,
    SMALL_WALK_ARGUMENTS,
    assert_same_results,
    filter_running_processes,
    find_actor_processes,
    list_checkpoints,
    start_cli,
    wait_for_exit,
    wait_until,
)

RAY_ARGUMENTS = ["executor.min_seconds=0", "workers=2"]
LONG_RUN_ARGUMENTS = [*SMALL_WALK_ARGUMENTS, "replicates=6000", "chunk_size=40", "inference=none"]


@pytest.mark.slow
def test_crashed_hung_and_failing_tasks_do_not_stop_other_tasks(tmp_path):
    faults = {"once": "die once", "always": "die", "hung": "hang", "broken": "raise"}
    for name, fault in faults.items():
        (tmp_path / name).write_text(fault)
    environment, children = dict(os.environ), set(psutil.Process().children())
    executor = {"name": "local", "retries": 1, "time_limit": 8}
    outcome = launch_experiment(make_toy_experiment(tmp_path, names=[*faults, "fine"], executor=executor))
    assert sorted(outcome.failures) == [
        "always: its worker died on each of 2 tries",
        "broken: ZeroDivisionError: injected fault",
        "hung: exceeded executor.time_limit=8 s",
    ]
    assert sorted(pop_recorded_calls(tmp_path)) == [
        "always",
        "always",
        "broken",
        "fine",
        "hung",
        "once",
        "once",
    ]
    assert dict(os.environ) == environment
    assert set(psutil.Process().children()) <= children


@pytest.mark.parametrize(
    "stop_signal",
    [signal.SIGKILL, signal.SIGINT, signal.SIGTERM],
    ids=lambda stop_signal: stop_signal.name,
)
@pytest.mark.slow
def test_a_stopped_run_leaves_no_process_and_resumes(tmp_path, stop_signal):
    wait_for_exit(start_cli(*LONG_RUN_ARGUMENTS, "executor=serial", f"output={tmp_path / 'serial'}"))
    driver = start_cli(*LONG_RUN_ARGUMENTS, *RAY_ARGUMENTS, f"output={tmp_path / 'stopped'}")
    wait_until(lambda: list_checkpoints(tmp_path / "stopped"))
    assert find_actor_processes(driver.pid)
    descendants = psutil.Process(driver.pid).children(recursive=True)
    driver.send_signal(stop_signal)
    output = wait_for_exit(driver, -stop_signal if stop_signal == signal.SIGKILL else 128 + stop_signal)
    wait_until(lambda: not filter_running_processes(descendants), 30)
    if stop_signal == signal.SIGKILL:
        resume_command = [*LAUNCH_COMMAND, *LONG_RUN_ARGUMENTS, f"output={tmp_path / 'stopped'}"]
    else:
        resume_command = shlex.split(output.partition("To resume:")[2])
    wait_for_exit(
        start_cli(
            *[argument for argument in resume_command[2:] if argument not in RAY_ARGUMENTS], "executor=serial"
        )
    )
    assert "Resuming" in (tmp_path / "stopped" / "run.log").read_text()
    assert_same_results(tmp_path / "serial", tmp_path / "stopped")


def test_ray_connects_and_listens_on_loopback_only(tmp_path):
    # A separate network namespace prevents outside connections even if this test fails.
    namespace_command = ["unshare", "-rn", "sh", "-c", 'ip link set lo up && exec "$@"', "sh"]
    if (
        not all(map(shutil.which, ["unshare", "ip", "strace"]))
        or subprocess.run([*namespace_command, "true"]).returncode
    ):
        pytest.skip("needs strace, ip and permission to make a network namespace")
    trace_path = tmp_path / "trace"
    strace_command = [
        "strace",
        "-f",
        "--seccomp-bpf",
        "-e",
        "trace=connect,bind,sendto",
        "-s0",
        "-o",
        trace_path,
    ]
    arguments = [
        *SMALL_WALK_ARGUMENTS,
        "replicates=40",
        "chunk_size=10",
        *RAY_ARGUMENTS,
        f"output={tmp_path / 'out'}",
    ]
    subprocess.run(
        [*namespace_command, *strace_command, *LAUNCH_COMMAND, *arguments],
        check=True,
        capture_output=True,
        timeout=400,
    )
    assert "Actors ready" in (tmp_path / "out" / "run.log").read_text()
    addresses = set(re.findall(r'(?:inet_addr\(|AF_INET6, )"([^"]+)"', trace_path.read_text()))
    assert addresses
    assert addresses <= {"127.0.0.1", "::1", "::ffff:127.0.0.1"}


def test_ray_refuses_to_start_outside_the_safe_environment(tmp_path):
    script = "import sys, types; sys.modules['ray'] = types.ModuleType('ray'); from pathlib import Path\n"
    script += "from evobatch.batch.running.ray_start import start_ray\n"
    script += "start_ray(Path('/x'), workers=1, cluster_address=None)"
    process = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert "only in the environment made by" in process.stderr


@pytest.mark.parametrize("arguments", [["executor=serial", "chunk_size=1"], ["executor.min_seconds=1e-9"]])
def test_serial_runs_and_single_tasks_need_no_ray(tmp_path, arguments):
    wait_for_exit(start_cli(*SMALL_WALK_ARGUMENTS, "replicates=3", *arguments, f"output={tmp_path}"))
    assert "Ray" not in (tmp_path / "run.log").read_text()


def test_only_ray_memory_variables_are_inherited(tmp_path, monkeypatch):
    for name in ("RAY_memory_usage_threshold", "RAY_memory_monitor_refresh_ms", "RAY_ADDRESS"):
        monkeypatch.setenv(name, "0")
    environment = build_ray_environment(tmp_path)
    assert environment["RAY_memory_usage_threshold"] == environment["RAY_memory_monitor_refresh_ms"] == "0"
    assert "RAY_ADDRESS" not in environment
