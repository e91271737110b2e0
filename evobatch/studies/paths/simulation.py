"""The part of the `paths` study that `fixation=simulated` adds: its tasks, variables and findings."""

import math
from collections.abc import Iterator
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from evobatch.errors import InputError
from evobatch.landscapes.landscape_analysis import StatisticsByName
from evobatch.landscapes.populations import PopulationModel
from evobatch.landscapes.simulated_paths import (
    has_other_mutations,
    simulate_replicates,
    tabulate_simulated_orders,
)
from evobatch.numerics.seeds import compute_stream_key
from evobatch.studies.paths import DEFAULT_MUTATION_RATE, DEFAULT_REPLICATES, MAX_GENERATIONS, Settings
from evobatch.studies.paths.genotype_axis import GenotypeAxis
from evobatch.studies.paths.inputs import LandscapeInputs
from evobatch.study_interface import Block, Task, TaskFailure, TaskResults

MAX_MUTATIONS_PER_GENERATION = 100_000
# By default a run lasts this many generations, or until each locus has mutated this many times if later.
DEFAULT_DURATION = 10_000
TARGET_TASK_SECONDS = 0.5
# Above this fraction of runs with an order that no other run took, the orders are undersampled.
MAX_UNREPEATED_PROBABILITY = 0.05


class PopulationSimulation:
    """The simulated populations of one landscape.

    `settings` configure them, `inputs` holds the landscape, and `table_digest` identifies it in task keys.
    Construction raises `InputError` if there would be too many mutations in a generation.
    """

    def __init__(self, settings: Settings, inputs: LandscapeInputs, table_digest: str) -> None:
        self._settings, self._inputs, self._table_digest = settings, inputs, table_digest
        size, rate = settings.population.size, settings.mutation.rate or DEFAULT_MUTATION_RATE
        self._mutation_supply = size * rate * len(inputs.genotypes.loci)
        if self._mutation_supply > MAX_MUTATIONS_PER_GENERATION:
            raise InputError(
                f"mutation.rate={rate:g} and population.size={size} give {self._mutation_supply:,.0f} new "
                f"mutations a generation; the limit is {MAX_MUTATIONS_PER_GENERATION:,}."
            )
        default_generations = min(round(DEFAULT_DURATION / min(size * rate, 1)), MAX_GENERATIONS)
        self.model = PopulationModel(
            size, rate, settings.reversions, settings.generations or default_generations
        )
        self.replicate_count = settings.replicates or DEFAULT_REPLICATES

    def describe(self) -> str:
        """Return a one-line description of the populations, for the plan."""
        model = self.model
        return (
            f"{self.replicate_count:,} Wright-Fisher populations of {model.population_size:,} haploids, with "
            f"mutation.rate={model.mutation_rate:g} and {'' if model.has_reversions else 'no '}back "
            f"mutation, for up to {model.max_generations:,} generations"
        )

    def estimate_replicate_seconds(self) -> float:
        """Return the approximate CPU seconds of one replicate, which depend much on the landscape."""
        model, inputs = self.model, self._inputs
        generations = min(model.max_generations, 1000 / min(model.population_size * model.mutation_rate, 1))
        # Populations with other mutations often stop on another peak, and then run to the end.
        if has_other_mutations(inputs.problem, inputs.genotypes.allele_counts):
            generations += model.max_generations / 2
        return 1e-4 + 2e-7 * self._mutation_supply * generations

    def build_tasks(self) -> list[Task]:
        """Return a task for each chunk of replicates."""
        seconds = self.estimate_replicate_seconds()
        return [
            Task(
                key,
                simulate_replicates,
                partial(self._build_task_arguments, chunk),
                seconds * len(chunk),
                "populations",
            )
            for key, chunk in self._split_replicates().items()
        ]

    def collect_statistics(self, results: TaskResults, axis: GenotypeAxis) -> tuple[StatisticsByName, Block]:
        """Return the statistics of the orders and of the end points, from the tasks that have `results`.

        An order is a sequence in which the target's mutations arise. The first dict holds `orders` and their
        probabilities, with genotypes as bit masks; it is empty unless the target has 1 to `MAX_LOCI`
        mutations. The second has `replicate`, `end_genotype`, `end_generation` and any `arrival_generation`,
        each of shape (replicates,), `end_probability` by genotype, and the scalar `target_probability`. Its
        genotypes are indices along `axis`. Both are empty if every task failed.
        """
        chunks = [results[key] for key in self._split_replicates()]
        if not (chunks := [chunk for chunk in chunks if not isinstance(chunk, TaskFailure)]):
            return {}, {}
        block = {name: np.concatenate([chunk[name] for chunk in chunks]) for name in chunks[0]}
        block["end_genotype"] = axis.to_axis_indices(block["end_genotype"])
        block["end_probability"] = np.bincount(block["end_genotype"], minlength=axis.size) / len(
            block["replicate"]
        )
        block["target_probability"] = block.pop("has_reached_target").mean()
        if not (direct := self._inputs.problem.direct_landscape):
            return {}, block
        return tabulate_simulated_orders(
            block.pop("order_rank"),
            block["arrival_generation"],
            direct.locus_count,
            self._settings.best_orders,
        ), block

    def iter_findings(self, results: xr.Dataset, ends: pd.DataFrame) -> Iterator[str]:
        """Yield sentences on the populations' arrival times and end points, from the stored `results`.

        `ends` has a row per final genotype, commonest first, with `genotype` (its name), `probability` and
        `is_target`. Its index is the row among the measured genotypes.
        """
        model, run_count = self.model, results.sizes["replicate"]
        genotypes, target_probability = self._inputs.genotypes, float(results["target_probability"])
        is_restricted = has_other_mutations(self._inputs.problem, genotypes.allele_counts)
        if "arrival_generation" in results:
            generations = results["arrival_generation"].dropna("replicate").values
            times = (
                " They took a median of {1:,.0f} generations, and the middle 90% took {0:,.0f} to {2:,.0f}."
            )
            yield (
                f"Of {run_count:,} populations of {model.population_size:,} haploids with "
                f"mutation.rate={model.mutation_rate:g}{" and only the target's mutations" * is_restricted}, "
                f"{len(generations):,} reached the target within {model.max_generations:,} generations."
                + (times.format(*np.quantile(generations, [0.05, 0.5, 0.95])) if len(generations) else "")
            )
        if is_restricted:
            yield (
                f"With every measured mutation available, {target_probability:.1%} of populations reached "
                "the target."
            )
        if len(others := ends[~ends["is_target"]]):
            name = genotypes.format_short_name(
                others["genotype"].iloc[0], genotypes.first_alleles[others.index[0]]
            )
            probability = others["probability"].iloc[0]
            yield f"Apart from the target, populations ended most often on {name}: {probability:.1%} of them."

    def iter_warnings(self, results: xr.Dataset, ends: pd.DataFrame) -> Iterator[str]:
        """Yield warnings if the stored `results` needed more replicates or more generations.

        `ends` has a row per genotype on which a population ended, with its `probability` and the Booleans
        `is_target` and `is_local_maximum`.
        """
        has_several_orders = np.count_nonzero(self._inputs.problem.target_codes) > 1
        if has_several_orders and results.get("unrepeated_order_probability", 0) > MAX_UNREPEATED_PROBABILITY:
            yield (
                "Of the populations that took one of the orders, "
                f"{float(results['unrepeated_order_probability']):.0%} took an order that no other "
                "population took. The effective number of paths is therefore underestimated; raise "
                "replicates."
            )
        if probability := ends["probability"][~ends["is_target"] & ~ends["is_local_maximum"]].sum():
            yield (
                f"{probability:.1%} of populations ended on a genotype with a fitter neighbour. To let them "
                f"keep adapting, raise generations from {self.model.max_generations}"
                + ("." if self.model.has_reversions else ", or allow back mutation with reversions=true.")
            )

    def _split_replicates(self) -> dict[str, range]:
        """Return the replicate numbers of each task, by its key."""
        # Each task builds the neighbour graph again, so a large landscape needs long tasks.
        task_seconds = max(TARGET_TASK_SECONDS, 2e-5 * len(self._inputs.problem.allele_codes))
        size, replicates = (
            math.ceil(task_seconds / self.estimate_replicate_seconds()),
            range(self.replicate_count),
        )
        return {
            f"populations-{start}-{self._table_digest}": replicates[start : start + size]
            for start in replicates[::size]
        }

    def _build_task_arguments(self, replicates: range) -> tuple[Any, ...]:
        """Return a task's arguments: the problem, allele counts, model, random key and `replicates`."""
        key = compute_stream_key(
            self._settings.seed, "populations", self.model.population_size, self.model.mutation_rate
        )
        return self._inputs.problem, self._inputs.genotypes.allele_counts, self.model, key, replicates


def tabulate_end_points(results: xr.Dataset, axis: GenotypeAxis) -> pd.DataFrame:
    """Return end_points.csv: each genotype on which a population in `results` ended, commonest first.

    The columns are `genotype` (its name), `probability`, `probability_error`, `fitness`, `is_target` and
    `is_local_maximum`. The index holds each genotype's row among the measured genotypes, which `axis` maps to
    the `genotype` dimension of `results`.
    """
    probabilities = results["end_probability"].values[axis.measured_indices]
    rows = np.flatnonzero(probabilities)
    indices, probabilities = axis.measured_indices[rows], probabilities[rows]
    columns = {
        "genotype": axis.names[indices],
        "probability": probabilities,
        "probability_error": np.sqrt(probabilities * (1 - probabilities) / results.sizes["replicate"]),
        "fitness": results["fitness"].values[indices],
        "is_target": indices == int(results["target_genotype"]),
        "is_local_maximum": results["is_local_maximum"].values[indices] == 1,
    }
    return pd.DataFrame(columns, index=rows).sort_values("probability", ascending=False, kind="stable")
