"""A reader for tables of traits, with one column of taxon names and one column per trait."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import pandas as pd

from evobatch.errors import InputError, format_suggestion, format_truncated_list, prefix_errors
from evobatch.formats.molecular import nexus
from evobatch.formats.tables import parse_table, read_table_text
from evobatch.formats.trait_columns import TraitType, interpret_column
from evobatch.formats.trait_layout import TAXON_HEADING_PATTERN, CellsByRow, TraitLayout, find_layout
from evobatch.phylo.names import NameIndex

DEFAULT_TRAIT_NAME = "phenotype"


@dataclass(frozen=True)
class TraitTable:
    """The trait names, the states of each taxon, and notes for the user on how the file was interpreted."""

    trait_names: tuple[str, ...]
    states_by_taxon: Mapping[str, tuple[str, ...]]  # one state per trait, or UNKNOWN_STATE
    notes: tuple[str, ...] = ()
    continuous_traits: frozenset[str] = frozenset()
    description: str = ""  # for a file: a sentence that says which of its columns were used


def read_traits(
    source: Path | pd.DataFrame,
    taxa: Sequence[str],
    requested_traits: Sequence[str] = (),
    *,
    trait_type: TraitType = "categorical",
    excluded_traits: Collection[str] = (),
    taxon_columns: Sequence[str] = (),
    sheet: str | None = None,
) -> TraitTable:
    """Read a table of traits.

    Parameters
    ----------
    source
        A workbook, a CSV or TSV file, or a frame that is indexed by taxon.
    taxa
        The taxon names of the tree or alignment, used to detect the name column and the header row.
    requested_traits
        The names of the columns to read. If empty, every column that is a valid trait is read.
    trait_type
        The type of every trait, or "auto" to take columns of measurements as continuous.
    excluded_traits
        The exact headings of columns that are skipped.
    taxon_columns
        The headings of the columns that together name a taxon. If empty, they are found from `taxa`.
    sheet
        The name of a workbook's sheet, or None if only one has data.

    Returns
    -------
    TraitTable
        The `trait_names`, `notes` for the user, and `states_by_taxon`: a tuple with one state per trait, or
        "" for unknown, for every taxon in the file, including those that are not in `taxa`. The state of one
        of the `continuous_traits` is the text of a float. For a file, `description` names the columns used.
    """
    with prefix_errors(source if isinstance(source, Path) else "The table of traits"):
        rows, is_shifted = _read_rows(source, sheet)
        layout = find_layout(rows, taxa, taxon_columns, requested_traits)
        if (
            is_shifted
            and layout.header_row
            and layout.taxon_columns == (0,)
            and TAXON_HEADING_PATTERN.fullmatch(rows[layout.header_row][1])
            and not any(map(NameIndex(taxa).find, (cells[1] for cells in rows.values())))
        ):
            raise InputError(
                f"row {layout.header_row} has one heading fewer than there are columns. Give each column one."
            )
        table = _parse_trait_table(rows, layout, requested_traits, trait_type, excluded_traits)
    if not isinstance(source, Path):
        return table
    return replace(table, description=_describe_columns(source.name, rows, layout, table.trait_names))


def _read_rows(source: Path | pd.DataFrame, sheet: str | None) -> tuple[CellsByRow, bool]:
    """Return the cells of each row of `source` by line number, and whether its header was shifted.

    `source` is a file, of which `sheet` names any sheet, or a frame indexed by taxon. A shifted header lacked
    a cell above R's row names, so that an empty one was inserted.
    """
    if isinstance(source, pd.DataFrame):
        cells = [("taxon", *source.columns), *source.astype(object).where(source.notna(), "").itertuples()]
        return {number: [str(cell).strip() for cell in row] for number, row in enumerate(cells, 1)}, False
    text = read_table_text(source, sheet=sheet)
    if nexus.SIGNATURE_PATTERN.match(text):
        raise InputError(
            "is a NEXUS matrix, not a table. Export it as a table with a column of taxa and a column for "
            "each character."
        )
    table = parse_table(text, keep_titles=True)
    return dict(zip(table.index.tolist(), table.to_numpy().tolist(), strict=True)), table.attrs["shifted"]


def _describe_columns(filename: str, rows: CellsByRow, layout: TraitLayout, traits: Sequence[str]) -> str:
    """Return a sentence that says which columns of the file `filename` gave the taxa and the `traits`.

    `rows` has the file's cells by line number, and `layout` locates its header and its taxon columns.
    """
    headings = rows[layout.header_row] if layout.header_row else None
    names = [str((headings and headings[column]) or column + 1) for column in layout.taxon_columns]
    header = f"header in row {layout.header_row}" if headings else "no header"
    return (
        f"In {filename} ({header}), the taxa are in column{'s' * (len(names) > 1)} {' and '.join(names)}, "
        f"and the trait{'s are' if len(traits) > 1 else ' is'} {format_truncated_list(traits)}."
    )


def _parse_trait_table(
    rows: CellsByRow,
    layout: TraitLayout,
    requested_traits: Sequence[str],
    trait_type: TraitType,
    excluded_traits: Collection[str],
) -> TraitTable:
    """Return the traits in `rows`, which has the cells of each row of the file by line number.

    `layout` locates the header and the taxa. `requested_traits` names the columns to read, or is empty for
    every valid trait; headings in `excluded_traits` are skipped. `trait_type` is the type of every trait, or
    "auto" to take measurements as continuous. The result has the trait names, one state per trait for each
    taxon of the file ("" if unknown), and notes for the user.
    """
    header_row = layout.header_row
    columns = [
        column for column in range(len(next(iter(rows.values())))) if column not in layout.taxon_columns
    ]
    if not columns:
        raise InputError("has no column for a trait, only the names of the taxa.")
    if header_row:
        column_names = {column: rows[header_row][column] for column in columns}
    else:
        column_names = {
            column: f"column{column + 1}" if len(columns) > 1 else DEFAULT_TRAIT_NAME for column in columns
        }
    notes: list[str] = []
    selected_columns = (
        _find_requested_columns(column_names, requested_traits) if requested_traits else list(column_names)
    )
    state_maps, continuous_columns, problems = {}, set(), []
    for column in selected_columns:
        if column_names[column] in excluded_traits:
            continue
        try:
            trait_column = interpret_column(
                [rows[row_number][column] for row_number in layout.taxon_by_row],
                [rows[row_number][column] for row_number in layout.name_by_row],
                trait_type,
                is_requested=bool(requested_traits),
            )
        except InputError as error:
            problems.append(f"{column_names[column] or f'column {column + 1}'} {error}")
            continue
        state_maps[column] = trait_column.state_by_cell
        continuous_columns |= {column} if trait_column.is_continuous else set()
        notes += [f"In {column_names[column]}, {note}." for note in trait_column.notes]
    if problems and (requested_traits or not state_maps):
        raise InputError(*(f"trait {problem}." for problem in problems))
    notes += [f"Not analysed as a trait: {problem}." for problem in problems]

    trait_names = tuple(
        column_names[column] or (DEFAULT_TRAIT_NAME if len(state_maps) == 1 else "") for column in state_maps
    )
    if not all(trait_names) or len(set(trait_names)) < len(trait_names):
        raise InputError(f"row {header_row} must give each trait its own name, above its column.")
    states: dict[str, tuple[str, ...]] = {}
    first_row_by_taxon: dict[str, int] = {}
    for row_number, name in layout.name_by_row.items():
        taxon, row = layout.taxon_by_row.get(row_number, name), rows[row_number]
        row_states = tuple(state_by_cell[row[column]] for column, state_by_cell in state_maps.items())
        if states.setdefault(taxon, row_states) != row_states and row_number in layout.taxon_by_row:
            raise InputError(
                f"rows {first_row_by_taxon[taxon]} and {row_number} give {taxon} different states."
            )
        first_row_by_taxon.setdefault(taxon, row_number)
    continuous_traits = {
        name for name, column in zip(trait_names, state_maps, strict=True) if column in continuous_columns
    }
    return TraitTable(trait_names, states, tuple(notes), frozenset(continuous_traits))


def _find_requested_columns(column_names: Mapping[int, str], requested_traits: Sequence[str]) -> list[int]:
    """Return the column index of each of `requested_traits`, without duplicates.

    `column_names` has the heading by column index. Raises `InputError` for a trait that is not among them.
    """
    name_index, column_by_name = (
        NameIndex(column_names.values()),
        {name: column for column, name in column_names.items()},
    )
    problems = [
        f"has no trait {name!r}; it has {format_truncated_list(list(column_by_name))}."
        f"{format_suggestion(name, column_by_name)}"
        for name in requested_traits
        if not name_index.find(name)
    ]
    headings = list(column_names.values())
    problems += [
        f"has several columns headed {name!r}. Rename all but one."
        for name in requested_traits
        if headings.count(name_index.find(name) or "") > 1 and name_index.find(name)
    ]
    if problems:
        raise InputError(*problems)
    return list(dict.fromkeys(column_by_name[name_index.find(name) or ""] for name in requested_traits))
