"""The four simulation studies at the paper's size.

python -m benchmarks.studies

Their results stay in outputs/benchmarks/, since docs/simulation-results.md is read off them.
"""

import shutil
import sys

import numpy as np
import xarray as xr

from benchmarks.common import ROOT, run_command, run_evobatch, write_result

NAMES = tuple(f"pgbsm_sim{number}" for number in range(1, 5))


def measure_study(name):
    """Run the experiment `name`, and return its alignment count, fit count, and CPU and wall seconds."""
    output = ROOT / "outputs" / "benchmarks" / name
    shutil.rmtree(output, ignore_errors=True)
    wall = run_command([sys.executable, "launch.py", f"experiment={name}", f"output={output}"]).wall
    with xr.open_dataset(output / "results.nc") as results:
        seconds = results["fit_seconds"]
        return [int((results["status"] == "ok").sum()), int(seconds.count()), float(seconds.sum()), wall]


if __name__ == "__main__":
    run_evobatch("experiment=pgbsm_sim4", "replicates=1")  # compiles the kernels
    costs = [measure_study(name) for name in NAMES]
    labels = [*(f"`{name}`" for name in NAMES), "All"]
    write_result(
        "simulation_studies",
        "The four simulation studies",
        "Each experiment at the paper's size, on all cores. CPU seconds are the sum of `fit_seconds`; wall "
        "seconds are for the whole command.",
        ["Experiment", "Alignments", "Model fits", "CPU seconds", "Wall seconds"],
        [
            [label, *(f"{value:,.0f}" for value in row)]
            for label, row in zip(labels, [*costs, np.sum(costs, 0)], strict=True)
        ],
    )
