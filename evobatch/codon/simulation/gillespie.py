"""Gillespie simulation of sites along a tree, one substitution at a time, with no matrix exponential."""

import math
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from evobatch.numerics.jit import jit_kernel, jit_kernel_inline


class SiteProcesses(NamedTuple):
    """The substitution process of every site on every branch.

    The rate from state i to j is matrix[i, j] · compute_fixation_factor(F[j] - F[i]), where the matrix is one
    of `rate_matrices` and F is a row of `fitness`.
    """

    site_class_indices: NDArray[np.int64]  # shape (site,)
    rate_matrices: NDArray[np.float64]  # shape (matrix, state, state); the diagonals are ignored
    matrix_indices: NDArray[np.int64]  # shape (class, branch)
    fitness: NDArray[np.float64]  # shape (row, state): F = 2·Ne·f
    root_fitness_rows: NDArray[np.int64]  # shape (site,): the row of `fitness` at the root
    fitness_row_offsets: NDArray[np.int64]  # shape (class, branch): added to the site's root row


@jit_kernel_inline
def compute_fixation_factor(selection_coefficient: float) -> float:
    """Return S / (1 - exp(-S)), the fixation probability relative to a neutral mutation's.

    S is the scaled `selection_coefficient`. This is equation 12 in the supplement of Jones et al. (2020).
    """
    return (
        1.0 if selection_coefficient == 0.0 else selection_coefficient / -math.expm1(-selection_coefficient)
    )


@jit_kernel
def simulate_substitutions(
    parent_indices: NDArray[np.int64],
    branch_lengths: NDArray[np.float64],
    tip_count: int,
    root_states: NDArray[np.int64],
    processes: SiteProcesses,
    difference_counts: NDArray[np.int64],
    generator: np.random.Generator,
) -> tuple[NDArray[np.int64], NDArray[np.int64]]:
    """Evolve each site from the root by exponential waiting times, and jumps in proportion to their rates.

    Parameters
    ----------
    parent_indices
        Shape (node,): the index of each node's parent. Tips come first, and every node precedes its parent,
        so the root is last; its entry (-1) is not read.
    branch_lengths, tip_count
        The length (branch,) of the branch above each node but the root, and the number of tips.
    root_states
        Shape (site,): each site's state at the root. State s is codon s modulo the number of codons.
    processes
        The substitution rates of each site on each branch, per unit of branch length.
    difference_counts
        Shape (codon, codon): the number of positions at which two codons differ.
    generator
        The source of randomness.

    Returns
    -------
    tip_codons
        Shape (tip, site): indices of sense codons.
    substitution_counts
        Shape (branch,): nucleotide substitutions, summed over the sites.
    """
    codon_count, state_count = len(difference_counts), processes.rate_matrices.shape[1]
    tip_codons, substitution_counts = (
        np.empty((tip_count, len(root_states)), np.int64),
        np.zeros(len(branch_lengths), np.int64),
    )
    states, cumulative_rates = np.empty(len(parent_indices), np.int64), np.empty(state_count)
    for site in range(len(root_states)):
        states[-1] = root_states[site]
        site_class = processes.site_class_indices[site]
        # Most branches leave a site unchanged, so its last row of rates is cached.
        cached_key, total_rate = (-1, -1, -1), 0.0
        for branch in range(len(branch_lengths) - 1, -1, -1):
            state, remaining_length = states[parent_indices[branch]], branch_lengths[branch]
            matrix_index = processes.matrix_indices[site_class, branch]
            fitness_row = (
                processes.root_fitness_rows[site] + processes.fitness_row_offsets[site_class, branch]
            )
            while True:
                if cached_key != (state, matrix_index, fitness_row):
                    cached_key, total_rate = (state, matrix_index, fitness_row), 0.0
                    for target in range(state_count):
                        rate = processes.rate_matrices[matrix_index, state, target]
                        if rate > 0.0 and target != state:
                            fitness_change = (
                                processes.fitness[fitness_row, target] - processes.fitness[fitness_row, state]
                            )
                            total_rate += rate * compute_fixation_factor(fitness_change)
                        cumulative_rates[target] = total_rate
                exponential_draw = -math.log1p(-generator.random())
                if exponential_draw >= remaining_length * total_rate:
                    break
                remaining_length -= exponential_draw / total_rate
                threshold, target = generator.random() * total_rate, 0
                while cumulative_rates[target] <= threshold and cumulative_rates[target] < total_rate:
                    target += 1
                substitution_counts[branch] += difference_counts[state % codon_count, target % codon_count]
                state = target
            states[branch] = state
        for tip in range(tip_count):
            tip_codons[tip, site] = states[tip] % codon_count
    return tip_codons, substitution_counts


@jit_kernel
def compute_stationary_rates(
    fitness: NDArray[np.float64], equilibrium: NDArray[np.float64], weighted_rates: NDArray[np.float64]
) -> NDArray[np.float64]:
    """Compute Σ_ij π_i weighted_rates[i, j] compute_fixation_factor(F_j - F_i) for each row F of `fitness`.

    This is equation 13 in the supplement of Jones et al. (2020). By reversibility the flux from i to j equals
    that from j to i, so each pair is visited once.

    Parameters
    ----------
    fitness, equilibrium
        Shape (row, codon): scaled fitness F, and its stationary distribution π.
    weighted_rates
        Shape (codon, codon): the mutation rates times the number of nucleotide differences.

    Returns
    -------
    ndarray
        Shape (row,): nucleotide substitutions per codon per unit time.
    """
    rates = np.zeros(len(fitness))
    for i in range(len(weighted_rates)):
        for j in range(i):
            if weighted_rates[i, j] > 0.0:
                for row in range(len(fitness)):
                    source, target = (i, j) if fitness[row, i] < fitness[row, j] else (j, i)
                    factor = compute_fixation_factor(fitness[row, target] - fitness[row, source])
                    rates[row] += 2.0 * equilibrium[row, source] * weighted_rates[source, target] * factor
    return rates
