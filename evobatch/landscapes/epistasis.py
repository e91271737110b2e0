"""Measures of epistasis: the departure of a landscape from additivity, on the scale of its values."""

import math

import numpy as np
from scipy.sparse import csr_array
from scipy.sparse.linalg import lsqr

from evobatch.landscapes.genotypes import AlleleCodes
from evobatch.landscapes.neighbour_graph import NeighbourGraph
from evobatch.numerics.arrays import Float64Array
from evobatch.numerics.jit import jit_kernel

EPISTASIS_TYPES = ("no_epistasis", "magnitude_epistasis", "sign_epistasis", "reciprocal_sign_epistasis")
# A difference between effects below this fraction of the fitness values is rounding error.
RELATIVE_TOLERANCE = 1e-11


def measure_epistasis(graph: NeighbourGraph, design: csr_array, values: Float64Array) -> dict[str, float]:
    """Measure epistasis over all squares: a background, two single mutants and their double mutant.

    Parameters
    ----------
    graph : NeighbourGraph
        The neighbour graph of the measured genotypes.
    design : csr_array, shape (genotypes, 1 + derived alleles)
        The design matrix of the additive model: an intercept, and an indicator of each derived allele.
    values : ndarray, shape (genotypes,)
        Fitness, on the scale of the table.

    Returns
    -------
    dict
        `square_count`; the fractions of squares `no_epistasis`, `magnitude_epistasis`, `sign_epistasis` and
        `reciprocal_sign_epistasis`; `gamma` (Ferretti et al. 2016); and `roughness_to_slope`. All but the
        count are NaN if there is no square, and the last two also if fitness is constant.
    """
    square_count, additive_count, sign_count, reciprocal_count, product_sum, square_sum = (
        _accumulate_square_statistics(graph, values)
    )
    counts = (
        additive_count,
        square_count - additive_count - sign_count,
        sign_count - reciprocal_count,
        reciprocal_count,
    )
    return {
        "square_count": square_count,
        **{
            epistasis_type: count / square_count if square_count else math.nan
            for epistasis_type, count in zip(EPISTASIS_TYPES, counts, strict=True)
        },
        "gamma": 2 * product_sum / square_sum if square_sum else math.nan,
        "roughness_to_slope": _compute_roughness_to_slope(design, values) if square_count else math.nan,
    }


def build_additive_design(codes: AlleleCodes) -> csr_array:
    """Return the sparse design matrix of the additive model for the allele `codes`.

    `codes` has shape (genotypes, loci). The result has a row per genotype, an intercept column, and an
    indicator column per measured derived allele.
    """
    rows, loci = np.nonzero(codes)
    locus_offsets = np.cumsum(np.append(0, codes.max(axis=0)), dtype=np.int32)
    columns = locus_offsets[loci] + codes[rows, loci]
    del loci
    columns = np.cumsum(np.bincount(columns) > 0, dtype=np.int32)[columns]
    row_offsets = np.searchsorted(rows, np.arange(len(codes) + 1))
    columns = np.insert(columns, row_offsets[:-1], 0)
    return csr_array(
        (np.ones(len(columns)), columns, (row_offsets + np.arange(len(row_offsets))).astype(np.int32))
    )


def _compute_roughness_to_slope(design: csr_array, values: Float64Array) -> float:
    """Fit `values` on `design`; return the RMS residual over the mean absolute effect (Aita et al. 2001).

    `values` is fitness, shape (genotypes,), and `design` has a row per genotype, with an intercept and then
    an indicator of each derived allele. If the effects are negligible, the result is infinity, or NaN if the
    residual is 0 too.
    """
    centred = values - values.mean()
    effects = lsqr(design, centred, atol=1e-13, btol=1e-13, conlim=0, iter_lim=10_000)[0]
    roughness, slope = np.sqrt(np.square(centred - design @ effects).mean()), np.abs(effects[1:]).mean()
    if slope > RELATIVE_TOLERANCE * roughness:
        return float(roughness / slope)
    return math.inf if roughness else math.nan


@jit_kernel
def _accumulate_square_statistics(
    graph: NeighbourGraph, values: Float64Array
) -> tuple[int, int, int, int, float, float]:
    """Sum over the squares of `graph`: any two alleles at any two loci, on any background.

    `values` is fitness, shape (genotypes,). With the values f00, f10, f01 and f11 of a square, mutation A has
    the effects a = f10 - f00 and a' = f11 - f01, and mutation B has b = f01 - f00 and b' = f11 - f10.

    Returns the number of squares; the numbers that are additive (a = a'), in which at least one effect
    changes sign, and in which both do; and, for γ, Σ (a a' + b b') and Σ (a² + a'² + b² + b'²).
    """
    members, alleles, offsets, bounds, clique_loci = graph
    square_count = additive_count = sign_count = reciprocal_count = 0
    product_sum = square_sum = 0.0
    for background in range(len(values)):
        clique_end, fitness_00 = offsets[background + 1], values[background]
        for clique in range(offsets[background], clique_end - 1):
            for neighbour in members[bounds[clique, 0] : bounds[clique, 1]]:
                if neighbour <= background:
                    continue
                parallel_clique, parallel_end, fitness_10 = (
                    offsets[neighbour],
                    offsets[neighbour + 1],
                    values[neighbour],
                )
                effect_a = fitness_10 - fitness_00
                for second_clique in range(clique + 1, clique_end):
                    while (
                        parallel_clique < parallel_end - 1
                        and clique_loci[parallel_clique] < clique_loci[second_clique]
                    ):
                        parallel_clique += 1
                    if clique_loci[parallel_clique] != clique_loci[second_clique]:
                        continue
                    # Merge the two cliques by descending allele, down to the background's allele.
                    single_index, double_index = bounds[second_clique, 1] - 1, bounds[parallel_clique, 1] - 1
                    while members[single_index] > background and members[double_index] > neighbour:
                        if alleles[single_index] != alleles[double_index]:
                            is_single_higher = alleles[single_index] > alleles[double_index]
                            single_index, double_index = (
                                single_index - is_single_higher,
                                double_index - (not is_single_higher),
                            )
                            continue
                        fitness_01, fitness_11 = values[members[single_index]], values[members[double_index]]
                        effect_a_on_b, effect_b, effect_b_on_a = (
                            fitness_11 - fitness_01,
                            fitness_01 - fitness_00,
                            fitness_11 - fitness_10,
                        )
                        scale = abs(fitness_00) + abs(fitness_10) + abs(fitness_01) + abs(fitness_11)
                        is_epistatic = abs(effect_a_on_b - effect_a) > RELATIVE_TOLERANCE * scale
                        a_changes_sign, b_changes_sign = (
                            effect_a * effect_a_on_b < 0.0,
                            effect_b * effect_b_on_a < 0.0,
                        )
                        square_count, additive_count = square_count + 1, additive_count + (not is_epistatic)
                        sign_count += is_epistatic & (a_changes_sign | b_changes_sign)
                        reciprocal_count += is_epistatic & a_changes_sign & b_changes_sign
                        product_sum += effect_a * effect_a_on_b + effect_b * effect_b_on_a
                        square_sum += (effect_a**2 + effect_a_on_b**2) + (effect_b**2 + effect_b_on_a**2)
                        single_index, double_index = single_index - 1, double_index - 1
    return square_count, additive_count, sign_count, reciprocal_count, product_sum, square_sum
