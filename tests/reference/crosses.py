"""Crosses by listing every gamete of every parent. A gamete is a tuple with 0 or 1 for each mutation."""

from collections import Counter
from itertools import product

import numpy as np


def list_gametes(individuals):
    """Return the probability of each gamete of `individuals`, the probabilities of pairs of gametes."""
    gametes = Counter()
    for (first, second), probability in individuals.items():
        for gamete in product(*zip(first, second, strict=True)):
            gametes[gamete] += probability / 2 ** len(first)
    return gametes


def mate(mothers, fathers, ploidy):
    """Return the probabilities of the offspring. A haploid is written as two copies of its one gamete."""
    zygotes = {
        (egg, sperm): egg_probability * sperm_probability
        for egg, egg_probability in list_gametes(mothers).items()
        for sperm, sperm_probability in list_gametes(fathers).items()
    }
    if ploidy == 2:
        return zygotes
    return {(spore, spore): probability for spore, probability in list_gametes(zygotes).items()}


def compute_cross_fitness(first_vectors, second_vectors, ancestor, fitness, ploidy, dominance):
    """Return the mean of `fitness`, a function of the phenotype, by cross."""
    vectors = np.concatenate([first_vectors, second_vectors])
    first = (1,) * len(first_vectors) + (0,) * len(second_vectors)
    second = tuple(1 - allele for allele in first)
    crosses = {"parent1": {(first, first): 1.0}, "parent2": {(second, second): 1.0}}
    crosses["f1"] = mate(crosses["parent1"], crosses["parent2"], ploidy)
    for name, partner in (("f2", "f1"), ("backcross1", "parent1"), ("backcross2", "parent2")):
        crosses[name] = mate(crosses["f1"], crosses[partner], ploidy)
    effects = np.array([0, dominance, 1])
    return {
        name: sum(
            probability * fitness(ancestor + effects[np.add(*gametes).astype(int)] @ vectors)
            for gametes, probability in individuals.items()
        )
        for name, individuals in crosses.items()
    }
