"""Atomic file writes, which leave either the old file or the complete new file."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path


class WriteError(OSError):
    """A write failure whose message already includes the file path."""


@contextmanager
def write_atomically(path: Path, *, durable: bool = True) -> Iterator[Path]:
    """Yield a temporary sibling path that replaces `path` when the `with` block succeeds.

    If `durable` is true, the temporary file is synchronised to disk before the rename. On any exception it
    is deleted, and an `OSError` is raised again as a `WriteError`.
    """
    temporary_path = path.with_name(f".{path.name}.part")
    try:
        yield temporary_path
        if durable:
            with temporary_path.open("rb+") as file:
                os.fsync(file.fileno())
        temporary_path.replace(path)
    except BaseException as error:
        temporary_path.unlink(missing_ok=True)
        if isinstance(error, OSError) and not isinstance(error, WriteError):
            raise WriteError(f"Could not write {path}: {error.strerror or error}.") from error
        raise


def write_text(path: Path, text: str) -> None:
    """Write `text` to `path` atomically as UTF-8, creating any missing parent directories."""
    path.parent.mkdir(parents=True, exist_ok=True)
    with write_atomically(path) as temporary_path:
        temporary_path.write_text(text, encoding="utf-8")
