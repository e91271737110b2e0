import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from benchmarks.common import load_walk_model
from evobatch.fgm.crosses import CROSSES, compute_hybrid_fitness
from tests.reference.crosses import compute_cross_fitness

ANCESTOR = np.array([2.0, 0.0])
# By overrides: the fitness of a phenotype in the last generation.
LANDSCAPES = {
    "population.ploidy=2": lambda z: np.exp(-z @ z / 2),
    "population.ploidy=1": lambda z: np.exp(-z @ z / 2),
    "dominance=0.1 landscape=quadratic landscape.width=2.2": lambda z: max(0, 1 - z @ z / 2.2**2),
    "optimum.speed=1e-4 landscape.trait_widths=[1,2]": lambda z: np.exp(
        -((z[0] - 1) ** 2 + z[1] ** 2 / 4) / 2
    ),
}


@pytest.fixture(scope="module")
def models():
    return {overrides: load_walk_model("fgm2d", *overrides.split())[0] for overrides in LANDSCAPES}


@given(st.sampled_from(list(LANDSCAPES)), st.integers(0, 2), st.integers(0, 2), st.integers(0, 2**32))
def test_crosses_equal_plain_meiosis(models, overrides, first_count, second_count, seed):
    model, generator = models[overrides], np.random.default_rng(seed)
    first, second = (generator.normal(0, 0.6, (count, 2)) for count in (first_count, second_count))
    expected = compute_cross_fitness(
        first, second, ANCESTOR, LANDSCAPES[overrides], model.ploidy, model.dominance
    )
    fitness, errors, _ = compute_hybrid_fitness(model, first, second, 0, 0)
    assert fitness == pytest.approx([expected[cross] for cross in CROSSES], abs=1e-12)
    assert not errors.any()


@pytest.mark.parametrize("ploidy", [1, 2])
@pytest.mark.parametrize(("mutation_count", "tolerance"), [(5, 1e-9), (20, 0.03)])
def test_f2_has_the_segregation_load_of_fishers_model(models, ploidy, mutation_count, tolerance):
    model = models[f"population.ploidy={ploidy}"]._replace(width=1.5)
    vectors = np.random.default_rng(1).normal(0, 0.3, (2, mutation_count, 2))
    vectors -= (ANCESTOR + vectors.sum(axis=1, keepdims=True)) / mutation_count  # both are at the optimum
    log_fitness = compute_hybrid_fitness(model, *vectors, 0, 0)[2]
    load = np.square(vectors).sum() / (8 * ploidy * 1.5**2)
    assert log_fitness[CROSSES.index("f2")] == pytest.approx(-load, rel=tolerance)
    assert log_fitness[:2] == pytest.approx(0, abs=1e-12)


def test_standard_error_of_a_sampled_cross_is_its_spread(models):
    vectors = np.random.default_rng(2).normal(0, 0.3, (2, 6, 2))
    results = [compute_hybrid_fitness(models["population.ploidy=2"], *vectors, 0, pair) for pair in range(60)]
    fitness, errors, _ = np.array(results)[:, :, CROSSES.index("f2")].T
    assert fitness.std(ddof=1) == pytest.approx(errors.mean(), rel=0.3)
