"""Wright-Fisher generations of selection and drift among a fixed set of alleles.

Only the lower triangle of a fitness matrix is read. With more than SIMD_WIDTH alleles, the matrix and the
counts must be padded to a multiple of SIMD_WIDTH, and the fitnesses in the padding must be finite.
"""

from evobatch.fgm.model import Matrix, Vector
from evobatch.fgm.rng import RngState
from evobatch.fgm.simulation.binomial import draw_binomial
from evobatch.fgm.simulation.multinomial import draw_multinomial
from evobatch.numerics.jit import jit_inline, jit_no_alloc
from evobatch.numerics.llvm_hints import allocate_stack_floats
from evobatch.numerics.simd import (
    SIMD_WIDTH,
    load_vector,
    make_zero_vector,
    multiply_add,
    store_vector,
    sum_vector,
)

# Outside this range of total weight, fitnesses must be rescaled, or products may underflow or overflow.
MIN_TOTAL_WEIGHT, MAX_TOTAL_WEIGHT = 1e-100, 1e100


@jit_inline
def _add_marginal_term(marginal: float, counts: Vector, fitness: Matrix, allele: int, partner: int) -> float:
    """Return `marginal` + w[allele, partner] × counts[partner], reading the lower triangle of `fitness`.

    `fitness` is the genotype fitness matrix w, with shape (alleles, alleles), and `counts` holds the copies
    of each allele. `allele` and `partner` index both, and `marginal` is the sum so far.
    """
    entry = fitness[max(allele, partner), min(allele, partner)]
    return float(multiply_add(entry, counts[partner], marginal))


@jit_inline
def _compute_block_marginal(
    counts: Vector, fitness: Matrix, block_start: int, block_size: int, offset: int
) -> float:
    """Return Σ_j w_ij·n_j for allele i = `block_start` + `offset`, over a block of two to four alleles j.

    The block is the `block_size` alleles from index `block_start`. n is `counts`, the copies of each allele,
    and w is the lower triangle of `fitness`, with shape (alleles, alleles). The count that is drawn last is
    added last, which shortens the dependency chain.
    """
    allele, marginal = block_start + offset, -0.0  # adding -0.0, unlike 0.0, is optimised away
    if block_size > 3:
        marginal = _add_marginal_term(marginal, counts, fitness, allele, block_start + 3)
    if block_size > 2:
        marginal = _add_marginal_term(marginal, counts, fitness, allele, block_start + 2)
    return _add_marginal_term(
        _add_marginal_term(marginal, counts, fitness, allele, block_start + 1),
        counts,
        fitness,
        allele,
        block_start,
    )


@jit_no_alloc
def compute_selection_weights(counts: Vector, fitness: Matrix, allele_count: int, weights: Vector) -> float:
    """Set `weights[i]` to n_i·Σ_j w_ij·n_j for the first `allele_count` alleles, and return the total.

    n is `counts`, the copies of each allele, and w is the lower triangle of the genotype matrix `fitness`, so
    the weights are proportional to the frequencies after selection. Every axis must be padded to a multiple
    of SIMD_WIDTH. The padding of `counts` and `weights` is set to zero.
    """
    padded_count = (allele_count + SIMD_WIDTH - 1) // SIMD_WIDTH * SIMD_WIDTH
    for padding_index in range(allele_count, padded_count):
        counts[padding_index] = 0.0
    for start in range(0, allele_count, SIMD_WIDTH):
        # An entry below the diagonal contributes to the allele of its row and to that of its column.
        row_a, row_b, row_c, row_d = (
            fitness[start],
            fitness[start + 1],
            fitness[start + 2],
            fitness[start + 3],
        )
        count_a, count_b = counts[start], counts[start + 1]
        count_c, count_d = counts[start + 2], counts[start + 3]
        sum_a = sum_b = sum_c = sum_d = make_zero_vector()
        for column in range(0, start, SIMD_WIDTH):
            column_counts, column_sums = load_vector(counts, column), load_vector(weights, column)
            entries_a, entries_b, entries_c, entries_d = (
                load_vector(row_a, column),
                load_vector(row_b, column),
                load_vector(row_c, column),
                load_vector(row_d, column),
            )
            sum_a, sum_b = (
                multiply_add(entries_a, column_counts, sum_a),
                multiply_add(entries_b, column_counts, sum_b),
            )
            sum_c, sum_d = (
                multiply_add(entries_c, column_counts, sum_c),
                multiply_add(entries_d, column_counts, sum_d),
            )
            column_sums = multiply_add(entries_a, count_a, multiply_add(entries_b, count_b, column_sums))
            store_vector(
                weights,
                column,
                multiply_add(entries_c, count_c, multiply_add(entries_d, count_d, column_sums)),
            )
        weights[start] = sum_vector(sum_a) + _compute_block_marginal(counts, fitness, start, SIMD_WIDTH, 0)
        weights[start + 1] = sum_vector(sum_b) + _compute_block_marginal(
            counts, fitness, start, SIMD_WIDTH, 1
        )
        weights[start + 2] = sum_vector(sum_c) + _compute_block_marginal(
            counts, fitness, start, SIMD_WIDTH, 2
        )
        weights[start + 3] = sum_vector(sum_d) + _compute_block_marginal(
            counts, fitness, start, SIMD_WIDTH, 3
        )
    for padding_index in range(allele_count, padded_count):
        weights[padding_index] = 0.0  # stale fitnesses of a lost allele may have overflowed here
    total_weight = make_zero_vector()
    for start in range(0, allele_count, SIMD_WIDTH):
        block_weights = load_vector(weights, start) * load_vector(counts, start)
        store_vector(weights, start, block_weights)
        total_weight = total_weight + block_weights
    return float(sum_vector(total_weight))


@jit_no_alloc
def _advance_generations_general(
    rng: RngState,
    counts: Vector,
    fitness: Matrix,
    allele_count: int,
    copy_count: float,
    scratch: Matrix,
    max_generations: int,
    count_history: Vector,
) -> int:
    """Run `advance_generations` for any `allele_count`, and return the number of generations simulated.

    Each of up to `max_generations` draws `copy_count` gene copies from `rng`. `counts` holds the copies of
    each allele and is updated in place, and `fitness` holds the genotype fitnesses in its lower triangle;
    both are padded to a multiple of SIMD_WIDTH. `scratch` is from `allocate_multinomial_scratch`.
    `count_history` receives `allele_count` counts per generation. The loop stops after a generation that
    loses an allele, and before one whose fitnesses need rescaling.
    """
    for generation in range(max_generations):
        total_weight = compute_selection_weights(counts, fitness, allele_count, scratch[0])
        if not MIN_TOTAL_WEIGHT < total_weight < MAX_TOTAL_WEIGHT:
            return generation
        draw_multinomial(rng, copy_count, total_weight, scratch, counts[:allele_count])
        has_lost_allele = False
        for i in range(allele_count):
            count_history[generation * allele_count + i] = counts[i]
            has_lost_allele |= counts[i] == 0.0
        if has_lost_allele:
            return generation + 1
    return max_generations


@jit_inline
def advance_generations_unrolled(
    rng: RngState,
    counts: Vector,
    fitness: Matrix,
    allele_count: int,
    copy_count: float,
    max_generations: int,
    count_history: Vector,
) -> int:
    """Run `advance_generations` for a compile-time constant `allele_count` of two to four.

    Each of up to `max_generations` draws `copy_count` gene copies from `rng`. `counts` holds the copies of
    each allele and is updated in place, and `fitness` holds the genotype fitnesses in its lower triangle.
    `count_history` receives `allele_count` counts per generation. The loops over alleles are unrolled, so the
    counts stay in CPU registers and no scratch is needed.

    Return the number of generations simulated. The loop stops after a generation that loses an allele, and
    before one whose fitnesses need rescaling.
    """
    local_counts, generations_run = allocate_stack_floats(), 0
    _copy_counts_unrolled(counts, local_counts, allele_count, 0)
    while generations_run < max_generations:
        weight_0 = local_counts[0] * _compute_block_marginal(local_counts, fitness, 0, allele_count, 0)
        weight_1 = local_counts[1] * _compute_block_marginal(local_counts, fitness, 0, allele_count, 1)
        weight_2 = (
            local_counts[2] * _compute_block_marginal(local_counts, fitness, 0, allele_count, 2)
            if allele_count > 2
            else -0.0
        )
        weight_3 = (
            local_counts[3] * _compute_block_marginal(local_counts, fitness, 0, allele_count, 3)
            if allele_count > 3
            else -0.0
        )
        if not MIN_TOTAL_WEIGHT < weight_0 + weight_1 + weight_2 + weight_3 < MAX_TOTAL_WEIGHT:
            break
        # A multinomial draw as a chain of binomials.
        remaining, has_lost_allele = copy_count, False
        if allele_count > 3:
            local_counts[3] = draw_binomial(rng, remaining, weight_3, weight_0 + weight_1 + weight_2, False)
            remaining, has_lost_allele = remaining - local_counts[3], local_counts[3] == 0.0
        if allele_count > 2:
            local_counts[2] = draw_binomial(rng, remaining, weight_2, weight_0 + weight_1, allele_count > 3)
            remaining, has_lost_allele = (
                remaining - local_counts[2],
                has_lost_allele or local_counts[2] == 0.0,
            )
        local_counts[1] = draw_binomial(rng, remaining, weight_1, weight_0, allele_count > 2)
        local_counts[0] = remaining - local_counts[1]
        _copy_counts_unrolled(local_counts, count_history, allele_count, generations_run * allele_count)
        generations_run += 1
        if has_lost_allele or local_counts[1] == 0.0 or local_counts[0] == 0.0:
            break
    _copy_counts_unrolled(local_counts, counts, allele_count, 0)
    return generations_run


@jit_inline
def _copy_counts_unrolled(source: Vector, target: Vector, count: int, start: int) -> None:
    """Copy `source[:count]` to `target[start : start + count]`, for a `count` of two to four."""
    target[start], target[start + 1] = source[0], source[1]
    if count > 2:
        target[start + 2] = source[2]
    if count > 3:
        target[start + 3] = source[3]


@jit_inline
def advance_generations(
    rng: RngState,
    counts: Vector,
    fitness: Matrix,
    allele_count: int,
    copy_count: float,
    scratch: Matrix,
    max_generations: int,
    count_history: Vector,
) -> int:
    """Simulate selection and multinomial sampling, without mutation, for up to `max_generations`.

    Parameters
    ----------
    rng
        Generator state.
    counts
        Copies of each allele, with shape (capacity,), updated in place. With more than four living alleles,
        the capacity must be at least `allele_count` rounded up to a multiple of SIMD_WIDTH.
    fitness
        Genotype fitnesses, in the lower triangle of a (capacity, capacity) matrix.
    allele_count
        Number of living alleles, which come first in `counts` and `fitness`.
    copy_count
        Number of gene copies to draw in each generation.
    scratch
        Array from `allocate_multinomial_scratch`.
    max_generations
        Limit on the number of generations.
    count_history
        Flat output: the counts after each generation, as consecutive rows of `allele_count` values.

    Returns
    -------
    int
        Number of generations simulated. The loop stops after a generation that loses an allele, and before
        one whose fitnesses need rescaling.
    """
    if allele_count == 2:
        return advance_generations_unrolled(
            rng, counts, fitness, 2, copy_count, max_generations, count_history
        )
    if allele_count == 3:
        return advance_generations_unrolled(
            rng, counts, fitness, 3, copy_count, max_generations, count_history
        )
    if allele_count == 4:
        return advance_generations_unrolled(
            rng, counts, fitness, 4, copy_count, max_generations, count_history
        )
    return _advance_generations_general(
        rng, counts, fitness, allele_count, copy_count, scratch, max_generations, count_history
    )
