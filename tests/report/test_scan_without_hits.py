"""A scan with no significant gene still ranks its genes and sites."""

import re
import shutil
from contextlib import chdir

import numpy as np
import pandas as pd
import pytest
import xarray as xr

import evobatch
from evobatch.cli import main
from evobatch.report.genes.pages import make_gene_page_path, select_linked_genes
from evobatch.studies.common.gene_files import EXAMPLE_DIRECTORY
from tests.report.null_results import SCAN_COMMAND, get_tables, run_study

UNFITTED_FIGURES = ["null_distribution", "tree", "site_scores"]
BEST_SITES_TITLE = "Best sites, not significant"


@pytest.fixture(scope="module")
def output_directory(null_input_directory, tmp_path_factory):
    directory = tmp_path_factory.mktemp("no_hit")
    with chdir(null_input_directory):
        results = run_study(f"{SCAN_COMMAND} alignment=genes phenotypes=one_trait.csv", directory)
    assert not results["significant"].any()
    return directory


@pytest.fixture(scope="module")
def results(output_directory):
    return xr.load_dataset(output_directory / "results.nc")


def read_ranking(directory):
    """Return the gene names of summary.csv in `directory`, in rank order."""
    return pd.read_csv(directory / "summary.csv")["gene"].unique().tolist()


def read_links(page):
    """Return the gene-page URLs that the HTML file `page` links to."""
    return re.findall(r'<a href="(gene_reports/[^"]+)"', page.read_text(encoding="utf-8"))


def test_the_ten_best_genes_have_linked_pages(output_directory):
    expected = [make_gene_page_path(gene) for gene in read_ranking(output_directory)[:10]]
    assert read_links(output_directory / "report.html") == expected
    assert {f"gene_reports/{path.name}" for path in output_directory.glob("gene_reports/*")} == set(expected)
    text = (output_directory / expected[0]).read_text(encoding="utf-8")
    assert "<h1>No evidence of association with habitat" in text
    q_value = pd.read_csv(output_directory / "summary.csv")["q_value"].min()
    assert f"q = {q_value:.2g} (corrected for multiple tests).</h1>" in text
    assert BEST_SITES_TITLE in text
    assert "Discovered sites" not in text


def test_the_best_sites_are_listed_and_drawn_as_not_significant(output_directory, results):
    gene = read_ranking(output_directory)[0]
    sites = pd.read_csv(output_directory / "sites.csv")
    expected = sites[(sites["gene"] == gene) & (sites["score"] > 0.005)].nlargest(10, "score")
    table = get_tables(results.sel(gene=gene))[BEST_SITES_TITLE]
    assert set(table["codon"]) == set(expected["site"]) != set()
    np.testing.assert_allclose(table["score"], expected["score"], atol=1e-3)
    assert not table["significant"].any()
    figure = evobatch.draw(results.sel(gene=gene), "site_scores")
    assert figure.axes[0].lines[1].get_xdata().tolist() == sorted(expected["site"])
    assert [text.get_text() for text in figure.legends[0].texts][1:] == ["Best site, not significant"]


def test_any_gene_has_figures_and_a_page_when_none_was_fitted(output_directory, results, tmp_path):
    gene = read_ranking(output_directory)[-1]
    selected = results.sel(gene=gene)
    assert evobatch.figure_names(selected) == UNFITTED_FIGURES
    tests = get_tables(selected)["Tests"]
    assert tests["p-value"].item() == selected["p_value"].item()
    assert not {"df", "statistic"} & set(tests)
    shutil.copy(output_directory / "results.nc", tmp_path)
    assert main(["report", str(tmp_path / "results.nc"), "--gene", gene]) == 0
    assert "were not fitted to this gene" in (tmp_path / make_gene_page_path(gene)).read_text(
        encoding="utf-8"
    )


def test_a_scan_of_one_unfitted_gene_writes_its_report(null_input_directory, tmp_path):
    with chdir(null_input_directory):
        run_study(f"{SCAN_COMMAND} alignment=genes/g01.fa phenotypes=one_trait.csv", tmp_path)
    assert "<h1>No evidence of association with habitat" in (tmp_path / "report.html").read_text("utf-8")
    assert {path.stem for path in tmp_path.glob("figures/*")} == set(UNFITTED_FIGURES)


def test_several_traits_rank_genes_by_their_smallest_p_value(null_input_directory, tmp_path):
    with chdir(null_input_directory):
        results = run_study(
            f"{SCAN_COMMAND} alignment=genes phenotypes=two_traits.csv report=false", tmp_path
        )
    genes = select_linked_genes(results)
    smallest = results["p_value"].min(["trait", "test"]).to_series()
    assert len(set(genes)) == 10
    assert smallest[genes].tolist() == smallest.nsmallest(10).tolist()
    trait = results["p_value"].sel(gene=genes[0]).idxmin("trait").item()
    assert f"{BEST_SITES_TITLE} ({trait})" in evobatch.write_report(tmp_path, gene=genes[0]).read_text(
        "utf-8"
    )


@pytest.mark.parametrize(("hit_count", "page_count"), [(0, 10), (3, 10), (14, 14), (55, 50)])
def test_significant_genes_extend_the_pages_up_to_fifty(results, hit_count, page_count):
    names = [f"gene{index}" for index in range(60)]
    genome = results.isel(gene=[0] * len(names)).assign_coords(gene=names[::-1]).copy(deep=True)
    genome["p_value"][:, 0] = np.linspace(0.9, 0.001, len(names))
    genome["significant"][:, 0] = np.arange(len(names))[::-1] < hit_count
    assert select_linked_genes(genome) == names[:page_count]


def test_a_gene_with_discovered_sites_lists_no_others(scan_directory):
    tables = get_tables(xr.load_dataset(scan_directory / "results.nc").sel(gene="short"))
    assert "Discovered sites" in tables
    assert BEST_SITES_TITLE not in tables


@pytest.mark.slow
def test_an_unfitted_gene_has_a_page_beside_a_hit_fitted_with_standard_models(scan_directory, tmp_path):
    with chdir(EXAMPLE_DIRECTORY):
        results = run_study(
            "experiment=pgbsm fit_genes=significant "
            f"alignment={scan_directory.parent / 'genes'} tree=species.nwk "
            "phenotypes=traits.csv "
            "models=[pgbsm,m2a,branch] ancestors=true replicates=199 standard_errors=false",
            tmp_path,
        )
    assert evobatch.figure_names(results.sel(gene="flat")) == UNFITTED_FIGURES
    assert set(get_tables(results.sel(gene="flat"))["Tests"]["test"]) == {"pgbsm", "branch"}
    assert make_gene_page_path("flat") in read_links(tmp_path / "report.html")
    fitted = set(pd.read_csv(tmp_path / "models.csv")["gene"])
    assert "short" in fitted
    assert set(pd.read_csv(tmp_path / "branch_rates.csv")["gene"]) == fitted - {"flat"}
