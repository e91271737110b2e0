"""Parsing of `key=value` arguments with Hydra's grammar, except that names and paths stay verbatim."""

import os
import random
import re
from collections.abc import Iterable, Iterator, Sequence
from decimal import ROUND_CEILING, Decimal
from typing import Any

from hydra.core.override_parser.overrides_parser import OverridesParser
from hydra.core.override_parser.types import (
    FloatRange,
    Glob,
    Override,
    Quote,
    QuotedString,
    RangeSweep,
)
from hydra.errors import HydraException

from evobatch.errors import InputError

MAX_GRID_POINTS = 100_000
DELETE_PREFIX = "~"
_LIST_ITEM_PATTERN = re.compile(r"""\s*+('(?:\\.|[^'])*+'|"(?:\\.|[^"])*+"|(?P<bare>[^,\[\]]++))""")


def split_overrides(arguments: Sequence[str]) -> dict[str, str]:
    """Return the unparsed value by key of the `key=value` `arguments`, in the order that they apply.

    A key to delete keeps its `~` prefix. `+key` is the same as `key`, since the schema decides which keys
    exist, and `key={a:1}` is the same as `key.a=1`.
    """
    overrides: dict[str, str] = {}
    for argument in arguments:
        key, separator, text = argument.partition("=")
        key = key.lstrip("+").strip()
        if not key.lstrip(DELETE_PREFIX) or not (separator or key.startswith(DELETE_PREFIX)):
            raise InputError(f"`{argument}` is not of the form key=value. Quote a value that has spaces.")
        for leaf_key, value in _flatten_override(key, text):
            overrides.pop(leaf_key, None)
            overrides[leaf_key] = value
    return overrides


def _flatten_override(key: str, text: str) -> Iterator[tuple[str, str]]:
    """Yield the dotted key and unparsed value of each leaf of `key=text`, expanding a dict in `text`.

    For example, the `key` "a" and the `text` "{b:1}" yield ("a.b", "1")."""
    entries = _parse_dict_entries(text[1:-1]) if re.fullmatch(r"\{.+\}", text) else None
    if not entries:
        yield key, text
    for name, value in entries or ():
        yield from _flatten_override(f"{key}.{name}", value)


def _parse_dict_entries(text: str) -> list[tuple[str, str]] | None:
    """Return the names and unparsed values in `text`, the content of braces, or None if it is no dict.

    For example, "a:1,b:[2,3]" gives [("a", "1"), ("b", "[2,3]")]."""
    matches = [
        re.fullmatch(r"\s*([\w-]+)\s*:(.+)", entry_text)
        for entry_text in _split_top_level_commas(text) or [""]
    ]
    return [(entry[1], entry[2].strip()) for entry in matches if entry] if all(matches) else None


def _split_top_level_commas(text: str) -> list[str] | None:
    """Split `text` at commas outside brackets and quotes. Return None for an unmatched closing bracket."""
    depth, starts = 0, [0]
    for token in re.finditer(r"""'(?:\\.|[^'])*+'|"(?:\\.|[^"])*+"|[][{}(),]""", text):
        depth += (token[0] in "[{(") - (token[0] in "]})")
        if depth < 0:
            return None
        if token[0] == "," and not depth:
            starts.append(token.end())
    return [text[start : end - 1] for start, end in zip(starts, [*starts[1:], len(text) + 1], strict=True)]


def parse_override_values(
    key: str, text: str, *, is_text: bool, multirun: bool, options: Iterable[str] = ()
) -> list[Any]:
    """Parse the value of one `key=text` override.

    Parameters
    ----------
    key, text
        The dotted key and its unparsed value.
    is_text
        Whether the setting is a name or a path, so that digits and punctuation are not interpreted.
    multirun
        Whether a sweep is allowed.
    options
        The names that `glob()` selects from.

    Returns
    -------
    list
        One value, or the values of a sweep. An interval is one value: its text.
    """
    if not text:
        raise InputError(f"`{key}=` has no value. Use {key}=null to leave it unset.")
    original_text = text
    if is_text and not (multirun and re.fullmatch(r"(choice|glob|range|sort|shuffle)\(.*\)", text)):
        if text.startswith(("'", '"')) or (text.startswith("[") and text.endswith("]")):
            text = _LIST_ITEM_PATTERN.sub(_quote_list_item, text)
        else:
            is_single_value = not multirun or key == "output" or os.path.lexists(os.path.expanduser(text))  # noqa: PTH111
            # A comma inside a formula, as in max(0,x), does not separate values.
            names = (
                [text]
                if is_single_value
                else ("(" in text and _split_top_level_commas(text)) or text.split(",")
            )
            return [None if name == "null" else name for name in names]
    try:
        override = OverridesParser.create().parse_override(f"key={text}")
        if not override.is_sweep_override():
            return [override.value()]
        if override.is_interval_sweep():
            if not multirun:
                raise InputError(f"{key}={original_text} draws several values. Add -m and samples=N.")
            return [original_text]
        if not multirun:
            raise InputError(
                f"{key}={original_text} has several values. "
                f"Add -m for a grid, or write a list as [{original_text}]."
            )
        return _expand_sweep(override, list(options), f"{key}={original_text}") or _raise_empty_sweep(
            key, original_text
        )
    except HydraException:
        return [original_text]  # Validation then accepts the text, or reports the expected type.
    except ArithmeticError, ValueError:
        return _raise_empty_sweep(key, original_text)


def _raise_empty_sweep(key: str, text: str) -> list[Any]:
    """Raise the `InputError` for the sweep `key=text`, which has no values."""
    raise InputError(
        f"{key}={text} gives no values. A range needs finite bounds and a step from start towards stop."
    )


def _quote_list_item(match: re.Match[str]) -> str:
    """Return the list item in `match` in quotes, unless it is already quoted or is `null`.

    `match` covers one item of a list such as `[a,'b']`; its group "bare" is set if the item is unquoted.
    """
    unquoted_text = (match["bare"] or "").strip()
    return quote_override_value(unquoted_text) if unquoted_text and unquoted_text != "null" else match[0]


def quote_override_value(text: str) -> str:
    """Return `text` quoted and escaped, so that Hydra's parser reads it as one string."""
    return QuotedString(text, Quote.single).with_quotes()


def format_override_value(value: Any) -> str:
    """Return `value` in the syntax of a command-line override.

    `value` is a scalar, None, or a list or dict such as `[1,2]` or `{a:1}`."""
    if isinstance(value, list):
        return f"[{','.join(map(format_override_value, value))}]"
    if isinstance(value, dict):
        return f"{{{','.join(f'{key}:{format_override_value(item)}' for key, item in value.items())}}}"
    return "null" if value is None else str(value).lower() if isinstance(value, bool) else str(value)


def _expand_sweep(override: Override, options: list[str], argument: str) -> list[Any]:
    """Return the values of the sweep in `override`, which was parsed from the `key=value` text `argument`.

    A `glob()` selects from the names in `options`. `argument` is used only in error messages.
    """
    sweep: Any = override.value()
    if isinstance(sweep, Glob) and options:
        return sweep.filter(options)
    if isinstance(sweep, RangeSweep):
        # Hydra steps by a float's binary value, so that range(0.1,0.4,0.1) would include 0.4.
        start, stop, step = (Decimal(str(number)) for number in (sweep.start, sweep.stop, sweep.step))
        if (value_count := ((stop - start) / step).to_integral_value(ROUND_CEILING)) > MAX_GRID_POINTS:
            raise InputError(
                f"The sweep {argument} has {value_count:,f} points; the limit is {MAX_GRID_POINTS:,}."
            )
        if not isinstance(sweep.range(), range):
            values = list(FloatRange(start, stop, step))
            if sweep.shuffle:
                random.shuffle(values)
            return values
    return [_unwrap_quoted_strings(value) for value in override.sweep_iterator()]


def _unwrap_quoted_strings(value: Any) -> Any:
    """Return the parsed `value` with every `QuotedString` in it, at any depth, replaced by its text."""
    if isinstance(value, list):
        return [_unwrap_quoted_strings(item) for item in value]
    if isinstance(value, dict):
        return {_unwrap_quoted_strings(key): _unwrap_quoted_strings(item) for key, item in value.items()}
    return value.text if isinstance(value, QuotedString) else value
