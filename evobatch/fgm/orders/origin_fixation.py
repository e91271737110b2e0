"""An origin-fixation approximation of a walk's population, whose state is called a particle.

The residents are at their fittest equilibrium. Mutations arise from the model, establish with their invasion
probability, and join the residents after the time that a sweep takes, so that overlapping sweeps compete.
Alleles are indices into a `Genealogy`, and times are in generations.
"""

import math

import numpy as np
from numpy.typing import NDArray

from evobatch.fgm.model import GeometricModel, Matrix, Vector, count_gene_copies, draw_mutation
from evobatch.fgm.orders.invasion import INVADER, TARGET_FRACTION, compute_invasion_probability
from evobatch.fgm.orders.sswm import WRIGHT_FISHER, FixationRule, compute_step_weight
from evobatch.fgm.rng import RngState, draw_exponential, draw_uniform, seed_stream
from evobatch.fgm.simulation.equilibria import find_fittest_equilibrium
from evobatch.fgm.simulation.population import Genealogy, compute_genotype_log_fitness
from evobatch.numerics.jit import jit_alloc, jit_inline, jit_no_alloc

MAX_PARTICLE_ALLELES = 12
# A particle is a row of floats: its number of alleles, the focal allele's genealogy index, the generations
# spent with three or more residents, and then three blocks with a slot for each allele. A resident has the
# arrival time infinity, and an allele that is still sweeping has the frequency 0.
ALLELE_COUNT, FOCAL_ALLELE, CROWDED_GENERATIONS, ALLELES = range(4)
FREQUENCIES, ARRIVALS, PARTICLE_WIDTH = (ALLELES + block * MAX_PARTICLE_ALLELES for block in (1, 2, 3))
# Within this many units of 1/√(gene copies) of neutrality, a recessive advantage can decide an invasion.
RECESSIVE_GAIN_RANGE = 2.0


def create_ancestral_particle() -> Vector:
    """Return the population state (particle) in which the ancestor, allele 0, is fixed and is followed.

    The shape is (PARTICLE_WIDTH,): the allele count, the followed (focal) allele, the generations with three
    or more residents, and then blocks of each allele's index, frequency and arrival time.
    """
    particle = np.zeros(PARTICLE_WIDTH)
    particle[[ALLELE_COUNT, FREQUENCIES, ARRIVALS]] = 1.0, 1.0, math.inf
    return particle


@jit_alloc
def draw_mutation_pool(model: GeometricModel, key: NDArray[np.uint64], size: int) -> Matrix:
    """Return the phenotypic effects of `size` random mutations of `model`, with shape (`size`, dimensions).

    `key` (4,), from `split_key_words`, seeds the random stream.
    """
    rng, vectors = np.empty(4, np.uint64), np.empty((size, model.dimensions))
    seed_stream(rng, key, -1, 0)
    for row in range(size):
        draw_mutation(model, rng, vectors, row)
    return vectors


@jit_inline
def can_sweep(probability: float, copy_count: float) -> bool:
    """Return whether an invasion `probability` is at least twice neutral, for `copy_count` gene copies."""
    return probability * copy_count >= 2.0


@jit_no_alloc
def _compute_log_fitness(model: GeometricModel, genealogy: Genealogy, first: int, second: int) -> float:
    """Return the log fitness under `model`, in generation 0, of the allele pair `first` and `second`.

    Both are row indices into `genealogy`: the parent, phenotype and mutation mask arrays by allele.
    """
    return compute_genotype_log_fitness(model, genealogy, first, second, 0)


@jit_inline
def _compute_gain(
    model: GeometricModel, genealogy: Genealogy, particle: Vector, log_mean: float, allele: int
) -> float:
    """Return the log marginal fitness of `allele` among the residents of `particle`, minus `log_mean`.

    `particle` (PARTICLE_WIDTH,) is a population's state, and its residents are the alleles with a positive
    frequency. They and `allele` are rows of `genealogy`. Fitness is that of `model`, and `log_mean` is
    normally the residents' log mean fitness.
    """
    if particle[ALLELE_COUNT] == 1.0:
        return _compute_log_fitness(model, genealogy, allele, int(particle[ALLELES])) - log_mean
    marginal = 0.0
    for slot in range(int(particle[ALLELE_COUNT])):
        if particle[FREQUENCIES + slot] > 0.0:
            log_fitness = _compute_log_fitness(model, genealogy, allele, int(particle[ALLELES + slot]))
            marginal += particle[FREQUENCIES + slot] * math.exp(min(log_fitness - log_mean, 500.0))
    return math.log(marginal)


@jit_no_alloc
def compute_resident_log_fitness(model: GeometricModel, genealogy: Genealogy, particle: Vector) -> float:
    """Return the log mean fitness of the residents of `particle` under `model`.

    `particle` (PARTICLE_WIDTH,) is a population's state, whose alleles are rows of `genealogy`. The residents
    are those with a positive frequency. They are at equilibrium, so each one's marginal fitness is the mean.
    """
    allele, reference = int(particle[ALLELES]), -1e300  # slot 0 always holds a resident
    for slot in range(int(particle[ALLELE_COUNT])):
        if particle[FREQUENCIES + slot] > 0.0:
            reference = max(
                reference, _compute_log_fitness(model, genealogy, allele, int(particle[ALLELES + slot]))
            )
    return reference + max(_compute_gain(model, genealogy, particle, reference, allele), -500.0)


@jit_no_alloc
def evaluate_invasion(
    model: GeometricModel, genealogy: Genealogy, particle: Vector, log_mean: float, allele: int
) -> tuple[float, float]:
    """Return the log fitness gain and the invasion probability of one copy of `allele` in `particle`.

    `particle` (PARTICLE_WIDTH,) is the state of a population of `model`. Its resident alleles and `allele`
    are rows of `genealogy`. The gain is the allele's log marginal fitness minus `log_mean`, the residents'
    log mean fitness, and is at least -100, even for a lethal allele.
    """
    copy_count = count_gene_copies(model)
    gain = max(_compute_gain(model, genealogy, particle, log_mean, allele), -100.0)
    if model.ploidy == 2 and gain * gain * copy_count < RECESSIVE_GAIN_RANGE * RECESSIVE_GAIN_RANGE:
        homozygous_gain = min(_compute_log_fitness(model, genealogy, allele, allele) - log_mean, 30.0)
        if homozygous_gain > 4.0 * abs(gain) + 1.0 / copy_count:
            return gain, _compute_recessive_probability(gain, homozygous_gain, copy_count)
    if gain * copy_count < -30.0:
        return gain, 0.0
    if abs(gain) * copy_count < 1e-6:
        return gain, 1.0 / copy_count
    return gain, compute_step_weight(gain, FixationRule(WRIGHT_FISHER, copy_count, False))


@jit_alloc
def _compute_recessive_probability(gain: float, homozygous_gain: float, copy_count: float) -> float:
    """Return the invasion probability among `copy_count` gene copies, treating the residents as one allele.

    `gain` and `homozygous_gain` are the invader's log fitness as a heterozygote and as a homozygote, minus
    that of the residents. One copy has invaded once it reaches the frequency TARGET_FRACTION.
    """
    fitness = np.empty((3, 3))
    for row in range(3):
        for column in range(3):
            copies = (row == INVADER) + (column == INVADER)
            fitness[row, column] = math.exp(0.0 if copies == 2 else gain * copies - homozygous_gain)
    return compute_invasion_probability(fitness, 1.0, copy_count, np.ceil(TARGET_FRACTION * copy_count))


@jit_no_alloc
def draw_established_mutant(
    model: GeometricModel,
    genealogy: Genealogy,
    particle: Vector,
    log_mean: float,
    allele: int,
    mutation_pool: Matrix,
    rng: RngState,
    time: float,
    stop_time: float,
    hazard: float,
) -> tuple[float, float, float, float]:
    """Draw mutants of the residents of `particle` into row `allele` of `genealogy` until one establishes.

    A mutant establishes if it escapes loss by drift.

    Parameters
    ----------
    model, rng
        The model, and the generator state.
    genealogy, allele
        The parent, phenotype and mutation mask arrays by allele, and a free row, which is overwritten.
    particle, log_mean
        The population's state, with shape (PARTICLE_WIDTH,), and its residents' log mean fitness.
    mutation_pool
        The phenotypic effects from which mutations are drawn, with shape (mutations, dimensions).
    time, stop_time
        The interval in which mutants arise, in generations.
    hazard
        An exponential variate. Each mutant that can sweep, with invasion probability p, adds log(1 - p) to
        it, and the one that takes it to 0 establishes.

    Returns
    -------
    tuple of four floats
        The mutant's time of origin, its log fitness minus `log_mean`, its invasion probability and 0; or, if
        none establishes, `stop_time`, 0, 0 and the remaining hazard.
    """
    parent, phenotype, _ = genealogy
    copy_count, row = count_gene_copies(model), int(draw_uniform(rng) * len(mutation_pool))
    min_log_fitness = log_mean - (model.ploidy == 2) * RECESSIVE_GAIN_RANGE / math.sqrt(copy_count)
    while True:
        time += draw_exponential(rng) / (copy_count * model.mutation_rate)
        if time >= stop_time:
            return stop_time, 0.0, 0.0, hazard
        remaining_frequency, row = draw_uniform(rng), row + 1 if row + 1 < len(mutation_pool) else 0
        for slot in range(int(particle[ALLELE_COUNT])):
            if remaining_frequency >= 0.0 and particle[FREQUENCIES + slot] > 0.0:
                parent[allele] = int(particle[ALLELES + slot])
                remaining_frequency -= particle[FREQUENCIES + slot]
        mutant_phenotype, parent_phenotype = phenotype[allele], phenotype[parent[allele]]
        for axis in range(len(mutant_phenotype)):
            mutant_phenotype[axis] = parent_phenotype[axis] + mutation_pool[row, axis]
        can_invade = False  # most mutants are rejected here, without an exponential
        for slot in range(int(particle[ALLELE_COUNT])):
            if particle[FREQUENCIES + slot] > 0.0:
                resident = int(particle[ALLELES + slot])
                log_fitness = compute_genotype_log_fitness(model, genealogy, allele, resident, 0)
                can_invade |= log_fitness > min_log_fitness
        if can_invade:
            gain, probability = evaluate_invasion(model, genealogy, particle, log_mean, allele)
            if can_sweep(probability, copy_count):
                hazard += math.log1p(-probability)
                if hazard <= 0.0:
                    return time, gain, probability, 0.0


@jit_inline
def add_sweeping_allele(
    model: GeometricModel, particle: Vector, allele: int, time: float, gain: float, probability: float
) -> tuple[float, float]:
    """Add the genealogy index `allele` to `particle`, and return its logistic growth rate and arrival time.

    `particle` (PARTICLE_WIDTH,) is the state of a population of `model`; if it is full, its last allele is
    replaced. The allele arose in generation `time`, with the log fitness advantage `gain` over the residents
    and the invasion `probability`. It arrives in the generation in which its growth is half done.
    """
    slot, growth_rate = (
        min(int(particle[ALLELE_COUNT]), MAX_PARTICLE_ALLELES - 1),
        max(gain, 0.5 * probability),
    )
    arrival_time = time + math.log(probability * count_gene_copies(model) - 1.0) / growth_rate
    particle[ALLELE_COUNT], particle[ALLELES + slot], particle[FREQUENCIES + slot] = slot + 1, allele, 0.0
    particle[ARRIVALS + slot] = arrival_time
    return growth_rate, arrival_time


@jit_alloc
def admit_allele(model: GeometricModel, genealogy: Genealogy, particle: Vector, arriving_slot: int) -> None:
    """Replace the residents of `particle` by their fittest equilibrium with the allele in `arriving_slot`.

    `particle` (PARTICLE_WIDTH,) is a population's state, updated in place. Its alleles are rows of
    `genealogy`, and are either residents, at equilibrium under `model`, or still sweeping. `arriving_slot` is
    the position among them of the one whose sweep ends. Alleles that the equilibrium excludes are removed.
    """
    particle[ARRIVALS + arriving_slot] = math.inf
    alleles, previous, member_count = np.empty(MAX_PARTICLE_ALLELES, np.int64), np.empty(PARTICLE_WIDTH), 0
    for column in range(PARTICLE_WIDTH):
        previous[column] = particle[column]
    for slot in range(int(previous[ALLELE_COUNT])):
        alleles[member_count] = int(previous[ALLELES + slot])
        member_count += previous[ARRIVALS + slot] == math.inf
    fitness, max_log_fitness = np.empty((member_count, member_count)), -1e300
    for i in range(member_count):
        for j in range(i + 1):
            fitness[i, j] = _compute_log_fitness(model, genealogy, alleles[i], alleles[j])
            max_log_fitness = max(max_log_fitness, fitness[i, j])
    for i in range(member_count):
        for j in range(i + 1):
            fitness[i, j] = fitness[j, i] = math.exp(fitness[i, j] - max_log_fitness)
    frequencies, count = find_fittest_equilibrium(fitness), 0
    for i in range(member_count):
        if frequencies[i] > 0.0:
            particle[ALLELES + count], particle[FREQUENCIES + count] = alleles[i], frequencies[i]
            particle[ARRIVALS + count], count = math.inf, count + 1
    for slot in range(int(previous[ALLELE_COUNT])):
        if previous[ARRIVALS + slot] < math.inf:
            particle[ALLELES + count], particle[FREQUENCIES + count] = previous[ALLELES + slot], 0.0
            particle[ARRIVALS + count], count = previous[ARRIVALS + slot], count + 1
    particle[ALLELE_COUNT] = count
