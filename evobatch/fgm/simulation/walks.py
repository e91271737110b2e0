"""Analyse the walk from the ancestor to the top allele (sections 1.3, 1.5 and 2.5 of the supplement)."""

import math
from typing import NamedTuple

import numpy as np

from evobatch.fgm.model import (
    GeometricModel,
    Matrix,
    Vector,
    compute_optimum_position,
    find_next_fitness_change,
)
from evobatch.fgm.simulation.equilibria import find_fittest_equilibrium
from evobatch.fgm.simulation.population import (
    EPOCH_COPY_COUNT,
    PopulationState,
    fill_log_fitness,
    fill_relative_fitness,
    get_epoch_layout,
)
from evobatch.numerics.arrays import IntArray
from evobatch.numerics.jit import jit_alloc, jit_inline, jit_no_alloc
from evobatch.numerics.simd import SIMD_WIDTH, load_vector, make_zero_vector, multiply_add, store_vector


class WalkCriteria(NamedTuple):
    """The definition of a walk. The fields are the `walk.*` settings."""

    mutations: int  # number of the top allele's first mutations that form the walk
    end_frequency: float  # the walk ends when the allele with all those mutations exceeds this
    common_frequency: float  # alleles from this frequency up enter the equilibrium
    crowded_generations: int  # generations with three or more balanced alleles that exclude a walk


class EquilibriumRows(NamedTuple):
    """Successive equilibrium states, with one row for each allele of each."""

    generation: IntArray
    allele: IntArray
    frequency: Vector


class EquilibriumHistory(NamedTuple):
    """A summary of the equilibrium states of one walk."""

    row_count: int  # rows written to `EquilibriumRows`; -1 if its capacity was exceeded
    is_overdominant: bool
    is_excluded: bool
    has_hidden_allele: bool
    has_hidden_allele_in_polymorphism: bool


@jit_inline
def find_top_allele(population: PopulationState, allele_count: int) -> int:
    """Return the genealogy index of the most frequent of `allele_count` living alleles in `population`."""
    top_position = 0
    for position in range(allele_count):
        if population.counts[position] > population.counts[top_position]:
            top_position = position
    return int(population.living_alleles[top_position])


@jit_inline
def find_ancestor_at_depth(population: PopulationState, allele: int, depth: int) -> int:
    """Return the ancestor of `allele` in `population` with `depth` mutations, or `allele` if it has no more.

    Both alleles are genealogy indices.
    """
    while population.depth[allele] > depth:
        allele = population.parent[allele]
    return allele


@jit_no_alloc
def find_walk_end(
    criteria: WalkCriteria, population: PopulationState, epoch_count: int, top_allele: int
) -> tuple[int, int]:
    """Return the generation in which the walk ends (t5) and the allele that ends it, or (-1, -1).

    The first `epoch_count` epochs (logged sequences of generations) of `population` are searched for the
    ancestor of `top_allele`, the most frequent final allele, with `criteria.mutations` mutations. The walk
    ends when it exceeds `criteria.end_frequency` or, if it never does, when the first of its descendants on
    that lineage does. Both `top_allele` and the returned allele are genealogy indices.
    """
    for depth in range(criteria.mutations, population.depth[top_allele] + 1):
        allele = find_ancestor_at_depth(population, top_allele, depth)
        for epoch in range(epoch_count):
            first_generation, row_count, allele_count, member_offset, count_offset = get_epoch_layout(
                population, epoch
            )
            threshold_copies = criteria.end_frequency * population.epochs[epoch, EPOCH_COPY_COUNT]
            for position in range(
                allele_count if first_generation >= population.origin_generation[allele] else 0
            ):
                for row in range(
                    row_count if population.epoch_members[member_offset + position] == allele else 0
                ):
                    if (
                        population.epoch_counts[count_offset + row * allele_count + position]
                        > threshold_copies
                    ):
                        return first_generation + row, allele
    return -1, -1


@jit_alloc
def record_equilibrium_states(
    model: GeometricModel,
    criteria: WalkCriteria,
    population: PopulationState,
    epoch_count: int,
    end_generation: int,
    end_allele: int,
    states: EquilibriumRows,
) -> EquilibriumHistory:
    """Find the fittest stable equilibrium of the common alleles in each generation of a walk.

    Parameters
    ----------
    model, criteria
        The model, and the thresholds for common alleles and for exclusion.
    population, epoch_count
        The population after a run, and the number of epochs that the run logged.
    end_generation, end_allele
        The generation in which the walk ends, which is included, and the genealogy index of the allele that
        ends it.
    states
        Output: rows are appended whenever the set of alleles at equilibrium changes.

    Returns
    -------
    EquilibriumHistory
        The number of rows and the walk's flags. The search stops early if the walk is excluded.
    """
    was_common = np.zeros(len(population.parent), np.bool_)
    common_alleles = np.empty(len(population.living_alleles), np.int64)
    was_common[0], previous_common_count = True, 1
    states.generation[0], states.allele[0], states.frequency[0] = 0, 0, 1.0
    state_start, filled_rows, multiallelic_generations = 0, 1, 0
    next_fitness_change = find_next_fitness_change(model, 0)
    is_overdominant = has_hidden = has_hidden_in_polymorphism = False
    for epoch in range(epoch_count):
        first_generation, row_count, allele_count, member_offset, count_offset = get_epoch_layout(
            population, epoch
        )
        threshold_copies = criteria.common_frequency * population.epochs[epoch, EPOCH_COPY_COUNT]
        for row in range(min(row_count, end_generation - first_generation + 1)):
            changed, common_count = False, 0
            for position in range(allele_count):
                allele = population.epoch_members[member_offset + position]
                is_common = (
                    population.epoch_counts[count_offset + row * allele_count + position] >= threshold_copies
                )
                changed |= is_common != was_common[allele]
                was_common[allele] = is_common
                common_alleles[common_count] = allele
                common_count += is_common
            changed |= common_count != previous_common_count
            if first_generation + row >= next_fitness_change:
                next_fitness_change = find_next_fitness_change(model, first_generation + row)
                state_alleles = states.allele[state_start:filled_rows]
                changed = changed or not _is_state_still_fittest(
                    model, population, common_alleles[:common_count], state_alleles, first_generation + row
                )
            if common_count and changed:
                if filled_rows + common_count > len(states.allele):
                    return EquilibriumHistory(-1, False, False, False, False)
                common_alleles[:common_count].sort()  # oldest first, so that equal states compare equal
                fitness = np.empty((common_count, common_count))
                fill_relative_fitness(
                    model, population, common_alleles[:common_count], first_generation + row, fitness
                )
                added_rows = _append_fittest_state(
                    common_alleles[:common_count], fitness, states, state_start, filled_rows
                )
                for new_row in range(filled_rows, filled_rows + added_rows):
                    allele = states.allele[new_row]
                    states.generation[new_row] = first_generation + row
                    is_hidden = (
                        find_ancestor_at_depth(population, end_allele, population.depth[allele]) != allele
                    )
                    has_hidden |= is_hidden
                    has_hidden_in_polymorphism |= is_hidden and added_rows > 1
                if added_rows:
                    state_start, filled_rows = filled_rows, filled_rows + added_rows
                is_overdominant |= added_rows > 1
            previous_common_count = common_count
            multiallelic_generations += filled_rows - state_start > 2
            if multiallelic_generations >= criteria.crowded_generations:
                return EquilibriumHistory(0, True, True, False, False)
    return EquilibriumHistory(filled_rows, is_overdominant, False, has_hidden, has_hidden_in_polymorphism)


@jit_inline
def _is_state_still_fittest(
    model: GeometricModel,
    population: PopulationState,
    common_alleles: IntArray,
    state_alleles: IntArray,
    generation: int,
) -> bool:
    """Return whether `state_alleles` is still the fittest equilibrium of `common_alleles` in `generation`.

    Both 1-D arrays hold genealogy indices in `population`, and fitness is that of `model`. This is a fast
    path for a changing environment, which needs the test in every generation. With fewer than two common
    alleles it returns True, and with more than two it returns False, which forces the full search.
    """
    if len(common_alleles) != 2:
        return len(common_alleles) < 2
    log_fitness = population.scratch
    fill_log_fitness(model, population, common_alleles, generation, log_fitness)
    first_homozygote, heterozygote, second_homozygote = (
        log_fitness[0, 0],
        log_fitness[1, 0],
        log_fitness[1, 1],
    )
    if heterozygote > max(first_homozygote, second_homozygote):
        return len(state_alleles) == 2
    return (
        len(state_alleles) == 1
        and first_homozygote != second_homozygote
        and state_alleles[0] == common_alleles[int(second_homozygote > first_homozygote)]
    )


@jit_alloc
def _append_fittest_state(
    common_alleles: IntArray, fitness: Matrix, states: EquilibriumRows, state_start: int, filled_rows: int
) -> int:
    """Append the fittest equilibrium of `common_alleles` to `states`, and return the number of rows added.

    `common_alleles`, of shape (n,), holds ascending genealogy indices, and `fitness`, of shape (n, n), their
    genotype fitnesses. The new rows start at `filled_rows`. Return 0 if the equilibrium has the same alleles
    as the current state, in rows `state_start` up to `filled_rows`.
    """
    frequencies = find_fittest_equilibrium(fitness)
    added_rows, is_unchanged = 0, True
    for i in range(len(common_alleles)):
        if frequencies[i] > 0.0:
            states.allele[filled_rows + added_rows], states.frequency[filled_rows + added_rows] = (
                common_alleles[i],
                frequencies[i],
            )
            is_unchanged &= states.allele[state_start + added_rows] == common_alleles[i]
            added_rows += 1
    return 0 if is_unchanged and added_rows == filled_rows - state_start else added_rows


@jit_no_alloc
def compute_max_deviation(
    model: GeometricModel, population: PopulationState, epoch_count: int, end_generation: int
) -> float:
    """Return the largest distance of the mean phenotype from the segment between ancestor and optimum.

    The maximum is over the generations before `end_generation`, in the first `epoch_count` epochs
    (logged sequences of generations) of `population`. The segment spans every position that the optimum of
    `model` has had by then. The result is in phenotype units.
    """
    max_squared_distance, segment_min, segment_max = 0.0, model.initial_distance, model.initial_distance
    frequencies, sums = population.scratch[0], population.scratch[1]
    for generation in (0, min(model.burn_in, end_generation), end_generation):
        segment_min, segment_max = (
            min(segment_min, compute_optimum_position(model, generation)),
            max(segment_max, compute_optimum_position(model, generation)),
        )
    for epoch in range(epoch_count):
        first_generation, row_count, allele_count, member_offset, count_offset = get_epoch_layout(
            population, epoch
        )
        inverse_copy_count = 1.0 / population.epochs[epoch, EPOCH_COPY_COUNT]
        row_count = min(row_count, end_generation - first_generation)
        # Each lane holds one generation; spare lanes repeat the last.
        for first_row in range(0, row_count, SIMD_WIDTH):
            for position in range(allele_count):
                for lane in range(SIMD_WIDTH):
                    count_index = (
                        count_offset + min(first_row + lane, row_count - 1) * allele_count + position
                    )
                    frequencies[position * SIMD_WIDTH + lane] = (
                        population.epoch_counts[count_index] * inverse_copy_count
                    )
            off_axis_squares = mean_trait = make_zero_vector()
            for axis in range(model.dimensions - 1, -1, -1):
                mean_trait = make_zero_vector()
                for position in range(allele_count):
                    trait = population.phenotype[population.epoch_members[member_offset + position], axis]
                    mean_trait = multiply_add(
                        load_vector(frequencies, position * SIMD_WIDTH), trait, mean_trait
                    )
                if axis:
                    off_axis_squares = multiply_add(mean_trait, mean_trait, off_axis_squares)
            store_vector(sums, 0, mean_trait)
            store_vector(sums, SIMD_WIDTH, off_axis_squares)
            for lane in range(SIMD_WIDTH):
                axial_excess = sums[lane] - min(max(sums[lane], segment_min), segment_max)
                max_squared_distance = max(
                    max_squared_distance, axial_excess * axial_excess + sums[SIMD_WIDTH + lane]
                )
    return math.sqrt(max_squared_distance)
