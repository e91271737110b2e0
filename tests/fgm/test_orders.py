from itertools import permutations

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

from evobatch.fgm import comparisons
from evobatch.fgm.model import GeometricModel
from evobatch.fgm.orders.inference import (
    OrderInferenceOptions,
    build_allele_landscape,
    infer_orders,
    simulate_order_counts,
)
from evobatch.fgm.orders.probabilities import (
    compute_diploid_order_probabilities,
    compute_effective_paths,
    compute_order_weights,
    compute_path_divergence,
    enumerate_orders,
    normalise_order_weights,
)
from evobatch.fgm.orders.state_graph import build_state_graph
from evobatch.fgm.orders.trajectories import compute_mean_path_distance, count_trajectories, sample_trajectory
from evobatch.fgm.orders.transitions import (
    OUTCOME_PROBABILITY,
    InvasionParameters,
    allocate_invasion_cache,
    compute_cache_index,
)
from evobatch.fgm.rng import split_key_words
from evobatch.fgm.simulation.replicates import simulate_walks
from evobatch.fgm.simulation.walks import WalkCriteria
from evobatch.numerics.seeds import compute_stream_key
from tests.reference import walks as reference

PUBLISHED_MODEL = GeometricModel(2, 2.0, 0, 1.0, 2.0, 0, 0.5, 1.0, 5e-6, 5000, 2, 10_000)
CRITERIA = WalkCriteria(5, 0.05, 0.01, 50)
KEY = compute_stream_key(0)


def make_invasion_parameters(log_fitness):
    """Return parameters for calculated invasions among 5,000 diploids on the landscape `log_fitness`."""
    return InvasionParameters(log_fitness, 1e4, False, None, split_key_words(KEY), 0)


def compute_weights_from_table(rows, force_fixation):
    """Return the weights of both orders of two mutations, with invasion outcomes taken from `rows`.

    `rows` maps (first resident, second resident, invader) to (partner, frequency, probability).
    """
    invasion_cache = allocate_invasion_cache(4)
    for invasion, outcome in rows.items():
        invasion_cache[compute_cache_index(4, *invasion)] = True, *outcome
    return compute_order_weights(
        build_state_graph(make_invasion_parameters(np.zeros((4, 4))), invasion_cache, force_fixation)
    )


def test_table_s1():
    rows = {
        (0, 0, 1): (1, 1.0, 0.3),
        (0, 0, 2): (2, 1.0, 0.5),
        (1, 1, 3): (3, 1.0, 0.6),
        (2, 2, 3): (3, 1.0, 0.2),
    }
    assert compute_weights_from_table(rows, True) == pytest.approx([3 / 8, 5 / 8], rel=1e-14)


def test_table_s2():
    rows = {
        (0, 0, 1): (0, 0.3, 0.2),
        (0, 0, 2): (2, 1.0, 0.35),
        (0, 1, 2): (1, 0.8, 0.14),
        (0, 1, 3): (0, 0.8, 0.6),
        (1, 2, 3): (3, 1.0, 0.4),
        (2, 2, 3): (2, 0.0, 0.0),
    }
    weights = compute_weights_from_table(rows, False)
    assert weights == pytest.approx([1996 / 7645, 784 / 7645], rel=1e-14)
    assert normalise_order_weights(weights) == pytest.approx([499 / 695, 196 / 695], rel=1e-14)
    assert compute_effective_paths(normalise_order_weights(weights)) == pytest.approx(1.680572, abs=1e-6)


@pytest.mark.parametrize("force_fixation", [True, False])
@pytest.mark.parametrize(
    ("model", "mutations"),
    [
        (PUBLISHED_MODEL, 4),
        (PUBLISHED_MODEL._replace(dimensions=25, mutation_mean=5.0), 3),
        (PUBLISHED_MODEL._replace(mutation_mean=1.5), 5),
    ],
)
def test_state_graph_matches_the_unmemoised_recursion(model, mutations, force_fixation):
    walks = simulate_walks(model, WalkCriteria(mutations, 0.05, 0.01, 50), KEY, range(30), 10_000)
    assert len(walks["t5"]) >= 4
    for vectors in walks["mutation_vector"][: 2 if mutations == 5 else 6]:
        phenotypes, log_fitness = build_allele_landscape(model, vectors)
        invasion_cache = allocate_invasion_cache(2**mutations)
        graph = build_state_graph(make_invasion_parameters(log_fitness), invasion_cache, force_fixation)
        reference_trajectories = reference.enumerate_trajectories(
            reference.compute_gaussian_fitness(phenotypes),
            lambda state, mutant, cache=invasion_cache: cache[
                compute_cache_index(2**mutations, min(state), max(state), mutant), OUTCOME_PROBABILITY
            ],
            force_fixation,
        )
        expected = reference.sum_probabilities_by_order(reference_trajectories)
        assert compute_order_weights(graph) == pytest.approx(
            [expected[o] for o in permutations(range(mutations))]
        )

        paths = [
            (order, np.array([sum(f * phenotypes[a] for a, f in s.items()) for s in states]))
            for order, _, states in reference_trajectories
        ]
        trajectory_counts = count_trajectories(graph, phenotypes)
        assert trajectory_counts.counts[0] == len(paths)
        if len(expected) > 1:
            true_path, true_order = sample_trajectory(graph, trajectory_counts, split_key_words(KEY))
            assert any(
                o == tuple(true_order) and p.shape == true_path.shape and np.allclose(p, true_path)
                for o, p in paths
            )
            other_paths = [path for order, path in paths if order != tuple(true_order)]
            distances = [
                np.linalg.norm(path[:, None] - true_path, axis=-1).min(axis=1).max() for path in other_paths
            ]
            assert compute_mean_path_distance(
                graph, trajectory_counts, true_path, true_order
            ) == pytest.approx(np.mean(distances))


@pytest.mark.parametrize(("method", "mutations"), [("fa", 8), ("pa", 7)])
def test_interchangeable_mutations_make_all_orders_equal(method, mutations):
    mutation_counts = np.bitwise_count(np.arange(2**mutations))
    probabilities = compute_diploid_order_probabilities(
        0.05 * (mutation_counts[:, None] + mutation_counts), method=method, population_size=5000
    )
    assert compute_effective_paths(probabilities) == pytest.approx(len(enumerate_orders(mutations)))


@pytest.mark.parametrize("log_fitness", [np.zeros((4, 4)), np.full((4, 4), -np.inf)])
def test_no_viable_order_gives_no_effective_paths(log_fitness):
    assert (
        compute_effective_paths(
            compute_diploid_order_probabilities(log_fitness, method="pa", population_size=100)
        )
        == 0
    )


@given(st.integers(0, 10**6))
def test_path_divergence_is_the_mean_hamming_distance(seed):
    probabilities, orders = np.random.default_rng(seed).dirichlet(np.full(24, 0.3)), enumerate_orders(4)
    hamming = (orders[:, None] != orders).sum(axis=-1)
    assert compute_path_divergence(probabilities, 4) == pytest.approx(probabilities @ hamming @ probabilities)


@pytest.mark.parametrize(("ploidy", "method"), [(2, "pa"), (1, "sswm")])
def test_validation_under_weak_mutation_gives_the_inferred_probabilities(ploidy, method):
    model = PUBLISHED_MODEL._replace(ploidy=ploidy, mutation_rate=2.5e-8, generations=2_000_000)
    walk = {
        "mutation_vector": np.array([[[-0.2, 0.1], [-0.5, -0.1], [-0.1, 0.0]]]),
        "walk_replicate": np.array([0]),
        **{f"state_{name}": np.zeros(1, int) for name in ("replicate", "generation")},
        "state_frequency": np.ones(1),
        "state_phenotype": np.array([[2.0, 0.0]]),
    }
    results = infer_orders(model, OrderInferenceOptions((method,), 0, 0, 5000, CRITERIA), KEY, walk)
    inferred, simulated = results["order_probability"][0]
    assert results["completion_probability"] == pytest.approx(1)
    assert stats.chisquare(5000 * simulated, 5000 * inferred).pvalue > 1e-3


def test_validation_cannot_cross_a_deep_valley():
    vectors = np.array([[-1.0, 9.0], [-1.0, -9.0]])
    assert not simulate_order_counts(
        PUBLISHED_MODEL, OrderInferenceOptions((), 0, 0, 20, CRITERIA), KEY, 0, vectors
    ).any()


def test_simulated_and_calculated_invasions_give_similar_orders():
    walks = simulate_walks(PUBLISHED_MODEL, WalkCriteria(3, 0.05, 0.01, 50), KEY, range(3), 10_000)
    calculated, simulated = (
        infer_orders(
            PUBLISHED_MODEL, OrderInferenceOptions(("fa", "pa"), run_count, 0, 0, CRITERIA), KEY, walks
        )["order_probability"]
        for run_count in (0, 10_000)
    )
    assert 0 < np.abs(calculated - simulated).max() < 0.03


def test_comparisons_agree_with_scipy():
    rng = np.random.default_rng(0)
    x, y = rng.normal(size=300), rng.normal(0.2, size=300)
    regression = stats.linregress(x, x + y)
    assert comparisons.fit_slope(x, x + y) == pytest.approx((regression.slope, regression.stderr, 300))
    sums = comparisons.compute_product_sums(x.reshape(30, 1, 10), (x + y).reshape(30, 1, 10))
    assert comparisons.bootstrap_r_squared(sums, rng)[0] == pytest.approx([regression.rvalue**2])
    assert comparisons.compute_empirical_p_value(2.0, np.array([1.0, 2.0, 3.0, np.nan])) == 3 / 4
