"""Slow, direct implementations of the supplement's algorithms, as references for the kernels."""

from collections import Counter
from itertools import combinations

import numpy as np
from scipy.stats import binom


def solve_kimura_equilibrium(fitness):
    """Return the frequencies and mean fitness for the matrix `fitness` by determinants; None if unstable."""
    n = len(fitness)
    minors = np.array([np.linalg.det(np.where(np.arange(n) == i, 1.0, fitness)) for i in range(n)])
    t = fitness[:-1, :-1] - fitness[:-1, -1:] - fitness[-1:, :-1] + fitness[-1, -1]
    if ((-1) ** (n - 1) * minors <= 0).any() or (np.linalg.eigvalsh(t) >= 0).any():
        return None
    return minors / minors.sum(), np.linalg.det(fitness) / minors.sum()


def find_best_stable_subset(fitness, max_size=None):
    """Return frequency by allele in the fittest stable subset of at most `max_size` alleles of `fitness`."""
    candidates = []
    for size in range(1, (max_size or len(fitness)) + 1):
        for subset in combinations(range(len(fitness)), size):
            if equilibrium := solve_kimura_equilibrium(fitness[np.ix_(subset, subset)]):
                candidates.append((equilibrium[1], dict(zip(subset, equilibrium[0], strict=True))))
    return max(candidates, key=lambda candidate: candidate[0])[1]


def compute_gaussian_fitness(phenotypes, width=1.0):
    """Return the Gaussian fitness of each pair of `phenotypes` (alleles, dimensions) at their midpoint."""
    midpoints = (phenotypes[:, None] + phenotypes[None]) / 2
    return np.exp(-(midpoints**2).sum(axis=-1) / (2 * width**2))


def analyse_walk(trajectories, generations, mutation_count=5):
    """Analyse the output of `simulate_allele_trajectories` by sections 1.3, 1.5 and 2.5 of the supplement.

    Return the walk's statistics by name, or None if no allele ends a walk of `mutation_count` mutations.
    """
    frequency = np.zeros((generations + 1, len(trajectories["allele_number"])))
    frequency[trajectories["trajectory_generation"], trajectories["trajectory_allele"]] = trajectories[
        "trajectory_frequency"
    ]
    phenotypes, lineage = trajectories["allele_phenotype"], [frequency[-1].argmax()]
    while lineage[0]:
        lineage.insert(0, trajectories["allele_parent"][lineage[0]])
    end_candidates = [allele for allele in lineage[mutation_count:] if frequency[:, allele].max() > 0.05]
    if not end_candidates:
        return None
    t5 = (frequency[:, end_candidates[0]] > 0.05).argmax()
    state_cache, states = {}, []
    for row in frequency[: t5 + 1]:
        common = tuple(np.flatnonzero(row >= 0.01))
        if common not in state_cache:
            state_cache[common] = sorted(
                common[i] for i in find_best_stable_subset(compute_gaussian_fitness(phenotypes[list(common)]))
            )
        states.append(state_cache[common])
    mean_phenotype = frequency[:t5] @ phenotypes
    mean_phenotype[:, 0] -= mean_phenotype[:, 0].clip(0, phenotypes[0, 0])
    return {
        "t5": t5,
        "overdominant": any(len(state) > 1 for state in states),
        "excluded": sum(len(state) > 2 for state in states) >= 50,
        "has_hidden_allele": any(set(state) - set(lineage) for state in states),
        "has_hidden_allele_in_polymorphism": any(set(s) - set(lineage) for s in states if len(s) > 1),
        "max_deviation": np.linalg.norm(mean_phenotype, axis=1).max(),
        "mutation_vector": np.diff(phenotypes[lineage[: mutation_count + 1]], axis=0),
        "state_allele": [
            a for t, state in enumerate(states) if not t or state != states[t - 1] for a in state
        ],
    }


def compute_exact_invasion_probability(resident, heterozygote, mutant, copy_count, target_copies):
    """Return the probability that one mutant among `copy_count` copies reaches `target_copies`.

    It solves the full Markov chain for the genotype fitnesses `resident`, `heterozygote` and `mutant`.
    """
    x = np.arange(1, target_copies) / copy_count
    mutant_marginal, resident_marginal = (
        x * mutant + (1 - x) * heterozygote,
        x * heterozygote + (1 - x) * resident,
    )
    next_frequency = x * mutant_marginal / (x * mutant_marginal + (1 - x) * resident_marginal)
    transitions = binom.pmf(np.arange(1, target_copies), copy_count, next_frequency[:, None])
    return np.linalg.solve(
        np.eye(target_copies - 1) - transitions, binom.sf(target_copies - 1, copy_count, next_frequency)
    )[0]


def enumerate_trajectories(fitness, invasion_probability, force_fixation):
    """Return (order, probability, states) for each trajectory, by section 2.1 without memoisation.

    `fitness` is indexed by pairs of bit masks, `invasion_probability` takes a state and a mutant allele, and
    `force_fixation` selects FA rather than PA.
    """
    full_allele = len(fitness) - 1

    def iter_trajectories(states, orders, probability):
        """Yield each completion of `states`, given its `probability` and the `orders` of seen alleles."""
        state = states[-1]
        if full_allele in state:
            yield orders[full_allele], probability, states
            return
        branches = []
        for parent, frequency in state.items():
            for mutation in range(full_allele.bit_length()):
                mutant = parent | 1 << mutation
                if mutant in orders:
                    continue
                alleles = [*state, mutant]
                equilibrium = find_best_stable_subset(fitness[np.ix_(alleles, alleles)], max_size=2)
                next_state = {alleles[i]: next_frequency for i, next_frequency in equilibrium.items()}
                if mutant in next_state and (weight := frequency * invasion_probability(state, mutant)):
                    order = {mutant: (*orders[parent], mutation)}
                    branches.append((weight, {mutant: 1.0} if force_fixation else next_state, order))
        total_weight = sum(branch[0] for branch in branches)
        for weight, next_state, order in branches:
            yield from iter_trajectories(
                [*states, next_state], orders | order, probability * weight / total_weight
            )

    return list(iter_trajectories([{0: 1.0}], {0: ()}, 1.0))


def sum_probabilities_by_order(trajectories):
    """Return the total probability of each order in the output of `enumerate_trajectories`."""
    weights = Counter()
    for order, probability, _ in trajectories:
        weights[order] += probability
    return weights
