"""The data behind a site's result: its codons, and the sequences and branches on which it changes."""

import numpy as np
from numpy.typing import NDArray

from evobatch.codon.engine.parsimony import list_codon_changes, mark_replacements, run_fitch_parsimony
from evobatch.codon.engine.patterns import SitePatterns
from evobatch.codon.records import SiteSupport
from evobatch.numerics.arrays import BoolArray, IntArray


def mark_variable_columns(base_sets: NDArray[np.uint8]) -> BoolArray:
    """Return a mask (column,) of the columns of `base_sets` (tip, column, 3) that no single codon fits.

    Each entry of `base_sets` is the bit mask of the bases possible at one codon position, so gaps and
    compatible ambiguities do not make a column variable.
    """
    return np.asarray(~np.bitwise_and.reduce(base_sets, axis=0).all(axis=-1))


def count_site_support(patterns: SitePatterns, foreground_labels: IntArray | None) -> SiteSupport:
    """Return the codons of each site of `patterns`, and the sequences and branches that differ there.

    Gaps and ambiguous codons are not counted. `foreground_labels` (branch,) is nonzero on the foreground, or
    None if there is none.
    """
    code, pattern_count = patterns.genetic_code, len(patterns.counts)
    is_definite = patterns.allowed_codons.sum(axis=1) == 1
    codon_counts = np.zeros((pattern_count, len(code.codons)), dtype=np.int64)
    np.add.at(
        codon_counts,
        (np.arange(pattern_count), patterns.allowed_codons.argmax(axis=1)[patterns.tip_codes]),
        is_definite[patterns.tip_codes],
    )
    summaries = [
        " ".join(
            f"{code.codons[codon]}:{counts[codon]}"
            for codon in np.argsort(-counts, kind="stable")[: np.count_nonzero(counts)]
        )
        for counts in codon_counts
    ]
    sequence_counts = codon_counts.sum(axis=1) - (codon_counts @ code.is_synonymous).max(axis=1)
    branches, pattern_indices, parent_codons, child_codons = list_codon_changes(
        patterns, run_fitch_parsimony(patterns)[0]
    )
    is_replacement = mark_replacements(code, parent_codons, child_codons)
    site_patterns = patterns.site_pattern_indices

    def count_changes(change_mask: BoolArray) -> IntArray:
        """Return the number (site,) of changes at each site that `change_mask` (change,) selects.

        The mask is over all codon changes that parsimony infers, one per branch and site pattern.
        """
        return np.bincount(pattern_indices[change_mask], minlength=pattern_count)[site_patterns]

    return SiteSupport(
        [summaries[pattern] for pattern in site_patterns.tolist()],
        sequence_counts[site_patterns],
        count_changes(is_replacement),
        None
        if foreground_labels is None
        else count_changes(is_replacement & (foreground_labels[branches] > 0)),
    )
