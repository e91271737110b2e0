"""The releases after which a seed gives different results."""

import json
import re
from collections.abc import Mapping
from typing import Any, NamedTuple


class _StreamChange(NamedTuple):
    """A release that changed the random stream of a study."""

    release: str
    study: str
    config_pattern: str  # matches the stored config of an affected run
    consequence: str


# Add an entry whenever a release changes how a study draws its random numbers.
_STREAM_CHANGES = (
    _StreamChange("0.2.0", "walks", "", "other walks from the same distribution"),
    _StreamChange("0.2.0", "genes", r"calibration: traits\b", "other simulated traits and p-values"),
)


def describe_stream_change(attributes: Mapping[str, Any]) -> str:
    """Return why repeating the `results.nc` with these `attributes` gives other results, or "".

    `attributes` are the file's global attributes, of which "versions", "study" and "config" are read."""
    version = json.loads(attributes["versions"])["evobatch"]
    return " ".join(
        f"This run was made by evobatch {version}, and release {change.release} changed the random stream. "
        f"The same seed now gives {change.consequence}. Use evobatch {version} to repeat it exactly."
        for change in _STREAM_CHANGES
        if change.study == attributes["study"]
        and _parse_version(version) < _parse_version(change.release)
        and re.search(change.config_pattern, attributes["config"])
    )


def _parse_version(version: str) -> list[int]:
    """Return the major, minor and patch numbers of `version`."""
    return [int(number) for number in re.findall(r"\d+", version)[:3]]
