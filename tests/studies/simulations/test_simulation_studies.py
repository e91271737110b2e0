import itertools

import numpy as np
import pandas as pd
import pytest
from scipy.stats import binomtest

from evobatch.codon.site_fitness.sources import AMINO_ACIDS
from evobatch.config.grid import load_experiment
from evobatch.errors import InputError
from evobatch.launcher import launch_experiment
from evobatch.studies.common.gene_files import EXAMPLE_DIRECTORY
from evobatch.studies.simulations.regression import fit_poisson_regression
from tests.cli_helpers import load_results

SMALL_TREE = "(((a:0.3,b:0.3)#1:0.5,c:0.6):0.2,(d:0.4,e:0.4):0.3);"


@pytest.fixture
def run_experiment(tmp_path):
    """A function that runs an experiment with overrides, and returns its output directory."""
    run_indices = itertools.count()

    def launch(experiment, *arguments):
        output_directory = tmp_path / f"run{next(run_indices)}"
        outcome = launch_experiment(
            load_experiment(
                [
                    f"experiment={experiment}",
                    f"output={output_directory}",
                    "executor=serial",
                    "report=false",
                    *arguments,
                ]
            )
        )
        assert not outcome.failures
        return output_directory

    return launch


@pytest.mark.slow
def test_study_1_recovers_its_generating_values(run_experiment):
    output_directory = run_experiment("pgbsm_sim1", "only=clocked_300", "replicates=12")
    estimates = (
        pd.read_csv(output_directory / "estimates.csv")
        .query("model == 'pgbsm_null'")
        .dropna(subset="generating_value")
    )
    assert len(estimates) == 6
    assert (abs(estimates["mean"] - estimates["generating_value"]) < 3.5 * estimates["standard_error"]).all()
    assert (estimates["standard_error"] < 0.2 * estimates["generating_value"]).all()
    assert pd.read_csv(output_directory / "summary.csv")["p_above_level"].item() > 0.01


@pytest.mark.slow
def test_study_2_finds_shifts_only_for_the_true_trait(run_experiment):
    output_directory = run_experiment("pgbsm_sim2", "only=[2c_mstgdr,2d_mstgdr]", "replicates=6")
    true_trait_row, wrong_trait_row = pd.read_csv(output_directory / "summary.csv").to_dict("records")
    assert true_trait_row["associated"] and true_trait_row["p_above_level"] < 1e-4
    assert not wrong_trait_row["associated"] and wrong_trait_row["p_above_level"] > 0.01
    interval = binomtest(true_trait_row["rejections"], 6).proportion_ci()
    assert (true_trait_row["rate_low"], true_trait_row["rate_high"]) == pytest.approx(interval)

    dataset = load_results(output_directory)
    assert np.array_equal(*dataset.substitutions.values)  # the same alignments
    shifted = dataset.sel(scenario="2c_mstgdr", component="bw")
    is_affected = shifted.class_name.values[shifted.site_class.values] == "bw"
    is_discovered = shifted.site_discovered.values == 1
    row = (
        pd.read_csv(output_directory / "discoveries.csv")
        .query("component == 'bw' and rule == 'default'")
        .iloc[0]
    )
    assert row["power"] == pytest.approx((is_affected & is_discovered).sum() / (6 * 15))
    assert row["false_discoveries"] == pytest.approx((~is_affected & is_discovered).sum() / 6)
    assert row["power"] > 0.2
    assert shifted.top_map_matches.all()
    assert shifted.top_map_posterior.mean() > shifted.top_map_prior.mean()


@pytest.mark.parametrize(("number", "count"), [(1, 4), (2, 15), (3, 4), (4, 5)])
def test_every_published_scenario_can_be_simulated(run_experiment, number, count):
    dataset = load_results(run_experiment(f"pgbsm_sim{number}", "replicates=1", "analyse=false"))
    assert dataset.sizes["scenario"] == count
    assert (dataset.variable_sites > 0.05).all()
    if number == 4:
        assert dataset.variable_sites.values[:4, 0] == pytest.approx([0.4, 0.7, 0.4, 0.7], abs=0.05)


@pytest.mark.slow
def test_written_files_are_read_back_and_their_fit_drives_a_power_analysis(run_experiment):
    options = (f"newick={SMALL_TREE}", "shares.bw=0.1", "sites=150")
    simulation_directory = run_experiment("simulate", *options)
    assert (
        pd.read_csv(simulation_directory / "true_classes" / "replicate_0.csv")["class"] == "bw"
    ).sum() == 15
    files = {"alignment": "alignments/replicate_0.fasta", "tree": "tree.nwk", "phenotypes": "phenotypes.csv"}
    fit_directory = run_experiment(
        "pgbsm", "history=trait", *(f"{key}={simulation_directory / name}" for key, name in files.items())
    )
    direct_results = load_results(run_experiment("simulate", *options, "analyse=true"))
    assert load_results(fit_directory).log_likelihood.values.ravel() == pytest.approx(
        direct_results.log_likelihood.values.ravel(), abs=0.02
    )

    resimulated = load_results(
        run_experiment("simulate", f"fit={fit_directory}", "generator=pgbsm")
    ).squeeze()
    fitted_omega = load_results(fit_directory).estimate.sel(model="pgbsm", parameter="omega2").item()
    assert resimulated.generating_value.sel(generating_parameter="omega2") == fitted_omega
    power = load_results(run_experiment("power", f"fit={fit_directory}", "sites=60", "replicates=1"))
    assert power.affected_sites.sel(component="any").values.ravel().tolist() == [0, 1, 3, 6]
    assert power.generating_tree.values[0, 0].count("#1") == 1


def test_a_false_trait_leaves_the_true_sites_of_a_model_without_a_trait(run_experiment):
    settings = ("generator=m2a", "models=m2a", "analyse=true", "sites=60", "replicates=1", "confirm=false")
    settings += (f"newick={SMALL_TREE}", "parameters={kappa:2,omega0:0.1,omega2:5,p0:0.5,p2:0.2}")
    counts = [
        load_results(run_experiment("simulate", *settings, *extra)).affected_sites
        for extra in ((), ("analysed_taxa=[d,e]",))
    ]
    assert (counts[0] > 0).all()
    assert counts[0].equals(counts[1])


def test_saturated_branch_lengths_give_a_warning(run_experiment):
    assert (
        "tree_scale"
        in load_results(
            run_experiment("simulate", f"newick={SMALL_TREE}", "tree_scale=100", "sites=5")
        ).warnings
    )


def test_a_replicate_does_not_depend_on_the_others(run_experiment):
    output_directories = [
        run_experiment("simulate", f"newick={SMALL_TREE}", f"replicates={count}") for count in (2, 3)
    ]
    two_alignments, three_alignments = (
        [path.read_text() for path in sorted(directory.glob("alignments/*"))]
        for directory in output_directories
    )
    assert two_alignments == three_alignments[:2]
    assert len(set(three_alignments)) == 3


@pytest.mark.slow
def test_site_fitness_recovers_a_simulated_landscape(run_experiment, tmp_path):
    true_fitness = np.random.default_rng(1).normal(size=20)
    pd.DataFrame([true_fitness], columns=list(AMINO_ACIDS)).to_csv(tmp_path / "one.csv", index=False)
    star_tree = f"({','.join(f'(a{i}:0.4,b{i}:0.4):3' for i in range(40))});"
    options = (
        "generator=mstgdr",
        "kappa=4",
        "stringency.highest=0.0007",
        "stringency.lowest=0.0007",
        "sites=8",
    )
    simulation_directory = run_experiment(
        "simulate", f"newick={star_tree}", f"fitness_table={tmp_path / 'one.csv'}", *options
    )
    fit_directory = run_experiment(
        "site_fitness",
        f"alignment={simulation_directory}/alignments/replicate_0.fasta",
        f"tree={simulation_directory}/tree.nwk",
    )
    assert load_results(fit_directory).kappa.item() == pytest.approx(4, rel=0.35)
    assert np.corrcoef(load_results(fit_directory).fitness.mean("site"), true_fitness)[0, 1] > 0.85
    run_experiment(
        "simulate",
        f"newick={SMALL_TREE}",
        "generator=mstgdr",
        f"fitness_table={fit_directory}/site_fitness.csv",
    )


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (("shares.cw=0.6", "shares.bw=0.5"), "exceed 1: shares.cw=0.6 \\+ shares.bw=0.5"),
        (("newick=((a,b)#1,c);",), "needs a tree with branch lengths"),
        (("tree_scale=1e6",), "substitutions per codon"),
        (("newick=((a:1,b:1):1,c:1);", "shares.bw=0.1"), "no branch is marked"),
        (("newick=((a:1,b:1):1,c:1);", "analyse=true"), "needs a phenotype"),
        (("newick=(a#1:1,b:1,c:1);", "analyse=true"), "unrooted"),
        (("newick=null",), "Give either"),
        (("generator=m0",), "omega needs a value"),
        (("generator=m0", "parameters.omega=-1"), "omega=-1 must lie between"),
        (("generator=m0", "parameters.omega=1", "shares.bw=0.1"), "no use for shares"),
        (
            ("generator=pgbsm", "shares.bw=0.5", "parameters={pi0:0.6,omega1:0,omega2:1,p1:0.5,delta:0}"),
            "exceed 1",
        ),
        (("analysed_taxa=[a,z]",), "unknown taxa"),
        (("scenarios.x.site=3",), "Did you mean scenarios.x.sites"),
        (("only=5",), "matches none"),
    ],
)
def test_invalid_designs_are_rejected_with_the_cause(run_experiment, arguments, message):
    tree = [] if arguments[0].startswith("newick") else [f"newick={SMALL_TREE}"]
    with pytest.raises(InputError, match=message):
        run_experiment("simulate", *tree, *arguments)


def test_poisson_regression_of_two_groups_gives_their_log_means():
    design, counts = np.array([[1, 0]] * 3 + [[1, 1]] * 2, float), np.array([0, 1, 2, 3, 5.0])
    fit = fit_poisson_regression(design, counts)
    assert fit.coefficients == pytest.approx([0, np.log(4)], abs=1e-8)
    assert fit.standard_errors == pytest.approx(np.sqrt([1 / 3, 1 / 3 + 1 / 8]))
    assert fit_poisson_regression(design, counts * design[:, 1]) is None


def test_power_measures_the_default_test_on_convergent_sites_with_several_origins(run_experiment):
    design = ("origins=4", "affected_classes=convergent", "affected=0.1", "sites=100", "replicates=2")
    power = load_results(run_experiment("power", f"tree={EXAMPLE_DIRECTORY / 'species.nwk'}", *design))
    assert (power.origins == 4).all()
    assert (power.p_value < 0.05).all()
    assert (power.p_value != power.chi_squared_p_value).all()
    assert (power.affected_sites.sel(component="any") == 10).all()
    assert power.true_discoveries.sel(component="any", rule="default").sum() >= 4
