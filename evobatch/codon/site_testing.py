"""The likelihood-ratio tests of single sites, FEL and MEME, and the gene's test that they imply."""

import numpy as np

from evobatch.codon.fitting.fit_result import FitResult
from evobatch.codon.fitting.site_rates import SiteRateFitter
from evobatch.codon.models.declaration import SiteTestSpec
from evobatch.codon.records import LikelihoodRatioTest, SiteTestResult
from evobatch.codon.significance import compute_mixture_p_values, compute_q_values
from evobatch.codon.site_support import mark_variable_columns
from evobatch.numerics.arrays import BoolArray, Float64Array


def run_site_tests(
    spec: SiteTestSpec, global_fit: FitResult, site_mask: BoolArray | None = None
) -> SiteTestResult:
    """Fit each site with and without dN/dS = 1, and compare the two.

    Parameters
    ----------
    spec
        The test, FEL or MEME: its parameters, null distribution, and whether it is two-sided.
    global_fit
        The fit of the whole gene, whose mutation rates, branch times and labels are used.
    site_mask
        Shape (site,): the sites to test. By default, all. The others are treated as invariant.

    Returns
    -------
    SiteTestResult
        The alternative's `estimates` by parameter name, and `statistic`, `p_value` and `q_value`, all of
        shape (site,). A site at which one codon fits every sequence has rates of zero, the p-value 1 and a
        NaN q-value.
    """
    patterns, fitter = global_fit.objective.patterns, SiteRateFitter(global_fit)
    is_fitted = mark_variable_columns(patterns.base_sets[patterns.tip_codes])
    if site_mask is not None:
        is_fitted &= np.isin(np.arange(len(is_fitted)), patterns.site_pattern_indices[site_mask])
    pattern_indices = np.flatnonzero(is_fitted)
    alternative = fitter.fit_constant_rates(pattern_indices)
    if "p_plus" in spec.parameter_names:
        has_replacement = ~np.isin(pattern_indices, patterns.synonymous_patterns.pattern_indices)
        episodic_fit = fitter.fit_episodic_rates(
            pattern_indices[has_replacement], alternative.select(has_replacement)
        )
        no_episodes = {"omega_minus": np.zeros(len(pattern_indices)), "p_plus": np.ones(len(pattern_indices))}
        alternative = alternative._replace(values=alternative.values | no_episodes).merge(
            has_replacement, episodic_fit
        )
    is_positive = alternative.values["beta"] > alternative.values["alpha"]
    is_tested, statistics = is_positive | spec.is_two_sided, np.zeros(len(pattern_indices))
    null_fit = fitter.fit_null(pattern_indices[is_tested], alternative.select(is_tested))
    statistics[is_tested] = np.maximum(
        2 * (alternative.log_likelihoods[is_tested] - null_fit.log_likelihoods), 0.0
    )

    def expand_to_sites(values: Float64Array, invariant_value: float) -> Float64Array:
        """Return `values` (fitted pattern,) by site, with `invariant_value` at the unfitted sites.

        A pattern is a distinct alignment column; `values` is in the order of `pattern_indices`.
        """
        pattern_values = np.full(len(is_fitted), invariant_value)
        pattern_values[pattern_indices] = values
        return pattern_values[patterns.site_pattern_indices]

    p_values = compute_mixture_p_values(statistics, spec.chi_squared_weights)
    one_sided_p_values = expand_to_sites(np.where(is_positive, p_values, 1.0), np.nan)
    return SiteTestResult(
        estimates={name: expand_to_sites(values, 0.0) for name, values in alternative.values.items()},
        statistic=expand_to_sites(statistics, 0.0),
        p_value=expand_to_sites(p_values, 1.0),
        q_value=compute_q_values(one_sided_p_values),
    )


def combine_site_tests(spec: SiteTestSpec, result: SiteTestResult) -> LikelihoodRatioTest:
    """Return the gene's test for any site with dN/dS above one, from the `result` of the site test `spec`.

    Its p-value is Simes's: the smallest q-value of a site.
    """
    statistic = result.statistic[result.estimates["beta"] > result.estimates["alpha"]].max(initial=0.0)
    p_value = np.fmin.reduce(result.q_value, initial=1.0)
    return LikelihoodRatioTest("", float(statistic), len(spec.chi_squared_weights) - 1, float(p_value))
