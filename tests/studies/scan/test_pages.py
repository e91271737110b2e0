"""The report of a scan, and the pages of its genes."""

import re
import shutil

import pytest

import evobatch
from evobatch.report.catalogue import build_report_items


def test_the_overview_has_a_volcano_plot_the_top_sets_and_the_methods(results):
    items = {item.title: item for item in build_report_items(results)}
    assert evobatch.figure_names(results) == ["volcano", "gene_sets"]
    labels = {text.get_text() for text in evobatch.draw(results, "volcano").axes[0].texts}
    assert {"slower", "convergent"} <= labels
    assert evobatch.draw(results, "gene_sets").axes[0].get_yticklabels()[0].get_text() == "decay"
    assert (
        "45 genes of 32 species" in items["Methods"].text and "255 traits simulated" in items["Methods"].text
    )
    assert items["Not analysed"].rows.gene.tolist() == ["m_broken"]
    assert len(items["Ranked genes"].links) == 10


def test_a_gene_shows_its_rates_and_the_alignment_around_its_best_sites(results):
    tree_axes, _, alignment_axes = evobatch.draw(results.sel(gene="convergent"), "tree").axes
    assert len(tree_axes.collections[0].get_array()) == results.sizes["branch"]
    assert {"68", "69", "70 ★", "71", "72"} <= {text.get_text().strip() for text in alignment_axes.texts}


@pytest.mark.slow
def test_every_linked_gene_has_a_page_and_any_other_can_get_one(scan_directory, results, tmp_path):
    directory = shutil.copytree(scan_directory, tmp_path / "scan")
    links = set(re.findall(r'href="(gene_reports/[^"]+)"', evobatch.write_report(directory).read_text()))
    assert len(links) == 10 and all((directory / link).exists() for link in links)
    assert "Premature stops and frameshifts" in (directory / "gene_reports" / "lost.html").read_text()
    worst_gene = results.association_score.idxmin().item()
    assert "No significant evidence" in evobatch.write_report(directory, gene=worst_gene).read_text()


@pytest.mark.slow
def test_a_grid_of_scans_with_both_types_of_trait_has_a_report(inputs, tmp_path):
    settings = inputs | {"traits": ["mass", "habitat"], "report": True, "replicates": 127}
    with evobatch.run("scan", settings, sweep={"significance": [0.05, 0.2]}, output=tmp_path) as results:
        point = results.sel(significance=0.2)
        assert evobatch.figure_names(point) == ["volcano", "gene_sets", "volcano_2", "gene_sets_2"]
        assert evobatch.draw(point.sel(gene="lost", trait="mass"), "tree").axes
        assert len(evobatch.get_table(point.sel(gene="lost"), "summary")) == 2
        assert len(evobatch.get_table(results.sel(gene=["lost"]), "summary")) == 4
    assert (tmp_path / "report.html").exists()
