"""Expand the configs of a request with intervals into draws.

Each draw is normally a grid point along the dimension `sample`. A study that can batch its draws instead
gets one config with `samples` and `intervals`, which saves a task and a summary for each draw.
"""

import re
from collections.abc import Callable, Mapping, Sequence
from copy import deepcopy
from typing import Any, NamedTuple

from evobatch.config.dotted_keys import set_dotted_key
from evobatch.config.intervals import MAX_SAMPLES, draw_settings, iter_corners, parse_intervals
from evobatch.config.overrides import MAX_GRID_POINTS
from evobatch.config.settings import StudySettings
from evobatch.errors import InputError

Config = dict[str, Any]  # nested settings


class SamplingRequest(NamedTuple):
    """The intervals of a request, and what is needed to validate their draws."""

    interval_texts: dict[str, str]  # by dotted key, in override syntax
    settings_class: type[StudySettings]
    validate: Callable[[Config], StudySettings]  # resolves and validates an unresolved config
    has_default_replicates: bool  # whether `replicates` comes from neither an argument nor a stored run


def expand_samples(request: SamplingRequest, configs: Sequence[Config]) -> tuple[list[StudySettings], int]:
    """Return the validated grid points with settings drawn at random, and the `sample` axis's length.

    `request` has the interval of each drawn key and the validator. `configs` has the nested, unresolved
    settings of each grid point, with `samples` as the number of draws. Each config gives that many
    consecutive points. If the study runs all its draws as one batch, each gives one point and the length is
    0. Raises `InputError` if `samples` is invalid, or if a setting is invalid at an end of an interval.
    """
    intervals = parse_intervals(request.interval_texts, request.settings_class)
    sample_count = _get_sample_count(request, configs)
    configs = [{key: value for key, value in config.items() if key != "samples"} for config in configs]
    batch_values = [
        request.settings_class.configure_sample_batch(config, intervals, request.has_default_replicates)
        for config in configs
    ]
    # A batch is resolved once, so it cannot follow an interpolation that names a drawn key.
    references = re.findall(r"\$\{([^}]*)", repr([config | {"output": None} for config in configs]))
    is_referenced = any(key.rpartition(".")[2] in text for key in intervals for text in references)
    is_batched = not is_referenced and all(values is not None for values in batch_values)
    if is_batched:
        shared_values = {"samples": sample_count, "intervals": request.interval_texts}
        configs = [
            config | shared_values | (values or {})
            for config, values in zip(configs, batch_values, strict=True)
        ]
    elif (point_count := sample_count * len(configs)) > MAX_GRID_POINTS:
        raise InputError(
            f"samples={sample_count} gives {point_count:,} points; the limit is {MAX_GRID_POINTS:,}."
        )
    seeds = []
    for config in configs:
        for corner in iter_corners(intervals):
            try:
                seed = request.validate(_copy_config(config, corner)).seed
            except InputError as error:
                raise InputError(
                    *(_prefix_interval(problem, request) for problem in error.problems)
                ) from None
        seeds.append(seed)
    if is_batched:
        medians = {key: interval.compute_value(0.5) for key, interval in intervals.items()}
        return [request.validate(_copy_config(config, medians)) for config in configs], 0
    # All points of the grid share the first one's draws, but a swept seed still changes their streams.
    return [
        request.validate(
            _copy_config(config, draw_settings(intervals, seeds[0], sample) | draw_settings({}, seed, sample))
        )
        for config, seed in zip(configs, seeds, strict=True)
        for sample in range(sample_count)
    ], sample_count


def _get_sample_count(request: SamplingRequest, configs: Sequence[Config]) -> int:
    """Return the number of random draws: the "samples" entry of `configs`, the grid points' settings.

    Raises `InputError` if it is missing, out of range or differs between them, or if `request` has no
    interval.
    """
    sample_count = configs[0].get("samples")
    if any(config.get("samples") != sample_count for config in configs):
        raise InputError("`samples` cannot be swept: all the points of a grid share their draws.")
    if not request.interval_texts:
        raise InputError(
            f"samples={sample_count} needs a setting to draw, as in -m 'KEY=interval(LOW,HIGH)'."
        )
    if sample_count is None:
        key, text = next(iter(request.interval_texts.items()))
        raise InputError(f"{key}={text} needs samples=N, the number of random draws.")
    if type(sample_count) not in (int, float) or not 1 <= sample_count <= MAX_SAMPLES or sample_count % 1:
        raise InputError(f"samples={sample_count}: must be a whole number from 1 to {MAX_SAMPLES:,}.")
    return int(sample_count)


def _copy_config(config: Config, values: Mapping[str, Any]) -> Config:
    """Return a copy of `config` with `values` set at their dotted keys."""
    config = deepcopy(config)
    for key, value in values.items():
        set_dotted_key(config, key, value)
    return config


def _prefix_interval(problem: str, request: SamplingRequest) -> str:
    """Return the validation message `problem`, with a sentence before it if it is about a drawn setting.

    That is so if `problem` starts with `key=` for a key of `request.interval_texts`. The sentence says that
    the key's interval is outside its allowed range.
    """
    key = problem.partition("=")[0]
    if key in request.interval_texts:
        return f"{key}={request.interval_texts[key]} is outside the setting's range. At {problem}"
    return problem
