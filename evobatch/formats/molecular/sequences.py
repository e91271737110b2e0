"""Aligned sequences as text, before they are encoded."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import filterfalse

import numpy as np
from numpy.typing import NDArray

from evobatch.errors import InputError
from evobatch.phylo.alignment import ANY_NUCLEOTIDE, IUPAC_SYMBOLS
from evobatch.phylo.tree import Tree

MAX_CODONS = 1_000_000
# Gaps and unknown bases, with BioEdit's ~ and the ! and * by which MACSE marks frameshifts and stops.
MISSING_SYMBOLS = "-?X~!*"
MATCH_SYMBOL, FRAMESHIFT_SYMBOL = ".", "!"
VALID_SYMBOLS = IUPAC_SYMBOLS[1:] + "U" + MISSING_SYMBOLS + MATCH_SYMBOL

_BASE_MASK_BY_BYTE = np.zeros(256, dtype=np.uint8)
_BASE_MASK_BY_BYTE[list(IUPAC_SYMBOLS.encode())] = np.arange(len(IUPAC_SYMBOLS))
_BASE_MASK_BY_BYTE[ord("U")] = _BASE_MASK_BY_BYTE[ord("T")]
_BASE_MASK_BY_BYTE[list((MISSING_SYMBOLS + MATCH_SYMBOL).encode())] = ANY_NUCLEOTIDE
_BASE_MASK_BY_BYTE[ord("a") : ord("z") + 1] = _BASE_MASK_BY_BYTE[ord("A") : ord("Z") + 1]

INVALID_SYMBOL_PATTERN = re.compile(f"[^{re.escape(VALID_SYMBOLS + VALID_SYMBOLS.lower())}]")
INVALID_RESIDUE_PATTERN = re.compile(f"[^A-Za-z{re.escape(MISSING_SYMBOLS + MATCH_SYMBOL)}]")


@dataclass(frozen=True)
class RawAlignment:
    """The contents of an alignment file. Rows contain no whitespace and may differ in length."""

    names: tuple[str, ...]
    rows: tuple[str, ...]
    tree: Tree | None = None  # set if the file contains a tree and the caller requested it
    notes: tuple[str, ...] = ()
    is_protein: bool = False
    code_table: str = ""  # the name of the genetic code that the file declares, if any


def strip_spaces_and_numbers(text: str) -> str:
    """Return the sequence `text` without whitespace and without whitespace-delimited position numbers."""
    return "".join(filterfalse(str.isdigit, text.split()))


def expand_match_symbols(row: str, first_row: str, match_symbol: str) -> str:
    """Return `row` with each `match_symbol` replaced by the base of `first_row` at that position.

    `row` is an aligned sequence, and `first_row` the first sequence of its alignment. `match_symbol` is the
    character, such as ".", that means "same as in the first sequence".
    """
    return re.sub(f"{re.escape(match_symbol)}+", lambda run: first_row[run.start() : run.end()], row)


def check_alignment_length(base_count: int) -> None:
    """Raise `InputError` if `base_count` nucleotides exceed `MAX_CODONS` codons."""
    if base_count > 3 * MAX_CODONS:
        raise InputError(f"has {base_count // 3:,} codons; the limit is {MAX_CODONS:,}.")


def is_protein(rows: Sequence[str]) -> bool:
    """Return whether the sequences `rows` are amino acids: over a fifth of their first letters are no bases.

    N and X are not counted, because both alphabets use them for unknown. Some letter must also be no
    nucleotide ambiguity code.
    """
    sample = "".join(row[:5000] for row in rows[:: 1 + len(rows) // 8]).encode().upper()
    letters = sample.translate(None, f"N{MISSING_SYMBOLS}{MATCH_SYMBOL}".encode())
    non_bases = letters.translate(None, b"ACGTU")
    return len(non_bases) > 0.2 * len(letters) and bool(non_bases.translate(None, IUPAC_SYMBOLS.encode()))


def encode_base_masks(row: str) -> NDArray[np.uint8]:
    """Return the bit mask of possible bases for each symbol of `row`, with 0 for an invalid symbol.

    `row` is a nucleotide sequence. A mask is the sum of 1 for T, 2 for C, 4 for A and 8 for G, which is the
    index of its symbol in `IUPAC_SYMBOLS`, and a gap allows any base. The shape is (len(row),) for ASCII
    text; any other character gives several entries, the first of them 0.
    """
    return _BASE_MASK_BY_BYTE[np.frombuffer(row.encode("ascii", "backslashreplace"), dtype=np.uint8)]
