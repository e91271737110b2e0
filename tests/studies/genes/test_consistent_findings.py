"""The tree, the tables and the warnings of one run agree with each other."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest

from evobatch.formats.molecular.newick import format_newick, parse_newick
from evobatch.phylo.alignment import format_fasta
from evobatch.report.genes.subset import select_trait
from evobatch.report.genes.trait_history import extract_trait_history
from evobatch.report.genes.trees import plot_tree
from evobatch.studies.common.gene_tables import build_site_substitution_table
from evobatch.studies.genes.findings import trait_findings
from tests.reference.codon_cases import NULL_PARAMETERS, simulate_test_gene

# The trait's origin above a and b lies on a branch of zero length.
TREE = parse_newick(
    "((((a:.2,b:.2)#1:0,c:.2):.1,(d:.2,e:.2):.1):.1,(((f#1:.2,g:.2):.1,(h:.2,i:.2):.1):.1,"
    "((j#1:.2,k:.2):.1,((l:.2,m:.2):.1,(n:.2,o:.2):.1):.1):.1):.1);"
)
ORIGINS = np.array([mark == "1" for mark in TREE.branch_labels])
ALANINE, SERINE = (8, 2, 1), (1, 2, 1)


def make_tip_mask(names):
    """Return a boolean mask over the tips of `TREE` that selects `names`."""
    return np.isin(TREE.tip_names, list(names))


def write_inputs(directory, alignment, **traits):
    """Write one gene with binary traits, each given as the names of its tips, and return the settings."""
    (directory / "gene.fasta").write_text(format_fasta(alignment))
    (directory / "tree.nwk").write_text(format_newick(TREE, include_labels=False))
    columns = {name: make_tip_mask(tips).astype(int) for name, tips in traits.items()}
    pd.DataFrame({"taxon": TREE.tip_names, **columns}).to_csv(directory / "traits.csv", index=False)
    files = {"alignment": "gene.fasta", "tree": "tree.nwk", "phenotypes": "traits.csv"}
    defaults = {
        "fit_genes": "significant",
        "standard_errors": "false",
        "switching": "false",
        "replicates": 999,
    }
    return defaults | {key: directory / name for key, name in files.items()}


@pytest.fixture(scope="module")
def alignment():
    return simulate_test_gene(120, 1, TREE, ORIGINS).alignment


def insert_convergent_sites(alignment, tips, site_numbers):
    """Return `alignment` with serine in `tips` and alanine in all other tips at `site_numbers`."""
    bases = alignment.base_sets.copy()
    bases[:, np.array(site_numbers) - 1] = np.where(make_tip_mask(tips)[:, None, None], SERINE, ALANINE)
    return replace(alignment, base_sets=bases)


def test_a_fitted_gene_reports_the_history_that_the_trait_test_used(run, tmp_path):
    values = NULL_PARAMETERS | {"omega1": 0.02, "omega2": 4.0, "p1": 0.95}
    alignment = simulate_test_gene(120, 1, TREE, ORIGINS, values=values, pi_cw=0.2).alignment
    settings = write_inputs(tmp_path, insert_convergent_sites(alignment, "abfj", [11, 51, 91]), x="abfj")
    settings["mask_suspects"] = "false"  # the shifted tips have long branches
    outcome, fitted = run(**settings)
    assert fitted.significant.item() and "model" in fitted.dims
    history = extract_trait_history(fitted)
    # The trait alone leaves the origin of a and b uncertain, and the sequences recover the simulated one.
    assert history.change_prior[history.has_change].min() > 0.25
    np.testing.assert_array_equal(history.change_posterior > 0.5, ORIGINS)
    assert not any("improbable history" in line for line in outcome.warnings)
    unfitted = run(**settings | {"significance": 0.001, "hypotheses": "rcw"})[1]
    assert "model" not in unfitted.dims
    np.testing.assert_allclose(history.change_prior, unfitted.branch_change_prior)


def test_substitutions_are_listed_under_the_trait_that_discovered_their_site(run, alignment, tmp_path):
    traits, convergent_sites = {"x": "afjn", "y": "cdhl"}, {"x": [11, 51, 91], "y": [31, 71, 111]}
    for trait, tips in traits.items():
        alignment = insert_convergent_sites(alignment, tips, convergent_sites[trait])
    outcome, dataset = run(**write_inputs(tmp_path, alignment, **traits))
    table = pd.read_csv(outcome.output_directory / "site_substitutions.csv")
    discovered = (
        pd.read_csv(outcome.output_directory / "sites.csv").query("discovered").groupby("trait").site.agg(set)
    )
    assert table.groupby("trait").site.agg(set).to_dict() == discovered.to_dict()
    for trait, tips in traits.items():
        rows = table[table.site.isin(convergent_sites[trait])]
        assert (set(rows.trait), set(rows.branch), len(rows)) == ({trait}, set(tips), 12)
        assert set(build_site_substitution_table(select_trait(dataset, trait)).site) == discovered[trait]


@pytest.fixture(scope="module")
def unrelated_bases():
    return simulate_test_gene(120, 2, TREE, ORIGINS).alignment.base_sets


@pytest.fixture(scope="module")
def paralog_alignment(alignment, unrelated_bases):
    bases = alignment.base_sets.copy()
    bases[make_tip_mask("f")] = unrelated_bases[0]
    bases[make_tip_mask("n")] = np.roll(unrelated_bases[0], 7, axis=0)
    return replace(alignment, base_sets=bases)


def test_origins_removed_by_masking_are_not_called_one_origin(run, paralog_alignment, tmp_path):
    outcome, dataset = run(**write_inputs(tmp_path, paralog_alignment, x="dfn"))
    assert "masking suspect sequences removed 2 of its 3 origins" in outcome.findings[0]
    assert "left out 2 whole sequences;" in outcome.warnings[0]
    history = extract_trait_history(dataset)
    assert np.flatnonzero(history.change_prior > 0.5).tolist() == [TREE.tip_names.index("d")]
    markers = {line.get_label().strip(): line for line in plot_tree(history, {}).axes[0].lines}
    np.testing.assert_array_equal(
        markers["left out of the test (n = 2)"].get_ydata(), np.flatnonzero(make_tip_mask("fn"))
    )


@pytest.fixture(scope="module")
def masked_scan(run, paralog_alignment, tmp_path_factory):
    traits = {"masked": "dfn", "single": "de", "few": "dh", "many": "adhjl"}
    return run(**write_inputs(tmp_path_factory.mktemp("masked"), paralog_alignment, **traits))


def test_a_scan_distinguishes_masked_origins_from_a_single_origin(masked_scan):
    masked, single = (line for line in masked_scan[0].findings if "can be shown" in line)
    assert "with masked can be shown: masking suspect sequences left fewer than two" in masked
    assert "with single can be shown: it has one origin" in single


def test_the_warning_about_few_origins_is_given_for_each_trait(masked_scan):
    assert masked_scan[1].origins.values.tolist() == [[1, 1, 2, 5]]
    (warning,) = trait_findings.describe_few_origins(masked_scan[1])
    assert "little power for few (no more than 2 origins), so" in warning


def test_a_masked_stretch_is_not_reported_as_a_sequence(run, alignment, tmp_path):
    misaligned = insert_convergent_sites(
        insert_convergent_sites(alignment, "", range(50, 90)), "h", range(61, 76)
    )
    outcome, dataset = run(**write_inputs(tmp_path, misaligned, x="dh"))
    assert dataset.suspect_sequences.item() == "h (changes crowded in codons 61 to 75)"
    assert "left out the named stretches (15 codons), but not the rest" in outcome.warnings[0]


@pytest.mark.parametrize(("significance", "is_expected"), [(0.05, True), (1e-30, False)])
def test_a_warning_about_a_finding_depends_on_significance(run, tmp_path, significance, is_expected):
    values = NULL_PARAMETERS | {"omega1": 0.02, "omega2": 4.0, "p1": 0.95}
    shifted = np.arange(TREE.branch_count) == TREE.parent_indices[TREE.tip_names.index("d")]
    tree = replace(TREE, branch_lengths=np.where(shifted, 1.0, TREE.branch_lengths))
    alignment = simulate_test_gene(120, 1, tree, shifted, values=values, pi_cw=0.2).alignment
    settings = write_inputs(tmp_path, alignment, x="abc")
    del settings["replicates"]
    outcome, dataset = run(
        **settings | {"fit_genes": "all", "calibration": "none", "significance": significance}
    )
    assert 1e-30 < dataset.p_value.item() < 0.05
    assert any("improbable history" in line for line in outcome.warnings) == is_expected


def test_the_foreground_is_the_history_that_the_trait_test_used(run, alignment, tmp_path):
    """The branch above a and b has no substitutions, so unsmoothed lengths would give each its own origin."""
    settings = write_inputs(tmp_path, alignment, x="abfj")
    history = extract_trait_history(run(**settings | {"fit_genes": "all", "models": "branch_site_a"})[1])
    np.testing.assert_array_equal(history.is_foreground, history.has_change)
    np.testing.assert_array_equal(history.is_foreground, ORIGINS)
