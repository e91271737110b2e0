"""The analysis of one gene: model fits, likelihood-ratio tests, change maps and site classifications."""

import time
from functools import cached_property

import numpy as np

from evobatch.codon.diagnostics import describe_omitted_results, diagnose_fits
from evobatch.codon.engine.patterns import SitePatterns
from evobatch.codon.fitting.canonical_order import SortedModelFitter, sort_tree
from evobatch.codon.fitting.estimates import summarise_fit
from evobatch.codon.fitting.fit_result import FitResult
from evobatch.codon.fitting.fitter import ModelFitter, SequenceFitCache
from evobatch.codon.fitting.identifiability import describe_unidentifiable_ratios
from evobatch.codon.fitting.reconstruction import reconstruct_ancestors
from evobatch.codon.fitting.searches.history_search import compute_lineage_rank
from evobatch.codon.fitting.searches.map_sets import ChangeMapSet
from evobatch.codon.frequencies import estimate_mutation_model
from evobatch.codon.models.analysis_plan import AnalysisOptions, AnalysisPlan
from evobatch.codon.models.catalogue import get_model
from evobatch.codon.models.declaration import CodonModel
from evobatch.codon.models.site import M0
from evobatch.codon.mutation import estimate_position_frequencies
from evobatch.codon.records import (
    ChangeMapSummary,
    GeneAnalysis,
    LikelihoodRatioTest,
    SiteClassification,
)
from evobatch.codon.significance import run_likelihood_ratio_test
from evobatch.codon.site_classification import classify_sites, get_fitted_likelihood
from evobatch.codon.site_support import count_site_support
from evobatch.codon.site_testing import combine_site_tests, run_site_tests
from evobatch.errors import InputError, format_truncated_list
from evobatch.numerics.arrays import BoolArray, IntArray
from evobatch.numerics.blas_threads import limit_blas_threads
from evobatch.phylo.alignment import CodonAlignment
from evobatch.phylo.labels import encode_branch_labels, list_label_names
from evobatch.phylo.trait.change_maps import ChangeMapDistribution
from evobatch.phylo.trait.history import (
    infer_best_change_map,
    infer_changes_from_labels,
    mark_foreground_states,
)
from evobatch.phylo.trait.model import DiscreteTraitModel
from evobatch.phylo.tree import Tree


class GeneAnalyser:
    """Analyses one alignment on its tree. Fits that need no trait are cached, and shared between traits.

    Parameters
    ----------
    alignment
        Its sequences must be in the order of the tree's tips.
    tree
        The PG-BSM uses its root as it is, even if that is a polytomy.
    """

    def __init__(self, alignment: CodonAlignment, tree: Tree) -> None:
        if alignment.names != tree.tip_names:
            raise InputError(
                f"The alignment's sequences ({format_truncated_list(alignment.names)}) must be the tree's "
                f"tips ({format_truncated_list(tree.tip_names)}), in the same order."
            )
        if tree.tip_count < 2 or not alignment.base_sets.shape[1]:
            raise InputError(
                f"The alignment has {tree.tip_count} sequences of {alignment.base_sets.shape[1]} codons; "
                "a codon model needs at least two sequences and one codon."
            )
        self.tree, self.alignment = tree, alignment
        self.position_frequencies = estimate_position_frequencies(alignment)
        self._fit_caches: dict[str, SequenceFitCache] = {}

    def get_fit_cache(self, options: AnalysisOptions, model: CodonModel = M0) -> SequenceFitCache:
        """Return the cache of the fits that need no trait, for the frequencies of `model` under `options`.

        `options.codon_frequencies`, or else the default of `model`, names the codon frequency model. The
        cache holds this gene's site patterns under those frequencies, and is created on first use.
        """
        if (frequency_model := model.get_codon_frequencies(options)) not in self._fit_caches:
            mutation = estimate_mutation_model(frequency_model, self.alignment)
            self._fit_caches[frequency_model] = SequenceFitCache(
                SitePatterns(self.alignment, self.tree, mutation)
            )
        return self._fit_caches[frequency_model]

    @cached_property
    def sorted_gene(self) -> tuple[GeneAnalyser, IntArray]:
        """This gene with its taxa in alphabetical order, and the index here of each of its branches."""
        tree, old_branches = sort_tree(self.tree)
        return GeneAnalyser(self.alignment.select_taxa(tree.tip_names), tree), old_branches

    def _make_fitter(
        self,
        model: CodonModel,
        options: AnalysisOptions,
        trait_model: DiscreteTraitModel | None,
        foreground: IntArray | None,
    ) -> ModelFitter:
        """Return a fitter for the models that have the frequencies and the kind of likelihood of `model`.

        `options` holds the analysis settings, and `trait_model` the trait on the tree, or None if no model
        needs it. `foreground` (branch,) holds label codes, with 0 for the background, or is None if no model
        needs them. If `model.has_flat_ridges`, the fitter works on the gene with its taxa in alphabetical
        order.
        """
        fit_cache = self.get_fit_cache(options, model)
        if not model.has_flat_ridges:
            return ModelFitter(fit_cache, options, trait_model, foreground)
        sorted_gene, old_branches = self.sorted_gene
        return SortedModelFitter(
            fit_cache, options, foreground, sorted_gene.get_fit_cache(options, model), old_branches
        )

    def analyse(
        self,
        trait: IntArray | None = None,
        options: AnalysisOptions | None = None,
        trait_changes: BoolArray | None = None,
        background_code: int | None = None,
    ) -> GeneAnalysis:
        """Fit the requested models, test them against their nulls, and classify the sites.

        Parameters
        ----------
        trait
            Shape (tip,): state codes, with -1 for unknown. None if no model needs a trait.
        options
            The models and their settings. None means the defaults.
        trait_changes
            Shape (branch,): the mask of branches on which `trait` changed, which gives the foreground if the
            tree has no labels. The default is the most probable history of `trait` on the M0 tree.
        background_code
            For HyPhy's models, the state of `trait` outside that foreground. The default is the commonest.

        Returns
        -------
        GeneAnalysis
            The fits, tests, sites and warnings.
        """
        options = options or AnalysisOptions()
        plan = AnalysisPlan(options)
        with limit_blas_threads():
            start_time = time.process_time()
            foreground, branch_labels = (
                self._resolve_foreground(trait, trait_changes, background_code, plan, options)
                if plan.needs_foreground
                else (None, ())
            )
            plan.check_tree(self.tree, foreground)
            trait_model, fitter_by_kind = self._build_trait_model(trait, plan, options), {}
            fitters, cpu_seconds, site_tests, combined_tests = {}, {}, {}, {}
            for model in plan.models:
                if (
                    kind := (model.get_codon_frequencies(options), model.has_flat_ridges)
                ) not in fitter_by_kind:
                    fitter_by_kind[kind] = self._make_fitter(model, options, trait_model, foreground)
                fitters[model.name] = fitter_by_kind[kind]
                fitters[model.name].fit(model.name)
                if model.site_test:
                    site_tests[model.name] = run_site_tests(
                        model.site_test, fitters[model.name].fit(model.name)
                    )
                    combined_tests[model.name] = combine_site_tests(model.site_test, site_tests[model.name])
                cpu_seconds[model.name] = time.process_time() - start_time
                start_time += cpu_seconds[model.name]
            # A null can still improve while its alternative is fitted.
            fits = {name: fitter.fit(name) for name, fitter in fitters.items()}
            tests = {
                name: compare_nested_fits(name, fits[get_model(name).name], null, fits[null])
                for name, null in plan.null_by_test.items()
            } | combined_tests
            map_summaries = {
                name: _summarise_change_maps(
                    fits[name], fitter.fit(get_model(name).start_model_name), map_set, options
                )
                for fitter in fitter_by_kind.values()
                for name, map_set in fitter.map_sets.items()
            }
            tests |= {name: tests[parent_test] for name, parent_test in plan.test_aliases.items()}
            sites: dict[str, SiteClassification] = {}
            for name, fit in fits.items() if options.site_posteriors else ():
                sites |= classify_sites(name, fit, fitters[name], tests, site_tests.get(name))
            has_site_support = any(not get_model(sites[name].test_name).needs_trait for name in sites)
            first_fit = fits[plan.models[0].name]
            return GeneAnalysis(
                genetic_code=self.alignment.genetic_code,
                position_frequencies=self.position_frequencies,
                codon_frequencies=first_fit.objective.patterns.mutation_model.compute_frequencies(
                    first_fit.parameter_values
                ),
                sites=sites,
                site_tests=site_tests,
                site_support=count_site_support(self.get_fit_cache(options).patterns, foreground)
                if has_site_support
                else None,
                fits={
                    name: summarise_fit(fit, cpu_seconds[name], options.standard_errors)
                    for name, fit in fits.items()
                },
                tests=tests,
                map_summary=next(
                    (
                        summary
                        for name, summary in map_summaries.items()
                        if not get_model(name).component_and_parent
                    ),
                    None,
                ),
                foreground_labels=foreground,
                branch_labels=branch_labels,
                ancestors={
                    name: reconstruct_ancestors(fit, get_fitted_likelihood(name, fit, fitters[name]))
                    for name, fit in fits.items()
                    if options.ancestors
                },
                warnings=[
                    *diagnose_fits(fits, tests, map_summaries, options.significance),
                    *describe_omitted_results(plan, fits, sites, options),
                    *describe_unidentifiable_ratios(fits),
                ],
            )

    def _build_trait_model(
        self, trait: IntArray | None, plan: AnalysisPlan, options: AnalysisOptions
    ) -> DiscreteTraitModel | None:
        """Return the model of `trait`, with any history that `options` fix; None if `plan` needs none.

        `trait` has shape (tip,): state codes, with -1 for unknown. If it is None but needed, raises
        `InputError`.
        """
        if not plan.needs_trait:
            return None
        if trait is None:
            raise InputError(f"models=[{','.join(options.models)}] needs a trait: set `phenotypes`.")
        trait_model, labels = DiscreteTraitModel(self.tree, trait), encode_branch_labels(self.tree)
        if options.has_labelled_history and labels.any():
            return DiscreteTraitModel(self.tree, trait, infer_changes_from_labels(trait_model, labels))
        return trait_model

    def _resolve_foreground(
        self,
        trait: IntArray | None,
        trait_changes: BoolArray | None,
        background_code: int | None,
        plan: AnalysisPlan,
        options: AnalysisOptions,
    ) -> tuple[IntArray, tuple[str, ...]]:
        """Return a label code per branch, shape (branch,), with 0 for the background, and each one's name.

        The names are also by branch, with "" for the background. The tree's own labels take precedence.
        Otherwise the code is 1 where the mask `trait_changes` (branch,) is set or, if that is None, where
        `trait` most probably changed on the M0 tree of `options`; if `plan.has_cladewise_foreground`, it is 1
        on all branches outside the state `background_code` (by default the commonest) instead. `trait` (tip,)
        holds state codes, with -1 for unknown. Raises `InputError` if the tree has no labels and `trait` is
        None.
        """
        tree = self.tree
        if options.reference_labels:
            return np.isin(tree.branch_labels, options.test_labels).astype(np.int64), tree.branch_labels
        if not (labels := encode_branch_labels(tree)).any():
            if trait is None:
                raise InputError(
                    "These models need a foreground: mark branches with #1, or set `phenotypes`."
                )
            plan.check_trait_foreground()
            if trait_changes is None:
                trait_changes = infer_best_change_map(
                    tree, trait, self.get_fit_cache(options).m0_fit.branch_times
                )
            if plan.has_cladewise_foreground:
                if background_code is None:
                    background_code = int(np.bincount(trait[trait >= 0]).argmax())
                trait_changes = mark_foreground_states(tree, trait, trait_changes, background_code)
            labels = trait_changes.astype(np.int64)
        return labels, tuple(np.take(["", *list_label_names(tree), "1"], labels).tolist())


def analyse_alignment(
    alignment: CodonAlignment,
    tree: Tree,
    trait: IntArray | None = None,
    options: AnalysisOptions | None = None,
) -> GeneAnalysis:
    """Return the fits, tests and site classifications of `alignment`, which is in `tree`'s tip order.

    `trait` has shape (tip,): state codes, with -1 for unknown; it may be None if no model needs a trait.
    `options` selects the models and their settings; None means the defaults.
    """
    return GeneAnalyser(alignment, tree).analyse(trait, options)


def compare_nested_fits(
    test_name: str, fit: FitResult, null_name: str, null_fit: FitResult
) -> LikelihoodRatioTest:
    """Return the likelihood-ratio test of the alternative's `fit` against `null_fit`.

    `test_name`, such as "m2a" or "m8_vs_m8a", selects the null distribution, and `null_name` is recorded as
    the null model's name. The trait's likelihood is included only if the null has a trait model.
    """
    degrees_of_freedom = (
        fit.objective.coordinates.parameter_count - null_fit.objective.coordinates.parameter_count
    )
    gain = (
        fit.sequence_log_likelihood - null_fit.sequence_log_likelihood
        if null_fit.objective.trait_model is None
        else fit.log_likelihood - null_fit.log_likelihood
    )
    null_model = get_model(test_name).null_model
    assert null_model is not None
    return run_likelihood_ratio_test(null_name, gain, degrees_of_freedom, null_model.chi_squared_weights)


def _summarise_change_maps(
    fit: FitResult, null_fit: FitResult, map_set: ChangeMapSet, options: AnalysisOptions
) -> ChangeMapSummary:
    """Return the prior and posterior probabilities of the change maps in `map_set`, at `fit`'s estimates.

    A change map marks the branches on which the trait changed. The lineage rank, which compares the trait's
    single origin with every other branch, is computed from `null_fit`, the null model's fit. It is NaN unless
    `options.rank_lineage` is set and one change explains the trait.
    """
    changes, prior = map_set.maps.labels > 0, map_set.maps.weights
    map_set.likelihood.evaluate(fit.parameter_values, fit.branch_times)
    posterior = prior if fit.nested_fit else map_set.likelihood.map_posterior
    trait_model = fit.objective.trait_model
    assert trait_model is not None
    branch_prior = ChangeMapDistribution(
        trait_model, trait_model.estimate_rate(fit.branch_times), fit.branch_times
    ).change_probabilities
    lineage_rank = np.nan
    if options.rank_lineage and trait_model.parsimony_score == 1:
        lineage_rank = compute_lineage_rank(null_fit, map_set.likelihood.site_mixture, changes[0])
    return ChangeMapSummary(
        changes,
        prior,
        posterior,
        branch_prior,
        np.minimum(posterior @ changes, 1.0),
        map_set.covered_probability,
        lineage_rank,
    )


def make_warm_up_gene() -> GeneAnalyser:
    """Return an analyser of three sequences of two codons, whose use triggers the kernels' compilation."""
    tree = Tree(("a", "b", "c"), np.array([3, 3, 4, 4, -1]), np.ones(4), ("",) * 4)
    bases = np.array([[[2, 2, 1], [4, 2, 2]], [[2, 2, 2], [8, 2, 2]], [[2, 2, 4], [4, 2, 8]]], dtype=np.uint8)
    return GeneAnalyser(CodonAlignment(tree.tip_names, bases, np.arange(1, 3), 1), tree)


def warm_up_site_tests() -> None:
    """Compile the kernel of FEL and MEME by testing a minimal gene."""
    make_warm_up_gene().analyse(options=AnalysisOptions(("fel",), standard_errors=False))


def warm_up() -> None:
    """Compile the likelihood kernels by fitting a minimal gene."""
    gene = make_warm_up_gene()
    gene.analyse(
        np.array([0, 1, 1]), AnalysisOptions(("pgbsm_null",), switching=False, standard_errors=False)
    )
