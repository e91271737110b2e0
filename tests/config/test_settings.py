from pathlib import Path

import pytest

from evobatch.cli import main
from evobatch.config.catalogue import find_config_groups, list_public_options, read_config_description
from evobatch.config.grid import load_experiment
from evobatch.errors import InputError

CONFIG_GROUPS = find_config_groups()


def load_point_settings(*arguments, **options):
    """Return the first grid point of `experiment=fgm2d` loaded with `arguments` and `options`."""
    return load_experiment(["experiment=fgm2d", *arguments], **options).grid_points[0]


@pytest.mark.parametrize("name", list_public_options(CONFIG_GROUPS["experiment"]))
def test_every_experiment_is_described_and_has_help(name, capsys):
    assert read_config_description(CONFIG_GROUPS["experiment"][name])
    assert main([f"experiment={name}", "--help"]) == 0
    assert "seed=" in capsys.readouterr().out
    assert main(["--help"]) == 0
    assert name in capsys.readouterr().out


@pytest.mark.parametrize("group", ["landscape", "mutation", "inference"])
def test_every_option_of_a_group_composes(group):
    for option in CONFIG_GROUPS[group]:
        assert getattr(load_point_settings(f"{group}={option}"), group).name == option


def test_experiment_values_persist_when_a_group_option_changes():
    point = load_experiment(["experiment=fgm25d", "mutation.shape=3", "mutation=gamma"]).grid_points[0]
    assert (point.dimensions, point.mutation.mean, point.mutation.shape) == (25, 5, 3)


@pytest.mark.parametrize(
    "argument", ["replicates=1e4", "+replicates=10000", "++replicates=10_000", "replicates=${generations}"]
)
def test_number_notations_are_equivalent(argument):
    assert load_point_settings("replicates=5", argument).replicates == 10_000


@pytest.mark.parametrize("multirun", [False, True])
@pytest.mark.parametrize("path", ["~/runs", "a,b", "x=1 (2)", "résultats/日本", "007", "1e4", "it's", "[a]b"])
def test_paths_are_kept_verbatim(path, multirun):
    experiment = load_experiment(["experiment=fgm2d", f"output={path}"], multirun=multirun)
    assert experiment.run_settings.output == Path(path)


def test_an_input_path_with_a_comma_is_not_a_sweep(tmp_path):
    table = tmp_path / "a,b.csv"
    table.touch()
    assert (
        load_experiment(["experiment=paths", f"table={table}"], multirun=True).grid_points[0].table == table
    )


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("+typo=3", "`typo` is not a setting"),
        ("dimension=3", "Did you mean dimensions"),
        ("landscape.widht=3", "Did you mean landscape.width"),
        ("mutation.shape=3", "does not apply to the `mutation`"),
        ("dimensions=0", "dimensions=0: must be a whole number at least 1"),
        ("dimensions=2.5", "must be a whole number"),
        ("dimensions=true", "must be a whole number"),
        ("population.size=-5", "population.size=-5: must be a whole number at least 1"),
        ("mutation.mean=nan", "mutation.mean=nan: must be a number above 0"),
        ("landscape.width=inf", "landscape.width=inf: must be a number above"),
        ("landscape=gausian", "Did you mean gaussian"),
        ("experiment=paths mutation=gamma", "paths: this experiment has no 'mutation' to choose."),
        ("experiment=fgm", "choose from"),
        ("experiment=absent.yaml", "No such file"),
        ("dimensions=2,5", "Add -m"),
        ("dimensions", "key=value"),
        ("dimensions=", "has no value"),
        ("dimensions.x=1", "has no parts"),
        ("dimensions=${nothing}", "nothing"),
        ("hydra.job.chdir=true", "`hydra.job.chdir` is not supported"),
        ("hydra/launcher=joblib", "launcher` is not supported"),
        ("hydra.mode=RUN -m dimensions=2,5", "hydra.mode is RUN"),
        ("~dimension", "Did you mean dimensions"),
        ("~dimensions=3", "not its value"),
        ("--resolve", "with --cfg"),
        ("--cfg hydra", "invalid choice"),
        ("--config-name paths", "Give one"),
        ("-m dimensions=range(1,5,0)", "gives no values"),
        ("-m mutation.mean=range(0.1,0.5,0)", "gives no values"),
        ("-m mutation.mean=range(0.1,nan)", "gives no values"),
        ("-m seed=shuffle(range(0,100000000000000000000))", "limit"),
        ("-m experiment=simulate,power", "do not sweep `sites` alike"),
        ("-m experiment=power,simulate", "do not sweep `sites` alike"),
        ("--bogus", "unrecognized"),
        ("-m workers=1,2", "cannot be swept"),
        ("-m dimensions=2,2", "twice"),
        ("-m dimensions=2,0", "dimensions=0"),
        ("-m seed=range(0,100000000000)", "has 100,000,000,000 points; the limit is 100,000."),
        ("-m seed=range(500) dimensions=range(1,501)", "over seed, dimensions has 250,000 points"),
        ("-m seed=interval(0,1)", "cannot be drawn at random"),
        ("-m seed=glob(*)", "seed=glob(*)"),
        ("-m experiment=fgm2d,paths", "same study"),
        ("executor=cluster", "`executor.address` is needed"),
        ("executor=cluster executor.address=ray://secret@host", "must be HOST:PORT"),
        ("walk.mutations=8", "the limit for PA is 7"),
        ("walk.mutations=9 inference=fa", "the limit for FA is 8"),
        ("population.size=1e8", "new mutations a generation"),
        ("trajectories=10000", "from 0 to 9999"),
        ("collect=true", "needs output"),
    ],
)
def test_invalid_arguments_print_one_line_and_create_no_files(
    arguments, message, capsys, tmp_path, monkeypatch
):
    monkeypatch.chdir(tmp_path)
    assert main(["experiment=fgm2d", *arguments.split()]) == 2
    error = capsys.readouterr().err
    assert message in error
    assert error.count("\n") == 1
    assert "secret" not in error
    assert not list(tmp_path.iterdir())


def test_the_multirun_flag_is_accepted_at_any_position(capsys):
    assert (
        main(["experiment=fgm2d", "-m", "dimensions=range(2,5)", "landscape=linear,gaussian", "check=true"])
        == 0
    )
    assert "6 points over dimensions, landscape" in capsys.readouterr().out


@pytest.mark.parametrize(
    "text",
    [
        "defaults: [fgm25d, _self_]\nreplicates: 1e2\n",
        "# @package _global_\ndefaults:\n  - /experiment/fgm25d\nreplicates: 100\n",
        "\ufeffdefaults: [fgm25d, {override /landscape: linear}]\r\nreplicates: 100\r\n",
    ],
)
def test_a_user_experiment_loads_by_name_and_by_path(tmp_path, text):
    config_directory = tmp_path / "my conf, é"
    (config_directory / "experiment").mkdir(parents=True)
    (config_directory / "experiment" / "mine.yaml").write_text(text, encoding="utf-8")
    settings_by_name = load_point_settings("experiment=mine", config_directories=[config_directory])
    assert (settings_by_name.replicates, settings_by_name.dimensions) == (100, 25)
    assert (
        load_point_settings(f"experiment={config_directory / 'experiment' / 'mine.yaml'}") == settings_by_name
    )


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("replicates: [", "not valid UTF-8 YAML"),
        ("- 1", "not a list"),
        ("replicates: 5", "defaults: "),
        ("defaults: [nothing]", "nothing"),
    ],
)
def test_an_invalid_experiment_file_is_rejected(tmp_path, text, message):
    (tmp_path / "mine.yaml").write_text(text)
    with pytest.raises(InputError, match=message):
        load_point_settings(f"experiment={tmp_path / 'mine.yaml'}")


def test_a_user_file_is_never_shadowed_by_a_builtin_file(tmp_path):
    (tmp_path / "experiment").mkdir()
    (tmp_path / "experiment" / "fgm2d.yaml").write_text("replicates: 3")
    with pytest.raises(InputError, match="same name"):
        load_point_settings(config_directories=[tmp_path])


def test_a_file_can_define_a_sweep(tmp_path):
    (tmp_path / "grid.yaml").write_text(
        "defaults: [fgm2d]\nsweep:\n  mutation.mean: [1, 2]\n  landscape: [linear]"
    )
    experiment = load_experiment([f"experiment={tmp_path / 'grid.yaml'}"])
    assert [(point.mutation.mean, point.landscape.name) for point in experiment.grid_points] == [
        (1, "linear"),
        (2, "linear"),
    ]
