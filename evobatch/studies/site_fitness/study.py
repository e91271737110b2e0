"""The `site_fitness` study: fit the mutation process to a sample of sites, then each site's fitnesses."""

import hashlib
from collections.abc import Callable, Generator, Iterator, Mapping, Sequence
from contextlib import closing
from functools import partial
from typing import Any, cast

import numpy as np
import pandas as pd
import xarray as xr
from threadpoolctl import threadpool_limits

from evobatch.codon.gene_data import GeneInputConfig, prepare_gene
from evobatch.codon.genetic_code import get_genetic_code
from evobatch.codon.simulation.alignments import check_branch_lengths
from evobatch.codon.site_fitness import estimation
from evobatch.codon.site_fitness.sources import AMINO_ACIDS, count_cooccurrences
from evobatch.codon.site_fitness.tables import tabulate_cooccurrences
from evobatch.errors import prefix_errors
from evobatch.formats.molecular.sequence_files import read_sequences, read_tree
from evobatch.formats.molecular.tip_names import build_name_test
from evobatch.formats.text import compute_file_digest
from evobatch.numerics.arrays import Float64Array
from evobatch.numerics.callback_generator import run_as_generator
from evobatch.phylo.alignment import NUCLEOTIDES
from evobatch.studies.site_fitness import Settings
from evobatch.study_interface import (
    Block,
    CostEstimate,
    Study,
    StudySummary,
    Task,
    TaskFailure,
    TaskResults,
    VariableSchema,
)

SITES_PER_CHUNK, SAMPLE_SITES_PER_CHUNK = 100, 25
SITE_OPTIMISER_STEPS, MUTATION_OPTIMISER_STEPS = 12, 45  # typical counts, for time estimates
MutationFitResult = tuple[estimation.MutationParameters, bool]  # the estimate, and whether it converged

VARIABLES = {
    "site": VariableSchema(("site",), "int32", "Codon column in the alignment, from 1"),
    "amino_acid": VariableSchema(("amino_acid",), "str", "One-letter code"),
    "base": VariableSchema(("base",), "str", "Nucleotide"),
    "fitness": VariableSchema(
        ("site", "amino_acid"), "float64", "Scaled fitness 2·Ne·f, less the site's largest"
    ),
    "log_likelihood": VariableSchema(("site",), "float64", "Log-likelihood of the site, without the penalty"),
    "converged": VariableSchema(("site",), "bool", "Whether the site's fit passed the convergence check"),
    "kappa": VariableSchema((), "float64", "Transition to transversion ratio of the mutation process"),
    "mutation_rate": VariableSchema(
        (), "float64", "Neutral substitutions per codon in a unit of branch length"
    ),
    "base_frequency": VariableSchema(("base",), "float64", "Base frequencies of the mutation process"),
    "mutation_converged": VariableSchema((), "bool", "Whether the fit of the mutation process converged"),
}


class SiteFitnessStudy(Study):
    """Plans the penalised-likelihood fits for one alignment, and maps their results to `results.nc`."""

    has_small_blocks = True  # so that the optimiser is replayed only once
    variables = VARIABLES
    row_dimensions = frozenset({"site"})
    citations = (
        "Tamuri AU, Goldman N, dos Reis M (2014). A penalized-likelihood method to estimate the distribution "
        "of selection coefficients from phylogenetic data. Genetics 197:257-271.",
    )

    def __init__(self, settings: Settings) -> None:
        """Read and validate the alignment and tree that `settings` names, and split the sites into chunks."""
        self.settings = settings
        self.genetic_code_id = get_genetic_code(settings.genetic_code).number
        tree, _ = read_tree(settings.tree, build_name_test(read_sequences(settings.alignment).names))
        with prefix_errors(settings.tree):
            check_branch_lengths(tree)
        self.file_digests = {
            str(path): compute_file_digest(path) for path in (settings.alignment, settings.tree)
        }
        input_config = GeneInputConfig(tree=tree, genetic_code=self.genetic_code_id)
        with prefix_errors(settings.alignment):
            self.gene = prepare_gene(settings.alignment.read_bytes(), input_config)
            self.cooccurrence = count_cooccurrences(self.gene.alignment)
        self.task_key_prefix = "-".join(self.file_digests.values())
        self.site_chunks = {
            f"{self.task_key_prefix}-{start}": slice(start, start + SITES_PER_CHUNK)
            for start in range(0, self.gene.alignment.site_count, SITES_PER_CHUNK)
        }

    def get_input_digests(self) -> Mapping[str, str]:
        """Return the SHA-256 digests of the alignment and the tree, by path."""
        return self.file_digests

    def list_warm_up_functions(self) -> list[Callable[[], None]]:
        """Return the function that compiles the site-likelihood kernels."""
        return [estimation.warm_up]

    def describe_plan(self) -> list[str]:
        """Return one line with the numbers of sites and taxa."""
        site_count, taxon_count = self.gene.alignment.site_count, self.gene.tree.tip_count
        return [f"Amino-acid fitnesses of {site_count:,} sites, from {taxon_count:,} taxa"]

    def estimate_cost(self) -> CostEstimate:
        """Return the approximate CPU seconds, memory bytes and disk bytes of the study."""
        site_count, taxon_count = self.gene.alignment.site_count, self.gene.tree.tip_count
        fit_count = site_count + 4 * min(self.settings.mutation_sites, site_count)
        return CostEstimate(
            fit_count * _estimate_site_seconds(taxon_count), 1e5 * taxon_count, 1000 * site_count
        )

    def iter_task_rounds(self, results: TaskResults) -> Iterator[Sequence[Task]]:
        """Yield the rounds of the mutation fit, which reads `results`, then a task per chunk of sites."""
        base_sets, tree, penalty = self.gene.alignment.base_sets, self.gene.tree, self.settings.penalty
        site_seconds = _estimate_site_seconds(tree.tip_count)

        def update_future_seconds(optimiser_seconds: float) -> None:
            """Set `future_round_seconds` to the time of the site fits plus `optimiser_seconds`."""
            self.future_round_seconds = base_sets.shape[1] * site_seconds + optimiser_seconds

        mutation_fit = yield from self._iter_mutation_rounds(results, update_future_seconds)
        self.future_round_seconds = 0.0
        if mutation_fit is None:
            return
        mutation, _ = mutation_fit

        def build_arguments(sites: slice) -> tuple[Any, ...]:
            """Return (nucleotide masks, genetic code number, tree, mutation process, penalty) for `sites`.

            The masks have shape (tip, site, 3), and cover only that slice of the alignment.
            """
            return base_sets[:, sites], self.genetic_code_id, tree, mutation, penalty

        yield [
            Task(
                key,
                estimation.estimate_site_fitness,
                partial(build_arguments, sites),
                SITES_PER_CHUNK * site_seconds,
                f"sites from {sites.start + 1}",
            )
            for key, sites in self.site_chunks.items()
        ]

    def _iter_mutation_rounds(
        self, results: TaskResults, report_remaining_seconds: Callable[[float], None]
    ) -> Generator[list[Task], None, MutationFitResult | None]:
        """Yield a round of gradient tasks per optimiser step, and return the fit of the mutation process.

        The fit is the pair (mutation parameters, whether they converged), or None if a task failed. The
        optimiser runs on the driver and reads the gradients from `results`, so a resumed run replays its
        steps. `report_remaining_seconds` receives the estimated CPU seconds of the later steps.
        """
        base_sets, tree, penalty = self.gene.alignment.base_sets, self.gene.tree, self.settings.penalty
        sample_size = min(self.settings.mutation_sites, base_sets.shape[1])
        sample = base_sets[:, np.arange(sample_size) * base_sets.shape[1] // sample_size]

        def build_task(mutation: estimation.MutationParameters, fitness: Float64Array, start: int) -> Task:
            """Return the gradient task at (`mutation`, `fitness`) for the chunk from sample index `start`.

            `fitness` holds the current amino-acid fitnesses, with a row for each site of the whole sample.
            """
            sites = slice(start, start + SAMPLE_SITES_PER_CHUNK)
            iterate_digest = hashlib.sha256(
                np.hstack([*mutation, fitness[sites].ravel()]).tobytes()
            ).hexdigest()
            arguments = sample[:, sites], self.genetic_code_id, tree, mutation, fitness[sites], penalty
            seconds = len(fitness[sites]) * _estimate_site_seconds(tree.tip_count) / SITE_OPTIMISER_STEPS
            key = f"{self.task_key_prefix}-{start}-{iterate_digest}"
            return Task(
                key, estimation.compute_sample_gradient, lambda: arguments, seconds, "the mutation process"
            )

        fit = partial(estimation.estimate_mutation, sample, self.genetic_code_id, tree, penalty)
        gradients, remaining_steps = None, MUTATION_OPTIMISER_STEPS
        with closing(run_as_generator(fit)) as optimiser:
            while True:
                try:
                    # Task keys hash the iterates, so a replay must not depend on the BLAS thread count.
                    with threadpool_limits(1):
                        mutation, fitness = optimiser.send(gradients)
                except StopIteration as stop:
                    return cast(MutationFitResult, stop.value)
                tasks = [
                    build_task(mutation, fitness, start)
                    for start in range(0, sample_size, SAMPLE_SITES_PER_CHUNK)
                ]
                report_remaining_seconds(remaining_steps * sum(task.estimated_seconds for task in tasks))
                remaining_steps = max(remaining_steps - 1, 0)
                yield tasks
                gradients = [results[task.key] for task in tasks]
                if any(isinstance(gradient, TaskFailure) for gradient in gradients):
                    return None

    def _replay_mutation_fit(self, results: TaskResults) -> MutationFitResult | None:
        """Return the mutation parameters and whether they converged, or None if a task failed.

        They are recomputed from the gradients in the task `results`.
        """
        rounds = self._iter_mutation_rounds(results, report_remaining_seconds=lambda _: None)
        try:
            while True:
                next(rounds)
        except StopIteration as stop:
            return cast(MutationFitResult | None, stop.value)

    def iter_blocks(self, results: TaskResults) -> Iterator[Block]:
        """Yield a block for the mutation process, then one per successful chunk of sites in `results`.

        The first has the scalars "kappa", "mutation_rate" and "mutation_converged", and "base_frequency" by
        "base". The others have "fitness" by "site" and "amino_acid", and "log_likelihood" and "converged" by
        "site". Nothing is yielded if a task of the mutation fit failed.
        """
        mutation_fit = self._replay_mutation_fit(results)
        if mutation_fit is None:
            return
        mutation, converged = mutation_fit
        yield {
            "kappa": mutation.kappa,
            "mutation_rate": mutation.rate,
            "base": list(NUCLEOTIDES),
            "base_frequency": mutation.base_frequencies,
            "mutation_converged": converged,
        }
        for key, sites in self.site_chunks.items():
            if not isinstance(chunk := results[key], TaskFailure):
                yield chunk | {
                    "site": self.gene.alignment.site_numbers[sites],
                    "amino_acid": list(AMINO_ACIDS),
                }

    def summarise(self, dataset: xr.Dataset) -> StudySummary:
        """Return the tables, findings and warnings for the stored results in `dataset`.

        The tables are summary.csv (the mutation process), amino_acids.csv (their co-occurrence counts) and,
        if any site was fitted, site_fitness.csv.
        """
        overview = {name: dataset[name].item() for name in ("kappa", "mutation_rate")}
        overview |= dict(
            zip((f"frequency_{base}" for base in NUCLEOTIDES), dataset["base_frequency"].values, strict=True)
        )
        tables = {
            "summary.csv": [pd.DataFrame([overview])],
            "amino_acids.csv": [tabulate_cooccurrences(self.cooccurrence)],
        }
        findings, warnings = [], list(self.gene.notes)
        if not dataset["mutation_converged"]:
            warnings.append("The fit of the mutation process did not converge.")
        if "fitness" in dataset:
            tables["site_fitness.csv"] = [pd.DataFrame(dataset["fitness"].round(2).to_pandas()).reset_index()]
            findings = [
                f"Estimated the amino-acid fitnesses of {dataset.sizes['site']:,} sites.",
                "To simulate alignments with these fitnesses, use "
                "generator=mstgdr fitness_table=site_fitness.csv.",
            ]
            if unconverged_count := int((dataset["converged"] == 0).sum()):
                warnings.append(f"The fits of {unconverged_count:,} sites did not converge.")
        return StudySummary(tables, findings, warnings)


def _estimate_site_seconds(taxon_count: int) -> float:
    """Return the approximate CPU seconds to fit one site on a tree with `taxon_count` tips."""
    return 0.007 + 3.5e-5 * taxon_count
