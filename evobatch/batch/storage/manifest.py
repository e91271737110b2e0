"""The manifest of files derived from `results.nc`, which are the only ones that evobatch may delete."""

import json
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

from evobatch.formats.atomic_writes import write_atomically
from evobatch.formats.text import compute_file_digest

MANIFEST_FILENAME = ".manifest"


@dataclass(frozen=True)
class Manifest:
    """A JSON line for each file written, with its path relative to `directory` and its SHA-256.

    Lines are appended before their files appear, so that processes can share the manifest and a kill
    leaves no file unrecorded.
    """

    directory: Path

    @contextmanager
    def write_file(self, path: Path) -> Iterator[Path]:
        """Yield a temporary path, whose content is then recorded and renamed to `path`."""
        path.parent.mkdir(parents=True, exist_ok=True)
        with write_atomically(path) as temporary_path:
            yield temporary_path
            self._append_entry(path, compute_file_digest(temporary_path))

    def write_text(self, path: Path, text: str) -> None:
        """Atomically write `text` to `path` as UTF-8, and record the file."""
        with self.write_file(path) as temporary_path:
            temporary_path.write_text(text, encoding="utf-8")

    def record_files(self, paths: Iterable[Path]) -> None:
        """Record the existing files at `paths` with their current digests."""
        for path in paths:
            self._append_entry(path, compute_file_digest(path))

    def replace_files(self, staging_directory: Path) -> list[str]:
        """Delete the recorded files, and move those of `staging_directory` into `directory`.

        Returns the relative paths of outdated files that were kept because the user has edited them.
        """
        edited_names = self._delete_files()
        for source in sorted(path for path in staging_directory.rglob("*") if path.is_file()):
            name = source.relative_to(staging_directory).as_posix()
            edited_names.discard(name)
            (target := self.directory / name).parent.mkdir(parents=True, exist_ok=True)
            self._append_entry(target, compute_file_digest(source))
            source.replace(target)
        return sorted(edited_names)

    def move_files(self, target: Path, *, kept_name: str) -> None:
        """Move the recorded files, but for the relative path `kept_name`, into the directory `target`."""
        root = self.directory.resolve()
        for name in self._read_entries().keys() - {kept_name}:
            if (path := self.directory / name).is_file() and path.resolve().is_relative_to(root):
                (target / name).parent.mkdir(parents=True, exist_ok=True)
                path.rename(target / name)

    def _delete_files(self) -> set[str]:
        """Delete the manifest and its unedited files, and return the relative paths of the edited ones."""
        edited_names, subdirectories = set(), set[Path]()
        root = self.directory.resolve()
        for name, digests in self._read_entries().items():
            path = self.directory / name
            if not (path.is_file() and path.resolve().is_relative_to(root)):
                continue
            if compute_file_digest(path) in digests:
                path.unlink()
                subdirectories.update(Path(name).parents[:-1])
            else:
                edited_names.add(name)
        for subdirectory in sorted(subdirectories, reverse=True):
            with suppress(OSError):  # It still contains files of the user's.
                (self.directory / subdirectory).rmdir()
        (self.directory / MANIFEST_FILENAME).unlink(missing_ok=True)
        return edited_names

    def _read_entries(self) -> dict[str, set[str]]:
        """Return all the recorded digests of each file, by relative path."""
        digests_by_name: dict[str, set[str]] = {}
        with suppress(FileNotFoundError):
            for line in (self.directory / MANIFEST_FILENAME).read_bytes().splitlines():
                with suppress(ValueError):  # A crash or a full disk can truncate a line.
                    name, digest = json.loads(line)
                    digests_by_name.setdefault(name, set()).add(digest)
        return digests_by_name

    def _append_entry(self, path: Path, digest: str) -> None:
        """Append a line with the relative form of `path` and its SHA-256 `digest` to the manifest."""
        entry = json.dumps([path.relative_to(self.directory).as_posix(), digest])
        with (self.directory / MANIFEST_FILENAME).open("a", encoding="ascii") as file:
            file.write(f"\n{entry}")  # The leading newline ends a truncated line.
