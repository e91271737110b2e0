"""Each study's report, tables and figures when it finds nothing, or when its tasks fail."""

import html
import re

import numpy as np
import pandas as pd
import pytest

import evobatch
from tests.report.null_results import (
    EXIT_INCOMPLETE,
    SCAN_COMMAND,
    draw_grid_points,
    get_tables,
    inject_failures,
    run_study,
)

TWO_GENES = "alignment=genes/g0[12].fa"
COMMANDS = {
    "scan": f"{SCAN_COMMAND} {TWO_GENES} phenotypes=one_trait.csv",
    "two_traits": f"{SCAN_COMMAND} {TWO_GENES} phenotypes=two_traits.csv",
    "one_gene_scan": f"{SCAN_COMMAND} alignment=genes/g01.fa phenotypes=two_traits.csv",
    "pgbsm": "experiment=pgbsm tree=tree.nwk alignment=genes/g00.fa phenotypes=one_trait.csv",
    "m0": f"experiment=pgbsm tree=tree.nwk {TWO_GENES} models=m0",
    "m2a": "experiment=pgbsm tree=tree.nwk alignment=genes/g00.fa models=m2a",
    "simulate": "experiment=simulate tree=tree.nwk sites=1",
    "power": "experiment=power tree=tree.nwk phenotypes=one_trait.csv replicates=1 sites=10 affected=0",
    "site_fitness": "experiment=site_fitness tree=tree.nwk alignment=genes/g00.fa mutation_sites=2 "
    "penalty=10",
    "pairwise": f"experiment=pairwise {TWO_GENES}",
    "walks": "experiment=fgm2d generations=100 population.size=100 replicates=2 mutation.rate=0",
    "valley": "experiment=paths table=valley.csv",
    "flat": "experiment=paths table=flat.csv",
}
# For each study: a substring of the expected heading, and a figure that the page must contain.
NULL_RESULTS = {
    "scan": ("0 of 2 genes are associated with habitat", "scan_pgbsm"),
    "two_traits": ("0 of 4 pairs of gene and trait", "scan_pgbsm"),
    "one_gene_scan": ("0 of 2 pairs of gene and trait", "site_scores_2"),
    "pgbsm": ("No evidence of association with habitat", "site_posteriors"),
    "m0": ("2 of 2 genes were analysed", None),
    "m2a": ("No evidence of sites with dN/dS above one", "site_omega"),
    "simulate": ("Alignments simulated: 1.", None),
    "power": ("is significant in 0 of 1 alignments", "rejections"),
    "site_fitness": ("fitnesses of 20 sites", "site_fitness"),
    "pairwise": ("pairs of sequences in 2 genes", "dn_against_ds"),
    "walks": ("0.00 mutations", "fitness"),
    "valley": ("0 of 2 orders", "paths_sswm"),
    "flat": ("0 of 2 orders", "paths_sswm"),
}


def parametrize_studies(*default_studies):
    """Parametrize over all studies; those not in `default_studies` are marked slow."""
    cases = [
        pytest.param(name, marks=[] if name in default_studies else pytest.mark.slow) for name in COMMANDS
    ]
    return pytest.mark.parametrize("study", cases)


@pytest.fixture(autouse=True)
def working_directory(null_input_directory, monkeypatch):
    monkeypatch.chdir(null_input_directory)


def read_page(directory):
    """Return the heading and the HTML of a report, after checking that no NaN is shown as text."""
    text = (directory / "report.html").read_text(encoding="utf-8")
    visible = re.sub(r"<script.*?</script>|<[^>]*>", " ", text, flags=re.DOTALL)
    assert not re.search(r"\bnan\b", visible)
    return html.unescape(re.search("<h1>(.*?)</h1>", text)[1]), text


@parametrize_studies("m0", "simulate")
def test_a_null_result_has_its_heading_and_figures(study, tmp_path):
    results = run_study(COMMANDS[study], tmp_path)
    expected_heading, expected_figure = NULL_RESULTS[study]
    assert expected_heading in read_page(tmp_path)[0]
    figures = {path.stem for path in tmp_path.glob("figures/*")}
    assert figures == set(evobatch.figure_names(results))
    assert expected_figure in figures if expected_figure else not figures
    assert len(pd.read_csv(tmp_path / "summary.csv"))


@parametrize_studies("scan", "m0", "power", "site_fitness", "walks", "valley")
@pytest.mark.parametrize("sweep", ["", "-m seed=1,2"])
def test_a_run_whose_tasks_all_failed_is_reported_as_incomplete(study, sweep, tmp_path, monkeypatch):
    inject_failures(monkeypatch)
    results = run_study(f"{COMMANDS[study]} {sweep}", tmp_path, EXIT_INCOMPLETE)
    heading, text = read_page(tmp_path)
    assert re.search(r"\b[Nn]o (gene|alignment|replicate|point|findings)", heading)
    assert "This run is incomplete" in text
    assert "injected task failure" in text
    assert "estimated at 0 codons" not in text
    assert evobatch.figure_names(results) == []
    if sweep:
        assert draw_grid_points(results) == [[], []]


@parametrize_studies("scan")
def test_a_failed_grid_point_is_blank_beside_a_null_result(study, tmp_path, monkeypatch):
    inject_failures(monkeypatch, point_count=1)
    results = run_study(f"{COMMANDS[study]} -m seed=1,2", tmp_path, EXIT_INCOMPLETE)
    assert "This run is incomplete" in read_page(tmp_path)[1]
    first_measure = get_tables(results)["The grid"].iloc[:, 1]
    assert first_measure.isna().tolist() == [True, False]
    failed_figures, figures = draw_grid_points(results)
    assert failed_figures == []
    assert NULL_RESULTS[study][1] in (figures or [None])


@pytest.fixture(scope="module")
def scan_grid_directory(null_input_directory, tmp_path_factory):
    directory = tmp_path_factory.mktemp("scan_grid")
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(null_input_directory)
        run_study(f"{COMMANDS['scan']} -m seed=1,2", directory)
    return directory


def test_a_grid_of_scans_without_hits_gives_counts_and_p_values(scan_grid_directory):
    with evobatch.open_results(scan_grid_directory) as results:
        table = get_tables(results)["The grid"]
    assert table["Significant genes (pgbsm)"].tolist() == [0, 0]
    expected = pd.read_csv(scan_grid_directory / "summary.csv").groupby("seed")["p_value"].min()
    np.testing.assert_allclose(table["Smallest p-value (pgbsm)"], expected, rtol=1e-5)


def test_a_constant_measure_is_not_given_as_a_range(scan_grid_directory):
    heading, _ = read_page(scan_grid_directory)
    assert heading == "“Significant genes (pgbsm)” is 0 at every point that has a result."


def test_a_failed_scenario_keeps_its_row(tmp_path, monkeypatch):
    inject_failures(monkeypatch, label_prefix="3a")
    command = "experiment=pgbsm_sim3 only=[3a,3c] replicates=1 sites=1 analyse=false"
    results = run_study(command, tmp_path, EXIT_INCOMPLETE)
    summary = pd.read_csv(tmp_path / "summary.csv", index_col="scenario")
    assert summary["replicates"].to_dict() == {"3a": 0, "3c": 1}
    assert "3a: no alignment gave a result." in read_page(tmp_path)[1]
    # 5% of one codon rounds to zero sites.
    descriptions = get_tables(results)["Scenarios"]["what is simulated"]
    assert descriptions.str.startswith("no sites tied to the trait;").all()


def test_convergent_sites_are_described(tmp_path):
    command = "experiment=simulate tree=tree.nwk phenotypes=one_trait.csv sites=10 shares.convergent=0.2"
    table = get_tables(run_study(command, tmp_path))["Scenarios"]
    assert table["what is simulated"].item().startswith("20% convergent sites;")
