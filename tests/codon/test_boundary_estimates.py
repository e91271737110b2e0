"""Fits whose estimates lie on a bound, on a ridge, or outside codeml's prior grid."""

from dataclasses import replace

import numpy as np
import pytest
from scipy.special import softmax

from evobatch.codon.analysis import GeneAnalyser, analyse_alignment
from evobatch.codon.fitting.estimates import summarise_fit
from evobatch.codon.fitting.fitter import ModelFitter
from evobatch.codon.models.analysis_plan import AnalysisOptions
from evobatch.errors import InputError
from evobatch.formats.molecular.newick import parse_newick
from evobatch.phylo.labels import encode_branch_labels
from tests.reference import codon as reference
from tests.reference.codon_cases import simulate_test_gene

TREE = parse_newick("(((a:.3,b:.4):.2,(c:.3,d:.3):.2)$1:.2,(e:.3,f:.5):.2,(g:.4,h:.3):.2);")
ROOT_LABEL_TREE = parse_newick("((a:.3,b:.3)#1:.3,((c:.3,d:.3):.2,e:.4):.2);")


def simulate_alignment(site_count, seed, tree, model_name, **values):
    """Return an alignment simulated on `tree` under `model_name`, with these parameter `values`."""
    foreground_mask = encode_branch_labels(tree) > 0
    return simulate_test_gene(
        site_count, seed, tree, foreground_mask, model_name, {"kappa": 3.0, **values}
    ).alignment


def compute_reference_log_likelihoods(model_name, result, alignment, tree):
    """Return the reference class log-likelihoods of `alignment` at the fit of `model_name` in `result`."""
    fit = result.fits[model_name]
    arguments = (result.position_frequencies, tree, fit.branch_lengths, result.foreground_labels[None], [1.0])
    return reference.compute_class_log_likelihoods(model_name, fit.estimates, alignment, *arguments)


@pytest.fixture(scope="module")
def nonsynonymous_alignment():
    """The first 10 of 40 sites vary, by nonsynonymous substitutions only."""
    alignment = simulate_alignment(40, 1, TREE, "m0", omega=0.3)
    bases = np.repeat(alignment.base_sets[:1], TREE.tip_count, axis=0)
    bases[:, :10, 0] = 1 << np.random.default_rng(0).integers(4, size=(TREE.tip_count, 10))
    bases[:, :10, 1:] = [2, 1]  # NCT: Ser, Pro, Thr or Ala
    return replace(alignment, base_sets=bases)


@pytest.mark.parametrize("name", ["m2a", pytest.param("m8", marks=pytest.mark.slow)])
def test_invariant_sites_have_low_posteriors_when_omega_is_on_its_bound(nonsynonymous_alignment, name):
    result = analyse_alignment(
        nonsynonymous_alignment, TREE, None, AnalysisOptions((name,), standard_errors=False)
    )
    assert {"omega2", "omega_s"} & set(result.fits[name].parameters_on_bound)
    assert np.flatnonzero(result.sites[name].is_discovered).tolist() == list(range(10))
    assert result.sites[name].posterior[10:].max() < 0.1


@pytest.mark.slow
def test_invariant_sites_are_not_discovered_in_a_conserved_divergent_class():
    values = {"omega0": 0.5, "omega2_background": 0.25, "omega2_label_1": 1e-6, "p0": 0.05, "p2": 0.85}
    alignment = simulate_alignment(120, 1, TREE, "clade_c", **values)
    options = AnalysisOptions(("clade_c",), standard_errors=False, false_discoveries=20.0)
    result = analyse_alignment(alignment, TREE, None, options)
    is_invariant = (alignment.base_sets == alignment.base_sets[0]).all(axis=(0, 2))
    sites = result.sites["clade_c_naive"]
    assert sites.is_discovered.any()
    assert sites.posterior[is_invariant].max() > 0.5
    assert not sites.is_discovered[is_invariant].any()


@pytest.mark.slow
def test_clade_d_posteriors_follow_an_omega1_above_codemls_grid():
    values = {"omega0": 0.05, "omega1": 6.0, "omega2_background": 0.2, "omega2_label_1": 2.0}
    alignment = simulate_alignment(500, 1, TREE, "clade_d", p0=0.45, p2=0.3, **values)
    result = analyse_alignment(alignment, TREE, None, AnalysisOptions(("clade_d",), standard_errors=False))
    assert result.fits["clade_d"].estimates["omega1"] > 3
    # With 500 sites the parameters are well determined, so averaging over them changes little.
    expected = softmax(compute_reference_log_likelihoods("clade_d", result, alignment, TREE)[0], axis=0).T
    assert abs(result.sites["clade_d"].class_posteriors - expected).mean() < 0.04


def test_reported_proportions_are_probabilities_when_the_neutral_class_is_empty(nonsynonymous_alignment):
    options = AnalysisOptions(("m2a",))
    fit_cache = GeneAnalyser(nonsynonymous_alignment, TREE).get_fit_cache(options)
    fit = ModelFitter(fit_cache, options, None, None).fit("m2a")
    for p2 in np.linspace(0.01, 0.99, 50):
        point = fit.objective.coordinates.encode_point(
            {**fit.parameter_values, "p2": p2, "p0": 1.0}, fit.branch_times
        )
        estimates = summarise_fit(
            replace(fit, optimum=replace(fit.optimum, point=point)), 0.0, False
        ).estimates
        assert 0 <= estimates["p1"] < 1e-12
        assert estimates["p0"] + estimates["p2"] == pytest.approx(1.0)


@pytest.mark.parametrize("seed", [3, 5])
def test_one_labelled_root_branch_reaches_the_end_of_its_ridge(seed):
    alignment = simulate_alignment(240, seed, ROOT_LABEL_TREE, "m0", omega=0.4)
    result = analyse_alignment(alignment, ROOT_LABEL_TREE, None, AnalysisOptions(("branch",)))
    # With the root at the far end of the label's branch, the model is that of this unrooted tree.
    unrooted = parse_newick("((a,b)#1,(c,d),e);")
    expected = analyse_alignment(alignment, unrooted, None, AnalysisOptions(("branch",))).fits["branch"]
    fit = result.fits["branch"]
    assert fit.log_likelihood > expected.log_likelihood - 0.001
    class_log_likelihoods = compute_reference_log_likelihoods("branch", result, alignment, ROOT_LABEL_TREE)
    assert fit.log_likelihood == pytest.approx(
        reference.compute_total_log_likelihood(class_log_likelihoods, [1.0]), abs=1e-6
    )
    assert np.isnan(fit.standard_errors["omega_label_1"])
    assert [warning.split(":")[0] for warning in result.warnings] == [
        "Under branch, dN/dS is not identifiable for omega_label_1"
    ]


def test_free_ratios_without_substitutions_are_reported_as_unidentifiable():
    tree = parse_newick("((a:.3,b:.3):.4,c:.5,d:.5);")
    alignment = simulate_alignment(200, 1, tree, "m0", omega=0.4)
    options = AnalysisOptions(("free_ratio",), standard_errors=False)
    assert analyse_alignment(alignment, tree, None, options).warnings == []
    bases = alignment.base_sets.copy()
    bases[0, 0] = [8, 2, 1]  # GCT, Ala
    bases[1:, 0] = bases[0, 0]
    bases[1] = bases[0]
    bases[1, 0, 0] = 4  # ACT, Thr
    no_substitution, no_synonymous = analyse_alignment(
        replace(alignment, base_sets=bases), tree, None, options
    ).warnings
    assert "for omega_branch_1: no substitution" in no_substitution
    assert "for omega_branch_2: no synonymous substitution" in no_synonymous


def test_fixed_lengths_that_are_all_zero_raise_input_error(nonsynonymous_alignment):
    tree = replace(TREE, branch_lengths=np.zeros(TREE.branch_count))
    with pytest.raises(InputError, match="all 13 lengths in the tree are zero"):
        analyse_alignment(
            nonsynonymous_alignment, tree, None, AnalysisOptions(("m0",), branch_lengths="fixed")
        )
