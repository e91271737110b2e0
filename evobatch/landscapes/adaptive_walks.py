"""Adaptive walks on a complete neighbour graph, where all mutations and reversions compete.

Fitness rises strictly along a walk, so the uphill steps form a directed acyclic graph, and one pass in
order of fitness sums over all walks. Genotype 0 is the ancestor. The functions share these parameters:

graph : NeighbourGraph
    The pairs of measured genotypes that are one mutation apart.
scores : ndarray, shape (genotypes,)
    Log fitness, or any increasing function of it under a rank-based rule; -inf is lethal.
ascending_order : ndarray of int
    Genotype indices, sorted by increasing score.
rule : FixationRule
    Converts the score gains of competing steps g -> h to step probabilities P(g, h).
"""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from evobatch.fgm.orders.sswm import FixationRule, convert_gains_to_probabilities
from evobatch.landscapes.best_first import find_most_probable_paths
from evobatch.landscapes.neighbour_graph import NeighbourGraph
from evobatch.numerics.arrays import Float64Array, IntArray
from evobatch.numerics.jit import jit_inline, jit_kernel


class PathStatistics(NamedTuple):
    """Statistics of the uphill paths from each genotype to the target.

    The first three arrays have shape (genotypes, 2), with direct paths in column 0 and indirect paths in
    column 1. `min_step_count` has shape (genotypes,).
    """

    path_count: Float64Array
    arrival_probability: Float64Array  # summed over the paths
    max_path_probability: Float64Array  # of the most probable path
    min_step_count: Float64Array  # over direct and indirect paths; infinite if there is no path


@jit_inline
def _fill_fitter_neighbours(
    graph: NeighbourGraph, scores: Float64Array, genotype: int, neighbours: IntArray
) -> int:
    """Write the neighbours of `genotype` that have higher `scores` to `neighbours`; return their count.

    `genotype` and its neighbours are indices into `graph` and into `scores`, shape (genotypes,). `neighbours`
    is an output buffer of shape (genotypes + 1,).
    """
    neighbour_count, score = 0, scores[genotype]
    for clique in range(graph.clique_offsets[genotype], graph.clique_offsets[genotype + 1]):
        for neighbour in graph.clique_members[
            graph.clique_bounds[clique, 0] : graph.clique_bounds[clique, 1]
        ]:
            neighbours[neighbour_count] = neighbour
            # Branchless, because a branch here would be mispredicted half the time.
            neighbour_count += scores[np.uint32(neighbour)] > score
    return neighbour_count


@jit_inline
def _fill_uphill_steps(
    graph: NeighbourGraph,
    scores: Float64Array,
    rule: FixationRule,
    genotype: int,
    neighbours: IntArray,
    probabilities: Float64Array,
) -> int:
    """Fill `neighbours` and `probabilities` with the uphill steps from `genotype`; return their count.

    A step leads to a neighbour in `graph` with a higher value in `scores`, shape (genotypes,). The leading
    entries of the two 1-D output buffers receive each step's genotype index and its probability under `rule`.
    """
    step_count = _fill_fitter_neighbours(graph, scores, genotype, neighbours)
    for step in range(step_count):
        probabilities[step] = scores[neighbours[step]] - scores[genotype]
    convert_gains_to_probabilities(probabilities[:step_count], rule)
    return step_count


@jit_kernel
def count_neighbours(graph: NeighbourGraph) -> IntArray:
    """Return the number of measured genotypes one mutation from each genotype of `graph`.

    The result has shape (genotypes,), in the graph's order of genotypes.
    """
    counts = np.zeros(len(graph.clique_offsets) - 1, np.int64)
    for genotype in range(len(counts)):
        for clique in range(graph.clique_offsets[genotype], graph.clique_offsets[genotype + 1]):
            counts[genotype] += graph.clique_bounds[clique, 1] - graph.clique_bounds[clique, 0] - 1
    return counts


@jit_kernel
def find_steepest_ascent_peaks(
    graph: NeighbourGraph, scores: Float64Array, ascending_order: IntArray
) -> IntArray:
    """Return the local maximum that steepest ascent on `scores` reaches from each genotype of `graph`.

    `scores` has shape (genotypes,), and `ascending_order` holds the genotype indices by increasing score. In
    the reverse of that order, basin(g) = basin(h) for the fittest neighbour h if that is fitter than g, and
    otherwise basin(g) = g. The result holds genotype indices, shape (genotypes,), with -1 for a lethal
    genotype that has no viable neighbour.
    """
    basin = np.empty(len(scores), np.int64)
    for genotype in range(len(scores)):
        best_neighbour, best_score = genotype, scores[genotype]
        for clique in range(graph.clique_offsets[genotype], graph.clique_offsets[genotype + 1]):
            for neighbour in graph.clique_members[
                graph.clique_bounds[clique, 0] : graph.clique_bounds[clique, 1]
            ]:
                if scores[neighbour] > best_score:
                    best_neighbour, best_score = neighbour, scores[neighbour]
        basin[genotype] = best_neighbour if best_score > -np.inf else -1
    for genotype in ascending_order[::-1]:
        if basin[genotype] >= 0:
            basin[genotype] = basin[basin[genotype]]
    return basin


@jit_kernel
def compute_accessible_basin_sizes(
    graph: NeighbourGraph, scores: Float64Array, ascending_order: IntArray, peaks: IntArray
) -> IntArray:
    """Count the genotypes of `graph` that have an uphill path to each of `peaks`, including the peak itself.

    Along an uphill path, each mutation raises the fitness score. `scores` has shape (genotypes,), and
    `ascending_order` holds the genotype indices by increasing score. In the reverse of that order, the bit
    set of the peaks that g can reach is the union of the sets of its fitter neighbours. `peaks` holds
    genotype indices, and the result has the same shape.
    """
    word_count = (len(peaks) + 63) // 64
    reachable_peak_bits, neighbours = (
        np.zeros((len(scores), word_count), np.int64),
        np.empty(len(scores) + 1, np.int64),
    )
    for peak_index, peak in enumerate(peaks):
        reachable_peak_bits[peak, peak_index >> 6] = 1 << (peak_index & 63)
    sizes = np.zeros((word_count, 64), np.int64)
    for genotype in ascending_order[::-1]:
        neighbour_count = _fill_fitter_neighbours(graph, scores, genotype, neighbours)
        for word in range(word_count):
            bits = reachable_peak_bits[genotype, word]
            for step in range(neighbour_count):
                bits |= reachable_peak_bits[neighbours[step], word]
            reachable_peak_bits[genotype, word] = bits
            for bit in range(64):
                sizes[word, bit] += bits >> bit & 1
    return sizes.ravel()[: len(peaks)]


@jit_kernel
def compute_visit_probabilities(
    graph: NeighbourGraph, scores: Float64Array, ascending_order: IntArray, rule: FixationRule
) -> Float64Array:
    """Return the probability that a walk on `graph` visits each genotype, shape (genotypes, 2).

    A walk steps to fitter genotypes one mutation away. `scores` is log fitness (or, under a rank-based
    `rule`, any increasing function of it), shape (genotypes,), with -inf for lethal, and `ascending_order`
    holds the genotype indices by increasing score. In that order, v(h) = start(h) + Σ_g v(g) P(g, h), with
    the step probabilities P from `rule`. Walks start at the ancestor, genotype 0, in column 0, and at a
    uniformly random viable genotype in column 1.
    """
    visit_probability, viable_count = np.zeros((len(scores), 2)), 0
    for score in scores:
        viable_count += score > -np.inf
    for genotype in range(len(scores)):
        visit_probability[genotype, 1] = 1.0 / viable_count if scores[genotype] > -np.inf else 0.0
    visit_probability[0, 0] = 1.0
    neighbours, probabilities = np.empty(len(scores) + 1, np.int64), np.empty(len(scores))
    for genotype in ascending_order:
        from_ancestor, from_anywhere = visit_probability[genotype, 0], visit_probability[genotype, 1]
        for step in range(_fill_uphill_steps(graph, scores, rule, genotype, neighbours, probabilities)):
            visit_probability[neighbours[step], 0] += from_ancestor * probabilities[step]
            visit_probability[neighbours[step], 1] += from_anywhere * probabilities[step]
    return visit_probability


@jit_kernel
def compute_path_statistics(
    graph: NeighbourGraph,
    scores: Float64Array,
    ascending_order: IntArray,
    rule: FixationRule,
    target_distance: IntArray,
) -> PathStatistics:
    """Return the count and probabilities of the uphill paths on `graph` from each genotype to the target.

    `scores` increases with fitness and along an uphill path. It has shape (genotypes,), and `ascending_order`
    holds genotype indices by increasing score; a genotype that it omits is treated as having no path. A path
    is direct if every step reduces `target_distance`, the Hamming distance to the target, shape (genotypes,).

    In reverse `ascending_order`, the count is n(g) = Σ_h n(h), the arrival probability a(g) = Σ_h P(g, h)
    a(h) and the highest probability m(g) = max_h P(g, h) m(h), over the steps with probability P(g, h) > 0
    under `rule`. The result has `path_count`, `arrival_probability` and `max_path_probability`, shape
    (genotypes, 2) for direct and indirect paths, and `min_step_count` (genotypes,).
    """
    genotype_count = len(scores)
    path_count, arrival_probability, max_probability = (
        np.zeros((genotype_count, 2)),
        np.zeros((genotype_count, 2)),
        np.zeros((genotype_count, 2)),
    )
    min_steps = np.full(genotype_count, np.inf)
    neighbours, probabilities = np.empty(genotype_count + 1, np.int64), np.empty(genotype_count)
    for genotype in ascending_order[::-1]:
        if target_distance[genotype] == 0:
            path_count[genotype, 0] = arrival_probability[genotype, 0] = max_probability[genotype, 0] = 1.0
            min_steps[genotype] = 0.0
            continue
        for step in range(_fill_uphill_steps(graph, scores, rule, genotype, neighbours, probabilities)):
            neighbour, probability = neighbours[step], probabilities[step]
            if probability > 0.0 and min_steps[neighbour] < np.inf:
                min_steps[genotype] = min(min_steps[genotype], min_steps[neighbour] + 1.0)
                for suffix_kind in range(2):
                    path_kind = suffix_kind if target_distance[neighbour] < target_distance[genotype] else 1
                    path_count[genotype, path_kind] += path_count[neighbour, suffix_kind]
                    arrival_probability[genotype, path_kind] += (
                        probability * arrival_probability[neighbour, suffix_kind]
                    )
                    max_probability[genotype, path_kind] = max(
                        max_probability[genotype, path_kind],
                        probability * max_probability[neighbour, suffix_kind],
                    )
    return PathStatistics(path_count, arrival_probability, max_probability, min_steps)


@jit_kernel
def compute_uphill_steps(
    graph: NeighbourGraph, scores: Float64Array, rule: FixationRule, genotype: int
) -> tuple[IntArray, Float64Array]:
    """Return the neighbours of `genotype` in `graph` with higher `scores`, and their step probabilities.

    `genotype` and its neighbours are indices into `scores`, shape (genotypes,). The probabilities follow
    `rule`. Both results have shape (steps,), and are empty at a local maximum.
    """
    neighbours, probabilities = np.empty(len(scores) + 1, np.int64), np.empty(len(scores))
    step_count = _fill_uphill_steps(graph, scores, rule, genotype, neighbours, probabilities)
    return neighbours[:step_count], probabilities[:step_count]


def find_top_indirect_paths(
    graph: NeighbourGraph,
    scores: Float64Array,
    rule: FixationRule,
    target_distance: IntArray,
    statistics: PathStatistics,
    max_paths: int,
) -> list[tuple[tuple[int, ...], float]]:
    """List the most probable indirect paths from the ancestor, genotype 0, to the target.

    A path is indirect if one of its steps does not reduce the distance to the target.

    Parameters
    ----------
    graph : NeighbourGraph
        The pairs of measured genotypes that are one mutation apart.
    scores : ndarray, shape (genotypes,)
        Log fitness, or any increasing function of it under a rank-based rule.
    rule : FixationRule
        Converts score gains to step probabilities.
    target_distance : ndarray, shape (genotypes,)
        Hamming distance to the target.
    statistics : PathStatistics
        The counts and probabilities of the paths from each genotype. Only `max_path_probability`, shape
        (genotypes, 2) for direct and indirect paths, is read.
    max_paths : int
        Maximum number of paths to return.

    Returns
    -------
    list of (tuple of int, float)
        Each path's genotype indices after the ancestor, and its probability, in descending probability.
    """

    def get_max_probability(genotype: int, is_indirect: bool) -> float:
        """Return the highest probability of a suffix from `genotype` that makes the full path indirect.

        `genotype` is a genotype index, and a suffix is a path from it to the target. A path is indirect if
        one of its steps does not bring it closer to the target. `is_indirect` is whether the path to it is
        already indirect, in which case any suffix qualifies. The result is 0 if no suffix does.
        """
        direct, indirect = statistics.max_path_probability[genotype].tolist()
        return float(max(direct, indirect) if is_indirect else indirect)

    def iter_steps(state: tuple[int, bool]) -> Iterator[tuple[int, tuple[int, bool], float]]:
        """Yield (neighbour, next state, loss ratio) for each step from (genotype, is_indirect) `state`.

        Genotypes are indices, and `is_indirect` is whether an earlier step failed to approach the target. The
        loss ratio is the probability of the best indirect path from `state`, over that of the best one
        through the step. Steps on no such path are omitted.
        """
        genotype, is_indirect = state
        if target_distance[genotype]:
            neighbours, probabilities = compute_uphill_steps(graph, scores, rule, genotype)
            for neighbour, probability in zip(neighbours.tolist(), probabilities.tolist(), strict=True):
                next_state = (
                    neighbour,
                    is_indirect or bool(target_distance[neighbour] >= target_distance[genotype]),
                )
                if suffix_probability := probability * get_max_probability(*next_state):
                    yield neighbour, next_state, get_max_probability(*state) / suffix_probability

    if not (top_probability := get_max_probability(0, False)):
        return []
    return [
        (path, top_probability * relative_probability)
        for path, relative_probability in find_most_probable_paths((0, False), iter_steps, max_paths)
    ]
