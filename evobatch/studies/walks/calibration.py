"""The probability that an estimator claims for its best order, against how often that order is true."""

import math
from collections.abc import Iterator

import numpy as np
import xarray as xr

from evobatch.fgm.comparisons import compute_empirical_p_value, fit_slope
from evobatch.numerics.seeds import compute_stream_key
from evobatch.studies.walks.statistic_rows import StatisticRow, compute_mean_row

FIFTHS = tuple(f"claimed fifth {number}" for number in range(1, 6))


def iter_calibration_rows(dataset: xr.Dataset, estimator: str) -> Iterator[StatisticRow]:
    """Yield the claimed, observed and chance rates at which the best order of `estimator` is the true one.

    `dataset` needs `top_order_probability` and `true_order_rank` (walk, estimator), and the dimension
    `order`. `estimator` is a label such as "fa". The rows are `top_order_probability` and
    `true_order_is_top`, for all walks and then for each quintile of the claimed probability, and last
    `chance_true_order_is_top`.
    """
    claimed, rank = (
        dataset[name].sel(estimator=estimator).values for name in ("top_order_probability", "true_order_rank")
    )
    ascending = np.argsort(claimed, kind="stable")
    for group, walks in (
        ("walks", np.arange(len(claimed))),
        *zip(FIFTHS, np.array_split(ascending, len(FIFTHS)), strict=True),
    ):
        yield compute_mean_row("top_order_probability", claimed[walks], group, estimator)
        yield compute_mean_row("true_order_is_top", rank[walks] == 1, group, estimator)
    uniform_probability = 1 / dataset.sizes["order"]
    yield StatisticRow(
        "chance_true_order_is_top", estimator, "walks", uniform_probability, math.nan, math.nan, len(claimed)
    )


def compute_accuracy_slope(dataset: xr.Dataset, estimator: str, trial_count: int, seed: int) -> StatisticRow:
    """Return the row with the slope of whether the best order is true on its probability (Figures S3, S7).

    `dataset` needs `top_order_probability`, `true_order_rank` and `viable_orders` (walk, estimator), which
    are read at the label `estimator`. Only walks with a viable order count. The one-sided p-value is from
    `trial_count` trials, drawn from `seed`, in which a random viable order of each walk is taken as true.
    """
    claimed, rank, viable_count = (
        dataset[name].sel(estimator=estimator).values
        for name in ("top_order_probability", "true_order_rank", "viable_orders")
    )
    is_viable, rng = viable_count > 0, np.random.default_rng(compute_stream_key(seed, "accuracy slope"))
    claimed, null_probabilities = claimed[is_viable], 1 / viable_count[is_viable]
    slope, standard_error, walk_count = fit_slope(claimed, 1.0 * (rank[is_viable] == 1))
    trial_slopes = [
        fit_slope(claimed, 1.0 * (rng.random(len(claimed)) < null_probabilities))[0]
        for _ in range(trial_count)
    ]
    p_value = compute_empirical_p_value(slope, np.array(trial_slopes))
    return StatisticRow(
        "slope_true_order_is_top_on_top_order_probability",
        estimator,
        "walks",
        slope,
        standard_error,
        p_value,
        walk_count,
    )
