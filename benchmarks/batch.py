"""The driver's cost per task, and the wall time of small commands.

python -m benchmarks.batch [driver] [commands]
"""

import pickle
import sys
import tempfile
import time
from contextlib import nullcontext
from functools import partial
from importlib import import_module
from pathlib import Path
from unittest.mock import patch

from benchmarks.common import run_command, run_evobatch, write_result
from evobatch.batch.running.pools import RayPool
from evobatch.batch.running.schedule import run_tasks
from evobatch.batch.storage.checkpoints import CheckpointStore
from evobatch.config.grid import load_experiment
from evobatch.studies.common.gene_files import EXAMPLE_DIRECTORY
from evobatch.study_interface import Task
from tests.cli_helpers import list_checkpoints, start_cli, wait_until

TASK_COUNT = 400


def measure_driver_cost(name, *arguments, shares_disk=True):
    """Return the table row `name` for the experiment that `arguments` give.

    A real task's arguments are sent and its real result comes back, but nothing is computed. With
    `shares_disk=False`, workers cannot write into the output directory.
    """
    experiment = load_experiment([*arguments, "executor.min_seconds=0", "workers=2"])
    study = experiment.grid_points[0].open_study()
    with tempfile.TemporaryDirectory() as directory:
        store = CheckpointStore(Path(directory))
        store.open()
        if not shares_disk:
            store.create_scratch_directory = lambda: nullcontext(Path(directory, "absent"))
        results = store.get_point_results(experiment.grid_points[0])
        task = next(study.iter_task_rounds(results))[0]
        task.function(*task.build_arguments())
        start = time.process_time()
        result = task.function(*task.build_arguments())
        seconds = time.process_time() - start
        Path(directory, "result").write_bytes(pickle.dumps(result))
        # A worker cannot import this module under the name __main__.
        function = partial(import_module("benchmarks.batch").load_stored_result, f"{directory}/result")
        study.iter_task_rounds = lambda _: iter(
            [[Task(str(n), function, task.build_arguments, 1.0) for n in range(TASK_COUNT)]]
        )
        cpu_times, receive = [], RayPool.receive

        def receive_and_record_time(pool):
            reply = receive(pool)
            if reply and reply.task_id in (100, TASK_COUNT - 100):
                cpu_times.append((time.process_time(), sum(pool._broker.cpu_times()[:2])))
            return reply

        with patch.object(RayPool, "receive", receive_and_record_time):
            run_tasks([study], [results], experiment.run_settings)
    driver, broker = (
        1e3 * (late - early) / (TASK_COUNT - 200) for early, late in zip(*cpu_times, strict=True)
    )
    workers = (1e3 * seconds / (0.9 * cost) for cost in (driver + broker, max(driver, broker)))
    size = len(pickle.dumps(result)) / 1e3
    return [
        name,
        f"{seconds:.2f}",
        f"{size:,.0f}",
        f"{driver:.2f}",
        f"{broker:.2f}",
        *(f"{n:,.0f}" for n in workers),
    ]


def load_stored_result(path, *_arguments):
    """Return the pickled task result at `path`, ignoring the task's arguments."""
    return pickle.loads(Path(path).read_bytes())


def benchmark_driver():
    """Write the result on the driver's cost per task."""
    walks = ("experiment=fgm25d", "replicates=1e6")
    rows = [measure_driver_cost("`fgm25d`, 10^6 replicates", *walks)]
    rows.append(
        measure_driver_cost("The same, on workers without the driver's disk", *walks, shares_disk=False)
    )
    rows.append(measure_driver_cost("PG-BSM, 18 taxa × 300 codons", "experiment=pgbsm_example"))
    write_result(
        "batch-driver",
        "The driver's cost per task",
        f"{TASK_COUNT:,} tasks with real arguments and results, but no computation, pass through a private "
        "Ray and are checkpointed. The driver and its broker are two processes. The last two columns "
        "estimate "
        "how many workers they could keep 90% busy, from the task's time and their own. That leaves out the "
        "writing of `results.nc` at the end.",
        [
            "Task",
            "Task s",
            "Result kB",
            "Driver ms",
            "Broker ms",
            "Workers served, if both share a core",
            "Workers served, with a core each",
        ],
        rows,
    )


def time_first_checkpoint(*arguments):
    """Return the wall seconds until the command with `arguments` writes its first checkpoint."""
    with tempfile.TemporaryDirectory() as output_directory:
        start, process = time.perf_counter(), start_cli(*arguments, f"output={output_directory}")
        wait_until(lambda: list_checkpoints(output_directory))
        seconds = time.perf_counter() - start
        process.terminate()
        process.communicate()
    return seconds


def time_python_call(code):
    """Return the wall seconds of a new Python that imports evobatch and runs `code`."""
    return run_command([sys.executable, "-c", f"import evobatch; {code}"]).wall


def benchmark_commands():
    """Write the result on the wall time of small commands."""
    launch = [sys.executable, "launch.py"]
    files = (
        f"'{EXAMPLE_DIRECTORY}/gene.fasta', tree='{EXAMPLE_DIRECTORY}/species.nwk', "
        f"phenotypes='{EXAMPLE_DIRECTORY}/traits.csv'"
    )
    grid = ["-m", "experiment=fgm2d", "dimensions=range(1,41)", "mutation.mean=range(1,26)"]
    with tempfile.TemporaryDirectory() as directory:
        run_command([*launch, "experiment=pgbsm_example", f"output={directory}/gene"])
        Path(directory, "tiny.fasta").write_text(">a\nATGAAACCC\n>b\nATGAAGCCC\n>c\nATGAGACCT\n")
        Path(directory, "tiny.nwk").write_text("(a,b,c);")
        tiny = [
            "experiment=pgbsm",
            "models=[m0]",
            f"alignment={directory}/tiny.fasta",
            f"tree={directory}/tiny.nwk",
        ]
        rows = {
            "`--help`": run_command([*launch, "--help"]).wall,
            "A config error": run_command(
                [*launch, "experiment=fgm2d", "dimensions=0"], expected_exit_code=2
            ).wall,
            "`experiment=pgbsm_example check=true`": run_evobatch(
                "experiment=pgbsm_example", "check=true"
            ).wall,
            "The fixed cost of one gene: M0 on three codons, with the report": min(
                run_evobatch(*tiny).wall for _ in range(3)
            ),
            "`experiment=pgbsm_example`": run_evobatch("experiment=pgbsm_example").wall,
            "The same, `report=false`": run_evobatch("experiment=pgbsm_example", "report=false").wall,
            "`report` on its results": run_command([*launch, "report", f"{directory}/gene"]).wall,
            "`evobatch.fit` of that gene, in a new Python": time_python_call(f"evobatch.fit({files})"),
            "`evobatch.simulate` on its tree": time_python_call(
                f"evobatch.simulate('{EXAMPLE_DIRECTORY}/species.nwk', output='{directory}/sim')"
            ),
            "`experiment=fgm2d replicates=100`": run_evobatch("experiment=fgm2d", "replicates=100").wall,
            "The same by `evobatch.run`": time_python_call(
                f"evobatch.run('fgm2d', {{'replicates': 100}}, output='{directory}/walks')"
            ),
            "A grid of 1,000 points, to its first finished task": time_first_checkpoint(*grid),
        }
    method = "Wall seconds with a warm kernel cache, start-up included."
    write_result(
        "batch-commands",
        "Small commands",
        method,
        ["Command", "Seconds"],
        [[k, f"{v:.2f}"] for k, v in rows.items()],
    )


if __name__ == "__main__":
    parts = {"driver": benchmark_driver, "commands": benchmark_commands}
    for name in sys.argv[1:] or parts:
        parts[name]()
