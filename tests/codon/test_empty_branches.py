"""Branches of length zero are restarted in groups, whose number does not grow with the tree."""

import numpy as np
import pytest

from benchmarks.codon import simulate_gene
from evobatch.codon.analysis import GeneAnalyser
from evobatch.codon.fitting.searches import empty_branches
from evobatch.codon.models.analysis_plan import AnalysisOptions


@pytest.mark.parametrize("taxon_count", [16, 512])
def test_a_few_groups_hold_each_branch_once_and_no_adjacent_ones(taxon_count):
    tree = simulate_gene(taxon_count, 1)[1]
    branch_mask = np.random.default_rng(0).random(tree.branch_count) < 0.7
    groups = list(empty_branches._iter_distant_groups(tree, branch_mask))
    np.testing.assert_array_equal(np.sum(groups, axis=0), branch_mask)
    assert not any(empty_branches._has_adjacent_branches(tree, group) for group in groups)
    assert len(groups) <= 12


def test_the_screen_keeps_branches_that_have_substitutions_and_drops_the_others():
    alignment, tree, _ = simulate_gene(32, 20)
    fit = GeneAnalyser(alignment, tree).get_fit_cache(AnalysisOptions()).m0_fit
    rate = alignment.site_count * fit.objective.coordinates.compute_label_rates(fit.parameter_values)[0]
    is_empty, is_long = fit.branch_times * rate < 0.01, fit.branch_times * rate > 2
    assert is_empty.any() and is_long.any()
    is_kept = empty_branches._screen_branches(fit, is_empty | is_long, np.full(tree.branch_count, rate))
    assert is_kept[is_long].all()
    # A branch may have a second optimum with substitutions.
    assert is_kept[is_empty].mean() < 0.25
