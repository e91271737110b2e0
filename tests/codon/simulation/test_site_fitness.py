"""Site-fitness estimation, checked against a reference likelihood and finite differences."""

import numpy as np
import pytest
from scipy.special import log_softmax

from evobatch.codon.genetic_code import get_genetic_code
from evobatch.codon.site_fitness.estimation import MutationParameters, SiteFitnessModel, estimate_site_fitness
from evobatch.codon.site_fitness.kernels import compute_decay_factors
from evobatch.codon.site_fitness.sources import map_codons_to_amino_acids
from evobatch.formats.molecular.newick import parse_newick
from tests.reference import mutation_selection as reference

CODE = get_genetic_code(2)
TREE = parse_newick("((a:0.2,b:0.1):0.4,(c:0.3,d:0.05,e:1):0.1,f:0.6);")
MUTATION = MutationParameters(5.0, 2.0, np.array([0.2, 0.3, 0.4, 0.1]))
BASES = np.array([[4, 1, 2], [4, 1, 1], [8, 1, 2], [15, 15, 15], [2, 1, 4], [4, 2, 12]], np.uint8)
TIP_PARTIALS = CODE.match_codons(BASES).astype(float)


def compute_reference_log_likelihood(fitness):
    """Return the reference log-likelihood of `TIP_PARTIALS` at the scaled `fitness` (amino acid,)."""
    rates = reference.build_rate_matrix(
        MUTATION.compute_rates_and_frequencies(CODE)[0], fitness[map_codons_to_amino_acids(CODE)]
    )
    return reference.compute_site_log_likelihood(TREE, TIP_PARTIALS, rates)


def compute_directional_derivative(function, point, direction):
    """Return the central difference of `function` at `point` along `direction`."""
    return (function(point + 1e-4 * direction) - function(point - 1e-4 * direction)) / 2e-4


@pytest.mark.parametrize("fitness_scale", [0, 2])  # with equal fitnesses, eigenvalues repeat
def test_likelihood_and_gradient_match_the_reference(fitness_scale):
    fitness, *directions = np.random.default_rng(1).normal(size=(4, 20))
    actual = SiteFitnessModel.from_tree(CODE, TREE, MUTATION).compute_gradient(
        TIP_PARTIALS, fitness_scale * fitness
    )
    assert actual.log_likelihood == pytest.approx(
        compute_reference_log_likelihood(fitness_scale * fitness), abs=1e-8
    )
    for direction in directions:
        assert actual.fitness_gradient @ direction == pytest.approx(
            compute_directional_derivative(
                compute_reference_log_likelihood, fitness_scale * fitness, direction
            ),
            abs=1e-5,
        )


def test_the_estimate_maximises_the_penalised_likelihood():
    estimate = estimate_site_fitness(BASES[:, None], 2, TREE, MUTATION, 0.1)
    assert estimate["converged"].all()
    for direction in np.random.default_rng(2).normal(size=(3, 20)):
        derivative = compute_directional_derivative(
            lambda point: compute_reference_log_likelihood(point) + 0.1 * log_softmax(point).sum(),
            estimate["fitness"][0],
            direction,
        )
        assert abs(derivative) < 0.02


def test_decay_factors_equal_the_exponential():
    lengths, eigenvalues = np.geomspace(1e-4, 50, 200), np.append(-np.geomspace(1e-3, 300, 59), 1e-16)
    assert compute_decay_factors(lengths, eigenvalues) == pytest.approx(
        np.exp(np.outer(lengths, eigenvalues)), abs=1e-15, rel=0
    )
