import numpy as np
import pandas as pd
import pytest
from scipy import stats

from evobatch.fgm.model import LANDSCAPES, GeometricModel, compute_log_fitness
from evobatch.fgm.orders.invasion import simulate_invasion_probability
from evobatch.fgm.rng import split_key_words
from evobatch.fgm.simulation.generation import advance_generations, compute_selection_weights
from evobatch.fgm.simulation.multinomial import allocate_multinomial_scratch
from evobatch.fgm.simulation.population import allocate_population
from evobatch.fgm.simulation.replicates import simulate_allele_trajectories, simulate_walks
from evobatch.fgm.simulation.walks import WalkCriteria
from evobatch.numerics.seeds import compute_stream_key
from tests.reference import walks as reference

PUBLISHED_MODEL = GeometricModel(2, 2.0, 0, 1.0, 2.0, 0, 0.5, 1.0, 5e-6, 5000, 2, 10_000)
REGIMES = {
    "fgm2d": PUBLISHED_MODEL,
    "fgm25d": PUBLISHED_MODEL._replace(dimensions=25, mutation_mean=5.0),
    "fgm2d_near_optimum": PUBLISHED_MODEL._replace(width=3.0),
    "fgm2d_haploid": PUBLISHED_MODEL._replace(ploidy=1),
}
CRITERIA = WalkCriteria(5, 0.05, 0.01, 50)
KEY = compute_stream_key(0, "tests")


def simulate_replicates(model, replicate_count, record_every=100):
    """Return the output of `simulate_walks` for the first `replicate_count` replicates of `model`."""
    return simulate_walks(model, CRITERIA, KEY, range(replicate_count), record_every)


@pytest.fixture(scope="module", params=REGIMES)
def regime(request):
    return request.param, simulate_replicates(REGIMES[request.param], 3000)


@pytest.mark.parametrize(
    ("landscape", "exponent", "expected"),
    [
        ("gaussian", 2.0, np.exp(-0.5 * 0.75**2)),
        ("gaussian", 3.0, np.exp(-0.5 * 0.75**3)),
        ("quadratic", 2.0, 1 - 0.75**2),
        ("linear", 2.0, 0.25),
    ],
)
def test_landscapes(landscape, exponent, expected):
    model = PUBLISHED_MODEL._replace(landscape=LANDSCAPES.index(landscape), width=4.0, exponent=exponent)
    assert np.exp(compute_log_fitness(model, 3.0**2)) == pytest.approx(expected)


@pytest.mark.parametrize("s", [0.0, 0.01, -0.003])
def test_fixation_probability_matches_kimura(s):
    copy_count, run_count = 200.0, 200_000
    fitness = np.outer([1, 1, 1 + s], [1, 1, 1 + s])
    gain = np.log1p(s)
    expected = np.expm1(-2 * gain) / np.expm1(-2 * gain * copy_count) if s else 1 / copy_count
    simulated = simulate_invasion_probability(
        fitness, 1.0, copy_count, copy_count, run_count, split_key_words(KEY)
    )
    assert abs(simulated - expected) < 4 * np.sqrt(expected / run_count)


@pytest.mark.parametrize("alleles", [2, 3, 4, 7])
def test_overdominant_alleles_stay_at_their_equilibrium(alleles):
    loads = np.linspace(0.2, 0.5, alleles)
    counts, fitness, count_history = np.zeros(8), np.zeros((8, 8)), np.empty(20_000 * alleles)
    counts[:alleles], fitness[:alleles, :alleles] = 8400.0 / alleles, np.tril(1 - np.diag(loads))
    assert (
        advance_generations(
            split_key_words(KEY),
            counts,
            fitness,
            alleles,
            8400.0,
            allocate_multinomial_scratch(8),
            20_000,
            count_history,
        )
        == 20_000
    )
    frequencies = count_history.reshape(-1, alleles) / 8400
    assert frequencies.sum(axis=1) == pytest.approx(1)
    assert frequencies[500:].mean(axis=0) == pytest.approx(1 / loads / (1 / loads).sum(), abs=0.003)


def test_neutral_diversity_and_divergence_follow_theory():
    model = PUBLISHED_MODEL._replace(width=1e9, population_size=50, mutation_rate=0.02, generations=1500)
    homozygosity = []
    for replicate in range(150):
        history = simulate_allele_trajectories(model, KEY, replicate)
        is_stationary = history["trajectory_generation"] > 500
        homozygosity.append((history["trajectory_frequency"][is_stationary] ** 2).sum() / 1000)
    unchanged = (1 - model.mutation_rate) ** 2
    # Two draws are the same copy, or copies of the same parent copy, or of two that did not mutate.
    identity = (0.01 + 0.99 * 0.01 * (1 - unchanged)) / (1 - 0.99 * unchanged)
    assert abs(np.mean(homozygosity) - identity) < 4 * stats.sem(homozygosity)
    assert len(history["allele_number"]) == pytest.approx(100 * 0.02 * 1500, rel=0.08)


def test_agrees_with_the_authors_program(regime, real_data):
    name, results = regime
    reference_results = pd.read_csv(real_data / "fgm" / f"{name}.csv")
    fitness = np.exp(results["log_mean_fitness"])
    for column in reference_results:
        values = results[column] if column in results else fitness[:, int(column.rpartition("_")[2]) // 100]
        z = (values.mean() - reference_results[column].mean()) / np.hypot(
            stats.sem(values), stats.sem(reference_results[column])
        )
        assert abs(z) < 4, column
    assert stats.ks_2samp(fitness[:, -1].round(6), reference_results["mean_fitness_10000"]).pvalue > 0.001


def test_walk_proportions_match_reference_values(regime):
    name, results = regime
    expected = {
        "fgm2d": (0.818, 0.103, 0.668, 0.530),
        "fgm25d": (0.990, 0.698, 0.641, 0.629),
        "fgm2d_near_optimum": (0.732, 0.048, 0.696, 0.435),
        "fgm2d_haploid": (0, 0, None, 0),
    }[name]
    is_long_enough, is_analysed = results["walk_length"] >= 5, results["analysed"]
    flags = [results["overdominant"][is_long_enough], results["excluded"][is_long_enough]]
    flags += [
        results["has_hidden_allele"][is_analysed],
        results["has_hidden_allele_in_polymorphism"][is_analysed],
    ]
    for flag, proportion in zip(flags, expected, strict=True):
        if proportion is not None:
            assert abs(flag.mean() - proportion) <= 4 * np.sqrt(proportion * (1 - proportion) / len(flag))


@pytest.mark.parametrize(
    "model",
    [
        PUBLISHED_MODEL,
        REGIMES["fgm25d"]._replace(mutation_mean=2.0),
        PUBLISHED_MODEL._replace(mutation_rate=4e-5, generations=2500),
    ],
)
def test_walk_analysis_matches_the_reference(model):
    results = simulate_replicates(model, 12)
    assert results["analysed"].any()
    for replicate in range(12):
        expected = reference.analyse_walk(
            simulate_allele_trajectories(model, KEY, replicate), model.generations
        )
        assert results["analysed"][replicate] == bool(expected and not expected["excluded"])
        if expected:
            assert results["overdominant"][replicate] == expected["overdominant"]
            assert results["excluded"][replicate] == expected["excluded"]
        if results["analysed"][replicate]:
            walk = results["walk_replicate"].tolist().index(replicate)
            for name in ("has_hidden_allele", "has_hidden_allele_in_polymorphism"):
                assert results[name][replicate] == expected[name]
            for name in ("t5", "max_deviation", "mutation_vector"):
                assert results[name][walk] == pytest.approx(expected[name])
            assert (
                results["state_allele"][results["state_replicate"] == replicate].tolist()
                == expected["state_allele"]
            )


@pytest.mark.parametrize("ploidy", [1, 2])
@pytest.mark.parametrize("size", [5000, 1_000_000])
def test_mean_fitness_follows_from_the_stored_frequencies(size, ploidy):
    model = PUBLISHED_MODEL._replace(population_size=size, ploidy=ploidy, generations=700)
    history, recorded = (
        simulate_allele_trajectories(model, KEY, 0),
        np.exp(simulate_replicates(model, 1, 35)["log_mean_fitness"][0]),
    )
    for generation in range(35, 701, 35):
        generation_mask = history["trajectory_generation"] == generation
        frequency = history["trajectory_frequency"][generation_mask]
        fitness = reference.compute_gaussian_fitness(
            history["allele_phenotype"][history["trajectory_allele"][generation_mask]]
        )
        expected = frequency @ (fitness @ frequency if ploidy == 2 else fitness.diagonal())
        assert recorded[generation // 35] == pytest.approx(expected, rel=1e-12)


@pytest.mark.parametrize("alleles", [1, 4, 5, 11, 16])
def test_weights_come_from_the_lower_triangle(alleles):
    rng, weights = np.random.default_rng(alleles), np.empty(16)
    stored, counts = rng.random((16, 16)), rng.integers(1, 100, 16).astype(float)
    stored[alleles:] = 1e308
    fitness, living_counts = (
        (np.tril(stored) + np.tril(stored, -1).T)[:alleles, :alleles],
        counts[:alleles].copy(),
    )
    assert compute_selection_weights(counts, stored, alleles, weights) == pytest.approx(
        living_counts @ fitness @ living_counts, rel=1e-13
    )
    assert weights[:alleles] == pytest.approx(living_counts * (fitness @ living_counts), rel=1e-13)


def test_results_are_independent_of_initial_capacity(monkeypatch):
    model = PUBLISHED_MODEL._replace(mutation_rate=5e-5, generations=2000)
    expected = simulate_replicates(model, 10)
    low_capacity_model = model._replace(mutation_rate=0.0)
    monkeypatch.setattr(
        "evobatch.fgm.simulation.replicates.allocate_population",
        lambda _, factor: allocate_population(low_capacity_model, factor),
    )
    monkeypatch.setattr("evobatch.fgm.simulation.replicates.STATE_ROWS_PER_WALK", 1)
    np.testing.assert_equal(simulate_replicates(model, 10), expected)


def test_results_are_independent_of_record_interval():
    dense_results, sparse_results = (
        simulate_replicates(PUBLISHED_MODEL, 5, record_every=7),
        simulate_replicates(PUBLISHED_MODEL, 5, record_every=700),
    )
    np.testing.assert_equal(
        dense_results.pop("log_mean_fitness")[:, ::100], sparse_results.pop("log_mean_fitness")
    )
    np.testing.assert_equal(dense_results, sparse_results)


@pytest.mark.parametrize("ploidy", [1, 2])
def test_a_population_whose_fitness_underflows_still_adapts(ploidy):
    results = simulate_replicates(PUBLISHED_MODEL._replace(initial_distance=60.0, ploidy=ploidy), 20)
    log_mean_fitness = results["log_mean_fitness"]
    assert log_mean_fitness[:, 0] == pytest.approx(-1800)
    assert np.isfinite(log_mean_fitness).all()
    assert (log_mean_fitness[:, -1] > -700).all()


def test_zero_fitness_everywhere_is_extinction():
    model = PUBLISHED_MODEL._replace(landscape=LANDSCAPES.index("linear"))
    results = simulate_replicates(model, 3)
    assert results["extinct"].all()
    assert not results["analysed"].any()
    assert simulate_allele_trajectories(model, KEY, 0)["trajectory_frequency"].tolist() == [1.0]


def test_tiny_populations_with_lethal_mutations_conserve_copies_until_extinction():
    model = GeometricModel(1, 2.0, LANDSCAPES.index("quadratic"), 2.5, 2.0, 0, 3.0, 1.0, 0.2, 2, 2, 50)
    results = simulate_replicates(model, 200, record_every=1)
    assert 0 < results["extinct"].sum() < 200
    assert not np.isnan(results["log_mean_fitness"]).any()
    for replicate in range(30):
        history = simulate_allele_trajectories(model, KEY, replicate)
        totals = np.bincount(history["trajectory_generation"], history["trajectory_frequency"])
        assert totals == pytest.approx(1)
        assert (len(totals) == 51) != results["extinct"][replicate]
