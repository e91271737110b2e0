"""The reader of the `observed` table: fitness and mutation counts by generation and population."""

import re
from pathlib import Path

import numpy as np
import pandas as pd

from evobatch.errors import InputError, format_truncated_list, prefix_errors
from evobatch.fgm.time_series import Measurements, TimeSeries
from evobatch.formats.tables import read_table
from evobatch.landscapes.table import SUMMARY_ROW_PATTERN, parse_numeric_column
from evobatch.studies.walks.model_settings import MAX_GENERATIONS

MAX_ROWS = 20_000
# By role: the headers that name it, after `_normalise_header`.
HEADER_PATTERNS = {
    "generation": r"generations?|gen",
    "population": r"(population|replicate|line|lineage|pop|rep)( id)?",
    "fitness": r"(mean )?(relative )?fitness|w",
    "mutations": r"(n |number of )?mutations|mutation count|walk length",
}


def read_observed_series(path: Path, sheet: str | None = None) -> tuple[TimeSeries, str, list[str]]:
    """Return the measurements in the table at `path`, a sentence on its columns, and the unused headers.

    `sheet` names the sheet of a workbook, or is None if only one has data.
    The table needs the column `generation`, and `fitness` or `mutations`; `population` is optional. Fitness
    is returned as its logarithm. Raises `InputError`, with the file's name, if the table is unreadable,
    ambiguous or has no usable column.
    """
    cells = read_table(path, sheet=sheet)
    with prefix_errors(path):
        columns, unused_headers = _find_columns(cells)
        generations = parse_numeric_column(columns["generation"], may_be_blank=False)
        is_valid = (generations >= 0) & (generations <= MAX_GENERATIONS) & (generations % 1 == 0)
        _require_cells(columns["generation"], is_valid, f"a whole number from 0 to {MAX_GENERATIONS:,}")
        has_separator = columns["generation"].str.fullmatch(r"[1-9]\d{0,2}\.000").to_numpy(bool)
        _require_cells(
            columns["generation"], ~has_separator, "written without a point, which could mark thousands"
        )
        names = columns.get("population", pd.Series("all", columns["generation"].index))
        _require_cells(names, (names != "").to_numpy() | (generations == 0), "the name of a population")
        is_summary = names.str.lower().str.fullmatch(SUMMARY_ROW_PATTERN).to_numpy(bool)
        _require_cells(
            names, ~is_summary | is_summary.all(), "a population. Delete rows that summarise others"
        )
        rows = pd.DataFrame({"generation": generations.astype(int), "name": names})
        if len(repeated := rows[rows.duplicated() & (rows["generation"] > 0)]):
            raise InputError(
                f"row {repeated.index[0]} repeats generation {repeated['generation'].iloc[0]}. Give each "
                "population its own name in a column `population`, and average repeated assays."
            )
        # The ancestor is no population's own, so its rows may have any name.
        population_names = sorted(set(rows["name"][rows["generation"] > 0]))
        rows["population"] = pd.Index(population_names).get_indexer(names).clip(min=0)
        fitness, counts = (_extract_measurements(rows, columns, role) for role in ("fitness", "mutations"))
        if not (fitness.generations.any() or counts.generations.any()):
            raise InputError("has no fitness or count of mutations after generation 0.")
        if len(fitness.values) and fitness.generations.all() and (fitness.values < 1).all():
            raise InputError(
                "has no fitness for generation 0, so its values should be relative to the ancestor's, but "
                "all are below 1. Add a row for generation 0 with the ancestor's fitness."
            )
    sources = ", ".join(f"{role} from the column “{column.name}”" for role, column in columns.items())
    description = f"In {path.name}, evobatch read {sources}."
    return (
        TimeSeries(len(population_names), fitness._replace(values=np.log(fitness.values)), counts),
        description,
        unused_headers,
    )


def _normalise_header(header: str) -> str:
    """Return `header` as lower-case words, without any remark in parentheses."""
    return " ".join(re.findall(r"[^\W_]+", re.sub(r"\(.*\)", "", header).lower()))


def _find_columns(cells: pd.DataFrame) -> tuple[dict[str, pd.Series], list[str]]:
    """Return the data cells of each recognised column by role, and the headers of the other columns.

    `cells` is the whole table as text, with the header in one of its first 20 rows. The roles are
    "generation", "population", "fitness" and "mutations", and each Series is named by its header. Raise
    `InputError` if a required role is missing, a role is ambiguous, or there are over MAX_ROWS rows.
    """
    header_row = next(
        (
            row
            for row, texts in enumerate(cells.head(20).to_numpy())
            if any(re.fullmatch(HEADER_PATTERNS["generation"], _normalise_header(text)) for text in texts)
        ),
        0,
    )
    headers, body = cells.iloc[header_row], cells.iloc[header_row + 1 :]
    if len(body) > MAX_ROWS:
        raise InputError(f"has {len(body):,} rows; the limit is {MAX_ROWS:,}.")
    columns = {}
    for role, pattern in HEADER_PATTERNS.items():
        matches = [index for index, text in headers.items() if re.fullmatch(pattern, _normalise_header(text))]
        if len(matches) > 1:
            raise InputError(f"has several columns for the {role}: {', '.join(headers[matches])}. Keep one.")
        if matches:
            columns[role] = body[matches[0]].rename(headers[matches[0]])
    if "generation" not in columns or not {"fitness", "mutations"} & columns.keys():
        raise InputError(
            "has no usable columns. It needs `generation`, and `fitness` or `mutations`, with a row for each "
            f"population and generation. Its columns are {format_truncated_list(headers.tolist())}."
        )
    used_headers = {column.name for column in columns.values()}
    return columns, [header for header in headers if header and header not in used_headers]


def _extract_measurements(rows: pd.DataFrame, columns: dict[str, pd.Series], role: str) -> Measurements:
    """Return the values of the column `role`, "fitness" or "mutations", that are not blank.

    `columns` holds the table's text cells by role; if it lacks `role`, the result is empty. `rows` has each
    row's "generation" and "population" index, by which the result is sorted. An invalid value raises
    `InputError`.
    """
    values = np.full(len(rows), np.nan)
    if role in columns:
        values = parse_numeric_column(columns[role], may_be_blank=True)
        if role == "fitness":
            _require_cells(columns[role], ~(values <= 0), "above 0, and not a logarithm")
        else:
            _require_cells(columns[role], ~(values < 0), "0 or more")
    table = rows.assign(value=values).dropna().sort_values(["generation", "population", "value"])
    return Measurements(*(table[name].to_numpy() for name in ("generation", "population", "value")))


def _require_cells(column: pd.Series, is_valid: np.ndarray, requirement: str) -> None:
    """Raise `InputError` for the first cell of `column` that is not `is_valid`, quoting the `requirement`.

    `is_valid` is a mask with one entry per cell, and `requirement` completes "must be ...". The message takes
    the row number from the index of `column`, and the header from its name.
    """
    if len(invalid := column[~is_valid]):
        raise InputError(
            f"row {invalid.index[0]}: {column.name} is {invalid.iloc[0]!r}, but must be {requirement}."
        )
