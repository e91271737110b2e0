"""Decide whether the existing results in an output directory are shown, extended or rejected."""

import json
from collections.abc import Sequence
from pathlib import Path

from evobatch.batch.provenance import get_numerical_versions
from evobatch.batch.storage.checkpoints import ARCHIVE_FILENAME, CheckpointStore
from evobatch.batch.storage.collect import collect_input_digests
from evobatch.batch.storage.coverage import find_used_inputs
from evobatch.batch.storage.outcome import PointMessage, RunOutcome
from evobatch.errors import InputError
from evobatch.formats.atomic_writes import write_text
from evobatch.results.results_io import RESULTS_FILENAME, read_attributes
from evobatch.study_interface import Study
from evobatch.version import __version__

_REPLICATE_COUNTS_FILENAME = ".replicates"


def load_finished_outcome(
    directory: Path, checkpoints: CheckpointStore, studies: Sequence[Study], *, has_more_replicates: bool
) -> RunOutcome | None:
    """Return the outcome of the finished run in `directory`, or None if tasks remain. Nothing is modified.

    The outcome has the stored findings and warnings, and a remark if another build of evobatch stored them.
    `checkpoints` is the directory's store, and `studies` has the study of each grid point.
    `has_more_replicates` means that more replicates are requested than are stored. Raises `InputError` if the
    stored results are outdated and cannot be extended.
    """
    if not (directory / RESULTS_FILENAME).exists():
        return None
    attributes = read_attributes(directory)
    messages = {name: json.loads(attributes[name]) for name in ("findings", "warnings", "failures")}
    stored_digests, current_digests = json.loads(attributes["inputs"]), collect_input_digests(studies)
    changed_paths = [
        path
        for path in stored_digests | current_digests
        if stored_digests.get(path) != current_digests.get(path)
    ]
    incremental_paths = {path for study in studies for path in study.list_incremental_inputs()}
    if shared_input := next(
        (path for path in find_used_inputs(attributes, changed_paths) if path not in incremental_paths), None
    ):
        change = "changed" if shared_input in current_digests else "was taken away"
        raise InputError(
            f"{directory} holds results from before {shared_input} {change}. Choose another output."
        )
    if messages["failures"] or checkpoints.has_directory():
        return None
    stored_versions = json.loads(attributes["versions"])
    has_same_versions = all(
        stored_versions.get(name) == version for name, version in get_numerical_versions().items()
    )
    if has_more_replicates or changed_paths:
        if has_same_versions and (directory / ARCHIVE_FILENAME).exists():
            return None
        reason = (
            f"its {ARCHIVE_FILENAME} is gone"
            if has_same_versions
            else "it was made by another version of evobatch or its libraries"
        )
        stored_content = (
            f"results from before {changed_paths[0]} changed" if changed_paths else "fewer replicates"
        )
        raise InputError(
            f"{directory} holds {stored_content}, and cannot be extended because {reason}. "
            "Choose another output."
        )
    if stored_versions.get("evobatch_source") != get_numerical_versions()["evobatch_source"]:
        messages["remarks"] = [
            "These are the stored findings of another build of evobatch "
            f"({stored_versions['evobatch']}; this is {__version__}). "
            "Nothing was computed: to compute with this build, choose another output."
        ]
    point_warnings = [PointMessage.from_stored_line(line) for line in messages.pop("warnings")]
    return RunOutcome(directory, point_warnings=point_warnings, **messages)


def update_replicate_counts(directory: Path, new_counts: Sequence[int]) -> list[int]:
    """Record `new_counts` in `directory`, and return all its recorded replicate counts in ascending order.

    `new_counts` is the stored and the requested value of the setting `replicates` if this run increases it,
    and is otherwise empty. The result has all the values that `replicates` has been increased from or to.
    """
    path = directory / _REPLICATE_COUNTS_FILENAME
    counts = sorted({*(json.loads(path.read_text()) if path.exists() else ()), *new_counts})
    if new_counts:
        write_text(path, json.dumps(counts))
    return counts
