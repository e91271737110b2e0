"""Mutation between codons: the base class that the engine and simulators use, and its two forms."""

from collections.abc import Mapping
from functools import cache, cached_property
from itertools import combinations
from typing import Any, NamedTuple

import numpy as np

from evobatch.codon.genetic_code import GeneticCode, get_genetic_code
from evobatch.numerics.arrays import BoolArray, Float64Array, IntArray
from evobatch.phylo.alignment import ANY_NUCLEOTIDE, NUCLEOTIDES, CodonAlignment

# A base or codon that an alignment lacks gets this frequency, which keeps every rate matrix reversible.
MIN_FREQUENCY = 1e-10
EM_ITERATIONS, MAX_CORRECTION_ITERATIONS = 30, 100
# In one unit of time a codon with this dN/dS has one substitution, so times are close to branch lengths.
UNIT_OMEGA = 0.2
# The imaginary step of complex-step differentiation.
COMPLEX_STEP = 1e-30
# The GTR model's exchange rates, relative to A-C. The rate of A-G is `kappa`.
EXCHANGE_RATE_NAMES = ("rate_at", "rate_cg", "rate_ct", "rate_gt")
# The numbers of double and of triple mutations for each single one, before selection.
MULTINUCLEOTIDE_RATIO_NAMES = ("double_ratio", "triple_ratio")
BASE_PAIRS = tuple(combinations("ACGT", 2))

ParameterValues = Mapping[str, float]
# The values of a model's parameters by name, or kappa alone for HKY with single changes.
MutationValues = ParameterValues | float


class MutationTerms(NamedTuple):
    """A partition of the mutations into terms, each of which has one product of exchange rates.

    Attributes
    ----------
    term_indices : (codon, codon) array
        The term of each mutation. It is arbitrary where the model has no mutation.
    pair_indices : (term, 3) array
        The indices into `BASE_PAIRS` of the bases that a term exchanges, padded with `len(BASE_PAIRS)`.
    change_counts : (term,) array
        The number of positions that a term changes.
    unit_rates : (codon, codon) array
        The mutation rates if every term has the coefficient 1.
    flux : (2, term) array
        Each term's stationary nonsynonymous and synonymous flux at `unit_rates`.
    """

    term_indices: IntArray
    pair_indices: IntArray
    change_counts: IntArray
    unit_rates: Float64Array
    flux: Float64Array


@cache
def index_terms(code: GeneticCode) -> tuple[IntArray, IntArray]:
    """Group the mutations between the sense codons of `code` into terms that exchange the same base pairs.

    Returns each mutation's term index (source codon, target codon), and each term's indices (term, 3) into
    `BASE_PAIRS`, padded with `len(BASE_PAIRS)`. Terms of single changes come first.
    """
    pair_table = np.full((4, 4), len(BASE_PAIRS))
    for pair_index, pair in enumerate(BASE_PAIRS):
        first, second = map(NUCLEOTIDES.index, pair)
        pair_table[first, second] = pair_table[second, first] = pair_index
    pairs = np.sort(pair_table[code.base_indices[:, None], code.base_indices])
    is_mutation = code.difference_counts > 0
    keys = code.difference_counts * 7**3 + pairs @ (7**2, 7, 1)
    term_keys, first_indices = np.unique(keys[is_mutation], return_index=True)
    return np.searchsorted(term_keys, keys), pairs[is_mutation][first_indices]


def classify_mutations(code: GeneticCode) -> IntArray:
    """Return the type (codon, codon) of each change under `code`: 2 if synonymous, plus 1 if a transition."""
    return np.asarray(2 * code.is_synonymous + np.minimum(code.transition_counts, 1))


class MutationModel:
    """Mutation rates between codons, in a time unit that does not depend on dN/dS.

    The methods take the parameter `values`, and use those of `EXCHANGE_RATE_NAMES` and
    `MULTINUCLEOTIDE_RATIO_NAMES` if they are present. The rate of a multi-nucleotide change is proportional
    to the product of the exchange rates at its positions.

    Parameters
    ----------
    code
        The genetic code, whose sense codons are the states.
    codon_frequencies
        Shape (codon,): the stationary distribution. If it depends on parameters, it is that at their
        defaults, and `compute_frequencies` gives any other.
    unbiased_rates
        Shape (codon, codon): the rates of single, double and triple changes if all exchange rates are 1,
        reversible with respect to `codon_frequencies`.
    """

    # Whether families of synonymous codons that vary in the same way, such as GCN and CCN, have the same
    # rates within them. One family can then represent the others where dN/dS is zero.
    has_equivalent_families = False
    # The parameters on which the codon frequencies, or the rates of mutation to each base, depend.
    frequency_names: tuple[str, ...] = ()

    def __init__(
        self, code: GeneticCode, codon_frequencies: Float64Array, unbiased_rates: Float64Array
    ) -> None:
        self.genetic_code, self.codon_frequencies = code, codon_frequencies
        self._unbiased_rates = unbiased_rates
        self._single_terms = self._build_terms(max_change_count=1)
        flux = codon_frequencies[:, None] * self._single_terms.unit_rates
        self.mutation_types = classify_mutations(code)
        # The flux at kappa = 1. Rows: nonsynonymous, synonymous. Columns: transversion, transition.
        self.flux_by_type = np.bincount(self.mutation_types.ravel(), flux.ravel(), 4).reshape(2, 2)

    def _build_terms(self, max_change_count: int) -> MutationTerms:
        """Return the terms of the mutations that change at most `max_change_count` positions.

        A term is a group of mutations that exchange the same base pairs, and so share a rate coefficient.
        """
        code, (term_indices, pair_indices) = self.genetic_code, index_terms(self.genetic_code)
        change_counts = (pair_indices < len(BASE_PAIRS)).sum(axis=1)
        term_count = np.count_nonzero(change_counts <= max_change_count)
        is_included = code.difference_counts <= max_change_count
        term_indices, unit_rates = term_indices * is_included, self._unbiased_rates * is_included
        flux = np.bincount(
            (term_indices + term_count * code.is_synonymous).ravel(),
            (self.codon_frequencies[:, None] * unit_rates).ravel(),
            2 * term_count,
        )
        return MutationTerms(
            term_indices,
            pair_indices[:term_count],
            change_counts[:term_count],
            unit_rates,
            flux.reshape(2, -1),
        )

    @cached_property
    def _all_terms(self) -> MutationTerms:
        """The terms of single, double and triple changes."""
        return self._build_terms(max_change_count=3)

    def _get_terms(self, values: MutationValues) -> MutationTerms:
        """Return the mutation terms (groups that share a rate coefficient) of the model with these `values`.

        `values` maps parameter names to values, or is kappa alone. Double and triple changes are included
        only if it has "double_ratio".
        """
        has_ratios = isinstance(values, Mapping) and MULTINUCLEOTIDE_RATIO_NAMES[0] in values
        return self._all_terms if has_ratios else self._single_terms

    def _compute_term_flux(self, values: MutationValues) -> Any:
        """Return each term's nonsynonymous and synonymous flux (2, term) if its coefficient is 1.

        `values` is kappa alone, or maps parameter names to values. A subclass whose flux depends on them
        adds their axes in front.
        """
        return self._get_terms(values).flux

    def compute_frequencies(self, values: MutationValues) -> Float64Array:
        """Return the stationary distribution (codon,) at `values`: kappa alone, or values by name."""
        return self.codon_frequencies

    def estimate_frequency_information(self, site_count: int, substitution_count: float) -> Float64Array:
        """Return a rough information matrix (name, name) for the logarithms of `frequency_names`.

        The gene has `site_count` codons, and `substitution_count` substitutions on its whole tree.
        """
        return np.zeros((0, 0))

    def compute_coefficients(self, values: MutationValues) -> Any:
        """Return the coefficient of each mutation term at the parameter `values`, with shape (..., term).

        A term is a group of mutations that exchange the same base pairs, and its coefficient multiplies their
        unit rates. `values` is kappa alone, or maps "kappa" and any of `EXCHANGE_RATE_NAMES` and
        `MULTINUCLEOTIDE_RATIO_NAMES` to values. These may be arrays, which are broadcast to the leading axes,
        or complex for complex-step differentiation.
        """
        return self._scale_coefficients(values, self._compute_term_flux(values))

    def _scale_coefficients(self, values: MutationValues, flux: Any) -> Any:
        """Return `compute_coefficients(values)`, given the `flux` (..., 2, term) of `_compute_term_flux`."""
        terms, values = self._get_terms(values), values if isinstance(values, Mapping) else {"kappa": values}
        kappa = values["kappa"]
        rate_at, rate_cg, rate_ct, rate_gt = (
            values.get(name, kappa if name == "rate_ct" else 1.0) for name in EXCHANGE_RATE_NAMES
        )
        ratios = [values.get(name, 0.0) for name in MULTINUCLEOTIDE_RATIO_NAMES]
        # The six exchange rates, the padding of `pair_indices`, and the ratios by the number of changes.
        factors = stack_last([1.0, kappa, rate_at, rate_cg, rate_ct, rate_gt, 1.0, 1.0, *ratios])
        coefficients = factors[..., terms.pair_indices].prod(axis=-1)
        if terms is not self._single_terms:
            flux_by_count = (coefficients * flux.sum(axis=-2)) @ np.eye(3)[terms.change_counts - 1]
            coefficients = coefficients * (factors[..., -3:] / flux_by_count)[..., terms.change_counts - 1]
        time_unit = (coefficients * ((UNIT_OMEGA, 1.0) @ flux)) @ terms.change_counts
        return coefficients / time_unit[..., None]

    def build_matrix(self, values: MutationValues) -> Float64Array:
        """Return the mutation rates at the parameter `values`, with shape (codon, codon).

        `values` is kappa alone, or maps parameter names to values. Rows are source codons, and the diagonal
        is zero.
        """
        terms = self._get_terms(values)
        return np.asarray(terms.unit_rates * self.compute_coefficients(values)[terms.term_indices])

    def list_inputs(self, values: Mapping[str, Any]) -> list[Any]:
        """Return the numbers through which the parameter `values` determine the rates and the frequencies.

        They are the coefficients of the mutation terms. The values may be complex arrays of one axis, for
        complex-step differentiation, and each input then has that axis.
        """
        return list(self.compute_coefficients(values).T)

    def backpropagate(
        self, values: Mapping[str, Any], matrix_gradient: Float64Array, frequency_gradient: Float64Array
    ) -> Float64Array:
        """Return a function's derivatives (input,) in `list_inputs(values)`, at the parameter `values`.

        `matrix_gradient` (codon, codon) and `frequency_gradient` (codon,) are its derivatives in
        `build_matrix(values)` and in `compute_frequencies(values)`.
        """
        terms = self._get_terms(values)
        return np.bincount(
            terms.term_indices.ravel(), (matrix_gradient * terms.unit_rates).ravel(), len(terms.change_counts)
        )

    def compute_substitution_rate(self, omega: Any, values: MutationValues) -> Any:
        """Return the nucleotide substitutions per codon per unit time at the dN/dS `omega` and the `values`.

        `values` is kappa alone, or maps the mutation parameters' names to values. All may be arrays, which
        are broadcast to the result's shape, or complex for complex-step differentiation.
        """
        flux = self._compute_term_flux(values)
        rates = np.matvec(
            flux, self._scale_coefficients(values, flux) * self._get_terms(values).change_counts
        )
        return omega * rates[..., 0] + rates[..., 1]


def stack_last(items: list[Any]) -> Any:
    """Return the scalars or arrays `items`, broadcast together and stacked along a new last axis."""
    if not (arrays := [item for item in items if isinstance(item, np.ndarray)]):
        return np.array(items)
    shape = np.broadcast_shapes(*{array.shape for array in arrays})
    stacked = np.empty((*shape, len(items)), np.result_type(*items))
    for index, item in enumerate(items):
        stacked[..., index] = item
    return stacked


class MuseGaut(MutationModel):
    """Muse-Gaut mutation: a rate is the target base's entry in `frequencies`, of shape (3, 4).

    `frequencies` is indexed by codon position and base (TCAG). The states are the sense codons of the genetic
    `code`.
    """

    has_equivalent_families = True

    def __init__(self, code: GeneticCode, frequencies: Float64Array) -> None:
        super().__init__(
            code,
            compute_codon_frequencies(code, frequencies),
            build_mutation_matrix(code, frequencies, 1.0, alpha=1.0, beta=1.0),
        )

    @classmethod
    def from_alignment(cls, alignment: CodonAlignment) -> MuseGaut:
        """Return the model with the genetic code and the position frequencies of `alignment`."""
        return cls(get_genetic_code(alignment.genetic_code), estimate_position_frequencies(alignment))


class GoldmanYang(MutationModel):
    """Goldman-Yang mutation: a rate is the target codon's entry in `frequencies`, of shape (codon,).

    The codons are the sense codons of the genetic `code`. `frequencies` is raised to at least
    `MIN_FREQUENCY`, and normalised.
    """

    def __init__(self, code: GeneticCode, frequencies: Float64Array) -> None:
        frequencies = np.maximum(frequencies, MIN_FREQUENCY)
        frequencies /= frequencies.sum()
        super().__init__(code, frequencies, frequencies * (code.difference_counts > 0))


def estimate_position_frequencies(alignment: CodonAlignment, *, pool_positions: bool = False) -> Float64Array:
    """Return the base frequencies of `alignment`, with shape (3, 4) by codon position and base (TCAG).

    With `pool_positions`, the three positions have the same, pooled frequencies.
    """
    membership = (np.arange(1, ANY_NUCLEOTIDE)[:, None] >> np.arange(4)) & 1
    counts = np.array(
        [np.bincount(alignment.base_sets[..., position].ravel(), minlength=16) for position in range(3)]
    )
    counts = counts[:, 1:ANY_NUCLEOTIDE]
    return estimate_frequencies_em(
        np.tile(counts.sum(axis=0), (3, 1)) if pool_positions else counts, membership
    )


def correct_for_stop_codons(code: GeneticCode, observed_frequencies: Float64Array) -> Float64Array:
    """Return the base frequencies whose sense codons under `code` have the `observed_frequencies` (CF3x4).

    Both have shape (3, 4), by codon position and base (TCAG). The estimator is that of Kosakovsky Pond et al.
    (2010), found by iterative proportional fitting.
    """
    frequencies = observed_frequencies.copy()
    for _ in range(MAX_CORRECTION_ITERATIONS):
        previous_frequencies = frequencies.copy()
        for position, bases in enumerate(code.base_indices.T):
            expected_frequencies = np.bincount(bases, compute_codon_frequencies(code, frequencies), 4)
            frequencies[position] *= observed_frequencies[position] / expected_frequencies
            frequencies[position] = np.maximum(
                frequencies[position] / frequencies[position].sum(), MIN_FREQUENCY
            )
        if abs(frequencies - previous_frequencies).max() < MIN_FREQUENCY:
            break
    return frequencies


def estimate_frequencies_em(counts: IntArray, membership: IntArray | BoolArray) -> Float64Array:
    """Estimate state frequencies by expectation-maximisation, dividing ambiguous symbols in proportion.

    Parameters
    ----------
    counts
        Shape (row, symbol): the occurrences of each symbol. Each row is estimated independently.
    membership
        Shape (symbol, state): whether the symbol allows the state.

    Returns
    -------
    Float64Array
        Shape (row, state); each row sums to one.
    """
    frequencies = np.full((len(counts), membership.shape[1]), 1 / membership.shape[1])
    for _ in range(EM_ITERATIONS if counts[:, membership.sum(axis=1) > 1].any() else 1):
        frequencies *= (counts / (frequencies @ membership.T)) @ membership
        frequencies = np.maximum(frequencies / np.maximum(counts.sum(axis=1), 1)[:, None], MIN_FREQUENCY)
        frequencies /= frequencies.sum(axis=1, keepdims=True)
    return frequencies


def compute_codon_frequencies(code: GeneticCode, frequencies: Float64Array) -> Float64Array:
    """Return the stationary distribution (..., codon) of `code`'s sense codons, given base `frequencies`.

    `frequencies` has shape (..., 3, 4), by codon position and base (TCAG).
    """
    products = frequencies[..., np.arange(3), code.base_indices].prod(axis=-1)
    return products / products.sum(axis=-1, keepdims=True)


def build_mutation_matrix(
    code: GeneticCode, frequencies: Float64Array, kappa: float, *, alpha: float = 0.0, beta: float = 0.0
) -> Float64Array:
    """Build Muse-Gaut mutation rates between sense codons.

    Each position that differs contributes the target base's frequency, times `kappa` for a transition.

    Parameters
    ----------
    code
        The genetic code.
    frequencies
        Shape (3, 4), by codon position and base.
    kappa
        The transition/transversion rate ratio.
    alpha, beta
        Further factors for double and for triple changes.

    Returns
    -------
    Float64Array
        Shape (source codon, target codon), unnormalised and with a zero diagonal.
    """
    target_frequencies = frequencies[np.arange(3), code.base_indices]
    products = np.where(code.base_indices[:, None] != code.base_indices, target_frequencies, 1.0).prod(axis=2)
    return (
        products * kappa**code.transition_counts * np.array([0.0, 1.0, alpha, beta])[code.difference_counts]
    )
