"""Landscapes as Enrich2, MaveDB, ProteinGym, gpmap and MAGELLAN write them."""

import numpy as np
import pytest

from evobatch.errors import InputError
from evobatch.landscapes.columns import ColumnRoles
from evobatch.landscapes.table import LandscapeTableOptions, read_landscape_table


def format_rows(*genotypes, template="{}\t{}\n"):
    """Return a row for each of `genotypes`, by `template`, with the fitness 1, 2, 3 and so on."""
    return "".join(template.format(name, fitness) for fitness, name in enumerate(genotypes, 1))


@pytest.fixture
def read_text(tmp_path):
    """A function that returns the landscape table in a text, read with keyword options."""

    def write_and_read(text, **options):
        (path := tmp_path / "table.txt").write_text(text)
        return read_landscape_table(path, LandscapeTableOptions(**options))

    return write_and_read


HEADER = "variant\tscore\n"
PROTEIN_NAMES = ("_wt", "p.Ala2Gly", "p.Glu3Lys", "p.Ala2Gly, p.Glu3Lys")
MAGELLAN_ROWS = ("0 0", "1 0", "0 1", "1 1")


@pytest.mark.parametrize(
    ("text", "ancestor"),
    [
        (HEADER + format_rows("c.=", "c.76A>T", "c.88+1G>T", "c.[76A>T;88+1G>T]"), ""),
        (HEADER + format_rows("wt", "c.76-2A>T", "c.88+1del", "c.76-2A>T+c.88+1del"), ""),
        (HEADER + format_rows("N.1:p.=", "N.1:p.Ala2Gly", "N.1:p.(Glu3Lys)", "N.1:p.[Ala2Gly;Glu3Lys]"), ""),
        (HEADER + format_rows("wt", "a:p.Ala2Gly", "b:p.Ala2Gly", "a:p.Ala2Gly+b:p.Ala2Gly"), ""),
        (HEADER + format_rows("wt", "p.Ala2Gly", "p.Glu3Lys", "p.Ala2Gly:p.Glu3Lys"), ""),
        (
            "\tscore\n"
            + format_rows("_wt", "c.5C>G (p.Ala2Gly)", "c.9G>A (p.=)", "c.5C>G (p.Ala2Gly), c.9G>A (p.=)"),
            "",
        ),
        (
            "condition\tsel\tsel\tsel\nvalue\tSE\tepsilon\tscore\n"
            + format_rows(*PROTEIN_NAMES, template="{0}\t0.1\t0.{1}\t{1}\n"),
            "",
        ),
        (HEADER + format_rows("wt", "A2G", "A2A:E3K", "A2G:E3K"), ""),
        (HEADER + format_rows("A2A", "A2G", "E3K", "A2G:E3K"), ""),
        (HEADER + format_rows("VDG", "F..", "..A", "F.A"), "VDG"),
        ("a\tb\tscore\n" + format_rows("V\tG", "F\t.", ".\tA", "F\tA"), "VG"),
        (HEADER + format_rows("gat", "cat", "gag", "cag"), "GAT"),
        ("a\tb\tscore\n" + format_rows("V\tG", "F\tG", "V\tA", "F\tA"), "vg"),
        (HEADER + format_rows("AB", "aB", "Ab", "ab"), "AB"),
        (
            ",genotypes,phenotypes,n_replicates,stdeviations\n"
            + format_rows("00", "10", "01", "11", template="{1},{0},{1},3,0.{1}\n"),
            "",
        ),
        ("MIC,clone\n" + format_rows("00", "10", "01", "11", template="{1},{0}\n"), ""),
        ("# my landscape\n2 2\n# wild type\n" + format_rows(*MAGELLAN_ROWS, template="{} {}\n"), ""),
        ("2 2\n" + format_rows(*MAGELLAN_ROWS, template="{0} {1} 0.0{1} # remark\n"), ""),
    ],
)
def test_two_loci_are_read_as_their_program_wrote_them(read_text, text, ancestor):
    table = read_text(text, ancestor=[ancestor] * bool(ancestor))
    assert table.genotypes.first_alleles.tolist() == [[0, 0], [1, 0], [0, 1], [1, 1]]
    assert table.values.ravel().tolist() == [1, 2, 3, 4]


@pytest.mark.parametrize("name", ["_sy", "A2A", "p.Ala2Ala", "p.Ala2="])
def test_a_synonymous_row_is_omitted_or_pooled_with_the_wild_type(read_text, name):
    text = HEADER + format_rows(name, *PROTEIN_NAMES)
    table = read_text(text)
    assert (table.values.ravel().tolist(), table.unchanged_names) == ([2, 3, 4, 5], (name,))
    assert read_text(text, should_pool_duplicates=True).values[0].tolist() == [1, 2]


def test_changes_at_one_intron_position_are_alleles_of_one_locus(read_text):
    assert read_text(HEADER + format_rows("c.=", "c.88+1G>T", "c.88+1G>A")).genotypes.allele_counts == [3]


def test_a_target_may_be_in_another_case(read_text):
    table = read_text(HEADER + format_rows("gat", "cat", "gag", "cag"), ancestor=["GAT"])
    assert table.genotypes.find_genotype(["CAT"]).tolist() == [1, 0]


def test_the_conditions_of_a_stacked_header_are_chosen_by_name(read_text):
    text = "condition\thot\thot\tcold\tcold\nvalue\tSE\tscore\tSE\tscore\n"
    text += format_rows(*PROTEIN_NAMES, template="{0}\t0.1\t0.{1}\t0.1\t{1}\n")
    with pytest.raises(InputError, match="which of hot_score, cold_score holds fitness"):
        read_text(text)
    assert read_text(text, columns=ColumnRoles(fitness=["cold_score"])).values.ravel().tolist() == [
        1,
        2,
        3,
        4,
    ]


@pytest.mark.parametrize(
    ("text", "ancestor", "cause"),
    [
        ("genotype,MIC,spread\n00,4,0.5\n10,8,0.2\n01,16,0.1\n", "", "which of MIC, spread"),
        (
            "plate,clone,score\nP,00,1\nQ,10,2\nR,01,3\nS,11,4\n",
            "",
            "from column plate.*columns.genotype=NAME",
        ),
        ("MIC,genotype,spread\n4,00,0.5\n8,10,0.2\n16,01,0.1\n", "", "which of MIC, spread"),
        ("genotype,grade,spread\n00,0,0.5\n10,2,0.2\n01,1,0.1\n", "", "which of grade, spread"),
        (HEADER + format_rows("VDG", "F..", "..A", "FDA"), "FDA", "row 3 has a dot.*row 2 spells out"),
        (HEADER + format_rows("VDG", "F..", "..A", "F.A"), "F..", r"ancestor=F\.\. has a dot"),
        (HEADER + format_rows("c.=", "c.[7A>T];[9G>T]"), "", "row 3.*HGVS for two alleles"),
    ],
)
def test_an_ambiguous_table_is_refused(read_text, text, ancestor, cause):
    with pytest.raises(InputError, match=cause):
        read_text(text, ancestor=[ancestor] * bool(ancestor))


@pytest.mark.parametrize("missing_value", ["NA", "", "-"])
@pytest.mark.parametrize(
    ("header", "genotypes"),
    [("genotype", ("A2G+E3K", "wt", "A2G", "E3K")), ("m1\tm2", ("1\t1", "0\t0", "1\t0", "0\t1"))],
)
def test_an_unmeasured_first_row_is_no_header(read_text, header, genotypes, missing_value):
    rows = f"{genotypes[0]}\t{missing_value}\n" + format_rows(*genotypes[1:])
    table, expected = read_text(rows), read_text(f"{header}\tfitness\n{rows}")
    assert table.columns == expected.columns
    np.testing.assert_array_equal(table.values, expected.values)
    assert len(table.values) == 3


def test_a_header_may_leave_its_last_column_unnamed(read_text):
    rows = format_rows("0\t0", "1\t0", "0\t1", "1\t1")
    assert len(read_text(f"left\tright\t\n{rows}").values) == 4
