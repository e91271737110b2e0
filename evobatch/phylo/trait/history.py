"""Inference of a trait's history from branch labels or from tip states."""

import numpy as np

from evobatch.errors import InputError
from evobatch.numerics.arrays import BoolArray, Float64Array, IntArray
from evobatch.phylo.clades import mark_descendants
from evobatch.phylo.labels import BACKGROUND_LABEL
from evobatch.phylo.trait.change_maps import ChangeMapDistribution, find_plausible_histories
from evobatch.phylo.trait.model import DiscreteTraitModel
from evobatch.phylo.tree import Tree


def propagate_from_root(tree: Tree, new_values: IntArray) -> IntArray:
    """Return the last value set on the path from the root of `tree` to each node, shape (nodes,).

    `new_values`, shape (branches,), is the value that each branch sets, or -1 for none. The root has 0.
    """
    values = [*new_values.tolist(), 0]
    for branch in reversed(range(tree.branch_count)):
        if values[branch] < 0:
            values[branch] = values[tree.parent_indices[branch]]
    return np.array(values, dtype=np.int64)


def infer_states_from_labels(tree: Tree) -> IntArray:
    """Return a state per node of `tree`, shape (nodes,), from its branch labels.

    A label such as #1 sets the state of its clade, down to the next label. The root and #0 have state 0, and
    the other labels are numbered from 1 in the order of their text.
    """
    labels = [BACKGROUND_LABEL, *sorted(set(tree.branch_labels) - {"", BACKGROUND_LABEL})]
    return propagate_from_root(
        tree, np.array([labels.index(label) if label else -1 for label in tree.branch_labels])
    )


def find_state_changes(tree: Tree, states: IntArray) -> BoolArray:
    """Return a mask of the branches of `tree` whose ends differ in `states`, shape (nodes,).

    `states` holds each node's state code, with the root last. The mask has shape (branches,), where a branch
    has the index of its child node. Any further axes of `states` are kept.
    """
    return states[:-1] != states[tree.parent_indices[:-1]]


def infer_best_change_map(tree: Tree, tip_states: IntArray, lengths: Float64Array) -> BoolArray:
    """Return the most probable mask of the branches of `tree` on which a trait changed, shape (branches,).

    `tip_states`, shape (tips,), holds state codes, with -1 for unknown. `lengths`, shape (branches,),
    replaces the tree's branch lengths.
    """
    return find_plausible_histories(
        DiscreteTraitModel(tree, tip_states), lengths, max_histories=32
    ).change_maps[0]


def infer_changes_from_labels(trait_model: DiscreteTraitModel, labels: IntArray) -> BoolArray:
    """Return the mask, shape (branches,), of where a trait changed, according to the branch `labels`.

    Users label either the branches that changed or all branches that have a state. The first of these
    interpretations that is compatible with the tip states of `trait_model` is returned. If neither is, raises
    `InputError`. The code of an unlabelled branch is 0. `labels`, shape (branches,), holds integer codes.
    """
    tree, unit_lengths = trait_model.tree, np.ones(len(labels))
    candidate_maps = np.array([labels > 0, find_state_changes(tree, np.append(labels, 0))])
    is_possible = np.isfinite(
        ChangeMapDistribution(trait_model, 0.1, unit_lengths).compute_log_probabilities(candidate_maps)
    )
    if not is_possible.any():
        raise InputError(
            "the tree's branch labels are taken as the trait's history, but changes on those branches cannot "
            "give its states. Label the branches on which the trait changed, or set history=trait."
        )
    return np.asarray(candidate_maps[is_possible.argmax()])


def draw_random_origins(tree: Tree, count: int, rng: np.random.Generator) -> BoolArray:
    """Draw `count` branches of `tree` with `rng`, and return them as a mask of shape (branches,).

    They are the stems of disjoint clades, no two of them sisters, that together have at most half the tips.
    Raises `InputError` if fewer than `count` can be placed.
    """
    clade_sizes = tree.sum_over_descendant_tips(np.ones(tree.tip_count))[:-1]
    marked = np.zeros(tree.branch_count, dtype=bool)
    for branch in rng.permutation(np.flatnonzero(clade_sizes <= max(1, tree.tip_count // (2 * count)))):
        marked[branch] = True
        tip_states = mark_descendants(tree, marked)[: tree.tip_count].astype(np.int64)
        marked[branch] = (
            not tip_states.all() and DiscreteTraitModel(tree, tip_states).parsimony_score == marked.sum()
        )
        if marked.sum() == count:
            return marked
    raise InputError(
        f"origins={count} is too many for this tree of {tree.tip_count} tips: "
        f"only {marked.sum()} independent origins could be placed."
    )


def mark_foreground_states(
    tree: Tree, trait: IntArray, changes: BoolArray, background_code: int
) -> BoolArray:
    """Return a mask (branch,) of the branches of `tree` that end in a state other than `background_code`.

    `trait` (tip,) holds state codes, with -1 for unknown, and `changes` (branch,) marks the branches on which
    it changed. The changes divide the tree into regions, each of which has the state of most of its tips. If
    a region has no tip with a known state, it is taken to differ from the region above it. A tip keeps its
    own state, even if `changes` was inferred without it.
    """
    regions = np.full(tree.branch_count + 1, tree.root_index)
    for branch in reversed(range(tree.branch_count)):
        regions[branch] = branch if changes[branch] else regions[tree.parent_indices[branch]]
    known_tips = np.flatnonzero(trait >= 0)
    tip_counts = np.zeros((len(regions), trait.max() + 1), dtype=np.int64)
    np.add.at(tip_counts, (regions[known_tips], trait[known_tips]), 1)
    states = np.where(tip_counts.any(axis=1), tip_counts.argmax(axis=1), -1)[regions]
    states[known_tips] = trait[known_tips]
    is_foreground = (states >= 0) & (states != background_code)
    for branch in np.flatnonzero(states[:-1] < 0)[::-1]:
        is_foreground[branch] = is_foreground[tree.parent_indices[branch]] ^ changes[branch]
    return is_foreground[:-1]
