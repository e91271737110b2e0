"""Haploid Wright-Fisher populations on a measured landscape: mutation, then selection and sampling.

Individuals are counted by lineage: those with the same genotype and, if orders are tracked, the same order
of mutations. Nothing is approximated, so clonal interference and valley crossing need no special treatment.
"""

import math
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from evobatch.fgm.rng import RngState, draw_uniform, seed_stream, split_key_words
from evobatch.fgm.simulation.multinomial import allocate_multinomial_scratch, draw_multinomial
from evobatch.fgm.simulation.wright_fisher import count_preceding_orders, draw_next_mutation_slot
from evobatch.landscapes.genotypes import AlleleCodes
from evobatch.landscapes.neighbour_graph import NeighbourGraph
from evobatch.numerics.arrays import Float64Array, IntArray
from evobatch.numerics.jit import jit_inline, jit_no_alloc

NO_ORDER = -1  # the rank of a lineage that has had a back mutation
INITIAL_LINEAGE_CAPACITY = 256
_HASH_MULTIPLIER = 0x2545F4914F6CDD1D


class PopulationModel(NamedTuple):
    """The settings of the simulated populations."""

    population_size: int
    mutation_rate: float  # per locus, individual and generation
    has_reversions: bool  # whether a locus can mutate back to its ancestral allele
    max_generations: int


class PopulationLandscape(NamedTuple):
    """The genotypes that a population can have. The ancestor is genotype 0."""

    graph: NeighbourGraph
    allele_codes: AlleleCodes  # shape (genotypes, loci)
    allele_counts: IntArray  # by locus; a mutation gives each other allele with equal probability
    log_fitness: Float64Array  # by genotype
    bit_masks: IntArray  # by genotype, for biallelic loci; empty if orders are not tracked
    target: int  # a genotype index, or -1 if the target is not measured


class PopulationOutcomes(NamedTuple):
    """How each run ended. Each array has shape (runs,)."""

    genotypes: IntArray  # the target if it passed one half, and else the commonest genotype
    generations: IntArray
    order_ranks: IntArray  # lexicographic rank of the order of the target's commonest lineage, or NO_ORDER
    has_arrived: NDArray[np.bool_]


class _Lineages(NamedTuple):
    """Preallocated arrays by lineage, and scratch space."""

    genotypes: IntArray
    order_ranks: IntArray  # rank of the first order that extends the lineage's own
    counts: Float64Array
    fitness: Float64Array  # relative to the fittest lineage
    hash_table: IntArray  # (2 × capacity, 2): a lineage, and the stamp for which that entry is valid
    scratch: Float64Array
    genotype_counts: Float64Array  # by genotype; zero between runs


def simulate_populations(
    model: PopulationModel, landscape: PopulationLandscape, key: int, replicates: range
) -> PopulationOutcomes:
    """Simulate populations from the ancestor until the target's frequency exceeds 1/2, or `max_generations`.

    Parameters
    ----------
    model
        The size of the haploid Wright-Fisher population, its mutation rate and its generation limit.
    landscape
        The genotypes, their log fitness and the target. A mutation to any other genotype does not occur.
    key
        Key of the random streams, from `compute_stream_key`.
    replicates
        Consecutive replicate numbers. Each has its own stream, so results do not depend on the chunking.

    Returns
    -------
    PopulationOutcomes
        Arrays of shape (replicates,): `genotypes`, the index of the commonest genotype at the end;
        `generations`, the last generation; `has_arrived`; and `order_ranks`, the 0-based lexicographic rank
        of the order in which the target's mutations arose, or -1 without arrival or after a back mutation.
        The ranks are meaningful only if `landscape.bit_masks` is not empty.
    """
    outcomes = PopulationOutcomes(*(np.zeros(len(replicates), dtype) for dtype in (int, int, int, bool)))
    row, capacity, rng = 0, INITIAL_LINEAGE_CAPACITY, np.empty(4, np.uint64)
    while row < len(replicates):
        lineages = _Lineages(
            np.zeros(capacity, int),
            np.zeros(capacity, int),
            np.zeros(capacity),
            np.zeros(capacity),
            np.zeros((2 * capacity, 2), int),
            allocate_multinomial_scratch(capacity),
            np.zeros(len(landscape.log_fitness)),
        )
        row = _fill_outcomes(
            model, landscape, lineages, rng, split_key_words(key), replicates.start, row, outcomes
        )
        capacity *= 4
    return outcomes


@jit_no_alloc
def _fill_outcomes(
    model: PopulationModel,
    landscape: PopulationLandscape,
    lineages: _Lineages,
    rng: RngState,
    key: NDArray[np.uint64],
    first_replicate: int,
    first_row: int,
    outcomes: PopulationOutcomes,
) -> int:
    """Simulate one population for each row of `outcomes` from `first_row` on, and write its result there.

    `model` has the population's settings, `landscape` its genotypes and target, and `outcomes` arrays of
    shape (runs,). Row r is the replicate `first_replicate` + r, whose random stream is seeded from `key` into
    the state `rng`, both four 64-bit words. `lineages` is preallocated working memory. Returns the first row
    that it was too small for, or the number of rows if all were filled.
    """
    size, stamp = float(model.population_size), 0
    # Every locus of every individual is a slot, and the gaps between mutated slots are geometric.
    slot_count, mean_gap = size * len(landscape.allele_counts), -1.0 / math.log1p(-model.mutation_rate)
    for row in range(first_row, len(outcomes.genotypes)):
        seed_stream(rng, key, first_replicate + row, 0)
        lineages.genotypes[0], lineages.order_ranks[0], lineages.counts[0], lineages.fitness[0] = (
            0,
            0,
            size,
            1.0,
        )
        lineage_count, generation, has_arrived = 1, 0, landscape.target == 0
        next_mutation, slot = draw_next_mutation_slot(
            rng, slot_count, mean_gap, model.max_generations, 1, -1.0
        )
        while not has_arrived and generation < model.max_generations:
            if lineage_count == 1 and next_mutation > generation + 1:
                generation = min(next_mutation - 1, model.max_generations)
                continue
            generation += 1
            if next_mutation == generation:
                stamp += 1
                lineage_count, next_mutation, slot = _mutate_population(
                    model, landscape, lineages, rng, lineage_count, stamp, mean_gap, generation, slot
                )
                if lineage_count < 0:
                    return row
                lineage_count = _drop_lost_lineages(lineages, lineage_count)
                if not _rescale_fitness(landscape, lineages, lineage_count):
                    break
            total_weight = 0.0
            for lineage in range(lineage_count):
                lineages.scratch[0, lineage] = lineages.counts[lineage] * lineages.fitness[lineage]
                total_weight += lineages.scratch[0, lineage]
            draw_multinomial(rng, size, total_weight, lineages.scratch, lineages.counts[:lineage_count])
            lineage_count, target_count = _drop_lost_lineages(lineages, lineage_count), 0.0
            for lineage in range(lineage_count):
                target_count += lineages.counts[lineage] * (lineages.genotypes[lineage] == landscape.target)
            has_arrived = 2.0 * target_count > size
        genotype, order_rank = _find_top_genotype(lineages, lineage_count)
        outcomes.genotypes[row], outcomes.generations[row] = genotype, generation
        outcomes.order_ranks[row] = order_rank if has_arrived else NO_ORDER
        outcomes.has_arrived[row] = has_arrived
    return len(outcomes.genotypes)


@jit_inline
def _mutate_population(
    model: PopulationModel,
    landscape: PopulationLandscape,
    lineages: _Lineages,
    rng: RngState,
    lineage_count: int,
    stamp: int,
    mean_gap: float,
    generation: int,
    slot: float,
) -> tuple[int, int, float]:
    """Apply all mutations of `generation` to the first `lineage_count` entries of `lineages`, in place.

    A lineage is the individuals that share a genotype and an order of mutations. A slot is individual × loci
    + locus, and `slot` is that of the first mutation; the gaps to the others are drawn from `rng`, with
    `mean_gap` = -1 / log(1 - mutation rate). `model` gives the population size and whether mutations revert,
    and only genotypes of `landscape` can arise. `stamp` is a number not used before, which empties the hash
    table. Returns (new lineage count, or -1 if `lineages` is full; generation of the next mutation; its
    slot).
    """
    locus_count, unmutated_counts = len(landscape.allele_counts), lineages.scratch[0]
    for lineage in range(lineage_count):
        unmutated_counts[lineage] = lineages.counts[lineage]
        _find_or_insert_lineage(lineages, lineage, stamp)
    # Two mutations of one individual are applied along the genome, so its direction must be random.
    is_reversed, next_mutation = draw_uniform(rng) < 0.5, generation
    parent, individuals_end, lineage, previous_individual = 0, unmutated_counts[0], 0, -1.0
    while next_mutation == generation:
        if lineage_count == len(lineages.counts):
            return -1, next_mutation, slot
        individual = np.floor(slot / locus_count)
        locus = int(slot - individual * locus_count)
        locus = locus_count - 1 - locus if is_reversed else locus
        while individual >= individuals_end:
            parent += 1
            individuals_end += unmutated_counts[parent]
        lineage, previous_individual = lineage if individual == previous_individual else parent, individual
        genotype, rank = lineages.genotypes[lineage], lineages.order_ranks[lineage]
        allele = int(draw_uniform(rng) * (landscape.allele_counts[locus] - 1))
        allele += allele >= landscape.allele_codes[genotype, locus]
        mutant = (
            _find_neighbour(landscape.graph, genotype, locus, allele)
            if allele or model.has_reversions
            else -1
        )
        if mutant >= 0:
            if len(landscape.bit_masks):
                is_direct = rank != NO_ORDER and allele > 0
                mask = landscape.bit_masks[genotype]
                rank = rank + count_preceding_orders(mask, locus, locus_count) if is_direct else NO_ORDER
            lineages.genotypes[lineage_count], lineages.order_ranks[lineage_count] = mutant, rank
            lineages.counts[lineage_count] = 0.0
            lineages.counts[lineage] -= 1.0
            lineage = _find_or_insert_lineage(lineages, lineage_count, stamp)
            lineages.counts[lineage] += 1.0
            lineage_count += lineage == lineage_count
        next_mutation, slot = draw_next_mutation_slot(
            rng, float(model.population_size * locus_count), mean_gap, model.max_generations, generation, slot
        )
    return lineage_count, next_mutation, slot


@jit_inline
def _find_neighbour(graph: NeighbourGraph, genotype: int, locus: int, allele: int) -> int:
    """Return the genotype of `graph` that is `genotype` with `allele` at `locus`, or -1 if there is none.

    `genotype` and the result are genotype indices in `graph`, which links genotypes one mutation apart.
    `locus` is a 0-based index, and `allele` an allele code, with 0 for ancestral.
    """
    for row in range(graph.clique_offsets[genotype], graph.clique_offsets[genotype + 1]):
        if graph.clique_loci[row] == locus:
            for member in range(graph.clique_bounds[row, 0], graph.clique_bounds[row, 1]):
                if graph.member_alleles[member] == allele:
                    return int(graph.clique_members[member])
            break
    return -1


@jit_inline
def _find_or_insert_lineage(lineages: _Lineages, candidate: int, stamp: int) -> int:
    """Return the index of the hashed lineage with the same genotype and order rank as lineage `candidate`.

    `candidate` indexes the arrays of `lineages`. If `lineages.hash_table` has no such lineage, `candidate` is
    inserted and returned. Only entries marked with `stamp` are valid, so a new `stamp` empties the table.
    """
    table, genotype, rank = (
        lineages.hash_table,
        lineages.genotypes[candidate],
        lineages.order_ranks[candidate],
    )
    slot = ((genotype * _HASH_MULTIPLIER) ^ rank) * _HASH_MULTIPLIER >> 32
    while True:
        slot &= len(table) - 1
        if table[slot, 1] != stamp:
            table[slot, 0], table[slot, 1] = candidate, stamp
        lineage = table[slot, 0]
        if lineages.genotypes[lineage] == genotype and lineages.order_ranks[lineage] == rank:
            return int(lineage)
        slot += 1


@jit_inline
def _drop_lost_lineages(lineages: _Lineages, lineage_count: int) -> int:
    """Remove those of the first `lineage_count` `lineages` that are empty, and return how many remain.

    A lineage is a group of identical individuals, and is empty if its count is 0. The others are moved, in
    place and in order, to the start of the arrays.
    """
    kept = 0
    for lineage in range(lineage_count):
        lineages.genotypes[kept], lineages.order_ranks[kept] = (
            lineages.genotypes[lineage],
            lineages.order_ranks[lineage],
        )
        lineages.counts[kept], lineages.fitness[kept] = lineages.counts[lineage], lineages.fitness[lineage]
        kept += lineages.counts[lineage] > 0.0
    return kept


@jit_inline
def _rescale_fitness(landscape: PopulationLandscape, lineages: _Lineages, lineage_count: int) -> bool:
    """Set the fitness of the first `lineage_count` `lineages`, and return whether any of them is viable.

    `lineages.fitness` receives the fitness of each lineage's genotype, from `landscape.log_fitness`, relative
    to the fittest of them. A genotype is viable if its log fitness is above -inf.
    """
    max_log_fitness = -math.inf
    for lineage in range(lineage_count):
        max_log_fitness = max(max_log_fitness, landscape.log_fitness[lineages.genotypes[lineage]])
    for lineage in range(lineage_count):
        lineages.fitness[lineage] = math.exp(
            landscape.log_fitness[lineages.genotypes[lineage]] - max_log_fitness
        )
    return max_log_fitness > -math.inf


@jit_inline
def _find_top_genotype(lineages: _Lineages, lineage_count: int) -> tuple[int, int]:
    """Return the commonest genotype in the first `lineage_count` `lineages`, and its commonest order rank.

    A lineage is the individuals that share a genotype and an order of mutations. The result is a genotype
    index, and the lexicographic rank of the order of its largest lineage, or -1 after a back mutation.
    """
    totals, genotypes, top = lineages.genotype_counts, lineages.genotypes, 0
    for lineage in range(lineage_count):
        totals[genotypes[lineage]] += lineages.counts[lineage]
    for lineage in range(lineage_count):
        excess = totals[genotypes[lineage]] - totals[genotypes[top]]
        if excess > 0.0 or (excess == 0.0 and lineages.counts[lineage] > lineages.counts[top]):
            top = lineage
    for lineage in range(lineage_count):
        totals[genotypes[lineage]] = 0.0
    return genotypes[top], lineages.order_ranks[top]
