"""What a leading gene's evidence rests on: which of its sites, and which of the trait's origins."""

from dataclasses import dataclass, replace
from itertools import chain, islice

import numpy as np

from evobatch.association.genome.branch_model import BranchCounts, BranchModel, count_branch_changes
from evobatch.association.genome.calibration import (
    compute_per_gene_p_values,
    standardise_genes,
    standardise_with_margin,
)
from evobatch.association.genome.gene_scores import GeneScorer, list_site_hypotheses
from evobatch.association.genome.traits import ScanTrait
from evobatch.association.kernels import LANE_COUNT
from evobatch.association.mapping.gene_map import GeneMap
from evobatch.association.null_distribution import MIN_SIMULATIONS, NullDistribution
from evobatch.association.options import LOSS_HYPOTHESIS, RATE_HYPOTHESIS, TraitTestOptions
from evobatch.association.origins import assign_branch_origins, compute_origin_contributions
from evobatch.association.records import SiteAssociationResult
from evobatch.association.site_tests import run_site_tests
from evobatch.numerics.arrays import Float64Array
from evobatch.numerics.record import CheckpointRecord


@dataclass(frozen=True)
class GeneDetails(CheckpointRecord):
    """The further results of one gene for one trait."""

    sites: SiteAssociationResult | None  # None if no hypothesis is about sites
    origin_shares: Float64Array  # (branch,): each origin's fraction of the evidence; NaN on other branches
    leave_one_out_p_value: float  # without the strongest origin; NaN unless the gene is significant


class GeneExaminer:
    """Examines genes for one `trait`, given the scan's `branch_model` and the `options` of its tests."""

    def __init__(self, trait: ScanTrait, branch_model: BranchModel, options: TraitTestOptions) -> None:
        self._trait, self._branch_model, self._options = trait, branch_model, options
        self._site_options = replace(
            options,
            hypotheses=list_site_hypotheses(options.hypotheses, trait),
            max_simulations=max(options.max_simulations, MIN_SIMULATIONS),
        )
        self._origin_by_branch = assign_branch_origins(branch_model.tree, trait.origin_mask)
        self._first_batches = list(islice(trait.iter_simulated_weights(), MIN_SIMULATIONS // LANE_COUNT + 1))

    def examine(self, gene_map: GeneMap, strongest_hypothesis: str, *, is_significant: bool) -> GeneDetails:
        """Test the sites of one gene, and divide its evidence among the branches where the trait changed.

        `gene_map` holds the gene's mapped changes, and `strongest_hypothesis` names the hypothesis whose
        evidence is divided. The result has the per-site tests, the shares (branch,), and the p-value without
        the branch of the largest share. Unless `is_significant`, no site is discovered and that p-value is
        NaN. For a continuous trait the shares and that p-value are NaN.
        """
        trait, scorer, sites = self._trait, self._build_scorer(gene_map), None
        if self._site_options.hypotheses:
            batches = chain(self._first_batches, trait.iter_simulated_weights(len(self._first_batches)))
            [site_scorer] = scorer.build_site_scorers(trait)
            null = NullDistribution(site_scorer, trait.observed_weights, batches, self._site_options)
            sites = run_site_tests(
                site_scorer, null, trait.observed_weights, self._site_options, is_rejected=is_significant
            )
        if trait.is_continuous:
            return GeneDetails(sites, np.full(len(trait.origin_mask), np.nan), np.nan)
        shares = self._compute_origin_shares(scorer, strongest_hypothesis)
        p_value = self._test_without_origin(gene_map, int(np.nanargmax(shares))) if is_significant else np.nan
        return GeneDetails(sites, shares, p_value)

    def _build_scorer(self, gene_map: GeneMap) -> GeneScorer:
        """Return a scorer of the one gene `gene_map`."""
        counts = BranchCounts.from_genes([count_branch_changes(gene_map, self._branch_model.tree)])
        return GeneScorer([gene_map], counts, self._branch_model, self._options.hypotheses)

    def _compute_origin_shares(self, scorer: GeneScorer, hypothesis: str) -> Float64Array:
        """Return each origin's fraction (branch,) of the evidence of `scorer`'s gene for `hypothesis`.

        An origin is a branch on which the trait changed; other branches get NaN. `scorer` holds exactly one
        gene, and `hypothesis` is a name in `SCAN_HYPOTHESES`.
        """
        trait = self._trait
        if hypothesis not in (RATE_HYPOTHESIS, LOSS_HYPOTHESIS):
            [site_scorer] = scorer.build_site_scorers(trait)
            return compute_origin_contributions(
                site_scorer, trait.observed_weights, trait.origin_mask, [hypothesis]
            )
        levels = trait.observed_weights[trait.level_row, :, 0]
        if hypothesis == RATE_HYPOTHESIS:
            terms = scorer.rate_scorer.split_scores(levels)[0]
            terms *= np.sign(terms.sum())
        else:
            terms = scorer.loss_scorer.split_scores(levels[: self._branch_model.tree.tip_count])[0]
        totals = np.bincount(self._origin_by_branch[: len(terms)] + 1, terms, len(levels) + 1)[1:].clip(0)
        return np.where(trait.origin_mask, totals / (totals.sum() or 1.0), np.nan)

    def _test_without_origin(self, gene_map: GeneMap, origin: int) -> float:
        """Return the p-value of the gene `gene_map` with one of the trait's changes left out.

        `origin` is the index of a branch on which the trait changed. It is masked together with the branches
        below it, down to the next change. The result is 1 if fewer than two changes with data remain.
        """
        trait, reduced_map = (
            self._trait,
            gene_map.mask_branches(np.flatnonzero(self._origin_by_branch == origin)),
        )
        scores = self._build_scorer(reduced_map).score_trait(
            trait, min(self._options.max_simulations, MIN_SIMULATIONS)
        )
        if scores.origin_counts[0] < 2:
            return 1.0
        parts, margin_scores = (
            standardise_genes(scores.statistics),
            standardise_with_margin(scores.statistics, scores.margin),
        )
        return float(compute_per_gene_p_values(parts, margin_scores, is_continuous=False)[0])
