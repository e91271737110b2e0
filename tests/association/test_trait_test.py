"""The trait test, checked against a reference implementation, on random maps and on simulated genes."""

from dataclasses import replace
from itertools import islice

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.special import ndtr

from evobatch.association.branch_weights import CHANGED_ROW, DERIVED_ROW
from evobatch.association.empirical_null import compute_relative_p_values
from evobatch.association.fitted_trait import FittedTrait
from evobatch.association.kernels import LANE_COUNT
from evobatch.association.options import HYPOTHESES, TraitTestOptions, resolve_max_simulations
from evobatch.association.saturation import fit_saturated_lengths
from evobatch.association.scoring import AssociationScorer
from evobatch.association.substitution_map import SubstitutionMap
from evobatch.association.trait_test import TraitTester
from evobatch.codon.analysis import GeneAnalyser
from evobatch.codon.models.analysis_plan import AnalysisOptions
from evobatch.codon.traits.substitution_mapping import SubstitutionMapper
from evobatch.errors import InputError
from evobatch.phylo.clades import mark_descendants
from evobatch.phylo.trait.history import draw_random_origins
from evobatch.studies.genes.multiple_testing import adjust_p_values
from evobatch.studies.genes.records import SignificanceResult
from tests.reference import association as reference
from tests.reference.codon import compute_map_probabilities
from tests.reference.codon_cases import NULL_PARAMETERS, make_random_tree, simulate_test_gene

FAST_OPTIONS = TraitTestOptions(max_simulations=1999)
TREE = make_random_tree(36, np.random.default_rng(3))
TREE = replace(TREE, branch_lengths=TREE.branch_lengths / 6)
ORIGINS = draw_random_origins(TREE, 6, np.random.default_rng(2))
TRAIT = mark_descendants(TREE, ORIGINS)[:36].astype(int)
TRYPTOPHAN, ALANINE = (1, 8, 8), (8, 2, 1)


def make_random_substitution_map(tree, site_count, rng):
    """Return a random map on `tree`, with its dense counts and steps of shape (site, amino acid, branch)."""
    is_observable = rng.random((tree.branch_count, site_count)) < rng.choice([0.7, 1.0], site_count)
    is_observable[0] = True
    counts = rng.uniform(0.05, 1, (site_count, 20, tree.branch_count))
    counts *= (
        rng.random(counts.shape) < rng.choice([0, 0.002, 0.2], (site_count, 20, 1), p=[0.6, 0.35, 0.05])
    ) & is_observable.T[:, None]
    steps = counts * rng.choice([1, 1, 2, 3], counts.shape)
    return (
        SubstitutionMap(*np.nonzero(counts), counts[counts > 0], steps[counts > 0], tree, is_observable),
        counts,
        steps,
    )


@settings(max_examples=15)
@given(st.integers(0, 2**32), st.integers(2, 25), st.integers(1, 30))
def test_the_statistics_equal_their_definition(seed, tip_count, site_count):
    rng = np.random.default_rng(seed)
    substitution_map, counts, steps = make_random_substitution_map(
        tree := make_random_tree(tip_count, rng), site_count, rng
    )
    weights = (rng.random((2, tree.branch_count, LANE_COUNT)) ** 3).astype(np.float32)
    scorer, lane = AssociationScorer(substitution_map), rng.integers(LANE_COUNT)
    statistic, mean_ratios, hypothesis_statistics = scorer(weights, list(HYPOTHESES), per_hypothesis=True)
    changed, derived = weights[[CHANGED_ROW, DERIVED_ROW], :, lane].astype(float)
    reference_arguments = [
        (derived, False),
        (1 - derived, False),
        (changed, False),
        (derived, True),
        (changed, True),
    ]
    ratios = [
        reference.compute_site_ratios(
            counts, steps, substitution_map.is_observable.T * tree.branch_lengths, *arguments
        )
        for arguments in reference_arguments
    ]
    np.testing.assert_allclose(
        hypothesis_statistics[:, lane], list(map(reference.compute_gene_log_ratio, ratios)), atol=2e-3
    )
    np.testing.assert_allclose(
        mean_ratios[:, lane], np.mean(ratios, axis=0)[scorer.scored_site_indices], rtol=1e-3
    )
    assert statistic[lane] == pytest.approx(
        reference.compute_gene_log_ratio(np.mean(ratios, axis=0)), abs=2e-3
    )


@pytest.mark.parametrize("saturation", [0.0, 0.5, 2.0])
def test_saturated_lengths_are_recovered_from_counts(saturation):
    rng = np.random.default_rng(1)
    lengths, coverages = rng.uniform(0.02, 1, 30), rng.uniform(0.2, 1, 30)
    expected = lengths / (1 + saturation * lengths / lengths.max())
    counts = rng.poisson(1e6 * expected * coverages).astype(float)
    np.testing.assert_allclose(fit_saturated_lengths(lengths, counts, coverages), expected)
    np.testing.assert_array_equal(fit_saturated_lengths(lengths, 0 * counts, coverages), lengths)


def test_saturation_changes_only_the_hypothesis_of_a_slowdown():
    rng = np.random.default_rng(1)
    # Every branch has the same expected count, which is the strongest saturation.
    substitution_map, counts, steps = make_random_substitution_map(TREE, 40, rng)
    weights = (rng.random((2, TREE.branch_count, LANE_COUNT)) ** 3).astype(np.float32)
    expected, actual = (
        AssociationScorer(substitution_map, corrects_saturation=corrects_saturation)(
            weights, list(HYPOTHESES), per_hypothesis=True
        ).hypothesis_statistics[:, 0]
        for corrects_saturation in (False, True)
    )
    lengths = TREE.branch_lengths / (1 + 3 * TREE.branch_lengths / TREE.branch_lengths.max())
    ratios = reference.compute_site_ratios(
        counts, steps, substitution_map.is_observable.T * lengths, 1.0 - weights[DERIVED_ROW, :, 0], False
    )
    expected[list(HYPOTHESES).index("rcw")] = reference.compute_gene_log_ratio(ratios)
    np.testing.assert_allclose(actual, expected, atol=2e-3)


@pytest.mark.parametrize("hypotheses", [tuple(HYPOTHESES), ("convergent_cw",)])
def test_a_site_converges_only_with_two_changes_in_lineages_with_the_trait(hypotheses):
    # Site 0 changes at two origins. Sites 1 and 2 change at one origin and in a taxon without the trait.
    (first, second), other = np.flatnonzero(ORIGINS)[:2], np.flatnonzero(TRAIT == 0)[0]
    changes = [(0, 7, first), (0, 7, second), (1, 7, other), (1, 7, first), (2, 3, other), (2, 7, first)]
    is_observable, ones = np.ones((TREE.branch_count, 3), dtype=bool), np.ones(len(changes))
    substitution_map = SubstitutionMap(*np.transpose(changes).copy(), ones, ones, TREE, is_observable)
    tester = TraitTester(substitution_map, replace(FAST_OPTIONS, hypotheses=hypotheses))
    indices = tester.run_test(TRAIT, np.random.default_rng(1)).sites.hypothesis_indices
    is_convergent = [index >= 0 and hypotheses[index].startswith("convergent") for index in indices]
    assert is_convergent == [True, False, False]


def test_branch_weights_equal_the_posterior_change_probabilities():
    tree, trait = make_random_tree(5, np.random.default_rng(1)), np.array([0, 1, -1, 2, 0])
    fitted_trait = FittedTrait(tree, trait)
    joint = compute_map_probabilities(tree, trait, fitted_trait.history_rate, fitted_trait.branch_lengths)
    expected = np.average(list(joint), axis=0, weights=list(joint.values()))
    np.testing.assert_allclose(fitted_trait.branch_weights[CHANGED_ROW, :, 0], expected, atol=1e-6)
    np.testing.assert_allclose(
        fitted_trait.branch_weights[DERIVED_ROW, [0, 1, 3, 4], 0], [0, 1, 1, 0], atol=1e-6
    )


def make_mapper(alignment):
    """Return the substitution mapper of `alignment`, under M0 on `TREE`."""
    return SubstitutionMapper(GeneAnalyser(alignment, TREE).get_fit_cache(AnalysisOptions()).m0_fit)


def make_tester(alignment, options=FAST_OPTIONS):
    """Return the trait tester of `alignment` on `TREE`, with these `options`."""
    return TraitTester(make_mapper(alignment).map_substitutions(), options)


@pytest.fixture(scope="module")
def alignment():
    """A gene of 150 codons that is unrelated to the trait."""
    return simulate_test_gene(150, 1, TREE, ORIGINS).alignment


def replace_codons(alignment, *edits):
    """Return a copy of `alignment` with `edits` applied, each a pair of an array index and codons."""
    bases = alignment.base_sets.copy()
    for index, codons in edits:
        bases[index] = codons
    return replace(alignment, base_sets=bases)


@pytest.fixture(scope="module")
def convergent_mapper(alignment):
    """The mapper of a gene in which sites 10, 50 and 90 change from alanine to serine with the trait."""
    sites = np.s_[10:100:40]
    return make_mapper(
        replace_codons(alignment, (np.s_[:, sites], ALANINE), ((TRAIT == 1, sites), (1, 2, 1)))
    )


@pytest.fixture(scope="module")
def convergent_tester(convergent_mapper):
    """The trait tester of the gene of `convergent_mapper`."""
    return TraitTester(convergent_mapper.map_substitutions(), FAST_OPTIONS)


def test_convergence_is_detected_with_its_sites_and_substitutions(convergent_tester, convergent_mapper):
    result = convergent_tester.run_test(TRAIT, np.random.default_rng(1))
    assert (result.p_value, result.origin_count, result.simulation_count) == (1 / 2000, 6, 1999)
    assert result.strongest_hypothesis.startswith("convergent")
    assert sorted(np.argsort(-result.sites.score)[:3]) == [10, 50, 90]
    assert result.sites.is_discovered[[10, 50, 90]].all() and result.sites.is_discovered.sum() <= 4
    assert result.leave_one_out_p_value < 0.01
    np.testing.assert_array_equal(np.isfinite(result.origin_contributions), ORIGINS)
    assert np.nansum(result.origin_contributions) == pytest.approx(1)
    table = convergent_mapper.list_substitutions(np.flatnonzero(result.sites.is_discovered))
    assert set(
        np.char.add(table.ancestral_amino_acids, table.derived_amino_acids)[table.site_indices == 10]
    ) == {"AS"}
    assert table.branch_indices[table.site_indices == 10].tolist() == np.flatnonzero(ORIGINS).tolist()


def test_unrelated_traits_have_the_nominal_error_rate_in_a_convergent_gene(convergent_tester, monkeypatch):
    monkeypatch.setattr("evobatch.association.null_distribution.MIN_SIMULATIONS", 199)
    rng, results = np.random.default_rng(2), []
    for _ in range(100):
        trait = np.maximum(
            *(state * mark_descendants(TREE, draw_random_origins(TREE, 3, rng))[:36] for state in (1, 2))
        )
        results.append(convergent_tester.run_test(np.where(rng.random(36) < 0.1, -1, trait), rng))
    p_values = np.array([result.rank_p_value for result in results])
    assert all(result.p_value >= result.rank_p_value for result in results)
    assert (p_values <= 0.05).mean() <= 0.1
    assert 0.3 < (p_values <= 0.5).mean() < 0.65  # ties make it conservative
    assert np.mean([result.sites.p_value <= 0.05 for result in results]) <= 0.05
    assert all(result.null_histogram.sum() == result.simulation_count for result in results)


def test_simulation_stops_after_the_requested_exceedance_count(alignment):
    result = make_tester(alignment, TraitTestOptions(stop_after=2500)).run_test(
        TRAIT, np.random.default_rng(1)
    )
    assert 2500 < result.simulation_count < 49_999
    assert result.rank_p_value == 2500 / result.simulation_count


def test_sites_that_stop_changing_make_rcw_the_strongest_hypothesis():
    has_trait = mark_descendants(TREE, ORIGINS)[: TREE.branch_count]
    tree = replace(TREE, branch_lengths=np.where(has_trait, 1e-6, TREE.branch_lengths))
    constrained = simulate_test_gene(
        150, 1, tree, ORIGINS, values=NULL_PARAMETERS | {"omega1": 0.5, "pi0": 0.1}
    ).alignment
    bases = np.concatenate(
        [
            simulate_test_gene(
                150, 2, TREE, ORIGINS, values=NULL_PARAMETERS | {"pi0": 0.95}
            ).alignment.base_sets,
            constrained.base_sets[:, :60],
        ],
        axis=1,
    )
    combined = replace(constrained, base_sets=bases, site_numbers=np.arange(1, 211))
    result = make_tester(combined).run_test(TRAIT, np.random.default_rng(1))
    assert result.omega_ratio < 0.5
    assert (
        result.strongest_hypothesis
        == min(result.hypothesis_p_values, key=result.hypothesis_p_values.get)
        == "rcw"
    )


def test_one_origin_never_rejects(alignment):
    trait = (np.arange(36) == 7).astype(int)
    result = make_tester(replace_codons(alignment, (np.s_[7, ::12], TRYPTOPHAN))).run_test(
        trait, np.random.default_rng(1)
    )
    assert result.p_value == 1
    assert not result.sites.is_discovered.any()


def test_paralogs_and_misaligned_segments_are_masked(alignment):
    assert not make_tester(alignment).suspects
    unrelated_bases, trait = (
        simulate_test_gene(150, 2, TREE, ORIGINS).alignment.base_sets,
        np.isin(range(36), [3, 20, 31]).astype(int),
    )
    corrupted = replace_codons(
        alignment, (3, unrelated_bases[3]), (np.s_[20, 60:80], unrelated_bases[20, 60:80])
    )
    tester = make_tester(corrupted)
    paralog, segment = tester.suspects
    assert (paralog.tip_index, paralog.site_range, segment.tip_index) == (3, None, 20)
    assert segment.site_range == pytest.approx((60, 79), abs=2)
    masked = tester.run_test(trait, np.random.default_rng(1))
    unmasked = make_tester(corrupted, replace(FAST_OPTIONS, mask_suspects=False)).run_test(
        trait, np.random.default_rng(1)
    )
    assert (masked.origin_count, unmasked.origin_count) == (2, 3)
    assert masked.sites.score[60:80].max() < 1 < unmasked.sites.score[60:80].max()


def test_a_gene_with_no_change_of_amino_acid_has_no_evidence(alignment):
    synonymous_alignment = replace_codons(alignment, (np.s_[:], ALANINE), (np.s_[::3, ::2], (8, 2, 2)))
    result = make_tester(synonymous_alignment).run_test(TRAIT, np.random.default_rng(1))
    assert result.p_value == 1
    assert (result.sites.p_value == 1).all()


def test_max_simulations_lets_a_single_true_positive_reject():
    assert 20_000 / (resolve_max_simulations(20_000, 0.05) + 1) <= 0.05
    assert resolve_max_simulations(1, 0.05) == resolve_max_simulations(1000, 0.05)
    assert resolve_max_simulations(20_000, 0.05, 399_999) == 399_999
    with pytest.raises(InputError, match="at least 399,999"):
        resolve_max_simulations(20_000, 0.05, 399_998)


def test_relative_p_values_correct_for_a_shift_in_every_gene():
    shifted = ndtr(-np.random.default_rng(1).normal(0.8, 1.2, 2000))
    relative = compute_relative_p_values(np.append(shifted, [1e-6] * 20))
    assert (shifted <= 0.05).mean() > 0.2
    assert (relative[:2000] <= 0.05).mean() == pytest.approx(0.05, abs=0.015)
    assert (relative[2000:] < 0.001).all()
    assert np.isnan(compute_relative_p_values(shifted[:5])).all()


def test_the_margin_does_not_hide_a_shift_from_the_empirical_null():
    rank_p_values = ndtr(-1.5 - np.random.default_rng(0).standard_normal(400))
    results = {
        (gene, 0, "pgbsm"): SignificanceResult(p_value if p_value < 0.05 else 1.0, rank_p_value=p_value)
        for gene, p_value in enumerate(rank_p_values)
    }
    adjusted = adjust_p_values(results, 0.05, ["pgbsm"]).values()
    assert 0.01 < np.mean([result.relative_p_value <= 0.05 for result in adjusted]) < 0.1
    assert all(result.relative_p_value >= result.p_value for result in adjusted)


def test_simulated_traits_match_the_observed_change_count():
    trait = np.maximum(
        TRAIT, 2 * mark_descendants(TREE, draw_random_origins(TREE, 3, np.random.default_rng(5)))[:36]
    )
    fitted_trait = FittedTrait(TREE, trait)
    sample = islice(fitted_trait.iter_simulated_weights(np.random.default_rng(1)), 4)
    simulated_changes = np.mean([weights[CHANGED_ROW].sum(axis=0) for weights in sample])
    assert simulated_changes == pytest.approx(fitted_trait.branch_weights[CHANGED_ROW, :, 0].sum(), rel=0.05)
