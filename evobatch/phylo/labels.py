"""Operations on user-defined branch labels, such as PAML's #1."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from evobatch.errors import InputError, format_truncated_list
from evobatch.numerics.arrays import BoolArray, IntArray
from evobatch.phylo.tree import Tree

BACKGROUND_LABEL = "0"
# In lower case: the names by which HyPhy and its users label the branches that are not of interest.
BACKGROUND_NAMES = frozenset({"background", "bg", "reference", "ref", "unlabeled", "unclassified"})


def list_label_names(tree: Tree) -> list[str]:
    """Return the distinct labels of `tree`, numeric ones first and ascending, without the background #0."""
    return sorted(
        set(tree.branch_labels) - {"", BACKGROUND_LABEL},
        key=lambda label: (not label.isdecimal(), label.zfill(20)),
    )


def list_foreground_names(tree: Tree) -> list[str]:
    """Return the distinct labels of `tree` that may mark a foreground, unlike #0 or {Background}."""
    return [name for name in list_label_names(tree) if name.lower() not in BACKGROUND_NAMES]


def encode_branch_labels(tree: Tree) -> IntArray:
    """Return the label code of each branch of `tree`, shape (branches,), with 0 for the background.

    The distinct labels are numbered from 1, with numeric ones first and in ascending order.
    """
    code_by_label = {name: code for code, name in enumerate(list_label_names(tree), 1)}
    return np.array([code_by_label.get(label, 0) for label in tree.branch_labels], dtype=np.int64)


def describe_labelled_branches(tree: Tree) -> str:
    """Return a phrase that lists the labelled branches of `tree` for the user.

    It is empty if no branch is labelled.
    """
    first_tip, clade_sizes = (
        list(range(len(tree.parent_indices))),
        tree.sum_over_descendant_tips([1] * tree.tip_count),
    )
    for node in range(tree.tip_count, len(tree.parent_indices)):
        first_tip[node] = first_tip[tree.children[node][0]]

    def describe_branch(node: int) -> str:
        """Return the name of the tip `node`, or identify an internal `node` by one tip of each child."""
        if node < tree.tip_count:
            return tree.tip_names[node]
        tip_pair = " and ".join(tree.tip_names[first_tip[child]] for child in tree.children[node][:2])
        return f"the stem of {tip_pair}" + (
            f" ({clade_sizes[node]:.0f} taxa)" if clade_sizes[node] > 2 else ""
        )

    label_names = list_label_names(tree)
    descriptions_by_label = {
        name: [describe_branch(node) for node, label in enumerate(tree.branch_labels) if label == name]
        for name in label_names
    }
    return "; ".join(
        (f"#{name} on " if len(label_names) > 1 else "") + format_truncated_list(descriptions)
        for name, descriptions in descriptions_by_label.items()
    )


def label_branches(tree: Tree, marked: BoolArray) -> Tree:
    """Return `tree` with the label #1 where the mask `marked`, shape (branches,), is set, and no others."""
    return replace(tree, branch_labels=tuple("1" if is_marked else "" for is_marked in marked))


def remove_background_labels(tree: Tree) -> Tree:
    """Return `tree` without its explicit background labels, #0."""
    return replace(
        tree, branch_labels=tuple("" if label == BACKGROUND_LABEL else label for label in tree.branch_labels)
    )


def select_history_labels(tree: Tree) -> Tree:
    """Return `tree` with the labels that describe a trait's history; {Background} and the like become #0.

    Raises `InputError` if the others have several names, such as {wet} and {dry}, on every branch, so that
    no branch is left for the ancestral state.
    """
    names = list_foreground_names(tree)
    if names and all(label in names for label in tree.branch_labels):
        raise InputError(
            f"the tree's labels ({format_truncated_list(names)}) are taken as the trait's history, but every "
            "branch has one. Remove the label of the ancestral state, or set history=trait."
        )
    background_label = BACKGROUND_LABEL if names else ""
    labels = (label if not label or label in names else background_label for label in tree.branch_labels)
    return replace(tree, branch_labels=tuple(labels))


def select_foreground(tree: Tree, foreground_labels: Sequence[str]) -> Tree:
    """Return `tree` with #1 on the branches that have any of `foreground_labels`, and other labels removed.

    If `foreground_labels` is empty, the tree's only label that is not a name such as Background is selected.
    Raises `InputError` if it then has several, or if it lacks a requested one. Child branches with another
    label get #0, so that they do not inherit #1 when the tree is pruned.
    """
    label_names = list_label_names(tree)
    requested_labels = [label.lstrip("#") for label in foreground_labels]
    if missing_labels := [label for label in requested_labels if label not in label_names]:
        raise InputError(
            f"no branch is labelled {format_truncated_list(missing_labels)}; "
            f"the tree has {format_truncated_list(label_names) or 'no labels'}."
        )
    foreground_names = list_foreground_names(tree)
    if label_names and len(foreground_names) != 1 and not requested_labels:
        raise InputError(
            f"the tree has the branch labels {format_truncated_list(label_names)}. "
            "Choose with foreground=LABEL."
        )
    new_labels = [
        *label_branches(
            tree, np.isin(tree.branch_labels, requested_labels or foreground_names)
        ).branch_labels,
        "",
    ]
    for branch in reversed(range(tree.branch_count)):
        if tree.branch_labels[branch] and not new_labels[branch] and new_labels[tree.parent_indices[branch]]:
            new_labels[branch] = BACKGROUND_LABEL
    return replace(tree, branch_labels=tuple(new_labels[:-1]))
