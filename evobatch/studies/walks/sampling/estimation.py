"""Estimates of the drawn settings from the observed measurements, with their table and findings."""

from collections.abc import Iterator, Mapping
from itertools import combinations

import numpy as np
import pandas as pd
import xarray as xr

from evobatch.config.intervals import Interval
from evobatch.fgm.time_series import TimeSeries, compute_group_generations, compute_statistics
from evobatch.numerics.approximate_bayes import (
    CREDIBLE_QUANTILES,
    ReferenceTable,
    compute_credible_interval,
)
from evobatch.numerics.arrays import Float64Array, IntArray
from evobatch.study_interface import Block

# A setting is identified if its 90% interval is at most this fraction of the prior's 90% interval.
MAX_IDENTIFIED_WIDTH = 0.75
# Two settings are confounded if their posterior correlation is at least this strong.
MIN_CONFOUNDED_CORRELATION = 0.7
# A posterior median within this fraction of an end of the prior suggests that the prior is too narrow.
EDGE_FRACTION = 0.05
MAX_MISFIT_P_VALUE = 0.02
ESTIMATE_COLUMNS = (
    *("posterior_median", "posterior_low", "posterior_high", "prior_low", "prior_high", "relative_width"),
    *("identified", "interval_coverage"),
)


def estimate_settings(
    intervals: Mapping[str, Interval],
    series: TimeSeries,
    samples: IntArray,
    quantiles: Float64Array,
    statistics: Float64Array,
) -> Block:
    """Estimate the drawn settings by approximate Bayesian computation.

    Parameters
    ----------
    intervals
        The prior of each drawn setting, by dotted key.
    series
        The observed measurements.
    samples
        The number of each simulated draw, with shape (draws,).
    quantiles
        Each draw's settings as quantiles of their priors, with shape (draws, parameters). The first columns
        are those of `intervals`, in order.
    statistics
        Each draw's summary statistics from `compute_statistics`, with shape (draws, statistics).

    Returns
    -------
    Block
        `parameter` and, along it, `ESTIMATE_COLUMNS` and `prior_is_log`; `accepted_sample` (accepted,),
        `posterior_value` and `posterior_quantile` (accepted, parameter); `fit_p_value`; and along
        `comparison`, `comparison_{measure,generation,observed,low,median,high}`.
    """
    table = ReferenceTable(quantiles, statistics)
    observed = compute_statistics(
        series, series.log_fitness.values[None], series.mutation_counts.values[None]
    )[0]
    posterior = table.sample_posterior(observed)
    posterior_quantiles = posterior.quantiles[:, : len(intervals)]
    low, high = compute_credible_interval(posterior_quantiles)
    relative_width = (high - low) / np.ptp(CREDIBLE_QUANTILES)

    def convert_quantiles(row: Float64Array) -> list[float]:
        """Return the settings whose prior quantiles are `row`, of shape (parameters,)."""
        return [*map(Interval.compute_value, intervals.values(), row.tolist(), strict=True)]

    fitness_times, count_times = map(compute_group_generations, (series.log_fitness, series.mutation_counts))
    measures = np.repeat(["fitness", "mutations"], [len(fitness_times), len(count_times)])
    predicted = np.quantile(statistics[posterior.rows], sorted([0.5, *CREDIBLE_QUANTILES]), axis=0)
    compared = np.vstack([observed, predicted])[:, : len(measures)]
    compared[:, : len(fitness_times)] = np.exp(compared[:, : len(fitness_times)])
    return {
        "parameter": list(intervals),
        "posterior_median": convert_quantiles(np.median(posterior_quantiles, axis=0)),
        "posterior_low": convert_quantiles(low),
        "posterior_high": convert_quantiles(high),
        "prior_low": [interval.low for interval in intervals.values()],
        "prior_high": [interval.high for interval in intervals.values()],
        "prior_is_log": [interval.is_log for interval in intervals.values()],
        "relative_width": relative_width,
        "identified": relative_width <= MAX_IDENTIFIED_WIDTH,
        "interval_coverage": table.estimate_coverage()[: len(intervals)],
        "accepted_sample": samples[posterior.rows],
        "posterior_value": [convert_quantiles(row) for row in posterior_quantiles],
        "posterior_quantile": posterior_quantiles,
        "fit_p_value": table.compute_fit_p_value(observed, posterior),
        "comparison_measure": measures.tolist(),
        "comparison_generation": np.concatenate([fitness_times, count_times]),
        **{
            f"comparison_{name}": row
            for name, row in zip(("observed", "low", "median", "high"), compared, strict=True)
        },
    }


def tabulate_estimates(dataset: xr.Dataset) -> pd.DataFrame:
    """Return the table of estimates.csv, with one row for each drawn setting.

    Its columns are the variables of `dataset` named `parameter` (the dotted key), `posterior_median`,
    `posterior_low`, `posterior_high`, `prior_low`, `prior_high`, `relative_width`, `identified` and
    `interval_coverage`.
    """
    return pd.DataFrame({name: dataset[name].values for name in ("parameter", *ESTIMATE_COLUMNS)})


def iter_estimate_findings(dataset: xr.Dataset) -> Iterator[str]:
    """Yield a sentence on each estimated setting, and then one on the check of the fit if that passes.

    `dataset` holds the output of `estimate_settings`: `fit_p_value`, and ESTIMATE_COLUMNS along `parameter`.
    """
    for row in tabulate_estimates(dataset).to_dict("records"):
        ends = f"{row['posterior_low']:.3g} to {row['posterior_high']:.3g}"
        if row["identified"]:
            yield f"{row['parameter']} is about {row['posterior_median']:.3g}, with a 90% interval of {ends}."
        else:
            yield (
                f"The data cannot identify {row['parameter']}: its 90% interval, {ends}, is "
                f"{row['relative_width']:.0%} as wide as the 90% interval of its prior."
            )
    if (p_value := float(dataset["fit_p_value"])) > MAX_MISFIT_P_VALUE:
        yield (
            f"The goodness-of-fit test finds no conflict between the model and the data (p = {p_value:.2g})."
        )


def iter_estimate_warnings(dataset: xr.Dataset) -> Iterator[str]:
    """Yield warnings about `dataset`: a poor fit, an estimate at an end of its prior, confounded settings.

    `dataset` needs the keys `parameter`, `posterior_quantile` (accepted, parameter) and `fit_p_value`.
    """
    if (p_value := float(dataset["fit_p_value"])) <= MAX_MISFIT_P_VALUE:
        yield (
            f"The model does not fit: the data are unlike even the closest simulations (p = {p_value:.2g}), "
            "so do not trust the estimates. Widen the prior intervals, estimate other settings too, or "
            "change the model."
        )
    keys, quantiles = dataset["parameter"].values, dataset["posterior_quantile"].values.T
    for key, median in zip(keys, np.median(quantiles, axis=1), strict=True):
        if min(median, 1 - median) < EDGE_FRACTION:
            end = "lower" if median < 0.5 else "upper"
            yield (
                f"The estimate of {key} is at the {end} end of its prior interval. "
                "Widen that interval if you can."
            )
    for first, second in combinations(range(len(keys)), 2):
        if quantiles[first].std() and quantiles[second].std():
            correlation = np.corrcoef(quantiles[first], quantiles[second])[0, 1]
            if abs(correlation) >= MIN_CONFOUNDED_CORRELATION:
                yield (
                    f"The data identify a combination of {keys[first]} and {keys[second]} better than either "
                    f"alone (posterior correlation {correlation:.2f}). If you know one of them, set it to "
                    "that value."
                )
