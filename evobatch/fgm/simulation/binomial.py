"""Exact binomial sampling by inversion, arranged to minimise latency between successive generations.

With z standard normal, the draw is the floor of the continuous binomial quantile at Φ(z). That quantile
has a Cornish-Fisher series in 1/σ (Giles and Beentjes 2024). Its first terms determine the floor unless
an integer lies within their error bound; then further terms do, and finally the summed distribution
function. The sampler therefore needs neither approximation nor rejection.

Counts are floats throughout, because integer conversions would add latency.
"""

import math

import numpy as np

from evobatch.fgm.rng import RngState, draw_exponential, draw_normal
from evobatch.numerics.jit import jit_inline, jit_no_alloc
from evobatch.numerics.llvm_hints import mark_function_cold
from evobatch.numerics.simd import multiply_add

# The error bounds hold, with a margin of nearly two, from this variance up and for z² below this.
MIN_SERIES_VARIANCE = 8.0
MAX_SERIES_Z_SQUARED = 16.0
# Below this, six terms of the Taylor series give log(1 - p) to rounding error.
MAX_SERIES_PROBABILITY = 2e-3


@jit_inline
def draw_binomial(
    rng: RngState, trials: float, success_weight: float, failure_weight: float, is_trials_late: bool
) -> float:
    """Return a binomial variate: the number of successes, as a float.

    Parameters
    ----------
    rng
        Generator state.
    trials
        Number of trials.
    success_weight, failure_weight
        Unnormalised probabilities of the two outcomes.
    is_trials_late
        Whether `trials`, rather than the weights, is on the caller's critical path. It only reorders the
        arithmetic.
    """
    total_weight, weight_product = success_weight + failure_weight, success_weight * failure_weight
    inverse_total = 1.0 / total_weight
    if not trials * weight_product > MIN_SERIES_VARIANCE * total_weight * total_weight:
        return _draw_low_variance_binomial(
            rng, trials, success_weight * inverse_total, failure_weight * inverse_total
        )
    sqrt_trials, sqrt_product = math.sqrt(trials), math.sqrt(weight_product)
    if is_trials_late:
        return compute_binomial_quantile(
            draw_normal(rng),
            trials,
            success_weight * inverse_total,
            sqrt_product * inverse_total,
            sqrt_trials,
        )
    return compute_binomial_quantile(
        draw_normal(rng), trials, success_weight * inverse_total, sqrt_trials * inverse_total, sqrt_product
    )


@jit_inline
def compute_binomial_quantile(
    z: float, trials: float, p: float, early_factor: float, late_factor: float
) -> float:
    """Return the smallest k with P(X <= k) > Φ(`z`), for X ~ Binomial(`trials`, `p`).

    `early_factor` × `late_factor` is the standard deviation of X. `late_factor` is the one on the caller's
    critical path, and is used last.
    """
    z_squared, standard_deviation = z * z, early_factor * late_factor
    centre = multiply_add(
        p, trials + multiply_add(z_squared, -1 / 3, 1 / 3), multiply_add(z_squared, 1 / 6, 1 / 3)
    )
    estimate = multiply_add(late_factor, early_factor * z, centre)
    count: float = np.floor(estimate)
    distance_to_integer = 0.5 - abs(estimate - count - 0.5)
    # An estimate outside 0 to `trials` would need a z too large to pass this test.
    if (
        distance_to_integer * standard_deviation
        > multiply_add(z_squared, multiply_add(z_squared, 0.01, 0.06), 0.05)
        and z_squared < MAX_SERIES_Z_SQUARED
    ):
        return count
    return _refine_quantile(z, trials, p, standard_deviation, estimate)


@jit_no_alloc
def _refine_quantile(z: float, trials: float, p: float, standard_deviation: float, estimate: float) -> float:
    """Return the smallest k with P(X <= k) > Φ(`z`), for X ~ Binomial(`trials`, `p`).

    This is the slow path for when `estimate`, the continuous quantile from the first terms of the series, is
    too close to an integer. `standard_deviation` is that of X.
    """
    mark_function_cold()
    z_squared, pq = z * z, p * (1.0 - p)
    estimate += z * (14.0 * pq - 2.0 - (1.0 + 2.0 * pq) * z_squared) / (72.0 * standard_deviation)
    count: float = np.floor(estimate)
    distance_to_integer = 0.5 - abs(estimate - count - 0.5)
    error_bound = 0.05 + z_squared * (0.025 + 0.0125 * z_squared)
    if (
        distance_to_integer * standard_deviation * standard_deviation > error_bound
        and z_squared < MAX_SERIES_Z_SQUARED
        and 0.0 <= count <= trials
    ):
        return count
    # Work in the nearer tail, where the sum keeps its relative precision.
    count = min(max(count, 0.0), trials)
    tail_probability = 0.5 * math.erfc(abs(z) / math.sqrt(2.0))
    if z <= 0.0:
        return _invert_binomial_cdf(tail_probability, trials, p, count)
    return trials - _invert_binomial_cdf(tail_probability, trials, 1.0 - p, trials - count)


@jit_no_alloc
def _invert_binomial_cdf(probability: float, trials: float, p: float, initial_count: float) -> float:
    """Return the smallest k with P(X <= k) > `probability`, for X ~ Binomial(`trials`, `p`).

    The search starts at `initial_count`, an estimate of k between 0 and `trials`.
    """
    odds = p / (1.0 - p)
    log_coefficient = (
        math.lgamma(trials + 1.0)
        - math.lgamma(initial_count + 1.0)
        - math.lgamma(trials - initial_count + 1.0)
    )
    mass = math.exp(log_coefficient + initial_count * math.log(p) + (trials - initial_count) * math.log1p(-p))
    cumulative, term, k = 0.0, mass, initial_count
    while term > 1e-17 * cumulative:
        cumulative += term
        term *= k / ((trials - k + 1.0) * odds)
        k -= 1.0
    k = initial_count
    while k > 0.0 and cumulative - mass > probability:
        cumulative -= mass
        mass *= k / ((trials - k + 1.0) * odds)
        k -= 1.0
    while k < trials and cumulative <= probability:
        k += 1.0
        mass *= odds * (trials - k + 1.0) / k
        cumulative += mass
    return k


@jit_no_alloc
def _draw_low_variance_binomial(
    rng: RngState, trials: float, success_probability: float, failure_probability: float
) -> float:
    """Draw from `rng` the number of successes in `trials`, by the second waiting-time method.

    `success_probability` and `failure_probability` sum to 1. The method (Devroye 1986) counts the exponential
    waiting times that end before -log(1 - p), where p is the smaller probability.
    """
    mark_function_cold()
    p = min(success_probability, failure_probability)
    if p < MAX_SERIES_PROBABILITY:
        p_squared = p * p
        higher_terms = multiply_add(p_squared, multiply_add(p, 1 / 6, 1 / 5), multiply_add(p, 1 / 4, 1 / 3))
        time_limit = multiply_add(p_squared * p, higher_terms, multiply_add(p_squared, 1 / 2, p))
    else:
        time_limit = -math.log1p(-p)
    k, waiting_time = 0.0, draw_exponential(rng) * (1.0 / trials)
    while waiting_time < time_limit:  # after the last trial, the waiting time is infinite
        k += 1.0
        waiting_time = multiply_add(draw_exponential(rng), 1.0 / (trials - k), waiting_time)
    return trials - k if success_probability > failure_probability else k
