"""The executors that this operating system supports."""

import os

from evobatch.config.experiment import ClusterExecutor, LocalExecutor, RunSettings, SerialExecutor
from evobatch.errors import InputError

# `RayPool` passes a file descriptor to its broker and kills a process group; Windows has neither.
SUPPORTS_RAY = os.name == "posix"


def adapt_to_platform(run_settings: RunSettings) -> RunSettings:
    """Return `run_settings`, with the serial executor instead of the local one if Ray is unsupported.

    Raises `InputError` if Ray is unsupported and one of the settings cannot be obeyed without it.
    """
    executor = run_settings.executor
    if SUPPORTS_RAY or not isinstance(executor, LocalExecutor | ClusterExecutor):
        return run_settings
    needs_ray = {
        "executor=cluster": isinstance(executor, ClusterExecutor),
        "executor.time_limit": executor.time_limit is not None,
        "executor.min_seconds=0": isinstance(executor, LocalExecutor) and executor.min_seconds == 0,
        f"workers={run_settings.workers}": (run_settings.workers or 1) > 1,
    }
    if problems := [
        f"{setting} requires Ray, which evobatch cannot start on Windows. Omit it, or run evobatch in WSL."
        for setting, is_set in needs_ray.items()
        if is_set
    ]:
        raise InputError(*problems)
    return run_settings.model_copy(update={"executor": SerialExecutor(name="serial")})


def describe_platform_limits(run_settings: RunSettings) -> list[str]:
    """Return a remark if `adapt_to_platform` replaces the executor of `run_settings`, or else `[]`."""
    if adapt_to_platform(run_settings) is run_settings:
        return []
    return ["On Windows, tasks run one at a time, without Ray. To use all cores, run evobatch in WSL."]
