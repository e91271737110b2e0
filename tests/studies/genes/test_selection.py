"""`experiment=selection`: HyPhy's models and the confirmed verdict, from the command line to the report."""

from itertools import compress
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from benchmarks.selection_validation import plant_fault
from evobatch.cli import main
from evobatch.formats.molecular.newick import parse_newick
from evobatch.phylo.alignment import format_fasta
from tests.cli_helpers import load_results
from tests.reference.codon_cases import simulate_test_gene

NEWICK = "(((a:.05,b:.1):.1,c:.2):.1,((d:.2,e:.3):.1,f:.2):.1);"


@pytest.fixture
def run(tmp_path, monkeypatch, capsys):
    """A function that runs `experiment=selection` on a gene with a shifted stretch in the sequence a.

    It returns the printed text, after asserting the exit code. The results are in `out`.
    """
    monkeypatch.chdir(tmp_path)
    alignment = simulate_test_gene(
        80, 1, parse_newick(NEWICK), None, "m0", {"kappa": 3.0, "omega": 0.1}
    ).alignment
    (tmp_path / "genes").mkdir()
    for name, fault in (("clean", "none"), ("shifted", "shifted stretch")):
        faulty_alignment = plant_fault(alignment, 0, fault, np.random.default_rng(0))
        (tmp_path / "genes" / f"{name}.fasta").write_text(format_fasta(faulty_alignment))
    (tmp_path / "plain.nwk").write_text(NEWICK)
    (tmp_path / "labelled.nwk").write_text("(((a{X},b{X}){X},c),((d{Y},e{Y}){Y},f));")

    def run_selection(*arguments, is_refused=False):
        defaults = {
            "alignment": "genes/shifted.fasta",
            "tree": "plain.nwk",
            "report": "false",
            "output": "out",
        }
        settings = (
            defaults | {"standard_errors": "false"} | dict(argument.split("=") for argument in arguments)
        )
        exit_code = main(["experiment=selection", "executor=serial", *map("=".join, settings.items())])
        printed = capsys.readouterr()
        assert bool(exit_code) == is_refused, printed
        return printed.out + printed.err

    return run_selection


def test_a_misaligned_stretch_is_no_finding_and_is_named(run):
    printed, results = run("models=branch_site_a", "foreground=a"), load_results("out")
    assert results.chi_squared_p_value.item() < 1e-4 < 0.05 < results.p_value.item()
    assert not results.significant.item()
    assert not results.site_discovered.any()
    assert "No evidence of" in printed
    assert "explained by suspect sequences. Masked: a (" in printed
    assert pd.read_csv("out/summary.csv").unconfirmed_cause.item() == "suspect sequences"

    run("models=branch_site_a", "foreground=a", "confirm=false", "output=plain")
    assert load_results("plain").p_value.item() == results.chi_squared_p_value.item()
    sites = pd.read_csv("plain/sites.csv").query("discovered and component == 'branch_site_a'")
    assert len(sites) > 4
    assert (sites.changed_foreground_branches == 1).all()
    assert sites.codons.str.fullmatch(r"[ACGT]{3}:\d( [ACGT]{3}:\d)+").all()


@pytest.mark.parametrize(
    ("arguments", "expected_text"),
    [
        ((), "All branches are tested by fel"),
        (("tree=labelled.nwk",), "All branches are tested by fel"),
        (("tree=labelled.nwk", "foreground=Y"), "labelled in the tree: d, e, the stem of d and e."),
        (("foreground=[a,b,f]",), "leads to the listed taxa: a, b, f, the stem of a and b."),
        (("foreground=taxa.txt",), "leads to the listed taxa: d, e, the stem of d and e."),
        (("trait_taxa=[a,b,f]",), "outside the state of the unlisted taxa"),
        (("models=m0", "foreground=a"), "`foreground` was not used"),
    ],
)
def test_the_plan_says_which_branches_are_tested(run, tmp_path, arguments, expected_text):
    (tmp_path / "taxa.txt").write_text("D\n\ne\n")
    assert expected_text in run("models=fel", "check=true", *arguments)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (("models=relax",), "needs a foreground"),
        (("foreground=[a,zebra]",), "unknown taxa: zebra"),
        (("foreground=[a,b,c,d,e,f]",), "leaves no background"),
        (
            ("tree=labelled.nwk", "foreground=X", "background=Y"),
            "`background` is a setting of the model relax",
        ),
        (("tree=labelled.nwk", "models=relax", "background=Y"), "needs a `foreground` of other labels"),
        (("tree=labelled.nwk", "models=relax", "foreground=X", "background=Z"), "no branch is labelled Z"),
        (("models=[busted,branch_site_a]", "trait_taxa=[a,f]"), "Run them separately"),
        (("calibration=bootstrap",), "not possible with the model meme"),
    ],
)
def test_unusable_settings_are_refused(run, arguments, message):
    assert message in run(*arguments, is_refused=True)


@pytest.mark.slow
def test_all_four_models_reach_the_tables_and_the_report(run, tmp_path):
    arguments = ("tree=labelled.nwk", "foreground=X", "background=Y", "report=true")
    printed, results = run("models=[busted,relax,fel,meme]", *arguments), load_results("out")
    assert set(results.test.values) == {"busted", "relax", "fel", "meme"}
    assert results.branch_foreground.sum() == 3
    assert results.estimate.sel(model="relax", parameter=["relaxation_k", "p1_unclassified"]).notnull().all()
    assert results.chi_squared_p_value.sel(test="busted") < 0.05 < results.p_value.sel(test="busted")
    assert "K (relaxation_k) is" in printed
    sites = pd.read_csv("out/sites.csv")
    assert sites.groupby("component").test_p_value.count().to_dict() == {"fel": 80, "meme": 80}
    assert "Tests of single sites" in (page := (tmp_path / "out" / "report.html").read_text())
    assert "could not be made" not in page + printed


@pytest.mark.slow
def test_a_scan_with_a_trait_needs_the_trait_test_too(run):
    printed = run("alignment=genes", "models=[busted,fel]", "trait_taxa=[a,b,f]", "report=true")
    results = load_results("out")
    assert (results.calibration_replicates > 0).all()
    assert (results.p_value >= results.chi_squared_p_value).all()
    # The trait's history in the shifted gene is inferred without the sequence a, which is still foreground.
    assert results.branch_foreground.values.reshape(2, -1)[:, :6].tolist() == [[1, 1, 0, 0, 0, 1]] * 2
    assert "1 by suspect sequences" in printed
    assert "could not be made" not in printed


@pytest.mark.parametrize(
    ("trait", "expected"),
    [
        ("trait_taxa=[a,b,c,f]", "abcf"),
        ("phenotypes=tied.csv", "abf"),
        ("phenotypes=larger.csv", "abcf"),
    ],
)
def test_the_foreground_state_follows_from_the_whole_trait_and_not_from_the_gene(run, trait, expected):
    Path("tied.csv").write_text("taxon,cave\na,1\nb,1\nc,0\nd,0\ne,0\nf,1\n")
    Path("larger.csv").write_text("taxon,cave\na,1\nb,1\nc,1\nd,0\ne,0\nf,1\nx,0\ny,0\nz,0\n")
    run("alignment=genes/clean.fasta", "models=fel", "calibration=none", trait)
    is_foreground = load_results("out").branch_foreground.values.ravel()[:6]
    assert "".join(compress("abcdef", is_foreground)) == expected


@pytest.mark.slow
def test_a_fit_can_be_simulated_and_bootstrapped(run):
    settings = ("alignment=genes/clean.fasta", "models=busted", "synonymous_rate_classes=2")
    run(*settings, "calibration=bootstrap", "replicates=2")
    assert load_results("out").p_value.item() >= 1 / 3
    arguments = [
        "experiment=simulate",
        "generator=busted",
        "fit=out",
        "analyse=true",
        "models=fel",
        "sites=40",
    ]
    assert main([*arguments, "confirm=true", "executor=serial", "report=false", "output=simulated"]) == 0
    simulated = load_results("simulated")
    assert {"rate_ct", "synonymous_ratio1", "omega3"} <= set(simulated.generating_parameter.values)
    assert simulated.p_value.item() > 0.05
