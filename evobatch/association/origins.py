"""The contribution of each origin of a trait to a gene's statistic."""

from collections.abc import Sequence

import numpy as np

from evobatch.association.kernels import LANE_COUNT
from evobatch.association.scoring import AssociationScorer
from evobatch.numerics.arrays import BoolArray, Float32Array, Float64Array, IntArray
from evobatch.phylo.trait.history import propagate_from_root
from evobatch.phylo.tree import Tree


def assign_branch_origins(tree: Tree, change_mask: BoolArray) -> IntArray:
    """Return, for each branch of `tree`, the index of the nearest branch at or above it with a change.

    `change_mask` and the result have shape (branch,). The result is -1 where no such branch exists.
    """
    return propagate_from_root(tree, np.where(change_mask, 1 + np.arange(len(change_mask)), -1))[:-1] - 1


def compute_origin_contributions(
    scorer: AssociationScorer, weights: Float32Array, change_mask: BoolArray, hypotheses: Sequence[str]
) -> Float64Array:
    """Compute the decrease of the gene's statistic without each origin, as a fraction of all decreases.

    An origin is removed by giving its branches the tree's mean weight, at which a change is uninformative.

    Parameters
    ----------
    scorer, hypotheses
        The gene's scorer, and the names of the hypotheses that its statistic averages over.
    weights
        Shape (weight row, branch, lane), with the observed trait in lane 0: each branch's probability of a
        change, of a derived state, and of any individual states.
    change_mask
        Shape (branch,): the origins, which are the branches on which the trait changed.

    Returns
    -------
    Float64Array
        Shape (branch,); NaN on branches that are not origins. All origins get 0 if none has a decrease.
    """
    tree, observed = scorer.substitution_map.tree, weights[..., :1]
    origin_by_branch, origins = assign_branch_origins(tree, change_mask), np.flatnonzero(change_mask)
    mean_weights = np.average(observed, axis=1, weights=tree.branch_lengths + 1e-9, keepdims=True)
    reduced_statistics = [
        _compute_statistics(
            scorer, np.where(origin_by_branch[:, None] == batch, mean_weights, observed), hypotheses
        )
        for batch in np.split(origins, range(LANE_COUNT, len(origins), LANE_COUNT))
    ]
    losses = np.maximum(
        _compute_statistics(scorer, observed, hypotheses) - np.concatenate(reduced_statistics), 0.0
    )
    contributions = np.full(tree.branch_count, np.nan)
    contributions[origins] = losses / (losses.sum() or 1.0)
    return contributions


def _compute_statistics(
    scorer: AssociationScorer, weights: Float64Array | Float32Array, hypotheses: Sequence[str]
) -> Float64Array:
    """Return the gene's log likelihood ratio from `scorer` for each lane of `weights`, with shape (lane,).

    `weights` has shape (weight row, branch, lane), with at most `LANE_COUNT` lanes. `hypotheses` names the
    hypotheses that the statistic averages over.

    Each lane is one trait, and holds each branch's probability of a change, of a derived state, and of any
    individual states.
    """
    padded = np.zeros((*weights.shape[:2], LANE_COUNT), np.float32)
    padded[..., : weights.shape[2]] = weights
    return np.asarray(scorer(padded, hypotheses).statistic[: weights.shape[2]])
