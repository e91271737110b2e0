"""Conversion of one sheet of an Excel or OpenDocument workbook to tab-separated text."""

import csv
import io

from python_calamine import CalamineError, CalamineWorkbook, SheetTypeEnum, SheetVisibleEnum

from evobatch.errors import InputError, format_truncated_list

# A ZIP archive (.xlsx, .xlsb, .ods) and an OLE compound file (.xls).
WORKBOOK_SIGNATURES = (b"PK\x03\x04", b"\xd0\xcf\x11\xe0")


def convert_sheet_to_text(content: bytes, sheet_name: str | None, *, max_cells: int) -> str:
    """Return one sheet of the workbook whose bytes are `content` as tab-separated text, one line per row.

    `sheet_name` selects the sheet. If it is None, the workbook must have exactly one visible sheet with data.
    Raises `InputError` otherwise, or if the workbook is damaged or the sheet has more than `max_cells` cells.
    """
    is_excel = (
        b"opendocument" not in content[:100]
    )  # the library reads merged cells only from Excel's formats
    try:
        workbook = CalamineWorkbook.from_filelike(io.BytesIO(content))
        sheet = workbook.get_sheet_by_name(_select_sheet(workbook, sheet_name), load_merged_cells=is_excel)
    except CalamineError as error:
        raise InputError(f"is an archive or a damaged workbook, and cannot be read ({error}).") from None
    if sheet.end is None:
        raise InputError(f"has no data in the sheet {sheet.name}.")
    if (cell_count := (sheet.end[0] + 1) * (sheet.end[1] + 1)) > max_cells:
        raise InputError(f"has {cell_count:,} cells in the sheet {sheet.name}; the limit is {max_cells:,}.")
    rows = [list(map(_format_cell, row)) for row in sheet.to_python(skip_empty_area=False)]
    # A merged cell stores its value in the first row only, but applies to every row that it spans.
    for (first_row, column), (last_row, _) in sheet.merged_cell_ranges if is_excel else ():
        for row in rows[first_row + 1 : last_row + 1] if column <= sheet.end[1] else ():
            row[column] = rows[first_row][column]
    csv.writer(text := io.StringIO(), delimiter="\t", lineterminator="\n").writerows(rows)
    return text.getvalue()


def _select_sheet(workbook: CalamineWorkbook, sheet_name: str | None) -> str:
    """Return `sheet_name` or, if that is None, the name of the only visible sheet of `workbook` with data.

    Raises `InputError` if `workbook` has no such sheet.
    """
    if sheet_name is not None:
        if sheet_name not in workbook.sheet_names:
            raise InputError(
                f"has no sheet={sheet_name}, only {format_truncated_list(workbook.sheet_names)}."
            )
        return sheet_name
    names = [
        sheet.name
        for sheet in workbook.sheets_metadata
        if (sheet.typ, sheet.visible) == (SheetTypeEnum.WorkSheet, SheetVisibleEnum.Visible)
        and workbook.get_sheet_by_name(sheet.name, load_merged_cells=False).end is not None
    ]
    if not names:
        raise InputError("is a workbook with no data.")
    if len(names) > 1:
        raise InputError(
            f"is a workbook with data in the sheets {format_truncated_list(names)}. "
            "Choose one with sheet=NAME, which applies to `phenotypes`, `table` and `observed`, or save it "
            "as a file of its own."
        )
    return names[0]


def _format_cell(value: object) -> str:
    """Return the cell `value` as one line of text; a whole number has no decimal point."""
    if isinstance(value, float) and value.is_integer():
        return str(int(value))
    return " ".join(str(value).split())
