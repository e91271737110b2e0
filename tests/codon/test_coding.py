"""Conversion of nucleotide sequences to codon alignments: translation, stop codons and reading frames."""

import numpy as np
import pytest
from Bio.Seq import Seq
from hypothesis import given
from hypothesis import strategies as st

from evobatch.codon.genetic_code import ALL_CODONS, load_genetic_codes
from evobatch.codon.reading_frame import build_codon_alignment, translate_codons
from evobatch.errors import InputError
from evobatch.formats.molecular.sequences import RawAlignment, encode_base_masks


def build_alignment(*rows, genetic_code=1, **options):
    """Return the codon alignment and the notes for the sequences `rows`, which are named a, b, c, ..."""
    names = tuple("abcdefgh"[: len(rows)])
    sequences = RawAlignment(names, tuple(row.replace(" ", "") for row in rows))
    return build_codon_alignment(sequences, genetic_code=genetic_code, **options)


def make_random_gene(genetic_code, seed=0):
    """Return a sequence of 300 random sense codons of `genetic_code`."""
    return "".join(np.random.default_rng(seed).choice(load_genetic_codes()[genetic_code].codons, 300))


@given(st.sampled_from(sorted(load_genetic_codes())))
def test_translation_equals_biopython(genetic_code):
    row = "".join(ALL_CODONS)
    assert translate_codons(encode_base_masks(row).reshape(-1, 3), genetic_code).tobytes().decode() == Seq(
        row
    ).translate(genetic_code)


def test_partially_ambiguous_codons_keep_their_known_bases():
    alignment, notes = build_alignment("aug GCN TA- ATR ---", "ATG ?CX TAY ATH --C")
    assert alignment.decode_sequences() == ["ATGGCNTANATRNNN", "ATGNCNTAYATHNNC"]
    assert translate_codons(alignment.base_sets[0], 1).tobytes() == b"MAYX-"
    assert notes == []


def test_terminal_stops_are_removed_and_sites_keep_their_numbers():
    alignment, notes = build_alignment("ATG --- AAA CCC TAA", "ATG --- AAG TGA ---", "ATG --- AAG CCC TRA")
    assert alignment.decode_sequences() == ["ATGAAACCC", "ATGAAGNNN", "ATGAAGCCC"]
    assert alignment.site_numbers.tolist() == [1, 3, 4]
    assert notes == []
    assert build_alignment("ATG AAA TAG", "ATG AAG")[0].decode_sequences() == ["ATGAAA", "ATGAAG"]


def test_internal_stop_is_masked_only_in_its_sequence():
    alignment, notes = build_alignment("ATG TAG CCC", "ATG TAC CCC", "ATG TAT CCC")
    assert alignment.decode_sequences() == ["ATGNNNCCC", "ATGTACCCC", "ATGTATCCC"]
    assert notes == ["Internal stop codons were masked: 1 in all, TAG at codon 2 of a."]


def test_one_shared_stop_is_masked_with_a_hint():
    alignment, notes = build_alignment("ATG TGA CCC", "ATG TGA CCA")
    assert alignment.site_numbers.tolist() == [1, 3]
    assert "genetic_code=2" in notes[0]


def test_an_empty_sequence_does_not_make_every_column_incomplete():
    alignment, notes = build_alignment("ATG AA- CCC", "??? ??? ???", "ATG AAA CCA", complete_columns=True)
    assert (alignment.names, alignment.site_numbers.tolist()) == (("a", "c"), [1, 3])
    assert notes == ["Sequences with no data were left out: b."]


def test_dots_match_the_first_sequence_unless_they_are_gaps():
    assert build_alignment("ATG AAA", "... ..G")[0].decode_sequences()[1] == "ATGAAG"
    assert build_alignment("ATG AAA", "... AAG")[0].decode_sequences()[1] == "NNNAAG"


@pytest.mark.parametrize(("true_code", "configured_code"), [(2, 1), (1, 2), (6, 1)])
def test_a_wrong_code_names_the_taxon_the_codon_and_a_code_that_fits(true_code, configured_code):
    with pytest.raises(InputError, match=rf"such as [AGT]+ at codon \d+ of [ab]\. genetic_code={true_code} "):
        build_alignment(
            make_random_gene(true_code), make_random_gene(true_code, 1), genetic_code=configured_code
        )


@pytest.mark.parametrize(
    ("corrupt", "cause"),
    [
        (lambda row: "A" + row[:-1], "from base 2"),
        (lambda row: str(Seq(row).reverse_complement()), "reverse complement"),
        (lambda row: row[:90] + row[91:600] + "A" + row[600:], "frameshift"),
        (lambda row: row[:-3], "most sequences have 900 bases, but c has 897"),
    ],
)
def test_error_names_the_corrupted_sequence(corrupt, cause):
    gene = make_random_gene(1)
    with pytest.raises(InputError, match=cause) as error:
        build_alignment(gene, gene, corrupt(gene))
    assert " c" in str(error.value)


def test_length_must_be_a_multiple_of_three():
    with pytest.raises(InputError, match="not divisible by three"):
        build_alignment("ATGA", "ATGC")


def make_rows_with_insertions(gene, first_offset, second_offset):
    """Return four aligned copies of `gene`; the first has 1- and 2-base insertions at the offsets."""
    segments = gene[:first_offset], gene[first_offset:second_offset], gene[second_offset:]
    return ["{}A{}CC{}".format(*segments), *["{}-{}--{}".format(*segments)] * 3]


@pytest.mark.parametrize("gene", [make_random_gene(1), "GCC" * 300])
def test_frameshifting_gaps_raise_input_error(gene):
    with pytest.raises(InputError, match="no multiple of three, which put codons 11 to 44 out of frame"):
        build_alignment(*make_rows_with_insertions(gene, 31, 130))


def test_short_frameshifted_region_is_excluded():
    alignment, notes = build_alignment(*make_rows_with_insertions("GCC" * 10, 7, 13))
    assert alignment.site_numbers.tolist() == [1, 2, 6, 7, 8, 9, 10, 11]
    assert notes[0].startswith("Codons were left out") and notes[0].endswith(": 3 to 5.")


def test_gaps_for_unsequenced_bases_are_not_frameshifts():
    gene = make_random_gene(1)
    gapped_gene = gene[:31] + "-" + gene[32:]
    for rows in ([gene, gene, gapped_gene], [gene, gapped_gene, gapped_gene]):
        alignment, notes = build_alignment(*rows)
        assert (alignment.site_count, notes) == (300, [])
