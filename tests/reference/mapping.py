"""Posterior probabilities of changes, by summing over every assignment of states to the inner nodes."""

from itertools import product

import numpy as np
from scipy.linalg import expm


def compute_change_probabilities(tree, tip_states, exchangeabilities, frequencies):
    """Return P(the branch ends in a state and does not start in it), with shape (branch, state).

    `tip_states` has a state index for each tip of `tree`, or None for missing data.
    """
    generator = exchangeabilities * frequencies
    generator -= np.diag(generator.sum(axis=1))
    generator /= -frequencies @ generator.diagonal()
    transitions = [expm(generator * length) for length in tree.branch_lengths]
    inner_count = len(tree.parent_indices) - tree.tip_count
    states = np.array(list(product(range(len(frequencies)), repeat=inner_count))).T
    states = [*tip_states, *states]
    joint = frequencies[states[-1]]
    branches = [branch for branch in range(tree.branch_count) if states[branch] is not None]
    for branch in branches:
        joint = joint * transitions[branch][states[tree.parent_indices[branch]], states[branch]]
    probabilities = np.zeros((tree.branch_count, len(frequencies)))
    for branch in branches:
        is_change = states[tree.parent_indices[branch]] != states[branch]
        np.add.at(
            probabilities[branch],
            np.broadcast_to(states[branch], len(joint)),
            joint * is_change / joint.sum(),
        )
    return probabilities
