"""Exact joint reconstruction of a trait's ancestral states by the max-product algorithm."""

import numpy as np

from evobatch.numerics.arrays import Float64Array, IntArray
from evobatch.phylo.trait.model import DiscreteTraitModel, compute_redraw_probabilities

# Log-probabilities that differ by less than this are treated as tied.
TIE_TOLERANCE = 1e-6


def _run_max_product_pass(
    trait_model: DiscreteTraitModel, rate: float, lengths: Float64Array
) -> tuple[Float64Array, Float64Array, Float64Array]:
    """Maximise from the tips to the root of `trait_model`, at `rate` and the branch `lengths`.

    Returns the log transition matrices, shape (branches, states, states), the best log-probability of each
    subtree given its node's state, shape (nodes, states), and given its parent's, shape (branches, states).
    The root's row includes the log state frequencies. `rate` is in expected changes per unit of `lengths`,
    shape (branches,).
    """
    tree, frequencies = trait_model.tree, trait_model.frequencies
    redraw_probabilities = compute_redraw_probabilities(frequencies, rate, lengths)[:, None, None]
    log_transitions = np.log(
        (1 - redraw_probabilities) * np.eye(len(frequencies)) + redraw_probabilities * frequencies
    )
    best_scores = np.zeros((len(tree.parent_indices), len(frequencies)))
    best_scores[: tree.tip_count] = np.where(trait_model.tip_partials > 0, 0.0, -np.inf)
    best_scores[-1] += np.log(frequencies)
    messages = np.empty_like(best_scores[:-1])
    for branch, parent in enumerate(tree.parent_indices[:-1].tolist()):
        messages[branch] = (log_transitions[branch] + best_scores[branch]).max(axis=1)
        best_scores[parent] += messages[branch]
    return log_transitions, best_scores, messages


def reconstruct_joint_states(trait_model: DiscreteTraitModel, rate: float, lengths: Float64Array) -> IntArray:
    """Return the most probable joint assignment of state indices to nodes, shape (nodes,).

    `trait_model` is evaluated at `rate` changes per unit length, with `lengths` of shape (branches,). The
    indices refer to `trait_model.distinct_states`.
    """
    log_transitions, best_scores, _ = _run_max_product_pass(trait_model, rate, lengths)
    best_child_states, parents = (
        (log_transitions + best_scores[:-1, None]).argmax(axis=2),
        trait_model.tree.parent_indices,
    )
    states = np.full(len(best_scores), best_scores[-1].argmax())
    for branch in reversed(range(len(log_transitions))):
        states[branch] = best_child_states[branch, states[parents[branch]]]
    return states


def enumerate_top_assignments(
    trait_model: DiscreteTraitModel,
    rate: float,
    lengths: Float64Array,
    *,
    max_odds: float,
    max_assignments: int,
) -> IntArray:
    """Enumerate the most probable joint assignments of states to nodes.

    Assignments are extended from the root. Each partial assignment carries the loss in log-probability of
    its best completion, so pruning the search is exact.

    Parameters
    ----------
    trait_model
        The trait and its tree.
    rate
        The expected number of changes per unit of branch length.
    lengths
        The branch lengths, shape (branches,).
    max_odds
        The largest allowed ratio of the best assignment's probability to that of a returned one.
    max_assignments
        The maximum number to return. Assignments that tie at this limit are all excluded, so that the
        result does not depend on the node order.

    Returns
    -------
    IntArray
        The state indices, shape (assignments, nodes), most probable first.
    """
    log_transitions, best_scores, messages = _run_max_product_pass(trait_model, rate, lengths)
    transition_losses, state_count = (
        messages[:, :, None] - log_transitions - best_scores[:-1, None],
        best_scores.shape[1],
    )
    states, losses = np.zeros((1, len(best_scores)), dtype=np.int64), np.zeros(1)
    max_loss = np.log(max_odds)
    for node in reversed(range(len(best_scores))):
        parent = trait_model.tree.parent_indices[node]
        node_losses = (
            transition_losses[node, states[:, parent]]
            if parent >= 0
            else best_scores[-1].max() - best_scores[-1:]
        )
        extended_losses = (losses[:, None] + node_losses).ravel()
        order = np.argsort(extended_losses, kind="stable")
        if len(order) > max_assignments:
            max_loss = min(max_loss, extended_losses[order[max_assignments]] - TIE_TOLERANCE)
        kept_indices = order[: max(1, int(np.searchsorted(extended_losses[order], max_loss)))]
        states, losses = states[kept_indices // state_count], extended_losses[kept_indices]
        states[:, node] = kept_indices % state_count
    return states
