"""What a scan finds in genomes with planted signals, and that it finds nothing in others."""

import json
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest

import evobatch
from benchmarks.made_up_traits import plant_amino_acids
from benchmarks.scan_calibration import draw_gene_sets, run_null_scans
from evobatch.formats.molecular.newick import format_newick
from evobatch.phylo.labels import label_branches
from evobatch.studies.common.gene_files import EXAMPLE_DIRECTORY
from evobatch.studies.scan.findings import describe_evidence
from tests.studies.scan.genomes import (
    CAVE_SPECIES,
    IS_DERIVED,
    NEWICK,
    ORIGINS,
    TRAITS,
    TREE,
    replace_residues,
    simulate_null_genome,
    simulate_protein,
)

PLANTED = {"faster1", "faster2", "slower", "convergent", "lost"}


def list_significant_genes(results):
    return set(results.gene.values[results.significant.values.ravel() == 1])


def test_the_planted_genes_are_found_with_their_direction_and_effect(results):
    assert list_significant_genes(results) == PLANTED
    summary = evobatch.get_table(results, "summary").set_index("gene")
    assert set(summary.index[:5]) == PLANTED
    assert summary.direction[["faster1", "slower"]].tolist() == ["faster", "slower"]
    assert (
        2
        < summary.rate_ratio_lower["faster1"]
        < summary.rate_ratio["faster1"]
        < summary.rate_ratio_upper["faster1"]
        < 8
    )
    assert summary.strongest_hypothesis["convergent"].startswith("convergent")
    assert (summary.supporting_origins["convergent"], summary.origins["convergent"]) == (5, 5)
    assert summary.p_without_strongest_origin["convergent"] < 0.05
    assert (summary.loss_score.idxmax(), summary.disrupted_taxa_with_trait["lost"]) == (
        "lost",
        len(CAVE_SPECIES),
    )
    assert "is not aligned" in summary.status["m_broken"]
    assert json.loads(results.findings)[0].startswith(f"The best genes for habitat are {summary.index[0]}, ")


@pytest.mark.parametrize(
    ("hypothesis", "expected"),
    [
        ("residue", "amino acids predict the trait"),
        ("convergent_cw", "convergent sites"),
        ("rate", "whole gene slower"),
    ],
)
def test_the_signal_description_matches_the_strongest_hypothesis(hypothesis, expected):
    assert describe_evidence(SimpleNamespace(strongest_hypothesis=hypothesis, direction="slower")) == expected


def test_selecting_a_gene_gives_its_sites_and_changes(results):
    gene = results.sel(gene="convergent")
    sites = evobatch.get_table(gene, "sites")
    assert set(sites.gene) == {"convergent"} and sites.site.nunique() == 150
    assert set(sites.site[sites.discovered]) == {20, 70, 120}
    changes = evobatch.get_table(gene, "site_substitutions.csv")
    assert (changes[changes.probability > 0.5].query("site == 70").to == "W").sum() == 5
    assert set(evobatch.get_table(results.sel(gene=["slower", "lost"]), "gene_losses").taxon) == set(
        CAVE_SPECIES
    )
    with pytest.raises(evobatch.InputError, match="Did you mean sites"):
        evobatch.get_table(results, "site")


def test_the_planted_set_leads_with_its_genes(results, scan_directory):
    sets = pd.read_csv(scan_directory / "gene_sets.csv")
    assert (sets.gene_set[0], sets["size"][0], sets.direction[0]) == ("decay", 3, "faster")
    assert sets.q_value[0] <= 0.05 < sets.q_value[1:].min()
    assert set(sets.leading_genes[0].split(", ")) == {"faster1", "faster2", "lost"}
    assert "1 of 38 gene sets were not tested" in results.warnings
    ranks = pd.read_csv(scan_directory / "ranked_genes.rnk", sep="\t", header=None, index_col=0)[1]
    assert ranks.is_monotonic_decreasing and set(ranks.index[:5]) == PLANTED and len(ranks) == 45


def test_objects_in_memory_give_the_results_of_the_files(results, genome_map, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    in_memory = evobatch.scan_traits(genome_map, TRAITS, replicates=255)
    for name in ("association_score", "q_value", "rate_ratio"):
        np.testing.assert_allclose(
            in_memory[name], results[name].sel(gene=in_memory.gene), rtol=1e-3, atol=1e-3
        )
    assert "volcano" in evobatch.figure_names(in_memory)
    assert not list(tmp_path.iterdir())


@pytest.mark.slow
def test_made_up_traits_find_nothing_more_often_than_they_should():
    genome_map = evobatch.map_substitutions(simulate_null_genome(60, 6), NEWICK)
    traits = run_null_scans(genome_map, draw_gene_sets(genome_map, np.random.default_rng(1), 40), 32)
    assert traits.groupby("type").p_share.mean().between(0.035, 0.065).all()
    # At a true rate of 5%, more than 4 of 32 has a probability of 2%.
    assert traits.has_gene.sum() <= 4 and traits.has_set.sum() <= 4


def test_a_faster_rate_in_every_gene_is_no_finding():
    rng = np.random.default_rng(7)
    genes = {f"gene{number}": simulate_protein(rng, np.where(IS_DERIVED, 3, 1)) for number in range(30)}
    results = evobatch.scan_traits(evobatch.map_substitutions(genes, NEWICK), TRAITS, replicates=255)
    assert not list_significant_genes(results)
    assert "0 of 30 genes are significant" in results.findings


def test_a_covariate_removes_its_own_genes_only():
    rng, genes = np.random.default_rng(8), simulate_null_genome(20, 9)
    traits = pd.DataFrame({"mass": rng.lognormal(size=32)}, TREE.tip_names)
    traits["span"] = np.log(traits.mass) + rng.normal(0, 0.5, 32)
    for cause in traits:
        genes[cause] = plant_amino_acids(simulate_protein(rng), traits[cause].nlargest(14).index, 8, rng)
    genome_map = evobatch.map_substitutions(genes, NEWICK)
    assert list_significant_genes(evobatch.scan_traits(genome_map, traits[["span"]], replicates=255)) == {
        "mass",
        "span",
    }
    adjusted = evobatch.scan_traits(genome_map, traits, covariates="mass", replicates=255)
    assert list_significant_genes(adjusted) == {"span"}


def test_a_continuous_trait_and_its_logarithm_give_the_same_sites():
    rng = np.random.default_rng(10)
    peak = pd.Series(rng.lognormal(size=32), TREE.tip_names, name="peak")
    protein = replace_residues(simulate_protein(rng), peak.nlargest(10).index, {33}, "W")
    genome_map = evobatch.map_substitutions({"opsin": protein}, NEWICK)
    plain, logged = (
        evobatch.scan_traits(genome_map, values, replicates=255) for values in (peak, np.log(peak))
    )
    assert plain.trait_type.item() == "continuous" and plain.significant.item()
    assert plain.site_score.idxmax().item() == 33
    np.testing.assert_allclose(plain.site_score, logged.site_score, atol=1e-3)


def test_labels_fix_the_history(genes):
    tips_only = IS_DERIVED & (np.arange(TREE.branch_count) < TREE.tip_count)
    for labels, origins in ((ORIGINS, ORIGINS), (IS_DERIVED, ORIGINS), (tips_only, tips_only)):
        genome_map = evobatch.map_substitutions(
            dict(list(genes.items())[30:]), format_newick(label_branches(TREE, labels))
        )
        results = evobatch.scan_traits(genome_map, TRAITS, replicates=511)
        np.testing.assert_array_equal(results.branch_is_origin[:, 0], origins)
        assert "lost" in list_significant_genes(results) <= PLANTED
        # The convergent changes lie on the stems of clades, which the last history calls surface lineages.
        assert ("convergent" in list_significant_genes(results)) == (origins is ORIGINS)


def test_one_origin_gives_a_ranking_but_no_finding(genome_map):
    results = evobatch.scan_traits(
        genome_map, pd.Series(TRAITS.index == CAVE_SPECIES[0], TRAITS.index), replicates=127
    )
    assert (
        (results.p_value == 1).all() and (results.q_value == 1).all() and results.association_score.max() > 1
    )
    assert "has one origin, so no association" in results.findings


def test_the_pgbsm_is_fitted_to_a_codon_gene_that_rejects(tmp_path):
    settings = {
        "example": True,
        "replicates": 255,
        "standard_errors": False,
        "reference": "sp03",
        "report": False,
    }
    with evobatch.run("scan", settings, output=tmp_path) as results:
        assert results.significant.sel(test="pgbsm").item() and results.discovered_sites.item() > 5
        fit = evobatch.fit(
            EXAMPLE_DIRECTORY / "gene.fasta",
            tree=EXAMPLE_DIRECTORY / "species.nwk",
            phenotypes=EXAMPLE_DIRECTORY / "traits.csv",
            overrides={"calibration": "none", "standard_errors": False},
        )
        np.testing.assert_allclose(results.log_likelihood, fit.log_likelihood, atol=1e-3)
        np.testing.assert_allclose(
            results.site_posterior.sel(component="bw"), fit.site_posterior.sel(component="bw"), atol=1e-3
        )
        assert evobatch.get_table(fit, "models").model.tolist() == ["pgbsm_null", "pgbsm"]
