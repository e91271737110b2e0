"""Stored results are never replaced by fewer, and derived files match the results beside them."""

import json
import random
import shutil
from pathlib import Path

import netCDF4
import numpy as np
import pandas as pd
import pytest

import evobatch
from evobatch.batch.running import pools
from evobatch.batch.storage.output_directory import format_config_yaml
from evobatch.cli import main
from evobatch.config.grid import load_experiment
from evobatch.errors import EvobatchError
from evobatch.launcher import launch_experiment
from evobatch.studies.common.gene_files import EXAMPLE_DIRECTORY
from evobatch.study_interface import StudySummary
from tests.batch.toy import ToyStudy, make_toy_experiment
from tests.cli_helpers import SMALL_WALK_ARGUMENTS, TIMING_VARIABLES, assert_same_results, load_results

FORMAT_1_DIRECTORY = Path(__file__).parents[1] / "stored" / "format_1"
TAXON_COUNT = 16
CAVE_TAXA = (0, 5, 10, 15, 3)


class ScanRunner:
    """A scan of tiny generated genes, run in this process."""

    def __init__(self, directory):
        self.directory, self.output = directory, directory / "output"
        (directory / "genes").mkdir()
        clades = [f"t{index}" for index in range(TAXON_COUNT)]
        while len(clades) > 1:
            clades = [
                f"({left}:0.1,{right}:0.1)" for left, right in zip(clades[::2], clades[1::2], strict=True)
            ]
        (directory / "tree.nwk").write_text(f"{clades[0]};")
        rows = [f"t{index},{'cave' if index in CAVE_TAXA else 'surface'}\n" for index in range(TAXON_COUNT)]
        (directory / "traits.csv").write_text("taxon,habitat\n" + "".join(rows))

    def write_gene(self, name, seed=0, *, is_hit=False):
        """Write the random gene `name` from `seed`. If `is_hit`, three sites follow the trait."""
        generator = random.Random(f"{name}{seed}")
        prefixes = generator.choices(["GC", "GG", "CC", "AC", "GT", "CT"], k=12)
        rows = []
        for index in range(TAXON_COUNT):
            codons = [prefix + generator.choices("ACGT", [9, 1, 1, 1])[0] for prefix in prefixes]
            codons += ["AGA" if is_hit and index in CAVE_TAXA else "AAA"] * 3
            rows.append(f">t{index}\n{''.join(codons)}\n")
        (self.directory / "genes" / f"{name}.fa").write_text("".join(rows))

    def run(self, *arguments, output=None, task_limit=None):
        """Run the scan with `arguments`, interrupted after `task_limit` tasks, and return the exit code."""
        run_call, calls = pools.run_pickled_call, []

        def run_or_interrupt(*call):
            if len(calls) == task_limit:
                raise KeyboardInterrupt
            calls.append(call)
            return run_call(*call)

        inputs = {"alignment": "genes", "tree": "tree.nwk", "phenotypes": "traits.csv"}
        settings = [f"{key}={self.directory / name}" for key, name in inputs.items()]
        settings += ["replicates=399", "standard_errors=false", "executor=serial", "report=false"]
        with pytest.MonkeyPatch.context() as patch:
            patch.setattr(pools, "run_pickled_call", run_or_interrupt)
            return main(
                [
                    "experiment=pgbsm",
                    "fit_genes=significant",
                    *settings,
                    *arguments,
                    f"output={output or self.output}",
                ]
            )

    def get_analysed_genes(self):
        """Return the names of the genes whose stored status is "ok"."""
        status = load_results(self.output)["status"].to_series()
        return set(status.index[status == "ok"])

    def assert_equals_fresh_run(self, *arguments):
        """Assert that the output equals that of a run with `arguments` in an empty directory."""
        shutil.rmtree(fresh_output := self.directory / "fresh", ignore_errors=True)
        assert self.run(*arguments, output=fresh_output) == 0
        assert_same_results(self.output, fresh_output)
        assert list_paths(self.output) == list_paths(fresh_output)
        for table in fresh_output.glob("*.csv"):
            actual, expected = (
                pd.read_csv(path).drop(columns=TIMING_VARIABLES, errors="ignore")
                for path in (self.output / table.name, table)
            )
            pd.testing.assert_frame_equal(actual, expected)


@pytest.fixture
def scan(tmp_path):
    return ScanRunner(tmp_path)


def list_paths(directory):
    """Return the relative paths in `directory`, except hidden files and the optional `tasks.zip`."""
    paths = (path for path in directory.rglob("[!.]*") if path.name != "tasks.zip")
    return {path.relative_to(directory).as_posix() for path in paths}


def read_result_files(directory):
    """Return the bytes of each NetCDF and CSV file in `directory`, by name."""
    return {path.name: path.read_bytes() for path in directory.iterdir() if path.suffix in (".nc", ".csv")}


def convert_to_release_0_2(directory):
    """Remove the manifest and the coverage attribute from `directory`, since release 0.2 wrote neither."""
    (directory / ".manifest").unlink(missing_ok=True)
    with netCDF4.Dataset(directory / "results.nc", "a") as file:
        if "coverage" in file.ncattrs():
            file.delncattr("coverage")


def copy_format_1(study, directory):
    """Copy the format 1 results of `study` to `directory`, with valid input paths, and return it."""
    shutil.copytree(FORMAT_1_DIRECTORY / study, directory)
    config = (directory / "config.yaml").read_text().replace("/data/", f"{FORMAT_1_DIRECTORY}/inputs/")
    (directory / "config.yaml").write_text(config)
    with netCDF4.Dataset(directory / "results.nc", "a") as file:
        file.config, file.inputs = config, file.inputs.replace("/data/", f"{FORMAT_1_DIRECTORY}/inputs/")
    return directory


@pytest.mark.parametrize(
    "change",
    [
        "delete_cache",
        *(
            pytest.param(name, marks=pytest.mark.slow)
            for name in ("truncate_cache", "edit_traits", "edit_gene")
        ),
    ],
)
def test_collect_keeps_stored_genes(scan, change):
    for name in "abc":
        scan.write_gene(name)
    assert scan.run() == 0
    expected = read_result_files(scan.output)
    for name in "de":
        scan.write_gene(name)
    assert scan.run(task_limit=1) == 130
    cache, traits = scan.output / "tasks.zip", scan.directory / "traits.csv"
    match change:
        case "delete_cache":
            cache.unlink()
        case "truncate_cache":
            cache.write_bytes(cache.read_bytes()[:-200])
        case "edit_traits":
            assert scan.run("collect=true") == 3
            assert len(scan.get_analysed_genes()) == 4
            expected = read_result_files(scan.output)
            traits.write_text(traits.read_text().replace("t1,surface", "t1,cave"))
        case "edit_gene":
            scan.write_gene("a", seed=1)
    assert scan.run("collect=true") == (2 if change == "edit_traits" else 1)
    assert read_result_files(scan.output) == expected
    if change != "edit_traits":
        assert scan.run() == 0
        assert scan.get_analysed_genes() == set("abcde")


def test_only_a_gene_without_results_can_be_removed_from_an_incomplete_scan(scan, capsys):
    scan.write_gene("a")
    scan.write_gene("b")
    assert scan.run() == 0
    scan.write_gene("c")
    assert scan.run("collect=true") == 3
    (scan.directory / "genes" / "a.fa").unlink()
    assert scan.run() == 2
    assert "a.fa was taken away" in capsys.readouterr().err
    scan.write_gene("a")
    (scan.directory / "genes" / "c.fa").unlink()
    assert scan.run() == 0
    assert scan.get_analysed_genes() == {"a", "b"}


def test_collect_keeps_a_gene_whose_test_must_be_repeated_with_more_replicates(scan):
    scan.write_gene("a")
    assert scan.run("stop_after=1000000", "replicates=10000") == 0
    assert scan.run("stop_after=1000000", "replicates=10500", "collect=true") == 1
    assert scan.get_analysed_genes() == {"a"}


@pytest.mark.parametrize("sweep", [None, ("width", [1, 3])])
def test_a_rerun_with_another_failed_task_keeps_stored_results(tmp_path, sweep):
    experiment = make_toy_experiment(tmp_path, sweep=sweep)
    (tmp_path / "bb").write_text("raise")
    launch_experiment(experiment)
    assert launch_experiment(experiment).failures
    expected = read_result_files(tmp_path / "out")
    shutil.rmtree(tmp_path / "out" / "checkpoints")
    (tmp_path / "bb").rename(tmp_path / "a")
    with pytest.raises(EvobatchError, match="holds results for a that this run lacks"):
        launch_experiment(experiment)
    assert read_result_files(tmp_path / "out") == expected


def test_collect_keeps_stored_walks(tmp_path):
    arguments = [*SMALL_WALK_ARGUMENTS, "executor=serial", f"output={tmp_path}"]
    assert main([*arguments, "replicates=4"]) == 0
    assert main([*arguments, "replicates=6", "collect=true"]) == 3
    expected = load_results(tmp_path)["final_mean_fitness"].values
    assert np.isfinite(expected).sum() == 4
    (tmp_path / "tasks.zip").unlink()
    assert main([*arguments, "replicates=6", "collect=true"]) == 1
    np.testing.assert_equal(load_results(tmp_path)["final_mean_fitness"].values, expected)


def test_collect_keeps_incomplete_results_of_release_0_1(tmp_path):
    output = copy_format_1("genes", tmp_path / "old")
    with netCDF4.Dataset(output / "results.nc", "a") as file:
        file.failures = json.dumps(["other: not run yet"])
    expected = read_result_files(output)
    assert main([f"experiment={output}/config.yaml", f"output={output}", "collect=true"]) == 1
    assert read_result_files(output) == expected


def test_a_table_that_new_results_lack_is_deleted(tmp_path, monkeypatch):
    def summarise(self, dataset):
        names = ["summary.csv", *["pending.csv"] * bool(dataset["length"].isnull().any())]
        return StudySummary({name: [pd.DataFrame({"count": [1]})] for name in names}, [])

    monkeypatch.setattr(ToyStudy, "summarise", summarise)
    (tmp_path / "bb").write_text("raise")
    launch_experiment(make_toy_experiment(tmp_path))
    assert (tmp_path / "out" / "pending.csv").exists()
    (tmp_path / "out" / "notes.csv").write_text("my,notes")
    (tmp_path / "bb").unlink()
    launch_experiment(make_toy_experiment(tmp_path))
    assert {path.name for path in (tmp_path / "out").glob("*.csv")} == {"summary.csv", "notes.csv"}


@pytest.fixture(scope="module")
def scan_with_hit(tmp_path_factory):
    """A scan whose finished output, with a report and a gene's figures, is also saved in `snapshot`."""
    scan = ScanRunner(tmp_path_factory.mktemp("scan_with_hit"))
    scan.write_gene("hit", is_hit=True)
    assert scan.run("ancestors=true", "report=true") == 0
    evobatch.write_report(scan.output, gene="hit", formats=["pdf"])
    shutil.copytree(scan.output, scan.directory / "snapshot")
    scan.write_gene("hit")
    return scan


@pytest.mark.slow
@pytest.mark.parametrize("has_manifest", [True, False])
def test_a_withdrawn_hit_leaves_only_the_users_files(scan_with_hit, has_manifest):
    scan = scan_with_hit
    shutil.rmtree(scan.output)
    shutil.copytree(scan.directory / "snapshot", scan.output)
    names = {name.partition("/")[0] for name in list_paths(scan.output)}
    assert {"models.csv", "site_substitutions.csv", "ancestors", "figures", "gene_reports"} <= names
    if not has_manifest:
        convert_to_release_0_2(scan.output)
    user_files = {
        "gene_reports/copy.html": (scan.output / "gene_reports" / "hit.html").read_text(),
        "figures/poster.svg": "<svg/>",
        "ancestors/notes.fasta": ">mine\nAAA\n",
        "models.csv": "my,notes\n",
    }
    for name, text in user_files.items():
        (scan.output / name).write_text(text)
    assert scan.run("ancestors=true") == 0
    for name, text in user_files.items():
        path = scan.output / name
        assert path.read_text() == text
        path.unlink()
        if path.parent != scan.output:
            path.parent.rmdir()
    scan.assert_equals_fresh_run("ancestors=true")


def test_extended_simulations_have_the_files_of_a_fresh_run(tmp_path):
    arguments = ["experiment=simulate", f"tree={EXAMPLE_DIRECTORY}/species.nwk", "sites=5", "affected=0"]
    for name, count in (("extended", 10), ("extended", 11), ("fresh", 11)):
        options = [f"replicates={count}", "executor=serial", "report=false", f"output={tmp_path / name}"]
        assert main([*arguments, *options]) == 0
    assert list_paths(tmp_path / "extended") == list_paths(tmp_path / "fresh")


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(4))
def test_random_operations_lose_no_result_and_leave_no_outdated_file(scan, seed):
    generator, names = random.Random(seed), ["g0", "g1"]
    for name in names:
        scan.write_gene(name, is_hit=name == "g0")
    assert scan.run() == 0
    stored_genes = scan.get_analysed_genes()
    operations = ["add", "change", "stop", "delete_cache", "collect"] * 3 + ["resume"]
    generator.shuffle(operations)
    for step, operation in enumerate(operations):
        match operation:
            case "add":
                names.append(f"g{len(names)}")
                scan.write_gene(names[-1])
            case "change":
                scan.write_gene(generator.choice(names[:2]), step + 1, is_hit=generator.random() < 0.2)
            case "stop":
                scan.run(task_limit=generator.randrange(2))
            case "delete_cache":
                (scan.output / "tasks.zip").unlink(missing_ok=True)
                for checkpoint in sorted(scan.output.glob("checkpoints/*"))[generator.randrange(2) :]:
                    checkpoint.unlink()
            case "collect":
                scan.run("collect=true")
            case "resume":
                if scan.run() == 0:
                    scan.assert_equals_fresh_run()
        analysed_genes = scan.get_analysed_genes()
        assert analysed_genes >= stored_genes, operations[: step + 1]
        stored_genes = analysed_genes
        has_fits = "model" in load_results(scan.output).dims
        assert (scan.output / "models.csv").exists() == has_fits, operations[: step + 1]
    if scan.run() == 0:
        scan.assert_equals_fresh_run()
    else:
        # A finished scan whose cache was deleted cannot be extended.
        assert not (scan.output / "tasks.zip").exists()
        assert scan.get_analysed_genes() == stored_genes


def test_the_original_command_shows_a_finished_gene_run_of_release_0_1(tmp_path, capsys):
    output = copy_format_1("genes", tmp_path / "old")
    expected = read_result_files(output)
    inputs = {"alignment": "gene.fasta", "tree": "species.nwk", "phenotypes": "traits.csv"}
    arguments = [f"{key}={FORMAT_1_DIRECTORY}/inputs/{name}" for key, name in inputs.items()]
    arguments += ["experiment=pgbsm", "map_samples=128", "report=false", f"output={output}"]
    assert main(arguments) == 0
    assert "stored findings of another build of evobatch (0.1.1" in capsys.readouterr().out
    assert main([*arguments, "calibration=traits"]) == 2
    assert read_result_files(output) == expected


@pytest.mark.parametrize(
    ("arguments", "current_setting", "old_setting"),
    [
        (
            ["experiment=paths", f"table={FORMAT_1_DIRECTORY}/inputs/landscape.csv"],
            "missing: unknown",
            "missing: refuse",
        ),
        (["experiment=simulate", f"tree={EXAMPLE_DIRECTORY}/species.nwk"], "calibration: traits", ""),
    ],
)
def test_other_changed_defaults_match_a_config_of_release_0_1(
    tmp_path, arguments, current_setting, old_setting
):
    config = format_config_yaml(load_experiment(arguments))
    assert current_setting in config
    (tmp_path / "config.yaml").write_text(config.replace(current_setting, old_setting))
    (tmp_path / "run.log").touch()
    assert main([*arguments, f"output={tmp_path}", "check=true"]) == 0


def test_repeating_walks_of_release_0_1_reports_the_changed_random_stream(tmp_path, capsys):
    old_output, message = copy_format_1("walks", tmp_path / "old"), "release 0.2.0 changed the random stream"
    settings = {"executor": "serial", "report": False, "replicates": 1}
    with pytest.warns(UserWarning, match=message):
        evobatch.run(old_output / "results.nc", settings, output=tmp_path / "new").close()
    for source in (old_output / "results.nc", old_output / "config.yaml", tmp_path / "new" / "results.nc"):
        assert main([f"experiment={source}", "check=true"]) == 0
        assert (message in capsys.readouterr().out) == (source.parent == old_output)
    assert message in evobatch.write_report(old_output).read_text()


def test_a_report_that_cannot_be_written_fails_the_run_and_is_retried(tmp_path, capsys):
    table, output = FORMAT_1_DIRECTORY / "inputs" / "landscape.csv", tmp_path / "output"
    arguments = ["experiment=paths", f"table={table}", "executor=serial", f"output={output}"]
    assert main([*arguments, "report=false"]) == 0
    expected = read_result_files(output)
    (output / "figures").write_text("A file where the report needs a directory.")
    assert main(arguments) == 1
    error_text = capsys.readouterr().err
    assert "error: report.html could not be made" in error_text
    assert "Traceback" not in error_text
    with pytest.warns(UserWarning, match="could not be made"):
        evobatch.run("paths", {"table": table}, output=output).close()
    assert read_result_files(output) == expected
    (output / "figures").unlink()
    assert main(arguments) == 0
    assert (output / "report.html").is_file()
