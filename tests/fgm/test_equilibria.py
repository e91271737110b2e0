import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from evobatch.fgm.simulation.equilibria import find_fittest_equilibrium, solve_pair_equilibrium
from tests.reference import walks as reference


@given(st.integers(0, 10**6), st.integers(1, 8), st.sampled_from([0, 2, 25]))
def test_branch_and_bound_matches_exhaustive_search(seed, allele_count, dimensions):
    rng = np.random.default_rng(seed)
    if dimensions:
        fitness = reference.compute_gaussian_fitness(
            rng.normal(size=(allele_count, dimensions)) / np.sqrt(dimensions)
        )
    else:
        fitness = rng.random((allele_count, allele_count))
        fitness += fitness.T
    expected = reference.find_best_stable_subset(fitness)
    assert find_fittest_equilibrium(fitness) == pytest.approx(
        [expected.get(i, 0) for i in range(allele_count)], abs=1e-7
    )


def test_forty_balanced_alleles_need_no_subset_search():
    assert find_fittest_equilibrium(1 - 0.1 * np.eye(40)) == pytest.approx(1 / 40)


def test_neutral_alleles_are_not_balanced():
    assert sorted(find_fittest_equilibrium(np.ones((3, 3)))) == [0, 0, 1]


@pytest.mark.parametrize(
    ("fitness", "expected"),
    [((0.9, 1, 0.7), (0.75, 0.925)), ((1, 0.5, 0.9), (1, 1)), ((0.8, 0.9, 1), (0, 1))],
)
def test_pair_equilibrium(fitness, expected):
    assert solve_pair_equilibrium(*map(float, fitness)) == pytest.approx(expected)
