import csv
import io
from contextlib import suppress

import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from evobatch.errors import InputError
from evobatch.formats.csv_writer import write_csv
from evobatch.formats.tables import read_table
from evobatch.formats.trait_tables import read_traits
from evobatch.phylo.matching import match_states
from evobatch.phylo.names import NameIndex, describe_missing_names

TAXA = ["Homo_sapiens", "whale", "seal", "007"]


@pytest.fixture(scope="module")
def save_table(tmp_path_factory):
    """A function that writes a table's text to a file, and returns the path."""
    path = tmp_path_factory.mktemp("tables") / "traits.csv"

    def save(text):
        path.write_bytes(text.encode())
        return path

    return save


@given(
    separator=st.sampled_from(",;\t"),
    line_end=st.sampled_from(["\n", "\r\n", "\r"]),
    quoting=st.sampled_from([csv.QUOTE_ALL, csv.QUOTE_MINIMAL]),
    start=st.sampled_from(["", "\ufeff", "\n\n", "Traits, as of May\n\n", "sep={0}\n", "Saved{0}2024\n"]),
    header=st.sampled_from([None, "species", "", "Latin binomial"]),
    before=st.sampled_from([[], [""]]),
    extra=st.sampled_from([[], [["dodo", "land"]]]),
)
def test_states_are_independent_of_the_csv_dialect(
    save_table, separator, line_end, quoting, start, header, before, extra
):
    rows = [*extra, ["homo sapiens ", "land"], [], ["whale", "sea, open"], ["seal", "NA"], ["007", "Land"]]
    rows = [*([] if header is None else [[header, "habitat"]]), *rows, ["Source: me"]]
    writer = csv.writer(text := io.StringIO(), delimiter=separator, lineterminator=line_end, quoting=quoting)
    writer.writerows([*before, *row] for row in rows)
    table = read_traits(save_table(start.format(separator) + text.getvalue()), TAXA)
    assert [table.states_by_taxon[taxon] for taxon in TAXA] == [("land",), ("sea, open",), ("",), ("land",)]
    assert header is None or table.trait_names == ("habitat",)


def test_cells_stay_text_and_rows_keep_their_numbers(save_table):
    table = read_table(save_table("Title\n\ngenotype;fitness;\n00;0,5;\n;;\n;NA;\nThe end\n"))
    assert table.index.tolist() == [3, 4, 6]
    assert table.to_numpy().tolist() == [["genotype", "fitness"], ["00", "0,5"], ["", "NA"]]


def test_columns_may_be_aligned_with_spaces(save_table):
    table = read_traits(save_table("whale   1\n\n  seal\t1\n007     0\nHomo_sapiens 0\n"), TAXA)
    assert [table.states_by_taxon[taxon] for taxon in TAXA] == [("0",), ("1",), ("1",), ("0",)]


def test_a_first_taxon_of_unknown_state_is_not_a_title(save_table):
    table = read_traits(save_table("seal,\nwhale,1.0\n007,0\nHomo sapiens,0&1\n"), TAXA)
    assert [table.states_by_taxon[taxon] for taxon in TAXA] == [("",), ("1.0",), ("",), ("0",)]


def test_a_possibly_misspelt_state_is_reported(save_table):
    table = read_traits(save_table("a,sea\nb,Sea.\nc,land\nd,land\ne,lnad\nf,#REF!\n"), list("abcdef"))
    assert [states[0] for states in table.states_by_taxon.values()] == [
        "sea",
        "sea",
        "land",
        "land",
        "lnad",
        "",
    ]
    assert "'Sea.' was read as sea" in table.notes[0]
    assert "only one taxon has the state 'lnad'" in table.notes[1]


MULTI_TRAIT_TABLE = '"","name","aquatic","mass","alive","diet"\n' + "".join(
    f"{row + 1},t{row},{row % 2},{row}.5,yes,{'abc'[row % 3]}\n" for row in range(8)
)
MULTI_TRAIT_TAXA = [f"t{row}" for row in range(8)]


def test_non_trait_columns_are_skipped_and_reported(save_table):
    table = read_traits(save_table(MULTI_TRAIT_TABLE), MULTI_TRAIT_TAXA)
    assert (table.trait_names, table.states_by_taxon["t5"]) == (("aquatic", "diet"), ("1", "c"))
    assert "mass has 8 different numbers" in table.notes[1]
    assert "alive has only one state" in table.notes[2]
    assert read_traits(save_table(MULTI_TRAIT_TABLE), MULTI_TRAIT_TAXA, ["Diet"]).trait_names == ("diet",)
    with pytest.raises(InputError, match="Did you mean diet"):
        read_traits(save_table(MULTI_TRAIT_TABLE), MULTI_TRAIT_TAXA, ["deit"])


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("whale,sea\nseal,Sea\n007,?\n", "only one state, 'sea'"),
        ("whale,1\nseal,0\nwhale,0\n", "rows 1 and 3 give whale different states"),
        ("whales,1\nseals,0\n", r"whale \(near: whales\)"),
        ("whale\nseal\n", "fewer than two columns"),
        ('whale,"1\nseal,0\n', "quotation mark"),
        ("taxon\tbig\tbig\nwhale\t1\t1\nseal\t1\t0\n007\t0\t0\n", "row 1 must give each trait its own name"),
    ],
)
def test_errors_name_their_cause(save_table, text, cause):
    with pytest.raises(InputError, match=cause):
        read_traits(save_table(text), TAXA)


@settings(max_examples=200)
@given(
    st.lists(
        st.sampled_from([*',;\t |"\n\n01é\x0b\xa0', "whale", "seal", "\nwhale,0\n", "\nseal,1\n", "sep="])
    )
)
def test_any_text_gives_a_valid_table_or_an_input_error(save_table, pieces):
    with suppress(InputError):
        table = read_traits(save_table("".join(pieces)), TAXA)
        assert {len(states) for states in table.states_by_taxon.values()} == {len(table.trait_names)}


def test_case_is_ignored_only_where_names_stay_distinct():
    index = NameIndex(["Ab", "aB", "Mus musculus", "Mus"])
    assert [index.find(name) for name in ("aB", "ab", "MUS_MUSCULUS")] == ["aB", None, "Mus musculus"]
    assert [index.find_longest_prefix(name) for name in ("Mus_musculus|g1", "Musca_1")] == [
        "Mus musculus",
        None,
    ]
    assert NameIndex(["=1+1"]).find("'=1+1") == "=1+1"
    assert describe_missing_names(["whael", "x"], TAXA) == "whael (near: whale), x"


@pytest.mark.parametrize("separator", [" ", "\t", ","])
@pytest.mark.parametrize("quote", ['"', ""])
@pytest.mark.parametrize("numbered", [False, True])
@pytest.mark.parametrize("traits", [["diet"], ["diet", "habitat"], ["habitat", "diet"]])
def test_r_writes_no_heading_above_its_row_names(save_table, separator, quote, numbered, traits):
    states = {"diet": ["leaf", "meat", "leaf", "meat"], "habitat": ["wet", "wet", "dry", "dry"]}
    rows = [["species"] * numbered + traits]
    rows += [
        [i + 1] * numbered + [taxon, *(states[name][i] for name in traits)] for i, taxon in enumerate(TAXA)
    ]
    text = "".join(separator.join(f"{quote}{cell}{quote}" for cell in row) + "\n" for row in rows)
    table = read_traits(save_table(text), TAXA, ["diet"])
    assert [table.states_by_taxon[taxon][0] for taxon in TAXA] == states["diet"]


def test_a_short_header_is_not_always_from_r(save_table):
    rows = "whale,wet,{}\nseal,wet,{}\n007,dry,{}\n"
    assert read_traits(save_table("taxon,habitat\n" + rows.format(*[""] * 3)), TAXA).trait_names == (
        "habitat",
    )
    assert read_table(save_table("Title\ngenotype,fitness\n0,1\n1,2\n")).iloc[0].tolist() == [
        "genotype",
        "fitness",
    ]
    with pytest.raises(InputError, match="one heading fewer"):
        read_traits(save_table("taxon,habitat\n" + rows.format(*"xyx")), TAXA)


@pytest.mark.parametrize("cell", ["-999", "-9", "01", "{01}", "(0 1)", "0 or 1"])
def test_missing_value_codes_are_not_a_third_state(save_table, cell):
    table = read_traits(save_table(f"whale,0\nseal,1\n007,{cell}\n"), TAXA)
    assert table.states_by_taxon["007"] == ("",)
    assert "was read as unknown" in table.notes[0]


def test_a_state_that_may_be_a_mixture_is_rejected(save_table):
    with pytest.raises(InputError, match="write a mixture as A&B"):
        read_traits(save_table("whale,A\nseal,B\n007,AB\n"), TAXA)


def test_taxa_escaped_by_the_csv_writer_match_their_tips(tmp_path):
    states_by_taxon = {"=1": "cave", "strain;-2": "cave", "whale": "surface", "seal": "surface"}
    write_csv(
        path := tmp_path / "traits.csv", [pd.DataFrame(states_by_taxon.items(), columns=["taxon", "habitat"])]
    )
    assert "strain;'-2" in path.read_text()
    table = read_traits(path, list(states_by_taxon))
    assert table.states_by_taxon == {taxon: (state,) for taxon, state in states_by_taxon.items()}


BINOMIALS = ["Alpa_una", "Alpa_duo", "Brex_tria", "Cyna_penta"]
HABITAT_ROWS = "Alpa una,wet\nAlpa duo,dry\nBrex tria,dry\nCyna penta,wet\n"


def test_a_row_of_an_unused_taxon_is_not_the_header(save_table):
    table = read_traits(save_table(f"Scientific,habitat\nZuma a,dry\nZuma b,cave\n{HABITAT_ROWS}"), BINOMIALS)
    assert table.description == (
        "In traits.csv (header in row 1), the taxa are in column Scientific, and the trait is habitat."
    )


def test_an_ambiguous_header_is_decided_by_a_setting(save_table):
    path = save_table(f"Scientific,habitat\nZuma b,cave\n{HABITAT_ROWS}")
    with pytest.raises(InputError, match=r"could be row 1 or row 2.*traits=\[HEADING\]"):
        read_traits(path, BINOMIALS)
    assert read_traits(path, BINOMIALS, ["habitat"]).trait_names == ("habitat",)
    assert read_traits(path, BINOMIALS, taxon_columns=["scientific"]).trait_names == ("habitat",)
    with pytest.raises(InputError, match=r"no row with the headings taxon_columns=\[Latin\]"):
        read_traits(path, BINOMIALS, taxon_columns=["Latin"])


@pytest.mark.parametrize("suffix", ["", "_gene1"])
@pytest.mark.parametrize("taxon_columns", [(), ("Genus", "Species")])
def test_a_species_never_takes_the_state_of_a_congener(save_table, suffix, taxon_columns):
    tips = [name + suffix for name in BINOMIALS]
    path = save_table("Genus,Species,habitat\nAlpa,una,wet\nBrex,tria,dry\nCyna,penta,wet\n")
    table = read_traits(path, tips, taxon_columns=taxon_columns)
    assert "columns Genus and Species" in table.description
    with pytest.raises(InputError, match="not in the trait table: Alpa_duo"):
        match_states({tip: tip for tip in tips}, table.states_by_taxon, None)


def test_a_row_that_serves_several_tips_is_reported():
    _, (note,) = match_states({tip: tip for tip in BINOMIALS[:3]}, {"Alpa": ("wet",), "Brex": ("dry",)}, None)
    assert note.endswith("several tips share the row Alpa.")


def test_two_columns_of_taxa_need_a_setting(save_table):
    path = save_table("sister,species,diet\nwhale,seal,fish\nseal,whale,krill\n")
    with pytest.raises(InputError, match=r"columns 1 and 2.*taxon_columns=HEADING"):
        read_traits(path, TAXA)
    assert read_traits(path, TAXA, ["diet"], taxon_columns=["species"]).states_by_taxon["seal"] == ("fish",)


@pytest.mark.parametrize(
    ("start", "cause"),
    [("#NEXUS\nbegin data;\nmatrix\n", "is a NEXUS matrix"), ("4 2\n", "matrix of 2 char")],
)
def test_a_character_matrix_is_not_one_trait(save_table, start, cause):
    with pytest.raises(InputError, match=cause):
        read_traits(save_table(f"{start}whale 10\nseal 00\n007 01\nHomo_sapiens 11\n"), TAXA)
