"""The driver's side of a walk study with batched draws: it splits the draws into tasks and stores them."""

import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from evobatch.config.dotted_keys import set_dotted_key
from evobatch.config.experiment import to_dimension_name
from evobatch.config.intervals import iter_corners, parse_intervals
from evobatch.errors import InputError, format_truncated_list
from evobatch.fgm.time_series import TimeSeries
from evobatch.formats.text import compute_file_digest
from evobatch.results.value_rules import apply_value_rules
from evobatch.studies.common.citations import FISHER_MODEL_CITATION
from evobatch.studies.walks import MAX_RUN_BYTES, MIN_FITTED_SAMPLES, Settings
from evobatch.studies.walks.model import check_model
from evobatch.studies.walks.sampling.estimation import (
    estimate_settings,
    iter_estimate_findings,
    iter_estimate_warnings,
    tabulate_estimates,
)
from evobatch.studies.walks.sampling.observed import read_observed_series
from evobatch.studies.walks.sampling.worker import compute_record_interval, run_sample_chunk
from evobatch.studies.walks.study import (
    MAX_TASK_BYTES,
    choose_task_seconds,
    estimate_run_seconds,
    label_statuses,
)
from evobatch.studies.walks.variables import VARIABLES
from evobatch.studies.walks.worker import warm_up_simulation
from evobatch.study_interface import (
    Block,
    CostEstimate,
    Study,
    StudySummary,
    Task,
    TaskFailure,
    TaskResults,
    VariableSchema,
)

DRAW_OVERHEAD_SECONDS = 3e-4
SUMMARY_VARIABLES = ("final_mean_fitness", "walk_length", "final_allele_count", "overdominant")


class SampledWalkStudy(Study):
    """The draws of one grid point. Construction raises InputError for an invalid model or table."""

    row_dimensions = frozenset({"sample"})
    citations = (FISHER_MODEL_CITATION,)

    def __init__(self, settings: Settings) -> None:
        self._settings, self._sample_count = settings, settings.samples or 0
        self._intervals = parse_intervals(settings.intervals, Settings)
        self._corners = []
        for corner in iter_corners(self._intervals):
            config = settings.model_dump()
            for key, value in corner.items():
                set_dotted_key(config, key, value)
            check_model(config)
            self._corners.append(Settings.model_validate(config))
        self.variables = {
            name: replace(schema, dimensions=("sample", *schema.dimensions))
            if schema.dimensions[:1] == ("replicate",) and name != "replicate"
            else schema
            for name, schema in VARIABLES.items()
        } | {
            to_dimension_name(key): VariableSchema(
                ("sample",), "int64" if interval.is_integer else "float64", "A setting drawn at random"
            )
            for key, interval in self._intervals.items()
        }
        self._series: TimeSeries | None = None
        self._digests: dict[str, str] = {}
        self._warnings: list[str] = []
        self._table_description = ""
        self._estimates: Block | None = None  # a cache, since blocks are built twice
        if settings.observed:
            self._series, self._table_description, unused_headers = read_observed_series(
                settings.observed, settings.sheet
            )
            _check_series(self._series, settings)
            self._digests[str(settings.observed)] = compute_file_digest(settings.observed)
            self._warnings += [f"Columns not used: {format_truncated_list(unused_headers)}."] * bool(
                unused_headers
            )

    def get_input_digests(self) -> Mapping[str, str]:
        """Return the SHA-256 digest of the `observed` table, by path, if there is one."""
        return self._digests

    def list_warm_up_functions(self) -> list[Callable[[], None]]:
        """Return the function that compiles the simulation kernels."""
        return [warm_up_simulation]

    def describe_plan(self) -> list[str]:
        """Return lines that describe the draws and the observed measurements."""
        settings, series = self._settings, self._series
        lines = [
            f"{self._sample_count:,} draws of {', '.join(self._intervals)}, each with "
            f"replicates={settings.replicates} and generations={settings.generations}. Orders are not "
            "inferred."
        ]
        if series:
            lines.append(
                f"Observed: {len(series.log_fitness.values):,} fitnesses and "
                f"{len(series.mutation_counts.values):,} counts of mutations; populations: "
                f"{series.population_count:,}."
            )
        return lines

    def estimate_cost(self) -> CostEstimate:
        """Return the CPU seconds, memory and disk of all the draws."""
        history_bytes = max(
            corner.estimate_history_bytes(corner.generations, corner.mutation_supply)
            for corner in self._corners
        )
        return CostEstimate(
            self._sample_count * self._estimate_draw_seconds(),
            history_bytes + 4 * max(MAX_TASK_BYTES, self._estimate_draw_bytes()),
            2 * self._sample_count * self._estimate_draw_bytes(),
        )

    def iter_task_rounds(self, results: TaskResults) -> Iterator[Sequence[Task]]:
        """Yield one list with a task for each chunk of draws. The earlier `results` are not read."""
        chunks = self._split_samples()
        task_seconds = self._estimate_draw_seconds() * len(next(iter(chunks.values())))
        yield [
            Task(
                key,
                run_sample_chunk,
                partial(self._build_task_arguments, samples),
                task_seconds,
                f"samples {samples[0]} to {samples[-1]}",
            )
            for key, samples in chunks.items()
        ]

    def iter_blocks(self, results: TaskResults) -> Iterator[Block]:
        """Yield the per-replicate arrays of each finished chunk of draws, and then any estimates.

        `results` holds each task's output by key. A chunk's block has those arrays, with `status` in place of
        `extinct`, and the labels `replicate` and `generation`. The estimates, from `estimate_settings`, need
        observed measurements and MIN_FITTED_SAMPLES finished draws.
        """
        settings, reference_rows = self._settings, []
        for key in self._split_samples():
            if isinstance(block := results[key], TaskFailure):
                continue
            if self._series:
                reference_rows.append((block["sample"], block.pop("quantiles"), block.pop("statistics")))
            block["status"] = label_statuses(block.pop("extinct"))
            block["replicate"] = np.arange(settings.replicates)
            block["generation"] = np.arange(0, settings.generations + 1, settings.record_every)
            yield apply_value_rules("walks", block)
        if self._series and sum(len(samples) for samples, _, _ in reference_rows) >= MIN_FITTED_SAMPLES:
            self._estimates = self._estimates or estimate_settings(
                self._intervals, self._series, *map(np.concatenate, zip(*reference_rows, strict=True))
            )
            yield self._estimates

    def summarise(self, dataset: xr.Dataset) -> StudySummary:
        """Return a row of summary.csv for each draw in `dataset`, and any estimates with their findings."""
        names = ["sample", *map(to_dimension_name, self._intervals), "sample_seed"]
        means = {name: pd.DataFrame(dataset[name].values).mean(axis=1) for name in SUMMARY_VARIABLES}
        table = pd.DataFrame({name: dataset[name].values for name in names} | means)
        low, high = table["final_mean_fitness"].quantile([0.05, 0.95])
        findings = [
            f"Over the {len(table):,} draws of {', '.join(self._intervals)}, the middle 90% of final mean "
            f"fitnesses lie between {low:.3g} and {high:.3g}."
        ]
        if "posterior_median" not in dataset:
            if self._settings.inference.name != "none":
                findings.append("Orders were not inferred. Set inference=fa, pa or posterior to infer them.")
            return StudySummary({"summary.csv": [table]}, findings, self._warnings)
        return StudySummary(
            {"summary.csv": [table], "estimates.csv": [tabulate_estimates(dataset)]},
            [*iter_estimate_findings(dataset), *findings, self._table_description],
            [*iter_estimate_warnings(dataset), *self._warnings],
        )

    def _estimate_draw_seconds(self) -> float:
        """Return the approximate CPU seconds of one draw of the settings, with all its replicates.

        It uses the geometric mean over the combinations of the ends of the drawn intervals.
        """
        log_seconds = np.log([estimate_run_seconds(corner) for corner in self._corners])
        return DRAW_OVERHEAD_SECONDS + self._settings.replicates * math.exp(log_seconds.mean())

    def _estimate_draw_bytes(self) -> float:
        """Return the approximate size in bytes of one draw's results and simulated measurements."""
        settings, series = self._settings, self._series
        measurement_count = (
            len(series.log_fitness.values) + len(series.mutation_counts.values) if series else 0
        )
        return 8 * (
            settings.replicates * (8 + settings.generations / settings.record_every) + measurement_count
        )

    def _split_samples(self) -> dict[str, range]:
        """Return the range of draw numbers of each task, in order, by the task's checkpoint key.

        The key includes everything that may change in a rerun: the replicate count and the input's digest.
        """
        seconds = self._estimate_draw_seconds()
        size = self._settings.chunk_size or math.ceil(
            min(
                choose_task_seconds(self._sample_count * seconds) / seconds,
                MAX_TASK_BYTES / self._estimate_draw_bytes(),
            )
        )
        chunks = (
            range(self._sample_count)[start : start + size] for start in range(0, self._sample_count, size)
        )
        suffix = " ".join([f"of {self._settings.replicates} replicates", *self._digests.values()])
        return {f"samples {chunk[0]} to {chunk[-1]} {suffix}": chunk for chunk in chunks}

    def _build_task_arguments(self, samples: range) -> tuple[Any, ...]:
        """Return the arguments of `run_sample_chunk` for the draw numbers `samples`.

        They are the settings as a dict, the intervals by dotted key, the observed series or None, and
        `samples`.
        """
        return self._settings.model_dump(), self._intervals, self._series, samples


def _check_series(series: TimeSeries, settings: Settings) -> None:
    """Raise InputError unless `settings` simulate the populations and generations of `series`."""
    last_generation = max(np.append(series.log_fitness.generations, series.mutation_counts.generations))
    if last_generation > settings.generations:
        raise InputError(
            f"{settings.observed} has generation {last_generation}, but generations={settings.generations}."
        )
    if series.population_count not in (1, settings.replicates):
        raise InputError(
            f"{settings.observed} has {series.population_count} populations, but "
            f"replicates={settings.replicates}. Leave replicates unset."
        )
    if settings.measurement_error and not len(series.log_fitness.values):
        raise InputError(
            f"measurement_error={settings.measurement_error:g} is for fitness, but {settings.observed} has "
            "none."
        )
    record_count = settings.generations // compute_record_interval(settings.record_every, series)
    if 32 * settings.replicates * record_count > MAX_RUN_BYTES:
        raise InputError(
            f"The generations in {settings.observed} need {record_count:,} records of each of "
            f"{settings.replicates:,} replicates, which exceeds the limit of {MAX_RUN_BYTES / 1e9:g} GB. "
            "Round them, to tens for example."
        )
