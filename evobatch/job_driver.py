"""The entry point of a submitted job. It runs on the head node, in the bundle that `jobs` uploaded."""

import json
import os
import sys
from pathlib import Path

from evobatch.cli import EXIT_BAD_INPUT, main
from evobatch.config.stored_config import CONFIG_FILENAME, CONFIG_HEADER, dump_yaml
from evobatch.jobs.bundle import INPUT_ROOT_PLACEHOLDER, JOB_FILENAME, unpack_inputs


def run_submitted_job() -> int:
    """Extract the inputs, run the experiment in ./job.json, and return the exit code."""
    job_text = Path(JOB_FILENAME).read_text(encoding="utf-8")
    job = json.loads(job_text)
    output_directory = Path(job["output"]).expanduser()
    # The inputs are extracted to a persistent directory. The settings refer to it through a symlink, so
    # that they stay the same when a gene is added to a scan.
    input_directory, input_link = (
        output_directory / ".inputs" / job["inputs"],
        output_directory / ".inputs" / "current",
    )
    previous_target = input_link.readlink() if input_link.is_symlink() else None
    if job["parts"]:
        if not input_directory.exists():
            unpack_inputs(job["parts"], input_directory)
        _replace_symlink(input_link, Path(input_directory.name))
    # Release 0.1 had no symlink, so its config.yaml contains the directory's real path.
    has_direct_paths = (output_directory / CONFIG_FILENAME).exists() and os.fsencode(input_directory) in (
        output_directory / CONFIG_FILENAME
    ).read_bytes()
    job = json.loads(
        job_text.replace(
            INPUT_ROOT_PLACEHOLDER, json.dumps(str(input_directory if has_direct_paths else input_link))[1:-1]
        )
    )
    if job["data"]:
        os.environ["EVOBATCH_DATA"] = job["data"]
    job["config"]["executor"]["address"] = os.environ["RAY_ADDRESS"]
    Path("job.yaml").write_text(CONFIG_HEADER + dump_yaml(job["config"]), encoding="utf-8")

    # Otherwise Ray would send the working directory and all the inputs to every worker.
    ray_job_config = json.loads(os.environ["RAY_JOB_CONFIG_JSON_ENV_VAR"])
    for key in ("working_dir", "py_modules"):
        ray_job_config["runtime_env"].pop(key, None)
    os.environ["RAY_JOB_CONFIG_JSON_ENV_VAR"] = json.dumps(ray_job_config)
    exit_code = main(["experiment=job.yaml", f"output={output_directory}"], show_resume_command=False)
    if exit_code == EXIT_BAD_INPUT and previous_target:
        _replace_symlink(input_link, previous_target)
    return exit_code


def _replace_symlink(link: Path, target: Path) -> None:
    """Make `link` a symbolic link to `target`, replacing any existing link."""
    link.unlink(missing_ok=True)
    link.symlink_to(target)


if __name__ == "__main__":
    sys.exit(run_submitted_job())
