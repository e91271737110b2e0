"""Conversion of a report table to its displayed cells and its downloadable CSV."""

import math
import re
from typing import Any

import numpy as np
import pandas as pd

from evobatch.formats.csv_writer import format_csv
from evobatch.numerics.arrays import BoolArray
from evobatch.report.items import ReportTable

ROWS_PER_PAGE = 50
MAX_TABLE_ROWS = 30_000  # keeps a page under 10 MB
MAX_TABLE_COLUMNS = 9  # fits the width of a printed page
FLOOR_NOTE = " A p-value with ≤ is the smallest that this many simulations can give."
_P_VALUE_HEADING_PATTERN = re.compile(r"\b[pq]([ _-]value)?$")


def build_table_section(table: ReportTable) -> dict[str, Any]:
    """Return the template variables for `table`.

    The keys are "title", "caption", "header", "kinds" (a CSS class per column), "parts" (the column indices
    of each part of a wide table), "rows" (the first page, as strings), "links", and "data" (the CSV and, if
    the table is interactive, all rows, for the page's script).
    """
    frame = table.rows.head(MAX_TABLE_ROWS)
    truncation_note = (
        f" The first {MAX_TABLE_ROWS:,} of {len(table.rows):,} rows." if len(frame) < len(table.rows) else ""
    )
    header = [str(name) for name in frame]
    columns = [
        _format_column(name, frame.iloc[:, column_index], table.decimals.get(name))
        for column_index, name in enumerate(header)
    ]
    floor_note = ""
    if (is_at_floor := _flag_floor_p_values(table)[: len(frame)]).any():
        cells = columns[header.index("p-value")]
        cells[:] = ["≤ " * bool(is_bound) + cell for is_bound, cell in zip(is_at_floor, cells, strict=True)]
        floor_note = FLOOR_NOTE
    rows = list(zip(*columns, strict=True))
    csv_rows = frame if table.csv_rows is None else table.csv_rows.head(MAX_TABLE_ROWS)
    is_interactive = table.is_interactive or len(rows) > ROWS_PER_PAGE
    key_columns, value_columns = (
        list(range(table.key_column_count)),
        list(range(table.key_column_count, len(header))),
    )
    column_groups = np.array_split(
        value_columns, max(1, math.ceil(len(value_columns) / (MAX_TABLE_COLUMNS - table.key_column_count)))
    )
    return {
        "title": table.title,
        "caption": table.caption + floor_note + truncation_note,
        "header": header,
        "kinds": [
            _choose_css_class(dtype, cells) for dtype, cells in zip(frame.dtypes, columns, strict=True)
        ],
        "parts": [key_columns + group.tolist() for group in column_groups],
        "rows": rows[:ROWS_PER_PAGE],
        "links": table.links,
        "data": {"csv": format_csv(csv_rows.apply(_round_significant_digits))}
        | (
            {"rows": rows, "links": list(table.links.items()), "step": ROWS_PER_PAGE}
            if is_interactive
            else {}
        ),
    }


def _flag_floor_p_values(table: ReportTable) -> BoolArray:
    """Return whether the "p-value" of each row of `table`, if it has one, is its `p_value_floor`."""
    if "p-value" not in table.rows:
        return np.zeros(len(table.rows), bool)
    return np.isclose(
        table.rows["p-value"].to_numpy(float), np.asarray(table.p_value_floor), rtol=1e-6, atol=0
    )


def _round_significant_digits(column: pd.Series) -> pd.Series:
    """Return `column` rounded to 10 significant digits, or unchanged if its dtype is not float.

    Rounding keeps the page's embedded CSV small.
    """
    return (
        column.map(lambda value: float(f"{value:.10g}"), na_action="ignore")
        if column.dtype.kind == "f"
        else column
    )


def _choose_css_class(dtype: Any, cells: list[str]) -> str:
    """Return the CSS class of a table column with this pandas `dtype` and these formatted `cells`.

    It is "number" for a numeric column, "long", which allows breaks within words, if a cell exceeds 20
    characters, and otherwise "".
    """
    if dtype.kind in "iuf":
        return "number"
    return "long" if max(map(len, cells), default=0) > 20 else ""


def _format_column(name: str, values: pd.Series, decimals: int | None) -> list[str]:
    """Format the `values` of the column `name` as strings, with fixed `decimals` if they are given.

    There is one string per value, and "" for a missing one. Without `decimals`, a column whose `name` denotes
    a p-value or q-value shows values that underflowed as "< 1e-300".
    """
    if decimals is not None:
        return ["" if pd.isna(value) else f"{value:,.{decimals}f}" for value in values.tolist()]
    # An underflowed p-value is shown as an upper bound, not as zero.
    min_p_value = 1e-300 if _P_VALUE_HEADING_PATTERN.search(name) and values.dtype.kind == "f" else None
    return [
        "< 1e-300" if min_p_value and value < min_p_value else _format_cell(value)
        for value in values.tolist()
    ]


def _format_cell(value: Any) -> str:
    """Format `value` as the text of a table cell, which is empty for a missing value."""
    if pd.isna(value):
        return ""
    if isinstance(value, bool | np.bool_):
        return "yes" if value else "no"
    if isinstance(value, float | np.floating) and math.isfinite(value):
        return f"{value:,.2f}".removesuffix(".00") if abs(float(value)) >= 100 else f"{value:.3g}"
    return str(value)
