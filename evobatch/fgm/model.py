"""Fisher's geometric model: fitness decreases with distance from an optimum that starts at the origin."""

import math
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from evobatch.fgm.formula_compiler import FIRST_TRAIT_REGISTER, make_empty_program
from evobatch.fgm.formula_interpreter import LoadedFormula, evaluate_formula, load_program
from evobatch.fgm.rng import RngState, draw_exponential, draw_gamma, draw_normal, draw_uniform
from evobatch.numerics.arrays import IntArray
from evobatch.numerics.jit import jit_inline

LANDSCAPES = ("gaussian", "quadratic", "linear", "formula")
GAUSSIAN, QUADRATIC, LINEAR, FORMULA = range(len(LANDSCAPES))
MUTATION_DISTRIBUTIONS = ("exponential", "gamma", "uniform", "half_normal")
EXPONENTIAL, GAMMA, UNIFORM, HALF_NORMAL = range(len(MUTATION_DISTRIBUTIONS))

Vector = NDArray[np.float64]
Matrix = NDArray[np.float64]
UNREACHABLE_GENERATION = 2**62  # later than the end of any run
_EMPTY_MATRIX = np.empty((0, 0))


class GeometricModel(NamedTuple):
    """The model's parameters, in the form that kernels take. Lengths are in phenotype units.

    The fields with defaults extend the published model. Field names are hashed into the key of the random
    streams, so renaming a field changes every simulated walk.
    """

    dimensions: int
    initial_distance: float  # the ancestor's coordinate on the first axis
    landscape: int  # index into LANDSCAPES
    width: float
    exponent: float
    mutation_sizes: int  # index into MUTATION_DISTRIBUTIONS
    mutation_mean: float
    mutation_shape: float
    mutation_rate: float  # per allele copy and generation
    population_size: int
    ploidy: int
    generations: int
    dominance: float = 0.5
    burn_in: int = 0  # generation in which the optimum shifts and starts to move along the first axis
    optimum_shift: float = 0.0
    optimum_speed: float = 0.0
    schedule: IntArray = np.empty((0, 2), np.int64)  # rows of (generation, population size from then on)
    selection_factor: Matrix = _EMPTY_MATRIX  # lower triangular W, for the distance |Wz|
    mutation_factor: Matrix = _EMPTY_MATRIX  # lower triangular L, which maps a mutation v to Lv
    pleiotropy: int = 0  # number of traits that a mutation changes; 0 for all
    modules: Matrix = _EMPTY_MATRIX  # (modules, dimensions): 1 if the trait is in the module, else 0
    # Its trait registers hold a genotype's traits under any landscape. If it has no trait registers,
    # kernels take the fast path for the published model.
    formula: LoadedFormula = load_program(make_empty_program(0))


@jit_inline
def compute_square(value: float) -> float:
    """Return `value` squared. In the compiler pipeline, `** 2` would compile to a loop."""
    return value * value


@jit_inline
def count_gene_copies(model: GeometricModel) -> float:
    """Return the number of gene copies in the initial population of `model`: size times ploidy."""
    return float(model.population_size * model.ploidy)


@jit_inline
def is_plain_gaussian(model: GeometricModel) -> bool:
    """Return whether `model` is the published diploid model with a Gaussian landscape of exponent 2.

    The published model has dominance 0.5, a fixed optimum and equal selection on all traits. A genotype's log
    fitness is then `compute_gaussian_slope` times the squared norm of its alleles' mean phenotype.
    """
    is_published_model = len(model.formula.registers) == FIRST_TRAIT_REGISTER and model.ploidy == 2
    return is_published_model and model.landscape == GAUSSIAN and model.exponent == 2.0


@jit_inline
def compute_gaussian_slope(model: GeometricModel) -> float:
    """Return -1 / (2·width²), the log fitness per unit of squared distance in a Gaussian `model`."""
    return -0.5 / (model.width * model.width)


@jit_inline
def compute_log_fitness(model: GeometricModel, squared_distance: float) -> float:
    """Return the log fitness at `squared_distance` from the optimum, on the built-in landscape of `model`.

    With u = distance / width, fitness is exp(-u^exponent / 2), max(1 - u², 0) or max(1 - u, 0).
    """
    scaled_squared_distance = squared_distance / (model.width * model.width)
    if model.landscape == GAUSSIAN:
        return -0.5 * (
            scaled_squared_distance
            if model.exponent == 2.0
            else math.pow(scaled_squared_distance, 0.5 * model.exponent)
        )
    fitness_loss = (
        scaled_squared_distance if model.landscape == QUADRATIC else math.sqrt(scaled_squared_distance)
    )
    return math.log1p(-fitness_loss) if fitness_loss < 1.0 else -math.inf


@jit_inline
def compute_optimum_position(model: GeometricModel, generation: int) -> float:
    """Return the first coordinate of the optimum of `model` in `generation`. Its other coordinates are 0."""
    elapsed_generations = generation - model.burn_in
    return (
        model.optimum_shift + model.optimum_speed * elapsed_generations if elapsed_generations >= 0 else 0.0
    )


@jit_inline
def find_next_fitness_change(model: GeometricModel, generation: int) -> int:
    """Return the first generation after `generation` in which fitnesses under `model` may change.

    The result is UNREACHABLE_GENERATION if they stay constant.
    """
    if model.formula.uses_generation:
        return generation + 1
    if generation < model.burn_in:
        return model.burn_in
    return generation + 1 if model.optimum_speed else UNREACHABLE_GENERATION


@jit_inline
def compute_pair_log_fitness(
    model: GeometricModel,
    first_phenotype: Vector,
    second_phenotype: Vector,
    shared_phenotype: Vector,
    generation: int,
) -> float:
    """Return the log fitness of the genotype that two alleles form.

    For haploids, fitness is the product of the two alleles' fitnesses, which makes diploid selection exactly
    equal to haploid selection. The result is -infinity for a lethal genotype.

    Parameters
    ----------
    model
        Model parameters.
    first_phenotype, second_phenotype
        Phenotypes of the alleles as homozygotes, with shape (dimensions,).
    shared_phenotype
        Phenotype of an allele with only the mutations that both carry. It has no effect at dominance 0.5.
    generation
        Generation of selection, which matters in a changing environment.
    """
    if len(model.formula.registers) == FIRST_TRAIT_REGISTER:
        if model.ploidy == 2:
            return compute_log_fitness(
                model, _compute_squared_midpoint_norm(first_phenotype, second_phenotype)
            )
        first_log_fitness = compute_log_fitness(
            model, _compute_squared_midpoint_norm(first_phenotype, first_phenotype)
        )
        return first_log_fitness + compute_log_fitness(
            model, _compute_squared_midpoint_norm(second_phenotype, second_phenotype)
        )
    if model.ploidy == 2:
        return _compute_general_log_fitness(
            model, first_phenotype, second_phenotype, shared_phenotype, generation
        )
    total = 0.0
    for phenotype in (first_phenotype, second_phenotype):
        total += _compute_general_log_fitness(model, phenotype, phenotype, phenotype, generation)
    return total


@jit_inline
def _compute_squared_midpoint_norm(first_phenotype: Vector, second_phenotype: Vector) -> float:
    """Return the squared norm of the midpoint of `first_phenotype` and `second_phenotype`.

    Both have shape (dimensions,).
    """
    total = 0.0
    for axis in range(len(first_phenotype)):
        total += compute_square(first_phenotype[axis] + second_phenotype[axis])
    return 0.25 * total


@jit_inline
def _compute_general_log_fitness(
    model: GeometricModel,
    first_phenotype: Vector,
    second_phenotype: Vector,
    shared_phenotype: Vector,
    generation: int,
) -> float:
    """Return a diploid's log fitness in `generation`, for any dominance, optimum and landscape of `model`.

    `first_phenotype` and `second_phenotype` are the phenotypes of its two alleles as homozygotes, and
    `shared_phenotype` is that of an allele with only the mutations that both carry. Each has shape
    (dimensions,).
    """
    traits, squared_distance = model.formula.registers[FIRST_TRAIT_REGISTER:], 0.0
    # Homozygous mutations have their full effect; heterozygous ones are scaled by the dominance.
    dominance, factor = model.dominance, model.selection_factor
    for axis in range(len(first_phenotype)):
        value = (
            dominance * (first_phenotype[axis] + second_phenotype[axis])
            + (1.0 - 2.0 * dominance) * shared_phenotype[axis]
        )
        if axis == 0:
            value -= compute_optimum_position(model, generation)
        traits[axis] = value
        if len(factor):
            value = 0.0
            for column in range(axis + 1):
                value += factor[axis, column] * traits[column]
        squared_distance += value * value
    if model.landscape == FORMULA:
        return evaluate_formula(model.formula, squared_distance, generation)
    return compute_log_fitness(model, squared_distance)


@jit_inline
def draw_mutation(model: GeometricModel, rng: RngState, vectors: Matrix, row: int) -> None:
    """Draw a mutation of `model` from `rng` into `vectors[row]`; `vectors` has shape (rows, dimensions).

    The length follows the model's distribution, and the direction is uniform over the affected traits.
    The vector is then multiplied by `model.mutation_factor`, if that is set.
    """
    if model.mutation_sizes == EXPONENTIAL:
        size = draw_exponential(rng)
    elif model.mutation_sizes == GAMMA:
        size = draw_gamma(rng, model.mutation_shape) / model.mutation_shape
    elif model.mutation_sizes == UNIFORM:
        size = 2.0 * draw_uniform(rng)
    else:
        size = abs(draw_normal(rng)) * math.sqrt(math.pi / 2.0)
    vector = vectors[row]
    squared_norm = 0.0
    while squared_norm == 0.0:
        for axis in range(len(vector)):
            value = draw_normal(rng)
            vector[axis] = value
            squared_norm += value * value
        if model.pleiotropy or len(model.modules):
            squared_norm = _apply_pleiotropy_mask(model, rng, vector)
    scale = size * model.mutation_mean / math.sqrt(squared_norm)
    for axis in range(len(vector)):
        vector[axis] *= scale
    for axis in range(len(model.mutation_factor) - 1, -1, -1):
        value = 0.0
        for column in range(axis + 1):
            value += model.mutation_factor[axis, column] * vector[column]
        vector[axis] = value


@jit_inline
def _apply_pleiotropy_mask(model: GeometricModel, rng: RngState, vector: Vector) -> float:
    """Zero the traits that the mutation `vector` does not affect, in place, and return its squared norm.

    `vector` has shape (dimensions,). The affected traits are drawn from `rng`: one of `model.modules` or, if
    there are none, `model.pleiotropy` traits.
    """
    module, remaining_traits, squared_norm = (
        int(draw_uniform(rng) * len(model.modules)),
        model.pleiotropy,
        0.0,
    )
    for axis in range(len(vector)):
        if len(model.modules):
            vector[axis] *= model.modules[module, axis]
        elif draw_uniform(rng) * (len(vector) - axis) < remaining_traits:
            remaining_traits -= 1
        else:
            vector[axis] = 0.0
        squared_norm += compute_square(vector[axis])
    return squared_norm
