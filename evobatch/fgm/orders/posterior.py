"""The probability that each order of a walk's mutations is the one that happened.

The mutations' effects are equally probable in every order. So an order's posterior probability is
proportional to the rate at which the lineage of the commonest final allele takes it, while all the model's
other mutations compete. `lineage_steps` estimates that rate for each step, against the time since the
previous one. Histories are pooled if they have the same mutations and the same latest mutation.
"""

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from numpy.typing import NDArray

from evobatch.fgm.model import GeometricModel, Matrix, Vector
from evobatch.fgm.orders.lineage_steps import ParticleBatch, simulate_particles
from evobatch.fgm.orders.origin_fixation import PARTICLE_WIDTH, create_ancestral_particle, draw_mutation_pool
from evobatch.fgm.orders.probabilities import normalise_order_weights
from evobatch.fgm.rng import split_key_words
from evobatch.fgm.simulation.population import Genealogy
from evobatch.fgm.simulation.walks import WalkCriteria
from evobatch.numerics.arrays import Float64Array, IntArray
from evobatch.numerics.seeds import compute_stream_key

TIME_POINT_COUNT = 25
# Each node gets a minimum, and a step shares out this factor times the square root of its node count.
MIN_PARTICLES_PER_NODE, PARTICLE_FACTOR = 20, 32
# Sampling error and the approximations exaggerate the differences between orders, so weights are raised to
# this power. It was chosen for the calibration of simulated walks, apart from those of the benchmark.
TEMPERING_EXPONENT = 0.83
INITIAL_GENEALOGY_ROWS = 16384
MUTATION_POOL_SIZE = 16384
# Multiples of these irrational numbers, modulo 1, spread a node's particles evenly in each dimension.
LATTICE_STEPS = np.array([(1 + 5**0.5) / 2, 2**0.5, 3**0.5])


def compute_posterior(
    model: GeometricModel, criteria: WalkCriteria, key: int, replicate: int, mutation_vectors: Matrix
) -> Vector:
    """Estimate the probability that each order of one walk's mutations is the true one.

    Parameters
    ----------
    model, criteria
        The model that gave the walk, with a constant environment, and the definition of a walk.
    key, replicate
        Key of the random streams, from `compute_stream_key`, and the number of the walk's replicate.
    mutation_vectors
        Phenotypic effects of the k mutations, with shape (k, dimensions). Their order carries no information.

    Returns
    -------
    ndarray of shape (k!,)
        Probabilities in the order of `enumerate_orders`; all zero if no order is viable.
    """
    # Simulating in a canonical order keeps the sampling error independent of the true order.
    canonical_order = np.lexsort(mutation_vectors.T)
    key_words, row_count = split_key_words(compute_stream_key(key, "posterior")), INITIAL_GENEALOGY_ROWS
    pool = draw_mutation_pool(model, key_words, MUTATION_POOL_SIZE)
    while True:
        genealogy = (
            np.zeros(row_count, int),
            np.zeros((row_count, model.dimensions)),
            np.zeros(row_count, int),
        )
        genealogy[1][0, 0] = model.initial_distance
        rates = _estimate_step_rates(
            model, criteria, genealogy, mutation_vectors[canonical_order], pool, key_words, replicate
        )
        if rates is not None:
            weights = _integrate_orders(rates, np.argsort(canonical_order))
            return normalise_order_weights(weights**TEMPERING_EXPONENT)
        row_count *= 4


def _estimate_step_rates(
    model: GeometricModel,
    criteria: WalkCriteria,
    genealogy: Genealogy,
    mutation_vectors: Matrix,
    mutation_pool: Matrix,
    key: NDArray[np.uint64],
    replicate: int,
) -> Float64Array | None:
    """Estimate the rate at which an allele acquires each of a walk's mutations, by the time since its origin.

    Parameters
    ----------
    model, criteria
        The model, and the thresholds that end and exclude a walk.
    genealogy
        The parent, phenotype and mutation mask arrays by allele. Row 0 is the ancestor; others are scratch.
    mutation_vectors, mutation_pool
        Effects of the walk's k mutations and of a sample of background mutations: (mutations, dimensions).
    key, replicate
        Stream key of shape (4,), from `split_key_words`, and the number of the walk's replicate.

    Returns
    -------
    ndarray of shape (k × 2^k, k, TIME_POINT_COUNT), or None if `genealogy` is too small
        Unnormalised rates. Axis 0 is k × the bit mask of the allele's mutations plus the index of the latest,
        and axis 1 is the next mutation. For an allele with all k, entry 0 of axis 1 is instead the time for
        which a carrier is the most frequent allele.
    """
    mutation_count = len(mutation_vectors)
    rates = np.zeros((mutation_count << mutation_count, mutation_count, TIME_POINT_COUNT))
    candidates, nodes, weights = create_ancestral_particle()[None], np.zeros(1, int), np.ones(1)
    genealogy_size, generator = 1, np.random.default_rng([*key.tolist(), replicate])
    for step in range(mutation_count + 1):
        if not weights.any():
            break
        rows, node_weights, node_sizes, ranks = _resample_by_node(nodes, weights)
        nodes, shape = nodes[rows], (len(rows), mutation_count)
        masks, mutations = np.divmod(nodes, mutation_count)
        batch = ParticleBatch(
            candidates[rows],
            mutations - (step == 0),
            masks,
            ranks * (mutation_count + 1) + step,
            -np.log1p(-((generator.random(len(LATTICE_STEPS)) + ranks[:, None] * LATTICE_STEPS) % 1.0)),
            np.zeros((*shape, TIME_POINT_COUNT)),
            np.zeros((*shape, PARTICLE_WIDTH)),
            np.zeros(shape),
        )
        genealogy_size = simulate_particles(
            model, criteria, genealogy, genealogy_size, mutation_vectors, mutation_pool, key, replicate, batch
        )
        if genealogy_size < 0:
            return None
        starts = np.flatnonzero(ranks == 0)
        rates[nodes[starts]] = np.add.reduceat(batch.rates, starts) / node_sizes[starts, None, None]
        next_mutations = np.arange(mutation_count)
        candidates = batch.successors.reshape(-1, PARTICLE_WIDTH)
        nodes = ((masks[:, None] | 1 << next_mutations) * mutation_count + next_mutations).ravel()
        weights = (batch.successor_weights * (node_weights / node_sizes)[:, None]).ravel()
    return rates


def _resample_by_node(nodes: IntArray, weights: Vector) -> tuple[IntArray, Vector, IntArray, IntArray]:
    """Resample weighted population states systematically, within each node.

    `nodes` and `weights` (candidates,) give each candidate state's group, an integer code of its mutations,
    and its weight. Every node with a positive weight gets at least MIN_PARTICLES_PER_NODE samples. Return
    four 1-D arrays by sample, sorted by node: the index of its candidate, its node's share of the total
    weight, its node's sample count, and its rank in the node from 0.
    """
    rows = np.flatnonzero(weights)
    rows = rows[np.argsort(nodes[rows], kind="stable")]
    starts = np.flatnonzero(np.diff(nodes[rows], prepend=-1))
    totals = np.add.reduceat(weights[rows], starts)
    shares = totals / totals.sum()
    sizes = MIN_PARTICLES_PER_NODE + (PARTICLE_FACTOR * np.sqrt(len(starts)) * shares).astype(int)
    # Node i covers the interval from i to i + 1.
    cumulative = np.cumsum(weights[rows] / totals.repeat(np.diff(starts, append=len(rows))))
    node_indices = np.arange(len(starts)).repeat(sizes)
    ranks = np.arange(sizes.sum()) - (np.cumsum(sizes) - sizes)[node_indices]
    chosen = rows[np.searchsorted(cumulative, node_indices + (ranks + 0.5) / sizes[node_indices])]
    return chosen, shares[node_indices], sizes[node_indices], ranks


def _integrate_orders(rates: Float64Array, mutation_indices: IntArray) -> Vector:
    """Return each order's weight, with shape (k!,), by convolving the step `rates` over time.

    `rates[n, m, t]`, of shape (k × 2^k, k, TIME_POINT_COUNT), is the rate at which an allele acquires
    mutation m at time point t after its origin; n is k × the bit mask of its mutations plus the index of the
    latest. `mutation_indices` (k,) gives the m of each of the walk's mutations. The weights are unnormalised,
    and the orders are sorted lexicographically.
    """
    mutation_count, padding = len(mutation_indices), TIME_POINT_COUNT - 1
    nodes, densities = np.zeros(1, int), np.eye(1, TIME_POINT_COUNT)  # by prefix, over the time that it took
    for _ in range(mutation_count):
        masks = nodes // mutation_count
        prefixes, columns = np.nonzero(~masks[:, None] >> mutation_indices & 1)
        mutations = mutation_indices[columns]
        padded = np.concatenate([np.zeros((len(prefixes), padding)), densities[prefixes]], axis=1)
        windows = sliding_window_view(padded, TIME_POINT_COUNT, axis=1)
        densities = np.einsum("ptw,pw->pt", windows, rates[nodes[prefixes], mutations, ::-1])
        nodes = (masks[prefixes] | 1 << mutations) * mutation_count + mutations
    top_times = rates[nodes, 0, ::-1]
    top_times[:, 0] *= 2.0  # the last time point covers only half an interval
    return np.asarray((densities * top_times).sum(axis=1))
