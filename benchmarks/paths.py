"""Time of `experiment=paths` as a user meets it, from 5 loci to the limit.

Usage: python -m benchmarks.paths
"""

import math
import sys
import tempfile
from pathlib import Path

import numpy as np
import pandas as pd

from benchmarks.common import run_command, write_result

CASES = (
    (5, 1, ()),
    (5, 3, ()),
    (10, 3, ("fixation=kimura",)),
    (15, 1, ("fixation=kimura",)),
    (20, 1, ()),
    (20, 1, ("fixation=wright_fisher",)),
    (5, 1, ("dominance=1.2",)),
    (7, 1, ("dominance=1.2",)),
)


def write_landscape(path: Path, loci: int, replicates: int) -> None:
    """Write a landscape to `path` in which most orders are accessible, which is the costly case."""
    generator = np.random.default_rng(loci)
    fitness = np.ones(1)
    for effect in generator.uniform(0.02, 0.1, loci):
        fitness = np.concatenate([fitness, fitness + effect])
    table = pd.DataFrame({"genotype": [f"{genotype:0{loci}b}" for genotype in range(1 << loci)]})
    for replicate in range(replicates):
        table[f"rep{replicate + 1}"] = generator.normal(fitness, 0.015).round(5)
    table.to_csv(path, index=False)


def time_paths_command(table: Path, output: Path, options: tuple[str, ...]) -> float:
    """Return the wall seconds of `experiment=paths` on the file `table` with `options`."""
    arguments = ["experiment=paths", f"table={table}", f"output={output}", "executor=serial", *options]
    return run_command([sys.executable, "launch.py", *arguments]).wall


def main(directory: Path) -> None:
    rows, table = [], directory / "landscape.csv"
    write_landscape(table, 3, 1)
    for number, options in enumerate([(), ("dominance=1",)]):
        time_paths_command(table, directory / f"compile{number}", options)
    for number, (loci, replicates, options) in enumerate(CASES):
        write_landscape(table, loci, replicates)
        seconds = time_paths_command(table, directory / str(number), options)
        accessible = pd.read_csv(directory / str(number) / "summary.csv")["accessible_paths"].iloc[-1]
        settings = " ".join([*(f"`{option}`" for option in options), "1000 resamples" * (replicates > 1)])
        rows.append(
            [loci, settings.strip(), f"{accessible:.3g} of {math.factorial(loci):.3g}", f"{seconds:.1f}"]
        )
    write_result(
        "paths",
        "Measured landscapes",
        "Wall time of the whole command without Ray, with start-up, reading, writing and the report, and "
        "with compiled kernels. Landscapes are additive with noise. Diploids get FA and PA.",
        ["Loci", "Settings", "Accessible orders", "Seconds"],
        rows,
    )


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        main(Path(scratch))
