from itertools import product

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from evobatch.landscapes.direct_paths import HaploidPathModel
from evobatch.landscapes.hypercube import count_increasing_orders
from evobatch.landscapes.landscape import FitnessMeasurements
from evobatch.landscapes.landscape_analysis import LandscapeProblem, analyse_landscape
from tests.reference import landscape_statistics as reference


def draw_landscape(allele_counts, seed, measured_fraction, decimals):
    """Return noisy additive fitness by tuple of alleles, sorted as `read_landscape_table` sorts it.

    About `measured_fraction` of the genotypes are present. Rounding to few `decimals` makes ties.
    """
    generator = np.random.default_rng(seed)
    genotypes = [alleles[::-1] for alleles in product(*map(range, allele_counts[::-1]))]
    return {
        alleles: round(1 + 0.2 * np.count_nonzero(alleles) + generator.random(), decimals)
        for index, alleles in enumerate(genotypes)
        if index < 2 or generator.random() < measured_fraction
    }


def compute_graph_statistics(fitness, target, rule):
    """Return the graph statistics of `analyse_landscape` for the dict `fitness`, `target` and `rule`."""
    measurements = FitnessMeasurements(np.array(list(fitness.values()))[:, None], None, "linear")
    codes, entries = np.array(list(fitness), np.uint16), np.arange(len(fitness))
    model = HaploidPathModel(rule, 20, False, 7)
    return analyse_landscape(
        LandscapeProblem(model, measurements, entries, codes, np.array(target), None, entries[:0])
    )[1]


LANDSCAPES = st.builds(
    draw_landscape,
    st.sampled_from([(5,), (2, 2), (4, 3), (2, 2, 2, 2), (3, 2, 3), (2, 4, 2)]),
    st.integers(0, 10**6),
    st.sampled_from([0.5, 0.85, 1]),
    st.sampled_from([1, 9]),
)


@given(LANDSCAPES, st.sampled_from(["equal", "greedy", "proportional", "kimura"]), st.integers(1, 99))
def test_path_and_end_probabilities_match_walk_enumeration(fitness, rule, target_selector):
    genotypes = list(fitness)
    ancestor, target = (
        genotypes[0],
        sorted(genotypes[1:], key=fitness.get)[-1 - target_selector % 2 % (len(fitness) - 1)],
    )
    actual = compute_graph_statistics(fitness, target, rule)
    end_probabilities_by_start = [
        reference.compute_end_probabilities(fitness, start, rule) for start in genotypes
    ]
    assert actual["end_probability"] == pytest.approx(
        [end_probabilities_by_start[0][end] for end in genotypes]
    )
    assert actual["end_probability_anywhere"] == pytest.approx(
        [
            np.mean([end_probabilities[end] for end_probabilities in end_probabilities_by_start])
            for end in genotypes
        ]
    )

    target_paths = {
        path: probability
        for path, probability in reference.enumerate_uphill_paths(fitness, ancestor, rule)
        if path[-1] == target
    }
    distance = len(reference.find_differing_loci(ancestor, target))
    indirect_paths = {
        path: probability for path, probability in target_paths.items() if len(path) > distance + 1
    }
    assert actual["indirect_paths"] == len(indirect_paths)
    assert actual["target_probability"] == pytest.approx(sum(target_paths.values()))
    assert actual["indirect_probability"] == pytest.approx(sum(indirect_paths.values()))
    np.testing.assert_equal(actual["fewest_steps"], min(map(len, target_paths), default=np.nan) - 1)
    listed_paths = [
        tuple(genotypes[index] for index in row[row >= 0]) for row in actual.get("detour_genotype", ())
    ]
    top_probabilities = sorted(indirect_paths.values(), reverse=True)[:7]
    assert len(set(listed_paths)) == len(top_probabilities)
    assert [indirect_paths[path] for path in listed_paths] == pytest.approx(top_probabilities)
    assert list(actual.get("detour_probability", ())) == pytest.approx(top_probabilities)


@given(LANDSCAPES)
def test_peaks_basins_and_epistasis_match_the_reference(fitness):
    genotypes = list(fitness)
    actual = compute_graph_statistics(fitness, genotypes[1], "equal")
    assert actual["is_peak"].tolist() == [reference.is_strict_peak(fitness, alleles) for alleles in genotypes]
    assert actual["is_local_maximum"].tolist() == [
        not reference.compute_step_probabilities(fitness, alleles, "equal") for alleles in genotypes
    ]
    assert actual["measured_neighbours"].tolist() == [
        sum(len(reference.find_differing_loci(alleles, neighbour)) == 1 for neighbour in genotypes)
        for alleles in genotypes
    ]
    reachable_by_start = [
        {path[-1] for path, _ in reference.enumerate_uphill_paths(fitness, start, "equal")}
        for start in genotypes
    ]
    for index, genotype in enumerate(genotypes):
        assert (
            reference.compute_end_probabilities(fitness, genotype, "greedy")[
                genotypes[actual["basin"][index]]
            ]
            > 0
        )
        assert actual["basin_size"][index] == (actual["basin"] == index).sum()
        if actual["is_local_maximum"][index]:
            assert actual["accessible_basin_size"][index] == sum(
                genotype in reachable for reachable in reachable_by_start
            )
    expected = reference.compute_epistasis_statistics(fitness, genotypes[0])
    assert {name: actual[name] for name in expected} == pytest.approx(expected, abs=1e-9)


def test_accessible_basins_of_more_than_64_peaks():
    fitness = {
        alleles[::-1]: sum(alleles) % 2 + 0.001 * sum(alleles) for alleles in product((0, 1), repeat=8)
    }
    actual = compute_graph_statistics(fitness, (1,) * 8, "equal")
    assert actual["accessible_basin_size"][actual["is_peak"]].tolist() == [9] * 128


@given(st.integers(2, 5), st.integers(0, 10**6), st.sampled_from([0.3, 0.6, 0.9]))
def test_undecided_order_count_matches_enumeration(locus_count, seed, measured_fraction):
    fitness = draw_landscape((2,) * locus_count, seed, measured_fraction, 1)
    scores = np.full(1 << locus_count, np.nan)
    scores[np.array(list(fitness)) @ (1 << np.arange(locus_count))] = list(fitness.values())
    possible_count, is_exact = count_increasing_orders(scores, 10**8)
    certain_count, _ = count_increasing_orders(np.nan_to_num(scores, nan=-np.inf), 10**8)
    assert is_exact
    assert possible_count - certain_count == reference.count_undecided_orders(
        fitness, (0,) * locus_count, (1,) * locus_count
    )
    upper_bound, is_exact = count_increasing_orders(scores, 2 * locus_count)
    assert upper_bound == possible_count if is_exact else upper_bound >= possible_count
