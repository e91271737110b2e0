"""Control files and the standard models, from the command line to the report and the simulator."""

import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import evobatch
from benchmarks.codeml_examples import compare_with_codeml, run_codeml
from evobatch.cli import main
from evobatch.config.grid import load_experiment
from evobatch.errors import InputError
from evobatch.formats.molecular.newick import parse_newick
from evobatch.formats.molecular.sequence_files import read_sequences
from evobatch.phylo.alignment import format_fasta
from tests.cli_helpers import load_results
from tests.reference.codon_cases import simulate_test_gene

NEWICK = "((a:.3,b:.4)#1:.5,c:.3,d#2:.6);"
TRUE_PARAMETERS = {"kappa": 3.0, "omega0": 0.05, "omega2": 6.0, "p0": 0.6, "p2": 0.15}
BASE_OPTIONS = {"seqfile": "gene.fasta", "treefile": "gene.nwk", "seqtype": 1, "model": 0}
# Debian's package of PAML carries this example.
DEBIAN_EXAMPLES = Path("/usr/lib/paml/data")
# From codeml 4.9j, by control file, model and tree.
EXPECTED_LOG_LIKELIHOODS = {
    "lysozyme/lysozymeSmall.ctl": {"branch": [-903.076551, -901.630891]},
    "lysozyme/codeml.ctl": {"branch": [-903.076551, -901.630891]},
    "lysozyme/lysozymeLarge.ctl": {"branch_site_a": [-1035.533916]},
    "HIVNSsites/codeml.ctl": {"m0": [-1137.688190], "m1a": [-1114.641736], "m2a": [-1106.445004]},
    "CladeModelCD/codeml.CladeC.ctl": {"clade_c": [-1702.902560]},
    "lysin/codeml.ctl": {"m2a": [-4464.511376]},
}


@pytest.fixture
def write_control(tmp_path):
    """A function that writes keyword options to a control file beside a small gene, and returns its path."""
    directory = tmp_path / "my files"
    directory.mkdir()
    (directory / "gene.fasta").write_text(
        format_fasta(simulate_test_gene(60, 3, parse_newick(NEWICK), None, "m2a", TRUE_PARAMETERS).alignment)
    )
    (directory / "gene.nwk").write_text(NEWICK)

    def write(**options):
        lines = [f"  {name} = {value}   * a remark = 3" for name, value in (BASE_OPTIONS | options).items()]
        (directory / "codeml.ctl").write_bytes("\r\n".join([*lines, "* clock = 1", ""]).encode())
        return directory / "codeml.ctl"

    return write


def load_settings(path, *arguments):
    """Return the settings of the control file at `path`, with the command-line overrides `arguments`."""
    return load_experiment(["experiment=codeml", f"control={path}", *arguments]).grid_points[0]


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ({}, {"models": ("m0",), "codon_frequencies": "equal", "standard_errors": False, "fixed": {}}),
        (
            {"NSsites": "0 3 7", "ncatG": 5},
            {"models": ("m0", "m3", "m7"), "site_classes": 3, "beta_classes": 10},
        ),
        ({"NSsites": 3}, {"site_classes": 4}),
        ({"CodonFreq": 7}, {"codon_frequencies": "fmutsel", "codeml_reading": True}),
        ({"CodonFreq": 6, "estFreq": 1}, {"codon_frequencies": "fmutsel0_ml"}),
        (
            {"estFreq": 1, "Mgene": 1, "fix_rho": 0, "rho": 0.1, "ndata": 0},
            {"codon_frequencies": "equal", "alignment_count": 1},
        ),
        ({"ndata": "3 maintree 1"}, {"alignment_count": 3, "separate_trees": False}),
        ({"model": 2, "NSsites": 3, "fix_omega": 1, "omega": 1}, {"fixed": {"omega2": 1}}),
        ({"model": 1, "fix_omega": 1, "omega": 1}, {"fixed": {"omega_branch_4": 1}}),
        ({"NSsites": 8, "fix_omega": 1, "omega": 0.5}, {"models": ("m8",), "fixed": {"omega_s": 0.5}}),
        (
            {"runmode": -2, "clock": 1, "model": 2, "fix_kappa": 1, "kappa": 2, "getSE": 1, "treefile": "x"},
            {"fixed": {"kappa": 2}, "complete_columns": True, "standard_errors": True},
        ),
        ({"NSsites": 8, "fix_omega": 1, "omega": 1, "ncatG": 6}, {"models": ("m8a",), "beta_classes": 6}),
        (
            {"model": 2, "NSsites": 2, "fix_omega": 1, "omega": 1},
            {"models": ("branch_site_a_null",), "fixed": {}},
        ),
        (
            {"model": 2, "fix_omega": 1, "omega": ".5", "fix_kappa": 1},
            {"fixed": {"kappa": 1, "omega_label_2": 0.5}},
        ),
        (
            {"icode": 4, "CodonFreq": 3, "cleandata": 1},
            {"genetic_code": "5", "codon_frequencies": "f61", "complete_columns": True},
        ),
        (
            {"fix_blength": 3, "RateAncestor": 1, "method": 1},
            {"branch_lengths": "proportional", "ancestors": True},
        ),
    ],
)
def test_options_become_settings(write_control, options, expected):
    path = write_control(**options)
    settings = load_settings(path)
    assert {name: getattr(settings, name) for name in expected} == expected
    assert settings.alignment == path.with_name("gene.fasta")


def test_overrides_take_precedence_as_settings_and_as_codeml_options(write_control):
    path = write_control(CodonFreq=2, clock=1, fix_kappa=1, kappa=2)
    settings = load_settings(path, "clock=0", "NSsites=[1,2]", "codon_frequencies=f61", "fixed.omega0=0.1")
    assert (settings.models, settings.codon_frequencies) == (("m1a", "m2a"), "f61")
    assert settings.fixed == {"kappa": 2, "omega0": 0.1}


@pytest.mark.parametrize(
    "options",
    [
        *({name: 1} for name in ("clock", "aaDist", "hkyREV", "alpha", "runmode", "clcok")),
        {"seqtype": 2},
        {"estFreq": 1, "CodonFreq": 2},
        {"ndata": "2 maintree 0"},
        {"CodonFreq": 8},
        {"CodonFreq": 7, "runmode": -2},
        {"NSsites": 2, "runmode": -2},
        {"seqfile": "absent.fasta"},
        {"icode": 11},
        {"NSsites": 5},
        {"fix_alpha": 0},
        {"fix_omega": 1, "NSsites": "0 2"},
        {"fix_blength": "two"},
    ],
    ids=str,
)
def test_unsupported_options_are_rejected_by_name(write_control, options):
    with pytest.raises(InputError, match=f"codeml.ctl: .*{next(iter(options))}"):
        load_settings(write_control(**options))


def test_partitions_are_rejected(write_control):
    path = write_control(seqfile="genes.nuc")
    path.with_name("genes.nuc").write_text("2 6 G\nG2\n12\na  AAACCC\nb  AAACCT\n")
    with pytest.raises(InputError, match="option G"):
        load_settings(path)


def test_a_control_file_produces_tables_a_report_and_a_self_contained_config(write_control, tmp_path, capsys):
    path, output = write_control(NSsites=8, ncatG=3, RateAncestor=1, CodonFreq=3), tmp_path / "out"
    input_files = sorted(path.parent.iterdir())
    assert main(["experiment=codeml", f"control={path}", "executor=serial", f"output={output}"]) == 0
    assert sorted(path.parent.iterdir()) == input_files
    assert "Evidence of sites with dN/dS above one: m8 against m8a" in capsys.readouterr().out
    assert "dN/dS along the gene" in (output / "report.html").read_text()
    dataset, summary = load_results(output), pd.read_csv(output / "summary.csv").set_index("test")
    assert summary.log_likelihood.tolist() == pytest.approx(
        [dataset.log_likelihood.sel(model="m8").item()] * 2
    )
    sites = pd.read_csv(output / "sites.csv").query("component == 'm8'")
    assert sites.omega[sites.discovered].min() > 2 > sites.omega.median()

    ancestors = read_sequences(output / "ancestors" / "gene.m8.fasta")
    assert ancestors.names == ("node5", "node6")
    assert ")node5:" in (output / "ancestors" / "gene.m8.nwk").read_text()
    table = pd.read_csv(output / "ancestors.csv").query("model == 'm8' and node == 'node5'")
    assert "".join(table.codon) == ancestors.rows[0]
    tip = read_sequences(path.with_name("gene.fasta")).rows[0]
    changes = pd.read_csv(output / "substitutions.csv").query("model == 'm8' and node == 'a'")
    pairs = [
        (site + 1, ancestral_codon, tip[3 * site : 3 * site + 3])
        for site, ancestral_codon in enumerate(table.codon)
    ]
    assert list(zip(changes.site, changes["from"], changes.to, strict=True)) == [
        pair for pair in pairs if pair[1] != pair[2]
    ]

    path.unlink()
    repeated = load_experiment([f"experiment={output}/results.nc"]).grid_points[0]
    assert (repeated.models, repeated.beta_classes, repeated.ancestors) == (("m8",), 3, True)


def test_a_directory_of_genes_can_be_bootstrapped(write_control, tmp_path):
    path, genes = write_control(model=2, fix_kappa=1, kappa=3), tmp_path / "genes"
    genes.mkdir()
    for name, ratio in (("even", 0.3), ("uneven", 5.0)):
        values = {"kappa": 3.0, "omega_background": 0.3, "omega_label_1": ratio}
        marked = np.array([0, 0, 0, 1, 1])
        alignment = simulate_test_gene(100, 1, parse_newick(NEWICK), marked, "branch", values).alignment
        (genes / f"{name}.fasta").write_text(format_fasta(alignment))
    overrides = {
        "control": path,
        "alignment": genes,
        "calibration": "bootstrap",
        "replicates": 9,
        "executor": "serial",
        "report": False,
    }
    with evobatch.run("codeml", overrides, output=tmp_path / "out") as dataset:
        assert dataset.degrees_of_freedom.values.ravel().tolist() == [2, 2]
        assert dataset.p_value.sel(gene="even").item() > dataset.p_value.sel(gene="uneven").item() == 0.1
        assert dataset.q_value.sel(gene="uneven").item() == 0.2
    rates = pd.read_csv(tmp_path / "out" / "branch_rates.csv").query("gene == 'uneven' and model == 'branch'")
    assert rates.node[rates.omega > 1].tolist() == ["d", "node5"]


@pytest.mark.parametrize("name", ["branch", pytest.param("free_ratio", marks=pytest.mark.slow)])
def test_the_simulator_takes_a_fit_with_its_labels_and_frequencies(write_control, tmp_path, name):
    shared = {"models": name, "codon_frequencies": "f61", "executor": "serial", "report": False}
    with evobatch.run("codeml", {"control": write_control(), **shared}, output=tmp_path / "fit") as fit:
        expected = fit.branch_omega.sel(model=name).values
    simulation = {
        "generator": name,
        "fit": tmp_path / "fit",
        "sites": 30_000,
        "write_alignments": True,
        "replicates": 1,
    }
    evobatch.run("simulate", simulation | shared, output=tmp_path / "simulated").close()
    files = {"alignment": next((tmp_path / "simulated").rglob("*.fasta")), "models": "free_ratio"}
    with evobatch.run(
        "codeml", {"control": write_control(), **shared, **files}, output=tmp_path / "again"
    ) as refit:
        actual = refit.branch_omega.sel(model="free_ratio").values
    np.testing.assert_allclose(actual / (1 + actual), expected / (1 + expected), atol=0.04)


@pytest.mark.slow
@pytest.mark.parametrize("name", EXPECTED_LOG_LIKELIHOODS)
def test_pamls_examples_reach_codemls_likelihood(real_data, tmp_path, name):
    overrides = {"control": real_data / "paml_examples" / name, "executor": "serial", "report": False}
    with evobatch.run("codeml", overrides, output=tmp_path) as dataset:
        for model, expected in EXPECTED_LOG_LIKELIHOODS[name].items():
            assert dataset.log_likelihood.sel(model=model).values.ravel() == pytest.approx(expected, abs=0.01)


@pytest.mark.skipif(
    not (DEBIAN_EXAMPLES.is_dir() and shutil.which("codeml")), reason="needs the package paml"
)
@pytest.mark.parametrize(
    "options",
    [
        "model = 2\nNSsites = 0",
        pytest.param("model = 0\nNSsites = 2", marks=pytest.mark.slow),
        pytest.param("model = 3\nNSsites = 2", marks=pytest.mark.slow),
    ],
    ids=["branch", "m2a", "clade_c"],
)
def test_sites_and_ancestors_equal_those_of_codeml_itself(tmp_path, options):
    (directory := tmp_path / "files").mkdir()
    shutil.copy(DEBIAN_EXAMPLES / "lysozymeSmall.nuc", directory)
    (directory / "tree").write_text("7 1\n((1,2),((3,4) #1,5),(6,7));\n")
    common_options = "seqfile = lysozymeSmall.nuc\ntreefile = tree\noutfile = mlc\n"
    common_options += "seqtype = 1\nCodonFreq = 2\nncatG = 3\nmethod = 1\n"
    (directory / "codeml.ctl").write_text(f"{common_options}{options}\n")
    # codeml starts at random, and under clade model C sometimes stops 0.025 below the optimum.
    for attempt in range(8):
        codeml_output = run_codeml(directory / "codeml.ctl", tmp_path / f"codeml{attempt}")
        ((_, _, agreement),) = compare_with_codeml(
            directory / "codeml.ctl", codeml_output, tmp_path / f"evobatch{attempt}"
        )
        if agreement.gain < 0.01:
            break
    assert abs(agreement.gain) < 0.01
    assert np.isnan(agreement.posterior_gap) if "NSsites = 0" in options else agreement.posterior_gap < 0.01
    assert agreement.confident > 550
    assert agreement.different == 0
