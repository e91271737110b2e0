"""The two task pools: one that runs tasks in the driver process, and one that runs them on Ray actors."""

import logging
import os
import pickle
import signal
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Sequence
from contextlib import ExitStack, suppress
from importlib import import_module
from multiprocessing import Pipe
from pathlib import Path
from typing import Protocol

import psutil
from threadpoolctl import threadpool_limits

from evobatch.batch.running.ray_start import build_ray_environment
from evobatch.batch.running.worker import TaskReply, run_pickled_call
from evobatch.config.experiment import ClusterExecutor, RayExecutor, RunSettings
from evobatch.errors import EvobatchError

log = logging.getLogger("evobatch")
# Tasks sent beyond one per actor, so that an actor that finishes need not wait for the driver.
MIN_PREFETCH_TASKS = 4
DISCONNECT_TIMEOUT_SECONDS = 2


class TaskPool(Protocol):
    """Runs pickled calls, and returns their replies in any order."""

    capacity: int  # the number of tasks that may be outstanding at once

    def submit(self, task_id: int, pickled_call: bytes) -> None:
        """Queue `pickled_call`, a pickled `(function, arguments)` pair, as the task `task_id`."""

    def receive(self) -> TaskReply | None:
        """Wait for a task's reply and return it, or return None if `capacity` may have changed."""


class InProcessPool:
    """A `TaskPool` that runs one task at a time in the driver process."""

    capacity = 1

    def __init__(self) -> None:
        self._thread_limits: threadpool_limits | None = None

    def submit(self, task_id: int, pickled_call: bytes) -> None:
        """Store `pickled_call` as the task `task_id`, for `receive` to run.

        `pickled_call` is a pickled `(function, arguments)` pair."""
        self._pending_call = task_id, pickled_call

    def receive(self) -> TaskReply:
        """Run the submitted call, and return its reply."""
        # Use one BLAS thread, as an actor does; more threads would also change the rounding.
        if self._thread_limits is None and os.getenv("OPENBLAS_NUM_THREADS") != "1":
            import_module("scipy.linalg")  # SciPy has a second BLAS, which must be loaded to be limited.
            self._thread_limits = threadpool_limits(1)
        return run_pickled_call(*self._pending_call)

    def close(self) -> None:
        """Restore the original BLAS thread limits."""
        if self._thread_limits:
            self._thread_limits.restore_original_limits()


class RayPool:
    """A `TaskPool` of Ray actors, managed by a broker process, which is the only one to import Ray.

    Ray reads its security settings from the environment on import, and keeps global state. In a separate
    process it cannot affect the caller's state, and it is shut down even if the driver is killed.

    Parameters
    ----------
    run_settings
        The run settings, whose executor must be a `RayExecutor`.
    warm_ups
        The functions that each new actor calls to compile its kernels.
    result_directory
        The directory to which actors write large results.
    """

    def __init__(
        self, run_settings: RunSettings, warm_ups: Sequence[Callable[[], None]], result_directory: Path
    ) -> None:
        assert isinstance(run_settings.executor, RayExecutor)
        self.capacity = 0
        self._reported_task_count = 0
        self._address = (
            run_settings.executor.address if isinstance(run_settings.executor, ClusterExecutor) else None
        )
        self._timeout_seconds = run_settings.executor.wait
        self._connect_deadline: float | None = time.monotonic() + self._timeout_seconds
        with ExitStack() as cleanup:
            home_directory = Path(cleanup.enter_context(_create_short_temporary_directory()))
            self._broker_output = cleanup.enter_context(tempfile.TemporaryFile())
            self._pipe, broker_connection = Pipe()
            self._broker = psutil.Popen(
                [
                    sys.executable,
                    "-P",
                    "-m",
                    "evobatch.batch.running.broker",
                    str(broker_connection.fileno()),
                ],
                env=build_ray_environment(home_directory, cluster_address=self._address),
                pass_fds=[broker_connection.fileno()],
                stdin=subprocess.DEVNULL,
                stdout=self._broker_output,
                stderr=subprocess.STDOUT,
                start_new_session=True,  # Ctrl-C must reach only the driver, which then stops Ray.
            )
            broker_connection.close()
            cleanup.callback(self._stop_broker)
            # The functions are pickled separately, so that the broker need not import their kernels.
            self._send(
                (
                    run_settings.model_dump(mode="json"),
                    pickle.dumps(warm_ups),
                    result_directory,
                    str(home_directory),
                )
            )
            self._cleanup = cleanup.pop_all()

    def report_task_count(self, task_count: int) -> None:
        """Tell the broker that there are `task_count` tasks, which limits the number of actors it starts."""
        if task_count > self._reported_task_count:
            self._reported_task_count = task_count
            self._send(task_count)

    def has_actors(self) -> bool:
        """Return whether any actor has become ready, without blocking."""
        while not self.capacity and self._pipe.poll():
            self.receive()
        return self.capacity > 0

    def submit(self, task_id: int, pickled_call: bytes) -> None:
        """Send `pickled_call`, a pickled `(function, arguments)` pair, to the broker as task `task_id`."""
        self._send((task_id, pickled_call))

    def receive(self) -> TaskReply | None:
        """Wait for the broker's next message, and return it if it is a task's reply, or else None.

        Raises `EvobatchError` if Ray does not start in time, reports an error or exits.
        """
        if self._connect_deadline and not self._pipe.poll(max(0, self._connect_deadline - time.monotonic())):
            problem = f"No Ray cluster answered at {self._address}" if self._address else "Ray did not start"
            raise EvobatchError(f"{problem} within {self._timeout_seconds:g} s (executor.wait).")
        self._connect_deadline = None
        try:
            message = self._pipe.recv()
        except EOFError, ConnectionError:
            self._broker_output.seek(0)
            log.error("Ray's final output:\n%s", self._broker_output.read()[-4000:].decode(errors="replace"))
            raise EvobatchError("Ray stopped unexpectedly; run.log has its final output.") from None
        match message:
            case TaskReply():
                return message
            case EvobatchError():
                raise message
            case int():
                self.capacity = message + max(MIN_PREFETCH_TASKS, message // 8)
                log.info("Actors ready: %d.", message)
            case str():
                log.info(message)
        return None

    def close(self) -> None:
        """Stop the broker and its Ray processes, and delete their temporary files."""
        self._cleanup.close()

    def _send(self, message: object) -> None:
        """Send `message` to the broker, unless the broker has exited.

        `message` is the tuple of start-up arguments, a task count, or a `(task_id, pickled_call)` pair."""
        with suppress(ConnectionError):  # `receive` reports why the broker exited.
            self._pipe.send(message)

    def _stop_broker(self) -> None:
        """Kill the broker and its descendants, after letting it disconnect cleanly from any cluster.

        A private Ray instance holds no state worth saving, and killing it is fastest.
        """
        if self._address and not self._connect_deadline:
            self._pipe.close()
            psutil.wait_procs([self._broker], DISCONNECT_TIMEOUT_SECONDS)
        descendants = []
        with suppress(psutil.Error):
            descendants = self._broker.children(recursive=True)
        with suppress(ProcessLookupError, PermissionError):
            os.killpg(self._broker.pid, signal.SIGKILL)
        for process in descendants:  # Workers are in separate process groups.
            with suppress(psutil.Error):
                process.kill()
        self._broker.wait()
        self._pipe.close()


def _create_short_temporary_directory() -> tempfile.TemporaryDirectory[str]:
    """Return a new temporary directory whose path is short enough for Ray's sockets."""
    # The path of a Unix socket is limited to about 100 characters.
    parent = tempfile.gettempdir() if len(tempfile.gettempdir()) <= 20 else "/tmp"
    return tempfile.TemporaryDirectory(prefix="evo", dir=parent, ignore_cleanup_errors=True)
