"""Interprets the cells of one column of a trait table, as states or as measurements."""

import re
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from typing import Literal, NamedTuple

from evobatch.errors import InputError, format_truncated_list
from evobatch.formats.measurements import is_measurement, list_distinct_numbers, parse_measurements
from evobatch.phylo.names import normalise_name

TraitType = Literal["auto", "categorical", "continuous"]

UNKNOWN_STATE = ""
_UNKNOWN_SYMBOLS = ("", "?", "-", "--", "–", "—", ".")
_UNKNOWN_WORDS = ("na", "n/a", "<na>", "n.a", "nan", "null", "unknown", "missing")
_UNKNOWN_CODES = ("-9", "-99", "-999", "-9999", "999", "9999")
_SPREADSHEET_ERRORS = ("#n/a", "#ref!", "#value!", "#div/0!", "#name?", "#num!", "#null!")
UNKNOWN_SPELLINGS = frozenset(_UNKNOWN_SYMBOLS + _UNKNOWN_WORDS + _UNKNOWN_CODES + _SPREADSHEET_ERRORS)
MAX_STATES = 64
# A column of numbers with more distinct values than this is never taken as unordered states.
MAX_NUMERIC_STATES = 12


class TraitColumn(NamedTuple):
    """The interpretation of one column."""

    state_by_cell: Mapping[str, str]  # a state, the text of a float, or `UNKNOWN_STATE`
    is_continuous: bool
    notes: list[str]  # clauses on cells that were reinterpreted or look like typos


def interpret_column(
    cells: Sequence[str], all_cells: Sequence[str], trait_type: TraitType, *, is_requested: bool
) -> TraitColumn:
    """Interpret one column as a trait of `trait_type`, or raise `InputError` with a clause that says why not.

    `cells` has the text for each analysed taxon, and `all_cells` that of every row. The type "auto" takes
    measurements as continuous. If `is_requested` (the user named the column), a categorical trait may have
    many distinct values, or up to `MAX_NUMERIC_STATES` numbers that look like measurements. The result has
    the state for each cell text ("" if unknown), whether the trait is continuous, and notes for the user.
    """
    known_cells = [cell for cell in cells if normalise_state(cell) not in UNKNOWN_SPELLINGS]
    has_measurements = is_measurement(known_cells)
    if trait_type == "continuous" or (trait_type == "auto" and has_measurements):
        return _interpret_measurements(cells, all_cells)
    number_count = len(list_distinct_numbers(known_cells))
    if has_measurements and (number_count > MAX_NUMERIC_STATES or not is_requested):
        advice = " If they are codes for states, name it in `traits`" * (number_count <= MAX_NUMERIC_STATES)
        raise InputError(
            f"has {number_count} different numbers, like a measurement, which experiment=scan tests as a "
            f"continuous trait{'.' * bool(advice)}{advice}"
        )
    state_by_cell = _map_cells_to_states([*cells, *all_cells])
    if problem := _describe_invalid_trait([state_by_cell[cell] for cell in cells], is_requested=is_requested):
        raise InputError(problem)
    return TraitColumn(state_by_cell, False, list(_describe_suspect_cells(cells, state_by_cell)))


def _interpret_measurements(cells: Sequence[str], all_cells: Sequence[str]) -> TraitColumn:
    """Return the continuous trait in `cells`, the text of one column for each analysed taxon.

    `all_cells` has the text of every row. The result maps each text of either to the `repr` of its float, or
    to "" if it is a missing value or is not in `cells`, and has a note for each missing-value code, such as
    -999. Raises `InputError` for a cell that is no number, or for fewer than two distinct values.
    """
    unknown_words = UNKNOWN_SPELLINGS.difference(_UNKNOWN_CODES)
    known_cells = [cell for cell in cells if normalise_state(cell) not in unknown_words]
    values = parse_measurements(known_cells)
    if len(set(values.values())) < 2:
        raise InputError(f"has {'only one' if values else 'no known'} value; a trait needs at least two")
    return TraitColumn(
        {cell: repr(values[cell]) if cell in values else UNKNOWN_STATE for cell in (*cells, *all_cells)},
        True,
        [f"{cell!r} was read as unknown" for cell in sorted(set(known_cells) - set(values))],
    )


def normalise_state(cell: str) -> str:
    """Return a key for `cell` that all spellings of a state share: Aquatic and aquatic, or 1 and 1.0."""
    return re.sub(r"^([-+]?\d+)[.,]0+$", r"\1", normalise_name(cell).casefold().rstrip("."))


def _map_cells_to_states(cells: Sequence[str]) -> dict[str, str]:
    """Map each of `cells` to the most frequent spelling of its state; a mixture such as 0&1 is unknown.

    `cells` are those of one trait column. An unknown state maps to `UNKNOWN_STATE`, the empty string.
    """
    canonical_spellings: dict[str, str] = dict.fromkeys(UNKNOWN_SPELLINGS, UNKNOWN_STATE)
    counts = Counter(cells)
    for cell, _ in counts.most_common():
        canonical_spellings.setdefault(normalise_state(cell), cell)
    state_by_cell = {}
    for cell in counts:
        # BayesTraits writes a mixture as 01, and NEXUS as {01} or (0 1).
        is_concatenated = re.fullmatch(r"[{(]\w+[})]|0\d+", cell)
        parts = (
            list(cell.strip("{}()")) if is_concatenated else re.split(r"[&/|+,;]| or ", cell.strip("{}()"))
        )
        parts = cell[1:-1].split() if re.fullmatch(r"[{(]\w+( \w+)+[})]", cell) else parts
        is_mixture = len(parts) > 1 and all(canonical_spellings.get(normalise_state(part)) for part in parts)
        state_by_cell[cell] = UNKNOWN_STATE if is_mixture else canonical_spellings[normalise_state(cell)]
    return state_by_cell


def _describe_suspect_cells(cells: Sequence[str], state_by_cell: Mapping[str, str]) -> Iterator[str]:
    """Yield a note for each of `cells` that `state_by_cell` reinterprets, and for likely typos.

    `cells` are those of one trait column, and `state_by_cell` maps the text of each to its state.
    """
    for cell in sorted(set(cells)):
        if state_by_cell[cell] != cell and normalise_state(cell) not in UNKNOWN_SPELLINGS.difference(
            _UNKNOWN_CODES
        ):
            yield f"{cell!r} was read as {state_by_cell[cell] or 'unknown'}"
    counts = Counter(state_by_cell[cell] for cell in cells if state_by_cell[cell])
    if len(counts) > 2 and (singletons := [repr(state) for state, count in counts.items() if count == 1]):
        yield f"only one taxon has the state {format_truncated_list(singletons)}; check that this is meant"


def _describe_invalid_trait(taxon_states: Sequence[str], *, is_requested: bool) -> str:
    """Return the reason why `taxon_states` is not a discrete trait, or "" if it is one.

    `taxon_states` has one state per taxon. `is_requested` means that the user named the column; otherwise it
    is also rejected if it has so many states that it appears continuous.
    """
    known_states = [state for state in taxon_states if state != UNKNOWN_STATE]
    states = sorted(set(known_states))
    if len(states) < 2:
        description = f"only one state, {states[0]!r}" if states else "no known state"
        return f"has {description}; a trait needs at least two"
    if len(states) > MAX_STATES:
        return f"has {len(states)} states; the limit is {MAX_STATES}"
    short_states = {state for state in states if len(state) == 1}
    long_states = [state for state in states if state not in short_states]
    if (
        long_states
        and len(short_states) < 8
        and all(len(short_states & set(state)) == len(state) for state in long_states)
    ):
        return (
            f"has {long_states[0]!r}, which may be a state or a mixture of states; "
            f"rename it, or write a mixture as {'&'.join(long_states[0])}"
        )
    if (
        not is_requested
        and any(state[0] == "0" for state in states)
        and all(len(state) == len(states[0]) > 1 and not state.strip("0123456789?-") for state in states)
    ):
        return (
            f"has values such as {states[0]!r}, like a matrix of {len(states[0])} characters. Give each "
            "character its own column (or name this one in `traits` if it is one trait)"
        )
    if not is_requested and len(states) > max(4, len(known_states) / 2):
        return (
            f"has {len(states)} values for {len(known_states)} taxa, like a measurement or a note "
            "(name it in `traits` if it is a discrete trait)"
        )
    return ""
