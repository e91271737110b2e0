"""Recognises and parses the columns of a trait table that hold measurements."""

import re
from collections.abc import Mapping, Sequence

from evobatch.errors import InputError

# Whole numbers with no more distinct values than this are taken as codes for states.
MAX_CODED_STATES = 6
MISSING_VALUE_CODES = (-9, -99, -999, -9999, 999, 9999)
_NUMBER_PATTERN = re.compile(r"[-+−]?(\d[\d,]*\.?\d*|[.,]\d+)([eE][-+]?\d+)?")
_THOUSANDS_PATTERN = re.compile(r"[-+−]?[1-9]\d{0,2}(,\d{3})+(\.\d*)?")


def list_distinct_numbers(cells: Sequence[str]) -> list[str]:
    """Return the distinct ones of `cells`, the known values of one column, that are written as numbers."""
    return [cell for cell in dict.fromkeys(cells) if _NUMBER_PATTERN.fullmatch(cell)]


def is_measurement(cells: Sequence[str]) -> bool:
    """Return whether `cells`, the known values of one column, are mostly numbers that are not codes.

    Codes are a few whole numbers, each of which several taxa tend to share, or any two numbers.
    """
    numbers = list_distinct_numbers(cells)
    if len(numbers) < 3 or 2 * len(numbers) <= len(set(cells)):
        return False
    has_fractions = any(
        re.search(r"[.,]\d*[1-9]", number) and not re.fullmatch(r"\d,\d", number) for number in numbers
    )
    return has_fractions or len(numbers) > min(MAX_CODED_STATES, max(4, len(cells) / 2))


def parse_measurements(cells: Sequence[str]) -> Mapping[str, float]:
    """Return the value of each of `cells`, the known values of one column, by its text.

    A code for a missing value, such as -999, is omitted if it lies far outside the other values. Raises
    `InputError` for a cell that is no number, or if commas could mark either decimals or thousands.
    """
    numbers = list_distinct_numbers(cells)
    if invalid_cells := set(cells) - set(numbers):
        raise InputError(f"has {min(invalid_cells)!r}, which is no number; write NA for an unknown value")
    comma_cells = [cell for cell in numbers if "," in cell]
    has_thousands = all(map(_THOUSANDS_PATTERN.fullmatch, comma_cells))
    has_points = any("." in cell for cell in numbers) or any(cell.count(",") > 1 for cell in numbers)
    if comma_cells and has_thousands != has_points and (has_points or len(comma_cells) < len(numbers)):
        raise InputError(
            f"has {comma_cells[0]!r}, whose comma may mark decimals or thousands; write "
            "numbers such as 1234.5"
        )
    values = {cell: float(cell.replace(",", "" if has_points else ".").replace("−", "-")) for cell in numbers}
    ordinary_values = [value for value in values.values() if value not in MISSING_VALUE_CODES] or [0.0]
    low, high = min(ordinary_values), max(ordinary_values)

    def is_missing(value: float) -> bool:
        """Return whether `value` is a code that is negative among positive values, or is far from them."""
        return value in MISSING_VALUE_CODES and (
            value < 0 <= low or not 2 * low - high <= value <= 2 * high - low
        )

    return {cell: value for cell, value in values.items() if not is_missing(value)}
