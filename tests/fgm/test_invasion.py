import numpy as np
import pytest
from hypothesis import assume, given
from hypothesis import strategies as st

from evobatch.fgm.orders.branching import solve_survival_exponent
from evobatch.fgm.orders.invasion import (
    NO_PARTNER,
    compute_invasion_probability,
    compute_target_copies,
    find_invasion_equilibrium,
    simulate_invasion_probability,
)
from evobatch.fgm.rng import split_key_words
from evobatch.fgm.simulation.equilibria import solve_pair_equilibrium
from evobatch.numerics.seeds import compute_stream_key
from tests.reference.walks import compute_exact_invasion_probability


def make_single_resident_fitness(resident, heterozygote, mutant):
    """Return the scaled 3×3 fitness matrix for one resident and a mutant, from three genotype fitnesses."""
    fitness = np.array([[resident, resident, heterozygote]] * 2 + [[heterozygote, heterozygote, mutant]])
    return fitness / fitness.max()


def compute_target(fitness, copy_count):
    """Return the invader copies, out of `copy_count`, that count as success under `fitness`."""
    return compute_target_copies(fitness, find_invasion_equilibrium(fitness)[1], copy_count)


@given(st.floats(-25, 25).filter(lambda gain: abs(gain) > 1e-6))
def test_survival_exponent_solves_the_branching_equation(gain):
    exponent = solve_survival_exponent(gain)
    assert np.log(exponent / -np.expm1(-exponent)) == pytest.approx(gain, rel=1e-7)


@pytest.mark.parametrize(
    ("fitness", "exact"),
    [
        ((1, 2.5, 4), 0.892599),
        ((1, 1.1, 1.2), 0.176123),
        ((1, 1.3, 0.6), 0.422719),
        ((1, 1.01, 0.99), 0.019430),
        ((1, 1.002, 0.9), 0.007021),
        ((1, 1, 1.05), 0.002521),
        ((1, 0.998, 1.1), 0.001530),
    ],
)
def test_exact_values_for_5000_diploids(fitness, exact):
    matrix = make_single_resident_fitness(*fitness)
    assert compute_invasion_probability(matrix, 1.0, 1e4, compute_target(matrix, 1e4)) == pytest.approx(
        exact, rel=0.002
    )


@given(st.floats(-0.02, 0.3), st.floats(-0.3, 0.5), st.sampled_from([10, 30, 200, 500]))
def test_invasion_probability_matches_the_full_markov_chain(heterozygote, mutant, copies):
    fitness = (1, 1 + heterozygote, 1 + mutant)
    matrix = make_single_resident_fitness(*fitness)
    assume(find_invasion_equilibrium(matrix)[0] != NO_PARTNER)
    target = compute_target(matrix, float(copies))
    assume(target > 1)
    exact = compute_exact_invasion_probability(*fitness, copies, int(target))
    assert compute_invasion_probability(matrix, 1.0, float(copies), target) == pytest.approx(exact, rel=0.01)


@pytest.mark.parametrize(
    "fitness",
    [
        [[0.76, 0.94, 0.81], [0.94, 0.46, 1], [0.81, 1, 0.82]],
        [[0.628, 0.994, 0.648], [0.994, 0.604, 1], [0.648, 1, 0.656]],
        [[0.7665, 0.9903, 0.7293], [0.9903, 0.9688, 1], [0.7293, 1, 0.6313]],
        [[0.8, 0.95, 1], [0.95, 0.8, 1], [1, 1, 0.7]],  # all three stay in balance
    ],
)
def test_balanced_residents_agree_with_simulation(fitness):
    fitness = np.array(fitness)
    resident_fraction, target = (
        solve_pair_equilibrium(fitness[0, 0], fitness[0, 1], fitness[1, 1])[0],
        compute_target(fitness, 1e4),
    )
    simulated = simulate_invasion_probability(
        fitness, resident_fraction, 1e4, target, 100_000, split_key_words(compute_stream_key(0))
    )
    published_standard_error = np.sqrt(simulated * (1 - simulated) / 10_000)
    assert (
        abs(compute_invasion_probability(fitness, resident_fraction, 1e4, target) - simulated)
        < 2 * published_standard_error
    )


def test_target_uses_the_three_allele_equilibrium():
    fitness = np.array([[0.8, 0.95, 1], [0.95, 0.8, 1], [1, 1, 0.7]])
    assert find_invasion_equilibrium(fitness)[1] == pytest.approx(0.4)
    assert compute_target(fitness, 1e4) == np.ceil(9000 * 0.125 / 0.425)
