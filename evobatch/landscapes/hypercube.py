"""Sums over all k! mutation orders of a haploid landscape in O(k·2^k), by dynamic programming.

A genotype is the bit mask of its mutations: 0 is the ancestor, and 2^k - 1 the full mutant. `log_fitness`
has shape (2^k,), and the fixation `rule` converts it to the probability P(g, h) of the step from g to h.
"""

import math
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from evobatch.fgm.orders.sswm import FixationRule, count_loci, fill_step_probabilities
from evobatch.landscapes.best_first import find_most_probable_paths
from evobatch.numerics.jit import jit_kernel

# 21! overflows the 64-bit count of accessible orders.
MAX_LOCI = 20


class DirectPathStatistics(NamedTuple):
    """Statistics of the accessible direct paths from each genotype to the full mutant, shape (2^k,)."""

    arrival_probability: NDArray[np.float64]  # summed over the paths
    path_count: NDArray[np.int64]
    squared_probability_sum: NDArray[np.float64]  # of the path probabilities conditioned on arrival
    max_path_probability: NDArray[np.float64]  # of the most probable path


class ProbabilityFlow(NamedTuple):
    """The genotypes and steps of a walk, conditioned on its arrival at the full mutant."""

    visit_probability: NDArray[np.float64]  # by genotype
    # By genotype: the bit mask of the mutations that continue an accessible order.
    accessible_step_masks: NDArray[np.int32]
    step_probability: NDArray[np.float64]  # by mutation and step


@jit_kernel
def compute_direct_path_statistics(
    log_fitness: NDArray[np.float64], rule: FixationRule
) -> DirectPathStatistics:
    """Return the statistics of the direct paths from each genotype, for `log_fitness` under `rule`.

    `log_fitness` has shape (2^k,), and is indexed by the bit mask of a genotype's k mutations. A direct path
    only adds mutations, until it reaches the full mutant, 2^k - 1. The fixation `rule` converts fitness gains
    to step probabilities.

    Backwards from the full mutant, over the forward steps g -> h with probability P(g, h) > 0: the arrival
    probability is a(g) = Σ P(g, h) a(h), the path count n(g) = Σ n(h), the highest path probability m(g) =
    max P(g, h) m(h), and the sum of squared conditional probabilities q(g) = Σ (P(g, h) a(h) / a(g))² q(h).
    The result is (a, n, q, m), each of shape (2^k,).
    """
    genotype_count = len(log_fitness)
    step_probabilities = np.empty(count_loci(genotype_count))
    arrival_probability, squared_sum, max_probability = (
        np.zeros(genotype_count),
        np.zeros(genotype_count),
        np.zeros(genotype_count),
    )
    path_count = np.zeros(genotype_count, np.int64)
    arrival_probability[-1] = squared_sum[-1] = max_probability[-1] = path_count[-1] = 1
    for genotype in range(genotype_count - 2, -1, -1):
        # On a rugged landscape most genotypes have no path, and so need no fixation weights.
        has_path = False
        for locus in range(len(step_probabilities)):
            has_path |= path_count[genotype | (1 << locus)] > 0
        if not has_path:
            continue
        fill_step_probabilities(log_fitness, genotype, rule, step_probabilities)
        total, total_squared = 0.0, 0.0
        for locus in range(len(step_probabilities)):
            mutant = genotype | (1 << locus)
            if mutant != genotype and step_probabilities[locus] > 0.0:
                step_arrival = step_probabilities[locus] * arrival_probability[mutant]
                total += step_arrival
                total_squared += step_arrival * step_arrival * squared_sum[mutant]
                path_count[genotype] += path_count[mutant]
                max_probability[genotype] = max(
                    max_probability[genotype], step_probabilities[locus] * max_probability[mutant]
                )
        if total > 0.0:
            arrival_probability[genotype], squared_sum[genotype] = total, total_squared / total / total
    return DirectPathStatistics(arrival_probability, path_count, squared_sum, max_probability)


@jit_kernel
def compute_probability_flow(
    log_fitness: NDArray[np.float64], rule: FixationRule, arrival_probability: NDArray[np.float64]
) -> ProbabilityFlow:
    """Return the visit and step probabilities for `log_fitness` under `rule`, conditioned on arrival.

    `log_fitness` and `arrival_probability` have shape (2^k,), by the bit mask of a genotype's k mutations.
    The latter, a, is the probability of reaching the full mutant, which has all k. The fixation `rule` gives
    the probability P(g, h) of the step from g to h. The flow along g -> h is v(g) P(g, h) a(h) / a(g), and
    the visit probability v(h) is the total flow into h. All results are 0 if the ancestor cannot arrive.

    The result has v, shape (2^k,); each genotype's bit mask of the mutations that have a flow, shape (2^k,);
    and the probability that each mutation occurs at each step, shape (k, k).
    """
    genotype_count = len(log_fitness)
    locus_count = count_loci(genotype_count)
    step_probabilities, visit_probability, flow_by_step = (
        np.empty(locus_count),
        np.zeros(genotype_count),
        np.zeros((locus_count, locus_count)),
    )
    step_masks = np.zeros(genotype_count, np.int32)
    visit_probability[0] = arrival_probability[0] > 0.0
    for genotype in range(genotype_count - 1):
        if visit_probability[genotype] == 0.0:
            continue
        fill_step_probabilities(log_fitness, genotype, rule, step_probabilities)
        mutation_count = 0
        for locus in range(locus_count):
            mutation_count += (genotype >> locus) & 1
        for locus in range(locus_count):
            mutant = genotype | (1 << locus)
            if mutant != genotype and step_probabilities[locus] * arrival_probability[mutant] > 0.0:
                flow = (
                    visit_probability[genotype]
                    * step_probabilities[locus]
                    * arrival_probability[mutant]
                    / arrival_probability[genotype]
                )
                visit_probability[mutant] += flow
                flow_by_step[locus, mutation_count] += flow
                step_masks[genotype] |= 1 << locus
    return ProbabilityFlow(visit_probability, step_masks, flow_by_step)


@jit_kernel
def tabulate_step_probabilities(
    log_fitness: NDArray[np.float64], rule: FixationRule, genotypes: NDArray[np.int64]
) -> NDArray[np.float64]:
    """Return the probability that each locus changes next from each of `genotypes`, shape (genotypes, k).

    `genotypes` holds bit masks of k mutations, which index `log_fitness`, shape (2^k,). The fixation `rule`
    converts fitness gains to the probabilities, which are not conditioned on reaching the full mutant. A row
    is all zero if no permitted mutation is beneficial.
    """
    step_probabilities = np.empty((len(genotypes), count_loci(len(log_fitness))))
    for row in range(len(genotypes)):
        fill_step_probabilities(log_fitness, genotypes[row], rule, step_probabilities[row])
    return step_probabilities


@jit_kernel
def count_increasing_orders(scores: NDArray[np.float64], step_budget: int) -> tuple[int, bool]:
    """Count the orders along which the known `scores`, shape (2^k,) with NaN for unknown, rise strictly.

    `scores` is indexed by the bit mask of a genotype's k mutations, and an order is a sequence in which all k
    arise. Each known genotype propagates its order count through unknown genotypes to the known ones with a
    higher score. That can take 3^k steps, so after `step_budget` steps an unknown genotype propagates every
    order, which gives an upper bound. Returns the count, and whether it is exact.
    """
    genotype_count, locus_count = len(scores), count_loci(len(scores))
    order_counts, pending_counts, queue = (
        np.zeros(genotype_count, np.int64),
        np.zeros(genotype_count, np.int64),
        np.empty(genotype_count, np.int64),
    )
    order_counts[0], is_exact = 1, True
    for source in range(genotype_count - 1):
        source_score = -np.inf if math.isnan(scores[source]) else scores[source]
        queue[0], pending_counts[source] = source, order_counts[source]
        head, tail, is_within_budget = 0, int(order_counts[source] > 0), step_budget > 0
        while head < tail:  # breadth first, so that a count is complete before it is propagated
            genotype = queue[head]
            order_count, pending_counts[genotype], head, step_budget = (
                pending_counts[genotype],
                0,
                head + 1,
                step_budget - locus_count,
            )
            for locus in range(locus_count):
                mutant = genotype | 1 << locus
                if mutant == genotype or scores[mutant] <= source_score:
                    continue
                if math.isnan(scores[mutant]) and mutant < genotype_count - 1 and is_within_budget:
                    queue[tail] = mutant
                    tail += pending_counts[mutant] == 0
                    pending_counts[mutant] += order_count
                else:
                    order_counts[mutant] += order_count
                    is_exact &= mutant == genotype_count - 1 or not math.isnan(scores[mutant])
    return order_counts[-1], is_exact


def find_top_orders(
    log_fitness: NDArray[np.float64], rule: FixationRule, statistics: DirectPathStatistics, max_orders: int
) -> list[tuple[int, ...]]:
    """Return up to `max_orders` accessible orders, as tuples of locus indices, in descending probability.

    An order is a sequence of all k mutations, and is accessible if every step has a positive probability.
    `log_fitness` has shape (2^k,), by the bit mask of a genotype's mutations, and `rule` converts it to step
    probabilities. Under both, `statistics.max_path_probability` is the probability of the best path from each
    genotype to the full mutant.
    """

    def iter_steps(genotype: int) -> Iterator[tuple[int, int, float]]:
        """Yield (locus, mutant, loss ratio) for each step from `genotype` that can reach the full mutant.

        Genotypes are bit masks. The loss ratio is the probability of the best path from `genotype`, over that
        of the best path through the step.
        """
        for locus, probability in enumerate(
            tabulate_step_probabilities(log_fitness, rule, np.array([genotype]))[0]
        ):
            mutant = genotype | 1 << locus
            if (
                mutant != genotype
                and (suffix_probability := probability * statistics.max_path_probability[mutant]) > 0
            ):
                yield locus, mutant, statistics.max_path_probability[genotype] / suffix_probability

    return (
        [order for order, _ in find_most_probable_paths(0, iter_steps, max_orders)]
        if statistics.max_path_probability[0] > 0
        else []
    )


def compute_background_genotypes(orders: NDArray[np.int64]) -> NDArray[np.int64]:
    """Return the genotype on which each mutation of `orders` arises. Both have shape (orders, k).

    `orders` holds locus indices, and the result holds the bit mask of the earlier loci in the same row.
    """
    bits = 1 << orders
    return np.cumsum(bits, axis=1) - bits


def compute_order_probabilities(
    orders: NDArray[np.int64],
    log_fitness: NDArray[np.float64],
    rule: FixationRule,
    arrival_probability: float,
) -> NDArray[np.float64]:
    """Return the probability of each of `orders`, shape (orders, k), for `log_fitness` under `rule`.

    Each row of `orders` holds the k locus indices in the sequence in which they mutate. `log_fitness` has
    shape (2^k,), by the bit mask of a genotype's mutations, and `rule` converts it to step probabilities. The
    result, shape (orders,), is the product of the step probabilities, divided by `arrival_probability`, the
    probability that the ancestor reaches the full mutant; or 0 if that is 0.
    """
    if arrival_probability == 0:
        return np.zeros(len(orders))
    genotypes, rows = np.unique(compute_background_genotypes(orders), return_inverse=True)
    return (
        tabulate_step_probabilities(log_fitness, rule, genotypes)[rows, orders].prod(axis=1)
        / arrival_probability
    )
