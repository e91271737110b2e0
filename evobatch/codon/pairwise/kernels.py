"""The log-likelihood of two sequences, from a Chebyshev series of the sparse rate matrix.

The series is that of `engine.chebyshev`, in the polynomials T_k of the jump matrix A = I + Q/μ. A codon has
at most nine neighbours, so a term costs a sixth of a dense product. Every pair has its own Q and needs few
entries of exp(tQ), which makes this faster than the transition matrices that the branches of a tree share.
"""

import math

import numpy as np

from evobatch.codon.engine.chebyshev import compute_series_weights, count_max_terms, fill_series_weights
from evobatch.numerics.arrays import Float64Array, IntArray
from evobatch.numerics.jit import jit_alloc, jit_no_alloc, jit_vectorised
from evobatch.numerics.simd import SIMD_WIDTH, load_vector, make_zero_vector, multiply_add, store_vector

NEIGHBOUR_COUNT = 9
# The recurrence runs on this many columns at a time, so that its two matrices stay in the first-level cache.
BLOCK_WIDTH = 32
# The series ends at a weight that is this fraction of the weight of three jumps.
SERIES_TOLERANCE = 1e-6
MIN_PROBABILITY = 1e-300


@jit_no_alloc
def _advance_recurrence(
    neighbours: IntArray, weights: Float64Array, current: Float64Array, previous: Float64Array
) -> None:
    """Overwrite `previous`, a block of T_(k-1), with T_(k+1) = 2 A T_k - T_(k-1), where `current` is T_k.

    Both have shape (codon, BLOCK_WIDTH). `weights` (codon, 10) holds each row of 2 A: its entries in the
    columns `neighbours` (codon, 9), and then its diagonal.
    """
    for row in range(len(neighbours)):
        # Scalars stay in registers, whereas array elements would be loaded again after each store.
        n0, n1, n2 = neighbours[row, 0], neighbours[row, 1], neighbours[row, 2]
        n3, n4, n5 = neighbours[row, 3], neighbours[row, 4], neighbours[row, 5]
        n6, n7, n8 = neighbours[row, 6], neighbours[row, 7], neighbours[row, 8]
        w0, w1, w2, w3 = weights[row, 0], weights[row, 1], weights[row, 2], weights[row, 3]
        w4, w5, w6, w7 = weights[row, 4], weights[row, 5], weights[row, 6], weights[row, 7]
        w8, diagonal = weights[row, 8], weights[row, 9]
        for column in range(0, BLOCK_WIDTH, SIMD_WIDTH):
            first = load_vector(previous, (row, column)) * -1.0
            second = load_vector(current, (row, column)) * diagonal
            first = multiply_add(w0, load_vector(current, (n0, column)), first)
            second = multiply_add(w1, load_vector(current, (n1, column)), second)
            first = multiply_add(w2, load_vector(current, (n2, column)), first)
            second = multiply_add(w3, load_vector(current, (n3, column)), second)
            first = multiply_add(w4, load_vector(current, (n4, column)), first)
            second = multiply_add(w5, load_vector(current, (n5, column)), second)
            first = multiply_add(w6, load_vector(current, (n6, column)), first)
            second = multiply_add(w7, load_vector(current, (n7, column)), second)
            first = multiply_add(w8, load_vector(current, (n8, column)), first)
            store_vector(previous, (row, column), first + second)


@jit_vectorised
def _compute_polynomial_entries(
    neighbours: IntArray,
    weights: Float64Array,
    patterns: IntArray,
    workspace: Float64Array,
    entries: Float64Array,
) -> None:
    """Write the entries of each T_k(A) at `patterns` into `entries` (term, pattern).

    `patterns` (pattern, 2) holds a row and a column, sorted by column. `neighbours` and `weights` define 2 A
    as in `_advance_recurrence`. `workspace` (2, 64, BLOCK_WIDTH) is overwritten.
    """
    codon_count, start = len(neighbours), 0
    for offset in range(0, codon_count, BLOCK_WIDTH):
        stop = start
        while stop < len(patterns) and patterns[stop, 1] < offset + BLOCK_WIDTH:
            stop += 1
        for row in range(codon_count):
            for column in range(0, BLOCK_WIDTH, SIMD_WIDTH):
                store_vector(workspace, (0, row, column), make_zero_vector())
                store_vector(workspace, (1, row, column), make_zero_vector())
            for slot in range(NEIGHBOUR_COUNT + 1):
                column = (neighbours[row, slot] if slot < NEIGHBOUR_COUNT else row) - offset
                if 0 <= column < BLOCK_WIDTH:
                    workspace[1, row, column] += weights[row, slot] / 2
            if 0 <= row - offset < BLOCK_WIDTH:
                workspace[0, row, row - offset] = 1.0
        for order in range(len(entries)):
            block = workspace[order & 1]
            if order > 1:
                _advance_recurrence(neighbours, weights, workspace[1 - (order & 1)], block)
            for index in range(start, stop):
                entries[order, index] = block[patterns[index, 0], patterns[index, 1] - offset]
        start = stop


@jit_vectorised
def _fill_rates(
    unit_rates: Float64Array,
    mutation_types: IntArray,
    frequencies: Float64Array,
    kappa: float,
    omega: float,
    rates: Float64Array,
) -> float:
    """Write Q, with one substitution per unit time, into `rates`, and return its largest exit rate.

    `rates` (codon, 10) gets each codon's rates to its neighbours, and then its diagonal. The other arguments
    are those of `compute_pair_log_likelihoods`, for one pair and one point.
    """
    mean_rate, max_rate = 0.0, 0.0
    for row in range(len(rates)):
        exit_rate = 0.0
        for slot in range(NEIGHBOUR_COUNT):
            mutation_type = mutation_types[row, slot]
            factor = (kappa if mutation_type & 1 else 1.0) * (1.0 if mutation_type & 2 else omega)
            rates[row, slot] = unit_rates[row, slot] * factor
            exit_rate += rates[row, slot]
        rates[row, NEIGHBOUR_COUNT] = -exit_rate
        mean_rate, max_rate = mean_rate + frequencies[row] * exit_rate, max(max_rate, exit_rate)
    scale = 1 / mean_rate
    for row in range(len(rates)):
        for slot in range(NEIGHBOUR_COUNT + 1):
            rates[row, slot] *= scale
    return max_rate * scale


@jit_vectorised
def _sum_series(entries: Float64Array, coefficients: Float64Array, probabilities: Float64Array) -> None:
    """Write `coefficients` (term,) @ `entries` (term, pattern) into `probabilities` (pattern,)."""
    for index in range(len(probabilities)):
        probabilities[index] = 0.0
    for order in range(len(coefficients)):
        coefficient = coefficients[order]
        for index in range(len(probabilities)):
            probabilities[index] += coefficient * entries[order, index]
    for index in range(len(probabilities)):
        probabilities[index] = max(probabilities[index], MIN_PROBABILITY)


@jit_vectorised
def _sum_log_ratios(counts: Float64Array, numerators: Float64Array, denominators: Float64Array) -> float:
    """Return Σ `counts` × log(`numerators` / `denominators`), all (pattern,), for ratios close to one."""
    total = 0.0
    for index in range(len(counts)):
        # The logarithm is 2 artanh of this, whose series is vectorised.
        contrast = (numerators[index] - denominators[index]) / (numerators[index] + denominators[index])
        square = contrast * contrast
        total += counts[index] * contrast * (2 + square * (2 / 3 + square * 0.4))
    return total


@jit_alloc
def compute_pair_log_likelihoods(
    neighbours: IntArray,
    mutation_types: IntArray,
    unit_rates: Float64Array,
    frequencies: Float64Array,
    pattern_offsets: IntArray,
    patterns: IntArray,
    counts: Float64Array,
    pair_indices: IntArray,
    points: Float64Array,
    workspace: Float64Array,
) -> Float64Array:
    """Return Σ count × log P(t)[row, column] over the patterns of each pair, with shape (row, point).

    Parameters
    ----------
    neighbours, mutation_types : (codon, 9) arrays
        The codons one change away, and the type of each change: 2 × is synonymous + is a transition.
    unit_rates : (pair, codon, 9) array
        The rates to those neighbours at kappa = omega = 1; zero where the change gives a stop codon.
    frequencies : (pair, codon) array
        The stationary distributions.
    pattern_offsets : (pair + 1,) array
        The range of each pair's rows in `patterns` and `counts`.
    patterns, counts : (pattern, 2) and (pattern,) arrays
        The distinct pairs of aligned codons, sorted by the second within a pair, and their numbers of sites.
    pair_indices : (row,) array
        The pairs to evaluate.
    points : (row, point, 3) array
        The distance t in substitutions per codon, kappa and omega. The points of a row must be within 1% of
        each other, as in a finite difference. Those that differ only in t share their polynomials.
    workspace : (2, 64, BLOCK_WIDTH) array
        Overwritten.
    """
    log_likelihoods = np.empty(points.shape[:2])
    weights = np.empty((len(neighbours), NEIGHBOUR_COUNT + 1))
    for row in range(len(pair_indices)):
        pair = pair_indices[row]
        start, stop = pattern_offsets[pair], pattern_offsets[pair + 1]
        # All points have the same jump_rate and terms, so that the truncation error is smooth among them.
        jump_rate = 1.02 * _fill_rates(
            unit_rates[pair], mutation_types, frequencies[pair], points[row, 0, 1], points[row, 0, 2], weights
        )
        coefficients = np.empty(count_max_terms(jump_rate * points[row, 0, 0], SERIES_TOLERANCE))
        term_count = compute_series_weights(jump_rate * points[row, 0, 0], SERIES_TOLERANCE, coefficients)
        entries = np.empty((term_count, stop - start))
        probabilities, first_value = np.empty((points.shape[1], stop - start)), 0.0
        for point in range(points.shape[1]):
            log_likelihoods[row, point] = np.inf
        for point in range(points.shape[1]):
            if log_likelihoods[row, point] < np.inf:
                continue
            kappa, omega = points[row, point, 1], points[row, point, 2]
            _fill_rates(unit_rates[pair], mutation_types, frequencies[pair], kappa, omega, weights)
            for codon in range(len(weights)):
                for slot in range(NEIGHBOUR_COUNT + 1):
                    weights[codon, slot] *= 2 / jump_rate
                weights[codon, NEIGHBOUR_COUNT] += 2.0
            _compute_polynomial_entries(neighbours, weights, patterns[start:stop], workspace, entries)
            for other in range(point, points.shape[1]):
                if points[row, other, 1] == kappa and points[row, other, 2] == omega:
                    fill_series_weights(jump_rate * points[row, other, 0], term_count, coefficients)
                    _sum_series(entries, coefficients[:term_count], probabilities[other])
                    log_likelihoods[row, other] = _sum_log_ratios(
                        counts[start:stop], probabilities[other], probabilities[0]
                    )
        for index in range(stop - start):
            first_value += counts[start + index] * math.log(probabilities[0, index])
        for point in range(points.shape[1]):
            log_likelihoods[row, point] += first_value
    return log_likelihoods
