"""Phylogenetic regression of a continuous trait on the presence of each amino acid at each site."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from evobatch.association.kernels import FASTMATH_FLAGS, LANE_COUNT, compute_clamped_exp2, float32
from evobatch.association.mapping.gene_map import GeneMap
from evobatch.association.mapping.kernels import MAX_STATE_COUNT, MISSING_STATE
from evobatch.association.options import RESIDUE_HYPOTHESIS
from evobatch.association.scoring import AssociationScorer
from evobatch.association.substitution_map import SubstitutionMap
from evobatch.numerics.arrays import Float32Array, Float64Array, IntArray
from evobatch.numerics.jit import jit_alloc
from evobatch.phylo.trait.brownian import BrownianModel, build_ancestry_matrix
from evobatch.phylo.tree import Tree

# An amino acid is a predictor if at least this many species have it, and as many lack it.
MIN_CARRIER_COUNT = 2
# Zellner's g: the prior variance of an effect, in units of its sampling variance.
EFFECT_VARIANCE = 15.0


class ResidueRegression:
    """The part of the regression that all genes share, for the Brownian `model` of a trait on `tree`.

    Attributes
    ----------
    known_tips
        Shape (known,): the tips at which the trait is known.
    precision
        Shape (known, known): the model's residual precision.
    nearest_tips
        Shape (known, tip): for each known tip, all tips in order of distance, starting with itself.
    """

    def __init__(self, tree: Tree, model: BrownianModel) -> None:
        self._model, self.known_tips = model, model.known_tips
        self.precision = model.residual_precision.astype(np.float32)
        ancestry = build_ancestry_matrix(tree)[:, : tree.tip_count]
        shared_lengths = (ancestry[:, self.known_tips].T * tree.branch_lengths) @ ancestry
        self.nearest_tips = np.argsort(
            tree.branch_lengths @ ancestry - 2 * shared_lengths, axis=1, kind="stable"
        )

    def compute_contrasts(self, traits: Float64Array) -> Float64Array:
        """Return the scaled phylogenetic contrasts c of `traits`; both have shape (known tip, trait).

        Each column of `traits` is one trait's values at `known_tips`. With P = `precision`, c is Py over the
        residual standard deviation of the column y, so that a predictor x has the z-score xᵀc / √(xᵀPx).
        """
        contrasts = self._model.residual_precision @ traits
        return np.asarray(
            contrasts * np.sqrt(self._model.degrees_of_freedom / (contrasts * traits).sum(axis=0))
        )


class RegressionScorer(AssociationScorer):
    """A scorer of `substitution_map` with the further hypothesis that an amino acid shifts the trait.

    A site's likelihood ratio under it is the mean Bayes factor of its amino acids in `gene_map`, on two
    scales. A missing or masked residue is taken from the nearest species that has one, so that gaps give no
    contrast. Of several paralogues, the last represents its species. `regression` has the trait's model.
    """

    def __init__(
        self, substitution_map: SubstitutionMap, gene_map: GeneMap, regression: ResidueRegression
    ) -> None:
        super().__init__(substitution_map)
        tip_count, sites = substitution_map.tree.tip_count, self.scored_site_indices
        states = np.full((tip_count, len(sites)), MISSING_STATE, np.uint8)
        states[gene_map.sequence_tips] = gene_map.states[:, sites]
        states[~substitution_map.is_observable[:tip_count, sites]] = MISSING_STATE
        self._known_tips = regression.known_tips
        predictors, self._predictor_offsets = _build_predictors(
            np.ascontiguousarray(states.T), regression.nearest_tips
        )
        variances = np.vecdot(predictors @ regression.precision, predictors)
        self._predictors = (
            predictors / np.sqrt(np.maximum(variances, 1e-6 * regression.precision.trace()))[:, None]
        )

    def count_convergent_changes(self, weights: Float32Array, hypothesis: str) -> Float64Array:
        """Return the base class's counts (scored site,) for the rows of `weights` that it scores."""
        return super().count_convergent_changes(weights[:-3], hypothesis)

    def _add_site_ratios(
        self,
        weights: Float32Array,
        hypotheses: Sequence[str],
        per_hypothesis: bool,
        site_ratios: Float32Array,
    ) -> tuple[int, dict[str, Float64Array]]:
        """Add the likelihood ratios under the named `hypotheses` to `site_ratios` (scored site, lane).

        `weights` (weight row, branch, lane) has one continuous trait per lane. Its last two rows are the
        tips' contrasts, for the "residue" regression, and all but the last three go to the base class.
        Returns the total weight of the added ratios, by which to divide them, and by hypothesis the gene's
        log ratio (lane,), which is NaN unless `per_hypothesis` is set.
        """
        change_hypotheses = [name for name in hypotheses if name != RESIDUE_HYPOTHESIS]
        term_count, statistics = super()._add_site_ratios(
            weights[:-3], change_hypotheses, per_hypothesis, site_ratios
        )
        if RESIDUE_HYPOTHESIS in hypotheses:
            ratios = np.zeros_like(site_ratios)
            for contrasts in weights[-2:, self._known_tips]:
                _add_bayes_factors(self._predictors @ contrasts, self._predictor_offsets, ratios)
            ratios /= 2
            statistics[RESIDUE_HYPOTHESIS] = (
                self._pool_sites(ratios) if per_hypothesis else np.full(LANE_COUNT, np.nan)
            )
            # The regression has the same prior weight as all the other hypotheses together.
            weight = max(term_count, 1)
            site_ratios += weight * ratios
            term_count += weight
        return term_count, statistics


@jit_alloc
def _build_predictors(states: NDArray[np.uint8], nearest_tips: IntArray) -> tuple[Float32Array, IntArray]:
    """Return 0/1 indicators (predictor, known tip) of the sites' amino acids, and offsets (site + 1,).

    `states` (site, tip) has amino-acid indices or `MISSING_STATE`. A row of `nearest_tips` (known tip, tip)
    has all tip indices by distance from one tip with a known trait; the first with data supplies its residue.
    Site i has the rows `offsets[i]:offsets[i + 1]`: one per amino acid that at least `MIN_CARRIER_COUNT` tips
    have and as many lack. Of two complementary indicators only one is kept.
    """
    site_count, known_count = len(states), len(nearest_tips)
    filled_states, offsets = np.empty((site_count, known_count), np.uint8), np.zeros(site_count + 1, np.int64)
    counts, rows = (
        np.empty(MAX_STATE_COUNT + 1, np.int64),
        np.empty((site_count, MAX_STATE_COUNT + 1), np.int64),
    )
    for site in range(site_count):
        for state in range(len(counts)):
            counts[state] = 0
        for tip in range(known_count):
            for other_tip in nearest_tips[tip]:
                filled_states[site, tip] = states[site, other_tip]
                if states[site, other_tip] != MISSING_STATE:
                    break
            counts[filled_states[site, tip]] += 1
        next_row, remaining_count = offsets[site], known_count
        for state in range(len(counts)):
            is_complement = next_row == offsets[site] + 1 and counts[state] == remaining_count
            rows[site, state] = -1
            if MIN_CARRIER_COUNT <= counts[state] <= known_count - MIN_CARRIER_COUNT and not is_complement:
                rows[site, state], next_row, remaining_count = (
                    next_row,
                    next_row + 1,
                    remaining_count - counts[state],
                )
        offsets[site + 1] = next_row
    predictors = np.zeros((offsets[site_count], known_count), float32)
    for site in range(site_count):
        for tip in range(known_count):
            if rows[site, filled_states[site, tip]] >= 0:
                predictors[rows[site, filled_states[site, tip]], tip] = 1
    return predictors, offsets


@jit_alloc.add_fastmath(FASTMATH_FLAGS)
def _add_bayes_factors(z_scores: Float32Array, offsets: IntArray, ratios: Float32Array) -> None:
    """Add to `ratios` (site, lane) the mean Bayes factor of a site's `z_scores` (predictor, lane), or 1.

    A lane is one trait. Site i has the rows `offsets[i]:offsets[i + 1]` of `z_scores`, and gets 1 if there
    are none. The factor is exp(z² g / 2(1 + g)) / √(1 + g), with g = `EFFECT_VARIANCE`.
    """
    scale = float32(EFFECT_VARIANCE / (1 + EFFECT_VARIANCE) / 2 / np.log(2.0))
    for site in range(len(ratios)):
        predictor_count = offsets[site + 1] - offsets[site]
        weight = float32(1 / np.sqrt(1 + EFFECT_VARIANCE) / max(predictor_count, 1))
        for lane in range(LANE_COUNT):
            ratios[site, lane] += predictor_count == 0
        for predictor in range(offsets[site], offsets[site + 1]):
            for lane in range(LANE_COUNT):
                ratios[site, lane] += weight * compute_clamped_exp2(
                    scale * z_scores[predictor, lane] * z_scores[predictor, lane]
                )
