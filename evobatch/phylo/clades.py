"""Extension of branch masks to the clades below them."""

from evobatch.numerics.arrays import BoolArray
from evobatch.phylo.tree import Tree


def mark_descendants(tree: Tree, marked: BoolArray) -> BoolArray:
    """Return a copy of the mask `marked`, shape (..., branches), with all descendants in `tree` also set.

    A branch has the index of its child node, and its descendants are all the branches below it.
    """
    clade_mask = marked.copy()
    for branch in reversed(range(tree.branch_count)):
        if tree.parent_indices[branch] != tree.root_index:
            clade_mask[..., branch] |= clade_mask[..., tree.parent_indices[branch]]
    return clade_mask
