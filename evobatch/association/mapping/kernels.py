"""Kernels that give the posterior probability of each change of state on each branch of a tree.

A site's rate is its parsimony score over the length of the tree that has data there. Branch lengths and
rates are rounded to a logarithmic grid, so that one table of transition matrices serves every gene.
Trees are given by `parent_indices` (node,), with tips first, children before parents, and the root last.
"""

import numpy as np
from numpy.typing import NDArray

from evobatch.numerics.arrays import BoolArray, Float32Array, Float64Array, IntArray
from evobatch.numerics.jit import REORDER_SUMS, jit_alloc, jit_inline
from evobatch.numerics.simd import (
    SIMD_WIDTH,
    load_vector,
    make_zero_vector,
    multiply_add,
    store_vector,
    sum_vector,
)

MISSING_STATE = MAX_STATE_COUNT = 20
# The grid of branch lengths runs from 2^-16 to 4 substitutions per site.
MIN_LOG2_LENGTH, STEPS_PER_DOUBLING, STEP_COUNT = -16, 8, 145
# The minimum posterior probability for a change to enter a map.
MIN_MAPPED_PROBABILITY = 0.05


@jit_alloc.add_fastmath(REORDER_SUMS)
def compute_observable_mask(parent_indices: IntArray, has_data: BoolArray) -> BoolArray:
    """Return a mask (branch, site) of the branches that have a tip with data on each side.

    `parent_indices` (node,) has each node's parent: tips first, children before parents, and the root last,
    with -1. A branch has the index of its child node. `has_data` (tip, site) is true where the tip has a
    residue.
    """
    root, site_count = len(parent_indices) - 1, has_data.shape[1]
    counts = np.zeros((root + 1, site_count), np.int16)
    is_observable = np.empty((root, site_count), np.bool_)
    for node in range(root):
        node_counts, parent_counts = counts[node], counts[parent_indices[node]]
        for site in range(site_count if node < len(has_data) else 0):
            node_counts[site] = has_data[node, site]
        for site in range(site_count):
            parent_counts[site] += node_counts[site]
    for node in range(root):
        for site in range(site_count):
            is_observable[node, site] = (counts[node, site] > 0) & (counts[node, site] < counts[root, site])
    return is_observable


@jit_inline
def _compute_parsimony_score(
    parent_indices: IntArray, child_counts: IntArray, states: NDArray[np.uint8], workspace: IntArray
) -> int:
    """Return the fewest changes that explain the tips' `states` (tip,), by Fitch's and Hartigan's rules.

    `states` has indices below 20, or `MISSING_STATE`. `parent_indices` (node,) has each node's parent: tips
    first, children before parents, and the root last, with -1. `child_counts` (node,) is each node's number
    of children. `workspace` (node, 21) is overwritten: a row has a polytomy's votes for each state, and last
    the node's set of states as a bit mask.
    """
    for node in range(len(parent_indices)):
        is_known = node < len(states) and states[node] < MISSING_STATE
        workspace[node, MAX_STATE_COUNT] = 1 << np.int64(states[node]) if is_known else -1
        for state in range(MAX_STATE_COUNT if child_counts[node] > 2 else 0):
            workspace[node, state] = 0
    score = 0
    for node in range(len(parent_indices)):
        state_set, parent, max_votes = workspace[node, MAX_STATE_COUNT], parent_indices[node], 0
        if child_counts[node] > 2:
            for state in range(MAX_STATE_COUNT):
                if workspace[node, state] >= max_votes:
                    state_set = (
                        state_set if state and workspace[node, state] == max_votes else 0
                    ) | 1 << state
                    max_votes = workspace[node, state]
            score += child_counts[node] - max_votes
        if parent >= 0 and child_counts[parent] > 2:
            for state in range(MAX_STATE_COUNT):
                workspace[parent, state] += state_set >> state & 1
        elif parent >= 0:
            shared_set = workspace[parent, MAX_STATE_COUNT] & state_set
            score += shared_set == 0
            workspace[parent, MAX_STATE_COUNT] = shared_set or workspace[parent, MAX_STATE_COUNT] | state_set
    return score


@jit_inline
def _multiply_vector(
    vectors: Float64Array, source: int, matrices: Float64Array, step: int, products: Float64Array, target: int
) -> None:
    """Set the row `target` of `products` to the row `source` of `vectors` times `matrices[step]`.

    `vectors` and `products` have shape (row, 20), and `matrices` (grid step, 20, 20).
    """
    first = second = third = fourth = fifth = make_zero_vector()
    for row in range(MAX_STATE_COUNT):
        weight = vectors[source, row]
        first = multiply_add(load_vector(matrices, (step, row, 0)), weight, first)
        second = multiply_add(load_vector(matrices, (step, row, 4)), weight, second)
        third = multiply_add(load_vector(matrices, (step, row, 8)), weight, third)
        fourth = multiply_add(load_vector(matrices, (step, row, 12)), weight, fourth)
        fifth = multiply_add(load_vector(matrices, (step, row, 16)), weight, fifth)
    store_vector(products, (target, 0), first)
    store_vector(products, (target, 4), second)
    store_vector(products, (target, 8), third)
    store_vector(products, (target, 12), fourth)
    store_vector(products, (target, 16), fifth)


@jit_inline
def _multiply_partials(partials: Float64Array, node: int, factors: Float64Array, row: int) -> float:
    """Multiply the row `node` of `partials` by that `row` of `factors` in place, and return its new sum.

    `partials` (node, 20) has partial likelihoods by state, and `factors` has shape (row, 20).
    """
    total = make_zero_vector()
    for state in range(0, MAX_STATE_COUNT, SIMD_WIDTH):
        product = load_vector(partials, (node, state)) * load_vector(factors, (row, state))
        store_vector(partials, (node, state), product)
        total = total + product
    return float(sum_vector(total))


@jit_inline
def _normalise_partials(partials: Float64Array, node: int) -> None:
    """Scale the row `node` of `partials` (node, state) to a sum of 1."""
    total = 0.0
    for state in range(MAX_STATE_COUNT):
        total += partials[node, state]
    for state in range(0, MAX_STATE_COUNT, SIMD_WIDTH):
        store_vector(partials, (node, state), load_vector(partials, (node, state)) * (1 / total))


@jit_inline
def _find_ancestral_state(posteriors: Float64Array, parent: int, derived_state: int) -> int:
    """Return the most probable state but `derived_state` in row `parent` of `posteriors` (node, state)."""
    best_state, best_probability = 0, -1.0
    for state in range(MAX_STATE_COUNT):
        if state != derived_state and posteriors[parent, state] > best_probability:
            best_state, best_probability = state, posteriors[parent, state]
    return best_state


@jit_alloc.add_fastmath(REORDER_SUMS)
def map_changes(
    parent_indices: IntArray,
    branch_lengths: Float64Array,
    tip_states: NDArray[np.uint8],
    is_observable: BoolArray,
    scaled_transitions: Float64Array,
    diagonals: Float64Array,
    frequencies: Float64Array,
    changes: Float32Array,
) -> tuple[int, int]:
    """Run one inside and one outside pass for each variable site, and list its probable changes.

    `parent_indices` (node,) has each node's parent: tips first, children before parents, and the root last,
    with -1. A branch has the index of its child node. The model's grid steps are log-spaced branch lengths.

    Parameters
    ----------
    parent_indices, branch_lengths
        The tree. The lengths (branch,) must be positive; their unit does not matter.
    tip_states
        Shape (site, tip): state indices, or `MISSING_STATE`.
    is_observable
        Shape (site, branch): whether the branch has data on both sides.
    scaled_transitions, diagonals, frequencies
        The model: P(x → y) / π(y) with shape (grid step, state, state), its diagonals (grid step, state), and
        π with shape (state,).
    changes
        Output of shape (capacity, 5). Each row is a site, a branch, the ancestral and the derived state, and
        the probability that the branch ends in the derived state and does not start in it.

    Returns
    -------
    site_count, change_count
        How many sites were mapped, which is fewer than all if `changes` ran out of rows, and the rows used.
    """
    root, tip_count, change_count = len(parent_indices) - 1, tip_states.shape[1], 0
    # `partials` holds π × P(tips below | state), and then each node's posterior.
    partials, messages = np.empty((root + 1, MAX_STATE_COUNT)), np.empty((root, MAX_STATE_COUNT))
    outside, propagated = np.empty((1, MAX_STATE_COUNT)), np.empty((1, MAX_STATE_COUNT))
    workspace, child_counts = (
        np.empty((root + 1, MAX_STATE_COUNT + 1), np.int64),
        np.zeros(root + 1, np.int64),
    )
    branch_steps, steps = np.empty(root), np.empty(root, np.int64)
    for branch in range(root):
        child_counts[parent_indices[branch]] += 1
        branch_steps[branch] = STEPS_PER_DOUBLING * (np.log2(branch_lengths[branch]) - MIN_LOG2_LENGTH)
    for site in range(len(tip_states)):
        states = tip_states[site]
        present_states = 0
        for tip in range(tip_count):
            present_states |= (1 << int(np.int64(states[tip]))) % (1 << MISSING_STATE)
        if present_states & (present_states - 1) == 0:
            continue
        parsimony_score = _compute_parsimony_score(parent_indices, child_counts, states, workspace)
        if change_count + root * MAX_STATE_COUNT >= len(changes):
            return site, change_count
        tree_length = 0.0
        for branch in range(root):
            tree_length += branch_lengths[branch] * is_observable[site, branch]
        site_step = STEPS_PER_DOUBLING * np.log2(parsimony_score / tree_length) + 0.5
        for node in range(root):
            steps[node] = int(min(max(branch_steps[node] + site_step, 0.0), STEP_COUNT - 1.0))
        for node in range(tip_count, root + 1):
            for state in range(0, MAX_STATE_COUNT, SIMD_WIDTH):
                store_vector(partials, (node, state), load_vector(frequencies, state))
        for node in range(root):
            if not is_observable[site, node]:
                continue
            parent = parent_indices[node]
            if node < tip_count:
                total = _multiply_partials(partials, parent, scaled_transitions[steps[node]], states[node])
            else:
                _multiply_vector(partials, node, scaled_transitions, steps[node], messages, node)
                total = _multiply_partials(partials, parent, messages, node)
            if not 1e-50 < total < 1e50:
                _normalise_partials(partials, parent)

        # The last common ancestor of the tips with data acts as the root, and its branch is not observable.
        _normalise_partials(partials, root)
        for node in range(root - 1, -1, -1):
            parent, first_change, step = parent_indices[node], change_count, steps[node]
            if not is_observable[site, node]:
                if node >= tip_count:
                    _normalise_partials(partials, node)
            elif node < tip_count:
                probability = 1 - partials[parent, states[node]]
                changes[change_count, 3], changes[change_count, 4] = states[node], probability
                change_count += probability >= MIN_MAPPED_PROBABILITY
            else:
                no_change = make_zero_vector()
                for state in range(0, MAX_STATE_COUNT, SIMD_WIDTH):
                    ratios = load_vector(partials, (parent, state)) / load_vector(messages, (node, state))
                    store_vector(outside, (0, state), ratios)
                    no_change = multiply_add(
                        ratios * load_vector(diagonals, (step, state)),
                        load_vector(partials, (node, state)),
                        no_change,
                    )
                _multiply_vector(outside, 0, scaled_transitions, step, propagated, 0)
                has_change = sum_vector(no_change) <= 1 - MIN_MAPPED_PROBABILITY
                for state in range(MAX_STATE_COUNT if has_change else 0):
                    probability = partials[node, state] * (
                        propagated[0, state] - outside[0, state] * diagonals[step, state]
                    )
                    changes[change_count, 3], changes[change_count, 4] = state, probability
                    change_count += probability >= MIN_MAPPED_PROBABILITY
                _multiply_partials(partials, node, propagated, 0)
            for change in range(first_change, change_count):
                changes[change, 0], changes[change, 1] = site, node
                changes[change, 2] = _find_ancestral_state(partials, parent, int(changes[change, 3]))
    return len(tip_states), change_count
