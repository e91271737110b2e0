"""Fitting of any declared model, starting from the fit of the simpler model that its declaration names."""

from collections import defaultdict
from dataclasses import replace
from functools import cached_property
from operator import attrgetter

from evobatch.codon.engine.patterns import SitePatterns
from evobatch.codon.engine.site_table import SiteLikelihoodTable
from evobatch.codon.engine.weighted_maps import make_single_map
from evobatch.codon.fitting.coordinates import CoordinateTransform
from evobatch.codon.fitting.fit_result import (
    FitResult,
    ensure_not_below_nested,
    finalize_fit,
    fit_from_starts,
    link_equal_fit,
    refit_from_alternative,
    select_better_fit,
)
from evobatch.codon.fitting.objective import LikelihoodObjective
from evobatch.codon.fitting.optimiser import CONVERGENCE_TOLERANCE, maximise
from evobatch.codon.fitting.searches.branch_ratios import BranchRatioObjective, refine_free_ratios
from evobatch.codon.fitting.searches.empty_branches import refit_empty_branches
from evobatch.codon.fitting.searches.history_search import ChangeMapSearch
from evobatch.codon.fitting.searches.map_sets import ChangeMapSet
from evobatch.codon.fitting.searches.mixture_search import MixtureSearch
from evobatch.codon.fitting.searches.parsimony_start import estimate_m0_start
from evobatch.codon.fitting.searches.rate_classes import (
    MAX_TABLE_BIAS,
    refit_rate_classes,
    screen_rate_classes,
)
from evobatch.codon.fitting.searches.root_position import search_root_position
from evobatch.codon.models.analysis_plan import AnalysisOptions, AnalysisPlan
from evobatch.codon.models.declaration import CodonModel, InitializationContext, ModelOptions, NestedModel
from evobatch.codon.models.labelling import assign_branch_classes
from evobatch.codon.models.mixture import ParameterValues, SiteMixture
from evobatch.codon.models.site import M0
from evobatch.codon.neutral_model import NeutralModel
from evobatch.numerics.arrays import BoolArray, IntArray
from evobatch.phylo.trait.model import DiscreteTraitModel

# The convergence tolerance of the coarse M0 fit, which only initialises larger models.
START_TOLERANCE = 10.0
# A model whose log-likelihood exceeds the coarse M0 fit's by this much is not compared with the converged M0.
DECISIVE_GAIN_OVER_M0 = 100.0
# A model that needs a trait is fitted to this tolerance on the sequences alone, then refined for each trait.
SEQUENCE_ONLY_TOLERANCE = 0.01


class SequenceFitCache:
    """A cache of the fits and site likelihood tables of one gene that depend on no trait or foreground.

    `patterns` holds the gene's alignment and tree.
    """

    def __init__(self, patterns: SitePatterns) -> None:
        self.patterns = patterns
        # That of `m0_fit`: it has no parameters but kappa and any of the codon frequencies.
        self.neutral_model = NeutralModel(frequency_names=patterns.mutation_model.frequency_names)
        self.cached_fits: dict[tuple[object, ...], FitResult] = {}
        self.site_tables: dict[bytes, SiteLikelihoodTable] = {}
        # By model name: the masks of the empty branches whose restart found no other optimum. A model that
        # refines another shares that model's list.
        self.failed_restarts: dict[str, list[BoolArray]] = defaultdict(list)

    def build_objective(self, mixture: SiteMixture, labels: IntArray | None = None) -> LikelihoodObjective:
        """Return the sequence-only objective of `mixture`, with optional `labels`, one for each branch.

        `labels` holds integer branch class indices, with 0 for the background. None labels no branch.
        """
        maps, tie_root_branches = None, True
        if labels is not None:
            # If the two root branches have different labels, their lengths are separately identifiable.
            maps, tie_root_branches = (
                make_single_map(labels),
                len(set(labels[list(self.patterns.tree.children[-1])])) == 1,
            )
        coordinates = CoordinateTransform(self.patterns, mixture, tie_root_branches, labels)
        return (BranchRatioObjective if coordinates.is_odds.any() else LikelihoodObjective)(
            self.patterns, coordinates, maps
        )

    @cached_property
    def coarse_m0_fit(self) -> FitResult:
        """The fit of M0, the model with one dN/dS, from its parsimony start to the loose START_TOLERANCE."""
        objective = self.build_objective(M0.declare_mixture(ModelOptions()).extend(self.neutral_model))
        point, hessian = estimate_m0_start(self.patterns, objective.coordinates)
        optimum = maximise(objective, point, hessian, tolerance=START_TOLERANCE)
        # The objective keeps its buffers, because `m0_fit` may continue from this point.
        return FitResult(objective, optimum, optimum.log_likelihood, objective.maps)

    @cached_property
    def m0_fit(self) -> FitResult:
        """The fit of M0, the model with one dN/dS for all sites and branches, optimised to convergence."""
        objective, coarse_optimum = self.coarse_m0_fit.objective, self.coarse_m0_fit.optimum
        return finalize_fit(objective, maximise(objective, coarse_optimum.point, coarse_optimum.hessian))


class ModelFitter:
    """Fits models to one gene for one trait, foreground and set of options, and caches the results.

    Parameters
    ----------
    fit_cache : SequenceFitCache
        The gene's data, and the fits that are shared between traits.
    options : AnalysisOptions
        The requested models, their constraints and their starting values.
    trait_model : DiscreteTraitModel or None
        The trait, for the models that need one.
    foreground_labels : (branch_count,) array or None
        The label of each branch, for the models that need a foreground.

    Attributes
    ----------
    map_sets : dict of str to ChangeMapSet
        The change maps of each fitted model that sums over trait histories, by model name.
    """

    def __init__(
        self,
        fit_cache: SequenceFitCache,
        options: AnalysisOptions,
        trait_model: DiscreteTraitModel | None,
        foreground_labels: IntArray | None,
    ) -> None:
        options = replace(options, frequency_names=fit_cache.neutral_model.frequency_names)
        self._fit_cache, self._options, self._plan = fit_cache, options, AnalysisPlan(options)
        self._trait_model, self._foreground_labels = trait_model, foreground_labels
        self._planned_names = {model.name for model in self._plan.models}
        self._fits: dict[str, FitResult] = {}
        self.map_sets: dict[str, ChangeMapSet] = {}

    def fit(self, name: str) -> FitResult:
        """Return the maximum-likelihood fit of the model `name`, after fitting its prerequisite models."""
        model = self._plan.resolve_model(name)
        if (name := model.name) not in self._fits:
            if model.search_strategy == "histories":
                self._fits[name], self.map_sets[name] = self._fit_over_histories(model)
            else:
                self._fits[name] = self._ensure_not_below_nested_models(
                    model, self._fit_with_fixed_labels(model)
                )
                self._refit_null(model)
                if model.branch_partition == "none" and not model.needs_trait:
                    self._fits[name] = link_equal_fit(self._fits[name], self._list_nested_fits(model))
        return self._fits[name]

    def resolve_options(self, model: CodonModel) -> AnalysisOptions:
        """Return the analysis options with the branch classes of `model` on this tree and foreground."""
        return assign_branch_classes(
            model, self._options, self._fit_cache.patterns.tree, self._foreground_labels
        )[0]

    def build_objective(self, model: CodonModel) -> LikelihoodObjective:
        """Return the sequence-only objective of `model` on this foreground, with the user's constraints."""
        labels = assign_branch_classes(
            model, self._options, self._fit_cache.patterns.tree, self._foreground_labels
        )[1]
        return self._fit_cache.build_objective(self._build_mixture(model), labels)

    def _select_applicable_values(self, model: CodonModel, values: ParameterValues) -> ParameterValues:
        """Return the user's `values` that apply to `model`: all if it is planned, or else the neutral ones.

        `values` and the result are keyed by parameter name. A planned model is one that the analysis reports,
        and the neutral parameters describe mutation and rate variation. In a model that only provides a
        starting point, any other parameter name may have a different meaning.
        """
        neutral_model = model.build_mixture(self.resolve_options(model)).neutral_model
        return values if model.name in self._planned_names else neutral_model.select_values(values)

    def _build_mixture(self, model: CodonModel) -> SiteMixture:
        """Return the site mixture of `model`, with the user's fixed parameters and branch length mode."""
        fixed_values = self._select_applicable_values(model, self._options.fixed)
        return model.build_mixture(self.resolve_options(model)).fix_parameters(
            fixed_values, self._options.branch_lengths
        )

    def _prepare_initialization(self, model: CodonModel) -> tuple[FitResult, InitializationContext]:
        """Return the fit that `model` starts from, and the context for making its starting values."""
        fit = (
            self._fit_cache.coarse_m0_fit
            if model.start_model_name == M0.name
            else self.fit(model.start_model_name)
        )
        return fit, InitializationContext(
            fit.parameter_values,
            self._fit_cache.patterns.compute_conserved_fraction,
            self.resolve_options(model),
        )

    def _get_user_start(self, model: CodonModel, mixture: SiteMixture) -> ParameterValues:
        """Return the user's starting values for the free parameters of `mixture`, if `model` is planned.

        They are keyed by parameter name. `mixture` is that of `model`. The result is empty for a model that
        is not planned, that is, one that only provides another model's starting point.
        """
        start = self._options.start if model.name in self._planned_names else {}
        return {
            parameter.name: start[parameter.name]
            for parameter in mixture.parameters
            if parameter.name in start
        }

    def _fit_over_histories(self, model: CodonModel) -> tuple[FitResult, ChangeMapSet]:
        """Fit a `model` that sums over trait histories, and return the fit and its change maps.

        A change map marks the branches on which the trait changed in one history.
        """
        assert self._trait_model is not None
        (null_fit, context), options, mixture = (
            self._prepare_initialization(model),
            self._options,
            self._build_mixture(model),
        )
        neutral_values = mixture.neutral_model.select_values(context.parameter_values)
        starts: list[ParameterValues] = [{**neutral_values, **start} for start in model.make_starts(context)]
        if user_start := self._get_user_start(model, mixture):
            starts.append({**null_fit.parameter_values, **user_start})
        return ChangeMapSearch(null_fit, self._trait_model, mixture, starts, options.map_samples).fit()

    def _fit_with_fixed_labels(self, model: CodonModel) -> FitResult:
        """Return the fit of a `model` with at most one branch labelling, reusing sequence-only fits."""
        mixture, options = self._build_mixture(model), self._options
        labels = assign_branch_classes(
            model, options, self._fit_cache.patterns.tree, self._foreground_labels
        )[1]
        user_start = self._get_user_start(model, mixture)
        cache_key = (
            model.name,
            mixture.parameters,
            mixture.neutral_model,
            options.beta_classes,
            repr([options.fixed, user_start]),
            options.branch_lengths,
        )
        fit = self._fit_cache.cached_fits.get(cache_key) if labels is None else None
        if fit is None:
            tolerance = SEQUENCE_ONLY_TOLERANCE if model.needs_trait else CONVERGENCE_TOLERANCE
            fit = self._search_optima(model, mixture, labels, tolerance)
            if user_start:
                fit = select_better_fit(
                    fit,
                    fit_from_starts(
                        fit.objective, [{**fit.parameter_values, **user_start}], fit.branch_times, tolerance
                    ),
                )
            if labels is None:
                self._fit_cache.cached_fits[cache_key] = fit
        if not model.needs_trait:
            return fit
        objective = self._build_trait_objective(fit)
        return finalize_fit(objective, maximise(objective, fit.optimum.point, fit.optimum.hessian))

    def _search_optima(
        self, model: CodonModel, mixture: SiteMixture, labels: IntArray | None, tolerance: float
    ) -> FitResult:
        """Return the best sequence-only fit of `mixture` from the searches that `model` declares.

        `mixture` is that of `model`, with the user's constraints. `labels` (branch_count,) has each branch's
        class index, with 0 for the background, or is None. `tolerance` is the predicted gain in
        log-likelihood at which the optimiser stops.
        """
        if (
            model.search_strategy == "parsimony"
            and mixture.neutral_model == self._fit_cache.neutral_model
            and not mixture.fixed_parameters
            and mixture.branch_length_mode == "estimated"
        ):
            return refit_empty_branches(self._fit_cache.m0_fit)
        objective, (simpler_fit, context) = (
            self._fit_cache.build_objective(mixture, labels),
            self._prepare_initialization(model),
        )
        neutral_values = mixture.neutral_model.select_values(context.parameter_values)
        starts, times = (
            [{**neutral_values, **start} for start in model.make_starts(context)],
            simpler_fit.branch_times,
        )
        if mixture.neutral_model.nucleotide_model == simpler_fit.neutral_model.nucleotide_model:
            objective.single_precision.exchange_scores |= (
                simpler_fit.objective.single_precision.exchange_scores
            )
        adds_rate_classes = (
            mixture.neutral_model.rate_class_count > simpler_fit.neutral_model.rate_class_count
        )
        if adds_rate_classes:
            rate_values, times, _ = screen_rate_classes(objective, starts[0], times)
            starts = [start | rate_values for start in starts]
        trials = model.make_trials(context)
        search = MixtureSearch(objective, trials, self._fit_cache.site_tables)
        # A site model that refines another has nearly the same branches, at several times the cost.
        is_refinement = labels is None and not starts
        if starts:
            fit = fit_from_starts(objective, starts, times, tolerance)
        elif is_refinement:
            best_fit = max([simpler_fit, *self._list_nested_fits(model)], key=attrgetter("log_likelihood"))
            fit = search.fit_best_trial(best_fit, simpler_fit.branch_scores)
        else:
            fit = search.fit_best_trial(simpler_fit, None)
        if (
            model.branch_partition == "per_branch"
            and mixture.branch_length_mode == "estimated"
            and mixture.fixed_values.keys() <= set(mixture.neutral_model.parameter_names)
        ):
            return refine_free_ratios(fit)
        if model.branch_partition == "labels":
            fit = search_root_position(fit)
        fit = refit_rate_classes(fit, MAX_TABLE_BIAS * adds_rate_classes)
        if not model.needs_trait:
            failed_restarts = self._fit_cache.failed_restarts
            failed_restarts[model.name] = failed_restarts[model.start_model_name] if is_refinement else []
            fit = refit_empty_branches(fit, failed_restarts[model.name])
        return _sort_classes(model, search.refine_fit(fit) if trials else fit)

    def _list_nested_fits(self, model: CodonModel) -> list[FitResult]:
        """Return the fits of the planned models that are nested in `model`."""
        return [
            self.fit(nested_model.name)
            for nested_model in model.nested_models
            if nested_model.name in self._planned_names and self._plan.is_nested(nested_model, model)
        ]

    def _refit_null(self, model: CodonModel) -> None:
        """Refit the null model of the fitted `model` from that model's estimates, if its declaration asks.

        The cached fits of both are updated: the null keeps its higher optimum, and `model` is refitted if it
        is then below the null.
        """
        if not (model.null_model and model.null_model.is_refitted and model.name in self._plan.null_by_test):
            return
        fit, null_model = self._fits[model.name], self._plan.resolve_model(model.null_model.name)
        self._fits[null_model.name] = _sort_classes(
            null_model, refit_from_alternative(self.fit(null_model.name), fit)
        )
        self._fits[model.name] = self._ensure_not_below_nested_models(model, fit)

    def _ensure_not_below_nested_models(self, model: CodonModel, fit: FitResult) -> FitResult:
        """Return `fit`, refitted if its log-likelihood is below that of a model that is nested in `model`."""
        for nested_model in model.nested_models:
            if self._should_compare(model, nested_model, fit):
                nested_fit = self.fit(nested_model.name)
                if model.needs_trait:
                    nested_fit = replace(nested_fit, objective=self._build_trait_objective(nested_fit))
                embedded_values = nested_model.embed_values(
                    nested_fit.parameter_values,
                    fit.objective.coordinates.mixture,
                    self.resolve_options(model),
                )
                if _is_within_bounds(embedded_values, fit.objective.coordinates.mixture):
                    fit = ensure_not_below_nested(
                        fit,
                        nested_fit,
                        embedded_values,
                        skip_refit_if_close=not model.make_starts(self._prepare_initialization(model)[1]),
                    )
        return fit

    def _should_compare(self, model: CodonModel, nested_model: NestedModel, fit: FitResult) -> bool:
        """Return whether the `fit` of `model` must be compared with the fit of `nested_model`.

        A nested model that is neither planned nor the starting model is not fitted only for this comparison.
        """
        is_fitted = (
            self._plan.resolve_model(nested_model.name).name in self._planned_names
            or nested_model.name == model.start_model_name
        )
        if not is_fitted or not self._plan.is_nested(nested_model, model):
            return False
        return (
            nested_model.name != M0.name
            or fit.neutral_model != self._fit_cache.neutral_model
            or fit.sequence_log_likelihood
            <= self._fit_cache.coarse_m0_fit.log_likelihood + DECISIVE_GAIN_OVER_M0
        )

    def _build_trait_objective(self, fit: FitResult) -> LikelihoodObjective:
        """Return an objective with the coordinates and maps of `fit` that includes the trait's likelihood."""
        return LikelihoodObjective(
            self._fit_cache.patterns, fit.objective.coordinates, fit.maps, self._trait_model
        )


def _sort_classes(model: CodonModel, fit: FitResult) -> FitResult:
    """Return the `fit` of `model` with its exchangeable site classes in the order that `model` declares.

    `fit` is returned unchanged if the user fixed any parameter outside the neutral model.
    """
    objective, values = fit.objective, model.sort_classes(fit.parameter_values)
    if values == fit.parameter_values or objective.coordinates.mixture.fixed_values.keys() - set(
        fit.neutral_model.parameter_names
    ):
        return fit
    point = objective.coordinates.encode_point(values, fit.branch_times)
    objective.single_precision.evaluate(point)
    hessian = objective.single_precision.estimate_hessian(objective.single_precision.compute_gradient())
    return finalize_fit(objective, replace(fit.optimum, point=point, hessian=hessian))


def _is_within_bounds(values: ParameterValues, mixture: SiteMixture) -> bool:
    """Return whether all ratios in `values`, keyed by parameter name, are in the bounds of `mixture`.

    Proportions are not checked. For example, M1a contains a fit of M0 only if its dN/dS is at most 1.
    """
    ratio_parameters = (parameter for parameter in mixture.parameters if parameter.kind != "proportion")
    return all(
        values.get(parameter.offset_parameter, 0.0)
        <= values[parameter.name]
        <= values.get(parameter.offset_parameter, 0.0) + parameter.upper_bound
        for parameter in ratio_parameters
    )
