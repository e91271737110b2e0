"""The estimated resource use of a run, and whether this machine can provide it."""

import shutil
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

import psutil

from evobatch.batch.running.ray_start import count_usable_cores
from evobatch.config.experiment import RunSettings
from evobatch.errors import InputError
from evobatch.study_interface import CostEstimate

# The memory and start-up time of a process with its libraries and kernels loaded.
PROCESS_OVERHEAD_BYTES, PROCESS_OVERHEAD_SECONDS = 320e6, 2.0
MAX_CPU_YEARS = 100
_SECONDS_PER_UNIT = {"years": 31_557_600, "days": 86_400, "hours": 3600, "minutes": 60, "seconds": 1}
_CGROUP_MEMORY_LIMIT_PATHS = ("/sys/fs/cgroup/memory.max", "/sys/fs/cgroup/memory/memory.limit_in_bytes")


@dataclass(frozen=True)
class ResourceBudget:
    """The estimated `cost` of an entire run, including process overhead, and its `run_settings`."""

    cost: CostEstimate
    run_settings: RunSettings

    @classmethod
    def from_costs(cls, costs: Sequence[CostEstimate], run_settings: RunSettings) -> ResourceBudget:
        """Return the budget of a run with `run_settings` whose grid points have the estimates `costs`."""
        total_cost = CostEstimate(
            cpu_seconds=PROCESS_OVERHEAD_SECONDS + sum(cost.cpu_seconds for cost in costs),
            task_memory_bytes=PROCESS_OVERHEAD_BYTES + max(cost.task_memory_bytes for cost in costs),
            disk_bytes=sum(cost.disk_bytes for cost in costs),
        )
        return cls(total_cost, run_settings)

    def format_estimate(self) -> str:
        """Return a sentence that states the expected CPU time, memory per worker and disk space."""
        cost = self.cost
        return (
            f"Expect about {format_duration(cost.cpu_seconds)} of CPU time, "
            f"{format_byte_size(cost.task_memory_bytes)} of memory for each worker, "
            f"and {format_byte_size(max(cost.disk_bytes, 1e6))} of disk."
        )

    def require_resources(self, output_directory: Path) -> None:
        """Raise `InputError` if the run needs too much memory, CPU time or disk in `output_directory`."""
        cost, problems = self.cost, []
        if self.run_settings.executor.name in ("local", "serial") and cost.task_memory_bytes > (
            memory_bytes := get_usable_memory()
        ):
            problems.append(
                f"One task needs about {format_byte_size(cost.task_memory_bytes)} of memory; "
                f"there is {format_byte_size(memory_bytes)}."
            )
        if self.run_settings.executor.name != "job":
            free_bytes = shutil.disk_usage(
                next(path for path in (output_directory, *output_directory.parents) if path.exists())
            ).free
            checkpoint_sizes = (path.stat().st_size for path in output_directory.glob("checkpoints/*"))
            if cost.disk_bytes > free_bytes and cost.disk_bytes > free_bytes + sum(checkpoint_sizes):
                problems.append(
                    f"The run needs about {format_byte_size(cost.disk_bytes)} of disk; "
                    f"{format_byte_size(free_bytes)} is free."
                )
        if cost.cpu_seconds > MAX_CPU_YEARS * _SECONDS_PER_UNIT["years"]:
            problems.append(
                f"The run needs about {format_duration(cost.cpu_seconds)} of CPU time; "
                f"the limit is {MAX_CPU_YEARS} years."
            )
        if problems:
            raise InputError(*problems)

    def limit_workers_to_memory(self) -> RunSettings:
        """Return the run settings, with the default local worker count limited by the usable memory.

        They are unchanged if `workers` is set, the executor is not local, or a task needs less than twice
        `PROCESS_OVERHEAD_BYTES`.
        """
        max_workers = max(1, int(get_usable_memory() / self.cost.task_memory_bytes))
        if (
            self.run_settings.executor.name != "local"
            or self.run_settings.workers
            or self.cost.task_memory_bytes < 2 * PROCESS_OVERHEAD_BYTES
        ):
            return self.run_settings
        return self.run_settings.model_copy(update={"workers": min(max_workers, count_usable_cores())})


def get_usable_memory() -> int:
    """Return the usable memory in bytes: the smaller of the physical memory and the cgroup limit."""
    limits = [int(psutil.virtual_memory().total)]
    for limit_path in _CGROUP_MEMORY_LIMIT_PATHS:
        with suppress(OSError, ValueError):
            limits.append(int(Path(limit_path).read_text()))
    return min(limits)


def format_duration(seconds: float) -> str:
    """Return `seconds` as approximate text in a suitable unit, such as "5 minutes".

    Below 1.5 seconds, the text is "a second".
    """
    unit = next(
        (unit for unit, unit_seconds in _SECONDS_PER_UNIT.items() if seconds >= 2 * unit_seconds), "seconds"
    )
    return (
        f"{_format_two_significant_digits(seconds / _SECONDS_PER_UNIT[unit])} {unit}"
        if seconds >= 1.5
        else "a second"
    )


def format_byte_size(byte_count: float) -> str:
    """Return `byte_count` as approximate text in MB, GB or TB."""
    unit, scale = next((pair for pair in (("TB", 1e12), ("GB", 1e9)) if byte_count >= pair[1]), ("MB", 1e6))
    return f"{_format_two_significant_digits(byte_count / scale)} {unit}"


def _format_two_significant_digits(value: float) -> str:
    """Return `value` as text, rounded to two significant digits and at most one decimal."""
    return f"{float(f'{value:.2g}'):,.1f}".removesuffix(".0")
