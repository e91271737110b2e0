"""A parser for the fitness landscapes of MAGELLAN."""

import re

import pandas as pd

from evobatch.errors import InputError
from evobatch.formats.tables import WHITESPACE, parse_table

# The first line has the number of alleles at each locus. Each other has the alleles and a fitness.
_HEADER_PATTERN = re.compile(
    r"(?:\s*+#.*\n)*+\s*+(?P<allele_counts>(?:(?:[2-9]|[1-9]\d{1,8})\b[ \t]*+)++)(?:#.*)?\n"
    r"(?:\s*+#.*\n)*+\s*+(?P<first_row>\d[^#\n]*+)"
)


def parse_magellan(text: str) -> tuple[pd.DataFrame, list[str]] | None:
    """Parse `text` as a MAGELLAN landscape, or return None if it is in another format.

    Returns the cells as strings, indexed by line number from 1, and the names of the locus columns (m1, m2,
    ...) followed by "fitness". The first row of the cells holds those names, and "" above any further column.
    Comments, which start with #, are skipped. Raises `InputError` for an undeclared allele.
    """
    if not (header := _HEADER_PATTERN.match(text)):
        return None
    allele_counts, first_row = list(map(int, header["allele_counts"].split())), header["first_row"].split()
    locus_count = len(allele_counts)
    if len(first_row) <= locus_count or not "".join(first_row[:locus_count]).isdecimal():
        return None
    names = [*(f"m{locus + 1}" for locus in range(locus_count)), "fitness"]
    # The names replace the counts, so that the line numbers are preserved.
    headings = " ".join([*names, *['""'] * (len(first_row) - len(names))])
    text = text[: header.start("allele_counts")] + headings + text[header.end("allele_counts") :]
    cells = parse_table(re.sub("#.*", "", text), keep_titles=True, separator=WHITESPACE)
    alleles = cells.iloc[1:, :locus_count].apply(pd.to_numeric, errors="coerce")
    if len(invalid_rows := alleles.index[~(alleles < allele_counts).all(axis=1)]):
        raise InputError(f"row {invalid_rows[0]}: an allele is not among those that the first line declares.")
    return cells, names
