"""The rounds of a trait scan after the initial one, and the records that all rounds give together."""

from collections import defaultdict
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import cached_property
from typing import NamedTuple

from evobatch.association.options import TraitTestOptions
from evobatch.association.records import TraitTestResult
from evobatch.studies.common.gene_files import GeneFile
from evobatch.studies.common.gene_notes import GeneNote
from evobatch.studies.genes.multiple_testing import TestKey, adjust_p_values, iter_unadjusted_results
from evobatch.studies.genes.reading.inputs import GeneStudyInputs
from evobatch.studies.genes.records import GeneRecord, SignificanceResult, TraitRecord
from evobatch.studies.genes.tasks import GeneTaskPlanner, merge_records
from evobatch.studies.genes.worker import GeneJob
from evobatch.study_interface import Task, TaskFailure, TaskResults

# Prefix, in a deferred fit's task key, of the trait index.
DEFERRED_FIT_KEY = "fit"


class _UnadjustedTests(NamedTuple):
    """The tests of one gene, before correction for multiple testing."""

    results: list[tuple[int, str, SignificanceResult]]  # trait index, test name and result
    trait_test_names: Collection[str]  # the tests whose p-values come from the trait test


class _InitialSummary(NamedTuple):
    """The part of a gene's initial record that is small enough to cache for a whole genome."""

    outdated_groups: list[range]  # the trait groups that need recalibration
    tests: _UnadjustedTests


class TraitScanRounds:
    """Derives a scan's later tasks, final records and significance from its task results.

    Every method is a function of `results` alone. The caches only avoid reading a genome's checkpoints
    again, so the methods may be called in any order once the rounds that they read have finished.

    Parameters
    ----------
    inputs
        The genes and the analysis plan.
    task_planner
        The planner that built the initial tasks.
    options
        The options of the trait test, with the current `max_simulations`.
    results
        Task results by key, including all those of the initial round.
    """

    def __init__(
        self,
        inputs: GeneStudyInputs,
        task_planner: GeneTaskPlanner,
        options: TraitTestOptions,
        results: TaskResults,
    ) -> None:
        self.results = results
        self._genes = inputs.gene_files
        self._plan = inputs.plan
        self._task_planner = task_planner
        self._options = options

    def build_recalibration_tasks(self) -> list[Task]:
        """Return tasks that repeat the trait tests that stopped at an earlier `max_simulations`.

        The limit rises when a finished run gains genes or replicates. Other tests are not repeated.
        """
        planner = self._task_planner
        return [
            planner.build_task(
                gene, replace(planner.job, trait_indices=group), group.start, self._options.max_simulations
            )
            for gene, summary in zip(self._genes, self._initial_summaries, strict=True)
            for group in summary.outdated_groups
        ]

    def build_deferred_fit_tasks(self) -> list[Task]:
        """Return a task that fits the models for each significant pair of gene and trait not yet fitted.

        With `fit_genes=significant`, the codon models are fitted only after the trait test rejects. The list
        is empty if the initial tasks fitted them.
        """
        return [
            self._build_deferred_fit_task(self._genes[gene_index], trait_index)
            for gene_index, trait_indices in self._deferred_traits_by_gene.items()
            for trait_index in trait_indices
        ]

    def iter_final_records(self) -> Iterator[GeneRecord | TaskFailure]:
        """Yield the record of each gene, in input order, with its recalibrated tests and deferred fits.

        A recalibrated test was repeated with a higher `max_simulations`, and a deferred fit is a model fit
        made after the trait test rejected. A gene that could not be analysed yields its `TaskFailure`.
        """
        for gene_index in range(len(self._genes)):
            yield self._load_record(gene_index, self._deferred_traits_by_gene.get(gene_index, ()))

    def compute_final_significance(self) -> dict[TestKey, SignificanceResult]:
        """Return the result of every test, with its q-value, by (gene index, trait index, test name).

        The results include the tests added by deferred fits: model fits made after the trait test rejected.
        """
        return self._compute_significance(self._deferred_traits_by_gene)

    @cached_property
    def _initial_summaries(self) -> list[_InitialSummary]:
        """The summary of each gene's initial record, by gene index."""
        records = (self._task_planner.load_initial_record(gene, self.results) for gene in self._genes)
        return [
            _InitialSummary(self._find_outdated_groups(record), self._extract_tests(record))
            for record in records
        ]

    @cached_property
    def _deferred_traits_by_gene(self) -> Mapping[int, Sequence[int]]:
        """By gene index, the indices of the significant traits; empty if the initial tasks fit the models."""
        trait_indices: dict[int, list[int]] = defaultdict(list)
        if not self._task_planner.job.should_fit:
            for (gene_index, trait_index, _), result in self._compute_significance({}).items():
                if result.is_significant and trait_index not in trait_indices[gene_index]:
                    trait_indices[gene_index].append(trait_index)
        return dict(trait_indices)

    def _find_outdated_groups(self, record: GeneRecord | TaskFailure) -> list[range]:
        """Return the ranges of trait indices whose task must be repeated for the current `max_simulations`.

        `record` is one gene's result from the initial round; each range is the traits of one task, and is
        listed if one of its tests stopped at another limit on simulations. A failure gives an empty list.
        """
        if isinstance(record, TaskFailure):
            return []
        return [
            group
            for group in self._task_planner.trait_groups
            if not all(
                _is_up_to_date(trait_record.trait_test, self._options)
                for trait_record in record.trait_records[group.start : group.stop]
                if isinstance(trait_record, TraitRecord) and trait_record.trait_test
            )
        ]

    def _build_deferred_fit_task(self, gene: GeneFile, trait_index: int) -> Task:
        """Return the task that fits the models to `gene` for the trait `trait_index`, without testing it."""
        job = GeneJob(
            trait_indices=range(trait_index, trait_index + 1),
            options=self._task_planner.job.options,
            trait_test_options=self._options,
            is_deferred_fit=True,
        )
        return self._task_planner.build_task(gene, job, DEFERRED_FIT_KEY, trait_index)

    def _load_record(self, gene_index: int, deferred_traits: Sequence[int]) -> GeneRecord | TaskFailure:
        """Return the record of the gene at `gene_index` of the input files, or the failure of its task.

        Tests that were repeated for a new `max_simulations` replace the initial ones. `deferred_traits` holds
        the indices of the traits whose models were fitted in a later task; those fits are merged into the
        record.
        """
        gene, make_key = self._genes[gene_index], self._task_planner.make_task_key
        outdated_groups = self._initial_summaries[gene_index].outdated_groups
        keys = [
            make_key(gene, group.start, self._options.max_simulations)
            if group in outdated_groups
            else make_key(gene, group.start)
            for group in self._task_planner.trait_groups
        ]
        record = merge_records([self.results[key] for key in keys])
        for trait_index in deferred_traits:
            if isinstance(record, GeneRecord):
                fit_record = self.results[make_key(gene, DEFERRED_FIT_KEY, trait_index)]
                record = _add_deferred_fit(record, trait_index, fit_record)
        return record

    def _extract_tests(self, record: GeneRecord | TaskFailure) -> _UnadjustedTests:
        """Return the unadjusted tests in a gene's `record`; a failure has none.

        The result is a pair: a list of (trait index, test name, result before correction for multiple
        testing), and the names of the tests whose p-values come from simulated traits.
        """
        if isinstance(record, TaskFailure):
            return _UnadjustedTests([], [])
        names = self._plan.list_trait_tests(is_tree_labelled=record.has_labelled_foreground)
        return _UnadjustedTests(list(iter_unadjusted_results(record, names)), names)

    def _compute_significance(
        self, deferred_traits_by_gene: Mapping[int, Sequence[int]]
    ) -> dict[TestKey, SignificanceResult]:
        """Return the result of every test, with its q-value, by (gene index, trait index, test name).

        `deferred_traits_by_gene` maps a gene index to the indices of the traits whose models were fitted in a
        later task, after the trait test rejected. The tests of those fits are included.
        """
        unadjusted: dict[TestKey, SignificanceResult] = {}
        trait_test_names: set[str] = set()
        for gene_index, (outdated_groups, tests) in enumerate(self._initial_summaries):
            deferred_traits = deferred_traits_by_gene.get(gene_index, ())
            if outdated_groups or deferred_traits:
                tests = self._extract_tests(self._load_record(gene_index, deferred_traits))
            for trait_index, test_name, result in tests.results:
                unadjusted[gene_index, trait_index, test_name] = result
            trait_test_names.update(tests.trait_test_names)
        return adjust_p_values(unadjusted, self._options.significance, trait_test_names)


def _is_up_to_date(test: TraitTestResult, options: TraitTestOptions) -> bool:
    """Return whether `test` ran to `options.max_simulations`, or had enough exceedances before that.

    An exceedance is a simulated trait whose statistic reaches the observed one, and `options.stop_after` of
    them end a test. False means that the trait test `test` must be repeated under the current `options`.
    """
    has_stopped_early = test.p_value > options.stop_after / (test.simulation_count + 1)
    return test.simulation_count == options.max_simulations or (
        has_stopped_early and test.simulation_count < options.max_simulations
    )


def _add_deferred_fit(
    record: GeneRecord, trait_index: int, fit_record: GeneRecord | TaskFailure
) -> GeneRecord:
    """Return a copy of a gene's `record` with the analysis in `fit_record` for the trait `trait_index`.

    `fit_record` is the result of the later task that fitted the codon models for that trait alone, and
    `trait_index` indexes `record.trait_records`. If it failed, the copy gains only a note.
    """
    fitted = fit_record.trait_records[0] if isinstance(fit_record, GeneRecord) else fit_record
    if isinstance(fitted, TaskFailure):
        note = GeneNote("The models could not be fitted", fitted.reason)
        return replace(record, notes=[*record.notes, note.format_line()])
    trait_records = list(record.trait_records)
    tested = trait_records[trait_index]
    assert isinstance(tested, TraitRecord) and isinstance(fit_record, GeneRecord)
    trait_records[trait_index] = replace(tested, analysis=fitted.analysis)
    return replace(
        record,
        trait_records=trait_records,
        amino_acids_by_site=record.amino_acids_by_site | fit_record.amino_acids_by_site,
    )
