"""Masking of the columns that a NEXUS file excludes with ELIMINATE, EXCLUDE or a starred EXSET."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np

from evobatch.errors import InputError
from evobatch.formats.molecular.sequences import RawAlignment
from evobatch.numerics.arrays import BoolArray

_SET_DEFINITION_PATTERN = re.compile(
    r"\s*(?P<star>\*?)\s*(?P<name>[^=(]*)(?P<form>\([^)]*\))?[^=]*=(?P<columns>.*)", re.S
)
_RANGE_PATTERN = re.compile(r"(\d{1,9}|\.)(?:-(\d{1,9}|\.))?(?:\\([1-9]\d{0,8}))?")


def mask_excluded_columns(
    sequences: RawAlignment, commands: Sequence[tuple[str, str]], *, is_only_matrix: bool
) -> RawAlignment:
    """Replace the excluded codons with missing data, so that the other codons keep their site numbers.

    Parameters
    ----------
    sequences
        The parsed matrix.
    commands
        The lower-case keyword and the argument text of each other command in the file.
    is_only_matrix
        Whether the file has a single matrix. Otherwise an exclusion is ambiguous and raises `InputError`.

    Returns
    -------
    RawAlignment
        The masked alignment, with a note if any column is excluded.
    """
    named_sets: dict[str, str] = {}
    exclusion_lists, active_exset = [], ""
    for keyword, arguments in commands:
        if keyword in ("eliminate", "exclude"):  # PAUP* and MrBayes write EXCLUDE
            exclusion_lists.append(arguments)
        elif keyword in ("charset", "exset") and (
            definition := _SET_DEFINITION_PATTERN.fullmatch(arguments.lower())
        ):
            columns = definition["columns"]
            if "vector" in (definition["form"] or ""):
                columns = " ".join(
                    str(i) for i, flag in enumerate("".join(columns.split()), 1) if flag == "1"
                )
            named_sets[definition["name"].strip(" \t\n'")] = columns
            if keyword == "exset" and definition["star"]:
                active_exset = columns
    if not sequences.rows or not (column_list := " ".join([*exclusion_lists, active_exset]).strip().lower()):
        return sequences
    if not is_only_matrix:
        raise InputError("leaves out columns of one of its several matrices. Save the alignment on its own.")
    excluded = _parse_column_mask(column_list, named_sets, len(sequences.rows[0]))
    if (np.add.reduceat(excluded, np.arange(0, len(excluded), 3), dtype=int) % 3).any():
        raise InputError(
            "leaves out parts of codons with EXSET, ELIMINATE or EXCLUDE. Codon models need whole ones: "
            "remove that command, or delete the columns."
        )
    rows = tuple("".join(np.where(excluded, "?", list(row)).tolist()) for row in sequences.rows)
    note = f"The file's EXSET, ELIMINATE or EXCLUDE leaves out codons: {excluded.sum() // 3:,} in all."
    return replace(sequences, rows=rows, notes=(*sequences.notes, note))


def _parse_column_mask(column_list: str, named_sets: Mapping[str, str], column_count: int) -> BoolArray:
    """Return a mask of length `column_count` for the ranges and `named_sets` that `column_list` mentions.

    `column_list` is a NEXUS list of 1-based column ranges and set names, such as "1-30 exon2". `named_sets`
    has such a list for each set name. The mask is true at the listed columns.
    """
    mask = np.zeros(column_count, dtype=bool)
    for word in dict.fromkeys(re.sub(r"\s*([-\\])\s*", r"\1", column_list).replace(",", " ").split()):
        if range_match := _RANGE_PATTERN.fullmatch(word):
            first, last = (
                column_count if end == "." else int(end)
                for end in (range_match[1], range_match[2] or range_match[1])
            )
            if not 1 <= first <= last <= column_count:
                raise InputError(f"leaves out the columns {word}, but has columns 1 to {column_count}.")
            mask[first - 1 : last : int(range_match[3] or 1)] = True
        elif (name := word.strip("'")) in named_sets:
            mask |= _parse_column_mask(
                named_sets[name], {key: named_sets[key] for key in named_sets if key != name}, column_count
            )
        else:
            raise InputError(f"leaves out {word[:40]!r}, which is neither a range of columns nor a CHARSET.")
    return mask
