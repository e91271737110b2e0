"""The scan as a study: its input files, its plan, and its outputs."""

import re
from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from functools import partial
from pathlib import Path

import numpy as np
import xarray as xr

from evobatch.association.mapping.substitution_models import LG_CITATION
from evobatch.association.options import RATE_HYPOTHESIS
from evobatch.errors import InputError, format_truncated_list
from evobatch.formats.csv_writer import escape_formulas
from evobatch.formats.gene_sets import read_gene_sets
from evobatch.formats.text import compute_file_digest
from evobatch.studies.common.codon_costs import estimate_fit_memory
from evobatch.studies.common.gene_files import EXAMPLE_DIRECTORY, find_gene_files
from evobatch.studies.scan import MAP_FILENAME, Settings, workers
from evobatch.studies.scan.blocks import iter_scan_blocks
from evobatch.studies.scan.findings import describe_scan
from evobatch.studies.scan.gene_inputs import GeneInputs, adopt_stored_map, read_species_tree
from evobatch.studies.scan.gene_mapping import GeneMapping, compute_digest
from evobatch.studies.scan.genome_map import GenomeMap
from evobatch.studies.scan.plan import ScanPlan
from evobatch.studies.scan.rounds import ScanRounds
from evobatch.studies.scan.tables import list_scan_tables
from evobatch.studies.scan.variables import ROW_DIMENSIONS, define_scan_variables
from evobatch.study_interface import Block, CostEstimate, Study, StudySummary, Task, TaskResults

MISSING_INPUTS_MESSAGE = """A scan needs your files:
  alignment=genes/        a folder of aligned proteins or coding DNA, one file for each gene
  tree=species.nwk        a rooted tree, or add outgroup=TAXON
  phenotypes=traits.csv   a column of taxa and a column for each trait
In place of the first two, substitution_map=FOLDER names an earlier scan."""
HARMONIC_MEAN_CITATION = (
    "Wilson DJ (2019). The harmonic mean p-value for combining dependent tests. PNAS 116:1195-1200."
)
MAX_DESCRIBED_TRAITS = 5
# For the plan: the fraction of genes that are expected to be fitted, and the bytes of results per input byte.
EXPECTED_FITTED_FRACTION, DISK_BYTES_PER_INPUT_BYTE = 0.01, 2.0


class ScanStudy(Study):
    """Runs the scan `plan`. `input_digests` has the SHA-256 of each of its input files, by path."""

    row_dimensions = ROW_DIMENSIONS

    def __init__(self, plan: ScanPlan, input_digests: Mapping[str, str]) -> None:
        self._plan, self._input_digests = plan, input_digests
        self._cached_rounds: ScanRounds | None = None
        self.variables = define_scan_variables(has_multiple_traits=len(plan.traits) > 1)
        self.citations = [
            LG_CITATION,
            HARMONIC_MEAN_CITATION,
            *(plan.analysis_plan.list_citations() if plan.has_fits else ()),
        ]

    @classmethod
    def from_files(cls, settings: Settings) -> ScanStudy:
        """Read and check the files that `settings` name, and return their scan; or raise `InputError`."""
        alignment, tree_path, table_path = settings.alignment, settings.tree, settings.phenotypes
        if settings.example:
            alignment, tree_path = (
                alignment or EXAMPLE_DIRECTORY / "gene.fasta",
                tree_path or EXAMPLE_DIRECTORY / "species.nwk",
            )
            table_path = table_path or (None if settings.trait_taxa else EXAMPLE_DIRECTORY / "traits.csv")
        if not (alignment or settings.substitution_map):
            raise InputError(MISSING_INPUTS_MESSAGE)
        shared_paths = [tree_path, table_path, settings.name_table, settings.gene_sets, settings.reference]
        paths = {path for path in shared_paths if isinstance(path, Path)}
        members_by_set = read_gene_sets(settings.gene_sets) if settings.gene_sets else None
        genes = find_gene_files(alignment, paths) if alignment else []
        digests = {str(gene.path): gene.digest for gene in genes}
        stored_maps, tree, notes = [], None, list[str]()
        if map_path := settings.substitution_map:
            stored_maps.append(GenomeMap.from_archive(map_path))
        if tree_path or not stored_maps:
            mapped_tips = stored_maps[0].tree.tip_names if stored_maps else ()
            tree, notes = read_species_tree(tree_path, genes, settings, mapped_tips)
        if genes:
            inputs = GeneInputs(
                genes, tree or adopt_stored_map(stored_maps[0], None, settings).tree, settings
            )
            mapping = GeneMapping(inputs, stored_maps, settings)
            if stored_maps and len(mapping.list_unmapped_genes()) == len(genes):
                raise InputError(
                    f"substitution_map={map_path} has none of these alignments, as this tree "
                    "and these settings "
                    "map them. Leave it out to map them anew."
                )
            paths |= {path for path, _ in inputs.gene_trees.values()}
        else:
            mapping = GeneMapping(None, [adopt_stored_map(stored_maps[0], tree, settings)], settings)
            digests[str(map_path)] = compute_digest(mapping.outline.entries)
        plan = ScanPlan(settings, mapping, table_path, members_by_set)
        plan.notes[:0] = notes
        return cls(
            plan, digests | {str(path): compute_file_digest(path) for path in sorted(paths) if path.is_file()}
        )

    def get_input_digests(self) -> Mapping[str, str]:
        """Return the SHA-256 digest of every input file, by path."""
        return self._input_digests

    def reuse_file(self, path: Path) -> None:
        """Reuse the mapped genes in the substitution_map.zip at `path`; ignore a damaged or outdated file."""
        with suppress(InputError):
            self._plan.mapping.add_stored_map(GenomeMap.from_archive(path))

    def estimate_cost(self) -> CostEstimate:
        """Return the expected CPU time, task memory and disk use, from the sizes of the alignments."""
        plan, entries = self._plan, self._plan.outline.entries
        fitted_fraction = plan.has_fits * (
            1 if plan.settings.fit_genes == "all" else EXPECTED_FITTED_FRACTION
        )
        cpu_seconds = sum(task.estimated_seconds for task in plan.mapping.build_tasks())
        cpu_seconds += plan.estimate_scoring_seconds(range(len(entries)), len(plan.traits))
        cpu_seconds += (
            fitted_fraction * len(plan.traits) * sum(map(plan.estimate_fit_seconds, range(len(entries))))
        )
        max_size, tip_count = max(entry.size_bytes for entry in entries), plan.outline.tree.tip_count
        fit_bytes = estimate_fit_memory(plan.analysis_plan, tip_count, max_size / 3) * plan.has_fits
        trait_bytes = (
            16 * (plan.options.max_simulations + 1) * len(entries)
            + 60 * sum(entry.size_bytes for entry in entries) / tip_count
        )
        disk_bytes = (
            DISK_BYTES_PER_INPUT_BYTE * sum(entry.size_bytes for entry in entries)
            + len(plan.traits) * trait_bytes
        )
        return CostEstimate(cpu_seconds, max(fit_bytes, 2e8 + 50 * max_size + 200 * tip_count**2), disk_bytes)

    def list_warm_up_functions(self) -> list[Callable[[], None]]:
        """Return the functions that compile the kernels of both passes. Few scans fit a model."""
        return [workers.warm_up_mapping, workers.warm_up_scoring]

    def describe_plan(self) -> list[str]:
        """Return lines that describe the genes, the traits, the tests and the notes on the inputs."""
        plan, outline = self._plan, self._plan.outline
        gene_count, stored_count = (
            len(outline.entries),
            len(outline.entries) - len(plan.mapping.list_unmapped_genes()),
        )
        lines = [
            f"{gene_count:,} {'protein' if outline.is_protein else 'codon'} "
            f"alignment{'s' * (gene_count > 1)} of "
            f"{len(outline.species):,} species."
            + f" The stored substitution map has {stored_count:,} of them."
            * bool(stored_count)
        ]
        for trait in plan.traits[:MAX_DESCRIBED_TRAITS]:
            known_states = list(filter(None, trait.states))
            counts = format_truncated_list(
                [f"{count} {state}" for state, count in Counter(known_states).most_common()]
            )
            lines.append(
                f"Trait {trait.name}: "
                f"{f'continuous, in {len(known_states):,} species' if trait.is_continuous else counts}."
            )
        if (omitted_count := len(plan.traits) - MAX_DESCRIBED_TRAITS) > 0:
            lines.append(f"And {omitted_count:,} more traits.")
        sets = f", and {len(plan.gene_sets.names):,} gene sets" if plan.gene_sets else ""
        lines.append(
            f"Calibration: {plan.options.max_simulations:,} simulated traits, shared by all genes{sets}."
        )
        condition = ", only where the trait test rejects" * (plan.settings.fit_genes == "significant")
        return (
            lines
            + [f"Models: {', '.join(plan.analysis_options.models)}{condition}."] * plan.has_fits
            + plan.table_descriptions
            + plan.notes
        )

    def find_input_problems(self) -> list[str]:
        """Read every gene, and return a message for each problem with one."""
        return self._plan.mapping.inputs.find_problems() if self._plan.mapping.inputs else []

    def iter_task_rounds(self, results: TaskResults) -> Iterator[Sequence[Task]]:
        """Yield three lists of tasks: to map the genes, to score them, and to examine and fit the best.

        `results` has the finished tasks' results by key, and must hold one list's before the next is
        requested.
        """
        plan = self._plan
        self.future_round_seconds = plan.estimate_scoring_seconds(
            range(len(plan.outline.entries)), len(plan.traits)
        )
        for tasks in self._get_rounds(results).iter_task_rounds():
            yield tasks
            self.future_round_seconds = 0.0

    def iter_blocks(self, results: TaskResults) -> Iterator[Block]:
        """Yield the blocks of the genes, the species tree and the gene sets, from `results`.

        A block is a dict of values by variable of results.nc. `results` has all tasks' results, by task key.
        """
        return iter_scan_blocks(self._get_rounds(results))

    def iter_output_files(self, results: TaskResults) -> Iterator[tuple[str, str | Callable[[Path], None]]]:
        """Yield (file name, content) for each further output file, from all tasks' `results` by key.

        For substitution_map.zip the content is a function that writes to a given path. For each trait's .rnk
        files it is text: a gene and its score on each line, by descending score.
        """
        rounds = self._get_rounds(results)
        genome_map, failed_keys = rounds.map_and_failed_keys
        yield MAP_FILENAME, partial(genome_map.write_archive, omitted_keys=failed_keys)
        names = [
            escape_formulas(" ".join(genome_map.entries[index].name.split())) for index in rounds.scored_genes
        ]
        for number, (trait, result) in enumerate(
            zip(self._plan.traits, rounds.trait_results, strict=False), 1
        ):
            suffix = f"_{number}_{re.sub(r'\W', '_', trait.name)[:60]}" * (len(self._plan.traits) > 1)
            for stem, scores in (
                ("ranked_genes", result.genes.scores),
                ("ranked_rates", result.genes.part_scores.get(RATE_HYPOTHESIS)),
            ):
                if scores is not None:
                    order = np.argsort(-scores, kind="stable")
                    yield (
                        f"{stem}{suffix}.rnk",
                        "".join(f"{names[row]}\t{scores[row]:.6g}\n" for row in order),
                    )

    def summarise(self, dataset: xr.Dataset) -> StudySummary:
        """Return the tables, findings and warnings of `dataset`, this grid point's stored results."""
        settings = self._plan.settings
        findings, warnings = describe_scan(dataset, settings.significance, settings.covariates)
        tables = {name: build_frames() for name, build_frames in list_scan_tables(dataset).items()}
        return StudySummary(tables, findings + self._plan.table_descriptions, warnings + self._plan.notes)

    def _get_rounds(self, results: TaskResults) -> ScanRounds:
        """Return the `ScanRounds` that derives the scan's tasks and outputs from the task `results` by key.

        The same object is returned while `results` is the same, for the sake of its caches.
        """
        if self._cached_rounds is None or self._cached_rounds.results is not results:
            self._cached_rounds = ScanRounds(self._plan, results)
        return self._cached_rounds
