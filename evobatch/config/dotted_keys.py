"""Access to nested settings by dotted key, such as `population.size`."""

from collections.abc import Iterator, Mapping
from copy import deepcopy
from typing import Any

from evobatch.errors import InputError


def flatten_config(settings: Mapping[str, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    """Yield the dotted key and value of every leaf of the nested `settings`. Keys start with `prefix`."""
    for key, value in settings.items():
        if isinstance(value, Mapping):
            yield from flatten_config(value, f"{prefix}{key}.")
        else:
            yield f"{prefix}{key}", value


def set_dotted_key(config: dict[str, Any], key: str, value: Any) -> None:
    """Merge `value` into `config` at the dotted `key`, in place, creating any missing sections."""
    *sections, leaf_key = key.split(".")
    for section in sections:
        if config.get(section) is None:
            config[section] = {}
        config = config[section]
        if not isinstance(config, dict):
            raise InputError(f"`{key}` is not a setting: `{section}` has no parts.")
    merge_config(config, {leaf_key: value})


def merge_config(config: dict[str, Any], changes: Mapping[str, Any]) -> None:
    """Merge `changes` into `config` in place. As in Hydra, dicts merge by key and other values replace."""
    for key, value in changes.items():
        if isinstance(value, Mapping) and isinstance(config.get(key), dict):
            merge_config(config[key], value)
        else:
            config[key] = deepcopy(value)


def remove_dotted_key(config: dict[str, Any], key: str) -> bool:
    """Remove the dotted `key` from `config` in place, and return whether it was present."""
    section, _, subkey = key.partition(".")
    if subkey:
        return isinstance(config.get(section), dict) and remove_dotted_key(config[section], subkey)
    return config.pop(key, config) is not config
