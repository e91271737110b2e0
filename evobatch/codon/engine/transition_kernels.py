"""Compiled kernels for the uniformisation series P = Σ_n Poisson(n; μ t) Bⁿ, and for its derivatives.

B = I + Q/μ is the jump matrix of a rate matrix Q whose largest exit rate is μ. The kernels store the powers
of A = Bᵀ. A codon has at most nine neighbours by a single change, so a product with A is a sparse one.
`state_count` includes the padding states, and is a multiple of BLOCK_WIDTH.
"""

import math
from typing import Any

from evobatch.codon.engine.blas import multiply_matrices
from evobatch.numerics.arrays import Float64Array, IntArray
from evobatch.numerics.jit import jit_vectorised
from evobatch.numerics.simd import BLOCK_WIDTH, load_block, multiply_add, store_vector, sum_vector

# With more entries than this in a row of A, a dense product is faster than a sparse one.
MAX_SPARSE_ENTRIES = 20


@jit_vectorised
def _multiply_sparse(neighbours: IntArray, entries: Any, matrix: Any, beta: int, output: Any) -> None:
    """Set `output` to `beta * output + S @ matrix`, where `beta` is 0 (overwrite) or 1 (accumulate).

    Row i of the sparse S has the values `entries[i]` in the columns `neighbours[i]`; both have shape
    (state_count, entry_count). `matrix` and `output` have shape (state_count, state_count).
    """
    for row in range(len(neighbours)):
        for block in range(matrix.shape[1] // BLOCK_WIDTH):
            column = block * BLOCK_WIDTH
            total = load_block(matrix, (neighbours[row, 0], column)) * entries[row, 0]
            for entry in range(1, neighbours.shape[1]):
                total = multiply_add(
                    entries[row, entry], load_block(matrix, (neighbours[row, entry], column)), total
                )
            store_vector(output, (row, column), total + load_block(output, (row, column)) if beta else total)


@jit_vectorised
def compute_poisson_weights(
    expected_jumps: Float64Array, term_bounds: IntArray, min_weight: float, weights: Float64Array
) -> None:
    """Fill `weights` (time_count, term_count) with the Poisson probabilities of each component's terms.

    `expected_jumps` (component_count, time_count) holds the means μ t; a negative one gives zeros. Component
    k has the terms from `term_bounds[k]` to before `term_bounds[k + 1]`, for 0, 1, 2, ... jumps. A
    probability below `min_weight` becomes zero.
    """
    for component in range(len(expected_jumps)):
        for time_index in range(len(weights)):
            mean = expected_jumps[component, time_index]
            weight, first_term = math.exp(-mean) if mean >= 0 else 0.0, term_bounds[component]
            for jump_count in range(term_bounds[component + 1] - first_term):
                weights[time_index, first_term + jump_count] = weight if weight > min_weight else 0.0
                weight *= mean / (jump_count + 1)


@jit_vectorised
def compute_powers(
    rate_matrices: Float64Array,
    jump_rates: Float64Array,
    term_bounds: IntArray,
    neighbours: IntArray,
    constants: Any,
    entries: Any,
    powers: Any,
    diagonals: Float64Array,
) -> None:
    """Compute the powers 0, 1, 2, ... of each component's transposed jump matrix A.

    Parameters
    ----------
    rate_matrices : (component_count, unpadded_state_count, unpadded_state_count) array
        The rate matrices Q.
    jump_rates : (component_count,) array
        Their largest exit rates μ.
    term_bounds : (component_count + 1,) array
        The first index of each component in `powers`, and then their length. Each has at least two terms.
    neighbours : (state_count, entry_count) array
        For each state, distinct states that include itself and all that it exchanges with.
    constants : (3,) array
        Zero, one and the floor that is added to each probability, in the dtype of `powers`.
    entries : (state_count, entry_count) array
        Scratch memory in that dtype.
    powers : (term_count, state_count, state_count) array
        Output.
    diagonals : (term_count, state_count) array
        Output: the diagonal with which each column of a power would sum to exactly one.
    """
    state_count, unpadded_count = len(neighbours), rate_matrices.shape[1]
    for component in range(len(rate_matrices)):
        first_term, inverse_rate = term_bounds[component], 1 / jump_rates[component]
        identity, jump_matrix = powers[first_term], powers[first_term + 1]
        for row in range(state_count):
            for column in range(state_count):
                identity[row, column] = jump_matrix[row, column] = constants[2]
            identity[row, row] = jump_matrix[row, row] = 1.0
            for entry in range(neighbours.shape[1]):
                column = neighbours[row, entry]
                if max(row, column) < unpadded_count:
                    probability = rate_matrices[component, column, row] * inverse_rate + (row == column)
                    jump_matrix[row, column] = max(probability, 0.0) + constants[2]
                entries[row, entry] = jump_matrix[row, column]
        for term in range(first_term + 2, term_bounds[component + 1]):
            if neighbours.shape[1] > MAX_SPARSE_ENTRIES:
                multiply_matrices(jump_matrix, 0, powers[term - 1], 0, 0, powers[term], constants)
            else:
                _multiply_sparse(neighbours, entries, powers[term - 1], 0, powers[term])
    for term in range(len(powers)):
        for column in range(state_count):
            diagonals[term, column] = 1.0 + powers[term, column, column]
        for row in range(state_count):
            for column in range(state_count):
                diagonals[term, column] -= powers[term, row, column]


@jit_vectorised
def backpropagate_powers(
    term_bounds: IntArray,
    neighbours: IntArray,
    constants: Any,
    entries: Any,
    powers: Any,
    power_gradients: Any,
    jump_gradients: Any,
) -> None:
    """Convert the derivatives in the powers of each transposed jump matrix A to those in A itself.

    Parameters
    ----------
    term_bounds : (component_count + 1,) array
        The first index of each component in `powers`, and then their length.
    neighbours : (state_count, entry_count) array
        For each state, distinct states that include itself and all that it exchanges with.
    constants : (3,) array
        Zero, one and the probability floor, in the dtype of `powers`.
    entries : (state_count, entry_count) array
        Scratch memory in that dtype.
    powers, power_gradients : (term_count, state_count, state_count) arrays
        The output of `compute_powers`, and the derivatives in it, which are overwritten.
    jump_gradients : (component_count, state_count, state_count) array
        Zero on entry, and the output. Only the entries that `neighbours` lists are complete.
    """
    state_count, entry_count = neighbours.shape
    for component in range(len(jump_gradients)):
        first_term, output = term_bounds[component], jump_gradients[component]
        jump_matrix = powers[first_term + 1]
        for row in range(state_count):
            for entry in range(entry_count):
                entries[row, entry] = jump_matrix[neighbours[row, entry], row]
        for term in range(term_bounds[component + 1] - 1, first_term + 1, -1):
            gradient, lower_power = power_gradients[term], powers[term - 1]
            if entry_count > MAX_SPARSE_ENTRIES:
                multiply_matrices(gradient, 0, lower_power, 1, 1, output, constants)
                multiply_matrices(jump_matrix, 1, gradient, 0, 1, power_gradients[term - 1], constants)
                continue
            for row in range(state_count):
                for entry in range(entry_count):
                    neighbour = neighbours[row, entry]
                    total = load_block(gradient, (row, 0)) * load_block(lower_power, (neighbour, 0))
                    for block in range(1, state_count // BLOCK_WIDTH):
                        total = multiply_add(
                            load_block(gradient, (row, block * BLOCK_WIDTH)),
                            load_block(lower_power, (neighbour, block * BLOCK_WIDTH)),
                            total,
                        )
                    output[row, neighbour] += sum_vector(total)
            _multiply_sparse(neighbours, entries, gradient, 1, power_gradients[term - 1])
        for row in range(state_count):
            for entry in range(entry_count):
                neighbour = neighbours[row, entry]
                output[row, neighbour] += power_gradients[first_term + 1, row, neighbour]
