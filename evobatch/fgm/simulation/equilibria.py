"""Stable equilibria of selection at one diploid locus (Kimura 1956)."""

import math

import numpy as np

from evobatch.fgm.model import Matrix, Vector, compute_square
from evobatch.numerics.arrays import IntArray
from evobatch.numerics.jit import jit_alloc, jit_inline, jit_no_alloc

# Curvature below this fraction of the fitnesses is rounding error.
CURVATURE_TOLERANCE = 1e-15
_EXCLUDED, _UNDECIDED, _INCLUDED = range(3)


@jit_inline
def solve_pair_equilibrium(
    first_homozygote: float, heterozygote: float, second_homozygote: float
) -> tuple[float, float]:
    """Maximise mean fitness for two alleles, given the fitnesses of their three genotypes.

    Those fitnesses are `first_homozygote`, `heterozygote` and `second_homozygote`.

    Returns
    -------
    frequency : float
        Frequency of the first allele at the maximum. It is 0 or 1 unless `heterozygote` is the fittest.
    mean_fitness : float
        Mean fitness at that frequency.
    """
    if heterozygote > max(first_homozygote, second_homozygote):
        frequency = (heterozygote - second_homozygote) / (
            (heterozygote - first_homozygote) + (heterozygote - second_homozygote)
        )
        return frequency, second_homozygote + frequency * (heterozygote - second_homozygote)
    return (1.0, first_homozygote) if first_homozygote > second_homozygote else (0.0, second_homozygote)


@jit_no_alloc
def solve_stationary_point(
    fitness: Matrix, members: IntArray, member_count: int, frequencies: Vector, cholesky_factor: Matrix
) -> tuple[int, float]:
    """Solve for the frequencies at which a set of alleles has equal marginal fitness, if that is a maximum.

    Mean fitness has a maximum there if T, with t_ij = w_ij - w_i0 - w_j0 + w_00, is negative definite. The
    Cholesky factorisation of -T tests that and gives the frequencies, which are Kimura's ratios of
    determinants. The equilibrium is stable if they are all positive.

    Parameters
    ----------
    fitness
        Symmetric matrix of genotype fitnesses w, with shape (alleles, alleles).
    members, member_count
        The set is `members[:member_count]`, as indices into `fitness`.
    frequencies
        Output: entry i is the frequency of `members[i]`. It is valid only if there is a maximum.
    cholesky_factor
        Scratch matrix of at least `member_count` rows and columns.

    Returns
    -------
    concave_count : int
        Number of leading members for which T is negative definite.
    mean_fitness : float
        Mean fitness at the stationary point, or -infinity if `concave_count` < `member_count`.
    """
    reference = members[0]
    mean_fitness = reference_fitness = fitness[reference, reference]
    for i in range(1, member_count):
        gain = fitness[members[i], reference] - reference_fitness
        for j in range(1, i + 1):
            value = gain + fitness[members[j], reference] - fitness[members[i], members[j]]
            for k in range(1, j):
                value -= cholesky_factor[i, k] * cholesky_factor[j, k]
            if j == i and not value > CURVATURE_TOLERANCE * fitness[members[i], reference]:
                return i, -math.inf
            cholesky_factor[i, j] = math.sqrt(value) if j == i else value / cholesky_factor[j, j]
        for k in range(1, i):
            gain -= cholesky_factor[i, k] * frequencies[k]
        frequencies[i] = gain / cholesky_factor[i, i]
        mean_fitness += compute_square(frequencies[i])
    frequencies[0] = 1.0
    for i in range(member_count - 1, 0, -1):
        for k in range(i + 1, member_count):
            frequencies[i] -= cholesky_factor[k, i] * frequencies[k]
        frequencies[i] /= cholesky_factor[i, i]
        frequencies[0] -= frequencies[i]
    return member_count, mean_fitness


@jit_alloc
def find_fittest_equilibrium(fitness: Matrix) -> Vector:
    """Return the allele frequencies at the stable equilibrium with the highest mean fitness.

    `fitness` is symmetric, with shape (alleles, alleles), and the result has shape (alleles,). All subsets
    are searched by branch and bound: an unstable set identifies alleles of which at least one must be
    excluded.
    """
    allele_count = len(fitness)
    best_frequencies, best_mean_fitness = np.zeros(allele_count), -math.inf
    members, frequencies, cholesky_factor = (
        np.empty(allele_count, np.int64),
        np.empty(allele_count),
        np.empty((allele_count, allele_count)),
    )
    stack = np.empty((allele_count * allele_count + 1, allele_count), np.int64)
    for allele in range(allele_count):
        stack[0, allele] = _UNDECIDED
    stack_size = 1
    decisions = np.empty(allele_count, np.int64)
    while stack_size:
        stack_size -= 1
        member_count, upper_bound = 0, -math.inf
        for allele in range(allele_count):
            decisions[allele] = stack[stack_size, allele]
        for decision in (_INCLUDED, _UNDECIDED):
            for allele in range(allele_count):
                if decisions[allele] == decision:
                    members[member_count] = allele
                    member_count += 1
                    for other in range(member_count):
                        upper_bound = max(upper_bound, fitness[allele, members[other]])
        if upper_bound <= best_mean_fitness:
            continue
        concave_count, mean_fitness = solve_stationary_point(
            fitness, members, member_count, frequencies, cholesky_factor
        )
        if concave_count == member_count and mean_fitness <= best_mean_fitness:
            continue
        is_stable = concave_count == member_count
        for i in range(min(concave_count + 1, member_count)):
            if concave_count < member_count or frequencies[i] <= 0.0:
                is_stable = False
                if decisions[members[i]] == _UNDECIDED:
                    for allele in range(allele_count):
                        stack[stack_size, allele] = decisions[allele]
                    stack[stack_size, members[i]] = _EXCLUDED
                    stack_size += 1
                    decisions[members[i]] = _INCLUDED  # so that later branches are disjoint from this one
        if is_stable:
            best_mean_fitness = mean_fitness
            for allele in range(allele_count):
                best_frequencies[allele] = 0.0
            for i in range(member_count):
                best_frequencies[members[i]] = frequencies[i]
    return best_frequencies
