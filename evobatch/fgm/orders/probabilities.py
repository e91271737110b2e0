"""Probabilities of mutation orders, and measures of their predictability (sections 2.1 and 2.3).

The k! orders are always sorted lexicographically, so orders with a common prefix are adjacent.
"""

from functools import cache
from itertools import permutations

import numpy as np

from evobatch.fgm.model import Matrix, Vector
from evobatch.fgm.orders.state_graph import StateGraph, build_state_graph
from evobatch.fgm.orders.transitions import (
    EDGE_MUTATION,
    EDGE_PARENT,
    EDGE_TARGET,
    InvasionParameters,
    allocate_invasion_cache,
)
from evobatch.fgm.simulation.wright_fisher import count_preceding_orders
from evobatch.numerics.arrays import IntArray
from evobatch.numerics.jit import jit_alloc, jit_inline


@cache
def enumerate_orders(mutation_count: int) -> IntArray:
    """Return all permutations of k = `mutation_count` mutations, sorted, with shape (k!, k)."""
    return np.array(list(permutations(range(mutation_count))), dtype=np.int64)


def compute_diploid_order_probabilities(log_fitness: Matrix, *, method: str, population_size: int) -> Vector:
    """Infer the probability of each order of k mutations in a diploid population (equation 5).

    Parameters
    ----------
    log_fitness
        Log fitness of each pair of alleles, with shape (2^k, 2^k). An allele is a bit mask of mutations.
    method
        "fa", in which every successful mutation fixes, or "pa", in which two alleles can stay in a balanced
        polymorphism.
    population_size
        Number of diploid individuals, N.

    Returns
    -------
    ndarray of shape (k!,)
        Probabilities of the orders, sorted lexicographically; all zero if no order is viable.
    """
    parameters = InvasionParameters(
        np.ascontiguousarray(log_fitness), 2.0 * population_size, False, None, np.zeros(4, np.uint64), 0
    )
    return normalise_order_weights(
        compute_order_weights(
            build_state_graph(parameters, allocate_invasion_cache(len(log_fitness)), method == "fa")
        )
    )


def normalise_order_weights(weights: Vector) -> Vector:
    """Return `weights`, of shape (..., orders), divided by their sum (equation 5); zeros if that is 0."""
    total = weights.sum(axis=-1, keepdims=True)
    return np.divide(weights, total, out=np.zeros_like(weights), where=total > 0.0)


def compute_effective_paths(probabilities: Vector) -> Vector:
    """Return 1 / Σp² over the last axis of `probabilities` (equation 6), or 0 if no order is viable.

    `probabilities` has shape (..., orders), and the result has shape (...).
    """
    sum_of_squares = np.square(probabilities).sum(axis=-1)
    return np.divide(1.0, sum_of_squares, out=np.zeros_like(sum_of_squares), where=sum_of_squares > 0.0)


def compute_path_divergence(probabilities: Vector, mutation_count: int) -> Vector:
    """Return the expected Hamming distance between two independently drawn orders.

    `probabilities` has shape (..., k!), where k is `mutation_count`, with the orders sorted
    lexicographically. The result has shape (...).
    """
    orders = enumerate_orders(mutation_count)
    divergence = np.zeros(probabilities.shape[:-1])
    for position in range(mutation_count):
        orders_by_mutation = np.argsort(orders[:, position], kind="stable").reshape(mutation_count, -1)
        marginals = np.take(probabilities, orders_by_mutation, axis=-1).sum(axis=-1)
        divergence += (marginals * (marginals.sum(axis=-1, keepdims=True) - marginals)).sum(axis=-1)
    return divergence


@jit_alloc
def compute_order_weights(graph: StateGraph) -> Vector:
    """Return the probability that a walk through `graph` acquires all k mutations in each order.

    The shape is (k!,), with the orders sorted lexicographically. The sum is below 1 if a walk can end without
    the allele that has all the mutations. In reverse topological order, each resident of each state gets the
    probability that this allele descends from it by each order of the mutations that it lacks.
    """
    state_count, full_allele = len(graph.first_frequency), (1 << graph.mutation_count) - 1
    slot_offsets = np.empty(2 * state_count + 1, np.int64)
    slot_offsets[0] = 0
    for slot in range(2 * state_count):
        residents = graph.residents[slot // 2]
        is_duplicate = slot % 2 and residents[0] == residents[1]
        slot_offsets[slot + 1] = slot_offsets[slot] + (
            0 if is_duplicate else _count_remaining_orders(full_allele ^ residents[slot % 2])
        )
    weights = np.zeros(slot_offsets[-1])
    for state in graph.reverse_topological_order:
        if graph.residents[state, 1] == full_allele:
            weights[slot_offsets[_get_resident_slot(graph, state, full_allele)]] = 1.0
        for edge in range(graph.edge_offsets[state], graph.edge_offsets[state + 1]):
            target, parent, mutation = (
                graph.edges[edge, EDGE_TARGET],
                graph.edges[edge, EDGE_PARENT],
                graph.edges[edge, EDGE_MUTATION],
            )
            for slot in range(2 * target, 2 * target + 2):
                allele = graph.residents[target, slot % 2]
                if allele == parent | 1 << mutation:
                    destination = slot_offsets[_get_resident_slot(graph, state, parent)]
                    destination += count_preceding_orders(parent, mutation, graph.mutation_count)
                else:
                    destination = slot_offsets[_get_resident_slot(graph, state, allele)]
                for order in range(slot_offsets[slot + 1] - slot_offsets[slot]):
                    weights[destination + order] += (
                        graph.edge_probabilities[edge] * weights[slot_offsets[slot] + order]
                    )
    return weights[: slot_offsets[1]]


@jit_inline
def _get_resident_slot(graph: StateGraph, state: int, allele: int) -> int:
    """Return 2 × `state` if `allele` is the first resident of that state in `graph`, else one more."""
    return 2 * state + int(graph.residents[state, 0] != allele)


@jit_inline
def _count_remaining_orders(missing_mask: int) -> int:
    """Return the factorial of the number of mutations in the bit mask `missing_mask`."""
    bit_count, order_count = 0, 1
    while missing_mask:
        missing_mask &= missing_mask - 1
        bit_count += 1
        order_count *= bit_count
    return order_count
