import math

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.stats import binom

from evobatch.fgm.orders import sswm
from evobatch.fgm.orders.probabilities import compute_path_divergence, enumerate_orders
from evobatch.landscapes.direct_paths import HaploidPathModel, analyse_direct_paths
from evobatch.landscapes.hypercube import compute_order_probabilities
from evobatch.landscapes.landscape import HypercubeLandscape
from tests.reference import haploid_orders as reference


def build_landscape(values, standard_errors=None):
    """Return the complete haploid landscape with the fitness `values`, indexed by bit mask."""
    values = np.asarray(values, float).reshape(len(values), -1)
    alleles = np.arange(len(values))
    return HypercubeLandscape(
        values, standard_errors, "linear", len(values).bit_length() - 1, alleles, alleles, is_phased=False
    )


def draw_rough_mount_fuji(locus_count, seed, roughness):
    """Return additive fitness plus uniform noise of width `roughness`, by bit mask, rounded to make ties."""
    noise = np.random.default_rng(seed).random(1 << locus_count)
    return np.round(1 + 0.1 * np.bitwise_count(np.arange(1 << locus_count)) + roughness * noise, 2)


@given(
    st.integers(1, 5),
    st.integers(0, 10**6),
    st.sampled_from([0.05, 0.25, 2]),
    st.sampled_from(["equal", "greedy", "proportional", "kimura"]),
    st.booleans(),
)
def test_dynamic_programming_matches_order_enumeration(locus_count, seed, roughness, rule, reversions):
    fitness = draw_rough_mount_fuji(locus_count, seed, roughness)
    probability_by_order = reference.compute_unconditioned_probabilities(fitness, rule, 20, reversions)
    arrival_probability = sum(probability_by_order.values())
    expected = np.array(list(probability_by_order.values())) / (arrival_probability or 1)
    model = HaploidPathModel(rule, 20, reversions, 10)
    actual = analyse_direct_paths(model, build_landscape(fitness))

    assert actual["order_probability"][0] == pytest.approx(expected)
    assert actual["arrival_probability"] == pytest.approx(arrival_probability)
    assert actual["accessible_paths"][0] == np.count_nonzero(expected)
    assert actual["effective_paths"][0] == pytest.approx(
        1 / (expected @ expected) if arrival_probability else 0
    )
    assert actual["path_divergence"][0] == pytest.approx(compute_path_divergence(expected, locus_count))
    edges, step_masks = {}, np.zeros(1 << locus_count, int)
    for order, probability in zip(probability_by_order, expected, strict=True):
        path = [sum(1 << locus for locus in order[:step]) for step in range(locus_count + 1)]
        for edge in zip(path, path[1:] if probability else [], strict=False):
            edges[edge] = edges.get(edge, 0) + probability
            step_masks[edge[0]] |= edge[0] ^ edge[1]
    actual_edges = zip(actual["edge_source"].tolist(), actual["edge_target"].tolist(), strict=True)
    assert dict(zip(actual_edges, actual["edge_probability"][0], strict=True)) == pytest.approx(edges)
    assert actual["accessible_steps"][0].tolist() == step_masks.tolist()


def test_top_orders_match_the_sorted_enumeration():
    fitness, model = draw_rough_mount_fuji(8, 1, 0.2), HaploidPathModel("kimura", 100, False, 50)
    actual = analyse_direct_paths(model, build_landscape(fitness))
    all_probabilities = compute_order_probabilities(
        enumerate_orders(8), np.log(fitness), model.fixation_rule, actual["arrival_probability"]
    )
    assert len(set(map(tuple, actual["orders"].tolist()))) == 50
    assert actual["order_probability"][0] == pytest.approx(np.sort(all_probabilities)[::-1][:50])


def test_twenty_loci_with_every_order_equally_likely():
    actual = analyse_direct_paths(
        HaploidPathModel("equal", 100, False, 5), build_landscape(np.bitwise_count(np.arange(1 << 20)))
    )
    assert actual["accessible_paths"][0] == math.factorial(20)
    assert actual["effective_paths"][0] == pytest.approx(math.factorial(20))
    assert actual["order_probability"][0] * math.factorial(20) == pytest.approx(np.ones(5))


@pytest.mark.parametrize("ratio", [1.0005, 1.01, 1.3, 4.0])
def test_wright_fisher_rule_matches_the_exact_chain(ratio):
    population_size, copies = 300, np.arange(301)
    transition_matrix = binom.pmf(
        copies, population_size, (ratio * copies / (ratio * copies + population_size - copies))[:, None]
    )
    expected = np.linalg.solve(
        np.eye(population_size - 1) - transition_matrix[1:-1, 1:-1], transition_matrix[1:-1, -1]
    )[0]
    rule = sswm.make_fixation_rule("wright_fisher", population_size=population_size)
    assert sswm.compute_step_weight(math.log(ratio), rule) == pytest.approx(expected, rel=0.005)


def test_resampled_means_have_the_variance_of_a_mean():
    replicates = np.array(
        [[1, 2, 6, np.nan], [3, 5, np.nan, np.nan], [4, np.nan, np.nan, np.nan], [0, 1, 1, 6]]
    )
    landscape, generator = build_landscape(replicates), np.random.default_rng(1)
    means = np.array([landscape.resample(generator) for _ in range(3000)])
    assert means.mean(axis=0) == pytest.approx([3, 4, 4, 2], abs=0.1)
    assert means.var(axis=0) == pytest.approx([7 / 3, 1, 0, 22 / 12], rel=0.1)


def test_equal_means_stay_tied():
    means = build_landscape([[0.1, 0.2, 0.3], [0.2, 0.2, 0.2]]).compute_means()
    assert means[0] == means[1]


def test_dominance_weights_each_heterozygous_locus():
    landscape = build_landscape([1.0, 2.0, 3.0, 7.0])
    fitness = landscape.build_diploid_fitness(landscape.compute_means(), 0.25)
    assert fitness[0, 1] == fitness[1, 0] == pytest.approx(1.25)
    assert fitness[2, 3] == pytest.approx(4.0)
    assert fitness[1, 2] == fitness[0, 3] == pytest.approx((9 * 1 + 3 * 2 + 3 * 3 + 7) / 16)
