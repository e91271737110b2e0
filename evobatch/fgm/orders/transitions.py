"""The pairs of resident alleles that a walk can pass through, and the invasions that connect them.

An allele is a bit mask of its mutations. Here an allele may invade any number of times; `state_graph`
adds the rule that it arises only once.
"""

import math
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from evobatch.fgm.model import Matrix, Vector
from evobatch.fgm.orders.invasion import (
    INVADER,
    NO_PARTNER,
    compute_invasion_probability,
    compute_target_copies,
    find_invasion_equilibrium,
    simulate_invasion_probability,
)
from evobatch.fgm.orders.sswm import WRIGHT_FISHER, FixationRule, compute_step_weight, count_loci
from evobatch.fgm.rng import seed_stream
from evobatch.fgm.simulation.equilibria import solve_pair_equilibrium
from evobatch.numerics.arrays import Float64Array, IntArray
from evobatch.numerics.jit import jit_alloc, jit_inline

ALLELE_BITS = 8
_MIN_FLOAT = float(np.finfo(np.float64).min)
# Columns of `InvasionCache`: whether the row is filled, the invader's partner at equilibrium (itself if it
# fixes), its equilibrium frequency, and its invasion probability.
OUTCOME_IS_CACHED, OUTCOME_PARTNER, OUTCOME_FREQUENCY, OUTCOME_PROBABILITY = range(4)
# Columns of `TransitionGraph.edges`: the allele that mutates, the mutation, and the resulting pair.
EDGE_PARENT, EDGE_MUTATION, EDGE_TARGET = range(3)

InvasionCache = Float64Array  # rows are indexed by `compute_cache_index`


class InvasionParameters(NamedTuple):
    """The landscape, the population size and the method that determine invasion probabilities."""

    log_fitness: Matrix  # (alleles, alleles); for haploids, the sum of the two alleles' log fitnesses
    copy_count: float
    is_haploid: bool
    run_count: int | None  # Wright-Fisher runs per invasion, or None to calculate its probability
    stream_key: NDArray[np.uint64]
    stream_index: int


class TransitionGraph(NamedTuple):
    """A graph of resident pairs, whose edges are the mutations that can invade. Pair 0 is the ancestor."""

    residents: IntArray  # (pairs, 2): alleles in ascending order, equal if there is one resident
    first_frequency: Vector  # by pair: the frequency of the first resident
    edge_offsets: IntArray  # index of each pair's first edge, then the edge count
    edges: IntArray
    edge_weights: Vector  # by edge: the parent's frequency times the invasion probability


def allocate_invasion_cache(allele_count: int) -> InvasionCache:
    """Return an empty table of invasion outcomes for `allele_count` alleles, which is a power of 2.

    It has a zeroed row per `compute_cache_index`, with four columns: whether the row is filled, and the
    invader's partner allele, equilibrium frequency and invasion probability.
    """
    return np.zeros((allele_count * allele_count * 2 * (allele_count.bit_length() - 1), 4))


@jit_inline
def compute_cache_index(allele_count: int, first: int, second: int, invader: int) -> int:
    """Return the `InvasionCache` row for `invader` against the residents `first` <= `second`.

    All three alleles are bit masks of mutations, below `allele_count`, and `invader` must be one mutation
    away from a resident. Rows for single residents come first, so that FA touches little of the table.
    """
    is_from_second = invader & first != first or (invader ^ first) & (invader ^ first) - 1 != 0
    mutation = count_loci(invader ^ (second if is_from_second else first))
    return (((first ^ second) * allele_count + first) * 2 + is_from_second) * count_loci(
        allele_count
    ) + mutation


@jit_alloc
def build_invasion_fitness(log_fitness: Matrix, first: int, second: int, invader: int) -> Matrix:
    """Return the 3×3 fitness matrix of the alleles `first`, `second` and `invader`, with a maximum of 1.

    The three alleles index `log_fitness`, the log fitness of each genotype, with shape (alleles, alleles).
    """
    alleles, fitness, max_log_fitness = (first, second, invader), np.empty((3, 3)), _MIN_FLOAT
    for i in range(3):
        for j in range(i + 1):
            max_log_fitness = max(max_log_fitness, log_fitness[alleles[i], alleles[j]])
    for i in range(3):
        for j in range(i + 1):
            fitness[i, j] = fitness[j, i] = math.exp(log_fitness[alleles[i], alleles[j]] - max_log_fitness)
    return fitness


@jit_alloc
def _compute_invasion_outcome(
    parameters: InvasionParameters, run_count: int | None, first: int, second: int, invader: int
) -> tuple[int, float, float]:
    """Return the partner, equilibrium frequency and invasion probability of `invader` against two residents.

    `invader` and the residents `first` and `second`, which are equal if there is only one, index
    `parameters.log_fitness`. The partner is the resident allele that remains, or `invader` if none does or it
    cannot invade. The probability is 0 if it cannot invade or, for diploids, if it is below that of a neutral
    allele.

    `run_count` is the number of simulated runs, or None to calculate the probability. It repeats a field of
    `parameters` as an argument, so that numba prunes the unused branch.
    """
    log_fitness, copy_count = parameters.log_fitness, parameters.copy_count
    if parameters.is_haploid:
        gain = 0.5 * (log_fitness[invader, invader] - log_fitness[first, first])
        return (
            invader,
            1.0,
            compute_step_weight(gain, FixationRule(WRIGHT_FISHER, copy_count, False)) if gain > 0.0 else 0.0,
        )
    fitness = build_invasion_fitness(log_fitness, first, second, invader)
    partner, frequency = find_invasion_equilibrium(fitness)
    if partner == NO_PARTNER:
        return invader, 0.0, 0.0
    resident_fraction = solve_pair_equilibrium(fitness[0, 0], fitness[0, 1], fitness[1, 1])[0]
    target_copies = compute_target_copies(fitness, frequency, copy_count)
    if run_count is None:
        probability = compute_invasion_probability(fitness, resident_fraction, copy_count, target_copies)
    else:
        rng, run_index = np.empty(4, np.uint64), (first << ALLELE_BITS | second) << ALLELE_BITS | invader
        seed_stream(rng, parameters.stream_key, parameters.stream_index, run_index)
        probability = simulate_invasion_probability(
            fitness, resident_fraction, copy_count, target_copies, run_count, rng
        )
    # Steps are conditioned on success, so without a floor a state's only exit would be certain,
    # even if it took 10^30 attempts. The floor is the fixation probability of a neutral allele.
    if probability < 1.0 / copy_count:
        probability = 0.0
    return invader if partner == INVADER else (first, second)[partner], frequency, probability


@jit_alloc
def build_transition_graph(
    parameters: InvasionParameters, invasion_cache: InvasionCache, force_fixation: bool
) -> TransitionGraph:
    """Return the graph of the resident pairs that are reachable from the ancestor.

    Parameters
    ----------
    parameters
        The landscape, and how invasion probabilities are computed.
    invasion_cache
        Table from `allocate_invasion_cache`. It is read first and missing rows are filled in, so two
        methods can share it, or a caller can supply outcomes.
    force_fixation
        Whether every successful invader fixes: True for FA, False for PA.
    """
    allele_count = len(parameters.log_fitness)
    mutation_count = count_loci(allele_count)
    max_pairs = allele_count if force_fixation else allele_count * (allele_count + 1) // 2
    pair_indices = np.zeros(allele_count if force_fixation else allele_count * allele_count, np.int64)
    residents, first_frequency, edge_offsets = (
        np.empty((max_pairs, 2), np.int64),
        np.empty(max_pairs),
        np.empty(max_pairs + 1, np.int64),
    )
    edges, weights = (
        np.empty((max_pairs * 2 * mutation_count, 3), np.int64),
        np.empty(max_pairs * 2 * mutation_count),
    )
    residents[0, 0] = residents[0, 1] = edge_offsets[0] = 0
    first_frequency[0] = 1.0
    pair, pair_count, edge_count = 0, 1, 0
    while pair < pair_count:
        first, second = residents[pair, 0], residents[pair, 1]
        for side in range(0 if second == allele_count - 1 else 1 if first == second else 2):
            parent, parent_frequency = (
                (second, 1.0 - first_frequency[pair]) if side else (first, first_frequency[pair])
            )
            for mutation in range(mutation_count):
                mutant = parent | 1 << mutation
                if mutant == first or mutant == second:  # noqa: SIM109 (`in` is slow to compile)
                    continue
                outcome = invasion_cache[compute_cache_index(allele_count, first, second, mutant)]
                if not outcome[OUTCOME_IS_CACHED]:
                    result = _compute_invasion_outcome(
                        parameters, parameters.run_count, first, second, mutant
                    )
                    (
                        outcome[OUTCOME_IS_CACHED],
                        (outcome[OUTCOME_PARTNER], outcome[OUTCOME_FREQUENCY], outcome[OUTCOME_PROBABILITY]),
                    ) = 1.0, result
                if outcome[OUTCOME_PROBABILITY] == 0.0:
                    continue
                partner, mutant_frequency = (
                    (mutant, 1.0)
                    if force_fixation
                    else (int(outcome[OUTCOME_PARTNER]), outcome[OUTCOME_FREQUENCY])
                )
                low, high = min(mutant, partner), max(mutant, partner)
                pair_key = (low ^ high) * allele_count + low
                if not pair_indices[pair_key]:
                    pair_indices[pair_key], residents[pair_count, 0], residents[pair_count, 1] = (
                        pair_count,
                        low,
                        high,
                    )
                    first_frequency[pair_count] = (
                        mutant_frequency if mutant == low else 1.0 - mutant_frequency
                    )
                    pair_count += 1
                (
                    edges[edge_count, EDGE_PARENT],
                    edges[edge_count, EDGE_MUTATION],
                    edges[edge_count, EDGE_TARGET],
                ) = (
                    parent,
                    mutation,
                    pair_indices[pair_key],
                )
                weights[edge_count] = outcome[OUTCOME_PROBABILITY] * parent_frequency
                edge_count += 1
        pair += 1
        edge_offsets[pair] = edge_count
    return TransitionGraph(residents[:pair_count], first_frequency, edge_offsets, edges, weights)
