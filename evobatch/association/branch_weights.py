"""Branch weights: posterior probabilities of a trait's history, given its tip states alone."""

import numpy as np

from evobatch.association.kernels import LANE_COUNT
from evobatch.numerics.arrays import Float32Array, Float64Array, IntArray
from evobatch.numerics.jit import jit_alloc
from evobatch.phylo.trait.model import (
    DiscreteTraitModel,
    compute_redraw_probabilities,
    run_inside_pass,
    run_outside_pass,
)

# Rows of the weights: the probability that the trait changed on a branch, and that the branch ends in a
# derived state, which is any state but the most frequent.
# With more than two states, one row follows for each of the `MAX_STATE_COUNT` most frequent states that
# occur at more than one tip.
CHANGED_ROW, DERIVED_ROW, FIRST_STATE_ROW = range(3)
MAX_STATE_COUNT = 6


class BranchWeightCalculator:
    """Converts tip states to branch weights under one fitted trait model.

    Parameters
    ----------
    trait_model
        The model of the observed trait, which supplies the tree and the state frequencies.
    rate
        The rate of the trait's process, per unit of branch length.
    branch_lengths
        Shape (branch,): the lengths along which the trait evolves.
    """

    def __init__(self, trait_model: DiscreteTraitModel, rate: float, branch_lengths: Float64Array) -> None:
        self._trait_model = trait_model
        self._redraw_probabilities = compute_redraw_probabilities(
            trait_model.frequencies, rate, branch_lengths
        )
        frequent_states = np.argsort(-trait_model.state_counts, kind="stable")[:MAX_STATE_COUNT]
        self.weighted_states = frequent_states[
            (trait_model.state_counts[frequent_states] > 1) & (len(frequent_states) > 2)
        ]

    def __call__(self, traits: IntArray) -> Float32Array:
        """Compute the branch weights of a batch of traits.

        Parameters
        ----------
        traits
            Shape (trait, tip), with at most `LANE_COUNT` traits. States are numbered from 0; -1 is unknown.

        Returns
        -------
        Float32Array
            Shape (weight row, branch, `LANE_COUNT`), with one trait per lane and zeros in unused lanes.
            The rows are the posterior probabilities of a change on the branch, of a derived state at its
            end and, with more than two states, of each frequent state there.
        """
        model = self._trait_model
        weights = np.zeros(
            (FIRST_STATE_ROW + len(self.weighted_states), len(self._redraw_probabilities), LANE_COUNT),
            np.float32,
        )
        _fill_branch_weights(
            model.tree.parent_indices,
            model.frequencies,
            self._redraw_probabilities,
            self.weighted_states,
            traits,
            weights,
        )
        return weights


@jit_alloc
def _fill_branch_weights(
    parent_indices: IntArray,
    frequencies: Float64Array,
    redraw_probabilities: Float64Array,
    weighted_states: IntArray,
    traits: IntArray,
    weights: Float32Array,
) -> None:
    """Write into each lane of `weights` the posteriors of one row of `traits`, by the inside-outside passes.

    `traits` (trait, tip) holds states from 0, with -1 for unknown; trait i fills lane i. `parent_indices`
    (node,) has each node's parent: tips first, children before parents, and the root last, with -1. A branch
    has the index of its child node. `frequencies` (state,) is the stationary distribution, and
    `redraw_probabilities` (branch,) the probability that the state is redrawn from it on each branch. The
    rows of the output `weights` (weight row, branch, lane) are P(change on the branch), P(it ends in any
    state but the most frequent), and P(it ends in that state) for each state index in `weighted_states`.
    """
    state_count, root = len(frequencies), len(parent_indices) - 1
    tip_partials, outside = (
        np.empty((traits.shape[1], state_count)),
        np.empty((len(redraw_probabilities), state_count)),
    )
    inside, posterior = (
        np.empty((len(parent_indices), state_count)),
        np.empty((len(parent_indices), state_count)),
    )
    for lane in range(len(traits)):
        for tip in range(len(tip_partials)):
            for state in range(state_count):
                tip_partials[tip, state] = traits[lane, tip] == state or traits[lane, tip] < 0
        run_inside_pass(parent_indices, frequencies, tip_partials, redraw_probabilities, inside)
        run_outside_pass(parent_indices, frequencies, redraw_probabilities, inside, outside, posterior)
        # The root's posterior breaks ties in frequency, so the result is independent of the states' order.
        background = 0
        for state in range(1, state_count):
            if (frequencies[state], posterior[root, state]) > (
                frequencies[background],
                posterior[root, background],
            ):
                background = state
        for branch in range(len(redraw_probabilities)):
            change_sum = 0.0
            for state in range(state_count):
                change_sum += outside[branch, state] * (1 - frequencies[state] * inside[branch, state])
            weights[CHANGED_ROW, branch, lane] = redraw_probabilities[branch] * change_sum
            weights[DERIVED_ROW, branch, lane] = 1 - posterior[branch, background]
            for index in range(len(weighted_states)):
                weights[FIRST_STATE_ROW + index, branch, lane] = posterior[branch, weighted_states[index]]
