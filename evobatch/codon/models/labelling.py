"""Assignment of a tree's branches to the classes that a model distinguishes."""

from dataclasses import replace

import numpy as np

from evobatch.codon.models.declaration import CodonModel, ModelOptions
from evobatch.errors import InputError
from evobatch.numerics.arrays import IntArray
from evobatch.phylo.labels import list_label_names
from evobatch.phylo.tree import Tree


def list_unrooted_branches(tree: Tree) -> IntArray:
    """Return an index (branch,) for each branch of `tree` that identifies its branch in the unrooted tree.

    It is the branch's own index, except that both root branches of a rooted tree have the first one's.
    """
    representatives = np.arange(tree.branch_count)
    if tree.is_rooted:
        representatives[tree.children[-1][1]] = tree.children[-1][0]
    return representatives


def assign_branch_classes[Settings: ModelOptions](
    model: CodonModel, options: Settings, tree: Tree, labels: IntArray | None
) -> tuple[Settings, IntArray | None]:
    """Partition the branches of `tree` as `model.branch_partition` requires.

    Parameters
    ----------
    model, options, tree
        The model, its options and the gene's tree.
    labels
        Shape (branch,): the numbers of the tree's labels, or 1 where a trait changed; 0 is the background.
        None if there is no foreground.

    Returns
    -------
    options
        With the names of the classes in `branch_classes`.
    class_indices
        Shape (branch,): indices into those names. None if the branches are not partitioned.
    """
    if model.branch_partition == "per_branch":
        distinct_values, class_indices = np.unique(list_unrooted_branches(tree), return_inverse=True)
        return replace(
            options, branch_classes=tuple(f"branch_{value + 1}" for value in distinct_values)
        ), class_indices
    if model.branch_partition == "tested" and (
        labels is None or labels.all() or not options.tests_foreground
    ):
        return replace(options, branch_classes=("all",)), None
    if model.branch_partition == "none" or labels is None:
        return options, None
    if model.branch_partition == "reference":
        return _assign_reference_classes(options, tree, labels)
    if model.branch_partition in ("foreground", "tested"):
        return options, np.minimum(labels, 1)
    names = ["background", *(f"label_{name}" for name in list_label_names(tree) or ["1"])]
    distinct_values, class_indices = np.unique(labels, return_inverse=True)
    if len(distinct_values) < 2:
        raise InputError(
            f"The model {model.name} compares classes of branches, but all {len(labels)} branches have "
            "the same label, or none."
        )
    return replace(options, branch_classes=tuple(names[value] for value in distinct_values)), class_indices


def _assign_reference_classes[Settings: ModelOptions](
    options: Settings, tree: Tree, labels: IntArray
) -> tuple[Settings, IntArray]:
    """Return `options` with RELAX's `branch_classes`, and each branch's index (branch,) into those.

    The classes are 0 "reference", 1 "test" and, if needed, 2 "unclassified". If `options.reference_labels` is
    set, it and `options.test_labels` select among the labels of `tree`. Otherwise the test branches are those
    with a nonzero code in `labels` (branch,). Raises `InputError` if class 0 or 1 is empty.
    """
    class_indices = np.minimum(labels, 1)
    if options.reference_labels:
        is_test, is_reference = (
            np.isin(tree.branch_labels, names) for names in (options.test_labels, options.reference_labels)
        )
        class_indices = np.select([is_reference, is_test], [0, 1], 2)
    counts = np.bincount(class_indices, minlength=3)
    if not counts[:2].all():
        raise InputError(
            f"The model relax compares the foreground with the background, but the tree has {counts[1]} "
            f"foreground and {counts[0]} background branches."
        )
    names = ("reference", "test", "unclassified")
    return replace(options, branch_classes=names[: 3 if counts[2] else 2]), class_indices
