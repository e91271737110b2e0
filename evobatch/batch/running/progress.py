"""The progress bar, which is also refreshed while one long task runs."""

import sys
import time
from threading import Event, Lock, RLock, Thread

from tqdm import tqdm

from evobatch.batch.budget import format_duration
from evobatch.study_interface import Task

# When standard error is a log file, as in a job, the bar is refreshed less often.
TERMINAL_REFRESH_SECONDS, LOG_REFRESH_SECONDS = 1.0, 10.0


class _ThreadlessTqdm(tqdm):
    """A tqdm bar without the monitor thread and the multiprocessing lock.

    The thread would outlive the bar, and the lock starts a process.
    """

    monitor_interval = 0
    _lock = RLock()


class ProgressBar:
    """A progress bar on standard error, measured in the tasks' estimated CPU seconds."""

    def __init__(self) -> None:
        is_terminal = sys.stderr.isatty()
        self._bar = _ThreadlessTqdm(
            total=0,
            bar_format="{percentage:3.0f}%|{bar}| {elapsed} elapsed, {remaining} left{postfix}",
            delay=0.1,
            smoothing=0.05,
            miniters=0,
            mininterval=0.2 if is_terminal else min(2, LOG_REFRESH_SECONDS),
        )
        self._running_tasks: dict[int, tuple[float, Task]] = {}
        self._lock, self._closed = Lock(), Event()
        self._refresh_thread = Thread(
            target=self._refresh_periodically,
            args=[TERMINAL_REFRESH_SECONDS if is_terminal else LOG_REFRESH_SECONDS],
            daemon=True,
        )
        self._refresh_thread.start()

    def set_total_seconds(self, seconds: float) -> None:
        """Set the estimated CPU time of all tasks to `seconds`."""
        self._bar.total = seconds

    def start_task(self, task_id: int, task: Task) -> None:
        """Record that `task` was dispatched as `task_id`."""
        with self._lock:
            self._running_tasks[task_id] = time.monotonic(), task

    def finish_task(self, task_id: int) -> None:
        """Advance the bar by the estimated time of the task `task_id`."""
        with self._lock:
            _, task = self._running_tasks.pop(task_id)
            self._bar.set_postfix_str("", refresh=False)
            self._bar.update(min(task.estimated_seconds, self._bar.total - self._bar.n))

    def close(self) -> None:
        """Stop the refresh thread, and close the bar."""
        self._closed.set()
        self._refresh_thread.join()
        self._bar.close()

    def _refresh_periodically(self, interval_seconds: float) -> None:
        """Redraw the bar every `interval_seconds` until it is closed, naming the oldest running task."""
        while not self._closed.wait(interval_seconds):
            with self._lock:
                start_time, task = next(iter(self._running_tasks.values()), (0.0, None))
                if task and (elapsed := time.monotonic() - start_time) > interval_seconds:
                    timing = f"{format_duration(elapsed)} of about {format_duration(task.estimated_seconds)}"
                    self._bar.set_postfix_str(f"{(task.label or task.key)[:30]}: {timing}", refresh=False)
                self._bar.update(0)
