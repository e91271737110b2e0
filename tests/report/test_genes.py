import shutil

import numpy as np
import pandas as pd
import pytest
import xarray as xr

import evobatch
from evobatch.cli import main
from evobatch.formats.molecular.newick import parse_newick
from evobatch.report.catalogue import build_report_items
from evobatch.report.genes.pages import make_gene_page_path
from evobatch.report.genes.trait_history import TraitHistory
from evobatch.report.genes.trees import plot_tree
from evobatch.report.items import ReportTable
from evobatch.report.tables import build_table_section
from tests.report.scans import CODON_COUNT_BY_GENE, INJECTION_GENE_NAME


@pytest.fixture(scope="module")
def results(scan_directory):
    return xr.load_dataset(scan_directory / "results.nc")


def select_gene_sites(results, gene):
    """Return `results` with only the sites of the gene named `gene`."""
    return results.isel(site=results["site_gene"].values == results.indexes["gene"].get_loc(gene))


@pytest.mark.parametrize("gene_selector", ["short", ["short"], [INJECTION_GENE_NAME]])
def test_a_selected_gene_is_drawn_with_only_its_sites(results, gene_selector):
    gene, selected = np.ravel(gene_selector)[0], results.sel(gene=gene_selector)
    gene_sites = select_gene_sites(results, gene)
    stems, discovered_markers = evobatch.draw(selected, "site_posteriors").axes[1].lines
    assert stems.get_xdata()[1::3].tolist() == list(range(1, CODON_COUNT_BY_GENE[gene] + 1))
    np.testing.assert_array_equal(stems.get_ydata()[1::3], gene_sites["site_posterior"].sel(component="bw"))
    expected = gene_sites["site"].values[gene_sites["site_discovered"].sel(component="bw") == 1]
    assert discovered_markers.get_xdata().tolist() == expected.tolist() != []
    headings = {text.get_text().strip() for text in evobatch.draw(selected, "discovered_sites").axes[1].texts}
    assert headings - {"Codon"} == set(
        map(str, gene_sites["site"].values[(gene_sites["site_discovered"] == 1).any("component")])
    )


def test_a_selection_without_its_source_file_is_rejected(results):
    with pytest.raises(evobatch.InputError, match="cannot be told"):
        evobatch.draw(results.drop_encoding().sel(gene=["short"]), "tree")


def test_a_gene_that_was_not_fitted_has_its_tree_and_scores(results):
    flat = results.sel(gene="flat")
    assert flat["log_likelihood"].isnull().all()
    assert evobatch.figure_names(flat) == ["null_distribution", "tree", "site_scores"]
    stems = evobatch.draw(flat, "site_scores").axes[0].lines[0]
    np.testing.assert_array_equal(stems.get_ydata()[1::3], select_gene_sites(results, "flat")["site_score"])


@pytest.mark.parametrize("name", ["flat", "short"])
def test_the_null_histogram_is_consistent_with_the_p_value(results, name):
    gene = results.sel(gene=name)
    axes = evobatch.draw(gene, "null_distribution").axes[0]
    counts, edges, _ = axes.patches[0].get_data()
    observed_x = axes.lines[0].get_xdata()[0]
    assert np.sinh(observed_x) == pytest.approx(gene["trait_statistic"].item())
    # The bin of the observed value may count on either side. The p-value includes the observed trait.
    lower_bound, upper_bound = (
        counts[bin_edges > observed_x].sum() / counts.sum() for bin_edges in (edges[:-1], edges[1:])
    )
    assert lower_bound <= gene["p_value"].item() <= upper_bound + 1 / counts.sum()


def test_the_statistic_and_aic_follow_from_the_printed_likelihoods(results):
    sections = [
        build_table_section(item)
        for item in build_report_items(results.sel(gene="short"))
        if isinstance(item, ReportTable)
    ]
    tables = {
        section["title"]: pd.DataFrame(section["rows"], columns=section["header"]) for section in sections
    }
    models = (
        tables["Models of the sequences and the trait"].iloc[:, 2:].replace(",", "", regex=True).astype(float)
    )
    total = models["log-likelihood of the sequences"] + models["of the trait"]
    assert 2 * (total[1] - total[0]) == pytest.approx(float(tables["Tests"]["statistic"][0]), abs=0.05)
    np.testing.assert_allclose(2 * models["parameters"] - 2 * total, models["AIC"], atol=0.03)
    np.testing.assert_allclose(models["AIC"] - models["AIC"].min(), models["ΔAIC"], atol=0.02)


def test_no_p_value_is_shown_as_zero():
    rows = pd.DataFrame({"gap": [0.0, 0.5], "p-value": [0.0, 0.5]})
    assert build_table_section(ReportTable("", "", rows))["rows"] == [("0", "< 1e-300"), ("0.5", "0.5")]


def make_gain_and_loss_history():
    """Return a five-tip history in which C4 is gained once and then lost in one descendant."""
    tree = parse_newick("((((a:1,b:1):1,c:1):1,d:1):1,e:1);")
    has_change, unknown = np.isin(range(8), [1, 6]), np.full(8, np.nan)
    return TraitHistory(
        tree, "m0", ["C4", "C3", "C4", "C3", "C3"], has_change, unknown, unknown, unknown, unknown > 0
    )


def test_gains_and_losses_have_distinct_markers():
    lines_by_label = {
        line.get_label().strip(): line for line in plot_tree(make_gain_and_loss_history(), {}).axes[0].lines
    }
    gain, loss = lines_by_label["gain: C3 → C4 (n = 1)"], lines_by_label["loss: C4 → C3 (n = 1)"]
    assert gain.get_xydata().tolist() == [[1.5, 1.25]]
    assert loss.get_xydata().tolist() == [[3.5, 1]]
    assert gain.get_marker() != loss.get_marker()


def test_similar_amino_acids_differ_in_colour():
    image = plot_tree(make_gain_and_loss_history(), {"780": "SASAA", "9": "SSS-T"}).axes[1].images[0]
    assert image.get_array().T.tolist() == [[2, 1, 2, 1, 1], [1, 1, 1, 0, 2]]


def test_ranked_genes_have_pages_and_the_gene_option_writes_any_other(scan_directory, tmp_path, capsys):
    pages = {f"gene_reports/{path.name}" for path in (scan_directory / "gene_reports").iterdir()}
    assert pages == set(map(make_gene_page_path, CODON_COUNT_BY_GENE))
    shutil.copy(scan_directory / "results.nc", tmp_path)
    assert main(["report", str(tmp_path), "--gene", "flat"]) == 0
    text = (tmp_path / "gene_reports" / "flat.html").read_text(encoding="utf-8")
    assert "The gene “flat”, with 18 taxa and 40 codons" in text
    assert "not converge" not in text
    assert "<h1>No evidence of association with habitat" in text
    for gene, message in (("flta", "Did you mean flat"), ("broken", "broken was not analysed")):
        assert main(["report", str(tmp_path), "--gene", gene]) == 2
        assert message in capsys.readouterr().err
    assert not (tmp_path / "gene_reports" / "flta.html").exists()


def test_missing_glyphs_give_a_warning(results, tmp_path, capsys):
    renamed = results.assign(significant=0 * results["significant"]).drop_encoding()
    renamed.assign_coords(gene=["a", "b", "c", "水"]).to_netcdf(tmp_path / "results.nc")
    assert main(["report", str(tmp_path), "--format", "png"]) == 0
    assert "font lacks 水" in capsys.readouterr().err
