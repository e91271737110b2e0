"""The site, branch and clade models: their tests, optima, posteriors, constraints and ancestors."""

from dataclasses import replace
from itertools import product

import numpy as np
import pytest
from scipy.linalg import expm
from scipy.stats import beta

from benchmarks.codon_data import load_isopod
from benchmarks.codon_optima import compute_nested_shortfalls, fit_models, optimise_from_random_starts
from evobatch.codon.analysis import GeneAnalyser, analyse_alignment
from evobatch.codon.fitting.objective import LikelihoodObjective
from evobatch.codon.models.analysis_plan import AnalysisOptions, AnalysisPlan
from evobatch.errors import InputError
from evobatch.formats.molecular.newick import parse_newick
from evobatch.phylo.labels import encode_branch_labels
from tests.reference import codon as reference
from tests.reference.codon_cases import simulate_test_gene

TREE = parse_newick("((a:.3,b:.4)#1:.5,(c:.3,d#2:.6):.2,e:.5);")
TRUE_PARAMETERS = {"kappa": 3.0, "omega0": 0.05, "omega2": 6.0, "p0": 0.6, "p2": 0.15}
MODELS = ("m0", "m2a", "m3", "m8", "branch", "free_ratio", "clade_c")
DECILE_MIDPOINTS = np.arange(0.05, 1, 0.1)


@pytest.fixture(scope="module")
def simulated_gene():
    return simulate_test_gene(80, 3, TREE, None, "m2a", TRUE_PARAMETERS)


@pytest.fixture(scope="module")
def analyser(simulated_gene):
    return GeneAnalyser(simulated_gene.alignment, TREE)


@pytest.fixture(scope="module")
def result(analyser):
    return analyser.analyse(
        None, AnalysisOptions(MODELS, site_classes=3, standard_errors=False, ancestors=True)
    )


def test_standard_likelihood_ratio_tests_are_added_automatically(result):
    assert {name: (test.null_name, test.degrees_of_freedom) for name, test in result.tests.items()} == {
        "m2a": ("m1a", 2),
        "m3": ("m0", 4),
        "m8": ("m7", 2),
        "m8_vs_m8a": ("m8a", 1),
        "branch": ("m0", 2),
        "free_ratio": ("m0", 6),
        "clade_c": ("m2a_rel", 2),
    }


def test_a_null_keeps_the_number_of_classes_that_its_test_needs():
    nulls = AnalysisPlan(AnalysisOptions(("m3", "branch_site_b", "clade_d"), site_classes=3)).null_by_test
    assert nulls == {"branch_site_b": "m3_two_classes", "clade_d": "m3"}


def test_positively_selected_sites_are_found(simulated_gene, result):
    for name, test in (("m2a", "m2a"), ("m8", "m8_vs_m8a")):
        sites = result.sites[name]
        assert sites.test_name == test
        assert result.tests[test].p_value < 0.01
        assert (simulated_gene.get_site_class_names()[sites.is_discovered] == "2").sum() >= max(
            3, sites.is_discovered.sum() - 2
        )


def test_reported_likelihoods_match_the_reference(simulated_gene, result):
    for name, fit in result.fits.items():
        arguments = (
            result.position_frequencies,
            TREE,
            fit.branch_lengths,
            result.foreground_labels[None],
            [1.0],
        )
        class_log_likelihoods = reference.compute_class_log_likelihoods(
            name, fit.estimates, simulated_gene.alignment, *arguments
        )
        assert fit.log_likelihood == pytest.approx(
            reference.compute_total_log_likelihood(class_log_likelihoods, [1.0]), abs=1e-6
        ), name
        assert fit.has_converged, name


@pytest.mark.slow
def test_no_random_start_or_nested_model_has_a_higher_likelihood(simulated_gene):
    models = ("m0", "m1a", "m2a", "m2a_rel", "m3", "branch", "clade_c")
    fits = fit_models(simulated_gene.alignment, TREE, models)
    assert max(compute_nested_shortfalls(fits).values()) < 0.01
    for name in ("m2a", "clade_c"):
        best_log_likelihood = optimise_from_random_starts(fits[name], fits["m0"], np.random.default_rng(1))[0]
        assert best_log_likelihood == pytest.approx(fits[name].log_likelihood, abs=0.01), name


@pytest.mark.slow
@pytest.mark.parametrize(("gene_number", "name", "seed"), [(8, "m1a", 1), (14, "m0", 0)])
def test_optima_with_empty_branches_or_flat_ridges_are_found(real_data, gene_number, name, seed):
    """In these two genes, changes can move between branches for a gain of 0.02."""
    fits = fit_models(*load_isopod(real_data, gene_number)[1:], ("m0", name))
    best_log_likelihood = optimise_from_random_starts(
        fits[name], fits["m0"], np.random.default_rng([gene_number, seed])
    )[0]
    assert fits[name].log_likelihood > best_log_likelihood - 0.005


def test_empty_branches_that_gain_only_jointly_are_refitted(real_data):
    """Five branches change at once, for a gain of 2 that one random start in ten finds."""
    assert fit_models(*load_isopod(real_data, 25)[1:], ("m0",))["m0"].log_likelihood > -5178.77


def test_changes_on_branches_fixed_at_zero_are_fitted_in_double_precision(simulated_gene, monkeypatch):
    lengths = np.where(np.arange(TREE.branch_count) < 2, 0.0, TREE.branch_lengths)
    arguments = (
        simulated_gene.alignment,
        replace(TREE, branch_lengths=lengths),
        None,
        AnalysisOptions(("m0",), branch_lengths="fixed"),
    )
    fit = analyse_alignment(*arguments).fits["m0"]
    monkeypatch.setattr(LikelihoodObjective, "single_precision", property(lambda self: self))
    double_precision_fit = analyse_alignment(*arguments).fits["m0"]
    assert fit.log_likelihood == pytest.approx(double_precision_fit.log_likelihood, abs=1e-3)
    assert fit.standard_errors == pytest.approx(double_precision_fit.standard_errors, rel=0.01)


def compute_reference_transitions(result, model_name, omegas):
    """Return the reference codon model and each branch's transition matrix for a class with these `omegas`.

    The synonymous rates are those of the fit of `model_name` in `result`.
    """
    fit = result.fits[model_name]
    codon_model = reference.ReferenceCodonModel(1, result.position_frequencies, fit.estimates["kappa"])
    times = fit.branch_lengths / [codon_model.compute_mean_rate(omega) for omega in fit.branch_omega]
    omegas = np.broadcast_to(omegas, len(times))
    return codon_model, [
        expm(codon_model.build_rate_matrix(omega) * time) for omega, time in zip(omegas, times, strict=True)
    ]


def test_bayes_empirical_bayes_under_m8_is_the_average_over_codemls_grid(simulated_gene, result):
    omegas, likelihoods = np.r_[DECILE_MIDPOINTS, 1 + 10 * DECILE_MIDPOINTS], []
    for omega in omegas:
        codon_model, matrices = compute_reference_transitions(result, "m8", omega)
        likelihoods.append(
            np.exp(
                reference.compute_logs_by_pruning(
                    TREE,
                    codon_model.compute_tip_partials(simulated_gene.alignment),
                    matrices,
                    codon_model.stationary_frequencies,
                )
            )
        )
    weights = []
    for p, q in product(2 * DECILE_MIDPOINTS, repeat=2):
        bins = np.diff(beta.cdf(np.linspace(0, 1, 11), p, q))
        weights += [
            np.r_[p0 * bins, (1 - p0) * selected_class]
            for p0, selected_class in product(DECILE_MIDPOINTS, np.eye(10))
        ]
    mixtures = np.array(weights) @ likelihoods
    grid_log_likelihoods = np.log(mixtures).sum(axis=1)
    grid_posterior = np.exp(grid_log_likelihoods - np.logaddexp.reduce(grid_log_likelihoods))
    posterior = (np.array(weights).T * grid_posterior) @ (1 / mixtures) * likelihoods
    sites = result.sites["m8"]
    np.testing.assert_allclose(sites.posterior, posterior[10:].sum(axis=0), atol=1e-7)
    np.testing.assert_allclose(sites.class_posteriors[:, :10], posterior[:10].T, atol=1e-7)
    np.testing.assert_allclose(sites.omega_mean, omegas @ posterior, atol=1e-6)
    np.testing.assert_allclose(sites.omega_sd**2, omegas**2 @ posterior - sites.omega_mean**2, atol=1e-5)


def test_ancestors_and_changes_follow_bayes_rule_over_the_classes(simulated_gene, result):
    values, labels = result.fits["clade_c"].estimates, encode_branch_labels(TREE)
    classes = [
        (weight, compute_reference_transitions(result, "clade_c", omegas)[1])
        for weight, omegas in reference.list_branch_site_classes("clade_c", values, TREE, labels)
    ]
    codon_model, reconstruction = (
        compute_reference_transitions(result, "clade_c", 1.0)[0],
        result.ancestors["clade_c"],
    )
    tip_partials = codon_model.compute_tip_partials(simulated_gene.alignment)
    expected = reference.compute_ancestral_posteriors(
        TREE, tip_partials, classes, codon_model.stationary_frequencies
    )
    np.testing.assert_allclose(reconstruction.probability[5:], expected.max(axis=2), atol=1e-5)
    selected_posteriors = np.take_along_axis(
        expected, reconstruction.codons[5:, :, None].astype(int), axis=2
    )[..., 0]
    np.testing.assert_allclose(selected_posteriors, expected.max(axis=2), atol=1e-5)
    np.testing.assert_array_equal(reconstruction.codons[:5], tip_partials.argmax(axis=2))
    assert (reconstruction.amino_acid_probability >= reconstruction.probability - 1e-6).all()

    def compute_site_likelihood(site, branch=None, mask=1.0):
        masked_classes = [
            (proportion, [matrix * (mask if index == branch else 1) for index, matrix in enumerate(matrices)])
            for proportion, matrices in classes
        ]
        return sum(
            proportion
            * np.exp(
                reference.compute_logs_by_pruning(
                    TREE, tip_partials[:, [site]], matrices, codon_model.stationary_frequencies
                )
            )
            for proportion, matrices in masked_classes
        ).item()

    assert len(reconstruction.change_site_indices) > 50
    for branch, site, probability in zip(
        reconstruction.change_branch_indices,
        reconstruction.change_site_indices,
        reconstruction.change_probabilities,
        strict=True,
    ):
        transition_mask = np.zeros((61, 61))
        transition_mask[
            reconstruction.codons[TREE.parent_indices[branch], site], reconstruction.codons[branch, site]
        ] = 1.0
        assert probability == pytest.approx(
            compute_site_likelihood(site, branch, transition_mask) / compute_site_likelihood(site), abs=1e-5
        )


def test_a_switching_class_gives_the_ancestors_of_its_two_rates_when_it_never_switches(analyser):
    options = AnalysisOptions(("m3", "clm3"), fixed={"delta": 0.0}, ancestors=True, standard_errors=False)
    m3_ancestors, clm3_ancestors = analyser.analyse(None, options).ancestors.values()
    np.testing.assert_allclose(clm3_ancestors.probability, m3_ancestors.probability, atol=0.01)
    assert np.sum(clm3_ancestors.change_probabilities) == pytest.approx(
        np.sum(m3_ancestors.change_probabilities), rel=0.01
    )


def test_fixing_parameters_at_their_estimates_changes_only_the_parameter_count(simulated_gene, result):
    free_fit = result.fits["m2a"]
    fixed = {name: free_fit.estimates[name] for name in ("kappa", "omega2", "p0")}
    tree = replace(TREE, branch_lengths=free_fit.branch_lengths)
    fixed_result = analyse_alignment(
        simulated_gene.alignment, tree, None, AnalysisOptions(("m2a",), fixed=fixed, branch_lengths="fixed")
    )
    assert fixed_result.fits["m2a"].log_likelihood == pytest.approx(free_fit.log_likelihood, abs=2e-3)
    assert fixed_result.fits["m2a"].parameter_count == 2
    assert list(fixed_result.sites) == ["m1a_naive", "m2a_naive"]
    assert any("Bayes empirical Bayes" in warning for warning in fixed_result.warnings)
    tree = replace(TREE, branch_lengths=free_fit.branch_lengths / 7)
    proportional_result = analyse_alignment(
        simulated_gene.alignment, tree, None, AnalysisOptions(("m2a",), branch_lengths="proportional")
    )
    np.testing.assert_allclose(
        proportional_result.fits["m2a"].branch_lengths, free_fit.branch_lengths, rtol=0.02
    )


def test_with_everything_fixed_the_likelihood_is_only_evaluated(simulated_gene):
    values = {"kappa": 2.0, "omega": 0.4}
    result = analyse_alignment(
        simulated_gene.alignment, TREE, None, AnalysisOptions(("m0",), fixed=values, branch_lengths="fixed")
    )
    arguments = (result.position_frequencies, TREE, TREE.branch_lengths, np.zeros((1, 7), dtype=bool), [1.0])
    expected = reference.compute_class_log_likelihoods(
        "m0", values, simulated_gene.alignment, *arguments
    ).sum()
    assert result.fits["m0"].log_likelihood == pytest.approx(expected, abs=1e-8)


def test_a_poor_start_cannot_lower_a_fit(analyser, result):
    poor_start_result = analyser.analyse(
        None, AnalysisOptions(("m2a",), start={"omega2": 900.0, "p2": 0.9}, standard_errors=False)
    )
    assert poor_start_result.fits["m2a"].log_likelihood == result.fits["m2a"].log_likelihood


@pytest.mark.parametrize(
    ("models", "fixed", "tests"),
    [
        (("m2a",), {"omega2": 3.0}, ["m2a"]),
        (("m2a",), {"p2": 0.1}, []),
        (("m8",), {"omega_s": 3.0}, ["m8"]),
        (("m0", "branch"), {"omega_label_1": 1.0}, []),
        (("branch",), {"kappa": 2.0}, ["branch"]),
    ],
)
def test_likelihood_ratio_test_is_planned_only_if_its_null_is_nested(models, fixed, tests):
    assert list(AnalysisPlan(AnalysisOptions(models, fixed=fixed)).null_by_test) == tests


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"models": ("m0",), "fixed": {"omga": 1.0}}, "Did you mean omega"),
        ({"models": ("m2a",), "fixed": {"omega2": 0.5}}, "between 1 and 999 in m2a"),
        ({"models": ("m2a",), "fixed": {"p0": 0.7, "p2": 0.5}}, "p0=0.7 must lie between 0 and 0.5"),
        ({"models": ("m0",), "fixed": {"omega": 1.0}, "start": {"omega": 2.0}}, "both fixed and"),
        ({"models": ("branch",), "fixed": {"omega_label_3": 1.0}}, "omega_label_3 is not a free parameter"),
        ({"models": ("pgbsm",), "branch_lengths": "fixed"}, "not possible with the model pgbsm"),
    ],
)
def test_unsatisfiable_constraint_raises_input_error(analyser, settings, message):
    with pytest.raises(InputError, match=message):
        analyser.analyse(None, AnalysisOptions(**settings))
