"""Phenotypic distance between the inferred trajectories and the true one (section 2.4).

A trajectory is a path through the state graph to the full allele. There are too many to enumerate, so
they are counted by their maximum distance, with dynamic programming.
"""

import math
from typing import NamedTuple

import numpy as np

from evobatch.fgm.model import Matrix, Vector, compute_square
from evobatch.fgm.orders.state_graph import StateGraph
from evobatch.fgm.orders.transitions import EDGE_MUTATION, EDGE_PARENT, EDGE_TARGET
from evobatch.fgm.rng import RngState, draw_uniform
from evobatch.numerics.arrays import IntArray
from evobatch.numerics.jit import jit_alloc
from evobatch.numerics.simd import SIMD_WIDTH, load_vector, make_zero_vector, store_vector

# Distance thresholds are processed this many at a time, so that the counts stay in the CPU cache.
BLOCK_SIZE = 4 * SIMD_WIDTH


class TrajectoryCounts(NamedTuple):
    """The number of trajectories from each state of a `StateGraph`, and the states' mean phenotypes."""

    counts: Vector  # by state: trajectories from it to the full allele
    phenotype_indices: IntArray  # by state with a nonzero count: its row in `phenotypes`
    phenotypes: Matrix  # the mean phenotype of each distinct set of residents


class _PathGraph(NamedTuple):
    """A set of trajectories, as the paths from the last node to an end node. Links lead to earlier nodes."""

    distance: Vector  # by node: phenotypic distance from the true path
    is_end: Vector  # by node: 1 or 0
    link_offsets: IntArray  # index of each node's first link, then the link count
    links: IntArray  # by link: its target node


@jit_alloc
def count_trajectories(graph: StateGraph, allele_phenotypes: Matrix) -> TrajectoryCounts:
    """Return the number of trajectories from each state of `graph`, with the states' mean phenotypes.

    A trajectory is a path to the allele with every mutation. `allele_phenotypes` has shape
    (alleles, dimensions), and is indexed by the bit mask of an allele's mutations. The result has `counts`
    (states,), and `phenotype_indices` (states,) into the mean `phenotypes` (resident sets, dimensions).
    """
    allele_count, dimensions = allele_phenotypes.shape
    state_count = len(graph.first_frequency)
    counts, phenotype_indices = np.zeros(state_count), np.zeros(state_count, np.int64)
    pair_rows = np.zeros((allele_count, allele_count), np.int64)  # row in `phenotypes` + 1; 0 if unset
    phenotypes, phenotype_count = np.empty((min(state_count, allele_count * allele_count), dimensions)), 0
    for state in graph.reverse_topological_order:
        first, second = graph.residents[state, 0], graph.residents[state, 1]
        counts[state] = second == allele_count - 1
        for edge in range(graph.edge_offsets[state], graph.edge_offsets[state + 1]):
            counts[state] += counts[graph.edges[edge, EDGE_TARGET]]
        if counts[state] and not pair_rows[first, second]:
            first_frequency = graph.first_frequency[state]
            for axis in range(dimensions):
                phenotypes[phenotype_count, axis] = (
                    first_frequency * allele_phenotypes[first, axis]
                    + (1.0 - first_frequency) * allele_phenotypes[second, axis]
                )
            phenotype_count += 1
            pair_rows[first, second] = phenotype_count
        phenotype_indices[state] = pair_rows[first, second] - 1
    return TrajectoryCounts(counts, phenotype_indices, phenotypes[:phenotype_count])


@jit_alloc
def compute_mean_path_distance(
    graph: StateGraph, trajectories: TrajectoryCounts, true_path: Matrix, true_order: IntArray
) -> float:
    """Return the mean distance from the true path of the trajectories that have another order.

    A trajectory's distance is the maximum, over its states, of the distance to the nearest point of
    `true_path`. The result is in phenotype units, and is NaN if no trajectory has another order.

    Parameters
    ----------
    graph, trajectories
        A state graph and the result of `count_trajectories` for it.
    true_path
        Mean phenotype of each state of the true walk, with shape (states, dimensions).
    true_order
        The true order of the mutations, with shape (mutations,).
    """
    distances = _compute_nearest_distances(trajectories.phenotypes, true_path)
    thresholds = np.sort(distances)
    # For each allele on the true order's lineage, the bit of the mutation that it acquires next.
    next_mutation_bits, allele = np.zeros(1 << len(true_order), np.int64), 0
    for step in range(len(true_order)):
        next_mutation_bits[allele] = 1 << true_order[step]
        allele |= 1 << true_order[step]
    total_counts = _count_paths_within(
        _build_path_graph(graph, trajectories, distances, next_mutation_bits[:0]), thresholds
    )
    true_order_counts = _count_paths_within(
        _build_path_graph(graph, trajectories, distances, next_mutation_bits), thresholds
    )
    distance_sum, other_order_count = 0.0, 0.0
    for index in range(len(thresholds)):
        distance_sum += thresholds[index] * (
            total_counts[index] - true_order_counts[index] - other_order_count
        )
        other_order_count = total_counts[index] - true_order_counts[index]
    return distance_sum / other_order_count if other_order_count else math.nan


@jit_alloc
def _build_path_graph(
    graph: StateGraph, trajectories: TrajectoryCounts, distances: Vector, next_mutation_bits: IntArray
) -> _PathGraph:
    """Return the graph of the trajectories in the order that `next_mutation_bits` gives, or of all if empty.

    `trajectories` is the result of `count_trajectories` for `graph`. `distances` holds the distance from the
    true path of each row of `trajectories.phenotypes`. `next_mutation_bits`, of shape (alleles,), holds the
    bit of the mutation that each allele acquires next in the order, or 0 if there is none.

    For all trajectories there is one node per state. For one order there is a node per resident from which
    the full allele could descend in that order.
    """
    state_count, full_allele, is_any_order = (
        len(graph.first_frequency),
        (1 << graph.mutation_count) - 1,
        len(next_mutation_bits) == 0,
    )
    node_by_slot, link_offsets = np.empty(2 * state_count, np.int64), np.empty(2 * state_count + 1, np.int64)
    node_distances, is_end = np.empty(2 * state_count), np.empty(2 * state_count)
    links = np.empty(3 * graph.edge_offsets[state_count], np.int64)
    node_count, link_count = 0, 0
    link_offsets[0] = 0
    for position in range(state_count):
        state = graph.reverse_topological_order[position]
        is_monomorphic = graph.residents[state, 0] == graph.residents[state, 1]
        for side in range(
            0 if not trajectories.counts[state] else 1 if is_any_order or is_monomorphic else 2
        ):
            allele = graph.residents[state, 1 if is_any_order else side]
            if not (is_any_order or allele == full_allele or next_mutation_bits[allele]):
                continue
            for edge in range(graph.edge_offsets[state], graph.edge_offsets[state + 1]):
                target, parent = graph.edges[edge, EDGE_TARGET], graph.edges[edge, EDGE_PARENT]
                mutant = parent | 1 << graph.edges[edge, EDGE_MUTATION]
                follows_order = (
                    not is_any_order and parent == allele and mutant == allele | next_mutation_bits[allele]
                )
                for slot in range(2 if trajectories.counts[target] else 0):
                    next_resident = graph.residents[target, slot]
                    if slot and (is_any_order or next_resident == graph.residents[target, 0]):
                        break
                    if is_any_order or next_resident == allele or (follows_order and next_resident == mutant):
                        links[link_count] = node_by_slot[2 * target + slot]
                        link_count += 1
            node_distances[node_count], is_end[node_count] = (
                distances[trajectories.phenotype_indices[state]],
                allele == full_allele,
            )
            node_by_slot[2 * state + side] = node_count
            node_count += 1
            link_offsets[node_count] = link_count
    return _PathGraph(node_distances[:node_count], is_end, link_offsets, links)


@jit_alloc
def _count_paths_within(path_graph: _PathGraph, thresholds: Vector) -> Vector:
    """Return, for each of the ascending `thresholds`, how many paths in `path_graph` stay within it.

    A path stays within a threshold if no node on it has a greater `distance`. `thresholds` and the result
    have shape (thresholds,).
    """
    distance, is_end, link_offsets, links = path_graph
    node_count = len(distance)
    # A node's count is constant for thresholds above the maximum distance of the nodes that it can reach.
    max_distance = np.empty(node_count)
    for node in range(node_count):
        max_distance[node] = distance[node]
        for link in range(link_offsets[node], link_offsets[node + 1]):
            max_distance[node] = max(max_distance[node], max_distance[links[link]])
    counts, path_counts, settled_threshold = (
        np.zeros(node_count * BLOCK_SIZE),
        np.empty(len(thresholds)),
        -1.0,
    )
    for start in range(0, len(thresholds), BLOCK_SIZE):
        block = thresholds[start : start + BLOCK_SIZE]
        block_max = block[-1]
        for node in range(node_count):
            if distance[node] > block_max or max_distance[node] <= settled_threshold:
                continue
            a = b = c = d = make_zero_vector() + is_end[node]
            for link in range(link_offsets[node], link_offsets[node + 1]):
                source_offset = links[link] * BLOCK_SIZE
                a, b = (
                    a + load_vector(counts, source_offset),
                    b + load_vector(counts, source_offset + SIMD_WIDTH),
                )
                c, d = (
                    c + load_vector(counts, source_offset + 2 * SIMD_WIDTH),
                    d + load_vector(counts, source_offset + 3 * SIMD_WIDTH),
                )
            node_offset = node * BLOCK_SIZE
            store_vector(counts, node_offset, a)
            store_vector(counts, node_offset + SIMD_WIDTH, b)
            store_vector(counts, node_offset + 2 * SIMD_WIDTH, c)
            store_vector(counts, node_offset + 3 * SIMD_WIDTH, d)
            index = 0
            while block[index] < distance[node]:
                counts[node_offset + index] = 0.0
                index += 1
        for index in range(len(block)):
            path_counts[start + index] = counts[(node_count - 1) * BLOCK_SIZE + index]
        settled_threshold = block[0]
    return path_counts


@jit_alloc
def sample_trajectory(
    graph: StateGraph, trajectories: TrajectoryCounts, rng: RngState
) -> tuple[Matrix, IntArray]:
    """Draw one of the `trajectories` through `graph` uniformly at random, using `rng`.

    Returns
    -------
    path : ndarray of shape (states, dimensions)
        Mean phenotype of each state on the trajectory.
    order : ndarray of shape (mutations,)
        Order in which the full allele acquired its mutations.
    """
    allele_count, dimensions = 1 << graph.mutation_count, trajectories.phenotypes.shape[1]
    path, last_mutation = np.empty((allele_count, dimensions)), np.empty(allele_count, np.int64)
    state, length = 0, 0
    while True:
        for axis in range(dimensions):
            path[length, axis] = trajectories.phenotypes[trajectories.phenotype_indices[state], axis]
        length += 1
        if graph.residents[state, 1] == allele_count - 1:
            break
        remaining_rank, chosen_edge = draw_uniform(rng) * trajectories.counts[state], 0
        for edge in range(graph.edge_offsets[state], graph.edge_offsets[state + 1]):
            if remaining_rank >= 0.0 and trajectories.counts[graph.edges[edge, EDGE_TARGET]]:
                chosen_edge = edge
                remaining_rank -= trajectories.counts[graph.edges[edge, EDGE_TARGET]]
        last_mutation[
            graph.edges[chosen_edge, EDGE_PARENT] | 1 << graph.edges[chosen_edge, EDGE_MUTATION]
        ] = graph.edges[chosen_edge, EDGE_MUTATION]
        state = graph.edges[chosen_edge, EDGE_TARGET]
    order, allele = np.empty(graph.mutation_count, np.int64), allele_count - 1
    for position in range(graph.mutation_count - 1, -1, -1):
        order[position] = last_mutation[allele]
        allele ^= 1 << order[position]
    return path[:length], order


@jit_alloc
def _compute_nearest_distances(points: Matrix, path: Matrix) -> Vector:
    """Return the Euclidean distance from each row of `points` to the nearest row of `path`.

    The shapes are (points, dimensions) and (states, dimensions), and the result has shape (points,).
    """
    distances = np.empty(len(points))
    for i in range(len(points)):
        min_squared_distance = math.inf
        for j in range(len(path)):
            squared_distance = 0.0
            for axis in range(points.shape[1]):
                squared_distance += compute_square(points[i, axis] - path[j, axis])
            min_squared_distance = min(min_squared_distance, squared_distance)
        distances[i] = math.sqrt(min_squared_distance)
    return distances
