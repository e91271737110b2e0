"""A bound-constrained quasi-Newton maximiser that starts from the problem's own Hessian approximation."""

from dataclasses import dataclass, replace
from typing import Protocol

import numpy as np

from evobatch.codon.fitting.hessian import HessianApproximation
from evobatch.numerics.arrays import Float64Array

# A run has converged when a Newton step's predicted gain in log-likelihood is below the tolerance and its
# actual gain is below MAX_GAIN_RATIO times the prediction. A larger gain indicates a ridge that is flatter
# than the Hessian approximation.
CONVERGENCE_TOLERANCE, MAX_GAIN_RATIO = 3e-4, 1.7
MIN_GAIN_FRACTION = 0.02  # A step predicted to gain less than this fraction of the tolerance is not taken.
MAX_ITERATIONS = 400
ARMIJO_COEFFICIENT = 1e-4
MAX_BACKTRACKS = 12
# The Hessian approximation is recomputed after this many steps.
HESSIAN_REFRESH_INTERVAL = 30
RESCALING_DAMPING, MAX_RESCALING = 5.0, 1.7
# A run stops early if this multiple of its predicted gain, plus the margin, would not reach the best
# log-likelihood of the competing runs.
EARLY_STOP_FACTOR, EARLY_STOP_MARGIN = 4.0, 1.0
# A run with at least this tolerance is an intermediate result, and is computed only in single precision.
MIN_COARSE_TOLERANCE = 0.01
# The largest relative difference between single- and double-precision log-likelihoods that rounding explains.
SINGLE_PRECISION_ERROR = 4e-7
# In multiples of the rounding noise: the apparent loss that the line search accepts, and the smallest gain
# that a difference of function values can measure.
NOISE_MARGIN, MIN_GAIN_TO_NOISE = 4.0, 20.0


class OptimizationProblem(Protocol):
    """A differentiable log-likelihood with bounds on its coordinates.

    Attributes
    ----------
    lower_bounds, upper_bounds, max_step : (coordinate_count,) arrays
        The bounds of each coordinate, and the most by which one step may change it.
    coupled_count : int
        The number of leading coordinates that are correlated. The others are nearly independent.
    rounding_noise : float
        The typical rounding error of the log-likelihood.
    """

    lower_bounds: Float64Array
    upper_bounds: Float64Array
    max_step: Float64Array
    coupled_count: int
    rounding_noise: float

    @property
    def single_precision(self) -> OptimizationProblem:
        """A faster version of this problem with more rounding noise."""

    def evaluate(self, point: Float64Array) -> float:
        """Return the log-likelihood at `point` (coordinate_count,), and prepare `compute_gradient`."""

    def evaluate_with_gradient(self, point: Float64Array) -> tuple[float, Float64Array]:
        """Return the log-likelihood at `point` (coordinate_count,) and its gradient, which may be cached."""

    def evaluate_without_gradient(self, point: Float64Array) -> float:
        """Return the log-likelihood at `point` (coordinate_count,), without preparing a gradient."""

    def compute_gradient(self) -> Float64Array:
        """Return the gradient, of shape (coordinate_count,), at the point last passed to `evaluate`."""

    def estimate_hessian(self, gradient: Float64Array) -> HessianApproximation:
        """Return a positive definite estimate of the negative Hessian at the point last evaluated.

        `gradient` (coordinate_count,) is the gradient of the log-likelihood there.
        """


@dataclass(frozen=True)
class OptimizationResult:
    """The final point of an optimiser run, with its log-likelihood and its negative Hessian approximation."""

    point: Float64Array
    log_likelihood: float
    hessian: HessianApproximation
    has_converged: bool


def maximise(
    problem: OptimizationProblem,
    start: Float64Array,
    hessian: HessianApproximation | None = None,
    *,
    tolerance: float = CONVERGENCE_TOLERANCE,
    best_log_likelihood: float = -np.inf,
) -> OptimizationResult:
    """Maximise `problem` in single precision, and verify the result in double precision.

    If the first run did not converge, or the two precisions disagree, the run continues in double precision.

    Parameters
    ----------
    problem : OptimizationProblem
        The log-likelihood to maximise.
    start : (coordinate_count,) array
        The initial point.
    hessian : HessianApproximation, optional
        The initial approximation of the negative Hessian. By default, the problem estimates it.
    tolerance : float
        The predicted gain in log-likelihood below which the run has converged. From MIN_COARSE_TOLERANCE
        upwards, the result is not verified.
    best_log_likelihood : float
        The best result of competing runs. This run stops early if it cannot reach that value.

    Returns
    -------
    OptimizationResult
        The final `point` (coordinate_count,), its `log_likelihood`, the negative `hessian` approximation
        there, and `has_converged`.
    """
    optimum = run_quasi_newton(problem.single_precision, start, hessian, tolerance, best_log_likelihood)
    if tolerance >= MIN_COARSE_TOLERANCE or optimum.log_likelihood + EARLY_STOP_MARGIN < best_log_likelihood:
        return optimum
    exact_log_likelihood = problem.evaluate_without_gradient(optimum.point)
    if optimum.has_converged and is_within_rounding(optimum.log_likelihood, exact_log_likelihood):
        return replace(optimum, log_likelihood=exact_log_likelihood)
    return run_quasi_newton(problem, optimum.point, optimum.hessian, tolerance, best_log_likelihood)


def is_within_rounding(single_precision_value: float, double_precision_value: float) -> bool:
    """Return whether `single_precision_value` differs from `double_precision_value` only by rounding error.

    They are the same log-likelihood, computed in two precisions. They differ by more if the data require a
    substitution that is too improbable for single precision.
    """
    return abs(single_precision_value - double_precision_value) <= SINGLE_PRECISION_ERROR * abs(
        double_precision_value
    )


def run_quasi_newton(
    problem: OptimizationProblem,
    start: Float64Array,
    hessian: HessianApproximation | None,
    tolerance: float = CONVERGENCE_TOLERANCE,
    best_log_likelihood: float = -np.inf,
) -> OptimizationResult:
    """Return the maximum of `problem` that bounded BFGS reaches from `start`, in the problem's precision.

    `start` has shape (coordinate_count,). `hessian` is the initial negative Hessian approximation, or None to
    estimate it. The run converges when its predicted gain in log-likelihood is below `tolerance`, and stops
    unconverged if it cannot reach `best_log_likelihood`, the best result of competing runs. No step lowers
    the log-likelihood by more than rounding noise explains.
    """
    point = np.clip(start, problem.lower_bounds, problem.upper_bounds)
    hessian_age = int(hessian is not None)
    log_likelihood, gradient = problem.evaluate_with_gradient(point)
    hessian = hessian or problem.estimate_hessian(gradient)
    last_gain = 0.0
    for iteration in range(MAX_ITERATIONS):
        lower_step = np.maximum(problem.lower_bounds - point, -problem.max_step)
        upper_step = np.minimum(problem.upper_bounds - point, problem.max_step)
        step = _solve_bounded_newton_step(hessian, gradient, lower_step, upper_step)
        slope = float(gradient @ step)
        predicted_gain = slope - float(step @ hessian.multiply(step)) / 2
        if predicted_gain < MIN_GAIN_FRACTION * tolerance:
            return OptimizationResult(point, log_likelihood, hessian, predicted_gain > -tolerance)
        if (
            iteration > 1
            and log_likelihood + EARLY_STOP_FACTOR * max(predicted_gain, last_gain) + EARLY_STOP_MARGIN
            < best_log_likelihood
        ):
            break
        accepted = _run_line_search(problem, point, log_likelihood, step, slope)
        if accepted is None:
            if hessian_age == 0 or predicted_gain < tolerance:
                return OptimizationResult(point, log_likelihood, hessian, predicted_gain < 10 * tolerance)
            problem.evaluate(point)
            hessian, hessian_age = problem.estimate_hessian(gradient), 0
            continue
        displacement, last_gain = accepted[0] - point, accepted[1] - log_likelihood
        if predicted_gain < MIN_GAIN_TO_NOISE * problem.rounding_noise:
            # The gradient is far less noisy than the log-likelihood, so the gain is integrated from it.
            last_gain = float((gradient + problem.compute_gradient()) @ displacement) / 2
        if predicted_gain < tolerance and last_gain < MAX_GAIN_RATIO * predicted_gain:
            return OptimizationResult(*accepted, hessian, True)
        new_gradient = problem.compute_gradient()
        gradient_difference = gradient - new_gradient
        (point, log_likelihood), gradient, hessian_age = accepted, new_gradient, hessian_age + 1
        if hessian_age >= HESSIAN_REFRESH_INTERVAL:
            hessian, hessian_age = problem.estimate_hessian(gradient), 0
        hessian = _apply_bfgs_update(
            _rescale_hessian(hessian, displacement, gradient_difference, problem.coupled_count),
            displacement,
            gradient_difference,
        )
    return OptimizationResult(point, log_likelihood, hessian, False)


def _solve_bounded_newton_step(
    hessian: HessianApproximation, gradient: Float64Array, lower_step: Float64Array, upper_step: Float64Array
) -> Float64Array:
    """Return the step s that maximises `gradient`·s - s·`hessian`·s/2, by an active-set method.

    The constraints are `lower_step` ≤ s ≤ `upper_step`. All vectors have shape (coordinate_count,).
    """
    step = np.zeros_like(gradient)
    active_mask = ((lower_step >= 0) & (gradient <= 0)) | ((upper_step <= 0) & (gradient >= 0))
    for _ in range(4 * len(step)):
        free_indices = np.flatnonzero(~active_mask)
        residual = gradient - hessian.multiply(step)
        newton_step = np.zeros_like(step)
        newton_step[free_indices] = hessian.solve(free_indices, residual[free_indices])
        clipped = np.clip(step + newton_step, lower_step, upper_step)
        is_blocked = clipped != step + newton_step
        if is_blocked.any():
            change = clipped - step
            # Activating all violated bounds at once saves iterations, but is safe only if it is a gain.
            if residual @ change <= change @ hessian.multiply(change) / 2:
                step_fractions = np.where(is_blocked, change / np.where(is_blocked, newton_step, 1.0), np.inf)
                is_blocked = step_fractions <= step_fractions.min()
                clipped = np.where(is_blocked, clipped, step + step_fractions.min() * newton_step)
            step, active_mask = clipped, active_mask | is_blocked
            continue
        step = clipped
        residual = gradient - hessian.multiply(step)
        should_release = active_mask & np.where(step >= upper_step, residual < 0, residual > 0)
        should_release &= residual**2 > 1e-3 * CONVERGENCE_TOLERANCE * hessian.get_diagonal()
        if not should_release.any():
            break
        active_mask &= ~should_release
    return step


def _run_line_search(
    problem: OptimizationProblem, point: Float64Array, log_likelihood: float, step: Float64Array, slope: float
) -> tuple[Float64Array, float] | None:
    """Return the first point along `step` that meets the Armijo condition, and its log-likelihood.

    `point` and `step` have shape (coordinate_count,). `log_likelihood` and `slope` are the value of `problem`
    at `point` and its derivative along `step`. The search backtracks by quadratic interpolation, and returns
    None if no trial point is acceptable.
    """
    step_length = 1.0
    for _ in range(MAX_BACKTRACKS):
        trial_point = np.clip(point + step_length * step, problem.lower_bounds, problem.upper_bounds)
        trial_value = problem.evaluate(trial_point)
        if (
            trial_value
            > log_likelihood
            + ARMIJO_COEFFICIENT * step_length * slope
            - NOISE_MARGIN * problem.rounding_noise
        ):
            return trial_point, trial_value
        deficit = log_likelihood + step_length * slope - trial_value
        if step_length * slope < 1e-3 * CONVERGENCE_TOLERANCE:
            break
        step_length *= float(np.clip(step_length * slope / (2 * deficit), 0.1, 0.5)) if deficit > 0 else 0.1
    return None


def _rescale_hessian(
    hessian: HessianApproximation,
    displacement: Float64Array,
    gradient_difference: Float64Array,
    coupled_count: int,
) -> HessianApproximation:
    """Return `hessian` with each coordinate after the first `coupled_count` rescaled to fit the last step.

    `displacement` is that step, and `gradient_difference` is the decrease of the gradient over it; both have
    shape (coordinate_count,).

    A coordinate is corrected in so far as it moved enough to reveal its error. BFGS alone corrects one
    direction per step, which is slow with hundreds of branches.
    """
    scales = np.sqrt(hessian.get_diagonal())
    secant_residual, scaled_displacement = (
        (gradient_difference - hessian.multiply(displacement)) / scales,
        displacement * scales,
    )
    noise = RESCALING_DAMPING * np.mean(secant_residual**2) + 1e-300
    factors = np.sqrt(
        np.clip(
            1 + secant_residual * scaled_displacement / (scaled_displacement**2 + noise),
            1 / MAX_RESCALING,
            MAX_RESCALING,
        )
    )
    factors[:coupled_count] = 1.0
    return hessian.rescale(factors)


def _apply_bfgs_update(
    hessian: HessianApproximation, displacement: Float64Array, gradient_difference: Float64Array
) -> HessianApproximation:
    """Return the BFGS update of `hessian`, with Powell's damping to keep it positive definite.

    `gradient_difference` is the decrease of the gradient over the step `displacement`; both have shape
    (coordinate_count,). If `hessian` has no positive curvature along the step, it is returned unchanged.
    """
    expected_difference = hessian.multiply(displacement)
    expected_curvature, curvature = displacement @ expected_difference, displacement @ gradient_difference
    if not expected_curvature > 0:
        return hessian
    if curvature < 0.2 * expected_curvature:
        damping_weight = 0.8 * expected_curvature / (expected_curvature - curvature)
        gradient_difference = (
            damping_weight * gradient_difference + (1 - damping_weight) * expected_difference
        )
        curvature = displacement @ gradient_difference
    columns = np.column_stack(
        [gradient_difference / np.sqrt(curvature), expected_difference / np.sqrt(expected_curvature)]
    )
    return hessian.add_low_rank(columns, np.array([1.0, -1.0]))
