"""A reader for gene sets in the GMT format."""

from pathlib import Path

from evobatch.errors import InputError, prefix_errors
from evobatch.formats.tables import read_table_text


def read_gene_sets(path: Path) -> dict[str, list[str]]:
    """Return the members of each set, by set name, in the GMT file at `path`, which may be gzipped.

    Each line has a set's name, a description and its members, separated by tabs.
    """
    members_by_set: dict[str, list[str]] = {}
    with prefix_errors(path):
        for line_number, line in enumerate(read_table_text(path).split("\n"), 1):
            cells = [cell.strip().strip('"') for cell in line.split("\t")]
            if not any(cells) or line.startswith("#"):
                continue
            if len(cells) < 2 or not cells[0]:
                raise InputError(
                    f"is not a GMT file: line {line_number} must have a set's name, a description and its "
                    "genes, separated by tabs."
                )
            members = list(filter(None, cells[2:]))
            if set(members_by_set.setdefault(cells[0], members)) != set(members):
                raise InputError(f"line {line_number} gives the set {cells[0]} a second list of genes.")
    return members_by_set
