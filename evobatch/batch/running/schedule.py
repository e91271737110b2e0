"""Run the tasks of all grid points on one pool, the longest first."""

import heapq
import logging
import pickle
from collections.abc import Sequence
from contextlib import closing
from functools import partial
from itertools import count

from evobatch.batch.running.pools import InProcessPool, RayPool, TaskPool
from evobatch.batch.running.progress import ProgressBar
from evobatch.batch.running.worker import TaskReply
from evobatch.batch.storage.checkpoints import NOT_RUN_REASON, GridPointResults
from evobatch.config.experiment import LocalExecutor, RunSettings, SerialExecutor
from evobatch.errors import EvobatchError
from evobatch.numerics.kernel_cache import select_pending_warm_ups, warm_kernel_cache
from evobatch.numerics.process_pool import run_parallel
from evobatch.study_interface import Study, Task

log = logging.getLogger("evobatch")
# While Ray starts, the driver runs tasks itself, if they are too short to keep the actors waiting.
MAX_SHORT_TASK_SECONDS = 0.5


def run_tasks(
    studies: Sequence[Study], results: Sequence[GridPointResults], run_settings: RunSettings
) -> None:
    """Run the tasks of `studies` as `run_settings` specifies, until each is checkpointed or has failed.

    `results` has one entry for each study, and receives its results and failures.
    """
    with closing(ProgressBar()) as progress:
        queue = _TaskQueue(studies, results, progress, should_compute=not run_settings.collect)
        warm_ups = list(
            dict.fromkeys(function for study in studies for function in study.list_warm_up_functions())
        )
        if queue.pending_tasks and not _needs_ray(run_settings, queue):
            # Without Ray, no actors share the compilation.
            pending_warm_ups = select_pending_warm_ups(warm_ups)
            if len(pending_warm_ups) > 1:
                run_parallel([partial(warm_kernel_cache, [function]) for function in pending_warm_ups])
        with closing(InProcessPool()) as driver_pool:
            # A later round may be far larger than the first, so the need for Ray is checked after each task.
            while queue.pending_tasks and not _needs_ray(run_settings, queue):
                queue.dispatch_and_collect(driver_pool)
            if not queue.pending_tasks:
                return
            with (
                results[0].store.create_scratch_directory() as result_directory,
                closing(RayPool(run_settings, warm_ups, result_directory)) as ray_pool,
            ):
                ray_pool.report_task_count(len(queue.pending_tasks))
                while (
                    _can_run_in_driver(run_settings)
                    and queue.is_next_task_short()
                    and not ray_pool.has_actors()
                ):
                    warm_kernel_cache(warm_ups)
                    queue.dispatch_and_collect(driver_pool)
                while queue.pending_tasks or queue.running_tasks:
                    ray_pool.report_task_count(len(queue.pending_tasks) + len(queue.running_tasks))
                    queue.dispatch_and_collect(ray_pool)


def _can_run_in_driver(run_settings: RunSettings) -> bool:
    """Return whether `run_settings` selects a local executor that lets the driver run tasks itself."""
    executor = run_settings.executor
    return isinstance(executor, LocalExecutor) and executor.time_limit is None and executor.min_seconds > 0


def _needs_ray(run_settings: RunSettings, queue: _TaskQueue) -> bool:
    """Return whether the tasks in `queue` should run on Ray, given `run_settings`.

    `queue` holds the run's pending tasks and their planned CPU time. The serial executor never needs Ray. A
    local one that may run tasks in the driver needs it only for several tasks that reach `min_seconds`.
    """
    if isinstance(run_settings.executor, LocalExecutor) and _can_run_in_driver(run_settings):
        return len(queue.pending_tasks) > 1 and queue.planned_seconds >= run_settings.executor.min_seconds
    return not isinstance(run_settings.executor, SerialExecutor)


class _TaskQueue:
    """A priority queue, longest first, of the tasks of `studies` that have no checkpoint in `results`.

    `studies` and `results` have one entry per grid point. The queue reports to the bar `progress`. If
    `should_compute` is false, tasks without a checkpoint are recorded as not run instead of being queued.
    """

    def __init__(
        self,
        studies: Sequence[Study],
        results: Sequence[GridPointResults],
        progress: ProgressBar,
        *,
        should_compute: bool,
    ) -> None:
        # A heap of (negated estimated seconds, task ID, grid point index, task).
        self.pending_tasks: list[tuple[float, int, int, Task]] = []
        self.running_tasks: dict[int, tuple[int, Task]] = {}  # (grid point index, task) by task ID
        self.planned_seconds = 0.0
        self._results = results
        self._progress = progress
        self._should_compute = should_compute
        self._task_ids = count()
        self._round_iterators = [
            study.iter_task_rounds(point_results)
            for study, point_results in zip(studies, results, strict=True)
        ]
        self._unfinished_counts = [0] * len(studies)
        self._studies, self._future_seconds = studies, [0.0] * len(studies)
        for point_index in range(len(studies)):
            self._queue_next_round(point_index)

    def is_next_task_short(self) -> bool:
        """Return whether there is a next task, estimated at no more than `MAX_SHORT_TASK_SECONDS`."""
        return (
            bool(self.pending_tasks) and self.pending_tasks[0][-1].estimated_seconds <= MAX_SHORT_TASK_SECONDS
        )

    def dispatch_and_collect(self, pool: TaskPool) -> None:
        """Submit tasks to `pool` up to its capacity, then wait for at most one reply and record it."""
        while self.pending_tasks and len(self.running_tasks) < pool.capacity:
            _, task_id, point_index, task = heapq.heappop(self.pending_tasks)
            self.running_tasks[task_id] = point_index, task
            self._progress.start_task(task_id, task)
            try:
                pool.submit(task_id, pickle.dumps((task.function, task.build_arguments()), protocol=5))
            except EvobatchError as error:
                self._record_reply(TaskReply(task_id, failure_reason=str(error)))
        if (self.running_tasks or not pool.capacity) and (reply := pool.receive()):
            self._record_reply(reply)

    def _record_reply(self, reply: TaskReply) -> None:
        """Store the result or failure in `reply`, and queue its grid point's next round if that is due."""
        point_index, task = self.running_tasks.pop(reply.task_id)
        if reply.result is None:
            log.error("%s failed: %s\n%s", task.label or task.key, reply.failure_reason, reply.error_details)
            self._results[point_index].record_failure(task, reply.failure_reason)
        else:
            self._results[point_index].save_result(task, reply.result)
        self._progress.finish_task(reply.task_id)
        self._unfinished_counts[point_index] -= 1
        self._queue_next_round(point_index)

    def _queue_next_round(self, point_index: int) -> None:
        """Queue the next round of tasks of the grid point at `point_index`, unless it has unfinished tasks.

        Tasks with a checkpoint are marked as completed, and a round with no other task is skipped. If the
        queue does not compute, the other tasks are recorded as not run. The progress bar's total is updated.
        """
        results = self._results[point_index]
        while (
            not self._unfinished_counts[point_index]
            and (tasks := next(self._round_iterators[point_index], None)) is not None
        ):
            missing_tasks = []
            for task in tasks:
                if results.has_result(task):
                    results.mark_completed(task)
                else:
                    missing_tasks.append(task)
            if len(missing_tasks) < len(tasks):
                log.info("Resuming: %d of %d tasks are done.", len(tasks) - len(missing_tasks), len(tasks))
            for task in missing_tasks:
                if self._should_compute:
                    heapq.heappush(
                        self.pending_tasks, (-task.estimated_seconds, next(self._task_ids), point_index, task)
                    )
                    self._unfinished_counts[point_index] += 1
                    self.planned_seconds += task.estimated_seconds
                else:
                    results.record_failure(task, NOT_RUN_REASON)
        future_seconds = self._studies[point_index].future_round_seconds * self._should_compute
        self.planned_seconds += future_seconds - self._future_seconds[point_index]
        self._future_seconds[point_index] = future_seconds
        self._progress.set_total_seconds(self.planned_seconds)
