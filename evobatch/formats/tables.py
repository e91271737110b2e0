"""The reader of every table: a workbook, or delimited text as spreadsheets and programs export it."""

import io
import re
from collections import Counter
from collections.abc import Sequence
from itertools import islice
from pathlib import Path

import numpy as np
import pandas as pd

from evobatch.errors import InputError, prefix_errors
from evobatch.formats.text import decode_text, read_bytes
from evobatch.formats.workbooks import WORKBOOK_SIGNATURES, convert_sheet_to_text

MAX_TABLE_MEGABYTES = 200
MAX_CELLS = 50_000_000
# Ties in the number of split rows go to the earlier separator: semicolon files have decimal commas.
SEPARATORS = ("\t", ";", ",", "|")
WHITESPACE = r"\s+"
_SAMPLE_ROW_COUNT = 1000
_COMMENT_LINE_PATTERN = re.compile(r"#([ #].*)?")
_QUOTED_CELL_PATTERN = re.compile(r'"[^"]*"')


def read_table(path: Path, *, sheet: str | None = None, keep_titles: bool = False) -> pd.DataFrame:
    """Read a workbook or a delimited text file as a table of strings.

    Parameters
    ----------
    path
        The file. Text may be gzipped, and its separator is detected.
    sheet
        The name of a workbook's sheet, or None if only one has data.
    keep_titles
        Whether to keep title rows: leading and trailing rows that are empty except for their first cell.

    Returns
    -------
    pandas.DataFrame
        The stripped cells, indexed by line number in the file, with columns numbered from 0. A header is an
        ordinary row. Comment lines, and blank rows and columns, are dropped. If the header lacks a cell above
        R's row names, an empty cell is inserted and `attrs["shifted"]` is true.
    """
    with prefix_errors(path):
        return parse_table(read_table_text(path, sheet=sheet), keep_titles=keep_titles)


def read_table_text(path: Path, *, sheet: str | None = None) -> str:
    """Return the text of the table at `path`, with one line per row; a workbook's cells are tab-separated.

    `sheet` names a workbook's sheet, or is None if only one has data. The caller adds `path` to any
    `InputError`.
    """
    content = read_bytes(path, max_megabytes=MAX_TABLE_MEGABYTES)
    if content.startswith(WORKBOOK_SIGNATURES):
        return convert_sheet_to_text(content, sheet, max_cells=MAX_CELLS)
    if sheet is not None:
        raise InputError(f"is not a workbook, so it has no sheet={sheet}.")
    return decode_text(content, max_megabytes=MAX_TABLE_MEGABYTES)


def read_name_list(path: Path) -> list[str]:
    """Return the names in the text file or workbook at `path`, which has one per line, without any quotes."""
    with prefix_errors(path):
        return [name for line in read_table_text(path).split("\n") if (name := line.strip().strip('"'))]


def parse_table(text: str, *, keep_titles: bool = False, separator: str | None = None) -> pd.DataFrame:
    """Return the stripped cells of the delimited `text`, indexed by line number, with columns from 0.

    Leading and trailing rows that are empty except for their first cell are dropped unless `keep_titles` is
    true. `separator` is one of `SEPARATORS` or `WHITESPACE`, or None to detect it. `read_table` describes
    the result in full.
    """
    cells = _parse_cells(text, separator)
    is_filled = cells.to_numpy() != ""
    cells = cells.loc[is_filled.any(axis=1), is_filled.any(axis=0)]
    if cells.shape[1] < 2:
        raise InputError("has fewer than two columns. Separate them with commas, semicolons or tabs.")
    cells.columns = range(cells.shape[1])
    if keep_titles:
        return cells
    multi_cell_rows = cells.index[(cells.to_numpy()[:, 1:] != "").any(axis=1)]
    return cells.loc[multi_cell_rows[0] : multi_cell_rows[-1]]


def _detect_separator(lines: list[str]) -> str:
    """Return the one of `SEPARATORS` that splits most of the first `lines`, or `WHITESPACE` if few do."""
    data_lines = (line for line in lines if line.strip() and not _COMMENT_LINE_PATTERN.fullmatch(line))
    sample = [_QUOTED_CELL_PATTERN.sub("q", line) for line in islice(data_lines, _SAMPLE_ROW_COUNT)]
    split_row_counts = {separator: sum(separator in line for line in sample) for separator in SEPARATORS}
    separator = max(SEPARATORS, key=split_row_counts.__getitem__)
    is_rare = 2 * split_row_counts[separator] < sum(len(line.split()) > 1 for line in sample)
    return WHITESPACE if is_rare else separator


def _parse_cells(text: str, separator: str | None) -> pd.DataFrame:
    """Return the stripped cells of `text`, indexed by line number from 1.

    `text` is a table delimited by `separator`, which is detected if it is None. The cells are
    strings, in columns numbered from 0, and a header is an ordinary row. `attrs["shifted"]` is true if the
    header lacked a cell above R's row names, so that an empty one was inserted.
    """
    # Excel's separator declaration is blanked, not deleted, to preserve the line numbers.
    text = re.sub(r'\A"?sep=."?[,;\t]*$', "", text, flags=re.MULTILINE | re.IGNORECASE)
    lines = text.split("\n")
    separator = separator or _detect_separator(lines)
    if "#" in text:
        text = "\n".join(lines := _blank_comments(lines, separator))
    if separator == WHITESPACE:
        column_count = max(len(line.split()) for line in lines)
    else:
        column_count = max(line.count(separator) for line in lines) + 1
    if (header_index := _find_short_header(lines, separator)) is not None:
        lines[header_index] = '""' + (" " if separator == WHITESPACE else separator) + lines[header_index]
        text = "\n".join(lines)
    if column_count * len(lines) > MAX_CELLS or column_count > 20_000:
        raise InputError(
            f"is beyond the limit of {MAX_CELLS:,} cells or 20,000 columns: "
            f"it has {len(lines):,} lines of up to {column_count:,} columns."
        )
    try:
        cells = pd.read_csv(
            # A full-width dummy row prevents pandas from inferring the column count from a title.
            io.StringIO(
                (" " if separator == WHITESPACE else separator).join(["x"] * column_count) + "\n" + text
            ),
            sep=separator,
            header=None,
            dtype=object,
            na_filter=False,
            skip_blank_lines=False,
            skipinitialspace=True,
        )
    except pd.errors.ParserError as error:
        raise InputError(f"is not a table; is a quotation mark unclosed? ({str(error).strip()})") from None
    cells = pd.DataFrame(np.frompyfunc(str.strip, 1, 1)(cells.to_numpy()), dtype=object).iloc[1:]
    cells.attrs["shifted"] = header_index is not None
    return cells


def _blank_comments(lines: list[str], separator: str) -> list[str]:
    """Return `lines` with each comment, which starts with "# " or "##", replaced by an empty line.

    NumPy writes a header as a comment. So one that directly precedes the first row is kept, without its "#",
    if that row is data and has as many cells. `separator` delimits the cells.
    """
    kept_lines = ["" if _COMMENT_LINE_PATTERN.fullmatch(line) else line for line in lines]
    first_index = next((index for index, line in enumerate(kept_lines) if line.strip()), 0)
    if first_index and (header := lines[first_index - 1].lstrip("# ")):
        header_cells, *rows = (
            line.split(None if separator == WHITESPACE else separator)
            for line in [header, *filter(str.strip, kept_lines[:_SAMPLE_ROW_COUNT])]
        )
        if (
            rows
            and len(header_cells) == len(rows[0])
            and any(map(_starts_with_data, zip(*rows, strict=False)))
        ):
            kept_lines[first_index - 1] = header
    return kept_lines


def _starts_with_data(column: Sequence[str]) -> bool:
    """Return whether the first cell of `column` is no heading: it is a number, or it recurs below."""
    return column[0] in column[1:] or bool(re.fullmatch(r"NA|[-+.,\deE]+", column[0]))


def _find_short_header(lines: list[str], separator: str) -> int | None:
    """Return the index in `lines` of a header in the style of R's write.table, or None if there is none.

    Split at `separator`, such a header is one cell shorter than the rows below it, which have distinct names.
    """
    separator_pattern = re.compile(separator if separator == WHITESPACE else re.escape(separator))
    rows = {
        line_index: separator_pattern.split(
            _QUOTED_CELL_PATTERN.sub(lambda cell: separator_pattern.sub("_", cell[0]), line.strip(" "))
        )
        for line_index, line in enumerate(lines[:_SAMPLE_ROW_COUNT])
        if line.strip()
    }
    column_count = Counter(map(len, reversed(rows.values()))).most_common(1)[0][0] if rows else 0
    first_body_index = next((line_index for line_index, row in rows.items() if len(row) == column_count), 0)
    header = rows.get(first_body_index - 1, [])
    body = [row for line_index, row in rows.items() if line_index >= first_body_index and len(row) > 1]
    if len(header) != column_count - 1 or len(body) < 2 or any(len(row) != column_count for row in body):
        return None
    row_names, last_column = {row[0] for row in body} - {""}, [row[-1].strip() for row in body]
    if len(row_names) < len(body) or not any(last_column) or not all(header):
        return None
    # A title is also a single cell, but it contains spaces or precedes a header.
    is_above_data = _starts_with_data(last_column)
    return first_body_index - 1 if column_count > 2 or (is_above_data and " " not in header[0]) else None
