"""Direct paths from the ancestor to the target: the orders of the mutations that separate them."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from evobatch.errors import InputError
from evobatch.fgm.orders import sswm
from evobatch.fgm.orders.limits import MAX_MUTATIONS
from evobatch.fgm.orders.probabilities import (
    compute_diploid_order_probabilities,
    compute_effective_paths,
    enumerate_orders,
)
from evobatch.landscapes import hypercube
from evobatch.landscapes.landscape import FitnessMeasurements, HypercubeLandscape

# Up to this many loci every haploid order is listed; above it, only the most probable orders.
MAX_LISTED_LOCI = 7
# The edge count of the 10-locus hypercube. A larger graph keeps its most probable edges.
MAX_EDGES = 5120
INTERVAL_QUANTILES = (0.025, 0.975)
# Replaces log(0) as the log fitness of a lethal genotype, relative to the fittest genotype.
LETHAL_LOG_FITNESS = -200.0
# Step budget for an exact count of undecided orders; enough for any unmeasured genotypes at 14 loci.
MAX_UNDECIDED_STEPS = 100_000_000


@dataclass(frozen=True)
class HaploidPathModel:
    """A haploid population under strong selection and weak mutation (SSWM): one mutation fixes at a time.

    The fields are the settings `fixation`, `population.size`, `reversions` and `best_orders`.
    """

    fixation: str
    population_size: int
    has_reversions: bool
    max_listed_orders: int
    methods = ("sswm",)

    @property
    def fixation_rule(self) -> sswm.FixationRule:
        """The fixation rule, in the form that the kernels take."""
        return sswm.make_fixation_rule(
            self.fixation, population_size=self.population_size, reversions=self.has_reversions
        )

    def describe(self) -> str:
        """Return a one-line description of the model, for the plan."""
        return f"Haploid, with the fixation rule {self.fixation}"

    def estimate_seconds(self, locus_count: int) -> float:
        """Return the approximate CPU seconds to analyse the orders of `locus_count` mutations."""
        return 3e-4 + 2e-8 * locus_count * 2**locus_count

    def compute_scores(
        self, measurements: FitnessMeasurements, values: NDArray[np.float64]
    ) -> NDArray[np.float64]:
        """Convert `values`, on the scale of `measurements`, to the scores that determine step weights.

        The result has the same shape: `values` itself under a rank-based rule, and otherwise log fitness.
        """
        return values if self.fixation in sswm.RANK_BASED_RULES else measurements.to_log_fitness(values)

    def compute_allele_scores(
        self, landscape: HypercubeLandscape, values: NDArray[np.float64]
    ) -> NDArray[np.float64]:
        """Return the scores of `values`, one per entry of `landscape`, by bit mask: shape (2**loci,).

        `values` holds fitness on the scale of `landscape`, shape (entries,). An entry is a measured genotype,
        and the bit mask is that of its mutations. A score is log fitness, or the value itself under a
        rank-based fixation rule. A genotype with no entry gets -inf.
        """
        return landscape.index_by_allele(self.compute_scores(landscape, values))

    def compute_order_statistics(
        self, landscape: HypercubeLandscape, values: NDArray[np.float64], orders: NDArray[np.int64]
    ) -> dict[str, Any]:
        """Compute the order statistics for one set of fitness values, such as a resample.

        Parameters
        ----------
        landscape : HypercubeLandscape
            The genotypes between the ancestor and the target.
        values : ndarray, shape (entries,)
            Fitness of each entry, on the scale of `landscape`.
        orders : ndarray, shape (orders, loci)
            The orders to evaluate, as locus indices.

        Returns
        -------
        dict
            `accessible_paths`, the number of orders with a positive probability, and `effective_paths`,
            1 / Σp², both of shape (1,); and `order_probability`, shape (1, orders), given arrival at the
            target. If missing genotypes are unknown, `undecided_paths` counts the orders that depend on them,
            and `undecided_paths_exact` is False if that is an upper bound.
        """
        scores = self.compute_allele_scores(landscape, values)
        order_statistics = self._summarise_orders(
            scores, hypercube.compute_direct_path_statistics(scores, self.fixation_rule), orders
        )
        return order_statistics | self._count_undecided_orders(landscape, values)

    def analyse(self, landscape: HypercubeLandscape) -> dict[str, Any]:
        """Analyse the mutation orders at the mean fitness of `landscape`.

        Returns
        -------
        dict
            `orders` holds locus indices, shape (orders, loci), and `edge_source` and `edge_target` hold bit
            masks, shape (edges,). These have a leading axis of length 1, for the method "sswm":
            `accessible_paths`, `effective_paths`, `order_probability`, `edge_probability`, `step_probability`
            (by locus and step), and, by genotype, `visit_probability` and `accessible_steps` (a bit mask of
            loci). The scalar `arrival_probability` is that of reaching the target. If missing genotypes are
            unknown, `undecided_paths` counts the orders that depend on them, and `undecided_paths_exact` is
            False if that is an upper bound.
        """
        scores, rule = self.compute_allele_scores(landscape, landscape.compute_means()), self.fixation_rule
        statistics = hypercube.compute_direct_path_statistics(scores, rule)
        if landscape.locus_count <= MAX_LISTED_LOCI:
            orders = enumerate_orders(landscape.locus_count)
        else:
            top_orders = hypercube.find_top_orders(scores, rule, statistics, self.max_listed_orders)
            orders = np.array(top_orders, np.int64).reshape(-1, landscape.locus_count)
        flow = hypercube.compute_probability_flow(scores, rule, statistics.arrival_probability)
        sources = np.argsort(-flow.visit_probability, kind="stable")[
            : min(MAX_EDGES, np.count_nonzero(flow.visit_probability))
        ]
        mutants = sources[:, None] | 1 << np.arange(landscape.locus_count)
        edge_probability = (
            hypercube.tabulate_step_probabilities(scores, rule, sources)
            * statistics.arrival_probability[mutants]
        )
        edge_probability *= (mutants != sources[:, None]) * (
            flow.visit_probability[sources] / statistics.arrival_probability[sources]
        )[:, None]
        return {
            **self._summarise_orders(scores, statistics, orders),
            **_select_top_edges(sources, edge_probability[None]),
            "orders": orders,
            "visit_probability": flow.visit_probability[None],
            "accessible_steps": flow.accessible_step_masks[None],
            "step_probability": flow.step_probability[None],
            "arrival_probability": statistics.arrival_probability[0],
            **self._count_undecided_orders(landscape, landscape.compute_means()),
        }

    def _count_undecided_orders(
        self, landscape: HypercubeLandscape, values: NDArray[np.float64]
    ) -> dict[str, Any]:
        """Count the orders whose accessibility depends on the unmeasured genotypes of `landscape`.

        An order of mutations is accessible if fitness rises at every step. `values` is the fitness of each
        measured genotype, shape (entries,). Returns the count as `undecided_paths`, and
        `undecided_paths_exact`, which is False if it is an upper bound; or {} if missing genotypes are
        lethal.
        """
        if not landscape.is_missing_unknown:
            return {}
        (possible_count, is_exact), (certain_count, _) = (
            hypercube.count_increasing_orders(
                landscape.index_by_allele(self.compute_scores(landscape, values), fill_value),
                MAX_UNDECIDED_STEPS,
            )
            for fill_value in (np.nan, -np.inf)
        )
        return {"undecided_paths": possible_count - certain_count, "undecided_paths_exact": is_exact}

    def _summarise_orders(
        self,
        scores: NDArray[np.float64],
        statistics: hypercube.DirectPathStatistics,
        orders: NDArray[np.int64],
    ) -> dict[str, Any]:
        """Return `accessible_paths` and `effective_paths`, shape (1,), and `order_probability`, by name.

        `scores`, shape (2**loci,), is indexed by bit mask, and `statistics` has the counts and probabilities
        of the direct paths from each genotype under them. `orders` holds locus indices, shape (orders, loci),
        and `order_probability` has shape (1, orders). `accessible_paths` counts the mutation orders with a
        positive probability p, and `effective_paths` is 1 / Σp². Each p is conditioned on arrival at the
        target.
        """
        arrival_probability = float(statistics.arrival_probability[0])
        return {
            "accessible_paths": statistics.path_count[:1].copy(),
            "effective_paths": np.array(
                [1 / statistics.squared_probability_sum[0] if arrival_probability else 0.0]
            ),
            "order_probability": hypercube.compute_order_probabilities(
                orders, scores, self.fixation_rule, arrival_probability
            )[None],
        }


@dataclass(frozen=True)
class DiploidPathModel:
    """A diploid population of `population_size` individuals, analysed by the `methods` "fa" and "pa".

    `dominance` interpolates the fitness of unmeasured heterozygotes.
    """

    methods: tuple[str, ...]
    population_size: int
    dominance: float

    def check_locus_count(self, locus_count: int) -> None:
        """Raise `InputError` if `locus_count` exceeds the mutation limit of any of the methods."""
        if any(locus_count > MAX_MUTATIONS[method] for method in self.methods):
            raise InputError(
                f"has {locus_count} mutations on the way to the target. A diploid landscape may have "
                f"{MAX_MUTATIONS['pa']}, or {MAX_MUTATIONS['fa']} with inference=fa."
            )

    def describe(self) -> str:
        """Return a one-line description of the model, for the plan."""
        return f"Diploid, with {self.population_size:,} individuals, by {' and '.join(self.methods).upper()}"

    def estimate_seconds(self, locus_count: int) -> float:
        """Return the approximate CPU seconds to analyse the orders of `locus_count` mutations."""
        return 1e-5 * 4**locus_count

    def compute_scores(
        self, measurements: FitnessMeasurements, values: NDArray[np.float64]
    ) -> NDArray[np.float64]:
        """Convert `values`, on the scale of `measurements`, to log fitness of the same shape."""
        return measurements.to_log_fitness(values)

    def compute_order_statistics(
        self, landscape: HypercubeLandscape, values: NDArray[np.float64], orders: NDArray[np.int64]
    ) -> dict[str, Any]:
        """Compute the order statistics of `landscape` for the fitness `values`, shape (entries,).

        `values` is on the scale of `landscape`, by measured genotype. Returns a dict of `order_probability`,
        shape (methods, loci!), for the mutation orders in lexicographic sequence; and, with shape (methods,),
        `accessible_paths`, the number with a positive probability, and `effective_paths`, 1 / Σp². `orders`
        is ignored, because every order is evaluated.
        """
        fitness = landscape.build_diploid_fitness(values, self.dominance)
        with np.errstate(divide="ignore", invalid="ignore"):
            log_fitness = np.fmax(np.log(fitness / fitness.max()), LETHAL_LOG_FITNESS)
        probabilities = np.array(
            [
                compute_diploid_order_probabilities(
                    log_fitness, method=method, population_size=self.population_size
                )
                for method in self.methods
            ]
        )
        return {
            "accessible_paths": np.count_nonzero(probabilities, axis=1),
            "effective_paths": compute_effective_paths(probabilities),
            "order_probability": probabilities,
        }

    def analyse(self, landscape: HypercubeLandscape) -> dict[str, Any]:
        """Return the direct-path arrays for the mean fitness of `landscape`, by name.

        `orders` holds locus indices, shape (orders, loci), and `edge_source` and `edge_target` hold bit
        masks, shape (edges,). The others have a leading method axis: `accessible_paths`, `effective_paths`,
        `order_probability`, `edge_probability`, `step_probability` (by locus and step), and, by genotype,
        `visit_probability` and `accessible_steps` (a bit mask of loci).
        """
        orders = enumerate_orders(landscape.locus_count)
        order_statistics = self.compute_order_statistics(landscape, landscape.compute_means(), orders)
        flow = tabulate_order_flow(orders, order_statistics["order_probability"])
        return {**order_statistics, **flow, "orders": orders}


def tabulate_order_flow(orders: NDArray[np.int64], probabilities: NDArray[np.float64]) -> dict[str, Any]:
    """Sum the probabilities of orders over the genotypes and steps that they share.

    Parameters
    ----------
    orders : ndarray, shape (orders, loci)
        Distinct orders of mutations: the index of the locus that mutates at each step.
    probabilities : ndarray, shape (methods, orders)
        Their probabilities under each method of inference.

    Returns
    -------
    dict
        `edge_source` and `edge_target`, shape (edges,), hold the genotypes before and after each of the most
        probable steps, as bit masks of mutations; `edge_probability` has shape (methods, edges).
        `step_probability` has shape (methods, loci, steps). `visit_probability` and `accessible_steps`, a bit
        mask of the loci that can mutate next, have shape (methods, 2**loci), by genotype.
    """
    method_count, locus_count = len(probabilities), orders.shape[1]
    sources, rows = np.unique(hypercube.compute_background_genotypes(orders), return_inverse=True)
    edge_probability = np.zeros((method_count, len(sources), locus_count))
    step_probability = np.zeros((method_count, locus_count, locus_count))
    for method_index, method_probabilities in enumerate(probabilities[:, :, None]):
        np.add.at(edge_probability[method_index], (rows, orders), method_probabilities)
        np.add.at(step_probability[method_index], (orders, np.arange(locus_count)), method_probabilities)
    visit_probability, step_masks = (
        np.zeros((method_count, 1 << locus_count), dtype) for dtype in (float, int)
    )
    visit_probability[:, sources] = edge_probability.sum(axis=2)
    visit_probability[:, -1] = visit_probability[:, 0]
    step_masks[:, sources] = (edge_probability > 0) @ (1 << np.arange(locus_count))
    return {
        **_select_top_edges(sources, edge_probability),
        "visit_probability": visit_probability,
        "accessible_steps": step_masks,
        "step_probability": step_probability,
    }


def analyse_direct_paths(
    model: HaploidPathModel | DiploidPathModel, landscape: HypercubeLandscape
) -> dict[str, Any]:
    """Analyse the mutation orders of `landscape` under `model`, at the mean measured fitness.

    Returns
    -------
    dict
        `orders` holds the listed orders as locus indices, shape (orders, loci), and `edge_source` and
        `edge_target` hold genotypes as bit masks, shape (edges,). `accessible_paths`, `effective_paths` and
        `path_divergence` have shape (methods,), `order_probability` (methods, orders), `edge_probability`
        (methods, edges), and `step_probability` (methods, loci, steps). `visit_probability` and
        `accessible_steps`, a bit mask of loci, have shape (methods, 2**loci). A haploid model adds the
        scalars `arrival_probability` and, if missing genotypes are unknown, `undecided_paths` and
        `undecided_paths_exact`.
    """
    arrays = model.analyse(landscape)
    return arrays | {"path_divergence": compute_step_divergence(arrays["step_probability"])}


def compute_step_divergence(step_probability: NDArray[np.float64]) -> NDArray[np.float64]:
    """Return the expected number of steps at which two independent mutation orders differ.

    `step_probability`, shape (methods, loci, steps), is the probability that each locus mutates at each step,
    under each method of inference. The result has shape (methods,).
    """
    other_probability = step_probability.sum(axis=1)[:, None] - step_probability
    return np.asarray((step_probability * other_probability).sum(axis=(1, 2)))


def _select_top_edges(sources: NDArray[np.int64], edge_probability: NDArray[np.float64]) -> dict[str, Any]:
    """Return the `edge_*` arrays of the `MAX_EDGES` most probable steps from the genotypes `sources`.

    `sources` holds bit masks, and `edge_probability`, shape (methods, sources, loci), the probability of the
    step that mutates each locus of each. The results are the bit masks `edge_source` and `edge_target`, shape
    (edges,), and `edge_probability`, shape (methods, edges).
    """
    max_probability = edge_probability.max(axis=0).ravel()
    edge_indices = np.argsort(-max_probability, kind="stable")[
        : min(MAX_EDGES, np.count_nonzero(max_probability))
    ]
    rows, loci = np.divmod(edge_indices, edge_probability.shape[2])
    return {
        "edge_source": sources[rows],
        "edge_target": sources[rows] | 1 << loci,
        "edge_probability": edge_probability[:, rows, loci],
    }
