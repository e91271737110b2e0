"""Compare the config of a stored run with that of the requested experiment."""

import json
from contextlib import suppress
from pathlib import Path
from typing import Any

import yaml

from evobatch.batch.provenance import get_software_versions
from evobatch.config.experiment import Experiment
from evobatch.config.grid import load_experiment
from evobatch.config.stored_config import CONFIG_FILENAME, CONFIG_HEADER
from evobatch.errors import InputError
from evobatch.results.results_io import RESULTS_FILENAME, read_attributes

# By study and setting: the default of release 0.1, which wrote no CONFIG_HEADER, and the current default.
_CHANGED_DEFAULTS: dict[str, dict[str, tuple[Any, Any]]] = {
    "genes": {"calibration": ("none", None), "replicates": (199, None), "stop_after": (10, None)},
    "paths": {"missing": ("refuse", "unknown")},
    "simulations": {"calibration": ("none", "traits")},
}


def compare_stored_config(directory: Path, stored_text: str, experiment: Experiment) -> list[int]:
    """Raise `InputError` unless the run in `directory`, whose config.yaml is `stored_text`, is `experiment`.

    Returns the stored and the requested number of replicates if `experiment` differs only in having more of
    them, and otherwise an empty list.
    """
    replicate_counts: list[int] = []
    try:
        stored_config = _load_stored_settings(directory, stored_text)
        requested_config = experiment.to_resolved_config()
        if not stored_text.startswith(CONFIG_HEADER) and isinstance(stored_config, dict):
            stored_config = _update_changed_defaults(stored_config, requested_config)
        if (point := experiment.grid_points[0]).can_add_replicates and isinstance(stored_config, dict):
            stored_count = stored_config.get("replicates") or point.get_default_replicate_count()
            requested_count = requested_config.get("replicates")
            if (
                isinstance(stored_count, int)
                and isinstance(requested_count, int)
                and stored_count < requested_count
                and "replicates" in stored_config
            ):
                stored_config = stored_config | {"replicates": requested_count}
                replicate_counts = [stored_count, requested_count]
        difference = _describe_first_difference(stored_config, requested_config)
    except yaml.YAMLError:
        difference = f"its {CONFIG_FILENAME} cannot be read"
    if difference:
        raise InputError(f"{directory} holds a different experiment ({difference}). Choose another output.")
    return replicate_counts


def _load_stored_settings(directory: Path, config_text: str) -> Any:
    """Return the config of the run in `directory`, whose config.yaml contains `config_text`.

    A run of another version is loaded as an experiment, which adds the settings that its release lacked. The
    config is a nested dict of settings, unless the YAML `config_text` is not a mapping."""
    if (directory / RESULTS_FILENAME).exists() and json.loads(
        read_attributes(directory)["versions"]
    ) != get_software_versions():
        return load_experiment(
            [], parsed_overrides={"experiment": [str(directory / RESULTS_FILENAME)]}
        ).to_resolved_config()
    with suppress(InputError):
        if not (directory / RESULTS_FILENAME).exists():
            return load_experiment(
                [], parsed_overrides={"experiment": [str(directory / CONFIG_FILENAME)]}
            ).to_resolved_config()
    return yaml.safe_load(config_text)


def _update_changed_defaults(stored: dict[str, Any], requested: dict[str, Any]) -> dict[str, Any]:
    """Return the `stored` config with old defaults replaced by the current ones that `requested` uses.

    The command that produced the stored run then still matches it. Both configs are resolved, nested dicts of
    settings. Only top-level settings whose default has changed since release 0.1 are replaced.
    """
    return stored | {
        key: requested.get(key)
        for key, defaults in _CHANGED_DEFAULTS.get(requested["study"], {}).items()
        if (stored.get(key), requested.get(key)) == defaults
    }


def _describe_first_difference(stored: Any, requested: Any, key: str = "") -> str | None:
    """Describe the first difference between the `stored` and `requested` values of `key`, or return None.

    `key` is the dotted key of both values, or "" if they are entire configs. None means that they are equal.
    """
    if isinstance(stored, dict) and isinstance(requested, dict):
        if key == "grid.axes" and list(stored) != list(requested):
            return f"it sweeps {', '.join(stored)}"
        differences = (
            _describe_first_difference(
                stored.get(subkey), requested.get(subkey), f"{key}.{subkey}".lstrip(".")
            )
            for subkey in requested | stored
        )
        return next(filter(None, differences), None)
    if stored == requested:
        return None
    stored_text, requested_text = (
        "unset" if value is None else f"{value!s:.60}" for value in (stored, requested)
    )
    return f"{key or CONFIG_FILENAME} is {stored_text} there and {requested_text} here"
