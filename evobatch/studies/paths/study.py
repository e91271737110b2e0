"""The `paths` study: one task that analyses the measured landscape, then its resamples in chunks."""

from collections.abc import Iterator, Mapping, Sequence
from functools import cached_property, partial
from typing import Any

import numpy as np
import xarray as xr

from evobatch.errors import format_truncated_list
from evobatch.formats.text import compute_file_digest
from evobatch.landscapes.direct_paths import INTERVAL_QUANTILES, HaploidPathModel
from evobatch.landscapes.landscape_analysis import (
    MAXIMUM_KINDS,
    StatisticsByName,
    analyse_landscape,
    compute_resampled_statistics,
)
from evobatch.numerics.seeds import compute_stream_key
from evobatch.results.value_rules import apply_value_rules
from evobatch.studies.common.citations import FISHER_MODEL_CITATION
from evobatch.studies.paths import Settings
from evobatch.studies.paths.genotype_axis import GenotypeAxis
from evobatch.studies.paths.inputs import load_landscape_inputs
from evobatch.studies.paths.simulation import PopulationSimulation
from evobatch.studies.paths.summary import summarise_landscape
from evobatch.studies.paths.variables import VARIABLES
from evobatch.study_interface import Block, CostEstimate, Study, StudySummary, Task, TaskFailure, TaskResults

TARGET_TASK_SECONDS = 3.0
LARGE_TABLE_GENOTYPE_COUNT = 1 << 14


class PathsStudy(Study):
    """Plans the tasks for one landscape table, and maps their results to the variables of `results.nc`.

    `settings` names the table and configures the analysis. An invalid table raises `InputError`.
    """

    variables = VARIABLES
    row_dimensions = frozenset({"resample"})

    def __init__(self, settings: Settings) -> None:
        """Read and validate the table that `settings` names, and split the resamples into chunks."""
        self.settings = settings
        self.inputs = load_landscape_inputs(settings)
        self.problem = self.inputs.problem
        self.table_digest = compute_file_digest(settings.table)
        self.simulation = (
            PopulationSimulation(settings, self.inputs, self.table_digest)
            if self.problem.is_simulated
            else None
        )
        self.seconds_per_resample = self.problem.estimate_resample_seconds()
        is_haploid = isinstance(self.problem.model, HaploidPathModel)
        self.citations = (
            "Weinreich DM, Delaney NF, DePristo MA, Hartl DL (2006). Darwinian evolution can follow only "
            "very few mutational paths to fitter proteins. Science 312:111-114."
            if is_haploid
            else FISHER_MODEL_CITATION,
            "For γ: Ferretti L, Schmiegelt B, Weinreich D, Yamauchi A, Kobayashi Y, Tajima F, Achaz G "
            "(2016). Measuring epistasis in fitness landscapes: the correlation of fitness effects of "
            "mutations. Journal of Theoretical Biology 396:132-143.",
        )
        self._genotype_count = genotype_count = max(
            len(self.problem.allele_codes),
            1 << self.problem.direct_landscape.locus_count if self.problem.direct_landscape else 0,
        )
        default_resamples = 1000 if is_haploid and genotype_count <= LARGE_TABLE_GENOTYPE_COUNT else 100
        requested_resamples = default_resamples if settings.resamples is None else settings.resamples
        self.resample_count = requested_resamples if self.problem.fitness_values.has_uncertainty else 0
        chunk_size = max(1, int(TARGET_TASK_SECONDS / self.seconds_per_resample))
        self.resample_chunks = {
            f"resamples-{start}-{self.table_digest}": range(
                start, min(start + chunk_size, self.resample_count)
            )
            for start in range(0, self.resample_count, chunk_size)
        }

    @cached_property
    def genotype_axis(self) -> GenotypeAxis:
        """The layout of the `genotype` dimension of the results."""
        return GenotypeAxis(self.inputs.genotypes, self.problem)

    def get_input_digests(self) -> Mapping[str, str]:
        """Return the SHA-256 digest of the table, by path."""
        return {str(self.settings.table): self.table_digest}

    def describe_plan(self) -> list[str]:
        """Return lines that describe the table, its fitness columns, the target and the model."""
        table, target = self.inputs.table, self.problem.target_codes
        genotypes, allele_counts = table.genotypes, sorted(set(table.genotypes.allele_counts))
        allele_range = (
            f"{allele_counts[0]} to {allele_counts[-1]}" if len(allele_counts) > 1 else allele_counts[0]
        )
        return [
            f"{len(table.row_numbers):,} genotypes of {len(genotypes.loci)} loci "
            f"with {allele_range} alleles, from "
            f"{format_truncated_list(table.columns.genotype, 20)}",
            f"Fitness ({self.settings.scale}) from {', '.join(table.columns.fitness)}; "
            f"{self.resample_count} resamples",
            f"Paths from {genotypes.names[0]} to {genotypes.format_genotype(target, target)}",
            (self.simulation or self.problem.model).describe(),
        ]

    def estimate_cost(self) -> CostEstimate:
        """Return the approximate CPU seconds, memory bytes and disk bytes of the study."""
        genotype_count = self._genotype_count
        run_count = self.simulation.replicate_count if self.simulation else 0
        simulation_seconds = (
            run_count * self.simulation.estimate_replicate_seconds() if self.simulation else 0.0
        )
        return CostEstimate(
            (3 + self.resample_count) * self.seconds_per_resample
            + 5e-6 * genotype_count
            + simulation_seconds,
            700 * genotype_count,
            60 * genotype_count + 200 * self.resample_count + 60 * run_count,
        )

    def iter_task_rounds(self, results: TaskResults) -> Iterator[Sequence[Task]]:
        """Yield the analysis and any simulations, then the resamples, which need the former `results`."""
        yield [
            Task(
                self.table_digest,
                analyse_landscape,
                lambda: (self.problem,),
                3 * self.seconds_per_resample,
                "paths",
            ),
            *(self.simulation.build_tasks() if self.simulation else ()),
        ]
        if not self.resample_chunks or isinstance(analysis_result := results[self.table_digest], TaskFailure):
            return
        orders, peaks = analysis_result[0].get("orders"), analysis_result[1]["highest_peaks"]
        random_key = compute_stream_key(self.settings.seed, "resamples")

        def build_arguments(resample_indices: range) -> tuple[Any, ...]:
            """Return the arguments of `compute_resampled_statistics` for the resamples `resample_indices`.

            They are the problem, the mutation orders (orders, loci) or None, the highest peaks' genotype
            indices, the random key and `resample_indices`.
            """
            return self.problem, orders, peaks, random_key, resample_indices

        yield [
            Task(
                task_key,
                compute_resampled_statistics,
                partial(build_arguments, resample_indices),
                len(resample_indices) * self.seconds_per_resample,
                "resamples",
            )
            for task_key, resample_indices in self.resample_chunks.items()
        ]

    def iter_blocks(self, results: TaskResults) -> Iterator[Block]:
        """Yield one block with all the variables in `results`, or none if the analysis task failed.

        `results` holds each task's result by its key. The block maps names in `VARIABLES` to their values.
        """
        analysis_result = results[self.table_digest]
        if isinstance(analysis_result, TaskFailure):
            return
        direct_statistics, graph_statistics = analysis_result
        estimators, population_block = list(self.problem.model.methods), Block()
        if self.simulation:
            estimators = ["simulated"]
            direct_statistics, population_block = self.simulation.collect_statistics(
                results, self.genotype_axis
            )
        values = (
            self._build_direct_path_block(direct_statistics)
            | population_block
            | self._build_graph_block(graph_statistics)
            | self._build_resample_block(results, graph_statistics["highest_peaks"])
        )
        yield {"walk": [0], "estimator": estimators} | {
            name: value[None] if "walk" in VARIABLES[name].dimensions else value
            for name, value in apply_value_rules("paths", values).items()
            if name in VARIABLES
        }

    def _build_direct_path_block(self, statistics: StatisticsByName) -> Block:
        """Return the direct-path `statistics` with labels, reindexed from corners to the `genotype` axis.

        `statistics` has arrays, by name, on the mutation orders from the ancestor to the target: `orders`
        (orders, loci), and `edge_source`, `edge_target`, `visit_probability` and `accessible_steps`, which
        refer to corners. A corner is the bit mask of a subset of the mutations. The block keeps all entries,
        and adds `order`, `mutation`, `step`, `mutation_bit` and `corner_genotype`. It is empty if
        `statistics` is.
        """
        if not statistics:
            return {}
        mutations, axis = self.inputs.genotypes.list_mutations(self.problem.target_codes), self.genotype_axis
        return statistics | {
            "order": [
                " > ".join(mutations[locus] for locus in order) for order in statistics["orders"].tolist()
            ],
            "mutation": mutations,
            "step": np.arange(1, len(mutations) + 1),
            "mutation_bit": np.arange(len(mutations)),
            "corner_genotype": axis.corner_indices,
            **{name: axis.corner_indices[statistics[name]] for name in ("edge_source", "edge_target")},
            **{
                name: axis.expand_corner_values(statistics[name])
                for name in ("visit_probability", "accessible_steps")
            },
        }

    def _build_graph_block(self, statistics: StatisticsByName) -> Block:
        """Return the graph `statistics`, reindexed from measured genotypes to the `genotype` axis.

        `statistics` has arrays, by name, on the peaks, basins and indirect paths. The block adds `fitness`,
        `genotype_name`, `target_genotype` and, if some genotypes are unknown, `unmeasured_neighbours`.
        """
        problem, axis = self.problem, self.genotype_axis
        statistics = statistics | {
            name: axis.to_axis_indices(statistics[name])
            for name in ("basin", "detour_genotype")
            if name in statistics
        }
        statistics |= {"fitness": problem.fitness_values.compute_means()[problem.entry_indices]}
        if self.inputs.has_unknown_genotypes:
            possible_neighbours = sum(self.inputs.genotypes.allele_counts) - len(problem.target_codes)
            statistics["unmeasured_neighbours"] = possible_neighbours - statistics["measured_neighbours"]
        fill_values = {"fitness": np.nan, "accessible_basin_size": np.nan, "basin": -1}
        per_genotype_names = [
            name for name in statistics if name in VARIABLES and VARIABLES[name].dimensions == ("genotype",)
        ]
        target_indices = np.flatnonzero((problem.allele_codes == problem.target_codes).all(axis=1))
        return statistics | {
            **{
                name: axis.expand_measured_values(statistics[name], fill_values.get(name, 0))
                for name in per_genotype_names
            },
            "genotype_name": axis.names,
            "target_genotype": axis.measured_indices[target_indices[0]]
            if len(target_indices)
            else axis.corner_indices[-1],
        }

    def _build_resample_block(self, results: TaskResults, peaks: np.ndarray) -> Block:
        """Return the resampled statistics in `results`, with their support and 95% intervals, as a block.

        `results` holds the tasks' results by key, and `peaks` (peaks,) the indices of the measured genotypes
        that get intervals. The keys are `resample`, `resampled_NAME` (resample axis first), `NAME_low`,
        `NAME_high`, and `KIND_support`, the fraction of resamples in which a genotype is that kind of maximum
        or an order is accessible. Failed tasks are skipped, and the block is empty if there is no resample.
        """
        chunks = [
            (resample_indices, results[task_key])
            for task_key, resample_indices in self.resample_chunks.items()
        ]
        chunks = [
            (resample_indices, chunk)
            for resample_indices, chunk in chunks
            if not isinstance(chunk, TaskFailure)
        ]
        if not chunks:
            return {}
        resampled = {
            name: np.concatenate([chunk[name] for _, chunk in chunks])
            for name in chunks[0][1]
            if name != "totals"
        }
        resample_indices = np.concatenate([resample_indices for resample_indices, _ in chunks])
        block = {f"resampled_{name}": values for name, values in resampled.items()} | {
            "resample": resample_indices
        }
        for kind in MAXIMUM_KINDS:
            total = np.sum([chunk["totals"][kind] for _, chunk in chunks], axis=0)
            block[f"{kind}_support"] = self.genotype_axis.expand_measured_values(
                total / len(resample_indices), 0
            )
        for name in (name for name in resampled if f"{name}_low" in VARIABLES):
            for suffix, bound in zip(
                ("low", "high"), np.quantile(resampled[name], INTERVAL_QUANTILES, axis=0), strict=True
            ):
                block[f"{name}_{suffix}"] = bound
                if name != "order_probability":
                    block[f"{name}_{suffix}"] = np.full(self.genotype_axis.size, np.nan)
                    block[f"{name}_{suffix}"][self.genotype_axis.measured_indices[peaks]] = bound
        if "order_probability" in resampled:
            block["order_support"] = (resampled["order_probability"] > 0).mean(axis=0)
        return block

    def summarise(self, dataset: xr.Dataset) -> StudySummary:
        """Return the tables, findings and warnings for the stored results in `dataset`."""
        return summarise_landscape(dataset, self.inputs, self.genotype_axis, self.simulation)
