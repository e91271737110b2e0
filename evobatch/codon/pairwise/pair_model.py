"""The codon counts, frequencies and mutation rates of many pairs of sequences, as arrays by pair."""

from functools import cache
from typing import NamedTuple

import numpy as np

from evobatch.codon.genetic_code import GeneticCode
from evobatch.codon.mutation import MIN_FREQUENCY, classify_mutations, compute_codon_frequencies
from evobatch.codon.pairwise import kernels
from evobatch.numerics.arrays import Float64Array, IntArray
from evobatch.numerics.simd import allocate_aligned_zeros

# The mutation types of `classify_mutations` are indexed by whether they are synonymous, then a transition.
TYPE_COUNT = 4


class _Neighbourhood(NamedTuple):
    """The nine single changes of each sense codon, and the types of the differences between any two.

    Attributes
    ----------
    neighbours : (codon, 9) array
        The index of the resulting codon, or of the codon itself if the result is a stop.
    positions, bases : (9,) and (codon, 9) arrays
        The codon position that changes, and its new base (TCAG).
    mutation_types : (codon, 9) array
        As from `classify_mutations`.
    type_masks : (codon, 9, type) array
        1 for the type of each change, and all 0 for a stop.
    difference_types : (codon, codon, type) array
        The number of differing positions of each type. Each is classified as a change of that position
        alone, and the two directions are averaged.
    """

    neighbours: IntArray
    positions: IntArray
    bases: IntArray
    mutation_types: IntArray
    type_masks: Float64Array
    difference_types: Float64Array


@cache
def _build_neighbourhood(code: GeneticCode) -> _Neighbourhood:
    """Return the single changes of the sense codons of the genetic `code`."""
    codon_bases, rows = code.base_indices, np.arange(len(code.codons))[:, None]
    positions, base_masks = np.repeat(np.arange(3), 3), np.tile([1, 2, 3], 3)
    packed_codons = codon_bases @ (16, 4, 1)
    index_by_packed = np.full(64, -1)
    index_by_packed[packed_codons] = rows[:, 0]
    neighbours = index_by_packed[packed_codons[:, None] ^ (base_masks << 2 * (2 - positions))]
    is_sense = neighbours >= 0
    neighbours = np.where(is_sense, neighbours, rows)
    mutation_types = classify_mutations(code)[rows, neighbours]

    differences = codon_bases[:, None] ^ codon_bases
    slots = 3 * np.arange(3) + np.maximum(differences - 1, 0)
    types = mutation_types[rows[..., None], slots]
    # A change that would give a stop codon counts as nonsynonymous.
    types = np.where(is_sense[rows[..., None], slots], types, differences == 1)
    difference_types = (np.eye(TYPE_COUNT)[types] * (differences > 0)[..., None]).sum(axis=2)
    return _Neighbourhood(
        neighbours,
        positions,
        codon_bases[:, positions] ^ base_masks,
        mutation_types,
        np.eye(TYPE_COUNT)[mutation_types] * is_sense[..., None],
        (difference_types + difference_types.transpose(1, 0, 2)) / 2,
    )


class PairModel:
    """The likelihood of each of a batch of pairs, with frequencies counted from its own two sequences.

    Parameters
    ----------
    code
        The genetic code.
    frequency_model
        One of `PAIRWISE_FREQUENCY_MODELS`.
    first_codons, second_codons
        Shape (pair, site): indices of sense codons, with -1 for a gap or an ambiguity. A pair has only the
        sites at which both are known.

    Attributes
    ----------
    site_counts : (pair,) array
        The number of codons that are compared.
    difference_counts : (pair, type) array
        The nucleotide differences of each mutation type.
    flux : (pair, type) array
        The stationary rate of each mutation type at kappa = omega = 1, on an arbitrary scale.
    """

    def __init__(
        self, code: GeneticCode, frequency_model: str, first_codons: IntArray, second_codons: IntArray
    ) -> None:
        self._neighbourhood = neighbourhood = _build_neighbourhood(code)
        pair_count, codon_count = len(first_codons), len(code.codons)
        # The process is reversible, so the order of two codons does not matter.
        low, high = np.minimum(first_codons, second_codons), np.maximum(first_codons, second_codons)
        keys = (np.arange(pair_count)[:, None] * codon_count + high) * codon_count + low
        key_counts = np.bincount(keys[low >= 0])
        observed_keys = np.flatnonzero(key_counts > 0)
        pairs, columns, rows = np.unravel_index(observed_keys, (pair_count, codon_count, codon_count))
        self._patterns, self._counts = (
            np.column_stack([rows, columns]),
            key_counts[observed_keys].astype(float),
        )
        self._pattern_offsets = np.searchsorted(pairs, np.arange(pair_count + 1))

        row_counts, column_counts = (
            np.bincount(pairs * codon_count + codons, self._counts, pair_count * codon_count).reshape(
                pair_count, -1
            )
            for codons in (rows, columns)
        )
        self.site_counts = row_counts.sum(axis=1)
        self.difference_counts = np.column_stack(
            [
                np.bincount(pairs, self._counts * differences, pair_count)
                for differences in neighbourhood.difference_types[rows, columns].T
            ]
        )
        self._frequencies, self._unit_rates = _build_unit_rates(
            code, frequency_model, row_counts + column_counts
        )
        self._root_log_likelihoods = (row_counts * np.log(self._frequencies)).sum(axis=1)
        self.flux = np.tensordot(self._frequencies[..., None] * self._unit_rates, neighbourhood.type_masks)
        self._workspace = allocate_aligned_zeros(2, 64, kernels.BLOCK_WIDTH)

    def compute_log_likelihoods(self, pair_indices: IntArray, points: Float64Array) -> Float64Array:
        """Return the log-likelihoods (row, point) of the pairs `pair_indices` (row,) at their `points`.

        `points` (row, point, 3) holds the distance in substitutions per codon, kappa and omega. The points of
        a row must be within 1% of each other.
        """
        return self._root_log_likelihoods[pair_indices, None] + kernels.compute_pair_log_likelihoods(
            self._neighbourhood.neighbours,
            self._neighbourhood.mutation_types,
            self._unit_rates,
            self._frequencies,
            self._pattern_offsets,
            self._patterns,
            self._counts,
            pair_indices,
            points,
            self._workspace,
        )


def _build_unit_rates(
    code: GeneticCode, frequency_model: str, codon_counts: Float64Array
) -> tuple[Float64Array, Float64Array]:
    """Return the frequencies (pair, codon), and the rates (pair, codon, 9) to each codon's neighbours.

    The rates are those at kappa = omega = 1, under the genetic `code` and the `frequency_model`, one of
    `PAIRWISE_FREQUENCY_MODELS`. `codon_counts` (pair, codon) counts the codons of both sequences.
    """
    neighbourhood = _build_neighbourhood(code)
    frequencies = np.maximum(
        codon_counts / np.maximum(codon_counts.sum(axis=1, keepdims=True), 1), MIN_FREQUENCY
    )
    base_frequencies = np.tensordot(frequencies, np.eye(4)[code.base_indices], 1)
    if frequency_model == "equal":
        base_frequencies[:] = 0.25
    elif frequency_model.startswith("f1x4"):
        base_frequencies[:] = base_frequencies.mean(axis=1, keepdims=True)
    if frequency_model != "f61":
        frequencies = compute_codon_frequencies(code, base_frequencies)
    rates = (
        base_frequencies[:, neighbourhood.positions, neighbourhood.bases]
        if frequency_model.endswith("_mg")
        else frequencies[:, neighbourhood.neighbours]
    )
    return np.ascontiguousarray(frequencies), np.ascontiguousarray(
        rates * neighbourhood.type_masks.sum(axis=2)
    )
