"""Compare calculated invasion probabilities, from real walks, with long simulations.

python -m benchmarks.invasion_accuracy [INVASIONS [RUNS]]
"""

import sys
from itertools import product

import numpy as np

from benchmarks.common import load_walk_model, write_result
from evobatch.fgm.orders.inference import build_allele_landscape
from evobatch.fgm.orders.invasion import (
    compute_invasion_probability,
    compute_target_copies,
    find_invasion_equilibrium,
    simulate_invasion_probability,
)
from evobatch.fgm.orders.transitions import (
    OUTCOME_FREQUENCY,
    InvasionParameters,
    allocate_invasion_cache,
    build_invasion_fitness,
    build_transition_graph,
    compute_cache_index,
)
from evobatch.fgm.rng import split_key_words
from evobatch.fgm.simulation.equilibria import solve_pair_equilibrium
from evobatch.fgm.simulation.replicates import simulate_walks
from evobatch.numerics.seeds import compute_stream_key

REGIMES = ("fgm2d", "fgm25d", "fgm2d_near_optimum")
COPIES, PAPER_RUNS = 10_000.0, 10_000


def sample_invasions(experiment, count, rng):
    """Return the fitness matrix of one random PA invasion from each of `count` walks of `experiment`."""
    model, rules = load_walk_model(experiment)
    fitness_matrices = []
    for vectors in simulate_walks(model, rules, compute_stream_key(0, experiment), range(5000), 10_000)[
        "mutation_vector"
    ][:count]:
        log_fitness = build_allele_landscape(model, vectors)[1]
        alleles, outcomes = len(log_fitness), allocate_invasion_cache(len(log_fitness))
        moves = build_transition_graph(
            InvasionParameters(log_fitness, COPIES, False, None, split_key_words(0), 0), outcomes, False
        )
        tried = {
            (first, second, parent | 1 << mutation)
            for first, second in moves.residents.tolist()
            for parent, mutation in product((first, second), range(len(vectors)))
            if parent | 1 << mutation not in (first, second)
        }
        invasions = sorted(
            invasion
            for invasion in tried
            if outcomes[compute_cache_index(alleles, *invasion), OUTCOME_FREQUENCY] > 0
        )
        fitness_matrices.append(build_invasion_fitness(log_fitness, *invasions[rng.integers(len(invasions))]))
    return fitness_matrices


def main(count=500, runs=200_000):
    rng, rows = np.random.default_rng(0), []
    for position, experiment in enumerate(REGIMES):
        errors, balanced = [], 0
        for number, fitness in enumerate(sample_invasions(experiment, len(range(position, count, 3)), rng)):
            share = solve_pair_equilibrium(fitness[0, 0], fitness[0, 1], fitness[1, 1])[0]
            target = compute_target_copies(fitness, find_invasion_equilibrium(fitness)[1], COPIES)
            stream = split_key_words(compute_stream_key(0, experiment, number))
            simulated = simulate_invasion_probability(fitness, share, COPIES, target, runs, stream)
            calculated = compute_invasion_probability(fitness, share, COPIES, target)
            probability = min(max(simulated, 1 / runs), 1 - 1 / runs)
            errors.append((calculated - simulated) / np.sqrt(probability * (1 - probability) / PAPER_RUNS))
            balanced += 0 < share < 1
            if abs(errors[-1]) > 2:
                print(f"{errors[-1]:.1f} SE: {calculated:.5f} against {simulated:.5f} for\n{fitness}")
        size = np.abs(errors)
        rows.append(
            [
                experiment,
                len(size),
                balanced,
                (size < 2).sum(),
                f"{np.sqrt(np.mean(size**2)):.2f}",
                f"{size.max():.1f}",
            ]
        )
    write_result(
        "invasion-accuracy",
        "Accuracy of the calculated invasion probability",
        f"One invasion is drawn from each walk, among those that PA meets, and simulated {runs:,} times. "
        f"Errors are in standard errors (SE) of the paper's {PAPER_RUNS:,}-run estimate, so that estimate "
        f"itself would score an RMS error of 1, and the reference's own noise "
        f"is {np.sqrt(PAPER_RUNS / runs):.2f}.",
        ["Walks from", "Invasions", "With balanced residents", "Within 2 SE", "RMS error", "Largest error"],
        rows,
    )


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
