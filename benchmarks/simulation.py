"""Mutation-selection simulation beside pyvolve, which is in the `benchmarks` extra.

Usage: python -m benchmarks.simulation
"""

import time
import timeit
from importlib.metadata import version

import numpy as np
import pyvolve
from threadpoolctl import threadpool_limits

from benchmarks.common import write_result
from evobatch.codon.genetic_code import get_genetic_code
from evobatch.codon.simulation.mutation_selection import MutationSelectionSimulator, StringencyDistribution
from evobatch.codon.site_fitness.tables import load_mtdna_cooccurrences
from evobatch.config.grid import load_experiment
from evobatch.formats.molecular.newick import format_newick, parse_newick
from evobatch.phylo.alignment import format_fasta

SITES, KAPPA = 300, 4.606


def benchmark_against_pyvolve() -> None:
    """Write the result on the CPU time of one simulated alignment."""
    tree = parse_newick(load_experiment(["experiment=pgbsm_sim2"]).grid_points[0].newick)
    # pyvolve knows only the standard code, and needs fitnesses mild enough for its eigenvector check.
    code, stringency = get_genetic_code(1), StringencyDistribution(highest=0.002)
    simulator = MutationSelectionSimulator(
        load_mtdna_cooccurrences(), code, np.full((3, 4), 0.25), KAPPA, stringency=stringency
    )
    generator = np.random.default_rng(1)

    def simulate_fasta() -> str:
        return format_fasta(simulator.simulate(tree=tree, site_count=SITES, generator=generator).alignment)

    simulate_fasta()
    evobatch_seconds = timeit.timeit(simulate_fasta, number=50, timer=time.process_time) / 50
    fitness = simulator.draw_fitness_profiles(SITES, generator) * stringency.draw(SITES, generator)[:, None]
    start = time.process_time()
    partitions = [
        pyvolve.Partition(models=pyvolve.Model("mutsel", {"fitness": row, "kappa": KAPPA}), size=1)
        for row in fitness[:, np.argsort(code.codons)]
    ]
    evolver = pyvolve.Evolver(
        partitions=partitions, tree=pyvolve.read_tree(tree=format_newick(tree, include_labels=False))
    )
    evolver(seqfile=None, ratefile=None, infofile=None)
    pyvolve_seconds = time.process_time() - start
    write_result(
        "simulation",
        "Simulating alignments",
        f"CPU time for one alignment of {tree.tip_count} taxa and {SITES} "
        "codons, each with its own mutation-selection model, on the tree of `pgbsm_sim2`. Both programs run "
        "in one process on one core, and both times include setting up the sites' models.",
        ["Program", "Seconds", "Relative"],
        [
            ["evobatch", f"{evobatch_seconds:.4f}", "1"],
            [
                f"pyvolve {version('pyvolve')}",
                f"{pyvolve_seconds:.1f}",
                f"{pyvolve_seconds / evobatch_seconds:,.0f}",
            ],
        ],
    )


if __name__ == "__main__":
    with threadpool_limits(1):
        benchmark_against_pyvolve()
