from itertools import permutations

import numpy as np
import pytest

from benchmarks.common import load_walk_model
from evobatch.fgm.orders import posterior
from evobatch.fgm.orders.posterior import compute_posterior
from evobatch.fgm.simulation.replicates import simulate_walks

pytestmark = pytest.mark.slow  # the kernels take several seconds to compile
ORDERS = list(permutations(range(3)))
VECTORS = np.array([[-0.9, 0.3], [-0.25, -0.2], [-0.5, -0.15]])


def load_model(*overrides):
    return load_walk_model("fgm2d", "walk.mutations=3", *overrides)


def test_rare_mutations_divide_each_step_by_the_rate_of_all_successes():
    model, criteria = load_model("population.ploidy=1", "mutation.rate=2e-8", "generations=10000000")
    generator = np.random.default_rng(0)
    competitors = generator.exponential(0.5, 200_000) * np.exp(2j * np.pi * generator.random(200_000))

    def compute_fixation_probability(phenotype, mutations):
        growth, probability = np.exp((abs(phenotype) ** 2 - abs(phenotype + mutations) ** 2) / 2), 1.0
        for _ in range(100):
            probability = -np.expm1(-growth * probability)
        return probability * (growth > 1)

    def compute_weight(order):
        steps = (VECTORS @ [1, 1j])[list(order)]
        return np.prod(
            [
                compute_fixation_probability(phenotype, step)
                / compute_fixation_probability(phenotype, competitors[:20_000]).mean()
                for phenotype, step in zip(2 + steps.cumsum() - steps, steps, strict=True)
            ]
        )

    expected = np.array([compute_weight(order) for order in ORDERS]) ** posterior.TEMPERING_EXPONENT
    estimates = [compute_posterior(model, criteria, 0, replicate, VECTORS) for replicate in range(12)]
    np.testing.assert_allclose(np.mean(estimates, axis=0), expected / expected.sum(), rtol=0.06)


@pytest.mark.parametrize(
    "overrides",
    ["population.ploidy=1", "dominance=0.5", "dominance=0 population.size=200 mutation.rate=2e-4"],
)
def test_claimed_probability_is_the_observed_rate(overrides):
    model, criteria = load_model("generations=2000", *overrides.split())
    walks = simulate_walks(model, criteria, 5, range(600), 2000)["mutation_vector"][:200]
    probabilities = np.array([compute_posterior(model, criteria, 0, *walk) for walk in enumerate(walks)])
    claimed, is_true = probabilities.max(axis=1), probabilities.argmax(axis=1) == 0
    assert abs(is_true.mean() - claimed.mean()) < 3 * is_true.std() / len(walks) ** 0.5
    assert np.log(probabilities[:, 0]).mean() > np.log(1 / len(ORDERS)) + 0.05


@pytest.mark.parametrize("order", ORDERS[1:4])
def test_the_order_of_the_input_carries_no_information(order):
    model, criteria = load_model()
    original = compute_posterior(model, criteria, 0, 0, VECTORS)
    permuted = compute_posterior(model, criteria, 0, 0, VECTORS[list(order)])
    expected = [original[ORDERS.index(tuple(order[index] for index in other))] for other in ORDERS]
    np.testing.assert_allclose(permuted, expected, rtol=1e-9)


def test_a_full_genealogy_is_enlarged_without_changing_the_result(monkeypatch):
    expected = compute_posterior(*load_model(), 0, 0, VECTORS)
    monkeypatch.setattr(posterior, "INITIAL_GENEALOGY_ROWS", 5)
    np.testing.assert_array_equal(compute_posterior(*load_model(), 0, 0, VECTORS), expected)
