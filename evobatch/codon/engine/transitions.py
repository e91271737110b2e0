"""The transition matrices P = exp(t Q) of a substitution process for many times t, and their gradients."""

import math
from itertools import accumulate
from typing import Any, NamedTuple

import numpy as np

from evobatch.codon.engine import transition_kernels
from evobatch.numerics.arrays import BoolArray, Float64Array, IntArray
from evobatch.numerics.simd import BLOCK_WIDTH, allocate_aligned

# With fewer expected jumps, a branch has probabilities that are too small for an eigendecomposition.
MIN_LONG_BRANCH_JUMPS = 5.0
# The measured costs of a power of the jump matrix, of an eigendecomposition, and of one time under it. The
# unit is the cost of one term of the series for one time.
POWER_COST, DECOMPOSITION_COST, LONG_BRANCH_COST = 10.0, 1200.0, 300.0
# Below this product of eigenvalue gap and time, a divided difference of exp is replaced by the derivative.
MIN_EIGENVALUE_GAP = 1e-5
TIMES_PER_BATCH = 32


class Precision(NamedTuple):
    """A floating-point type and the numerical thresholds that suit it.

    Attributes
    ----------
    dtype : type
        The NumPy type of the transition matrices and messages.
    min_probability : float
        The floor of probabilities. A product of two must not be subnormal, because subnormal arithmetic
        is slow.
    series_tolerance : float
        The uniformisation series is truncated at this size of a term, relative to the term for three jumps.
    min_posterior : float
        A class adds nothing to the gradient at a site where its posterior probability is lower than this.
    """

    dtype: Any
    min_probability: float
    series_tolerance: float
    min_posterior: float


DOUBLE_PRECISION = Precision(np.float64, 0.0, 1e-12, 1e-16)
SINGLE_PRECISION = Precision(np.float32, 1e-16, 1e-7, 1e-7)


class Eigendecomposition:
    """The decomposition Q = R diag(λ) L, which gives P = I + R diag(expm1(t λ)) L.

    Using expm1 keeps the small entries of P accurate on short branches.

    Parameters
    ----------
    rate_matrix : (state_count, state_count) array
        The rate matrix Q, which must be reversible with respect to `frequencies`.
    frequencies : (state_count,) array
        The stationary distribution.
    """

    def __init__(self, rate_matrix: Float64Array, frequencies: Float64Array) -> None:
        sqrt_frequencies = np.sqrt(frequencies)
        eigenvalues, eigenvectors = np.linalg.eigh(
            rate_matrix * (sqrt_frequencies[:, None] / sqrt_frequencies)
        )
        # If rounding made the zero eigenvalue positive, exp(t λ) would diverge on a very long branch.
        self._eigenvalues, self._right_eigenvectors, self._left_eigenvectors = (
            np.minimum(eigenvalues, 0.0),
            eigenvectors / sqrt_frequencies[:, None],
            eigenvectors.T * sqrt_frequencies,
        )

    def compute_transition_matrices(self, times: Float64Array, min_probability: float) -> Float64Array:
        """Return P = exp(t Q) for each t in `times`, with every entry at least `min_probability`.

        The result has shape (time_count, state_count, state_count), and is neither transposed nor padded.
        """
        expm1_terms = np.expm1(times[:, None, None] * self._eigenvalues)
        matrices = (self._right_eigenvectors * expm1_terms) @ self._left_eigenvectors + np.eye(
            len(self._eigenvalues)
        )
        return np.maximum(matrices, min_probability, out=matrices)

    def compute_time_derivatives(self, times: Float64Array) -> Float64Array:
        """Return ∂P/∂t = Q P for each t in `times`, with shape (time_count, state_count, state_count)."""
        factors = self._eigenvalues * np.exp(times[:, None, None] * self._eigenvalues)
        return np.asarray((self._right_eigenvectors * factors) @ self._left_eigenvectors)

    def compute_gradient(
        self, times: Float64Array, matrix_gradients: Float64Array
    ) -> tuple[Float64Array, Float64Array, float]:
        """Backpropagate derivatives with respect to the transition matrices to the times and to Q.

        ∂ℓ/∂Q is the sum over the times of Lᵀ (G ∘ F) Rᵀ, where G = Rᵀ (∂ℓ/∂P) Lᵀ and
        F[i, j] = (exp(t λi) - exp(t λj)) / (λi - λj).

        Parameters
        ----------
        times : (time_count,) array
            The times t.
        matrix_gradients : (time_count, state_count, state_count) array
            ∂ℓ/∂P for each time, neither transposed nor padded.

        Returns
        -------
        time_gradient : (time_count,) array
        rate_matrix_gradient : (state_count, state_count) array
        scale_gradient : float
            The derivative in a factor that multiplies every P.
        """
        eigenvalues, times = self._eigenvalues, times[:, None, None]
        eigenbasis_gradients, expm1_terms = (
            self._right_eigenvectors.T @ matrix_gradients @ self._left_eigenvectors.T,
            np.expm1(times * eigenvalues),
        )
        eigenvalue_gaps, expm1_columns = eigenvalues[:, None] - eigenvalues, expm1_terms.transpose(0, 2, 1)
        divided_differences = times * (1 + (expm1_columns + expm1_terms) / 2)
        np.divide(
            expm1_columns - expm1_terms,
            eigenvalue_gaps,
            out=divided_differences,
            where=np.abs(eigenvalue_gaps) * times > MIN_EIGENVALUE_GAP,
        )
        mode_gradients = np.diagonal(eigenbasis_gradients, axis1=1, axis2=2) * (1 + expm1_terms[:, 0])
        summed_gradient = np.einsum("tij,tij->ij", eigenbasis_gradients, divided_differences)
        return (
            mode_gradients @ eigenvalues,
            self._left_eigenvectors.T @ summed_gradient @ self._right_eigenvectors.T,
            float(mode_gradients.sum()),
        )


class ProcessTransitions:
    """The transition matrices P = Σ_k w_k exp(t Q_k) of a process that draws its rate matrix for each branch.

    A process with a constant rate matrix has one component k, with weight 1. Each exponential is the series
    Σ_n Poisson(n; μ t) Bⁿ, with B = I + Q/μ (uniformisation), so all times share the powers of B. No term is
    negative, so the smallest entries of P keep their relative accuracy, in either precision. Long branches
    use an `Eigendecomposition` instead.

    Parameters
    ----------
    neighbours : (padded_state_count, entry_count) array
        The result of `list_neighbours`: the entries that can be nonzero in each row of a rate matrix.
    matrices : (time_count, padded_state_count, padded_state_count) array
        Output. `update` fills it with the transpose of each P, padded with unreachable states.
    precision : Precision
        The precision of `matrices`.
    """

    def __init__(self, neighbours: IntArray, matrices: Float64Array, precision: Precision) -> None:
        self._neighbours, self._matrices, self._precision = neighbours, matrices, precision
        self._constants = np.array([0.0, 1.0, precision.min_probability], precision.dtype)
        self._entries = np.empty(neighbours.shape, precision.dtype)
        self._inputs = b""
        self._decompositions: dict[bytes, Eigendecomposition] = {}

    def update(
        self,
        rate_matrices: Float64Array,
        weights: Float64Array,
        frequencies: Float64Array,
        times: Float64Array,
    ) -> None:
        """Compute the transition matrix of each of `times` (time_count,), unless no argument has changed.

        `rate_matrices` (component_count, state_count, state_count) are the Q_k, which must be reversible with
        respect to the stationary distribution `frequencies` (state_count,). `weights` (component_count,) are
        their probabilities w_k.
        """
        inputs = b"".join(array.tobytes() for array in (times, weights, frequencies, rate_matrices))
        if inputs == self._inputs:
            return
        self._inputs, self._weights, self._times = inputs, weights, times
        self._rate_matrices = rate_matrices
        self._jump_rates = -rate_matrices.diagonal(axis1=1, axis2=2).min(axis=1, initial=-1e-6)
        expected_jumps = self._jump_rates[:, None] * times
        self._assign_long_branches(expected_jumps, frequencies)
        self._sum_series(expected_jumps)
        state_count = len(frequencies)
        for component, batch, decomposition in self._long_branch_batches:
            self._matrices[batch, :state_count, :state_count] += weights[
                component
            ] * decomposition.compute_transition_matrices(times[batch], 0.0).transpose(0, 2, 1)
            self._matrices[batch] += self._precision.min_probability

    def _assign_long_branches(self, expected_jumps: Float64Array, frequencies: Float64Array) -> None:
        """Choose the times that use an eigendecomposition, and set their `expected_jumps` to -1 in place.

        `expected_jumps` (component_count, time_count) holds each μ t, and `frequencies` (state_count,) is the
        stationary distribution. The decompositions of the last call are reused for unchanged rate matrices.
        """
        previous_decompositions, self._decompositions = self._decompositions, {}
        # Each entry has a component, the indices of some of its long times, and its decomposition.
        self._long_branch_batches: list[tuple[int, IntArray, Eigendecomposition]] = []
        for component, jumps in enumerate(expected_jumps):
            if len(long_indices := _select_long_branches(jumps)):
                jumps[long_indices], rate_matrix = -1.0, self._rate_matrices[component]
                key = rate_matrix.tobytes() + frequencies.tobytes()
                self._decompositions[key] = previous_decompositions.get(key) or Eigendecomposition(
                    rate_matrix, frequencies
                )
                self._long_branch_batches += [
                    (component, long_indices[start : start + TIMES_PER_BATCH], self._decompositions[key])
                    for start in range(0, len(long_indices), TIMES_PER_BATCH)
                ]

    def _sum_series(self, expected_jumps: Float64Array) -> None:
        """Set the matrices to the weighted sum of the components' series.

        `expected_jumps` (component_count, time_count) holds each μ t, or -1 for a series that is omitted.
        """
        precision, (time_count, padded_count, _) = self._precision, self._matrices.shape
        self._term_counts = term_counts = [
            _count_series_terms(jumps, precision.series_tolerance)
            for jumps in expected_jumps.max(axis=1).tolist()
        ]
        self._term_bounds, term_count = np.array([0, *accumulate(term_counts)]), sum(term_counts)
        self._poisson_weights = np.empty((time_count, term_count))
        transition_kernels.compute_poisson_weights(
            expected_jumps, self._term_bounds, precision.min_probability**2, self._poisson_weights
        )
        self._powers = allocate_aligned((term_count, padded_count, padded_count), precision.dtype)
        diagonals = np.empty((term_count, padded_count))
        transition_kernels.compute_powers(
            self._rate_matrices, self._jump_rates, self._term_bounds, self._neighbours, self._constants,
            self._entries, self._powers, diagonals,
        )  # fmt: skip
        term_weights = self._poisson_weights * self._weights.repeat(term_counts)
        self._combine_powers(term_weights, self._matrices)
        # All sites share the rounding errors, which would accumulate unless each row of P sums to one.
        np.maximum(
            term_weights @ diagonals,
            precision.min_probability,
            out=self._matrices.reshape(time_count, -1)[:, :: padded_count + 1],
        )

    def _combine_powers(self, term_weights: Float64Array, output: Float64Array) -> None:
        """Set each matrix of `output` to the sum of the powers times its row of `term_weights`.

        The shapes are (time_count, padded_state_count, padded_state_count) and (time_count, term_count).
        """
        np.matmul(
            term_weights.astype(output.dtype),
            self._powers.reshape(len(self._powers), -1),
            output.reshape(len(output), -1),
        )

    def _differentiate_term_weights(self) -> Float64Array:
        """Return the derivative of each term's weight in the time, with shape (time_count, term_count)."""
        fluxes = self._poisson_weights * (self._weights * self._jump_rates).repeat(self._term_counts)
        fluxes[:, self._term_bounds[1:] - 1] = 0.0
        derivatives = -fluxes
        derivatives[:, 1:] += fluxes[:, :-1]
        return derivatives

    def compute_gradient(self, matrix_gradients: Float64Array) -> tuple[Float64Array, ...]:
        """Backpropagate `matrix_gradients` to the times, the rate matrices Q_k and their weights.

        `matrix_gradients` (time_count, padded_state_count, padded_state_count) holds the transpose of ∂ℓ/∂P,
        the log-likelihood's derivative in the transition matrix of each time.

        Returns
        -------
        time_gradient : (time_count,) array
        rate_matrix_gradients : (component_count, state_count, state_count) array
            Every entry of each Q_k is treated as independent. Only those of the neighbours are valid.
        weight_gradient : (component_count,) array
            The derivatives minus that of the first weight, which suffices because the weights sum to one.
        """
        powers, weights, state_count = self._powers, self._weights, self._rate_matrices.shape[1]
        flat_gradients = matrix_gradients.reshape(len(matrix_gradients), -1)
        term_gradients = flat_gradients @ powers.reshape(len(powers), -1).T
        time_gradient = np.vecdot(self._differentiate_term_weights(), term_gradients)
        weight_gradient = np.add.reduceat(
            np.vecdot(self._poisson_weights.T, term_gradients.T), self._term_bounds[:-1]
        )
        power_gradients = allocate_aligned(powers.shape, powers.dtype)
        np.matmul(
            self._poisson_weights.astype(powers.dtype).T,
            flat_gradients,
            power_gradients.reshape(len(powers), -1),
        )
        jump_gradients = np.zeros((len(weights), *powers.shape[1:]), powers.dtype)
        transition_kernels.backpropagate_powers(
            self._term_bounds, self._neighbours, self._constants, self._entries, powers, power_gradients,
            jump_gradients,
        )  # fmt: skip
        rate_matrix_gradients = (
            jump_gradients[:, :state_count, :state_count].mT * (weights / self._jump_rates)[:, None, None]
        )
        for component, batch, decomposition in self._long_branch_batches:
            batch_time_gradient, rate_matrix_gradient, scale_gradient = decomposition.compute_gradient(
                self._times[batch], matrix_gradients[batch, :state_count, :state_count].mT.astype(np.float64)
            )
            time_gradient[batch] += weights[component] * batch_time_gradient
            rate_matrix_gradients[component] += weights[component] * rate_matrix_gradient
            weight_gradient[component] += scale_gradient
        return time_gradient, rate_matrix_gradients, weight_gradient - weight_gradient[0]

    def compute_time_derivatives(self, factors: Float64Array, output: Float64Array) -> None:
        """Fill `output` with the transpose of each ∂P/∂t = Σ_k w_k Q_k P_k, times its entry of `factors`.

        `output` has shape (time_count, padded_state_count, padded_state_count), and `factors` (time_count,).
        """
        self._combine_powers(self._differentiate_term_weights() * factors[:, None], output)
        state_count = self._rate_matrices.shape[1]
        for component, batch, decomposition in self._long_branch_batches:
            derivatives = decomposition.compute_time_derivatives(self._times[batch])
            output[batch, :state_count, :state_count] += (
                derivatives.mT * (self._weights[component] * factors[batch])[:, None, None]
            )


def list_neighbours(is_connected: BoolArray) -> IntArray:
    """Return the columns that can be nonzero in each row of a rate matrix, as (padded_state_count, entry).

    `is_connected` (state_count, state_count) is the symmetric mask of the possible changes. The states are
    padded to a multiple of BLOCK_WIDTH. Each row includes its own state, and is filled up with other states.
    """
    state_count = len(is_connected)
    is_entry = np.eye(-(-state_count // BLOCK_WIDTH) * BLOCK_WIDTH, dtype=bool)
    is_entry[:state_count, :state_count] |= is_connected
    return np.argsort(~is_entry, kind="stable")[:, : is_entry.sum(axis=1).max()].copy()


def _select_long_branches(expected_jumps: Float64Array) -> IntArray:
    """Return the indices of the times for which an eigendecomposition is cheaper than more series terms.

    `expected_jumps` (time_count,) holds each time multiplied by the largest exit rate.
    """
    if expected_jumps.max() < 2 * MIN_LONG_BRANCH_JUMPS:
        return np.arange(0)
    order = np.argsort(-expected_jumps)[: np.count_nonzero(expected_jumps > MIN_LONG_BRANCH_JUMPS)]
    # Entry n is for the case that the n longest times use the decomposition.
    max_jumps = np.append(expected_jumps[order], MIN_LONG_BRANCH_JUMPS)
    costs = (max_jumps + 6 * np.sqrt(max_jumps)) * (POWER_COST + len(expected_jumps))
    costs[1:] += DECOMPOSITION_COST + LONG_BRANCH_COST * np.arange(1, len(costs))
    return order[: costs.argmin()]


def _count_series_terms(expected_jumps: float, tolerance: float) -> int:
    """Return the number of terms, at least 4, of the uniformisation series that reaches `tolerance`.

    `expected_jumps` is the Poisson mean, and `tolerance` bounds the weight of the first omitted term. For a
    mean of at most 3 it is relative to the term for three jumps, because two codons can be three jumps apart
    and that transition probability must be accurate too.
    """
    term_count, term = 4, math.exp(-expected_jumps) * expected_jumps**3 / 6 if expected_jumps > 3 else 1.0
    while term_count < expected_jumps or term * expected_jumps / term_count > tolerance:
        term, term_count = term * expected_jumps / term_count, term_count + 1
    return term_count
