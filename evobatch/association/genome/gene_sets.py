"""Tests of gene sets against the genes' own simulated traits, which keep the correlation between genes."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np
from scipy.sparse import csr_array

from evobatch.association.genome.calibration import Calibration, Parts, calibrate_rows, remove_trait_shifts
from evobatch.association.null_distribution import TIE_TOLERANCE
from evobatch.numerics.arrays import IntArray
from evobatch.phylo.names import NameIndex

MIN_SET_SIZE = 3
# No gene adds more than this many standard deviations to its sets.
MAX_MEMBER_SCORE = 3.0
MAX_LEADING_GENES, MAX_LEADING_P_VALUE = 8, 0.1


class GeneSets(NamedTuple):
    """The sets that have at least `MIN_SET_SIZE` of a scan's genes."""

    names: list[str]
    membership: csr_array  # (set, gene): 1 for a member


def match_gene_sets(members_by_set: Mapping[str, Sequence[str]], gene_names: Sequence[str]) -> GeneSets:
    """Return the gene sets that have at least `MIN_SET_SIZE` members among `gene_names`.

    `members_by_set` maps each set's name to its genes' names. Case is ignored unless it distinguishes two
    genes. The result has the sets' names, and a sparse 0/1 matrix (set, gene) with columns in the order of
    `gene_names`.
    """
    name_index, index_by_name = NameIndex(gene_names), {name: index for index, name in enumerate(gene_names)}
    index_by_member = {
        member: index_by_name[name]
        for member in set[str]().union(*members_by_set.values())
        if (name := name_index.find(member))
    }
    rows = {
        name: sorted(indices)
        for name, members in members_by_set.items()
        if len(indices := {index_by_member[member] for member in index_by_member.keys() & members})
        >= MIN_SET_SIZE
    }
    columns = np.array([index for row in rows.values() for index in row], dtype=np.int64)
    offsets = np.cumsum([0, *map(len, rows.values())])
    return GeneSets(
        list(rows),
        csr_array((np.ones(len(columns), np.float32), columns, offsets), (len(rows), len(gene_names))),
    )


def calibrate_gene_sets(membership: csr_array, gene_parts: Parts, *, is_continuous: bool) -> Calibration:
    """Test each gene set by the sums of its members' standardised scores.

    `membership` (set, gene) is 1 for a member. `gene_parts` maps each kind of evidence to scores
    (gene, 1 + simulation), with the observed trait in column 0. If `is_continuous`, both directions of effect
    count equally; otherwise a faster rate and more stops or frameshifts are favoured. Returns the sets'
    scores, p-values and q-values, each (set,).
    """
    parts = {}
    for name, values in gene_parts.items():
        sums = membership @ values.clip(-MAX_MEMBER_SCORE, MAX_MEMBER_SCORE)
        parts[name] = (sums - sums.mean(axis=1, keepdims=True)) / (
            sums.std(axis=1, keepdims=True) + TIE_TOLERANCE
        )
    return calibrate_rows(remove_trait_shifts(parts), is_continuous=is_continuous)


def list_leading_genes(membership: csr_array, genes: Calibration) -> list[IntArray]:
    """Return, for each gene set in order, the gene indices of its best members by descending score.

    `membership` (set, gene) is 1 for a member, and `genes` has the scores and p-values (gene,). A set gets up
    to `MAX_LEADING_GENES` members whose relative p-value is at most `MAX_LEADING_P_VALUE`.
    """
    order = np.argsort(-genes.scores, kind="stable")
    order = order[genes.relative_p_values[order] <= MAX_LEADING_P_VALUE]
    ranked = membership[:, order].sorted_indices()
    return [order[ranks[:MAX_LEADING_GENES]] for ranks in np.split(ranked.indices, ranked.indptr[1:-1])]
