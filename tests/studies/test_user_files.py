"""A scan and an analysis of single genes read the same files in the same way. No model is fitted."""

from pathlib import Path

import pytest

from evobatch.config.grid import load_experiment
from evobatch.errors import InputError
from tests.formats.table_files import write_workbook

SEQUENCES = ["ATGAAA", "ATGAAC", "ATGCCC", "ATGCCA"]


@pytest.fixture(params=["pgbsm", "scan"])
def describe_plan(request, tmp_path, monkeypatch):
    """A function that writes a tree, a gene and traits for four names, and returns the plan as text."""
    monkeypatch.chdir(tmp_path)

    def describe(*overrides, tree="((a,b),(c,d));", names="abcd", start="", marker=">"):
        Path("gene.txt").write_text(
            start + "".join(map(f"{marker}{{}}\n{{}}\n".format, names, SEQUENCES, strict=True))
        )
        Path("tree.nwk").write_text(tree)
        Path("traits.csv").write_text(
            "taxon,diet\n" + "".join(map("{},{}\n".format, names, "xyxy", strict=True))
        )
        arguments = [f"experiment={request.param}", "alignment=gene.txt", "tree=tree.nwk"]
        arguments += (
            overrides if "phenotypes" in "".join(overrides) else ["phenotypes=traits.csv", *overrides]
        )
        return "\n".join(load_experiment(arguments).grid_points[0].open_study().describe_plan())

    return describe


@pytest.mark.parametrize("label", ["Background", "Reference", "BG"])
def test_a_background_label_is_no_change_of_the_trait(describe_plan, label):
    tree = "((a{Test},b{X}){X},(c{Test},d{X}){X});".replace("X", label)
    assert "history=trait infers it instead. They are on a, c." in describe_plan(tree=tree)


def test_labels_on_every_branch_are_no_history(describe_plan):
    with pytest.raises(InputError, match=r"every branch has one.*history=trait"):
        describe_plan(tree="((a{x},b{y}){y},(c{x},d{y}){y});")


def test_tips_are_named_as_the_sequences_are(describe_plan):
    plan = describe_plan(tree="((s#1,s#2),(t#1,(u#1,v#2)));", names=["s#1", "s#2", "t#1", "u#1"])
    assert "2 x, 2 y" in plan
    assert "labels" not in plan
    assert "without their _ott ids" in describe_plan(tree="((a_ott1,b_ott2),(c_ott3,d_ott4));")


def test_the_sheet_and_the_taxon_column_are_settings(describe_plan):
    rows = [["sister", "Art", "diet"], *map(list, zip("badc", "abcd", "xyxy", strict=True))]
    write_workbook("book.xlsx", {"Legend": [["x", "leaves"]], "2024": rows})
    plan = describe_plan("phenotypes=book.xlsx", "sheet=2024", "taxon_columns=Art")
    assert "In book.xlsx (header in row 1), the taxa are in column Art, and the trait" in plan
    with pytest.raises(InputError, match="give phenotypes=FILE"):
        describe_plan("phenotypes=null", "trait_taxa=[a,c]", "sheet=2024")


def test_a_mega_code_table_is_the_default_genetic_code(describe_plan):
    files = {"start": "#mega\n!Format CodeTable=Invertebrate_Mitochondrial;\n", "marker": "#"}
    assert describe_plan(**files) == describe_plan("genetic_code=5", **files)
    with pytest.raises(InputError, match="Set genetic_code=5"):
        describe_plan("genetic_code=1", **files)
