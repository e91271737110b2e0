"""Significance decisions: χ² tests, q-values and the discovery of sites."""

import math
from collections.abc import Sequence

import numpy as np
import scipy
from numpy.typing import ArrayLike
from scipy.special import chdtrc

from evobatch.codon.records import LikelihoodRatioTest
from evobatch.numerics.arrays import BoolArray, Float64Array


def run_likelihood_ratio_test(
    null_name: str,
    log_likelihood_gain: float,
    degrees_of_freedom: int,
    chi_squared_weights: Sequence[float] = (),
) -> LikelihoodRatioTest:
    """Return the χ² test of twice `log_likelihood_gain` over the model `null_name`, on `degrees_of_freedom`.

    `log_likelihood_gain` is the alternative's log-likelihood minus the null's, and counts as zero if
    negative. With no degrees of freedom, the p-value is 1. If `chi_squared_weights` is given, the null
    distribution is instead a mixture in which entry k is the weight of χ² with k degrees of freedom.
    """
    statistic = max(2 * log_likelihood_gain, 0.0)
    if chi_squared_weights:
        p_value = float(compute_mixture_p_values(np.array(statistic), chi_squared_weights))
        return LikelihoodRatioTest(null_name, statistic, len(chi_squared_weights) - 1, p_value)
    # Two sequences have one branch, so that free ratios add nothing to M0.
    return LikelihoodRatioTest(
        null_name,
        statistic,
        degrees_of_freedom,
        float(chdtrc(degrees_of_freedom, statistic)) if degrees_of_freedom else 1.0,
    )


def compute_mixture_p_values(statistics: Float64Array, chi_squared_weights: Sequence[float]) -> Float64Array:
    """Return the probability of exceeding each of `statistics` under a mixture of χ² distributions.

    `statistics` holds likelihood-ratio statistics, in any shape, which the result shares.
    `chi_squared_weights[k]` is the weight of k degrees of freedom. As in HyPhy, a statistic of zero gets one
    minus the weight of zero degrees of freedom.
    """
    degrees_of_freedom = np.arange(1, len(chi_squared_weights))
    return np.asarray(chdtrc(degrees_of_freedom, statistics[..., None]) @ chi_squared_weights[1:])


def compute_q_values(p_values: Float64Array) -> Float64Array:
    """Return the Benjamini-Hochberg adjustment of `p_values` (test,). NaNs are excluded, and stay NaN."""
    q_values, is_tested = p_values.copy(), ~np.isnan(p_values)
    q_values[is_tested] = scipy.stats.false_discovery_control(p_values[is_tested])
    return q_values


def select_by_false_discoveries(posterior: Float64Array, max_false_discoveries: float) -> BoolArray:
    """Return a mask of the largest set of sites with at most `max_false_discoveries` expected errors.

    `posterior` is each site's probability of being a true discovery; it and the mask have shape (site,). This
    is equation 22 in the supplement of Jones et al. 2020: sites with equal posteriors are selected or
    rejected together.
    """
    error_probabilities = np.sort(1 - posterior)
    expected_false_counts = np.cumsum(error_probabilities)[
        np.searchsorted(error_probabilities, error_probabilities, side="right") - 1
    ]
    return 1 - posterior <= error_probabilities[expected_false_counts <= max_false_discoveries].max(
        initial=-1.0
    )


def discover_sites(posterior: Float64Array, max_false_discoveries: float) -> BoolArray:
    """Return a mask (site,) of the top sites, with at most `max_false_discoveries` expected errors.

    `posterior` (site,) is each site's probability of being a true discovery, and must also exceed 0.5.
    """
    return select_by_false_discoveries(posterior, max_false_discoveries) & (posterior > 0.5)


def compute_p_value_floor(simulation_counts: ArrayLike) -> Float64Array:
    """Return the smallest p-value that each of `simulation_counts` can give; NaN for a count of 0 or NaN."""
    counts = np.asarray(simulation_counts, dtype=float)
    return np.where(counts > 0, 1 / (counts + 1), np.nan)


def format_p_value(p_value: float, simulation_count: float = 0) -> str:
    """Return `p_value` as text such as "p = 0.012", or as a bound if it underflowed.

    The smallest p-value that `simulation_count` simulations can give is a bound too, such as "p ≤ 0.001".
    """
    if math.isclose(p_value, compute_p_value_floor(simulation_count), rel_tol=1e-6):
        return f"p ≤ {p_value:.2g}"
    return "p < 1e-300" if p_value < 1e-300 else f"p = {p_value:.2g}"
