"""The content of a job's bundle and of the cluster examples. No cluster is started."""

import json
import os
import re
import sys
from importlib.metadata import version
from pathlib import Path
from types import SimpleNamespace

import pooch
import pytest
import yaml

from evobatch.config.grid import load_experiment
from evobatch.errors import InputError
from evobatch.jobs import bundle, submission
from tests.cli_helpers import PROJECT_ROOT


@pytest.fixture
def pack_bundle(tmp_path):
    def pack_files(files):
        """Write `files`, the content by path, bundle them, and return the `runtime_env` and the job file."""
        for path, content in files.items():
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_bytes(content)
        experiment = load_experiment(
            ["experiment=fgm2d", "executor=job", "executor.address=http://127.0.0.1:1"]
        )
        runtime_env = bundle.pack_job_bundle(
            tmp_path / "bundle", experiment, Path("out"), dict.fromkeys(map(str, files), "0")
        )
        return runtime_env, json.loads(Path(runtime_env["working_dir"], bundle.JOB_FILENAME).read_text())

    return pack_files


def test_inputs_are_compressed_and_split_into_parts(pack_bundle, tmp_path, monkeypatch):
    monkeypatch.setattr(bundle, "MAX_PART_BYTES", 4000)
    files = {tmp_path / "venv" / "a": b"ATG" * 10**5, tmp_path / ".git" / "b": os.urandom(9000)}
    runtime_env, job = pack_bundle(files)
    assert job["parts"] == len(runtime_env["py_modules"]) == 3
    monkeypatch.setattr(sys, "path", [*sys.path, str(tmp_path / "bundle")])
    bundle.unpack_inputs(3, tmp_path / "there")
    assert {path: Path(f"{tmp_path}/there{path}").read_bytes() for path in files} == files


def test_oversized_inputs_are_rejected_with_an_alternative(pack_bundle, tmp_path, monkeypatch):
    monkeypatch.setattr(bundle, "MAX_ARCHIVE_BYTES", 1000)
    with pytest.raises(InputError, match=r"executor\.send_inputs=false"):
        pack_bundle({tmp_path / "a": os.urandom(300_000)})


def test_the_job_file_names_the_data_directory(pack_bundle, tmp_path, monkeypatch):
    monkeypatch.delenv("EVOBATCH_DATA", raising=False)
    monkeypatch.setattr(pooch, "os_cache", lambda _: tmp_path / "cache")
    _, job = pack_bundle({tmp_path / "cache" / "data" / "mtdna" / "a": b"ATG"})
    assert job["data"] == f"{bundle.INPUT_ROOT_PLACEHOLDER}{tmp_path}/cache/data"


def test_a_job_that_never_ran_prints_its_failure_message(capsys):
    status = SimpleNamespace(value="FAILED", is_terminal=lambda: True)
    job_info = SimpleNamespace(status=status, driver_exit_code=None, message="runtime_env setup failed")
    client = SimpleNamespace(call=lambda method, _: job_info if method == "get_job_info" else "")
    assert submission._JobClient.wait_for_job(client, "job") == 1
    assert "runtime_env setup failed" in capsys.readouterr().out


def test_the_cluster_examples_configure_token_and_cores():
    *_, job = yaml.safe_load_all((PROJECT_ROOT / "docs/examples/kuberay.yaml").read_text())
    spec = job["spec"]["rayClusterSpec"]
    assert spec["authOptions"] == {"mode": "token"}
    assert spec["rayVersion"].split(".")[:2] == version("ray").split(".")[:2]
    script = (PROJECT_ROOT / "docs/examples/slurm.sh").read_text().replace("\\\n", "")
    assert re.search(r"^srun .*--cpus-per-task=.* ray start", script, re.MULTILINE)
