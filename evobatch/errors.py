"""Errors that users can act on. The command line prints them without a traceback."""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from difflib import get_close_matches


class EvobatchError(Exception):
    """A run cannot continue, for a reason that the message explains."""


class InputError(EvobatchError):
    """Settings or input files are invalid. Each of `problems` is one line that names its cause."""

    def __init__(self, *problems: str) -> None:
        super().__init__(*problems)
        self.problems = problems

    def __str__(self) -> str:
        """Return the problems, one per line."""
        return "\n".join(self.problems)


def format_suggestion(word: str, candidates: Iterable[str]) -> str:
    """Return " Did you mean ...?" with up to three `candidates` that resemble `word`, or "" if none does."""
    close_matches = get_close_matches(word, list(candidates), n=3)
    return f" Did you mean {' or '.join(close_matches)}?" if close_matches else ""


@contextmanager
def prefix_errors(source: object) -> Iterator[None]:
    """Prefix each problem of an `InputError` raised in the context with `source`, such as a file name."""
    try:
        yield
    except InputError as error:
        raise InputError(*(f"{source}: {problem}" for problem in error.problems)) from None


def format_truncated_list(items: Sequence[str], max_items: int = 8) -> str:
    """Return the first `max_items` of `items` separated by commas, with a count of any that are omitted."""
    suffix = f" and {len(items) - max_items:,} more" if len(items) > max_items else ""
    return ", ".join(items[:max_items]) + suffix
