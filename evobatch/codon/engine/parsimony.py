"""Ancestral codons by Fitch parsimony, one codon position at a time."""

import numpy as np
from numpy.typing import NDArray

from evobatch.codon.engine.patterns import SitePatterns
from evobatch.codon.genetic_code import GeneticCode
from evobatch.numerics.arrays import BoolArray, Float64Array, IntArray
from evobatch.phylo.alignment import ANY_NUCLEOTIDE

BASE_INDEX_BY_BITMASK = np.array([max(bits.bit_length() - 1, 0) for bits in range(16)])


def run_fitch_parsimony(patterns: SitePatterns) -> tuple[NDArray[np.uint8], Float64Array]:
    """Return Fitch's reconstruction of `patterns`, and the number of sites with data below each branch.

    The reconstruction has shape (node_count, 3, pattern_count), and holds each base as a mask with one bit.
    The site counts have shape (branch_count,), and are at least a tenth of all sites.
    """
    tree = patterns.tree
    base_sets = np.full((tree.root_index + 1, 3, len(patterns.counts)), ANY_NUCLEOTIDE, dtype=np.uint8)
    base_sets[: tree.tip_count] = patterns.base_sets.T.take(patterns.tip_codes, axis=1).transpose(1, 0, 2)
    parents = tree.parent_indices[:-1].tolist()
    for node, parent in enumerate(parents):
        intersection = base_sets[parent] & base_sets[node]
        base_sets[parent] = intersection | (base_sets[parent] | base_sets[node]) * (intersection == 0)
    observed_site_counts = (base_sets[:-1, 1] != ANY_NUCLEOTIDE) @ patterns.counts
    if tree.is_rooted:
        # Both root branches are one branch, so that a codon's changes must not be divided between them.
        base_sets[-1] &= base_sets[tree.children[-1][1]]
    base_sets[-1] &= -base_sets[-1]
    for node in reversed(range(tree.branch_count)):
        intersection = base_sets[parents[node]] & base_sets[node]
        base_sets[node] = intersection | (base_sets[node] & -base_sets[node]) * (intersection == 0)
    return base_sets, np.maximum(observed_site_counts, 0.1 * patterns.site_count)


def mark_replacements(code: GeneticCode, parent_codons: IntArray, child_codons: IntArray) -> BoolArray:
    """Return a mask (change_count,) of the codon changes that are not synonymous under the genetic `code`.

    `parent_codons` and `child_codons` (change_count,) are the indices among the sense codons before and after
    each change, or -1 for a stop codon. A change from or to a stop codon is marked.
    """
    return np.asarray(
        ~code.is_synonymous[parent_codons, child_codons] | (parent_codons < 0) | (child_codons < 0)
    )


def list_codon_changes(
    patterns: SitePatterns, bases: NDArray[np.uint8]
) -> tuple[IntArray, IntArray, IntArray, IntArray]:
    """Return the branch, pattern, parent codon and child codon of each change, as (change_count,) arrays.

    `bases` (node_count, 3, pattern_count) holds the reconstructed base, as a mask with one bit, at each node,
    codon position and site pattern of `patterns`. A branch has the index of its child node. A codon is an
    index among the sense codons, or -1 where the three bases form a stop codon.
    """
    tree, genetic_code = patterns.tree, patterns.genetic_code
    branches, pattern_indices = np.nonzero((bases[:-1] != bases[tree.parent_indices[:-1]]).any(axis=1))
    codon_indices = np.full(64, -1)
    codon_indices[genetic_code.base_indices @ (16, 4, 1)] = np.arange(len(genetic_code.codons))
    parent_codons, child_codons = (
        codon_indices[BASE_INDEX_BY_BITMASK[bases[nodes, :, pattern_indices]] @ (16, 4, 1)]
        for nodes in (tree.parent_indices[branches], branches)
    )
    return branches, pattern_indices, parent_codons, child_codons
