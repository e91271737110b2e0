"""Lets a study that can reuse a file of an earlier run start another run in the same output directory."""

import json
import shutil
from collections.abc import Sequence
from itertools import count
from pathlib import Path

import yaml

from evobatch.batch.storage.collect import collect_input_digests
from evobatch.batch.storage.manifest import Manifest
from evobatch.batch.storage.output_directory import (
    acquire_directory_lock,
    check_experiment_matches,
    write_config,
)
from evobatch.config.experiment import Experiment
from evobatch.config.stored_config import CONFIG_FILENAME
from evobatch.errors import InputError
from evobatch.results.results_io import RESULTS_FILENAME, read_attributes
from evobatch.study_interface import Study

EARLIER_RUNS_DIRECTORY = "earlier_runs"


def supersedes_stored_run(directory: Path, experiment: Experiment, studies: Sequence[Study]) -> bool:
    """Return whether `experiment`, with its `studies`, is another run on the data of that in `directory`.

    Its settings must name a file to reuse, which `directory` has. Those of the `identifying_settings` that it
    sets must be as stored, and some other setting or input file must differ. A grid never supersedes a run.
    """
    settings, config = experiment.grid_points[0], experiment.to_resolved_config()
    if not settings.reusable_filename or experiment.grid_axes or experiment.run_settings.collect:
        return False
    try:
        stored_config = yaml.safe_load((directory / CONFIG_FILENAME).read_bytes())
    except OSError, yaml.YAMLError:
        return False
    if not (directory / settings.reusable_filename).is_file() or not isinstance(stored_config, dict):
        return False
    if any(
        config[key] and stored_config.get(key) and stored_config[key] != config[key]
        for key in ("study", *settings.identifying_settings)
    ):
        return False
    try:
        check_experiment_matches(directory, experiment)
    except InputError:
        return True
    return (directory / RESULTS_FILENAME).exists() and json.loads(
        read_attributes(directory)["inputs"]
    ) != collect_input_digests(studies)


def retire_stored_run(directory: Path, experiment: Experiment) -> list[str]:
    """Move the results in `directory` to a new subdirectory, and give it the config of `experiment`.

    The subdirectory is earlier_runs/N. The file that the new run reuses, the settings' `reusable_filename`,
    stays. Returns a list of one remark that says where the results went, or [] if there were none.
    """
    remarks = []
    with acquire_directory_lock(directory):
        if (directory / RESULTS_FILENAME).exists():
            target = next(
                path
                for number in count(1)
                if not (path := directory / EARLIER_RUNS_DIRECTORY / str(number)).exists()
            )
            target.mkdir(parents=True)
            shutil.copy(directory / CONFIG_FILENAME, target)
            Manifest(directory).move_files(target, kept_name=experiment.grid_points[0].reusable_filename)
            (directory / RESULTS_FILENAME).rename(target / RESULTS_FILENAME)
            remarks.append(f"The earlier results of this output directory are now in {target}.")
        write_config(directory, experiment)
    return remarks
