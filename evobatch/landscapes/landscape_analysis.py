"""Analysis of a measured landscape: its direct paths, its full neighbour graph, and resamples of both."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from evobatch.landscapes import adaptive_walks
from evobatch.landscapes.direct_paths import DiploidPathModel, HaploidPathModel, analyse_direct_paths
from evobatch.landscapes.epistasis import build_additive_design, measure_epistasis
from evobatch.landscapes.genotypes import AlleleCodes
from evobatch.landscapes.landscape import FitnessMeasurements, HypercubeLandscape
from evobatch.landscapes.neighbour_graph import build_neighbour_graph
from evobatch.landscapes.peaks import find_strict_peaks
from evobatch.numerics.arrays import Float64Array, IntArray
from evobatch.numerics.process_pool import run_parallel

# This many of the highest peaks, and of plateau genotypes, get an accessible basin and intervals.
MAX_DETAILED_PEAKS = 256
MIN_PARALLEL_GENOTYPES = 100_000
MAXIMUM_KINDS = ("peak", "local_maximum")
StatisticsByName = dict[str, Any]


@dataclass(frozen=True, eq=False)
class LandscapeProblem:
    """The inputs of the analysis of one landscape.

    Its genotypes are the measured haploids or homozygotes, of which the ancestor is first.
    """

    model: HaploidPathModel | DiploidPathModel
    fitness_values: FitnessMeasurements  # by entry of the table
    entry_indices: IntArray  # by genotype: its index in `fitness_values`
    allele_codes: AlleleCodes  # shape (genotypes, loci)
    target_codes: AlleleCodes
    # The genotypes between the ancestor and the target; None unless they are 1 to MAX_LOCI mutations apart.
    direct_landscape: HypercubeLandscape | None
    direct_entry_indices: IntArray  # by entry of `direct_landscape`: its index in `fitness_values`
    is_simulated: bool = False  # if so, simulated populations replace the model's orders and walks

    def estimate_resample_seconds(self) -> float:
        """Return the approximate CPU seconds to analyse one resample."""
        degree = float(self.allele_codes.max(axis=0).sum())
        graph_seconds = 1e-3 + 2e-8 * len(self.allele_codes) * min(degree, 200) * (2 + min(degree, 200) / 50)
        return graph_seconds + (
            self.model.estimate_seconds(self.direct_landscape.locus_count) if self.direct_landscape else 0.0
        )


class _GraphAnalyser:
    """Computes statistics over the full neighbour graph, which the data and all its resamples share.

    `problem` supplies the landscape's genotypes, target and model.
    """

    def __init__(self, problem: LandscapeProblem) -> None:
        """Build the neighbour graph, the additive design and the distances to the target for `problem`."""
        self.problem, self.neighbour_graph = problem, build_neighbour_graph(problem.allele_codes)
        self.design_matrix = build_additive_design(problem.allele_codes)
        self.target_distance = (problem.allele_codes != problem.target_codes).sum(axis=1)

    def compute_statistics(self, values: Float64Array, *, include_details: bool) -> StatisticsByName:
        """Return the peak, walk and epistasis statistics by name, for the fitness `values`, shape (entries,).

        `values` is on the scale of the table. The result has the masks `is_local_maximum`, `is_peak` and
        `is_plateau`, shape (genotypes,), the scalars `square_count`, `gamma`, `roughness_to_slope` and the
        fraction of each of `EPISTASIS_TYPES` and, for haploids, the probabilities that a walk ends at each
        genotype and reaches the target. `include_details` adds the basins, the shortest path length and the
        most probable indirect paths.
        """
        problem, graph, model = self.problem, self.neighbour_graph, self.problem.model
        scores = model.compute_scores(problem.fitness_values, values)[problem.entry_indices]
        ascending_order = np.argsort(scores)
        basin = adaptive_walks.find_steepest_ascent_peaks(graph, scores, ascending_order)
        is_local_maximum = basin == np.arange(len(basin))
        is_peak = find_strict_peaks(graph, scores, is_local_maximum)
        is_plateau = is_local_maximum & ~is_peak

        def analyse_walks() -> StatisticsByName:
            """Return the end probabilities and the paths to the target; {} if diploid or simulated.

            `end_probability` is for walks from the ancestor, and `end_probability_anywhere` for walks from a
            random viable genotype; both have shape (genotypes,). The others are `indirect_paths`,
            `target_probability`, `indirect_probability` and any `fewest_steps` and `detour_*`.
            """
            if not isinstance(model, HaploidPathModel) or problem.is_simulated:
                return {}
            visits = adaptive_walks.compute_visit_probabilities(
                graph, scores, ascending_order, model.fixation_rule
            )
            end_probabilities = dict(
                zip(("end_probability", "end_probability_anywhere"), visits.T * is_local_maximum, strict=True)
            )
            return end_probabilities | self._analyse_target_paths(
                model, scores, ascending_order[visits[ascending_order, 0] > 0], include_details
            )

        def analyse_basins() -> StatisticsByName:
            """Return the highest peaks, their basins and the neighbour counts, by name.

            `highest_peaks` holds genotype indices. `basin` (the end of steepest ascent, or -1),
            `basin_size`, `measured_neighbours` and `accessible_basin_size` (NaN outside `highest_peaks`)
            have shape (genotypes,).
            """
            groups = map(np.flatnonzero, (is_peak, is_plateau))
            peaks = np.concatenate(
                [group[np.argsort(-scores[group], kind="stable")[:MAX_DETAILED_PEAKS]] for group in groups]
            )
            accessible_sizes = np.full(len(scores), np.nan)
            accessible_sizes[peaks] = adaptive_walks.compute_accessible_basin_sizes(
                graph, scores, ascending_order, peaks
            )
            return {
                "highest_peaks": peaks,
                "basin": basin,
                "basin_size": np.bincount(basin[basin >= 0], minlength=len(basin)),
                "accessible_basin_size": accessible_sizes,
                "measured_neighbours": adaptive_walks.count_neighbours(graph),
            }

        jobs: list[Callable[[], StatisticsByName]] = [
            analyse_walks,
            partial(measure_epistasis, graph, self.design_matrix, values[problem.entry_indices]),
            *[analyse_basins] * include_details,
        ]
        should_use_threads = include_details and len(scores) >= MIN_PARALLEL_GENOTYPES
        job_results = run_parallel(jobs, use_threads=True) if should_use_threads else [job() for job in jobs]
        masks = {"is_local_maximum": is_local_maximum, "is_peak": is_peak, "is_plateau": is_plateau}
        return masks | {name: value for job_result in job_results for name, value in job_result.items()}

    def _analyse_target_paths(
        self, model: HaploidPathModel, scores: Float64Array, reachable: IntArray, include_details: bool
    ) -> StatisticsByName:
        """Return the statistics of the paths to the target through the `reachable` genotypes, by name.

        `model` gives the fixation rule and the number of paths to list. `scores` has shape (genotypes,), and
        `reachable` holds the indices of the genotypes that a walk from the ancestor can visit, by increasing
        score. A path is indirect if one of its steps does not approach the target. The result has the scalars
        `indirect_paths` (their number), `target_probability` (of arrival by any path) and
        `indirect_probability`. `include_details` adds `fewest_steps` (NaN if there is no path) and the most
        probable indirect paths, if any: `detour_genotype`, a row of genotype indices each, padded with -1,
        and `detour_probability`.
        """
        statistics = adaptive_walks.compute_path_statistics(
            self.neighbour_graph, scores, reachable, model.fixation_rule, self.target_distance
        )
        arrays = {
            "indirect_paths": statistics.path_count[0, 1],
            "target_probability": statistics.arrival_probability[0].sum(),
            "indirect_probability": statistics.arrival_probability[0, 1],
        }
        if not include_details:
            return arrays
        arrays["fewest_steps"] = statistics.min_step_count[0] if statistics.path_count[0].any() else np.nan
        indirect_paths = adaptive_walks.find_top_indirect_paths(
            self.neighbour_graph,
            scores,
            model.fixation_rule,
            self.target_distance,
            statistics,
            model.max_listed_orders,
        )
        if indirect_paths:
            path_genotypes = np.full(
                (len(indirect_paths), 1 + max(len(path) for path, _ in indirect_paths)), -1
            )
            for row, (path, _) in zip(path_genotypes, indirect_paths, strict=True):
                row[: len(path) + 1] = (0, *path)
            arrays |= {
                "detour_genotype": path_genotypes,
                "detour_probability": np.array([probability for _, probability in indirect_paths]),
            }
        return arrays


def analyse_landscape(problem: LandscapeProblem) -> tuple[StatisticsByName, StatisticsByName]:
    """Analyse the landscape in `problem` at its mean measured fitness.

    Returns
    -------
    direct_statistics : dict
        By name: `orders`, `order_probability`, `accessible_paths`, `effective_paths`, `path_divergence`,
        `visit_probability`, `accessible_steps`, `step_probability` and `edge_{source,target,probability}`; {}
        if there is no `direct_landscape` or the problem is simulated.
    graph_statistics : dict
        By measured genotype: the masks `is_local_maximum`, `is_peak` and `is_plateau`, `basin`, `basin_size`,
        `accessible_basin_size` and `measured_neighbours`. Also `highest_peaks` (genotype indices), and the
        scalars `square_count`, `gamma`, `roughness_to_slope` and the fraction of each of `EPISTASIS_TYPES`.
        Haploid walks add `end_probability`, `end_probability_anywhere`, `indirect_paths`,
        `target_probability`, `indirect_probability`, `fewest_steps` and any `detour_genotype` and
        `detour_probability`.
    """
    direct_statistics = (
        analyse_direct_paths(problem.model, problem.direct_landscape)
        if problem.direct_landscape and not problem.is_simulated
        else {}
    )
    return direct_statistics, _GraphAnalyser(problem).compute_statistics(
        problem.fitness_values.compute_means(), include_details=True
    )


def compute_resampled_statistics(
    problem: LandscapeProblem, orders: IntArray, peaks: IntArray, random_key: int, resample_indices: range
) -> StatisticsByName:
    """Repeat the analysis on resampled fitness values.

    Parameters
    ----------
    problem : LandscapeProblem
        The landscape, with replicates or standard errors.
    orders : ndarray, shape (orders, loci)
        The orders whose probabilities are computed, as locus indices.
    peaks : ndarray of int
        The genotype indices whose end probabilities are kept.
    random_key : int
        Seeds each resample, together with its index.
    resample_indices : range
        The resamples to compute.

    Returns
    -------
    dict
        Each statistic, stacked along a leading resample axis; and `totals`, which holds for each of
        "peak" and "local_maximum" the number of resamples in which each genotype was one, shape (genotypes,).
        The statistics are the counts of those maxima, the epistasis measures and, where they apply, the
        walk probabilities and `accessible_paths`, `effective_paths` and `order_probability`.
    """
    analyser, samples = _GraphAnalyser(problem), []
    totals = {kind: np.zeros(len(problem.allele_codes), np.int32) for kind in MAXIMUM_KINDS}
    for resample_index in resample_indices:
        values = problem.fitness_values.resample(np.random.default_rng([random_key, resample_index]))
        sample = analyser.compute_statistics(values, include_details=False)
        if problem.direct_landscape and not problem.is_simulated:
            sample |= problem.model.compute_order_statistics(
                problem.direct_landscape, values[problem.direct_entry_indices], orders
            )
        del sample["is_plateau"]
        for kind, total in totals.items():
            total += (mask := sample.pop(f"is_{kind}"))
            sample[f"{kind}_count"] = mask.sum()
        sample |= {name: sample[name][peaks] for name in sample if name.startswith("end_probability")}
        samples.append(sample)
    stacked = {name: np.array([sample[name] for sample in samples]) for name in samples[0]}
    return stacked | {"totals": totals}
