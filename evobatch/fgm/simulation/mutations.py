"""The mutations on an allele: their effects on fitness, and when they arose and established."""

import math

import numpy as np

from evobatch.fgm.model import GeometricModel, Matrix, compute_square
from evobatch.fgm.simulation.population import (
    EPOCH_COPY_COUNT,
    EPOCH_FIRST_GENERATION,
    PopulationState,
    fill_log_fitness,
    get_epoch_layout,
)
from evobatch.fgm.simulation.walks import find_ancestor_at_depth
from evobatch.numerics.arrays import Float64Array, IntArray
from evobatch.numerics.jit import jit_alloc, jit_inline, jit_no_alloc

# Columns of a mutation record. Gains are in log fitness, relative to the parent allele's homozygote.
(
    ORIGIN_COLUMN,
    ESTABLISHED_COLUMN,
    GAIN_COLUMN,
    HETEROZYGOUS_GAIN_COLUMN,
    ESTABLISHED_GAIN_COLUMN,
    SIZE_COLUMN,
) = range(MUTATION_COLUMN_COUNT := 6)


@jit_alloc
def record_mutations(
    model: GeometricModel,
    population: PopulationState,
    epoch_count: int,
    final_allele: int,
    establishment_frequency: float,
    records: Matrix,
) -> None:
    """Fill one row of `records` for each of the first mutations on the lineage of `final_allele`.

    Parameters
    ----------
    model, population, epoch_count
        The model, the population after a run, and the number of epochs that the run logged.
    final_allele
        Genealogy index of an allele with at least `len(records)` mutations.
    establishment_frequency
        A mutation is established once its carriers exceed this frequency.
    records
        Output, with shape (mutations, MUTATION_COLUMN_COUNT): the generations of origin and establishment;
        the log fitness gain over the parent allele as a homozygote, as a heterozygote and at establishment;
        and the phenotypic size. Values at establishment are NaN if the mutation never established.
    """
    pair, log_fitness = np.empty(2, np.int64), np.empty((2, 2))
    ploidy_scale = model.ploidy / 2  # a haploid's pair has twice its log fitness
    epoch, established_generation = 0, 0
    for step in range(len(records)):
        allele, record = find_ancestor_at_depth(population, final_allele, step + 1), records[step]
        parent, origin_generation = population.parent[allele], population.origin_generation[allele]
        if established_generation >= 0:  # a mutation is never more frequent than its predecessor
            while (
                epoch < epoch_count - 1
                and population.epochs[epoch, EPOCH_FIRST_GENERATION] < origin_generation
            ):
                epoch += 1
            epoch, established_generation = _find_first_passage(
                population, epoch, epoch_count, allele, establishment_frequency
            )
        record[ORIGIN_COLUMN], record[ESTABLISHED_COLUMN] = (
            origin_generation,
            established_generation if established_generation >= 0 else math.nan,
        )
        pair[0], pair[1], record[ESTABLISHED_GAIN_COLUMN] = parent, allele, math.nan
        if established_generation >= 0:
            fill_log_fitness(model, population, pair, established_generation, log_fitness)
            record[ESTABLISHED_GAIN_COLUMN] = ploidy_scale * (log_fitness[1, 1] - log_fitness[0, 0])
        # Selection first acts on a mutant one generation before it is first counted.
        fill_log_fitness(model, population, pair, origin_generation - 1, log_fitness)
        record[GAIN_COLUMN], record[HETEROZYGOUS_GAIN_COLUMN] = (
            ploidy_scale * (log_fitness[1, 1] - log_fitness[0, 0]),
            log_fitness[1, 0] - log_fitness[0, 0],
        )
        squared_size = 0.0
        for axis in range(model.dimensions):
            squared_size += compute_square(
                population.phenotype[allele, axis] - population.phenotype[parent, axis]
            )
        record[SIZE_COLUMN] = math.sqrt(squared_size)


@jit_no_alloc
def record_mutation_counts(
    population: PopulationState, epoch_count: int, record_every: int, mutation_counts: IntArray
) -> None:
    """Set `mutation_counts[i]` to the mutations on the commonest allele in generation i × `record_every`.

    `population` has logged `epoch_count` epochs, which are sequences of generations with the same living
    alleles. `mutation_counts` has shape (records,). Entry 0 is left unchanged, and the entries after an
    extinction are those of the last generation.
    """
    epoch = 0
    for record in range(1, len(mutation_counts) if epoch_count else 0):
        generation = record * record_every
        while epoch + 1 < epoch_count and population.epochs[epoch + 1, EPOCH_FIRST_GENERATION] <= generation:
            epoch += 1
        first_generation, row_count, allele_count, member_offset, count_offset = get_epoch_layout(
            population, epoch
        )
        row_offset, top_position = (
            count_offset + min(generation - first_generation, row_count - 1) * allele_count,
            0,
        )
        for position in range(allele_count):
            if (
                population.epoch_counts[row_offset + position]
                > population.epoch_counts[row_offset + top_position]
            ):
                top_position = position
        mutation_counts[record] = population.depth[population.epoch_members[member_offset + top_position]]


def convert_mutation_records(records: Float64Array, ploidy: int) -> dict[str, Float64Array]:
    """Convert `records`, of shape (..., MUTATION_COLUMN_COUNT), to named arrays of shape (...).

    `records` is from `record_mutations`. The result has each mutation's `generation` of origin, the
    generation in which it `established`, its phenotypic `size`, and its selection coefficients `selection`
    (at origin) and `selection_when_established`. If `ploidy` is 2, it also has `heterozygous_selection` and
    `dominance` (NaN if `selection` is 0). Values at establishment are NaN if the mutation never established.
    """
    with np.errstate(all="ignore"):
        selection = np.expm1(records[..., GAIN_COLUMN])
        columns = {
            "generation": records[..., ORIGIN_COLUMN].astype(np.int64),
            "established": records[..., ESTABLISHED_COLUMN],
            "size": records[..., SIZE_COLUMN],
            "selection": selection,
            "selection_when_established": np.expm1(records[..., ESTABLISHED_GAIN_COLUMN]),
        }
        if ploidy == 2:
            heterozygous = columns["heterozygous_selection"] = np.expm1(
                records[..., HETEROZYGOUS_GAIN_COLUMN]
            )
            columns["dominance"] = np.where(selection == 0.0, np.nan, heterozygous / selection)
    return columns


@jit_inline
def _find_first_passage(
    population: PopulationState, first_epoch: int, epoch_count: int, allele: int, frequency: float
) -> tuple[int, int]:
    """Return the epoch and generation in which `allele` and its descendants first exceed `frequency`.

    `allele` is a genealogy index in `population`, which has logged `epoch_count` epochs: sequences of
    generations with the same living alleles. The search starts at the index `first_epoch`, and returns
    (`epoch_count`, -1) if they never do.
    """
    is_carrier = population.scratch[0]
    for epoch in range(first_epoch, epoch_count):
        first_generation, row_count, allele_count, member_offset, count_offset = get_epoch_layout(
            population, epoch
        )
        for position in range(allele_count):
            member = population.epoch_members[member_offset + position]
            is_carrier[position] = (
                find_ancestor_at_depth(population, member, population.depth[allele]) == allele
            )
        for row in range(row_count):
            carrier_copies = 0.0
            for position in range(allele_count):
                carrier_copies += (
                    is_carrier[position]
                    * population.epoch_counts[count_offset + row * allele_count + position]
                )
            if carrier_copies > frequency * population.epochs[epoch, EPOCH_COPY_COUNT]:
                return epoch, first_generation + row
    return epoch_count, -1
