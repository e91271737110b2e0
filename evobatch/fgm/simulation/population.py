"""The state of a simulated population: its living alleles, genealogy and history of allele counts."""

import math
from typing import NamedTuple

import numpy as np

from evobatch.fgm.model import (
    GeometricModel,
    Matrix,
    Vector,
    compute_gaussian_slope,
    compute_pair_log_fitness,
    compute_square,
    count_gene_copies,
    is_plain_gaussian,
)
from evobatch.fgm.rng import RngState
from evobatch.fgm.simulation.capacity import compute_capacities
from evobatch.fgm.simulation.generation import MAX_TOTAL_WEIGHT, MIN_TOTAL_WEIGHT, compute_selection_weights
from evobatch.fgm.simulation.multinomial import allocate_multinomial_scratch
from evobatch.numerics.arrays import IntArray
from evobatch.numerics.jit import jit_inline, jit_no_alloc
from evobatch.numerics.simd import (
    SIMD_WIDTH,
    allocate_aligned_zeros,
    compute_exp2,
    load_vector,
    make_zero_vector,
    multiply_add,
    store_vector,
)

# Columns of `PopulationState.epochs`.
(
    EPOCH_FIRST_GENERATION,
    EPOCH_ROW_COUNT,
    EPOCH_ALLELE_COUNT,
    EPOCH_MEMBER_OFFSET,
    EPOCH_COUNT_OFFSET,
    EPOCH_COPY_COUNT,
) = range(6)

LOG2_E = math.log2(math.e)

Genealogy = tuple[IntArray, Matrix, IntArray]  # a population's `parent`, `phenotype` and `mutation_mask`


class PopulationState(NamedTuple):
    """Preallocated arrays for one run. A run that exceeds them is repeated with larger ones, not truncated.

    An epoch is a sequence of generations with the same living alleles and population size. It logs one row
    of counts per generation, or a single row if it has a single allele.
    """

    rng: RngState
    # By living allele.
    living_alleles: IntArray  # the allele's index in the genealogy
    living_traits: Matrix  # (dimensions, alleles); maintained and used only if `is_plain_gaussian`
    counts: Vector
    fitness: Matrix  # of each genotype, in the lower triangle, divided by exp(log_scale[0])
    log_scale: Vector
    scratch: Matrix  # each row has SIMD_WIDTH entries for every living allele
    # The genealogy: by allele, in order of origin; 0 is the ancestor.
    parent: IntArray
    depth: IntArray  # number of mutations carried
    origin_generation: IntArray
    phenotype: Matrix  # (alleles + 1, dimensions); the last row is scratch
    mutation_mask: IntArray  # in validation runs: bit mask of the listed mutations carried
    order_rank: IntArray  # in validation runs: rank of the first order that extends this allele's order
    # The history. Each row of `epochs` has offsets into the two flat arrays that follow.
    epochs: IntArray
    epoch_members: IntArray
    epoch_counts: Vector


def allocate_population(model: GeometricModel, capacity_factor: int = 1) -> PopulationState:
    """Return uninitialised state for `model`, with `capacity_factor` times the typical capacity of a run."""
    mutation_supply = (
        model.mutation_rate * model.schedule[:, 1].max(initial=model.population_size) * model.ploidy
    )
    max_living, max_alleles, max_epochs = compute_capacities(
        mutation_supply, model.generations, len(model.schedule), capacity_factor
    )
    return PopulationState(
        rng=np.empty(4, np.uint64),
        living_alleles=np.empty(max_living, np.int64),
        living_traits=allocate_aligned_zeros(model.dimensions, max_living),
        counts=allocate_aligned_zeros(max_living),
        fitness=allocate_aligned_zeros(max_living, max_living),
        log_scale=np.empty(1),
        scratch=allocate_multinomial_scratch(max_living),
        parent=np.empty(max_alleles, np.int64),
        depth=np.empty(max_alleles, np.int64),
        origin_generation=np.empty(max_alleles, np.int64),
        phenotype=np.empty((max_alleles + 1, model.dimensions)),
        mutation_mask=np.empty(max_alleles, np.int64),
        order_rank=np.empty(max_alleles, np.int64),
        epochs=np.empty((max_epochs, 6), np.int64),
        epoch_members=np.empty(max_epochs * max_living, np.int64),
        epoch_counts=np.empty((model.generations + 1) * max_living),
    )


@jit_inline
def get_epoch_layout(population: PopulationState, epoch: int) -> tuple[int, int, int, int, int]:
    """Return the first generation, row count, allele count, member offset and count offset of `epoch`.

    `epoch` is the index of a logged sequence of generations with the same living alleles. Their genealogy
    indices start at the member offset in `population.epoch_members`. Their copy numbers start at the count
    offset in `population.epoch_counts`, with a row per generation, or one row if there is a single allele.
    """
    row = population.epochs[epoch]
    return (
        row[EPOCH_FIRST_GENERATION],
        row[EPOCH_ROW_COUNT],
        row[EPOCH_ALLELE_COUNT],
        row[EPOCH_MEMBER_OFFSET],
        row[EPOCH_COUNT_OFFSET],
    )


@jit_inline
def initialize_population(model: GeometricModel, population: PopulationState) -> None:
    """Reset `population` so that every gene copy is the ancestral allele of `model`."""
    population.living_alleles[0] = 0
    population.counts[0] = count_gene_copies(model)
    population.parent[0] = -1
    population.depth[0] = population.origin_generation[0] = population.mutation_mask[
        0
    ] = population.order_rank[0] = 0
    for axis in range(model.dimensions):
        population.phenotype[0, axis] = population.living_traits[axis, 0] = (
            model.initial_distance if axis == 0 else 0.0
        )


@jit_inline
def compute_genotype_log_fitness(
    model: GeometricModel, genealogy: Genealogy, first: int, second: int, generation: int
) -> float:
    """Return the log fitness, under `model` in `generation`, of the allele pair `first` and `second`.

    Both are indices into `genealogy`: a population's `parent`, `phenotype` and `mutation_mask` arrays.
    """
    phenotype = genealogy[1]
    shared_row = first if model.dominance == 0.5 else _find_shared_phenotype_row(genealogy, first, second)
    first_phenotype, second_phenotype = phenotype[first], phenotype[second]
    return compute_pair_log_fitness(
        model, first_phenotype, second_phenotype, phenotype[shared_row], generation
    )


@jit_inline
def _find_shared_phenotype_row(genealogy: Genealogy, first: int, second: int) -> int:
    """Return the phenotype row for the mutations that the alleles `first` and `second` both carry.

    Both are indices into `genealogy`: a population's `parent`, `phenotype` and `mutation_mask` arrays. The
    result is the row index of their most recent common ancestor. If mutations can recur, so that `first` has
    a nonzero mask, it is the index of the last row of `phenotype`, which is filled here.
    """
    parent, phenotype, mutation_mask = genealogy
    if not mutation_mask[first]:
        while first != second:  # a parent's index is lower than its child's
            first, second = parent[max(first, second)], min(first, second)
        return first
    # Listed mutations recur, so alleles share some that their common ancestor lacked.
    shared_phenotype = phenotype[-1]
    for axis in range(len(shared_phenotype)):
        shared_phenotype[axis] = phenotype[0, axis]
    while first:
        if (mutation_mask[first] ^ mutation_mask[parent[first]]) & mutation_mask[second]:
            for axis in range(len(shared_phenotype)):
                shared_phenotype[axis] += phenotype[first, axis] - phenotype[parent[first], axis]
        first = parent[first]
    return len(phenotype) - 1


@jit_inline
def fill_fitness_row(
    model: GeometricModel, population: PopulationState, position: int, generation: int
) -> None:
    """Fill row `position` of `population.fitness`, up to the diagonal, under `model` in `generation`.

    The row holds the genotypes that the living allele at `position` forms with itself and with the living
    alleles before it, divided by exp(`population.log_scale[0]`).
    """
    living, traits, row = population.living_alleles, population.living_traits, population.fitness[position]
    phenotype, slope = population.phenotype[living[position]], LOG2_E
    if is_plain_gaussian(model):
        slope *= 0.25 * compute_gaussian_slope(model)
        # Each sum is a serial dependency chain, so two are interleaved. The last vector may be done twice.
        for start in range(0, position, 2 * SIMD_WIDTH):
            next_start = start + SIMD_WIDTH if start + SIMD_WIDTH < position else start
            sums = next_sums = make_zero_vector()
            for axis in range(len(phenotype)):
                pair_sum = load_vector(traits, (axis, start)) + phenotype[axis]
                next_pair_sum = load_vector(traits, (axis, next_start)) + phenotype[axis]
                sums, next_sums = sums + pair_sum * pair_sum, next_sums + next_pair_sum * next_pair_sum
            store_vector(row, start, sums)
            store_vector(row, next_start, next_sums)
        squared_norm = 0.0
        for axis in range(len(phenotype)):
            traits[axis, position] = phenotype[axis]
            squared_norm += compute_square(phenotype[axis])
        row[position] = 4.0 * squared_norm
    else:
        genealogy = population.parent, population.phenotype, population.mutation_mask
        _fill_log_fitness_row(model, genealogy, living[: position + 1], generation, row)
    # A separate loop, because the CPU overlaps short dependency chains better than one long chain.
    shift = -population.log_scale[0] * LOG2_E
    for start in range(0, position + 1, SIMD_WIDTH):
        store_vector(row, start, compute_exp2(multiply_add(load_vector(row, start), slope, shift)))


@jit_inline
def fill_log_fitness(
    model: GeometricModel,
    population: PopulationState,
    alleles: IntArray,
    generation: int,
    log_fitness: Matrix,
) -> float:
    """Set `log_fitness[i, j]`, for j <= i, to the log fitness of `alleles[i]` with `alleles[j]`.

    `alleles`, of shape (n,), holds genealogy indices in `population`, and `log_fitness` has at least n rows
    and columns. Fitness is that of `model` in `generation`. Return the highest value.
    """
    genealogy = population.parent, population.phenotype, population.mutation_mask
    max_log_fitness = -math.inf
    for i in range(len(alleles)):
        max_log_fitness = max(
            max_log_fitness,
            _fill_log_fitness_row(model, genealogy, alleles[: i + 1], generation, log_fitness[i]),
        )
    return max_log_fitness


@jit_no_alloc
def _fill_log_fitness_row(
    model: GeometricModel, genealogy: Genealogy, alleles: IntArray, generation: int, log_fitness: Vector
) -> float:
    """Set `log_fitness[i]` to the log fitness of `alleles[-1]` with `alleles[i]`; return the highest value.

    Fitness is that of `model` in `generation`. `alleles` holds indices into `genealogy`: a population's
    `parent`, `phenotype` and `mutation_mask` arrays. It takes those, not the population, because it is not
    inlined and a call copies every array's header.
    """
    max_log_fitness = -math.inf
    for partner in range(len(alleles)):
        log_fitness[partner] = compute_genotype_log_fitness(
            model, genealogy, alleles[-1], alleles[partner], generation
        )
        max_log_fitness = max(max_log_fitness, log_fitness[partner])
    return max_log_fitness


@jit_inline
def fill_relative_fitness(
    model: GeometricModel, population: PopulationState, alleles: IntArray, generation: int, fitness: Matrix
) -> float:
    """Fill the symmetric matrix `fitness` for each pair of `alleles`, scaled to a maximum of 1.

    `alleles`, of shape (n,), holds genealogy indices in `population`, and `fitness[:n, :n]` receives their
    genotype fitnesses under `model` in `generation`. Return the highest log fitness before scaling. If every
    genotype is lethal, that is -infinity and the fitnesses are 0.
    """
    max_log_fitness = fill_log_fitness(model, population, alleles, generation, fitness)
    for i in range(len(alleles)):
        for j in range(i + 1):
            fitness[i, j] = fitness[j, i] = (
                0.0 if max_log_fitness == -math.inf else math.exp(fitness[i, j] - max_log_fitness)
            )
    return max_log_fitness


@jit_inline
def rescale_fitness(
    model: GeometricModel, population: PopulationState, allele_count: int, generation: int
) -> bool:
    """Recompute `population.fitness` for its `allele_count` living alleles, under `model` in `generation`.

    The maximum is scaled to 1, so that no fitness that matters underflows. Return whether any genotype has a
    nonzero fitness.
    """
    max_log_fitness = fill_relative_fitness(
        model, population, population.living_alleles[:allele_count], generation, population.fitness
    )
    if max_log_fitness > -math.inf:
        population.log_scale[0] = max_log_fitness
    return max_log_fitness > -math.inf


@jit_inline
def drop_lost_alleles(population: PopulationState, allele_count: int) -> int:
    """Remove those of the `allele_count` living alleles of `population` that have no copies.

    The last allele moves into each vacated position. Return the number of alleles that remain.
    """
    counts, fitness, traits = population.counts, population.fitness, population.living_traits
    for position in range(allele_count - 1, -1, -1):
        if counts[position] == 0.0:
            allele_count -= 1
            if position < allele_count:
                counts[position] = counts[allele_count]
                population.living_alleles[position] = population.living_alleles[allele_count]
                for axis in range(len(traits)):
                    traits[axis, position] = traits[axis, allele_count]
                last_row, row = fitness[allele_count], fitness[position]
                for start in range(0, position, SIMD_WIDTH):
                    store_vector(row, start, load_vector(last_row, start))
                row[position] = last_row[allele_count]
                for later_position in range(position + 1, allele_count):
                    fitness[later_position, position] = last_row[later_position]
    return allele_count


@jit_no_alloc
def compute_log_mean_fitness(
    model: GeometricModel, population: PopulationState, allele_count: int, generation: int
) -> float:
    """Return the log mean fitness of `population`, over genotypes in Hardy-Weinberg proportions.

    `allele_count` is the number of living alleles. If needed, fitnesses are first rescaled under `model` in
    `generation`. The result is -infinity if every genotype is lethal.
    """
    counts, scratch = population.counts, population.scratch
    total_weight = compute_selection_weights(counts, population.fitness, allele_count, scratch[0])
    if not MIN_TOTAL_WEIGHT < total_weight < MAX_TOTAL_WEIGHT:
        if not rescale_fitness(model, population, allele_count, generation):
            return -math.inf
        total_weight = compute_selection_weights(counts, population.fitness, allele_count, scratch[0])
    copy_count = 0.0
    for position in range(allele_count):
        copy_count += counts[position]
    log_pair_mean: float = population.log_scale[0] + math.log(total_weight / (copy_count * copy_count))
    return log_pair_mean if model.ploidy == 2 else 0.5 * log_pair_mean
