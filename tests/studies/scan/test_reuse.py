"""A stored map is used again, and no earlier result is lost."""

import shutil

import pandas as pd
import pytest
import xarray as xr

import evobatch
from evobatch.studies.scan import workers
from tests.studies.scan.genomes import TRAITS


@pytest.fixture
def mapped_genes(monkeypatch):
    """A list that receives the sequences of every gene that is mapped."""
    calls, map_gene = [], workers.map_gene
    monkeypatch.setattr(
        workers, "map_gene", lambda sequences, tree: calls.append(sequences) or map_gene(sequences, tree)
    )
    return calls


def test_a_new_trait_in_the_same_directory_maps_nothing_and_keeps_the_old_results(
    inputs, scan_directory, tmp_path, mapped_genes
):
    directory = shutil.copytree(scan_directory, tmp_path / "scan")
    settings = inputs | {"traits": ["coin", "habitat"], "gene_sets": None, "significance": 0.1}
    assert (
        "stored substitution map has 46"
        in evobatch.run(
            "scan",
            settings | {"check": True, "alignment": None, "substitution_map": directory},
            output=directory,
        ).plan
    )
    with (
        pytest.warns(UserWarning, match="earlier_runs"),
        evobatch.run("scan", settings, output=directory) as results,
    ):
        earlier = xr.load_dataset(directory / "earlier_runs" / "1" / "results.nc")
        xr.testing.assert_allclose(
            results.association_score.sel(trait="habitat", drop=True), earlier.association_score
        )
        assert set(evobatch.get_table(results.sel(trait="coin", gene="lost"), "sites").gene) == {"lost"}
    assert not mapped_genes
    assert (directory / "earlier_runs" / "1" / "gene_sets.csv").exists() and not (
        directory / "gene_sets.csv"
    ).exists()
    assert set(pd.read_csv(directory / "summary.csv").trait) == {"coin", "habitat"}
    evobatch.run("scan", settings, output=directory).close()
    assert not (directory / "earlier_runs" / "2").exists()
    with pytest.raises(evobatch.InputError, match="different experiment"):
        evobatch.run("scan", settings | {"alignment": inputs["alignment"] / "lost.fasta"}, output=directory)


def test_a_stored_map_needs_no_alignments(inputs, results, scan_directory, tmp_path, mapped_genes):
    settings = inputs | {"alignment": None, "tree": None, "substitution_map": scan_directory}
    with evobatch.run("scan", settings, output=tmp_path) as repeated:
        xr.testing.assert_equal(repeated, results)
    xr.testing.assert_equal(evobatch.scan_traits(tmp_path, TRAITS, replicates=255).q_value, results.q_value)
    assert not mapped_genes


def test_only_an_edited_gene_is_mapped_again(inputs, scan_directory, tmp_path, mapped_genes):
    genes = shutil.copytree(inputs["alignment"], tmp_path / "genes")
    (genes / "lost.fasta").write_text((genes / "lost.fasta").read_text().replace("*", "X"))
    settings = inputs | {"alignment": genes, "substitution_map": scan_directory}
    with evobatch.run("scan", settings, output=tmp_path / "scan") as results:
        assert results.disrupted_taxa.sum() == 0
    assert len(mapped_genes) == 1


def test_a_failed_task_is_resumed(inputs, results, tmp_path, monkeypatch, mapped_genes):
    with monkeypatch.context() as patch, pytest.warns(UserWarning, match="incomplete"):
        patch.setattr(workers.GeneScorer, "score_trait", lambda *_: 1 / 0)
        with evobatch.run("scan", inputs, output=tmp_path) as incomplete:
            assert "ZeroDivisionError" in incomplete.status.sel(gene="lost").item()
    mapped_genes.clear()
    with evobatch.run("scan", inputs, output=tmp_path) as resumed:
        xr.testing.assert_equal(resumed, results)
    assert not mapped_genes


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        ({"alignment": None, "tree": None, "mask_suspects": False}, "changes the substitution map"),
        ({"alignment": None, "outgroup": "s5"}, "not the one on which"),
        ({"outgroup": "s5"}, "has none of these alignments"),
        ({"substitution_map": "."}, "missing or damaged"),
    ],
)
def test_a_map_that_does_not_fit_is_refused(inputs, scan_directory, overrides, message):
    with pytest.raises(evobatch.InputError, match=message):
        evobatch.run("scan", inputs | {"substitution_map": scan_directory, "check": True} | overrides)
