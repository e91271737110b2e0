"""Groups of site classes that share a state space, with their likelihoods and gradients."""

from collections.abc import Sequence
from itertools import chain, islice
from typing import Any, NamedTuple

import numpy as np

from evobatch.codon.engine.patterns import SitePatterns, SubtreePatterns
from evobatch.codon.engine.pruning import PruningEngine, PruningGradient
from evobatch.codon.engine.transitions import Precision
from evobatch.codon.engine.weighted_maps import WeightedMaps
from evobatch.codon.models.mixture import SiteClass
from evobatch.codon.neutral_model import NeutralModel
from evobatch.codon.processes import (
    CovarionProcess,
    SubstitutionProcess,
    build_rate_matrix,
    compute_state_frequencies,
    fill_generator_diagonal,
    list_components,
)
from evobatch.numerics.arrays import BoolArray, Float64Array
from evobatch.phylo.clades import mark_descendants


class GroupGradient(NamedTuple):
    """The gradient of a weighted sum of a group's log-likelihoods.

    Attributes
    ----------
    times : (branch_count,) array
        The derivatives with respect to the branch times.
    mutation_matrix : (codon_count, codon_count) array
        The derivatives with respect to the mutation rates.
    codon_frequencies : (codon_count,) array
        The derivatives with respect to the codon frequencies at the root.
    rates : (rate_count,) array
        The derivatives with respect to the rates of the rate classes.
    process_inputs : list of float
        The derivatives with respect to the entries of `ClassGroup.flatten_inputs`.
    """

    times: Float64Array
    mutation_matrix: Float64Array
    codon_frequencies: Float64Array
    rates: Float64Array
    process_inputs: list[float]


class ClassGroup:
    """Site classes that are pruned together on the state space of sense codons.

    `classes` maps each class's index in the mixture to the class. A class has one row of log-likelihoods for
    each of `maps` if it depends on the branch labels, and otherwise a single row.

    `patterns` is the alignment with its tree, `neutral_model` gives the rate classes and the kinds of
    mutation, `precision` is that of pruning, and `is_differentiable` says whether to keep the partial
    likelihoods that gradients need.
    """

    def __init__(
        self,
        patterns: SitePatterns,
        maps: WeightedMaps,
        classes: dict[int, SiteClass],
        neutral_model: NeutralModel,
        precision: Precision,
        is_differentiable: bool,
    ) -> None:
        self.patterns = patterns
        self.rows_by_class: dict[int, slice] = {}
        # For each distinct process: the index of a class that has it, and its position in that class.
        self.process_locations: list[tuple[int, int]] = []
        index_by_process: dict[SubstitutionProcess, int] = {}
        process_indices: list[Any] = []
        clade_mask = maps.clade_mask
        if clade_mask is None:
            has_clade_scope = any(site_class.label_scope == "clade" for site_class in classes.values())
            clade_mask = (
                mark_descendants(patterns.tree, maps.labels > 0) if has_clade_scope else maps.labels > 0
            )
        for class_index, site_class in classes.items():
            for position, process in enumerate(site_class.processes):
                if process not in index_by_process:
                    index_by_process[process] = len(index_by_process)
                    self.process_locations.append((class_index, position))
            class_processes = np.array([index_by_process[process] for process in site_class.processes])
            rows = class_processes[
                site_class.assign_process_indices(maps.labels, clade_mask)[
                    : None if site_class.labelled_processes else 1
                ]
            ]
            self.rows_by_class[class_index] = slice(len(process_indices), len(process_indices) + len(rows))
            process_indices.extend(rows)
        max_change_count = 3 if neutral_model.has_multinucleotide_changes else 1
        self.pruning = PruningEngine(
            self._select_subtree_patterns(),
            np.array(process_indices),
            neutral_model.rate_class_count,
            self._mark_connected_states(patterns.genetic_code.difference_counts <= max_change_count),
            precision,
            is_differentiable,
        )
        self._cache_key: tuple[object, ...] = ()
        is_synonymous = patterns.genetic_code.is_synonymous
        # 1 at the synonymous changes, and 1 at the others, as (2, codon, codon).
        self._kind_masks = np.array([is_synonymous, ~is_synonymous], dtype=np.float64)

    def _select_subtree_patterns(self) -> SubtreePatterns:
        """Return the subtree patterns on this group's state space."""
        return self.patterns.subtree_patterns

    def _mark_connected_states(self, is_mutation: BoolArray) -> BoolArray:
        """Return the mask (state, state) of the possible changes, which is `is_mutation` (codon, codon)."""
        return is_mutation

    def select_processes(self, classes: Sequence[SiteClass]) -> list[Any]:
        """Return this group's distinct processes, taken from all the `classes` of the mixture.

        They are in the order of `process_locations`.
        """
        return [classes[class_index].processes[position] for class_index, position in self.process_locations]

    def flatten_inputs(self, classes: Sequence[SiteClass]) -> list[Any]:
        """Return the numbers that define this group's processes, taken from all the mixture's `classes`.

        They are the four fields of a covarion process, or the dN/dS values and then the weights of any other.
        """
        inputs: list[Any] = []
        for process in self.select_processes(classes):
            weights, omegas = zip(*list_components(process), strict=True)
            inputs += process if isinstance(process, CovarionProcess) else omegas + weights
        return inputs

    def evaluate(
        self,
        classes: Sequence[SiteClass],
        mutation_matrix: Float64Array,
        codon_frequencies: Float64Array,
        rates: Float64Array,
        times: Float64Array,
    ) -> Float64Array:
        """Return the log-likelihoods of this group's classes, as (rate_count, row_count, pattern_count).

        `rows_by_class` gives each class's rows. `classes` lists all classes of the mixture, `mutation_matrix`
        (codon_count, codon_count) holds the mutation rates, `codon_frequencies` (codon_count,) their
        stationary distribution, `rates` (rate_count,) those of the rate classes,
        and `times` (branch_count,) the branch times. The last result is cached, so a change in the class
        weights alone needs no pruning.
        """
        self.current_processes, self._mutation_matrix = self.select_processes(classes), mutation_matrix
        self._codon_frequencies = codon_frequencies
        cache_key = (self.current_processes, times.tobytes(), rates.tobytes(), mutation_matrix.tobytes())
        if cache_key != self._cache_key:
            component_weights = [
                np.array([max(weight, 0.0) for weight, _ in list_components(process)])
                for process in self.current_processes
            ]
            rate_matrices = self._build_rate_matrices()
            frequencies = compute_state_frequencies(codon_frequencies, self.current_processes[0])
            self._log_likelihoods = self._run_pruning(
                rate_matrices, component_weights, rates, frequencies, times
            )
            self._cache_key = cache_key
        return self._log_likelihoods

    def _list_omegas(self) -> list[list[Any]]:
        """Return the dN/dS of each component of each of `current_processes`."""
        return [[omega for _, omega in list_components(process)] for process in self.current_processes]

    def _build_rate_matrices(self) -> list[Float64Array]:
        """Return the rate matrices (component, state, state) of each of `current_processes`."""
        # A rate matrix is linear in dN/dS.
        synonymous_part, nonsynonymous_part = fill_generator_diagonal(
            self._mutation_matrix * self._kind_masks
        )
        return [
            np.array(omegas)[:, None, None] * nonsynonymous_part + synonymous_part
            for omegas in self._list_omegas()
        ]

    def _run_pruning(
        self,
        rate_matrices: Sequence[Float64Array],
        component_weights: Sequence[Float64Array],
        rates: Float64Array,
        frequencies: Float64Array,
        times: Float64Array,
    ) -> Float64Array:
        """Return the site log-likelihoods of this group, as (rate_count, row_count, pattern_count).

        For each process, `rate_matrices` has an array (component, state, state) and `component_weights` the
        components' probabilities. `rates` (rate_count,) multiply the branch `times` (branch_count,), and
        `frequencies` (state,) is the stationary distribution. A row is one site class on one branch
        labelling.
        """
        return self.pruning.compute_log_likelihoods(
            rate_matrices, component_weights, rates, frequencies, times
        )

    def compute_gradient(self, weights: Float64Array) -> GroupGradient:
        """Return the gradient of Σ `weights` × the log-likelihoods that `evaluate` last returned.

        `weights` has their shape, (rate_count, row_count, pattern_count). The result has the derivatives in
        the branch times, the mutation matrix, the rates of the rate classes and the process parameters.
        """
        gradient = self.pruning.compute_gradient(self._distribute_weights(weights))
        mutation_gradient, input_gradient = self._transform_generator_gradients(gradient)
        frequency_gradient = self._transform_frequency_gradient(gradient.frequencies)
        return GroupGradient(
            gradient.times, mutation_gradient, frequency_gradient, gradient.rates, input_gradient
        )

    def _transform_frequency_gradient(self, state_gradient: Float64Array) -> Float64Array:
        """Convert `state_gradient`, in the root frequencies (state_count,), to codons (codon_count,)."""
        hidden_frequencies = compute_state_frequencies(np.ones(1), self.current_processes[0])
        return hidden_frequencies @ state_gradient.reshape(len(hidden_frequencies), -1)

    def _distribute_weights(self, weights: Float64Array) -> Float64Array:
        """Return `weights` (rate_count, row_count, pattern_count) unchanged.

        A subclass that prunes other patterns than the alignment's maps the last axis to those.
        """
        return weights

    def _transform_generator_gradients(self, gradient: PruningGradient) -> tuple[Float64Array, list[float]]:
        """Convert `gradient`, which is in each process's rate matrices and weights, to the model's inputs.

        The results are the derivatives in the mutation matrix (codon_count, codon_count), and a flat list
        with, for each process in turn, those in its components' dN/dS values and then in their weights.
        """
        mutation_gradient, omega_gradient = self._split_rate_gradients(
            _compute_rate_gradients(np.concatenate(gradient.generators)), list(chain(*self._list_omegas()))
        )
        input_gradient, omega_derivatives = [], iter(omega_gradient)
        for weight_gradient in gradient.weights:
            input_gradient += [*islice(omega_derivatives, len(weight_gradient)), *weight_gradient.tolist()]
        return mutation_gradient, input_gradient

    def _split_rate_gradients(
        self, rate_gradients: Any, omegas: Sequence[Any]
    ) -> tuple[Float64Array, list[float]]:
        """Convert `rate_gradients` to gradients with respect to the mutation matrix and `omegas`.

        `rate_gradients` has one (codon_count, codon_count) matrix of derivatives with respect to the
        off-diagonal rates for each dN/dS in `omegas`. The first result has that shape too, and the second
        has one entry for each dN/dS.
        """
        flat_gradients, masks = np.reshape(rate_gradients, (len(omegas), -1)), self._kind_masks.reshape(2, -1)
        mutation_gradients = np.array([[1.0] * len(omegas), omegas]) @ flat_gradients * masks
        omega_gradient = flat_gradients @ (self._mutation_matrix.ravel() * masks[1])
        return np.add(*mutation_gradients).reshape(self._mutation_matrix.shape), omega_gradient.tolist()

    def compute_site_gradients(self, weights: Float64Array) -> Float64Array:
        """Return each pattern's term of the gradient of Σ `weights` × log-likelihoods in the branch times.

        `weights` has shape (rate_count, row_count, pattern_count), and the result (branch_count,
        pattern_count).
        """
        return self.pruning.compute_site_gradients(weights)


class CovarionGroup(ClassGroup):
    """One covarion-like class, whose states are pairs of a codon and a hidden dN/dS category."""

    def _mark_connected_states(self, is_mutation: BoolArray) -> BoolArray:
        """Return the mask (state, state) of the possible changes, given `is_mutation` (codon, codon).

        They are the mutations within each of the two categories, and the switches between them.
        """
        is_switch = np.eye(len(is_mutation), dtype=bool)
        return np.block([[is_mutation, is_switch], [is_switch, is_mutation]])

    def _build_rate_matrices(self) -> list[Float64Array]:
        """Return a list with the rate matrix of the one process, as (1, state, state)."""
        code, process = self.patterns.genetic_code, self.current_processes[0]
        return [build_rate_matrix(code, self._mutation_matrix, process)[None]]

    def _transform_generator_gradients(self, gradient: PruningGradient) -> tuple[Float64Array, list[float]]:
        """Convert `gradient`, which is in the rate matrix and root frequencies, to the model's inputs.

        The results are the derivatives in the mutation matrix (codon_count, codon_count), and a list of those
        in [omega1, omega2, p1, delta]: the two dN/dS values, the fraction of time at the first, and the rate
        of switching between them.
        """
        omega1, omega2, p1, delta = self.current_processes[0]
        codon_count, frequency_gradient = len(self._mutation_matrix), gradient.frequencies
        rate_gradient = _compute_rate_gradients(gradient.generators[0])[0]
        diagonal_blocks = [
            rate_gradient[:codon_count, :codon_count],
            rate_gradient[codon_count:, codon_count:],
        ]
        mutation_gradient, omega_gradient = self._split_rate_gradients(diagonal_blocks, (omega1, omega2))
        upper_block_term, lower_block_term = (
            np.trace(rate_gradient, codon_count) / (2 * p1),
            np.trace(rate_gradient, -codon_count) / (2 * (1 - p1)),
        )
        root_term = (
            frequency_gradient[:codon_count] - frequency_gradient[codon_count:]
        ) @ self._codon_frequencies
        return (
            mutation_gradient,
            [
                *omega_gradient,
                root_term + delta * (lower_block_term / (1 - p1) - upper_block_term / p1),
                upper_block_term + lower_block_term,
            ],
        )


class SynonymousGroup(ClassGroup):
    """One class with dN/dS = 0, pruned only on the few states and site patterns that are possible for it."""

    def _select_subtree_patterns(self) -> SubtreePatterns:
        """Return the subtree patterns on the reduced state space, and store the indices of its states."""
        self.synonymous_patterns = self.patterns.synonymous_patterns
        self.submatrix_indices = np.ix_(
            self.synonymous_patterns.codon_indices, self.synonymous_patterns.codon_indices
        )
        return self.synonymous_patterns.subtree_patterns

    def _mark_connected_states(self, is_mutation: BoolArray) -> BoolArray:
        """Return the synonymous changes of `is_mutation` (codon, codon), on the reduced state space."""
        return np.asarray((is_mutation & self.patterns.genetic_code.is_synonymous)[self.submatrix_indices])

    def _run_pruning(
        self,
        rate_matrices: Sequence[Float64Array],
        component_weights: Sequence[Float64Array],
        rates: Float64Array,
        frequencies: Float64Array,
        times: Float64Array,
    ) -> Float64Array:
        """Return log-likelihoods (rate_count, 1, pattern_count), summed over the synonymous codon families.

        `rate_matrices` holds one array (1, codon_count, codon_count), and `component_weights` its weight
        (1,). `rates` (rate_count,) multiply the branch `times` (branch_count,), and `frequencies`
        (codon_count,) is the stationary distribution. A pattern that needs a nonsynonymous substitution gets
        -inf. The family posteriors are stored for the gradients.
        """
        codon_indices, _, pattern_indices, log_weights = self.synonymous_patterns
        family_log_likelihoods = log_weights + super()._run_pruning(
            [rate_matrices[0][0][self.submatrix_indices][None]],
            component_weights,
            rates,
            frequencies[codon_indices],
            times,
        )
        log_likelihoods = np.full((len(rates), 1, len(self.patterns.counts)), -np.inf)
        for rate_index in range(len(rates)):
            np.logaddexp.at(
                log_likelihoods[rate_index, 0], pattern_indices, family_log_likelihoods[rate_index, 0]
            )
        self.family_posteriors = np.exp(family_log_likelihoods - log_likelihoods[..., pattern_indices])
        return log_likelihoods

    def _distribute_weights(self, weights: Float64Array) -> Float64Array:
        """Divide `weights` (rate_count, 1, pattern_count) among each pattern's synonymous codon families.

        Each family gets its posterior share. The result's last axis has one entry for each pair of a pattern
        and a compatible family, in the order of `synonymous_patterns`.
        """
        return weights[..., self.synonymous_patterns.pattern_indices] * self.family_posteriors

    def _transform_frequency_gradient(self, state_gradient: Float64Array) -> Float64Array:
        """Convert `state_gradient`, in the reduced root frequencies (state,), to codons (codon_count,)."""
        return np.bincount(
            self.synonymous_patterns.codon_indices, state_gradient, len(self._codon_frequencies)
        )

    def _transform_generator_gradients(self, gradient: PruningGradient) -> tuple[Float64Array, list[float]]:
        """Convert `gradient`, which is in the rate matrix of the reduced state space, to the model's inputs.

        The results are the derivatives in the mutation matrix (codon_count, codon_count), and [0.0, 0.0] for
        the class's dN/dS and its weight, which are constants.
        """
        mutation_gradient = np.zeros_like(self._mutation_matrix)
        mutation_gradient[self.submatrix_indices] = _compute_rate_gradients(gradient.generators[0])[0]
        return mutation_gradient * self.patterns.genetic_code.is_synonymous, [0.0, 0.0]

    def compute_site_gradients(self, weights: Float64Array) -> Float64Array:
        """Return each pattern's term of the gradient of Σ `weights` × log-likelihoods in the branch times.

        `weights` has shape (rate_count, 1, pattern_count), and the result (branch_count, pattern_count). A
        pattern that needs a nonsynonymous substitution gets zeros.
        """
        site_gradients = np.zeros((self.patterns.tree.branch_count, weights.shape[-1]))
        family_gradients = self.pruning.compute_site_gradients(self._distribute_weights(weights))
        pattern_indices, first_rows = np.unique(self.synonymous_patterns.pattern_indices, return_index=True)
        site_gradients[:, pattern_indices] = np.add.reduceat(family_gradients, first_rows, axis=1)
        return site_gradients


def _compute_rate_gradients(rate_matrix_gradients: Float64Array) -> Float64Array:
    """Convert `rate_matrix_gradients` to derivatives with respect to the off-diagonal rates.

    The argument treats all entries of a rate matrix as independent, whereas each off-diagonal rate is also
    subtracted from the diagonal entry of its row. Both arrays have shape
    (component_count, state_count, state_count).
    """
    return rate_matrix_gradients - np.diagonal(rate_matrix_gradients, axis1=1, axis2=2)[:, :, None]
