"""Runs the tasks of a study with no output directory and no Ray, for the Python interface."""

from collections.abc import Callable, Iterable, Sequence
from functools import partial
from itertools import batched
from typing import Any

from threadpoolctl import threadpool_limits

from evobatch.numerics.process_pool import MAX_JOBS, enable_parallelism, run_parallel
from evobatch.study_interface import Task, TaskResults

# A round that is shorter than this is not worth starting processes for.
MIN_PARALLEL_SECONDS = 5.0


def run_rounds_in_memory(iter_rounds: Callable[[TaskResults], Iterable[Sequence[Task]]]) -> TaskResults:
    """Run each round of tasks that `iter_rounds(results)` yields, and return the results by task key.

    `iter_rounds` is called once, with the mapping of results by task key. That starts empty, and gains each
    round's results before the next round is requested.
    """
    results: dict[str, Any] = {}
    with threadpool_limits(1, user_api="blas"):
        for tasks in iter_rounds(results):
            is_long = sum(task.estimated_seconds for task in tasks) >= MIN_PARALLEL_SECONDS
            with enable_parallelism(None if is_long else 1):
                # In groups, so that the arguments of all tasks are not held at once.
                for group in batched(tasks, 4 * MAX_JOBS, strict=False):
                    calls = [partial(task.function, *task.build_arguments()) for task in group]
                    results.update(zip((task.key for task in group), run_parallel(calls), strict=True))
    return results
