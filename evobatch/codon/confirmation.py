"""The confirmation of tests of selection against the known causes of false findings.

A test that rejects is repeated with suspect data masked, and with multi-nucleotide changes and synonymous
rate variation in both of its models. Those fits start from the original estimates.
"""

from dataclasses import replace
from functools import cached_property

import numpy as np

from evobatch.codon.analysis import GeneAnalyser, compare_nested_fits
from evobatch.codon.fitting.fit_result import (
    FitResult,
    fit_from_starts,
    refit_from_alternative,
    select_better_fit,
)
from evobatch.codon.fitting.fitter import ModelFitter
from evobatch.codon.fitting.searches.rate_classes import refit_rate_classes, screen_rate_classes
from evobatch.codon.models.analysis_plan import CONFIRMATION_RATE_CLASS_COUNTS, AnalysisOptions, AnalysisPlan
from evobatch.codon.models.catalogue import get_model
from evobatch.codon.models.declaration import CodonModel, InitializationContext
from evobatch.codon.models.mixture import ParameterValues
from evobatch.codon.records import Confirmation, GeneAnalysis, LikelihoodRatioTest
from evobatch.codon.significance import compute_q_values
from evobatch.codon.site_classification import classify_sites
from evobatch.codon.site_testing import combine_site_tests, run_site_tests
from evobatch.codon.suspect_data import find_suspect_data, mask_codons
from evobatch.numerics.arrays import BoolArray, Float64Array
from evobatch.numerics.blas_threads import limit_blas_threads

CAUSES = SUSPECT_SEQUENCES, MULTINUCLEOTIDE_CHANGES, RATE_VARIATION = (
    "suspect sequences",
    "multi-nucleotide changes",
    "synonymous rate variation",
)
# A further rate class has two parameters, so Akaike's criterion favours it above this gain in log-likelihood.
MIN_RATE_CLASS_GAIN = 2.0
# A discovery is withdrawn if the repeated fit makes the site twice as likely to be outside its class.
MIN_SITE_POSTERIOR = 1 / 3
# Only a p-value comes from these fits, so they stop at a larger predicted gain than the reported ones.
TOLERANCE = 0.003


def confirm_tests(
    analyser: GeneAnalyser, analysis: GeneAnalysis, options: AnalysisOptions, max_p_value: float | None = None
) -> GeneAnalysis:
    """Repeat each test of selection that rejects, and keep only the findings that are found again.

    The tests of the PG-BSM are left as they are, because the trait test decides them. No test is repeated
    unless `options.confirm` is set.

    Parameters
    ----------
    analyser, analysis, options
        The gene, and its results under these options.
    max_p_value
        Tests with a larger p-value are not repeated. The default is `options.rejection_level`.

    Returns
    -------
    GeneAnalysis
        `analysis`, in which each repeated test has a `confirmation` and the larger of its two p-values, and
        in which a site stays discovered only if the repeated fit supports it. The fits are unchanged.
    """
    max_p_value = max_p_value or options.rejection_level
    test_names = [
        name for name in AnalysisPlan(options).confirmed_tests if analysis.tests[name].p_value <= max_p_value
    ]
    if not test_names:
        return analysis
    with limit_blas_threads():
        suspects = find_suspect_data(analyser.alignment, analyser.get_fit_cache(options).m0_fit)
        full_mask = suspects.sequence_mask | suspects.change_mask
        extended_options = replace(options, multinucleotide_changes=True)
        two_rate_refit, three_rate_refit = (
            _Refit(analyser, analysis, extended_options, full_mask, class_count)
            for class_count in CONFIRMATION_RATE_CLASS_COUNTS
        )
        # Each of these allows for one more cause than the one before it.
        partial_refits = {
            SUSPECT_SEQUENCES: _Refit(analyser, analysis, options, suspects.sequence_mask),
            MULTINUCLEOTIDE_CHANGES: _Refit(analyser, analysis, extended_options, full_mask),
        }
        if not suspects.sequence_mask.any():
            del partial_refits[SUSPECT_SEQUENCES]
        tests, sites, refit_by_test = dict(analysis.tests), dict(analysis.sites), {}
        for name in test_names:
            test, repeated_test, cause = tests[name], two_rate_refit.run_test(name), ""
            refit_by_test[name] = two_rate_refit
            if repeated_test.p_value <= max_p_value and three_rate_refit.is_better_than(two_rate_refit, name):
                refit_by_test[name], repeated_test = three_rate_refit, three_rate_refit.run_test(name)
            if test.p_value <= options.rejection_level < repeated_test.p_value:
                causes = (
                    cause
                    for cause, refit in partial_refits.items()
                    if refit.run_test(name).p_value > options.rejection_level
                )
                cause = next(causes, RATE_VARIATION)
            tests[name] = replace(
                test,
                p_value=max(test.p_value, repeated_test.p_value),
                confirmation=Confirmation(
                    test.p_value, repeated_test.statistic, repeated_test.p_value, cause
                ),
            )
        for name, classification in analysis.sites.items():
            if classification.test_name in test_names and classification.is_discovered.any():
                test_name = classification.test_name
                is_rejected = tests[test_name].p_value <= max_p_value
                is_confirmed = is_rejected and refit_by_test[test_name].mark_supported_sites(test_name, name)
                sites[name] = replace(
                    classification, is_discovered=classification.is_discovered & is_confirmed
                )
    return replace(analysis, tests=tests, sites=sites, masked_data=suspects.descriptions)


class _Refit:
    """The tests of `analysis`, repeated under `options` without the codons in `mask` (tip, site).

    `analyser` holds the original data. Every model that has no rate for each site gets at least
    `min_class_count` classes of synonymous rates.
    """

    def __init__(
        self,
        analyser: GeneAnalyser,
        analysis: GeneAnalysis,
        options: AnalysisOptions,
        mask: BoolArray,
        min_class_count: int = 1,
    ) -> None:
        self._original_analyser, self._analysis, self._options, self._mask = analyser, analysis, options, mask
        self._min_class_count = min_class_count
        # The order of the taxa must not matter, except that free ratios are named by that order.
        self._is_sorted = all(get_model(name).branch_partition != "per_branch" for name in analysis.fits)
        self._old_branches = (
            analyser.sorted_gene[1] if self._is_sorted else np.arange(analyser.tree.branch_count)
        )
        self._fits: dict[str, FitResult] = {}
        self._tests: dict[str, LikelihoodRatioTest] = {}
        self._site_q_values: dict[str, Float64Array] = {}
        self._supported_sites: dict[str, BoolArray] = {}

    @cached_property
    def _analyser(self) -> GeneAnalyser:
        """The gene without the masked codons."""
        original = self._original_analyser
        analyser = GeneAnalyser(mask_codons(original.alignment, self._mask), original.tree)
        return analyser.sorted_gene[0] if self._is_sorted else analyser

    def run_test(self, test_name: str) -> LikelihoodRatioTest:
        """Fit the models of the test `test_name` to the masked gene, and store and return the test."""
        model = get_model(test_name)
        self._tests[test_name] = (
            self._run_site_tests(model) if model.site_test else self._compare_models(test_name)
        )
        return self._tests[test_name]

    def is_better_than(self, simpler_refit: _Refit, test_name: str) -> bool:
        """Return whether the null of `test_name` needs the rate class that `simpler_refit` lacks.

        `simpler_refit` has one class of synonymous rates fewer. The class is needed if it raises the null's
        log-likelihood by more than `MIN_RATE_CLASS_GAIN`; never if `_adds_rate_classes` is False.
        """
        if not self._adds_rate_classes(get_model(test_name)):
            return False
        null_model = get_model(self._analysis.tests[test_name].null_name)
        gain = self._fit(null_model).log_likelihood - simpler_refit._fit(null_model).log_likelihood
        return gain > MIN_RATE_CLASS_GAIN

    def _adds_rate_classes(self, model: CodonModel) -> bool:
        """Return whether `model` has more rate classes here than in the original analysis."""
        class_count = self._options.synonymous_rate_classes or model.default_rate_class_count
        return not model.site_test and class_count < self._min_class_count

    def mark_supported_sites(self, test_name: str, report_name: str) -> BoolArray:
        """Return the mask (site,) of the sites that `report_name` supports, once `test_name` has been run.

        `report_name` names a site classification of that test's model. A site is supported if its refitted
        posterior exceeds `MIN_SITE_POSTERIOR` or, for FEL and MEME, its q-value is within the rejection
        level.
        """
        model = get_model(test_name)
        if model.site_test:
            return self._site_q_values[test_name] <= self._options.rejection_level
        if report_name not in self._supported_sites:
            sites = classify_sites(model.name, self._fits[model.name], self._make_fitter(model), self._tests)
            self._supported_sites |= {
                name: classification.posterior > MIN_SITE_POSTERIOR for name, classification in sites.items()
            }
        return self._supported_sites[report_name]

    def _make_fitter(self, model: CodonModel) -> ModelFitter:
        """Return a fitter for `model` on the masked gene, with this refit's neutral model."""
        options = self._options
        if self._adds_rate_classes(model):
            fits = {name: fit for name, fit in self._analysis.fits.items() if not get_model(name).site_test}
            parameter_names = {name for fit in fits.values() for name in fit.estimates}
            options = replace(
                options,
                models=tuple(fits),
                fixed={name: value for name, value in options.fixed.items() if name in parameter_names},
                start={},
                synonymous_rate_classes=self._min_class_count,
            )
        labels = self._analysis.foreground_labels
        sorted_labels = None if labels is None else labels[self._old_branches]
        return ModelFitter(self._analyser.get_fit_cache(options, model), options, None, sorted_labels)

    def _fit(self, model: CodonModel, null_fit: FitResult | None = None) -> FitResult:
        """Return the cached fit of `model` to the masked gene, started from its original estimates.

        If `null_fit`, the refit of its null, is given, the start takes its branch times, mutation parameters
        and synonymous rate classes from that.
        """
        if model.name not in self._fits:
            objective, summary = (
                self._make_fitter(model).build_objective(model),
                self._analysis.fits[model.name],
            )
            mixture, mutation_model = objective.coordinates.mixture, objective.patterns.mutation_model
            times = (
                3
                * summary.branch_ds[self._old_branches]
                / mutation_model.compute_substitution_rate(1.0, summary.estimates)
            )
            values = dict(summary.estimates)
            if null_fit:
                values |= mixture.neutral_model.select_values(null_fit.parameter_values)
                times = null_fit.branch_times
            elif not values.keys() >= set(mixture.neutral_model.rate_ratio_names):
                rate_values, times, _ = screen_rate_classes(objective, values, times)
                values |= rate_values
            fit = fit_from_starts(objective, [values], times, TOLERANCE)
            self._fits[model.name] = refit_rate_classes(fit)
        return self._fits[model.name]

    def _compare_models(self, test_name: str) -> LikelihoodRatioTest:
        """Fit both models of `test_name` to the masked gene, and return their likelihood-ratio test."""
        model, null_name = get_model(test_name), self._analysis.tests[test_name].null_name
        null_fit = self._fit(get_model(null_name))
        fit = self._fit(model, null_fit)

        def compare_fits() -> LikelihoodRatioTest:
            """Return the test of the present `fit` against the present `null_fit`."""
            test = compare_nested_fits(test_name, fit, null_name, null_fit)
            is_halved = model.null_model and model.null_model.is_conservative and test.degrees_of_freedom
            return replace(test, p_value=test.p_value / 2) if is_halved else test

        # The original optimum may have been that of the suspect data, and hide another.
        if compare_fits().p_value > self._options.rejection_level and (
            starts := self._list_declared_starts(model, null_name, null_fit)
        ):
            fit = select_better_fit(
                fit, fit_from_starts(fit.objective, starts, null_fit.branch_times, TOLERANCE)
            )
        if compare_fits().p_value <= self._options.rejection_level:
            null_fit = refit_from_alternative(null_fit, fit)
        self._fits |= {model.name: fit, null_name: null_fit}
        return compare_fits()

    def _list_declared_starts(
        self, model: CodonModel, null_name: str, null_fit: FitResult
    ) -> list[ParameterValues]:
        """Return the optimiser's initial values that `model` derives from `null_fit`, each by parameter name.

        `null_fit` is the fit of the model `null_name`. The list is empty unless that is
        `model.start_model_name`.
        """
        if model.start_model_name != null_name:
            return []
        context = InitializationContext(
            null_fit.parameter_values,
            null_fit.objective.patterns.compute_conserved_fraction,
            self._make_fitter(model).resolve_options(model),
        )
        neutral_values = null_fit.neutral_model.select_values(null_fit.parameter_values)
        return [{**neutral_values, **start} for start in model.make_starts(context)]

    def _run_site_tests(self, model: CodonModel) -> LikelihoodRatioTest:
        """Retest the sites that `model` (FEL or MEME) discovered, and return the combined test of the gene.

        Each of those sites gets the larger of its original and its repeated p-value. The new q-values are
        stored.
        """
        assert model.site_test is not None
        original = self._analysis.site_tests[model.name]
        is_discovered = original.q_value <= self._options.rejection_level
        repeated = run_site_tests(model.site_test, self._fit(model), is_discovered)
        p_values = np.where(
            is_discovered,
            np.maximum(original.positive_p_value, repeated.positive_p_value),
            original.positive_p_value,
        )
        self._site_q_values[model.name] = q_values = compute_q_values(
            np.where(np.isnan(original.q_value), np.nan, p_values)
        )
        return combine_site_tests(model.site_test, replace(repeated, q_value=q_values))
