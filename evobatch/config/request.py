"""The requested config files, and the values of each key from arguments and from sweeps in the files."""

import re
from collections.abc import Mapping, Sequence
from copy import deepcopy
from itertools import product
from pathlib import Path
from typing import Any

from evobatch.config.catalogue import find_config_groups, list_public_options
from evobatch.config.compose import compose_config, escape_interpolations
from evobatch.config.dotted_keys import flatten_config, remove_dotted_key, set_dotted_key
from evobatch.config.experiment import RunSettings
from evobatch.config.hydra_keys import parse_hydra_keys
from evobatch.config.intervals import is_interval
from evobatch.config.overrides import DELETE_PREFIX, parse_override_values, split_overrides
from evobatch.config.schema import flatten_model_fields, is_text_field, load_settings_class
from evobatch.config.stored_config import is_stored_config
from evobatch.errors import InputError, format_suggestion

ValuesByKey = dict[str, list[Any]]  # one value for each key, or several for a swept key


class ConfigRequest:
    """A parsed command line, before it is expanded into grid points and validated.

    Parameters
    ----------
    arguments
        The `key=value` overrides.
    multirun
        Whether `arguments` may contain sweeps (`-m`).
    config_directories
        The user's config directories (`--config-dir`).
    parsed_overrides
        Further overrides that need no parsing, as a list of values by dotted key.
    config_name
        The value of Hydra's `--config-name`.
    """

    def __init__(
        self,
        arguments: Sequence[str],
        *,
        multirun: bool = False,
        config_directories: Sequence[Path] = (),
        parsed_overrides: Mapping[str, list[Any]] | None = None,
        config_name: str | None = None,
    ) -> None:
        self.config_directories = config_directories
        self._groups = find_config_groups(config_directories)
        self._config_cache: dict[tuple[tuple[str, str], ...], dict[str, Any]] = {}
        override_texts, parsed_overrides = split_overrides(arguments), dict(parsed_overrides or {})
        self.primary_config_path, named_experiment = _resolve_config_name(config_name, config_directories)
        if named_experiment and "experiment" in override_texts:
            raise InputError(
                f"--config-name {config_name} and experiment= each choose the experiment. Give one."
            )
        parsed_overrides |= {"experiment": [named_experiment]} if named_experiment else {}
        if "experiment" not in override_texts | parsed_overrides and not self.primary_config_path:
            experiment_names = list_public_options(self._groups["experiment"])
            raise InputError(f"Choose one with experiment=NAME: {', '.join(experiment_names)}.")
        hydra_overrides = {
            key: _strip_quotes(override_texts.pop(key))
            for key in list(override_texts)
            if re.match(r"hydra\b", key)
        }
        hydra_overrides |= {
            key: parsed_overrides.pop(key)[0] for key in list(parsed_overrides) if re.match(r"hydra\b", key)
        }
        self.hydra_argument_keys = parse_hydra_keys(
            {key[len("hydra.") :]: value for key, value in hydra_overrides.items()}
        )

        # The files may set hydra.mode=MULTIRUN, so groups are parsed as sweeps here, and again below.
        choices = parsed_overrides | self._parse_overrides(
            {key: override_texts[key] for key in override_texts if key in self._groups}, {}, multirun=True
        )
        self.group_choices = {
            key: str(values[0]) for key, values in choices.items() if key in self._groups and values
        }
        self.base_config = self._compose_cached(self.group_choices)
        self._study_replacements: dict[Any, str] = {}
        self.study_name = self.base_config.get("study")
        self.settings_class = load_settings_class(self.study_name)
        self._fields = {**flatten_model_fields(RunSettings), **flatten_model_fields(self.settings_class)}
        self.hydra_file_keys = parse_hydra_keys(self.base_config["hydra"])
        is_multirun_mode = (
            self.hydra_file_keys.is_multirun
            if self.hydra_argument_keys.is_multirun is None
            else self.hydra_argument_keys.is_multirun
        )
        self.is_multirun = multirun or bool(is_multirun_mode)

        self.override_values: ValuesByKey = parsed_overrides | self._parse_overrides(
            override_texts, self._fields, multirun=self.is_multirun
        )
        self.override_values = (
            self._parse_overrides(self.hydra_argument_keys.sweeper_params, self._fields, multirun=True)
            | self.override_values
        )
        self.override_values |= self._collect_file_sweep()
        if is_multirun_mode is False and (
            multirun or any(len(values) > 1 for values in self.override_values.values())
        ):
            raise InputError("hydra.mode is RUN, but a grid is requested. Set hydra.mode=MULTIRUN.")

    def switch_study(self, study_name: str) -> None:
        """Give the settings of every grid point to the study `study_name`, in place of the files' study."""
        self._study_replacements = {self.study_name: study_name}
        self.study_name, self.settings_class = study_name, load_settings_class(study_name)

    def build_point_config(
        self, point: Mapping[str, Any], stored_settings: Mapping[str, Any] | None = None
    ) -> dict[str, Any]:
        """Return the unresolved config of the grid point whose value by dotted key is `point`.

        `stored_settings` are the settings specific to that point in a stored grid. `point` overrides them.
        The config is a nested dict of settings that may still contain `${...}` interpolations.
        """
        file_config = self._compose_cached({key: str(point[key]) for key in point if key in self._groups})
        config = deepcopy(
            {key: file_config[key] for key in file_config if key not in ("hydra", "grid", "intervals")}
            | dict(stored_settings or {})
        )
        for key, value in point.items():
            if key.startswith(DELETE_PREFIX):
                self._delete_setting(config, key[1:], value)
            elif key not in self._groups:
                set_dotted_key(config, key, self._escape_text_settings(key, value))
        config.pop("sweep", None)
        for old_name, new_name in self._study_replacements.items():
            config["study"] = new_name if config.get("study") == old_name else config.get("study")
        return config

    def extract_intervals(self) -> tuple[dict[str, str], ValuesByKey]:
        """Separate the settings that are drawn at random from the other overrides; return two dicts.

        The first has texts such as "interval(0,1)" by dotted key, including those of a stored run unless an
        argument gives their key a value. The second is `override_values`, lists of values by key, without
        those keys.
        """
        stored_texts = self.base_config.get("intervals") or {}
        if not isinstance(stored_texts, dict) or any(
            re.match(r"intervals\b", key) for key in self.override_values
        ):
            raise InputError(
                "`intervals` is reserved for configs that evobatch writes. Use -m 'KEY=interval(LOW,HIGH)'."
            )
        texts = {
            key: text
            for key, text in stored_texts.items()
            if not {key, DELETE_PREFIX + key} & self.override_values.keys()
        }
        for key, values in self.override_values.items():
            if (
                key not in self._groups
                and not is_text_field(self._fields.get(key))
                and any(map(is_interval, values))
            ):
                if len(values) > 1:
                    raise InputError(
                        f"`{key}` has an interval among other values. Give it the interval alone."
                    )
                texts[key] = values[0]
        return texts, {key: values for key, values in self.override_values.items() if key not in texts}

    def _compose_cached(self, choices: Mapping[str, str]) -> dict[str, Any]:
        """Return the composed config for `choices`, the option by group, composing each combination once.

        The config is a nested dict of settings with unresolved interpolations. Its "hydra" entry has the
        Hydra settings of the user's files by dotted key.
        """
        if (key := tuple(sorted(choices.items()))) not in self._config_cache:
            self._config_cache[key] = compose_config(
                choices, self.config_directories, self.primary_config_path
            )
        return self._config_cache[key]

    def _parse_overrides(
        self, texts: Mapping[str, str], fields: Mapping[str, Any], *, multirun: bool
    ) -> ValuesByKey:
        """Return the parsed values by key of the override `texts`, given the settings' `fields` by key.

        `texts` has the unparsed value by dotted key. `fields` has pydantic's field definitions, which
        determine the values that stay verbatim text. Each key gets a list of one value, or of several for a
        sweep, which `multirun` allows. A deletion without a value (`~key`) gives `[...]`.
        """
        return {
            key: [...]
            if key.startswith(DELETE_PREFIX) and not text
            else parse_override_values(
                key,
                text,
                is_text=key in self._groups or is_text_field(fields.get(key.lstrip(DELETE_PREFIX))),
                multirun=multirun,
                options=list_public_options(self._groups.get(key, {})),
            )
            for key, text in texts.items()
        }

    def _escape_text_settings(self, key: str, value: Any) -> Any:
        """Return `value` with `${` escaped wherever its setting is a name or a path.

        `key` is the dotted key of `value`, which may be a nested dict of settings. Other values are
        unchanged.
        """
        if isinstance(value, dict):
            return {name: self._escape_text_settings(f"{key}.{name}", item) for name, item in value.items()}
        return escape_interpolations(value) if is_text_field(self._fields.get(key)) else value

    def _delete_setting(self, config: dict[str, Any], key: str, value: Any) -> None:
        """Remove the dotted `key` from `config` in place, restoring its default.

        `value` is the expected current value from `~key=value`, or `...` to accept any. Raises `InputError`
        if it does not match, or if `key` is not a setting.
        """
        current_values = dict(flatten_config(config))
        if value is not ... and current_values.get(key, current_values.get(f"{key}.name")) != value:
            raise InputError(f"~{key}={value}: {value} is not its value in this experiment.")
        if not remove_dotted_key(config, key) and not any(
            f"{name}.".startswith(f"{key}.") for name in ["sweep", *self._fields]
        ):
            raise InputError(
                f"`{key}` is not a setting of this experiment.{format_suggestion(key, self._fields)}"
            )

    def _collect_file_sweep(self) -> ValuesByKey:
        """Return the list of values by dotted key of the sweep that the selected config files define.

        Keys that arguments set or delete are omitted. Raises `InputError` if a sweep is malformed, or if
        several selected experiments sweep a key differently.
        """
        if f"{DELETE_PREFIX}sweep" in self.override_values:
            return {}
        options_by_group = {
            key: values for key, values in self.override_values.items() if key in self._groups
        }
        sweeps = []
        for options in product(*options_by_group.values()):
            config = self._compose_cached(dict(zip(options_by_group, map(str, options), strict=True)))
            sweep = config.get("sweep") or {}
            if isinstance(sweep, dict):
                sweep = {key: [values] if is_interval(values) else values for key, values in sweep.items()}
            if not isinstance(sweep, dict) or not all(isinstance(values, list) for values in sweep.values()):
                raise InputError(
                    "`sweep` must give a list for each key, as in `sweep: {dimensions: [2, 5]}`."
                )
            sweep = sweep | self._parse_overrides(
                parse_hydra_keys(config["hydra"]).sweeper_params, self._fields, multirun=True
            )
            sweeps.append(
                {
                    key: sweep[key]
                    for key in sweep
                    if not {key, DELETE_PREFIX + key} & self.override_values.keys()
                }
            )
        for key in dict.fromkeys(key for sweep in sweeps for key in sweep):
            if any(sweep.get(key) != sweeps[0].get(key) for sweep in sweeps):
                raise InputError(
                    f"These experiments do not sweep `{key}` alike, so they cannot form one grid. "
                    f"Run them separately, or set {key}=VALUES for all of them."
                )
        return sweeps[0] if sweeps else {}


def _resolve_config_name(
    config_name: str | None, config_directories: Sequence[Path]
) -> tuple[Path | None, str | None]:
    """Return the path of the primary config and the experiment that `config_name` selects.

    `config_name` is the value of `--config-name`, and files are searched for in `config_directories`. The
    experiment is a name or a file path. At most one of the two results is not None; both are None if
    `config_name` is None or names the built-in config.
    """
    if config_name is None:
        return None, None
    filename = config_name if config_name.endswith((".yaml", ".yml")) else f"{config_name}.yaml"
    for path in (
        directory / filename for directory in config_directories if not config_name.startswith("experiment/")
    ):
        if path.is_file():
            return (None, str(path)) if is_stored_config(path) else (path, None)
    if filename == config_name and Path(config_name).is_file():
        return None, config_name
    return None, None if filename == "config.yaml" else Path(filename).stem


def _strip_quotes(text: str) -> str:
    """Return `text` without its enclosing single or double quotes, if it has any."""
    return text[1:-1] if re.fullmatch(r"""'[^']*'|"[^"]*\"""", text) else text
