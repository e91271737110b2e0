"""Tables of transition probabilities for the two fixed models under which changes are mapped."""

from functools import cache
from pathlib import Path
from typing import NamedTuple

import numpy as np

from evobatch.association.mapping.kernels import (
    MAX_STATE_COUNT,
    MIN_LOG2_LENGTH,
    STEP_COUNT,
    STEPS_PER_DOUBLING,
)
from evobatch.numerics.arrays import Float64Array
from evobatch.numerics.simd import allocate_aligned_zeros

LG_CITATION = (
    "Le SQ, Gascuel O (2008). An improved general amino acid replacement matrix. "
    "Molecular Biology and Evolution 25:1307-1320."
)
TRANSITION_TRANSVERSION_RATIO = 4.0


class TransitionTable(NamedTuple):
    """A reversible model on a logarithmic grid of branch lengths. States are padded to `MAX_STATE_COUNT`."""

    scaled_transitions: Float64Array  # (step, state, state): P(x → y) / π(y), which is symmetric
    diagonals: Float64Array  # (step, state): its entries for x = y
    frequencies: Float64Array  # (state,): π, with zeros in the padding


def read_lg_model() -> tuple[Float64Array, Float64Array]:
    """Return LG's exchangeabilities (20, 20) and frequencies (20,), in the order ACDEFGHIKLMNPQRSTVWY."""
    rows = np.loadtxt(Path(__file__).with_name("lg_model.csv"), delimiter=",")
    return rows[:-1], rows[-1] / rows[-1].sum()


@cache
def get_amino_acid_table() -> TransitionTable:
    """Return the LG amino-acid model's transition probabilities on a logarithmic grid of branch lengths."""
    return _build_transition_table(*read_lg_model())


@cache
def get_nucleotide_table() -> TransitionTable:
    """Return Kimura's two-parameter transition probabilities on a logarithmic grid of branch lengths.

    The bases are in the order TCAG, and are padded to `MAX_STATE_COUNT` states.
    """
    is_transition = np.arange(4)[:, None] // 2 == np.arange(4) // 2
    exchangeabilities = np.where(is_transition, TRANSITION_TRANSVERSION_RATIO, 1.0) * (1 - np.eye(4))
    return _build_transition_table(exchangeabilities, np.full(4, 0.25))


def _build_transition_table(exchangeabilities: Float64Array, frequencies: Float64Array) -> TransitionTable:
    """Tabulate P(x → y) / π(y) of a reversible model at `STEP_COUNT` log-spaced branch lengths.

    `exchangeabilities` (state, state) is symmetric with a zero diagonal, and `frequencies` (state,) is π.
    Lengths are in substitutions per site. Returns the matrices (step, 20, 20), their diagonals and π, padded
    to 20 states.
    """
    state_count, roots = len(frequencies), np.sqrt(frequencies)
    exit_rates = exchangeabilities @ frequencies
    symmetric_generator = exchangeabilities * np.outer(roots, roots) - np.diag(exit_rates)
    eigenvalues, eigenvectors = np.linalg.eigh(symmetric_generator / (frequencies @ exit_rates))
    eigenvectors /= roots[:, None]
    lengths = 2.0 ** (MIN_LOG2_LENGTH + np.arange(STEP_COUNT) / STEPS_PER_DOUBLING)
    # The padding is 1, so that a padded state's message is positive and can be divided by.
    table = allocate_aligned_zeros(STEP_COUNT, MAX_STATE_COUNT, MAX_STATE_COUNT)
    table += 1
    table[:, :state_count, :state_count] = (
        eigenvectors * np.exp(np.outer(lengths, eigenvalues))[:, None]
    ) @ eigenvectors.T
    return TransitionTable(
        table,
        table.diagonal(axis1=1, axis2=2).copy(),
        np.pad(frequencies, (0, MAX_STATE_COUNT - state_count)),
    )
