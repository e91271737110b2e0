"""The driver's side of the walk study: it splits replicates into tasks and turns results into blocks."""

import math
from collections.abc import Callable, Iterator, Sequence
from functools import cache, partial
from itertools import permutations
from typing import Any

import numpy as np
import xarray as xr

from evobatch.numerics.arrays import BoolArray, IntArray
from evobatch.results.value_rules import apply_value_rules
from evobatch.studies.common.citations import FISHER_MODEL_CITATION
from evobatch.studies.walks import Settings
from evobatch.studies.walks.model import check_model
from evobatch.studies.walks.summary import summarise_walks
from evobatch.studies.walks.variables import ROW_DIMENSIONS, WALK_VARIABLES, select_replicate_rows
from evobatch.studies.walks.worker import (
    run_replicate_chunk,
    warm_up_crosses,
    warm_up_inference,
    warm_up_posterior,
    warm_up_simulation,
    warm_up_validation,
)
from evobatch.study_interface import (
    Block,
    CostEstimate,
    Study,
    StudySummary,
    Task,
    TaskFailure,
    TaskResults,
)

# Tasks are numerous enough to balance the load on a laptop, and short enough that a crash loses little.
TASKS_PER_ROUND, MIN_TASK_SECONDS, MAX_TASK_SECONDS = 32, 0.1, 2.0
MAX_TASK_BYTES = 20e6
PA_BYTES_AT_SEVEN_MUTATIONS = 100e6  # for the states of a large walk of seven mutations


class WalkStudy(Study):
    """One grid point of the walk study. Construction raises InputError if `settings` give no valid model."""

    variables = WALK_VARIABLES
    row_dimensions = ROW_DIMENSIONS
    citations = (FISHER_MODEL_CITATION,)

    def __init__(self, settings: Settings) -> None:
        check_model(settings.model_dump())
        self._settings = settings
        # A cache that saves reading checkpoints again. A chunk's walks depend only on the settings.
        self._non_overdominant_walks: dict[range, IntArray] = {}

    def list_warm_up_functions(self) -> list[Callable[[], None]]:
        """Return the functions that compile the kernels that these settings need."""
        has_inference, has_validation = (
            bool(self._settings.inference_methods),
            bool(self._settings.validation.replicates),
        )
        is_posterior = self._settings.inference.name == "posterior"
        return [
            warm_up_simulation,
            *[warm_up_posterior if is_posterior else warm_up_inference] * has_inference,
            *[warm_up_validation] * has_validation,
            *[warm_up_crosses] * self._settings.crosses,
        ]

    def describe_plan(self) -> list[str]:
        """Return lines that describe the planned replicates, inference and top-up."""
        settings = self._settings
        lines = [
            f"{settings.replicates:,} replicates of {settings.generations:,} generations: "
            f"{settings.population.size:,} {'diploids' if settings.population.ploidy == 2 else 'haploids'} "
            f"on a {settings.landscape.name} landscape in {settings.dimensions} dimensions.",
            f"Inference: {', '.join(settings.inference_methods) or 'none'}. "
            f"Validation runs per walk: {settings.validation.replicates:,}.",
        ]
        if settings.time_dependence and settings.inference.name != "none":
            lines.append(f"{settings.no_inference_reason}, so orders are not inferred.")
        if settings.crosses:
            lines.append(f"{settings.replicates // 2:,} pairs of replicates are crossed.")
        if settings.top_up.walks:
            lines.append(
                f"More replicates follow until {settings.top_up.walks:,} walks have no overdominance."
            )
        return lines

    def estimate_cost(self) -> CostEstimate:
        """Return the CPU seconds, memory and disk of the requested replicates, without any top-up."""
        settings = self._settings
        validation = settings.validation
        copy_count = settings.population.max_size * settings.population.ploidy
        validation_supply = copy_count * (validation.mutation_rate or settings.mutation.rate)
        history_bytes = max(
            settings.estimate_history_bytes(settings.generations, settings.mutation_supply),
            settings.estimate_history_bytes(validation.generations or settings.generations, validation_supply)
            * bool(validation.replicates),
        )
        replicate_bytes = _estimate_replicate_bytes(settings)
        trajectory_bytes = (
            len(settings.trajectories) * settings.generations * (1.5 + 10 * settings.mutation_supply) * 32
        )
        chunk_bytes = replicate_bytes * min(settings.chunk_size or 1, settings.replicates)
        seconds = settings.replicates * _estimate_replicate_seconds(settings)
        # Every replicate has its records, in the checkpoints and in the results. Only some give a walk.
        record_bytes = 8 * settings.generations / settings.record_every
        disk_bytes = (
            settings.replicates * (1.5 * record_bytes + 0.5 * (replicate_bytes - record_bytes))
            + 1.5 * trajectory_bytes
        )
        state_graph_bytes = (
            ("pa" in settings.inference_methods)
            * PA_BYTES_AT_SEVEN_MUTATIONS
            * 7.0 ** (settings.walk.mutations - 7)
        )
        return CostEstimate(
            seconds, history_bytes + state_graph_bytes + 2 * (chunk_bytes + trajectory_bytes), disk_bytes
        )

    def iter_task_rounds(self, results: TaskResults) -> Iterator[Sequence[Task]]:
        """Yield the tasks of the requested replicates, then of each top-up round that `results` calls for.

        `results` holds the finished tasks' outputs by key. A top-up round adds replicates until
        `top_up.walks` walks have no overdominance.
        """
        for spans in self._iter_round_spans(results):
            yield [task for span in spans for task in self._build_tasks(span)]

    def iter_blocks(self, results: TaskResults) -> Iterator[Block]:
        """Yield one block for each chunk of replicates in `results`, in replicate order.

        It has the arrays of the chunk's task, with `status` in place of `extinct`, and the labels
        `generation`, `step` and any `order`. A failed chunk has only `replicate` and `status`.
        """
        settings = self._settings
        chunks = [chunk for spans in self._iter_round_spans(results) for chunk in self._split_spans(spans)]
        replicate_count = self._count_stored_replicates(chunks, results)
        for chunk in chunks:
            replicates = np.arange(chunk.start, min(chunk.stop, replicate_count))
            if not len(replicates):
                return
            block = results[self._make_task_key(chunk)]
            if isinstance(block, TaskFailure):
                yield {"replicate": replicates, "status": ["failed"] * len(replicates)}
                continue
            block["status"] = label_statuses(block.pop("extinct"))
            if len(replicates) < len(chunk):
                block |= select_replicate_rows(
                    block, replicates, ("replicate", "walk", "state", "substitution")
                )
            block["generation"] = np.arange(0, settings.generations + 1, settings.record_every)
            block["step"] = np.arange(1, settings.walk.mutations + 1)
            if "order_probability" in block:
                block["order"] = _make_order_labels(settings.walk.mutations)
            yield apply_value_rules("walks", block)

    def summarise(self, dataset: xr.Dataset) -> StudySummary:
        """Return the summary table, findings and warnings for this grid point's `dataset`."""
        return summarise_walks(dataset, self._settings)

    def _iter_round_spans(self, results: TaskResults) -> Iterator[list[range]]:
        """Yield the ranges of replicates in each round, given the `results` of the earlier rounds.

        The first round has the requested replicates. Each later one adds a range, until `top_up.walks` walks
        have no overdominance, `top_up.max_replicates` is reached, or a task has failed.
        """
        top_up, walk_count = self._settings.top_up, 0
        spans = self.split_replicate_ranges(self._settings.replicates)
        while spans[-1]:
            yield spans
            if not top_up.walks:
                return
            for chunk in self._split_spans(spans):
                walks = self._load_non_overdominant_walks(chunk, results)
                if walks is None or (walk_count := walk_count + len(walks)) >= top_up.walks:
                    return
            stop = spans[-1].stop
            expected_count = stop * (top_up.walks - walk_count + 1) // (walk_count + 1)
            added_count = min(max(expected_count, 100), 3 * stop)
            spans = [range(stop, min(stop + added_count, top_up.max_replicates))]

    def _count_stored_replicates(self, chunks: list[range], results: TaskResults) -> int:
        """Return how many of the replicates in `chunks` to store, given their `results`.

        `chunks` lists the replicate numbers of every task, in order from 0. Replicates added beyond the
        requested ones end at the one that reaches `top_up.walks` walks without overdominance, so the chunk
        size has no effect.
        """
        missing_count = self._settings.top_up.walks
        for chunk in chunks if missing_count else ():
            if (walks := self._load_non_overdominant_walks(chunk, results)) is None:
                break
            if len(walks) >= missing_count:
                return max(self._settings.replicates, int(walks[missing_count - 1]) + 1)
            missing_count -= len(walks)
        return chunks[-1].stop

    def _load_non_overdominant_walks(self, chunk: range, results: TaskResults) -> IntArray | None:
        """Return the replicate numbers in `chunk` that gave a walk without overdominance, as a 1-D array.

        Returns None if the chunk's task failed in `results`.
        """
        if chunk not in self._non_overdominant_walks:
            arrays = results[self._make_task_key(chunk)]
            if isinstance(arrays, TaskFailure):
                return None
            self._non_overdominant_walks[chunk] = arrays["walk_replicate"][~arrays["walk_overdominant"]]
        return self._non_overdominant_walks[chunk]

    def _split_spans(self, spans: list[range]) -> list[range]:
        """Split each range of replicates in `spans` into chunks, and return one chunk for each task."""
        chunks = []
        for span in spans:
            replicate_seconds, chunk_size = (
                _estimate_replicate_seconds(self._settings),
                self._settings.chunk_size,
            )
            if chunk_size is None:
                task_seconds = choose_task_seconds(len(span) * replicate_seconds)
                chunk_size = math.ceil(
                    min(
                        task_seconds / replicate_seconds,
                        MAX_TASK_BYTES / _estimate_replicate_bytes(self._settings),
                    )
                )
            chunks += [span[start : start + chunk_size] for start in range(0, len(span), chunk_size)]
        return chunks

    def _build_tasks(self, span: range) -> list[Task]:
        """Return one task for each chunk of the replicates in `span`."""
        chunks = self._split_spans([span])
        # A short last chunk is given the same cost, which keeps the chunks of a point together in the queue.
        cost = _estimate_replicate_seconds(self._settings) * len(chunks[0])
        return [
            Task(
                self._make_task_key(chunk),
                run_replicate_chunk,
                partial(self._build_task_arguments, chunk),
                cost,
            )
            for chunk in chunks
        ]

    def _make_task_key(self, chunk: range) -> str:
        """Return the task's checkpoint key for the replicate numbers `chunk`, as in "replicates 0 to 99".

        A task beyond the requested replicates stores less, so its key has the prefix "added ", and it is not
        reused once `replicates` has grown.
        """
        prefix = "added " * (chunk.start >= self._settings.replicates)
        return f"{prefix}replicates {chunk.start} to {chunk.stop - 1}"

    def _build_task_arguments(self, chunk: range) -> tuple[Any, ...]:
        """Return the arguments of `run_replicate_chunk` for the replicate numbers `chunk`.

        They are the settings as a dict, the names of the inference methods, and the chunk's start and stop.
        """
        return self._settings.model_dump(), self._settings.inference_methods, chunk.start, chunk.stop


@cache
def _make_order_labels(mutation_count: int) -> Any:
    """Return a sorted object array of labels such as "1-3-2": all orders of `mutation_count` mutations."""
    steps = [str(step + 1) for step in range(mutation_count)]
    return np.array(["-".join(order) for order in permutations(steps)], dtype=object)


def label_statuses(is_extinct: BoolArray) -> Any:
    """Return an object array of the shape of `is_extinct`, with "extinct" where it is true and else "ok"."""
    return np.array(["ok", "extinct"], dtype=object)[is_extinct.astype(int)]


def choose_task_seconds(round_seconds: float) -> float:
    """Return the CPU seconds that a task should take, in a round of `round_seconds` in all."""
    return min(max(round_seconds / TASKS_PER_ROUND, MIN_TASK_SECONDS), MAX_TASK_SECONDS)


def estimate_run_seconds(settings: Settings) -> float:
    """Return the CPU seconds to simulate one population under `settings`, to within a factor of a few."""
    supply = settings.mutation_supply
    living_alleles = 3 + 5 * supply
    generation_seconds = 5e-9 * living_alleles + supply * (
        3e-7 + 3e-8 * supply + 1e-10 * settings.dimensions * (30 + living_alleles)
    )
    generation_seconds += bool(settings.time_dependence) * 1e-8 * living_alleles**2
    return 5e-6 + settings.generations * generation_seconds


def _estimate_replicate_seconds(settings: Settings) -> float:
    """Return the CPU seconds of one replicate under `settings`, with all its analyses."""
    run_seconds = estimate_run_seconds(settings)
    is_simulated = settings.inference.invasion == "simulated"
    inference_seconds = 2e-4 * 3.0 ** (settings.walk.mutations - 5) * len(settings.inference_methods)
    inference_seconds *= (
        1 + settings.inference.trials / 20 + is_simulated * settings.inference.invasion_runs / 2
    )
    if settings.inference.name == "posterior":
        attempt_seconds = 3e-5 * (1 + settings.dimensions / 20) * settings.population.ploidy
        inference_seconds = 2.3 ** (settings.walk.mutations - 5) * (
            0.01 + attempt_seconds * settings.mutation_supply * settings.generations
        )
    cross_seconds = settings.crosses * (1e-3 + 3e-5 * settings.dimensions)
    storage_seconds = 5e-7 * settings.generations / settings.record_every
    run_seconds *= 1 + 0.2 * settings.validation.replicates
    return run_seconds + 0.5 * inference_seconds + cross_seconds + storage_seconds


def _estimate_replicate_bytes(settings: Settings) -> float:
    """Return the approximate size in bytes of one replicate's results under `settings`."""
    order_count = (
        math.factorial(settings.walk.mutations)
        if settings.inference_methods or settings.validation.replicates
        else 0
    )
    record_count = settings.generations / settings.record_every
    return 8 * (
        record_count
        + settings.all_mutations
        * (10 + settings.dimensions)
        * (20 + settings.mutation.rate * settings.generations)
        + settings.dimensions * (settings.walk.mutations + 16)
        + 2 * (order_count + settings.inference.trials)
    )
