"""The classification of a gene's sites under a fitted model, and which of them are discovered."""

from collections.abc import Mapping

import numpy as np

from evobatch.codon.engine.likelihood import MixtureLikelihood
from evobatch.codon.fitting.fit_result import FitResult
from evobatch.codon.fitting.fitter import ModelFitter
from evobatch.codon.fitting.site_posteriors import build_fitted_likelihood, compute_site_posteriors
from evobatch.codon.models.catalogue import get_model, get_model_tests
from evobatch.codon.records import (
    LikelihoodRatioTest,
    SiteClassification,
    SiteTestResult,
)
from evobatch.codon.significance import discover_sites
from evobatch.codon.site_support import mark_variable_columns


def get_fitted_likelihood(name: str, fit: FitResult, fitter: ModelFitter) -> MixtureLikelihood:
    """Return the likelihood of the model `name`, evaluated at `fit` on all of its change maps.

    `fitter` produced `fit`, and holds the already evaluated likelihood of each model that has change maps
    (masks of the branches on which the trait changed).
    """
    return fitter.map_sets[name].likelihood if name in fitter.map_sets else build_fitted_likelihood(fit)


def classify_sites(
    model_name: str,
    fit: FitResult,
    fitter: ModelFitter,
    tests: Mapping[str, LikelihoodRatioTest],
    site_test: SiteTestResult | None = None,
) -> dict[str, SiteClassification]:
    """Return the site classification of each site report of the model `model_name`, by report name.

    A site report is a set of site classes, and its classification holds each site's posterior probability of
    being in them and whether the site is discovered. `fit` is the model's, under the options of `fitter`.
    Sites are discovered only if they vary, and if the model's strictest test in `tests` (by test name)
    rejects. If `site_test`, the model's test of single sites, is given, its q-values decide instead, and the
    one entry, `model_name`, has NaN posteriors.
    """
    model, patterns = get_model(model_name), fit.objective.patterns
    options = fitter.resolve_options(model)
    if site_test:
        missing = np.full(patterns.site_count, np.nan)
        is_discovered = site_test.q_value <= options.rejection_level
        return {
            model_name: SiteClassification(
                model_name, missing, is_discovered, missing[:, None], missing, missing
            )
        }
    # A Bayes empirical Bayes grid would vary the parameters that the user has fixed.
    allows_grid = fit.objective.coordinates.mixture.fixed_values.keys() <= set(
        fit.neutral_model.parameter_names
    )
    reports = [report for report in model.list_site_reports(options) if allows_grid or not report.build_prior]
    if not reports:
        return {}
    is_variable = mark_variable_columns(patterns.base_sets[patterns.tip_codes])[patterns.site_pattern_indices]
    likelihood = get_fitted_likelihood(model_name, fit, fitter)
    test = [model_name, *(test_name for test_name in get_model_tests(model) if test_name in tests)][-1]
    is_rejected = test in tests and tests[test].p_value <= options.significance
    classifications = {}
    for report in reports:
        posterior, *other_fields = compute_site_posteriors(report, fit, likelihood, options)
        is_discovered = discover_sites(posterior * is_variable, options.false_discoveries) & is_rejected
        classifications[report.name] = SiteClassification(test, posterior, is_discovered, *other_fields)
    return classifications
