"""The fit of the alternative PG-BSM, whose sum over change maps can have an optimum for each map."""

from collections.abc import Sequence
from dataclasses import replace
from itertools import product

import numpy as np

from evobatch.codon.engine.likelihood import MixtureLikelihood
from evobatch.codon.engine.transitions import SINGLE_PRECISION
from evobatch.codon.engine.weighted_maps import WeightedMaps, make_single_map
from evobatch.codon.fitting.fit_result import COARSE_TOLERANCE, FitResult, finalize_fit
from evobatch.codon.fitting.objective import CoordinateTransform, LikelihoodObjective
from evobatch.codon.fitting.optimiser import CONVERGENCE_TOLERANCE, OptimizationResult, maximise
from evobatch.codon.fitting.searches.map_sets import ChangeMapSet, subset_maps
from evobatch.codon.models.mixture import ParameterValues, SiteMixture
from evobatch.numerics.arrays import BoolArray, Float64Array
from evobatch.phylo.trait.change_maps import MIN_COVERED_PROBABILITY, find_plausible_histories
from evobatch.phylo.trait.model import DiscreteTraitModel

# The proportions of the covarion-like sites that are tried for each component, at the null's estimates.
SCREENED_PROPORTIONS = np.array([0.0, 0.001, 0.004, 0.012, 0.03, 0.07, 0.15, 0.3])
MIN_START_PROPORTION = 0.03
# A map gets its own start if it has this probability given the trait, or given the screening as well.
MIN_START_MAP_PROBABILITY, MAX_STARTS = 0.1, 5
# The optimum of a single map is refined on all maps if its log-likelihood is this close to the best.
CANDIDATE_MARGIN = 1.0
# If there are many maps, optimisation on subsets is repeated until a round gains less than MIN_ROUND_GAIN.
MAX_ROUNDS, MIN_ROUND_GAIN = 6, 0.005
MAPS_PER_BATCH = 64


def _list_component_proportions(mixture: SiteMixture, null_fit: FitResult) -> list[str]:
    """Return the names of the parameters of the alternative `mixture` that `null_fit` lacks.

    Each is the proportion of one component: a site class whose process depends on the trait's changes. They
    are in the order of `mixture.parameters`.
    """
    null_values = null_fit.parameter_values
    return [parameter.name for parameter in mixture.parameters if parameter.name not in null_values]


def screen_component_gains(null_fit: FitResult, likelihood: MixtureLikelihood) -> Float64Array:
    """Compute the log-likelihood gain of adding each component alone, at the null's estimates.

    A component is a site class that the alternative adds to the null, whose process depends on the trait's
    changes. A change map marks the branches on which the trait changed in one history.

    Parameters
    ----------
    null_fit : FitResult
        The fit of the null PG-BSM.
    likelihood : MixtureLikelihood
        The likelihood of the alternative model, which this function evaluates.

    Returns
    -------
    gains : (component_count, len(SCREENED_PROPORTIONS), map_count) array
        The gain over the null on each change map, when the component takes that proportion of the sites
        outside the invariant class.
    """
    proportion_names = _list_component_proportions(likelihood.site_mixture, null_fit)
    likelihood.evaluate(
        null_fit.parameter_values | dict.fromkeys(proportion_names, 0.0), null_fit.branch_times
    )
    weights, class_likelihoods = (
        likelihood.class_weights[1 : -len(proportion_names)],
        likelihood.scaled_class_likelihoods[1 : -len(proportion_names)],
    )
    replaced_likelihoods = sum(
        weight * likelihoods for weight, likelihoods in zip(weights, class_likelihoods, strict=True)
    )
    slopes = [
        (weights.sum() * likelihoods - replaced_likelihoods) / likelihood.scaled_site_likelihoods
        for likelihoods in likelihood.scaled_class_likelihoods[-len(proportion_names) :]
    ]
    counts = likelihood.patterns.counts
    return np.array(
        [[np.log1p(proportion * slope) @ counts for proportion in SCREENED_PROPORTIONS] for slope in slopes]
    )


def compute_lineage_rank(null_fit: FitResult, mixture: SiteMixture, change_mask: BoolArray) -> float:
    """Return the rank of the branch in `change_mask` among all branches, each as the trait's only origin.

    Branches are ranked by the increase in log-likelihood of the alternative `mixture` over `null_fit`, at the
    null's estimates and the best SCREENED_PROPORTIONS. The rank is 1 if no other branch reaches as much.
    `change_mask` (branch_count,) marks where the trait changed; of several branches, the best is ranked.
    """
    patterns, branch_count, gains = null_fit.objective.patterns, len(change_mask), []
    for batch_start in range(0, branch_count, MAPS_PER_BATCH):
        single_origin_maps = np.eye(
            min(MAPS_PER_BATCH, branch_count - batch_start), branch_count, batch_start, dtype=bool
        )
        likelihood = MixtureLikelihood(
            patterns,
            mixture,
            WeightedMaps(single_origin_maps, np.ones(len(single_origin_maps))),
            is_differentiable=False,
        )
        gains.append(screen_component_gains(null_fit, likelihood).max(axis=1).sum(axis=0))
    branch_gains = np.concatenate(gains)
    return float((branch_gains >= branch_gains[change_mask].max()).sum())


class ChangeMapSearch:
    """The search for the optimum of one alternative PG-BSM for one trait.

    Parameters
    ----------
    null_fit : FitResult
        The fit of the null PG-BSM, from which the search starts.
    trait_model : DiscreteTraitModel
        The trait, which determines the change maps and their weights.
    mixture : SiteMixture
        The alternative model.
    extra_starts : sequence of mappings
        Further initial values of the null model's parameters.
    max_maps : int
        The maximum number of change maps to sum over.
    """

    def __init__(
        self,
        null_fit: FitResult,
        trait_model: DiscreteTraitModel,
        mixture: SiteMixture,
        extra_starts: Sequence[ParameterValues],
        max_maps: int,
    ) -> None:
        self.null_fit, self.trait_model, self.extra_starts = null_fit, trait_model, extra_starts
        self.patterns = null_fit.objective.patterns
        self.coordinates = CoordinateTransform(self.patterns, mixture)
        self.proportion_names = _list_component_proportions(mixture, null_fit)
        self._max_maps = max_maps

    def fit(self) -> tuple[FitResult, ChangeMapSet]:
        """Return the two-stage fit and its change maps, or the embedded null fit if that is no worse.

        A change map marks the branches on which the trait changed in one history. The first stage weights the
        maps at the null's estimates, and the second at those of the first.
        """
        first_map_set = self._build_map_set(self.null_fit)
        fit = self._run_first_stage(first_map_set)
        if fit is not None and self._has_components(fit.optimum.point):
            fit = self._run_second_stage(fit, second_map_set := self._build_map_set(fit))
            if self._has_components(fit.optimum.point) and fit.log_likelihood > self.null_fit.log_likelihood:
                return fit, second_map_set
        return self._embed_null_fit(first_map_set), first_map_set

    def _build_map_set(self, fit: FitResult) -> ChangeMapSet:
        """Return the plausible change maps of the trait, weighted at the branch times of `fit`."""
        change_maps, weights, covered_probability = find_plausible_histories(
            self.trait_model, fit.branch_times, self._max_maps
        )
        maps = WeightedMaps(change_maps, weights)
        return ChangeMapSet(
            MixtureLikelihood(self.patterns, self.coordinates.mixture, maps, is_differentiable=False),
            covered_probability,
        )

    def _run_second_stage(self, fit: FitResult, map_set: ChangeMapSet) -> FitResult:
        """Return the first stage's `fit`, optimised to convergence on the weighted change maps of `map_set`.

        Each round optimises on a subset of the maps. Unless `map_set` covers nearly all the probability,
        rounds repeat with a new subset until the log-likelihood rises by less than MIN_ROUND_GAIN.
        """
        for _ in range(1 if map_set.covered_probability >= MIN_COVERED_PROBABILITY else MAX_ROUNDS):
            previous_log_likelihood = self._evaluate_joint(map_set.likelihood, fit.optimum.point)
            previous_fit, fit = (
                fit,
                self._maximise_on_subset(
                    map_set.maps, map_set.likelihood.map_posterior, fit.optimum, CONVERGENCE_TOLERANCE
                ),
            )
            if fit.maps is map_set.maps:
                break
            # Optimising on a subset of the maps can lower the likelihood on the full set.
            if self._evaluate_joint(map_set.likelihood, fit.optimum.point) < previous_log_likelihood:
                fit = replace(fit, optimum=replace(fit.optimum, point=previous_fit.optimum.point))
            fit = self._evaluate_on_all_maps(fit, map_set)
            if fit.log_likelihood - previous_log_likelihood < MIN_ROUND_GAIN:
                break
        return fit

    def _evaluate_on_all_maps(self, fit: FitResult, map_set: ChangeMapSet) -> FitResult:
        """Return `fit` with all the maps of `map_set`, and with its sequence log-likelihood on them."""
        log_likelihood = map_set.likelihood.evaluate(fit.parameter_values, fit.branch_times)
        return replace(fit, sequence_log_likelihood=log_likelihood, maps=map_set.maps)

    def _run_first_stage(self, map_set: ChangeMapSet) -> FitResult | None:
        """Return the best coarse fit of the alternative model on the weighted change maps of `map_set`.

        The result is None if, at every start, all the site classes that the null lacks have the weight zero.
        """
        full_likelihood = MixtureLikelihood(
            self.patterns, self.coordinates.mixture, map_set.maps, False, SINGLE_PRECISION
        )
        evaluated_starts = [
            (self._evaluate_joint(full_likelihood, start.point), full_likelihood.map_posterior, start)
            for start in self._find_start_points(full_likelihood)
            if self._has_components(start.point)
        ]
        best_log_likelihood = max(
            (log_likelihood for log_likelihood, _, _ in evaluated_starts), default=np.inf
        )
        # Starts with the same most probable map share a basin of attraction, so only the best is kept.
        candidates = {
            int(posterior.argmax()): (posterior, optimum)
            for log_likelihood, posterior, optimum in sorted(evaluated_starts, key=lambda entry: entry[0])
            if log_likelihood >= best_log_likelihood - CANDIDATE_MARGIN
        }
        fits = [
            self._maximise_on_subset(map_set.maps, *candidate, COARSE_TOLERANCE)
            for candidate in candidates.values()
        ]
        return max(fits, key=lambda fit: fit.log_likelihood, default=None)

    def _embed_null_fit(self, map_set: ChangeMapSet) -> FitResult:
        """Return the null's optimum as a fit of the alternative model on the change maps of `map_set`.

        The site classes that the null lacks get the weight zero, so the log-likelihood is the null's.
        """
        parameter_count, component_count = self.coordinates.parameter_count, len(self.proportion_names)
        point = np.insert(
            self.null_fit.optimum.point,
            parameter_count - component_count,
            self.coordinates.lower_bounds[parameter_count - component_count : parameter_count],
        )
        objective = self._build_objective(make_single_map(map_set.maps.labels[0]))
        optimum = replace(self.null_fit.optimum, point=point)
        return FitResult(
            objective, optimum, self.null_fit.sequence_log_likelihood, map_set.maps, self.null_fit
        )

    def _find_start_points(self, full_likelihood: MixtureLikelihood) -> list[OptimizationResult]:
        """Return starts for the search on `full_likelihood`, the alternative's likelihood on all change maps.

        They are the coarse optima on single maps: one for each of at most MAX_STARTS probable maps, and one
        for each of `extra_starts`. A last start has the null's estimates and the proportions that screen best
        on all maps; its other fields are copied from the first.
        """
        maps, component_count, null_values = (
            full_likelihood.maps,
            len(self.proportion_names),
            self.null_fit.parameter_values,
        )
        gains, log_weights = screen_component_gains(self.null_fit, full_likelihood), np.log(maps.weights)
        # The gains of the components are assumed to be additive.
        log_scores = log_weights + gains.max(axis=1).sum(axis=0)
        posterior = np.exp(log_scores - np.logaddexp.reduce(log_scores))
        priorities = np.maximum(maps.weights, posterior)
        priorities[[0, posterior.argmax()]] = np.inf
        selected_maps = [
            map_index
            for map_index in np.argsort(-priorities, kind="stable")[:MAX_STARTS]
            if priorities[map_index] >= MIN_START_MAP_PROBABILITY
        ]
        starts: list[tuple[int, ParameterValues]] = [(map_index, null_values) for map_index in selected_maps]
        starts += [(int(posterior.argmax()), values) for values in self.extra_starts]

        optima: list[OptimizationResult] = []
        best_log_likelihood = -np.inf
        for map_index, values in starts:
            proportions = SCREENED_PROPORTIONS[gains[:, :, map_index].argmax(axis=1)]
            optimum = maximise(
                self._build_objective(make_single_map(maps.labels[map_index])),
                self._encode_start_point(values, np.maximum(proportions, MIN_START_PROPORTION)),
                optima[0].hessian if optima and values is null_values else None,
                tolerance=COARSE_TOLERANCE,
                best_log_likelihood=best_log_likelihood - log_weights[map_index],
            )
            optima.append(optimum)
            best_log_likelihood = max(best_log_likelihood, optimum.log_likelihood + log_weights[map_index])
        best_choice = max(
            product(range(len(SCREENED_PROPORTIONS)), repeat=component_count),
            key=lambda choice: np.logaddexp.reduce(
                log_weights + gains[range(component_count), choice].sum(axis=0)
            ),
        )
        return [
            *optima,
            replace(
                optima[0],
                point=self._encode_start_point(null_values, SCREENED_PROPORTIONS[list(best_choice)]),
            ),
        ]

    def _encode_start_point(
        self, values: ParameterValues, proportions: Sequence[float] | Float64Array
    ) -> Float64Array:
        """Return the point (coordinate_count,) for the null model's parameter `values` and `proportions`.

        `values` is keyed by name, and includes `pi0`, the proportion of sites with dN/dS = 0. `proportions`
        (component_count,) gives the fraction of the other sites in each class that the null lacks, in the
        order of `proportion_names`. The branch times are those of the null fit.
        """
        component_values = {
            name: proportion * (1 - values["pi0"])
            for name, proportion in zip(self.proportion_names, proportions, strict=True)
        }
        return self.coordinates.encode_point({**values, **component_values}, self.null_fit.branch_times)

    def _has_components(self, point: Float64Array) -> bool:
        """Return whether any class that the null lacks has a positive weight at the optimiser's `point`."""
        values = self.coordinates.decode_parameters(point)
        return any(values[name] > 0 for name in self.proportion_names)

    def _build_objective(self, maps: WeightedMaps) -> LikelihoodObjective:
        """Return the joint objective of the sequences and the trait on `maps`."""
        return LikelihoodObjective(self.patterns, self.coordinates, maps, self.trait_model)

    def _evaluate_joint(self, likelihood: MixtureLikelihood, point: Float64Array) -> float:
        """Return the log-likelihood of the sequences (from `likelihood`) and the trait at `point`.

        `point` (coordinate_count,) is in the alternative model's coordinates. The call updates the posteriors
        of `likelihood`.
        """
        times = self.coordinates.decode_times(point)
        trait_log_likelihood = self.null_fit.objective.fit_trait_rate(times)[1]
        return likelihood.evaluate(self.coordinates.decode_parameters(point), times) + trait_log_likelihood

    def _maximise_on_subset(
        self, maps: WeightedMaps, posterior: Float64Array, start: OptimizationResult, tolerance: float
    ) -> FitResult:
        """Return the fit from `start` to `tolerance`, on a subset of `maps` selected by `posterior`.

        `posterior` (map_count,) is each map's posterior probability at `start`, and `tolerance` is the
        predicted gain in log-likelihood at which the optimiser stops.
        """
        objective = self._build_objective(subset_maps(maps, posterior))
        return finalize_fit(objective, maximise(objective, start.point, start.hessian, tolerance=tolerance))
