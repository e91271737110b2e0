"""The engine against slow references, on random trees, genes, models and change maps."""

from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.linalg import expm, expm_frechet

from evobatch.codon.engine.likelihood import MixtureLikelihood
from evobatch.codon.engine.patterns import SitePatterns
from evobatch.codon.engine.transitions import (
    DOUBLE_PRECISION,
    SINGLE_PRECISION,
    ProcessTransitions,
    list_neighbours,
)
from evobatch.codon.engine.weighted_maps import WeightedMaps
from evobatch.codon.fitting.coordinates import CoordinateTransform
from evobatch.codon.fitting.estimates import summarise_fit
from evobatch.codon.fitting.fit_result import finalize_fit
from evobatch.codon.fitting.objective import LikelihoodObjective
from evobatch.codon.fitting.optimiser import SINGLE_PRECISION_ERROR, OptimizationResult
from evobatch.codon.frequencies import estimate_mutation_model
from evobatch.codon.genetic_code import load_genetic_codes
from evobatch.codon.models.analysis_plan import CODON_FREQUENCY_MODELS
from evobatch.codon.models.catalogue import get_model
from evobatch.codon.models.declaration import ModelOptions
from evobatch.codon.models.labelling import assign_branch_classes
from evobatch.codon.models.mixture import KAPPA, SiteClass, SiteMixture
from evobatch.codon.models.pgbsm import COMPONENTS
from evobatch.codon.mutation import MutationModel, correct_for_stop_codons, estimate_position_frequencies
from evobatch.codon.neutral_model import FMUTSEL_FREQUENCY_MODELS
from evobatch.codon.processes import build_rate_matrix
from evobatch.codon.simulation.scaled_classes import build_scaled_classes
from evobatch.phylo.trait.model import DiscreteTraitModel
from evobatch.phylo.tree import Tree
from tests.reference import codon as reference
from tests.reference.codon_cases import (
    MODEL_NAMES,
    draw_parameter_values,
    make_mixture,
    make_random_alignment,
    make_random_tree,
)

seeds = st.integers(0, 2**32)
genetic_codes = st.sampled_from(list(load_genetic_codes()))
MODEL_SPECS = [(name, COMPONENTS) for name in MODEL_NAMES] + [("pgbsm", ["rcw", "bw"], False)]
parametrize_models = pytest.mark.parametrize("model_spec", MODEL_SPECS, ids=[*MODEL_NAMES, "no_switching"])


class LikelihoodCase:
    """A random tree, alignment, set of maps and point for the model `make_mixture(*model_spec)`."""

    def __init__(
        self,
        model_spec,
        seed,
        genetic_code,
        tip_count,
        site_count,
        tree=None,
        frequency_model="f3x4_mg",
        fixed_names=(),
        length_mode="estimated",
        **options,
    ):
        self.name, mixture = model_spec[0], make_mixture(*model_spec, **options)
        self.rng = rng = np.random.default_rng(seed)
        self.tree = tree or make_random_tree(tip_count, rng)
        self.alignment = make_random_alignment(self.tree, site_count, genetic_code, rng)
        self.patterns = SitePatterns(
            self.alignment, self.tree, estimate_mutation_model(frequency_model, self.alignment)
        )
        self.frequencies = self.patterns.codon_frequencies
        if frequency_model.endswith("mg"):
            self.frequencies = estimate_position_frequencies(
                self.alignment, pool_positions=frequency_model == "f1x4_mg"
            )
        elif frequency_model == "cf3x4":
            self.frequencies = correct_for_stop_codons(
                self.patterns.genetic_code, estimate_position_frequencies(self.alignment)
            )
        map_count = 3 if self.name == "pgbsm" else 1
        map_labels = rng.random((map_count, self.tree.branch_count)) < (0.3 if tree is None else 0.0)
        if get_model(self.name).branch_partition in ("labels", "per_branch"):
            map_labels = rng.permutation(self.tree.branch_count)[None] % 3
            self.tree = replace(self.tree, branch_labels=tuple(map(str, map_labels[0])))
        model_options, labels = assign_branch_classes(
            get_model(self.name), ModelOptions(**options), self.tree, map_labels[0].astype(int)
        )
        if labels is not None:
            map_labels, mixture = labels[None], get_model(self.name).build_mixture(model_options)
        self.maps, self.values = (
            WeightedMaps(map_labels, rng.dirichlet([3] * map_count)),
            draw_parameter_values(mixture, rng),
        )
        self.mixture = mixture = mixture.fix_parameters(
            {name: self.values[name] for name in fixed_names}, length_mode
        )
        tie_root_branches = bool(seed % 2) and len(set(map_labels[0, list(self.tree.children[-1])])) == 1
        self.coordinates = CoordinateTransform(self.patterns, mixture, tie_root_branches, labels)
        self.point = self.coordinates.encode_point(self.values, self.tree.branch_lengths)
        self.objective = LikelihoodObjective(self.patterns, self.coordinates, self.maps)

    def summarise(self):
        """Return the fit summary at this case's point, without optimising."""
        optimum = OptimizationResult(self.point, self.objective.evaluate(self.point), None, True)
        return summarise_fit(finalize_fit(self.objective, optimum), 0.0, standard_errors=False)

    def compute_reference_log_likelihoods(self, fit, method=reference.compute_logs_by_pruning):
        """Return the class log-likelihoods that the reference `method` computes at the summary `fit`."""
        return reference.compute_class_log_likelihoods(
            self.name,
            fit.estimates,
            self.alignment,
            self.frequencies,
            self.tree,
            fit.branch_lengths,
            self.maps.labels,
            self.maps.weights,
            method,
        )

    def assert_matches_reference(self, method=reference.compute_logs_by_pruning):
        """Assert that the reported log-likelihood equals that of the reference `method`."""
        fit = self.summarise()
        expected = reference.compute_total_log_likelihood(
            self.compute_reference_log_likelihoods(fit, method), self.maps.weights
        )
        assert fit.log_likelihood == pytest.approx(expected, abs=1e-8, rel=1e-12)


@parametrize_models
@settings(max_examples=4)
@given(seeds, genetic_codes, st.integers(2, 7))
def test_likelihood_equals_pruning_with_expm(model_spec, seed, genetic_code, tip_count):
    LikelihoodCase(model_spec, seed, genetic_code, tip_count, 30).assert_matches_reference()


@pytest.mark.parametrize(
    "model_spec", [("m0",), ("branch_site_b",), ("clade_d",), *MODEL_SPECS[-1:], ("pgbsm", COMPONENTS)]
)
@settings(max_examples=3)
@given(seeds, genetic_codes, st.integers(2, 3))
def test_likelihood_equals_the_sum_over_all_ancestral_states(model_spec, seed, genetic_code, tip_count):
    LikelihoodCase(model_spec, seed, genetic_code, tip_count, 12).assert_matches_reference(
        reference.compute_logs_by_enumeration
    )


def test_many_rows_are_pruned_in_blocks_to_the_same_likelihood():
    LikelihoodCase(("pgbsm",), 1, 1, 9, 500).assert_matches_reference()


def check_gradient(objective, point, directions):
    """Assert that the gradient of `objective` at `point` matches central differences along `directions`."""
    objective.evaluate(point)
    gradient, step = objective.compute_gradient(), 1e-5
    differences = [
        (objective.evaluate(point + step * direction) - objective.evaluate(point - step * direction))
        / (2 * step)
        for direction in directions
    ]
    np.testing.assert_allclose(directions @ gradient, differences, rtol=2e-6, atol=2e-5)


@parametrize_models
@settings(max_examples=3)
@given(seeds, genetic_codes, st.integers(2, 6), st.sampled_from([20, 400]))
def test_gradient_equals_finite_differences(model_spec, seed, genetic_code, tip_count, site_count):
    case = LikelihoodCase(model_spec, seed, genetic_code, tip_count, site_count)
    trait_model = DiscreteTraitModel(case.tree, np.r_[0, 1, case.rng.integers(-1, 3, tip_count - 2)])
    objective = LikelihoodObjective(case.patterns, case.coordinates, case.maps, trait_model)
    check_gradient(objective, case.point, np.eye(len(case.point)))


@parametrize_models
def test_single_precision_is_within_its_stated_error(model_spec):
    case = LikelihoodCase(model_spec, 5, 1, 7, 300)
    double_precision, single_precision = case.objective, case.objective.single_precision
    assert single_precision.evaluate(case.point) == pytest.approx(
        double_precision.evaluate(case.point), rel=SINGLE_PRECISION_ERROR
    )
    np.testing.assert_allclose(
        single_precision.compute_gradient(), double_precision.compute_gradient(), rtol=1e-4, atol=2e-3
    )


@pytest.mark.parametrize(("precision", "tolerance"), [(DOUBLE_PRECISION, 1e-9), (SINGLE_PRECISION, 1e-4)])
@pytest.mark.parametrize("times", [[1e-3, 0.05], [0.01, 0.3, 3.0, 150.0], [40.0, 90.0]])
def test_transitions_and_their_gradient_equal_expm_on_short_and_long_branches(times, precision, tolerance):
    case = LikelihoodCase(("m0",), 1, 1, 4, 200)
    patterns, times = case.patterns, np.array(times)
    rate_matrix = build_rate_matrix(patterns.genetic_code, patterns.mutation_model.build_matrix(3.0), 0.4)
    matrices, matrix_gradients = np.empty((2, len(times), 64, 64), precision.dtype)
    is_entry = rate_matrix != 0
    transitions = ProcessTransitions(list_neighbours(is_entry), matrices, precision)
    transitions.update(rate_matrix[None], np.ones(1), patterns.codon_frequencies, times)
    expected = np.array([expm(time * rate_matrix).T for time in times])
    np.testing.assert_allclose(matrices[:, :61, :61], expected, rtol=tolerance, atol=2e-16)

    matrix_gradients[:] = 0.0
    matrix_gradients[:, :61, :61] = unpadded_gradients = case.rng.random(expected.shape)
    time_gradient, (rate_matrix_gradient,), _ = transitions.compute_gradient(matrix_gradients)
    np.testing.assert_allclose(
        time_gradient,
        (unpadded_gradients * (rate_matrix.T @ expected)).sum(axis=(1, 2)),
        atol=100 * tolerance,
    )
    expected_terms = [
        time * expm_frechet(time * rate_matrix.T, matrix_gradient.T)[1]
        for time, matrix_gradient in zip(times, unpadded_gradients, strict=True)
    ]
    np.testing.assert_allclose(
        rate_matrix_gradient[is_entry], sum(expected_terms)[is_entry], rtol=10 * tolerance
    )


# FMutSel has a reference of its own, in test_fmutsel.py.
@pytest.mark.parametrize(
    "frequency_model", [name for name in CODON_FREQUENCY_MODELS if name not in FMUTSEL_FREQUENCY_MODELS]
)
@settings(max_examples=2)
@given(seeds, genetic_codes)
def test_every_codon_frequency_model_equals_pruning_with_expm(frequency_model, seed, genetic_code):
    """The PG-BSM has every type of class, including the synonymous class on a reduced state space."""
    case = LikelihoodCase(("pgbsm", COMPONENTS), seed, genetic_code, 4, 400, frequency_model=frequency_model)
    case.assert_matches_reference()
    check_gradient(case.objective, case.point, case.rng.normal(size=(1, len(case.point))))


@pytest.mark.parametrize("length_mode", ["estimated", "proportional", "fixed"])
@pytest.mark.parametrize(
    ("name", "fixed_names"),
    [
        ("m0", ["kappa", "omega"]),
        ("m3", ["omega2"]),
        ("m8", ["beta_q"]),
        ("pgbsm_null", ["delta", "pi0"]),
        ("branch", ["omega_label_2"]),
        ("clade_c", ["p0"]),
    ],
)
def test_fixed_parameters_are_reported_unchanged_and_free_ones_have_correct_gradients(
    name, fixed_names, length_mode
):
    case = LikelihoodCase((name,), 2, 1, 5, 30, fixed_names=fixed_names, length_mode=length_mode)
    case.assert_matches_reference()
    fit = case.summarise()
    assert [fit.estimates[parameter_name] for parameter_name in fixed_names] == [
        case.values[parameter_name] for parameter_name in fixed_names
    ]
    if length_mode != "estimated":
        factor = 1 if length_mode == "fixed" else fit.branch_lengths[0] / case.tree.branch_lengths[0]
        np.testing.assert_allclose(fit.branch_lengths, factor * case.tree.branch_lengths)
    check_gradient(case.objective, case.point, np.eye(len(case.point)))


@pytest.mark.parametrize("name", ["m0", "pgbsm", "branch_site_a"])
def test_site_gradients_equal_finite_differences(name):
    case = LikelihoodCase((name,), 4, 1, 7, 400)
    likelihood = MixtureLikelihood(
        case.patterns, case.mixture, WeightedMaps(case.maps.labels[:1], np.ones(1))
    )
    values, times = case.coordinates.decode_parameters(case.point), case.tree.branch_lengths

    def compute_site_log_likelihoods(times):
        likelihood.evaluate(values, times)
        return likelihood.site_log_likelihoods[0]

    expected = [
        (compute_site_log_likelihoods(times + step) - compute_site_log_likelihoods(times - step)) / 2e-5
        for step in 1e-5 * np.eye(len(times))
    ]
    compute_site_log_likelihoods(times)
    np.testing.assert_allclose(likelihood.compute_site_gradients(), expected, atol=1e-5, rtol=1e-5)


def test_posteriors_of_classes_and_maps_follow_bayes_rule():
    case = LikelihoodCase(
        (
            "pgbsm",
            COMPONENTS,
        ),
        2,
        2,
        6,
        25,
    )
    class_log_likelihoods = case.compute_reference_log_likelihoods(case.summarise())
    site_log_likelihoods = np.logaddexp.reduce(class_log_likelihoods, axis=1)
    map_posterior = case.maps.weights * np.exp(
        site_log_likelihoods.sum(axis=1)
        - reference.compute_total_log_likelihood(class_log_likelihoods, case.maps.weights)
    )
    expected = np.tensordot(
        map_posterior, np.exp(class_log_likelihoods - site_log_likelihoods[:, None]), axes=1
    )[[0, 4, 1, 2, 3]]
    likelihood = MixtureLikelihood(case.patterns, case.mixture, case.maps, is_differentiable=False)
    likelihood.evaluate(
        case.coordinates.decode_parameters(case.point), case.coordinates.decode_times(case.point)
    )
    np.testing.assert_allclose(likelihood.map_posterior, map_posterior, atol=1e-9)
    np.testing.assert_allclose(
        likelihood.compute_class_posteriors()[:, case.patterns.site_pattern_indices], expected, atol=1e-9
    )


@pytest.mark.parametrize("shape", ["ladder", "star"])
def test_two_thousand_tips_do_not_underflow(shape):
    tip_count = 2000
    if shape == "star":
        parent_indices = np.r_[[tip_count] * tip_count, -1]
    else:
        parent_indices = np.r_[
            tip_count, tip_count : 2 * tip_count - 1, tip_count + 1 : 2 * tip_count - 1, -1
        ]
    names, branch_count = tuple(map(str, range(tip_count))), len(parent_indices) - 1
    case = LikelihoodCase(
        ("m3",),
        0,
        1,
        tip_count,
        4,
        Tree(names, parent_indices, np.full(branch_count, 0.3), ("",) * branch_count),
    )
    assert case.objective.evaluate(case.point) / 4 < np.log(1e-308)
    case.assert_matches_reference()
    check_gradient(case.objective, case.point, case.rng.normal(size=(1, len(case.point))))
    case.objective.evaluate(case.point)
    likelihood = case.objective.likelihood
    np.testing.assert_allclose(
        likelihood.compute_site_gradients() @ case.patterns.counts,
        likelihood.compute_gradient()[1],
        atol=1e-7,
    )


@pytest.mark.parametrize("name", ["pgbsm", "branch_site_a"])
def test_scaled_classes_give_one_substitution_per_unit_length(name):
    case = LikelihoodCase((name,), 3, 1, 7, 10)
    tree, values = case.tree, case.coordinates.decode_parameters(case.point)
    foreground_mask = case.maps.labels[0]
    assert foreground_mask.any()
    rates = np.zeros(tree.branch_count)
    for scaled_class in build_scaled_classes(
        case.mixture, values, mutation=case.patterns.mutation_model, tree=tree, labels=foreground_mask
    ):
        codon_indices = np.arange(len(scaled_class.root_frequencies)) % 61
        flux = [
            scaled_class.root_frequencies @ (matrix * (codon_indices[:, None] != codon_indices)).sum(axis=1)
            for (matrix,) in scaled_class.rate_matrices
        ]
        rates += scaled_class.weight * np.array(flux)[scaled_class.branch_process_indices]
    assert np.average(rates, weights=tree.branch_lengths) == pytest.approx(1)
    assert (np.ptp(rates) < 1e-12) == (name == "branch_site_a")


def compute_expm_log_likelihoods(case, rate_matrices, root_frequencies):
    """Return the reference site log-likelihoods of `case`, given one of `rate_matrices` for each branch."""
    matrices = [
        expm(rate_matrix * length)
        for rate_matrix, length in zip(rate_matrices, case.tree.branch_lengths, strict=True)
    ]
    tip_partials = reference.ReferenceCodonModel(
        case.alignment.genetic_code, np.ones((3, 4)), 1.0
    ).compute_tip_partials(case.alignment)
    return reference.compute_logs_by_pruning(case.tree, tip_partials, matrices, root_frequencies)


@settings(max_examples=6)
@given(seeds, genetic_codes)
def test_synonymous_class_matches_the_reference_for_any_mutation_model(seed, genetic_code):
    """Rates in proportion to the new codon's frequency differ between families of the same shape."""
    case = LikelihoodCase(("m0",), seed, genetic_code, 5, 30)
    code = case.patterns.genetic_code
    codon_frequencies = case.rng.dirichlet(np.full(len(code.codons), 3.0))
    mutation = MutationModel(code, codon_frequencies, codon_frequencies * (code.difference_counts == 1))
    patterns = SitePatterns(case.alignment, case.tree, mutation)
    synonymous_likelihood = MixtureLikelihood(
        patterns, SiteMixture((KAPPA,), lambda _: [SiteClass("zero", 1.0, 0.0)])
    )
    log_likelihoods = synonymous_likelihood.compute_class_log_likelihoods(
        {"kappa": 2.5}, case.tree.branch_lengths
    )[0][0, patterns.site_pattern_indices]
    rates = mutation.build_matrix(2.5) * code.is_synonymous
    expected = compute_expm_log_likelihoods(
        case, [rates - np.diag(rates.sum(axis=1))] * case.tree.branch_count, codon_frequencies
    )
    assert np.isfinite(log_likelihoods).any()
    np.testing.assert_allclose(np.exp(log_likelihoods), np.exp(expected), rtol=1e-8, atol=1e-15)
