"""Which tasks a `results.nc` has results for, so that it is never replaced by one with fewer."""

import json
import re
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from evobatch.batch.storage.checkpoints import NOT_RUN_REASON, GridPointResults
from evobatch.errors import EvobatchError, format_truncated_list
from evobatch.results.results_io import RESULTS_FILENAME, read_attributes

# The attribute of results.nc. Releases up to 0.2.0 did not write it.
COVERAGE_ATTRIBUTE = "coverage"


def compute_coverage(
    results: Sequence[GridPointResults], incremental_digests: Mapping[str, str]
) -> dict[str, Any]:
    """Return the completed tasks of each grid point in `results`, and the inputs that none of them read.

    `incremental_digests` has the SHA-256 by path of the inputs that may be added or edited after a run, such
    as a scan's genes. A task has read an input if its key contains the digest. The result has the keys
    "points", with one dict per grid point of the sorted lists "completed_labels" and "failed_keys", and
    "unused_inputs", a list of paths.
    """
    used_digests = {
        digest for point in results for key in point.completed_labels for digest in re.findall(r"\w{64}", key)
    }
    return {
        "points": [_compute_point_coverage(point) for point in results],
        "unused_inputs": [path for path, digest in incremental_digests.items() if digest not in used_digests],
    }


def find_used_inputs(attributes: Mapping[str, Any], paths: Sequence[str]) -> list[str]:
    """Return those of the input `paths` on which the stored results with these `attributes` may depend.

    `attributes` are the global attributes of a results.nc. Their JSON `coverage` lists the completed tasks
    and the inputs that none of them read. Without it, all `paths` are returned.
    """
    if COVERAGE_ATTRIBUTE not in attributes:
        return list(paths)
    coverage = json.loads(attributes[COVERAGE_ATTRIBUTE])
    unused_inputs = set(coverage["unused_inputs"])
    has_results = any(point["completed_labels"] for point in coverage["points"])
    return [path for path in paths if has_results and path not in unused_inputs]


def require_no_loss(directory: Path, results: Sequence[GridPointResults], failures: Sequence[str]) -> None:
    """Raise `EvobatchError` if the results.nc in `directory` has a task result that `results` lacks.

    `results` has the current run's results for each grid point. `failures` has a "label: reason" line for
    each of its tasks that failed or has not run.
    """
    if not failures or not (directory / RESULTS_FILENAME).exists():
        return
    attributes = read_attributes(directory)
    if COVERAGE_ATTRIBUTE in attributes:
        stored_points = json.loads(attributes[COVERAGE_ATTRIBUTE])["points"]
        lost_labels = [
            label
            for stored_point, point in zip(stored_points, results, strict=True)
            for label in _find_lost_labels(stored_point, point)
        ]
        loss = (
            lost_labels
            and f"results for {format_truncated_list(list(dict.fromkeys(lost_labels)))} that this run lacks"
        )
    else:
        # Only the failures are known, so the new ones must be among them.
        failed_labels = {line.partition(": ")[0] for line in json.loads(attributes["failures"])}
        is_safe = all(
            line.partition(": ")[0] in failed_labels and not line.endswith(NOT_RUN_REASON)
            for line in failures
        )
        loss = "" if is_safe else "results of an earlier release that this run may lack"
    if loss:
        raise EvobatchError(
            f"{directory / RESULTS_FILENAME} is unchanged, because it holds {loss}. "
            f"Tasks without a result: {format_truncated_list(failures, 3)}. "
            "Resume without collect=true to compute them, or choose another output."
        )


def _compute_point_coverage(point: GridPointResults) -> dict[str, list[str]]:
    """Return the labels of the completed tasks of `point`, and the keys of failed tasks with those labels.

    The two sorted lists have the keys "completed_labels" and "failed_keys". Tasks can share a label, so a
    label alone does not show that all its tasks completed.
    """
    labels = set(point.completed_labels.values())
    failed_keys = [key for key, label in point.failed_labels.items() if label in labels]
    return {"completed_labels": sorted(labels), "failed_keys": sorted(failed_keys)}


def _find_lost_labels(stored_point: Mapping[str, list[str]], point: GridPointResults) -> list[str]:
    """Return the labels in `stored_point` for which `point` has no result, or a newly failed task.

    `stored_point` has the stored run's lists "completed_labels" and "failed_keys" for the same grid point.
    `point` has the current run's task results. A label is a task's display name, such as its gene, and
    several tasks can share one.
    """
    failed_keys = set(stored_point["failed_keys"])
    intact_labels = set(point.completed_labels.values()) - {
        label for key, label in point.failed_labels.items() if key not in failed_keys
    }
    return [label for label in stored_point["completed_labels"] if label not in intact_labels]
