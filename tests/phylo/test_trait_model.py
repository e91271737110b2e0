"""The phenotype model and its change maps, against sums over every history."""

from collections import Counter
from itertools import permutations

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.linalg import expm
from scipy.stats import chisquare

from evobatch.errors import InputError
from evobatch.formats.molecular.newick import parse_newick
from evobatch.phylo.clades import mark_descendants
from evobatch.phylo.labels import encode_branch_labels
from evobatch.phylo.trait.change_maps import ChangeMapDistribution, find_plausible_histories
from evobatch.phylo.trait.history import draw_random_origins, infer_changes_from_labels
from evobatch.phylo.trait.joint_reconstruction import enumerate_top_assignments, reconstruct_joint_states
from evobatch.phylo.trait.model import DiscreteTraitModel
from evobatch.phylo.trait.simulation import TraitSimulator
from tests.reference.codon import compute_map_probabilities
from tests.reference.codon_cases import EIGHT_TIP_TREE, MARKED_BRANCHES, TRAIT_CODES, make_random_tree

seeds = st.integers(0, 2**32)


def make_random_case(seed, tips=5):
    """Return a random trait's map distribution, its maps, their probabilities, P(trait) and the rng."""
    rng = np.random.default_rng(seed)
    tree, trait, rate = (
        make_random_tree(tips, rng),
        np.r_[3, 7, rng.choice([-1, 3, 5, 7], tips - 2)],
        rng.uniform(0.05, 2),
    )
    joint = compute_map_probabilities(tree, trait, rate, tree.branch_lengths)
    total = sum(joint.values())
    maps = ChangeMapDistribution(DiscreteTraitModel(tree, trait), rate, tree.branch_lengths)
    return maps, np.array(list(joint)), np.array(list(joint.values())) / total, total, rng


@settings(max_examples=20)
@given(seeds, st.integers(2, 5))
def test_probabilities_equal_the_sum_over_histories(seed, tips):
    maps, changes, exact, total, _ = make_random_case(seed, tips)
    assert maps.log_likelihood == pytest.approx(np.log(total), abs=1e-10)
    np.testing.assert_allclose(np.exp(maps.compute_log_probabilities(changes)), exact, atol=1e-12)
    np.testing.assert_allclose(maps.change_probabilities, exact @ changes, atol=1e-12)


@settings(max_examples=20)
@given(seeds, st.sampled_from([1e-3, 0.02, 0.9]))
def test_every_probable_map_is_found_in_order(seed, threshold):
    maps, _, exact, _, _ = make_random_case(seed)
    found, probabilities = maps.enumerate_probable_maps(threshold)
    np.testing.assert_allclose(probabilities, np.sort(exact)[::-1][: max(1, (exact >= threshold).sum())])
    np.testing.assert_allclose(np.exp(maps.compute_log_probabilities(found)), probabilities)


@given(seeds)
def test_gradient_and_best_rate(seed):
    rng = np.random.default_rng(seed)
    tree = make_random_tree(12, rng)
    phenotype = DiscreteTraitModel(tree, np.r_[0, 1, rng.integers(-1, 3, 10)])

    def compute_log_likelihood(rate, lengths=tree.branch_lengths):
        return phenotype.evaluate_with_gradient(rate, lengths)[0]

    steps = 1e-6 * np.eye(tree.branch_count)
    expected = [
        (
            compute_log_likelihood(0.4, tree.branch_lengths + step)
            - compute_log_likelihood(0.4, tree.branch_lengths - step)
        )
        / 2e-6
        for step in steps
    ]
    np.testing.assert_allclose(
        phenotype.evaluate_with_gradient(0.4, tree.branch_lengths)[1], expected, atol=1e-6
    )
    grid = np.geomspace(*phenotype.compute_rate_bounds(tree.branch_lengths), 100)
    assert (
        compute_log_likelihood(phenotype.estimate_rate(tree.branch_lengths))
        >= max(map(compute_log_likelihood, grid)) - 1e-9
    )


@given(st.integers(0, 2**32), st.integers(2, 5), st.integers(1, 12))
def test_the_leading_assignments_are_those_that_enumeration_ranks_first(seed, tips, max_assignments):
    rng = np.random.default_rng(seed)
    tree = make_random_tree(tips, rng)
    phenotype = DiscreteTraitModel(tree, np.r_[0, 1, rng.integers(-1, 3, tips - 2)])
    shares, count = phenotype.frequencies, len(phenotype.distinct_states)
    rates = 0.4 * (np.tile(shares, (count, 1)) - np.eye(count)) / (1 - shares @ shares)
    assignments = np.indices([count] * len(tree.parent_indices)).reshape(len(tree.parent_indices), -1)
    probabilities = shares[assignments[-1]] * np.prod(
        [phenotype.tip_partials[tip, assignments[tip]] for tip in range(tips)], axis=0
    )
    for branch, length in enumerate(tree.branch_lengths):
        probabilities *= expm(rates * length)[assignments[tree.parent_indices[branch]], assignments[branch]]
    top_assignments = enumerate_top_assignments(
        phenotype, 0.4, tree.branch_lengths, max_odds=20, max_assignments=max_assignments
    )
    top_probabilities = probabilities[
        np.ravel_multi_index(top_assignments.T, [count] * len(tree.parent_indices))
    ]
    ranked = np.sort(np.append(probabilities, [0] * max_assignments))[::-1]
    expected = ranked[ranked > max(ranked[0] / 20, ranked[max_assignments] * (1 + 1e-6))]
    np.testing.assert_allclose(top_probabilities, expected if len(expected) else ranked[:1])
    best = reconstruct_joint_states(phenotype, 0.4, tree.branch_lengths)
    assert probabilities[np.ravel_multi_index(best, [count] * len(best))] == pytest.approx(ranked[0])
    changes = (assignments[:-1] != assignments[tree.parent_indices[:-1]]).sum(axis=0)
    assert phenotype.parsimony_score == changes[probabilities > 0].min()


def test_a_trait_with_no_signal_keeps_to_histories_with_few_changes():
    rng = np.random.default_rng(4)
    tree = make_random_tree(80, rng, allow_polytomies=False)
    phenotype = DiscreteTraitModel(tree, rng.permutation(np.arange(80) < 14).astype(int))
    assert phenotype.estimate_rate(tree.branch_lengths) > 2 * phenotype.estimate_history_rate(
        tree.branch_lengths
    )
    histories = find_plausible_histories(phenotype, tree.branch_lengths, 128)
    assert histories.weights.sum() == pytest.approx(1)
    assert histories.change_maps.sum(axis=1).max() <= 1.5 * phenotype.parsimony_score


@pytest.mark.parametrize(
    "painted", ["(((a,b),(c,d)#1),((e,f),(g,h)));", "(((a,b),(c#1,d#1)#1),((e,f),(g,h)));"]
)
def test_labels_give_a_history_as_changes_or_as_states(painted):
    tree = parse_newick(painted)
    np.testing.assert_array_equal(
        infer_changes_from_labels(DiscreteTraitModel(tree, TRAIT_CODES), encode_branch_labels(tree)),
        MARKED_BRANCHES,
    )
    with pytest.raises(InputError, match="cannot give its states"):
        infer_changes_from_labels(
            DiscreteTraitModel(tree, np.roll(TRAIT_CODES, 2)), encode_branch_labels(tree)
        )


def test_random_origins_are_independent():
    tree = make_random_tree(40, rng := np.random.default_rng(1))
    trait = mark_descendants(tree, draw_random_origins(tree, 6, rng))[:40].astype(int)
    assert DiscreteTraitModel(tree, trait).parsimony_score == 6
    assert trait.sum() <= 20


def test_a_large_tree_does_not_underflow():
    rng = np.random.default_rng(0)
    tree = make_random_tree(3000, rng)
    phenotype = DiscreteTraitModel(tree, np.arange(3000) % 3)
    # At a very high rate the tips are independent.
    assert phenotype.evaluate_with_gradient(1e4, tree.branch_lengths)[0] == pytest.approx(-3000 * np.log(3))


@pytest.mark.parametrize("seed", range(4))
def test_simulated_traits_follow_the_model_given_their_counts(seed):
    rng = np.random.default_rng(seed)
    tree, trait = make_random_tree(8, rng), np.array([0, 0, 0, 1, 1, 1, 1, -1])
    drawn = Counter(
        map(
            tuple,
            TraitSimulator(DiscreteTraitModel(tree, trait), 0.3, tree.branch_lengths).draw_traits(
                20_000, rng
            ),
        )
    )
    possible_traits = [(*states, -1) for states in set(permutations(trait[:-1]))]
    assert set(drawn) <= set(possible_traits)
    probabilities = np.exp(
        [
            DiscreteTraitModel(tree, np.array(states)).evaluate_with_gradient(0.3, tree.branch_lengths)[0]
            for states in possible_traits
        ]
    )
    assert (
        chisquare(
            [drawn[states] for states in possible_traits], 20_000 * probabilities / probabilities.sum()
        ).pvalue
        > 0.001
    )


@pytest.mark.parametrize(("tips", "states", "rate"), [(40, 20, 0.3), (60, 3, 0.05), (1500, 2, 1e-3)])
def test_any_number_of_states_keep_their_counts(tips, states, rate):
    rng = np.random.default_rng(3)
    tree, trait = make_random_tree(tips, rng), np.arange(tips) % states
    drawn = TraitSimulator(DiscreteTraitModel(tree, trait), rate, tree.branch_lengths).draw_traits(20, rng)
    assert (np.sort(drawn) == np.sort(trait)).all()
    assert len(np.unique(drawn, axis=0)) > 10


@pytest.mark.parametrize(
    ("trait", "message"),
    [([1] * 7 + [-1], "only one state"), ([-1] * 8, "no known state"), ([0, 1], "8 tips")],
)
def test_unusable_traits_are_refused(trait, message):
    with pytest.raises(InputError, match=message):
        DiscreteTraitModel(EIGHT_TIP_TREE, np.array(trait))
