"""The search for a mixture's global optimum: screen many starts, optimise the promising ones, and repeat."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from evobatch.codon.engine.site_table import SiteLikelihoodTable
from evobatch.codon.fitting.coordinates import RATIO_SHIFT
from evobatch.codon.fitting.fit_result import FitResult, finalize_fit
from evobatch.codon.fitting.objective import LikelihoodObjective, SiteScores
from evobatch.codon.fitting.optimiser import CONVERGENCE_TOLERANCE, OptimizationResult, maximise
from evobatch.codon.fitting.searches.screening import ScreenedOptimum, SurrogateLikelihood
from evobatch.codon.models.mixture import ParameterValues
from evobatch.codon.processes import compute_mean_omega
from evobatch.numerics.arrays import Float64Array

# The distance between two optima is the sum over sites of their log-likelihoods' squared differences.
# The surrogate's error at an optimum is assumed to be this fraction of its distance from the fit, within
# these limits.
SCREEN_ERROR_FRACTION, MIN_SCREEN_ERROR, MAX_SCREEN_ERROR = 0.2, 0.003, 3.0
MIN_OPTIMUM_DISTANCE = 0.1  # Optima that are closer than this are considered identical.
MAX_RESTARTS = 8
# A fit continues until its proportions are within about PROPORTION_TOLERANCE of their optimum, or its steps
# gain less than MIN_TOLERANCE.
PROPORTION_TOLERANCE, MIN_TOLERANCE = 0.003, 1e-6


class MixtureSearch:
    """A multi-start search that screens its starts on a `SurrogateLikelihood`.

    Parameters
    ----------
    objective : LikelihoodObjective
        The exact log-likelihood.
    trials : sequence of mappings
        The initial parameter values to screen.
    site_tables : dict
        A cache of the table at each fit, which that model shares with the models that start from it.
        It is keyed by the bytes of the fit's branch times and neutral parameters, and is updated in place.
    """

    def __init__(
        self,
        objective: LikelihoodObjective,
        trials: Sequence[ParameterValues],
        site_tables: dict[bytes, SiteLikelihoodTable],
    ) -> None:
        self._objective, self._trials, self._site_tables = objective, trials, site_tables

    def fit_best_trial(self, simpler_fit: FitResult, branch_scores: Float64Array | None) -> FitResult:
        """Return the exact fit from the best of the trials, which are this search's initial parameter values.

        The trials are ranked on a tabulated approximation of the likelihood around `simpler_fit`, the fit of
        a smaller model. `branch_scores` (branch_count, pattern_count) may approximate each site's derivatives
        in the branch times.
        """
        best_trial = max(
            self._screen_starts(simpler_fit, self._trials), key=lambda trial: trial.log_likelihood
        )
        return finalize_fit(self._objective, self._maximise_from(best_trial, -np.inf, branch_scores))

    def refine_fit(self, fit: FitResult) -> FitResult:
        """Return `fit`, or a higher optimum that screening around it finds, with its proportions refined.

        Screening optimises many starts on a tabulated approximation of the likelihood. The class proportions
        are refined to a tighter tolerance if the likelihood is flat in them.
        """
        visited_values, candidates = [], None
        for _ in range(MAX_RESTARTS):
            if candidates is None:
                visited_values.append(fit.parameter_values)
                candidates = self._find_candidates(fit, visited_values)
            if not candidates:
                break
            optimum = self._maximise_from(candidates[0], fit.optimum.log_likelihood)
            visited_values.append(dict(candidates.pop(0).parameter_values))
            if optimum.log_likelihood > fit.optimum.log_likelihood + CONVERGENCE_TOLERANCE:
                fit, candidates = finalize_fit(self._objective, optimum), None
        return finalize_fit(self._objective, self._refine_proportions(fit.optimum))

    def _refine_proportions(self, optimum: OptimizationResult) -> OptimizationResult:
        """Return `optimum`, optimised to a tighter tolerance if its class proportions lie on a flat ridge.

        Along such a ridge, site posteriors change substantially for a very small gain in log-likelihood.
        """
        objective, parameter_count = self._objective, self._objective.coordinates.parameter_count
        free_indices = np.flatnonzero(
            (objective.lower_bounds < optimum.point) & (optimum.point < objective.upper_bounds)
        )
        proportion_indices = np.flatnonzero(
            objective.coordinates.is_proportion[free_indices[free_indices < parameter_count]]
        )
        if not len(proportion_indices):
            return optimum
        variances = optimum.hessian.solve(free_indices, np.eye(len(free_indices))[:, proportion_indices])[
            proportion_indices, range(len(proportion_indices))
        ]
        tolerance = max(PROPORTION_TOLERANCE**2 / (2 * variances.max()), MIN_TOLERANCE)
        if tolerance > CONVERGENCE_TOLERANCE / 2:
            return optimum
        return replace(
            maximise(objective, optimum.point, optimum.hessian, tolerance=tolerance),
            has_converged=optimum.has_converged,
        )

    def _maximise_from(
        self, start: ScreenedOptimum, best_log_likelihood: float, branch_scores: Float64Array | None = None
    ) -> OptimizationResult:
        """Return the optimum of the exact likelihood from `start`, an optimum of its tabulated approximation.

        The run stops early if it cannot reach `best_log_likelihood`, that of the best fit so far.
        `branch_scores` (branch_count, pattern_count) may approximate each site's derivatives in the branch
        times.
        """
        objective, coordinates = self._objective, self._objective.coordinates
        # Reusing the surrogate's scores saves one pass over the data for each parameter that it has.
        parameter_scores = {
            parameter.name: scores
            for parameter, scores in zip(coordinates.mixture.parameters, start.site_scores, strict=False)
            if scores.any() and not coordinates.is_length_scaled
        }
        point = coordinates.encode_point(start.parameter_values, start.branch_times)
        _, gradient = objective.single_precision.evaluate_with_gradient(point)
        hessian = objective.single_precision.estimate_hessian(
            gradient, SiteScores(parameter_scores, branch_scores)
        )
        return maximise(objective, point, hessian, best_log_likelihood=best_log_likelihood)

    def _find_candidates(
        self, fit: FitResult, visited_values: Sequence[ParameterValues]
    ) -> list[ScreenedOptimum]:
        """Return the optima of the tabulated approximate likelihood that may exceed `fit`, best first.

        `visited_values` lists the parameter values, by name, that were already optimised; its last entry is
        that of `fit`. Optima that are reached from those are excluded.
        """
        optima = self._screen_starts(fit, [*visited_values, *self._trials])
        distinct_optima, current = optima[: len(visited_values)], optima[len(visited_values) - 1]
        # The surrogate rescales branch lengths, so it is less accurate for a fit that constrains them.
        error_fraction = (
            SCREEN_ERROR_FRACTION
            if self._objective.coordinates.mixture.branch_length_mode == "estimated"
            else 5 * SCREEN_ERROR_FRACTION
        )
        for candidate in sorted(
            optima[len(visited_values) :], key=lambda candidate: -candidate.log_likelihood
        ):
            margin = np.clip(
                error_fraction * self._compute_distance(candidate, current),
                MIN_SCREEN_ERROR,
                MAX_SCREEN_ERROR,
            )
            if candidate.log_likelihood + margin > current.log_likelihood and not any(
                self._compute_distance(candidate, other) < MIN_OPTIMUM_DISTANCE
                and candidate.log_likelihood < other.log_likelihood + MIN_SCREEN_ERROR
                for other in distinct_optima
            ):
                distinct_optima.append(candidate)
        return distinct_optima[len(visited_values) :]

    def _compute_distance(self, optimum: ScreenedOptimum, other: ScreenedOptimum) -> float:
        """Return the sum over sites of the squared log-likelihood differences of `optimum` and `other`.

        For a model with labels, a term for the class that depends on them is added, because near the null its
        optima differ only in which sites belong to that class.
        """
        mixture, counts = self._objective.coordinates.mixture, self._objective.patterns.counts
        class_distance = 0.0
        if mixture.is_scaled_by_label:
            first_class, second_class = (
                next(
                    site_class
                    for site_class in mixture.build_classes(screened.parameter_values)
                    if site_class.labelled_processes
                )
                for screened in (optimum, other)
            )
            omega_ratio = (compute_mean_omega(first_class.background_process) + RATIO_SHIFT) / (
                compute_mean_omega(second_class.background_process) + RATIO_SHIFT
            )
            class_distance = (first_class.weight - second_class.weight) ** 2 + min(
                first_class.weight, second_class.weight
            ) * np.log(omega_ratio) ** 2
        return class_distance + float(
            (optimum.site_log_likelihoods - other.site_log_likelihoods) ** 2 @ counts
        )

    def _screen_starts(
        self, reference_fit: FitResult, starts: Sequence[ParameterValues]
    ) -> list[ScreenedOptimum]:
        """Return the optimum that each of `starts` reaches on the surrogate around `reference_fit`.

        The surrogate is a tabulated approximation of the likelihood. Each start maps parameter names to
        values; the neutral model's are replaced by the fit's. The results are in the order of `starts`.
        """
        coordinates, times = self._objective.coordinates, reference_fit.branch_times
        neutral_model = coordinates.mixture.neutral_model
        neutral_values = neutral_model.select_values(reference_fit.parameter_values)
        if (key := np.append(times, list(neutral_values.values())).tobytes()) not in self._site_tables:
            self._site_tables[key] = SiteLikelihoodTable(
                self._objective.patterns, neutral_model, neutral_values, times
            )
        surrogate = SurrogateLikelihood(self._site_tables[key], coordinates, reference_fit)
        return surrogate.maximise_from_starts([{**start, **neutral_values} for start in starts])
