"""The tests of a gene's single sites, against the same simulated traits as the gene."""

from collections.abc import Sequence

import numpy as np

from evobatch.association.kernels import AFFECTED_FRACTIONS, MIN_CONVERGENT_CHANGES
from evobatch.association.null_distribution import NullDistribution
from evobatch.association.options import TraitTestOptions
from evobatch.association.records import SiteAssociationResult
from evobatch.association.scoring import AssociationScorer
from evobatch.numerics.arrays import Float32Array, Float64Array, IntArray

# A site is discovered only under a hypothesis whose own p-value for the gene is at most this.
MAX_HYPOTHESIS_P_VALUE = 0.1


def run_site_tests(
    scorer: AssociationScorer,
    null: NullDistribution,
    weights: Float32Array,
    options: TraitTestOptions,
    *,
    is_rejected: bool,
) -> SiteAssociationResult:
    """Test each site of one gene for association with a trait.

    Parameters
    ----------
    scorer
        Scores the gene's substitutions against branch weights.
    null
        The gene's finished Monte Carlo test, with its sites' ratios under the simulated traits.
    weights
        Shape (weight row, branch, lane): the trait's history as branch weights, read from lane 0.
    options
        The hypotheses, and the limits on the fraction and on the number of false sites.
    is_rejected
        Whether the gene's own test is significant. If not, no site is discovered.

    Returns
    -------
    SiteAssociationResult
        Each of shape (site,): the log likelihood ratio, the p-value, the q-value, the index of the best
        hypothesis (-1 for a site with too few changes), and whether the site is discovered.
    """
    site_count, scored_sites = scorer.substitution_map.is_observable.shape[1], scorer.scored_site_indices
    score, p_value, q_value = np.zeros(site_count), np.ones(site_count), np.ones(site_count)
    score[scored_sites], p_value[scored_sites] = (
        np.log(null.observed_site_ratios),
        null.compute_site_p_values(),
    )
    hypothesis = np.full(site_count, -1, np.int8)
    hypothesis[scored_sites] = _select_site_hypotheses(scorer, weights, options.hypotheses)
    ranked, false_counts = null.estimate_false_site_counts()
    # Sites that speed up lengthen their branches, which makes other sites seem to slow down there.
    hypothesis_p_values = null.compute_hypothesis_p_values(with_margin=False)
    is_supported = np.isin(
        hypothesis[scored_sites[ranked]],
        np.flatnonzero(hypothesis_p_values <= max(MAX_HYPOTHESIS_P_VALUE, options.significance)),
    )
    ranked, false_counts = ranked[is_supported], false_counts[is_supported]
    false_fractions = np.minimum(false_counts / np.arange(1, len(ranked) + 1), 1.0)
    q_value[scored_sites[ranked]] = np.minimum.accumulate(false_fractions[::-1])[::-1]
    meets_thresholds = (
        (false_fractions <= options.significance) & (false_counts <= options.false_discoveries) & is_rejected
    )
    is_discovered = np.zeros(site_count, dtype=bool)
    is_discovered[scored_sites[ranked[: 1 + np.flatnonzero(meets_thresholds).max(initial=-1)]]] = True
    return SiteAssociationResult(score, p_value, q_value, hypothesis, is_discovered)


def _select_site_hypotheses(
    scorer: AssociationScorer, weights: Float32Array, hypotheses: Sequence[str]
) -> IntArray:
    """Return the index (scored site,) of each site's best of `hypotheses`, or -1 if none can describe it.

    `weights` (weight row, branch, lane) has the trait in lane 0. A convergent hypothesis needs more than one
    change to the same amino acid on the trait's branches.
    """
    excess_ratios = np.array(
        [scorer(weights, [name]).site_likelihood_ratios[:, 0] - 1 for name in hypotheses]
    )
    for ratios, name in zip(excess_ratios, hypotheses, strict=True):
        if name.startswith("convergent"):
            # Given the site, its amino acid is known: undo the prior of 1/20, and let convergence win ties.
            ratios *= 21
            ratios[scorer.count_convergent_changes(weights, name) < MIN_CONVERGENT_CHANGES] = -np.inf
    return np.where(excess_ratios.max(axis=0) > -np.inf, excess_ratios.argmax(axis=0), -1)


def select_strongest_hypothesis(p_values: Float64Array, sites: SiteAssociationResult) -> int:
    """Return the index of the smallest of `p_values` (hypothesis,), the gene's p-value under each.

    A tie goes to the hypothesis whose `sites` add most to the statistic. Site scores alone are not comparable
    between hypotheses: a site that stops changing never scores high.
    """
    site_contributions = np.maximum(np.log1p(AFFECTED_FRACTIONS[1] * np.expm1(sites.score)), 0.0)
    contributions = np.bincount(np.maximum(sites.hypothesis_indices, 0), site_contributions, len(p_values))
    return int(np.lexsort((-contributions, p_values))[0])
