"""Write rows of cells in the file formats in which users save tables."""

import csv
import gzip
import io
import re

import xlsxwriter

# By name: the separator, the encoding and the line ending.
TEXT_FORMATS = {
    "csv": (",", "utf-8", "\n"),
    "excel_csv_utf8": (",", "utf-8-sig", "\r\n"),
    "excel_csv": (";", "windows-1252", "\r\n"),
    "excel_text": ("\t", "windows-1252", "\r\n"),
    "excel_unicode_text": ("\t", "utf-16", "\r\n"),
    "gzip": ("\t", "utf-8", "\n"),
}
FILE_FORMATS = [*TEXT_FORMATS, "workbook"]


def write_workbook(path, rows_by_sheet):
    """Write the rows of each named sheet to `path`, with numbers stored as numbers, and return `path`."""
    with xlsxwriter.Workbook(path, {"in_memory": True}) as workbook:
        for name, rows in rows_by_sheet.items():
            sheet = workbook.add_worksheet(name)
            for row_index, row in enumerate(rows):
                cells = [float(cell) if re.fullmatch(r"-?\d+(\.\d+)?", cell) else cell for cell in row]
                sheet.write_row(row_index, 0, cells)
    return path


def write_table(path, rows, file_format):
    """Write `rows`, lists of strings, to `path` in one of `FILE_FORMATS`, and return `path`."""
    if file_format == "workbook":
        return write_workbook(path, {"Data": rows, "Sheet2": []})
    separator, encoding, line_end = TEXT_FORMATS[file_format]
    csv.writer(text := io.StringIO(), delimiter=separator, lineterminator=line_end).writerows(rows)
    content = text.getvalue().encode(encoding)
    path.write_bytes(gzip.compress(content) if file_format == "gzip" else content)
    return path
