"""Workbooks, encodings and comments, which every reader of tables shares."""

import zipfile

import pytest
import xlsxwriter

from evobatch.errors import InputError
from evobatch.formats.gene_sets import read_gene_sets
from evobatch.formats.tables import parse_table, read_name_list, read_table
from evobatch.studies.walks.sampling.observed import read_observed_series
from tests.formats.table_files import FILE_FORMATS, write_table, write_workbook

ROWS = [["taxon", "habitat", "mass"], ["Müller’s rat", "forêt, dense", "3"], ["b", "", "0.25"]]


@pytest.mark.parametrize("file_format", FILE_FORMATS)
def test_every_file_format_gives_the_same_cells_and_row_numbers(tmp_path, file_format):
    table = read_table(write_table(tmp_path / "table", [["Title"], [], *ROWS], file_format))
    assert (table.to_numpy().tolist(), table.index.tolist()) == (ROWS, [3, 4, 5])


@pytest.mark.parametrize("file_format", ["excel_text", "excel_unicode_text", "workbook"])
def test_lists_gene_sets_and_time_series_share_the_reader(tmp_path, file_format):
    def write(rows):
        return write_table(tmp_path / "table", rows, file_format)

    assert read_name_list(write([["Müller rat"], [], ["Bos taurus"]])) == ["Müller rat", "Bos taurus"]
    sets = read_gene_sets(write([["große", "", "a", "b"], ["small", "x", "c"]]))
    assert sets == {"große": ["a", "b"], "small": ["c"]}
    series, *_ = read_observed_series(write([["generation", "fitness", "é"], ["0", "1"], ["2000", "1.5"]]))
    assert series.log_fitness.generations.tolist() == [0, 2000]


def test_the_sheet_is_chosen_by_name_and_never_guessed(tmp_path):
    path = write_workbook(tmp_path / "book.xlsx", {"Legend": [["a", "b"]], "Data": ROWS, "Empty": []})
    assert read_table(path, sheet="Data").to_numpy().tolist() == ROWS
    for sheet, cause in {
        None: "sheets Legend, Data.*sheet=NAME",
        "x": "no sheet=x",
        "Empty": "no data",
    }.items():
        with pytest.raises(InputError, match=cause):
            read_table(path, sheet=sheet)
    with pytest.raises(InputError, match="not a workbook, so it has no sheet=Data"):
        read_table(write_table(tmp_path / "table.csv", ROWS, "csv"), sheet="Data")


def test_a_merged_cell_applies_to_its_rows_and_a_hidden_sheet_is_skipped(tmp_path):
    with xlsxwriter.Workbook(path := tmp_path / "book.xlsx") as workbook:
        sheet, hidden_sheet = workbook.add_worksheet(), workbook.add_worksheet()
        sheet.write_column("B2", ["a", "b", "c"])
        sheet.merge_range("C2:C3", "wet")
        sheet.write("C4", "very\ndry")
        hidden_sheet.write("A1", "lookup")
        hidden_sheet.hide()
    assert read_table(path).to_numpy().tolist() == [["a", "wet"], ["b", "wet"], ["c", "very dry"]]


def test_an_archive_or_a_truncated_workbook_is_refused(tmp_path):
    with zipfile.ZipFile(archive_path := tmp_path / "table.zip", "w") as archive:
        archive.writestr("table.csv", "a,b\n")
    truncated_path = write_workbook(tmp_path / "book.xlsx", {"Data": ROWS})
    truncated_path.write_bytes(truncated_path.read_bytes()[:900])
    for path in (archive_path, truncated_path):
        with pytest.raises(InputError, match="an archive or a damaged workbook"):
            read_table(path)


@pytest.mark.parametrize(
    "text",
    [
        "# made in May, by me\ngenotype,fitness\n0,1\n# 2,5\n1,2\n",
        "## a long remark\n# genotype fitness\n0 1\n1 2\n",
        "# genotype,fitness\n0,1\n1,2\n",
    ],
)
def test_comment_lines_are_skipped_unless_one_is_the_header(text):
    assert parse_table(text).to_numpy().tolist() == [["genotype", "fitness"], ["0", "1"], ["1", "2"]]
