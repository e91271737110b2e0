"""The inside-outside algorithm, which gives the joint posterior of the states at both ends of each branch."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from evobatch.codon.engine.patterns import SitePatterns
from evobatch.codon.engine.transitions import Eigendecomposition
from evobatch.numerics.arrays import Float64Array, IntArray

# Patterns are processed in chunks, such that nodes × patterns is about this number.
VECTORS_PER_CHUNK = 40_000
# Every transition has a positive probability, but on a very short branch it can be rounded to zero.
MIN_TRANSITION_PROBABILITY = 1e-30


@dataclass(frozen=True)
class BranchPartials:
    """The inside and outside partial likelihoods of one site class, for a chunk of site patterns.

    Given pattern h, the posterior probability of state i at the parent end of branch b and state j at its
    child end is `outside_partials[b, h, i] * P[b, i, j] * inside_partials[b, h, j]`.

    Attributes
    ----------
    pattern_indices : (chunk_size,) array
        The site patterns that h indexes.
    outside_partials, inside_partials : (branch_count, chunk_size, state_count) arrays
        The scaled partial likelihoods of the tips outside and inside each branch's subtree.
    node_posteriors : (node_count, chunk_size, state_count) array
        The marginal posterior probability of each state at each node.
    log_likelihoods : (chunk_size,) array
        The log-likelihood of each pattern.
    """

    pattern_indices: IntArray
    outside_partials: Float64Array
    inside_partials: Float64Array
    node_posteriors: Float64Array
    log_likelihoods: Float64Array


def compute_transition_matrices(
    rate_matrix: Float64Array, frequencies: Float64Array, times: Float64Array
) -> Float64Array:
    """Return exp(t Q) for each t in `times`, with shape (time_count, state_count, state_count).

    Q is `rate_matrix`, which must be reversible with respect to the stationary distribution `frequencies`.

    `rate_matrix` has shape (state_count, state_count), `frequencies` (state_count,) and `times`
    (time_count,). Entry [t, i, j] is the probability of ending in state j from state i.
    """
    return Eigendecomposition(rate_matrix, frequencies).compute_transition_matrices(
        times, MIN_TRANSITION_PROBABILITY
    )


def iter_branch_partials(
    patterns: SitePatterns,
    transition_matrices: Float64Array,
    frequencies: Float64Array,
    pattern_indices: IntArray,
) -> Iterator[BranchPartials]:
    """Run the inside-outside algorithm for one site class.

    Parameters
    ----------
    patterns : SitePatterns
        The alignment and its tree.
    transition_matrices : (branch_count, state_count, state_count) array
        The class's transition matrix on each branch. State s is codon s modulo the number of codons.
    frequencies : (state_count,) array
        The state distribution at the root.
    pattern_indices : one-dimensional array
        The site patterns to process.

    Yields
    ------
    BranchPartials
        The result for each consecutive chunk of `pattern_indices`.
    """
    tree, state_count = patterns.tree, len(frequencies)
    tip_partials = np.tile(patterns.allowed_codons, state_count // patterns.allowed_codons.shape[1]).astype(
        np.float64
    )
    parents, chunk_size = (
        tree.parent_indices[:-1].tolist(),
        max(16, VECTORS_PER_CHUNK // len(tree.parent_indices)),
    )
    for start in range(0, len(pattern_indices), chunk_size):
        chunk_indices = pattern_indices[start : start + chunk_size]
        tip_codes = patterns.tip_codes[:, chunk_indices]
        inside = np.empty((len(tree.parent_indices), len(chunk_indices), state_count))
        inside[: tree.tip_count], inside[tree.tip_count :] = tip_partials[tip_codes], 1.0
        outside, log_likelihoods = np.empty_like(inside[:-1]), np.zeros(len(chunk_indices))
        for branch, parent in enumerate(parents):
            # Until the outside pass, `outside` stores the message from each child to its parent.
            np.matmul(inside[branch], transition_matrices[branch].T, out=outside[branch])
            inside[parent] *= outside[branch]
            scales = inside[parent] @ frequencies
            inside[parent] /= scales[:, None]
            log_likelihoods += np.log(scales)
        node_posteriors = np.empty_like(inside)
        node_posteriors[-1] = inside[-1] * frequencies
        for branch in reversed(range(tree.branch_count)):
            np.divide(node_posteriors[parents[branch]], outside[branch], out=outside[branch])
            np.matmul(outside[branch], transition_matrices[branch], out=node_posteriors[branch])
            node_posteriors[branch] *= inside[branch]
        yield BranchPartials(chunk_indices, outside, inside[:-1], node_posteriors, log_likelihoods)
