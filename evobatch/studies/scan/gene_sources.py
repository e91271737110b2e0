"""Alignments in files or in memory, behind one interface."""

import hashlib
import os
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Protocol

from evobatch.errors import InputError
from evobatch.studies.common.gene_files import find_gene_files


class GeneSource(Protocol):
    """An alignment that is read on demand: a `GeneFile`, or a `GeneText`."""

    @property
    def name(self) -> str:
        """The gene's name."""

    @property
    def digest(self) -> str:
        """The SHA-256 of the content."""

    @property
    def size_bytes(self) -> int:
        """The size of the alignment."""

    def read_content(self) -> bytes:
        """Return the bytes of the alignment file, or raise `InputError`."""


@dataclass(frozen=True)
class GeneText:
    """The gene `name`, whose alignment file is the bytes `content` in memory."""

    name: str
    content: bytes

    @property
    def digest(self) -> str:
        """The SHA-256 of the content."""
        return hashlib.sha256(self.content).hexdigest()

    @property
    def size_bytes(self) -> int:
        """The size of the alignment."""
        return len(self.content)

    def read_content(self) -> bytes:
        """Return the bytes of the alignment file."""
        return self.content


def collect_gene_sources(alignments: str | os.PathLike[str] | Iterable[Any]) -> list[GeneSource]:
    """Return the genes that `alignments` names or holds, or raise `InputError` if it has none.

    It is a file, directory or glob; several of those; or a mapping from gene name to a file, to a dict of
    sequences by name, or to Biopython records.
    """
    genes: list[GeneSource] = []
    if isinstance(alignments, Mapping):
        genes += [_build_named_source(str(name), alignment) for name, alignment in alignments.items()]
    else:
        for path in [alignments] if isinstance(alignments, str | os.PathLike) else alignments:
            if not isinstance(path, str | os.PathLike):
                raise InputError(
                    "Alignments in memory need their genes' names: give a dict, such as {'LIM2': alignment}."
                )
            genes += find_gene_files(Path(path).expanduser().absolute(), set())
    if not genes or len({gene.name for gene in genes}) < len(genes):
        raise InputError("alignments must hold at least one gene, and no two may have the same name.")
    return genes


def _build_named_source(name: str, alignment: Any) -> GeneSource:
    """Return a source from which the alignment of the gene called `name` can be read on demand.

    `alignment` is a path, a dict of sequences by taxon, or Biopython records; anything else raises
    `InputError`.
    """
    if isinstance(alignment, str | os.PathLike):
        return replace(find_gene_files(Path(alignment).expanduser().absolute(), set())[0], name=name)
    try:
        if isinstance(alignment, Mapping):
            rows = [(taxon, getattr(sequence, "seq", sequence)) for taxon, sequence in alignment.items()]
        elif hasattr(alignment, "sequences"):  # Bio.Align.Alignment keeps its gaps apart from its records
            rows = [(record.id, alignment[row]) for row, record in enumerate(alignment.sequences)]
        else:
            rows = [(record.id, record.seq) for record in alignment]
    except AttributeError, TypeError:
        raise InputError(
            f"{name} is a {type(alignment).__name__}, not a Biopython alignment or a dict of sequences."
        ) from None
    return GeneText(name, "".join(f">{taxon}\n{sequence}\n" for taxon, sequence in rows).encode())
