"""Rooting and unrooting of trees. The tip order and the unrooted topology are always preserved."""

from collections.abc import Collection, Sequence

import numpy as np

from evobatch.errors import InputError, format_truncated_list
from evobatch.phylo.clades import mark_descendants
from evobatch.phylo.names import NameIndex, describe_missing_names
from evobatch.phylo.tree import Tree, build_tree


def root_on_branch(tree: Tree, branch: int, fraction_below: float = 0.5) -> Tree:
    """Return `tree` rooted on `branch`, with `fraction_below` of its length between root and child node.

    `branch` is the index of that child node.
    """
    parents, lengths, labels = (
        [*tree.parent_indices.tolist(), -1],
        [*tree.branch_lengths.tolist(), 0, 0],
        [*tree.branch_labels, "", ""],
    )
    root = len(parents) - 1
    new_parent, length, label = root, lengths[branch] * (1 - fraction_below), labels[branch]
    node = parents[branch]
    parents[branch], lengths[branch] = root, lengths[branch] * fraction_below
    while node >= 0:  # reverse the path to the old root
        next_edge = parents[node], lengths[node], labels[node]
        parents[node], lengths[node], labels[node] = new_parent, length, label
        new_parent, (node, length, label) = node, next_edge
    return build_tree(parents, dict(enumerate(tree.tip_names)), lengths, labels)


def remove_root(tree: Tree) -> Tree:
    """Return `tree` with the root's two branches merged, which is how files represent an unrooted tree.

    A tree that is already unrooted, or has fewer than three tips, is returned unchanged.
    """
    if not tree.is_rooted or tree.tip_count < 3:
        return tree
    sibling, new_root = tree.children[-1]
    parents, lengths, labels = (
        tree.parent_indices[:-1].tolist(),
        tree.branch_lengths.tolist(),
        list(tree.branch_labels),
    )
    parents[sibling], parents[new_root] = new_root, -1
    lengths[sibling], labels[sibling] = (
        lengths[sibling] + lengths[new_root],
        labels[sibling] or labels[new_root],
    )
    return build_tree(parents, dict(enumerate(tree.tip_names)), lengths, labels)


def root_on_outgroup(tree: Tree, outgroup: Collection[str]) -> Tree:
    """Return `tree` rooted at the middle of the branch that separates the tips `outgroup` from all others.

    `outgroup` holds exact tip names. A tree that is already rooted on that branch is returned unchanged.
    Raises `InputError` if there is no such branch.
    """
    outgroup_names = set(outgroup)
    outgroup_counts = tree.sum_over_descendant_tips([name in outgroup_names for name in tree.tip_names])
    ingroup_counts = tree.sum_over_descendant_tips([name not in outgroup_names for name in tree.tip_names])
    if not outgroup_counts[-1] or not ingroup_counts[-1]:
        raise InputError(
            f"outgroup ({format_truncated_list(sorted(outgroup_names))}) contains {outgroup_counts[-1]:.0f} "
            f"of the tree's {tree.tip_count} tips; it must contain some, but not all."
        )
    separates = ((outgroup_counts == outgroup_counts[-1]) & (ingroup_counts == 0)) | (
        (outgroup_counts == 0) & (ingroup_counts == ingroup_counts[-1])
    )
    if separates.any():
        branch = int(separates.argmax())
        is_root_branch = tree.is_rooted and tree.parent_indices[branch] == tree.root_index
        return tree if is_root_branch else root_on_branch(tree, branch)
    # The smallest side of a split that contains the outgroup identifies the taxa that break its monophyly.
    extra_tip_counts = np.where(
        outgroup_counts == outgroup_counts[-1],
        ingroup_counts,
        np.where(outgroup_counts == 0, ingroup_counts[-1] - ingroup_counts, np.inf),
    )
    node = int(extra_tip_counts.argmin())
    is_descendant = mark_descendants(tree, np.arange(tree.branch_count) == node)
    in_smallest_group = is_descendant if outgroup_counts[node] else ~is_descendant
    extra_tips = [
        name
        for tip, name in enumerate(tree.tip_names)
        if in_smallest_group[tip] and name not in outgroup_names
    ]
    raise InputError(
        f"no branch of the tree separates the outgroup ({format_truncated_list(sorted(outgroup_names))}) "
        "from the other taxa: "
        f"the smallest group that holds it also has {format_truncated_list(extra_tips)}."
    )


def root_at_midpoint(tree: Tree) -> Tree:
    """Return `tree` rooted at the midpoint of the longest path between two tips.

    Raises `InputError` if a branch length is unknown, or if all are zero.
    """
    if np.isnan(tree.branch_lengths).any() or not tree.branch_lengths.any():
        raise InputError("outgroup=midpoint needs a tree with branch lengths. Name an outgroup instead.")
    heights = np.zeros(len(tree.parent_indices))  # distance to the farthest tip below
    deepest_child = np.full(len(tree.parent_indices), -1)  # the child on the path to that tip
    diameter, path_ancestor = -1.0, tree.root_index
    for node, parent in enumerate(tree.parent_indices[:-1]):
        distance = heights[node] + tree.branch_lengths[node]
        if deepest_child[parent] >= 0 and distance + heights[parent] > diameter:
            diameter, path_ancestor = distance + heights[parent], parent
        if deepest_child[parent] < 0 or distance > heights[parent]:
            heights[parent], deepest_child[parent] = distance, node
    node = deepest_child[path_ancestor]
    while heights[node] > diameter / 2:
        node = deepest_child[node]
    fraction_below = (
        (diameter / 2 - heights[node]) / tree.branch_lengths[node] if tree.branch_lengths[node] else 0.5
    )
    return root_on_branch(tree, int(node), min(float(fraction_below), 1.0))


def apply_rooting(tree: Tree, outgroup: Sequence[str], *, needs_root: bool) -> Tree:
    """Return `tree` rooted as the `outgroup` setting specifies.

    `outgroup` contains user-typed tip names or the single word "midpoint". If it is empty, the tree is
    returned unchanged, but an unrooted tree raises `InputError` if `needs_root` is true.
    """
    name_index = NameIndex(tree.tip_names)
    if tuple(outgroup) == ("midpoint",) and not name_index.find("midpoint"):
        return root_at_midpoint(tree)
    if missing := [name for name in outgroup if not name_index.find(name)]:
        raise InputError(
            f"the outgroup is not in the tree: {describe_missing_names(missing, tree.tip_names)}."
        )
    if outgroup:
        return root_on_outgroup(tree, [name_index.find(name) or name for name in outgroup])
    if not tree.is_rooted and needs_root:
        raise InputError(
            "the tree is unrooted (it is marked [&U], or three or more branches meet at its base), and a "
            "trait's history needs a root. Add outgroup=TAXON, 'outgroup=[TAXON,TAXON]' or outgroup=midpoint."
        )
    return tree
