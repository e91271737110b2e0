"""The search for a higher optimum that has substitutions on branches whose fitted length is zero."""

from collections.abc import Iterator

import numpy as np

from evobatch.codon.fitting.coordinates import CoordinateTransform
from evobatch.codon.fitting.fit_result import COARSE_TOLERANCE, FitResult, finalize_fit
from evobatch.codon.fitting.optimiser import CONVERGENCE_TOLERANCE, maximise
from evobatch.numerics.arrays import BoolArray, Float64Array
from evobatch.phylo.tree import Tree

# A branch with fewer substitutions than this, over all sites, is considered empty.
EMPTY_BRANCH_THRESHOLD = 0.05
RESTART_SUBSTITUTIONS = 2.0
# A branch is restarted on its own if, at length zero, the log-likelihood gained by explaining substitutions
# is at least this fraction of that lost by expecting more of them.
MIN_GAIN_TO_LOSS_RATIO = 0.9
# More such branches than this are first restarted in groups, or the time would be quadratic in the taxa.
MAX_UNSCREENED_BRANCHES = 8


def refit_empty_branches(fit: FitResult, failed_restarts: list[BoolArray] | None = None) -> FitResult:
    """Return `fit`, or a higher optimum that is found by restarting with substitutions on its empty branches.

    Such optima exist because a substitution can often be assigned to a branch or to its neighbours.

    `failed_restarts` lists the masks (branch_count,) of the restarts in which all branches became empty again
    under a similar model. They are not repeated, and the new failures are appended to the list.
    """
    failed_restarts = [] if failed_restarts is None else failed_restarts
    objective, coordinates, best_optimum = fit.objective, fit.objective.coordinates, fit.optimum
    substitution_rates = (
        objective.patterns.site_count
        * coordinates.compute_label_rates(fit.parameter_values)[coordinates.branch_labels]
    )
    if (
        coordinates.mixture.branch_length_mode != "estimated"
        or (fit.branch_times * substitution_rates).min() >= EMPTY_BRANCH_THRESHOLD
    ):
        return fit
    for restart_mask in _list_restart_masks(fit, substitution_rates):
        if any(np.array_equal(restart_mask, mask) for mask in failed_restarts):
            continue
        start = _encode_restart(coordinates, best_optimum.point, restart_mask, substitution_rates)
        optimum = maximise(
            objective, start, tolerance=COARSE_TOLERANCE, best_log_likelihood=best_optimum.log_likelihood
        )
        if (
            _has_substitutions(coordinates.decode_times(optimum.point), substitution_rates, restart_mask)
            and optimum.log_likelihood > best_optimum.log_likelihood - 2 * COARSE_TOLERANCE
        ):
            optimum = maximise(objective, optimum.point, optimum.hessian)
            if optimum.log_likelihood > best_optimum.log_likelihood + CONVERGENCE_TOLERANCE:
                best_optimum = optimum
        if not _has_substitutions(coordinates.decode_times(optimum.point), substitution_rates, restart_mask):
            failed_restarts.append(restart_mask)
    return finalize_fit(objective, best_optimum)


def _encode_restart(
    coordinates: CoordinateTransform,
    point: Float64Array,
    restart_mask: BoolArray,
    substitution_rates: Float64Array,
) -> Float64Array:
    """Return `point` in `coordinates`, with RESTART_SUBSTITUTIONS on each branch of `restart_mask`.

    That mask and `substitution_rates`, the substitutions per unit time over all sites, are (branch_count,).
    """
    times = np.where(
        restart_mask, RESTART_SUBSTITUTIONS / substitution_rates, coordinates.decode_times(point)
    )
    return coordinates.encode_point(coordinates.decode_parameters(point), times)


def _screen_branches(fit: FitResult, branch_mask: BoolArray, substitution_rates: Float64Array) -> BoolArray:
    """Return the mask of the branches in `branch_mask` that keep substitutions when `fit` is restarted.

    Distant branches hardly interact, so they are restarted together. `substitution_rates` gives the
    substitutions per unit time over all sites. All shapes are (branch_count,).
    """
    coordinates, has_substitutions = fit.objective.coordinates, np.zeros_like(branch_mask)
    for group_mask in _iter_distant_groups(fit.objective.patterns.tree, branch_mask):
        start = _encode_restart(coordinates, fit.optimum.point, group_mask, substitution_rates)
        times = coordinates.decode_times(maximise(fit.objective, start, tolerance=COARSE_TOLERANCE).point)
        has_substitutions |= group_mask & (times * substitution_rates > EMPTY_BRANCH_THRESHOLD)
    return has_substitutions


def _iter_distant_groups(tree: Tree, branch_mask: BoolArray) -> Iterator[BoolArray]:
    """Divide `branch_mask` (branch_count,) into masks of branches of `tree` that are far from each other.

    Two branches are far apart if they share none of these nodes: the lower end, its parent and grandparent.
    """
    remaining_mask = branch_mask.copy()
    while remaining_mask.any():
        group_mask, used_nodes = np.zeros_like(branch_mask), set[int]()
        for branch in np.flatnonzero(remaining_mask).tolist():
            parent = tree.parent_indices[branch]
            if used_nodes.isdisjoint(nodes := (branch, parent, tree.parent_indices[parent])):
                used_nodes.update(nodes)
                group_mask[branch] = True
        remaining_mask &= ~group_mask
        yield group_mask


def _has_substitutions(times: Float64Array, substitution_rates: Float64Array, branch_mask: BoolArray) -> bool:
    """Return whether any branch in `branch_mask` is not empty at the branch `times`.

    `substitution_rates` gives the substitutions per unit time over all sites. All shapes are (branch_count,).
    """
    return bool((times * substitution_rates > EMPTY_BRANCH_THRESHOLD)[branch_mask].any())


def _list_restart_masks(fit: FitResult, substitution_rates: Float64Array) -> list[BoolArray]:
    """Return one mask of shape (branch_count,) for each set of empty branches of `fit` to restart.

    An empty branch has fewer than EMPTY_BRANCH_THRESHOLD expected substitutions. If any empty internal
    branches are adjacent, the first mask has them all, as they may improve the fit only jointly. The others
    each have one branch whose gradient nearly favours a positive length (MIN_GAIN_TO_LOSS_RATIO).
    `substitution_rates` (branch_count,) gives each branch's substitutions per unit time over all sites.
    """
    objective, tree = fit.objective.single_precision, fit.objective.patterns.tree
    branches, is_empty = (
        np.arange(tree.branch_count),
        fit.branch_times * substitution_rates < EMPTY_BRANCH_THRESHOLD,
    )
    is_empty_internal = is_empty & (branches >= tree.tip_count)
    objective.evaluate_with_gradient(fit.optimum.point)
    is_promising = is_empty & (1 + objective.time_gradient / substitution_rates > MIN_GAIN_TO_LOSS_RATIO)
    if is_promising.sum() > MAX_UNSCREENED_BRANCHES:
        is_promising = _screen_branches(fit, is_promising, substitution_rates)
    return [
        *[is_empty_internal] * _has_adjacent_branches(tree, is_empty_internal),
        *(branches == branch for branch in np.flatnonzero(is_promising)),
    ]


def _has_adjacent_branches(tree: Tree, branch_mask: BoolArray) -> bool:
    """Return whether any two branches of `tree` in `branch_mask` (branch_count,) share a node."""
    end_nodes = np.append(np.flatnonzero(branch_mask), tree.parent_indices[:-1][branch_mask])
    return len(np.unique(end_nodes)) < len(end_nodes)
