"""Whether whole genes change faster or slower with a trait: a signed statistic, and an effect size."""

import numpy as np
from scipy.special import betainc, ndtri

from evobatch.association.genome.branch_model import MAX_RESIDUAL
from evobatch.numerics.arrays import Float32Array, Float64Array

NEWTON_STEPS = 12
# The standard deviation of a normal prior on a log rate ratio, which keeps it finite for a count of zero.
LOG_RATIO_PRIOR_SD = 2.0


class RateScorer:
    """Scores the `observed` changes (gene, branch) against their `expected` numbers, for any traits.

    `dispersions` (branch,) are those of the negative binomial. Each count becomes a normal score, clipped so
    that no single lineage decides, and weighted by its Fisher information for a log rate.
    """

    def __init__(self, observed: Float32Array, expected: Float64Array, dispersions: Float64Array) -> None:
        self._observed, self._expected, self._dispersions = observed.astype(np.float64), expected, dispersions
        shapes, probabilities = 1 / dispersions, 1 / (1 + dispersions * expected)
        # The mid-point of the distribution function's step. The beta function extends it to fractions.
        mid_p_values = (
            betainc(shapes, self._observed + 1e-12, probabilities)
            + betainc(shapes, self._observed + 1, probabilities)
        ) / 2
        self._information = expected * probabilities
        self._weighted_residuals = np.sqrt(self._information) * ndtri(mid_p_values).clip(
            -MAX_RESIDUAL, MAX_RESIDUAL
        )

    def compute_statistics(self, levels: Float32Array) -> Float64Array:
        """Return z-statistics (gene, trait) for the slope of the residuals on `levels` (branch, trait).

        A level is the trait's value on a branch. A gene gets 0 if its branches with data have equal levels.
        """
        values = levels.astype(np.float64)
        total_information = self._information.sum(axis=1, keepdims=True) + 1e-30
        means = self._information @ values / total_information
        variances = self._information @ values**2 - total_information * means**2
        scores = self._weighted_residuals @ values - means * self._weighted_residuals.sum(
            axis=1, keepdims=True
        )
        return np.asarray(scores / np.sqrt(np.maximum(variances, 0.0) + 1e-3))

    def split_scores(self, levels: Float32Array) -> Float64Array:
        """Return each branch's term (gene, branch) of the numerator of the z-statistic for one trait.

        `levels` (branch,) is the trait's value on each branch. A term is the weighted residual of the
        branch's count × its centred level, so it is positive where it supports a faster rate at higher
        levels.
        """
        means = self._information @ levels / (self._information.sum(axis=1) + 1e-30)
        return np.asarray(self._weighted_residuals * (levels - means[:, None]))

    def estimate_log_ratios(self, predictors: Float64Array) -> tuple[Float64Array, Float64Array]:
        """Regress the counts on `predictors` (branch, column), the trait first and then any covariates.

        Returns the change in log rate per unit of the trait, and its standard error; both have shape (gene,).
        """
        design = np.column_stack([predictors, np.ones(len(predictors))])
        column_count = design.shape[1]
        products = (design[:, :, None] * design[:, None]).reshape(len(design), -1)
        coefficients, prior_precision = np.zeros((len(self._observed), column_count)), LOG_RATIO_PRIOR_SD**-2
        for _ in range(NEWTON_STEPS):
            means = self._expected * np.exp(coefficients @ design.T)
            scales = 1 / (1 + self._dispersions * means)
            information = ((means * scales) @ products).reshape(-1, column_count, column_count)
            covariances = np.linalg.inv(information + prior_precision * np.eye(column_count))
            gradients = ((self._observed - means) * scales) @ design - prior_precision * coefficients
            steps = np.matvec(covariances, gradients)
            coefficients += steps / np.maximum(abs(steps).max(axis=1, keepdims=True), 1.0)
        return coefficients[:, 0], np.sqrt(covariances[:, 0, 0])
