"""Trees and alignments as PRANK, Open Tree, phytools, BEAST, MEGA, MACSE and UCSC write them."""

import pytest

from evobatch.codon.reading_frame import build_codon_alignment
from evobatch.errors import InputError
from evobatch.formats.molecular.newick import format_newick
from evobatch.formats.molecular.sequence_files import decode_sequences, parse_tree
from evobatch.formats.molecular.tip_names import build_name_test

EXONS = [("hg38", 1, "ATGA"), ("mm_10", 1, "ATGA"), ("hg38", 2, "AA"), ("mm_10", 2, "AC")]


def format_ucsc(exons, transcript="NM_001.2"):
    """Return UCSC's FASTA of the two exons of `transcript`; `exons` holds (species, exon number, bases)."""
    return "".join(
        f">{transcript}_{species}_{number}_2 {len(bases)} 0 1 chr2:1-4+\n{bases}\n"
        for species, number, bases in exons
    )


@pytest.mark.parametrize(
    ("text", "names", "expected"),
    [
        ("((a:1,b:1)#1#:1,(c,d)#2# #1)#3#:0;", "a b c d", "((a:1,b:1):1,(c,d)#1);"),
        ("((a,b)'#1#',c);", "a b c", "((a,b),c);"),
        ("((s#1:1,s#2),(s#9,c#1));", "s#1 s#2 c", "(('s#1':1,'s#2'),('s#9',c#1));"),
        ("((s#1#1,s#2 #1),(t#7,h#1#x));", "s#1 s#2 h#1#x", "(('s#1'#1,'s#2'#1),('t#7','h#1#x'));"),
        ("((a#1,b),c#1);", "a b", "((a#1,b),c#1);"),
        ("((a_ott1,'b ott22'#1)mrcaott1ott22,c_ott3);", "b c", "((a,b#1),c);"),
        ("((a_ott1,b_ott2),c_ott3);", "b_ott2 c_ott3", "((a_ott1,b_ott2),c_ott3);"),
        ("((a_ott1,a_ott2),c_ott3);", "a c", "((a_ott1,a_ott2),c);"),
        ("((a[&state.set={wet},p={1}],b:[&map={dry}]1),c);", "a b c", "((a,b:1),c);"),
    ],
)
def test_names_and_annotations_are_not_labels(text, names, expected):
    assert format_newick(parse_tree(text, build_name_test(names.split()))[0]) == expected


def test_removed_open_tree_ids_are_reported():
    assert "_ott ids" in parse_tree("(a_ott1,b_ott2);", build_name_test("ab"))[1][0]


def test_a_simmap_tree_is_refused_by_name():
    with pytest.raises(InputError, match="SIMMAP"):
        parse_tree("((a:{dry,0.04:wet,0.01},b:{dry,0.2}):{dry,0.3},c:{dry,1});")


@pytest.mark.parametrize(
    "content",
    [
        format_ucsc(EXONS).encode(),
        format_ucsc(EXONS[::-1], "ENST01.4").encode(),
        ">hg38\r\nATGAAA\r\n>mm_10\r\nATGAAC\r\n".encode("utf-16"),
        b"#MEGA\n!Title property=intron;\n!Format Identical=*;\n#hg38_{Apes} ATGAAA\n#mm_10 *****C\n",
        b"#mega\n!Format\n  DataType=DNA MatchChar = z;\n#hg38 ATGAAA\n#mm_10 ZZZzzC\n",
    ],
)
def test_alignments_give_the_same_sequences(content):
    alignment = decode_sequences(content)
    assert dict(zip(alignment.names, alignment.rows, strict=True)) == {"hg38": "ATGAAA", "mm_10": "ATGAAC"}


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        (format_ucsc(EXONS) + format_ucsc(EXONS, "NM_002.1"), "2 transcripts: NM_001.2, NM_002.1"),
        (format_ucsc(EXONS[:3]), "mm_10 does not have each of the 2 exons"),
    ],
)
def test_exons_that_are_not_one_whole_gene_are_refused(text, cause):
    with pytest.raises(InputError, match=cause):
        decode_sequences(text.encode())


def test_mega_symbols_for_gaps_and_missing_data_are_obeyed():
    text = "#mega\n!Format Indel=. Missing=N Identical=-;\n#a ATGAAA\n#b ...N-C\n"
    assert decode_sequences(text.encode()).rows == ("ATGAAA", "---?AC")


def test_a_mega_code_table_must_be_the_genetic_code_of_the_run():
    text = "#mega\n!Format CodeTable=Invertebrate Mitochondrial Indel=-;\n#a ATGAAA\n#b .....C\n"
    sequences = decode_sequences(text.encode())
    assert build_codon_alignment(sequences, genetic_code=5)[1] == []
    with pytest.raises(InputError, match=r"CodeTable=Invertebrate Mitochondrial.*Set genetic_code=5"):
        build_codon_alignment(sequences, genetic_code=1)


def test_an_unknown_code_table_needs_a_genetic_code():
    sequences = decode_sequences(b"#mega\n!Format CodeTable=Mine;\n#a ATGAAA\n#b .....C\n")
    assert "genetic_code=5 was used" in build_codon_alignment(sequences, genetic_code=5)[1][0]
    with pytest.raises(InputError, match="CodeTable=Mine, which is no known genetic code"):
        build_codon_alignment(sequences, genetic_code=1)


def test_a_codon_with_a_macse_frameshift_is_masked_whole():
    alignment, notes = build_codon_alignment(
        decode_sequences(b">a\nATG!!GCCC\n>b\nATGAACCC-\n"), genetic_code=1
    )
    assert (alignment.base_sets[0, 1] == 15).all()
    assert (alignment.base_sets[1, 2] == 15).tolist() == [False, False, True]
    assert notes == ["Codons with MACSE's frameshift mark ! were masked: 1 in all, codon 2 of a."]
