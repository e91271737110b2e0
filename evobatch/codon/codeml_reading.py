"""The rules by which codeml reads dots, stop codons and numbered tips, where they differ from ours."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from evobatch.codon.reading_frame import STOP_SYMBOL, translate_codons
from evobatch.errors import InputError, format_truncated_list
from evobatch.formats.molecular.sequences import (
    MATCH_SYMBOL,
    RawAlignment,
    encode_base_masks,
    expand_match_symbols,
)
from evobatch.phylo.alignment import CodonAlignment
from evobatch.phylo.matching import has_numbered_tips
from evobatch.phylo.names import NameIndex, check_taxon_names
from evobatch.phylo.tree import Tree


def expand_dots(sequences: RawAlignment) -> RawAlignment:
    """Return `sequences` with each dot replaced by the first sequence's base; that one may have no dot."""
    first_row = next(iter(sequences.rows), "")
    if MATCH_SYMBOL in first_row:
        raise InputError(
            f"has a dot in its first sequence, {sequences.names[0]}, where codeml has no base to copy. "
            "Write gaps as dashes, or set codeml_reading=false."
        )
    return replace(
        sequences, rows=tuple(expand_match_symbols(row, first_row, MATCH_SYMBOL) for row in sequences.rows)
    )


def drop_stop_columns(alignment: CodonAlignment, sequences: RawAlignment) -> tuple[CodonAlignment, list[str]]:
    """Return `alignment` without the columns in which any sequence has a stop codon, and a note on them.

    `alignment` was built from `sequences`, whose stops it has masked. There is no note if no column is lost.
    """
    base_count = 3 * int(alignment.site_numbers[-1])
    bases = np.array([encode_base_masks(row[:base_count]) for row in sequences.rows])
    amino_acids = translate_codons(bases.reshape(len(bases), -1, 3), alignment.genetic_code)
    has_stop = (amino_acids == STOP_SYMBOL).any(axis=0)[alignment.site_numbers - 1]
    if not has_stop.any():
        return alignment, []
    if has_stop.all():
        raise InputError("has a stop codon in every column, and codeml drops each such column.")
    site_numbers = format_truncated_list(list(map(str, alignment.site_numbers[has_stop])))
    return (
        replace(
            alignment,
            base_sets=alignment.base_sets[:, ~has_stop],
            site_numbers=alignment.site_numbers[~has_stop],
        ),
        [f"Columns with a stop codon were dropped, as in codeml: codon {site_numbers}."],
    )


def resolve_tip_numbers(tree: Tree, sequence_names: Sequence[str]) -> tuple[Tree, list[str]]:
    """Return `tree` with names for its numbered tips if it has named ones too, and any note for the user.

    A number that is not itself in `sequence_names` is a position in that list, from 1. The note says that
    numbers were matched as names where codeml would take them as positions.
    """
    name_by_number = {str(number): name for number, name in enumerate(sequence_names, 1)}
    name_index = NameIndex(sequence_names)
    numbered_tips = [tip for tip in tree.tip_names if tip in name_by_number]
    if not all(map(name_index.find, numbered_tips)):
        if not has_numbered_tips(tree):
            tree = replace(tree, tip_names=tuple(name_by_number.get(tip, tip) for tip in tree.tip_names))
            check_taxon_names(tree.tip_names, "tip")
        return tree, []
    moved_tips = [tip for tip in numbered_tips if name_by_number[tip] != tip]
    return tree, [
        "Numbered tips were matched to the sequences with those names, whereas codeml takes a number as a "
        f"position in the file: {format_truncated_list(moved_tips)}."
    ] * bool(moved_tips)
