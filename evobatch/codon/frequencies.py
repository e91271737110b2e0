"""The `codon_frequencies` setting: construction of a mutation model from an alignment's counts."""

import numpy as np

from evobatch.codon.fmutsel import FMutSel
from evobatch.codon.genetic_code import GeneticCode, get_genetic_code
from evobatch.codon.models.analysis_plan import CODON_FREQUENCY_MODELS
from evobatch.codon.mutation import (
    GoldmanYang,
    MuseGaut,
    MutationModel,
    compute_codon_frequencies,
    correct_for_stop_codons,
    estimate_frequencies_em,
    estimate_position_frequencies,
)
from evobatch.codon.neutral_model import FMUTSEL_FREQUENCY_MODELS
from evobatch.errors import InputError
from evobatch.numerics.arrays import Float64Array
from evobatch.phylo.alignment import CodonAlignment


def estimate_mutation_model(frequency_model: str, alignment: CodonAlignment) -> MutationModel:
    """Return the mutation model for `frequency_model`, with its frequencies estimated from `alignment`.

    `frequency_model` is one of `CODON_FREQUENCY_MODELS`.
    """
    code = get_genetic_code(alignment.genetic_code)
    if frequency_model == "f61":
        return GoldmanYang(code, _count_codon_frequencies(code, alignment))
    if frequency_model in FMUTSEL_FREQUENCY_MODELS:
        return FMutSel(
            code,
            _count_codon_frequencies(code, alignment),
            has_codon_fitness=not frequency_model.startswith("fmutsel0"),
            estimates_frequencies=frequency_model.endswith("_ml"),
        )
    return build_mutation_model(
        frequency_model,
        code,
        estimate_position_frequencies(alignment, pool_positions=frequency_model.startswith("f1x4")),
    )


def _count_codon_frequencies(code: GeneticCode, alignment: CodonAlignment) -> Float64Array:
    """Return the frequencies (codon,) of `code`'s sense codons in `alignment`, with ambiguities divided."""
    base_sets = alignment.base_sets.reshape(-1, 3).T
    counts = np.bincount(np.ravel_multi_index(tuple(base_sets), (16, 16, 16)))
    observed_indices = np.flatnonzero(counts)
    membership = code.match_codons(np.column_stack(np.unravel_index(observed_indices, (16, 16, 16))))
    is_informative = ~membership.all(axis=1)
    return estimate_frequencies_em(
        counts[None, observed_indices[is_informative]], membership[is_informative]
    )[0]


def build_mutation_model(frequency_model: str, code: GeneticCode, frequencies: Float64Array) -> MutationModel:
    """Return the mutation model for `frequency_model` under the genetic `code`.

    `frequency_model` is one of `CODON_FREQUENCY_MODELS`. `frequencies` has shape (3, 4), by codon position
    and base (TCAG). That cannot describe f61 or FMutSel, which raise `InputError`.
    """
    if frequency_model in FMUTSEL_FREQUENCY_MODELS:
        raise InputError(
            f"Alignments cannot be simulated under codon_frequencies={frequency_model}. "
            "Set generator_frequencies to another model, such as f3x4."
        )
    if frequency_model not in CODON_FREQUENCY_MODELS or frequency_model == "f61":
        raise InputError(
            f"codon_frequencies={frequency_model} needs counts of codons, "
            "so simulate from a `fit` that used it."
        )
    if frequency_model == "equal":
        frequencies = np.full((3, 4), 0.25)
    elif frequency_model.startswith("f1x4"):
        frequencies = np.tile(frequencies.mean(axis=0), (3, 1))
    elif frequency_model == "cf3x4":
        frequencies = correct_for_stop_codons(code, frequencies)
    if frequency_model in ("f1x4", "f3x4"):
        return GoldmanYang(code, compute_codon_frequencies(code, frequencies))
    return MuseGaut(code, frequencies)
