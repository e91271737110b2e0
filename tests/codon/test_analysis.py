"""End-to-end analyses of small simulated genes, including degenerate ones."""

from dataclasses import asdict, replace

import numpy as np
import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st
from scipy.optimize import minimize

from evobatch.codon.analysis import GeneAnalyser, analyse_alignment
from evobatch.codon.diagnostics import select_warnings
from evobatch.codon.engine.likelihood import MixtureLikelihood
from evobatch.codon.engine.weighted_maps import WeightedMaps
from evobatch.codon.fitting.fit_result import ensure_not_below_nested
from evobatch.codon.fitting.fitter import ModelFitter
from evobatch.codon.fitting.searches.map_sets import MAX_OPTIMISED_MAPS, subset_maps
from evobatch.codon.models.analysis_plan import AnalysisOptions
from evobatch.codon.models.pgbsm import COMPONENTS, PGBSM
from evobatch.codon.traits.history_posterior import convert_estimates_to_time_units
from evobatch.errors import InputError
from evobatch.formats.molecular.newick import parse_newick
from tests.reference import codon as reference
from tests.reference.codon_cases import (
    EIGHT_TIP_TREE,
    MARKED_BRANCHES,
    MODEL_NAMES,
    NULL_PARAMETERS,
    PAPER_MODEL_NAMES,
    TRAIT_CODES,
    make_random_alignment,
    make_random_tree,
    simulate_test_gene,
)

MINIMAL_OPTIONS = AnalysisOptions(standard_errors=False, site_posteriors=False)
UNLABELLED_TREE = replace(EIGHT_TIP_TREE, branch_labels=("",) * EIGHT_TIP_TREE.branch_count)
SCATTERED_TRAIT = np.array([0, 1, 2, 0, 3, 1, 2, 3])


@pytest.fixture(scope="module")
def simulated_gene():
    return simulate_test_gene(
        500, 1, values=NULL_PARAMETERS | {"omega1": 0.02, "omega2": 4.0, "p1": 0.9}, pi_cw=0.12, pi_bw=0.12
    )


@pytest.fixture(scope="module")
def analyser(simulated_gene):
    return GeneAnalyser(simulated_gene.alignment, UNLABELLED_TREE)


@pytest.fixture(scope="module")
def full_analysis(analyser):
    return analyser.analyse(
        TRAIT_CODES, AnalysisOptions(PAPER_MODEL_NAMES, component_tests=True, false_discoveries=2)
    )


def test_association_branch_and_sites_are_detected(simulated_gene, full_analysis):
    assert full_analysis.tests["pgbsm"].p_value < 1e-4
    assert full_analysis.map_summary.branch_posterior[MARKED_BRANCHES] > 0.99
    np.testing.assert_array_equal(full_analysis.foreground_labels, MARKED_BRANCHES)
    is_discovered = full_analysis.sites["cw"].is_discovered
    assert is_discovered.sum() >= 5
    assert (simulated_gene.get_site_class_names()[is_discovered] != "cw").sum() <= 5
    fit = full_analysis.fits["pgbsm"]
    assert abs(fit.estimates["pi_cw"] - 0.12) < 3 * fit.standard_errors["pi_cw"] < 0.12


def test_a_shift_in_another_clade_rejects_with_a_warning(analyser, full_analysis):
    other_clade_result = analyser.analyse(np.array([0, 0, 0, 0, 0, 0, 1, 1]), MINIMAL_OPTIONS)
    assert other_clade_result.tests["pgbsm"].p_value < 0.05
    assert any("improbable history" in warning for warning in other_clade_result.warnings)
    assert not any("improbable history" in warning for warning in full_analysis.warnings)


def test_estimate_warning_is_selected_only_for_a_rejected_test(full_analysis):
    fit = replace(full_analysis.fits["branch_site_b"], estimates={"omega1": 1.0, "omega2": 0.1})
    analysis = replace(full_analysis, fits={"branch_site_b": fit}, warnings=["A branch is saturated."])
    general_warning, estimate_warning = select_warnings(analysis, ["branch_site_b"])
    assert "slower foreground" in estimate_warning
    assert select_warnings(replace(analysis, warnings=[estimate_warning, general_warning]), []) == [
        general_warning
    ]


def test_unscaled_estimates_reproduce_the_fitted_likelihood(analyser, full_analysis):
    fit, maps, patterns = (
        full_analysis.fits["pgbsm"],
        full_analysis.map_summary,
        analyser.get_fit_cache(MINIMAL_OPTIONS).patterns,
    )
    mixture = PGBSM.build_mixture(MINIMAL_OPTIONS)
    likelihood = MixtureLikelihood(
        patterns, mixture, WeightedMaps(maps.change_maps, maps.prior), is_differentiable=False
    )
    value = likelihood.evaluate(*convert_estimates_to_time_units(fit, maps, mixture, patterns))
    assert value == pytest.approx(fit.log_likelihood, abs=1e-6)


def test_reported_likelihoods_match_the_reference(simulated_gene, full_analysis):
    for name in PAPER_MODEL_NAMES:
        fit, maps, weights = full_analysis.fits[name], MARKED_BRANCHES[None], np.ones(1)
        if name == "pgbsm":
            maps, weights = full_analysis.map_summary.change_maps, full_analysis.map_summary.prior
        arguments = (
            simulated_gene.alignment,
            full_analysis.position_frequencies,
            EIGHT_TIP_TREE,
            fit.branch_lengths,
            maps,
            weights,
        )
        class_log_likelihoods = reference.compute_class_log_likelihoods(name, fit.estimates, *arguments)
        assert fit.log_likelihood == pytest.approx(
            reference.compute_total_log_likelihood(class_log_likelihoods, weights), abs=1e-6
        ), name
        assert fit.has_converged
    null_fit = full_analysis.fits["pgbsm_null"]
    map_probabilities = reference.compute_map_probabilities(
        EIGHT_TIP_TREE, TRAIT_CODES, null_fit.estimates["lambda"], null_fit.branch_lengths
    )
    assert null_fit.phenotype_log_likelihood == pytest.approx(np.log(sum(map_probabilities.values())))
    assert null_fit.aic == pytest.approx(
        2 * (13 + 7 - null_fit.log_likelihood - null_fit.phenotype_log_likelihood)
    )


def test_each_test_has_its_null_and_degrees_of_freedom(full_analysis):
    assert {
        name: (test.null_name, test.degrees_of_freedom) for name, test in full_analysis.tests.items()
    } == {
        "m3": ("m0", 2),
        "clm3": ("m3", 1),
        "pgbsm_null": ("clm3", 1),
        "pgbsm_cw": ("pgbsm_null", 1),
        "pgbsm_bw": ("pgbsm_null", 1),
        "pgbsm": ("pgbsm_null", 2),
        "branch_site_a": ("branch_site_a_null", 1),
        "branch_site_b": ("m3", 2),
    }


@pytest.mark.parametrize("name", ["m0", "m3"])
def test_optimum_and_standard_errors_match_a_general_optimiser_and_the_full_hessian(
    analyser, full_analysis, name
):
    fit = ModelFitter(analyser.get_fit_cache(MINIMAL_OPTIONS), MINIMAL_OPTIONS, None, None).fit(name)
    objective, point = fit.objective, fit.optimum.point

    def compute_loss(point):
        return -objective.evaluate(point), -objective.compute_gradient()

    bounds = list(zip(objective.lower_bounds, objective.upper_bounds, strict=True))
    assert (
        -minimize(compute_loss, point, jac=True, bounds=bounds, options={"ftol": 1e-14}).fun
        < fit.log_likelihood + 2e-3
    )
    hessian = [
        (compute_loss(point + step)[1] - compute_loss(point - step)[1]) / 2e-5
        for step in 1e-5 * np.eye(len(point))
    ]
    covariance = np.linalg.inv(hessian)
    perturbed_values = objective.coordinates.decode_parameters(point[:, None] + 1e-20j * np.eye(len(point)))
    for parameter, perturbed_value in perturbed_values.items():
        expected = np.sqrt(perturbed_value.imag @ covariance @ perturbed_value.imag) / 1e-20
        assert full_analysis.fits[name].standard_errors[parameter] == pytest.approx(expected, rel=0.02)


def convert_without_timings(analysis):
    """Return `analysis` as a dict in which all CPU times are zero."""
    return asdict(
        replace(analysis, fits={name: replace(fit, cpu_seconds=0) for name, fit in analysis.fits.items()})
    )


def test_result_is_independent_of_earlier_analyses(simulated_gene, analyser, full_analysis):
    cached_result = analyser.analyse(SCATTERED_TRAIT, MINIMAL_OPTIONS)
    assert cached_result.map_summary.covered_probability < 0.95
    np.testing.assert_equal(
        convert_without_timings(cached_result),
        convert_without_timings(
            analyse_alignment(simulated_gene.alignment, UNLABELLED_TREE, SCATTERED_TRAIT, MINIMAL_OPTIONS)
        ),
    )
    assert analyser.analyse(TRAIT_CODES, MINIMAL_OPTIONS).tests["pgbsm"] == full_analysis.tests["pgbsm"]


def test_result_is_invariant_to_child_order(simulated_gene, analyser):
    mirrored_tree = parse_newick("(((h,g),(f,e)),((d,c),(b,a)));")
    mirrored_result = analyse_alignment(
        simulated_gene.alignment.select_taxa(mirrored_tree.tip_names),
        mirrored_tree,
        SCATTERED_TRAIT[::-1],
        AnalysisOptions(),
    )
    expected = analyser.analyse(SCATTERED_TRAIT, AnalysisOptions())
    assert mirrored_result.tests["pgbsm"].statistic == pytest.approx(
        expected.tests["pgbsm"].statistic, abs=1e-3
    )
    np.testing.assert_allclose(
        mirrored_result.sites["bw"].posterior, expected.sites["bw"].posterior, atol=1e-3
    )


def test_the_prior_of_a_change_is_the_sum_over_all_maps(analyser):
    trait = np.array([0, 1, 1, 1, 0, 1, 0, 0])
    result = analyser.analyse(trait, MINIMAL_OPTIONS)
    fit = result.fits["pgbsm"]
    map_probabilities = reference.compute_map_probabilities(
        EIGHT_TIP_TREE, trait, fit.estimates["lambda"], fit.branch_lengths
    )
    expected = np.average(list(map_probabilities), axis=0, weights=list(map_probabilities.values()))
    np.testing.assert_allclose(result.map_summary.branch_prior, expected, atol=1e-9)


def test_labels_fix_the_history_and_a_single_origin_is_ranked(simulated_gene):
    result = analyse_alignment(
        simulated_gene.alignment,
        EIGHT_TIP_TREE,
        TRAIT_CODES,
        replace(MINIMAL_OPTIONS, has_labelled_history=True, rank_lineage=True),
    )
    np.testing.assert_array_equal(result.map_summary.change_maps, [MARKED_BRANCHES])
    assert result.map_summary.lineage_rank == 1
    other_clade_result = analyse_alignment(
        simulated_gene.alignment,
        UNLABELLED_TREE,
        np.roll(TRAIT_CODES, 2),
        replace(MINIMAL_OPTIONS, rank_lineage=True),
    )
    assert other_clade_result.map_summary.lineage_rank > 2


@given(st.integers(0, 2**32), st.integers(1, 60), st.sampled_from([0.05, 1.0, 50.0]))
def test_map_subset_preserves_the_likelihood(seed, map_count, concentration):
    rng = np.random.default_rng(seed)
    weights, posterior = rng.dirichlet([1] * map_count), rng.dirichlet([concentration] * map_count)
    subset = subset_maps(WeightedMaps(np.eye(map_count, dtype=bool), weights), posterior)
    assert len(subset.weights) <= MAX_OPTIMISED_MAPS
    assert subset.weights @ (subset.labels @ (posterior / weights)) == pytest.approx(1, abs=1e-5)


def assert_valid_analysis(analysis):
    """Assert that `analysis` has finite fits that are not below their nulls, and valid probabilities."""

    def compute_joint_log_likelihood(fit):
        return fit.log_likelihood + np.nan_to_num(fit.phenotype_log_likelihood)

    for name, test in analysis.tests.items():
        fit, null_fit = (
            analysis.fits.get(name.partition("_vs_")[0], analysis.fits["pgbsm"]),
            analysis.fits[test.null_name],
        )
        # The null PG-BSM also maximises the trait's likelihood, so its sequence term can be below CLM3's.
        assert (
            name == "pgbsm_null"
            or compute_joint_log_likelihood(fit) >= compute_joint_log_likelihood(null_fit) - 1e-9
        ), name
        assert 0 <= test.p_value <= 1
    for fit in analysis.fits.values():
        assert np.isfinite([fit.log_likelihood, *fit.estimates.values(), *fit.branch_lengths]).all()
        assert fit.has_converged or analysis.warnings
        assert all(np.isnan(fit.standard_errors[name]) for name in fit.parameters_on_bound)
    for sites in analysis.sites.values():
        assert ((sites.posterior >= 0) & (sites.posterior <= 1)).all()
        assert not sites.is_discovered.any() or analysis.tests[sites.test_name].p_value <= 0.05
    assert analysis.map_summary.posterior.sum() == pytest.approx(1)


@settings(max_examples=5)
@given(st.integers(0, 2**32), st.integers(2, 5), st.integers(1, 25), st.booleans())
@example(4386085, 4, 5, False)  # the comparison with M1a must not leave M3 below M0
@pytest.mark.slow
def test_any_tiny_gene_gives_finite_and_nested_fits(seed, tip_count, site_count, switching):
    rng = np.random.default_rng(seed)
    tree = make_random_tree(tip_count, rng)
    trait = np.r_[0, 1, rng.integers(-1, 3, tip_count - 2)]
    models = MODEL_NAMES if seed % 2 else PAPER_MODEL_NAMES
    assert_valid_analysis(
        analyse_alignment(
            make_random_alignment(tree, site_count, 2, rng),
            tree,
            trait,
            AnalysisOptions(models, COMPONENTS, switching),
        )
    )


@pytest.mark.parametrize("kind", ["identical", "empty row", "none conserved", "one codon", "all gaps"])
def test_degenerate_alignments(kind):
    tree = parse_newick("((a,b),(c,d));")
    alignment = simulate_test_gene(30, 2).alignment.select_taxa(tree.tip_names)
    bases = alignment.base_sets.copy()
    if kind == "identical":
        bases[:] = bases[0]
    elif kind == "empty row":
        bases[0] = 15
    elif kind == "none conserved":
        bases[0], bases[1] = (4, 1, 8), (1, 8, 8)
    else:
        bases[:] = 4 if kind == "one codon" else 15
    models = PAPER_MODEL_NAMES if kind in ("empty row", "none conserved") else MODEL_NAMES
    result = analyse_alignment(
        replace(alignment, base_sets=bases), tree, np.array([0, 1, 0, 0]), AnalysisOptions(models)
    )
    assert_valid_analysis(result)
    if kind == "identical":
        assert result.fits["m0"].branch_lengths.max() < 1e-5


def test_zero_proportion_is_flagged_and_discovers_no_sites():
    alignment = simulate_test_gene(200, 0).alignment
    result = analyse_alignment(
        alignment, EIGHT_TIP_TREE, TRAIT_CODES, AnalysisOptions(components=("rcw",), significance=1.0)
    )
    assert result.tests["pgbsm"].statistic == 0
    assert "pi_rcw" in result.fits["pgbsm"].parameters_on_bound
    assert not result.sites["rcw"].is_discovered.any()


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (AnalysisOptions(), "needs a trait"),
        (AnalysisOptions(("branch_site_a",)), "need a foreground"),
        (AnalysisOptions(("m00",)), "Did you mean m0"),
        (AnalysisOptions(components=()), "at least one of the components"),
        (AnalysisOptions(components=("cv",)), "Unknown component 'cv'"),
    ],
)
def test_invalid_options_raise_input_error(analyser, options, message):
    with pytest.raises(InputError, match=message):
        analyser.analyse(None, options)


def test_alignment_rows_must_be_in_tip_order(simulated_gene):
    with pytest.raises(InputError, match="same order"):
        GeneAnalyser(simulated_gene.alignment.select_taxa(EIGHT_TIP_TREE.tip_names[::-1]), EIGHT_TIP_TREE)


def test_fit_below_its_null_keeps_its_likelihood_and_is_not_converged(analyser):
    fitter = ModelFitter(analyser.get_fit_cache(MINIMAL_OPTIONS), MINIMAL_OPTIONS, None, None)
    m0, m3 = fitter.fit("m0"), fitter.fit("m3")
    refit = ensure_not_below_nested(m0, m3, m0.parameter_values)
    assert refit.log_likelihood == pytest.approx(m0.log_likelihood, abs=0.01)
    assert not refit.optimum.has_converged
