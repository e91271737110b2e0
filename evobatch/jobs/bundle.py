"""The bundle of code, config and inputs that a job uploads, and its extraction on the cluster."""

import hashlib
import json
import os
import shutil
import sys
import tarfile
import tempfile
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import pooch

from evobatch.config.catalogue import BUILTIN_CONFIG_DIRECTORY
from evobatch.config.experiment import Experiment, JobExecutor
from evobatch.errors import InputError
from evobatch.numerics.kernel_cache import PACKAGE_PARENT

JOB_FILENAME = "job.json"
# In the job file, this is replaced by the directory of the extracted inputs on the cluster.
INPUT_ROOT_PLACEHOLDER = "<inputs>"
# Ray's dashboard accepts 100 MiB per upload, and the head keeps every upload in memory.
MAX_PART_BYTES, MAX_ARCHIVE_BYTES = 90 * 2**20, 2**30
_PART_DIRECTORY_TEMPLATE = "evobatch_inputs_{}"


def pack_job_bundle(
    bundle_directory: Path, experiment: Experiment, output_directory: Path, input_digests: Mapping[str, str]
) -> dict[str, Any]:
    """Write the code, the resolved config and the inputs of a job into a directory.

    Parameters
    ----------
    bundle_directory
        The directory to fill.
    experiment
        The experiment to run. Its executor must be a `JobExecutor`.
    output_directory
        The output directory on the cluster's head node.
    input_digests
        The SHA-256 by path of the input files to upload. A path with an empty digest is skipped.

    Returns
    -------
    dict
        The `runtime_env` with which Ray uploads the bundle: "working_dir" is the path of the directory with
        the code and job.json and, if there are inputs, "py_modules" lists the directories of their parts.
    """
    executor = experiment.run_settings.executor
    assert isinstance(executor, JobExecutor)
    code_directory = bundle_directory / "code"
    shutil.copytree(
        PACKAGE_PARENT / "evobatch", code_directory / "evobatch", ignore=shutil.ignore_patterns("__pycache__")
    )
    shutil.copytree(BUILTIN_CONFIG_DIRECTORY, code_directory / "evobatch" / "conf", dirs_exist_ok=True)
    part_directories = _pack_inputs(
        bundle_directory, [path for path, digest in input_digests.items() if digest]
    )
    client_only_keys = {"follow", "cancel", "send_inputs"}
    run_config = experiment.run_settings.model_dump(
        mode="json", exclude={"output": True, "executor": client_only_keys}
    )
    run_config["executor"] |= {"name": "cluster"}
    data_directory = _get_data_directory()
    job = {
        "config": experiment.to_resolved_config(INPUT_ROOT_PLACEHOLDER if executor.send_inputs else "")
        | run_config,
        "output": str(output_directory),
        "inputs": compute_short_digest(input_digests),
        "parts": len(part_directories),
        "data": f"{INPUT_ROOT_PLACEHOLDER}{data_directory}"
        if any(Path(path).is_relative_to(data_directory) for path in input_digests)
        else None,
    }
    (code_directory / JOB_FILENAME).write_text(json.dumps(job), encoding="utf-8")
    return {
        "working_dir": str(code_directory),
        **({"py_modules": part_directories} if part_directories else {}),
    }


def _get_data_directory() -> Path:
    """Return the directory of downloaded inputs, which are uploaded because the head node may be offline."""
    return (
        Path(os.environ.get("EVOBATCH_DATA") or Path(pooch.os_cache("evobatch"), "data"))
        .expanduser()
        .absolute()
    )


def _pack_inputs(bundle_directory: Path, paths: list[str]) -> list[str]:
    """Archive the files at `paths`, split the archive, and return its parts' paths in `bundle_directory`.

    The archive is a tar.xz, cut into parts of at most `MAX_PART_BYTES`. Each returned path, in order, is a
    directory with one file, `part`. The list is empty if `paths` is. Ray would not compress the files itself,
    and would skip any under `venv` or `.git`.
    """
    if not paths:
        return []
    part_directories: list[str] = []
    with tempfile.TemporaryFile(dir=bundle_directory) as archive_file:
        with tarfile.open(fileobj=archive_file, mode="w:xz", preset=1, dereference=True) as archive:
            for path in paths:
                archive.add(path)
                if archive_file.tell() > MAX_ARCHIVE_BYTES:
                    raise InputError(
                        f"The compressed inputs exceed a job's limit of {MAX_ARCHIVE_BYTES >> 20:,} MiB. "
                        "Copy them to the cluster, give their paths there, "
                        "and add executor.send_inputs=false."
                    )
        archive_file.seek(0)
        while chunk := archive_file.read(MAX_PART_BYTES):
            (
                part_directory := bundle_directory / _PART_DIRECTORY_TEMPLATE.format(len(part_directories))
            ).mkdir()
            (part_directory / "part").write_bytes(chunk)
            part_directories.append(str(part_directory))
    return part_directories


def unpack_inputs(part_count: int, input_directory: Path) -> None:
    """Join the `part_count` uploaded parts of the input archive, and extract it as `input_directory`.

    The parts are found through `sys.path`, to which Ray adds the parent directory of each.
    """
    partial_directory = input_directory.with_suffix(".part")
    partial_directory.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryFile(dir=input_directory.parent) as archive_file:
        for part_index in range(part_count):
            candidate_paths = (
                Path(entry, _PART_DIRECTORY_TEMPLATE.format(part_index), "part") for entry in sys.path
            )
            archive_file.write(next(filter(Path.exists, candidate_paths)).read_bytes())
        archive_file.seek(0)
        with tarfile.open(fileobj=archive_file) as archive:
            archive.extractall(partial_directory, filter="data")
    partial_directory.rename(input_directory)


def compute_short_digest(value: object) -> str:
    """Return the first 12 hexadecimal digits of the SHA-256 of `value`, serialized as JSON."""
    return hashlib.sha256(json.dumps(value, sort_keys=True).encode()).hexdigest()[:12]
