"""Exact multinomial sampling among many alleles, most of which are rare.

Common alleles are drawn by a chain of conditional binomials. Each remaining copy is then assigned to a
rare allele by guide-table inversion, which costs far less than one binomial per rare allele.
"""

import math

import numpy as np

from evobatch.fgm.model import Matrix, Vector
from evobatch.fgm.rng import RngState, draw_uniform
from evobatch.fgm.simulation.binomial import draw_binomial
from evobatch.numerics.jit import jit_inline
from evobatch.numerics.simd import SIMD_WIDTH, allocate_aligned_zeros

RARE_COPY_THRESHOLD = 9.0  # an allele with a lower expected count is rare
MAX_BINOMIAL_ONLY_ALLELES = 8  # with this many alleles or fewer, all are drawn by binomials
GUIDE_CELLS_PER_ALLELE = 4  # in the guide table, which gives the start of the linear search


def allocate_multinomial_scratch(max_alleles: int) -> Matrix:
    """Return the aligned scratch array of `draw_multinomial`, with shape (4, 4 × (`max_alleles` + 1))."""
    return allocate_aligned_zeros(4, max(GUIDE_CELLS_PER_ALLELE, SIMD_WIDTH) * (max_alleles + 1))


@jit_inline
def draw_multinomial(
    rng: RngState, copy_count: float, total_weight: float, scratch: Matrix, counts: Vector
) -> None:
    """Fill `counts`, of shape (alleles,), with a multinomial sample of `copy_count` copies from `rng`.

    `scratch` is from `allocate_multinomial_scratch`. The alleles' weights are in its first row, and sum to
    `total_weight`. Its other rows are overwritten.
    """
    weights, cumulative_weights = scratch[0], scratch[1]
    allele_indices, guide_table = scratch[2].view(np.int64), scratch[3].view(np.int64)
    allele_count, min_common_weight = (
        len(counts),
        RARE_COPY_THRESHOLD * total_weight / copy_count if len(counts) > MAX_BINOMIAL_ONLY_ALLELES else 0.0,
    )
    # Rare alleles are listed from the front and common ones from the back, with one unused slot between.
    rare_count, common_start = 0, allele_count + 1
    for i in range(allele_count):
        allele_indices[rare_count] = allele_indices[common_start - 1] = i  # write both: branchless
        is_rare = weights[i] < min_common_weight
        rare_count, common_start, counts[i] = rare_count + is_rare, common_start - 1 + is_rare, 0.0
    running_weight = 0.0
    for position in range(rare_count):
        cumulative_weights[position] = running_weight
        running_weight += weights[allele_indices[position]]
    rare_weight = running_weight
    for position in range(allele_count, rare_count, -1):
        cumulative_weights[position] = running_weight
        running_weight += weights[allele_indices[position]]
    remaining = copy_count
    for position in range(rare_count + 1, allele_count + 1):
        allele = allele_indices[position]
        remaining_weight = cumulative_weights[position]
        counts[allele] = (
            draw_binomial(rng, remaining, weights[allele], remaining_weight, True)
            if remaining_weight
            else remaining
        )
        remaining -= counts[allele]
    if remaining == 0.0:
        return

    cell_count = GUIDE_CELLS_PER_ALLELE * rare_count
    for cell in range(cell_count + 2):
        guide_table[cell] = 0
    for position in range(1, rare_count):
        cumulative_weights[position] = cumulative_weights[position] / rare_weight * cell_count
        guide_table[int(cumulative_weights[position]) + 1] = position
    cumulative_weights[rare_count], start = math.inf, 0
    for cell in range(cell_count + 1):
        guide_table[cell] = start = max(start, guide_table[cell])
    for _ in range(int(remaining)):
        point = draw_uniform(rng) * cell_count
        rare_index = guide_table[int(point)]
        # One branchless step is nearly always enough.
        rare_index += cumulative_weights[rare_index + 1] <= point
        while cumulative_weights[rare_index + 1] <= point:
            rare_index += 1
        counts[allele_indices[rare_index]] += 1.0
