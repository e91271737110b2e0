import gzip
import io
import textwrap
from contextlib import suppress

import pytest
from Bio import AlignIO
from Bio.Align import MultipleSeqAlignment
from Bio.Seq import Seq
from Bio.SeqRecord import SeqRecord
from hypothesis import assume, given, settings
from hypothesis import strategies as st

from evobatch.codon.reading_frame import build_codon_alignment
from evobatch.errors import InputError
from evobatch.formats.molecular.newick import format_newick
from evobatch.formats.molecular.sequence_files import decode_sequences, parse_tree, read_sequences


@st.composite
def alignments(draw):
    """Names that could pass for sequence or for numbers, which is what makes PHYLIP hard."""
    names = draw(st.lists(st.text("ACGTqz019", min_size=1, max_size=9), min_size=2, max_size=5, unique=True))
    width = 3 * draw(st.integers(1, 45))
    return {f"t{name}": draw(st.text("ACGTRYN-?", min_size=width, max_size=width)) for name in names}


def parse_rows(text):
    """Return the sequences of the alignment `text`, a string or bytes, by name."""
    sequences = decode_sequences(text if isinstance(text, bytes) else text.encode())
    return dict(zip(sequences.names, map(str.upper, sequences.rows), strict=True))


@pytest.mark.parametrize(
    "layout", ["fasta", "phylip", "phylip-relaxed", "phylip-sequential", "nexus", "clustal"]
)
@given(rows=alignments(), line_end=st.sampled_from(["\n", "\r\n", "\r", "\n\r"]), zipped=st.booleans())
def test_files_that_biopython_wrote(layout, rows, line_end, zipped):
    assume((layout, line_end) != ("clustal", "\n\r"))  # its blank lines have a meaning
    records = [
        SeqRecord(Seq(row), name, "", "", annotations={"molecule_type": "DNA"}) for name, row in rows.items()
    ]
    AlignIO.write(MultipleSeqAlignment(records), file := io.StringIO(), layout)
    content = file.getvalue().replace("\n", line_end).encode("utf-8-sig")
    assert parse_rows(gzip.compress(content) if zipped else content) == rows


@given(rows=alignments(), after_name=st.sampled_from(["\n", "  ", "\t"]), wrap=st.integers(5, 80))
def test_paml_files(rows, after_name, wrap):
    rows = {f"{name} x": row for name, row in rows.items()}
    width = len(next(iter(rows.values())))
    records = [
        name + after_name + textwrap.fill(row.lower(), wrap, break_on_hyphens=False) + f"   {width}\n"
        for name, row in rows.items()
    ]
    assert parse_rows(f" {len(rows)} {width} GC\n\n" + "\n".join(records) + "\nNotes on the data.\n") == rows


@pytest.mark.parametrize(
    "text",
    [
        "; comment\n>a\nATG AAA\nCCC\n\n>b c\natgaagccc",
        "2 9 G\nG 2 1 2\na  ATGAAACCC\nb c  ATGAAGCCCTAA\n",
        "2 9 I\na\nb c\n\n1\nATGAAA\nATGAAG\n\n7\nCCC\nCCC\n",
        "2 9\na  ATGAAA\nb c  ATGAAG\n\na  CCC\nb c  CCC\n",
        "#nexus\n[a [nested; one]]begin data; dimensions ntax=2 nchar = 9; format interleave;\n"
        "matrix\n[it's a ruler]\na ATG AAA\n'b c' ATGAAG\n\na CCC\n'b c' CCC\n;end;",
        "#NEXUS\nBEGIN TAXA; DIMENSIONS NTAX=2; TAXLABELS 'a' 'b c'; END;\nBEGIN CHARACTERS;\n"
        "DIMENSIONS NCHAR=9; FORMAT DATATYPE=DNA NOLABELS;\nMATRIX\nATGAAACCC\nATGAAG\nCCC;\nEND;",
    ],
)
def test_dialects(text):
    assert parse_rows(text) == {"a": "ATGAAACCC", "b c": "ATGAAGCCC"}


NEXUS = """#NEXUS
begin data; dimensions ntax=3 nchar=6; format gap=~ matchchar=: ; matrix
a ATGAA{AG}
b :::~~~
c ATGCCC
; end;
begin trees; tree one = ((a{T},b),c); end;
"""


def test_nexus_symbols_and_tree():
    assert parse_rows(NEXUS) == {"a": "ATGAAR", "b": "ATG---", "c": "ATGCCC"}
    assert format_newick(decode_sequences(NEXUS.encode(), include_tree=True).tree) == "((a{T},b),c);"


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (b">a\nMKVLEEFPQILL\n>b\nMKVLEEFPQILL\n", "protein"),
        (b"2 12\na  MKVLEEFPQILL\nb  MKVLEEFPQILL\n", "protein"),
        (b">a b\nATG\n>a_b\nATG\n", "duplicate sequence names: a_b"),
        (b">a\nATGAAAAAAJ\n", "a has 'J', which is no nucleotide, at base 10"),
        (b"3 6\nxa  ATGAAA\nxb  ATGAAA\n", "ends after 2 sequences"),
        (b"2 6\nxa  ATGAAA\nxb  ATGAAA\nxc  ATGAAA\n", "more sequence follows on line 4"),
        (b"2 6\nxa  ATGAAA\nxb  ATGAAACC\n", "xb has 8"),
        (b"2 900000000\na  ATG\n", "limit"),
        (b"90000 3\na  ATG\n", "20,000"),
        (NEXUS.replace("ntax=3", "ntax=4").encode(), "NTAX=4"),
        (NEXUS.replace("c ATG", "'' ATG").encode(), "a sequence with no name"),
        (b"CLUSTAL W\n", "no sequences"),
        (b"LOCUS a\n", "not a FASTA"),
        (b"CLUSTAL W\n\na ATG\nb AT\n\nb ATG\n", "cannot be read as one"),
        (NEXUS.replace("nchar=6", "nchar=60").encode(), "NCHAR=60"),
        (b" \n", "empty"),
        (b"\x89PNG\0\0", "not a text file"),
        (gzip.compress(b">a\nATG", mtime=0)[:-5], "damaged gzip"),
    ],
)
def test_errors_name_their_cause(content, cause):
    with pytest.raises(InputError, match=cause):
        decode_sequences(content)


def test_an_oversized_file_is_rejected_before_reading(tmp_path):
    with (path := tmp_path / "huge.fasta").open("wb") as file:
        file.truncate(2**33)
    with pytest.raises(InputError, match=r"huge\.fasta: is larger than the limit"):
        read_sequences(path)


SAMPLES = [
    NEXUS,
    ">a\nATGAAA\n>b\nATG..C\n",
    "CLUSTAL W\n\na ATG\nb ATG\n  ***\n\na AAA\nb AAC\n",
    ">DL;a\nx\nATGAAA*\n>DL;b\nx\nATGAAC*\n",
    "#mega\n!Title x;\n#a ATGAAA\n#b .....C\n",
    "#NEXUS dimensions nchar=6; matrix\na ATGAAA\nb ATGAAC; charset x=1-3; exset * y=x;",
    "2 6 I\na  ATG\nb  ATG\nAAA\nAAC\n",
    "2 1\n((a:1,'b')#1,c{x}[y]);",
]
EDITS = st.tuples(st.integers(0, 200), st.integers(0, 4), st.text("()[]{}'\";:,=#$>. \n019aTé²", max_size=3))


@settings(max_examples=400)
@given(st.sampled_from(SAMPLES), st.lists(EDITS, max_size=4))
def test_corrupted_files_give_a_valid_result_or_an_input_error(text, edits):
    for position, deleted, inserted in edits:
        position %= len(text) + 1
        text = text[:position] + inserted + text[position + deleted :]
    with suppress(InputError):
        alignment, _ = build_codon_alignment(
            decode_sequences(text.encode(), include_tree=True), genetic_code=1
        )
        assert alignment.base_sets.shape == (len(set(alignment.names)), alignment.site_count, 3)
        assert alignment.base_sets.all()
    with suppress(InputError):
        tree, _ = parse_tree(text)
        assert parse_tree(format_newick(tree))[0].tip_names == tree.tip_names


CLEAN = {"a": "ATGAAACCC", "b": "ATGAAACCG"}


def make_nexus(rows="a ATGAAACCC\nb ATGAAACCG", form="", after="", before=""):
    return (
        f"#NEXUS\n{before}begin data; dimensions ntax=2 nchar=9; format {form};\nmatrix\n{rows};{after} end;"
    )


@pytest.mark.parametrize(
    "text",
    [
        ">DL;a\nabout a\nATGAAACCC*\n>DL;b\nabout b\nATGAAA\nCCG*\n",
        "#mega\n!Title x;\n!Format\n DataType=DNA;\n\n#a ATG AAA [6]\n#b ... ...\n\n#a CCC\n#b ..G\n",
        make_nexus("a ATGAAACCC\nb ......CCG", "matchchar=."),
        make_nexus("a ATGAAACCC\nb ATGZZZCCG", 'equate="Z=A Q={CT}"'),
        make_nexus("a ATGAAA\nCCC\nb ATGAAA\nCCG", "interleave=false transpose=no"),
        make_nexus(after="exset unused = 1-3; exset * UNTITLED = ;"),
        make_nexus(
            before="begin characters; dimensions nchar=1; format datatype=standard; matrix a 0 b 1; end;"
        ),
    ],
)
def test_other_formats_and_nexus_options(text):
    assert parse_rows(text) == CLEAN


@pytest.mark.parametrize(
    "command",
    [
        "eliminate 4-6;",
        "EXSET * bad = 4 5 - 6;",
        "charset middle = 4-6; exset * bad (CHARACTERS = x) = middle;",
        "exset * bad (vector) = 000111000;",
    ],
)
def test_excluded_codons_are_removed_and_site_numbers_preserved(command):
    alignment, notes = build_codon_alignment(
        decode_sequences(make_nexus(after=command).encode()), genetic_code=1
    )
    assert alignment.site_numbers.tolist() == [1, 3]
    assert notes[0].endswith("leaves out codons: 1 in all.")  # a scan groups notes by the text before ":"


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        (make_nexus(after="exset * third = 3-.\\3;"), "parts of codons"),
        (make_nexus(after="eliminate 7-12;"), "has columns 1 to 9"),
        (make_nexus(after="exset * x = gapped;"), "'gapped'"),
        (make_nexus().replace("nchar=9", "nchar=18"), "every row has 9 bases"),
    ],
)
def test_unsupported_nexus_commands_are_rejected(text, cause):
    with pytest.raises(InputError, match=cause):
        parse_rows(text)


@pytest.mark.parametrize("rows", [">a\nATG\n>b\nATG\n>c\nATT\n", "3 3\na  ATG\nb  ATG\nc  ATT\n\n1\n"])
def test_a_tree_may_follow_the_sequences(rows):
    sequences = decode_sequences(f"{rows}((a,'b #1'),\nc);\n".encode(), include_tree=True)
    assert (sequences.rows[-1], format_newick(sequences.tree)) == ("ATT", "((a,b#1),c);")
