"""Backward predictability of simulated walks: inferred and simulated probabilities of mutation orders.

A walk's mutations are numbered in the order in which they arose, so the true order has index 0.
"""

import math
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from evobatch.fgm.model import GeometricModel, Matrix, Vector, compute_pair_log_fitness, count_gene_copies
from evobatch.fgm.orders.posterior import compute_posterior
from evobatch.fgm.orders.probabilities import (
    compute_effective_paths,
    compute_order_weights,
    compute_path_divergence,
    normalise_order_weights,
)
from evobatch.fgm.orders.state_graph import build_state_graph
from evobatch.fgm.orders.trajectories import compute_mean_path_distance, count_trajectories, sample_trajectory
from evobatch.fgm.orders.transitions import InvasionCache, InvasionParameters, allocate_invasion_cache
from evobatch.fgm.rng import seed_stream, split_key_words
from evobatch.fgm.simulation.population import PopulationState, allocate_population
from evobatch.fgm.simulation.replicates import ArraysByName
from evobatch.fgm.simulation.walks import WalkCriteria
from evobatch.fgm.simulation.wright_fisher import CAPACITY_EXCEEDED, run_wright_fisher
from evobatch.numerics.arrays import BoolArray
from evobatch.numerics.jit import jit_alloc, jit_no_alloc
from evobatch.numerics.seeds import compute_stream_key


class OrderInferenceOptions(NamedTuple):
    """Which estimators `infer_orders` computes, and with how many runs."""

    methods: tuple[str, ...]  # a subset of "fa", "pa" and "sswm", or "posterior" alone
    invasion_run_count: int  # simulated runs per invasion probability; 0 to calculate it instead
    trial_count: int  # randomised trials of the phenotypic distance
    validation_run_count: int  # forward runs per walk; 0 for no "simulated" estimator
    criteria: WalkCriteria  # the definition of a walk
    validation_model: GeometricModel | None = None  # by default that of the walks


def infer_orders(
    model: GeometricModel, options: OrderInferenceOptions, key: int, walks: ArraysByName
) -> ArraysByName:
    """Estimate the probability of every order of each walk's mutations.

    The k! orders are sorted lexicographically, and the true one has index 0.

    Parameters
    ----------
    model
        The model that gave the walks, under which orders are inferred.
    options
        Methods, run counts, and the model of the validation runs.
    key
        Key of the random streams, from `compute_stream_key`.
    walks
        Output of `simulate_walks`. It supplies `mutation_vector`, of shape (walks, k, dimensions),
        `walk_replicate`, and the `state_*` rows of each walk's equilibrium states.

    Returns
    -------
    dict of ndarray
        Arrays named as in `results.nc`. `estimator` labels the methods, `order_probability` has shape
        (walks, estimators, orders), `randomised_distance` has shape (walks, estimators, trials), and the
        others have shape (walks, estimators): `completion_probability` (NaN for "posterior"),
        `viable_orders`, `effective_paths`, `path_divergence`, `top_order_probability`,
        `true_order_probability`, `true_order_rank` (NaN if that probability is 0) and `phenotypic_distance`
        (NaN for "posterior" and "simulated", or if no other order is possible).
    """
    mutation_vectors, replicates = walks["mutation_vector"], walks["walk_replicate"].tolist()
    walk_count, mutation_count = mutation_vectors.shape[:2]
    methods = (*options.methods, "simulated") if options.validation_run_count else options.methods
    weights = np.zeros((walk_count, len(methods), math.factorial(mutation_count)))
    distances = np.full((walk_count, len(methods), 1 + options.trial_count), np.nan)
    if options.methods == ("posterior",):
        for walk, replicate in enumerate(replicates):
            weights[walk, 0] = compute_posterior(
                model, options.criteria, key, replicate, mutation_vectors[walk]
            )
    elif options.methods:
        force_fixation = np.array([method != "pa" for method in options.methods])
        invasion_key, trial_key = (
            split_key_words(compute_stream_key(key, purpose)) for purpose in ("invasion", "trials")
        )
        for walk, true_path in enumerate(_extract_true_paths(walks)):
            _infer_walk_orders(
                model, mutation_vectors[walk], true_path, force_fixation, options.invasion_run_count or None,
                invasion_key, trial_key if options.trial_count else None, replicates[walk],
                allocate_invasion_cache(1 << mutation_count), weights[walk], distances[walk],
            )  # fmt: skip
    if options.validation_run_count:
        for walk in range(walk_count):
            weights[walk, -1] = (
                simulate_order_counts(
                    options.validation_model or model, options, key, replicates[walk], mutation_vectors[walk]
                )
                / options.validation_run_count
            )

    probabilities = normalise_order_weights(weights)
    true_probability = probabilities[..., 0]
    rank = 1.0 + (probabilities > true_probability[..., None]).sum(axis=-1)
    arrays = {
        "estimator": np.array(methods),
        "order_probability": probabilities,
        "completion_probability": np.where(np.array(methods) == "posterior", np.nan, weights.sum(axis=-1)),
        "viable_orders": (probabilities > 0.0).sum(axis=-1),
        "effective_paths": compute_effective_paths(probabilities),
        "path_divergence": compute_path_divergence(probabilities, mutation_count),
        "top_order_probability": probabilities.max(axis=-1),
        "true_order_probability": true_probability,
        "true_order_rank": np.where(true_probability > 0.0, rank, np.nan),
        "phenotypic_distance": distances[..., 0],
    }
    return arrays | ({"randomised_distance": distances[..., 1:]} if options.trial_count else {})


def simulate_order_counts(
    model: GeometricModel, options: OrderInferenceOptions, key: int, replicate: int, mutation_vectors: Matrix
) -> Vector:
    """Simulate validation runs, in which only one walk's mutations can arise.

    Parameters
    ----------
    model
        The model to simulate.
    options
        Supplies `validation_run_count` and `criteria.end_frequency`.
    key, replicate
        Key of the random streams, and the number of the walk's replicate.
    mutation_vectors
        Phenotypic effects of the k mutations, with shape (k, dimensions).

    Returns
    -------
    ndarray of shape (k!,)
        Number of runs that acquired all the mutations in each order, in lexicographic order.
    """
    key_words, capacity_factor = split_key_words(compute_stream_key(key, "validation")), 1
    while True:
        counts = np.zeros(math.factorial(len(mutation_vectors)))
        population = allocate_population(model, capacity_factor)
        if _count_completed_orders(
            model,
            population,
            key_words,
            replicate,
            mutation_vectors,
            options.validation_run_count,
            options.criteria.end_frequency,
            counts,
        ):
            return counts
        capacity_factor *= 2


def _extract_true_paths(walks: ArraysByName) -> list[Matrix]:
    """Return, for each walk in `walks`, the mean phenotypes of its states, of shape (states, dimensions).

    A state is a set of alleles at equilibrium. `walks` has one row per allele of each, sorted by replicate
    and generation, in `state_replicate`, `state_generation`, `state_frequency` (rows,) and `state_phenotype`
    (rows, dimensions). The list is in replicate order, and is empty if there is no row.
    """
    row_replicates = walks["state_replicate"]
    if not len(row_replicates):
        return []
    state_offsets = np.flatnonzero(
        np.diff(row_replicates, prepend=-1) | np.diff(walks["state_generation"], prepend=-1)
    )
    mean_phenotypes = np.add.reduceat(
        walks["state_frequency"][:, None] * walks["state_phenotype"], state_offsets
    )
    return np.split(mean_phenotypes, np.flatnonzero(np.diff(row_replicates[state_offsets])) + 1)


@jit_alloc
def build_allele_landscape(model: GeometricModel, mutation_vectors: Matrix) -> tuple[Matrix, Matrix]:
    """Tabulate all 2^k combinations of the `mutation_vectors`, of shape (k, dimensions), under `model`.

    Returns
    -------
    phenotypes : ndarray of shape (2^k, dimensions)
        Phenotype of each allele, indexed by the bit mask of its mutations.
    log_fitness : ndarray of shape (2^k, 2^k)
        Log fitness of each pair of alleles in generation 0.
    """
    allele_count = 1 << len(mutation_vectors)
    phenotypes, log_fitness = (
        np.zeros((allele_count, model.dimensions)),
        np.empty((allele_count, allele_count)),
    )
    phenotypes[0, 0] = model.initial_distance
    for mutation in range(len(mutation_vectors)):
        for allele in range(1 << mutation):
            for axis in range(model.dimensions):
                phenotypes[allele | 1 << mutation, axis] = (
                    phenotypes[allele, axis] + mutation_vectors[mutation, axis]
                )
    for first in range(allele_count):
        for second in range(first + 1):
            log_fitness[first, second] = log_fitness[second, first] = compute_pair_log_fitness(
                model, phenotypes[first], phenotypes[second], phenotypes[first & second], 0
            )
    return phenotypes, log_fitness


@jit_alloc
def _infer_walk_orders(
    model: GeometricModel,
    mutation_vectors: Matrix,
    true_path: Matrix,
    force_fixation: BoolArray,
    invasion_run_count: int | None,
    invasion_key: NDArray[np.uint64],
    trial_key: NDArray[np.uint64] | None,
    replicate: int,
    invasion_cache: InvasionCache,
    weights: Matrix,
    distances: Matrix,
) -> None:
    """Fill one walk's order `weights` (methods, k!) and phenotypic `distances` (methods, 1 + trials).

    Under `model`, the walk has the k `mutation_vectors`, of shape (k, dimensions), and its states have the
    mean phenotypes `true_path`, of shape (states, dimensions). `force_fixation`, of shape (methods,), is True
    where every successful invader fixes. `invasion_run_count` is the number of simulated runs per invasion
    probability, or None to calculate it. The methods share `invasion_cache`, from `allocate_invasion_cache`.

    `invasion_key` and `trial_key`, from `split_key_words`, and the walk's `replicate` number seed the
    invasion runs and the trials. The trials are skipped if `trial_key` is None.

    `weights` receives unconditioned probabilities, in lexicographic order. Column 0 of `distances` is
    measured from `true_path`, and each other column from a random trajectory. The row of a method with no
    trajectory is left unchanged.
    """
    phenotypes, log_fitness = build_allele_landscape(model, mutation_vectors)
    parameters = InvasionParameters(
        log_fitness, count_gene_copies(model), model.ploidy == 1, invasion_run_count, invasion_key, replicate
    )
    true_order = np.empty(len(mutation_vectors), np.int64)
    for step in range(len(mutation_vectors)):
        true_order[step] = step
    for method in range(len(force_fixation)):
        graph = build_state_graph(parameters, invasion_cache, force_fixation[method])
        order_weights = compute_order_weights(graph)
        for order in range(len(order_weights)):
            weights[method, order] = order_weights[order]
        trajectories = count_trajectories(graph, phenotypes)
        if not trajectories.counts[0]:
            continue
        distances[method, 0] = compute_mean_path_distance(graph, trajectories, true_path, true_order)
        if trial_key is not None:  # numba prunes this branch when trial_key is None
            rng = np.empty(4, np.uint64)
            seed_stream(rng, trial_key, replicate, int(force_fixation[method]))
            for trial in range(1, distances.shape[1]):
                path, random_order = sample_trajectory(graph, trajectories, rng)
                distances[method, trial] = compute_mean_path_distance(graph, trajectories, path, random_order)


@jit_no_alloc
def _count_completed_orders(
    model: GeometricModel,
    population: PopulationState,
    key: NDArray[np.uint64],
    replicate: int,
    mutation_vectors: Matrix,
    run_count: int,
    end_frequency: float,
    counts: Vector,
) -> bool:
    """Simulate `run_count` validation runs of `model`, and count the mutation orders that they complete.

    Only the k `mutation_vectors`, of shape (k, dimensions), can arise. A run completes when the alleles with
    all of them reach `end_frequency`, and then increments `counts`, of shape (k!,), at the lexicographic rank
    of its order. `key`, from `split_key_words`, and the `replicate` number seed the runs.

    Return True, or False if a run exceeds the capacity of `population`, which each run overwrites.
    """
    for run_index in range(run_count):
        seed_stream(population.rng, key, replicate, run_index)
        result = run_wright_fisher(model, population, mutation_vectors, end_frequency, 1, counts[:0])
        if result.status == CAPACITY_EXCEEDED:
            return False
        if result.order_rank >= 0:
            counts[result.order_rank] += 1.0
    return True
