from functools import cache

import numba
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

from evobatch.fgm import rng as streams
from evobatch.fgm.model import MUTATION_DISTRIBUTIONS, GeometricModel, draw_mutation
from evobatch.fgm.simulation.binomial import MIN_SERIES_VARIANCE, compute_binomial_quantile, draw_binomial
from evobatch.fgm.simulation.multinomial import allocate_multinomial_scratch, draw_multinomial
from evobatch.numerics import simd
from evobatch.numerics.seeds import compute_stream_key

SIGNIFICANCE_LEVEL = 1e-4


def make_rng(*seed_components):
    """Return a generator state that is determined by `seed_components`."""
    return streams.split_key_words(compute_stream_key(0, *seed_components))


@cache
def compile_repeated_sampler(draw):
    """Return a kernel (count, rng, *arguments) that fills an array by calling the sampler `draw`."""

    @numba.njit
    def draw_many(count, rng, *arguments):
        values = np.empty(count)
        for i in range(count):
            values[i] = draw(rng, *arguments)
        return values

    return draw_many


@numba.njit
def compute_quantiles(deviates, trials, p):
    """Return the Binomial(`trials`, `p`) quantile for each of the standard normal `deviates`."""
    return np.array(
        [compute_binomial_quantile(z, trials, p, np.sqrt(trials * p * (1 - p)), 1.0) for z in deviates]
    )


def compute_chi_square_p_value(values, distribution, edges):
    """Return the goodness-of-fit p-value of `values` to a SciPy `distribution`, in bins cut at `edges`."""
    expected = np.diff([0, *distribution.cdf(edges), 1]) * len(values)
    observed = np.bincount(np.searchsorted(edges, values), minlength=len(expected))
    possible = expected > 0
    assert not observed[~possible].any()
    return stats.chisquare(observed[possible], expected[possible]).pvalue


def test_generator_matches_numpy_sfc64():
    numpy_generator = np.random.SFC64(5)
    state = numpy_generator.state["state"]["state"].copy()
    assert [streams.draw_uint64(state) for _ in range(100)] == numpy_generator.random_raw(100).tolist()


def test_adjacent_streams_are_uncorrelated():
    key, rng, first_draws = make_rng("key"), np.empty(4, np.uint64), []
    for replicate in range(20_000):
        streams.seed_stream(rng, key, replicate // 100, replicate % 100)
        first_draws.append(streams.draw_uniform(rng))
    assert stats.kstest(first_draws, "uniform").pvalue > SIGNIFICANCE_LEVEL
    for lag in (1, 100):
        assert stats.pearsonr(first_draws[lag:], first_draws[:-lag]).pvalue > SIGNIFICANCE_LEVEL


def test_normal_draws_fit_in_the_centre_and_the_tails():
    values = compile_repeated_sampler(streams.draw_normal)(10_000_000, make_rng("normal"))
    assert compute_chi_square_p_value(values, stats.norm, np.linspace(-4.5, 4.5, 181)) > SIGNIFICANCE_LEVEL


def test_exponential_draws_fit_in_the_bulk_and_the_tail():
    values = compile_repeated_sampler(streams.draw_exponential)(5_000_000, make_rng("exponential"))
    assert compute_chi_square_p_value(values, stats.expon, np.linspace(0.02, 11, 300)) > SIGNIFICANCE_LEVEL


@pytest.mark.parametrize(
    ("trials", "p"),
    [
        *[(1, 0.3), (5, 0.5), (31, 0.5), (33, 0.5), (100, 0.08), (100, 0.1), (100, 0.95)],
        *[(10_000, p) for p in (1e-5, 1e-4, 7.9e-4, 8.1e-4, 0.003, 0.2, 0.5, 0.9, 0.9991, 0.9999)],
        *[(3000, 0.0019), (3000, 0.0021), (2_000_000, 1e-6), (2_000_000, 0.4), (200_000_000, 0.7)],
    ],
)
def test_binomial_draws_fit_in_every_regime(trials, p):
    values = compile_repeated_sampler(draw_binomial)(
        500_000, make_rng(trials, p), float(trials), 3 * p, 3 * (1 - p), p < 0.4
    )
    exact = stats.binom(trials, p)
    assert (
        compute_chi_square_p_value(
            values,
            exact,
            np.unique(exact.ppf(stats.norm.cdf(np.linspace(-3.7, 3.7, 60))))[
                : -1 if exact.ppf(0.9998) == trials else None
            ],
        )
        > SIGNIFICANCE_LEVEL
    )


@given(st.floats(1.6, 8), st.floats(0, 1), st.booleans())
def test_series_quantile_is_exact_near_discontinuities(log10_trials, position, flipped):
    trials = round(10**log10_trials)
    min_probability = 0.5 - np.sqrt(0.25 - MIN_SERIES_VARIANCE / trials)
    p = min_probability * (0.5 / min_probability) ** position
    p = 1 - p if flipped else p
    exact = stats.binom(trials, p)
    counts = np.unique(np.round(exact.mean() + exact.std() * np.linspace(-5, 5, 80)).clip(0, trials - 1))
    discontinuities = np.where(
        counts < exact.mean(), stats.norm.ppf(exact.cdf(counts)), stats.norm.isf(exact.sf(counts))
    )
    for offset in np.geomspace(1e-4, 0.3, 12) / exact.std() * (1 + trials / 1e5):
        if offset * exact.std() < 0.5:
            assert (compute_quantiles(discontinuities - offset, float(trials), p) == counts).all()
            assert (compute_quantiles(discontinuities + offset, float(trials), p) == counts + 1).all()


@pytest.mark.parametrize(
    ("trials", "weight", "other", "expected"), [(9, 0, 1, 0), (9, 1, 0, 9), (0, 1, 1, 0), (0, 0, 0, 0)]
)
def test_degenerate_binomials(trials, weight, other, expected):
    assert draw_binomial(make_rng(), float(trials), float(weight), float(other), True) == expected


@pytest.mark.parametrize(
    "expected",
    [
        [0.0, 0.3, 1e6, 0.0, 0.01, 5.0, 8.9, 9.1, 40.0, 1.0, 5e5, 0.0],
        [1.0, 2.0, 0.5, 3.5, 3.0] * 2,  # all rare
        [20.0, 300.0, 50.0, 13.0, 617.0],  # all common
        [0.0, 0.0, 30.0, 0.0, 0.5, 69.5],  # too few for any to count as rare
        [*[0.02] * 50, 8.0, 91.0],  # many in one cell of the guide table
    ],
)
def test_multinomial_single_and_pair_marginals_are_binomial(expected):
    weights, rng = np.array(expected), make_rng(expected)
    copies, scratch, draws = (
        round(weights.sum()),
        allocate_multinomial_scratch(len(weights)),
        np.empty((30_000, len(weights))),
    )
    scratch[0, : len(weights)] = weights
    for counts in draws:
        draw_multinomial(rng, float(copies), weights.sum(), scratch, counts)
    assert (draws.sum(axis=1) == copies).all()
    assert not draws[:, weights == 0].any()
    for group in [[i] for i in range(len(weights))] + [[i - 1, i] for i in range(len(weights))]:
        exact = stats.binom(copies, weights[group].sum() / weights.sum())
        edges = np.unique(exact.ppf(np.linspace(0.002, 0.99, 20)))
        if exact.var():
            assert compute_chi_square_p_value(draws[:, group].sum(axis=1), exact, edges) > SIGNIFICANCE_LEVEL


def test_simd_exp2_matches_numpy():
    @numba.njit
    def apply_exp2(values):
        for first in range(0, len(values), simd.SIMD_WIDTH):
            simd.store_vector(values, first, simd.compute_exp2(simd.load_vector(values, first)))
        return values

    powers = np.append(np.linspace(-1022, 1023, 100_000), np.linspace(-1, 1, 10_000))
    np.testing.assert_allclose(apply_exp2(powers.copy()), np.exp2(powers), rtol=5e-16)
    assert apply_exp2(np.array([-np.inf, -1023.0, 0.0, 1e9])) == pytest.approx(
        [0, 0, 1, 2.0**1023], abs=0, rel=1e-15
    )


@numba.njit
def draw_mutations(model, rng, count):
    """Return `count` mutation vectors of `model` from `rng`, with shape (count, dimensions)."""
    vectors = np.empty((count, model.dimensions))
    for row in range(count):
        draw_mutation(model, rng, vectors, row)
    return vectors


@pytest.mark.parametrize(
    ("name", "shape", "lengths"),
    [
        ("exponential", 1.0, stats.expon(scale=0.7)),
        ("gamma", 3.0, stats.gamma(3, scale=0.7 / 3)),
        ("gamma", 0.4, stats.gamma(0.4, scale=0.7 / 0.4)),
        ("uniform", 1.0, stats.uniform(0, 1.4)),
        ("half_normal", 1.0, stats.halfnorm(scale=0.7 * np.sqrt(np.pi / 2))),
    ],
)
def test_mutations_are_isotropic_with_the_specified_lengths(name, shape, lengths):
    model = GeometricModel(3, 2.0, 0, 1.0, 2.0, MUTATION_DISTRIBUTIONS.index(name), 0.7, shape, 0.0, 1, 2, 1)
    vectors = draw_mutations(model, make_rng(name, shape), 200_000)
    sizes = np.linalg.norm(vectors, axis=1)
    assert (
        compute_chi_square_p_value(sizes, lengths, lengths.ppf(np.linspace(0.01, 0.99, 50)))
        > SIGNIFICANCE_LEVEL
    )
    # Archimedes: on a sphere, each coordinate is uniform.
    for axis in vectors.T:
        assert stats.kstest(axis / sizes, stats.uniform(-1, 2).cdf).pvalue > SIGNIFICANCE_LEVEL
