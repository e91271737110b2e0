"""The results of finished tasks, stored as one file each until `results.nc` is written."""

import hashlib
import io
import logging
import secrets
import shutil
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any
from zipfile import BadZipFile, ZipFile

from evobatch.batch.provenance import get_numerical_versions
from evobatch.batch.storage.checksums import extract_verified_content, write_with_checksum
from evobatch.config.settings import StudySettings
from evobatch.errors import EvobatchError
from evobatch.formats.atomic_writes import write_atomically
from evobatch.numerics.record import PlainDataUnpickler
from evobatch.study_interface import Task, TaskFailure

log = logging.getLogger("evobatch")
DELETION_THREAD_COUNT = 8  # Deletion is I/O-bound.
NOT_RUN_REASON = "not run yet"
ARCHIVE_FILENAME = "tasks.zip"
SCRATCH_PREFIX = ".scratch-"


class CheckpointStore:
    """The checkpoint files of the run in `output_directory`, and the archive of an earlier run there."""

    def __init__(self, output_directory: Path) -> None:
        self._directory = output_directory / "checkpoints"
        self._discarded_directory = output_directory / ".checkpoints.discarded"
        self._archive_path = output_directory / ARCHIVE_FILENAME
        self._archive: ZipFile | None = None
        self._used_names: dict[str, None] = {}

    def has_directory(self) -> bool:
        """Return whether the checkpoint directory exists, which marks the run as unfinished."""
        return self._directory.is_dir()

    def open(self) -> None:
        """Create the checkpoint directory, delete stale scratch directories, and open any archive."""
        self._directory.mkdir(exist_ok=True)
        for stale_directory in self._directory.glob(f"{SCRATCH_PREFIX}*"):
            shutil.rmtree(stale_directory, ignore_errors=True)
        with suppress(OSError, BadZipFile):
            self._archive = ZipFile(self._archive_path)

    def close(self) -> None:
        """Close the archive, if it is open."""
        if self._archive:
            self._archive.close()

    def get_point_results(self, point: StudySettings) -> GridPointResults:
        """Return the task results of the grid point with the settings `point`."""
        settings_json = point.model_dump_json(exclude={"replicates"} if point.can_add_replicates else None)
        # Checkpoints of other code versions are not reused, so that one dataset never mixes two versions.
        return GridPointResults(self, f"{get_numerical_versions()}{settings_json}")

    def read(self, name: str) -> bytes | None:
        """Return the bytes of the checkpoint `name` from the directory or the archive, or None if absent.

        The bytes are a CRC-32, which is not verified here, followed by a task's pickled result."""
        self._used_names[name] = None
        with suppress(FileNotFoundError):
            return (self._directory / name).read_bytes()
        with suppress(KeyError, BadZipFile):
            return self._archive.read(name) if self._archive else None
        return None

    def write(self, name: str, result: bytes | Path) -> None:
        """Atomically store `result` as the checkpoint `name`.

        `result` is a pickle, or the path of a checksummed file that a worker wrote to a scratch directory.
        """
        with write_atomically(self._directory / name, durable=False) as temporary_path:
            if isinstance(result, Path):
                result.replace(temporary_path)
            else:
                write_with_checksum(temporary_path, result)

    @contextmanager
    def create_scratch_directory(self) -> Iterator[Path]:
        """Yield a temporary directory for passing files, and delete it afterwards.

        Its name is random, so a worker that can see it must share the driver's file system.
        """
        directory = self._directory.absolute() / f"{SCRATCH_PREFIX}{secrets.token_hex(8)}"
        directory.mkdir()
        try:
            yield directory
        finally:
            shutil.rmtree(directory, ignore_errors=True)

    def write_archive(self) -> None:
        """Write the checkpoints that this run used to tasks.zip, so that a later run can extend it."""
        try:
            with (
                write_atomically(self._archive_path, durable=False) as temporary_path,
                ZipFile(temporary_path, "w") as archive,
            ):
                for name in list(self._used_names):
                    if content := self.read(name):
                        archive.writestr(name, content)
        except OSError as error:  # The results are already saved, so this is not fatal.
            log.warning("%s", error)

    def remove(self) -> None:
        """Delete the checkpoint directory, which marks the run as finished."""
        # The rename is atomic, so the run counts as finished even if the deletion is interrupted.
        if self.has_directory():
            shutil.rmtree(self._discarded_directory, ignore_errors=True)
            self._directory.rename(self._discarded_directory)
            with ThreadPoolExecutor(DELETION_THREAD_COUNT) as thread_pool, suppress(OSError):
                for path in self._discarded_directory.iterdir():
                    thread_pool.submit(path.unlink)
        shutil.rmtree(self._discarded_directory, ignore_errors=True)


class GridPointResults:
    """The results and failures of one grid point's tasks, backed by the checkpoints in `store`.

    `identity` is hashed into each checkpoint's name, and distinguishes settings and code versions.
    """

    def __init__(self, store: CheckpointStore, identity: str) -> None:
        self.store = store
        self._identity = identity
        self._failures: dict[str, TaskFailure] = {}
        self.failure_lines: list[str] = []
        self.failed_labels: dict[str, str] = {}  # by task key
        self.completed_labels: dict[str, str] = {}  # by task key

    def __getitem__(self, key: str) -> Any:
        """Return the unpickled result of the task `key`, or its `TaskFailure`.

        Raises `EvobatchError` if the task has not failed and its checkpoint is missing or corrupt.
        """
        if key in self._failures:
            return self._failures[key]
        content = self._read_verified(key)
        if content is None:
            raise EvobatchError(f"The checkpoint of {key} is lost or damaged. Resume to compute it again.")
        return PlainDataUnpickler(io.BytesIO(content)).load()

    def has_result(self, task: Task) -> bool:
        """Return whether `task` has an intact checkpoint."""
        return self._read_verified(task.key) is not None

    def save_result(self, task: Task, result: bytes | Path) -> None:
        """Store `result` as the checkpoint of `task`, and mark `task` as completed.

        `result` is a pickle, or the path of a checksummed file that a worker wrote to a scratch directory.
        """
        self.store.write(self._compute_checkpoint_name(task.key), result)
        self.mark_completed(task)

    def mark_completed(self, task: Task) -> None:
        """Record that `task` has a result."""
        self.completed_labels[task.key] = task.label or task.key

    def record_failure(self, task: Task, reason: str) -> None:
        """Record in memory that `task` has no result, because of `reason`."""
        self._failures[task.key] = TaskFailure(reason)
        self.failed_labels[task.key] = task.label or task.key
        self.failure_lines.append(f"{task.label or task.key}: {reason}")

    def _compute_checkpoint_name(self, key: str) -> str:
        """Return the file name of the checkpoint of the task `key`."""
        return hashlib.sha256(f"{self._identity}{key}".encode(errors="replace")).hexdigest()[:32]

    def _read_verified(self, key: str) -> bytes | None:
        """Return the pickled result of the task `key`, or None if its checkpoint is missing or corrupt."""
        if (content := self.store.read(self._compute_checkpoint_name(key))) is None:
            return None
        if (pickled := extract_verified_content(content)) is None:
            log.warning("The checkpoint of %s is damaged.", key)
        return pickled
