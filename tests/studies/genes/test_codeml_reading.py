"""Alignments, trees and paths are read as codeml reads them when a control file names them."""

from pathlib import Path

import numpy as np
import pytest

import evobatch
from evobatch.config.grid import load_experiment
from evobatch.errors import InputError
from evobatch.formats.molecular.codeml_files import split_tree_texts
from evobatch.formats.molecular.newick import format_newick
from evobatch.formats.molecular.phylip import split_alignments
from evobatch.formats.molecular.sequence_files import parse_tree
from evobatch.studies.genes.reading.inputs import GeneStudyInputs

ROWS = {"a": "ATGGCTAAACCC", "b": "ATGGCCAAACCA", "c": "ATGGATAGACCC", "d": "CTGGCTAAGCCC"}
FIRST_TREE, SECOND_TREE = "((a,b),c,d);", "((a,c),b,d);"
# From codeml, by case: the log-likelihood of the requested model on each tree, or of the first two pairs.
SHARED_LOG_LIKELIHOODS = {
    **{
        name: [-520.412]
        for name in ("cwd", "dots", "latin1", "mgene", "mixed", "ndata0", "nospace", "rho", "stop_last")
    },
    **{name: [-520.412, -546.972] for name in ("trees_header_remark", "trees_nexus", "trees_remark")},
    "trees_remark_tree": [-546.972, -520.412],
    "stop_early_end": [-508.471],
    "stop_internal": [-501.990],
    "label_float": [-520.139],
    "root_label3": [-924.684],
    "root_label6": [-887.975],
    "f7": [-465.544],
    "fixw_free": [-515.646],
    "fixw_m8_half": [-516.167],
    "fixw_B": [-515.921],  # codeml stops below this
    "numbered": [-545.317],  # with tips matched by name, unlike codeml
    "pair": [-278.897, -313.953],
    "../files/codonfreq-7": [-368.216],
}


def format_paml(rows):
    """Return the sequences `rows`, by name, as a PAML alignment."""
    lines = [f"{name}  {row}\n" for name, row in rows.items()]
    return f" {len(rows)} {len(next(iter(rows.values())))}\n{''.join(lines)}"


@pytest.fixture
def read_inputs(tmp_path):
    """A function from an alignment's text, a tree's text, control lines and arguments to the inputs."""

    def read(alignment, tree=FIRST_TREE, lines="", *arguments):
        (tmp_path / "gene.phy").write_text(alignment)
        (tmp_path / "gene.tree").write_text(tree)
        text = f"seqfile = gene.phy\ntreefile = gene.tree\nseqtype = 1\nmodel = 0\n{lines}\n"
        (tmp_path / "codeml.ctl").write_text(text, encoding="latin-1")
        arguments = ["experiment=codeml", f"control={tmp_path}/codeml.ctl", *arguments]
        return GeneStudyInputs(load_experiment(arguments).grid_points[0])

    return read


@pytest.mark.parametrize(
    ("row", "site_numbers"),
    [("ATGTAAAAACCA", [1, 3, 4]), ("ATGGCCAAATGA", [1, 2, 3]), ("ATGGCCTAG---", [1, 2, 4])],
)
def test_a_stop_codon_drops_its_column(read_inputs, row, site_numbers):
    alignment = format_paml(ROWS | {"b": row})
    gene = read_inputs(alignment).first_valid_gene
    assert gene.alignment.site_numbers.tolist() == site_numbers
    assert "Columns with a stop codon were dropped" in gene.notes[-1]
    assert (
        read_inputs(alignment, FIRST_TREE, "", "codeml_reading=false").first_valid_gene.alignment.site_count
        == 4
    )


def test_dots_copy_the_first_sequence_even_if_they_fill_codons(read_inputs):
    gene = read_inputs(format_paml(ROWS | {"b": "...GCC...CCA"})).first_valid_gene
    assert gene.alignment.decode_sequences() == list(ROWS.values())
    with pytest.raises(InputError, match="dot in its first sequence"):
        read_inputs(format_paml(ROWS | {"a": "...GCTAAACCC"}))


@pytest.mark.parametrize(
    "text",
    [
        f"4 2\n{FIRST_TREE}  * was ((a,d),b,c);\n{SECOND_TREE}\n((a,d),b,c);",
        f"{FIRST_TREE} from Smith (2001)\n\n{SECOND_TREE}",
        f"4 2  {FIRST_TREE}\n{SECOND_TREE}",
        f" 2 two trees\n{FIRST_TREE}\n{SECOND_TREE}",
        "#NEXUS\nbegin trees; translate 1 a, 2 b, 3 c, 4 d;\n"
        "tree x = ((1,2),3,4);\ntree y = [&U] ((1,3),2,4);\nend;",
    ],
)
def test_every_tree_is_found_and_no_remark_is_one(text):
    assert [format_newick(parse_tree(tree)[0]) for tree in split_tree_texts(text)] == [
        FIRST_TREE,
        SECOND_TREE,
    ]


@pytest.mark.parametrize(
    ("newick", "labels"), [("((a,b)#1.0,c #2.,d);", {"1", "2"}), ("((a,b)#1.000,c #0.25,d);", set())]
)
def test_decimal_labels_count_unless_they_are_ratios(newick, labels):
    assert set(parse_tree(split_tree_texts(newick)[0])[0].branch_labels) - {""} == labels


def test_numbered_tips_are_positions_unless_they_are_names(read_inputs):
    assert read_inputs(format_paml(ROWS), "((3,b),1,d);").first_valid_gene.tree.tip_names == tuple("cbad")
    with pytest.raises(InputError, match="tip"):
        read_inputs(format_paml(ROWS), "((2,b),1,d);")
    gene = read_inputs(
        format_paml(dict(zip("2134", ROWS.values(), strict=True))), "((1,2),3,4);"
    ).first_valid_gene
    assert gene.alignment.decode_sequences()[0] == ROWS["b"]
    assert "codeml takes a number as a position in the file: 1, 2." in gene.notes[0]


def test_an_option_without_spaces_is_read_with_a_note(read_inputs):
    inputs = read_inputs(format_paml(ROWS), FIRST_TREE, "CodonFreq=2 * café\ngetSE=1")
    assert inputs.analysis_options.codon_frequencies == "f3x4"
    assert ["CodonFreq had no spaces" in note for note in inputs.notes] == [True]


def test_a_path_may_be_relative_to_the_working_directory(read_inputs, tmp_path, monkeypatch):
    (directory := tmp_path / "work").mkdir()
    (directory / "other.phy").write_text(format_paml(ROWS))
    monkeypatch.chdir(directory)
    assert read_inputs("", FIRST_TREE, "seqfile = other.phy").alignment_path == directory / "other.phy"


def test_the_last_free_ratio_is_not_fixed_on_a_pruned_tree(read_inputs):
    with pytest.raises(InputError, match="last tip"):
        read_inputs(format_paml(ROWS), "((a,b),c,(d,e));", "model = 1\nfix_omega = 1")


def test_ndata_gives_a_gene_for_each_alignment(read_inputs):
    text = "\n".join(map(format_paml, [ROWS, {name: ROWS[name][3:] for name in "abc"}, ROWS]))
    for tree, ndata, newick in [
        (FIRST_TREE, "2", "((a,b),c);"),
        (f"4 1\n{FIRST_TREE} * a remark\n3 1\n((a,c),b);\n", "2 separate_trees", "((a,c),b);"),
    ]:
        inputs = read_inputs(text, tree, f"ndata = {ndata}")
        assert [gene.name for gene in inputs.gene_files] == ["gene_1", "gene_2"]
        gene = inputs.load_gene(inputs.gene_files[1])
        assert (gene.alignment.site_count, format_newick(gene.tree)) == (3, newick)
    with pytest.raises(InputError, match="holds 3 of the 4 PAML"):
        read_inputs(text, FIRST_TREE, "ndata = 4")
    with pytest.raises(InputError, match="holds 1 of the 2 trees"):
        read_inputs(text, FIRST_TREE, "ndata = 2 separate_trees")


def test_position_numbers_do_not_start_an_alignment():
    text = "2 12 I\n1 6\na  ATGGCT\nb  ATGGCC\n7 12\nAAACCC\nAAACCA\n"
    assert split_alignments(text * 2) == [text, text]


def test_the_alignments_of_one_file_are_fitted_as_separate_files_are(tmp_path):
    (tmp_path / "genes").mkdir()
    texts = [format_paml(ROWS), format_paml({name: row[3:] * 2 for name, row in ROWS.items()})]
    for name, text in {
        "genes/x_1.phy": texts[0],
        "genes/x_2.phy": texts[1],
        "x.phy": "".join(texts),
        "x.nwk": FIRST_TREE,
    }.items():
        (tmp_path / name).write_text(text)
    settings = {"tree": tmp_path / "x.nwk", "models": "m0", "executor": "serial", "report": False}
    with (
        evobatch.run(
            "selection", settings | {"alignment": tmp_path / "genes"}, output=tmp_path / "files"
        ) as expected,
        evobatch.run(
            "selection",
            settings | {"alignment": tmp_path / "x.phy", "alignment_count": 2},
            output=tmp_path / "series",
        ) as actual,
    ):
        assert actual.log_likelihood.equals(expected.log_likelihood)


@pytest.mark.slow
@pytest.mark.parametrize(("name", "expected"), SHARED_LOG_LIKELIHOODS.items())
def test_the_shared_cases_give_their_log_likelihoods(shared_cases, tmp_path, monkeypatch, name, expected):
    monkeypatch.chdir(shared_cases / "codeml" / name)
    control = next(path for path in ("codeml.ctl", "ctl/codeml.ctl", "input.ctl") if Path(path).exists())
    with evobatch.run(
        "codeml", {"control": control, "executor": "serial", "report": False}, output=tmp_path
    ) as dataset:
        actual = dataset.log_likelihood.isel(model=-1, missing_dims="ignore").values.ravel()
    np.testing.assert_allclose(actual[:2], expected, atol=0.002)
