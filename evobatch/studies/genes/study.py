"""The abstract base of the trait scan and of model fitting.

A gene passes through these modules in order: `reading` checks its file, `tasks` builds its tasks,
`worker` analyses it and returns a record, `multiple_testing` adjusts its p-values, `blocks` converts the
record to part of results.nc, and `findings` derives tables and sentences from that file.
"""

from abc import abstractmethod
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping
from dataclasses import replace
from typing import TYPE_CHECKING

import numpy as np

from evobatch.association.options import TraitTestOptions
from evobatch.codon import analysis
from evobatch.codon.genetic_code import load_genetic_codes
from evobatch.codon.models.pgbsm import CITATION
from evobatch.codon.traits import substitution_mapping
from evobatch.errors import InputError, format_truncated_list
from evobatch.studies.common.codon_costs import estimate_disk_bytes, estimate_fit_memory
from evobatch.studies.genes import Settings
from evobatch.studies.genes.blocks import GeneBlockBuilder
from evobatch.studies.genes.findings.summary import summarise_genes
from evobatch.studies.genes.multiple_testing import TestKey
from evobatch.studies.genes.reading.inputs import GeneStudyInputs
from evobatch.studies.genes.records import GeneRecord, SignificanceResult
from evobatch.studies.genes.selection.tables import iter_ancestor_files
from evobatch.studies.genes.tasks import GeneTaskPlanner
from evobatch.studies.genes.variables import ROW_DIMENSIONS, define_gene_variables
from evobatch.studies.genes.worker import GeneJob
from evobatch.study_interface import Block, CostEstimate, Study, StudySummary, TaskFailure, TaskResults

if TYPE_CHECKING:
    import xarray as xr

SEQUENTIAL_TEST_CITATION = (
    "Besag J, Clifford P (1991). Sequential Monte Carlo p-values. Biometrika 78:301-304."
)
MAX_DESCRIBED_TRAITS = 5


class GeneStudy(Study):
    """Plans, stores and summarises an analysis of real genes. Subclasses supply the rounds and p-values.

    Parameters
    ----------
    settings
        The validated settings of one grid point.
    inputs
        The input files of `settings`, already read and checked.
    is_calibrated
        Whether p-values come from simulations instead of χ².
    trait_test_options
        The options of the trait test that each initial task runs, or None for no trait test.
    """

    row_dimensions = ROW_DIMENSIONS
    has_small_blocks = True

    def __init__(
        self,
        settings: Settings,
        inputs: GeneStudyInputs,
        *,
        is_calibrated: bool,
        trait_test_options: TraitTestOptions | None = None,
    ) -> None:
        self.settings = settings
        self.inputs = inputs
        self.trait_names = inputs.input_config.trait_names
        self._analyses_per_gene = max(len(self.trait_names), 1)
        self._is_calibrated = is_calibrated
        self._options = replace(
            inputs.analysis_options,
            has_labelled_history=inputs.input_config.has_labelled_history,
            rank_lineage=trait_test_options is not None,
        )
        initial_job = GeneJob(
            trait_indices=range(self._analyses_per_gene),
            options=self._options,
            should_fit=settings.fit_genes == "all",
            trait_test_options=trait_test_options,
            seed_components=(settings.seed, ""),
            confirms_every_test=settings.calibration == "bootstrap",
            reference_taxon=settings.reference if isinstance(settings.reference, str) else "",
            reference_protein=inputs.reference_protein,
        )
        self._task_planner = GeneTaskPlanner(inputs, initial_job)
        self.variables = define_gene_variables(has_multiple_traits=len(self.trait_names) > 1)
        citations = [CITATION] if self.trait_names else []
        citations += inputs.plan.list_citations()
        citations += [SEQUENTIAL_TEST_CITATION] if is_calibrated else []
        self.citations = list(dict.fromkeys(citations))

    @abstractmethod
    def _iter_records(self, results: TaskResults) -> Iterator[GeneRecord | TaskFailure]:
        """Yield the final record of each gene from `results`, in the order of `inputs.gene_files`.

        `results` maps task keys to results. A gene that could not be analysed yields its `TaskFailure`.
        """

    @abstractmethod
    def _compute_significance(self, results: TaskResults) -> dict[TestKey, SignificanceResult]:
        """Return the result of every test in the task `results`, by (gene index, trait index, test name).

        The q-values are adjusted over all genes and traits.
        """

    @abstractmethod
    def _estimate_later_fit_count(self) -> float:
        """Return the expected number of fits per gene and trait after the initial round."""

    @abstractmethod
    def _describe_analysis(self) -> list[str]:
        """Return the plan's lines on the models and the calibration."""

    def get_input_digests(self) -> Mapping[str, str]:
        """Return the SHA-256 digest of every input file, by path."""
        return self.inputs.shared_digests | {str(gene.path): gene.digest for gene in self.inputs.gene_files}

    def list_incremental_inputs(self) -> list[str]:
        """Return the paths of the gene files, or none if `alignment` names a single file."""
        if self.inputs.alignment_path.is_file():
            return []
        return [str(gene.path) for gene in self.inputs.gene_files]

    def estimate_cost(self) -> CostEstimate:
        """Return the expected CPU time, task memory and disk use, from the sizes of the gene files."""
        genes, plan, planner = self.inputs.gene_files, self.inputs.plan, self._task_planner
        taxon_count = self.inputs.first_valid_gene.tree.tip_count
        later_fit_count = self._estimate_later_fit_count()
        cpu_seconds = sum(
            planner.estimate_job_seconds(gene, planner.job)
            + later_fit_count * planner.estimate_fit_seconds(gene, self._analyses_per_gene)
            for gene in genes
        )
        memory_bytes = estimate_fit_memory(plan, taxon_count, max(gene.size_bytes for gene in genes) / 3)
        disk_bytes = self._analyses_per_gene * sum(
            estimate_disk_bytes(plan, taxon_count, gene.size_bytes / 3 / taxon_count) for gene in genes
        )
        return CostEstimate(cpu_seconds, memory_bytes, disk_bytes)

    def list_warm_up_functions(self) -> list[Callable[[], None]]:
        """Return the functions that compile the kernels for fitting, and for confirming the tests."""
        plan = self.inputs.plan
        return [
            analysis.warm_up,
            *[analysis.warm_up_site_tests] * any(model.site_test for model in plan.models),
            *[substitution_mapping.warm_up] * bool(plan.confirmed_tests),
        ]

    def describe_plan(self) -> list[str]:
        """Return lines that describe the genes, traits, models, calibration and notes on the inputs."""
        inputs, first_gene = self.inputs, self.inputs.first_valid_gene
        code = load_genetic_codes()[inputs.input_config.genetic_code]
        is_single_gene = len(inputs.gene_files) == 1
        input_size = (
            f"{first_gene.tree.tip_count:,} taxa and {first_gene.alignment.site_count:,} codons"
            if is_single_gene
            else f"{len(inputs.gene_files):,} genes"
        )
        return [
            f"{input_size} in {inputs.alignment_path}, genetic code {code.number} ({code.name}).",
            *self._describe_traits(),
            *self._describe_analysis(),
            *inputs.describe_foreground(),
            *inputs.table_descriptions,
            *inputs.notes,
            *(first_gene.notes if is_single_gene else []),
        ]

    def find_input_problems(self) -> list[str]:
        """Read every gene, and return a message for each problem with a gene or one of its traits."""
        problems: list[str] = []
        for gene in self.inputs.gene_files:
            try:
                self.inputs.load_gene(gene, require_all_traits=True)
            except InputError as error:
                problems += error.problems
        return problems

    def iter_blocks(self, results: TaskResults) -> Iterator[Block]:
        """Yield one block per gene from `results`, then one with the trait states of all taxa.

        `results` maps task keys to results. A block is a dict of values by variable name of results.nc. The
        last has the keys `trait`, `taxon` and `taxon_state` (taxon, trait), and is omitted in a run without
        traits.
        """
        genes = self.inputs.gene_files
        # By gene index, trait index and test name.
        significance: dict[int, dict[int, dict[str, SignificanceResult]]]
        significance = defaultdict(lambda: defaultdict(dict))
        for (gene_index, trait_index, test_name), result in self._compute_significance(results).items():
            significance[gene_index][trait_index][test_name] = result
        builder = GeneBlockBuilder(
            variables=self.variables,
            trait_names=self.trait_names,
            plan=self.inputs.plan,
            model_options=self._options,
            is_calibrated=self._is_calibrated,
            analysis_count=len(genes) * self._analyses_per_gene,
            is_scan=len(genes) > 1 or self.settings.fit_genes == "significant",
        )
        states_by_taxon: dict[str, tuple[str, ...]] = {}
        for gene_index, record in enumerate(self._iter_records(results)):
            if isinstance(record, GeneRecord):
                states_by_taxon.update(record.taxon_states)
            yield builder.build_block(gene_index, genes[gene_index].name, record, significance[gene_index])
        if self.trait_names and states_by_taxon:
            yield {
                "trait": list(self.trait_names),
                "taxon": list(states_by_taxon),
                "taxon_state": list(states_by_taxon.values()),
            }

    def iter_output_files(self, results: TaskResults) -> Iterator[tuple[str, str]]:
        """With `ancestors=true`, yield the relative path and text of each ancestor file, from `results`.

        `results` maps task keys to results. Each gene, trait and model has a FASTA file of reconstructed
        ancestral sequences, and a Newick tree that names their nodes.
        """
        if not self.settings.ancestors:
            return
        for gene, record in zip(self.inputs.gene_files, self._iter_records(results), strict=True):
            if isinstance(record, GeneRecord):
                yield from iter_ancestor_files(gene.name, record)

    def summarise(self, dataset: xr.Dataset) -> StudySummary:
        """Return the tables, findings and warnings of `dataset`, this grid point's stored results."""
        summary = summarise_genes(dataset, self.settings, self.inputs.notes)
        return replace(
            summary,
            findings=[*summary.findings, *self.inputs.describe_foreground(), *self.inputs.table_descriptions],
        )

    def _describe_traits(self) -> list[str]:
        """Return the plan's lines on how many taxa of the first valid gene have each trait state."""
        scope = " in the first gene" * (len(self.inputs.gene_files) > 1)
        tip_states = self.inputs.first_valid_gene.tip_states
        lines = []
        for trait_index, trait_name in enumerate(self.trait_names[:MAX_DESCRIBED_TRAITS]):
            states, counts = np.unique(
                [taxon_states[trait_index] or "unknown" for taxon_states in tip_states], return_counts=True
            )
            state_counts = [f"{count} {state}" for state, count in zip(states, counts, strict=True)]
            lines.append(f"Trait {trait_name}{scope}: {format_truncated_list(state_counts)}.")
        if (omitted_count := len(self.trait_names) - MAX_DESCRIBED_TRAITS) > 0:
            lines.append(f"And {omitted_count:,} more traits.")
        return lines
