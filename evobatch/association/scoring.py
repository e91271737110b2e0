"""Site and gene statistics of a substitution map, for any branch weights."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from evobatch.association.branch_weights import CHANGED_ROW, DERIVED_ROW, FIRST_STATE_ROW
from evobatch.association.kernels import (
    CONVERGENT,
    EFFECT_TYPES,
    FASTER,
    LANE_COUNT,
    SLOWER,
    pool_site_ratios,
    score_sites,
)
from evobatch.association.saturation import fit_saturated_lengths
from evobatch.association.substitution_map import SubstitutionMap
from evobatch.numerics.arrays import Float32Array, Float64Array, IntArray
from evobatch.phylo.alignment import AMINO_ACIDS

# Sites with fewer expected changes carry no evidence.
MIN_SITE_SUBSTITUTIONS = 1.5
# The row of the branch weights and the effect type that each hypothesis scores.
_ROW_AND_EFFECT_BY_HYPOTHESIS = {
    "cw": (DERIVED_ROW, FASTER),
    "rcw": (DERIVED_ROW, SLOWER),
    "bw": (CHANGED_ROW, FASTER),
    "convergent_cw": (DERIVED_ROW, CONVERGENT),
    "convergent_bw": (CHANGED_ROW, CONVERGENT),
}


class AssociationScores(NamedTuple):
    """The statistics of one batch of branch weights. The last axis of each array is the lane."""

    statistic: Float64Array  # the gene's log ratio, where an affected site may follow any of the hypotheses
    site_likelihood_ratios: Float32Array  # the mean over the hypotheses
    hypothesis_statistics: Float64Array  # the gene's log ratio under each alone; NaN unless requested


class AssociationScorer:
    """Scores branch weights against `substitution_map`, which it packs once into the layout of `score_sites`.

    Set `corrects_saturation` if the map's branch lengths are evolutionary distances, and not counts of mapped
    changes. A slowdown is then judged against saturated lengths, or else every long branch would seem slow.
    The other effects keep the map's lengths, which are the conservative choice for them.

    Attributes
    ----------
    scored_site_indices
        The sites with at least `MIN_SITE_SUBSTITUTIONS`, in the order of the scores' site axis.
    """

    def __init__(self, substitution_map: SubstitutionMap, *, corrects_saturation: bool = False) -> None:
        self.substitution_map = substitution_map
        sites = np.flatnonzero(
            np.bincount(substitution_map.site_indices, substitution_map.expected_steps)
            >= MIN_SITE_SUBSTITUTIONS
        )
        packed_masks = np.packbits(substitution_map.is_observable[:, sites].T, axis=1)
        pattern_index_by_mask: dict[bytes, int] = {}
        site_gap_patterns = np.array(
            [
                pattern_index_by_mask.setdefault(row.tobytes(), len(pattern_index_by_mask))
                for row in packed_masks
            ],
            dtype=np.int64,
        )
        gap_pattern, gap_branches = np.nonzero(
            ~substitution_map.is_observable[:, sites[np.unique(site_gap_patterns, return_index=True)[1]]].T
        )
        order = np.argsort(site_gap_patterns, kind="stable")
        self.scored_site_indices = sites[order]

        rank = np.full(substitution_map.is_observable.shape[1], -1)
        rank[self.scored_site_indices] = np.arange(len(sites))
        rows = np.argsort(rank[substitution_map.site_indices], kind="stable")[
            np.count_nonzero(rank[substitution_map.site_indices] < 0) :
        ]
        site, amino_acid = (
            rank[substitution_map.site_indices[rows]],
            substitution_map.amino_acid_indices[rows],
        )
        group_starts = np.flatnonzero(np.diff(site, prepend=-1) | np.diff(amino_acid, prepend=-1))
        lengths = substitution_map.tree.branch_lengths
        # Each pass of the kernel has its branch lengths (branch,) and its mask (effect,) of `EFFECT_TYPES`.
        self._passes = [(lengths.astype(np.float32), np.ones(len(EFFECT_TYPES), dtype=bool))]
        if corrects_saturation:
            step_counts = np.bincount(
                substitution_map.branch_indices[rows], substitution_map.expected_steps[rows], len(lengths)
            ).astype(np.float64)
            coverages = substitution_map.is_observable[:, sites].sum(axis=1, dtype=np.float64)
            saturated_lengths = fit_saturated_lengths(lengths, step_counts, coverages)
            is_slower = np.equal(EFFECT_TYPES, SLOWER)
            self._passes = [
                (lengths.astype(np.float32), ~is_slower),
                (saturated_lengths.astype(np.float32), is_slower),
            ]
        self._kernel_arguments = (
            _compute_offsets(site[group_starts], len(sites)),
            _compute_offsets(gap_pattern, len(pattern_index_by_mask)),
            np.ascontiguousarray(gap_branches),
            site_gap_patterns[order],
            np.append(group_starts, len(rows)),
            substitution_map.branch_indices[rows],
            substitution_map.probabilities[rows].astype(np.float32),
            substitution_map.expected_steps[rows].astype(np.float32),
        )

    def __call__(
        self, weights: Float32Array, hypotheses: Sequence[str], *, per_hypothesis: bool = False
    ) -> AssociationScores:
        """Score a batch of branch weights.

        With more than two states, the cladewise hypotheses apply to the derived states together and to each
        state alone.

        Parameters
        ----------
        weights
            Shape (weight row, branch, lane), from `BranchWeightCalculator`: for one trait per lane, each
            branch's probability of a change, of a derived state, and of any individual states.
        hypotheses
            Keys of `HYPOTHESES`, over which each site's likelihood ratio is averaged.
        per_hypothesis
            Whether to compute the gene's statistic under each hypothesis alone too.

        Returns
        -------
        AssociationScores
            `statistic` (lane,) is the gene's log likelihood ratio, and `site_likelihood_ratios`
            (scored site, lane) has each site's ratio. `hypothesis_statistics` (hypothesis, lane) is the
            gene's under each hypothesis alone, or NaN unless `per_hypothesis` is set.
        """
        site_ratios = np.zeros((len(self.scored_site_indices), LANE_COUNT), np.float32)
        term_count, statistics = self._add_site_ratios(weights, hypotheses, per_hypothesis, site_ratios)
        site_ratios /= term_count
        return AssociationScores(
            self._pool_sites(site_ratios), site_ratios, np.array([statistics[name] for name in hypotheses])
        )

    def count_convergent_changes(self, weights: Float32Array, hypothesis: str) -> Float64Array:
        """Return the most changes to one amino acid (scored site,) on the branches that `hypothesis` weights.

        `weights` (weight row, branch, lane) has the trait in lane 0. The counts are expected numbers.
        """
        substitution_map, (row, _) = self.substitution_map, _ROW_AND_EFFECT_BY_HYPOTHESIS[hypothesis]
        row_weights = weights[
            row : None if row == DERIVED_ROW else row + 1, substitution_map.branch_indices, 0
        ]
        counts = np.zeros((substitution_map.is_observable.shape[1], len(AMINO_ACIDS), len(row_weights)))
        np.add.at(
            counts,
            (substitution_map.site_indices, substitution_map.amino_acid_indices),
            (row_weights * substitution_map.probabilities).T,
        )
        return np.asarray(counts[self.scored_site_indices].max(axis=(1, 2)))

    def _add_site_ratios(
        self,
        weights: Float32Array,
        hypotheses: Sequence[str],
        per_hypothesis: bool,
        site_ratios: Float32Array,
    ) -> tuple[int, dict[str, Float64Array]]:
        """Add the likelihood ratios under `hypotheses`, for these `weights`, to `site_ratios` (site, lane).

        `weights` (weight row, branch, lane) has, for one trait per lane, each branch's probability of a
        change, of any state but the most frequent, and of any individual states. `hypotheses` are keys of
        `HYPOTHESES`. Returns the number of ratios that were added to each entry, and by hypothesis the gene's
        log ratio (lane,), which is NaN unless `per_hypothesis` is set.
        """
        effect_mask = np.zeros((len(weights), len(EFFECT_TYPES)), dtype=bool)
        for name in hypotheses:
            effect_mask[_ROW_AND_EFFECT_BY_HYPOTHESIS[name]] = True
        effect_mask[FIRST_STATE_ROW:] = effect_mask[DERIVED_ROW]
        log_ratios = np.full((*effect_mask.shape, LANE_COUNT), np.nan)
        for lengths, pass_mask in self._passes:
            masks = effect_mask & pass_mask
            for row in np.flatnonzero(masks.any(axis=1)):
                score_sites(
                    weights[row],
                    masks[row],
                    per_hypothesis,
                    lengths,
                    *self._kernel_arguments,
                    log_ratios[row],
                    site_ratios,
                )
        if per_hypothesis and len(weights) > FIRST_STATE_ROW:
            state_log_ratios = log_ratios[DERIVED_ROW:, effect_mask[DERIVED_ROW]]
            log_ratios[DERIVED_ROW, effect_mask[DERIVED_ROW]] = np.logaddexp.reduce(
                state_log_ratios
            ) - np.log(len(state_log_ratios))
        statistics = {name: log_ratios[_ROW_AND_EFFECT_BY_HYPOTHESIS[name]] for name in hypotheses}
        return int(effect_mask.sum()), statistics

    @staticmethod
    def _pool_sites(site_ratios: Float32Array) -> Float64Array:
        """Return the gene's log likelihood ratio (lane,) from its `site_ratios` (site, lane).

        `site_ratios` are likelihood ratios, not their logarithms. Each of the `LANE_COUNT` lanes is one
        trait.
        """
        statistic = np.empty(LANE_COUNT)
        pool_site_ratios(site_ratios, statistic)
        return statistic


def _compute_offsets(sorted_indices: IntArray, count: int) -> IntArray:
    """Return the `count` + 1 offsets that delimit the runs of 0, 1, ... in `sorted_indices`.

    The occurrences of value i, which is below `count`, are `sorted_indices[offsets[i] : offsets[i + 1]]`.
    """
    return np.searchsorted(sorted_indices, np.arange(count + 1))
