"""Locates the alignment files of genes: one file, a directory or a glob."""

import glob
import hashlib
import os
import re
from collections.abc import Callable, Iterable
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from evobatch.errors import EvobatchError, InputError
from evobatch.formats.molecular.sequence_files import MAX_SEQUENCE_MEGABYTES, decode_sequences
from evobatch.formats.molecular.tip_names import build_name_test
from evobatch.formats.text import GZIP_SIGNATURE, MEGABYTE, read_bytes

EXAMPLE_DIRECTORY = Path(__file__).parents[1] / "genes" / "example"
MAX_GENES = 200_000
# In a directory, files with these suffixes are skipped. Any other file is analysed or gets a failure status.
NON_ALIGNMENT_SUFFIX = re.compile(
    r"\.([ct]sv|xls[xmb]?|ods|nwk|newick|nhx|tre|trees?|treefile|ctl|md|log|json|ya?ml|html|pdf|png|fai|nc"
    r"|py|r|sh|ini|db)"
)
ALIGNMENT_SUFFIX = re.compile(
    r"\.(gz|fasta|fas|fa|fna|fsa|fst|ffn|mfa|afa|aln|ali|phys?|phylip|nuc|pa?ml|pir|meg|clustal|nex|nexus|nxs|txt|seq)"
)


@dataclass(frozen=True, slots=True)
class GeneFile:
    """The name, path, digest and size of one alignment file. Its content is read only on demand."""

    name: str
    path: Path
    digest: str  # SHA-256, or "" for a file that cannot be read
    size_bytes: int  # after decompression

    @property
    def source(self) -> str:
        """The location of the alignment, for error messages."""
        return str(self.path)

    def read_content(self) -> bytes:
        """Return the file's raw, possibly gzipped bytes; raise `FileChangedError` if `digest` differs."""
        content = read_bytes(self.path, max_megabytes=MAX_SEQUENCE_MEGABYTES)
        if hashlib.sha256(content).hexdigest() != self.digest:
            raise FileChangedError(f"{self.path} changed during the run.")
        return content


class FileChangedError(EvobatchError):
    """A file changed during the run. This is not stored as the gene's result, so resuming reads it again."""


class SequenceNameTest:
    """The `NameTest` of many alignments, which reads only as many of them as an answer needs.

    Each of `content_readers` returns the bytes of one alignment; one that is invalid is skipped.
    `name_mapping` turns the name of a sequence into that of its tip.
    """

    def __init__(
        self, content_readers: Iterable[Callable[[], bytes]], name_mapping: Callable[[str], str]
    ) -> None:
        self._unread_readers, self._name_mapping = iter(content_readers), name_mapping
        self._names: set[str] = set()
        self._test_name = build_name_test(())

    def __call__(self, full_name: str, stem: str) -> bool | None:
        """Return True if a sequence is called `full_name`, False if one is called `stem`, and else None."""
        while (result := self._test_name(full_name, stem)) is None and (
            read_content := next(self._unread_readers, None)
        ):
            with suppress(InputError):
                names = decode_sequences(read_content(), allow_protein=True).names
                if new_names := set(map(self._name_mapping, names)) - self._names:
                    self._names |= new_names
                    self._test_name = build_name_test(self._names)
        return result


def find_gene_files(alignment: Path, other_inputs: set[Path]) -> list[GeneFile]:
    """Return the gene files, sorted by path, that `alignment` names as a file, a directory or a glob.

    The paths in `other_inputs`, such as the tree, are not genes. A gene is named after its file, or after
    its relative path if file names collide. Raises `InputError` for no genes or more than `MAX_GENES`.
    """
    if alignment.is_dir():
        paths = [
            path
            for path in alignment.iterdir()
            if not NON_ALIGNMENT_SUFFIX.fullmatch(path.suffix.lower())
            and not path.name.upper().startswith((".", "README"))
        ]
    elif alignment.exists():
        return [_build_gene_file(strip_alignment_suffixes(alignment), alignment)]
    else:
        # The name of an existing directory, such as run[1], must not be interpreted as a pattern.
        base_directory = next(directory for directory in alignment.parents if directory.is_dir())
        pattern = str(alignment.relative_to(base_directory))
        matches = glob.iglob(pattern, root_dir=base_directory, recursive=True)  # noqa: PTH207
        paths = [base_directory / name for name in matches]
    paths = sorted(path for path in paths if path not in other_inputs and not path.is_dir())
    if not paths:
        problem = "holds no alignment files" if alignment.is_dir() else "does not exist, and matches no file"
        raise InputError(f"alignment={alignment} {problem}.")
    if len(paths) > MAX_GENES:
        raise InputError(f"alignment={alignment} gives {len(paths):,} genes; the limit is {MAX_GENES:,}.")
    names = [strip_alignment_suffixes(path) for path in paths]
    if len(set(names)) < len(names):
        base_directory = Path(os.path.commonpath(paths))
        names = [path.relative_to(base_directory).as_posix() for path in paths]
    return [_build_gene_file(name, path) for name, path in zip(names, paths, strict=True)]


def strip_alignment_suffixes(path: Path) -> str:
    """Return the file name of `path` without its alignment and compression suffixes."""
    while ALIGNMENT_SUFFIX.fullmatch(path.suffix.lower()):
        path = path.with_suffix("")
    return path.name


def _build_gene_file(name: str, path: Path) -> GeneFile:
    """Return the `GeneFile` called `name` for `path`, with an empty digest if the file cannot be read."""
    name = name.encode(errors="replace").decode()  # a file name need not be valid Unicode
    try:
        content = read_bytes(path, max_megabytes=MAX_SEQUENCE_MEGABYTES)
    except InputError:
        return GeneFile(name, path, "", 0)
    uncompressed_size = int.from_bytes(content[-4:], "little") if content.startswith(GZIP_SIGNATURE) else 0
    size_bytes = max(len(content), min(uncompressed_size, MAX_SEQUENCE_MEGABYTES * MEGABYTE))
    return GeneFile(name, path, hashlib.sha256(content).hexdigest(), size_bytes)
