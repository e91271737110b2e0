"""Composition with Hydra: merge the selected config files into a plain dict."""

import logging
import re
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from functools import cache
from pathlib import Path
from typing import Any
from warnings import catch_warnings

from hydra import compose, initialize_config_dir
from hydra.core.config_store import ConfigStore
from hydra.core.global_hydra import GlobalHydra
from hydra.errors import ConfigCompositionException, HydraException
from hydra.types import RunMode
from omegaconf import DictConfig, OmegaConf
from omegaconf.errors import OmegaConfBaseException
from yaml import YAMLError

from evobatch.config.catalogue import BUILTIN_CONFIG_DIRECTORY, find_config_groups, list_public_options
from evobatch.config.dotted_keys import flatten_config, merge_config
from evobatch.config.overrides import quote_override_value
from evobatch.config.stored_config import is_stored_config, read_stored_config
from evobatch.errors import InputError, format_suggestion

EXPERIMENT_FILE_SUFFIXES = (".yaml", ".yml", ".nc")
# The name under which a file that was specified by path is registered in Hydra's config store.
USER_CONFIG_NAME = "_user"
# Matches the keys under `hydra` that Hydra fills in for each composition, and that no file has set.
_HYDRA_GENERATED_KEY_PATTERN = re.compile(
    r"runtime\.|overrides\.|job\.(name|config_name|override_dirname)$|searchpath$"
)


def compose_config(
    choices: Mapping[str, str], config_directories: Sequence[Path], primary_path: Path | None = None
) -> dict[str, Any]:
    """Compose the config for one option of each group, leaving interpolations unresolved.

    Parameters
    ----------
    choices
        The option name by config group. The `experiment` may also be the path of a file.
    config_directories
        The user's directories, which are searched in addition to the built-in one.
    primary_path
        The user's primary config file (`--config-name`), or None for the built-in one.

    Returns
    -------
    dict
        The nested config. Its `hydra` entry holds, by dotted key, the Hydra settings in the user's files.
    """
    with _prepare_composition(choices, config_directories, primary_path) as (
        config_name,
        overrides,
        stored_config,
    ):
        config: Any = OmegaConf.to_container(compose(config_name, overrides, return_hydra_config=True))
        hydra_keys = dict(flatten_config(config.pop("hydra")))
        is_builtin = not (
            primary_path or config_directories or choices["experiment"].endswith(EXPERIMENT_FILE_SUFFIXES)
        )
        default_keys = hydra_keys if is_builtin or stored_config else _compose_default_hydra_keys()
    merge_config(config, escape_interpolations(stored_config))
    changed_keys = [
        key
        for key in hydra_keys
        if not _HYDRA_GENERATED_KEY_PATTERN.match(key) and hydra_keys[key] != default_keys.get(key)
    ]
    return {"executor": {"name": "local"}, **config, "hydra": {key: hydra_keys[key] for key in changed_keys}}


def print_hydra_info(
    topic: str, choices: Mapping[str, str], config_directories: Sequence[Path], primary_path: Path | None
) -> None:
    """Print Hydra's `--info` output for `topic`, such as "defaults".

    `choices` has the option name by config group, `config_directories` are the user's config directories, and
    `primary_path` is the user's primary config file, or None for the built-in one.
    """
    root_logger = logging.getLogger()
    handlers, level = list(root_logger.handlers), root_logger.level
    try:
        with _prepare_composition(choices, config_directories, primary_path) as (config_name, overrides, _):
            _get_hydra_instance().show_info(topic, config_name=config_name, overrides=overrides)
    finally:
        root_logger.handlers = handlers
        root_logger.setLevel(level)


@contextmanager
def _prepare_composition(
    choices: Mapping[str, str], config_directories: Sequence[Path], primary_path: Path | None
) -> Iterator[tuple[str, list[str], dict[str, Any]]]:
    """Initialize Hydra for the context, and yield (config name, overrides, stored config).

    `choices` has the option name by config group, `config_directories` are the user's config directories, and
    `primary_path` is the user's primary config file, or None for the built-in one. The name and the
    `key=value` overrides are the arguments for Hydra's `compose`. The stored config has the nested,
    unresolved settings of an earlier run that `choices` names as the experiment, and is otherwise empty.
    """
    groups = find_config_groups(config_directories)
    search_path = ",".join(quote_override_value(f"file://{directory}") for directory in config_directories)
    overrides = [f"hydra.searchpath=[{search_path}]"] if search_path else []
    stored_config: dict[str, Any] = {}
    source = str(primary_path or choices["experiment"])
    # Hydra warns about a missing `_self_`, but its default is correct: the file's values take precedence.
    with (
        _translate_config_errors(source),
        _initialize_isolated_hydra(),
        catch_warnings(action="ignore"),
    ):
        override_keys = {"experiment": "experiment@_global_"}
        if primary_path:
            ConfigStore.instance().store(USER_CONFIG_NAME, _load_user_config(primary_path))
            override_keys |= _find_override_keys(overrides)
        for group, option in choices.items():
            if group == "experiment" and option.endswith(EXPERIMENT_FILE_SUFFIXES):
                path = Path(option).expanduser()
                stored_config = (
                    _require_mapping(read_stored_config(path), path) if is_stored_config(path) else {}
                )
                ConfigStore.instance().store(
                    USER_CONFIG_NAME, {} if stored_config else _load_user_config(path), group=group
                )
                option = USER_CONFIG_NAME
            elif option not in groups[group]:
                option_names = list_public_options(groups[group])
                raise InputError(
                    f"{group}={option}: choose from {', '.join(option_names)}."
                    f"{format_suggestion(option, option_names)}"
                )
            overrides.append(f"{override_keys.get(group, group)}={quote_override_value(option)}")
        config_name = USER_CONFIG_NAME if primary_path else "config"
        try:
            yield config_name, overrides, stored_config
        except ConfigCompositionException:
            if group_key := _find_inapplicable_group(config_name, overrides):
                raise InputError(f"{source}: this experiment has no '{group_key}' to choose.") from None
            raise


def _find_inapplicable_group(config_name: str, overrides: list[str]) -> str | None:
    """Return the first config group in `overrides` that is not in the defaults list of the experiment.

    `config_name` names the primary config, and `overrides` has Hydra's `key=value` arguments. Returns None if
    there is no such group, or if the config cannot be composed for another reason.
    """
    base_overrides = [override for override in overrides if re.match(r"\+|hydra\.|experiment[@=]", override)]
    with suppress(HydraException):
        choices = compose(config_name, base_overrides, return_hydra_config=True).hydra.runtime.choices
        group_keys = (override.partition("=")[0] for override in overrides if override not in base_overrides)
        return next((key for key in group_keys if key not in choices), None)
    return None


def _find_override_keys(overrides: list[str]) -> dict[str, str]:
    """Return, by config group, the key with which an override selects that group's option.

    The keys, such as "+experiment@_global_", suit the user's primary config as composed with the `key=value`
    `overrides`. A group that is not in its defaults list needs the `+`. The result is empty if that list
    cannot be computed.
    """
    with suppress(HydraException):  # It extends the built-in config, and no experiment is selected yet.
        defaults = _get_hydra_instance().config_loader.compute_defaults_list(
            USER_CONFIG_NAME, overrides, RunMode.RUN
        )
        listed_keys = {key.partition("@")[0]: key for key in defaults.overrides.known_choices}
        return {"executor": "+executor", "experiment": "+experiment@_global_"} | listed_keys
    return {}


@cache
def _compose_default_hydra_keys() -> dict[str, Any]:
    """Return Hydra's default settings by dotted key, without the `hydra.` prefix."""
    default_config: Any = OmegaConf.to_container(compose(return_hydra_config=True))
    return dict(flatten_config(default_config["hydra"]))


def _get_hydra_instance() -> Any:
    """Return the global `Hydra` object, which must be initialized."""
    return GlobalHydra.instance().hydra


def escape_interpolations(value: Any) -> Any:
    """Return `value` with `${` escaped in all its strings, so that resolving it yields `value` again.

    `value` is a config value: a scalar, or nested dicts and lists."""
    if isinstance(value, dict):
        return {key: escape_interpolations(item) for key, item in value.items()}
    if isinstance(value, list):
        return [escape_interpolations(item) for item in value]
    return re.sub(r"(\\*)\$\{", r"\1\1\\${", value) if isinstance(value, str) else value


def resolve_interpolations(config: dict[str, Any]) -> dict[str, Any]:
    """Return `config` with every `${...}` resolved. Raises `InputError` for an invalid interpolation.

    `config` is a nested dict of settings, whose strings may contain OmegaConf interpolations."""
    if "${" not in repr(config):  # OmegaConf is too slow to call for every point of a large grid.
        return config
    with _translate_config_errors("The config"):
        resolved: Any = OmegaConf.to_container(OmegaConf.create(config), resolve=True)
    return dict(resolved)


@contextmanager
def _initialize_isolated_hydra() -> Iterator[None]:
    """Initialize Hydra within the context, then restore the instance of a caller that also uses Hydra."""
    caller_instance, GlobalHydra.instance().hydra = GlobalHydra.instance().hydra, None
    try:
        with initialize_config_dir(str(BUILTIN_CONFIG_DIRECTORY), version_base="1.3"):
            yield
    finally:
        GlobalHydra.instance().hydra = caller_instance


def _load_user_config(path: Path) -> DictConfig:
    """Return the YAML mapping in the user's file at `path`."""
    with path.open(encoding="utf-8-sig") as file:
        config: DictConfig = _require_mapping(OmegaConf.load(file), path)
    return config


def _require_mapping(config: Any, path: Path) -> Any:
    """Return `config`, which was read from `path`, or raise `InputError` if it is not a mapping."""
    if not isinstance(config, Mapping):
        raise InputError(f"{path} must hold `key: value` lines, not a list.")
    return config


@contextmanager
def _translate_config_errors(source: str) -> Iterator[None]:
    """Convert YAML, Hydra and file errors in the context to a one-line `InputError` that names `source`."""
    try:
        yield
    except (YAMLError, UnicodeDecodeError) as error:
        raise InputError(f"{source} is not valid UTF-8 YAML: {' '.join(str(error).split())}") from None
    except (HydraException, OmegaConfBaseException, OSError, ValueError) as error:
        message = str(error).strip().partition("\n")[0]
        message = re.sub(rf"(experiment/)?\b{USER_CONFIG_NAME}\b", lambda _: source, message)
        raise InputError(f"{source}: {message}") from None
