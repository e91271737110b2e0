"""Share the driver's own long calls among the machine's cores, through joblib."""

import signal
import warnings
from collections.abc import Callable, Sequence
from concurrent.futures import BrokenExecutor
from contextlib import AbstractContextManager
from typing import Any

from joblib import Parallel, cpu_count, delayed, effective_n_jobs, parallel_config

# Each process imports the libraries again, so more of them would gain little.
MAX_JOBS = 8
# An idle process exits after this long, so none stays behind in a notebook or after its parent is killed.
IDLE_TIMEOUT_SECONDS = 1


def enable_parallelism(max_jobs: int | None = None) -> AbstractContextManager[Any]:
    """Return a context in which `run_parallel` uses the usable cores, or `max_jobs` if that is fewer."""
    return parallel_config(n_jobs=min(cpu_count(), max_jobs or MAX_JOBS, MAX_JOBS))


def run_parallel[Result](calls: Sequence[Callable[[], Result]], *, use_threads: bool = False) -> list[Result]:
    """Run `calls` at the same time, or one after another outside `enable_parallelism`, as in a Ray actor.

    Parameters
    ----------
    calls
        Functions without arguments. Unless `use_threads` is set, they and their results must pickle, and
        each new process takes about a second to start. They are repeated here if a process is lost.
    use_threads
        Whether to use threads, which suits calls that spend their time in kernels.

    Returns
    -------
    list
        The results, in the order of `calls`.
    """
    job_count = max(1, min(effective_n_jobs(None), len(calls)))
    if use_threads:
        pool = Parallel(job_count, backend="threading")
    else:
        pool = Parallel(
            job_count,
            backend="loky",
            idle_worker_timeout=IDLE_TIMEOUT_SECONDS,
            initializer=_ignore_interrupts,
        )
    try:
        with warnings.catch_warnings():
            # On a busy machine a process may reach its idle timeout between calls, and loky replaces it.
            warnings.filterwarnings("ignore", "A worker stopped while some jobs were given")
            return list(pool(delayed(call)() for call in calls))
    except BrokenExecutor:  # a process was killed, for example for lack of memory
        return [call() for call in calls]


def _ignore_interrupts() -> None:
    """Leave Ctrl-C to the parent, which terminates the pool without a traceback from each process."""
    signal.signal(signal.SIGINT, signal.SIG_IGN)
