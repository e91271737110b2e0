"""The parametric bootstrap: each test's statistic on alignments simulated from its fitted null model."""

import pickle
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from evobatch.codon.analysis import GeneAnalyser
from evobatch.codon.frequencies import estimate_mutation_model
from evobatch.codon.gene_data import GeneInputConfig, prepare_gene
from evobatch.codon.models.analysis_plan import AnalysisOptions
from evobatch.codon.models.catalogue import get_model
from evobatch.codon.models.labelling import assign_branch_classes
from evobatch.codon.records import GeneAnalysis
from evobatch.codon.simulation.alignments import simulate_model
from evobatch.numerics.seeds import compute_stream_key
from evobatch.studies.common.gene_files import GeneFile
from evobatch.studies.genes import BOOTSTRAP_DEFAULTS, Settings
from evobatch.studies.genes.model_fitting.sequential_test import (
    SequentialTest,
    choose_chunk_size,
    is_exceedance,
)
from evobatch.studies.genes.reading.inputs import GeneStudyInputs
from evobatch.studies.genes.records import GeneRecord, SignificanceResult, TraitRecord
from evobatch.studies.genes.tasks import GeneTaskPlanner
from evobatch.study_interface import Task, TaskFailure, TaskResults


@dataclass(frozen=True)
class BootstrapJob:
    """The work of one bootstrap task: a range of replicates of one test, for one gene and trait."""

    trait_index: int
    test_name: str
    replicate_indices: range
    max_exceedances: int  # the task stops once this many statistics have reached the observed one
    seed_components: tuple[int, str, str]  # root seed, gene name and trait name


class ParametricBootstrap:
    """Plans the bootstrap's tasks, and computes its p-values from their results.

    Parameters
    ----------
    settings
        Supplies `replicates`, `stop_after` and `seed`.
    options
        The options with which the observed alignments were analysed.
    inputs
        The genes and traits.
    task_planner
        The planner of the initial round, whose records hold the observed statistics and null fits.
    """

    def __init__(
        self,
        settings: Settings,
        options: AnalysisOptions,
        inputs: GeneStudyInputs,
        task_planner: GeneTaskPlanner,
    ) -> None:
        self.max_replicates = settings.replicates or BOOTSTRAP_DEFAULTS["replicates"]
        self._stop_after = settings.stop_after or BOOTSTRAP_DEFAULTS["stop_after"]
        self._seed, self._options, self._task_planner = settings.seed, options, task_planner
        self._genes, self._trait_names = inputs.gene_files, inputs.input_config.trait_names or ("",)
        self._chunk_size = choose_chunk_size(len(self._trait_names) * len(self._genes))

    def iter_task_rounds(self, results: TaskResults) -> Iterator[list[Task]]:
        """Yield rounds of tasks that simulate bootstrap replicates, until every test is finished.

        `results` maps task keys to results. It must hold the fits to the observed alignments, and the results
        of each yielded round before the next is requested.
        """
        all_tests = [
            (gene, *entry)
            for gene in self._genes
            for entry in self._iter_sequential_tests(self._task_planner.load_initial_record(gene, results))
        ]
        while tasks := [
            (
                sequential_test,
                self._build_task(
                    gene,
                    trait_index,
                    test_name,
                    chunk,
                    self._stop_after - sequential_test.exceedance_count,
                    results,
                ),
            )
            for gene, trait_index, test_name, sequential_test in all_tests
            for chunk in sequential_test.plan_next_chunks(self._chunk_size)
        ]:
            yield [task for _, task in tasks]
            for sequential_test, task in tasks:
                sequential_test.add_statistics(results[task.key])

    def iter_significance_results(
        self, gene: GeneFile, record: GeneRecord, results: TaskResults
    ) -> Iterator[tuple[int, str, SignificanceResult]]:
        """Yield the trait index, test name and unadjusted result of each test in the `record` of `gene`.

        `record` holds the observed statistics, and `results` the simulated ones, by task key. Each result has
        the bootstrap p-value, before correction for multiple testing, and the numbers of replicates and ties.
        """
        for trait_index, test_name, sequential_test in self._iter_sequential_tests(record):
            while not sequential_test.is_finished:
                sequential_test.add_statistics(
                    results[
                        self._make_task_key(gene, trait_index, test_name, sequential_test.replicate_count)
                    ]
                )
            yield (
                trait_index,
                test_name,
                SignificanceResult(
                    sequential_test.p_value,
                    replicate_count=sequential_test.replicate_count,
                    tie_count=sequential_test.tie_count,
                ),
            )

    def _make_task_key(self, gene: GeneFile, trait_index: int, test_name: str, start: int) -> str:
        """Return the task key of the chunk of replicates that begins at the index `start`.

        The chunk belongs to the test `test_name` of `gene` and the trait `trait_index`. The key includes the
        chunk's end, which moves when the run gains genes or replicates.
        """
        return self._task_planner.make_task_key(
            gene, trait_index, test_name, start, min(start + self._chunk_size, self.max_replicates)
        )

    def _iter_sequential_tests(
        self, record: GeneRecord | TaskFailure
    ) -> Iterator[tuple[int, str, SequentialTest]]:
        """Yield the trait index, test name and a new `SequentialTest` for each test in one gene's `record`.

        A `SequentialTest` holds the observed statistic and counts the simulated ones; it has none yet. A
        failed gene or trait yields nothing.
        """
        for trait_index, trait_record in enumerate(
            record.trait_records if isinstance(record, GeneRecord) else ()
        ):
            if isinstance(trait_record, TraitRecord) and trait_record.analysis:
                for name, test in trait_record.analysis.tests.items():
                    yield (
                        trait_index,
                        name,
                        SequentialTest(test.confirmed_statistic, self.max_replicates, self._stop_after),
                    )

    def _build_task(
        self,
        gene: GeneFile,
        trait_index: int,
        test_name: str,
        chunk: range,
        max_exceedances: int,
        results: TaskResults,
    ) -> Task:
        """Return the task that simulates the replicates with the indices `chunk`.

        They belong to the test `test_name` of `gene` and the trait `trait_index`. The task stops once
        `max_exceedances` statistics reach the observed one. `results` maps task keys to results, including
        the initial round's fits. The task returns a list with the likelihood-ratio statistic of each
        replicate.
        """
        job = BootstrapJob(
            trait_index,
            test_name,
            chunk,
            max_exceedances,
            (self._seed, gene.name, self._trait_names[trait_index]),
        )

        def build_arguments() -> tuple[Any, ...]:
            """Return (file bytes, pickled input config, options, observed analysis, job), read from disk."""
            record = self._task_planner.load_initial_record(gene, results)
            trait_record = record.trait_records[trait_index] if isinstance(record, GeneRecord) else record
            assert isinstance(trait_record, TraitRecord)
            return (
                gene.read_content(),
                self._task_planner.pickled_input_config,
                self._options,
                trait_record.analysis,
                job,
            )

        key, seconds = (
            self._make_task_key(gene, trait_index, test_name, chunk.start),
            self._task_planner.estimate_fit_seconds(gene, len(chunk)),
        )
        label = f"{gene.name}, {test_name}, replicates {chunk.start + 1} to {chunk.stop}"
        return Task(key, simulate_null_statistics, build_arguments, seconds, label)


def simulate_null_statistics(
    content: bytes,
    pickled_input_config: bytes,
    options: AnalysisOptions,
    observed: GeneAnalysis,
    job: BootstrapJob,
) -> list[float]:
    """Simulate alignments under a test's fitted null model, and return the test's statistic for each.

    This runs on a worker. The trait, the foreground and the gaps stay as observed.

    Parameters
    ----------
    content
        The bytes of the gene's alignment file (FASTA, PHYLIP, PAML or NEXUS), possibly gzipped.
    pickled_input_config
        The pickled `GeneInputConfig` that all genes share: the tree, the traits and the parsing options.
    options
        The options with which `observed` was computed.
    observed
        The analysis of the real alignment, which supplies the null fit and the observed statistic.
    job
        The test, the replicate indices and the seed.

    Returns
    -------
    list of float
        The likelihood-ratio statistic of each replicate, in order. The list ends early once it holds
        `job.max_exceedances` statistics that reach the observed one.
    """
    input_config: GeneInputConfig = pickle.loads(pickled_input_config)
    data, test = prepare_gene(content, input_config), observed.tests[job.test_name]
    parameter_names = {
        *observed.fits[test.null_name].estimates,
        *observed.fits[get_model(job.test_name).name].estimates,
    }
    options = replace(
        options,
        models=(test.null_name, job.test_name),
        component_tests=False,
        standard_errors=False,
        site_posteriors=False,
        ancestors=False,
        fixed={name: value for name, value in options.fixed.items() if name in parameter_names},
        start={},
    )
    trait, null_fit = (
        data.encode_trait(job.trait_index) if input_config.trait_names else None,
        observed.fits[test.null_name],
    )
    tree, null_model = replace(data.tree, branch_lengths=null_fit.branch_lengths), get_model(test.null_name)
    null_options, null_labels = assign_branch_classes(null_model, options, tree, observed.foreground_labels)
    background_code = None if trait is None else data.find_background_code(job.trait_index)
    statistics: list[float] = []
    for replicate_index in job.replicate_indices:
        simulated = simulate_model(
            null_model.build_mixture(null_options),
            null_fit.estimates,
            mutation=estimate_mutation_model(null_model.get_codon_frequencies(options), data.alignment),
            tree=tree,
            site_count=data.alignment.site_count,
            generator=np.random.default_rng(
                compute_stream_key(*job.seed_components, "bootstrap", job.test_name, replicate_index)
            ),
            marked=null_labels,
        )
        analysis = GeneAnalyser(simulated.copy_gaps_from(data.alignment), tree).analyse(
            trait, options, None, background_code
        )
        statistics.append(analysis.tests[job.test_name].statistic)
        if (
            sum(is_exceedance(statistic, test.confirmed_statistic) for statistic in statistics)
            >= job.max_exceedances
        ):
            break
    return statistics
