"""The statistics of a scan's second pass, against theory and direct linear algebra."""

from itertools import product

import numpy as np
import pytest
from scipy.stats import nbinom

from evobatch.association.genome.branch_model import BranchCounts, fit_branch_model
from evobatch.association.genome.calibration import calibrate_rows, remove_trait_shifts
from evobatch.association.genome.rates import RateScorer
from evobatch.association.genome.residue_regression import ResidueRegression
from evobatch.phylo.clades import mark_descendants
from evobatch.phylo.trait.brownian import (
    TIP_VARIANCES,
    BrownianModel,
    build_ancestry_matrix,
    compute_normal_scores,
)
from evobatch.phylo.trait.history import draw_random_origins, find_state_changes
from evobatch.phylo.trait.liability import LiabilitySimulator
from evobatch.phylo.trait.model import BRANCH_LENGTH_OFFSETS, DiscreteTraitModel
from evobatch.phylo.trait.relocation import HistoryRelocator
from tests.studies.scan.genomes import TREE

ANCESTRY = build_ancestry_matrix(TREE)[:, : TREE.tip_count]
NO_DESIGN = np.empty((TREE.tip_count, 0))


def draw_counts(means, dispersion, rng):
    return nbinom.rvs(1 / dispersion, 1 / (1 + dispersion * means), random_state=rng).astype(np.float32)


def draw_brownian_trait(rng):
    return (rng.normal(size=TREE.branch_count) * np.sqrt(TREE.branch_lengths)) @ ANCESTRY


def test_the_branch_model_recovers_lengths_and_dispersion_despite_missing_data():
    rng = np.random.default_rng(1)
    lengths, coverages = rng.uniform(0.2, 2, TREE.branch_count), np.ones((600, TREE.branch_count), np.float32)
    rates = rng.uniform(3, 30, (600, 1))
    coverages[rates[:, 0] > 15, :5] = 0  # the fast genes lack five species
    changes = draw_counts(rates * lengths * coverages, 0.1, rng)
    model = fit_branch_model(
        BranchCounts(changes, coverages, 0 * changes, 0 * changes[:, : TREE.tip_count]), TREE
    )
    np.testing.assert_allclose(
        model.tree.branch_lengths / model.tree.branch_lengths.sum(), lengths / lengths.sum(), rtol=0.12
    )
    assert np.median(model.dispersions) == pytest.approx(0.1, abs=0.025)


def test_saturation_is_no_change_of_rate_in_a_single_protein():
    def compute_rate_ratios(changes):
        changes = changes[None].astype(np.float32)
        counts = BranchCounts(changes, np.ones_like(changes), 0 * changes, 0 * changes[:, : TREE.tip_count])
        return (changes / fit_branch_model(counts, TREE).compute_expected_changes(counts))[0]

    lengths = TREE.branch_lengths
    changes, order = 1000 * lengths / (1 + lengths / lengths.max()), np.argsort(lengths)
    np.testing.assert_allclose(compute_rate_ratios(changes), 1, rtol=0.02)
    # On the shortest branches alone, part of a threefold acceleration is taken for saturation elsewhere.
    for branches, minimum in ((order[::16], 2.5), (order[:4], 2.0)):
        factors = np.where(np.isin(range(len(lengths)), branches), 3, 1)
        assert minimum < compute_rate_ratios(changes * factors)[branches].mean() < 3


def test_rate_ratios_are_unbiased_and_their_intervals_cover_the_truth():
    rng = np.random.default_rng(2)
    levels, expected = 1.0 * (np.arange(60) < 10), np.full((1000, 60), 6.0)
    scorer = RateScorer(draw_counts(expected * 2**levels, 0.1, rng), expected, np.full(60, 0.1))
    log_ratios, errors = scorer.estimate_log_ratios(levels[:, None])
    assert np.exp(log_ratios.mean()) == pytest.approx(2, rel=0.03)
    assert (abs(log_ratios - np.log(2)) < 1.96 * errors).mean() == pytest.approx(0.95, abs=0.02)
    null_scores = RateScorer(draw_counts(expected, 0.1, rng), expected, np.full(60, 0.1)).compute_statistics(
        levels[:, None]
    )
    assert (null_scores.mean(), null_scores.std()) == pytest.approx((0, 1), abs=0.08)


def test_a_shift_in_all_genes_is_no_finding_but_an_outlier_is():
    scores = np.random.default_rng(3).normal(size=(400, 256)).astype(np.float32)
    scores[:, 0] += 2.5
    shifted = calibrate_rows(remove_trait_shifts({"rate": scores}), is_continuous=False)
    assert shifted.q_values.min() > 0.05
    assert (shifted.relative_p_values <= 0.05).mean() == pytest.approx(0.05, abs=0.025)
    scores[7, 0] += 8
    q_values = calibrate_rows(remove_trait_shifts({"rate": scores}), is_continuous=False).q_values
    assert np.flatnonzero(q_values <= 0.05).tolist() == [7]


def test_correlated_genes_do_not_raise_the_share_of_traits_with_a_finding():
    rng = np.random.default_rng(4)
    scores = (rng.normal(size=(20, 100)).repeat(10, axis=0) + 0.1 * rng.normal(size=(200, 100))).astype(
        np.float32
    )
    min_q_values = [
        calibrate_rows({"sites": np.roll(scores, shift, axis=1)}, is_continuous=False).q_values.min()
        for shift in range(100)
    ]
    assert 1 <= sum(q_value <= 0.05 for q_value in min_q_values) <= 5


def test_the_regression_equals_generalised_least_squares():
    rng = np.random.default_rng(5)
    trait, covariate, predictor = (
        draw_brownian_trait(rng),
        rng.normal(size=TREE.tip_count),
        1.0 * (rng.random(TREE.tip_count) < 0.3),
    )
    model = BrownianModel(TREE, trait, covariate[:, None])
    contrasts = ResidueRegression(TREE, model).compute_contrasts(trait[:, None])[:, 0]
    z_score = predictor @ contrasts / np.sqrt(predictor @ model.residual_precision @ predictor)
    design, fits = np.column_stack([np.ones(len(trait)), covariate]), []
    for offset, tip_variance in product(BRANCH_LENGTH_OFFSETS, TIP_VARIANCES):
        lengths = (TREE.branch_lengths / TREE.branch_lengths.mean() + offset) / (1 + offset)
        covariance = (ANCESTRY.T * lengths) @ ANCESTRY + tip_variance * np.eye(len(trait))
        whitening = np.linalg.inv(np.linalg.cholesky(covariance))
        null_sum, full_sum = (
            np.linalg.lstsq(whitening @ columns, whitening @ trait)[1].item()
            for columns in (design, np.column_stack([design, predictor]))
        )
        log_volume = (
            np.linalg.slogdet(covariance)[1]
            + np.linalg.slogdet(design.T @ np.linalg.solve(covariance, design))[1]
        )
        fits.append((log_volume + (len(trait) - 2) * np.log(null_sum), 1 - full_sum / null_sum))
    assert z_score**2 == pytest.approx((len(trait) - 2) * min(fits)[1])


def test_ancestral_values_of_a_brownian_trait_are_near_the_truth():
    rng = np.random.default_rng(6)
    nodes = (rng.normal(size=TREE.branch_count) * np.sqrt(TREE.branch_lengths)) @ build_ancestry_matrix(TREE)
    tips = nodes[: TREE.tip_count]
    reconstructed = BrownianModel(TREE, tips, NO_DESIGN).reconstruct_nodes(tips)[:-1]
    np.testing.assert_allclose(reconstructed[: TREE.tip_count], tips)
    assert np.corrcoef(reconstructed[TREE.tip_count :], nodes[TREE.tip_count :])[0, 1] > 0.8


@pytest.mark.parametrize("seed", range(3))
def test_simulated_traits_keep_the_observed_values_and_follow_the_covariate(seed):
    rng = np.random.default_rng(seed)
    covariate = compute_normal_scores(draw_brownian_trait(rng))
    trait = compute_normal_scores(covariate + rng.normal(size=TREE.tip_count))
    states = (trait > 0.5).astype(int)
    continuous = BrownianModel(TREE, trait, covariate[:, None]).draw_traits(300, rng).T
    categorical = LiabilitySimulator(
        DiscreteTraitModel(TREE, states), covariate[:, None], 0.0, rng
    ).draw_traits(300, rng)
    for observed, simulated in ((trait, continuous), (states, categorical)):
        np.testing.assert_array_equal(np.sort(simulated), np.tile(np.sort(observed), (300, 1)))
        correlations = np.corrcoef([covariate, observed, *simulated])[0, 1:]
        assert correlations[1:].mean() == pytest.approx(correlations[0], abs=0.12)


@pytest.mark.parametrize("seed", range(3))
def test_relocated_histories_keep_the_number_of_changes(seed):
    rng = np.random.default_rng(seed)
    origins = draw_random_origins(TREE, 4, rng)
    states = mark_descendants(TREE, origins)[: TREE.tip_count].astype(int)
    relocator = HistoryRelocator(DiscreteTraitModel(TREE, states), origins)
    histories = relocator.draw_node_states(200, rng)
    np.testing.assert_array_equal(relocator.observed_states[: TREE.tip_count], states)
    assert set(find_state_changes(TREE, histories.T).sum(axis=0)) == {4}
    assert len(np.unique(histories, axis=0)) > 190
    assert histories[:, : TREE.tip_count].sum(axis=1).mean() == pytest.approx(states.sum(), rel=0.3)
