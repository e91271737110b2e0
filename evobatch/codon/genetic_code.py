"""The NCBI genetic codes whose stop codons are unambiguous."""

from dataclasses import dataclass
from functools import cache, cached_property
from itertools import product

import numpy as np
from Bio.Data.CodonTable import unambiguous_dna_by_id
from numpy.typing import NDArray

from evobatch.errors import InputError, format_suggestion
from evobatch.phylo.alignment import NUCLEOTIDES

ALL_CODONS = tuple("".join(bases) for bases in product(NUCLEOTIDES, repeat=3))


@dataclass(frozen=True, eq=False)
class GeneticCode:
    """An NCBI translation table. Its sense codons, in TCAG order, are the states of a codon model."""

    number: int
    name: str
    codons: tuple[str, ...]
    amino_acids: str  # one letter for each sense codon
    stop_codons: tuple[str, ...]

    @cached_property
    def base_indices(self) -> NDArray[np.int64]:
        """Indices into `NUCLEOTIDES`, with shape (sense codon, 3)."""
        return np.array([[NUCLEOTIDES.index(base) for base in codon] for codon in self.codons])

    @cached_property
    def is_synonymous(self) -> NDArray[np.bool_]:
        """Whether two sense codons encode the same amino acid, with shape (codon, codon)."""
        amino_acids = np.array(list(self.amino_acids))
        return amino_acids[:, None] == amino_acids

    @cached_property
    def difference_counts(self) -> NDArray[np.int64]:
        """The number of positions at which two sense codons differ, with shape (codon, codon)."""
        return (self.base_indices[:, None] != self.base_indices).sum(axis=2)

    @cached_property
    def transition_counts(self) -> NDArray[np.int64]:
        """The number of transitions (T-C or A-G) between two sense codons, with shape (codon, codon)."""
        return ((self.base_indices[:, None] ^ self.base_indices) == 1).sum(axis=2)

    def match_codons(self, base_sets: NDArray[np.uint8]) -> NDArray[np.bool_]:
        """Return a mask (..., codon) of the sense codons that the bit masks `base_sets` (..., 3) allow.

        A bit mask is the set of bases possible at one codon position: T = 1, C = 2, A = 4 and G = 8.
        """
        return np.asarray(((base_sets[..., None, :] >> self.base_indices.astype(np.uint8)) & 1).all(axis=-1))


@cache
def load_genetic_codes() -> dict[int, GeneticCode]:
    """Return every genetic code whose stop codons are unambiguous, keyed by NCBI number."""
    codes = {}
    for number, table in sorted(unambiguous_dna_by_id.items()):
        if not any(stop in table.forward_table for stop in table.stop_codons):
            codons = tuple(codon for codon in ALL_CODONS if codon in table.forward_table)
            amino_acids = "".join(table.forward_table[codon] for codon in codons)
            stops = tuple(codon for codon in ALL_CODONS if codon not in codons)
            codes[number] = GeneticCode(number, table.names[0], codons, amino_acids, stops)
    return codes


def get_genetic_code(key: int | str) -> GeneticCode:
    """Return the genetic code whose NCBI number or name is `key`, or raise `InputError`.

    Names are case-insensitive, and spaces, underscores and hyphens are equivalent.
    """
    number_by_name = {"universal": 1}
    for number, table in sorted(unambiguous_dna_by_id.items(), reverse=True):
        number_by_name |= {_normalise_name(name): number for name in (str(number), *table.names) if name}
    normalised_key = _normalise_name(str(key))
    if normalised_key not in number_by_name:
        choices = ", ".join(f"{code.number} ({code.name})" for code in load_genetic_codes().values())
        raise InputError(
            f"Unknown genetic code {key!r}.{format_suggestion(normalised_key, number_by_name)} "
            f"The codes are {choices}."
        )
    if number_by_name[normalised_key] not in load_genetic_codes():
        raise InputError(
            f"Genetic code {key!r} reads some codons as either a stop or an amino acid, "
            "which a codon model cannot represent."
        )
    return load_genetic_codes()[number_by_name[normalised_key]]


def _normalise_name(name: str) -> str:
    """Return `name` in lower case, with its words joined by underscores."""
    return "_".join(name.lower().replace("-", " ").replace("_", " ").split())
