"""The reconciliation of a gene's own tree with the species tree, by last common ancestors.

A change on a branch of the gene tree is assigned to the branch above the last common ancestor of the species
below it. One change that two distant species share through discordance thus stays one change.
"""

from typing import NamedTuple

import numpy as np

from evobatch.numerics.arrays import Float64Array, IntArray
from evobatch.phylo.rooting import root_on_branch
from evobatch.phylo.tree import Tree


class BranchAssignment(NamedTuple):
    """A sparse matrix that divides each branch of a gene tree among branches of the species tree."""

    offsets: IntArray  # (gene branch + 1,): delimits each gene branch's entries
    species_branches: IntArray  # (entry,)
    fractions: Float64Array  # (entry,): they sum to 1, or to 0 for a branch above the species' ancestor
    copy_counts: Float64Array  # (species branch,): the gene's lineages along it; 0 if it gets no entry


def root_gene_tree(gene_tree: Tree, species_tree: Tree, sequence_tips: IntArray) -> Tree:
    """Return `gene_tree` rooted on the branch that best matches the deepest split of its species.

    `sequence_tips` (gene tip,) is the index in `species_tree` of each tip's species. The root in a gene
    tree's file is usually arbitrary, so it is not used. A tie goes to the longest branch.
    """
    species_counts = species_tree.sum_over_descendant_tips(
        np.isin(range(species_tree.tip_count), sequence_tips)
    )
    # Children precede parents, so this is the last child of the species' common ancestor that has any.
    side = np.flatnonzero((species_counts > 0) & (species_counts < species_counts[-1]))[-1]
    is_on_side = np.arange(len(species_counts)) == side
    for branch in reversed(range(species_tree.branch_count)):
        is_on_side[branch] |= is_on_side[species_tree.parent_indices[branch]]
    side_counts = gene_tree.sum_over_descendant_tips(is_on_side[sequence_tips])
    other_counts = gene_tree.sum_over_descendant_tips(~is_on_side[sequence_tips])
    agreement = abs(side_counts / side_counts[-1] - other_counts / other_counts[-1])[:-1].round(9)
    return root_on_branch(
        gene_tree, int(np.lexsort((np.nan_to_num(gene_tree.branch_lengths), agreement))[-1])
    )


def assign_gene_branches(gene_tree: Tree, species_tree: Tree, sequence_tips: IntArray) -> BranchAssignment:
    """Assign each branch of the rooted `gene_tree` to branches of `species_tree`.

    `sequence_tips` (gene tip,) is the index of each tip's species. Where absent species join several branches
    into one, a gene's branch is divided among them in proportion to their lengths, which must be positive.
    Returns a sparse matrix of the fraction of each gene branch that lies on each species branch, with the
    number of gene lineages along each species branch.
    """
    parents = species_tree.parent_indices.tolist()
    ancestors = [*sequence_tips.tolist(), *[-1] * (len(gene_tree.parent_indices) - gene_tree.tip_count)]
    for node, parent in enumerate(gene_tree.parent_indices[:-1].tolist()):
        ancestor, other = ancestors[node], ancestors[parent]
        while other not in (-1, ancestor):
            ancestor, other = max(ancestor, other), parents[min(ancestor, other)]
        ancestors[parent] = ancestor

    copies_by_tip = np.bincount(sequence_tips, minlength=species_tree.tip_count)
    species_counts = species_tree.sum_over_descendant_tips(copies_by_tip > 0)
    paths = []
    for node in ancestors[:-1]:
        path = [node] if species_counts[node] < species_counts[-1] else []
        while path and species_counts[parents[path[-1]]] == species_counts[node]:
            path.append(parents[path[-1]])
        paths.append(path)
    path_sizes = list(map(len, paths))
    species_branches = np.array([branch for path in paths for branch in path], dtype=np.int64)
    lengths, gene_branches = (
        species_tree.branch_lengths[species_branches],
        np.arange(len(paths)).repeat(path_sizes),
    )
    mean_copies = species_tree.sum_over_descendant_tips(copies_by_tip) / np.maximum(species_counts, 1)
    return BranchAssignment(
        np.cumsum([0, *path_sizes]),
        species_branches,
        lengths / np.bincount(gene_branches, lengths)[gene_branches],
        mean_copies[:-1] * np.isin(range(species_tree.branch_count), species_branches),
    )
