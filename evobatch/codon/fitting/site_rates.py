"""Maximum-likelihood rates of single sites, with and without dN/dS = 1, for FEL and MEME.

A site has the synonymous rate `alpha`, relative to the gene's. On each tested branch its nonsynonymous rate
is `beta` with the probability `p_plus`, and otherwise `omega_minus` × `alpha`. On the other branches it is
`beta_background`. Without parameters of their own, `p_plus` is 1 and `beta` equals `alpha`.
"""

from collections.abc import Sequence
from itertools import product
from typing import NamedTuple

import numpy as np

from evobatch.codon.engine.single_site import SingleSiteLikelihood
from evobatch.codon.fitting.batch_newton import DEFAULT_TOLERANCES, maximise_batch
from evobatch.codon.fitting.fit_result import FitResult
from evobatch.numerics.arrays import BoolArray, Float64Array, IntArray

MAX_RATE = 1e4  # as in HyPhy
SEARCH_TOLERANCE = 1e-5
NEWTON_TOLERANCES = DEFAULT_TOLERANCES._replace(max_final_step=0.3)
# A coordinate is log(value + shift), so that a value can reach zero. A rate's shift would give this many
# substitutions at a site; the shift of `p_plus` is this fraction of a branch.
SHIFT_SUBSTITUTIONS, SHIFT_BRANCHES, OMEGA_SHIFT = 0.3, 0.1, 0.1
# Starts, as the substitutions that `alpha` and `beta` would give on the whole tree.
START_SYNONYMOUS_COUNTS, START_NONSYNONYMOUS_COUNTS = (0.3, 3.0), (0.3, 1.2, 4.0, 12.0)
# Episodic starts: substitutions per branch at `beta`, and the number of branches that draw it.
START_EPISODE_LENGTHS, START_EPISODE_COUNTS = (0.7, 5.0), (1.0, 3.0)
# From a saturated `alpha`, an episodic search would be slow, and would stay on the likelihood's plateau.
MAX_START_SYNONYMOUS_COUNT = 10.0

# `alpha` is multiplied by this factor again and again, until the log-likelihood has lost this margin.
SATURATION_FACTOR, SATURATION_MARGIN = 6.0, 1.5
# A second fit replaces the first only if it gains this much, so that equal fits report the simpler one.
MIN_GAIN = 1e-3

SiteValues = dict[str, Float64Array]


class SiteRateFit(NamedTuple):
    """The optima of one hypothesis: `values` by parameter name and `log_likelihoods`, each by pattern."""

    values: SiteValues
    log_likelihoods: Float64Array

    def select(self, mask: BoolArray) -> SiteValues:
        """Return the parameter arrays by name, reduced to the site patterns in `mask` (pattern,)."""
        return {name: values[mask] for name, values in self.values.items()}

    def merge(self, mask: BoolArray, other: SiteRateFit) -> SiteRateFit:
        """Return a copy of this fit that takes the optimum of `other` wherever that is better by MIN_GAIN.

        `other` has one entry for each site pattern that is true in `mask` (pattern,), in order. The
        comparison is of log-likelihoods.
        """
        is_better = other.log_likelihoods > self.log_likelihoods[mask] + MIN_GAIN
        indices = np.flatnonzero(mask)[is_better]
        merged = SiteRateFit(
            {name: values.copy() for name, values in self.values.items()}, self.log_likelihoods.copy()
        )
        for name, values in other.select(is_better).items():
            merged.values[name][indices] = values
        merged.log_likelihoods[indices] = other.log_likelihoods[is_better]
        return merged


class SiteRateFitter:
    """Fits the rates of single sites, given the mutation rates and branch times of `global_fit`.

    The tested branches are those with a label in `global_fit`, or all if it has none.
    """

    def __init__(self, global_fit: FitResult) -> None:
        patterns, values, times = (
            global_fit.objective.patterns,
            global_fit.parameter_values,
            global_fit.branch_times,
        )
        labels, mutation_model = global_fit.objective.coordinates.branch_labels, patterns.mutation_model
        tested_mask = labels > 0 if labels.any() else labels == 0
        self._likelihood = SingleSiteLikelihood(
            patterns,
            mutation_model.build_matrix(values),
            times,
            tested_mask,
            mutation_model.compute_frequencies(values),
        )
        self.background_names = ("beta_background",) * bool(labels.any())
        self._tested_branch_count = int(tested_mask.sum())
        synonymous_rate, total_rate = mutation_model.compute_substitution_rate(np.array([0.0, 1.0]), values)
        # The rate that gives one substitution at a site. An empty set of branches is given a little time.
        tested_time, background_time = (max(times[mask].sum(), 1e-3) for mask in (tested_mask, ~tested_mask))
        self._unit_rates = {
            "alpha": 1 / (synonymous_rate * (tested_time + background_time)),
            "beta": 1 / ((total_rate - synonymous_rate) * tested_time),
            "beta_background": 1 / ((total_rate - synonymous_rate) * background_time),
        }
        self._shifts = {name: SHIFT_SUBSTITUTIONS * rate for name, rate in self._unit_rates.items()} | {
            "omega_minus": OMEGA_SHIFT,
            "p_plus": SHIFT_BRANCHES / self._tested_branch_count,
        }

    def evaluate(self, pattern_indices: IntArray, values: SiteValues, tolerance: float) -> Float64Array:
        """Return log-likelihoods (row, point) of the `pattern_indices` (row,), to the relative `tolerance`.

        Each array of `values` is broadcast to (row, point). `alpha`, the synonymous rate, is required. A
        tested branch has the nonsynonymous rate `beta` (default `alpha`) with the probability `p_plus`
        (default 1), and otherwise `omega_minus` (default 0) × `alpha`. Other branches have `beta_background`
        (default 0).
        """
        alpha = values["alpha"]
        columns = (
            alpha,
            alpha * values.get("omega_minus", 0.0),
            values.get("beta", alpha),
            values.get("beta_background", 0.0),
            1 - values.get("p_plus", 1.0),
        )
        points = np.stack(np.broadcast_arrays(np.empty((len(pattern_indices), 1)), *columns)[1:], axis=-1)
        return self._likelihood.evaluate(pattern_indices, points, tolerance)

    def _maximise(
        self, pattern_indices: IntArray, names: Sequence[str], start_groups: Sequence[Sequence[SiteValues]]
    ) -> SiteRateFit:
        """Return the best optimum over the parameters `names` for each site pattern in `pattern_indices`.

        A search begins at the best start of each of `start_groups`. A start maps each of `names` to a scalar
        or to an array with the shape of `pattern_indices`, (pattern,). The result's arrays have that shape
        too.
        """
        pattern_count = len(pattern_indices)
        shifts = np.array([self._shifts[name] for name in names])
        max_values = np.array([MAX_RATE if name in self._unit_rates else 1.0 for name in names])

        def decode(points: Float64Array) -> SiteValues:
            """Return the values by parameter name, each (...), at the optimiser's `points` (..., name)."""
            values = np.clip(shifts * np.expm1(points), 0.0, max_values)
            return dict(zip(names, np.moveaxis(values, -1, 0), strict=True))

        upper_bounds, start_points = np.log1p(max_values / shifts), []
        for starts in start_groups:
            values = np.array(
                [[np.broadcast_to(start[name], pattern_count) for name in names] for start in starts]
            )
            points = np.minimum(np.log1p(values.transpose(2, 0, 1) / shifts), upper_bounds)
            best_starts = np.zeros(pattern_count, dtype=np.int64)
            if len(starts) > 1:
                best_starts = self.evaluate(pattern_indices, decode(points), SEARCH_TOLERANCE).argmax(axis=1)
            start_points.append(points[np.arange(pattern_count), best_starts])
        problem_patterns = np.tile(pattern_indices, len(start_groups))
        points, log_likelihoods = maximise_batch(
            lambda indices, points: self.evaluate(
                problem_patterns[indices], decode(points), SEARCH_TOLERANCE
            ),
            np.concatenate(start_points),
            np.zeros(len(names)),
            upper_bounds,
            NEWTON_TOLERANCES,
            len(start_groups),
        )
        best_groups = log_likelihoods.reshape(len(start_groups), pattern_count).argmax(axis=0)
        best_indices = best_groups * pattern_count + np.arange(pattern_count)
        return SiteRateFit(decode(points[best_indices]), log_likelihoods[best_indices])

    def fit_constant_rates(self, pattern_indices: IntArray) -> SiteRateFit:
        """Fit FEL's alternative, with one nonsynonymous rate on all tested branches, to each site pattern.

        The result has an entry for each of `pattern_indices` (pattern,). Its values are the synonymous rate
        `alpha`, the nonsynonymous rate `beta` and, if some branches are not tested, their `beta_background`.
        """
        starts = [
            {
                name: np.array(rate * (synonymous_count if name == "alpha" else count))
                for name, rate in self._unit_rates.items()
            }
            for synonymous_count, count in product(START_SYNONYMOUS_COUNTS, START_NONSYNONYMOUS_COUNTS)
        ]
        names = ("alpha", "beta", *self.background_names)
        fit = self._maximise(pattern_indices, names, [starts])
        start = self._probe_saturation(pattern_indices, fit)
        is_probed = start["alpha"] > fit.values["alpha"]
        saturated_start = {name: values[is_probed] for name, values in start.items()}
        return fit.merge(is_probed, self._maximise(pattern_indices[is_probed], names, [[saturated_start]]))

    def _probe_saturation(self, pattern_indices: IntArray, fit: SiteRateFit) -> SiteValues:
        """Return the values of `fit` by name, with a larger synonymous rate `alpha` where that is better.

        `fit` and the result have one entry for each site pattern in `pattern_indices` (pattern,). Beyond a
        first optimum, the likelihood can rise again as synonymous changes saturate short branches.
        """
        alpha, best_log_likelihoods = fit.values["alpha"].copy(), fit.log_likelihoods.copy()
        rows, probes = np.flatnonzero(alpha > self._unit_rates["alpha"]), alpha.copy()
        while len(rows):
            probes[rows] = np.minimum(SATURATION_FACTOR * probes[rows], MAX_RATE)
            values = {name: values[rows, None] for name, values in (fit.values | {"alpha": probes}).items()}
            gains = (
                self.evaluate(pattern_indices[rows], values, SEARCH_TOLERANCE)[:, 0]
                - best_log_likelihoods[rows]
            )
            alpha[rows[gains > 0]] = probes[rows[gains > 0]]
            best_log_likelihoods[rows] += np.maximum(gains, 0.0)
            rows = rows[(gains > -SATURATION_MARGIN) & (probes[rows] < MAX_RATE)]
        return fit.values | {"alpha": alpha}

    def fit_episodic_rates(self, pattern_indices: IntArray, constant_values: SiteValues) -> SiteRateFit:
        """Fit MEME's alternative to each site pattern in `pattern_indices` (pattern,).

        `constant_values` holds their estimates from `fit_constant_rates`, as (pattern,) arrays: the
        synonymous rate `alpha`, the nonsynonymous rate `beta`, and any `beta_background`. The result adds
        `p_plus`, the probability that a tested branch has `beta`, and `omega_minus`, its dN/dS otherwise.
        """
        alpha, beta = constant_values["alpha"], constant_values["beta"]
        omega = np.minimum(beta / np.maximum(alpha, 1e-12), 1.0)
        max_alpha = MAX_START_SYNONYMOUS_COUNT * self._unit_rates["alpha"]
        groups = [
            [
                constant_values
                | {
                    "alpha": np.minimum(np.maximum(alpha, min_alpha), max_alpha),
                    "beta": np.array(length * self._tested_branch_count * self._unit_rates["beta"]),
                    "omega_minus": omega_minus,
                    "p_plus": np.array(min(count / self._tested_branch_count, 0.7)),
                }
                for count in START_EPISODE_COUNTS
                for min_alpha, omega_minus in (
                    (0.0, np.zeros_like(omega)),
                    (0.0, 0.7 * omega),
                    (0.3 * beta, np.ones_like(omega)),
                    (self._unit_rates["alpha"], 0.1 * omega),
                )
            ]
            for length in START_EPISODE_LENGTHS
        ]
        names = ("alpha", "beta", "omega_minus", "p_plus", *self.background_names)
        return self._maximise(pattern_indices, names, groups)

    def fit_null(self, pattern_indices: IntArray, alternative_values: SiteValues) -> SiteRateFit:
        """Fit the null, in which `beta` equals `alpha`, to each site pattern in `pattern_indices` (pattern,).

        `alternative_values` holds their estimates under FEL's or MEME's alternative, as (pattern,) arrays by
        name, including the synonymous rate `alpha` and the nonsynonymous rate `beta`. The result has the same
        parameters, except `beta`.
        """
        alpha, beta = alternative_values["alpha"], alternative_values["beta"]
        starts = [
            alternative_values | {"alpha": np.array(count * self._unit_rates["beta"])}
            for count in (0.3, 0.8, 2.0, 5.0, 12.0, 30.0)
        ]
        groups = [starts]
        if "p_plus" in alternative_values:
            groups = [
                [start | {"p_plus": np.array(1.0), "omega_minus": np.array(0.5)} for start in starts],
                [*starts, alternative_values | {"alpha": np.sqrt((alpha + self._shifts["alpha"]) * beta)}],
            ]
        return self._maximise(
            pattern_indices, [name for name in alternative_values if name != "beta"], groups
        )
