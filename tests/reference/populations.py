"""Wright-Fisher populations on a measured landscape, individual by individual and locus by locus."""

from collections import Counter

import numpy as np


def simulate_population(
    fitness, allele_counts, target, size, rate, has_reversions, max_generations, generator
):
    """Return the last commonest genotype and generation, and the commonest history of that genotype.

    `fitness` has the fitness by genotype, a tuple of alleles. A history lists the loci in order of mutation.
    """
    individuals = [((0,) * len(allele_counts), ())] * size
    for generation in range(1, max_generations + 1):  # noqa: B007
        mutations = np.argwhere(generator.random((size, len(allele_counts))) < rate)
        for index, locus in generator.permutation(mutations).tolist():
            genotype, history = individuals[index]
            allele = (genotype[locus] + generator.integers(1, allele_counts[locus])) % allele_counts[locus]
            mutant = (*genotype[:locus], int(allele), *genotype[locus + 1 :])
            if mutant in fitness and (allele or has_reversions):
                individuals[index] = mutant, (*history, locus)
        weights = np.cumsum([fitness[genotype] for genotype, _ in individuals])
        individuals = [
            individuals[parent] for parent in weights.searchsorted(generator.random(size) * weights[-1])
        ]
        if 2 * sum(genotype == target for genotype, _ in individuals) > size:
            break
    top = Counter(genotype for genotype, _ in individuals).most_common(1)[0][0]
    return (
        top,
        generation,
        Counter(history for genotype, history in individuals if genotype == top).most_common(1)[0][0],
    )
