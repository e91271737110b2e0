"""The proportional-rates (F81) model of a discrete trait, with state frequencies observed at the tips.

Along a branch of length t the state is redrawn from the frequencies π with probability
1 - exp(-λ t / r), where r = 1 - Σ π², so that λ is the expected number of changes per unit length.
"""

from collections import Counter
from collections.abc import Iterable, Sequence
from functools import cached_property

import numpy as np

from evobatch.errors import InputError
from evobatch.numerics.arrays import BoolArray, Float64Array, IntArray
from evobatch.numerics.jit import jit_alloc, jit_no_alloc
from evobatch.phylo.tree import Tree

# Bounds of the rate search, as expected changes: the lower on the entire tree, and the upper per branch.
MIN_EXPECTED_CHANGES, MAX_CHANGES_PER_BRANCH = 1e-2, 1e2
# Histories are inferred at a rate that gives at most this many times the changes that parsimony needs.
MAX_PARSIMONY_MULTIPLE = 2.0
# Branch lengths are noisy, and a trait need not follow them. So the trait's own likelihood
# chooses how many mean lengths are added to every branch.
BRANCH_LENGTH_OFFSETS = (0.1, 0.5, 2.0, 100.0)
RATE_GRID_SIZE = 24
LOG_RATE_TOLERANCE = 1e-7
# This floor keeps a change possible on a zero-length branch.
MIN_REDRAW_PROBABILITY = 1e-12


@jit_no_alloc
def run_inside_pass(
    parents: IntArray,
    frequencies: Float64Array,
    tip_partials: Float64Array,
    redraw_probabilities: Float64Array,
    partials: Float64Array,
) -> float:
    """Run Felsenstein's pruning algorithm, and return the log-likelihood of the tip states.

    Nodes are ordered tips first, children before parents, and the root, whose parent is -1, last. A branch
    has the index of its child node. A redrawn state is sampled from `frequencies`.

    Parameters
    ----------
    parents
        The parent index of each node, shape (nodes,).
    frequencies
        The stationary state frequencies, shape (states,).
    tip_partials
        1 for each state that a tip may have and 0 otherwise, shape (tips, states).
    redraw_probabilities
        The probability that the state is redrawn on each branch, shape (branches,).
    partials
        Output, shape (nodes, states): P(tips below | state), scaled to a frequency-weighted mean of one.
    """
    state_count = len(frequencies)
    for node in range(len(parents)):
        for state in range(state_count):
            partials[node, state] = tip_partials[node, state] if node < len(tip_partials) else 1.0
    log_scale, scale = 0.0, 1.0
    for node in range(len(parents) - 1):
        parent, node_mean, parent_mean = parents[node], 0.0, 0.0
        for state in range(state_count):
            node_mean += frequencies[state] * partials[node, state]
        for state in range(state_count):
            partials[node, state] /= node_mean
            partials[parent, state] *= (1 - redraw_probabilities[node]) * partials[
                node, state
            ] + redraw_probabilities[node]
            parent_mean += frequencies[state] * partials[parent, state]
        for state in range(state_count):
            partials[parent, state] /= parent_mean
        scale *= node_mean * parent_mean
        if not 1e-200 < scale < 1e200:
            log_scale, scale = log_scale + np.log(scale), 1.0
    return log_scale + np.log(scale)


@jit_no_alloc
def run_outside_pass(
    parents: IntArray,
    frequencies: Float64Array,
    redraw_probabilities: Float64Array,
    partials: Float64Array,
    outside_partials: Float64Array,
    posterior: Float64Array,
) -> None:
    """Compute the outside partials and the marginal posteriors in place, from the root to the tips.

    Nodes are ordered tips first, children before parents, and the root, whose parent is -1, last. A branch
    has the index of its child node. A redrawn state is sampled from `frequencies`.

    Parameters
    ----------
    parents, frequencies, redraw_probabilities
        Each node's parent index, shape (nodes,); the stationary distribution, shape (states,); and the
        probability that the state is redrawn on each branch, shape (branches,).
    partials
        The output of `run_inside_pass`, shape (nodes, states): the scaled P(tips below | state).
    outside_partials
        Output, shape (branches, states): P(tips not below the branch, parent's state), scaled so that
        P(tips) is one.
    posterior
        Output, shape (nodes, states): P(state | tips).
    """
    state_count, root = len(frequencies), len(parents) - 1
    for state in range(state_count):
        posterior[root, state] = frequencies[state] * partials[root, state]
    for node in range(len(parents) - 2, -1, -1):
        redraw, total = redraw_probabilities[node], 0.0
        for state in range(state_count):
            outside_partials[node, state] = posterior[parents[node], state] / (
                (1 - redraw) * partials[node, state] + redraw
            )
            total += outside_partials[node, state]
        for state in range(state_count):
            propagated = (1 - redraw) * outside_partials[node, state] + redraw * total * frequencies[state]
            posterior[node, state] = propagated * partials[node, state]


@jit_alloc
def _compute_log_likelihood(
    log_rate: float,
    parents: IntArray,
    frequencies: Float64Array,
    tip_partials: Float64Array,
    scaled_lengths: Float64Array,
    partials: Float64Array,
) -> float:
    """Return the log-likelihood of the tip states at `log_rate`, the log of the changes per unit length.

    `parents` (nodes,) holds parent indices: tips first, children before parents, and the root last, with -1.
    `frequencies` (states,) is the stationary distribution π, and `tip_partials` (tips, states) is 1 for each
    state that a tip may have. `scaled_lengths` (branches,) is the length above each node divided by 1 - Σ π².
    `partials` (nodes, states) is workspace.
    """
    redraw_probabilities = np.empty_like(scaled_lengths)
    rate = np.exp(log_rate)
    for branch in range(len(scaled_lengths)):
        redraw_probabilities[branch] = max(-np.expm1(-rate * scaled_lengths[branch]), MIN_REDRAW_PROBABILITY)
    return run_inside_pass(parents, frequencies, tip_partials, redraw_probabilities, partials)


@jit_alloc
def _optimise_log_rate(
    low: float,
    high: float,
    parents: IntArray,
    frequencies: Float64Array,
    tip_partials: Float64Array,
    scaled_lengths: Float64Array,
) -> float:
    """Return the maximum-likelihood log rate in [`low`, `high`], by grid and then golden-section search.

    The rate is a trait's changes per unit length, and the bounds are natural logarithms too. `parents`
    (nodes,) holds parent indices: tips first, children before parents, and the root last, with -1.
    `frequencies` (states,) is the stationary distribution π, and `tip_partials` (tips, states) is 1 for each
    state that a tip may have. `scaled_lengths` (branches,) is the length above each node divided by 1 - Σ π².
    """
    partials = np.empty((len(parents), len(frequencies)))
    spacing = (high - low) / (RATE_GRID_SIZE - 1)
    best_log_rate, best_log_likelihood = low, -np.inf
    for point in range(RATE_GRID_SIZE):
        log_likelihood = _compute_log_likelihood(
            low + point * spacing, parents, frequencies, tip_partials, scaled_lengths, partials
        )
        if log_likelihood > best_log_likelihood:
            best_log_rate, best_log_likelihood = low + point * spacing, log_likelihood
    low, high = max(low, best_log_rate - spacing), min(high, best_log_rate + spacing)
    while high - low > LOG_RATE_TOLERANCE:
        trial = best_log_rate + 0.381966 * (
            high - best_log_rate if high - best_log_rate > best_log_rate - low else low - best_log_rate
        )
        log_likelihood = _compute_log_likelihood(
            trial, parents, frequencies, tip_partials, scaled_lengths, partials
        )
        if log_likelihood > best_log_likelihood:
            best_log_rate, trial, best_log_likelihood = trial, best_log_rate, log_likelihood
        if trial > best_log_rate:
            high = trial
        else:
            low = trial
    return best_log_rate


def compute_redraw_probabilities(
    frequencies: Float64Array, rate: float, lengths: Float64Array
) -> Float64Array:
    """Return the probability that the state is redrawn from `frequencies` on each branch, shape (branches,).

    `rate` is in expected changes per unit of `lengths`, shape (branches,). `frequencies`, shape (states,), is
    the stationary distribution. Each result is at least `MIN_REDRAW_PROBABILITY`.
    """
    return np.maximum(-np.expm1(-rate * lengths / (1 - frequencies @ frequencies)), MIN_REDRAW_PROBABILITY)


def encode_states(states: Sequence[str]) -> IntArray:
    """Encode `states` as integers from 0 in order of first appearance; an empty (unknown) state is -1."""
    distinct_states = list(dict.fromkeys(filter(None, states)))
    return np.array([distinct_states.index(state) if state else -1 for state in states], dtype=np.int64)


def find_modal_state_code(states: Sequence[str], reference_states: Iterable[str]) -> int:
    """Return the code, under `encode_states(states)`, of the state that is commonest in `reference_states`.

    Only the known states in `states` are candidates. A tie goes to the first in alphabetical order, such as
    "0" or "absent", so that the order of the taxa does not matter.
    """
    counts = Counter(reference_states)
    commonest_state = max(sorted(set(states) - {""}), key=counts.__getitem__)
    return int(encode_states(states)[states.index(commonest_state)])


class DiscreteTraitModel:
    """The F81 model of one trait on a tree's topology.

    In all methods, `lengths` is the branch lengths, shape (branches,), and `rate` is λ, the expected number
    of changes per unit length.

    Parameters
    ----------
    tree
        The tree; its own branch lengths are not used.
    trait
        A non-negative state code for each tip, or -1 where unknown, shape (tips,).
    history
        A mask of the branches on which the trait changed, shape (branches,), if the user supplied one.
    """

    def __init__(self, tree: Tree, trait: IntArray, history: BoolArray | None = None) -> None:
        self.tree, self.tip_states, self.known_history = tree, np.asarray(trait), history
        if self.tip_states.shape != (tree.tip_count,):
            raise InputError(
                f"The trait has {self.tip_states.size} values, but the tree has {tree.tip_count} tips."
            )
        self.distinct_states, counts = np.unique(self.tip_states[self.tip_states >= 0], return_counts=True)
        if len(counts) < 2:
            description = "only one state" if len(counts) else "no known state"
            raise InputError(
                f"The trait has {description} among the {tree.tip_count} tips of the tree; "
                "at least 2 states are required."
            )
        self.state_counts, self.frequencies = counts, counts / counts.sum()
        self.tip_partials = (
            (self.tip_states[:, None] == self.distinct_states) | (self.tip_states[:, None] < 0)
        ).astype(np.float64)
        self._rate_normaliser = float(1 - self.frequencies @ self.frequencies)

    def compute_rate_bounds(self, lengths: Float64Array) -> tuple[float, float]:
        """Return the lower and upper bounds of the rate search for the branch `lengths`.

        The bounds are in expected changes per unit of `lengths`, shape (branches,).
        """
        tree_length = max(float(lengths.sum()), MIN_REDRAW_PROBABILITY)
        return MIN_EXPECTED_CHANGES / tree_length, MAX_CHANGES_PER_BRANCH * len(lengths) / tree_length

    def estimate_rate(self, lengths: Float64Array) -> float:
        """Return the maximum-likelihood rate, in changes per unit of branch `lengths`, shape (branches,)."""
        low, high = np.log(self.compute_rate_bounds(lengths))
        scaled_lengths = lengths / self._rate_normaliser
        return float(
            np.exp(
                _optimise_log_rate(
                    low, high, self.tree.parent_indices, self.frequencies, self.tip_partials, scaled_lengths
                )
            )
        )

    @cached_property
    def parsimony_score(self) -> int:
        """The minimum number of state changes that explains the tip states."""
        costs = np.zeros((len(self.tree.parent_indices), len(self.distinct_states)))
        costs[: len(self.tip_partials)] = 1 - self.tip_partials
        for branch, parent in enumerate(self.tree.parent_indices[:-1].tolist()):
            costs[parent] += np.minimum(costs[branch], costs[branch].min() + 1)
        return int(costs[-1].min())

    def estimate_history_rate(self, lengths: Float64Array) -> float:
        """Return the rate for ancestral reconstruction with the branch `lengths`.

        This is the maximum-likelihood rate, capped so that the tips stay informative about their ancestors.
        It is in expected changes per unit of `lengths`, shape (branches,).
        """
        return min(
            self.estimate_rate(lengths), MAX_PARSIMONY_MULTIPLE * self.parsimony_score / float(lengths.sum())
        )

    def run_inside_outside(
        self, rate: float, lengths: Float64Array
    ) -> tuple[float, Float64Array, Float64Array, Float64Array]:
        """Run the inside and outside passes at `rate` and the branch `lengths`.

        `rate` is in expected changes per unit of `lengths`, shape (branches,). The inside partials are P(tips
        below | node's state), and the outside ones P(other tips, parent's state); both are rescaled.

        Returns
        -------
        tuple
            The log-likelihood; the redraw probabilities, shape (branches,); the inside partials, shape
            (nodes, states); and the outside partials, shape (branches, states).
        """
        redraw_probabilities = compute_redraw_probabilities(self.frequencies, rate, lengths)
        partials = np.empty((len(self.tree.parent_indices), len(self.frequencies)))
        outside_partials = np.empty((len(lengths), len(self.frequencies)))
        log_likelihood = run_inside_pass(
            self.tree.parent_indices, self.frequencies, self.tip_partials, redraw_probabilities, partials
        )
        run_outside_pass(
            self.tree.parent_indices,
            self.frequencies,
            redraw_probabilities,
            partials,
            outside_partials,
            np.empty_like(partials),
        )
        return log_likelihood, redraw_probabilities, partials, outside_partials

    def evaluate_with_gradient(self, rate: float, lengths: Float64Array) -> tuple[float, Float64Array]:
        """Return the log-likelihood at `rate`, and its gradient with respect to the branch `lengths`.

        `rate` is in expected changes per unit length. `lengths` and the gradient have shape (branches,).
        """
        log_likelihood, redraw_probabilities, partials, outside_partials = self.run_inside_outside(
            rate, lengths
        )
        redraw_gradient = (outside_partials * (1 - partials[:-1])).sum(axis=1)
        return log_likelihood, redraw_gradient * (1 - redraw_probabilities) * rate / self._rate_normaliser

    def compute_log_rate_information(self, rate: float, lengths: Float64Array) -> float:
        """Return the observed Fisher information for log λ at `rate`, with the branch `lengths` fixed.

        `rate` is λ, the expected changes per unit of `lengths`, shape (branches,).
        """
        step = 1e-2
        low, centre, high = (
            self.run_inside_outside(rate * np.exp(shift), lengths)[0] for shift in (-step, 0.0, step)
        )
        return (2 * centre - low - high) / step**2
