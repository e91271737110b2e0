"""The fitness of hybrids between two evolved alleles, with free recombination between their mutations."""

import math

import numpy as np
from numpy.typing import NDArray

from evobatch.fgm.model import GeometricModel, Matrix, compute_pair_log_fitness
from evobatch.fgm.rng import draw_uniform, seed_stream, split_key_words
from evobatch.numerics.arrays import IntArray
from evobatch.numerics.jit import jit_alloc, jit_inline
from evobatch.numerics.seeds import compute_stream_key

# By cross: the probability that each of an offspring's two gametes has a mutation of the first parent.
# It has a mutation of the second parent with the complementary probability.
GAMETE_PROBABILITIES = {
    "parent1": (1.0, 1.0),
    "parent2": (0.0, 0.0),
    "f1": (1.0, 0.0),
    "f2": (0.5, 0.5),
    "backcross1": (1.0, 0.5),
    "backcross2": (0.5, 0.0),
}
CROSSES = tuple(GAMETE_PROBABILITIES)
# A cross with more possible genotypes than this is estimated from a sample of offspring.
MAX_ENUMERATED_GENOTYPES, SAMPLED_OFFSPRING = 3**10, 20_000


def compute_hybrid_fitness(
    model: GeometricModel, first_vectors: Matrix, second_vectors: Matrix, key: int, pair: int
) -> Matrix:
    """Compute the mean fitness of each of `CROSSES` between two pure lines, in the final environment.

    The crosses are, in order, parent1, parent2, f1, f2, backcross1 and backcross2.

    Parameters
    ----------
    model
        The model in which both lines evolved from its ancestor.
    first_vectors, second_vectors
        Phenotypic effects of each line's mutations, with shape (mutations, dimensions).
    key, pair
        Key of the random streams, from `compute_stream_key`, and the number of the pair of lines.

    Returns
    -------
    ndarray of shape (3, crosses)
        The offspring's mean fitness, its standard error (0 if every genotype was enumerated), and their mean
        log fitness.
    """
    vectors = np.concatenate([first_vectors, second_vectors])
    key_words = split_key_words(compute_stream_key(key, "crosses"))
    is_first = np.arange(len(vectors)) < len(first_vectors)
    results = np.empty((3, len(CROSSES)))
    for index, gametes in enumerate(GAMETE_PROBABILITIES.values()):
        first, second = (np.where(is_first, probability, 1.0 - probability) for probability in gametes)
        if model.ploidy == 1:  # a haploid is a meiotic product of the diploid with these gametes
            copy_probabilities = [1.0 - (first + second) / 2, 0.0 * first, (first + second) / 2]
        else:
            copy_probabilities = [
                (1 - first) * (1 - second),
                first + second - 2 * first * second,
                first * second,
            ]
        probabilities = np.column_stack(copy_probabilities)
        is_exact = math.prod(np.count_nonzero(probabilities, axis=1).tolist()) <= MAX_ENUMERATED_GENOTYPES
        sample_size = 0 if is_exact else SAMPLED_OFFSPRING
        mean, mean_square, mean_log = _average_offspring(
            model, vectors, probabilities, sample_size, key_words, pair
        )
        variance = 0.0 if is_exact else max(mean_square - mean * mean, 0.0) / (sample_size - 1)
        results[:, index] = mean, math.sqrt(variance), mean_log
    return results


@jit_alloc
def _average_offspring(
    model: GeometricModel,
    vectors: Matrix,
    probabilities: Matrix,
    sample_size: int,
    key: NDArray[np.uint64],
    pair: int,
) -> tuple[float, float, float]:
    """Return the offspring's mean fitness, mean squared fitness and mean log fitness under `model`.

    `vectors` (mutations, dimensions) holds the mutations' phenotypic effects. An offspring has 0, 1 or 2
    copies of each, independently, with `probabilities` (mutations, 3). If `sample_size` is 0, all genotypes
    are enumerated. Otherwise that many are drawn, from the random stream of `key` (4,) and `pair`, the number
    of the pair of parents.
    """
    locus_count, rng = len(vectors), np.empty(4, np.uint64)
    seed_stream(rng, key, pair, 0)
    # Row i has the phenotype and the probability of the genotype at the loci before i.
    phenotypes, weights = np.zeros((locus_count + 1, model.dimensions)), np.empty(locus_count + 1)
    phenotypes[0, 0], weights[0] = model.initial_distance, 1.0 / max(sample_size, 1)
    copies, first_changed_locus, genotype_count = np.zeros(locus_count, np.int64), 0, 0
    total = square_total = log_total = 0.0
    while first_changed_locus >= 0:
        for locus in range(first_changed_locus, locus_count):
            if sample_size:
                uniform = draw_uniform(rng)
                copies[locus] = (uniform >= probabilities[locus, 0]) + (
                    uniform >= 1 - probabilities[locus, 2]
                )
            while probabilities[locus, copies[locus]] == 0.0:
                copies[locus] += 1
            weights[locus + 1] = weights[locus] * (
                1.0 if sample_size else probabilities[locus, copies[locus]]
            )
            effect = model.dominance if copies[locus] == 1 else 0.5 * copies[locus]
            for axis in range(model.dimensions):
                phenotypes[locus + 1, axis] = phenotypes[locus, axis] + effect * vectors[locus, axis]
        phenotype = phenotypes[locus_count]
        log_fitness = compute_pair_log_fitness(model, phenotype, phenotype, phenotype, model.generations)
        log_fitness *= model.ploidy / 2  # a haploid's pair has twice its log fitness
        fitness, weight = math.exp(log_fitness), weights[locus_count]
        total, square_total = total + weight * fitness, square_total + weight * fitness * fitness
        log_total, genotype_count = log_total + weight * log_fitness, genotype_count + 1
        if sample_size:
            first_changed_locus = 0 if genotype_count < sample_size else -1
            continue
        first_changed_locus = _advance_genotype(copies, probabilities)
    return total, square_total, log_total


@jit_inline
def _advance_genotype(copies: IntArray, probabilities: Matrix) -> int:
    """Advance `copies` to the next possible genotype in lexicographic order, in place.

    `copies` (loci,) holds 0 to 2 mutant copies per locus, and `probabilities` (loci, 3) those counts'
    probabilities. Return the index of the locus that was incremented, or -1 after the last genotype. Later
    loci are reset to 0, even if that count is impossible.
    """
    for locus in range(len(copies) - 1, -1, -1):
        for count in range(copies[locus] + 1, 3):
            if probabilities[locus, count] > 0.0:
                copies[locus] = count
                return locus
        copies[locus] = 0
    return -1
