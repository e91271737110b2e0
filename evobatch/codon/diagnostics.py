"""Warnings about the reliability and completeness of a gene's analysis."""

from collections.abc import Collection, Iterator, Mapping

from evobatch.codon.fitting.coordinates import MAX_BRANCH_TIME
from evobatch.codon.fitting.fit_result import FitResult
from evobatch.codon.models.analysis_plan import AnalysisOptions, AnalysisPlan
from evobatch.codon.models.catalogue import get_model, get_model_tests
from evobatch.codon.models.pgbsm import PGBSM
from evobatch.codon.records import ChangeMapSummary, GeneAnalysis, LikelihoodRatioTest, SiteClassification

# The sequences contradict the trait if the probability of a change on a branch is below the first
# given the trait, and above the second given the sequences too.
IMPROBABLE_PRIOR, FAVOURED_POSTERIOR = 0.05, 0.5
IMPROBABLE_HISTORY = (
    "The sequences favour an improbable history of the trait: sites shifted on a branch where it "
    "probably did not change (see branches.csv). Something else may be the cause."
)


def diagnose_fits(
    fits: Mapping[str, FitResult],
    tests: Mapping[str, LikelihoodRatioTest],
    map_summaries: Mapping[str, ChangeMapSummary],
    significance: float = AnalysisOptions.significance,
) -> Iterator[str]:
    """Yield warnings on failed convergence, saturated branches, and estimates that qualify a finding.

    `fits` and `map_summaries` (the probabilities of the trait's histories under each PG-BSM) are keyed by
    model name, and `tests` by test name. A finding is a test with a p-value of at most `significance`.
    """
    yield from (
        f"The fit of {name} did not converge." for name, fit in fits.items() if not fit.optimum.has_converged
    )
    if saturated_models := [
        name for name, fit in fits.items() if fit.branch_times.max() > 0.99 * MAX_BRANCH_TIME
    ]:
        yield f"A branch is saturated under {', '.join(saturated_models)}, so its length is arbitrary."
    for name, fit in fits.items():
        if name in tests and tests[name].p_value <= significance:
            yield from filter(None, [get_model(name).diagnose_estimates(fit.parameter_values)])
    if (
        PGBSM.name in tests
        and tests[PGBSM.name].p_value <= significance
        and _is_history_improbable(map_summaries[PGBSM.name])
    ):
        yield IMPROBABLE_HISTORY


def select_warnings(analysis: GeneAnalysis, rejected_tests: Collection[str]) -> list[str]:
    """Return `analysis.warnings`, with those on estimates or the trait's history only for `rejected_tests`.

    A study decides which tests reject after the fit, from calibrated p-values and q-values. `rejected_tests`
    holds the names of those tests.
    """
    conditional_warnings = {
        name: get_model(name).diagnose_estimates(fit.estimates) for name, fit in analysis.fits.items()
    }
    warnings = [
        warning
        for warning in analysis.warnings
        if warning not in (*conditional_warnings.values(), IMPROBABLE_HISTORY)
    ]
    warnings += dict.fromkeys(
        warning for name, warning in conditional_warnings.items() if warning and name in rejected_tests
    )
    if PGBSM.name in rejected_tests and analysis.map_summary and _is_history_improbable(analysis.map_summary):
        warnings.append(IMPROBABLE_HISTORY)
    return warnings


def _is_history_improbable(map_summary: ChangeMapSummary) -> bool:
    """Return whether the sequences favour a change that the trait makes improbable in `map_summary`.

    It is False for a fit with a single change map, such as one fixed by branch labels.
    """
    is_contradicted = (map_summary.branch_prior < IMPROBABLE_PRIOR) & (
        map_summary.branch_posterior > FAVOURED_POSTERIOR
    )
    return len(map_summary.prior) > 1 and bool(is_contradicted.any())


def describe_omitted_results(
    plan: AnalysisPlan,
    fits: Mapping[str, FitResult],
    sites: Mapping[str, SiteClassification],
    options: AnalysisOptions,
) -> Iterator[str]:
    """Yield a warning for each test or Bayes empirical Bayes report in `plan` that `options` rule out.

    `fits` (by model name) and `sites` (by report name) hold the results that were computed.
    """
    for model in plan.models:
        for name, test in get_model_tests(model).items():
            if (
                test.null_model
                and test.null_model.is_auto_included
                and name not in plan.null_by_test
                and options.fixed
            ):
                yield (
                    f"{model.name} is not tested: with what is fixed, "
                    f"{test.null_model.name} is not nested in it."
                )
        if options.site_posteriors and any(
            report.build_prior and report.name not in sites for report in model.list_site_reports(options)
        ):
            reason = (
                "its grid would move what is fixed"
                if fits[model.name].objective.coordinates.mixture.fixed_parameters
                else "it has too many labels"
            )
            yield f"{model.name} has no Bayes empirical Bayes, only naive site posteriors: {reason}."
