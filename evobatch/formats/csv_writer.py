"""Write tables as CSV in which no text can act as a spreadsheet formula."""

import io
import re
from collections.abc import Iterable
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np
import pandas as pd
import polars as pl

from evobatch.formats.atomic_writes import write_atomically

# A spreadsheet whose locale separates by semicolons ignores our quotes. It starts a new cell after each
# semicolon, tab or line break inside our text, so a formula can begin there too.
_FORMULA_START = re.compile(r"""\A(?=[\t\r])|(?:\A|(?<=[;\t\r\n]))(?=[\s"]*[=+\-@])""")


def escape_formulas(cell: Any) -> Any:
    """Return `cell` with an apostrophe wherever a formula could start. Only strings are changed."""
    return _FORMULA_START.sub("'", cell) if isinstance(cell, str) else cell


def write_csv(path: Path, frames: Iterable[pd.DataFrame]) -> None:
    """Replace the file at `path` atomically with `frames`, which have the same columns, as one CSV table.

    The file is UTF-8, with one header and no index. Missing values are empty, and formulas are escaped.
    """
    with write_atomically(path) as temporary_path, temporary_path.open("wb") as file:
        write_frames(file, frames)


def format_csv(frame: pd.DataFrame) -> str:
    """Return `frame` as CSV text with a header and no index; missing values are empty, formulas escaped."""
    write_frames(buffer := io.BytesIO(), [frame])
    return buffer.getvalue().decode()


def write_frames(file: BinaryIO, frames: Iterable[pd.DataFrame]) -> None:
    """Write `frames`, which have the same columns, to `file` as one UTF-8 table with one header.

    Missing values become empty cells. Polars formats the rows, because pandas takes seven times as long for
    the millions of sites of a genome.
    """
    for index, frame in enumerate(frames):
        if index == 0:
            header = {str(number): [escape_formulas(str(name)) or None] for number, name in enumerate(frame)}
            pl.DataFrame(header).write_csv(file, include_header=False)
        columns = {str(number): _convert_column(column) for number, (_, column) in enumerate(frame.items())}
        pl.DataFrame(columns).write_csv(file, include_header=False)


def _convert_column(column: pd.Series) -> pl.Series:
    """Convert `column` to a Polars series: numbers stay unchanged, and other values become escaped text.

    The result has the length and order of `column`. Missing values and empty strings become null.
    """
    if isinstance(column.dtype, np.dtype) and column.dtype.kind in "iuf":
        return pl.Series(column.to_numpy(), nan_to_null=True)
    if column.dtype == object and pd.api.types.infer_dtype(column) != "string":
        # 1, 1.0 and True are equal, so `factorize` would merge them.
        codes, values = np.where(column.isna(), -1, np.arange(len(column))), column
    else:
        codes, values = pd.factorize(column)
    texts = [str(escape_formulas(value)) or None for value in values.tolist()]
    return pl.Series([*texts, None], dtype=pl.String).gather(codes)  # the code -1 is a missing value
