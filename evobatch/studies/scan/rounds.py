"""The rounds of a scan: map the genes, score them, examine the leading ones, and fit the significant ones."""

from collections.abc import Iterator, Sequence
from functools import cached_property, partial
from itertools import batched
from typing import Any

import numpy as np

from evobatch.association.genome.branch_model import BranchCounts, BranchModel, fit_branch_model
from evobatch.association.genome.gene_scores import GeneScores
from evobatch.association.genome.traits import ScanTrait
from evobatch.studies.scan.gene_mapping import compute_digest, describe_chunk, iter_chunks
from evobatch.studies.scan.genome_map import GenomeMap, MappedGene
from evobatch.studies.scan.model_fits import fit_gene
from evobatch.studies.scan.plan import ScanPlan
from evobatch.studies.scan.trait_results import TraitResult, adjust_small_scan, calibrate_trait
from evobatch.studies.scan.workers import examine_genes, score_genes
from evobatch.study_interface import Task, TaskFailure, TaskResults

# The traits of one task share the unpacking of its genes, and the genes of one task its simulated traits.
TRAITS_PER_TASK, DETAILS_PER_TASK = 8, 16
# The sites and origins are examined for every significant gene, and for at least this many of the best.
MIN_DETAILED_GENES = 10


class ScanRounds:
    """Builds the tasks of the scan `plan`, and derives its results from their `results`.

    Every property is a function of `results` alone, and may be read once the rounds that it needs are done.
    A gene index counts all genes, and a row counts only those that were scored.
    """

    def __init__(self, plan: ScanPlan, results: TaskResults) -> None:
        self.plan, self.results = plan, results
        self._trait_groups = list(batched(range(len(plan.traits)), TRAITS_PER_TASK, strict=False))

    def iter_task_rounds(self) -> Iterator[Sequence[Task]]:
        """Yield the tasks that map the genes, then those that score them, then the details and the fits."""
        yield self.plan.mapping.build_tasks()
        entries = self.plan.outline.entries
        yield [
            Task(
                self._make_key("score", chunk[0], group[0]),
                score_genes,
                partial(self._build_scoring_arguments, chunk, group),
                self.plan.estimate_scoring_seconds(chunk, len(group)),
                describe_chunk(entries, chunk),
            )
            for chunk in self.chunks
            for group in self._trait_groups
        ]
        yield [*self._iter_detail_tasks(), *self._iter_fitting_tasks()]

    @cached_property
    def map_and_failed_keys(self) -> tuple[GenomeMap, list[str]]:
        """The map of all genes, and the keys of those whose mapping task failed."""
        return self.plan.mapping.build_map(self.results)

    def load_gene(self, gene_index: int) -> MappedGene | TaskFailure:
        """Return the mapped changes of the gene at `gene_index` among all genes, or why it was not mapped."""
        return self.map_and_failed_keys[0].load_gene(self.plan.outline.entries[gene_index].key)

    def load_mapped_gene(self, gene_index: int) -> MappedGene:
        """Return the map of the gene at `gene_index` among all genes; its mapping must have succeeded."""
        gene = self.load_gene(gene_index)
        assert isinstance(gene, MappedGene)
        return gene

    @cached_property
    def _mapped_genes_and_model(self) -> tuple[list[int], BranchModel | None]:
        """The indices of the genes that were mapped, and the model of their counts if there are any."""
        genes = ((index, self.load_gene(index)) for index in range(len(self.plan.outline.entries)))
        counts = {index: gene.counts for index, gene in genes if isinstance(gene, MappedGene)}
        if not counts:
            return [], None
        gene_indices, stacked_counts = list(counts), BranchCounts.from_genes(counts.values())
        counts.clear()
        return gene_indices, fit_branch_model(stacked_counts, self.plan.outline.tree)

    @property
    def branch_model(self) -> BranchModel:
        """The changes to expect on each branch. Some gene must have been mapped."""
        model = self._mapped_genes_and_model[1]
        assert model
        return model

    @cached_property
    def chunks(self) -> list[list[int]]:
        """The indices of the mapped genes, in the groups in which they are scored."""
        return list(iter_chunks(self.plan.outline.entries, self._mapped_genes_and_model[0]))

    @cached_property
    def trait_models(self) -> list[ScanTrait]:
        """The model of each trait, on the tree with the lengths of all genes."""
        return [
            trait.build_model(self.branch_model.tree, self.plan.settings.seed) for trait in self.plan.traits
        ]

    def load_scores(self, chunk: Sequence[int]) -> list[GeneScores] | TaskFailure:
        """Return the scores of the genes of `chunk` for each trait, or the failure of one of their tasks.

        `chunk` is one of `chunks`: the indices of genes that were scored together. The list is in trait
        order.
        """
        scores = []
        for group in self._trait_groups:
            if isinstance(
                group_scores := self.results[self._make_key("score", chunk[0], group[0])], TaskFailure
            ):
                return group_scores
            scores += group_scores
        return scores

    @cached_property
    def scored_chunks(self) -> list[list[int]]:
        """The groups of gene indices whose scoring tasks succeeded for every trait."""
        return [chunk for chunk in self.chunks if not isinstance(self.load_scores(chunk), TaskFailure)]

    @cached_property
    def scored_genes(self) -> list[int]:
        """The ascending indices, among all genes, of those that were scored, as in `trait_results`."""
        return [gene_index for chunk in self.scored_chunks for gene_index in chunk]

    @cached_property
    def trait_results(self) -> list[TraitResult]:
        """One result per trait, with arrays in the order of `scored_genes`; empty if no gene was scored."""
        if not self.scored_genes:
            return []
        gene_sets = self.plan.gene_sets
        membership = gene_sets.membership[:, self.scored_genes] if gene_sets else None
        return adjust_small_scan(
            [
                calibrate_trait(
                    (
                        self.results[self._make_key("score", chunk[0], group[0])][position]
                        for chunk in self.scored_chunks
                    ),
                    self.trait_models[trait_index],
                    membership,
                )
                for group in self._trait_groups
                for position, trait_index in enumerate(group)
            ]
        )

    @cached_property
    def detail_locations(self) -> dict[tuple[int, int], tuple[str, int]]:
        """By gene index and trait index, the task key of each examined gene and its position in that task."""
        return {
            (self.scored_genes[row], trait_index): (key, position)
            for key, trait_index, rows in self._iter_detail_groups()
            for position, row in enumerate(rows)
        }

    @cached_property
    def fit_keys(self) -> dict[tuple[int, int], str]:
        """By gene index and trait index, the key of each task that fits the codon models."""
        plan = self.plan
        return {
            (gene_index, trait_index): self._make_key("fit", gene_index, trait_index)
            for trait_index, result in enumerate(self.trait_results)
            if plan.has_fits and not plan.traits[trait_index].is_continuous
            for gene_index, q_value in zip(self.scored_genes, result.genes.q_values, strict=True)
            if plan.settings.fit_genes == "all" or q_value <= plan.options.significance
        }

    @cached_property
    def _inputs_digest(self) -> str:
        """A digest of what every gene's scores depend on, besides the settings: all genes and all traits."""
        keys = [(index, self.plan.outline.entries[index].key) for index in self._mapped_genes_and_model[0]]
        traits = [(trait.states, trait.design.tolist()) for trait in self.plan.traits]
        return compute_digest((keys, traits, self.plan.outline.tree.branch_labels))

    def _make_key(self, *parts: object) -> str:
        """Return a task's key: its identifying `parts` and a digest of all inputs, joined by spaces."""
        return " ".join(map(str, (*parts, self._inputs_digest)))

    def _build_scoring_arguments(self, chunk: Sequence[int], trait_indices: Sequence[int]) -> tuple[Any, ...]:
        """Return (mapped genes, branch model, trait models, test options), the arguments of `score_genes`.

        `chunk` has indices among all genes, and `trait_indices` indices into `plan.traits`.
        """
        traits = [self.trait_models[index] for index in trait_indices]
        return list(map(self.load_mapped_gene, chunk)), self.branch_model, traits, self.plan.options

    def _iter_detail_groups(self) -> Iterator[tuple[str, int, Sequence[int]]]:
        """Yield (task key, trait index, indices into `scored_genes`) for each task that tests genes' sites.

        The tasks cover each trait's significant genes and its `MIN_DETAILED_GENES` best ones.
        """
        for trait_index, result in enumerate(self.trait_results):
            is_significant = result.genes.q_values <= self.plan.options.significance
            best_rows = np.argsort(-result.genes.scores, kind="stable")[:MIN_DETAILED_GENES]
            for rows in batched(
                np.union1d(best_rows, np.flatnonzero(is_significant)).tolist(), DETAILS_PER_TASK, strict=False
            ):
                genes = [(self.scored_genes[row], bool(is_significant[row])) for row in rows]
                yield self._make_key("examine", trait_index, compute_digest(genes)), trait_index, rows

    def _iter_detail_tasks(self) -> Iterator[Task]:
        """Yield the tasks that test the sites and origins of each trait's significant and best genes."""
        options = self.plan.options

        def build_arguments(trait_index: int, rows: Sequence[int]) -> tuple[Any, ...]:
            """Return (genes, branch model, model of the trait at `trait_index`, options) for `examine_genes`.

            `rows` index `scored_genes`. Each gives a tuple (mapped gene, strongest hypothesis, is
            significant).
            """
            result = self.trait_results[trait_index]
            genes = [
                (
                    self.load_mapped_gene(self.scored_genes[row]),
                    options.hypotheses[result.strongest_hypotheses[row]],
                    bool(result.genes.q_values[row] <= options.significance),
                )
                for row in rows
            ]
            return genes, self.branch_model, self.trait_models[trait_index], options

        for key, trait_index, rows in self._iter_detail_groups():
            gene_indices = [self.scored_genes[row] for row in rows]
            seconds = self.plan.estimate_scoring_seconds(gene_indices, 1)
            label = f"examining {describe_chunk(self.plan.outline.entries, gene_indices)}"
            yield Task(key, examine_genes, partial(build_arguments, trait_index, rows), seconds, label)

    def _iter_fitting_tasks(self) -> Iterator[Task]:
        """Yield a task for each pair of gene and trait to which the codon models are fitted."""
        plan = self.plan

        def build_arguments(gene_index: int, trait_index: int) -> tuple[Any, ...]:
            """Return the arguments of `fit_gene` for the gene at `gene_index` and the trait at `trait_index`.

            They are the gene's serialised map, the species tree, the tips' states, the mask (branch,) of the
            trait's changes, the genetic code and the models' options.
            """
            return (
                self.load_mapped_gene(gene_index).content,
                plan.outline.tree,
                plan.traits[trait_index].states,
                self.trait_models[trait_index].origin_mask,
                plan.genetic_code,
                plan.analysis_options,
            )

        for (gene_index, trait_index), key in self.fit_keys.items():
            label = f"fitting {plan.outline.entries[gene_index].name}"
            yield Task(
                key,
                fit_gene,
                partial(build_arguments, gene_index, trait_index),
                plan.estimate_fit_seconds(gene_index),
                label,
            )
