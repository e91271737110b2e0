"""Simulation of histories that resemble one that the user fixed, by moving its changes to other branches."""

import numpy as np

from evobatch.numerics.arrays import BoolArray, IntArray
from evobatch.phylo.clades import mark_descendants
from evobatch.phylo.trait.history import propagate_from_root
from evobatch.phylo.trait.model import DiscreteTraitModel

# A change moves to a branch whose clade size and length differ by about these natural logarithms.
LOG_SIZE_SD, LOG_LENGTH_SD = 0.5, 2.0


class HistoryRelocator:
    """Draws histories with the changes of `change_mask` (branch,), each on a random similar branch.

    A change that is nested in another, such as a loss after a gain, stays nested in it, and other changes
    stay disjoint. `trait_model` has the observed tip states, on a tree with branch lengths.

    Attributes
    ----------
    observed_states
        Shape (node,): the state index at each node under `change_mask`.
    """

    def __init__(self, trait_model: DiscreteTraitModel, change_mask: BoolArray) -> None:
        tree, is_known = trait_model.tree, trait_model.tip_states >= 0
        self._is_below = mark_descendants(tree, np.eye(tree.branch_count, dtype=bool))
        # Segment 0 starts at the root, and segment i + 1 at change i. Enclosing changes come first.
        changes = np.flatnonzero(change_mask)[::-1]
        new_segments = np.full(tree.branch_count, -1)
        new_segments[changes] = 1 + np.arange(len(changes))
        segments = propagate_from_root(tree, new_segments)
        self._parent_segments = segments[tree.parent_indices[changes]]
        # A segment with no known tip takes the most frequent state that its parent does not have.
        self._segment_states = np.full(len(changes) + 1, -1)
        self._segment_states[segments[: tree.tip_count][is_known]] = trait_model.tip_partials[
            is_known
        ].argmax(1)
        states_by_frequency = np.argsort(-trait_model.state_counts, kind="stable")
        for segment in np.flatnonzero(self._segment_states < 0):
            parent_state = self._segment_states[self._parent_segments[segment - 1]] if segment else -1
            self._segment_states[segment] = states_by_frequency[states_by_frequency != parent_state][0]
        self.observed_states = self._segment_states[segments]
        log_sizes = np.log(np.maximum(tree.sum_over_descendant_tips(is_known)[:-1], 0.1))
        log_lengths = np.log(tree.branch_lengths)
        self._log_weights = -0.5 * (
            ((log_sizes - log_sizes[changes, None]) / LOG_SIZE_SD) ** 2
            + ((log_lengths - log_lengths[changes, None]) / LOG_LENGTH_SD) ** 2
        )

    def draw_node_states(self, count: int, rng: np.random.Generator) -> IntArray:
        """Draw `count` histories with `rng`, and return the state index at each node, shape (count, node).

        Nodes are ordered tips first and root last. Each observed change moves to a random branch of similar
        clade size and length; a change for which no branch is left is omitted.
        """
        segments = np.zeros((count, len(self._is_below) + 1), np.int64)
        is_free = np.ones((count, len(self._is_below)), dtype=bool)  # not at or above an earlier change
        for change, log_weights in enumerate(self._log_weights):
            is_allowed = is_free & (segments[:, :-1] == self._parent_segments[change])
            keys = np.where(is_allowed, log_weights + rng.gumbel(size=is_free.shape), -np.inf)
            branches, is_placed = keys.argmax(axis=1), is_allowed.any(axis=1, keepdims=True)
            segments[:, :-1][self._is_below[branches] & is_placed] = change + 1
            is_free &= ~(self._is_below[:, branches].T & is_placed)
        return np.asarray(self._segment_states[segments])
