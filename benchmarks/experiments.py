"""Each experiment that no other benchmark runs as a whole command, and the first run. Needs EVOBATCH_DATA.

python -m benchmarks.experiments
"""

import os
import tempfile
from unittest.mock import patch

from benchmarks.common import get_data_directory, run_evobatch, write_result
from evobatch.studies.common.gene_files import EXAMPLE_DIRECTORY

DATA = get_data_directory()
EXAMPLE_TREE = f"tree={EXAMPLE_DIRECTORY}/species.nwk"
EXAMPLE_TRAIT = [EXAMPLE_TREE, f"phenotypes={EXAMPLE_DIRECTORY}/traits.csv"]
YEASTS = [
    f"alignment={DATA}/yeast",
    f"tree={DATA}/yeast/spp_unrooted_tree.nwk",
    f"phenotypes={DATA}/yeast/branch_labels.csv",
    "outgroup=midpoint",
]
MITOCHONDRIA = [
    f"alignment={DATA}/mtdna244/all.but.ND6.AUT.phys",
    f"tree={DATA}/mtdna244/all.but.ND6.AUT.FMutSel0.tree",
    "genetic_code=2",
]
# The experiment with the settings that are shown; a description of its inputs; and their arguments.
CASES = (
    ("fgm2d_near_optimum", "", []),
    ("fgm2d_full replicates=100", "", []),
    ("phytochrome", "All eight models, 15 × 1,072", []),
    ("mtdna", "All eight models, 20 × 3,331", []),
    ("pgbsm", "12 yeast genes", YEASTS),
    ("pgbsm_example calibration=bootstrap replicates=19", "18 × 300", []),
    ("power replicates=1", "18 taxa", EXAMPLE_TRAIT),
    ("simulate", "18 taxa", [EXAMPLE_TREE]),
    ("simulate sites=10000 replicates=3 genetic_code=2", "244 taxa", MITOCHONDRIA[1:2]),
    ("site_fitness", "18 × 300", [f"alignment={EXAMPLE_DIRECTORY}/gene.fasta", EXAMPLE_TREE]),
    ("site_fitness", "244 × 3,598", MITOCHONDRIA),
)
FIRST_RUNS = ("fgm25d", "pgbsm_example")


def measure_experiment(command, description, files):
    """Return the table row for `experiment=command` with the input arguments `files`."""
    cost = run_evobatch(*f"experiment={command}".split(), *files)
    print(command, cost, flush=True)
    return [f"`{command}`", description, f"{cost.wall:.1f}", f"{cost.megabytes:,.0f}"]


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as cache, patch.dict(os.environ, EVOBATCH_CACHE=cache):
        rows = [measure_experiment(name, "An empty kernel cache", []) for name in FIRST_RUNS]
        for command, _, files in (CASES[2], CASES[-4], CASES[-2]):  # these compile the other kernels
            measure_experiment(command + " mutation_sites=5" * (command == "site_fitness"), "", files)
        rows += [measure_experiment(*case) for case in CASES]
    method = (
        "The whole command on all cores, from start-up to report. Kernels are compiled already, except in "
        "the first two rows. Sizes are taxa × codons."
    )
    header = ["Experiment", "Given", "Wall s", "Driver's peak MB"]
    write_result("experiments", "First runs, and the other experiments", method, header, rows)
