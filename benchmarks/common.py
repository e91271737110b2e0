"""What the benchmarks share: timing a command, and writing a table with its method and hardware."""

import os
import platform
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import NamedTuple

from evobatch.config.grid import load_experiment
from evobatch.fgm.simulation.walks import WalkCriteria
from evobatch.studies.walks.model import build_model

ROOT = Path(__file__).parents[1]
RESULTS = ROOT / "outputs" / "benchmarks"


class Cost(NamedTuple):
    wall: float
    cpu: float
    megabytes: float  # peak resident memory of the process, or of its largest child


# A process's peak memory starts at its parent's, so a small one in between starts and measures the command.
MEASURE_SCRIPT = """
import os, subprocess, sys, time
start = time.perf_counter()
process = subprocess.Popen(sys.argv[1:], stdout=sys.stderr)
_, status, usage = os.wait4(process.pid, 0)
print(time.perf_counter() - start, usage.ru_utime + usage.ru_stime, usage.ru_maxrss / 1024)
sys.exit(os.waitstatus_to_exitcode(status))
"""


def run_command(command, *, expected_exit_code=0):
    """Run `command`, require `expected_exit_code`, and return its wall time, CPU time and peak memory."""
    run = subprocess.run(
        [sys.executable, "-c", MEASURE_SCRIPT, *command], cwd=ROOT, capture_output=True, text=True
    )
    if run.returncode != expected_exit_code:
        raise RuntimeError(f"{command} exited with {run.returncode}:\n{run.stderr[-2000:]}")
    return Cost(*map(float, run.stdout.split()))


def run_evobatch(*arguments, expected_exit_code=0):
    """Return the cost of `launch.py` with `arguments`, into a temporary output directory."""
    with tempfile.TemporaryDirectory() as output_directory:
        return run_command(
            [sys.executable, "launch.py", *arguments, f"output={output_directory}"],
            expected_exit_code=expected_exit_code,
        )


def measure_cpu_seconds(function):
    """Call `function` three times without arguments, and return its last result and its median CPU time."""
    times = []
    for _ in range(3):
        start = time.process_time()
        result = function()
        times.append(time.process_time() - start)
    return result, sorted(times)[1]


def get_data_directory():
    """Return the directory of the public data sets."""
    return Path(os.environ["EVOBATCH_DATA"])


def load_walk_model(experiment, *overrides):
    """Return the model and walk criteria of the shipped `experiment` with `overrides`."""
    config = load_experiment([f"experiment={experiment}", *overrides]).grid_points[0].model_dump()
    return build_model(config), WalkCriteria(**config["walk"])


def describe_hardware():
    """Return the processor, core count, system and Python version, as one line."""
    info = Path("/proc/cpuinfo")
    names = [line for line in info.read_text().splitlines() if "model name" in line] if info.exists() else []
    processor = names[0].partition(":")[2].strip() if names else platform.machine()
    return f"{processor}, {os.cpu_count()} cores, {platform.system()}, Python {platform.python_version()}"


def format_table(header, rows):
    """Return `header` and `rows` as a Markdown table."""
    lines = [header, ["---"] * len(header), *rows]
    return "\n".join("| " + " | ".join(map(str, line)) + " |" for line in lines)


def write_result(name, title, method, header, rows):
    """Print a result with its `title`, `method` text and table, and store it in RESULTS under `name`."""
    command = " ".join(["python -m", sys.modules["__main__"].__spec__.name, *sys.argv[1:]])
    text = (
        f"## {title}\n\n{method}\n\n{format_table(header, rows)}\n\n`{command}` on {describe_hardware()}.\n"
    )
    RESULTS.mkdir(parents=True, exist_ok=True)
    (RESULTS / f"{name}.md").write_text(text, encoding="utf-8")
    print(text)
