"""The first round of a scan: which genes a stored map already has, and the tasks that map the others."""

import hashlib
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import lru_cache, partial
from typing import Any

from evobatch.errors import InputError
from evobatch.studies.common.gene_notes import convert_to_failure
from evobatch.studies.scan import MAPPING_SETTINGS, Settings
from evobatch.studies.scan.gene_inputs import GeneInputs
from evobatch.studies.scan.genome_map import GeneEntry, GenomeMap, MappedGene
from evobatch.studies.scan.workers import map_genes
from evobatch.study_interface import Task, TaskFailure, TaskResults

# A task takes genes until it has this many, or this many bytes of alignment.
MAX_CHUNK_GENES, MAX_CHUNK_BYTES = 100, 5_000_000
MAPPING_SECONDS_PER_MEGABYTE, MAPPING_SECONDS_PER_GENE = 0.1, 0.001


def iter_chunks(entries: Sequence[GeneEntry], indices: Sequence[int]) -> Iterator[list[int]]:
    """Yield the `indices` into `entries` in consecutive groups that are each one task's worth.

    `entries` lists the genes. A group ends at `MAX_CHUNK_GENES` genes or `MAX_CHUNK_BYTES` of alignment.
    """
    chunk: list[int] = []
    size_bytes = 0
    for index in indices:
        chunk.append(index)
        size_bytes += entries[index].size_bytes
        if len(chunk) == MAX_CHUNK_GENES or size_bytes >= MAX_CHUNK_BYTES or index == indices[-1]:
            yield chunk
            chunk, size_bytes = [], 0


def compute_digest(values: object) -> str:
    """Return a short digest of the `repr` of `values`, for a task's key."""
    return hashlib.sha256(repr(values).encode(errors="replace")).hexdigest()[:32]


def describe_chunk(entries: Sequence[GeneEntry], indices: Sequence[int]) -> str:
    """Return the names of the first and last of the genes at `indices` in `entries`, as a task's label."""
    return " to ".join(dict.fromkeys(entries[indices[position]].name for position in (0, -1)))


class GeneMapping:
    """Maps those genes of `inputs` that no stored map has. Without `inputs`, the first stored map is all.

    `stored_maps` are earlier maps, and `settings` those of the scan.

    Attributes
    ----------
    outline
        The map of the scan. Unless every gene is stored, its `load_gene` does not work yet.
    """

    def __init__(
        self, inputs: GeneInputs | None, stored_maps: Sequence[GenomeMap], settings: Settings
    ) -> None:
        self.inputs, self._mask_suspects = inputs, settings.mask_suspects
        self._stored_map_by_key: dict[str, GenomeMap] = {}
        for stored_map in stored_maps:
            self.add_stored_map(stored_map)
        self.outline = (
            stored_maps[0]
            if inputs is None
            else GenomeMap(
                inputs.reader.tree,
                inputs.entries,
                inputs.is_protein,
                inputs.species,
                settings.model_dump(mode="json", include=set(MAPPING_SETTINGS)),
                lambda key: self._stored_map_by_key[key].load_gene(key),
            )
        )

    def add_stored_map(self, stored_map: GenomeMap) -> None:
        """Register the genes of `stored_map`, an earlier scan's map, so that they are not mapped again.

        A gene is reused only if the digest of its inputs is equal. Call this before `build_tasks`.
        """
        self._stored_map_by_key |= {entry.key: stored_map for entry in stored_map.entries}

    def list_unmapped_genes(self) -> list[int]:
        """Return the ascending indices in `outline.entries` of the genes that no earlier scan's map has."""
        return [
            index
            for index, entry in enumerate(self.outline.entries)
            if entry.key not in self._stored_map_by_key
        ]

    def build_tasks(self) -> list[Task]:
        """Return the tasks that map the genes which no stored map has."""
        entries = self.outline.entries
        return [
            Task(
                key,
                map_genes,
                partial(self._build_arguments, chunk),
                sum(
                    MAPPING_SECONDS_PER_GENE + MAPPING_SECONDS_PER_MEGABYTE * entries[index].size_bytes / 1e6
                    for index in chunk
                ),
                describe_chunk(entries, chunk),
            )
            for key, chunk in self._iter_keyed_chunks()
        ]

    def build_map(self, results: TaskResults) -> tuple[GenomeMap, list[str]]:
        """Return the map of all genes from the tasks' `results`, and the keys of genes whose task failed.

        `results` has the result of each task of `build_tasks`, by task key. A gene's key is its
        `GeneEntry.key`.
        """
        entries, load_result = self.outline.entries, lru_cache(maxsize=2)(results.__getitem__)
        locations = {
            entries[index].key: (key, row)
            for key, chunk in self._iter_keyed_chunks()
            for row, index in enumerate(chunk)
        }

        def load_gene(key: str) -> MappedGene | TaskFailure:
            """Return the mapped gene whose inputs have the digest `key`, or the failure to map it."""
            if key not in locations:
                return self._stored_map_by_key[key].load_gene(key)
            genes = load_result(locations[key][0])
            return genes if isinstance(genes, TaskFailure) else genes[locations[key][1]]

        failed_keys = [
            key for key, (task_key, _) in locations.items() if isinstance(load_result(task_key), TaskFailure)
        ]
        return replace(self.outline, load_gene=load_gene), failed_keys

    def _iter_keyed_chunks(self) -> Iterator[tuple[str, list[int]]]:
        """Yield (task key, indices in `outline.entries`) for each group of genes that one task is to map."""
        entries = self.outline.entries
        for chunk in iter_chunks(entries, self.list_unmapped_genes()):
            yield f"map {compute_digest([entries[index].key for index in chunk])}", chunk

    def _build_arguments(self, gene_indices: Sequence[int]) -> tuple[Any, ...]:
        """Read the genes at `gene_indices`, and return (files, reader, mask_suspects) for `map_genes`.

        `files` has for each gene its alignment's bytes with its tree's text or "", or else the failure to
        read them.
        """
        assert self.inputs
        files: list[tuple[bytes, str] | TaskFailure] = []
        for gene in (self.inputs.genes[index] for index in gene_indices):
            try:
                files.append((gene.read_content(), self.inputs.get_tree_text(gene)))
            except InputError as error:
                files.append(convert_to_failure(error))
        return files, self.inputs.reader, self._mask_suspects
