"""Fitting with the taxa in one fixed order, so that the order in a user's files cannot change a result.

On a likelihood with flat ridges, rounding errors can steer a search, and they depend on the order of sums.
"""

from dataclasses import replace

import numpy as np

from evobatch.codon.fitting.fit_result import FitResult
from evobatch.codon.fitting.fitter import ModelFitter, SequenceFitCache
from evobatch.codon.models.analysis_plan import AnalysisOptions
from evobatch.codon.models.catalogue import get_model
from evobatch.numerics.arrays import IntArray
from evobatch.phylo.tree import Tree


def sort_tree(tree: Tree) -> tuple[Tree, IntArray]:
    """Return `tree` with its nodes numbered by their tips' names, and each new branch's old index (branch,).

    Tips are in alphabetical order. Internal nodes are ordered by their number of tips, then by the first.
    """
    first_names = [*tree.tip_names, *[max(tree.tip_names)] * (tree.root_index + 1 - tree.tip_count)]
    for node, parent in enumerate(tree.parent_indices[:-1].tolist()):
        first_names[parent] = min(first_names[parent], first_names[node])
    clade_sizes = tree.sum_over_descendant_tips(np.ones(tree.tip_count)).tolist()
    old_nodes = np.array(
        sorted(range(len(first_names)), key=lambda node: (clade_sizes[node], first_names[node]))
    )
    old_branches = old_nodes[:-1]
    sorted_tree = Tree(
        tuple(sorted(tree.tip_names)),
        np.append(old_nodes.argsort()[tree.parent_indices[old_branches]], -1),
        tree.branch_lengths[old_branches],
        tuple(tree.branch_labels[branch] for branch in old_branches),
    )
    return sorted_tree, old_branches


class SortedModelFitter(ModelFitter):
    """Fits models that need no trait on the sorted tree, and returns the fits on the original tree.

    `fit_cache`, `options` and `foreground_labels` are as for `ModelFitter`. `sorted_cache` holds the gene on
    the tree from `sort_tree`, and `old_branches` (branch,) is that function's second result.
    """

    def __init__(
        self,
        fit_cache: SequenceFitCache,
        options: AnalysisOptions,
        foreground_labels: IntArray | None,
        sorted_cache: SequenceFitCache,
        old_branches: IntArray,
    ) -> None:
        super().__init__(fit_cache, options, None, foreground_labels)
        sorted_labels = None if foreground_labels is None else foreground_labels[old_branches]
        self._sorted_fitter = ModelFitter(sorted_cache, options, None, sorted_labels)
        self._new_branches = old_branches.argsort()

    def fit(self, name: str) -> FitResult:
        """Return the maximum-likelihood fit of the model `name`, with its branches in the original order."""
        fit, objective = self._sorted_fitter.fit(name), self.build_objective(get_model(name))
        parameter_count, free_branches = (
            objective.coordinates.parameter_count,
            objective.coordinates.free_branch_indices,
        )
        branch_coordinates = fit.objective.coordinates.branch_coordinate_indices[
            self._new_branches[free_branches]
        ]
        indices = np.append(np.arange(parameter_count), parameter_count + branch_coordinates)
        optimum = replace(
            fit.optimum, point=fit.optimum.point[indices], hessian=fit.optimum.hessian.reorder(indices)
        )
        return FitResult(objective, optimum, fit.sequence_log_likelihood, objective.maps)
