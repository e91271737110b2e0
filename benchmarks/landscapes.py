"""Large measured landscapes, and GraphFLA beside them. GRAPHFLA_PYTHON names an interpreter that has it.

python -m benchmarks.landscapes [agreement] [speed] [sizes] [--tiny]
"""

import json
import os
import sys
import tempfile
import time
from itertools import product
from pathlib import Path

import numpy as np
import pandas as pd

import evobatch
from benchmarks.common import get_data_directory, run_command, run_evobatch, write_result
from evobatch.landscapes.adaptive_walks import find_steepest_ascent_peaks
from evobatch.landscapes.neighbour_graph import build_neighbour_graph
from evobatch.landscapes.table import MAX_ROWS, LandscapeTableOptions, read_landscape_table

TINY = "--tiny" in sys.argv
AMINO_ACIDS = "ACDEFGHIKLMNPQRSTVWY"
SCALARS = (
    "magnitude_epistasis",
    "sign_epistasis",
    "reciprocal_sign_epistasis",
    "gamma",
    "roughness_to_slope",
)


def write_landscape(path, allele_counts, kept=1.0):
    """Write the share `kept` of an additive, noisy landscape without ties to `path`; return the ancestor."""
    rng, fitness = np.random.default_rng(len(allele_counts)), np.zeros(1)
    for count in allele_counts:
        fitness = np.add.outer(fitness, rng.normal(size=count)).ravel()
    names = list(map("".join, product(*(AMINO_ACIDS[:count] for count in allele_counts))))
    table = pd.DataFrame({"sequences": names, "fitness": rng.normal(fitness).round(9)})
    table[(rng.random(len(table)) < kept) | (table.index == 0)].to_csv(path, index=False)
    return names[0]


def run_graphfla(table, directory, *options):
    """Return GraphFLA's measures of the file `table`, and the cost of its process."""
    script, output = Path(__file__).with_name("graphfla_measures.py"), directory / "peer.json"
    cost = run_command([os.environ["GRAPHFLA_PYTHON"], str(script), str(table), str(output), *options])
    return json.loads(output.read_text()), cost


def compare_with_graphfla(directory):
    """Write the result on agreement with GraphFLA, with temporary files in `directory`."""
    rows = []
    for number, (counts, kept) in enumerate([((2,) * 8, 1.0), ((4, 3, 5, 2), 1.0), ((6, 6, 6), 0.8)]):
        ancestor = write_landscape(table := directory / "table.csv", counts, kept)
        expected, _ = run_graphfla(table, directory, "--all")
        settings = {"table": table, "ancestor": ancestor, "executor": "serial", "report": False}
        with evobatch.run("paths", settings, output=directory / str(number)) as results:
            peaks = results.isel(genotype=np.flatnonzero(results["is_local_maximum"]))
            same = [
                sorted(map(list, zip(peaks["fitness"].values, peaks[name].values, strict=True)))
                == expected[name]
                for name in ("basin_size", "accessible_basin_size")
            ]
            largest = max(abs(float(results[name]) - expected[name]) for name in SCALARS)
        counted = f"{peaks.sizes['genotype']}, {len(expected['basin_size'])}"
        rows.append(
            [
                " × ".join(map(str, counts)),
                f"{kept:.0%}",
                counted,
                "yes" if all(same) else "no",
                f"{largest:.0e}",
            ]
        )
    method = (
        "Random landscapes with no ties. Both kinds of basin are compared peak by peak. The last column is "
        "the largest difference in the three shares of epistasis, γ, and roughness to slope."
    )
    header = ["Alleles", "Measured", "Peaks in each", "Same basins", "Largest difference"]
    write_result("paths-agreement", "Landscapes: agreement with GraphFLA", method, header, rows)


def find_peaks_and_basins(table, ancestor, output):
    """Write the peaks and basin sizes of the file `table`, and their CPU time, as JSON to `output`."""
    # numba imports most of itself at its first kernel, and imports are counted apart for both tools.
    find_steepest_ascent_peaks(
        build_neighbour_graph(np.array([[0], [1]], np.uint16)), np.zeros(2), np.arange(2)
    )
    start = time.process_time()
    measured = read_landscape_table(Path(table), LandscapeTableOptions(ancestor=[ancestor]))
    scores = measured.values[:, 0].copy()
    basin = find_steepest_ascent_peaks(
        build_neighbour_graph(measured.genotypes.first_alleles), scores, np.argsort(scores)
    )
    peaks, sizes = np.unique(basin, return_counts=True)
    measures = {
        "seconds": time.process_time() - start,
        "basin_size": np.column_stack([scores[peaks], sizes]).tolist(),
    }
    Path(output).write_text(json.dumps(measures))


def benchmark_speed(directory):
    """Write the result on speed against GraphFLA, with temporary files in `directory`."""
    name, ancestor = ("Lite2020_ParD3", "DKE") if TINY else ("Wu2016_GB1", "VDGV")
    table, output = get_data_directory() / "landscapes" / f"{name}.csv.gz", directory / "ours.json"
    command = [sys.executable, "-m", "benchmarks.landscapes", "--evobatch", str(table), ancestor, str(output)]
    cost = [run_command(command) for _ in range(2)][-1]  # the first fills the kernel cache
    runs = {"evobatch": (json.loads(output.read_text()), cost), "GraphFLA": run_graphfla(table, directory)}
    rows = [
        [
            tool,
            f"{runs['GraphFLA'][0]['seconds'] / measures['seconds']:.0f}",
            f"{measures['seconds']:.2f}",
            f"{tool_cost.cpu:.1f}",
            f"{tool_cost.megabytes:,.0f}",
            sum(w > 1 for w, _ in measures["basin_size"]),
        ]
        for tool, (measures, tool_cost) in runs.items()
    ]
    method = (
        f"Reading {name}, and finding its peaks and steepest-ascent basins, each in a fresh process. "
        "The first two columns leave out imports, and evobatch's loading of its compiled kernels."
    )
    header = ["Tool", "Times as fast", "CPU s", "With imports", "Peak MB", "Peaks above fitness 1"]
    write_result("paths-graphfla", "Landscapes against GraphFLA", method, header, rows)


def benchmark_sizes(directory):
    """Write the result on large landscapes, with temporary files in `directory`."""
    table, rows = directory / "table.csv", []
    cases = [(3, 3), (4, 4)] if TINY else [(3, 3), (20,) * 4, (16,) * 5, (4,) * 10, (2,) * 20]
    for counts in cases:
        ancestor = write_landscape(table, counts)
        cost = run_evobatch("experiment=paths", f"table={table}", f"ancestor={ancestor}", "executor=serial")
        size = f"{np.prod(counts):,}: {len(counts)} loci of {counts[0]} alleles"
        rows.append([size, f"{cost.wall:.1f}", f"{cost.megabytes:,.0f}"])
    table.write_text("sequences,fitness\n" + "AAAAAA,0.5\n" * (MAX_ROWS + 1))
    cost = run_evobatch("experiment=paths", f"table={table}", "ancestor=AAAAAA", expected_exit_code=2)
    rows.append([f"{MAX_ROWS + 1:,}, refused", f"{cost.wall:.1f}", f"{cost.megabytes:,.0f}"])
    method = "The whole command, with every measure and the report."
    # The first case is there to fill the kernel cache.
    write_result("paths-sizes", "Large landscapes", method, ["Genotypes", "Wall s", "Peak MB"], rows[1:])


if __name__ == "__main__":
    if "--evobatch" in sys.argv:
        find_peaks_and_basins(*sys.argv[2:])
    else:
        parts = {"agreement": compare_with_graphfla, "speed": benchmark_speed, "sizes": benchmark_sizes}
        with tempfile.TemporaryDirectory() as scratch:
            for name in [name for name in parts if name in sys.argv] or parts:
                parts[name](Path(scratch))
