"""The change maps over which a likelihood is summed."""

from typing import NamedTuple

import numpy as np

from evobatch.codon.models.mixture import BranchLabelArray
from evobatch.numerics.arrays import BoolArray, Float64Array


class WeightedMaps(NamedTuple):
    """Branch labellings (change maps) and their prior probabilities.

    Attributes
    ----------
    labels : (map_count, branch_count) array
        The branches on which the trait changed, or a single row with the labels of the tree.
    weights : (map_count,) array
        The prior probability of each map.
    clade_mask : (map_count, branch_count) array, optional
        The branches on which clade-wide processes apply. By default, those at or below a change.
    """

    labels: BranchLabelArray
    weights: Float64Array
    clade_mask: BoolArray | None = None


def make_single_map(labels: BranchLabelArray) -> WeightedMaps:
    """Return `labels`, of shape (branch_count,), as a set of one map with weight 1.

    `labels` holds each branch's label code, with 0 for the background, or is a mask of trait changes.
    """
    return WeightedMaps(labels[None], np.ones(1))
