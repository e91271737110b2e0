"""An inexpensive search for a mixture's optima, on a table of each site's likelihood by dN/dS.

With mutation and branch lengths fixed, a mixture's likelihood needs only that table, so dozens of starts
can be optimised together at the cost of one or two exact evaluations. Optima also differ in their branch
lengths, so the branches of each label may be scaled by a factor s. For nonsynonymous substitutions, that is
equivalent to a dN/dS of s × omega. Synonymous substitutions are modelled as a Poisson count that is the same
in every class.
"""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from evobatch.codon.engine.site_table import MAX_LOOKUP_OMEGA, MIN_LOOKUP_OMEGA, SiteLikelihoodTable
from evobatch.codon.fitting.coordinates import CoordinateTransform
from evobatch.codon.fitting.fit_result import FitResult
from evobatch.codon.fitting.objective import MIN_CURVATURE
from evobatch.codon.fitting.searches.parsimony_start import SATURATION_COEFFICIENT
from evobatch.codon.models.mixture import ParameterValues
from evobatch.numerics.arrays import Float64Array

DIFFERENCE_STEP = 1e-6
MAX_LOG_SCALE, MAX_LOG_SCALE_STEP = 4.0, 0.7  # limits on log s, and on its change in one step
MAX_ITERATIONS = 40
MIN_PREDICTED_GAIN = 3e-4  # A start has converged when its step is predicted to gain less than this.
# A start stops early if this multiple of its predicted gain, plus the margin, would not reach the best start.
EARLY_STOP_FACTOR, EARLY_STOP_MARGIN = 30.0, 3.0


class ScreenedOptimum(NamedTuple):
    """The final point of one start on the surrogate likelihood.

    Attributes
    ----------
    parameter_values : mapping
        The model's parameters.
    branch_times : (branch_count,) array
        The reference fit's times, multiplied by the scale of each label.
    log_likelihood : float
        The surrogate log-likelihood, up to an additive constant.
    site_log_likelihoods : (pattern_count,) array
        The term of each pattern.
    site_scores : (parameter_count + label_count, pattern_count) array
        The gradients of those terms.
    """

    parameter_values: ParameterValues
    branch_times: Float64Array
    log_likelihood: float
    site_log_likelihoods: Float64Array
    site_scores: Float64Array


class SurrogateLikelihood:
    """An approximation of a model's likelihood around a fit of the same model or of a simpler one.

    A point has the model's parameter coordinates, followed by the log scale of each label's branches.

    Parameters
    ----------
    table : SiteLikelihoodTable
        The site likelihoods at the neutral parameters and branch times of `reference_fit`.
    coordinates : CoordinateTransform
        The model to approximate.
    reference_fit : FitResult
        The fit around which the approximation is made.
    """

    def __init__(
        self, table: SiteLikelihoodTable, coordinates: CoordinateTransform, reference_fit: FitResult
    ) -> None:
        self._table, self._coordinates, self._times = table, coordinates, reference_fit.branch_times
        self._labels, self._label_count = coordinates.branch_labels, int(coordinates.branch_labels.max()) + 1
        patterns, reference_coordinates = table.patterns, reference_fit.objective.coordinates
        # The reference fit is stationary in every scale, which determines the slope of the synonymous term.
        point = np.append(
            reference_fit.optimum.point[: reference_coordinates.parameter_count], np.zeros(self._label_count)
        )
        self._synonymous_slopes = (
            -self._compute_site_scores(reference_coordinates, point[None])[1][
                0, reference_coordinates.parameter_count :
            ]
            @ patterns.counts
        )
        synonymous_lengths = self._times * patterns.mutation_model.compute_substitution_rate(
            0.0, reference_fit.parameter_values
        )
        synonymous_counts = np.bincount(
            self._labels,
            patterns.site_count * synonymous_lengths / (1 + SATURATION_COEFFICIENT * synonymous_lengths),
        )
        self._synonymous_counts = np.maximum(synonymous_counts, -self._synonymous_slopes)

    def maximise_from_starts(self, starts: Sequence[ParameterValues]) -> list[ScreenedOptimum]:
        """Return the optimum that is reached from each of `starts`, which are mappings of parameter values.

        All starts are optimised together by Newton steps, with the outer product of the site scores as the
        negative Hessian.
        """
        coordinates, parameter_count = self._coordinates, self._coordinates.parameter_count
        lower_bounds, upper_bounds, max_step = (
            np.append(limits[:parameter_count], np.full(self._label_count, scale_limit))
            for limits, scale_limit in (
                (coordinates.lower_bounds, -MAX_LOG_SCALE),
                (coordinates.upper_bounds, MAX_LOG_SCALE),
                (coordinates.max_step, MAX_LOG_SCALE_STEP),
            )
        )
        points = np.zeros((len(starts), len(lower_bounds)))
        points[:, :parameter_count] = [
            coordinates.encode_point(start, self._times)[:parameter_count] for start in starts
        ]
        state = log_likelihoods, gradients, hessians, site_log_likelihoods, scores = self._evaluate(points)
        step_lengths, active_indices = np.ones(len(points)), np.arange(len(points))
        for _ in range(MAX_ITERATIONS):
            point, gradient = points[active_indices], gradients[active_indices]
            is_free = ~(
                ((point <= lower_bounds) & (gradient <= 0)) | ((point >= upper_bounds) & (gradient >= 0))
            )
            regularisation = (np.abs(gradient) / max_step + MIN_CURVATURE)[:, :, None] * np.eye(
                len(lower_bounds)
            )
            hessian = hessians[active_indices] * is_free[:, :, None] * is_free[:, None] + regularisation
            step = (
                np.linalg.solve(hessian, (gradient * is_free)[:, :, None])[:, :, 0]
                * step_lengths[active_indices, None]
            )
            step = np.clip(point + np.clip(step, -max_step, max_step), lower_bounds, upper_bounds) - point
            slope = np.abs((gradient * step).sum(axis=1))
            should_continue = (slope > MIN_PREDICTED_GAIN) & (
                log_likelihoods[active_indices] + EARLY_STOP_FACTOR * slope + EARLY_STOP_MARGIN
                > log_likelihoods.max()
            )
            if not should_continue.any():
                break
            active_indices, trial_points = active_indices[should_continue], (point + step)[should_continue]
            results = self._evaluate(trial_points)
            gain = results[0] - log_likelihoods[active_indices]
            # The step length moves to the maximum of the parabola that has this slope and this gain.
            step_lengths[active_indices] *= np.clip(
                0.5 / np.maximum(1 - gain / slope[should_continue], 0.25), 0.2, 2.0
            )
            for current_array, trial_array in zip((points, *state), (trial_points, *results), strict=True):
                current_array[active_indices[gain > 0]] = trial_array[gain > 0]
        return [
            ScreenedOptimum(
                coordinates.decode_parameters(point),
                self._times * np.exp(point[parameter_count:])[self._labels],
                *results,
            )
            for point, *results in zip(points, log_likelihoods, site_log_likelihoods, scores, strict=True)
        ]

    def _evaluate(self, points: Float64Array) -> tuple[Float64Array, ...]:
        """Return the value, gradient, negative Hessian, pattern log-likelihoods and scores at `points`.

        `points` has shape (point, coordinate): the parameter coordinates, then each label's log scale. The
        results have shapes (point,), (point, coordinate), (point, coordinate, coordinate), (point, pattern)
        and (point, coordinate, pattern).
        """
        counts, parameter_count = self._table.patterns.counts, self._coordinates.parameter_count
        site_log_likelihoods, scores = self._compute_site_scores(self._coordinates, points)
        log_scales, scales = points[:, parameter_count:], np.exp(points[:, parameter_count:])
        log_likelihoods = (
            site_log_likelihoods @ counts
            + log_scales @ self._synonymous_slopes
            + (log_scales - scales + 1) @ self._synonymous_counts
        )
        gradients, hessians = scores @ counts, (scores * counts) @ scores.transpose(0, 2, 1)
        gradients[:, parameter_count:] += self._synonymous_slopes + (1 - scales) * self._synonymous_counts
        hessians[:, parameter_count:, parameter_count:] += (scales * self._synonymous_counts)[
            :, :, None
        ] * np.eye(self._label_count)
        return log_likelihoods, gradients, hessians, site_log_likelihoods, scores

    def _compute_site_scores(
        self, coordinates: CoordinateTransform, points: Float64Array
    ) -> tuple[Float64Array, Float64Array]:
        """Return the pattern log-likelihoods at `points` for the model `coordinates`, and their gradients.

        `points` has shape (point_count, coordinate_count): the parameter coordinates, then each label's log
        scale. The results have shapes (point_count, pattern_count) and
        (point_count, coordinate_count, pattern_count).
        """
        point_count, coordinate_count = points.shape
        perturbed_points = points.T[:, :, None] + DIFFERENCE_STEP * np.eye(coordinate_count + 1)[1:, None]
        classes = coordinates.mixture.build_classes(coordinates.decode_parameters(perturbed_points))

        def stack_classes(class_values: list[Any]) -> Float64Array:
            """Stack `class_values` into an array of shape (point_count, 1 + coordinate_count, class_count).

            Each class's entry is a scalar or an array by point and perturbation; perturbation 0 is the
            unperturbed point.
            """
            array = np.empty((point_count, coordinate_count + 1, len(class_values)))
            for class_index, value in enumerate(class_values):
                array[:, :, class_index] = value
            return array

        def differentiate(array: Float64Array) -> Float64Array:
            """Return forward differences of `array`, as (point_count, coordinate_count, class_count).

            Axis 1 of `array` has the unperturbed value, and then one value for each perturbed coordinate.
            """
            return (array[:, 1:] - array[:, :1]) / DIFFERENCE_STEP

        weights, log_omegas_by_label = stack_classes([site_class.weight for site_class in classes]), []
        for label, log_scale in enumerate(perturbed_points[coordinates.parameter_count :]):
            omegas = stack_classes(
                [
                    site_class.processes[label if site_class.labelled_processes else 0]
                    for site_class in classes
                ]
            )
            log_omegas_by_label.append(
                np.log(
                    np.minimum(omegas * np.exp(log_scale[:, :, None]) + MIN_LOOKUP_OMEGA, MAX_LOOKUP_OMEGA)
                )
            )
        log_likelihoods, derivatives_by_label = self._table.interpolate(
            self._labels, *(log_omegas[:, 0].ravel() for log_omegas in log_omegas_by_label)
        )
        likelihoods = np.exp(np.minimum(log_likelihoods, 300.0)).reshape(point_count, len(classes), -1)
        proportions = np.maximum(weights[:, :1], 0.0)
        site_likelihoods, scores = proportions @ likelihoods + 1e-300, differentiate(weights) @ likelihoods
        for omegas, derivatives in zip(log_omegas_by_label, derivatives_by_label, strict=True):
            scores += (differentiate(omegas) * proportions) @ (
                likelihoods * derivatives.reshape(likelihoods.shape)
            )
        return np.log(site_likelihoods[:, 0]), np.clip(
            scores, -1e4 * site_likelihoods, 1e4 * site_likelihoods
        ) / site_likelihoods
