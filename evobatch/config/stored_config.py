"""The config that a run stores. It is plain data, and is read back without resolving interpolations."""

import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import yaml

from evobatch.results.results_io import RESULTS_FILENAME, migrate_format_1_config, read_attributes

CONFIG_FILENAME, LOG_FILENAME = "config.yaml", "run.log"
CONFIG_HEADER = "# Written by evobatch. Values are taken as they stand.\n"


class _ConfigDumper(getattr(yaml, "CSafeDumper", yaml.SafeDumper)):  # type: ignore[misc]
    """A YAML dumper that also quotes strings such as 1E5, which parsers other than PyYAML read as floats."""


_ConfigDumper.add_implicit_resolver("tag:yaml.org,2002:float", re.compile(r"[-+]?[\d_.]+[eE][-+]?\d+$"), None)


def dump_yaml(config: Mapping[str, Any]) -> str:
    """Return `config` as YAML text, with its keys in their original order."""
    return yaml.dump(dict(config), Dumper=_ConfigDumper, sort_keys=False, allow_unicode=True)


def is_stored_config(path: Path) -> bool:
    """Return whether evobatch wrote the experiment file at `path`.

    The config.yaml of release 0.1 has no header, and is recognised by the files next to it.
    """
    is_in_output_directory = path.name == CONFIG_FILENAME and any(
        path.with_name(name).exists() for name in (LOG_FILENAME, RESULTS_FILENAME)
    )
    return (
        path.suffix == ".nc"
        or is_in_output_directory
        or path.read_bytes().startswith(CONFIG_HEADER.strip().encode())
    )


def parse_stored_config(text: str) -> Any:
    """Return the plain data in the YAML `text` of a stored config, which is normally a nested dict."""
    return yaml.load(text, getattr(yaml, "CSafeLoader", yaml.SafeLoader))


def read_stored_config(path: Path) -> Any:
    """Return the config in the results.nc or config.yaml at `path`, migrated to the current format.

    The config is a nested dict of unvalidated settings, unless the file's YAML is not a mapping."""
    text = read_attributes(path)["config"] if path.suffix == ".nc" else path.read_text(encoding="utf-8-sig")
    config = parse_stored_config(text)
    if path.suffix == ".nc" or text.startswith(CONFIG_HEADER) or not isinstance(config, dict):
        return config
    return parse_stored_config(migrate_format_1_config(f"{text}\n", str(config.get("study")))) | config
