"""The statistics of genes for one observed trait and for all its simulated traits."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from evobatch.association.genome.branch_model import MIN_DISPERSION, BranchCounts, BranchModel
from evobatch.association.genome.rates import RateScorer
from evobatch.association.genome.traits import ScanTrait
from evobatch.association.kernels import LANE_COUNT
from evobatch.association.mapping.gene_map import GeneMap
from evobatch.association.null_distribution import TIE_TOLERANCE
from evobatch.association.omega_ratio import estimate_omega_ratios
from evobatch.association.options import (
    LOSS_HYPOTHESIS,
    RATE_HYPOTHESIS,
    RESIDUE_HYPOTHESIS,
    SITE_HYPOTHESES,
    get_margin,
)
from evobatch.association.origins import assign_branch_origins
from evobatch.association.scoring import AssociationScorer
from evobatch.numerics.arrays import Float32Array, Float64Array, IntArray
from evobatch.numerics.record import CheckpointRecord

# The parts of a gene's evidence. The other two are named after `RATE_HYPOTHESIS` and `LOSS_HYPOTHESIS`.
SITES_PART, CONVERGENCE_PART = "sites", "convergence"
CONVERGENT_HYPOTHESES = ("convergent_cw", "convergent_bw", RESIDUE_HYPOTHESIS)


@dataclass(frozen=True)
class GeneScores(CheckpointRecord):
    """The results of some genes for one trait, before they are compared with other genes."""

    # By part, shape (gene, 1 + simulation): the statistic for the observed trait, then the simulated ones.
    statistics: dict[str, Float32Array]
    margin: float  # log likelihood ratios this close to the observed one count as ties
    hypothesis_p_values: Float64Array  # (gene, hypothesis); NaN where a hypothesis does not apply
    strongest_hypotheses: IntArray  # (gene,): the index of the one whose statistic ranks highest
    log_rate_ratios: Float64Array  # (gene,); NaN if there is no reference for the rate
    log_rate_errors: Float64Array
    omega_ratios: Float64Array  # (gene,); NaN for proteins and for continuous traits
    origin_counts: IntArray  # (gene,): the trait's origins that the gene has data for; -1 if continuous
    site_scores: list[Float32Array]  # for each gene, shape (site,): log likelihood ratios
    site_p_values: list[Float32Array]


def list_site_hypotheses(hypotheses: Sequence[str], trait: ScanTrait) -> tuple[str, ...]:
    """Return those of `hypotheses` that are about single sites and that apply to `trait`.

    The names keep their order. "rate" and "loss" are always dropped, and "residue" unless `trait` is
    continuous.
    """
    return tuple(
        name
        for name in hypotheses
        if name in SITE_HYPOTHESES and (trait.is_continuous or name != RESIDUE_HYPOTHESIS)
    )


class GeneScorer:
    """Scores some genes of a scan against any trait.

    Parameters
    ----------
    gene_maps, counts
        The genes' maps, and their counts with shape (gene, branch).
    branch_model
        The model that was fitted to all the genes of the scan.
    hypotheses
        The names of the hypotheses to test, in the order of `SCAN_HYPOTHESES`.
    """

    def __init__(
        self,
        gene_maps: Sequence[GeneMap],
        counts: BranchCounts,
        branch_model: BranchModel,
        hypotheses: Sequence[str],
    ) -> None:
        self._gene_maps, self._counts, self._branch_model, self._hypotheses = (
            gene_maps,
            counts,
            branch_model,
            hypotheses,
        )
        self.rate_scorer = RateScorer(
            counts.changes, branch_model.compute_expected_changes(counts), branch_model.dispersions
        )
        self.loss_scorer = RateScorer(
            counts.disruptions,
            branch_model.compute_expected_disruptions(counts),
            np.full(branch_model.tree.tip_count, MIN_DISPERSION),
        )

    def build_site_scorers(self, trait: ScanTrait) -> list[AssociationScorer]:
        """Return one scorer per gene, in order, that scores the gene's sites against weights of `trait`."""
        return list(map(trait.extend_scorer, self._change_scorers, self._gene_maps, strict=True))

    def score_trait(self, trait: ScanTrait, simulation_count: int) -> GeneScores:
        """Score the genes for the observed `trait`, and for `simulation_count` of its simulated traits.

        The result has, by kind of evidence, statistics (gene, 1 + `simulation_count`) with the observed trait
        in column 0; and for each gene its p-value by hypothesis, its effect sizes and its sites' scores.
        """
        site_hypotheses, gene_count = list_site_hypotheses(self._hypotheses, trait), len(self._gene_maps)
        scorers = self.build_site_scorers(trait) if site_hypotheses else []
        statistics = np.empty((len(site_hypotheses) + 3, gene_count, simulation_count + 1), np.float32)
        sites, rates, losses = statistics[-3:]
        site_scores = [np.zeros(gene_map.site_count, np.float32) for gene_map in self._gene_maps]
        site_p_values = [np.ones(gene_map.site_count, np.float32) for gene_map in self._gene_maps]
        thresholds, exceedance_counts, omega_ratios = [], [], np.full(gene_count, np.nan)
        for columns, weights in _iter_batches(trait, simulation_count):
            lanes = slice(columns.stop - columns.start)
            levels = weights[trait.level_row, :, lanes]
            rates[:, columns] = self.rate_scorer.compute_statistics(levels)
            losses[:, columns] = self.loss_scorer.compute_statistics(
                levels[: self._branch_model.tree.tip_count]
            )
            if not columns.start and not trait.is_continuous and self._counts.neutral_changes.any():
                omega_ratios = estimate_omega_ratios(
                    self._counts.changes, self._counts.neutral_changes, levels
                )
            for gene, scorer in enumerate(scorers):
                statistic, ratios, hypothesis_statistics = scorer(
                    weights, site_hypotheses, per_hypothesis=True
                )
                sites[gene, columns], statistics[:-3, gene, columns] = (
                    statistic[lanes],
                    hypothesis_statistics[:, lanes],
                )
                if not columns.start:
                    site_scores[gene][scorer.scored_site_indices] = np.log(ratios[:, 0])
                    thresholds.append(ratios[:, :1] * np.float32(1 - TIE_TOLERANCE))
                    exceedance_counts.append(np.zeros(len(ratios), np.int64))
                exceedance_counts[gene] += (ratios[:, lanes] >= thresholds[gene]).sum(axis=1, dtype=np.uint8)
        for gene, scorer in enumerate(scorers):
            site_p_values[gene][scorer.scored_site_indices] = exceedance_counts[gene] / (simulation_count + 1)

        by_hypothesis = dict(zip(site_hypotheses, statistics, strict=False))
        parts = {SITES_PART: sites} if site_hypotheses else {}
        if convergent := [by_hypothesis[name] for name in CONVERGENT_HYPOTHESES if name in by_hypothesis]:
            parts[CONVERGENCE_PART] = np.logaddexp.reduce(convergent)
        log_ratios, errors = self.rate_scorer.estimate_log_ratios(trait.build_rate_predictors())
        if not self._branch_model.has_rate_reference:
            log_ratios[:] = errors[:] = np.nan
        elif RATE_HYPOTHESIS in self._hypotheses:
            parts[RATE_HYPOTHESIS] = rates
            by_hypothesis[RATE_HYPOTHESIS] = abs(rates - rates.mean(axis=1, keepdims=True))
        if LOSS_HYPOTHESIS in self._hypotheses:
            parts[LOSS_HYPOTHESIS] = losses
            by_hypothesis[LOSS_HYPOTHESIS] = (
                abs(losses - losses.mean(axis=1, keepdims=True)) if trait.is_continuous else losses
            )
        return GeneScores(
            parts,
            get_margin(site_hypotheses),
            *_test_hypotheses(by_hypothesis, self._hypotheses, gene_count),
            log_ratios,
            # A gene whose rate varies among lineages more than most genes' gets a wider interval.
            errors * np.maximum(rates.std(axis=1), 1.0),
            omega_ratios,
            self._count_origins(trait),
            site_scores,
            site_p_values,
        )

    @cached_property
    def _change_scorers(self) -> list[AssociationScorer]:
        """The scorer of each gene's changes, without the suspect species, which would swamp the sites."""
        tree = self._branch_model.tree
        return [
            AssociationScorer(gene_map.mask_branches(gene_map.suspect_tips).build_substitution_map(tree))
            for gene_map in self._gene_maps
        ]

    def _count_origins(self, trait: ScanTrait) -> IntArray:
        """Return the number (gene,) of changes of `trait` that lead to a species with data for each gene.

        Every entry is -1 for a continuous trait.
        """
        tree = self._branch_model.tree
        tip_origins = assign_branch_origins(tree, trait.origin_mask)[: tree.tip_count]
        is_in_origin = (tip_origins[:, None] == np.unique(tip_origins)) & trait.known_tip_mask[:, None]
        group_counts = np.count_nonzero(self._counts.coverages[:, : tree.tip_count] @ is_in_origin, axis=1)
        missing_counts = is_in_origin.any(axis=0).sum() - group_counts
        return np.asarray(
            np.clip(trait.origin_mask.sum() - missing_counts, 0, None).clip(None, trait.origin_count)
        )


def _iter_batches(trait: ScanTrait, simulation_count: int) -> Iterator[tuple[slice, Float32Array]]:
    """Yield (columns, weights) for the observed `trait` and `simulation_count` simulated ones, in batches.

    `weights` (weight row, branch, lane) holds the branch weights of one trait per lane. The slice `columns`
    gives the positions of its leading lanes among all 1 + `simulation_count` traits, of which the observed
    one is 0.
    """
    for start, weights in zip(
        range(0, simulation_count + 1, LANE_COUNT), trait.iter_simulated_weights(), strict=False
    ):
        if not start:
            weights[..., 0] = trait.observed_weights[..., 0]
        yield slice(start, min(start + LANE_COUNT, simulation_count + 1)), weights


def _test_hypotheses(
    statistics: dict[str, Float32Array], hypotheses: Sequence[str], gene_count: int
) -> tuple[Float64Array, IntArray]:
    """Return the p-values (gene, hypothesis) of `hypotheses`, and the index (gene,) of each gene's strongest.

    `statistics` maps the name of each hypothesis that applies to an array (`gene_count`, 1 + simulation),
    with the observed trait in column 0 and larger values as stronger evidence. The other names in
    `hypotheses` get NaN. The strongest has the smallest p-value without the margin, then the highest z-score.
    """
    p_values, rank_p_values, z_scores = np.full((3, gene_count, len(hypotheses)), np.nan)
    for name, values in statistics.items():
        column = hypotheses.index(name)
        margin = get_margin([name]) if name in SITE_HYPOTHESES else TIE_TOLERANCE
        p_values[:, column] = (values >= values[:, :1] - margin).mean(axis=1)
        rank_p_values[:, column] = (values >= values[:, :1] - TIE_TOLERANCE).mean(axis=1)
        z_scores[:, column] = (values[:, 0] - values.mean(axis=1)) / (values.std(axis=1) + TIE_TOLERANCE)
    return p_values, np.lexsort((-z_scores, rank_p_values))[:, 0]
