"""The weights of the Chebyshev series of a transition matrix.

With B = I + Q/μ and z = μ t, exp(t Q) = exp(-z) (I_0(z) + 2 Σ_k I_k(z) T_k(B)), where I_k is a modified
Bessel function and T_k a Chebyshev polynomial. μ is at least the largest exit rate, so z counts jumps.
"""

import math

from evobatch.numerics.arrays import Float64Array
from evobatch.numerics.jit import jit_no_alloc

# A branch is shortened to this many expected jumps, far beyond saturation, so that the cost is bounded.
MAX_EXPECTED_JUMPS = 1e6


@jit_no_alloc
def count_max_terms(expected_jumps: float, tolerance: float) -> int:
    """Return a number of terms that suffices for the Chebyshev series of a transition matrix.

    `expected_jumps` is the largest exit rate times the branch time, and `tolerance` is the relative accuracy.
    """
    return int(
        6
        - math.log(tolerance)
        + math.sqrt(-3 * min(expected_jumps, MAX_EXPECTED_JUMPS) * math.log(tolerance))
    )


@jit_no_alloc
def fill_series_weights(expected_jumps: float, term_count: int, weights: Float64Array) -> None:
    """Write the first `term_count` weights of the series into the 1-D `weights`, scaled to sum to one.

    `expected_jumps` is the largest exit rate times the branch time. The method is Miller's backward
    recurrence.
    """
    expected_jumps, ratio, total = min(expected_jumps, MAX_EXPECTED_JUMPS), 0.0, 1.0
    for index in range(term_count - 1, 0, -1):
        ratio = expected_jumps / (2 * index + expected_jumps * ratio)
        weights[index] = ratio
    weights[0], weights[1] = 1.0, 2 * weights[1]
    for index in range(1, term_count):
        weights[index] *= weights[index - 1]
        total += weights[index]
    scale = 1 / total
    for index in range(term_count):
        weights[index] *= scale


@jit_no_alloc
def compute_series_weights(expected_jumps: float, tolerance: float, weights: Float64Array) -> int:
    """Write the weights of the series into the 1-D `weights`, and return how many of them matter.

    `expected_jumps` is the largest exit rate times the branch time, and `weights` needs `count_max_terms`
    entries. The series ends below `tolerance` times the weight of the third term, because two codons can be
    three jumps apart.
    """
    max_term_count = count_max_terms(expected_jumps, tolerance)
    fill_series_weights(expected_jumps, max_term_count, weights)
    term_count, total = 4, weights[0] + weights[1] + weights[2] + weights[3]
    while term_count < max_term_count and weights[term_count] > tolerance * weights[3]:
        term_count, total = term_count + 1, total + weights[term_count]
    for index in range(term_count):
        weights[index] /= total
    return term_count
