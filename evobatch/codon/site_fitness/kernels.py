"""Kernels for a site's log-likelihood L and its gradient under a reversible generator Q.

With Q = right · diag(λ) · left, a branch's transition matrix is P = right · diag(decay) · left, where
decay = exp(λt). Nodes are numbered by height. Nodes of one height are independent, so their products with
`left` and `right` form one matrix product, which is several times as fast as one product per node.
"""

import numpy as np

from evobatch.numerics.arrays import Float64Array, IntArray
from evobatch.numerics.jit import FUSE_MULTIPLY_ADD, REORDER_SUMS, jit_kernel

MIN_EIGENVALUE_GAP = 1e-7


@jit_kernel.add_fastmath(FUSE_MULTIPLY_ADD)
def build_symmetric_generator(
    source: IntArray,
    target: IntArray,
    mutation_rates: Float64Array,
    fitness: Float64Array,
    sqrt_equilibrium: Float64Array,
) -> tuple[Float64Array, Float64Array, Float64Array]:
    """Build diag(√π) Q diag(1/√π), where Q[i, j] = μ[i, j] S / (1 - exp(-S)) and S = F[j] - F[i].

    Parameters
    ----------
    source, target, mutation_rates
        Shape (mutation,): the codons i and j, and the rate μ, of each possible mutation.
    fitness, sqrt_equilibrium
        Shape (codon,): the scaled fitness F, and the square root of the stationary distribution π.

    Returns
    -------
    symmetric
        Shape (codon, codon): diag(√π) Q diag(1/√π).
    rates, log_rate_derivatives
        Shape (mutation,): Q[i, j], and d log Q[i, j] / dS.
    """
    symmetric, rates, log_rate_derivatives = (
        np.zeros((len(sqrt_equilibrium), len(sqrt_equilibrium))),
        np.empty(len(source)),
        np.empty(len(source)),
    )
    for entry in range(len(source)):
        i, j = source[entry], target[entry]
        fitness_change = fitness[j] - fitness[i]
        fixation_factor = -fitness_change / np.expm1(-fitness_change) if fitness_change else 1.0
        rates[entry] = mutation_rates[entry] * fixation_factor
        log_rate_derivatives[entry] = (
            0.5 if abs(fitness_change) < 1e-6 else (1 - fixation_factor + fitness_change) / fitness_change
        )
        symmetric[i, j] = rates[entry] * sqrt_equilibrium[i] / sqrt_equilibrium[j]
        symmetric[i, i] -= rates[entry]
    return symmetric, rates, log_rate_derivatives


@jit_kernel.add_fastmath(FUSE_MULTIPLY_ADD)
def backpropagate_rates(
    source: IntArray,
    target: IntArray,
    rates: Float64Array,
    log_rate_derivatives: Float64Array,
    generator_gradient: Float64Array,
) -> tuple[Float64Array, Float64Array]:
    """Apply the chain rule from G = dL/dQ, using dL/d log Q[i, j] = (G[i, j] - G[i, i]) Q[i, j].

    Parameters
    ----------
    source, target, rates, log_rate_derivatives
        Shape (mutation,): the codons i and j, Q[i, j], and its log-derivative in the fitness difference.
    generator_gradient
        Shape (codon, codon): G, the gradient of the log-likelihood L in the generator Q.

    Returns
    -------
    log_rate_gradient, fitness_gradient
        dL/d log Q[i, j] with shape (mutation,), and the gradient in scaled fitness with shape (codon,).
        The second excludes the effect on the root's distribution.
    """
    log_rate_gradient, fitness_gradient = np.empty(len(source)), np.zeros(len(generator_gradient))
    for entry in range(len(source)):
        i, j = source[entry], target[entry]
        log_rate_gradient[entry] = (generator_gradient[i, j] - generator_gradient[i, i]) * rates[entry]
        fitness_gradient[j] += log_rate_gradient[entry] * log_rate_derivatives[entry]
        fitness_gradient[i] -= log_rate_gradient[entry] * log_rate_derivatives[entry]
    return log_rate_gradient, fitness_gradient


@jit_kernel.add_fastmath(FUSE_MULTIPLY_ADD)
def compute_decay_factors(branch_lengths: Float64Array, eigenvalues: Float64Array) -> Float64Array:
    """Return exp(t λ) with shape (branch, state), for t in `branch_lengths` and λ in `eigenvalues`.

    The absolute error is that of rounding near 1. So that the loops vectorise, e = expm1(t λ / 256) comes
    from its Taylor series, and its argument is doubled eight times by expm1(2x) = e (e + 2). `branch_lengths`
    has shape (branch,), and the generator's `eigenvalues` have shape (state,).
    """
    decay = np.empty((len(branch_lengths), len(eigenvalues)))
    for branch in range(len(branch_lengths)):
        row, length = decay[branch], branch_lengths[branch] / 256
        for state in range(len(row)):
            x = max(length * eigenvalues[state], -40 / 256)
            series = 1.0
            for term in range(10, 1, -1):
                series = 1 + series * (x * (1 / term))
            row[state] = x * series
        for _ in range(2):
            for state in range(len(row)):
                value = row[state]
                for _ in range(4):
                    value *= value + 2
                row[state] = value
        for state in range(len(row)):
            row[state] += 1
    return decay


@jit_kernel.add_fastmath(REORDER_SUMS)
def run_inside_outside(
    parent_indices: IntArray,
    level_offsets: IntArray,
    tip_partials: Float64Array,
    left: Float64Array,
    right: Float64Array,
    decay: Float64Array,
    root_frequencies: Float64Array,
) -> tuple[float, Float64Array, Float64Array, Float64Array]:
    """Run Felsenstein's pruning with rescaling, and its adjoint pass, for one site.

    Parameters
    ----------
    parent_indices
        Shape (branch,): the parent of each node but the root. Nodes are numbered by height, the most branches
        on a path down to a tip, so tips come first and the root is last. Branch i is above node i.
    level_offsets
        Shape (height,): the index of the first node of each height; the last entry is the root.
    tip_partials
        Shape (tip, state): 1 for each state that the tip's data allow.
    left, right, decay
        Shapes (state, state), (state, state) and (branch, state): the generator's eigenvectors and exp(λt),
        such that a branch's transition matrix is P = right · diag(decay[branch]) · left.
    root_frequencies
        Shape (state,): the distribution of the root's state.

    Returns
    -------
    log_likelihood
        L, the site's log-likelihood.
    outside, inside
        Shape (branch, state): vectors a and b in the eigenbasis, with dL/dP = (leftᵀ a)(right b)ᵀ.
    root_posterior
        Shape (state,): the probability of each state at the root, given the tips.
    """
    branch_count, state_count = decay.shape
    partial, message = np.empty((branch_count + 1, state_count)), np.empty((branch_count, state_count))
    for node in range(len(tip_partials), branch_count + 1):  # the tips' rows are not used
        for state in range(state_count):
            partial[node, state] = 1.0
    outside, inside, scratch = (
        np.empty((branch_count, state_count)),
        np.empty((branch_count, state_count)),
        np.empty((len(tip_partials), state_count)),
    )
    for tip in range(len(tip_partials)):  # most tips allow a single codon
        for state in range(state_count):
            inside[tip, state] = 0.0
        for codon in range(state_count):
            if tip_partials[tip, codon]:
                for state in range(state_count):
                    inside[tip, state] += left[state, codon]
    log_likelihood = 0.0
    for level in range(len(level_offsets) - 1):
        first, end = level_offsets[level], level_offsets[level + 1]
        if level:
            np.dot(partial[first:end], left.T, inside[first:end])
        for branch in range(first, end):
            for state in range(state_count):
                scratch[branch - first, state] = inside[branch, state] * decay[branch, state]
        np.dot(scratch[: end - first], right.T, message[first:end])
        for branch in range(first, end):
            parent, total = parent_indices[branch], 0.0
            for state in range(state_count):
                message[branch, state] = max(message[branch, state], 1e-30)
            for state in range(state_count):
                partial[parent, state] *= message[branch, state]
            for state in range(state_count):
                total += partial[parent, state]
            scale = 1 / total
            for state in range(state_count):
                partial[parent, state] *= scale
            log_likelihood += np.log(total)
    total = np.dot(partial[-1], root_frequencies)
    # From here on, `partial` turns into each node's posterior, from the root down.
    for state in range(state_count):
        partial[-1, state] *= root_frequencies[state] / total
    for level in range(len(level_offsets) - 2, -1, -1):
        first, end = level_offsets[level], level_offsets[level + 1]
        for branch in range(first, end):
            parent = parent_indices[branch]
            for state in range(state_count):
                message[branch, state] = partial[parent, state] / message[branch, state]
        np.dot(message[first:end], right, outside[first:end])
        if level:
            for branch in range(first, end):
                for state in range(state_count):
                    scratch[branch - first, state] = outside[branch, state] * decay[branch, state]
            np.dot(scratch[: end - first], left, message[first:end])
            for branch in range(first, end):
                for state in range(state_count):
                    partial[branch, state] *= message[branch, state]
    return log_likelihood + np.log(total), outside, inside, partial[-1]


@jit_kernel.add_fastmath(REORDER_SUMS)
def compute_generator_gradient(
    branch_lengths: Float64Array,
    eigenvalues: Float64Array,
    decay: Float64Array,
    outside: Float64Array,
    inside: Float64Array,
) -> Float64Array:
    """Compute dL/dQ in the eigenbasis: G[i, j] = Σ_branch a[i] b[j] (exp(λ_i t) - exp(λ_j t)) / (λ_i - λ_j).

    For equal eigenvalues, the divided difference is replaced by its limit, t exp(λ t).

    Parameters
    ----------
    branch_lengths, eigenvalues
        t with shape (branch,), and the generator Q's eigenvalues λ with shape (state,).
    decay, outside, inside
        Shape (branch, state): exp(λ t), and the outside and inside partials a and b in the eigenbasis.

    Returns
    -------
    Float64Array
        G, the gradient of the log-likelihood L, with shape (state, state).
    """
    branch_count, state_count = decay.shape
    scratch, diagonal = np.empty((branch_count, state_count)), np.zeros(state_count)
    for branch in range(branch_count):
        for state in range(state_count):
            scratch[branch, state] = inside[branch, state] * decay[branch, state]
            diagonal[state] += branch_lengths[branch] * outside[branch, state] * scratch[branch, state]
    subtracted = np.dot(outside.T, scratch)
    for branch in range(branch_count):
        for state in range(state_count):
            scratch[branch, state] = outside[branch, state] * decay[branch, state]
    gradient = np.dot(scratch.T, inside)
    for row in range(state_count):
        for column in range(state_count):
            gap = eigenvalues[row] - eigenvalues[column]
            if abs(gap) > MIN_EIGENVALUE_GAP:
                gradient[row, column] = (gradient[row, column] - subtracted[row, column]) / gap
            elif row == column:
                gradient[row, row] = diagonal[row]
            else:
                gradient[row, column] = 0.0
                for branch in range(branch_count):
                    gradient[row, column] += (
                        branch_lengths[branch] * scratch[branch, row] * inside[branch, column]
                    )
    return gradient
