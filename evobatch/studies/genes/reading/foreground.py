"""Resolves the settings `foreground` and `background` to branch labels."""

from dataclasses import replace
from pathlib import Path

import numpy as np

from evobatch.codon.models.analysis_plan import AnalysisOptions, AnalysisPlan
from evobatch.errors import InputError, format_truncated_list
from evobatch.formats.tables import read_name_list
from evobatch.phylo.labels import label_branches, list_foreground_names, list_label_names
from evobatch.phylo.names import NameIndex, describe_missing_names
from evobatch.phylo.tree import Tree
from evobatch.studies.genes import Settings


def read_foreground_taxa(settings: Settings, tree: Tree) -> list[str]:
    """Return the names of the tips of `tree` that `settings.foreground` lists, in its order.

    The setting is a tuple of names, or a file with one taxon on each line. The list is empty if the tuple is
    empty, names only branch labels, or names no tip. Raises `InputError` if only some of the names are tips,
    or if a file has a name that is not.
    """
    foreground = settings.foreground
    if isinstance(foreground, Path):
        if not (names := read_name_list(foreground)):
            raise InputError(f"foreground={foreground} lists no taxon.")
    else:
        names = list(foreground)
    index = NameIndex(tree.tip_names)
    tips = [index.find(name) for name in names]
    if not isinstance(foreground, Path) and (set(names) <= set(list_label_names(tree)) or not any(tips)):
        return []
    if missing := [name for name, tip in zip(names, tips, strict=True) if not tip]:
        raise InputError(f"`foreground` has unknown taxa: {describe_missing_names(missing, tree.tip_names)}.")
    return list(filter(None, tips))


def label_taxa(tree: Tree, taxa: list[str]) -> Tree:
    """Return `tree` with #1 on the branches that lead only to `taxa`, and with no other label.

    `taxa` are tip names; `InputError` is raised if they are all the tips. In an unrooted tree, a branch leads
    to the tips on either of its sides.
    """
    is_listed = np.isin(tree.tip_names, taxa)
    if is_listed.all():
        raise InputError(f"`foreground` lists all {tree.tip_count} taxa, which leaves no background.")
    other_counts = tree.sum_over_descendant_tips(~is_listed)
    is_reversed = (other_counts[:-1] == other_counts[-1]) & (not tree.is_rooted)
    return label_branches(tree, (other_counts[:-1] == 0) | is_reversed)


def resolve_tested_branches(
    settings: Settings, options: AnalysisOptions, tree: Tree | None
) -> AnalysisOptions:
    """Return `options` with the branches that HyPhy's models test, given the `settings` and the `tree`.

    BUSTED, FEL and MEME test the foreground if one is given as a setting, as a trait or as the tree's only
    label, and otherwise all branches. The copy has that decision in `tests_foreground` and, if
    `settings.background` is set, the labels that RELAX compares in `test_labels` and `reference_labels`.
    `tree` is None if no tree could be read. Raises `InputError` if `background` cannot be used.
    """
    label_names = list_label_names(tree) if tree else []
    has_trait = bool(settings.phenotypes or settings.trait_taxa or settings.example)
    has_one_label = tree is not None and len(list_foreground_names(tree)) == 1
    options = replace(options, tests_foreground=bool(settings.foreground) or has_trait or has_one_label)
    if not settings.background:
        return options
    if settings.history == "labels":
        raise InputError("history=labels cannot be used with `background`, whose labels mark no change.")
    partitions = {model.branch_partition for model in AnalysisPlan(options).models}
    if "reference" not in partitions or "labels" in partitions:
        raise InputError(
            "`background` is a setting of the model relax, which must be among the models, "
            "and it cannot be used with the branch or clade models."
        )
    test_labels, reference_labels = (
        tuple(str(name).lstrip("#") for name in names) if isinstance(names, tuple) else (str(names),)
        for names in (settings.foreground, settings.background)
    )
    if not test_labels or set(test_labels) & set(reference_labels):
        raise InputError(f"background=[{','.join(reference_labels)}] needs a `foreground` of other labels.")
    if tree and (missing := [name for name in test_labels + reference_labels if name not in label_names]):
        raise InputError(
            f"With `background`, both it and `foreground` name labels, but no branch is labelled "
            f"{format_truncated_list(missing)}; "
            f"the tree has {format_truncated_list(label_names) or 'no labels'}."
        )
    return replace(options, test_labels=test_labels, reference_labels=reference_labels)
