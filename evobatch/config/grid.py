"""Expand arguments into validated grid points.

Hydra composes once per combination of config files. Values are then set on plain dicts, which keeps a
grid of thousands of points fast.
"""

import json
from collections.abc import Mapping, Sequence
from contextlib import suppress
from itertools import product
from math import prod
from pathlib import Path
from typing import Any

from evobatch.config.compose import escape_interpolations, resolve_interpolations
from evobatch.config.experiment import SAMPLE_DIMENSION, Experiment, RerunSource, RunSettings
from evobatch.config.overrides import MAX_GRID_POINTS, format_override_value
from evobatch.config.random_streams import describe_stream_change
from evobatch.config.request import ConfigRequest
from evobatch.config.sampling import SamplingRequest, expand_samples
from evobatch.config.schema import validate_settings
from evobatch.config.settings import StudySettings
from evobatch.config.stored_config import CONFIG_FILENAME
from evobatch.errors import InputError, format_truncated_list
from evobatch.results.results_io import RESULTS_FILENAME, read_attributes


def load_experiment(arguments: Sequence[str], **options: Any) -> Experiment:
    """Return the validated settings of every grid point for the command-line `key=value` `arguments`.

    `options` are passed to `ConfigRequest`: `multirun` (whether sweeps are allowed), `config_directories`
    (the user's), `parsed_overrides` (lists of values by dotted key) and `config_name`
    (Hydra's `--config-name`).
    """
    return expand_grid(ConfigRequest(arguments, **options))


def expand_grid(request: ConfigRequest) -> Experiment:
    """Return the experiment that `request` describes, with validated settings for every grid point.

    Raises `InputError` if a setting is invalid, or if the points cannot form one grid.
    """
    interval_texts, values_by_key = request.extract_intervals()
    if "grid" not in request.base_config and all(values_by_key.values()):
        first_config = request.build_point_config(
            {key: key_values[0] for key, key_values in values_by_key.items()}
        )
        first_values = resolve_interpolations(first_config | {"output": None})
        if study_name := request.settings_class.select_study(first_values):
            request.switch_study(study_name)
        values_by_key = values_by_key | request.settings_class.infer_sweep(first_values)
    axes = _build_grid_axes(values_by_key)
    points = (
        dict(zip(values_by_key, combination, strict=True)) for combination in product(*values_by_key.values())
    )
    grid_intervals: dict[str, str] = {}
    if "grid" in request.base_config:
        if swept_keys := [*axes, *(key for key in interval_texts if key in request.override_values)]:
            raise InputError(
                f"A stored grid can be repeated, but not swept further over {', '.join(swept_keys)}."
            )
        axes, stored_points = _parse_stored_grid(request.base_config["grid"])
        grid_intervals = request.base_config["grid"].get("intervals", {})
        reserved_keys = [*axes, *grid_intervals, *("samples", "seed") * bool(grid_intervals)]
        if fixed_keys := [key for key in values_by_key if key in reserved_keys]:
            raise InputError(f"The stored grid sweeps `{fixed_keys[0]}`, so it cannot be given one value.")
        point = next(points)
        configs = [request.build_point_config(point, stored_point) for stored_point in stored_points]
    else:
        configs = [request.build_point_config(point) for point in points]

    if any(config.get("study") != request.study_name for config in configs):
        raise InputError(
            "The experiments of one grid must be of the same study; "
            f"the first has study={request.study_name}."
        )
    for key in RunSettings.model_fields:
        if any(config.get(key) != configs[0].get(key) for config in configs):
            raise InputError(f"The experiments of one grid run together, so they must agree on `{key}`.")
    source = str(values_by_key.get("experiment", [request.primary_config_path])[0])
    name = "grid" if "experiment" in axes else Path(source).stem
    run_settings = _build_run_settings(request, configs[0], name, is_grid=bool(axes or interval_texts))
    non_study_keys = {"study", *RunSettings.model_fields}

    def validate_config(config: dict[str, Any]) -> StudySettings:
        """Return the validated study settings in `config`, a nested dict, after resolving its `${...}`."""
        values = {
            key: value for key, value in resolve_interpolations(config).items() if key not in non_study_keys
        }
        return validate_settings(request.settings_class, values)

    if interval_texts or any(config.get("samples") is not None for config in configs):
        has_default_replicates = not ("replicates" in values_by_key or request.base_config.get("intervals"))
        grid_points, sample_count = expand_samples(
            SamplingRequest(interval_texts, request.settings_class, validate_config, has_default_replicates),
            configs,
        )
        if sample_count:
            axes, grid_intervals = axes | {SAMPLE_DIMENSION: list(range(sample_count))}, interval_texts
    else:
        grid_points = list(map(validate_config, configs))
    request.settings_class.check_grid(grid_points)
    rerun_source = None
    if len(values_by_key.get("experiment", ())) == 1:
        path = Path(source).expanduser()
        if path.suffix == ".nc":
            attributes = read_attributes(path)
            is_exact = all(
                key.partition(".")[0] in {*non_study_keys, "experiment"} for key in request.override_values
            )
            input_digests = json.loads(attributes["inputs"])
            rerun_source = RerunSource(source, input_digests, is_exact, describe_stream_change(attributes))
        elif path.name == CONFIG_FILENAME:
            # A config.yaml runs on the current inputs, and does not require a readable results.nc.
            with suppress(InputError):
                attributes = read_attributes(path.with_name(RESULTS_FILENAME))
                rerun_source = RerunSource(source, {}, False, describe_stream_change(attributes))
    return Experiment(
        name, str(request.study_name), axes, grid_points, run_settings, rerun_source, grid_intervals
    )


def _build_run_settings(
    request: ConfigRequest, config: dict[str, Any], experiment_name: str, *, is_grid: bool
) -> RunSettings:
    """Return the validated run settings in `config`, with the output directory chosen from `request`.

    `config` is the unresolved config of one grid point. Arguments take precedence over files, and within
    both, `output` over `hydra.run.dir` and `hydra.sweep.dir`. The latter is preferred if `is_grid` is true or
    `request` is a multirun. `experiment_name` is the value of `${hydra.job.name}`.
    """
    argument_directory, file_directory = (
        hydra_keys.choose_output_directory(multirun=request.is_multirun or is_grid)
        for hydra_keys in (request.hydra_argument_keys, request.hydra_file_keys)
    )
    if "output" not in request.override_values and (
        output_directory := argument_directory or config.get("output") or file_directory
    ):
        config = config | {"output": output_directory}
    if "${" in str(config.get("output")):
        config = config | {
            "hydra": escape_interpolations(
                {"job": {"name": experiment_name}, "runtime": {"cwd": str(Path.cwd())}}
            )
        }
    resolved = resolve_interpolations(config)
    return validate_settings(
        RunSettings, {key: resolved[key] for key in RunSettings.model_fields if key in resolved}
    )


def _parse_stored_grid(grid: Any) -> tuple[dict[str, list[Any]], list[dict[str, Any]]]:
    """Return (axes, points) from `grid`, the "grid" entry of the config that an earlier run stored.

    `grid["axes"]` has the list of labels by swept key. `grid["points"]` has a dict of each point's own
    settings, with the last axis varying fastest. Raises `InputError` if `grid` has any other structure.
    """
    match grid:
        case {"axes": dict(axes), "points": list(points)} if len(points) == prod(map(len, axes.values())):
            return resolve_interpolations(axes), points
    raise InputError("`grid` is reserved for configs that evobatch writes. Define a grid under `sweep`.")


def _build_grid_axes(values_by_key: Mapping[str, list[Any]]) -> dict[str, list[Any]]:
    """Return the coordinate labels of each key in `values_by_key` that has several values.

    `values_by_key` has the requested values by dotted key. Labels keep their order, and are the values if all
    are numbers, or else their text in override syntax. Raises `InputError` for too many grid points, a swept
    run setting, or a sweep that is empty or has duplicates.
    """
    if (point_count := prod(map(len, values_by_key.values()))) > MAX_GRID_POINTS:
        swept_keys = ", ".join(key for key, values in values_by_key.items() if len(values) > 1)
        raise InputError(
            f"The grid over {swept_keys} has {point_count:,} points; the limit is {MAX_GRID_POINTS:,}."
        )
    axes = {}
    for key, values in values_by_key.items():
        if len(values) == 1:
            continue
        if key.partition(".")[0] in RunSettings.model_fields:
            raise InputError(f"`{key}` cannot be swept: all the points of a grid run together.")
        is_numeric = all(type(value) in (int, float) for value in values)
        axes[key] = values if is_numeric else [format_override_value(value) for value in values]
        if is_numeric and any(abs(value) >= 2**63 for value in values):  # This overflows NetCDF's int64.
            axes[key] = [float(str(value)) for value in values]
        if not values or len(set(axes[key])) < len(values):
            raise InputError(
                f"The sweep over `{key}` must have values, and none of them twice; "
                f"it has [{format_truncated_list(list(map(str, values)))}]."
            )
    return axes
