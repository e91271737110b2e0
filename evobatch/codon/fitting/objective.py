"""A model's log-likelihood in coordinates where it is nearly quadratic, for the optimiser."""

from functools import cached_property
from typing import NamedTuple

import numpy as np

from evobatch.codon.engine.likelihood import MixtureLikelihood
from evobatch.codon.engine.patterns import SitePatterns
from evobatch.codon.engine.transitions import DOUBLE_PRECISION, SINGLE_PRECISION, Precision
from evobatch.codon.engine.weighted_maps import WeightedMaps, make_single_map
from evobatch.codon.fitting.coordinates import CoordinateTransform
from evobatch.codon.fitting.hessian import DenseHessian, HessianApproximation, build_tree_scaling_hessian
from evobatch.codon.mutation import COMPLEX_STEP, EXCHANGE_RATE_NAMES
from evobatch.numerics.arrays import Float64Array
from evobatch.phylo.trait.model import DiscreteTraitModel

DIFFERENCE_STEP = 2e-3
# The approximate random rounding error of a single-precision log-likelihood, for each site and branch.
SINGLE_PRECISION_NOISE = 1.5e-7
# Added to the Hessian's diagonal, so that a parameter about which the data are uninformative does not move.
MIN_CURVATURE = 1e-2
# Correlations between branches are halved where there are this many site patterns for each branch.
NOISY_PATTERNS_PER_BRANCH = 4.0
# Far from the optimum, the outer product of the scores underestimates the curvature along ridges.
# The bias is larger where there are few sites for each branch.
DAMPING, NOISY_DAMPING = 0.05, 0.15
# The site scores of an exchange rate are reused until its logarithm has changed by this much.
MAX_SCORE_SHIFT = 0.5


class SiteScores(NamedTuple):
    """Derivatives of one site's log-likelihood for each site pattern, neither centred nor scaled.

    Attributes
    ----------
    parameters : dict of str to (pattern_count,) array
        Those in the optimiser's coordinates of some parameters, by name.
    branch_times : (branch_count, pattern_count) array, optional
        Those in the branch times.
    """

    parameters: dict[str, Float64Array]
    branch_times: Float64Array | None = None


class LikelihoodObjective:
    """The log-likelihood of the sequences, plus that of the trait at its maximum-likelihood rate.

    It implements the optimiser's `OptimizationProblem` protocol.

    Parameters
    ----------
    patterns : SitePatterns
        The alignment and its tree.
    coordinates : CoordinateTransform
        The model, and the mapping from a point to its parameters and branch times.
    maps : WeightedMaps, optional
        The branch labellings to sum over. By default, one map without labelled branches.
    trait_model : DiscreteTraitModel, optional
        The trait. Without it, the objective is the log-likelihood of the sequences alone.
    precision : Precision
        The precision of pruning.

    Attributes
    ----------
    time_gradient : (branch_count,) array
        The derivatives of the sequences' log-likelihood in the branch times, at the last gradient.
    exchange_scores : dict
        By exchange rate name: a value of its coordinate, and the site scores (pattern_count,) there.
    """

    def __init__(
        self,
        patterns: SitePatterns,
        coordinates: CoordinateTransform,
        maps: WeightedMaps | None = None,
        trait_model: DiscreteTraitModel | None = None,
        precision: Precision = DOUBLE_PRECISION,
    ) -> None:
        self.precision = precision
        self.rounding_noise = (
            SINGLE_PRECISION_NOISE
            * (patterns.site_count * patterns.tree.branch_count) ** 0.5
            * (precision is SINGLE_PRECISION)
        )
        self.patterns, self.coordinates, self.trait_model = patterns, coordinates, trait_model
        self.maps = maps or make_single_map(np.zeros(patterns.tree.branch_count, dtype=bool))
        self.lower_bounds, self.upper_bounds = coordinates.lower_bounds, coordinates.upper_bounds
        self.max_step, self.coupled_count = coordinates.max_step, coordinates.parameter_count
        self.current_point = self.lower_bounds
        self._gradient: Float64Array | None = None
        self.exchange_scores: dict[str, tuple[float, Float64Array]] = {}

    @cached_property
    def likelihood(self) -> MixtureLikelihood:
        """The differentiable sequence likelihood, whose buffers are allocated on first use."""
        return MixtureLikelihood(self.patterns, self.coordinates.mixture, self.maps, precision=self.precision)

    @cached_property
    def single_precision(self) -> LikelihoodObjective:
        """This objective in single precision, which takes half the time and has the same optimum."""
        return type(self)(self.patterns, self.coordinates, self.maps, self.trait_model, SINGLE_PRECISION)

    def release_memory(self) -> None:
        """Free the partial likelihoods until they are needed again."""
        self.__dict__.pop("likelihood", None)
        if "single_precision" in self.__dict__:
            self.single_precision.release_memory()

    def fit_trait_rate(self, times: Float64Array) -> tuple[float, float, Float64Array]:
        """Estimate the trait's rate of change for the branch `times`, of shape (branch_count,).

        Returns
        -------
        rate : float
            The maximum-likelihood rate per unit time, or NaN without a trait.
        log_likelihood : float
            The trait's log-likelihood at that rate, or 0 without a trait.
        gradient : (branch_count,) array
            Its derivatives with respect to `times`.
        """
        if self.trait_model is None:
            return np.nan, 0.0, np.zeros_like(times)
        rate = self.trait_model.estimate_rate(times)
        log_likelihood, gradient = self.trait_model.evaluate_with_gradient(rate, times)
        # Scaling all times has no effect, because the estimated rate compensates, even on a bound.
        return rate, log_likelihood, gradient - gradient @ times / times.sum()

    def evaluate(self, point: Float64Array) -> float:
        """Return the log-likelihood at `point` (coordinate_count,), and prepare `compute_gradient`."""
        if self._gradient is not None and not np.array_equal(point, self.current_point):
            self._gradient = None
        self._parameter_values = values = self.coordinates.decode_parameters(point)
        self.current_point, self.branch_times = point, self.coordinates.decode_times(point, values)
        _, log_likelihood, self._trait_gradient = self.fit_trait_rate(self.branch_times)
        self._log_likelihood = log_likelihood + self.likelihood.evaluate(values, self.branch_times)
        return self._log_likelihood

    def evaluate_with_gradient(self, point: Float64Array) -> tuple[float, Float64Array]:
        """Return the log-likelihood at `point` and its gradient; both vectors are (coordinate_count,).

        If the last gradient was computed at `point`, it is returned, even after `release_memory`.
        """
        if self._gradient is None or not np.array_equal(point, self.current_point):
            self.evaluate(point)
        return self._log_likelihood, self.compute_gradient()

    def evaluate_without_gradient(self, point: Float64Array) -> float:
        """Return the log-likelihood at `point` (coordinate_count,), keeping no state to save memory."""
        coordinates, times = self.coordinates, self.coordinates.decode_times(point)
        likelihood = MixtureLikelihood(self.patterns, coordinates.mixture, self.maps, False, self.precision)
        return (
            likelihood.evaluate(coordinates.decode_parameters(point), times) + self.fit_trait_rate(times)[1]
        )

    def compute_gradient(self) -> Float64Array:
        """Return the gradient, of shape (coordinate_count,), at the point last passed to `evaluate`."""
        if self._gradient is None:
            self._gradient = self._compute_uncached_gradient()
        return self._gradient

    def _compute_uncached_gradient(self) -> Float64Array:
        """Return the gradient (coordinate_count,) at `current_point`; parameters use the complex step."""
        input_gradient, self.time_gradient = self.likelihood.compute_gradient()
        parameter_count = self.coordinates.parameter_count
        perturbed_values = self.coordinates.decode_parameters(
            self.current_point[:parameter_count, None] + 1j * COMPLEX_STEP * np.eye(parameter_count)
        )
        perturbed_inputs = np.empty((len(input_gradient), parameter_count), np.complex128)
        for row, perturbed_input in zip(
            perturbed_inputs, self.likelihood.flatten_inputs(perturbed_values), strict=True
        ):
            row[:] = perturbed_input
        parameter_gradient = input_gradient @ perturbed_inputs.imag / COMPLEX_STEP
        time_gradient = self.time_gradient + self._trait_gradient
        if self.coordinates.is_length_scaled and parameter_count:
            # A branch time is a length divided by a scale that depends on the parameters.
            scales = self.coordinates.compute_label_rates(perturbed_values).reshape(-1, parameter_count)
            log_scale_gradient = np.bincount(
                self.coordinates.branch_labels, time_gradient * self.branch_times, len(scales)
            )
            parameter_gradient -= log_scale_gradient @ (scales.imag / COMPLEX_STEP / scales.real)
        return np.concatenate(
            [
                parameter_gradient,
                self.coordinates.transform_time_gradient(
                    self.current_point, time_gradient, self._parameter_values
                ),
            ]
        )

    def _compute_parameter_scores(
        self, likelihood: MixtureLikelihood, index: int, site_log_likelihoods: Float64Array
    ) -> Float64Array:
        """Return each pattern's derivative (pattern_count,) in the coordinate `index`, by a difference.

        `site_log_likelihoods` (pattern_count,) are those of `likelihood` at `current_point`.
        """
        coordinates, perturbed_point = self.coordinates, self.current_point.copy()
        step = DIFFERENCE_STEP * (
            1 if perturbed_point[index] + DIFFERENCE_STEP < self.upper_bounds[index] else -1
        )
        perturbed_point[index] += step
        likelihood.evaluate(
            coordinates.decode_parameters(perturbed_point), coordinates.decode_times(perturbed_point)
        )
        return np.asarray((likelihood.site_log_likelihoods[0] - site_log_likelihoods) / step)

    def _get_parameter_scores(
        self, likelihood: MixtureLikelihood, index: int, site_log_likelihoods: Float64Array
    ) -> Float64Array:
        """Return each pattern's derivative (pattern_count,) in the coordinate `index`, cached if possible.

        `site_log_likelihoods` (pattern_count,) are those of `likelihood` at `current_point`. The scores of an
        exchange rate hardly depend on the other parameters, so they are kept in `exchange_scores`.
        """
        name, coordinate = self.coordinates.mixture.parameters[index].name, self.current_point[index]
        if name in self.exchange_scores and abs(self.exchange_scores[name][0] - coordinate) < MAX_SCORE_SHIFT:
            return self.exchange_scores[name][1]
        scores = self._compute_parameter_scores(likelihood, index, site_log_likelihoods)
        if name in ("kappa", *EXCHANGE_RATE_NAMES):
            self.exchange_scores[name] = coordinate, scores
        return scores

    def compute_site_scores(self, known_scores: SiteScores | None = None) -> Float64Array:
        """Compute each pattern's score (log-likelihood gradient) at `current_point`, on the best map.

        The best map is the change map with the highest posterior probability.

        Parameters
        ----------
        known_scores : SiteScores, optional
            Scores, or approximations of them, which are then not computed.

        Returns
        -------
        scores : (coordinate_count, pattern_count) array
            The scores, centred and multiplied by the square root of each pattern's count.
        """
        likelihood, coordinates = self.likelihood, self.coordinates
        parameter_scores, time_scores = known_scores or SiteScores({})
        likelihood.evaluate(self._parameter_values, self.branch_times)
        if len(likelihood.maps.weights) > 1:
            best_map = make_single_map(likelihood.maps.labels[likelihood.map_posterior.argmax()])
            likelihood = MixtureLikelihood(
                self.patterns, coordinates.mixture, best_map, precision=self.precision
            )
            likelihood.evaluate(self._parameter_values, self.branch_times)
        site_log_likelihoods, scores = (
            likelihood.site_log_likelihoods[0],
            np.empty((len(self.current_point), len(self.patterns.counts))),
        )
        if len(coordinates.free_branch_indices):
            scores[coordinates.parameter_count :] = coordinates.transform_time_gradient(
                self.current_point,
                likelihood.compute_site_gradients() if time_scores is None else time_scores,
                self._parameter_values,
            )
        # Class weights are a model's last parameters. They are perturbed first, as they need no new pruning.
        for index in reversed(range(coordinates.parameter_count)):
            name = coordinates.mixture.parameters[index].name
            scores[index] = (
                parameter_scores[name]
                if name in parameter_scores
                else self._get_parameter_scores(likelihood, index, site_log_likelihoods)
            )
        # Far from the optimum, the mean score would dominate the variance and shorten every step.
        scores -= (scores @ self.patterns.counts / self.patterns.site_count)[:, None]
        scores *= np.sqrt(self.patterns.counts)
        return scores

    def estimate_hessian(
        self, gradient: Float64Array, known_scores: SiteScores | None = None
    ) -> HessianApproximation:
        """Return the sum of the outer products of the site scores (BHHH), with noisy correlations shrunk.

        It approximates the negative Hessian at the point last evaluated, where the gradient is `gradient`
        (coordinate_count,). A parameter's correlation with one branch is mostly noise, but its correlation
        with the tree length is not, and is kept.

        `known_scores` may give some of the scores, or approximations of them, which are then not computed.
        """
        scores, parameter_count = self.compute_site_scores(known_scores), self.coordinates.parameter_count
        regularisation = (
            np.maximum(-gradient * self.coordinates.compute_derivative_ratios(self.current_point), 0.0)
            + MIN_CURVATURE
        )
        score_squares = np.einsum("ij,ij->i", scores, scores)
        dense_weight = 1 / (1 + NOISY_PATTERNS_PER_BRANCH * (len(scores) - parameter_count) / scores.shape[1])
        regularisation += DAMPING * (score_squares + regularisation)
        base_diagonal = (score_squares + regularisation) * (1 + NOISY_DAMPING * (1 - dense_weight) ** 2)
        base_diagonal[:parameter_count] = regularisation[:parameter_count]
        scaling_direction = self.coordinates.compute_scaling_direction(self.current_point)
        scaling_direction /= np.sqrt(base_diagonal @ scaling_direction**2) or 1.0
        reduced_scores = np.vstack([scores[:parameter_count], scaling_direction @ scores])
        information = reduced_scores @ reduced_scores.T
        information[parameter_count, parameter_count] += regularisation @ scaling_direction**2
        shrinkage_target = build_tree_scaling_hessian(base_diagonal, scaling_direction, information)
        if not isinstance(shrinkage_target, DenseHessian):
            return shrinkage_target
        return DenseHessian(
            dense_weight * (scores @ scores.T + np.diag(regularisation))
            + (1 - dense_weight) * shrinkage_target.matrix
        )
