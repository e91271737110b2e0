"""The orders, end points and times of simulated populations on a measured landscape.

Orders come from populations in which only the target's mutations can arise, as under the other fixation
rules. End points come from populations in which every measured mutation can. Where those are the same
mutations, one set of populations gives both.
"""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from evobatch.fgm.orders.probabilities import (
    compute_effective_paths,
    enumerate_orders,
    normalise_order_weights,
)
from evobatch.landscapes.direct_paths import MAX_LISTED_LOCI, compute_step_divergence, tabulate_order_flow
from evobatch.landscapes.genotypes import AlleleCodes
from evobatch.landscapes.landscape_analysis import LandscapeProblem
from evobatch.landscapes.neighbour_graph import build_neighbour_graph
from evobatch.landscapes.populations import (
    NO_ORDER,
    PopulationLandscape,
    PopulationModel,
    simulate_populations,
)
from evobatch.numerics.arrays import Float64Array, IntArray
from evobatch.numerics.seeds import compute_stream_key

ArraysByName = dict[str, Any]


def simulate_replicates(
    problem: LandscapeProblem,
    allele_counts: Sequence[int],
    model: PopulationModel,
    key: int,
    replicates: range,
) -> ArraysByName:
    """Simulate populations on the haploid landscape of `problem`, at its mean measured fitness.

    Parameters
    ----------
    problem, allele_counts
        The landscape and its target genotype, and the number of alleles at each locus, in locus order.
    model
        The population size, mutation rate, generation limit, and whether mutations can revert.
    key, replicates
        Key of the random streams, from `compute_stream_key`, and consecutive replicate numbers.

    Returns
    -------
    dict of ndarray
        Of shape (replicates,): `replicate`, `end_genotype` (an index of a measured genotype),
        `end_generation` and `has_reached_target`. If `problem` has a `direct_landscape`, also
        `arrival_generation` (NaN if the target was not reached) and `order_rank`, from populations that can
        gain only the target's mutations. The rank is the 0-based lexicographic rank of the order in which
        they arose, or -1 (`NO_ORDER`) after a back mutation or without arrival.
    """
    log_fitness = problem.fitness_values.to_log_fitness(problem.fitness_values.compute_means())
    arrays: ArraysByName = {"replicate": np.array(replicates)}
    if direct := problem.direct_landscape:
        masks, locus_count = direct.first_alleles, direct.locus_count
        codes = (masks[:, None] >> np.arange(locus_count) & 1).astype(np.uint16)
        landscape = _build_landscape(
            codes,
            [2] * locus_count,
            log_fitness[problem.direct_entry_indices],
            np.ones(locus_count, int),
            masks,
        )
        outcomes = simulate_populations(model, landscape, key, replicates)
        arrays["arrival_generation"] = np.where(outcomes.has_arrived, outcomes.generations, np.nan)
        arrays["order_rank"] = outcomes.order_ranks
    if has_other_mutations(problem, allele_counts):
        landscape = _build_landscape(
            problem.allele_codes, allele_counts, log_fitness, problem.target_codes, np.empty(0, int)
        )
        outcomes = simulate_populations(
            model, landscape, compute_stream_key(key, "all mutations"), replicates
        )
    return arrays | {
        "end_genotype": outcomes.genotypes,
        "end_generation": outcomes.generations,
        "has_reached_target": outcomes.has_arrived,
    }


def has_other_mutations(problem: LandscapeProblem, allele_counts: Sequence[int]) -> bool:
    """Return whether the landscape has a mutation besides those that lead to the target of `problem`.

    `allele_counts` has the number of alleles at each locus of the whole landscape. The result is also true if
    `problem` has no `direct_landscape`, the genotypes between the ancestor and the target.
    """
    direct = problem.direct_landscape
    return direct is None or list(allele_counts) != [2] * direct.locus_count


def _build_landscape(
    codes: AlleleCodes,
    allele_counts: Sequence[int],
    log_fitness: Float64Array,
    target_codes: np.ndarray,
    bit_masks: IntArray,
) -> PopulationLandscape:
    """Return the landscape for simulated populations, with the neighbour graph of the genotypes `codes`.

    `codes` holds allele indices (0 for ancestral), shape (genotypes, loci), with the ancestor first.
    `allele_counts` and `target_codes` give each locus's number of alleles and the target's allele; the
    target's index is -1 if it is not in `codes`. `log_fitness` and `bit_masks` (of each genotype's mutations)
    have shape (genotypes,), but `bit_masks` is empty if mutation orders are not tracked.
    """
    target_indices = np.flatnonzero((codes == target_codes).all(axis=1))
    return PopulationLandscape(
        build_neighbour_graph(codes),
        np.ascontiguousarray(codes),
        np.array(allele_counts, int),
        np.array(log_fitness),
        np.array(bit_masks),
        int(target_indices[0]) if len(target_indices) else -1,
    )


def tabulate_simulated_orders(
    order_ranks: IntArray, arrival_generations: Float64Array, locus_count: int, max_listed_orders: int
) -> ArraysByName:
    """Estimate the probability of each order of mutations from the simulated runs that reached the target.

    Parameters
    ----------
    order_ranks, arrival_generations
        Shape (runs,): the 0-based lexicographic rank of each run's order, and the generation in which it
        reached the target. Runs with the rank -1 (`NO_ORDER`) did not arrive, or had a back mutation.
    locus_count, max_listed_orders
        The number of the target's mutations, and the number of commonest orders to list if that exceeds
        `MAX_LISTED_LOCI`. Otherwise all orders are listed, lexicographically.

    Returns
    -------
    dict
        `orders`, as locus indices with shape (orders, loci); the scalars `arrival_probability` and
        `unrepeated_order_probability`; and with a leading axis of length 1, `order_probability`,
        `order_probability_error`, `order_generations`, `accessible_paths`, `effective_paths`,
        `path_divergence`, `visit_probability`, `accessible_steps`, `step_probability` and `edge_probability`,
        whose edges are the bit masks `edge_source` and `edge_target`.
    """
    has_order = order_ranks != NO_ORDER
    ranks, rank_indices, counts = np.unique(order_ranks[has_order], return_inverse=True, return_counts=True)
    orders, run_count = _decode_orders(ranks, locus_count), max(int(has_order.sum()), 1)
    probabilities = normalise_order_weights(counts.astype(float))
    columns = {
        "order_probability": probabilities,
        "order_probability_error": np.sqrt(probabilities * (1 - probabilities) / run_count),
        "order_generations": np.bincount(rank_indices, arrival_generations[has_order]) / counts,
    }
    if locus_count <= MAX_LISTED_LOCI:
        listed_orders, rows = enumerate_orders(locus_count), np.full(math.factorial(locus_count), -1)
        rows[ranks] = np.arange(len(ranks))
    else:
        rows = np.argsort(-counts, kind="stable")[:max_listed_orders]
        listed_orders = orders[rows]
    flow = tabulate_order_flow(orders, probabilities[None])
    return {
        **{
            name: np.append(values, 0.0 if name == "order_probability" else np.nan)[None, rows]
            for name, values in columns.items()
        },
        **flow,
        "orders": listed_orders,
        "accessible_paths": np.array([len(ranks)]),
        "effective_paths": compute_effective_paths(probabilities[None]),
        "path_divergence": compute_step_divergence(flow["step_probability"]),
        "arrival_probability": has_order.mean(),
        "unrepeated_order_probability": np.count_nonzero(counts == 1) / run_count,
    }


def _decode_orders(ranks: IntArray, locus_count: int) -> IntArray:
    """Return the permutations of `locus_count` loci that have the lexicographic `ranks`, one in each row.

    `ranks` is 0-based, with shape (orders,). The result has shape (orders, `locus_count`), and holds the
    0-based index of the locus that mutates at each step.
    """
    factorials = np.array([math.factorial(count) for count in reversed(range(locus_count))])
    # Each digit counts the later loci that are lower, and is then raised past the earlier loci.
    orders = ranks[:, None] // factorials % np.arange(locus_count, 0, -1)
    for step in reversed(range(locus_count - 1)):
        orders[:, step + 1 :] += orders[:, step + 1 :] >= orders[:, step, None]
    return orders
