"""Genetic codes, mutation rates, the optimiser, chi-squared tails and false-discovery control."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.optimize import lsq_linear, rosen, rosen_der

from evobatch.codon.fitting.hessian import build_bordered_hessian
from evobatch.codon.fitting.optimiser import maximise
from evobatch.codon.genetic_code import get_genetic_code
from evobatch.codon.mutation import (
    build_mutation_matrix,
    compute_codon_frequencies,
    estimate_position_frequencies,
)
from evobatch.codon.significance import (
    compute_q_values,
    discover_sites,
    run_likelihood_ratio_test,
    select_by_false_discoveries,
)
from evobatch.errors import InputError
from evobatch.phylo.alignment import CodonAlignment
from tests.reference.codon_cases import POSITION_FREQUENCIES


def test_codes_are_found_by_number_or_name():
    assert get_genetic_code("Vertebrate_mitochondrial") is get_genetic_code("2") is get_genetic_code(2)
    assert get_genetic_code(2).stop_codons == ("TAA", "TAG", "AGA", "AGG")
    assert get_genetic_code("universal").codons[:3] == ("TTT", "TTC", "TTA")
    assert get_genetic_code("standard").amino_acids[:3] == "FFL"


@pytest.mark.parametrize(
    ("key", "message"), [(7, "Unknown"), ("standrad", "mean standard"), (27, "either a stop")]
)
def test_unsupported_codes_raise_input_error(key, message):
    with pytest.raises(InputError, match=message):
        get_genetic_code(key)


def test_multiple_changes_multiply_their_factors_and_stay_reversible():
    code = get_genetic_code(1)
    rates = build_mutation_matrix(code, POSITION_FREQUENCIES, 3.0, alpha=0.1, beta=0.01)
    row = dict(zip(code.codons, rates[0], strict=True))
    assert row["CAT"] == pytest.approx(0.1 * (3 * 0.25) * 0.25)
    assert row["GCC"] == pytest.approx(0.01 * 0.25 * (3 * 0.25) * (3 * 0.35))
    flux = compute_codon_frequencies(code, POSITION_FREQUENCIES)[:, None] * rates
    np.testing.assert_allclose(flux, flux.T)


def test_ambiguous_bases_are_counted_proportionally_and_gaps_ignored():
    # T, T, T, C, A, one Y and one gap: the Y counts as three quarters of a T.
    bases = np.repeat(np.array([1, 1, 1, 2, 4, 3, 15], dtype=np.uint8), 3).reshape(1, 7, 3)
    frequencies = estimate_position_frequencies(CodonAlignment(("a",), bases, np.arange(1, 8), 1))
    np.testing.assert_allclose(frequencies[0], np.array([3.75, 1.25, 1, 0]) / 6, atol=1e-9)


class FunctionProblem:
    """An `OptimizationProblem` that is defined by a function, its gradient and bounds."""

    coupled_count, rounding_noise = 2, 0.0

    def __init__(self, value_function, gradient_function, lower_bounds, upper_bounds):
        self._value_function, self._gradient_function, self.lower_bounds, self.upper_bounds = (
            value_function,
            gradient_function,
            lower_bounds,
            upper_bounds,
        )
        self.max_step = np.ones_like(lower_bounds)
        self.single_precision, self.evaluate_without_gradient = self, value_function

    def evaluate(self, point):
        self.point = point
        return self._value_function(point)

    def compute_gradient(self):
        return self._gradient_function(self.point)

    def evaluate_with_gradient(self, point):
        return self.evaluate(point), self.compute_gradient()

    def estimate_hessian(self, gradient):
        return build_bordered_hessian(np.eye(len(gradient))[:1], np.ones(len(gradient)), 0.1)


@given(st.integers(0, 2**32), st.integers(2, 12), st.booleans())
def test_the_optimiser_solves_bounded_least_squares(seed, size, is_low_rank):
    rng = np.random.default_rng(seed)
    matrix, target, bounds = (
        3 * rng.normal(size=(2 * size, size)),
        9 * rng.normal(size=2 * size),
        np.full(size, 0.7),
    )
    problem = FunctionProblem(
        lambda x: -((matrix @ x - target) ** 2).sum() / 2,
        lambda x: matrix.T @ (target - matrix @ x),
        -bounds,
        bounds,
    )
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("evobatch.codon.fitting.hessian.MAX_DENSE_SIZE", 0 if is_low_rank else size)
        optimum = maximise(problem, rng.normal(size=size))
    assert hasattr(optimum.hessian, "columns") == is_low_rank
    assert optimum.has_converged
    assert optimum.log_likelihood == pytest.approx(
        -lsq_linear(matrix, target, (-bounds, bounds), "bvls").cost, abs=2e-3
    )


def test_biased_single_precision_optimum_is_corrected_in_double_precision():
    bounds = np.full(3, 5.0)
    exact_problem, biased_problem = (
        FunctionProblem(
            lambda x, maximum=maximum: -10 - ((x - maximum) ** 2).sum(),
            lambda x, maximum=maximum: 2 * (maximum - x),
            -bounds,
            bounds,
        )
        for maximum in (1.0, 1.5)
    )
    exact_problem.single_precision = biased_problem
    np.testing.assert_allclose(maximise(exact_problem, np.zeros(3)).point, 1.0, atol=0.01)


def test_a_model_that_adds_no_parameter_never_rejects():
    assert run_likelihood_ratio_test("m0", 1e-9, 0).p_value == 1


def test_the_optimiser_solves_rosenbrock_and_reports_non_convergence():
    bounds, start = np.full(2, 5.0), np.array([-1.2, 1.0])
    optimum = maximise(
        FunctionProblem(lambda x: -100 * rosen(x), lambda x: -100 * rosen_der(x), -bounds, bounds), start
    )
    np.testing.assert_allclose(optimum.point, 1, atol=0.01)
    wrong_gradient_result = maximise(FunctionProblem(lambda x: -rosen(x), rosen_der, -bounds, bounds), start)
    assert optimum.has_converged
    assert not wrong_gradient_result.has_converged
    assert wrong_gradient_result.log_likelihood >= -rosen(start)


def test_likelihood_ratio_statistic_is_twice_the_gain_and_non_negative():
    assert run_likelihood_ratio_test("null", 3.0, 2).p_value == pytest.approx(np.exp(-3.0))
    assert run_likelihood_ratio_test("null", -0.1, 1).p_value == 1


def test_q_values_skip_missing_tests():
    np.testing.assert_allclose(
        compute_q_values(np.array([0.04, np.nan, 0.01, 0.03])), [0.04, np.nan, 0.03, 0.04]
    )
    np.testing.assert_allclose(compute_q_values(np.array([np.nan, 0.2])), [np.nan, 0.2])


@given(st.lists(st.integers(0, 16), min_size=1, max_size=30), st.sampled_from([0, 0.5, 1, 2]))
def test_discoveries_use_the_largest_bound_within_the_budget(sixteenths, budget):
    error_probabilities = np.array(sixteenths) / 16
    bound = max(
        (
            threshold
            for threshold in error_probabilities
            if error_probabilities[error_probabilities <= threshold].sum() <= budget
        ),
        default=-1,
    )
    np.testing.assert_array_equal(
        select_by_false_discoveries(1 - error_probabilities, budget), error_probabilities <= bound
    )
    np.testing.assert_array_equal(
        discover_sites(1 - error_probabilities, budget),
        (error_probabilities <= bound) & (error_probabilities < 0.5),
    )
