"""A model's site classes as rate matrices per unit of branch length."""

from typing import NamedTuple

import numpy as np

from evobatch.codon.models.mixture import BranchLabelArray, ParameterValues, SiteMixture
from evobatch.codon.mutation import MutationModel
from evobatch.codon.processes import build_rate_matrix, compute_state_frequencies, list_components
from evobatch.numerics.arrays import Float64Array, IntArray
from evobatch.phylo.clades import mark_descendants
from evobatch.phylo.tree import Tree


class ScaledSiteClass(NamedTuple):
    """A site class as rate matrices on a tree. State s is sense codon s modulo the number of codons."""

    name: str
    weight: float
    root_frequencies: Float64Array
    # For each process, its components' generators (component, state, state) per unit of branch length,
    # and the probabilities (component,) with which it draws them for a branch.
    rate_matrices: tuple[Float64Array, ...]
    component_weights: tuple[Float64Array, ...]
    branch_process_indices: IntArray


def build_scaled_classes(
    mixture: SiteMixture,
    values: ParameterValues,
    *,
    mutation: MutationModel,
    tree: Tree,
    labels: BranchLabelArray | None = None,
) -> list[ScaledSiteClass]:
    """Build each site class's generators, scaled so that branch lengths are substitutions per codon.

    Parameters
    ----------
    mixture, values, mutation
        The model, its parameter values by name, and the mutation process.
    tree
        With branch lengths.
    labels
        Shape (branch,): each branch's label code, with 0 for the background, or a mask of the branches on
        which the trait changed. None labels no branch.

    Returns
    -------
    list of ScaledSiteClass
        In the order of the mixture's classes.
    """
    labels = np.zeros(tree.branch_count, dtype=np.int64) if labels is None else labels
    classes, clades = mixture.build_classes(values), mark_descendants(tree, labels > 0)
    length_fractions = mixture.compute_length_fractions(values, labels[None], np.ones(1), tree)
    scales = [
        mutation.compute_substitution_rate(omega, values)
        for omega in mixture.compute_scaling_omegas(values, length_fractions)
    ]
    mutation_rates = mutation.build_matrix(values)
    scaled_classes = []
    for site_class in classes:
        processes, process_indices = site_class.processes, site_class.assign_process_indices(labels, clades)
        if mixture.is_scaled_by_label and not site_class.labelled_processes:
            processes, process_indices = processes * len(scales), labels.astype(np.int64)
        matrices = tuple(
            np.array(
                [
                    build_rate_matrix(mutation.genetic_code, mutation_rates, component, scale)
                    for _, component in list_components(process)
                ]
            )
            for process, scale in zip(processes, scales, strict=False)
        )
        weights = tuple(np.array([weight for weight, _ in list_components(process)]) for process in processes)
        root_frequencies = compute_state_frequencies(
            mutation.compute_frequencies(values), site_class.background_process
        )
        scaled_classes.append(
            ScaledSiteClass(
                site_class.name, site_class.weight, root_frequencies, matrices, weights, process_indices
            )
        )
    return scaled_classes
