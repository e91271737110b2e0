"""Reference order probabilities (Weinreich et al. 2006), by enumeration. Genotypes are bit masks."""

from itertools import permutations

import numpy as np


def compute_fixation_weight(resident_fitness, mutant_fitness, rule, population_size):
    """Return the unnormalised weight, under `rule`, of a step from `resident_fitness` to `mutant_fitness`."""
    ratio = mutant_fitness / resident_fitness
    if rule == "proportional":
        return ratio - 1
    if rule == "kimura":
        return (1 - np.exp(-2 * (ratio - 1))) / (1 - np.exp(-2 * population_size * (ratio - 1)))
    return 1.0


def compute_step_probabilities(fitness, genotype, rule, population_size, reversions):
    """Return the probability of each uphill step from `genotype`, as a dict by the resulting genotype."""
    neighbours = [genotype ^ 1 << locus for locus in range(len(fitness).bit_length() - 1)]
    fitter_mutants = [
        mutant
        for mutant in neighbours
        if fitness[mutant] > fitness[genotype] and (reversions or mutant > genotype)
    ]
    if rule == "greedy":
        fitter_mutants = [
            mutant
            for mutant in fitter_mutants
            if fitness[mutant] == max(fitness[competitor] for competitor in fitter_mutants)
        ]
    weights = {
        mutant: compute_fixation_weight(fitness[genotype], fitness[mutant], rule, population_size)
        for mutant in fitter_mutants
    }
    return {mutant: weight / sum(weights.values()) for mutant, weight in weights.items()}


def compute_unconditioned_probabilities(fitness, rule, population_size, reversions):
    """Return each order's probability on `fitness`, not conditioned on arrival, in lexicographic order."""
    probabilities = {}
    for order in permutations(range(len(fitness).bit_length() - 1)):
        genotype, probabilities[order] = 0, 1.0
        for locus in order:
            steps = compute_step_probabilities(fitness, genotype, rule, population_size, reversions)
            genotype |= 1 << locus
            probabilities[order] *= steps.get(genotype, 0.0)
    return probabilities
