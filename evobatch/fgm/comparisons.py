"""Statistics that compare groups of walks.

NaN marks a missing input value, or a result for which the sample is too small.
"""

import math
import warnings
from typing import Any

import numpy as np
import scipy
from numpy.typing import NDArray

SampleArray = NDArray[Any]
BOOTSTRAP_COUNT = 999


def run_ks_test(first_sample: SampleArray, second_sample: SampleArray) -> tuple[float, float, int]:
    """Run the two-sample Kolmogorov-Smirnov test on the 1-D arrays `first_sample` and `second_sample`.

    Returns
    -------
    distance : float
        Largest difference between the empirical distribution functions; NaN if a sample is empty.
    p_value : float
        Two-sided p-value.
    sample_size : int
        Number of values in both samples that are not NaN.
    """
    first_sample, second_sample = (values[~np.isnan(values)] for values in (first_sample, second_sample))
    sample_size = len(first_sample) + len(second_sample)
    if not (len(first_sample) and len(second_sample)):
        return math.nan, math.nan, sample_size
    # SciPy warns where it replaces the exact p-value by the asymptotic one.
    with warnings.catch_warnings(action="ignore", category=RuntimeWarning):
        result = scipy.stats.ks_2samp(first_sample, second_sample)
    return float(result.statistic), float(result.pvalue), sample_size


def fit_slope(x: SampleArray, y: SampleArray) -> tuple[float, float, int]:
    """Regress `y` on `x`, both of shape (points,), by least squares, skipping points where `y` is NaN.

    Returns
    -------
    slope, standard_error : float
        NaN if there are fewer than three points or `x` is constant.
    point_count : int
        Number of points used.
    """
    is_observed = ~np.isnan(y)
    x, y = x[is_observed].astype(float), y[is_observed]
    if len(x) < 3 or x.min() == x.max():
        return math.nan, math.nan, len(x)
    x, y = x - x.mean(), y - y.mean()
    x_sum_of_squares = np.square(x).sum()
    slope = (x * y).sum() / x_sum_of_squares
    return slope, math.sqrt(np.square(y - slope * x).sum() / (len(x) - 2) / x_sum_of_squares), len(x)


def compute_empirical_p_value(observed: float, null_statistics: SampleArray) -> float:
    """Return the fraction of `null_statistics` that are at least `observed`, counting `observed` as one.

    `null_statistics` has shape (draws,), and its NaN entries are ignored. The result is NaN if `observed` is
    NaN or no entry remains.
    """
    null_statistics = null_statistics[~np.isnan(null_statistics)]
    if math.isnan(observed) or not len(null_statistics):
        return math.nan
    return (1 + int((null_statistics >= observed).sum())) / (1 + len(null_statistics))


def compute_product_sums(x: SampleArray, y: SampleArray) -> SampleArray:
    """Return n, Σx, Σy, Σx², Σy² and Σxy over the last axis of `x` and `y`, with shape (..., 6).

    `x` and `y` are paired samples that broadcast to shape (..., n).
    """
    x, y = np.broadcast_arrays(x, y)
    return np.stack([term.sum(axis=-1) for term in (np.ones_like(x), x, y, x * x, y * y, x * y)], axis=-1)


def bootstrap_r_squared(sums: SampleArray, rng: np.random.Generator) -> tuple[SampleArray, SampleArray]:
    """Compute each method's pooled r², and its bootstrap distribution over walks.

    Parameters
    ----------
    sums
        The sums n, Σx, Σy, Σx², Σy² and Σxy along the last axis, with shape (walks, methods, 6).
    rng
        Generator that resamples the walks.

    Returns
    -------
    r_squared : ndarray of shape (methods,)
    resampled_r_squared : ndarray of shape (BOOTSTRAP_COUNT, methods)
    """
    resampled = [sums[rng.integers(len(sums), size=len(sums))].sum(axis=0) for _ in range(BOOTSTRAP_COUNT)]
    return _compute_r_squared(sums.sum(axis=0)), _compute_r_squared(np.array(resampled))


def _compute_r_squared(sums: SampleArray) -> SampleArray:
    """Return the squared Pearson correlation from `sums`, which are n, Σx, Σy, Σx², Σy² and Σxy.

    `sums` has shape (..., 6). The result has shape (...), and is undefined (normally NaN) where either
    variable is constant.
    """
    count, x, y, xx, yy, xy = np.moveaxis(sums, -1, 0)
    with np.errstate(invalid="ignore", divide="ignore"):
        return np.asarray((count * xy - x * y) ** 2 / ((count * xx - x * x) * (count * yy - y * y)))
