"""Whether a new allele can invade one or two resident alleles, and with what probability.

Throughout, `fitness` is the symmetric 3×3 matrix of genotype fitnesses for the two residents and then the
invader, scaled to a maximum of 1. A single resident fills both resident rows. `resident_fraction` is the
first resident's fraction of the resident copies, and `copy_count` is the number of gene copies, 2N.
The invader starts as one copy, with the residents at their equilibrium.
"""

import math

import numpy as np

from evobatch.fgm.model import Matrix, Vector
from evobatch.fgm.orders.branching import solve_survival_exponent
from evobatch.fgm.rng import RngState
from evobatch.fgm.simulation.equilibria import solve_pair_equilibrium, solve_stationary_point
from evobatch.fgm.simulation.generation import advance_generations_unrolled
from evobatch.numerics.jit import jit_alloc, jit_inline, jit_no_alloc

INVADER = 2
NO_PARTNER = -1
TARGET_FRACTION = 0.9
# Up to this target, the Markov chain on the invader's copies is solved exactly.
MAX_EXACT_COPIES = 32
# An integration step is at most these fractions of the current copy number and of the target.
MAX_RELATIVE_STEP, MAX_STEP_FRACTION = 0.35, 0.1
INTEGRAL_TOLERANCE = 1e-7
# Mean overshoot of a Gaussian random walk past a level, in standard deviations of its step: -ζ(1/2)/√(2π).
MEAN_OVERSHOOT = 0.5826
# Log fitness gains beyond ± this value mean certain success or failure, and would overflow.
MAX_INVASION_GAIN = 30.0
# A simulated invader fails after this many generations per copy; a neutral one fixes in about 2.
MAX_GENERATIONS_PER_COPY = 20


@jit_inline
def find_invasion_equilibrium(fitness: Matrix) -> tuple[int, float]:
    """Find the two-allele equilibrium with the highest mean fitness under the 3×3 matrix `fitness`.

    `fitness` holds the genotype fitnesses of the two residents and then the invader.

    Returns
    -------
    partner : int
        The resident (0 or 1) that remains with the invader, INVADER if the invader fixes, or NO_PARTNER if
        that equilibrium excludes the invader.
    frequency : float
        The invader's frequency at that equilibrium.
    """
    partner, frequency = NO_PARTNER, 0.0
    best_mean_fitness = solve_pair_equilibrium(fitness[0, 0], fitness[0, 1], fitness[1, 1])[1]
    for resident in range(INVADER):
        pair_frequency, mean_fitness = _solve_invader_pair(fitness, resident)
        if pair_frequency > 0.0 and mean_fitness > best_mean_fitness:
            partner, frequency, best_mean_fitness = (
                resident if pair_frequency < 1.0 else INVADER,
                pair_frequency,
                mean_fitness,
            )
    return partner, frequency


@jit_inline
def _solve_invader_pair(fitness: Matrix, resident: int) -> tuple[float, float]:
    """Return the invader's equilibrium frequency, and the mean fitness, when only `resident` competes.

    `fitness` is the 3×3 genotype fitness matrix of the two residents and then the invader, and `resident` is
    0 or 1.
    """
    return solve_pair_equilibrium(
        fitness[INVADER, INVADER], fitness[INVADER, resident], fitness[resident, resident]
    )


@jit_alloc
def compute_target_copies(fitness: Matrix, frequency: float, copy_count: float) -> float:
    """Return the invader copies that count as success: 90% of `frequency` × `copy_count`, rounded up.

    `fitness` is the 3×3 genotype fitness matrix of the two residents and then the invader, and `copy_count`
    is the number of gene copies, 2N. `frequency` is the invader's equilibrium frequency from
    `find_invasion_equilibrium`. If there is a lower stable equilibrium, with both residents or with the other
    one, selection would hold the invader there indefinitely, so that frequency is used instead. The result is
    at least 1.
    """
    for resident in range(INVADER):
        pair_frequency, mean_fitness = _solve_invader_pair(fitness, resident)
        other_resident = 1 - resident
        if (
            pair_frequency > 0.0
            and pair_frequency * fitness[other_resident, INVADER]
            + (1.0 - pair_frequency) * fitness[other_resident, resident]
            <= mean_fitness
        ):
            frequency = min(frequency, pair_frequency)
    triple_frequencies, members = np.empty(3), np.empty(3, np.int64)
    members[0], members[1], members[2] = 0, 1, INVADER
    concave_count, _ = solve_stationary_point(fitness, members, 3, triple_frequencies, np.empty((3, 3)))
    if (
        concave_count == 3
        and min(triple_frequencies[0], triple_frequencies[1], triple_frequencies[INVADER]) > 0.0
    ):
        frequency = min(frequency, triple_frequencies[INVADER])
    return max(1.0, np.ceil(TARGET_FRACTION * frequency * copy_count - 1e-9))


@jit_alloc
def compute_invasion_probability(
    fitness: Matrix, resident_fraction: float, copy_count: float, target_copies: float
) -> float:
    """Return the probability that one copy of the invader reaches `target_copies` before it is lost.

    Parameters
    ----------
    fitness
        Genotype fitnesses of the two residents and the invader, with shape (3, 3).
    resident_fraction
        The first resident's initial fraction of the resident copies.
    copy_count
        Number of gene copies in the population, 2N.
    target_copies
        Number of invader copies that counts as success.
    """
    if target_copies <= MAX_EXACT_COPIES:
        return _solve_markov_chain(fitness, resident_fraction, copy_count, int(target_copies))
    return _integrate_scale_function(fitness, resident_fraction, copy_count, target_copies)


@jit_inline
def _compute_marginal_fitness(
    fitness: Matrix, allele: int, invader_frequency: float, resident_fraction: float
) -> float:
    """Return the marginal fitness Σ_j w_ij·p_j of `allele` when the invader has `invader_frequency`.

    `allele` indexes `fitness`, the 3×3 genotype fitness matrix w of the two residents and then the invader.
    `resident_fraction` is the first resident's fraction of the resident copies.
    """
    fitness_with_residents = (
        resident_fraction * fitness[allele, 0] + (1.0 - resident_fraction) * fitness[allele, 1]
    )
    return float(
        invader_frequency * fitness[allele, INVADER] + (1.0 - invader_frequency) * fitness_with_residents
    )


@jit_inline
def _compute_invader_gain(fitness: Matrix, invader_frequency: float, resident_fraction: float) -> float:
    """Return the log ratio of invader to resident marginal fitness at `invader_frequency`.

    `fitness` is the 3×3 genotype fitness matrix of the two residents and then the invader, and
    `resident_fraction` is the first resident's fraction of the resident copies. The result is clamped to
    ±MAX_INVASION_GAIN.
    """
    first_marginal, second_marginal = (
        _compute_marginal_fitness(fitness, 0, invader_frequency, resident_fraction),
        _compute_marginal_fitness(fitness, 1, invader_frequency, resident_fraction),
    )
    ratio = _compute_marginal_fitness(fitness, INVADER, invader_frequency, resident_fraction) / (
        resident_fraction * first_marginal + (1.0 - resident_fraction) * second_marginal
    )
    return (
        min(math.log(ratio), MAX_INVASION_GAIN)
        if ratio > math.exp(-MAX_INVASION_GAIN)
        else -MAX_INVASION_GAIN
    )


@jit_no_alloc
def _integrate_scale_function(
    fitness: Matrix, resident_fraction: float, copy_count: float, target_copies: float
) -> float:
    """Return the invasion probability S(1) / S(target_copies), where S(i) = ∫ exp(-∫θ) over invader copies.

    It is the probability that one invader copy, among `copy_count` gene copies, reaches `target_copies`.
    `fitness` is the 3×3 genotype fitness matrix of the two residents and then the invader, and
    `resident_fraction` is the first resident's initial fraction of the resident copies.

    Diffusion theory has θ = 2s in this scale function. Here θ is the exponent of the branching process at the
    current frequency, which equals 2s under weak selection and stays exact under strong selection. In each
    step, the residents respond to selection for the time that a successful invader takes to cross it.
    """
    target_frequency = target_copies / copy_count
    upper_limit = min(
        target_copies
        - 0.5
        + MEAN_OVERSHOOT * math.sqrt(target_copies * (1.0 - target_frequency))
        + (1.0 - 2.0 * target_frequency) / 6.0,
        copy_count,
    )
    invader_copies, integral, scale_density, first_step_integral = 0.0, 0.0, 1.0, 0.0
    exponent = _compute_local_exponent(fitness, 0.0, resident_fraction, copy_count)
    while invader_copies < upper_limit:
        step = min(
            max(1.0, min(MAX_RELATIVE_STEP * invader_copies, MAX_STEP_FRACTION * target_copies)),
            upper_limit - invader_copies,
        )
        if 0.0 < resident_fraction < 1.0 and invader_copies > 0.0:
            growth_rate = (
                invader_copies
                * (1.0 - invader_copies / copy_count)
                * (0.5 * exponent + scale_density / integral)
            )
            duration = step / max(growth_rate, 0.1)
            resident_fraction = _advance_resident_fraction(
                fitness, (invader_copies + step) / copy_count, resident_fraction, duration
            )
        invader_copies += step
        next_exponent = _compute_local_exponent(fitness, invader_copies, resident_fraction, copy_count)
        decay = 0.5 * (exponent + next_exponent) * step
        if decay < -300.0 or scale_density > 1e150:
            return 0.0
        density_change = math.expm1(-decay)
        curvature_correction = (
            min(max((next_exponent - exponent) * step / 12.0, -0.5), 0.5) if abs(decay) < 3.0 else 0.0
        )
        integral += (
            scale_density * step * (-density_change / decay if decay else 1.0) * (1.0 + curvature_correction)
        )
        first_step_integral = first_step_integral or integral
        scale_density *= 1.0 + density_change
        exponent = next_exponent
        if scale_density < INTEGRAL_TOLERANCE * exponent * integral:
            break
    return first_step_integral / integral


@jit_no_alloc
def _compute_local_exponent(
    fitness: Matrix, invader_copies: float, resident_fraction: float, copy_count: float
) -> float:
    """Return the exponent θ at `invader_copies`, corrected for the genetic drift of balanced residents.

    θ solves θ = R·(1 - exp(-θ)) for the invader's mean offspring number R, and is about twice its selection
    coefficient. The population has `copy_count` gene copies. `fitness` is the 3×3 genotype fitness matrix of
    the two residents and then the invader.

    `resident_fraction`, the first resident's fraction of the resident copies, follows an Ornstein-Uhlenbeck
    process about its equilibrium. To the invader this is a fluctuating environment, which adds to both the
    mean and the variance of its growth.
    """
    frequency = invader_copies / copy_count
    gain = _compute_invader_gain(fitness, frequency, resident_fraction)
    if not 0.0 < resident_fraction < 1.0:
        return solve_survival_exponent(gain)
    resident_mean_fitness = resident_fraction * _compute_marginal_fitness(
        fitness, 0, 0.0, resident_fraction
    ) + (1.0 - resident_fraction) * _compute_marginal_fitness(fitness, 1, 0.0, resident_fraction)
    slope = (fitness[INVADER, 0] - fitness[INVADER, 1]) / max(
        resident_mean_fitness, _compute_marginal_fitness(fitness, INVADER, 0.0, resident_fraction)
    )
    heterozygosity = resident_fraction * (1.0 - resident_fraction)
    noise_intensity = slope * slope * heterozygosity / copy_count
    # A fluctuation persists until selection reverses it or the invader is lost or established.
    decorrelation_rate = (
        _compute_restoring_rate(fitness, resident_fraction) / resident_mean_fitness
        + abs(gain)
        + noise_intensity ** (1 / 3)
        + 1.0 / copy_count
    )
    variance = noise_intensity / (decorrelation_rate * decorrelation_rate)
    # Drift favours the more frequent resident.
    drift_bias = slope * (2.0 * resident_fraction - 1.0) / (2.0 * copy_count * decorrelation_rate)
    return solve_survival_exponent(gain + 0.5 * variance + drift_bias) / (1.0 + variance * invader_copies)


@jit_inline
def _compute_restoring_rate(fitness: Matrix, resident_fraction: float) -> float:
    """Return the rate per generation at which `resident_fraction` reverts to equilibrium, × mean fitness.

    `resident_fraction` is the first resident's fraction of the resident copies, and `fitness` is the 3×3
    genotype fitness matrix of the two residents and then the invader.
    """
    return float(
        (2.0 * fitness[0, 1] - fitness[0, 0] - fitness[1, 1]) * resident_fraction * (1.0 - resident_fraction)
    )


@jit_inline
def _advance_resident_fraction(
    fitness: Matrix, invader_frequency: float, resident_fraction: float, duration: float
) -> float:
    """Return `resident_fraction` after `duration` generations of selection, by an implicit log-odds step.

    `resident_fraction` is the first resident's fraction of the resident copies. `fitness` is the 3×3 genotype
    fitness matrix of the two residents and then the invader, which is held at `invader_frequency`.
    """
    first_marginal, second_marginal = (
        _compute_marginal_fitness(fitness, 0, invader_frequency, resident_fraction),
        _compute_marginal_fitness(fitness, 1, invader_frequency, resident_fraction),
    )
    scaled_duration = duration / (
        resident_fraction * first_marginal + (1.0 - resident_fraction) * second_marginal
    )
    restoring_rate = (1.0 - invader_frequency) * _compute_restoring_rate(fitness, resident_fraction)
    log_odds_change = (
        scaled_duration * (first_marginal - second_marginal) / (1.0 + scaled_duration * restoring_rate)
    )
    first_weight = resident_fraction * math.exp(min(max(log_odds_change, -5.0), 5.0))
    return first_weight / (first_weight + 1.0 - resident_fraction)


@jit_alloc
def _solve_markov_chain(
    fitness: Matrix, resident_fraction: float, copy_count: float, target_copies: int
) -> float:
    """Return the probability of reaching `target_copies` from one copy, from the chain on invader copies.

    `fitness` is the 3×3 genotype fitness matrix of the two residents and then the invader. The population has
    `copy_count` gene copies, and the first resident has a constant `resident_fraction` of the resident
    copies.

    States are eliminated from the highest count down, without subtraction, to avoid cancellation error.
    """
    transitions = np.zeros((target_copies, target_copies + 1))  # the last column is success
    for count in range(1, target_copies):
        odds = (
            math.exp(_compute_invader_gain(fitness, count / copy_count, resident_fraction))
            * count
            / (copy_count - count)
        )
        mass, cumulative_mass = math.exp(-copy_count * math.log1p(odds)), 0.0
        for next_count in range(target_copies):
            transitions[count, next_count] = mass
            cumulative_mass += mass
            mass *= odds * (copy_count - next_count) / (next_count + 1.0)
        transitions[count, target_copies] = max(1.0 - cumulative_mass, 0.0)
    for eliminated in range(target_copies - 1, 1, -1):
        exit_probability = transitions[eliminated, target_copies]
        for next_count in range(eliminated):
            exit_probability += transitions[eliminated, next_count]
        for count in range(1, eliminated):
            path_weight = transitions[count, eliminated] / exit_probability
            transitions[count, target_copies] += path_weight * transitions[eliminated, target_copies]
            for next_count in range(eliminated):
                transitions[count, next_count] += path_weight * transitions[eliminated, next_count]
    return (
        float(transitions[1, target_copies] / (transitions[1, target_copies] + transitions[1, 0]))
        if target_copies > 1
        else 1.0
    )


@jit_alloc
def simulate_invasion_probability(
    fitness: Matrix,
    resident_fraction: float,
    copy_count: float,
    target_copies: float,
    run_count: int,
    rng: RngState,
) -> float:
    """Return the fraction of `run_count` Wright-Fisher runs in which the invader reaches `target_copies`.

    Each run starts with one invader copy among `copy_count` gene copies, has no mutation, and draws from
    `rng`. `fitness` is the 3×3 genotype fitness matrix of the two residents and then the invader, and
    `resident_fraction` is the first resident's initial fraction of the resident copies.
    """
    first_resident_copies = np.rint(resident_fraction * (copy_count - 1.0))
    living_fitness, counts, count_history = np.empty((3, 3)), np.empty(3), np.empty(3)
    success_count = 0
    for _ in range(run_count):
        counts[0], counts[1], counts[INVADER] = (
            first_resident_copies,
            copy_count - 1.0 - first_resident_copies,
            1.0,
        )
        for i in range(3):
            for j in range(3):
                living_fitness[i, j] = fitness[i, j]
        allele_count, generation = 3, 0
        while (
            0.0 < counts[allele_count - 1] < target_copies
            and generation < MAX_GENERATIONS_PER_COPY * copy_count
        ):
            if allele_count == 3 and min(counts[0], counts[1]) == 0.0:
                allele_count = _drop_lost_resident(counts, living_fitness)
            if allele_count == 3:
                generations_run = advance_generations_unrolled(
                    rng, counts, living_fitness, 3, copy_count, 1, count_history
                )
            else:
                generations_run = advance_generations_unrolled(
                    rng, counts, living_fitness, 2, copy_count, 1, count_history
                )
            if not generations_run:
                break
            generation += 1
        success_count += counts[allele_count - 1] >= target_copies
    return success_count / run_count


@jit_inline
def _drop_lost_resident(counts: Vector, fitness: Matrix) -> int:
    """Remove the lost resident from `counts` and `fitness` in place, and return the new allele count, 2.

    `counts`, of shape (3,), holds the copies of the two residents and then the invader, and `fitness`, of
    shape (3, 3), their genotype fitnesses. Afterwards index 0 is the surviving resident and index 1 the
    invader.
    """
    survivor = 0 if counts[0] > 0.0 else 1
    counts[0], counts[1] = counts[survivor], counts[INVADER]
    homozygote, heterozygote = fitness[survivor, survivor], fitness[survivor, INVADER]
    fitness[0, 0], fitness[1, 1] = homozygote, fitness[INVADER, INVADER]
    fitness[0, 1] = fitness[1, 0] = heterozygote
    return 2
