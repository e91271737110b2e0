"""Model fitting: one round fits every gene, and any further rounds run the parametric bootstrap."""

from collections.abc import Callable, Iterator, Sequence

from evobatch.codon.models.catalogue import get_model
from evobatch.codon.simulation import alignments
from evobatch.errors import InputError
from evobatch.studies.genes import BOOTSTRAP_DEFAULTS, Settings
from evobatch.studies.genes.model_fitting.bootstrap import ParametricBootstrap
from evobatch.studies.genes.multiple_testing import TestKey, adjust_p_values, iter_unadjusted_results
from evobatch.studies.genes.reading.inputs import GeneStudyInputs
from evobatch.studies.genes.records import GeneRecord, SignificanceResult
from evobatch.studies.genes.study import GeneStudy
from evobatch.study_interface import Task, TaskFailure, TaskResults

# For the cost estimate: most tests do not reject, so a bootstrap stops after about this many replicates.
EXPECTED_BOOTSTRAP_REPLICATES = 70


class ModelFittingStudy(GeneStudy):
    """Fits codon models to each gene, with p-values from χ² or, if requested, a parametric bootstrap.

    `settings` are those of one grid point, and `inputs` their input files, already read and checked. A
    setting that needs the trait test raises `InputError`.
    """

    def __init__(self, settings: Settings, inputs: GeneStudyInputs) -> None:
        _reject_unusable_settings(settings)
        has_bootstrap = settings.calibration == "bootstrap"
        super().__init__(settings, inputs, is_calibrated=has_bootstrap)
        self._bootstrap = (
            ParametricBootstrap(settings, self._options, inputs, self._task_planner)
            if has_bootstrap
            else None
        )

    def list_warm_up_functions(self) -> list[Callable[[], None]]:
        """Return the functions that compile the kernels for fitting and, for a bootstrap, simulation."""
        return super().list_warm_up_functions() + ([alignments.warm_up] if self._bootstrap else [])

    def iter_task_rounds(self, results: TaskResults) -> Iterator[Sequence[Task]]:
        """Yield the tasks that fit each gene, then any bootstrap rounds, which depend on `results`.

        `results` maps task keys to results, and must hold those of one round before the next is requested.
        """
        yield self._task_planner.build_initial_tasks()
        if self._bootstrap:
            yield from self._bootstrap.iter_task_rounds(results)

    def _iter_records(self, results: TaskResults) -> Iterator[GeneRecord | TaskFailure]:
        """Yield each gene's record of model fits, or its failure, in the order of the gene files.

        `results` maps task keys to results; only those of the initial round are read.
        """
        return (self._task_planner.load_initial_record(gene, results) for gene in self.inputs.gene_files)

    def _compute_significance(self, results: TaskResults) -> dict[TestKey, SignificanceResult]:
        """Return the adjusted result of every test, by (gene index, trait index, test name).

        The χ² or bootstrap p-values come from the task `results`. Failed genes have no entries.
        """
        unadjusted: dict[TestKey, SignificanceResult] = {}
        for gene_index, record in enumerate(self._iter_records(results)):
            if isinstance(record, TaskFailure):
                continue
            tests = (
                self._bootstrap.iter_significance_results(self.inputs.gene_files[gene_index], record, results)
                if self._bootstrap
                else iter_unadjusted_results(record)
            )
            for trait_index, test_name, result in tests:
                unadjusted[gene_index, trait_index, test_name] = result
        return adjust_p_values(unadjusted, self.settings.significance)

    def _estimate_later_fit_count(self) -> float:
        """Return the expected number of bootstrap replicates per gene and trait."""
        return min(self._bootstrap.max_replicates, EXPECTED_BOOTSTRAP_REPLICATES) if self._bootstrap else 0.0

    def _describe_analysis(self) -> list[str]:
        """Return the plan's lines on the models and on the limit of bootstrap replicates."""
        lines = [f"Models: {', '.join(self._options.models)}."]
        if self._bootstrap:
            limit = self._bootstrap.max_replicates
            lines.append(f"Calibration: up to {limit:,} simulated alignments a test.")
        return lines


def _reject_unusable_settings(settings: Settings) -> None:
    """Raise `InputError` if `settings` requests something that needs a calibration that the run lacks."""
    if settings.calibration == "traits":
        raise InputError(
            "calibration=traits needs a test that depends on the trait: pgbsm, or a branch-site model on a "
            "tree with no branch labels. For other tests use calibration=bootstrap."
        )
    site_test_models = [name for name in settings.models if get_model(name).site_test]
    if settings.calibration == "bootstrap" and site_test_models:
        raise InputError(
            f"calibration=bootstrap is not possible with the model {site_test_models[0]}, "
            "which has a null model for each site."
        )
    if settings.fit_genes == "significant":
        raise InputError(
            "A scan (fit_genes=significant) fits only the genes that the trait test rejects, "
            "and this run has no such test. "
            "Use experiment=pgbsm, which takes many genes too."
        )
    custom_limits = [
        f"{name}={value}"
        for name, default in BOOTSTRAP_DEFAULTS.items()
        if (value := getattr(settings, name)) not in (None, default)
    ]
    if custom_limits and settings.calibration != "bootstrap":
        raise InputError(
            "`replicates` and `stop_after` need calibration=traits or calibration=bootstrap; "
            f"this run has {' and '.join(custom_limits)}."
        )
    settings.reject_trait_test_settings()
