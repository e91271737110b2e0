"""Newton's method on many small, bounded problems at once, with derivatives from finite differences."""

from collections.abc import Callable
from functools import cache
from typing import NamedTuple

import numpy as np

from evobatch.numerics.arrays import Float64Array, IntArray

MAX_ITERATIONS = 60
START_RADIUS, MAX_RADIUS, MIN_RADIUS = 1.0, 2.0, 1e-3
MIN_CURVATURE = 1e-4
MERGE_DISTANCE = 0.25
# The limit on a final step's predicted gain times its length, which is about three times that gain's error.
MAX_EXTRAPOLATION = 1e-3

# Maps problem indices (row,) and points (row, point, coordinate) to the values (row, point) there.
BatchFunction = Callable[[IntArray, Float64Array], Float64Array]


class NewtonTolerances(NamedTuple):
    """The precision to which `maximise_batch` locates a maximum.

    Attributes
    ----------
    difference_step
        The step of the finite differences, in every coordinate.
    min_predicted_gain
        A problem has converged when a step is predicted to gain less than this.
    max_final_step
        It has also converged when a Newton step is shorter than this in every coordinate. That step is taken
        without another evaluation.
    """

    difference_step: float = 0.02
    min_predicted_gain: float = 3e-4
    max_final_step: float = 0.0


DEFAULT_TOLERANCES = NewtonTolerances()


@cache
def _build_stencil(coordinate_count: int, difference_step: float) -> tuple[Float64Array, Float64Array]:
    """Return the fewest offsets that determine a quadratic in `coordinate_count` variables, and weights.

    The offsets have shape (point, coordinate), are multiples of `difference_step`, and start with zero. The
    weights (point, coordinate, 1 + coordinate) map the values there to the quadratic's gradient, in column 0,
    and its Hessian.
    """
    identity, (rows, columns) = np.eye(coordinate_count), np.triu_indices(coordinate_count)
    offsets = difference_step * np.vstack(
        [np.zeros(coordinate_count), identity, identity[rows] + identity[columns]]
    )
    monomials = np.column_stack([np.ones(len(offsets)), offsets, offsets[:, rows] * offsets[:, columns]])
    coefficients = np.linalg.inv(monomials).T
    derivatives = np.zeros((len(offsets), coordinate_count, 1 + coordinate_count))
    derivatives[:, :, 0] = coefficients[:, 1 : 1 + coordinate_count]
    derivatives[:, rows, 1 + columns] += coefficients[:, 1 + coordinate_count :]
    derivatives[:, columns, 1 + rows] += coefficients[:, 1 + coordinate_count :]
    return offsets, derivatives


def differentiate_batch(
    function: BatchFunction,
    indices: IntArray,
    points: Float64Array,
    upper_bounds: Float64Array,
    difference_step: float,
) -> tuple[Float64Array, ...]:
    """Return the values, gradients and negative Hessians of the problems `indices` at their `points`.

    `function` maps problem indices (row,) and points (row, point, coordinate) to their values (row, point).
    `indices` is (row,) and `points` (row, coordinate). The results are (row,), (row, coordinate) and (row,
    coordinate, coordinate), from steps of `difference_step` that stay below `upper_bounds` (coordinate,).
    """
    offsets, derivative_weights = _build_stencil(points.shape[1], difference_step)
    signs = np.where(points + 2 * difference_step > upper_bounds, -1.0, 1.0)
    values = function(indices, points[:, None] + signs[:, None] * offsets)
    derivatives = np.tensordot(values - values[:, :1], derivative_weights, 1) * signs[:, :, None]
    return values[:, 0].copy(), derivatives[:, :, 0], -derivatives[:, :, 1:] * signs[:, None]


def maximise_batch(
    function: BatchFunction,
    starts: Float64Array,
    lower_bounds: Float64Array,
    upper_bounds: Float64Array,
    tolerances: NewtonTolerances = DEFAULT_TOLERANCES,
    start_count: int = 1,
) -> tuple[Float64Array, Float64Array]:
    """Maximise each problem of `function` by a trust-region Newton method.

    `function` maps problem indices (row,) and points (row, point, coordinate) to their values (row, point).

    Parameters
    ----------
    function : BatchFunction
        The problems. It is evaluated only within the bounds.
    starts : (problem_count, coordinate_count) array
        The initial point of each problem.
    lower_bounds, upper_bounds : (coordinate_count,) arrays
        The bounds, which all problems share.
    tolerances : NewtonTolerances
        The step of the finite differences, and the criteria of convergence.
    start_count : int
        The problems are this many consecutive repeats of one list, with different starts. A repeat is
        abandoned if it steps to within MERGE_DISTANCE of the best one.

    Returns
    -------
    points : (problem_count, coordinate_count) array
        The local maxima.
    values : (problem_count,) array
        The values of `function` there.
    """
    difference_step, min_predicted_gain, max_final_step = tolerances
    points, active_indices = np.clip(starts, lower_bounds, upper_bounds), np.arange(len(starts))
    state = values, gradients, hessians = differentiate_batch(
        function, active_indices, points, upper_bounds, difference_step
    )
    radii = np.full(len(points), START_RADIUS)
    for _ in range(MAX_ITERATIONS):
        point, gradient, hessian = points[active_indices], gradients[active_indices], hessians[active_indices]
        radius = radii[active_indices]
        step = _solve_step(gradient, hessian, lower_bounds - point, upper_bounds - point, radius)
        predicted_gain = np.einsum("pi,pi->p", step, gradient - np.einsum("pij,pj->pi", hessian, step) / 2)
        step_length = abs(step).max(axis=1)
        is_final = (step_length < np.minimum(max_final_step, radius / 2)) & (
            abs(predicted_gain) * step_length < MAX_EXTRAPOLATION
        )
        points[active_indices[is_final]] += step[is_final]
        values[active_indices[is_final]] += predicted_gain[is_final]
        should_continue = (abs(predicted_gain) > min_predicted_gain) & (radius > MIN_RADIUS) & ~is_final
        best_repeats = values.reshape(start_count, len(values) // start_count).argmax(axis=0)
        best_indices = np.tile(best_repeats * len(best_repeats) + np.arange(len(best_repeats)), start_count)[
            active_indices
        ]
        should_continue &= (best_indices == active_indices) | (
            abs(point + step - points[best_indices]).max(axis=1) > MERGE_DISTANCE
        )
        if not should_continue.any():
            break
        active_indices, step = active_indices[should_continue], step[should_continue]
        trial_points = np.clip(point[should_continue] + step, lower_bounds, upper_bounds)
        results = differentiate_batch(function, active_indices, trial_points, upper_bounds, difference_step)
        gain = results[0] - values[active_indices]
        radii[active_indices] = np.where(
            gain > abs(predicted_gain[should_continue]) / 4,
            np.minimum(2 * radius[should_continue], MAX_RADIUS),
            np.minimum(radius[should_continue], step_length[should_continue]) / 3,
        )
        for current_array, trial_array in zip((points, *state), (trial_points, *results), strict=True):
            current_array[active_indices[gain > 0]] = trial_array[gain > 0]
    return np.clip(points, lower_bounds, upper_bounds), values


def _solve_step(
    gradient: Float64Array,
    hessian: Float64Array,
    lower_step: Float64Array,
    upper_step: Float64Array,
    radius: Float64Array,
) -> Float64Array:
    """Return an ascent step (problem, coordinate) between `lower_step` and `upper_step`.

    Those limits and the objective's `gradient` have the same shape, and `hessian`
    (problem, coordinate, coordinate) is the negative Hessian. Along each of its eigenvectors, the step is
    Newton's, up to the trust `radius` (problem,). A coordinate that would cross a bound is held on it.
    """
    is_free = ~(((lower_step >= 0) & (gradient <= 0)) | ((upper_step <= 0) & (gradient >= 0)))
    held_step = np.zeros_like(gradient)
    for _ in range(gradient.shape[1]):
        eigenvalues, eigenvectors = np.linalg.eigh(hessian * is_free[:, :, None] * is_free[:, None])
        residual = (gradient - np.einsum("pij,pj->pi", hessian, held_step)) * is_free
        slopes = np.einsum("pij,pi->pj", eigenvectors, residual)
        lengths = np.clip(slopes / np.maximum(eigenvalues, MIN_CURVATURE), -radius[:, None], radius[:, None])
        free_step = np.where(is_free, np.einsum("pij,pj->pi", eigenvectors, lengths), held_step)
        step = np.clip(free_step, lower_step, upper_step)
        if not (is_blocked := step != free_step).any():
            break
        held_step, is_free = np.where(is_blocked, step, held_step), is_free & ~is_blocked
    return step
