"""Adaptive walks against SLiM, which must be on the PATH (conda-forge has it).

python -m benchmarks.walks [slim] [sizes] [inference] [replicates]
"""

import math
import os
import shutil
import sys
import tempfile
import time
from pathlib import Path
from unittest.mock import patch

from benchmarks.common import load_walk_model, run_command, run_evobatch, write_result
from evobatch.fgm.orders.inference import OrderInferenceOptions, infer_orders
from evobatch.fgm.orders.limits import MAX_MUTATIONS
from evobatch.fgm.simulation.replicates import simulate_walks
from evobatch.numerics.seeds import compute_stream_key
from evobatch.studies.walks.worker import warm_up_inference, warm_up_simulation

KEY = compute_stream_key(2027, "benchmark")
NEUTRAL = """
initialize() {
    initializeMutationRate(5e-6);
    initializeMutationType("m1", 0.5, "f", 0.0);
    initializeGenomicElementType("g1", m1, 1.0);
    initializeGenomicElement(g1, 0, 0);
    initializeRecombinationRate(0);
}
1 early() { sim.addSubpop("p1", 5000); }
10000 late() { sim.simulationFinished(); }
"""


def time_call(function, *arguments):
    """Return the CPU seconds and the result of `function(*arguments)`."""
    start = time.process_time()
    result = function(*arguments)
    return time.process_time() - start, result


def time_replicate(count, *settings):
    """Return the CPU seconds per replicate of `count` walks of the experiment and overrides in `settings`."""
    return time_call(simulate_walks, *load_walk_model(*settings), KEY, range(count), 100)[0] / count


def benchmark_against_slim():
    """Write the result on walks against a neutral SLiM run."""
    if not shutil.which("slim"):
        sys.exit("This benchmark needs `slim` on the PATH.")
    with tempfile.TemporaryDirectory() as directory:
        Path(directory, "neutral.slim").write_text(NEUTRAL)
        peer = min(run_command(["slim", "-l", "0", f"{directory}/neutral.slim"]).cpu for _ in range(2))
    rows = [["SLiM, one neutral run", f"{peer:.2f} s", "1"]]
    for experiment in ("fgm2d", "fgm25d"):
        seconds = time_replicate(3000, experiment)
        rows.append(
            [
                f"`{experiment}`, one replicate and its analysis",
                f"{1e3 * seconds:.2f} ms",
                f"1/{peer / seconds:,.0f}",
            ]
        )
    for command in ("fgm25d", "fgm25d inference=none", "fgm2d"):
        wall = run_evobatch(*f"experiment={command}".split()).wall
        rows.append([f"`experiment={command}`, whole command", f"{wall:.1f} s", f"{wall / peer:.1f}"])
    with tempfile.TemporaryDirectory() as cache, patch.dict(os.environ, EVOBATCH_CACHE=cache):
        wall = run_evobatch("experiment=fgm25d").wall
    rows.append(
        ["`experiment=fgm25d`, a first run with nothing compiled", f"{wall:.1f} s", f"{wall / peer:.1f}"]
    )
    write_result(
        "walks-slim",
        "Adaptive walks against SLiM",
        "SLiM runs 5,000 diploids for 10,000 generations with no selection and no script, which is less "
        "than any model of the walk would cost it. Replicates are CPU time on one core. Commands run "
        "10,000 replicates, and are wall time from start-up to report.",
        ["Run", "Time", "In SLiM runs"],
        rows,
    )


def benchmark_sizes():
    """Write the result on walks with large populations, many dimensions or many mutations."""
    cases = [("population.size=1e6", 10), ("dimensions=100", 500), ("mutation.rate=5e-4", 10)]
    rows = [
        [
            f"`{setting}`",
            *(f"{1e3 * time_replicate(count, name, setting):,.1f}" for name in ("fgm2d", "fgm25d")),
        ]
        for setting, count in cases
    ]
    method = (
        "CPU milliseconds per replicate, analysis included. The cost follows the mutations per "
        "generation, 2Nμ."
    )
    write_result("walks-sizes", "Larger walks", method, ["Setting", "`fgm2d`", "`fgm25d`"], rows)


def benchmark_inference():
    """Write the result on the cost of FA and PA."""

    def time_inference_per_walk(experiment, mutations, methods, replicates, runs=0, max_walks=None):
        settings = [f"walk.mutations={mutations}", "inference=none"]
        model, rules = load_walk_model(experiment, *settings)
        walks = simulate_walks(model, rules, KEY, range(replicates), 10_000)
        if max_walks:
            walks = simulate_walks(
                model, rules, KEY, range(walks["walk_replicate"][:max_walks][-1] + 1), 10_000
            )
        seconds = time_call(
            infer_orders, model, OrderInferenceOptions(methods, runs, 0, 0, rules), KEY, walks
        )[0]
        return 1e3 * seconds / len(walks["t5"]) if len(walks["t5"]) else math.nan

    rows = []
    for experiment, max_walks in (("fgm2d", 2), ("fgm25d", 1)):
        time_inference_per_walk(experiment, 5, ("fa",), 200, 1, max_walks)  # compiles the simulated invasions
        fast, slow = (
            time_inference_per_walk(experiment, 5, ("fa", "pa"), 200, runs, max_walks) for runs in (0, 10_000)
        )
        rows.append(
            [
                f"`{experiment}`, FA and PA, simulated invasions",
                5,
                f"{slow:,.0f} ({slow / fast:,.0f} times the calculated)",
            ]
        )
    for experiment in ("fgm2d", "fgm25d"):
        for method in ("fa", "pa"):
            counts = range(5, MAX_MUTATIONS[method] + 1)
            times = [
                time_inference_per_walk(
                    experiment, k, (method,), 600 if k < 7 or experiment == "fgm2d" else 3000
                )
                for k in counts
            ]
            rows.append(
                [
                    f"`{experiment}`, {method.upper()}",
                    ", ".join(map(str, counts)),
                    ", ".join("no such walk" if math.isnan(t) else f"{t:,.2f}" for t in times),
                ]
            )
    largest = "experiment=fgm25d walk.mutations=7 inference=pa replicates=3000 executor=serial report=false"
    method = (
        "CPU milliseconds per walk, with every statistic. Simulated and calculated invasions are timed on "
        f"the same walks. Peak memory is {run_evobatch(*largest.split()).megabytes:,.0f} MB for the whole "
        f"of `{largest}`."
    )
    write_result(
        "walks-inference", "Backward inference", method, ["Walks and method", "Mutations", "Time"], rows
    )


def benchmark_replicates():
    """Write the result on commands with many replicates."""
    rows = []
    for count in (10_000, 100_000):
        cost = run_evobatch("experiment=fgm2d_haploid", f"replicates={count}")
        rows.append([f"{count:,}", f"{cost.wall:.1f}", f"{cost.megabytes:,.0f}"])
    method = (
        "`experiment=fgm2d_haploid`, whole command. Seven replicates in ten give a walk, so it stores the "
        "most per second."
    )
    write_result(
        "walks-replicates", "Many replicates", method, ["Replicates", "Wall s", "Driver's peak MB"], rows
    )


if __name__ == "__main__":
    warm_up_simulation()
    warm_up_inference()
    parts = {
        "slim": benchmark_against_slim,
        "sizes": benchmark_sizes,
        "inference": benchmark_inference,
        "replicates": benchmark_replicates,
    }
    for name in sys.argv[1:] or parts:
        parts[name]()
