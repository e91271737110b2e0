"""How the input files of a run are interpreted. No model is fitted."""

import pytest

from evobatch.config.grid import load_experiment
from evobatch.errors import InputError
from evobatch.formats.molecular.newick import format_newick

FASTA = ">{}\nATGAAA\n>{}\nATGAAC\n>{}\nATGCCC\n>{}\nATGCCA\n"


@pytest.fixture
def read_inputs(tmp_path, monkeypatch):
    """A function that writes a gene with four sequence names and a tree, and returns the study's inputs."""
    (directory := tmp_path / "run[1]").mkdir()
    monkeypatch.chdir(directory)

    def read(names, tree, *overrides):
        (directory / "gene.fa").write_text(FASTA.format(*names))
        (directory / "tree.nwk").write_text(tree)
        (directory / "traits.csv").write_text("taxon,diet\na,leaf\nb,leaf\nc,meat\nd,meat\n")
        experiment = load_experiment(["experiment=pgbsm", "alignment=*.fa", "tree=tree.nwk", *overrides])
        return experiment.grid_points[0].open_study().inputs

    return read


@pytest.mark.parametrize(
    ("name", "expected"), [("a", "((a#1,b),(c,d)#1);"), ("a #1", "(('a #1',b),(c,d)#1);")]
)
def test_the_alignment_distinguishes_a_label_from_a_name(read_inputs, name, expected):
    tree = read_inputs([name, *"bcd"], "(('a #1',b),(c,d)#1);", "models=branch_site_a").first_valid_gene.tree
    assert format_newick(tree) == expected


def test_species_in_the_trait_table_match_tips_named_after_genes(read_inputs):
    gene = read_inputs(
        ["a_g", "b_g", "c_g", "d_g"], "((a_g,b_g),(c_g,d_g));", "phenotypes=traits.csv"
    ).first_valid_gene
    assert gene.tip_states == [("leaf",), ("leaf",), ("meat",), ("meat",)]
    assert "start with their names" in gene.notes[0]


def test_a_tree_declared_unrooted_needs_an_outgroup(read_inputs):
    with pytest.raises(InputError, match="unrooted"):
        read_inputs("abcd", "[&U] ((a,b),(c,d));", "phenotypes=traits.csv")


def test_the_foreground_is_named(read_inputs):
    (sentence,) = read_inputs("abcd", "(((a,b),c)#1,d#1);", "models=branch_site_a").describe_foreground()
    assert sentence == "The foreground is labelled in the tree: d, the stem of c and a (3 taxa)."
    (sentence,) = read_inputs(
        "abcd", "((a,b),(c,d));", "models=branch_site_a", "phenotypes=traits.csv"
    ).describe_foreground()
    assert "no branch labels" in sentence


def test_background_labels_cannot_be_the_history(read_inputs):
    overrides = ["models=[relax,pgbsm]", "foreground=T", "background=R", "history=labels", "trait_taxa=a"]
    with pytest.raises(InputError, match="history=labels cannot be used with `background`"):
        read_inputs("abcd", "((a{T},b{R}),(c,d));", *overrides)
