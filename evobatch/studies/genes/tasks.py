"""Builds the tasks that call `analyse_gene`, and merges their results into one record per gene."""

import hashlib
import pickle
from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from typing import Any

from evobatch.association.trait_test import MAX_LEAVE_ONE_OUT_SIMULATIONS
from evobatch.codon.models.analysis_plan import AnalysisPlan
from evobatch.errors import InputError
from evobatch.studies.common.codon_costs import compute_effective_megabytes, estimate_fit_seconds
from evobatch.studies.common.gene_files import GeneFile
from evobatch.studies.common.gene_notes import convert_to_failure
from evobatch.studies.genes.reading.inputs import GeneStudyInputs
from evobatch.studies.genes.records import GeneRecord
from evobatch.studies.genes.worker import GeneJob, analyse_gene
from evobatch.study_interface import Task, TaskFailure, TaskResults

# The traits of one task share the fits that do not depend on the trait.
TRAITS_PER_TASK = 8
# Approximate CPU seconds per megabyte of alignment: for M0 with its substitution map, and per trait test.
SCREENING_SECONDS, TRAIT_TEST_SECONDS = 3.0, 1.0


class GeneTaskPlanner:
    """Builds the tasks, task keys and time estimates for the genes in `inputs`.

    `job` is the work of the initial round for every gene, over all traits. It is divided into one task
    for each range of trait indices in `trait_groups`. With `fit_genes=significant` it fits no model.
    """

    def __init__(self, inputs: GeneStudyInputs, job: GeneJob) -> None:
        self.job = job
        self.pickled_input_config = pickle.dumps(inputs.input_config)
        self.trait_groups = [
            job.trait_indices[start : start + TRAITS_PER_TASK]
            for start in job.trait_indices[::TRAITS_PER_TASK]
        ]
        self._genes = inputs.gene_files
        self._plan, self._taxon_count = AnalysisPlan(job.options), inputs.first_valid_gene.tree.tip_count
        self._shared_digest = _compute_shared_digest(inputs, job)

    def make_task_key(self, gene: GeneFile, *key_parts: object) -> str:
        """Return a task key that changes with any input of `gene`; `key_parts` distinguish its tasks."""
        return " ".join(map(str, (gene.name, gene.digest, self._shared_digest, *key_parts)))

    def estimate_fit_seconds(self, gene: GeneFile, fit_count: int) -> float:
        """Return the approximate CPU seconds to fit all the models to `gene`, `fit_count` times."""
        return fit_count * estimate_fit_seconds(self._plan, self._taxon_count, gene.size_bytes)

    def estimate_job_seconds(self, gene: GeneFile, job: GeneJob) -> float:
        """Return the approximate CPU seconds of the fits and trait tests of `job` on `gene`."""
        seconds = self.estimate_fit_seconds(gene, len(job.trait_indices) * job.should_fit)
        if job.trait_test_options:
            seconds_per_megabyte = SCREENING_SECONDS + TRAIT_TEST_SECONDS * len(job.trait_indices)
            seconds += seconds_per_megabyte * compute_effective_megabytes(self._taxon_count, gene.size_bytes)
        return seconds

    def build_task(self, gene: GeneFile, job: GeneJob, *key_parts: object) -> Task:
        """Return the task that runs `job` on `gene`, with `key_parts` at the end of its key."""
        return Task(
            self.make_task_key(gene, *key_parts),
            analyse_gene,
            partial(self._build_arguments, gene, job),
            self.estimate_job_seconds(gene, job),
            gene.name,
        )

    def build_initial_tasks(self) -> list[Task]:
        """Return the initial round: one task for each gene and trait group."""
        return [
            self.build_task(gene, replace(self.job, trait_indices=group), group.start)
            for gene in self._genes
            for group in self.trait_groups
        ]

    def load_initial_record(self, gene: GeneFile, results: TaskResults) -> GeneRecord | TaskFailure:
        """Read the initial tasks of `gene` from `results`, and return their merged record or failure.

        `results` maps task keys to results. A gene has one initial task per group of traits; the record
        covers all traits, and the failure is that of the first task that failed.
        """
        return merge_records([results[self.make_task_key(gene, group.start)] for group in self.trait_groups])

    def _build_arguments(self, gene: GeneFile, job: GeneJob) -> tuple[Any, ...]:
        """Read the file of `gene`, and return the arguments with which `analyse_gene` runs `job` on it.

        They are the file's bytes (a `TaskFailure` if it is unreadable), the pickled input config, and `job`
        seeded with the gene's name.
        """
        try:
            content: bytes | TaskFailure = gene.read_content()
        except InputError as error:
            content = convert_to_failure(error)
        seeded_job = replace(job, seed_components=(job.seed_components[0], gene.name))
        return content, self.pickled_input_config, seeded_job


def merge_records(group_records: Sequence[GeneRecord | TaskFailure]) -> GeneRecord | TaskFailure:
    """Return one gene's `group_records`, one per trait group, as a single record, or their first failure.

    A trait group is the consecutive traits that one task analyses, and the groups must be in trait order.
    Their `trait_records` are concatenated and `amino_acids_by_site` united; other fields come from the first.
    """
    records = []
    for record in group_records:
        if isinstance(record, TaskFailure):
            return record
        records.append(record)
    if len(records) == 1:
        return records[0]
    return replace(
        records[0],
        trait_records=[trait_record for record in records for trait_record in record.trait_records],
        amino_acids_by_site={
            site: residues for record in records for site, residues in record.amino_acids_by_site.items()
        },
    )


def _compute_shared_digest(inputs: GeneStudyInputs, job: GeneJob) -> str:
    """Return the SHA-256 digest of the parts of `inputs` and `job` that affect every gene's result."""
    # The first gene affects how the tree and the traits are parsed, and a scan may gain a new first gene.
    config, tree = inputs.input_config, inputs.input_config.tree
    parsed_inputs = (
        config.trait_names,
        config.states_by_taxon,
        tree and (tree.tip_names, tree.branch_labels),
    )
    leave_one_out_limit = job.trait_test_options and min(
        job.trait_test_options.max_simulations, MAX_LEAVE_ONE_OUT_SIMULATIONS
    )
    parts = [*inputs.shared_digests.values(), repr((parsed_inputs, leave_one_out_limit))]
    return hashlib.sha256("".join(parts).encode()).hexdigest()
