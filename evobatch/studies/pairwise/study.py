"""The `pairwise` study: a task for each alignment, or several for one large alignment."""

import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np

from evobatch.codon.gene_data import GeneInputConfig
from evobatch.codon.genetic_code import get_genetic_code
from evobatch.codon.models.site import ONE_RATIO_CITATION
from evobatch.codon.pairwise import estimation
from evobatch.codon.pairwise.options import PairwiseOptions
from evobatch.errors import InputError, prefix_errors
from evobatch.phylo.alignment import CodonAlignment
from evobatch.studies.common.alignment_series import split_gene_files
from evobatch.studies.common.gene_files import GeneFile, find_gene_files
from evobatch.studies.common.gene_notes import STATUS_OK, convert_to_failure
from evobatch.studies.pairwise import Settings
from evobatch.studies.pairwise.summary import summarise_pairs
from evobatch.studies.pairwise.variables import VARIABLES
from evobatch.studies.pairwise.worker import compare_pairs, read_alignment
from evobatch.study_interface import Block, CostEstimate, Study, StudySummary, Task, TaskFailure, TaskResults

if TYPE_CHECKING:
    import xarray as xr

PAIRS_PER_TASK = 10_000
# Approximate costs, for the plan.
SECONDS_PER_PAIR, SECONDS_PER_GENE, DISK_BYTES_PER_PAIR, TASK_MEMORY_BYTES = 5e-4, 5e-3, 400, 1e8


class PairwiseStudy(Study):
    """Plans, stores and summarises the comparisons that `settings` describe.

    Construction raises `InputError` unless some alignment is valid. Any other gets a failure status.
    """

    variables = VARIABLES
    row_dimensions = frozenset({"gene", "pair"})
    has_small_blocks = True
    citations = (ONE_RATIO_CITATION,)

    def __init__(self, settings: Settings) -> None:
        self.settings = settings
        self._code = get_genetic_code(settings.genetic_code)
        self._config = GeneInputConfig(
            tree=None,
            genetic_code=self._code.number,
            complete_columns=settings.complete_columns,
            codeml_reading=settings.codeml_reading,
        )
        self._options = PairwiseOptions(settings.codon_frequencies, settings.fixed, settings.standard_errors)
        self._control_notes = settings.list_control_notes()
        self._genes = split_gene_files(find_gene_files(settings.alignment, set()), settings.alignment_count)
        self._first_alignment, self._first_notes = self._read_first_valid_gene()
        # Other genes are assumed to have as many sequences, for the cost alone.
        self._pair_count = math.comb(len(self._first_alignment.names), 2)
        self._part_count = math.ceil(self._pair_count / PAIRS_PER_TASK) if len(self._genes) == 1 else 1

    def _read_gene(self, gene: GeneFile) -> tuple[CodonAlignment, list[str]]:
        """Return the codons of `gene` and the notes on them, or raise `InputError` with its location."""
        with prefix_errors(gene.source):
            return read_alignment(gene.read_content(), self._config)

    def _read_first_valid_gene(self) -> tuple[CodonAlignment, list[str]]:
        """Return the codons and notes of the first valid gene, or raise `InputError` with every problem."""
        problems = [f"None of the {len(self._genes):,} genes can be analysed."] * (len(self._genes) > 1)
        for gene in self._genes:
            try:
                return self._read_gene(gene)
            except InputError as error:
                problems += error.problems
        raise InputError(*problems)

    def get_input_digests(self) -> Mapping[str, str]:
        """Return the SHA-256 digest of every alignment file, by path."""
        return {str(gene.path): gene.digest for gene in self._genes}

    def list_incremental_inputs(self) -> list[str]:
        """Return the paths of the alignments, or none if `alignment` names a single file."""
        return [] if self.settings.alignment.is_file() else list(self.get_input_digests())

    def list_warm_up_functions(self) -> list[Callable[[], None]]:
        """Return the function that compiles the kernel."""
        return [estimation.warm_up]

    def estimate_cost(self) -> CostEstimate:
        """Return the approximate CPU seconds, memory bytes and disk bytes of the study."""
        return CostEstimate(
            len(self._genes) * (SECONDS_PER_GENE + self._pair_count * SECONDS_PER_PAIR),
            TASK_MEMORY_BYTES,
            len(self._genes) * self._pair_count * DISK_BYTES_PER_PAIR,
        )

    def describe_plan(self) -> list[str]:
        """Return lines that describe the input, the model and any notes on a single alignment."""
        alignment, is_single_gene = self._first_alignment, len(self._genes) == 1
        input_size = (
            f"{len(alignment.names):,} sequences and {alignment.site_count:,} codons"
            if is_single_gene
            else f"{len(self._genes):,} genes"
        )
        return [
            f"{input_size} in {self.settings.alignment}, "
            f"genetic code {self._code.number} ({self._code.name}).",
            f"dN and dS for each pair, with codon_frequencies={self.settings.codon_frequencies}.",
            *self._control_notes,
            *self._first_notes * is_single_gene,
        ]

    def find_input_problems(self) -> list[str]:
        """Read every gene, and return a message for each problem."""
        problems: list[str] = []
        for gene in self._genes:
            try:
                self._read_gene(gene)
            except InputError as error:
                problems += error.problems
        return problems

    def _list_task_keys(self, gene: GeneFile) -> list[str]:
        """Return the key of the task for each part of the pairs of `gene`."""
        return [f"{gene.name} {gene.digest} {index}/{self._part_count}" for index in range(self._part_count)]

    def _build_arguments(self, gene: GeneFile, part_index: int) -> tuple[Any, ...]:
        """Read the file of `gene`, and return the arguments of `compare_pairs` for its part `part_index`."""
        try:
            content: bytes | TaskFailure = gene.read_content()
        except InputError as error:
            content = convert_to_failure(error)
        return content, self._config, self._options, (part_index, self._part_count)

    def iter_task_rounds(self, results: TaskResults) -> Iterator[Sequence[Task]]:
        """Yield the only round, with a task for each part of each gene. `results` is not needed."""
        seconds = SECONDS_PER_GENE + self._pair_count / self._part_count * SECONDS_PER_PAIR
        yield [
            Task(key, compare_pairs, partial(self._build_arguments, gene, index), seconds, gene.name)
            for gene in self._genes
            for index, key in enumerate(self._list_task_keys(gene))
        ]

    def iter_blocks(self, results: TaskResults) -> Iterator[Block]:
        """Yield from the task `results`, for each gene, a block for each part of its pairs and its own."""
        for gene_index, gene in enumerate(self._genes):
            status, notes, names = STATUS_OK, [], np.array([])
            for key in self._list_task_keys(gene):
                if isinstance(result := results[key], TaskFailure):
                    status = result.reason
                    continue
                notes, names, pairs = (
                    result["notes"],
                    np.array(result["names"], dtype=object),
                    result["pairs"],
                )
                yield result["estimates"] | {
                    "pair_gene": np.full(len(pairs), gene_index),
                    "first_sequence": names[pairs[:, 0]],
                    "second_sequence": names[pairs[:, 1]],
                }
            yield {
                "gene": [gene.name],
                "status": [status],
                "notes": ["\n".join(notes)],
                "sequence_count": [len(names)],
            }

    def summarise(self, dataset: xr.Dataset) -> StudySummary:
        """Return the tables, findings and warnings of `dataset`, this grid point's stored results."""
        return summarise_pairs(dataset, self._control_notes, is_omega_fixed="omega" in self.settings.fixed)
