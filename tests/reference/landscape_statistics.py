"""Reference landscape statistics, by enumeration. `fitness` is a dict by genotype, a tuple of alleles."""

from collections import Counter
from itertools import combinations, pairwise, permutations

import numpy as np

from tests.reference.haploid_orders import compute_fixation_weight


def find_differing_loci(first, second):
    """Return the indices of the loci at which the genotypes `first` and `second` differ."""
    return [locus for locus in range(len(first)) if first[locus] != second[locus]]


def compute_step_probabilities(fitness, genotype, rule):
    """Return the probability under `rule` of each uphill step from `genotype`, as a dict by neighbour."""
    neighbours = [mutant for mutant in fitness if len(find_differing_loci(genotype, mutant)) == 1]
    fitter_mutants = [mutant for mutant in neighbours if fitness[mutant] > fitness[genotype]]
    if rule == "greedy":
        fitter_mutants = [
            mutant for mutant in fitter_mutants if fitness[mutant] == max(map(fitness.get, fitter_mutants))
        ]
    weights = {
        mutant: compute_fixation_weight(fitness[genotype], fitness[mutant], rule, 20)
        for mutant in fitter_mutants
    }
    return {mutant: weight / sum(weights.values()) for mutant, weight in weights.items()}


def enumerate_uphill_paths(fitness, start, rule):
    """Return (genotypes, probability) for every uphill path from `start`, including incomplete walks."""
    steps_by_genotype = {
        genotype: compute_step_probabilities(fitness, genotype, rule) for genotype in fitness
    }
    paths = [((start,), 1.0)]
    for path, probability in paths:
        paths += [
            ((*path, neighbour), probability * step_probability)
            for neighbour, step_probability in steps_by_genotype[path[-1]].items()
        ]
    return paths


def compute_end_probabilities(fitness, start, rule):
    """Return the probability that a walk from `start` under `rule` ends at each genotype, as a Counter."""
    local_maxima = [
        genotype for genotype in fitness if not compute_step_probabilities(fitness, genotype, rule)
    ]
    end_probabilities = Counter()
    for path, probability in enumerate_uphill_paths(fitness, start, rule):
        end_probabilities[path[-1]] += probability * (path[-1] in local_maxima)
    return end_probabilities


def count_undecided_orders(fitness, ancestor, target):
    """Count the orders from `ancestor` to `target` that have an unknown genotype and otherwise rise."""
    count = 0
    for order in permutations(find_differing_loci(ancestor, target)):
        path = [
            tuple(target[locus] if locus in order[:step] else ancestor[locus] for locus in range(len(target)))
            for step in range(len(order) + 1)
        ]
        known_values = [fitness[genotype] for genotype in path if genotype in fitness]
        count += len(known_values) < len(path) and all(low < high for low, high in pairwise(known_values))
    return count


def compute_epistasis_statistics(fitness, ancestor):
    """Return the statistics of `measure_epistasis` for `fitness`, with effects relative to `ancestor`."""
    type_counts, effects = Counter(), []
    for background, double_mutant in combinations(fitness, 2):
        if len(loci := find_differing_loci(background, double_mutant)) != 2:
            continue
        single_mutants = [
            (*background[:locus], double_mutant[locus], *background[locus + 1 :]) for locus in loci
        ]
        # Each square is visited twice, once for each diagonal.
        if all(mutant in fitness for mutant in single_mutants):
            effect_pairs = [
                (fitness[a] - fitness[background], fitness[double_mutant] - fitness[b])
                for a, b in (single_mutants, single_mutants[::-1])
            ]
            sign_changes = sum(before * after < 0 for before, after in effect_pairs)
            type_counts[
                "no"
                if np.isclose(*effect_pairs[0])
                else ("magnitude", "sign", "reciprocal_sign")[sign_changes]
            ] += 1
            effects += effect_pairs
    if not effects:
        return {"square_count": 0}
    alleles = {
        (locus, genotype[locus]) for genotype in fitness for locus in find_differing_loci(genotype, ancestor)
    }
    design = np.array(
        [[1.0, *(genotype[locus] == allele for locus, allele in alleles)] for genotype in fitness]
    )
    values, effects = np.array(list(fitness.values())), np.array(effects)
    coefficients, _, rank, _ = np.linalg.lstsq(design, values)
    statistics = {
        "square_count": type_counts.total() // 2,
        "gamma": effects.prod(axis=1).mean() / np.square(effects).mean(),
        **{
            f"{epistasis_type}_epistasis": type_counts[epistasis_type] / type_counts.total()
            for epistasis_type in ("no", "magnitude", "sign", "reciprocal_sign")
        },
    }
    if rank == design.shape[1]:
        statistics["roughness_to_slope"] = (values - design @ coefficients).std() / np.abs(
            coefficients[1:]
        ).mean()
    return statistics


def is_strict_peak(fitness, genotype):
    """Return whether `genotype` is fitter than every measured genotype one mutation away."""
    return all(
        fitness[genotype] > value
        for neighbour, value in fitness.items()
        if sum(first != second for first, second in zip(genotype, neighbour, strict=True)) == 1
    )
