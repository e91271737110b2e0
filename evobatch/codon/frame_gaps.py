"""Detection of frame-shifting gaps, which result from aligning nucleotides rather than codons."""

import re
from collections.abc import Callable, Sequence

import numpy as np
from numpy.typing import NDArray

from evobatch.errors import InputError, format_truncated_list
from evobatch.phylo.alignment import ANY_NUCLEOTIDE

BaseSetArray = NDArray[np.uint8]
MAX_MASKED_CODONS = 10


def mask_shifted_codons(
    rows: Sequence[str], bases: BaseSetArray, count_stops: Callable[[BaseSetArray], int]
) -> list[str]:
    """Mask, in place, the codons that gaps put out of frame in most sequences.

    A base that is missing from a few sequences leaves the columns in frame. One missing from most does not.

    Parameters
    ----------
    rows
        The aligned nucleotides, one string per sequence, with "-" for a gap.
    bases
        Shape (sequence, column): the same sequences as nucleotide bit masks.
    count_stops
        Returns the number of internal stop codons in such an array.

    Returns
    -------
    list of str
        One note that lists the masked codons; empty if none was masked.

    Raises
    ------
    InputError
        If more than `MAX_MASKED_CODONS` are shifted, or if any is and the width is no multiple of three.
    """
    width = bases.shape[1]
    frameshift_gap_counts = np.zeros(width, dtype=np.int64)
    for row in rows:
        for gap in re.finditer("-+", row) if "-" in row else ():
            if len(gap[0]) % 3 and gap.start() and gap.end() < width:
                frameshift_gap_counts[gap.start() : gap.end()] += 1
    if not frameshift_gap_counts.any():
        return []
    is_insertion = frameshift_gap_counts > (bases != ANY_NUCLEOTIDE).sum(axis=0)
    shifted_columns = np.flatnonzero((np.cumsum(is_insertion) % 3 > 0) & ~is_insertion)
    # Dashes may also denote unsequenced bases. Removing those columns would introduce stop codons.
    if len(shifted_columns) < 3 or count_stops(bases[:, ~is_insertion]) > count_stops(bases):
        return []
    codons = np.unique(shifted_columns // 3)
    runs = np.split(codons + 1, np.flatnonzero(np.diff(codons) > 1) + 1)
    codon_ranges = format_truncated_list(
        [f"{run[0]} to {run[-1]}" if len(run) > 1 else str(run[0]) for run in runs]
    )
    if len(codons) > MAX_MASKED_CODONS or width % 3:
        raise InputError(
            f"has gaps whose length is no multiple of three, which put codons {codon_ranges} "
            "out of frame in most "
            "sequences. Align by codons, for example with MACSE or PAL2NAL."
        )
    bases[:, (3 * codons[:, None] + np.arange(3)).ravel()] = ANY_NUCLEOTIDE
    return [
        "Codons were left out, because gaps whose length is no multiple of three put them out of frame: "
        f"{codon_ranges}."
    ]
