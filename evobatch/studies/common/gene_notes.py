"""The `status` and the `notes` of a gene: their format, and the warnings that summarise them."""

import re
from collections import defaultdict
from dataclasses import dataclass
from typing import TYPE_CHECKING, Self

import numpy as np

from evobatch.errors import InputError, format_truncated_list
from evobatch.study_interface import TaskFailure

if TYPE_CHECKING:
    import pandas as pd
    import xarray as xr

STATUS_OK = "ok"
# A number at the end of a kind may differ between genes.
_TRAILING_NUMBER = re.compile(r" of [\d.]+$")


@dataclass(frozen=True)
class GeneNote:
    """A note on one gene, stored as the line `kind: detail`, or as `kind.` if it has no detail.

    `kind` is the same for every gene with the condition, and contains no colon. `detail` holds what is
    specific to the gene, such as taxon names. The summary of a scan groups the notes by `kind`, so the
    notes and warnings of `evobatch.codon`, `evobatch.phylo` and `evobatch.formats` follow this format too.
    """

    kind: str
    detail: str = ""

    @classmethod
    def from_line(cls, line: str) -> Self:
        """Parse a stored `line`. A final period, and a final `of NUMBER`, are dropped from the kind."""
        kind, _, detail = line.partition(":")
        return cls(_TRAILING_NUMBER.sub("", kind.rstrip(".")), detail.strip())

    def format_line(self) -> str:
        """Return the line that stores this note."""
        return f"{self.kind}: {self.detail}" if self.detail else f"{self.kind}."


def convert_to_failure(error: InputError) -> TaskFailure:
    """Return a failure whose reason is the problems of `error`, as one self-contained line.

    A reader's problems are worded to follow a file name, so those without a subject get "the file".
    """
    problems = (
        problem if problem.startswith(("the ", "its ")) or not problem[0].islower() else f"the file {problem}"
        for problem in error.problems
    )
    return TaskFailure(" ".join(problems))


def describe_failures(summary: pd.DataFrame) -> list[str]:
    """Return one warning that counts the failures in the `summary` table and gives their commonest reason.

    `summary` is summary.csv, with `gene`, `status` ("ok" or the reason for the failure) and, with several
    traits, `trait`. The list is empty if nothing failed.
    """
    analysed_genes = set(summary.gene[summary.status == STATUS_OK])
    failed = summary[summary.status != STATUS_OK].drop_duplicates(["gene", "status"])
    if failed.empty:
        return []
    reason = failed.status.value_counts(sort=False).idxmax()
    rows = list(failed[failed.status == reason].itertuples())
    scopes = [f" for {row.trait}" if row.gene in analysed_genes else "" for row in rows]
    if len(failed) == 1:
        return [f"{rows[0].gene} was not analysed{scopes[0]}: {reason}"]
    names = format_truncated_list([row.gene + scope for row, scope in zip(rows, scopes, strict=True)], 3)
    gene_count = failed.gene.nunique()
    subject = f"{gene_count:,} genes were" if gene_count > 1 else f"{rows[0].gene} was"
    scope = " for one or more traits" if failed.gene.isin(analysed_genes).any() else ""
    return [f"{subject} not analysed{scope}, and summary.csv gives each reason. For {names}: {reason}"]


def summarise_notes(dataset: xr.Dataset) -> list[str]:
    """Return one warning for each kind of note in `dataset`, with the genes that have such a note.

    `dataset` holds a gene study's stored results, whose `notes` has one note per line for each gene and
    trait. The kind of a note is its text before the first colon.
    """
    genes_by_kind: dict[str, dict[str, None]] = defaultdict(dict)
    for gene, notes in zip(dataset.gene.values, dataset.notes.values, strict=True):
        for note in "\n".join(np.atleast_1d(notes)).splitlines():
            genes_by_kind[GeneNote.from_line(note).kind][gene] = None
    return [
        f"{kind}: {format_truncated_list(list(gene_names), 3)} (see summary.csv)."
        for kind, gene_names in genes_by_kind.items()
        if kind
    ]
