"""Settings that are drawn at random from Hydra's `interval(LOW,HIGH)`.

A draw depends only on the seed, the key and the sample's number, so more samples or keys change no other.
"""

import math
import re
from collections.abc import Iterator, Mapping
from contextlib import suppress
from functools import cache
from itertools import product
from typing import Any, NamedTuple

from hydra.core.override_parser.overrides_parser import OverridesParser
from hydra.core.override_parser.types import IntervalSweep
from hydra.errors import HydraException
from pydantic import BaseModel

from evobatch.config.experiment import RunSettings
from evobatch.config.schema import flatten_model_fields, iter_leaf_types
from evobatch.errors import InputError
from evobatch.numerics.seeds import compute_stream_key

MAX_SAMPLES, MAX_DRAWN_KEYS = 1_000_000, 10
# A draw is rounded to this many digits, so that it can be copied from a table into a command.
SIGNIFICANT_DIGITS = 9


class Interval(NamedTuple):
    """The distribution of a drawn setting: uniform from `low` to `high`, or uniform in its logarithm."""

    low: float
    high: float
    is_log: bool
    is_integer: bool  # if so, both ends are included

    def compute_value(self, quantile: float) -> float:
        """Return the value at `quantile`, from 0 to 1. It is an int if `is_integer`."""
        low, high = self.low, self.high + self.is_integer
        value = low ** (1 - quantile) * high**quantile if self.is_log else low + (high - low) * quantile
        value = math.floor(value) if self.is_integer else float(f"{value:.{SIGNIFICANT_DIGITS}g}")
        return min(max(value, self.low), self.high)


def is_interval(value: Any) -> bool:
    """Return whether the config `value` is text such as `interval(0,1)` or `tag(log,interval(1,9))`."""
    return isinstance(value, str) and bool(re.fullmatch(r"\s*(\w+\(.*)?\binterval\(.*\)\s*", value))


def parse_intervals(texts: Mapping[str, Any], settings_class: type[BaseModel]) -> dict[str, Interval]:
    """Parse `texts`, such as "interval(0,1)" by dotted key, and return the `Interval` of each key.

    `settings_class` is the study's settings model, whose field types decide which intervals are of integers.
    Raises `InputError` for a malformed interval, a key that cannot be drawn, or too many keys.
    """
    if len(texts) > MAX_DRAWN_KEYS:
        raise InputError(f"{len(texts)} keys have an interval; the limit is {MAX_DRAWN_KEYS}.")
    intervals, fields = {}, flatten_model_fields(settings_class)
    for key, text in texts.items():
        if key == "seed" or key.partition(".")[0] in RunSettings.model_fields:
            raise InputError(f"{key}={text}: `{key}` cannot be drawn at random.")
        sweep: Any = None
        with suppress(HydraException):
            sweep = OverridesParser.create().parse_override(f"key={text}").value()
        if not isinstance(sweep, IntervalSweep) or sweep.tags - {"log"}:
            raise InputError(f"{key}={text}: write interval(LOW,HIGH) or tag(log,interval(LOW,HIGH)).")
        low, high = sweep.start or 0, sweep.end or 0
        if not -math.inf < low < high < math.inf:
            raise InputError(f"{key}={text}: the ends must be finite, and the first must be the lower.")
        if sweep.tags and low <= 0:
            raise InputError(f"{key}={text}: an interval of logarithms must start above 0.")
        types = set(iter_leaf_types(fields[key].annotation)) if key in fields else set()
        is_integer = int in types and float not in types
        if is_integer and (low % 1 or high % 1):
            raise InputError(f"{key}={text}: `{key}` is a whole number, so the ends must be too.")
        convert = int if is_integer else float
        intervals[key] = Interval(convert(low), convert(high), bool(sweep.tags), is_integer)
    return intervals


def iter_corners(intervals: Mapping[str, Interval]) -> Iterator[dict[str, float]]:
    """Yield every combination of the ends of `intervals`, as values by dotted key.

    `intervals` has a low and a high end by dotted key, so n keys give 2ⁿ dicts.
    """
    for ends in product(*((interval.low, interval.high) for interval in intervals.values())):
        yield dict(zip(intervals, ends, strict=True))


def draw_quantile(seed: int, key: str, sample: int) -> float:
    """Return a uniform pseudo-random number above 0 and below 1, which depends only on the arguments.

    `seed` is the experiment's root seed, `key` a setting's dotted key, and `sample` the draw's index from 0.
    """
    return (compute_stream_key(seed, "interval", key, sample) % 2**52 + 0.5) / 2**52


def draw_settings(intervals: Mapping[str, Interval], seed: int, sample: int) -> dict[str, float]:
    """Return a pseudo-random value from each of `intervals`, by the same dotted key, and a "seed" entry.

    The values depend only on the root `seed`, their key and `sample`, the draw's index from 0. The "seed"
    entry is the seed with which that draw runs, and differs for each `sample`.
    """
    values = {
        key: interval.compute_value(draw_quantile(seed, key, sample)) for key, interval in intervals.items()
    }
    return values | {"seed": _derive_first_seed(seed) + sample}


@cache
def _derive_first_seed(seed: int) -> int:
    """Return the seed of the first random sample of settings, as a hash of the root `seed`.

    Sample i runs with this plus i. It is below 2⁴⁸, so that it is exact as a float, as in R.
    """
    return compute_stream_key(seed, "sample seeds") % 2**48
