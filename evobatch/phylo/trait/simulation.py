"""Simulation of traits on a tree, conditional on the state counts and unknown tips of an observed trait."""

import numpy as np

from evobatch.numerics.arrays import BoolArray, Float64Array, IntArray
from evobatch.numerics.jit import jit_alloc, jit_no_alloc
from evobatch.phylo.trait.model import DiscreteTraitModel, compute_redraw_probabilities

# Each node has three probability tables, indexed by a binary state (1 is the state being assigned) and by
# the number of unassigned descendant tips that have that state.
INSIDE_TABLE, MESSAGE_TABLE, SIBLINGS_TABLE = range(3)


class TraitSimulator:
    """Samples traits from `trait_model`, conditional on its state counts; this is exact for two states.

    States are assigned one at a time, each as a binary trait against all the others on the unassigned tips,
    and the last takes the remaining tips. The most frequent is first or, of only two, the rarer. `rate` is in
    expected changes per unit of the branch `lengths`, shape (branches,).
    """

    def __init__(self, trait_model: DiscreteTraitModel, rate: float, lengths: Float64Array) -> None:
        self._parents, self._is_known = trait_model.tree.parent_indices, trait_model.tip_states >= 0
        self._redraw_probabilities = compute_redraw_probabilities(trait_model.frequencies, rate, lengths)
        # With two states either can be assigned first, and the rarer one needs smaller tables.
        self._state_order = np.argsort(
            trait_model.state_counts * (-1 if len(trait_model.state_counts) > 2 else 1), kind="stable"
        )
        self._state_counts = trait_model.state_counts[self._state_order]

    def draw_traits(self, count: int, rng: np.random.Generator) -> IntArray:
        """Draw `count` traits with `rng`, and return them with shape (count, tips).

        Entries are indices into the trait model's `distinct_states`, or -1 where the observed state is
        unknown.
        """
        traits = np.empty((count, len(self._is_known)), dtype=np.int64)
        _draw_traits(
            self._parents,
            self._redraw_probabilities,
            self._is_known,
            self._state_order,
            self._state_counts,
            rng,
            traits,
        )
        return traits


@jit_alloc
def _draw_traits(
    parents: IntArray,
    redraw_probabilities: Float64Array,
    is_known: BoolArray,
    state_order: IntArray,
    state_counts: IntArray,
    rng: np.random.Generator,
    traits: IntArray,
) -> None:
    """Fill `traits`, shape (traits, tips), giving `state_order[i]` to `state_counts[i]` of the known tips.

    Each row is drawn independently with `rng`. `state_order` and `state_counts` have shape (states,). Tips
    outside the mask `is_known` (tips,) get -1. `parents` (nodes,) holds parent indices: tips first, children
    before parents, and the root last, with -1. `redraw_probabilities` (branches,) is the probability that the
    state is redrawn from its stationary distribution on the branch above each node.
    """
    node_count = len(parents)
    # All traits share the first state's tables. Later tables depend on the earlier states' assignments.
    first_tables, later_tables = (
        np.empty((node_count, 3, 2, state_counts[0] + 1)),
        np.empty((node_count, 3, 2, state_counts[1] + 1)),
    )
    first_sizes, later_sizes = np.empty((node_count, 2), np.int64), np.empty((node_count, 2), np.int64)
    assigned_counts, states, is_unassigned = (
        np.empty(node_count, np.int64),
        np.empty(node_count, np.int64),
        np.empty_like(is_known),
    )
    for trait_index in range(len(traits)):
        unassigned_count = 0
        for tip in range(len(is_known)):
            is_unassigned[tip], traits[trait_index, tip] = (
                is_known[tip],
                state_order[-1] if is_known[tip] else -1,
            )
            unassigned_count += is_known[tip]
        for stage in range(len(state_order) - 1):
            tables, sizes = (later_tables, later_sizes) if stage else (first_tables, first_sizes)
            frequency = state_counts[stage] / unassigned_count
            if stage or not trait_index:
                _convolve_counts(
                    parents,
                    redraw_probabilities,
                    is_unassigned,
                    state_counts[stage],
                    frequency,
                    tables,
                    sizes,
                )
            _sample_counts(
                parents,
                redraw_probabilities,
                state_counts[stage],
                frequency,
                tables,
                sizes,
                rng,
                assigned_counts,
                states,
            )
            for tip in range(len(is_known)):
                if assigned_counts[tip]:
                    is_unassigned[tip], traits[trait_index, tip] = False, state_order[stage]
            unassigned_count -= state_counts[stage]


@jit_no_alloc
def _convolve_counts(
    parents: IntArray,
    redraws: Float64Array,
    is_unassigned: BoolArray,
    target_count: int,
    frequency: float,
    tables: Float64Array,
    sizes: IntArray,
) -> None:
    """Fill `tables` with the distributions of how many tips get one state, up to `target_count`.

    Parameters
    ----------
    parents
        Shape (nodes,): parent indices, with tips first, children before parents, and the root (-1) last.
    redraws, frequency
        The probability (branches,) that the state is redrawn above each node, and that a redraw gives it.
    is_unassigned
        Shape (tips,): the mask of the tips that are counted.
    tables
        Output of shape (nodes, 3, 2, `target_count` + 1): unnormalised probabilities by node, kind, whether
        an ancestor has the state, and count. The kinds are the node's tips given the node, its tips given its
        parent, and its earlier siblings' tips given the parent.
    sizes
        Output of shape (nodes, 2): the number of counted tips below each node and below its earlier siblings.
    """
    for node in range(len(parents)):
        size = 1 if node < len(is_unassigned) and is_unassigned[node] else 0
        sizes[node, 0] = size
        for state in range(2):
            for count in range(size + 1):
                tables[node, INSIDE_TABLE, state, count] = 1.0 if count == state * size else 0.0
    for node in range(len(parents) - 1):
        parent, redraw = parents[node], redraws[node]
        sizes[node, 1] = sizes[parent, 0]
        sizes[parent, 0] += sizes[node, 0]
        max_node_count, max_sibling_count = (
            min(sizes[node, 0], target_count),
            min(sizes[node, 1], target_count),
        )
        max_count, max_weight = min(max_node_count + max_sibling_count, target_count), 0.0
        for state in range(2):
            for count in range(max_node_count + 1):
                redrawn = (1 - frequency) * tables[node, INSIDE_TABLE, 0, count] + frequency * tables[
                    node, INSIDE_TABLE, 1, count
                ]
                retained = tables[node, INSIDE_TABLE, state, count]
                tables[node, MESSAGE_TABLE, state, count] = (1 - redraw) * retained + redraw * redrawn
            for count in range(max_sibling_count + 1):
                tables[node, SIBLINGS_TABLE, state, count] = tables[parent, INSIDE_TABLE, state, count]
            for count in range(max_count + 1):
                weight = 0.0
                for node_count in range(max(0, count - max_sibling_count), min(count, max_node_count) + 1):
                    weight += (
                        tables[node, MESSAGE_TABLE, state, node_count]
                        * tables[node, SIBLINGS_TABLE, state, count - node_count]
                    )
                tables[parent, INSIDE_TABLE, state, count], max_weight = weight, max(max_weight, weight)
        for state in range(2):
            for count in range(max_count + 1):
                tables[parent, INSIDE_TABLE, state, count] /= max_weight


@jit_no_alloc
def _sample_counts(
    parents: IntArray,
    redraws: Float64Array,
    target_count: int,
    frequency: float,
    tables: Float64Array,
    sizes: IntArray,
    rng: np.random.Generator,
    assigned_counts: IntArray,
    states: IntArray,
) -> None:
    """Sample with `rng` which `target_count` tips get a state whose stationary frequency is `frequency`.

    `parents` (nodes,) holds parent indices: tips first, children before parents, and the root last, with -1.
    `redraws` (branches,) is the probability that the state is redrawn above each node. `tables`
    (nodes, 3, 2, counts) and `sizes` (nodes, 2) are the count distributions and numbers of eligible tips from
    `_convolve_counts`. In the output `assigned_counts` (nodes,), a tip's entry ends as 1 if it gets the state
    and otherwise 0; the other entries, and `states` (nodes,), are workspace.
    """
    root = len(parents) - 1
    absent_weight, present_weight = (
        (1 - frequency) * tables[root, INSIDE_TABLE, 0, target_count],
        frequency * tables[root, INSIDE_TABLE, 1, target_count],
    )
    assigned_counts[root], states[root] = (
        target_count,
        rng.random() * (absent_weight + present_weight) < present_weight,
    )
    for node in range(root - 1, -1, -1):
        parent = parents[node]
        count, state = assigned_counts[parent], states[parent]
        node_count, max_node_count = max(0, count - sizes[node, 1]), min(count, sizes[node, 0])
        if node_count < max_node_count:
            remaining_weight = 0.0
            for candidate in range(node_count, max_node_count + 1):
                remaining_weight += (
                    tables[node, MESSAGE_TABLE, state, candidate]
                    * tables[node, SIBLINGS_TABLE, state, count - candidate]
                )
            remaining_weight *= rng.random()
            while node_count < max_node_count:
                remaining_weight -= (
                    tables[node, MESSAGE_TABLE, state, node_count]
                    * tables[node, SIBLINGS_TABLE, state, count - node_count]
                )
                if remaining_weight < 0:
                    break
                node_count += 1
        assigned_counts[node], assigned_counts[parent], states[node] = node_count, count - node_count, state
        # If none or all of the descendant tips have the state, the node's state has no effect.
        if 0 < node_count < sizes[node, 0]:
            change_weight = (
                redraws[node]
                * (1 - frequency if state else frequency)
                * tables[node, INSIDE_TABLE, 1 - state, node_count]
            )
            if rng.random() * tables[node, MESSAGE_TABLE, state, node_count] < change_weight:
                states[node] = 1 - state
