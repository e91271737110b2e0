"""The result of a maximum-likelihood fit, multi-start optimisation, and comparison with nested models."""

import math
from collections.abc import Iterable
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from evobatch.codon.engine.weighted_maps import WeightedMaps
from evobatch.codon.fitting.information import compute_profile_information
from evobatch.codon.fitting.objective import LikelihoodObjective
from evobatch.codon.fitting.optimiser import CONVERGENCE_TOLERANCE, OptimizationResult, maximise
from evobatch.codon.models.mixture import ParameterValues
from evobatch.codon.neutral_model import NeutralModel
from evobatch.numerics.arrays import Float64Array, IntArray

# Competing starts are optimised to this tolerance, and only the best is then refined.
COARSE_TOLERANCE = 0.02
# Two computations of the same log-likelihood may differ by this much.
ROUNDING_TOLERANCE = 1e-6
# Two fits at the same optimum may differ by this fraction in an estimate.
ESTIMATE_TOLERANCE = 0.01


@dataclass(frozen=True)
class FitResult:
    """A fitted model. Parameter values and branch times are in the likelihood's internal unit of time.

    Attributes
    ----------
    objective : LikelihoodObjective
        The function that was maximised.
    optimum : OptimizationResult
        The optimiser's final state.
    sequence_log_likelihood : float
        The log-likelihood of the alignment alone, without the trait.
    maps : WeightedMaps
        All change maps. `objective` may hold only the subset that affects the optimisation.
    nested_fit : FitResult or None
        The fit of a simpler model, if this fit equals it. Standard errors then use that fit's information.
    """

    objective: LikelihoodObjective
    optimum: OptimizationResult
    sequence_log_likelihood: float
    maps: WeightedMaps
    nested_fit: FitResult | None = None

    @property
    def parameter_values(self) -> dict[str, float]:
        """The value of every parameter at the optimum, by name."""
        return {
            name: float(value)
            for name, value in self.objective.coordinates.decode_parameters(self.optimum.point).items()
        }

    @property
    def neutral_model(self) -> NeutralModel:
        """The fitted model's mutation and rate variation."""
        return self.objective.coordinates.mixture.neutral_model

    @property
    def branch_times(self) -> Float64Array:
        """The time of each branch at the optimum, as (branch_count,), in the unit of the mutation model."""
        return self.objective.coordinates.decode_times(self.optimum.point)

    @property
    def log_likelihood(self) -> float:
        """The log-likelihood of the alignment plus that of the trait, if the objective has one."""
        return self.sequence_log_likelihood + self.objective.fit_trait_rate(self.branch_times)[1]

    @cached_property
    def branch_scores(self) -> Float64Array:
        """One site's derivatives in the branch times for each pattern, as (branch_count, pattern_count)."""
        objective = self.objective.single_precision
        objective.evaluate(self.optimum.point)
        scores = objective.likelihood.compute_site_gradients()
        objective.release_memory()
        return scores

    @cached_property
    def observed_information(self) -> tuple[IntArray, Float64Array]:
        """The indices of the parameters that are not on a bound, and their profile information matrix.

        The shapes are (free_count,) and (free_count, free_count). The matrix is in the optimiser's
        coordinates, with the branch lengths profiled out.
        """
        return compute_profile_information(self.objective, self.optimum)


def finalize_fit(objective: LikelihoodObjective, optimum: OptimizationResult) -> FitResult:
    """Return the `FitResult` for an `optimum` of `objective`, and release the objective's buffers."""
    objective.release_memory()
    trait_log_likelihood = objective.fit_trait_rate(objective.coordinates.decode_times(optimum.point))[1]
    return FitResult(objective, optimum, optimum.log_likelihood - trait_log_likelihood, objective.maps)


def fit_from_starts(
    objective: LikelihoodObjective,
    starts: Iterable[ParameterValues],
    times: Float64Array,
    tolerance: float = CONVERGENCE_TOLERANCE,
) -> FitResult:
    """Maximise `objective` from several starting points, and return the fit at the highest optimum.

    Parameters
    ----------
    objective : LikelihoodObjective
        The function to maximise.
    starts : iterable of mappings
        The initial parameter values of each start.
    times : (branch_count,) array
        The initial branch times of all starts.
    tolerance : float
        The convergence tolerance, in log-likelihood units.
    """
    points = [objective.coordinates.encode_point(values, times) for values in starts]
    if len(points) == 1:
        return finalize_fit(objective, maximise(objective, points[0], tolerance=tolerance))
    optima: list[OptimizationResult] = []
    for point in points:
        best_log_likelihood = max((optimum.log_likelihood for optimum in optima), default=-np.inf)
        optima.append(
            maximise(
                objective,
                point,
                tolerance=max(tolerance, COARSE_TOLERANCE),
                best_log_likelihood=best_log_likelihood,
            )
        )
    best_optimum = max(optima, key=lambda optimum: optimum.log_likelihood)
    return finalize_fit(
        objective, maximise(objective, best_optimum.point, best_optimum.hessian, tolerance=tolerance)
    )


def select_better_fit(fit: FitResult, candidate: FitResult) -> FitResult:
    """Return `candidate` if it is a higher optimum than `fit` by CONVERGENCE_TOLERANCE, or else `fit`."""
    return candidate if candidate.log_likelihood > fit.log_likelihood + CONVERGENCE_TOLERANCE else fit


def link_equal_fit(fit: FitResult, nested_fits: Iterable[FitResult]) -> FitResult:
    """Return `fit`, with its `nested_fit` set if it equals one of `nested_fits`, the fits of smaller models.

    That needs equal log-likelihoods and estimates, with all added parameters, or an added proportion, on a
    bound. The two fits then share their information matrix, which costs several gradients.
    """
    coordinates, point = fit.objective.coordinates, fit.optimum.point
    is_on_bound = (point <= coordinates.lower_bounds) | (point >= coordinates.upper_bounds)
    values = fit.parameter_values
    for nested_fit in nested_fits:
        nested_values = nested_fit.parameter_values
        added_indices = [
            index
            for index, parameter in enumerate(coordinates.mixture.parameters)
            if parameter.name not in nested_values
        ]
        is_fixed = is_on_bound[added_indices]
        if (
            added_indices
            and (is_fixed.all() or (is_fixed & coordinates.is_proportion[added_indices]).any())
            and abs(fit.log_likelihood - nested_fit.log_likelihood) < 2 * CONVERGENCE_TOLERANCE
            and all(
                math.isclose(values.get(name, math.nan), value, rel_tol=ESTIMATE_TOLERANCE)
                for name, value in nested_values.items()
            )
        ):
            return replace(fit, nested_fit=nested_fit.nested_fit or nested_fit)
    return fit


def refit_from_alternative(null_fit: FitResult, alternative_fit: FitResult) -> FitResult:
    """Return `null_fit`, or a higher optimum that is reached from the estimates of `alternative_fit`.

    They are the fits of the null and the alternative model of a likelihood ratio test. A null at a lower
    optimum than the alternative's counterpart would inflate the test's statistic.
    """
    if alternative_fit.log_likelihood < null_fit.log_likelihood + COARSE_TOLERANCE:
        return null_fit
    objective = null_fit.objective
    start = objective.coordinates.encode_point(
        null_fit.parameter_values | alternative_fit.parameter_values, alternative_fit.branch_times
    )
    best_log_likelihood = null_fit.optimum.log_likelihood
    optimum = maximise(objective, start, tolerance=COARSE_TOLERANCE, best_log_likelihood=best_log_likelihood)
    if optimum.log_likelihood < best_log_likelihood:
        objective.release_memory()
        return null_fit
    return select_better_fit(
        null_fit, finalize_fit(objective, maximise(objective, optimum.point, optimum.hessian))
    )


def ensure_not_below_nested(
    fit: FitResult,
    nested_fit: FitResult,
    embedded_values: ParameterValues,
    *,
    skip_refit_if_close: bool = False,
) -> FitResult:
    """Refit a model from the optimum of a nested model, if its log-likelihood is lower than that model's.

    Parameters
    ----------
    fit, nested_fit : FitResult
        The fits of the larger and of the nested model.
    embedded_values : mapping
        The parameter values at which the larger model equals `nested_fit`.
    skip_refit_if_close : bool
        If true, a fit that is only slightly lower is assumed to be at the same optimum, and the optimiser
        is not run again.

    Returns
    -------
    FitResult
        `fit` if it is not lower, or else the better of it and the new fit, which is marked as not
        converged if it is still lower.
    """
    if fit.log_likelihood >= nested_fit.log_likelihood:
        return fit
    refit = fit
    if not (
        skip_refit_if_close and fit.log_likelihood > nested_fit.log_likelihood - 10 * CONVERGENCE_TOLERANCE
    ):
        refit = fit_from_starts(fit.objective, [embedded_values], nested_fit.branch_times)
    # In single precision, an optimisation can end slightly below its starting value.
    if (
        nested_fit.log_likelihood - 10 * CONVERGENCE_TOLERANCE
        < refit.log_likelihood
        < nested_fit.log_likelihood
    ):
        point = fit.objective.coordinates.encode_point(embedded_values, nested_fit.branch_times)
        refit = finalize_fit(
            fit.objective,
            replace(
                refit.optimum, point=point, log_likelihood=fit.objective.evaluate_without_gradient(point)
            ),
        )
    # The embedded values can lie below `fit` where a bound keeps them from equalling the nested model.
    refit = max(refit, fit, key=lambda candidate: candidate.log_likelihood)
    if (deficit := nested_fit.log_likelihood - refit.log_likelihood) > ROUNDING_TOLERANCE:
        return replace(refit, optimum=replace(refit.optimum, has_converged=False))
    return replace(refit, sequence_log_likelihood=refit.sequence_log_likelihood + max(deficit, 0.0))
