"""The result of a scan's first pass, in memory and as the file substitution_map.zip."""

import io
import json
import pickle
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple
from zipfile import BadZipFile, ZipFile

import numpy as np
from numpy.typing import NDArray

from evobatch.association.genome.branch_model import BranchCounts
from evobatch.errors import EvobatchError, InputError
from evobatch.formats.molecular.newick import format_newick, parse_newick
from evobatch.numerics.arrays import Float32Array
from evobatch.numerics.record import CheckpointRecord, PlainDataUnpickler
from evobatch.phylo.tree import Tree
from evobatch.studies.scan import MAP_FILENAME
from evobatch.study_interface import TaskFailure

# Raise this when a map's contents change. A map of another version is then made again from the alignments.
MAP_VERSION = 2
_INDEX_NAME = "index.json"


@dataclass(frozen=True)
class MappedGene(CheckpointRecord):
    """One gene after the first pass. Only workers decompress its `content`."""

    content: bytes  # `GeneMap.to_bytes()`
    count_arrays: tuple[Float32Array, ...]  # the fields of `BranchCounts`
    site_count: int
    sequence_counts: NDArray[np.int32]  # (tip,): the sequences of each species
    stop_counts: NDArray[np.int32]  # (tip,): premature stops
    frameshift_counts: NDArray[np.int32]  # (tip,)
    convergent_site_count: int
    suspect_descriptions: list[str]
    masked_tip_count: int
    masked_site_count: int  # summed over the branches
    notes: list[str]

    @property
    def counts(self) -> BranchCounts:
        """The gene's changes and data coverage by branch, and its stops or frameshifts by tip."""
        return BranchCounts(*self.count_arrays)


class GeneEntry(NamedTuple):
    """What is known about a gene before it is loaded."""

    name: str
    key: str  # a digest of all that its map depends on
    size_bytes: int  # of its alignment


@dataclass(frozen=True)
class GenomeMap:
    """The amino-acid changes of a set of genes on a species tree, against which any trait can be tested.

    Attributes
    ----------
    tree
        The rooted species tree.
    entries
        The genes, in order.
    is_protein
        Whether the alignments hold proteins, and not codons.
    species
        The tips that have a sequence in some gene.
    mapping_settings
        The value of each of `MAPPING_SETTINGS`, as JSON holds it.
    load_gene
        Returns the gene with a given key, or the reason why it could not be mapped.
    """

    tree: Tree = field(repr=False)
    entries: Sequence[GeneEntry] = field(repr=False)
    is_protein: bool
    species: Sequence[str] = field(repr=False)
    mapping_settings: Mapping[str, Any]
    load_gene: Callable[[str], MappedGene | TaskFailure] = field(repr=False)

    @property
    def genes(self) -> list[str]:
        """The names of the genes."""
        return [entry.name for entry in self.entries]

    def write_archive(self, path: Path, omitted_keys: Iterable[str] = ()) -> None:
        """Write the map, without the genes with `omitted_keys`, as a ZIP file at `path`.

        `omitted_keys` are values of `GeneEntry.key`. The file has a JSON index, and a pickle of plain data
        per gene.
        """
        omitted = set(omitted_keys)
        index = {
            "version": MAP_VERSION,
            "tree": format_newick(self.tree),
            "entries": [entry for entry in self.entries if entry.key not in omitted],
            "is_protein": self.is_protein,
            "species": self.species,
            "mapping_settings": self.mapping_settings,
        }
        with ZipFile(path, "w") as archive:
            archive.writestr(_INDEX_NAME, json.dumps(index))
            for key in dict.fromkeys(entry.key for entry in self.entries if entry.key not in omitted):
                archive.writestr(key, pickle.dumps(vars(self.load_gene(key)), protocol=5))

    @classmethod
    def from_archive(cls, path: Path) -> GenomeMap:
        """Return the map that `write_archive` wrote at `path` or in that directory. Genes load on demand.

        Raises `InputError` if there is none that this version can read.
        """
        path = path if path.is_file() else path / MAP_FILENAME
        try:
            archive = ZipFile(path)
            index = json.loads(archive.read(_INDEX_NAME))
        except OSError, BadZipFile, KeyError, ValueError:
            raise InputError(
                f"{path} is missing or damaged, or is not the substitution map of a scan."
            ) from None
        if index.pop("version", None) != MAP_VERSION:
            raise InputError(f"{path} was made by another version of evobatch. Map the alignments again.")

        def load_gene(key: str) -> MappedGene | TaskFailure:
            """Return the gene or the failure that the archive holds under `key`."""
            try:
                values = PlainDataUnpickler(io.BytesIO(archive.read(key))).load()
            except BadZipFile, KeyError:
                raise EvobatchError(f"{path} is damaged. Delete it, and map the alignments again.") from None
            return TaskFailure(**values) if "reason" in values else MappedGene(**values)

        tree, entries = parse_newick(index.pop("tree")), [GeneEntry(*entry) for entry in index.pop("entries")]
        return cls(tree, entries, load_gene=load_gene, **index)
