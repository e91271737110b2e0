import numpy as np
import pandas as pd
import pytest
import xarray as xr

import evobatch
from evobatch.cli import main
from tests.cli_helpers import (
    SMALL_WALK_ARGUMENTS,
    assert_same_results,
    load_results,
    start_cli,
    wait_for_exit,
)

ALL_OUTPUT_ARGUMENTS = ["validation.replicates=5", "inference.trials=3", "trajectories=[1,7]"]


@pytest.fixture
def run_walks(tmp_path):
    """A function that runs a small study with extra arguments, and returns its output directory `name`."""

    def run_study(name, *arguments):
        assert (
            main(
                [
                    *SMALL_WALK_ARGUMENTS,
                    "executor=serial",
                    "replicates=24",
                    *arguments,
                    f"output={tmp_path / name}",
                ]
            )
            == 0
        )
        return tmp_path / name

    return run_study


def test_results_are_labelled_and_described(run_walks):
    output_directory = run_walks("out", *ALL_OUTPUT_ARGUMENTS)
    dataset = load_results(output_directory)
    assert all(variable.attrs["description"] for variable in dataset.variables.values())
    assert dataset["mean_fitness"].dims == ("replicate", "generation")
    assert dataset["order_probability"].dims == ("walk", "estimator", "order")
    assert dataset["estimator"].values.tolist() == ["fa", "pa", "simulated"]
    assert dataset["order"].values[0] == "1-2-3-4-5"
    assert dataset.sizes["walk"] == dataset["analysed"].sum() > 0
    assert (dataset["mean_fitness"].sel(generation=1500) == dataset["final_mean_fitness"]).all()
    assert set(dataset["trajectory_replicate"].values) == {1, 7}
    summary = pd.read_csv(output_directory / "summary.csv").set_index("statistic")
    assert summary.loc["walk_length", "value"] == pytest.approx(dataset["walk_length"].mean())
    probabilities = dataset["order_probability"].where(
        dataset["viable_orders"].sel(estimator="simulated", drop=True) > 0, drop=True
    )
    expected = xr.corr(probabilities.sel(estimator="pa"), probabilities.sel(estimator="simulated")) ** 2
    assert summary.query("estimator == 'pa' and group == 'walks'").loc["r_squared", "value"] == pytest.approx(
        expected
    )


@pytest.mark.slow
def test_executors_workers_and_chunks_give_identical_results(run_walks, tmp_path):
    grid = ["-m", "dimensions=2,3", *ALL_OUTPUT_ARGUMENTS]
    ray_arguments = ["executor.min_seconds=0", "workers=2", "chunk_size=5", "replicates=24"]
    wait_for_exit(start_cli(*SMALL_WALK_ARGUMENTS, *grid, *ray_arguments, f"output={tmp_path / 'ray'}"))
    for other_directory in (tmp_path / "ray", run_walks("single", *grid, "chunk_size=1")):
        assert_same_results(run_walks("whole", *grid), other_directory)
        assert (other_directory / "summary.csv").read_text() == (
            tmp_path / "whole" / "summary.csv"
        ).read_text()


def test_more_replicates_and_points_leave_the_earlier_ones_unchanged(run_walks):
    single_point = load_results(run_walks("alone", "dimensions=3"))
    grid = load_results(run_walks("grid", "-m", "dimensions=5,3", "mutation.mean=1,0.5", "replicates=30"))
    point = grid.sel(dimensions=3, mutation_mean=0.5, drop=True).isel(
        {dim: slice(size) for dim, size in single_point.sizes.items()}
    )
    xr.testing.assert_equal(point, single_point)
    assert grid["mutation_vector"].sel(dimensions=3).isel(axis=slice(3, None)).isnull().all()


def test_walks_depend_on_the_seed_but_not_on_the_inference(run_walks):
    fitness = [
        load_results(run_walks(name, name))["mean_fitness"]
        for name in ("inference=both", "inference=none", "seed=2")
    ]
    assert fitness[0].equals(fitness[1])
    assert not fitness[0].equals(fitness[2])


@pytest.mark.parametrize("source", ["results.nc", "config.yaml"])
@pytest.mark.parametrize("sweep", [[], ["-m", "landscape=linear,gaussian", "dimensions=3,2"]])
def test_a_run_can_be_repeated_from_its_provenance(run_walks, tmp_path, source, sweep):
    first = run_walks("first", "seed=9", *sweep)
    assert main([f"experiment={first / source}", "report=false", f"output={tmp_path / 'again'}"]) == 0
    xr.testing.assert_identical(load_results(first), load_results(tmp_path / "again"))


def test_replicates_are_added_until_enough_walks_lack_overdominance(run_walks):
    output_directory = run_walks("out", "top_up.walks=12", "replicates=10")
    assert_same_results(
        output_directory, run_walks("chunked", "top_up.walks=12", "replicates=10", "chunk_size=7")
    )
    dataset = load_results(output_directory)
    non_overdominant_replicates = dataset["walk_replicate"][~dataset["walk_overdominant"]].values
    assert len(non_overdominant_replicates) == 12
    assert non_overdominant_replicates[-1] == dataset["replicate"][-1]
    assert dataset["added"].sum() == dataset.sizes["replicate"] - 10


def test_unmet_top_up_gives_a_warning(run_walks, capsys):
    assert (
        load_results(run_walks("out", "top_up.walks=500", "top_up.max_replicates=40")).sizes["replicate"]
        == 40
    )
    assert "Warning: Only" in capsys.readouterr().out


def test_validation_runs_can_override_generations_and_mutation_rate(run_walks):
    def compute_mean_completion(setting):
        dataset = load_results(run_walks(setting, "validation.replicates=20", setting))
        return dataset["completion_probability"].sel(estimator="simulated").mean()

    assert compute_mean_completion("validation.generations=20000") > compute_mean_completion(
        "validation.generations=200"
    )
    assert compute_mean_completion("validation.mutation_rate=1e-12") == 0


def test_haploids_use_sswm(run_walks):
    dataset = load_results(run_walks("out", "population.ploidy=1"))
    assert dataset["estimator"].values.tolist() == ["sswm"]
    assert dataset["overdominant"].max() == 0


def test_replicates_without_a_walk_have_missing_values(run_walks, capsys):
    output_directory = run_walks("out", "replicates=60")
    dataset, summary = (
        load_results(output_directory),
        pd.read_csv(output_directory / "summary.csv").set_index(["statistic", "group"]),
    )
    assert 0 < dataset["analysed"].sum() <= dataset["overdominant"].count() < 60
    for name, group in (
        ("overdominant", "walks before exclusion"),
        ("excluded", "walks before exclusion"),
        ("has_hidden_allele", "walks"),
        ("has_hidden_allele_in_polymorphism", "walks"),
    ):
        assert dataset[name].count() == summary["n"][name, group]
        assert dataset[name].mean() == pytest.approx(summary["value"][name, group])
    assert dataset["overdominant"].count() == dataset["analysed"].sum() + dataset["excluded"].sum()
    assert "counts only mutations on the commonest final allele" in capsys.readouterr().out


def test_completion_probability_is_at_most_one(run_walks):
    dataset = load_results(
        run_walks("out", "replicates=100", "mutation.mean=0.05", "mutation.rate=0.001", "walk.mutations=4")
    )
    assert dataset["completion_probability"].max() == 1


def test_extinct_replicates_have_no_walk_length(run_walks):
    dataset = load_results(run_walks("out", "landscape=quadratic", "landscape.width=1"))
    assert (dataset["status"] == "extinct").all()
    assert dataset["walk_length"].isnull().all()
    assert "nan" not in dataset.findings


def test_extinction_is_a_status(run_walks, capsys):
    dataset = load_results(
        run_walks("out", "landscape=quadratic", "landscape.width=1", *ALL_OUTPUT_ARGUMENTS)
    )
    assert set(dataset["status"].values) == {"extinct"}
    assert np.all(dataset["mean_fitness"] == 0)
    assert "died out" in capsys.readouterr().out


def test_formula_parameters_are_swept_and_reproduced_from_the_results(run_walks, tmp_path):
    formula = [
        "landscape=formula",
        "landscape.log_fitness=-max(0,(x**q)/2)",
        "dominance=0.3",
        "validation.replicates=2",
    ]
    output_directory = run_walks("out", "-m", *formula, "landscape.parameters.q=1,3")
    dataset = load_results(output_directory)
    initial_fitness = dataset["mean_fitness"].isel(generation=0, replicate=0)
    assert initial_fitness.sel(landscape_parameters_q=[1, 3]).values == pytest.approx(np.exp([-1, -4]))
    assert dataset["estimator"].values.tolist() == ["fa", "pa", "simulated"]
    assert (
        main(
            [f"experiment={output_directory / 'results.nc'}", "report=false", f"output={tmp_path / 'again'}"]
        )
        == 0
    )
    assert_same_results(output_directory, tmp_path / "again")


def test_changing_environment_runs_validation_and_warns_of_no_inference(run_walks, capsys):
    shift = ["optimum.shift=-1", "optimum.burn_in=500", "all_mutations=true", "validation.replicates=2"]
    output_directory = run_walks("out", *shift)
    assert "posterior assume a constant landscape" in capsys.readouterr().out
    assert_same_results(output_directory, run_walks("chunked", *shift, "chunk_size=5"))
    dataset, summary = (
        load_results(output_directory),
        pd.read_csv(output_directory / "summary.csv").set_index(["statistic", "group"]),
    )
    assert dataset["estimator"].values.tolist() == ["simulated"]
    assert dataset.sizes["substitution"] == dataset["walk_length"].sum()
    assert summary.loc[("mutation_selection", "percentile 50"), "value"] == pytest.approx(
        dataset["substitution_selection"].median()
    )
    assert summary.loc[("mutation_arose_in_burn_in", "mutations"), "value"] == pytest.approx(
        (dataset["substitution_generation"] <= 500).mean()
    )


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("landscape=formula landscape.log_fitness=log(1-x**2/9)", "NaN or +infinity at the distance x = 3"),
        ("landscape=formula landscape.log_fitness=print(x)", "'print(x)' is not allowed"),
        (
            "landscape=formula landscape.log_fitness=-x landscape.parameters.a=1",
            "does not use the parameter a",
        ),
        ("landscape=formula landscape.log_fitness=-x landscape.width=2", "does not apply"),
        ("optimum.speed=0.01 inference=pa", "but the optimum moves"),
        ("crosses=true replicates=1", "needs at least 2 replicates"),
        ("inference=posterior mutation.rate=0.01", "the limit for inference=posterior is 1"),
        ("population.schedule=[[9,10]] inference.trials=5", "but the population's size changes"),
        ("optimum.burn_in=10", "needs an optimum.shift"),
        ("optimum.burn_in=1500 optimum.shift=1", "includes optimum.burn_in"),
        ("population.schedule=[[9,10],[9,20]]", "must increase"),
        ("population.schedule=[[9,0]]", "[generation, size] pairs"),
        ("population.schedule=[[9000,10]]", "exceeds generations=1500"),
        ("dominance=1 population.ploidy=1", "dominance=1 is for diploids"),
        ("landscape.trait_widths=[1,2,3]", "has 3 values, but dimensions=2"),
        ("dimensions=3 mutation.correlation=-0.6", "above -0.5 and below 1"),
        ("landscape.correlation=[[1,0.5],[0,1]]", "symmetric"),
        ("mutation.pleiotropy=3", "more than dimensions"),
        ("mutation.modules=[[0,1]]", "from 1 to 2"),
    ],
)
def test_invalid_model_is_rejected_before_the_run(tmp_path, capsys, arguments, message):
    assert (
        main([*SMALL_WALK_ARGUMENTS, "executor=serial", *arguments.split(), f"output={tmp_path / 'out'}"])
        == 2
    )
    assert message in capsys.readouterr().err
    assert not (tmp_path / "out").exists()


def test_nan_during_a_run_fails_it_and_reports_the_generation(tmp_path, capsys):
    formula = ["landscape=formula", "landscape.log_fitness=-x*sqrt(99-t)", "replicates=2"]
    assert main([*SMALL_WALK_ARGUMENTS, "executor=serial", *formula, f"output={tmp_path}"]) != 0
    assert "in generation 100" in capsys.readouterr().out


def test_figures_draw_the_mutations_and_both_methods_on_one_axes(run_walks):
    dataset = load_results(run_walks("out"))
    effects = evobatch.draw(dataset, "mutation_effects").axes
    assert effects[0].lines[0].get_xdata()[0] == pytest.approx(dataset["mutation_selection"].median())
    assert effects[2].lines[0].get_ydata() == pytest.approx(
        dataset["mutation_selection"].median("walk").values
    )
    established = evobatch.draw(dataset, "mutation_times").axes[2].lines[1].get_ydata()
    assert established == pytest.approx(dataset["mutation_established"].median("walk").values)
    curves = evobatch.draw(dataset, "overdominance").axes[1].lines
    for estimator in ("fa", "pa"):
        plotted_values = [
            line.get_xdata() for line in curves if line.get_label().startswith(estimator.upper())
        ]
        assert np.max(plotted_values) == dataset["effective_paths"].sel(estimator=estimator).max()


def test_hybrids_follow_from_the_stored_mutation_vectors(run_walks, capsys):
    dataset = load_results(run_walks("out", "crosses=true", "all_mutations=true", "replicates=7"))
    assert "In 3 crosses between replicates" in capsys.readouterr().out
    vectors, replicates = dataset["substitution_vector"], dataset["substitution_replicate"]
    np.testing.assert_allclose(np.linalg.norm(vectors, axis=1), dataset["substitution_size"])
    phenotypes = vectors.groupby(replicates).sum().values[:6].reshape(3, 2, 2) + np.array([2, 0])
    for cross, phenotype in (("parent2", phenotypes[:, 1]), ("f1", phenotypes.mean(axis=1))):
        expected = np.exp(-np.square(phenotype).sum(axis=1) / 2)
        np.testing.assert_allclose(dataset["hybrid_fitness"].sel(cross=cross), expected)
    assert evobatch.draw(dataset, "hybrids").axes[0].get_xticklabels()[3].get_text() == "F2"


@pytest.mark.slow
def test_hybrids_do_not_depend_on_chunks_or_added_replicates(run_walks):
    run_walks("grown", "crosses=true", "replicates=3")
    grown = run_walks("grown", "crosses=true", "replicates=8")
    assert_same_results(grown, run_walks("chunked", "crosses=true", "replicates=8", "chunk_size=1"))
    assert load_results(grown)["pair"].values.tolist() == [0, 1, 2, 3]
    assert "substitution_step" not in load_results(grown)


def test_extinct_replicates_have_no_hybrids(run_walks, capsys):
    dataset = load_results(run_walks("out", "crosses=true", "landscape=linear", "landscape.width=1"))
    assert dataset["hybrid_fitness"].isnull().all()
    assert "crosses between" not in capsys.readouterr().out
    assert "hybrids" not in evobatch.figure_names(dataset)


def test_claimed_and_chance_rates_accompany_the_observed_one(run_walks, capsys):
    dataset = load_results(run_walks("out")).sel(estimator="pa")
    claimed, observed = (
        dataset["order_probability"].max("order").mean(),
        (dataset["true_order_rank"] == 1).mean(),
    )
    expected = f"{claimed:.1%}, and that order is the true one in {observed:.1%} of walks; "
    assert f"{expected}a random guess would be right in 0.833%" in capsys.readouterr().out


@pytest.mark.slow
@pytest.mark.parametrize("ploidy", [1, 2])
def test_posterior_ignores_chunks_and_validation(run_walks, ploidy):
    arguments = ["inference=posterior", f"population.ploidy={ploidy}", "walk.mutations=3", "replicates=8"]
    validation = [
        "validation.replicates=3",
        "validation.generations=50",
        "chunk_size=3",
        "inference.trials=2",
    ]
    first, second = (
        load_results(run_walks(name, *arguments, *extra)) for name, extra in (("a", []), ("b", validation))
    )
    assert first["estimator"].values.tolist() == ["posterior"]
    np.testing.assert_allclose(first["order_probability"].sum("order"), 1)
    np.testing.assert_array_equal(first["order_probability"][:, 0], second["order_probability"][:, 0])
    assert {"calibration", "other_orders", "validation"} & set(evobatch.figure_names(second)) == {
        "calibration"
    }


@pytest.mark.slow
@pytest.mark.parametrize(("rate", "has_warning"), [(2e-4, False), (5e-4, True)])
def test_posterior_warns_when_sweeps_overlap(run_walks, capsys, rate, has_warning):
    run_walks("out", "inference=posterior", f"mutation.rate={rate}", "walk.mutations=2", "replicates=2")
    assert ("may overstate the probability" in capsys.readouterr().out) == has_warning
