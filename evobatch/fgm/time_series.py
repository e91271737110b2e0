"""Measurements of evolving populations over time, and the statistics that compare them with simulations."""

from typing import NamedTuple

import numpy as np

from evobatch.numerics.arrays import Float64Array, IntArray

MAX_TIME_GROUPS = 16
# Log fitness relative to the ancestor is clamped to ± this value, so that extinction stays finite.
MAX_LOG_FITNESS = 30.0
# Declines in log fitness that are much smaller than this are not told apart.
DECLINE_RESOLUTION = 0.002
INCREMENT_QUANTILES = (0.25, 0.5, 0.75, 0.9, 1.0)


class Measurements(NamedTuple):
    """The measurements of one quantity, sorted by generation. Each array has shape (measurements,)."""

    generations: IntArray
    populations: IntArray  # indices from 0
    values: Float64Array


class TimeSeries(NamedTuple):
    """The measurements of `population_count` populations. Either quantity may have none."""

    population_count: int
    log_fitness: Measurements  # relative to generation 0 if that is measured, and else to the ancestor
    mutation_counts: Measurements  # on the commonest allele


def select_simulated_values(
    series: TimeSeries, log_fitness: Float64Array, mutation_counts: IntArray, record_every: int
) -> tuple[Float64Array, Float64Array]:
    """Return the simulated log fitness and mutation count for each measurement of `series`.

    `log_fitness` and `mutation_counts` have shape (replicates, records), with a record every `record_every`
    generations from 0. The results are 1-D, in the order of `series.log_fitness` and
    `series.mutation_counts`. Fitness is made relative to the ancestor's. If `series` has one population, it
    stands for the mean of the replicates.
    """
    with np.errstate(invalid="ignore"):  # the ancestor may be lethal
        relative = np.nan_to_num(log_fitness - log_fitness[:, :1], nan=-np.inf)
    relative, counts = relative.clip(-MAX_LOG_FITNESS, MAX_LOG_FITNESS), mutation_counts.astype(float)
    if series.population_count < len(relative):
        relative, counts = np.log(np.exp(relative).mean(axis=0, keepdims=True)), counts.mean(0, keepdims=True)
    fitness_cells, count_cells = (
        (measurements.populations, measurements.generations // record_every)
        for measurements in (series.log_fitness, series.mutation_counts)
    )
    return relative[fitness_cells], counts[count_cells]


def find_inexact_measurements(log_fitness: Measurements) -> np.ndarray:
    """Return a mask (measurements,) of the values of `log_fitness` that have measurement error.

    All do, except those of generation 0 if they are all exactly 0, since they then only define the scale.
    """
    is_ancestral = log_fitness.generations == 0
    return np.asarray(~is_ancestral | log_fitness.values[is_ancestral].any())


def compute_group_generations(measurements: Measurements) -> Float64Array:
    """Return the mean generation of each time group of `measurements`, with shape (groups,).

    The distinct generations after 0 are split into at most MAX_TIME_GROUPS consecutive groups.
    """
    return _average_groups(measurements, measurements.generations[None].astype(float))[0]


def compute_statistics(series: TimeSeries, log_fitness: Float64Array, counts: Float64Array) -> Float64Array:
    """Summarise data sets that were measured as `series` was.

    A time group is one of at most MAX_TIME_GROUPS sets of consecutive measured generations after 0. `counts`
    are numbers of mutations on the most frequent allele.

    Parameters
    ----------
    series
        Gives the generation and population of each measurement.
    log_fitness, counts
        Values in place of those of `series`, each with shape (data sets, measurements).

    Returns
    -------
    ndarray of shape (data sets, statistics)
        First the mean log fitness in each time group, then the mean mutation count in each. The rest are the
        spread among populations in each group, and the sizes of the changes in fitness between measurements.
    """
    if (is_ancestral := series.log_fitness.generations == 0).any():
        log_fitness = log_fitness - log_fitness[:, is_ancestral].mean(axis=1, keepdims=True)
    quantities = ((series.log_fitness, log_fitness), (series.mutation_counts, counts))
    columns = [_average_groups(measurements, values) for measurements, values in quantities]
    for measurements, values in quantities if series.population_count > 1 else ():
        _, starts, sizes = np.unique(measurements.generations, return_index=True, return_counts=True)
        if len(starts):
            means = (np.add.reduceat(values, starts, axis=1) / sizes).repeat(sizes, axis=1)
            columns.append(np.sqrt(_average_groups(measurements, np.square(values - means))))
    order = np.argsort(series.log_fitness.populations, kind="stable")
    increments = np.diff(log_fitness[:, order])[:, np.diff(series.log_fitness.populations[order]) == 0]
    if increments.shape[1]:
        decline = np.sqrt(np.square(increments.clip(max=0)).mean(axis=1, keepdims=True))
        columns += [np.log(decline + DECLINE_RESOLUTION), np.quantile(increments, INCREMENT_QUANTILES, 1).T]
    return np.hstack(columns)


def _average_groups(measurements: Measurements, values: Float64Array) -> Float64Array:
    """Return the means of `values` (data sets, measurements) by time group, with shape (data sets, groups).

    `measurements` gives the generation of each column. The distinct generations after 0 are split into at
    most MAX_TIME_GROUPS consecutive groups, and generation 0 is omitted.
    """
    generations, starts = np.unique(measurements.generations, return_index=True)
    starts = starts[generations > 0]
    if not len(starts):
        return values[:, :0]
    starts = np.array([group[0] for group in np.array_split(starts, min(len(starts), MAX_TIME_GROUPS))])
    return np.asarray(np.add.reduceat(values, starts, axis=1) / np.diff(starts, append=values.shape[1]))
