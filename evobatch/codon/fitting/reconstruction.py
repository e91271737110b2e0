"""Marginal ancestral sequences under any fitted model, and the substitutions that they imply."""

from collections.abc import Iterator

import numpy as np

from evobatch.codon.engine.ancestors import BranchPartials, compute_transition_matrices, iter_branch_partials
from evobatch.codon.engine.likelihood import MixtureLikelihood
from evobatch.codon.fitting.fit_result import FitResult
from evobatch.codon.processes import (
    EpisodicProcess,
    build_rate_matrix,
    compute_state_frequencies,
    has_shared_root_draw,
    list_components,
)
from evobatch.codon.records import AncestralReconstruction
from evobatch.numerics.arrays import Float64Array, IntArray
from evobatch.phylo.clades import mark_descendants

# A class is skipped at a pattern, and a change map at all patterns, if its posterior is below this.
MIN_CLASS_POSTERIOR = 1e-6
# Patterns are processed in chunks, such that nodes × patterns is about this number.
VECTORS_PER_CHUNK = 200_000


def _iter_class_transitions(
    fit: FitResult, likelihood: MixtureLikelihood
) -> Iterator[tuple[Float64Array, Float64Array, Float64Array]]:
    """Yield the pattern posteriors, branch transition matrices and root frequencies of each kind of site.

    That is each class, rate class and map. The shapes are (pattern_count,), (branch_count, state_count,
    state_count) and (state_count,). A class that does not depend on the map has one map, and an item is
    skipped if all its posteriors are below MIN_CLASS_POSTERIOR. `likelihood` must have been evaluated at
    `fit`.
    """
    patterns, times = likelihood.patterns, fit.branch_times
    mutation_matrix = patterns.mutation_model.build_matrix(fit.parameter_values)
    codon_frequencies = patterns.mutation_model.compute_frequencies(fit.parameter_values)
    labels, map_posterior = likelihood.maps.labels, likelihood.map_posterior
    rates = likelihood.site_mixture.neutral_model.compute_rate_classes(fit.parameter_values)[1]
    root_branches = list(patterns.tree.children[-1])
    for class_index, site_class in enumerate(likelihood.site_classes):
        joint_posteriors = (
            map_posterior[:, None]
            * likelihood.class_weights[class_index]
            * likelihood.scaled_class_likelihoods[class_index]
            / likelihood.scaled_site_likelihoods
            * likelihood.compute_rate_posteriors(class_index)
        )
        if not site_class.labelled_processes:
            joint_posteriors = joint_posteriors.sum(axis=1, keepdims=True)
        frequencies = compute_state_frequencies(codon_frequencies, site_class.background_process)
        for rate_index, map_index in np.argwhere(joint_posteriors.max(axis=2) >= MIN_CLASS_POSTERIOR):
            process_indices = site_class.assign_process_indices(
                labels[map_index], mark_descendants(patterns.tree, labels[map_index] > 0)
            )
            scaled_times = rates[rate_index] * times
            if isinstance(site_class.background_process, EpisodicProcess) and has_shared_root_draw(
                patterns.tree, process_indices
            ):
                # One matrix must span both branches, so the root is placed at the end of the second.
                scaled_times[root_branches] = scaled_times[root_branches].sum(), 0.0
            transition_matrices = np.zeros((len(times), len(frequencies), len(frequencies)))
            for process_index in np.unique(process_indices):
                branch_mask = process_indices == process_index
                for weight, component in list_components(site_class.processes[process_index]):
                    rate_matrix = build_rate_matrix(patterns.genetic_code, mutation_matrix, component)
                    transition_matrices[branch_mask] += weight * compute_transition_matrices(
                        rate_matrix, frequencies, scaled_times[branch_mask]
                    )
            yield joint_posteriors[rate_index, map_index], transition_matrices, frequencies


def _iter_class_partials(
    fit: FitResult, likelihood: MixtureLikelihood, chunk_indices: IntArray
) -> Iterator[tuple[Float64Array, Float64Array, BranchPartials]]:
    """Yield each class and map's posteriors, transition matrices and partials at patterns `chunk_indices`.

    Patterns with a posterior below MIN_CLASS_POSTERIOR are omitted, and the others may span several items.
    The posteriors have one entry for each of the partials' `pattern_indices`, and the matrices have shape
    (branch_count, state_count, state_count). `likelihood` must have been evaluated at `fit`.
    """
    for class_posterior, transition_matrices, frequencies in _iter_class_transitions(fit, likelihood):
        pattern_indices = chunk_indices[class_posterior[chunk_indices] >= MIN_CLASS_POSTERIOR]
        for partials in iter_branch_partials(
            likelihood.patterns, transition_matrices, frequencies, pattern_indices
        ):
            yield class_posterior[partials.pattern_indices], transition_matrices, partials


def reconstruct_ancestors(fit: FitResult, likelihood: MixtureLikelihood) -> AncestralReconstruction:
    """Reconstruct the marginal ancestral sequences, averaging each site's classes by their posteriors.

    Parameters
    ----------
    fit : FitResult
        The fitted model.
    likelihood : MixtureLikelihood
        The likelihood evaluated at `fit`, as `build_fitted_likelihood` returns it.

    Returns
    -------
    AncestralReconstruction
        The most probable codon and amino acid with their posteriors, each of shape (node_count, site_count),
        and the branch, site and posterior of every substitution between those codons.
    """
    patterns = likelihood.patterns
    tree, codon_count, pattern_count = patterns.tree, len(patterns.genetic_code.codons), len(patterns.counts)
    amino_acid_codes, amino_acid_indices = np.unique(
        list(patterns.genetic_code.amino_acids.encode()), return_inverse=True
    )
    codons, amino_acids = np.zeros((2, tree.root_index + 1, pattern_count), dtype=np.int64)
    probability, amino_acid_probability, change_probabilities = np.zeros(
        (3, tree.root_index + 1, pattern_count)
    )
    chunk_size = max(16, VECTORS_PER_CHUNK // len(tree.parent_indices))
    for chunk_start in range(0, pattern_count, chunk_size):
        chunk_indices = np.arange(chunk_start, min(chunk_start + chunk_size, pattern_count))
        codon_posteriors = np.zeros((tree.root_index + 1, len(chunk_indices), codon_count))
        for class_posterior, _, partials in _iter_class_partials(fit, likelihood, chunk_indices):
            # A covarion process has two states for each codon.
            class_codon_posteriors = partials.node_posteriors.reshape(
                *partials.node_posteriors.shape[:2], -1, codon_count
            ).sum(axis=2)
            codon_posteriors[:, partials.pattern_indices - chunk_start] += (
                class_posterior[:, None] * class_codon_posteriors
            )
        amino_acid_posteriors = codon_posteriors @ np.eye(len(amino_acid_codes))[amino_acid_indices]
        codons[:, chunk_indices], probability[:, chunk_indices] = (
            codon_posteriors.argmax(axis=2),
            codon_posteriors.max(axis=2),
        )
        amino_acids[:, chunk_indices], amino_acid_probability[:, chunk_indices] = (
            amino_acid_codes[amino_acid_posteriors.argmax(axis=2)],
            amino_acid_posteriors.max(axis=2),
        )
        # A second pass is needed, because the codons at the ends of each branch are known only now.
        for class_posterior, transition_matrices, partials in _iter_class_partials(
            fit, likelihood, chunk_indices
        ):
            parent_states, child_states = (
                codons[tree.parent_indices[:-1]][:, partials.pattern_indices],
                codons[:-1, partials.pattern_indices],
            )
            branch, row = np.nonzero(parent_states != child_states)
            hidden_offsets = np.arange(0, transition_matrices.shape[1], codon_count)
            parent_states, child_states = (
                parent_states[branch, row] + hidden_offsets[:, None, None],
                child_states[branch, row] + hidden_offsets[:, None],
            )
            joint_posteriors = (
                partials.outside_partials[branch, row, parent_states]
                * transition_matrices[branch, parent_states, child_states]
                * partials.inside_partials[branch, row, child_states]
            )
            change_probabilities[branch, partials.pattern_indices[row]] += class_posterior[
                row
            ] * joint_posteriors.sum(axis=(0, 1))

    site_pattern_indices = patterns.site_pattern_indices
    codons = codons[:, site_pattern_indices]
    branch, site = np.nonzero(codons[:-1] != codons[tree.parent_indices[:-1]])
    return AncestralReconstruction(
        codons=codons.astype(np.uint8),
        probability=np.minimum(probability[:, site_pattern_indices], 1.0).astype(np.float32),
        amino_acids=amino_acids[:, site_pattern_indices].astype(np.uint8),
        amino_acid_probability=np.minimum(amino_acid_probability[:, site_pattern_indices], 1.0).astype(
            np.float32
        ),
        change_branch_indices=branch,
        change_site_indices=site,
        change_probabilities=np.minimum(change_probabilities[branch, site_pattern_indices[site]], 1.0),
    )
