"""The task function that simulates a chunk of draws."""

import math
from copy import deepcopy
from typing import Any

import numpy as np

from evobatch.config.dotted_keys import set_dotted_key
from evobatch.config.experiment import to_dimension_name
from evobatch.config.intervals import Interval, draw_quantile, draw_settings
from evobatch.fgm.formula_interpreter import raise_if_undefined
from evobatch.fgm.simulation.replicates import ArraysByName, simulate_walks
from evobatch.fgm.simulation.walks import WalkCriteria
from evobatch.fgm.time_series import (
    TimeSeries,
    compute_statistics,
    find_inexact_measurements,
    select_simulated_values,
)
from evobatch.studies.walks.model import build_model, derive_stream_key

# An unknown measurement error has the standard deviation MAX_MEASUREMENT_ERROR × u³, with u uniform.
MAX_MEASUREMENT_ERROR = 0.2
REPLICATE_COLUMNS = (
    *("extinct", "final_log_mean_fitness", "final_allele_count", "walk_length", "analysed", "excluded"),
    *("overdominant", "has_hidden_allele", "has_hidden_allele_in_polymorphism"),
)


def run_sample_chunk(
    config: dict[str, Any], intervals: dict[str, Interval], series: TimeSeries | None, samples: range
) -> ArraysByName:
    """Simulate the replicates of each of the draws `samples`.

    Parameters
    ----------
    config
        The walk study's settings as nested dicts, from `Settings.model_dump()`.
    intervals
        The distribution of each drawn setting, by dotted key.
    series
        The observed measurements, or None.
    samples
        The numbers of the draws.

    Returns
    -------
    dict of ndarray
        By draw: `sample`, `sample_seed` and each drawn key's dimension name. By draw and replicate:
        `REPLICATE_COLUMNS`, `final_mean_fitness`, and `mean_fitness` with a third axis for the records. With
        `series`, also `statistics` (draws, statistics) and the prior `quantiles` (draws, parameters), whose
        last column is the measurement error if that is unknown.
    """
    config, seed, stored_interval = deepcopy(config), config["seed"], config["record_every"]
    record_every = compute_record_interval(stored_interval, series)
    has_counts = series is not None and bool(len(series.mutation_counts.values))
    draws, rows, measured = [draw_settings(intervals, seed, sample) for sample in samples], [], []
    for draw in draws:
        for key, value in draw.items():
            set_dotted_key(config, key, value)
        model = build_model(config)
        arrays = simulate_walks(
            model,
            WalkCriteria(**config["walk"]),
            derive_stream_key(config, model),
            range(config["replicates"]),
            record_every,
            count_mutations=has_counts,
        )
        raise_if_undefined(model.formula)
        log_fitness = arrays["log_mean_fitness"]
        stored_log_fitness = log_fitness[:, :: stored_interval // record_every].copy()
        rows.append([*(arrays[name] for name in REPLICATE_COLUMNS), stored_log_fitness])
        if series:
            counts = arrays["mutation_counts"] if has_counts else np.zeros((len(log_fitness), 1), int)
            measured.append(select_simulated_values(series, log_fitness, counts, record_every))
    *columns, log_fitness = map(np.array, zip(*rows, strict=True))
    results = dict(zip(REPLICATE_COLUMNS, columns, strict=True))
    with np.errstate(over="ignore"):  # a formula's fitness has no upper bound
        results["mean_fitness"] = np.exp(log_fitness)
        results["final_mean_fitness"] = np.exp(results["final_log_mean_fitness"])
    results |= {to_dimension_name(key): np.array([draw[key] for draw in draws]) for key in intervals}
    results |= {"sample": np.array(samples), "sample_seed": np.array([draw["seed"] for draw in draws])}
    if series:
        is_error_unknown = config["measurement_error"] is None
        keys = [*intervals, *["measurement_error"] * is_error_unknown]
        quantiles = np.array([[draw_quantile(seed, key, sample) for key in keys] for sample in samples])
        errors = (
            MAX_MEASUREMENT_ERROR * quantiles[:, -1:] ** 3
            if is_error_unknown
            else config["measurement_error"]
        )
        log_fitness, counts = map(np.array, zip(*measured, strict=True))
        noise = np.array(
            [np.random.default_rng(int(draw["seed"])).standard_normal(log_fitness.shape[1]) for draw in draws]
        )
        log_fitness += errors * noise * find_inexact_measurements(series.log_fitness)
        results |= {"quantiles": quantiles, "statistics": compute_statistics(series, log_fitness, counts)}
    return results


def compute_record_interval(record_every: int, series: TimeSeries | None) -> int:
    """Return the generations between records that serve both `record_every` and the measurements `series`.

    It is the greatest common divisor of `record_every` and all measured generations. `series` may be None.
    """
    measurements = (series.log_fitness, series.mutation_counts) if series else ()
    return math.gcd(record_every, *(int(np.gcd.reduce(quantity.generations)) for quantity in measurements))
