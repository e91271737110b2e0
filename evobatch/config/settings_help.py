"""The text of `experiment=NAME --help`, which lists that experiment's settings."""

import json
import shlex
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from pydantic.fields import FieldInfo

from evobatch.config.catalogue import find_config_groups
from evobatch.config.compose import compose_config
from evobatch.config.dotted_keys import flatten_config
from evobatch.config.experiment import RunSettings
from evobatch.config.help import format_help
from evobatch.config.overrides import split_overrides
from evobatch.config.schema import flatten_model_fields, load_settings_class


def format_settings_help(overrides: Sequence[str], config_directories: Sequence[Path]) -> str:
    """Return a line with the value and description of each setting of the experiment in `overrides`.

    `overrides` has `key=value` arguments, of which only the choices of config groups are applied.
    `config_directories` are searched in addition to the built-in one. If no experiment is selected, the
    general help text is returned.
    """

    groups = find_config_groups(config_directories)
    choices = {key: text for key, text in split_overrides(overrides).items() if key in groups}
    if "experiment" not in choices:
        return format_help("evobatch", (), config_directories)
    config = compose_config(choices, config_directories)
    fields = {
        **flatten_model_fields(load_settings_class(config.get("study"))),
        **flatten_model_fields(RunSettings),
    }
    return "\n".join(
        f"{shlex.quote(key + '=' + format_default_value(key, field, config)):<38} {field.description or ''}"
        for key, field in fields.items()
        if not key.endswith(".name")
    )


def format_default_value(key: str, field: FieldInfo, config: Mapping[str, Any]) -> str:
    """Return the value of the dotted `key` in `config`, or else `field`'s default, in override syntax.

    `config` is a nested dict of settings, and `field` is pydantic's definition of `key`. The text is like
    `[1,2]`, and is "null" for a required setting with no value.
    """
    default = None if field.is_required() else field.get_default(call_default_factory=True)
    value = dict(flatten_config(config)).get(key, default)
    return json.dumps(value, default=str, separators=(",", ":")).replace('"', "")
