"""Site likelihoods of many site classes on one state space, with every shared subtree computed once."""

from collections.abc import Callable, Sequence
from functools import cached_property
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np

from evobatch.codon.engine import kernels
from evobatch.codon.engine.patterns import SubtreePatterns
from evobatch.codon.engine.transitions import Precision, ProcessTransitions, list_neighbours
from evobatch.numerics.arrays import BoolArray, Float64Array, IntArray
from evobatch.numerics.simd import allocate_aligned

MIN_LIKELIHOOD = 1e-300


class PruningGradient(NamedTuple):
    """The gradient of a weighted sum of log-likelihoods.

    Attributes
    ----------
    times : (branch_count,) array
        The derivatives with respect to the branch times.
    generators : list of (component_count, state_count, state_count) arrays
        For each process, the derivatives with respect to its rate matrices, with every entry treated as
        independent. Those of the diagonal and of the connected states are valid.
    weights : list of (component_count,) arrays
        For each process, the derivatives with respect to its components' weights, up to a constant.
    rates : (rate_count,) array
        The derivatives with respect to the rates of the rate classes.
    frequencies : (state_count,) array
        The derivatives with respect to the root frequencies.
    """

    times: Float64Array
    generators: list[Float64Array]
    weights: list[Float64Array]
    rates: Float64Array
    frequencies: Float64Array


class PruningEngine:
    """The buffers and kernel calls that prune a set of site classes on one state space.

    Parameters
    ----------
    subtree_patterns : SubtreePatterns
        The tree and the tip data.
    process_indices : (class_count, branch_count) array
        The substitution process of each class on each branch.
    rate_count : int
        The number of rate classes. Every class is pruned at each of their rates.
    is_connected : (state_count, state_count) array
        The changes of state that can have a positive rate. The states may be several copies of the observed
        ones, which the tip data do not distinguish.
    precision : Precision
        The precision of the messages and transition matrices.
    is_differentiable : bool
        Whether to keep all messages for gradients. If false, a message's memory is reused once it is read.
    """

    def __init__(
        self,
        subtree_patterns: SubtreePatterns,
        process_indices: IntArray,
        rate_count: int,
        is_connected: BoolArray,
        precision: Precision,
        is_differentiable: bool,
    ) -> None:
        # The plan treats each pair of a process and a rate class as a process.
        scaled_indices = rate_count * process_indices + np.arange(rate_count)[:, None, None]
        self._plan = plan = subtree_patterns.get_pruning_plan(
            scaled_indices.reshape(-1, process_indices.shape[1])
        )
        link_processes, self._link_rate_indices = np.divmod(plan.links[:, 0], rate_count)
        self._index_pool, self._allowed_states = (
            subtree_patterns.index_pool,
            subtree_patterns.list_allowed_states(len(is_connected) // subtree_patterns.tip_partials.shape[1]),
        )
        self._precision, self._branch_count, dtype = precision, process_indices.shape[1], precision.dtype
        self._neighbours = list_neighbours(is_connected)
        self._padded_count = padded_count = len(self._neighbours)
        link_bounds = np.searchsorted(link_processes, np.arange(process_indices.max() + 2)).tolist()
        # The rows of `plan.links` for each process that occurs on at least one branch.
        self._link_slices = {
            process_index: slice(*span)
            for process_index, span in enumerate(pairwise(link_bounds))
            if span[0] < span[1]
        }
        self._message_offsets, row_count = (
            plan.persistent_layout if is_differentiable else plan.reusing_layout
        )
        self._messages, self._rescale_counts = (
            allocate_aligned((row_count, padded_count), dtype),
            np.zeros(row_count, dtype=np.int64),
        )
        self._messages[0] = 1.0
        self._transition_matrices = allocate_aligned((len(plan.links), padded_count, padded_count), dtype)
        self._constants = np.array([0.0, 1.0, precision.min_probability], dtype)
        self._workspace = allocate_aligned((2, kernels.ROWS_PER_BLOCK, padded_count), dtype)
        self._frequencies = np.zeros(padded_count)
        self._likelihoods = np.empty((len(plan.root_step_indices), subtree_patterns.pattern_count))
        self._root_rescale_counts = np.empty(self._likelihoods.shape, dtype=np.int64)
        self._is_differentiable = is_differentiable
        self._transitions_by_process: dict[int, ProcessTransitions] = {}

    def compute_log_likelihoods(
        self,
        rate_matrices: Sequence[Float64Array],
        component_weights: Sequence[Float64Array],
        rates: Float64Array,
        frequencies: Float64Array,
        times: Float64Array,
    ) -> Float64Array:
        """Compute the log-likelihood of every site pattern under every class.

        Parameters
        ----------
        rate_matrices : sequence of (component_count, state_count, state_count) arrays
            The rate matrices of each process, which must be reversible with respect to `frequencies`.
        component_weights : sequence of (component_count,) arrays
            The probabilities with which each process draws them for a branch.
        rates : (rate_count,) array
            The factor by which each rate class multiplies the times.
        frequencies : (state_count,) array
            The stationary distribution that all processes share.
        times : (branch_count,) array
            The branch times, in the time unit of `rate_matrices`.

        Returns
        -------
        log_likelihoods : (rate_count, class_count, pattern_count) array
            The natural logarithm of each likelihood, which is at least MIN_LIKELIHOOD before rescaling.
        """
        self._rate_matrices, self._frequencies[: len(frequencies)] = rate_matrices, frequencies
        self._link_times = np.append(times, 0.0)[self._plan.links[:, 1:]].sum(axis=1)
        self._link_rates = rates[self._link_rate_indices]
        scaled_times = self._link_times * self._link_rates
        for process_index, link_slice in self._link_slices.items():
            transitions = self._transitions_by_process.get(process_index) or ProcessTransitions(
                self._neighbours, self._transition_matrices[link_slice], self._precision
            )
            transitions.update(
                rate_matrices[process_index],
                component_weights[process_index],
                frequencies,
                scaled_times[link_slice],
            )
            if self._is_differentiable:
                self._transitions_by_process[process_index] = transitions
        self._run_kernel(kernels.run_pruning, self._likelihoods, self._root_rescale_counts)
        np.maximum(self._likelihoods, MIN_LIKELIHOOD, out=self._likelihoods)
        log_likelihoods = np.log(self._likelihoods) - self._root_rescale_counts * np.log(
            kernels.RESCALE_FACTOR
        )
        return log_likelihoods[self._plan.class_root_indices.reshape(len(rates), -1)]

    def _run_kernel(self, kernel: Callable[..., None], *extra_arguments: Any) -> None:
        """Call `kernel`, a traversal from `kernels`, with the ten shared arguments and `extra_arguments`.

        `extra_arguments` are the kernel's remaining array arguments, after `workspace`.
        """
        kernel(
            self._plan.steps, self._index_pool, self._message_offsets, self._allowed_states,
            self._frequencies, self._transition_matrices, self._messages, self._rescale_counts,
            self._constants, self._workspace, *extra_arguments,
        )  # fmt: skip

    def compute_gradient(self, weights: Float64Array) -> PruningGradient:
        """Return the gradient of Σ `weights` × log-likelihoods at the last `compute_log_likelihoods` call.

        `weights` has shape (rate_count, class_count, pattern_count).
        """
        links, (*buffers, transition_gradients) = self._plan.links, self._reverse_buffers
        link_visited_mask, frequency_gradient = (
            np.zeros(len(links), dtype=np.int64),
            np.zeros(self._padded_count),
        )
        self._run_kernel(
            kernels.backpropagate_pruning,
            *self._compute_root_adjoints(weights),
            *buffers,
            np.empty((2, kernels.ROWS_PER_BLOCK), dtype=np.int64),
            link_visited_mask,
            transition_gradients,
            frequency_gradient,
        )
        transition_gradients[link_visited_mask == 0] = 0.0
        link_gradient = np.empty(len(links))
        rate_matrix_gradients = [np.zeros(matrices.shape) for matrices in self._rate_matrices]
        weight_gradients = [np.zeros(len(matrices)) for matrices in self._rate_matrices]
        for index, link_slice in self._link_slices.items():
            link_gradient[link_slice], rate_matrix_gradients[index], weight_gradients[index] = (
                self._transitions_by_process[index].compute_gradient(transition_gradients[link_slice])
            )
        time_gradient = np.bincount(
            links[:, 1:].ravel() + 1, (link_gradient * self._link_rates).repeat(2), self._branch_count + 1
        )
        return PruningGradient(
            time_gradient[1:],
            rate_matrix_gradients,
            weight_gradients,
            np.bincount(self._link_rate_indices, link_gradient * self._link_times),
            frequency_gradient[: self._allowed_states.shape[1]],
        )

    def compute_site_gradients(self, weights: Float64Array) -> Float64Array:
        """Return each pattern's term of the gradient of Σ `weights` × log-likelihoods in the branch times.

        `weights` has shape (rate_count, class_count, pattern_count), and the result (branch_count,
        pattern_count).
        """
        dtype, pattern_count = self._precision.dtype, weights.shape[-1]
        # The buffer of the transition gradients is free between calls of `compute_gradient`.
        transition_derivatives = self._reverse_buffers[-1]
        for process_index, link_slice in self._link_slices.items():
            self._transitions_by_process[process_index].compute_time_derivatives(
                self._link_rates[link_slice], transition_derivatives[link_slice]
            )
        buffers = self._allocate_adjoints(*self._plan.per_pattern_layout)
        site_gradients = np.zeros((self._branch_count + 1, pattern_count))
        self._run_kernel(
            kernels.accumulate_site_gradients, *self._compute_root_adjoints(weights), *buffers,
            self._root_rescale_counts, self._plan.links, transition_derivatives,
            np.empty((pattern_count, self._padded_count), dtype), site_gradients,
        )  # fmt: skip
        return site_gradients[1:]

    def _compute_root_adjoints(self, weights: Float64Array) -> tuple[Float64Array, IntArray]:
        """Return the derivatives of Σ `weights` × log-likelihoods with respect to the stored likelihoods.

        `weights` has shape (rate_count, class_count, pattern_count), and the derivatives (root_count,
        pattern_count). The second result (step_count,) is 1 at each root step with a nonzero derivative, and
        otherwise 0.
        """
        root_weights = np.zeros_like(self._likelihoods)
        for root_index, class_weights in zip(
            self._plan.class_root_indices, np.concatenate(weights), strict=True
        ):
            root_weights[root_index] += class_weights
        root_weights[
            (self._likelihoods <= MIN_LIKELIHOOD) | (root_weights < self._precision.min_posterior)
        ] = 0.0
        active_mask = np.zeros(len(self._plan.steps), dtype=np.int64)
        active_mask[self._plan.root_step_indices] = root_weights.any(axis=1)
        return root_weights / self._likelihoods, active_mask

    def _allocate_adjoints(self, adjoint_offsets: IntArray, row_count: int) -> tuple[Any, ...]:
        """Return the scratch arguments of a reverse-pass kernel, for an adjoint buffer of `row_count` rows.

        They are `adjoint_offsets` (step_count,), which gives each step's first row and is unchanged; the
        buffer (row_count, padded_state_count); and a rescale count buffer (ROWS_PER_BLOCK,).
        """
        adjoints = allocate_aligned((row_count, self._padded_count), self._precision.dtype)
        adjoints[0] = 0.0
        block_rescale_counts = np.empty(kernels.ROWS_PER_BLOCK, dtype=np.int64)
        return (
            adjoint_offsets,
            adjoints,
            block_rescale_counts,
        )

    @cached_property
    def _reverse_buffers(self) -> tuple[Any, ...]:
        """The scratch and output arrays of `backpropagate_pruning`, which each reverse pass overwrites.

        They are the adjoint offsets (step_count,), the adjoints (row_count, padded_state_count), the block
        rescale counts (ROWS_PER_BLOCK,), and the transition gradients (link_count, padded_state_count,
        padded_state_count).
        """
        transition_gradients = allocate_aligned(self._transition_matrices.shape, self._precision.dtype)
        return *self._allocate_adjoints(*self._plan.reusing_layout), transition_gradients
