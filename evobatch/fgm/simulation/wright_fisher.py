"""The Wright-Fisher process: in each generation, mutation, then selection and multinomial sampling.

One kernel serves the walks, whose mutations are new random vectors, and the validation runs, whose
mutations come from a fixed list.
"""

import math
from typing import NamedTuple

import numpy as np

from evobatch.fgm.model import (
    UNREACHABLE_GENERATION,
    GeometricModel,
    Matrix,
    Vector,
    count_gene_copies,
    draw_mutation,
    find_next_fitness_change,
)
from evobatch.fgm.rng import RngState, draw_exponential, draw_uniform
from evobatch.fgm.simulation.generation import advance_generations
from evobatch.fgm.simulation.population import (
    EPOCH_ALLELE_COUNT,
    EPOCH_COPY_COUNT,
    EPOCH_COUNT_OFFSET,
    EPOCH_FIRST_GENERATION,
    EPOCH_MEMBER_OFFSET,
    EPOCH_ROW_COUNT,
    PopulationState,
    compute_log_mean_fitness,
    drop_lost_alleles,
    fill_fitness_row,
    initialize_population,
    rescale_fitness,
)
from evobatch.numerics.jit import jit_inline, jit_no_alloc

FINISHED, EXTINCT, CAPACITY_EXCEEDED = range(3)


class WrightFisherResult(NamedTuple):
    """How a run ended. Its genealogy and history are in the `PopulationState`."""

    status: int  # FINISHED, EXTINCT or CAPACITY_EXCEEDED
    allele_count: int  # living alleles at the end
    epoch_count: int
    generation_count: int  # generations simulated
    order_rank: int  # lexicographic rank of the order in which the listed mutations were acquired, or -1


@jit_no_alloc
def run_wright_fisher(
    model: GeometricModel,
    population: PopulationState,
    listed_mutations: Matrix,
    stop_frequency: float,
    record_every: int,
    log_mean_fitnesses: Vector,
) -> WrightFisherResult:
    """Simulate one population from the ancestor to generation `model.generations`.

    Parameters
    ----------
    model
        The model to simulate.
    population
        State with a seeded `rng`. It is reset, and receives the genealogy and the history.
    listed_mutations
        For a validation run, the only mutations that can arise, with shape (k, dimensions). With no rows,
        mutations are drawn from the model.
    stop_frequency
        A validation run stops when the alleles with all listed mutations together reach this frequency.
    record_every, log_mean_fitnesses
        `log_mean_fitnesses[i]` receives the log mean fitness in generation i × `record_every`. It may be
        empty.

    Returns
    -------
    WrightFisherResult
        If its status is CAPACITY_EXCEEDED, repeat the run with a larger `population`.
    """
    copy_count, rng = count_gene_copies(model), population.rng
    initialize_population(model, population)
    allele_count, genealogy_size, generation = 1, 1, 0
    epoch_count, members_end, counts_end = 0, 0, 0
    record_count, schedule_index, next_fitness_change = 0, 0, 0
    is_same_epoch = False
    # Every copy of every generation is a slot, and the gaps between mutated slots are geometric.
    mean_gap = -1.0 / math.log1p(-model.mutation_rate) if model.mutation_rate > 0.0 else math.inf
    next_mutation_generation, slot = draw_next_mutation_slot(
        rng, copy_count, mean_gap, model.generations, 1, -1.0
    )

    while True:
        if generation == next_fitness_change:
            if not rescale_fitness(model, population, allele_count, generation):
                return WrightFisherResult(EXTINCT, 0, epoch_count, generation, -1)
            next_fitness_change = find_next_fitness_change(model, generation)
        if generation == record_count * record_every and record_count < len(log_mean_fitnesses):
            log_mean_fitnesses[record_count] = compute_log_mean_fitness(
                model, population, allele_count, generation
            )
            record_count += 1
        if generation == model.generations:
            return WrightFisherResult(FINISHED, allele_count, epoch_count, generation, -1)

        if next_mutation_generation == generation + 1:
            unmutated_counts = population.scratch[0]  # slots index the copies before any mutates
            for position in range(allele_count):
                unmutated_counts[position] = population.counts[position]
            parent_position, slots_end, has_lost_allele = 0, unmutated_counts[0], False
            while next_mutation_generation == generation + 1:
                if allele_count == len(population.living_alleles) or genealogy_size == len(population.parent):
                    return WrightFisherResult(CAPACITY_EXCEEDED, 0, 0, 0, -1)
                while slot >= slots_end:
                    parent_position += 1
                    slots_end += unmutated_counts[parent_position]
                if _mutate_copy(
                    model, population, rng, listed_mutations, parent_position, allele_count, genealogy_size
                ):
                    population.origin_generation[genealogy_size] = next_mutation_generation
                    fill_fitness_row(model, population, allele_count, generation)
                    allele_count += 1
                    genealogy_size += 1
                has_lost_allele |= population.counts[parent_position] == 0.0
                next_mutation_generation, slot = draw_next_mutation_slot(
                    rng, copy_count, mean_gap, model.generations, next_mutation_generation, slot
                )
            allele_count, is_same_epoch = (
                drop_lost_alleles(population, allele_count) if has_lost_allele else allele_count,
                False,
            )

        stop_generation, offspring_count = (
            min(next_mutation_generation - 1, model.generations, next_fitness_change),
            copy_count,
        )
        if record_count < len(log_mean_fitnesses):
            stop_generation = min(stop_generation, record_count * record_every)
        next_resize = (
            model.schedule[schedule_index, 0]
            if schedule_index < len(model.schedule)
            else UNREACHABLE_GENERATION
        )
        if next_resize == generation + 1:
            stop_generation, offspring_count, is_same_epoch = (
                next_resize,
                float(model.schedule[schedule_index, 1] * model.ploidy),
                False,
            )
        else:
            stop_generation = min(stop_generation, next_resize - 1)
        count_history = population.epoch_counts[counts_end:]
        if allele_count == 1 and population.fitness[0, 0] > 0.0:
            row_count, count_history[0], population.counts[0] = (
                0 if is_same_epoch else 1,
                offspring_count,
                offspring_count,
            )
        else:
            counts, fitness, scratch = population.counts, population.fitness, population.scratch
            row_count = advance_generations(
                rng,
                counts,
                fitness,
                allele_count,
                offspring_count,
                scratch,
                stop_generation - generation,
                count_history,
            )
            stop_generation = generation + row_count
            if row_count == 0:
                next_fitness_change = generation  # the fitnesses need rescaling
                continue

        if is_same_epoch:
            population.epochs[epoch_count - 1, EPOCH_ROW_COUNT] += row_count
        elif epoch_count == len(population.epochs):
            return WrightFisherResult(CAPACITY_EXCEEDED, 0, 0, 0, -1)
        else:
            epoch = population.epochs[epoch_count]
            epoch[EPOCH_FIRST_GENERATION], epoch[EPOCH_ROW_COUNT], epoch[EPOCH_ALLELE_COUNT] = (
                generation + 1,
                row_count,
                allele_count,
            )
            epoch[EPOCH_MEMBER_OFFSET], epoch[EPOCH_COUNT_OFFSET], epoch[EPOCH_COPY_COUNT] = (
                members_end,
                counts_end,
                offspring_count,
            )
            for position in range(allele_count):
                population.epoch_members[members_end + position] = population.living_alleles[position]
            epoch_count, members_end = epoch_count + 1, members_end + allele_count
        counts_end += row_count * allele_count
        if len(listed_mutations):
            order_rank = _find_completed_order(
                population,
                allele_count,
                len(listed_mutations),
                count_history,
                row_count,
                stop_frequency * offspring_count,
            )
            if order_rank >= 0:
                return WrightFisherResult(FINISHED, allele_count, epoch_count, stop_generation, order_rank)
        survivor_count = drop_lost_alleles(population, allele_count)
        allele_count, is_same_epoch, generation = (
            survivor_count,
            survivor_count == allele_count,
            stop_generation,
        )
        if generation == next_resize:
            # The geometric gap is memoryless, so it can be redrawn for the new number of slots.
            copy_count, schedule_index = offspring_count, schedule_index + 1
            next_mutation_generation, slot = draw_next_mutation_slot(
                rng, copy_count, mean_gap, model.generations, generation + 1, -1.0
            )


@jit_inline
def draw_next_mutation_slot(
    rng: RngState, slot_count: float, mean_gap: float, last_generation: int, generation: int, slot: float
) -> tuple[int, float]:
    """Return the generation and slot of the first mutation after `slot` of `generation`.

    A generation has `slot_count` slots that can mutate, such as gene copies; a `slot` of -1 precedes them
    all. The gap is drawn from `rng`, and `mean_gap` is -1 / log(1 - mutation rate). If the gap is longer than
    a whole run, the result is (`last_generation` + 1, 0.0).
    """
    slot += 1.0 + np.floor(draw_exponential(rng) * mean_gap)
    if not slot < slot_count * last_generation:
        return last_generation + 1, 0.0
    skipped_generations = np.floor(slot / slot_count)
    return generation + int(skipped_generations), slot - skipped_generations * slot_count


@jit_inline
def _mutate_copy(
    model: GeometricModel,
    population: PopulationState,
    rng: RngState,
    listed_mutations: Matrix,
    position: int,
    allele_count: int,
    new_allele: int,
) -> bool:
    """Mutate one copy of the living allele at `position`, and return whether that created a new allele.

    The mutation is drawn with `rng` from the rows of `listed_mutations`, of shape (k, dimensions), or from
    `model` if there are none. A new allele takes the genealogy index `new_allele` and the living position
    `allele_count` in `population`. A listed mutation creates none if the allele already has it, or if the
    mutant is already living.
    """
    parent, phenotype = population.living_alleles[position], population.phenotype
    if len(listed_mutations):
        mutation = int(draw_uniform(rng) * len(listed_mutations))
        if population.mutation_mask[parent] >> mutation & 1:
            return False
        mutation_mask = population.mutation_mask[parent] | 1 << mutation
        rank = population.order_rank[parent] + count_preceding_orders(
            population.mutation_mask[parent], mutation, len(listed_mutations)
        )
        for other_position in range(allele_count):
            # The same mutations in the same order are one lineage, however often they arise.
            allele = population.living_alleles[other_position]
            if population.mutation_mask[allele] == mutation_mask and population.order_rank[allele] == rank:
                population.counts[position] -= 1.0
                population.counts[other_position] += 1.0
                return False
        population.mutation_mask[new_allele], population.order_rank[new_allele] = mutation_mask, rank
        for axis in range(model.dimensions):
            phenotype[new_allele, axis] = listed_mutations[mutation, axis]
    else:
        population.mutation_mask[new_allele] = 0
        draw_mutation(model, rng, phenotype, new_allele)
    mutant_phenotype, parent_phenotype = phenotype[new_allele], phenotype[parent]
    for axis in range(len(mutant_phenotype)):
        mutant_phenotype[axis] += parent_phenotype[axis]
    population.parent[new_allele], population.depth[new_allele] = parent, population.depth[parent] + 1
    population.counts[position] -= 1.0
    population.living_alleles[allele_count], population.counts[allele_count] = new_allele, 1.0
    return True


@jit_inline
def count_preceding_orders(prefix_mask: int, mutation: int, mutation_count: int) -> int:
    """Among the orders with a given prefix, count those that sort before the ones with `mutation` next.

    `prefix_mask` is the bit mask of the prefix's mutations, out of `mutation_count` in total.
    """
    smaller_count, remaining_count, orders_per_choice = 0, 0, 1
    for other in range(mutation_count):
        if other != mutation and not prefix_mask >> other & 1:
            smaller_count += other < mutation
            remaining_count += 1
            orders_per_choice *= remaining_count
    return smaller_count * orders_per_choice


@jit_inline
def _find_completed_order(
    population: PopulationState,
    allele_count: int,
    mutation_count: int,
    count_history: Vector,
    row_count: int,
    threshold_copies: float,
) -> int:
    """Return the order rank of the most frequent allele with all `mutation_count` mutations, or -1.

    `count_history` is a flat array of `row_count` rows, one per generation, of the copies of the
    `allele_count` living alleles of `population`. The lexicographic rank is read from the first row in which
    such alleles total `threshold_copies` or more, and is -1 if there is no such row.
    """
    has_full_allele = False
    for position in range(allele_count):
        has_full_allele |= population.depth[population.living_alleles[position]] == mutation_count
    for row in range(row_count if has_full_allele else 0):
        full_copies, max_copies, order_rank = 0.0, 0.0, -1
        for position in range(allele_count):
            allele, count = population.living_alleles[position], count_history[row * allele_count + position]
            if population.depth[allele] == mutation_count:
                full_copies += count
                if count > max_copies:
                    max_copies, order_rank = count, population.order_rank[allele]
        if full_copies >= threshold_copies:
            return order_rank
    return -1
