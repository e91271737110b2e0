"""FEL and MEME, against the `expm` reference, a general optimiser and HyPhy."""

from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.optimize import minimize

from benchmarks.hyphy_runs import load_comparison_gene
from evobatch.codon.analysis import GeneAnalyser
from evobatch.codon.engine.patterns import SitePatterns
from evobatch.codon.engine.single_site import SingleSiteLikelihood
from evobatch.codon.fitting.batch_newton import maximise_batch
from evobatch.codon.genetic_code import get_genetic_code
from evobatch.codon.models.analysis_plan import AnalysisOptions
from evobatch.codon.mutation import MuseGaut, estimate_position_frequencies
from evobatch.errors import InputError
from tests.codon.test_likelihood import (
    genetic_codes,
    seeds,
)
from tests.reference import episodic as reference
from tests.reference.codon import ReferenceCodonModel
from tests.reference.codon_cases import (
    EIGHT_TIP_TREE,
    POSITION_FREQUENCIES,
    make_random_alignment,
    make_random_tree,
    simulate_test_gene,
)

# From HyPhy's own tests on CD2: the sites with p ≤ 0.1 and dN/dS above one, and their summed statistic.
HYPHY_FEL_SITES, HYPHY_FEL_STATISTIC = [9, 34, 53, 55, 64, 81, 98, 102, 106, 113, 117, 149, 172], 50.33
# The same at p ≤ 0.05.
HYPHY_MEME_SITES, HYPHY_MEME_STATISTIC = [43, 67, 76, 98, 113, 117, 149], 41.798


@settings(max_examples=5)
@given(
    seeds, genetic_codes, st.integers(3, 5), st.sampled_from([{}, {"double_ratio": 0.1, "triple_ratio": 0.1}])
)
def test_site_likelihood_equals_pruning_with_expm(seed, genetic_code, tip_count, values):
    rng = np.random.default_rng(seed)
    tree = make_random_tree(tip_count, rng)
    alignment = make_random_alignment(tree, 3, genetic_code, rng)
    patterns, tested_mask = (
        SitePatterns(alignment, tree, MuseGaut(get_genetic_code(genetic_code), POSITION_FREQUENCIES)),
        rng.random(tree.branch_count) < 0.7,
    )
    model = ReferenceCodonModel(genetic_code, POSITION_FREQUENCIES, 2.5, values)
    alpha, beta, background = np.exp(rng.uniform(-4, 6, (3, 3)))
    omega, p_plus = rng.random((2, 3))
    points = np.column_stack([alpha, omega * alpha, beta, background, 1 - p_plus])[:, None]
    likelihood = SingleSiteLikelihood(patterns, model.mutation_rates, tree.branch_lengths, tested_mask)
    expected = [
        reference.compute_site_log_likelihood(
            model,
            model.compute_tip_partials(alignment)[:, [site]],
            tree,
            tree.branch_lengths,
            tested_mask,
            dict(zip(("alpha", "beta", "beta_background", "omega_minus", "p_plus"), rates, strict=True)),
        )
        for site, rates in enumerate(zip(alpha, beta, background, omega, p_plus, strict=True))
    ]
    actual = likelihood.evaluate(patterns.site_pattern_indices, points, 1e-10)[:, 0]
    np.testing.assert_allclose(actual, expected, atol=1e-6)


def test_site_likelihood_does_not_underflow_on_a_large_tree():
    tree = make_random_tree(400, rng := np.random.default_rng(0))
    alignment = make_random_alignment(tree, 2, 1, rng)
    patterns, model = (
        SitePatterns(alignment, tree),
        ReferenceCodonModel(1, estimate_position_frequencies(alignment), 2.0),
    )
    likelihood = SingleSiteLikelihood(
        patterns, model.mutation_rates, np.full(tree.branch_count, 1e4), np.ones(tree.branch_count, bool)
    )
    # On such long branches, the tips are independent.
    expected = np.log(model.compute_tip_partials(alignment)[:, 0] @ model.stationary_frequencies).sum()
    actual = likelihood.evaluate(
        patterns.site_pattern_indices[:1], np.array([[[1.0, 0.0, 1.0, 0.0, 0.0]]]), 1e-10
    )
    assert expected < -800
    assert actual.item() == pytest.approx(expected, abs=1e-4)


@settings(max_examples=5)
@given(seeds)
def test_batch_optima_equal_those_of_a_general_optimiser(seed):
    rng = np.random.default_rng(seed)
    loadings, counts = rng.normal(size=(4, 6, 3)), rng.integers(1, 9, (4, 6))

    def compute_poisson_log_likelihoods(indices, points):
        log_means = points @ loadings[indices].transpose(0, 2, 1)
        return (counts[indices, None] * log_means - np.exp(log_means)).sum(axis=2)

    _, values = maximise_batch(compute_poisson_log_likelihoods, np.ones((4, 3)), np.zeros(3), np.full(3, 1.5))
    expected = [
        -minimize(
            lambda point, index=index: -compute_poisson_log_likelihoods([index], point[None, None]).item(),
            np.ones(3),
            bounds=[(0, 1.5)] * 3,
        ).fun
        for index in range(4)
    ]
    np.testing.assert_allclose(values, expected, atol=2e-3)


def test_only_a_site_with_many_replacements_is_discovered():
    alignment = simulate_test_gene(40, 0, name="m0", values={"kappa": 2.0, "omega": 0.1}).alignment
    bases = alignment.base_sets.copy()
    bases[:, 0] = 4
    # Eight amino acids that are encoded by codons ending in T.
    bases[:, 1] = [[first, second, 1] for first in (2, 8) for second in (1, 2, 4, 8)]
    analyser = GeneAnalyser(replace(alignment, base_sets=bases), EIGHT_TIP_TREE)
    analysis = analyser.analyse(
        options=AnalysisOptions(("fel", "meme"), standard_errors=False, rejection_level=0.6)
    )
    for name, result in analysis.site_tests.items():
        assert (result.p_value[0], result.statistic[0], result.estimates["alpha"][0]) == (1, 0, 0)
        assert np.flatnonzero(analysis.sites[name].is_discovered).tolist() == [1]
        assert analysis.tests[name].p_value == result.q_value[1]
    support = analysis.site_support
    assert (support.codon_summaries[0], support.sequence_counts[0], support.branch_counts[0]) == (
        "AAA:8",
        0,
        0,
    )
    assert support.sequence_counts[1] == 7 <= support.branch_counts[1]


def test_rate_classes_are_refused():
    analyser = GeneAnalyser(simulate_test_gene(5, 0).alignment, EIGHT_TIP_TREE)
    with pytest.raises(InputError, match="synonymous_rate_classes=2 is not possible with the model fel"):
        analyser.analyse(options=AnalysisOptions(("fel",), synonymous_rate_classes=2))


@pytest.mark.slow
def test_sites_equal_those_of_hyphy(real_data):
    options = AnalysisOptions(("fel", "meme"), standard_errors=False)
    analysis = GeneAnalyser(*load_comparison_gene(real_data, "CD2")).analyse(options=options)
    assert analysis.fits["fel"].log_likelihood == pytest.approx(-3467.013, abs=0.01)
    for name, level, sites, statistic in (
        ("fel", 0.1, HYPHY_FEL_SITES, HYPHY_FEL_STATISTIC),
        ("meme", 0.05, HYPHY_MEME_SITES, HYPHY_MEME_STATISTIC),
    ):
        is_listed = analysis.site_tests[name].positive_p_value <= level
        assert (np.flatnonzero(is_listed) + 1).tolist() == sites
        assert analysis.site_tests[name].statistic[is_listed].sum() == pytest.approx(statistic, rel=0.05)


@pytest.mark.slow
def test_meme_leaves_the_plateau_of_a_saturated_synonymous_rate(real_data):
    """HyPhy's statistic at this site is 1.10, with a synonymous rate of zero."""
    alignment, tree = load_comparison_gene(real_data, "pap")
    analysis = GeneAnalyser(alignment, tree).analyse(
        options=AnalysisOptions(("meme",), standard_errors=False)
    )
    assert analysis.site_tests["meme"].statistic[331] == pytest.approx(1.10, abs=0.1)
