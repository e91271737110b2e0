"""The observed information for a model's parameters, with the branch lengths profiled out."""

import math
from collections.abc import Callable

import numpy as np

from evobatch.codon.fitting.objective import LikelihoodObjective
from evobatch.codon.fitting.optimiser import OptimizationResult, is_within_rounding
from evobatch.numerics.arrays import Float64Array, IntArray

# The finite-difference step for the gradient, as a fraction of a standard error, and its limit in any
# coordinate. Single precision needs longer steps because of its rounding error.
DOUBLE_PRECISION_STEPS, SINGLE_PRECISION_STEPS = (0.002, 1e-4), (0.01, 1e-3)
BOUND_MARGIN = DOUBLE_PRECISION_STEPS[1]  # A coordinate closer than this to a bound is treated as fixed.
# A profile direction is corrected while more than this fraction of its curvature is due to deviation from
# the likelihood ridge.
MAX_OFF_RIDGE_FRACTION, MAX_RIDGE_ITERATIONS = 0.06, 4
# A direction with less curvature than this, in the optimiser's coordinates, is not identifiable.
MIN_IDENTIFIABLE_CURVATURE = 1e-3
# A direction is recomputed in double precision if it has less curvature, or a larger estimated error.
MIN_RELIABLE_CURVATURE, MAX_RELATIVE_ERROR = 1.0, 0.005


def compute_profile_information(
    objective: LikelihoodObjective, optimum: OptimizationResult
) -> tuple[IntArray, Float64Array]:
    """Compute the observed information of the parameters at an `optimum` of `objective`.

    Returns
    -------
    parameter_indices : (free_count,) array
        The parameter coordinates that are not on a bound.
    information : (free_count, free_count) array
        Their information in the optimiser's coordinates, with the branch lengths profiled out.
    """
    point, parameter_count = optimum.point, objective.coordinates.parameter_count
    is_interior = np.minimum(point - objective.lower_bounds, objective.upper_bounds - point) > BOUND_MARGIN
    parameter_indices, branch_indices = (
        np.flatnonzero(is_interior[:parameter_count]),
        parameter_count + np.flatnonzero(is_interior[parameter_count:]),
    )
    if not len(parameter_indices):
        return parameter_indices, np.empty((0, 0))
    use_single_precision = is_within_rounding(
        objective.single_precision.evaluate_with_gradient(point)[0], optimum.log_likelihood
    )
    multiply_hessian = (
        _make_hessian_product(objective.single_precision, optimum, *SINGLE_PRECISION_STEPS)
        if use_single_precision
        else _make_hessian_product(objective, optimum, *DOUBLE_PRECISION_STEPS)
    )
    directions, products = _find_profile_directions(
        multiply_hessian, optimum, parameter_indices, branch_indices
    )
    eigenvalues, eigenvectors = np.linalg.eigh(_make_symmetric(directions @ products.T))
    directions, products = eigenvectors.T @ directions, eigenvectors.T @ products
    information, scales = directions @ products.T, np.sqrt(np.maximum(eigenvalues, MIN_RELIABLE_CURVATURE))
    # The exact matrix is symmetric. Each asymmetry is attributed to the direction with less curvature.
    relative_errors = np.triu(abs(information - information.T) / np.outer(scales, scales)).max(axis=1)
    information, unreliable_axes = (
        _make_symmetric(information),
        np.flatnonzero((eigenvalues < MIN_RELIABLE_CURVATURE) | (relative_errors > MAX_RELATIVE_ERROR)),
    )
    objective.release_memory()
    if use_single_precision and len(unreliable_axes):
        multiply_hessian = _make_hessian_product(objective, optimum, *DOUBLE_PRECISION_STEPS)
        for axis in unreliable_axes[::-1]:
            information[axis] = information[:, axis] = directions @ multiply_hessian(directions[axis])
        objective.release_memory()
    return parameter_indices, eigenvectors @ information @ eigenvectors.T


def _make_hessian_product(
    objective: LikelihoodObjective, optimum: OptimizationResult, step_fraction: float, max_step: float
) -> Callable[[Float64Array], Float64Array]:
    """Return a function that multiplies a direction by the negative Hessian of `objective` at `optimum`.

    The direction and the product have shape (coordinate_count,). The function takes a finite difference of
    the gradient over `step_fraction` of a standard error, but over at most `max_step` in any coordinate, and
    within the bounds.
    """
    point = optimum.point
    _, gradient = objective.evaluate_with_gradient(point)

    def multiply_hessian(direction: Float64Array) -> Float64Array:
        """Return the negative Hessian times `direction`. Both vectors have shape (coordinate_count,)."""
        step = min(
            step_fraction / math.sqrt(abs(direction @ optimum.hessian.multiply(direction))),
            max_step / abs(direction).max(),
        )
        is_nonzero = direction != 0
        steps_to_bounds = (np.array([objective.lower_bounds, objective.upper_bounds]) - point)[
            :, is_nonzero
        ] / direction[is_nonzero]
        max_forward, max_backward = steps_to_bounds.max(axis=0).min(), -steps_to_bounds.min(axis=0).max()
        step = min(step, max_forward) if max_forward >= min(step, max_backward) else -min(step, max_backward)
        objective.evaluate(point + step * direction)
        return (gradient - objective.compute_gradient()) / step

    return multiply_hessian


def _find_profile_directions(
    multiply_hessian: Callable[[Float64Array], Float64Array],
    optimum: OptimizationResult,
    parameter_indices: IntArray,
    branch_indices: IntArray,
) -> tuple[Float64Array, Float64Array]:
    """Return the profile direction of each of `parameter_indices`, and its product with the negative Hessian.

    Along a profile direction, one parameter changes and the coordinates `branch_indices` stay at their
    conditional optimum. Both results have shape (len(parameter_indices), coordinate_count).

    `multiply_hessian` maps a direction (coordinate_count,) to its product with the exact negative Hessian.
    The initial directions come from the Hessian approximation of `optimum`, and are corrected with products
    from `multiply_hessian`. This needs a few gradients for each parameter, whereas the full Hessian would
    need one for each branch.
    """
    parameter_count, approximation = len(parameter_indices), optimum.hessian
    directions = np.zeros((parameter_count, len(optimum.point)))
    directions[range(parameter_count), parameter_indices] = 1.0
    for direction in directions:
        direction[branch_indices] = -approximation.solve(
            branch_indices, approximation.multiply(direction)[branch_indices]
        )
    products = np.array([multiply_hessian(direction) for direction in directions])
    for remaining_iterations in reversed(range(MAX_RIDGE_ITERATIONS)):
        curvatures = _make_symmetric(directions @ products.T)
        coefficients = np.linalg.lstsq(
            curvatures[parameter_count:, parameter_count:],
            curvatures[parameter_count:, :parameter_count],
            rcond=1e-4,
        )[0].T
        profile_directions, profile_products = (
            vectors[:parameter_count] - coefficients @ vectors[parameter_count:]
            for vectors in (directions, products)
        )
        corrections = np.zeros_like(profile_directions)
        corrections[:, branch_indices] = approximation.solve(
            branch_indices, profile_products[:, branch_indices].T
        ).T
        # The corrections are nearly collinear, so a few linear combinations suffice for all directions.
        information, eigenvectors = np.linalg.eigh(_make_symmetric(profile_directions @ profile_products.T))
        eigenvectors /= np.sqrt(np.maximum(abs(information), MIN_IDENTIFIABLE_CURVATURE))
        gains, combinations = np.linalg.eigh(
            eigenvectors.T @ _make_symmetric(corrections @ profile_products.T) @ eigenvectors
        )
        if not remaining_iterations or not (needs_correction := gains > MAX_OFF_RIDGE_FRACTION).any():
            break
        corrections = (
            eigenvectors @ combinations[:, needs_correction] / np.sqrt(gains[needs_correction])
        ).T @ corrections
        directions, products = (
            np.vstack([directions, corrections]),
            np.vstack([products, *map(multiply_hessian, corrections)]),
        )
    # With the same products, this subtracts the estimate of the remaining excess of curvature.
    return profile_directions - corrections, profile_products


def _make_symmetric(matrix: Float64Array) -> Float64Array:
    """Return the mean of a square `matrix` and its transpose."""
    return (matrix + matrix.T) / 2
