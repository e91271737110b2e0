"""Approximate Bayesian computation from a table of simulations with parameters drawn from their priors.

A parameter is given as its quantile in its prior, so every prior is uniform from 0 to 1. Statistics are
reduced to regression estimates of the parameters (Fearnhead and Prangle 2012). The simulations whose
estimates are nearest the observed ones are accepted, and their parameters are corrected for the remaining
difference by local linear regression (Beaumont, Zhang and Balding 2002).
"""

import math
from typing import NamedTuple

import numpy as np
from scipy.special import ndtr, ndtri

from evobatch.numerics.arrays import Float64Array, IntArray

MIN_ACCEPTED, MAX_TRAINING_ROWS, MAX_COMPONENTS = 100, 50_000, 14
# The regression has at most one quadratic term for this many simulations, which keeps it from overfitting.
ROWS_PER_TERM = 50
CREDIBLE_QUANTILES = (0.05, 0.95)
COVERAGE_TRIALS = 200
COVARIANCE_SHRINKAGE = 0.1


class PosteriorSample(NamedTuple):
    """The accepted simulations for one set of statistics."""

    rows: IntArray  # shape (accepted,): indices into the table, the nearest first
    quantiles: Float64Array  # shape (accepted, parameters): their corrected parameters


class ReferenceTable:
    """Simulations, and the regression that estimates their parameters.

    Parameters
    ----------
    quantiles
        Each simulation's parameters as prior quantiles, with shape (simulations, parameters). There must be
        more than `COVERAGE_TRIALS` simulations, in random order.
    statistics
        Each simulation's finite statistics, with shape (simulations, statistics).
    """

    def __init__(self, quantiles: Float64Array, statistics: Float64Array) -> None:
        self._quantiles, self._statistics = quantiles, statistics
        self._accepted_count = max(MIN_ACCEPTED, round(1.5 * math.sqrt(len(quantiles))))
        training = statistics[-MAX_TRAINING_ROWS:]
        self._sorted_columns = np.sort(training.T)
        ranks = self._compute_ranks(training)
        component_count = min(MAX_COMPONENTS, math.isqrt(2 * len(training) // ROWS_PER_TERM))
        self._components = np.linalg.eigh(ranks.T @ ranks)[1][:, -component_count:]
        terms = self._build_terms(training)
        gram = terms.T @ terms
        gram += np.diag(1e-4 * gram.diagonal() + 1e-9)
        self._coefficients = np.linalg.solve(gram, terms.T @ (quantiles[-MAX_TRAINING_ROWS:] - 0.5))
        batches = np.array_split(statistics, math.ceil(len(statistics) / MAX_TRAINING_ROWS))
        self._estimates = np.concatenate([self._build_terms(batch) @ self._coefficients for batch in batches])

    def sample_posterior(self, observed: Float64Array, excluded_row: int | None = None) -> PosteriorSample:
        """Return the simulations nearest to the statistics `observed`, of shape (statistics,).

        The result has their indices in the table and their corrected parameters, as prior quantiles.
        `excluded_row` is the index of a simulation that may not be accepted, or None.
        """
        offsets = self._estimates - self._build_terms(observed[None]) @ self._coefficients
        distances = np.einsum("ij,ij->i", offsets, offsets)
        if excluded_row is not None:
            distances[excluded_row] = np.inf
        rows = np.argpartition(distances, self._accepted_count)[: self._accepted_count]
        rows = rows[np.lexsort((rows, distances[rows]))]
        # On the probit scale the correction cannot leave the prior.
        values, design = ndtri(self._quantiles[rows]), np.column_stack([np.ones(len(rows)), offsets[rows]])
        coefficients, _, rank, _ = np.linalg.lstsq(design, values, rcond=1e-6)
        residuals = (values - design @ coefficients) * math.sqrt(len(rows) / (len(rows) - rank))
        return PosteriorSample(rows, ndtr(coefficients[0] + residuals))

    def estimate_coverage(self) -> Float64Array:
        """Return how often the 90% credible interval contains the true value, with shape (parameters,).

        Each is a fraction of the first COVERAGE_TRIALS simulations, which are taken in turn as the data.
        """
        is_covered = []
        for row in range(COVERAGE_TRIALS):
            posterior = self.sample_posterior(self._statistics[row], excluded_row=row)
            low, high = compute_credible_interval(posterior.quantiles)
            is_covered.append((low <= self._quantiles[row]) & (self._quantiles[row] <= high))
        return np.asarray(np.mean(is_covered, axis=0))

    def compute_fit_p_value(self, observed: Float64Array, posterior: PosteriorSample) -> float:
        """Return the fraction of the `posterior` simulations as atypical as the `observed` statistics.

        `observed` has shape (statistics,), and `posterior` is its result from `sample_posterior`. The measure
        is the Mahalanobis distance from their common mean, and `observed` counts as one of them.
        """
        pooled = np.vstack([observed, self._statistics[posterior.rows]])
        pooled = (pooled - pooled.mean(axis=0)) / np.maximum(pooled.std(axis=0), 1e-9)
        covariance = pooled.T @ pooled / len(pooled) + COVARIANCE_SHRINKAGE * np.eye(pooled.shape[1])
        distances = (pooled * np.linalg.solve(covariance, pooled.T).T).sum(axis=1)
        return float(np.mean(distances >= distances[0] * (1 - 1e-9)))

    def _compute_ranks(self, statistics: Float64Array) -> Float64Array:
        """Return the midrank of each of `statistics` among the training rows, scaled from -1 to 1.

        `statistics` and the result have shape (simulations, statistics), and each column is ranked
        separately.
        """
        midranks = [
            reference.searchsorted(column, "left") + reference.searchsorted(column, "right")
            for reference, column in zip(self._sorted_columns, statistics.T, strict=True)
        ]
        return np.asarray(np.column_stack(midranks) / self._sorted_columns.shape[1] - 1.0)

    def _build_terms(self, statistics: Float64Array) -> Float64Array:
        """Return the design matrix (simulations, terms) for `statistics`, of shape (simulations, statistics).

        Its columns are 1, each statistic's scaled rank, and the pairwise products of the ranks' leading
        principal components.
        """
        ranks = self._compute_ranks(statistics)
        scores = ranks @ self._components
        first, second = np.triu_indices(scores.shape[1])
        return np.column_stack([np.ones(len(ranks)), ranks, scores[:, first] * scores[:, second]])


def compute_credible_interval(quantiles: Float64Array) -> Float64Array:
    """Return the lower and upper ends of each parameter's central 90% interval, with shape (2, parameters).

    `quantiles` (samples, parameters) is a posterior sample, in which each value is a quantile of its prior.
    """
    return np.quantile(quantiles, CREDIBLE_QUANTILES, axis=0, method="weibull")
