"""Compatibility with Hydra's conventions, and names that must stay verbatim."""

from pathlib import Path

import pytest
import yaml
from hydra import compose, initialize_config_dir
from omegaconf import OmegaConf

import evobatch
from evobatch.cli import main
from evobatch.config.catalogue import BUILTIN_CONFIG_DIRECTORY
from evobatch.config.dotted_keys import flatten_config
from evobatch.config.grid import load_experiment
from evobatch.config.stored_config import CONFIG_HEADER, dump_yaml
from evobatch.errors import InputError


@pytest.fixture(autouse=True)
def temporary_working_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def load_command_line(arguments, **options):
    """Return the experiment for the space-separated `arguments` and `load_experiment`'s `options`."""
    return load_experiment(arguments.split(), **options)


@pytest.mark.parametrize(
    ("experiment", "overrides"),
    [
        ("fgm2d_haploid", ["population={size:100}"]),
        ("fgm2d_full", ["++validation={generations:5000}"]),
        ("fgm2d", ["population={size:100}", "population={ploidy: 1}", "landscape={width:3}"]),
        ("fgm2d", ["population.size=5", "population={size:6}", "population.size=7"]),
    ],
)
def test_dicts_merge_as_in_hydra(experiment, overrides):
    with initialize_config_dir(str(BUILTIN_CONFIG_DIRECTORY), version_base="1.3"):
        hydra_config = OmegaConf.to_container(
            compose("config", [f"experiment@_global_={experiment}", *overrides])
        )
    del hydra_config["executor"]
    evobatch_config = load_experiment([f"experiment={experiment}", *overrides]).to_resolved_config()
    assert dict(flatten_config(hydra_config)).items() <= dict(flatten_config(evobatch_config)).items()


def test_swept_dicts_merge_too():
    grid = load_command_line("experiment=fgm2d_haploid population={size:10},{size:20}", multirun=True)
    assert [(point.population.size, point.population.ploidy) for point in grid.grid_points] == [
        (10, 1),
        (20, 1),
    ]
    assert grid.grid_axes == {"population": ["{size:10}", "{size:20}"]}


@pytest.mark.parametrize(
    ("arguments", "labels"),
    [
        ("experiment=fgm2d mutation.mean=range(0.1,0.4,0.1)", [0.1, 0.2, 0.3]),
        ("experiment=fgm2d mutation.mean=range(0.9,0.3,-0.3)", [0.9, 0.6]),
        ("experiment=fgm2d inference=glob(*a)", ["fa", "pa"]),
        ("experiment=pgbsm false_discoveries=1,100000000000000000000", [1.0, 1e20]),
        ("experiment=pgbsm outgroup=[1E5,'a'],[007]", ["[1E5,a]", "[007]"]),
    ],
)
def test_sweep_syntax_gives_the_expected_labels(arguments, labels):
    (actual_labels,) = load_command_line(arguments, multirun=True).grid_axes.values()
    assert list(map(repr, actual_labels)) == list(map(repr, labels))


def test_null_in_a_sweep_of_text_unsets():
    grid = load_command_line("experiment=pgbsm name_pattern=null,a.", multirun=True)
    assert [point.name_pattern for point in grid.grid_points] == [None, "a."]


def test_deleting_gives_the_default():
    assert (
        load_command_line("experiment=fgm2d_haploid ~population.ploidy").grid_points[0].population.ploidy == 2
    )
    assert (
        load_command_line("experiment=fgm2d_full ~validation.replicates=1000")
        .grid_points[0]
        .validation.replicates
        == 0
    )
    assert list(load_command_line("experiment=power ~sites").grid_axes) == ["affected"]
    assert not load_command_line("experiment=power ~sweep").grid_axes


def test_experiments_with_equal_sweeps_share_a_grid():
    assert (
        len(load_command_line("experiment=simulate,power sites=30,60 affected=0", multirun=True).grid_points)
        == 4
    )


@pytest.mark.parametrize("name", ["1E5", "${seed}", "a\\${b", "???", "0o17", "1_000", "no", "1:20"])
def test_names_stay_verbatim_when_parsed_and_stored(name):
    experiment = load_command_line(
        f"experiment=pgbsm outgroup={name} tree={name} output={name} traits={name},b", multirun=True
    )
    point = experiment.grid_points[0]
    assert (point.outgroup, point.tree.name, experiment.run_settings.output.name) == ((name,), name, name)
    Path("copy.yaml").write_text(CONFIG_HEADER + dump_yaml(experiment.to_resolved_config()))
    assert load_command_line("experiment=copy.yaml").to_resolved_config() == experiment.to_resolved_config()


def test_a_config_of_release_0_1_is_not_resolved_either():
    Path("config.yaml").write_text("study: genes\noutgroup:\n- 1E5\n- ${oc.env:HOME}\n")
    Path("run.log").touch()
    for options in (
        {"parsed_overrides": {"experiment": ["config.yaml"]}},
        {"config_directories": [Path.cwd()], "config_name": "config"},
    ):
        assert load_command_line("", **options).grid_points[0].outgroup == ("1E5", "${oc.env:HOME}")


def test_a_rerun_detects_a_changed_input():
    Path("t.csv").write_text("genotype,fitness\n00,1\n01,2\n10,3\n11,4\n")
    run_overrides = {"executor": "serial", "report": False}
    evobatch.run("paths", {"table": "t.csv", **run_overrides}, output="first").close()
    Path("t.csv").write_text("genotype,fitness\n00,1\n01,5\n10,3\n11,4\n")
    with pytest.raises(InputError, match=r"inputs have changed .*t\.csv"):
        evobatch.run("first/results.nc", run_overrides)
    with evobatch.run("first/config.yaml", run_overrides) as results:
        assert results.accessible_paths.item() == 1


HYDRA_KEYS_YAML = """defaults: [fgm2d, _self_]
hydra:
  mode: MULTIRUN
  run: {dir: one}
  sweep:
    dir: ${hydra.job.name}/${now:%Y}_${generations}
  sweeper:
    params:
      +dimensions: 2,5
      landscape: linear,gaussian
      mutation.mean: range(1,3)
"""


def test_hydra_keys_in_a_file():
    Path("mine.yaml").write_text(HYDRA_KEYS_YAML)
    experiment = load_command_line("experiment=mine.yaml seed=1,2 mutation={mean:3}")
    assert experiment.grid_axes == {"seed": [1, 2], "dimensions": [2, 5], "landscape": ["linear", "gaussian"]}
    assert {point.mutation.mean for point in experiment.grid_points} == {3}
    assert experiment.run_settings.output.match("mine/2???_10000")
    Path("mine.yaml").write_text(HYDRA_KEYS_YAML + "  job: {chdir: true}")
    with pytest.raises(InputError, match=r"`hydra\.job\.chdir` is not supported"):
        load_command_line("experiment=mine.yaml")


def test_hydra_keys_as_arguments():
    arguments = "experiment=fgm2d hydra.run.dir=one hydra.sweep.dir=many"
    assert load_command_line(arguments).run_settings.output == Path("one")
    grid = load_command_line(
        f"{arguments} hydra.mode=MULTIRUN seed=1,2 +hydra.sweeper.params={{dimensions:'2,5'}}"
    )
    assert (grid.run_settings.output, len(grid.grid_points)) == (Path("many"), 4)


@pytest.mark.parametrize(
    "defaults",
    [
        "[{experiment: fgm25d}, _self_]",
        "[config, {override experiment@_global_: fgm25d}, _self_]",
        "[experiment/fgm25d, _self_]",
    ],
)
def test_a_user_primary_config_is_composed(defaults):
    Path("mine.yaml").write_text(f"defaults: {defaults}\nreplicates: 7")
    experiment = load_command_line(
        "executor=serial landscape=linear", config_directories=[Path.cwd()], config_name="mine"
    )
    point = experiment.grid_points[0]
    assert (point.dimensions, point.replicates, point.landscape.name) == (25, 7, "linear")
    assert (experiment.name, experiment.run_settings.executor.name) == ("mine", "serial")


def test_the_config_is_shown_and_nothing_runs(capsys):
    def capture_output(*arguments):
        assert main(["--config-name", "fgm25d", "replicates=${generations}", *arguments]) == 0
        return capsys.readouterr().out

    config = yaml.safe_load(capture_output("--cfg", "job"))
    assert (config["dimensions"], config["replicates"], config["seed"]) == (25, "${generations}", 1)
    assert yaml.safe_load(capture_output("-c", "job", "--resolve"))["replicates"] == 10_000
    assert yaml.safe_load(capture_output("-c", "job", "-p", "mutation"))["mean"] == 5
    assert "landscape/gaussian" in capture_output("--info", "defaults")
    assert not list(Path().iterdir())


def test_a_config_of_release_0_1_keeps_the_test_that_it_ran():
    directory = Path(__file__).parents[1] / "stored" / "format_1" / "simulations"
    assert load_command_line(f"experiment={directory}/config.yaml").grid_points[0].calibration == "none"
