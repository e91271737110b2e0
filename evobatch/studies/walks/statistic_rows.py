"""The rows of the walk study's `summary.csv`."""

import math
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

ValueArray = NDArray[Any]


class StatisticRow(NamedTuple):
    """One row of `summary.csv`. `n` is the sample size, and a field that does not apply is NaN or ""."""

    statistic: str
    estimator: str
    group: str
    value: float
    standard_error: float
    p_value: float
    n: int


def compute_mean_row(statistic: str, values: ValueArray, group: str, estimator: str = "") -> StatisticRow:
    """Return a row with the mean and standard error of the 1-D sample `values`, ignoring NaN.

    `statistic`, `group` and `estimator` label the row. The mean is NaN without values, and the standard error
    with fewer than two.
    """
    observed = values[~np.isnan(values.astype(float))].astype(float)
    standard_error = observed.std(ddof=1) / math.sqrt(len(observed)) if len(observed) > 1 else math.nan
    return StatisticRow(
        statistic,
        estimator,
        group,
        observed.mean() if len(observed) else math.nan,
        standard_error,
        math.nan,
        len(observed),
    )
