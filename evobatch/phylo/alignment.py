"""Aligned coding sequences."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import NDArray

AMINO_ACIDS = "ACDEFGHIKLMNPQRSTVWY"
NUCLEOTIDES = "TCAG"
ANY_NUCLEOTIDE = 0b1111
# The IUPAC symbol of each set of bases, indexed by bit mask.
IUPAC_SYMBOLS = "!TCYAWMHGKSBRDVN"


@dataclass(frozen=True, eq=False)
class CodonAlignment:
    """A codon alignment in which each nucleotide is a bit mask: bit i is set if it may be `NUCLEOTIDES[i]`.

    A gap has all four bits set. Every codon is compatible with at least one sense codon of the genetic code.
    """

    names: tuple[str, ...]
    base_sets: NDArray[np.uint8]  # shape (taxa, sites, 3)
    site_numbers: NDArray[np.int64]  # shape (sites,): the 1-based codon column in the user's file
    genetic_code: int  # NCBI translation table number

    @property
    def site_count(self) -> int:
        """The number of codon columns."""
        return len(self.site_numbers)

    def select_taxa(self, names: Sequence[str]) -> CodonAlignment:
        """Return the alignment of the sequences in `names`, in that order, such as a tree's tip order."""
        row_by_name = {name: index for index, name in enumerate(self.names)}
        return replace(
            self, names=tuple(names), base_sets=self.base_sets[[row_by_name[name] for name in names]]
        )

    def decode_sequences(self) -> list[str]:
        """Return one string of IUPAC symbols per taxon; a gap is decoded as N."""
        symbols = np.frombuffer(IUPAC_SYMBOLS.encode(), dtype=np.uint8)[self.base_sets]
        return [row.tobytes().decode() for row in symbols]


def format_fasta(alignment: CodonAlignment) -> str:
    """Return `alignment` as FASTA text, with one line per sequence."""
    rows = zip(alignment.names, alignment.decode_sequences(), strict=True)
    return "".join(f">{name}\n{sequence}\n" for name, sequence in rows)
