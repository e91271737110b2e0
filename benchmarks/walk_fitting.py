"""Settings drawn at random: the time of 100,000 draws, and the coverage of the estimates' intervals.

python -m benchmarks.walk_fitting [speed] [coverage]
"""

import sys
import tempfile
from pathlib import Path

import numpy as np
import pandas as pd

from benchmarks.common import format_table, run_evobatch, write_result
from evobatch.config.dotted_keys import set_dotted_key
from evobatch.config.grid import load_experiment
from evobatch.config.intervals import draw_quantile, draw_settings, parse_intervals
from evobatch.fgm.simulation.replicates import simulate_walks
from evobatch.fgm.simulation.walks import WalkCriteria
from evobatch.fgm.time_series import compute_statistics
from evobatch.numerics.approximate_bayes import ReferenceTable, compute_credible_interval
from evobatch.studies.walks import Settings
from evobatch.studies.walks.model import build_model, derive_stream_key
from evobatch.studies.walks.sampling.estimation import MAX_MISFIT_P_VALUE
from evobatch.studies.walks.sampling.observed import read_observed_series
from evobatch.studies.walks.sampling.worker import run_sample_chunk

INTERVALS = {"mutation.mean": "interval(0.1,1.5)", "mutation.rate": "tag(log,interval(1e-6,2e-5))"}
ARGUMENTS = ["experiment=fgm2d", "generations=1000", *map("=".join, INTERVALS.items())]
DATA_SET_COUNT, POPULATION_COUNT, COVERAGE_SAMPLES, DATA_SEED = 200, 6, 20_000, 2
# By name: the error in log fitness, and the settings in which the data differ from the fitted model.
DATA_SOURCES = {
    "The model, measured exactly": (lambda generator, size: 0.0, []),
    "Normal errors of 3%": (lambda generator, size: generator.normal(0, 0.03, size), []),
    "Heavy-tailed errors of 2% (t, 3 d.f.)": (
        lambda generator, size: 0.02 * generator.standard_t(3, size),
        [],
    ),
    "Errors of 3% shared by each day's assays": (
        lambda generator, size: generator.normal(0, 0.03, size[1]),
        [],
    ),
    "Gamma lengths, fitted as exponential": (lambda generator, size: 0.0, ["mutation=gamma"]),
}


def write_observed_table(path, config, population_count, draw_errors, generator):
    """Write to `path` the fitness and final mutation counts of populations with the settings `config`."""
    model = build_model(config)
    walks = simulate_walks(
        model, WalkCriteria(**config["walk"]), derive_stream_key(config, model), range(population_count), 100
    )
    log_fitness = walks["log_mean_fitness"]
    populations, records = np.indices(log_fitness.shape)
    columns = {
        "generation": 100 * records,
        "population": populations,
        "fitness": np.exp(log_fitness + draw_errors(generator, log_fitness.shape)),
        "mutations": np.where(records == records.max(), walks["walk_length"][:, None], np.nan),
    }
    pd.DataFrame({name: values.ravel() for name, values in columns.items()}).to_csv(path, index=False)


def load_config(*overrides):
    """Return the settings of `ARGUMENTS` and `overrides`, as nested dicts."""
    return (
        load_experiment([*ARGUMENTS, "samples=1000", *overrides], multirun=True).grid_points[0].model_dump()
    )


def benchmark_speed(path):
    """Write the result on the time of whole commands; `path` receives an observed table."""
    write_observed_table(
        path, load_config(), 1, DATA_SOURCES["Normal errors of 3%"][0], np.random.default_rng(0)
    )
    run_evobatch("-m", *ARGUMENTS, "samples=10", "executor=serial", "report=false")
    rows = []
    for name, overrides in (("Draws alone", []), ("With `observed`", [f"observed={path}"])):
        cost = run_evobatch("-m", *ARGUMENTS, "samples=100000", *overrides)
        rows.append([name, f"{cost.wall:.0f}"])
    write_result(
        "walks-draws",
        "Settings drawn at random",
        "Wall time of the whole command, with Ray's start and the report, for 100,000 draws of "
        "`mutation.mean` and `mutation.rate`. Each draw is one `fgm2d` population of 1,000 generations.",
        ["Run", "Seconds"],
        rows,
    )


def benchmark_coverage(path):
    """Print how often intervals hold the truth for each of `DATA_SOURCES`; `path` receives each data set."""
    intervals, generator, table, rows = (
        parse_intervals(INTERVALS, Settings),
        np.random.default_rng(0),
        None,
        [],
    )
    for name, (draw_errors, overrides) in DATA_SOURCES.items():
        config, outcomes = load_config(*overrides), []
        for index in range(DATA_SET_COUNT):
            for key, value in draw_settings(intervals, DATA_SEED, index).items():
                set_dotted_key(config, key, value)
            write_observed_table(path, config, POPULATION_COUNT, draw_errors, generator)
            series = read_observed_series(path)[0]
            if table is None:  # every data set is measured alike, so one table serves them all
                draws = run_sample_chunk(
                    load_config(f"observed={path}"), intervals, series, range(COVERAGE_SAMPLES)
                )
                table = ReferenceTable(draws["quantiles"], draws["statistics"])
            observed = compute_statistics(
                series, series.log_fitness.values[None], series.mutation_counts.values[None]
            )[0]
            posterior = table.sample_posterior(observed)
            low, high = compute_credible_interval(posterior.quantiles[:, : len(intervals)])
            truth = np.array([draw_quantile(DATA_SEED, key, index) for key in intervals])
            is_misfit = table.compute_fit_p_value(observed, posterior) <= MAX_MISFIT_P_VALUE
            outcomes.append([*((low <= truth) & (truth <= high)), is_misfit])
        rows.append([name, *(f"{100 * share:.1f}" for share in np.mean(outcomes, axis=0))])
    print(format_table(["Data", *(f"`{key}` covered, %" for key in intervals), "Misfit reported, %"], rows))


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as directory:
        for part in sys.argv[1:] or ("speed", "coverage"):
            {"speed": benchmark_speed, "coverage": benchmark_coverage}[part](Path(directory, "observed.csv"))
