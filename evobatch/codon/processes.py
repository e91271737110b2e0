"""Substitution processes: mutation rates multiplied by a dN/dS that is constant or changes over time."""

from typing import NamedTuple

import numpy as np

from evobatch.codon.genetic_code import GeneticCode
from evobatch.numerics.arrays import Float64Array, IntArray
from evobatch.phylo.tree import Tree


class CovarionProcess(NamedTuple):
    """A covarion-like process: a site spends a fraction `p1` of its time at `omega1`, else at `omega2`."""

    omega1: float
    omega2: float
    p1: float
    delta: float  # expected switches per unit of the rate matrix's time


class EpisodicProcess(NamedTuple):
    """A dN/dS that is drawn anew for each site and branch: `omegas[k]` with probability `weights[k]`.

    The two branches at a root share one draw if they have the same process, because they are one branch of
    the unrooted tree. `branch_class` distinguishes the processes of different labels that have equal values.
    """

    omegas: tuple[float, ...]
    weights: tuple[float, ...]
    branch_class: str = ""


# A plain number is a constant dN/dS.
MarkovProcess = float | CovarionProcess
SubstitutionProcess = MarkovProcess | EpisodicProcess


def list_components(process: SubstitutionProcess) -> list[tuple[float, MarkovProcess]]:
    """Return the probability and the process of each component that `process` can draw for a branch.

    An `EpisodicProcess` gives a (weight, dN/dS) pair for each of its classes, in order. Any other process
    gives `[(1.0, process)]`.
    """
    if isinstance(process, EpisodicProcess):
        return list(zip(process.weights, process.omegas, strict=True))
    return [(1.0, process)]


def has_shared_root_draw(tree: Tree, process_indices: IntArray) -> bool:
    """Return whether `tree` is rooted, and its two root branches follow the same substitution process.

    `process_indices` (branch,) holds the index of each branch's process.
    """
    return tree.is_rooted and len(set(process_indices[list(tree.children[-1])])) == 1


def fill_generator_diagonal(rates: Float64Array) -> Float64Array:
    """Set the diagonal of `rates` (..., state, state) in place so that each row sums to zero; return it.

    `rates` holds the rate from each row's state to each column's, and its diagonal must be zero on entry.
    """
    np.einsum("...ii->...i", rates)[...] -= rates.sum(axis=-1)
    return rates


def build_rate_matrix(
    code: GeneticCode, mutation_rates: Float64Array, process: MarkovProcess, scale: float = 1.0
) -> Float64Array:
    """Build the generator matrix of a substitution process.

    Parameters
    ----------
    code
        The genetic code.
    mutation_rates
        Shape (source codon, target codon): the rates before selection.
    process
        A constant dN/dS, or a covarion process.
    scale
        Divides the substitution rates, but not the switching rates.

    Returns
    -------
    Float64Array
        Shape (state, state). The states of a covarion process are every codon at `omega1`, then every codon
        at `omega2`; otherwise they are the codons.
    """
    if not isinstance(process, CovarionProcess):
        return fill_generator_diagonal(
            mutation_rates * np.where(code.is_synonymous, 1 / scale, process / scale)
        )
    codon_count = len(mutation_rates)
    omega1_states, omega2_states = np.arange(codon_count), np.arange(codon_count, 2 * codon_count)
    rates = np.zeros((2 * codon_count, 2 * codon_count))
    rates[:codon_count, :codon_count] = build_rate_matrix(code, mutation_rates, process.omega1, scale)
    rates[codon_count:, codon_count:] = build_rate_matrix(code, mutation_rates, process.omega2, scale)
    rates[omega1_states, omega2_states] = process.delta / (2 * process.p1)
    rates[omega2_states, omega1_states] = process.delta / (2 * (1 - process.p1))
    return fill_generator_diagonal(rates)


def compute_state_frequencies(codon_frequencies: Float64Array, process: SubstitutionProcess) -> Float64Array:
    """Return the stationary distribution (state,) of `process`, given `codon_frequencies` (codon,).

    The states of a covarion process are every codon at `omega1`, then every codon at `omega2`; otherwise they
    are the codons.
    """
    if isinstance(process, CovarionProcess):
        return np.concatenate([process.p1 * codon_frequencies, (1 - process.p1) * codon_frequencies])
    return codon_frequencies


def compute_mean_omega(process: SubstitutionProcess) -> float:
    """Return the dN/dS of `process`, averaged over time."""
    if isinstance(process, EpisodicProcess):
        return sum(weight * omega for weight, omega in zip(process.weights, process.omegas, strict=True))
    if isinstance(process, CovarionProcess):
        return process.p1 * process.omega1 + (1 - process.p1) * process.omega2
    return process
