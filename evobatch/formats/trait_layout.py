"""Locates the taxon names and the header in the cells of a trait table."""

import re
from collections.abc import Sequence
from dataclasses import dataclass

from evobatch.errors import InputError, format_truncated_list
from evobatch.formats.measurements import list_distinct_numbers
from evobatch.formats.trait_columns import UNKNOWN_SPELLINGS, normalise_state
from evobatch.phylo.names import NameIndex, describe_missing_names

TAXON_HEADING_PATTERN = re.compile(
    r"#?(tax[oa]n?|species|tip|name|label|id|organism|scientific(?=.?name)|latin(?=.?name))"
    r"([ _.]?(name|label|id))?",
    re.IGNORECASE,
)
# Only this many leading columns are searched for names that are prefixes of the taxa.
_PREFIX_COLUMN_COUNT = 20

CellsByRow = dict[int, list[str]]  # the cells of each row, keyed by line number in the file


@dataclass(frozen=True)
class TraitLayout:
    """Where a trait table has its header and its taxa. Rows are identified by line number."""

    header_row: int | None
    taxon_columns: tuple[int, ...]  # 0-based; several, such as genus and species, are joined by a space
    name_by_row: dict[int, str]  # of each row below the header that has a name
    taxon_by_row: dict[int, str]  # of those rows that match a taxon: its name, or the prefix that matches


def find_layout(
    rows: CellsByRow, taxa: Sequence[str], taxon_headings: Sequence[str], trait_headings: Sequence[str]
) -> TraitLayout:
    """Return the header row and the taxon columns of a trait table, or raise `InputError` if ambiguous.

    `rows` has the cells of each row by line number, and `taxa` the names in the tree or alignment.
    `taxon_headings` and `trait_headings` are the columns that the settings `taxon_columns` and `traits` name;
    either may be empty.
    """
    header_row = None
    if taxon_headings:
        header_row = _find_row_with_headings(rows, taxon_headings)
        if header_row is None:
            raise InputError(
                f"has no row with the headings taxon_columns=[{','.join(taxon_headings)}]. Its first row has "
                f"{format_truncated_list(list(filter(None, next(iter(rows.values())))))}."
            )
        headings = rows[header_row]
        taxon_columns = tuple(headings.index(NameIndex(headings).find(name) or "") for name in taxon_headings)
    else:
        taxon_columns = _find_taxon_columns(rows, taxa)
    names = _join_columns(rows, taxon_columns)
    name_index = NameIndex(taxa)
    if _count_matches(names, name_index) < 2:  # tips may be named species_gene
        name_index = NameIndex(_find_prefixes(names, taxa))
    if _count_matches(names, name_index) < 2:
        problem = "`taxon_columns` lacks" if taxon_headings else "no column holds"
        raise InputError(
            f"needs a row for each taxon, but {problem} their names: "
            + describe_missing_names(taxa[:5], names)
            + ("..." if len(taxa) > 5 else ".")
        )
    name_by_row = dict(zip(rows, names, strict=True))
    taxon_by_row = {row: taxon for row, name in name_by_row.items() if (taxon := name_index.find(name))}
    header_row = header_row or _find_header_row(rows, list(taxon_by_row), taxon_columns, trait_headings)
    return TraitLayout(
        header_row,
        taxon_columns,
        {row: name for row, name in name_by_row.items() if name and row > (header_row or 0)},
        {row: taxon for row, taxon in taxon_by_row.items() if row > (header_row or 0)},
    )


def _join_columns(rows: CellsByRow, columns: Sequence[int]) -> list[str]:
    """Return, for each of `rows`, its cells at the 0-based indices `columns`, joined by a space."""
    return [" ".join([cells[column] for column in columns]).strip() for cells in rows.values()]


def _count_matches(names: Sequence[str], name_index: NameIndex) -> int:
    """Return how many distinct taxa of `name_index` are among the row `names`."""
    return len(set(filter(None, map(name_index.find, set(names)))))


def _find_prefixes(names: Sequence[str], taxa: Sequence[str]) -> set[str]:
    """Return those of the row `names` that equal one of `taxa`, or start one as Bos starts Bos_gene1."""
    index = NameIndex(filter(None, names))
    return {name for taxon in taxa if (name := index.find(taxon) or index.find_longest_prefix(taxon))}


def _find_taxon_columns(rows: CellsByRow, taxa: Sequence[str]) -> tuple[int, ...]:
    """Return the 0-based index of the column of `rows` that names the `taxa`, or those of genus and species.

    `rows` has the cells of each row by line number. Raises `InputError` if two columns match equally many
    taxa but assign them to different rows.
    """
    name_index, columns = NameIndex(taxa), list(zip(*rows.values(), strict=True))
    match_counts = [_count_matches(column, name_index) for column in columns]
    if (max_count := max(match_counts)) >= 2:
        first, *others = (column for column, count in enumerate(match_counts) if count == max_count)
        for other in others:
            if list(map(name_index.find, columns[first])) != list(map(name_index.find, columns[other])):
                raise InputError(
                    f"has the names of the taxa in columns {first + 1} and {other + 1}. Say which identifies "
                    "a row with taxon_columns=HEADING."
                )
        return (first,)
    prefixes = [_find_prefixes(column, taxa) for column in columns[:_PREFIX_COLUMN_COUNT]]
    first = max(range(len(prefixes)), key=lambda column: len(prefixes[column]))
    matched_rows = {number: cells for number, cells in rows.items() if cells[first] in prefixes[first]}
    for second in range(len(columns)):
        # A state that the tips carry in their names, as in orca_aquatic, repeats; an epithet rarely does.
        epithets = {cells[second] for cells in matched_rows.values()} - {""}
        if (
            2 * len(epithets) > len(matched_rows)
            and len(_find_prefixes(_join_columns(matched_rows, (first, second)), taxa) - prefixes[first]) > 1
        ):
            return first, second
    return (first,)


def _find_row_with_headings(rows: CellsByRow, headings: Sequence[str]) -> int | None:
    """Return the line number of the first of `rows` that has a cell for each of `headings`, or None."""
    return next((number for number, cells in rows.items() if all(map(NameIndex(cells).find, headings))), None)


def _find_header_row(
    rows: CellsByRow, matched_rows: Sequence[int], taxon_columns: Sequence[int], trait_headings: Sequence[str]
) -> int | None:
    """Return the line number of the header, or None if the table has none.

    `rows` has the cells of every row by line number. `matched_rows` are the line numbers, ascending, of those
    that name a known taxon in the 0-based `taxon_columns`. A row above them is the header if it has a heading
    such as `species` there, or the `trait_headings` that the user named. Otherwise the header is the first
    row, provided that it alone has no number or state; `InputError` is raised if that is in doubt.
    """
    leading_rows = {
        number: cells
        for number, cells in rows.items()
        if number < matched_rows[0] and any(cells[1:])  # a title has only its first cell
    }
    for number, cells in reversed(leading_rows.items()):
        if any(TAXON_HEADING_PATTERN.fullmatch(cells[column]) for column in taxon_columns):
            return number
    if trait_headings and (header_row := _find_row_with_headings(leading_rows, trait_headings)):
        return header_row
    states_by_column = {
        column: UNKNOWN_SPELLINGS.union(map(normalise_state, set(cells)))
        for column, cells in enumerate(zip(*(rows[number] for number in matched_rows), strict=True))
        if column not in taxon_columns
    }
    has_only_headings: dict[int, bool] = {}  # by line number, for each row that has some possible heading
    for number, cells in leading_rows.items():
        texts = [cells[column] for column in states_by_column if cells[column]]
        new_texts = [
            cells[column]
            for column, states in states_by_column.items()
            if normalise_state(cells[column]) not in states
        ]
        if texts and not new_texts:
            break  # this row is data, so no header is below it
        if heading_count := sum(not list_distinct_numbers([text]) for text in new_texts):
            has_only_headings[number] = heading_count == len(texts)
    if not has_only_headings:
        return None
    first_row, *other_rows = has_only_headings
    competing_rows = [number for number in other_rows if has_only_headings[number]]
    if competing_rows or not has_only_headings[first_row]:
        doubt = (
            f"row {first_row} or row {competing_rows[0]}" if competing_rows else f"row {first_row}, or absent"
        )
        raise InputError(
            f"has a header that could be {doubt}. Name a column of the header with 'traits=[HEADING]' or "
            "taxon_columns=HEADING, or head the column of names `taxon`."
        )
    return first_row
