"""Strict peaks, as opposed to local maxima that lie on a plateau."""

import numpy as np

from evobatch.landscapes.neighbour_graph import NeighbourGraph
from evobatch.numerics.arrays import BoolArray, Float64Array
from evobatch.numerics.jit import jit_kernel


@jit_kernel
def find_strict_peaks(graph: NeighbourGraph, scores: Float64Array, is_local_maximum: BoolArray) -> BoolArray:
    """Return the mask of the local maxima that have no neighbour in `graph` with an equal score.

    `scores`, `is_local_maximum` and the result all have shape (genotypes,). They are indexed like `graph`,
    which links the genotypes that are one mutation apart. `scores` increases with fitness, and
    `is_local_maximum` is true where no neighbour has a higher score.
    """
    is_peak = np.zeros(len(scores), np.bool_)
    for genotype in range(len(scores)):
        if not is_local_maximum[genotype]:
            continue
        is_peak[genotype] = True
        for clique in range(graph.clique_offsets[genotype], graph.clique_offsets[genotype + 1]):
            for neighbour in graph.clique_members[
                graph.clique_bounds[clique, 0] : graph.clique_bounds[clique, 1]
            ]:
                if neighbour != genotype and scores[neighbour] == scores[genotype]:
                    is_peak[genotype] = False
    return is_peak
