"""Normalisation, validation and lookup of taxon names."""

import re
import unicodedata
from collections import Counter
from collections.abc import Iterable, Sequence
from difflib import get_close_matches
from functools import lru_cache
from itertools import zip_longest

from evobatch.errors import InputError, format_truncated_list

MAX_TAXA = 20_000
# The apostrophes by which a CSV file keeps a name such as =1 or a;-1 from being evaluated as a formula.
_FORMULA_ESCAPE_PATTERN = re.compile(r"""(?:\A|(?<=[;\t\r\n]))'(?=[\s"]*[=+\-@])""")


@lru_cache(maxsize=4 * MAX_TAXA)  # every gene of a scan repeats the same names
def normalise_name(name: str) -> str:
    """Return a key for `name` that ignores its Unicode encoding and treats spaces as underscores.

    Outer whitespace is removed, as is an apostrophe that escapes a spreadsheet formula. Case is kept.
    """
    name = _FORMULA_ESCAPE_PATTERN.sub("", name.strip())
    return re.sub(r"[\s_]+", "_", unicodedata.normalize("NFKC", name))


def check_taxon_names(names: Sequence[str], kind: str) -> None:
    """Raise `InputError` if `names` has too many, empty or duplicate entries.

    `kind` is the noun for an entry in the message, such as "tip" or "sequence".
    """
    if len(names) > MAX_TAXA:
        raise InputError(f"has {len(names):,} {kind}s; the limit is {MAX_TAXA:,}.")
    if not all(map(str.strip, names)):
        raise InputError(f"has a {kind} with no name.")
    duplicates = [name for name, count in Counter(map(normalise_name, names)).items() if count > 1]
    if duplicates:
        raise InputError(f"has duplicate {kind} names: {format_truncated_list(duplicates)}.")


class NameIndex:
    """A lookup among `names` by normalised spelling. Case is ignored unless it distinguishes two names."""

    def __init__(self, names: Iterable[str]) -> None:
        self._name_by_key = {normalise_name(name): name for name in names}
        counts = Counter(key.casefold() for key in self._name_by_key)
        self._name_by_casefolded_key = {
            key.casefold(): name for key, name in self._name_by_key.items() if counts[key.casefold()] == 1
        }

    def find(self, name: str) -> str | None:
        """Return the indexed name that matches `name`, or None."""
        key = normalise_name(name)
        return self._name_by_key.get(key) or self._name_by_casefolded_key.get(key.casefold())

    def find_longest_prefix(self, name: str) -> str | None:
        """Return the longest indexed prefix of `name`, as in `species_gene` or `species|gene`, or None.

        The prefix must end at a separator, and is returned as it is spelled in the index.
        """
        prefix_ends = [separator.start() for separator in re.finditer(r"[\s_|@.:/-]", name[:250])]
        return next(filter(None, (self.find(name[:end]) for end in reversed(prefix_ends))), None)


def describe_missing_names(missing: Sequence[str], candidates: Sequence[str]) -> str:
    """Return a comma-separated list of the `missing` names, each with its closest `candidates`.

    `candidates` holds the valid names, of which at most two similar ones are suggested per name.
    """
    max_searches = max(1, 20_000 // (len(candidates) + 1))  # comparing all pairs of long lists takes minutes
    close_matches = [get_close_matches(name, candidates, n=2) for name in missing[:max_searches]]
    return ", ".join(
        f"{name} (near: {' or '.join(matches)})" if matches else name
        for name, matches in zip_longest(missing, close_matches)
    )
