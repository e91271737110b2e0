"""The broker process, which distributes the calls that the driver sends through a pipe to Ray actors.

The driver also sends its number of tasks. The broker sends back a `TaskReply` for each call, the number
of ready actors when that changes, log messages, or an `EvobatchError` if it cannot continue. It shuts
Ray down when the pipe closes. `start_ray` imports Ray first, so that an import error reaches the driver.
"""

import asyncio
import shutil
import sys
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from multiprocessing.connection import Connection
from pathlib import Path
from queue import SimpleQueue
from typing import Any

from evobatch.batch.provenance import get_numerical_versions
from evobatch.batch.running.ray_start import start_ray, translate_cluster_error
from evobatch.batch.running.worker import TaskReply, WorkerActor
from evobatch.errors import EvobatchError

POLL_SECONDS = 0.25


@dataclass
class _QueuedCall:
    """A task's pickled call, and the number of workers that have died while running it."""

    task_id: int
    pickled_call: bytes
    worker_failure_count: int = 0


class _Broker:
    """Runs the calls in `call_queue` on a pool of Ray actors.

    Parameters
    ----------
    run_config
        The run settings as a dict: "workers" is the number of actors or None, and "executor" has "retries",
        and "wait" and "time_limit" in seconds.
    pickled_warm_ups
        The pickled functions that each new actor calls to compile its kernels.
    result_directory
        The directory to which actors write large results.
    send
        Sends a message to the driver.
    """

    def __init__(
        self,
        run_config: dict[str, Any],
        pickled_warm_ups: bytes,
        result_directory: Path,
        send: Callable[[object], None],
    ) -> None:
        self.call_queue: asyncio.Queue[_QueuedCall] = asyncio.Queue()
        self.task_count = 0
        self._worker_count: int | None = run_config["workers"]
        self._executor = run_config["executor"]
        self._pickled_warm_ups = pickled_warm_ups
        self._result_directory = result_directory
        self._send = send
        self._ready_actor_count = 0
        self._live_actor_count = 0  # actors that are ready, or still compiling
        self._last_actor_error = ""

    async def supervise(self) -> None:
        """Add actors as CPUs and tasks become available, until this is cancelled or raises an error."""
        import ray

        actor_tasks: list[asyncio.Task[None]] = []
        last_live_time, reported_count = time.monotonic(), 0
        while True:
            max_actors = self._worker_count or max(1, int(ray.cluster_resources().get("CPU", 0)))
            actor_tasks += [
                asyncio.create_task(self._maintain_actor())
                for _ in range(min(max_actors, self.task_count) - len(actor_tasks))
            ]
            for actor_task in actor_tasks:
                if actor_task.done():
                    actor_task.result()
            if reported_count != self._ready_actor_count:
                self._send(reported_count := self._ready_actor_count)
            if self._live_actor_count:
                last_live_time = time.monotonic()
            elif time.monotonic() - last_live_time > self._executor["wait"]:
                cause = self._last_actor_error or "the cluster has no free CPU."
                raise EvobatchError(
                    f"No worker ran for {self._executor['wait']:g} s (executor.wait): {cause}"
                )
            await asyncio.sleep(POLL_SECONDS if reported_count else POLL_SECONDS / 10)

    async def _maintain_actor(self) -> None:
        """Keep one actor running calls, and replace it whenever it dies or times out."""
        import ray

        while True:
            actor: Any = ray.remote(num_cpus=1)(WorkerActor).remote(self._result_directory)
            try:
                _require_same_versions(await actor.get_versions.remote())
                self._live_actor_count += 1
                try:
                    await self._run_actor(actor)
                finally:
                    self._live_actor_count -= 1
            except ray.exceptions.RayTaskError as error:
                raise EvobatchError(f"A worker cannot run evobatch: {_get_last_error_line(error)}") from None
            except ray.exceptions.RayError as error:
                self._last_actor_error = _get_last_error_line(error)
                await asyncio.sleep(POLL_SECONDS)
            ray.kill(actor)

    async def _run_actor(self, actor: Any) -> None:
        """Warm up `actor`, then run queued calls on it until it dies or times out.

        `actor` is the Ray handle of a `WorkerActor`. Warming up compiles or loads its kernels.
        """
        await actor.warm_up.remote(self._pickled_warm_ups)
        self._ready_actor_count += 1
        while await self._run_next_call(actor):
            pass
        self._ready_actor_count -= 1

    async def _run_next_call(self, actor: Any) -> bool:
        """Run the next queued call on `actor`, and return whether the actor can accept another.

        `actor` is the Ray handle of a `WorkerActor`. The reply is sent to the driver. The result is false
        after a timeout or the actor's death, which requeues the call until its retries are exhausted.
        """
        import ray

        call = await self.call_queue.get()
        timeout_seconds = self._executor["time_limit"]
        try:
            async with asyncio.timeout(timeout_seconds):
                self._send(await actor.run.remote(call.task_id, call.pickled_call))
            return True
        except TimeoutError:
            self._send(
                TaskReply(call.task_id, failure_reason=f"exceeded executor.time_limit={timeout_seconds:g} s")
            )
        except ray.exceptions.RayError as error:
            call.worker_failure_count += 1
            if call.worker_failure_count > self._executor["retries"]:
                reason = f"its worker died on each of {call.worker_failure_count} tries"
                self._send(TaskReply(call.task_id, failure_reason=reason, error_details=str(error)))
            else:
                self._send(f"A worker was lost, and its task will run again: {_get_last_error_line(error)}")
                self.call_queue.put_nowait(call)
        return False


def _require_same_versions(worker_versions: dict[str, str]) -> None:
    """Raise `EvobatchError` if any of `worker_versions` differs from this process's version.

    The keys are "evobatch_source" (a digest of the source files), "numpy", "scipy" and "numba".
    """
    for name, driver_version in get_numerical_versions().items():
        if worker_versions[name] != driver_version:
            raise EvobatchError(
                f"A worker has {name} {worker_versions[name]}, but the driver has {driver_version}. "
                "They must match."
            )


def _get_last_error_line(error: Exception) -> str:
    """Return the last line of the message of `error`, which omits any remote traceback."""
    return str(error).strip().rpartition("\n")[2].strip()


async def _relay_messages(
    pipe: Connection,
    run_config: dict[str, Any],
    pickled_warm_ups: bytes,
    result_directory: Path,
    home_directory: Path,
) -> None:
    """Start or join Ray, and run the driver's calls on actors until the driver closes `pipe`.

    Parameters
    ----------
    pipe
        The connection to the driver.
    run_config
        The run settings as a dict, of which "workers" and "executor" are read.
    pickled_warm_ups
        The pickled functions that each new actor calls to compile its kernels.
    result_directory
        The directory to which actors write large results.
    home_directory
        This process's private `HOME`, which receives the temporary files of a private Ray instance.
    """
    loop = asyncio.get_running_loop()
    outgoing_messages: SimpleQueue[object] = SimpleQueue()
    broker = _Broker(run_config, pickled_warm_ups, result_directory, outgoing_messages.put)
    driver_disconnected = asyncio.Event()

    # Each direction has a thread, because blocking writes at both ends of the pipe would deadlock.
    def receive_messages() -> None:
        """Pass task counts and calls from the pipe to the broker, until the pipe closes."""
        with suppress(EOFError, OSError):
            while True:
                if isinstance(message := pipe.recv(), int):
                    broker.task_count = message
                else:
                    loop.call_soon_threadsafe(broker.call_queue.put_nowait, _QueuedCall(*message))
        loop.call_soon_threadsafe(driver_disconnected.set)

    def send_messages() -> None:
        """Send the outgoing messages to the driver, until the pipe closes."""
        with suppress(OSError):
            while True:
                pipe.send(outgoing_messages.get())

    async def run_broker() -> None:
        """Start or join Ray and supervise the actors, sending any error to the driver."""
        address = run_config["executor"].get("address")
        try:
            try:
                start_ray(home_directory, workers=run_config["workers"], cluster_address=address)
            except Exception as error:
                if address:
                    raise translate_cluster_error(error, address) from None
                raise EvobatchError(
                    f"Ray could not start: {_get_last_error_line(error)}. Try executor=serial."
                ) from None
            outgoing_messages.put("Ray is up.")
            await broker.supervise()
        except Exception as error:
            outgoing_messages.put(
                error
                if isinstance(error, EvobatchError)
                else EvobatchError(f"Ray: {_get_last_error_line(error)}")
            )

    for thread_function in (receive_messages, send_messages):
        threading.Thread(target=thread_function, daemon=True).start()
    broker_task = asyncio.create_task(run_broker())
    await driver_disconnected.wait()
    broker_task.cancel()


def main() -> None:
    """Serve the driver on the pipe whose file descriptor is `sys.argv[1]`, then shut Ray down."""
    pipe = Connection(int(sys.argv[1]))
    run_config, pickled_warm_ups, result_directory, home_directory = pipe.recv()
    try:
        asyncio.run(
            _relay_messages(pipe, run_config, pickled_warm_ups, result_directory, Path(home_directory))
        )
    finally:
        import ray

        ray.shutdown()
        shutil.rmtree(home_directory, ignore_errors=True)


if __name__ == "__main__":
    main()
