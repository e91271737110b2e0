"""The command line's help, its checks, and its behaviour on other operating systems."""

import io
import os
import shutil
import sys

import pytest

import evobatch
from evobatch import cli
from evobatch.batch.running import platform_support, schedule
from evobatch.batch.running.ray_start import build_ray_environment
from evobatch.studies.common.gene_files import EXAMPLE_DIRECTORY
from tests.cli_helpers import SMALL_WALK_ARGUMENTS


def test_the_report_command_has_help(capsys):
    assert cli.main(["report", "--help"]) == 0
    assert "report RESULTS [--format FORMAT] [--gene NAME]" in capsys.readouterr().out


def test_the_settings_help_quotes_lists(capsys):
    assert cli.main(["experiment=pgbsm", "--help"]) == 0
    assert "\n'components=[cw,bw]' " in capsys.readouterr().out


@pytest.mark.parametrize("experiment", ["pgbsm", "scan"])
def test_check_only_warns_of_a_gene_that_the_run_skips(experiment, tmp_path, capsys):
    shutil.copy(EXAMPLE_DIRECTORY / "gene.fasta", tmp_path)
    (tmp_path / "broken.fasta").write_text(">sp01\nATGA\n>sp02\nAT\n")
    settings = {
        "alignment": tmp_path,
        "tree": EXAMPLE_DIRECTORY / "species.nwk",
        "phenotypes": EXAMPLE_DIRECTORY / "traits.csv",
        "check": True,
    }
    arguments = [f"experiment={experiment}", *(f"{key}={value}" for key, value in settings.items())]
    assert cli.main(arguments) == 0
    output = capsys.readouterr()
    assert output.err.startswith("warning: ") and "broken.fasta" in output.err
    assert "The run can start" in output.out
    with pytest.warns(UserWarning, match="will skip.*broken.fasta"):
        assert evobatch.run(experiment, settings).plan
    assert cli.main([*arguments[:1], f"alignment={tmp_path / 'broken.fasta'}", *arguments[2:]]) == 2


@pytest.mark.parametrize(
    ("requested_encoding", "expected"), [("", "χ²".encode()), ("cp1252", b"\\u03c7\xb2")]
)
def test_redirected_output_accepts_any_character(monkeypatch, requested_encoding, expected):
    stream = io.TextIOWrapper(io.BytesIO(), encoding="cp1252")
    monkeypatch.setenv("PYTHONIOENCODING", requested_encoding)
    monkeypatch.setattr(sys, "stdout", stream)
    cli._configure_output_encoding()
    print("χ²", end="", flush=True)
    assert stream.buffer.getvalue() == expected


def test_accelerate_is_limited_to_one_thread(monkeypatch, tmp_path):
    monkeypatch.setenv("VECLIB_MAXIMUM_THREADS", "8")
    assert build_ray_environment(tmp_path)["VECLIB_MAXIMUM_THREADS"] == "1"
    cli.main(["--version"])
    assert os.environ["VECLIB_MAXIMUM_THREADS"] == "1"


@pytest.fixture
def platform_without_ray(monkeypatch):
    monkeypatch.setattr(platform_support, "SUPPORTS_RAY", False)
    monkeypatch.setattr(schedule, "RayPool", lambda *_: pytest.fail("Ray was requested."))


def test_windows_runs_without_ray_and_says_so(platform_without_ray, tmp_path, capsys):
    grid = ["-m", "dimensions=2,3", "replicates=1", "inference=none", "executor.min_seconds=1e-9"]
    assert cli.main([*SMALL_WALK_ARGUMENTS, *grid, f"output={tmp_path}"]) == 0
    assert "without Ray" in capsys.readouterr().out
    assert (tmp_path / "results.nc").exists()


@pytest.mark.parametrize(
    "arguments",
    [
        ["workers=2"],
        ["executor.time_limit=5"],
        ["executor.min_seconds=0", "check=true"],
        ["executor=cluster", "executor.address=auto"],
    ],
)
def test_windows_refuses_settings_that_need_ray(platform_without_ray, arguments, tmp_path, capsys):
    assert cli.main([*SMALL_WALK_ARGUMENTS, *arguments, f"output={tmp_path / 'out'}"]) == 2
    assert "requires Ray" in capsys.readouterr().err
    assert not (tmp_path / "out").exists()
