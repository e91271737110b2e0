"""FMutSel and FMutSel0 (Yang and Nielsen 2008): one mutation bias, and a fitness for each codon.

A codon's stationary frequency is proportional to the product of its bases' mutation frequencies and its
exponential fitness. A mutation that gains the scaled fitness S is fixed at S / (1 - exp(-S)) times the
neutral rate. In FMutSel0, synonymous codons have the same fitness.
"""

from collections.abc import Mapping
from functools import cache
from typing import Any, NamedTuple

import numpy as np

from evobatch.codon.genetic_code import GeneticCode
from evobatch.codon.mutation import (
    COMPLEX_STEP,
    EXCHANGE_RATE_NAMES,
    MULTINUCLEOTIDE_RATIO_NAMES,
    MutationModel,
    MutationValues,
    index_terms,
    stack_last,
)
from evobatch.codon.neutral_model import FREQUENCY_FACTOR_PREFIX, MUTATION_BIAS_NAMES
from evobatch.numerics.arrays import Float64Array, IntArray

# As in codeml, the fitness of a rarer codon is computed from this frequency.
MIN_FITNESS_FREQUENCY = 1e-6
# Where frequencies are estimated, that of a codon or amino acid which is not observed starts here.
MIN_START_FREQUENCY = 1e-4
# Below this difference in scaled fitness, the fixation rate is replaced by its first-order approximation.
MIN_FITNESS_DIFFERENCE = 1e-4


class _CodonPairs(NamedTuple):
    """The unordered pairs of sense codons between which a model has a mutation.

    Attributes
    ----------
    sources, targets : (pair,) arrays
        The lower and the higher codon index.
    target_bases : (pair, max_change_count) array
        The target's base (TCAG) at each position that differs, padded with 4.
    term_indices : (pair,) array
        The mutation term, as in `MutationTerms`.
    group_starts, group_indices : (group,) arrays
        The pairs are sorted into groups by term, with all nonsynonymous ones first. These are each group's
        first pair, and its term index, plus the number of terms if it is synonymous.
    """

    sources: IntArray
    targets: IntArray
    target_bases: IntArray
    term_indices: IntArray
    group_starts: IntArray
    group_indices: IntArray


@cache
def _list_codon_pairs(code: GeneticCode, max_change_count: int) -> _CodonPairs:
    """Return the pairs of sense codons of `code` that differ at up to `max_change_count` positions."""
    sources, targets = np.nonzero(np.triu(code.difference_counts <= max_change_count, 1))
    bases, term_indices = code.base_indices, index_terms(code)[0][sources, targets]
    target_bases = np.sort(np.where(bases[sources] != bases[targets], bases[targets], 4))[
        :, :max_change_count
    ]
    pair_groups = term_indices + (term_indices.max() + 1) * code.is_synonymous[sources, targets]
    order = pair_groups.argsort(kind="stable")
    group_indices, group_starts = np.unique(pair_groups[order], return_index=True)
    return _CodonPairs(
        sources[order], targets[order], target_bases[order], term_indices[order], group_starts, group_indices
    )


class FMutSel(MutationModel):
    """Mutation and selection on codon usage, whose stationary frequencies depend on the parameters.

    The parameters `MUTATION_BIAS_NAMES` are the mutation frequencies of T, C and A relative to G. Each other
    one of `frequency_names` multiplies the observed frequency of one fitness class, which is a codon or an
    amino acid; the commonest class has none. A parameter that the `values` of a method lack is 1.

    Parameters
    ----------
    code
        The genetic code.
    observed_frequencies
        Shape (codon,): the frequency of each sense codon in the alignment.
    has_codon_fitness
        True for FMutSel, and False for FMutSel0.
    estimates_frequencies
        Whether the classes have frequency factors (codeml's `estFreq = 1`), or keep their observed frequency.
    """

    def __init__(
        self,
        code: GeneticCode,
        observed_frequencies: Float64Array,
        *,
        has_codon_fitness: bool,
        estimates_frequencies: bool,
    ) -> None:
        self.genetic_code = code
        class_names, self._class_indices = np.unique(
            code.codons if has_codon_fitness else list(code.amino_acids), return_inverse=True
        )
        self._class_membership = np.eye(len(class_names))[self._class_indices]
        self._class_frequencies = observed_frequencies @ self._class_membership
        self._factor_indices = np.arange(0)
        if estimates_frequencies:
            self._factor_indices = np.delete(np.arange(len(class_names)), self._class_frequencies.argmax())
            self._class_frequencies = np.maximum(self._class_frequencies, MIN_START_FREQUENCY)
        self.frequency_names = MUTATION_BIAS_NAMES + tuple(
            FREQUENCY_FACTOR_PREFIX + name.lower() for name in class_names[self._factor_indices].tolist()
        )
        self._is_absent = self._class_frequencies[self._class_indices] < MIN_FITNESS_FREQUENCY
        frequencies, flux = self._compute_pair_flux({}, pairs := _list_codon_pairs(code, 3))
        super().__init__(code, frequencies, _convert_to_rates(pairs, flux, frequencies))

    def _get_pairs(self, values: MutationValues) -> _CodonPairs:
        """Return the codon pairs with a mutation: multiple changes only if `values` has "double_ratio"."""
        return _list_codon_pairs(self.genetic_code, int(self._get_terms(values).change_counts[-1]))

    def _compute_equilibrium(self, values: MutationValues) -> tuple[Any, Any, Any]:
        """Return the mutation frequencies (..., 4) of TCAG, and two factors (..., codon) of the frequencies.

        The factors are the product of a codon's mutation frequencies, and its exponential fitness. `values`
        is kappa alone, or maps parameter names to values. These may be arrays, which are broadcast to the
        leading axes, or complex for complex-step differentiation.
        """
        values = values if isinstance(values, Mapping) else {}
        parameters = stack_last([*(values.get(name, 1.0) for name in self.frequency_names), 1.0])
        biases = parameters[..., [0, 1, 2, -1]]
        biases /= biases.sum(axis=-1, keepdims=True)
        factors = np.ones((*parameters.shape[:-1], len(self._class_frequencies)), parameters.dtype)
        factors[..., self._factor_indices] = parameters[..., 3:-1]
        class_frequencies = factors * self._class_frequencies
        class_frequencies /= class_frequencies.sum(axis=-1, keepdims=True)
        neutral_frequencies = biases[..., self.genetic_code.base_indices].prod(axis=-1)
        class_weights = class_frequencies / (neutral_frequencies @ self._class_membership)
        return biases, neutral_frequencies, class_weights[..., self._class_indices]

    def _compute_pair_flux(self, values: MutationValues, pairs: _CodonPairs) -> tuple[Any, Any]:
        """Return the stationary frequencies (..., codon), and the flux (..., pair) between the `pairs`.

        The flux is the same in both directions, and is that of exchange rates and a dN/dS of 1. `values` is
        as for `_compute_equilibrium`.
        """
        biases, neutral_frequencies, weights = self._compute_equilibrium(values)
        frequencies = weights * neutral_frequencies
        floored_weights = np.where(
            frequencies.real < MIN_FITNESS_FREQUENCY, MIN_FITNESS_FREQUENCY / neutral_frequencies, weights
        )
        # An absent codon is never entered. High rates out of it would only lengthen the transition series.
        floored_weights[..., self._is_absent] = 1.0
        fitness, (sources, targets) = np.log(floored_weights), pairs[:2]
        source_weights, target_weights = floored_weights[..., sources], floored_weights[..., targets]
        differences = fitness[..., targets] - fitness[..., sources]
        is_neutral = abs(differences.real) < MIN_FITNESS_DIFFERENCE
        fixation_rates = np.where(is_neutral, 2.0, differences) / np.where(
            is_neutral, target_weights + source_weights, target_weights - source_weights
        )
        padded_biases = np.concatenate([biases, np.ones_like(biases[..., :1])], axis=-1)
        flux = frequencies[..., sources] * weights[..., targets] * fixation_rates
        for bases in pairs.target_bases.T:
            flux *= padded_biases[..., bases]
        return frequencies, flux

    def _compute_term_flux(self, values: MutationValues) -> Any:
        """Return each term's nonsynonymous and synonymous flux (..., 2, term) at the parameter `values`."""
        pairs = self._get_pairs(values)
        return _sum_by_term(pairs, self._compute_pair_flux(values, pairs)[1])

    def _compute_scaled_flux(self, values: MutationValues) -> tuple[Any, Any]:
        """Return the frequencies (..., codon) and the flux per unit time (..., pair) at dN/dS = 1.

        `values` is as for `_compute_pair_flux`, but must have kappa. The pairs are those of `_get_pairs`.
        """
        frequencies, flux = self._compute_pair_flux(values, pairs := self._get_pairs(values))
        coefficients = self._scale_coefficients(values, _sum_by_term(pairs, flux))
        return frequencies, flux * coefficients[..., pairs.term_indices]

    def compute_frequencies(self, values: MutationValues) -> Float64Array:
        """Return the stationary distribution (codon,) at `values`: kappa alone, or values by name."""
        _, neutral_frequencies, weights = self._compute_equilibrium(values)
        return np.asarray(neutral_frequencies * weights)

    def estimate_frequency_information(self, site_count: int, substitution_count: float) -> Float64Array:
        """Return a rough information matrix (name, name) for the logarithms of `frequency_names`.

        The gene has `site_count` codons, and `substitution_count` substitutions on its whole tree. Each codon
        at the root, and each second substitution, is taken as an independent draw of a fitness class.
        """
        draw_count = site_count + substitution_count / 2
        # If every codon has its own fitness, the frequencies say nothing about mutation.
        has_codon_fitness = len(self._class_frequencies) == len(self._class_indices)
        base_draw_count = substitution_count / 4 if has_codon_fitness else draw_count
        frequencies = self._class_frequencies[self._factor_indices] / self._class_frequencies.sum()
        information = np.zeros((len(self.frequency_names),) * 2)
        information[:3, :3] = base_draw_count * (np.eye(3) / 4 - 1 / 16)
        information[3:, 3:] = draw_count * (np.diag(frequencies) - np.outer(frequencies, frequencies))
        return information

    def build_matrix(self, values: MutationValues) -> Float64Array:
        """Return the rates (source codon, target codon) at dN/dS = 1, with a zero diagonal.

        `values` is kappa alone, or maps parameter names to values.
        """
        frequencies, flux = self._compute_scaled_flux(values)
        return _convert_to_rates(self._get_pairs(values), flux, frequencies)

    def _list_input_names(self, values: Mapping[str, Any]) -> list[str]:
        """Return the keys of the parameter `values` on which the rates or the frequencies depend."""
        names = ("kappa", *EXCHANGE_RATE_NAMES, *MULTINUCLEOTIDE_RATIO_NAMES, *self.frequency_names)
        return [name for name in names if name in values]

    def list_inputs(self, values: Mapping[str, Any]) -> list[Any]:
        """Return the entries of the parameter `values` on which the rates or the frequencies depend."""
        return [values[name] for name in self._list_input_names(values)]

    def backpropagate(
        self, values: Mapping[str, Any], matrix_gradient: Float64Array, frequency_gradient: Float64Array
    ) -> Float64Array:
        """Return a function's derivatives (input,) in `list_inputs(values)`, at the parameter `values`.

        `matrix_gradient` (codon, codon) and `frequency_gradient` (codon,) are its derivatives in
        `build_matrix(values)` and in `compute_frequencies(values)`.
        """
        names, (sources, targets, *_) = self._list_input_names(values), self._get_pairs(values)
        steps = 1j * COMPLEX_STEP * np.eye(len(names))
        frequencies, flux = self._compute_scaled_flux(
            {name: values[name] + step for name, step in zip(names, steps, strict=True)}
        )
        frequencies = np.atleast_2d(frequencies)  # They do not depend on kappa.
        # Each rate is a flux divided by the frequency of its source.
        gradient = np.zeros(len(names))
        for rows, columns in ((sources, targets), (targets, sources)):
            row_frequencies = frequencies[0, rows].real
            flux_gradient = matrix_gradient[rows, columns] / row_frequencies
            gradient += flux.imag @ flux_gradient
            frequency_gradient = frequency_gradient - np.bincount(
                rows, flux_gradient * flux[0].real / row_frequencies, len(frequency_gradient)
            )
        return np.asarray(gradient + frequencies.imag @ frequency_gradient) / COMPLEX_STEP


def _sum_by_term(pairs: _CodonPairs, flux: Any) -> Any:
    """Sum the `flux` (..., pair) of `pairs` to (..., 2, term): nonsynonymous, then synonymous."""
    sums = np.zeros((*flux.shape[:-1], 2 * (pairs.term_indices.max() + 1)), flux.dtype)
    # Each pair has its flux in both directions.
    sums[..., pairs.group_indices] = 2 * np.add.reduceat(flux, pairs.group_starts, axis=-1)
    return sums.reshape(*flux.shape[:-1], 2, -1)


def _convert_to_rates(pairs: _CodonPairs, flux: Float64Array, frequencies: Float64Array) -> Float64Array:
    """Return the rates (codon, codon) that give `pairs` the `flux` (pair,) at `frequencies` (codon,)."""
    matrix = np.zeros((len(frequencies), len(frequencies)))
    matrix[pairs.sources, pairs.targets] = matrix[pairs.targets, pairs.sources] = flux
    return matrix / frequencies[:, None]
