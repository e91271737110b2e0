"""A phylogenetic tree stored as flat arrays."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from numpy.typing import NDArray


@dataclass(frozen=True, eq=False)
class Tree:
    """A tree whose nodes are indexed with tips first, every child before its parent, and the root last.

    A branch has the index of its child node. A node may have more than two children.
    """

    tip_names: tuple[str, ...]
    parent_indices: NDArray[np.int64]  # shape (nodes,); -1 at the root
    branch_lengths: NDArray[np.float64]  # shape (branches,); NaN where unknown
    branch_labels: tuple[str, ...]  # one per branch, such as "1" for `#1`, or "" if unlabelled

    @property
    def tip_count(self) -> int:
        """The number of tips."""
        return len(self.tip_names)

    @property
    def branch_count(self) -> int:
        """The number of branches: one for each node except the root."""
        return len(self.parent_indices) - 1

    @property
    def root_index(self) -> int:
        """The index of the root, which is the last node."""
        return len(self.parent_indices) - 1

    @cached_property
    def children(self) -> tuple[tuple[int, ...], ...]:
        """The child indices of each node, in increasing order."""
        children: list[list[int]] = [[] for _ in self.parent_indices]
        for node, parent in enumerate(self.parent_indices[:-1].tolist()):
            children[parent].append(node)
        return tuple(map(tuple, children))

    @property
    def is_rooted(self) -> bool:
        """Whether the root has two children; tree files write an unrooted tree with three basal branches."""
        return len(self.children[-1]) == 2

    def sum_over_descendant_tips(
        self, tip_values: Sequence[float] | NDArray[np.generic]
    ) -> NDArray[np.float64]:
        """Sum `tip_values`, shape (tips,), over the tips at or below each node; return shape (nodes,)."""
        totals = [*map(float, tip_values), *[0.0] * (len(self.parent_indices) - self.tip_count)]
        for node, parent in enumerate(self.parent_indices[:-1].tolist()):
            totals[parent] += totals[node]
        return np.array(totals)

    def compute_layout(self) -> tuple[NDArray[np.float64], NDArray[np.float64]]:
        """Return the coordinates (x, y) of the nodes in a figure of the tree, each of shape (nodes,).

        x is the distance from the root. y is a tip's index, or the midpoint of an inner node's outermost
        children.
        """
        x, y = np.zeros(len(self.parent_indices)), np.arange(len(self.parent_indices), dtype=float)
        for node in range(self.tip_count, len(self.parent_indices)):
            child_y = y[list(self.children[node])]
            y[node] = (child_y.min() + child_y.max()) / 2
        for node in reversed(range(self.branch_count)):
            x[node] = x[self.parent_indices[node]] + self.branch_lengths[node]
        return x, y

    def prune(self, retained_tips: Collection[str]) -> Tree:
        """Return the subtree of the tips named in `retained_tips`, in their current order."""
        retained_names = set(retained_tips)
        names = {tip: name for tip, name in enumerate(self.tip_names) if name in retained_names}
        return build_tree(
            self.parent_indices.tolist(), names, self.branch_lengths.tolist(), self.branch_labels
        )


def build_tree(
    parents: Sequence[int], tip_names: Mapping[int, str], lengths: Sequence[float], labels: Sequence[str]
) -> Tree:
    """Build a `Tree` from nodes that are indexed in any order.

    Parameters
    ----------
    parents
        The parent index of each node, with -1 at the root.
    tip_names
        The name of each tip, keyed by node index. The tips of the result are in this mapping's order.
    lengths, labels
        The length and the label of the branch above each node.

    Returns
    -------
    Tree
        The tree without the nodes that have no named descendant. Branches that meet at a node with one child
        are merged: their lengths are added, and the label nearest to the tips is kept.
    """
    children: list[list[int]] = [[] for _ in parents]
    for node, parent in enumerate(parents):
        if parent >= 0:
            children[parent].append(node)
    preorder, stack = [], [parents.index(-1)]
    while stack:
        preorder.append(stack.pop())
        stack.extend(children[preorder[-1]])

    # Maps each old node to the new node at the lower end of its merged branch.
    new_index_by_node = {node: tip_index for tip_index, node in enumerate(tip_names)}
    new_parents, new_lengths, new_labels = (
        [-1] * len(new_index_by_node),
        [0.0] * len(new_index_by_node),
        [""] * len(new_index_by_node),
    )
    for node in reversed(preorder):
        new_children = [new_index_by_node[child] for child in children[node] if child in new_index_by_node]
        if len(new_children) == 1:
            new_index_by_node[node] = new_children[0]
        elif new_children:
            new_index_by_node[node] = len(new_parents)
            for child in new_children:
                new_parents[child] = new_index_by_node[node]
            new_parents.append(-1)
            new_lengths.append(0.0)
            new_labels.append("")
        if node in new_index_by_node and parents[node] >= 0:
            new_lengths[new_index_by_node[node]] += lengths[node]
            new_labels[new_index_by_node[node]] = new_labels[new_index_by_node[node]] or labels[node]
    return Tree(
        tip_names=tuple(tip_names.values()),
        parent_indices=np.array(new_parents, dtype=np.int64),
        branch_lengths=np.array(new_lengths[:-1], dtype=np.float64),
        branch_labels=tuple(new_labels[:-1]),
    )
