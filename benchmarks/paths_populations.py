"""`fixation=simulated` against the same populations in SLiM, which must be on the PATH (conda-forge has it).

python -m benchmarks.paths_populations [speed] [agreement]
"""

import re
import subprocess
import sys
import time
from collections import Counter
from itertools import permutations
from pathlib import Path

import numpy as np
from scipy.stats import chisquare, sem

from benchmarks.common import format_table, get_data_directory, run_command, write_result
from evobatch.config.grid import load_experiment
from evobatch.landscapes.simulated_paths import simulate_replicates

CHOU = ("chou2011.csv", "scale=log10")
AGREEMENT_CASES = {
    "Chou et al. (2011)": (*CHOU, "population.size=2000", "mutation.rate=2e-4", "generations=2000"),
    "Weinreich et al. (2006)": (
        "weinreich2006.csv",
        "population.size=1000",
        "mutation.rate=2e-4",
        "generations=70",
    ),
}
SLIM_RUNS, EVOBATCH_RUNS, TIMED_SLIM_RUNS = 400, 20_000, 5


def open_study(table, *overrides):
    """Return the study of simulated populations on the public landscape `table`, with `overrides`."""
    arguments = [
        "experiment=paths",
        f"table={get_data_directory() / 'landscapes' / table}",
        "fixation=simulated",
    ]
    return load_experiment([*arguments, *overrides]).grid_points[0].open_study()


def run_populations(study, run_count):
    """Return the arrays by replicate of `run_count` populations of `study`."""
    allele_counts = study.inputs.genotypes.allele_counts
    return simulate_replicates(study.problem, allele_counts, study.simulation.model, 0, range(run_count))


def build_slim_command(study, seed):
    """Return the command that runs one population of `study` in SLiM."""
    landscape, model = study.problem.direct_landscape, study.simulation.model
    fitness = np.exp(landscape.index_by_allele(landscape.to_log_fitness(landscape.compute_means())))
    constants = {
        "FITNESS": f"c({','.join(map(repr, fitness.tolist()))})",
        "LOCI": landscape.locus_count,
        "SIZE": model.population_size,
        "RATE": model.mutation_rate,
        "GENERATIONS": model.max_generations,
    }
    definitions = [part for name, value in constants.items() for part in ("-d", f"{name}={value}")]
    return ["slim", "-s", str(seed), *definitions, str(Path(__file__).with_suffix(".slim"))]


def compute_chi_square_p_value(sample, reference):
    """Return the p-value of the labels in `sample` against their shares in `reference`, pooling rare ones."""
    labels = [
        label for label, count in Counter(reference).items() if count * len(sample) >= 5 * len(reference)
    ]
    observed, expected = (
        np.bincount(
            [labels.index(label) + 1 if label in labels else 0 for label in values], minlength=len(labels) + 1
        )
        for values in (sample, reference)
    )
    is_used = (observed + expected) > 0
    return chisquare(observed[is_used], expected[is_used] * len(sample) / len(reference)).pvalue


def benchmark_agreement():
    """Print the orders, end points and times of both programs, with tests of their difference."""
    rows = []
    for name, arguments in AGREEMENT_CASES.items():
        study, ends, ranks = open_study(*arguments), [], []
        orders = [
            " ".join(map(str, order)) for order in permutations(range(len(study.inputs.genotypes.loci)))
        ]
        for seed in range(1, SLIM_RUNS + 1):
            output = subprocess.run(
                build_slim_command(study, seed), capture_output=True, text=True, check=True
            ).stdout
            ends.append([*map(int, re.search(r"END (\d+) (\d+)", output).groups())])
            ranks += [
                orders.index(order) for order, _ in Counter(re.findall("ORDER (.*)", output)).most_common(1)
            ]
        runs, (genotypes, generations) = run_populations(study, EVOBATCH_RUNS), np.transpose(ends)
        expected_ranks = runs["order_rank"][runs["has_reached_target"]].tolist()
        has_one_end = len({*genotypes, *runs["end_genotype"]}) == 1
        rows.append(
            [
                name,
                f"{100 * runs['has_reached_target'].mean():.1f}, {100 * len(ranks) / SLIM_RUNS:.1f}",
                f"{runs['end_generation'].mean():.1f}, {generations.mean():.1f} ± {sem(generations):.1f}",
                f"{compute_chi_square_p_value(ranks, expected_ranks):.2f}",
                "All at the target"
                if has_one_end
                else f"{compute_chi_square_p_value(genotypes.tolist(), runs['end_genotype'].tolist()):.2f}",
            ]
        )
    print(
        format_table(["Landscape", "Arrived, %", "Mean last generation", "Orders, p", "End points, p"], rows)
    )


def benchmark_speed():
    """Write the result on the CPU time of one population in each program."""
    study = open_study(*CHOU, "population.size=100000", "mutation.rate=1e-5")
    slim_seconds = np.mean(
        [run_command(build_slim_command(study, seed + 1)).cpu for seed in range(TIMED_SLIM_RUNS)]
    )
    run_populations(study, 1)
    start_seconds = time.process_time()
    run_populations(study, EVOBATCH_RUNS)
    seconds = (time.process_time() - start_seconds) / EVOBATCH_RUNS
    write_result(
        "paths-populations",
        "Finite populations on a measured landscape",
        "CPU time of one population of 100,000 haploids on the landscape of Chou et al. (2011), with "
        f"`mutation.rate=1e-5`, until the target passes one half. It is the mean of {TIMED_SLIM_RUNS} runs "
        f"of a vectorised SLiM script, and of {EVOBATCH_RUNS:,} of `fixation=simulated` with compiled "
        "kernels.",
        ["SLiM, s", "evobatch, ms", "Ratio"],
        [[f"{slim_seconds:.1f}", f"{1e3 * seconds:.3f}", f"{float(f'{slim_seconds / seconds:.2g}'):,.0f}"]],
    )


if __name__ == "__main__":
    for part in sys.argv[1:] or ("speed", "agreement"):
        {"speed": benchmark_speed, "agreement": benchmark_agreement}[part]()
