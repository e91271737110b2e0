"""Genotypes as rows of allele codes, with 0 for the ancestral allele, and their text in a table."""

import re
from collections.abc import Container, Sequence
from dataclasses import dataclass, replace
from functools import lru_cache

import numpy as np
from numpy.typing import NDArray

from evobatch.numerics.arrays import IntArray

AlleleCodes = NDArray[np.uint16]
WILD_TYPE_NAMES = {
    *("", "-", "0", "wt", "wild type", "wild-type", "wildtype", "wild_type", "none", "ancestor"),
    *("_wt", "p.=", "p.(=)", "c.=", "n.=", "g.="),  # HGVS and MaveDB
}
MAX_DISPLAYED_SEQUENCE_LENGTH = 30
MUTATION_SEPARATORS = re.compile(r"[\s+,;:|/]+")
# An HGVS prefix with any reference sequence before it, as in NM_000546.6(TP53):c.
_HGVS_PREFIX_REGEX = r"(?:(?![pcgnrm]\.)[^\s+,;:|/]++:)?[pcgnrm]\."
# A name extends to the next separator. The + of an intron position, as in c.88+1G>T, is none.
_HGVS_NAME_PATTERN = re.compile(
    rf"(?:{_HGVS_PREFIX_REGEX})?(?:[^\s+,;:|/]++|(?<=\d)\+(?=\d++(?:[ACGTUacgtu]>|[_=]|del|dup|ins|inv)))+"
)
_HGVS_GROUP_PATTERN = re.compile(rf"(?<![^\s+,;:|/])({_HGVS_PREFIX_REGEX})(?:\[([^\]]*)\]|\(([^)]*)\))")
# The protein change that follows a nucleotide change, as in c.5C>G (p.Ala2Gly).
_HGVS_CONSEQUENCE_PATTERN = re.compile(r"(?<=[^\s+,;:|/])\s*+\(p\.(?:[^()]|\([^()]*\))*+\)")
# Enrich2's row of synonymous variants, HGVS's p.Ala2=, and a residue that replaces itself, as in A2A.
_UNCHANGED_PATTERN = re.compile(
    rf"_sy|{_HGVS_PREFIX_REGEX}[\w+*-]*=|(?:.*[._-])?(?:([A-Za-z*]{{1,3}})\d+\1|\d+([ACGTU])>\2)"
)


@dataclass(frozen=True)
class Locus:
    """One locus and its alleles. An allele code is an index into `states`."""

    name: str
    states: tuple[str, ...]  # as the table writes them, the ancestral one first
    mutation_names: tuple[str, ...]  # of the mutation to each derived state
    position: int = 0  # 0-based index in the sequence

    @classmethod
    def from_states(cls, name: str, states: Sequence[str], position: int = 0) -> Locus:
        """Return the locus `name` at `position` with `states`, of which the first is ancestral.

        `states` are the alleles as the table writes them, and `position` is the 0-based index in the
        sequence. Its mutations are called `name:state`, or `name` alone if the locus is biallelic.
        """
        mutation_names = [name] if len(states) == 2 else [f"{name}:{state}" for state in states[1:]]
        return cls(name, tuple(states), tuple(mutation_names), position)


@dataclass(frozen=True, eq=False)
class GenotypeTable:
    """The genotype of each row, as two arrays of allele codes with shape (rows, loci).

    In a haploid table, `first_alleles` and `second_alleles` are the same object.
    """

    loci: tuple[Locus, ...]
    first_alleles: AlleleCodes
    second_alleles: AlleleCodes
    names: NDArray[np.object_]  # by row, as the table writes it
    notation: str  # "letters", "columns", "names", or "dosage" for digits that count a diploid's copies
    ancestral_sequence: str = ""  # in the "letters" notation; includes invariant positions
    is_paired: bool = False  # whether each genotype is written as two alleles
    is_zero_padded: bool = False  # whether stripped leading zeros were restored

    @property
    def allele_counts(self) -> list[int]:
        """The number of alleles at each locus."""
        return [len(locus.states) for locus in self.loci]

    def select_rows(self, rows: IntArray) -> GenotypeTable:
        """Return a table of the genotypes at the indices `rows`.

        `rows`, shape (selected rows,), holds 0-based row indices, in the order of the result.
        """
        first = self.first_alleles[rows]
        second = first if self.second_alleles is self.first_alleles else self.second_alleles[rows]
        return replace(self, first_alleles=first, second_alleles=second, names=self.names[rows])

    def append_ancestor(self) -> GenotypeTable:
        """Return a table with the ancestral genotype as an additional last row."""
        ancestor = np.zeros((1, len(self.loci)), np.uint16)
        first = np.concatenate([self.first_alleles, ancestor])
        second = (
            first
            if self.second_alleles is self.first_alleles
            else np.concatenate([self.second_alleles, ancestor])
        )
        names = np.append(self.names, self.format_genotype(ancestor[0], ancestor[0]))
        return replace(self, first_alleles=first, second_alleles=second, names=names)

    def format_genotype(self, first: AlleleCodes, second: AlleleCodes) -> str:
        """Return the genotype with the allele codes `first` and `second` in the table's notation.

        Both have shape (loci,) and index the `states` of each locus, with 0 for the ancestral allele. They
        are the two haplotypes of a diploid, and are equal for a haploid. The genotype need not have a row.
        """
        if self.notation == "dosage":
            return "".join(map(str, first + second))
        return "/".join(map(self._format_haplotype, [first, second] if self.is_paired else [first]))

    def list_mutations(self, codes: AlleleCodes) -> list[str]:
        """Return the names of the mutations from the ancestor to the allele `codes`, shape (loci,).

        Each code indexes the `states` of its locus, with 0 for the ancestral allele. The result has one name
        per nonzero code, in locus order.
        """
        return [self.loci[locus].mutation_names[codes[locus] - 1] for locus in np.flatnonzero(codes)]

    def format_short_name(self, name: str, codes: AlleleCodes) -> str:
        """Return `name`, or the mutations in its allele `codes` if it is too long a sequence to print.

        `name` is the genotype as the table writes it, and `codes` has its allele index at each locus, shape
        (loci,), with 0 for ancestral. The mutations are joined by "+", as in A42G+E104K; with none, the
        result is "the ancestor".
        """
        if self.notation != "letters" or len(name) <= MAX_DISPLAYED_SEQUENCE_LENGTH:
            return name
        return "+".join(self.list_mutations(codes)) or "the ancestor"

    def find_genotype(self, setting_values: Sequence[str]) -> AlleleCodes | None:
        """Return the allele codes, shape (loci,), of the genotype that `setting_values` names.

        `setting_values` is the value of a setting such as `target`: one genotype as the table writes it, one
        state per locus, or mutation names. A code indexes the `states` of its locus, with 0 for the ancestral
        allele. Returns None if it is unknown or heterozygous.
        """
        for text in ("".join(setting_values), ",".join(setting_values)):
            if len(rows := np.flatnonzero(self.names == text)):
                return (
                    self.first_alleles[rows[0]]
                    if (self.first_alleles[rows[0]] == self.second_alleles[rows[0]]).all()
                    else None
                )
        mutation_names = set(parse_mutation_list("+".join(setting_values)))
        if self.notation == "names":
            states = [next(iter(mutation_names & set(locus.states)), "") for locus in self.loci]
            states = states if mutation_names <= set(states) else []
        else:
            states = split_states(setting_values, len(self.ancestral_sequence or self.loci))
            if self.ancestral_sequence and len(states) == len(self.ancestral_sequence):
                states = [states[locus.position] for locus in self.loci]
            if len(states) == len(self.loci):
                states = [*map(match_case, states, (locus.states for locus in self.loci), strict=True)]
        if len(states) == len(self.loci) and all(
            state in locus.states for state, locus in zip(states, self.loci, strict=True)
        ):
            return np.array(
                [*map(tuple.index, (locus.states for locus in self.loci), states, strict=True)], np.uint16
            )
        codes = [
            next((code for code, name in enumerate(locus.mutation_names, 1) if name in mutation_names), 0)
            for locus in self.loci
        ]
        return np.array(codes, np.uint16) if np.count_nonzero(codes) == len(mutation_names) else None

    def _format_haplotype(self, codes: AlleleCodes) -> str:
        """Return one haplotype's allele `codes`, shape (loci,), as text in the table's notation.

        Each code indexes the `states` of its locus, with 0 for the ancestral allele.
        """
        states = [locus.states[code] for locus, code in zip(self.loci, codes.tolist(), strict=True)]
        if self.notation == "names":
            return "+".join(filter(None, states)) or "wt"
        if self.notation == "columns":
            return choose_state_separator(self.loci).join(states)
        characters = list(self.ancestral_sequence)
        for locus, state in zip(self.loci, states, strict=True):
            characters[locus.position] = state
        return "".join(characters)


def choose_state_separator(loci: Sequence[Locus]) -> str:
    """Return the separator for the states of `loci`: "" if each is one character, and otherwise ","."""
    return "" if all(len(state) == 1 for locus in loci for state in locus.states) else ","


def split_states(setting_values: Sequence[str], locus_count: int) -> list[str]:
    """Return the allele states, in locus order, of the genotype that a setting gives as `setting_values`.

    A single value is split at commas or, if it has none, into characters, unless `locus_count`, the number of
    loci, is 1. Several values are returned unchanged. The length of the result is not checked.
    """
    if len(setting_values) != 1 or locus_count == 1:
        return list(setting_values)
    return setting_values[0].split(",") if "," in setting_values[0] else list(setting_values[0])


def match_case(state: str, known_states: Container[str]) -> str:
    """Return the allele `state` from a setting, in upper or lower case if `known_states` has it only so."""
    return next((text for text in (state, state.upper(), state.lower()) if text in known_states), state)


def parse_mutation_list(text: str) -> list[str]:
    """Return the mutation names in `text`, or an empty list for the wild type.

    Names are separated by whitespace or any of `+,;:|/`, as in A42G+E104K. HGVS is supported:
    p.[Ala2Gly;Glu3Lys] gives p.Ala2Gly and p.Glu3Lys, and c.5C>G (p.Ala2Gly) gives c.5C>G. A name that
    changes nothing, such as p.Ala2= or A2A, is omitted.
    """
    if text.lower() in WILD_TYPE_NAMES:
        return []
    if "." in text:
        text = _HGVS_GROUP_PATTERN.sub(
            lambda group: ";".join(
                group[1] + part.strip("() ") for part in re.split("[;,]", group[2] or group[3] or "=")
            ),
            _HGVS_CONSEQUENCE_PATTERN.sub("", text),
        )
    is_hgvs = "." in text or ">" in text
    names = _HGVS_NAME_PATTERN.findall(text) if is_hgvs else MUTATION_SEPARATORS.split(text)
    return list(filter(_is_change, names))


@lru_cache(maxsize=2**16)  # the rows of a large table repeat the same names
def _is_change(name: str) -> bool:
    """Return whether the mutation `name` changes the sequence, unlike "", A2A or p.Ala2=."""
    return bool(name) and not _UNCHANGED_PATTERN.fullmatch(name)


def rank_genotypes(codes: AlleleCodes) -> IntArray:
    """Return the dense rank of each row of `codes`, shape (rows, loci), among the distinct rows.

    `codes` holds the allele index at each locus. The result has shape (rows,); ranks start at 0, and equal
    rows share one. The last locus is the most significant, so biallelic genotypes are ranked in order of bit
    mask.
    """
    order = np.lexsort(codes.T)
    sorted_codes = codes[order]
    rank = np.zeros(len(codes), np.int64)
    rank[order[1:]] = np.cumsum((sorted_codes[1:] != sorted_codes[:-1]).any(axis=1))
    return rank


def encode_bit_masks(codes: AlleleCodes, loci: Sequence[int] | IntArray) -> IntArray:
    """Return a bit mask per row of `codes`, in which bit i is set if `loci[i]` has a derived allele.

    `codes` holds allele codes (0 for ancestral, positive for derived), shape (rows, all loci), and `loci`
    holds column indices into it. The result has shape (rows,).
    """
    masks = np.zeros(len(codes), np.int64)
    for bit, locus in enumerate(loci):
        masks |= (codes[:, locus] > 0).astype(np.int64) << bit
    return masks
