import math
from itertools import permutations, product

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

import evobatch
from evobatch.config.grid import load_experiment
from evobatch.errors import InputError
from evobatch.landscapes import populations
from evobatch.landscapes.simulated_paths import tabulate_simulated_orders
from tests.reference.populations import simulate_population

# C alone is harmful, and A+B is a second peak.
RUGGED_TABLE = "mutations,fitness\nwt,1\nA,1.2\nB,1.5\nC,0.8\nA+B,1.9\nA+C,1.6\nB+C,1.7\nA+B+C,1.8\n"
VALLEY_TABLE = "genotype,fitness\n00,1\n10,0.8\n01,0.6\n11,1.5\n"
SITE_FITNESS = {
    (0, 0): 1,
    (1, 0): 0.9,
    (2, 0): 1.2,
    (0, 1): 1.1,
    (1, 1): 1.6,
    (0, 2): 1.3,
    (2, 2): 0.7,
    (1, 2): 1,
}
SIMULATED = "fixation=simulated"


def format_bit_table(fitness_by_count, locus_count):
    """Return a table in which fitness is `fitness_by_count` of a genotype's number of mutations."""
    rows = ("".join(bits) for bits in product("01", repeat=locus_count))
    return "genotype,fitness\n" + "".join(f"{row},{fitness_by_count(row.count('1'))}\n" for row in rows)


@pytest.mark.parametrize("reversions", ["false", "true"])
def test_rare_mutations_give_the_orders_of_the_wright_fisher_rule(run_paths, reversions):
    table = RUGGED_TABLE.replace("A+B,1.9", "A+B,1.3")
    arguments = [f"reversions={reversions}", "population.size=1000"]
    expected = run_paths(table, "fixation=wright_fisher", *arguments)
    results = run_paths(
        table, SIMULATED, "mutation.rate=1e-8", "replicates=3000", "generations=1e8", *arguments
    )
    assert results["estimator"].values.tolist() == ["simulated"]
    for name in ("order_probability", "step_probability", "visit_probability", "arrival_probability"):
        np.testing.assert_allclose(results[name], expected[name], atol=0.03)
    np.testing.assert_array_equal(results["accessible_steps"], expected["accessible_steps"])


def test_rare_mutations_end_on_the_peaks_of_the_wright_fisher_rule(run_paths):
    table = "sequence,fitness\nAE,1\nGE,0.5\nTE,1.2\nAK,0.6\nGK,2\nTK,1.4\nAQ,1.1\nGQ,0.3\n"
    expected = run_paths(table, "ancestor=AE", "fixation=wright_fisher")
    results = run_paths(
        table, "ancestor=AE", SIMULATED, "mutation.rate=1e-8", "generations=1e6", "replicates=600"
    )
    np.testing.assert_allclose(results["end_probability"], expected["end_probability"], atol=0.07)
    assert results["accessible_paths"] == 0 and results["arrival_generation"].isnull().all()
    with evobatch.open_results(results.attrs["output_directory"]) as stored:
        bars = evobatch.draw(stored, "end_points").axes[0].patches
    assert [bar.get_width() for bar in bars[:2]] == sorted(results["end_probability"].values)[:-3:-1]


@pytest.mark.slow
@pytest.mark.parametrize("has_reversions", [False, True])
def test_end_points_and_times_equal_those_of_individuals(run_paths, has_reversions):
    generator, size, rate, generations = np.random.default_rng(0), 30, 0.04, 25
    runs = [
        simulate_population(SITE_FITNESS, (3, 3), (1, 1), size, rate, has_reversions, generations, generator)
        for _ in range(400)
    ]
    table = "genotype,fitness\n" + "".join(f"{a}{b},{fitness}\n" for (a, b), fitness in SITE_FITNESS.items())
    settings = (
        f"population.size={size} mutation.rate={rate} generations={generations} reversions={has_reversions}"
    )
    results = run_paths(table, SIMULATED, "population.ploidy=1", "replicates=20000", *settings.split())
    for name, probability in zip(
        results["genotype_name"].values, results["end_probability"].values, strict=True
    ):
        count = sum("".join(map(str, genotype)) == name for genotype, _, _ in runs)
        assert stats.binomtest(count, len(runs), probability).pvalue > 0.001
    assert stats.ttest_ind([run[1] for run in runs], results["end_generation"]).pvalue > 0.001


@pytest.mark.slow
def test_valley_is_crossed_at_the_rate_of_tunnelling(run_paths):
    size, rate = 10_000, 1e-4
    results = run_paths(
        VALLEY_TABLE,
        SIMULATED,
        f"population.size={size}",
        f"mutation.rate={rate}",
        "generations=1e6",
        "replicates=600",
    )
    # At mutation-selection balance, a fraction rate × w / (1 - w) of the parents has a single mutation.
    parents = rate * np.array([0.8 / 0.2, 0.6 / 0.4])
    # A double mutant survives with the probability 0.5828, and both mutations may also arise at once.
    crossing_rate = size * rate * (parents.sum() + rate) * 0.5828
    assert results["arrival_generation"].mean() == pytest.approx(1 / crossing_rate, rel=0.13)
    expected = (parents[0] + rate / 2) / (parents.sum() + rate)
    assert results["order_probability"].sel(order="m1 > m2").item() == pytest.approx(expected, abs=0.06)


@pytest.mark.slow
@pytest.mark.parametrize(("size", "effective_paths"), [(10**4, 5.5), (10**6, 5.3)])
def test_chou_landscape_keeps_five_paths_in_large_populations(run_paths, real_data, size, effective_paths):
    results = run_paths(
        real_data / "landscapes/chou2011.csv",
        SIMULATED,
        "scale=log10",
        f"population.size={size}",
        "replicates=3000",
    )
    assert results["effective_paths"].item() == pytest.approx(effective_paths, abs=0.45)
    assert results["order_probability"].max() == pytest.approx(0.3, abs=0.04)


def test_many_orders_give_a_warning_and_do_not_depend_on_the_capacity(run_paths, monkeypatch):
    arguments = (format_bit_table(lambda count: 1.3**count, 9), SIMULATED, "replicates=30", "best_orders=5")
    results = run_paths(*arguments, "mutation.rate=1e-3")
    assert results.sizes["order"] == 5 and results["accessible_paths"] == 30
    assert "raise replicates" in results.attrs["warnings"]
    monkeypatch.setattr(populations, "INITIAL_LINEAGE_CAPACITY", 2)
    monkeypatch.setattr("evobatch.studies.paths.simulation.TARGET_TASK_SECONDS", 0.0)
    assert run_paths(*arguments, "mutation.rate=1e-3").equals(results)


def test_runs_that_stop_early_give_a_warning_and_no_order(run_paths):
    results = run_paths(RUGGED_TABLE, SIMULATED, "generations=2", "replicates=5")
    assert results["effective_paths"] == 0 and results["path_divergence"].isnull()
    assert "100.0% of populations ended on a genotype with a fitter neighbour" in results.attrs["warnings"]
    assert pd.read_csv(results.attrs["output_directory"] / "end_points.csv")["genotype"].tolist() == ["wt"]


@given(st.integers(1, 6), st.data())
def test_ranks_are_decoded_to_their_orders(locus_count, data):
    rank = data.draw(st.integers(0, math.factorial(locus_count) - 1))
    steps = tabulate_simulated_orders(np.array([rank]), np.ones(1), locus_count, 1)["step_probability"][0]
    assert tuple(steps.argmax(axis=0)) == list(permutations(range(locus_count)))[rank]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("mutation.rate=1e-5", "is for fixation=simulated, but fixation=equal"),
        (f"{SIMULATED} dominance=0.5", "apply to haploids"),
        (f"{SIMULATED} population.size=1e8 mutation.rate=0.01", "the limit is 100,000"),
    ],
)
def test_settings_that_cannot_be_obeyed_are_rejected(run_paths, arguments, message):
    with pytest.raises(InputError, match=message):
        run_paths(VALLEY_TABLE, *arguments.split())


def test_a_grid_may_compare_simulation_with_a_rule():
    arguments = ["experiment=paths", "table=a.csv", "fixation=kimura,simulated", "replicates=10"]
    assert len(load_experiment(arguments, multirun=True).grid_points) == 2
