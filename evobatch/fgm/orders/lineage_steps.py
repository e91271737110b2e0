"""The rate at which a lineage acquires each of a walk's mutations, in competition with all others.

Each particle of `origin_fixation` is followed from the origin of a focal allele, at time 0, until that allele
is lost. A focal allele that cannot sweep is a passenger: it leaves the residents unchanged, and only its
expected number of copies is followed.
"""

import math
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from evobatch.fgm.model import GeometricModel, Matrix, Vector, compute_square, count_gene_copies
from evobatch.fgm.orders.origin_fixation import (
    ALLELE_COUNT,
    ALLELES,
    ARRIVALS,
    CROWDED_GENERATIONS,
    FOCAL_ALLELE,
    FREQUENCIES,
    PARTICLE_WIDTH,
    add_sweeping_allele,
    admit_allele,
    can_sweep,
    compute_resident_log_fitness,
    draw_established_mutant,
    evaluate_invasion,
)
from evobatch.fgm.rng import RngState, draw_exponential, draw_uniform, seed_stream
from evobatch.fgm.simulation.population import Genealogy
from evobatch.fgm.simulation.walks import WalkCriteria
from evobatch.numerics.arrays import Float64Array, IntArray
from evobatch.numerics.jit import jit_alloc, jit_inline, jit_no_alloc


class ParticleBatch(NamedTuple):
    """The particles of one step. The outputs must start zeroed; k is the number of the walk's mutations."""

    particles: Matrix  # (particles, PARTICLE_WIDTH): the population just before the focal mutation
    mutations: IntArray  # by particle: the index of the focal mutation, or -1 for the ancestor
    masks: IntArray  # by particle: the bit mask of the walk's mutations on the focal allele
    stream_indices: IntArray  # by particle; equal indices share their background mutations
    # (particles, events): exponential variates that time the first established mutants. Stratifying them
    # removes most of the sampling error.
    hazards: Matrix
    # Output (particles, k, time points): the rate at which each mutation arises on the focal allele and
    # succeeds, up to a constant. With all k mutations, row 0 is the time for which a carrier is commonest.
    rates: Float64Array
    successors: Float64Array  # output (particles, k, PARTICLE_WIDTH): the population at one such origin
    successor_weights: Matrix  # output (particles, k): the total weight from which that was drawn


class _GrowthCurve(NamedTuple):
    """The focal allele's expected abundance at time t, up to a constant.

    It is logistic with the midpoint `arrival_time` unless `growth_rate` is 0. Otherwise it is
    `limit` + (1 - `limit`) exp(-`decay_rate` t).
    """

    limit: float
    decay_rate: float
    growth_rate: float
    arrival_time: float


_CONSTANT_CURVE = _GrowthCurve(1.0, 0.0, 0.0, 0.0)


@jit_alloc
def simulate_particles(
    model: GeometricModel,
    criteria: WalkCriteria,
    genealogy: Genealogy,
    genealogy_size: int,
    mutation_vectors: Matrix,
    mutation_pool: Matrix,
    key: NDArray[np.uint64],
    replicate: int,
    batch: ParticleBatch,
) -> int:
    """Run each particle of `batch` until its focal allele is lost, and fill the batch's outputs.

    A particle is one sampled state of the population. Its focal allele carries some of the walk's mutations.
    The outputs are the rates at which that allele acquires each other mutation, and a sampled population at
    each such origin.

    Parameters
    ----------
    model, criteria
        The model, and the thresholds that end and exclude a walk.
    genealogy, genealogy_size
        The `parent` (rows,), `phenotype` (rows, dimensions) and zeroed `mutation_mask` (rows,) arrays of all
        particles' alleles, and the number of rows in use. New alleles are appended.
    mutation_vectors
        Phenotypic effects of the walk's k mutations, with shape (k, dimensions).
    mutation_pool
        Effects of a random sample of the model's mutations, with shape (pool size, dimensions).
    key, replicate
        Stream key of shape (4,), from `split_key_words`, and the number of the walk's replicate.
    batch
        The particles, which are not modified, and the outputs.

    Returns
    -------
    int
        The new `genealogy_size`, or -1 if the capacity of `genealogy` was exceeded.
    """
    rng, successor_rng, particle = np.empty(4, np.uint64), np.empty(4, np.uint64), np.empty(PARTICLE_WIDTH)
    for index in range(len(batch.particles)):
        seed_stream(rng, key, replicate, 2 * batch.stream_indices[index])
        seed_stream(successor_rng, key, replicate, 2 * batch.stream_indices[index] + 1)
        for column in range(PARTICLE_WIDTH):
            particle[column] = batch.particles[index, column]
        genealogy_size = _run_particle(
            model, criteria, genealogy, genealogy_size, mutation_vectors, mutation_pool, rng, successor_rng,
            particle, batch, index,
        )  # fmt: skip
        if genealogy_size < 0:
            break
    return genealogy_size


@jit_no_alloc
def _run_particle(
    model: GeometricModel,
    criteria: WalkCriteria,
    genealogy: Genealogy,
    new_allele: int,
    mutation_vectors: Matrix,
    mutation_pool: Matrix,
    rng: RngState,
    successor_rng: RngState,
    particle: Vector,
    batch: ParticleBatch,
    index: int,
) -> int:
    """Simulate one population under `model`, and fill row `index` of the outputs of `batch`.

    The run lasts until the focal allele, which carries some of the walk's mutations, is lost, `criteria`
    exclude the walk, or the generations end.

    Parameters
    ----------
    genealogy, new_allele
        The parent, phenotype and mutation mask arrays by allele, and their first free row.
    mutation_vectors, mutation_pool
        Effects of the walk's mutations and of a sample of background mutations, each (mutations, dimensions).
    rng, successor_rng
        Generator states for the background mutations, and for sampling `batch.successors`.
    particle
        The population's state (PARTICLE_WIDTH,): a copy of `batch.particles[index]`, which is overwritten.

    Returns
    -------
    int
        The next free row of `genealogy`, or -1 if its capacity was exceeded.
    """
    copy_count, end_time, mask = count_gene_copies(model), float(model.generations), batch.masks[index]
    is_complete, rates = mask == (1 << len(mutation_vectors)) - 1, batch.rates[index]
    curve, is_passenger, rise_time = _CONSTANT_CURVE, False, 0.0
    if new_allele + 3 > len(genealogy[0]):
        return -1
    if batch.mutations[index] >= 0:
        _derive_allele(genealogy, new_allele, particle, mutation_vectors[batch.mutations[index]])
        log_mean = compute_resident_log_fitness(model, genealogy, particle)
        gain, probability = evaluate_invasion(model, genealogy, particle, log_mean, new_allele)
        particle[FOCAL_ALLELE], is_passenger = new_allele, not can_sweep(probability, copy_count)
        if is_passenger:
            curve = _GrowthCurve(probability * copy_count, abs(gain), 0.0, 0.0)
        else:
            growth_rate, arrival_time = add_sweeping_allele(
                model, particle, new_allele, 0.0, gain, probability
            )
            curve = _GrowthCurve(1.0, 0.0, growth_rate, arrival_time)
            rise_time = math.log(criteria.end_frequency / criteria.common_frequency) / growth_rate
        new_allele += 1
    time, has_walk_ended, hazard, event_count = 0.0, False, 0.0, 0
    while time < end_time:
        if new_allele + 2 > len(genealogy[0]):
            return -1
        frequency, carrier_count, resident_count, is_top_carrier = _summarise_particle(genealogy, particle)
        if not is_passenger and (not carrier_count or (frequency < 0.0 and not is_complete)):
            break
        if is_complete and frequency > 0.0 and not has_walk_ended:
            has_walk_ended, curve = True, _CONSTANT_CURVE
            if (
                resident_count > 2
                and particle[CROWDED_GENERATIONS] + rise_time >= criteria.crowded_generations
            ):
                break
        if has_walk_ended and carrier_count == particle[ALLELE_COUNT]:
            _add_exposure(rates[0], end_time, time, end_time, 1.0, curve)
            break

        is_crowded, stop_time, arriving_slot = resident_count > 2 and not has_walk_ended, end_time, -1
        if is_crowded:
            stop_time = min(stop_time, time + criteria.crowded_generations - particle[CROWDED_GENERATIONS])
        for slot in range(int(particle[ALLELE_COUNT])):
            if particle[ARRIVALS + slot] < stop_time:
                stop_time, arriving_slot = particle[ARRIVALS + slot], slot
        if hazard == 0.0:
            is_stratified = event_count < batch.hazards.shape[1]
            hazard = batch.hazards[index, event_count] if is_stratified else draw_exponential(rng)
            event_count += 1
        log_mean = compute_resident_log_fitness(model, genealogy, particle)
        event_time, gain, probability, hazard = draw_established_mutant(
            model, genealogy, particle, log_mean, new_allele, mutation_pool, rng, time, stop_time, hazard
        )
        if is_complete and (is_top_carrier or is_passenger):
            _add_exposure(rates[0], end_time, time, event_time, 1.0, curve)
        for mutation in range(len(mutation_vectors)):
            if mask >> mutation & 1:
                continue
            _derive_allele(genealogy, new_allele + 1, particle, mutation_vectors[mutation])
            success = evaluate_invasion(model, genealogy, particle, log_mean, new_allele + 1)[1]
            rate = (success if can_sweep(success, copy_count) else 1.0 / copy_count) * (
                frequency if frequency > 0.0 else 1.0
            )
            weight = _add_exposure(rates[mutation], end_time, time, event_time, rate, curve)
            origin_time = time + draw_uniform(successor_rng) * (event_time - time)
            # A late origin leaves little time for the rest of the walk, so it should seldom be followed.
            weight *= compute_square(1.0 - origin_time / end_time)
            batch.successor_weights[index, mutation] += weight
            if draw_uniform(successor_rng) * batch.successor_weights[index, mutation] < weight:
                successor = batch.successors[index, mutation]
                for column in range(PARTICLE_WIDTH):
                    successor[column] = particle[column] - (origin_time if column >= ARRIVALS else 0.0)
                successor[CROWDED_GENERATIONS] += is_crowded * (origin_time - time)
        particle[CROWDED_GENERATIONS] += is_crowded * (event_time - time)
        time = event_time
        if probability > 0.0:
            add_sweeping_allele(model, particle, new_allele, time, gain, probability)
            new_allele += 1
        elif arriving_slot >= 0 and not is_passenger:
            admit_allele(model, genealogy, particle, arriving_slot)
            curve = _update_focal_sweep(model, genealogy, particle, curve, time)
        else:
            if is_complete and arriving_slot >= 0:  # the sweep may carry the passenger
                copies = curve.limit + (1.0 - curve.limit) * math.exp(-curve.decay_rate * time)
                _add_exposure(rates[0], end_time, time, end_time, copies, _CONSTANT_CURVE)
            break
    return new_allele


@jit_inline
def _update_focal_sweep(
    model: GeometricModel, genealogy: Genealogy, particle: Vector, curve: _GrowthCurve, time: float
) -> _GrowthCurve:
    """Return the focal allele's growth `curve`, updated for a change of residents in generation `time`.

    `particle` (PARTICLE_WIDTH,) is the population's state, whose alleles index `genealogy`; the focal allele
    is the one whose lineage is followed. If it is still sweeping, it continues from its present frequency at
    its new growth rate under `model`, and its arrival time in `particle` is updated. Otherwise `curve` is
    returned unchanged.
    """
    focal = int(particle[FOCAL_ALLELE])
    for slot in range(int(particle[ALLELE_COUNT])):
        if particle[ALLELES + slot] == focal and particle[FREQUENCIES + slot] == 0.0:
            log_mean = compute_resident_log_fitness(model, genealogy, particle)
            gain, probability = evaluate_invasion(model, genealogy, particle, log_mean, focal)
            is_growing = can_sweep(probability, count_gene_copies(model))
            rate = max(gain, 0.5 * probability) if is_growing else min(gain, -1.0 / count_gene_copies(model))
            midpoint = time + (curve.arrival_time - time) * curve.growth_rate / rate
            particle[ARRIVALS + slot] = max(midpoint, time) if is_growing else 2.0 * model.generations
            return _GrowthCurve(1.0, 0.0, rate, midpoint)
    return curve


@jit_inline
def _derive_allele(genealogy: Genealogy, allele: int, particle: Vector, vector: Vector) -> None:
    """Write to row `allele` of `genealogy` the parent and phenotype of a mutant of the focal allele.

    `particle` (PARTICLE_WIDTH,) is the population's state, whose entry FOCAL_ALLELE is the parent's row.
    `vector` (dimensions,) is the mutation's effect on the phenotype.
    """
    parent, phenotype, _ = genealogy
    parent[allele] = int(particle[FOCAL_ALLELE])
    for axis in range(len(vector)):
        phenotype[allele, axis] = phenotype[parent[allele], axis] + vector[axis]


@jit_inline
def _summarise_particle(genealogy: Genealogy, particle: Vector) -> tuple[float, int, int, bool]:
    """Return four properties of the population state `particle` (PARTICLE_WIDTH,).

    Its alleles index `genealogy`, and the focal one is that whose lineage is followed. The results are the
    focal allele's frequency (0 while it sweeps, and -1 if it is absent), the number of alleles that carry its
    mutations, the number of residents (alleles at equilibrium), and whether the most frequent resident is a
    carrier.
    """
    focal, frequency, carrier_count, resident_count = int(particle[FOCAL_ALLELE]), -1.0, 0, 0
    top_frequency, is_top_carrier = 0.0, False
    for slot in range(int(particle[ALLELE_COUNT])):
        allele, allele_frequency = int(particle[ALLELES + slot]), particle[FREQUENCIES + slot]
        frequency = allele_frequency if allele == focal else frequency
        while allele > focal:  # a parent's index is lower than its child's
            allele = genealogy[0][allele]
        carrier_count, resident_count = (
            carrier_count + (allele == focal),
            resident_count + (allele_frequency > 0),
        )
        if allele_frequency > top_frequency:
            top_frequency, is_top_carrier = allele_frequency, allele == focal
    return frequency, carrier_count, resident_count, is_top_carrier


@jit_no_alloc
def _add_exposure(
    totals: Vector, end_time: float, start: float, stop: float, rate: float, curve: _GrowthCurve
) -> float:
    """Add the integral of `rate` × `curve` from `start` to `stop` to `totals`, and return that integral.

    `curve` is an allele's expected abundance over time, `rate` is a constant factor, and times are in
    generations. The 1-D `totals` has evenly spaced time points from 0 to `end_time`, and each part of the
    integral is shared between the two nearest.
    """
    spacing, integral = end_time / (len(totals) - 1), 0.0
    previous = _integrate_curve(curve, start)
    for point in range(int(start / spacing), min(int(stop / spacing) + 1, len(totals) - 1)):
        low, high = max(start, point * spacing), min(stop, (point + 1) * spacing)
        current = _integrate_curve(curve, high)
        part, previous = rate * max(current - previous, 0.0), current
        upper_share = min(max(0.5 * (low + high) / spacing - point, 0.0), 1.0)
        totals[point] += part * (1.0 - upper_share)
        totals[point + 1] += part * upper_share
        integral += part
    return integral


@jit_inline
def _integrate_curve(curve: _GrowthCurve, time: float) -> float:
    """Return an antiderivative of `curve`, an allele's expected abundance, at `time` in generations."""
    if curve.growth_rate != 0.0:
        log_odds = curve.growth_rate * (time - curve.arrival_time)
        return (log_odds if log_odds > 20.0 else math.log1p(math.exp(log_odds))) / curve.growth_rate
    if curve.decay_rate > 0.0:
        return (
            curve.limit * time - (1.0 - curve.limit) * math.expm1(-curve.decay_rate * time) / curve.decay_rate
        )
    return time
