import numpy as np
import pandas as pd
import pytest

import evobatch
from benchmarks.common import load_walk_model
from evobatch.errors import InputError
from evobatch.fgm.simulation.replicates import simulate_allele_trajectories, simulate_walks
from evobatch.studies.walks.sampling.observed import read_observed_series
from tests.cli_helpers import assert_same_results

SETTINGS = {
    "generations": 500,
    "population.size": 500,
    "mutation.rate": 1e-4,
    "executor": "serial",
    "report": False,
}
INTERVALS = {"mutation.mean": "tag(log,interval(0.02,1))", "dimensions": "interval(2,4)"}
CLEAN_TABLE = "generation,population,fitness,mutations\n0,a,1,0\n100,a,1.5,\n100,b,1.25,2\n200,a,2,3\n"


@pytest.fixture
def run_draws(tmp_path):
    """A function that draws `intervals` with some more settings into `name`, and returns the results."""

    def run_study(name, intervals=INTERVALS, **overrides):
        with evobatch.run("fgm2d", SETTINGS | overrides, sweep=intervals, output=tmp_path / name) as results:
            return results.load()

    return run_study


def test_a_batched_draw_equals_a_grid_point_and_a_single_run(run_draws):
    batched = run_draws("batched", samples=3, replicates=2)
    points = run_draws("points", samples=2, replicates=2, all_mutations=True, inference="none")
    draw = batched.isel(sample=1)
    drawn = {"mutation.mean": draw["mutation_mean"].item(), "dimensions": draw["dimensions"].item()}
    single = run_draws("single", {}, replicates=2, seed=draw["sample_seed"].item(), inference="none", **drawn)
    assert (
        batched["mean_fitness"].dims == points["mean_fitness"].dims == ("sample", "replicate", "generation")
    )
    for name in ("mutation_mean", "dimensions", "sample_seed", "mean_fitness", "walk_length", "overdominant"):
        np.testing.assert_array_equal(points[name], batched[name][:2])
    np.testing.assert_array_equal(single["mean_fitness"], draw["mean_fitness"])
    for results, name in ((batched, "draws_final_mean_fitness"), (points, "grid_final_mean_fitness")):
        np.testing.assert_array_equal(
            evobatch.draw(results, name).axes[0].lines[0].get_xdata(), results["mutation_mean"]
        )


@pytest.mark.slow
@pytest.mark.parametrize("overrides", [{"chunk_size": 2}, {"all_mutations": True, "replicates": 1}])
def test_draws_are_repeated_from_their_results(run_draws, tmp_path, overrides):
    assert run_draws("first", samples=3, **overrides).sizes["replicate"] == 1
    evobatch.run(
        tmp_path / "first/results.nc", {"executor": "serial", "report": False}, output=tmp_path / "again"
    ).close()
    assert_same_results(tmp_path / "first", tmp_path / "again")
    assert pd.read_csv(tmp_path / "again/summary.csv")["mutation_mean"].nunique() == 3


def test_mutation_counts_are_those_of_the_commonest_allele():
    model, criteria = load_walk_model("fgm2d", "generations=1500")
    counts = simulate_walks(model, criteria, 3, range(4), 50, count_mutations=True)["mutation_counts"]
    for replicate, replicate_counts in enumerate(counts):
        history, depths = simulate_allele_trajectories(model, 3, replicate), [0]
        for parent in history["allele_parent"][1:]:
            depths.append(depths[parent] + 1)
        frequencies = pd.Series(history["trajectory_frequency"], history["trajectory_allele"])
        top_alleles = frequencies.groupby(history["trajectory_generation"]).idxmax()[::50]
        assert replicate_counts.tolist() == [depths[allele] for allele in top_alleles]
    assert counts.max() > 2


@pytest.mark.parametrize(
    "text",
    [
        "\ufeffMy assay\r\n\r\nLine;Generation;Relative fitness (mean);N mutations\r\nb;100;1,25;2\r\n"
        "a;200;2;3\r\nancestor;0;1;0\r\na;100;1,5;NA\r\n",
        '"generation" "replicate" "mean_fitness" "walk_length"\n"1" 0 0 1 0\n"2" 100 0 1.5 NA\n'
        '"3" 100 1 1.25 2\n"4" 2e2 0 2 3\n',
    ],
)
def test_tables_as_users_save_them_equal_the_clean_one(tmp_path, text):
    (tmp_path / "clean.csv").write_text(CLEAN_TABLE)
    (tmp_path / "saved.csv").write_text(text, encoding="utf-8")
    clean, saved = (read_observed_series(tmp_path / name)[0] for name in ("clean.csv", "saved.csv"))
    np.testing.assert_equal(tuple(saved), tuple(clean))
    np.testing.assert_allclose(np.exp(clean.log_fitness.values), [1, 1.5, 1.25, 2])


@pytest.mark.parametrize(
    ("text", "overrides", "message"),
    [
        ("day,growth\n1,2\n", {}, "has no usable columns.* Its columns are day, growth"),
        ("generation,fitness\n0,1\n", {}, "after generation 0"),
        ("generation,fitness\n10,1\n10,2\n", {}, "row 3 repeats generation 10"),
        ("generation,fitness\n10,-0.1\n", {}, "row 2: fitness is '-0.1', but must be above 0"),
        ("generation,fitness\n6.6,1\n", {}, "must be a whole number"),
        ("generation,fitness\n10,0.2\n", {}, "Add a row for generation 0"),
        ("generation,fitness\n900,2\n", {}, "has generation 900, but generations=500"),
        ("generation,mutations\n90,2\n", {"measurement_error": 0.1}, "is for fitness"),
        ("generation,fitness\n200,2\n1.000,3\n", {}, "could mark thousands"),
        (CLEAN_TABLE + "300,Total,5,5\n", {}, "row 6: population is 'Total'"),
        (CLEAN_TABLE, {"replicates": 3}, "has 2 populations, but replicates=3"),
        (CLEAN_TABLE, {"crosses": True}, "cannot be combined with"),
    ],
)
def test_unusable_observations_are_rejected(run_draws, tmp_path, text, overrides, message):
    (tmp_path / "data.csv").write_text(text)
    with pytest.raises(InputError, match=message):
        run_draws("out", samples=1000, observed=tmp_path / "data.csv", **overrides)
    assert not (tmp_path / "out").exists()


@pytest.mark.slow
@pytest.mark.parametrize("is_from_model", [True, False])
def test_fit_finds_the_truth_or_reports_a_misfit(run_draws, tmp_path, is_from_model):
    truth = run_draws("truth", {}, replicates=4, inference="none", **{"mutation.mean": 0.1})
    table = truth["mean_fitness"].to_dataframe().reset_index()
    table["mean_fitness"] *= np.exp(0.01 * np.random.default_rng(0).standard_t(4, len(table)))
    if not is_from_model:  # fitness rises and then falls again
        table["mean_fitness"] *= 1 + 4 * np.sin(table["generation"] * np.pi / 500)
    table.to_csv(tmp_path / "data.csv", index=False)
    intervals = {"mutation.mean": INTERVALS["mutation.mean"], "walk.end_frequency": "interval(0.1,0.5)"}
    results = run_draws("fit", intervals, samples=1000, observed=tmp_path / "data.csv", report=True)
    assert ("does not fit" in results.attrs["warnings"]) != is_from_model
    assert (tmp_path / "fit/figures/posterior.svg").exists()
    if is_from_model:
        mean, _ = pd.read_csv(tmp_path / "fit/estimates.csv").itertuples()
        assert 0.05 < mean.posterior_low < 0.1 < mean.posterior_high < 0.25
        assert "cannot identify walk.end_frequency" in results.attrs["findings"]
