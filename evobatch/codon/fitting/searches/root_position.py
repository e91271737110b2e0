"""The search along the likelihood ridge between two root branches that have different labels."""

import numpy as np

from evobatch.codon.fitting.fit_result import FitResult, finalize_fit, select_better_fit
from evobatch.codon.fitting.optimiser import CONVERGENCE_TOLERANCE, maximise

# The ridge is so flat that a step along it is predicted to gain less than the default tolerance.
RIDGE_TOLERANCE = CONVERGENCE_TOLERANCE / 100


def get_untied_root_branches(fit: FitResult) -> list[int]:
    """Return the two root branches of `fit` if each has its own estimated length, or else an empty list.

    Each branch is given by its index in the tree.
    """
    tree, coordinates = fit.objective.patterns.tree, fit.objective.coordinates
    branches = list(tree.children[-1])
    return (
        branches if tree.is_rooted and len(set(coordinates.branch_coordinate_indices[branches])) == 2 else []
    )


def search_root_position(fit: FitResult) -> FitResult:
    """Return the best of `fit` and of the fits that start with the root at either end of its branches.

    The two root branches are one branch of the unrooted tree. The data determine its total synonymous and
    nonsynonymous lengths, but hardly their division, so the optimum is often at an end of that ridge.
    """
    if not (branches := get_untied_root_branches(fit)):
        return fit
    objective, coordinates, best_fit = fit.objective, fit.objective.coordinates, fit
    for root_fractions in np.eye(2):
        times = fit.branch_times.copy()
        times[branches] = root_fractions * times[branches].sum()
        optimum = maximise(
            objective, coordinates.encode_point(fit.parameter_values, times), tolerance=RIDGE_TOLERANCE
        )
        best_fit = select_better_fit(best_fit, finalize_fit(objective, optimum))
    return best_fit
