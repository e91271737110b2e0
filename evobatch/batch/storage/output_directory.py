"""The output directory: its creation, its lock, its config.yaml and its log."""

import logging
import os
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from datetime import datetime
from itertools import count
from pathlib import Path

from evobatch.batch.storage.config_comparison import compare_stored_config
from evobatch.config.experiment import Experiment
from evobatch.config.stored_config import CONFIG_FILENAME, CONFIG_HEADER, LOG_FILENAME, dump_yaml
from evobatch.errors import InputError
from evobatch.formats.atomic_writes import write_text
from evobatch.numerics.locks import acquire_file_lock

REPORT_FILENAME = "report.html"


def format_config_yaml(experiment: Experiment) -> str:
    """Return the resolved config of `experiment` as YAML text, without the header."""
    return dump_yaml(experiment.to_resolved_config())


def resolve_output_directory(experiment: Experiment) -> Path | None:
    """Return the `output` setting of `experiment` as an absolute path, or None if it is not set."""
    output = experiment.run_settings.output
    return output and Path(os.path.expanduser(output)).absolute()  # noqa: PTH111


def append_timestamp(name: str) -> str:
    """Return `name` followed by the local date and time."""
    return f"{name}_{datetime.now():%Y-%m-%d_%H-%M-%S}"


def create_output_directory(experiment_name: str) -> Path:
    """Create and return a new directory under outputs/, named after `experiment_name` and the time."""
    stem = append_timestamp(experiment_name)
    for attempt in count():
        directory = Path("outputs", f"{stem}_{attempt}" if attempt else stem).absolute()
        try:
            directory.mkdir(parents=True)
        except FileExistsError:
            if directory.exists():
                continue
            raise
        break
    return directory


@contextmanager
def lock_output_directory(directory: Path, experiment: Experiment) -> Iterator[list[int]]:
    """Create and lock `directory` for the run of `experiment`, and log to its run.log within the context.

    Yields the stored and the requested number of replicates if `experiment` adds replicates to a stored run,
    and otherwise an empty list. Raises `InputError` if another run holds the lock, or if `directory` holds
    anything but a run of `experiment`.
    """
    check_experiment_matches(directory, experiment)
    directory.mkdir(parents=True, exist_ok=True)
    with acquire_directory_lock(directory):
        # Another run may have written to the directory between the first check and the lock.
        replicate_counts = check_experiment_matches(directory, experiment)
        if not (directory / CONFIG_FILENAME).exists():
            write_config(directory, experiment)
        with _log_to_file(directory / LOG_FILENAME):
            yield replicate_counts


@contextmanager
def acquire_directory_lock(directory: Path) -> Iterator[None]:
    """Hold the lock of the output `directory` within the context; raise `InputError` if it is taken."""
    with ExitStack() as exit_stack:
        try:
            exit_stack.enter_context(acquire_file_lock(directory / ".lock", blocking=False))
        except TimeoutError:
            raise InputError(
                f"Another run is writing to {directory}. Wait for it, or choose another output."
            ) from None
        yield


def check_experiment_matches(directory: Path, experiment: Experiment) -> list[int]:
    """Raise `InputError` unless `directory` is absent, is empty or holds a run of `experiment`.

    Returns the stored and the requested number of replicates if `experiment` differs only in having
    more of them, and otherwise an empty list.
    """
    if directory.exists() and not directory.is_dir():
        raise InputError(f"output={directory} is a file, not a directory.")
    if not (directory / CONFIG_FILENAME).exists():
        if any(not path.name.startswith(".") for path in directory.glob("*")):
            raise InputError(
                f"{directory} holds files that are not an evobatch run. Choose a new or empty output."
            )
        return []
    stored_text = (directory / CONFIG_FILENAME).read_text(encoding="utf-8", errors="replace")
    if stored_text == CONFIG_HEADER + format_config_yaml(experiment):
        return []
    return compare_stored_config(directory, stored_text, experiment)


def write_config(directory: Path, experiment: Experiment) -> None:
    """Write the resolved config of `experiment` to config.yaml in `directory`."""
    write_text(directory / CONFIG_FILENAME, CONFIG_HEADER + format_config_yaml(experiment))


@contextmanager
def _log_to_file(path: Path) -> Iterator[None]:
    """Send the `evobatch` logger's records to the file at `path`, and nowhere else, within the context."""
    log = logging.getLogger("evobatch")
    handler = _QuietFileHandler(path, encoding="utf-8", errors="replace")
    handler.setFormatter(logging.Formatter("%(asctime)s %(levelname)s %(message)s"))
    level, propagate = log.level, log.propagate
    log.addHandler(handler)
    log.setLevel(logging.INFO)
    log.propagate = False
    try:
        yield
    finally:
        log.removeHandler(handler)
        log.setLevel(level)
        log.propagate = propagate
        handler.close()


class _QuietFileHandler(logging.FileHandler):
    """A log file handler that ignores write errors."""

    def handleError(self, record: logging.LogRecord) -> None:
        """Ignore the failure to log `record`. A full disk is reported once, when a result is written."""
