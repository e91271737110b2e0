"""Hydra's `--cfg job`: the config that a command would run."""

from typing import Any

from evobatch.config.dotted_keys import flatten_config, set_dotted_key
from evobatch.config.grid import expand_grid
from evobatch.config.request import ConfigRequest
from evobatch.config.stored_config import dump_yaml
from evobatch.errors import InputError


def dump_config(request: ConfigRequest, *, resolve: bool, package: str | None) -> str:
    """Return the config of `request`, a parsed command line, as YAML text with all defaults filled in.

    `${...}` interpolations are kept unless `resolve` is true. A grid is always resolved, in the form that a
    run stores. `package` is the dotted key of the only part to return, or None or "_global_" for the entire
    config. Raises `InputError` if it is not in the config.
    """
    experiment = expand_grid(request)
    config: Any = experiment.to_resolved_config() | experiment.run_settings.model_dump(mode="json")
    if not resolve and not experiment.grid_axes:
        unresolved_config = request.build_point_config(
            {key: values[0] for key, values in request.override_values.items()}
        )
        for key, value in flatten_config(unresolved_config):
            if "${" in repr(value):
                set_dotted_key(config, key, value)
    if package in (None, "_global_"):
        return dump_yaml(config)
    for key in str(package).split("."):
        if not isinstance(config, dict) or key not in config:
            raise InputError(f"--package {package} is not in the config.")
        config = config[key]
    return f"# @package {package}\n{dump_yaml(config)}" if isinstance(config, dict) else f"{config}\n"
