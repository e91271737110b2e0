"""The interface between a study and the batch layer: tasks to run, results to store, and a summary."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import pairwise
from pathlib import Path
from typing import TYPE_CHECKING, Any, Protocol

from evobatch.numerics.record import CheckpointRecord

if TYPE_CHECKING:
    import pandas as pd
    import xarray as xr

# Values, as arrays or lists, by variable name.
Block = dict[str, Any]


@dataclass(frozen=True)
class VariableSchema:
    """The declaration of one variable of `results.nc`.

    A variable that is named after its only dimension holds the labels of that dimension.

    Attributes
    ----------
    dimensions
        The dimension names, in axis order, without the dimensions of a grid.
    dtype
        A NumPy dtype name such as "float64", "int32" or "bool", or "str".
    description
        The text of the variable's `description` attribute.
    """

    dimensions: tuple[str, ...]
    dtype: str
    description: str


@dataclass(frozen=True)
class Task:
    """One function call on a worker, whose result is checkpointed.

    The result must be plain data: dicts, lists, tuples, strings, numbers, NumPy arrays and
    `CheckpointRecord` instances.

    Attributes
    ----------
    key
        Identifies the task within its study. It includes the digest of any input file, so that an edit
        invalidates the checkpoint.
    function
        The function to call. It must be defined at the top level of a module, so that it can be pickled.
    build_arguments
        Returns the positional arguments. The driver calls it at dispatch, so that queued tasks stay small.
    estimated_seconds
        The approximate CPU time. It orders the queue, weights the progress bar, and decides whether
        starting Ray is worthwhile.
    label
        Names the task in messages, and identifies its stored result when an input changes. Defaults to `key`.
    """

    key: str
    function: Callable[..., Any]
    build_arguments: Callable[[], tuple[Any, ...]]
    estimated_seconds: float
    label: str = ""


@dataclass(frozen=True)
class TaskFailure(CheckpointRecord):
    """Replaces the result of a task that crashed, timed out, has not run or has unusable input.

    Attributes
    ----------
    reason
        The cause, as one line for the user.
    """

    reason: str


@dataclass(frozen=True)
class CostEstimate:
    """The expected resource use of one grid point, within a factor of three.

    Attributes
    ----------
    cpu_seconds
        The CPU time of all tasks together.
    task_memory_bytes
        The peak memory of the largest task, excluding the overhead of a worker process.
    disk_bytes
        The size of the checkpoints and the results together.
    """

    cpu_seconds: float
    task_memory_bytes: float
    disk_bytes: float


class TaskResults(Protocol):
    """Read access to the results of one grid point's tasks, by task key."""

    def __getitem__(self, key: str) -> Any:
        """Return the result of the task `key`, read from its checkpoint at each call, or a `TaskFailure`."""


@dataclass(frozen=True)
class StudySummary:
    """The human-readable summary of one grid point.

    Attributes
    ----------
    tables
        The data frames of each CSV file by file name, including "summary.csv". A long table may be split
        into several frames.
    findings
        A few plain sentences, the most important first.
    warnings
        Sentences about problems with the inputs or the results.
    """

    tables: Mapping[str, Iterable[pd.DataFrame]]
    findings: Sequence[str]
    warnings: Sequence[str] = field(default_factory=list)


class Study(ABC):
    """The computation for one grid point of an experiment. Instances exist only in the driver process.

    The constructor reads and validates every input, and raises `InputError` with all the problems found.
    The batch layer then runs the tasks of `iter_task_rounds`, writes the blocks of `iter_blocks` to
    `results.nc`, and calls `summarise`.

    Attributes
    ----------
    variables
        The schema, by name, of every variable that a block may contain.
    row_dimensions
        The dimensions along which blocks are concatenated. They come first in their variables. Along any
        other dimension, blocks are aligned by label, or by position if it has no labels, and padded.
    has_small_blocks
        Whether the blocks are numerous and slow to build. They are then built once and concatenated on disk.
    citations
        The references that the report lists.
    replicate_counts
        The values that `replicates` has had in this output directory, if it was ever increased. The
        launcher sets it before calling `iter_task_rounds`.
    future_round_seconds
        The approximate CPU time of the rounds that are certain to follow the current one.
        `iter_task_rounds` keeps it up to date.
    """

    variables: Mapping[str, VariableSchema]
    row_dimensions: frozenset[str]
    has_small_blocks = False
    citations: Sequence[str] = ()
    replicate_counts: Sequence[int] = ()
    future_round_seconds = 0.0

    def get_input_digests(self) -> Mapping[str, str]:
        """Return the hexadecimal SHA-256, by path, of every input file that was read."""
        return {}

    def list_incremental_inputs(self) -> Iterable[str]:
        """Return the paths of the inputs, such as a scan's genes, that may be added or edited after a run."""
        return ()

    def reuse_file(self, path: Path) -> None:
        """Load what is still valid from the file at `path`, so that it is not computed again.

        An earlier run wrote it under the settings' `reusable_filename`. A study that sets one must override
        this.
        """
        raise NotImplementedError(f"{type(self).__name__} names a reusable file, but cannot read {path}.")

    def estimate_cost(self) -> CostEstimate | None:
        """Return the expected resource use, or None if it is unknown.

        An implementation must not enumerate the tasks, since there may be too many.
        """
        return None

    def split_replicate_ranges(self, replicates: int) -> list[range]:
        """Split the replicate indexes where earlier runs ended, so that their tasks keep the same keys.

        Parameters
        ----------
        replicates
            The total number of replicates.

        Returns
        -------
        list of range
            Consecutive ranges that together cover `range(replicates)`.
        """
        boundaries = [0, *(count for count in self.replicate_counts if count < replicates), replicates]
        return [range(*pair) for pair in pairwise(boundaries)]

    def list_warm_up_functions(self) -> Sequence[Callable[[], None]]:
        """Return top-level functions that compile the kernels by running tiny cases, on one core each."""
        return ()

    @abstractmethod
    def describe_plan(self) -> list[str]:
        """Return a few lines that tell the user what will be computed."""

    def find_input_problems(self) -> list[str]:
        """Return, for `check=true`, the problems that would not stop the run, such as one unreadable gene."""
        return []

    @abstractmethod
    def iter_task_rounds(self, results: TaskResults) -> Iterator[Sequence[Task]]:
        """Yield the tasks in rounds. Each round is complete before the next one is requested.

        Parameters
        ----------
        results
            The results of the tasks of all earlier rounds, by task key.

        Yields
        ------
        sequence of Task
            Tasks that are independent of each other, and can run in parallel.
        """

    @abstractmethod
    def iter_blocks(self, results: TaskResults) -> Iterator[Block]:
        """Yield the dataset in blocks, so that it never has to fit in memory.

        This may be called twice, and must yield the same blocks each time, from `results` alone.

        Parameters
        ----------
        results
            The result or `TaskFailure` of every task, by task key.

        Yields
        ------
        Block
            Arrays by variable name, with the dimensions in `variables`. A block includes the labels of each
            labelled dimension that it uses, and may omit variables.
        """

    def iter_output_files(self, results: TaskResults) -> Iterator[tuple[str, str | Callable[[Path], None]]]:
        """Yield any additional files for the output directory.

        Parameters
        ----------
        results
            The result or `TaskFailure` of every task, by task key.

        Yields
        ------
        tuple
            The path relative to the output directory; and the text, or a function that writes to a given
            path.
        """
        return iter(())

    @abstractmethod
    def summarise(self, dataset: xr.Dataset) -> StudySummary:
        """Summarise the stored results of this grid point.

        Parameters
        ----------
        dataset
            The point's lazily loaded results, without the dimensions and the padding of the grid.

        Returns
        -------
        StudySummary
            The tables, findings and warnings.
        """
