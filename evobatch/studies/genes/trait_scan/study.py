"""The trait scan: test every gene, recalibrate outdated tests, then fit the significant genes."""

from collections.abc import Callable, Iterator, Sequence

from evobatch.association.options import resolve_max_simulations
from evobatch.codon.traits import substitution_mapping
from evobatch.studies.genes import Settings
from evobatch.studies.genes.multiple_testing import TestKey
from evobatch.studies.genes.reading.inputs import GeneStudyInputs
from evobatch.studies.genes.records import GeneRecord, SignificanceResult
from evobatch.studies.genes.study import GeneStudy
from evobatch.studies.genes.trait_scan.rounds import TraitScanRounds
from evobatch.study_interface import Task, TaskFailure, TaskResults

# For the cost estimate: the fraction of genes whose trait test is expected to reject.
EXPECTED_SIGNIFICANT_FRACTION = 0.05


class TraitScanStudy(GeneStudy):
    """Tests each gene for association with each trait, with p-values from simulated traits.

    `settings` are those of one grid point, and `inputs` their input files, already read and checked. With
    `fit_genes=all`, a gene's initial task also fits the codon models; with `fit_genes=significant`, a last
    round fits them only where the test rejects.
    """

    def __init__(self, settings: Settings, inputs: GeneStudyInputs) -> None:
        test_count = len(inputs.input_config.trait_names) * len(inputs.gene_files)
        self._trait_test_options = settings.build_trait_test_options(
            max_simulations=resolve_max_simulations(test_count, settings.significance, settings.replicates),
            stop_after=settings.stop_after,
        )
        super().__init__(settings, inputs, is_calibrated=True, trait_test_options=self._trait_test_options)
        self._has_deferred_fits = settings.fit_genes == "significant"
        self._cached_rounds: TraitScanRounds | None = None

    def list_warm_up_functions(self) -> list[Callable[[], None]]:
        """Return the functions that compile the kernels for fitting and for substitution mapping."""
        return list(dict.fromkeys([*super().list_warm_up_functions(), substitution_mapping.warm_up]))

    def iter_task_rounds(self, results: TaskResults) -> Iterator[Sequence[Task]]:
        """Yield three rounds of tasks: test every gene, repeat outdated tests, and fit the significant genes.

        A test is outdated if it stopped at an earlier `max_simulations`. `results` maps task keys to results,
        and must hold those of one round before the next is requested. The last two rounds may be empty.
        """
        yield self._task_planner.build_initial_tasks()
        yield self._get_rounds(results).build_recalibration_tasks()
        yield self._get_rounds(results).build_deferred_fit_tasks()

    def _iter_records(self, results: TaskResults) -> Iterator[GeneRecord | TaskFailure]:
        """Yield each gene's final record, or its failure, in the order of the gene files.

        `results` maps task keys to results. A record includes any repeated trait tests and later model fits.
        """
        return self._get_rounds(results).iter_final_records()

    def _compute_significance(self, results: TaskResults) -> dict[TestKey, SignificanceResult]:
        """Return the result of every test, with its q-value, by (gene index, trait index, test name).

        `results` maps the key of each task of all rounds to its result.
        """
        return self._get_rounds(results).compute_final_significance()

    def _estimate_later_fit_count(self) -> float:
        """Return the expected number of model fits per gene and trait after the initial round.

        With `fit_genes=significant` it is the fraction of trait tests expected to reject, and otherwise 0.
        """
        return EXPECTED_SIGNIFICANT_FRACTION if self._has_deferred_fits else 0.0

    def _describe_analysis(self) -> list[str]:
        """Return the plan's lines on the models and on the limit of simulated traits."""
        condition = ", only where the trait test rejects" * self._has_deferred_fits
        return [
            f"Models: {', '.join(self._options.models)}{condition}.",
            f"Calibration: up to {self._trait_test_options.max_simulations:,} simulated traits a test.",
        ]

    def _get_rounds(self, results: TaskResults) -> TraitScanRounds:
        """Return the `TraitScanRounds` of `results`, reused between calls for the sake of its caches.

        `results` maps task keys to results. The returned object derives later tasks and final records from
        it.
        """
        if self._cached_rounds is None or self._cached_rounds.results is not results:
            self._cached_rounds = TraitScanRounds(
                self.inputs, self._task_planner, self._trait_test_options, results
            )
        return self._cached_rounds
