"""Poisson regression with a log link, for a few indicator variables."""

from typing import NamedTuple

import numpy as np

from evobatch.numerics.arrays import Float64Array


class RegressionResult(NamedTuple):
    """Maximum-likelihood coefficients on the log scale, and their standard errors, shape (predictors,)."""

    coefficients: Float64Array
    standard_errors: Float64Array
    log_likelihood: float  # omits the term -Σ log(count!), which depends only on the counts


def fit_poisson_regression(design: Float64Array, counts: Float64Array) -> RegressionResult | None:
    """Fit log E[`counts`] = `design` @ coefficients by Newton's method.

    `design` has shape (observations, predictors), and `counts` (observations,). Returns None if there is no
    unique finite estimate, as when the counts of a group are all zero.
    """
    if not counts.any() or np.linalg.matrix_rank(design) < design.shape[1]:
        return None
    coefficients: Float64Array = np.linalg.lstsq(design, np.log(counts + 0.5))[0].astype(float)
    for _ in range(25):
        means = np.exp(design @ coefficients)
        covariance = np.linalg.inv(design.T * means @ design)
        step = covariance @ design.T @ (counts - means)
        if np.abs(step).max() < 1e-9:
            return RegressionResult(
                coefficients, np.sqrt(np.diag(covariance)), counts @ np.log(means) - means.sum()
            )
        coefficients = coefficients + step
    return None
