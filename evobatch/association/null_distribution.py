"""The Monte Carlo null distribution of a trait's statistic, accumulated in constant memory."""

from collections.abc import Iterator

import numpy as np

from evobatch.association.kernels import LANE_COUNT
from evobatch.association.options import (
    DEFAULT_MAX_SIMULATIONS,
    HISTOGRAM_BIN_STARTS,
    TraitTestOptions,
    get_margin,
)
from evobatch.association.scoring import AssociationScorer
from evobatch.numerics.arrays import Float32Array, Float64Array, IntArray

# A test does not stop early before this many simulated traits, because the site p-values need them.
MIN_SIMULATIONS = 1999
# Log ratios this close are tied, and ties count against rejection.
TIE_TOLERANCE = 1e-4
# The weights of this many batches are stored, as a sample from the null distribution.
MAX_STORED_BATCHES = 4
# Only this many of a gene's highest-scoring sites can be discovered.
MAX_DISCOVERED_SITES = 1000


class NullDistribution:
    """A sequential Monte Carlo test (Besag and Clifford 1991), which runs on construction.

    Traits are simulated until `options.stop_after` have reached the observed statistic, but at least
    `MIN_SIMULATIONS` and at most `options.max_simulations`.

    Parameters
    ----------
    scorer
        Scores branch weights against the gene.
    observed_weights
        Shape (weight row, branch, lane), with the observed trait in lane 0: each branch's probability of a
        change, of a derived state, and of any individual states.
    null_batches
        Yields such weights without end, with a simulated trait in every lane.
    options
        The hypotheses and the stopping rule.

    Attributes
    ----------
    p_value, observed_statistic
        The gene's p-value and log likelihood ratio.
    rank_p_value
        The p-value without the margin, which is uniform for a trait that is drawn at random.
    observed_site_ratios
        Likelihood ratios, in the order of `scorer.scored_site_indices`.
    simulation_count, exceedance_count, tie_count
        The simulated traits: all, those that reached the observed statistic, and those that tied with it.
    histogram
        Counts of the simulated statistics, in the bins of `HISTOGRAM_BIN_STARTS`.
    simulated_weights
        The branch weights of the first `MAX_STORED_BATCHES` batches.
    """

    def __init__(
        self,
        scorer: AssociationScorer,
        observed_weights: Float32Array,
        null_batches: Iterator[Float32Array],
        options: TraitTestOptions,
    ) -> None:
        statistic, ratios, hypothesis_statistics = scorer(
            observed_weights, options.hypotheses, per_hypothesis=True
        )
        self.observed_statistic, self.observed_site_ratios, self._observed_hypothesis_statistics = (
            float(statistic[0]),
            ratios[:, 0],
            hypothesis_statistics[:, 0],
        )
        self.simulated_weights: list[Float32Array] = []
        site_thresholds = ratios[:, :1] * np.float32(1 - TIE_TOLERANCE)
        self._ranked_sites = np.argsort(-self.observed_site_ratios, kind="stable")[:MAX_DISCOVERED_SITES]
        self._ranked_sites = self._ranked_sites[self.observed_site_ratios[self._ranked_sites] > 1]
        sorted_thresholds = site_thresholds[self._ranked_sites[::-1], 0]

        self.simulation_count = self.exceedance_count = self.tie_count = self._hypothesis_simulation_count = (
            self._site_simulation_count
        ) = 0
        self.histogram = np.zeros(len(HISTOGRAM_BIN_STARTS), np.int64)
        # Row 0 is counted with the margin, and row 1 without it.
        self._exceedances_by_hypothesis = np.zeros((2, len(options.hypotheses)), np.int64)
        margin, margin_exceedance_count = get_margin(options.hypotheses), 0
        hypothesis_margins = np.array([(get_margin([name]), TIE_TOLERANCE) for name in options.hypotheses]).T
        self._exceedances_by_site = np.zeros(len(ratios), np.int64)
        self._null_site_histogram = np.zeros(len(sorted_thresholds) + 1, np.int64)
        min_simulations = min(MIN_SIMULATIONS, options.max_simulations)
        while self.simulation_count < options.max_simulations and (
            self.simulation_count < min_simulations or self.exceedance_count < options.stop_after
        ):
            weights = next(null_batches)
            self.simulated_weights += [weights] * (len(self.simulated_weights) < MAX_STORED_BATCHES)
            per_hypothesis = options.tests_hypotheses_separately or self.simulation_count < min_simulations
            statistic, ratios, hypothesis_statistics = scorer(
                weights, options.hypotheses, per_hypothesis=per_hypothesis
            )
            exceedances = self.exceedance_count + np.cumsum(
                statistic >= self.observed_statistic - TIE_TOLERANCE
            )
            required_lanes = max(
                min_simulations - self.simulation_count,
                1 + int(np.searchsorted(exceedances, options.stop_after)),
            )
            lane_count = min(LANE_COUNT, required_lanes, options.max_simulations - self.simulation_count)
            self.simulation_count, self.exceedance_count = (
                self.simulation_count + lane_count,
                int(exceedances[lane_count - 1]),
            )
            margin_exceedance_count += int((statistic[:lane_count] >= self.observed_statistic - margin).sum())
            self.tie_count += int(
                (abs(statistic[:lane_count] - self.observed_statistic) <= TIE_TOLERANCE).sum()
            )
            bins = np.searchsorted(HISTOGRAM_BIN_STARTS[1:], statistic[:lane_count], side="right")
            self.histogram += np.bincount(bins, minlength=len(HISTOGRAM_BIN_STARTS))
            if per_hypothesis:
                self._hypothesis_simulation_count += lane_count
                self._exceedances_by_hypothesis += (
                    hypothesis_statistics[:, :lane_count]
                    >= self._observed_hypothesis_statistics[:, None] - hypothesis_margins[..., None]
                ).sum(axis=2)
            if self.simulation_count > DEFAULT_MAX_SIMULATIONS + LANE_COUNT:
                continue  # a site's p-value need not be smaller, however many genes there are
            self._site_simulation_count = self.simulation_count
            self._exceedances_by_site += (ratios[:, :lane_count] >= site_thresholds).sum(axis=1)
            if len(sorted_thresholds):
                high_ratios = ratios[:, :lane_count][ratios[:, :lane_count] >= sorted_thresholds[0]]
                threshold_counts = np.searchsorted(sorted_thresholds, high_ratios, side="right")
                self._null_site_histogram += np.bincount(
                    threshold_counts, minlength=len(self._null_site_histogram)
                )
        has_stopped_early = (
            self.simulation_count > min_simulations and self.exceedance_count >= options.stop_after
        )
        self.p_value, self.rank_p_value = (
            count / self.simulation_count if has_stopped_early else (count + 1) / (self.simulation_count + 1)
            for count in (margin_exceedance_count, self.exceedance_count)
        )

    def compute_hypothesis_p_values(self, *, with_margin: bool = True) -> Float64Array:
        """Return the gene's p-value under each of `options.hypotheses` alone, with shape (hypothesis,).

        Unless `with_margin` is set, each is computed like `rank_p_value`.
        """
        counts = self._exceedances_by_hypothesis[0 if with_margin else 1]
        return np.asarray((counts + 1) / (self._hypothesis_simulation_count + 1))

    def compute_site_p_values(self) -> Float64Array:
        """Return a p-value per scored site, from that same site's ratios under the simulated traits.

        The shape is (scored site,), in the order of `scorer.scored_site_indices`.
        """
        return (self._exceedances_by_site + 1) / (self._site_simulation_count + 1)

    def estimate_false_site_counts(self) -> tuple[IntArray, Float64Array]:
        """Estimate the number of false discoveries at each top-ranked site's threshold.

        Returns
        -------
        ranked_sites
            Shape (rank,): indices among the scored sites of those with a ratio above 1, highest first.
        false_counts
            Shape (rank,): the mean number of sites per simulated trait with at least that site's ratio.
        """
        return self._ranked_sites, (np.cumsum(self._null_site_histogram[:0:-1]) + 1) / (
            self._site_simulation_count + 1
        )
