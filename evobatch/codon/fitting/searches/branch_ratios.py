"""The search for branch and free-ratio models: one site class, with up to hundreds of dN/dS ratios.

A count array has shape (2, label): expected synonymous, then nonsynonymous, substitutions in the gene.
"""

from typing import Any

import numpy as np

from evobatch.codon.fitting.coordinates import CoordinateTransform
from evobatch.codon.fitting.fit_result import COARSE_TOLERANCE, FitResult, finalize_fit
from evobatch.codon.fitting.hessian import HessianApproximation, build_diagonal_hessian
from evobatch.codon.fitting.objective import MIN_CURVATURE, LikelihoodObjective, SiteScores
from evobatch.codon.fitting.optimiser import OptimizationResult, maximise
from evobatch.codon.fitting.searches.empty_branches import EMPTY_BRANCH_THRESHOLD
from evobatch.codon.fitting.searches.parsimony_start import SATURATION_COEFFICIENT
from evobatch.codon.models.mixture import OMEGA, ParameterValues
from evobatch.codon.neutral_model import NeutralModel
from evobatch.numerics.arrays import Float64Array

# An empty branch is probed with PROBE_SUBSTITUTIONS. If the likelihood gains MIN_GAIN_TO_COST of their cost,
# the optimiser restarts with at least MIN_RESTART_COUNT there.
PROBE_SUBSTITUTIONS, MIN_GAIN_TO_COST, MIN_RESTART_COUNT = 0.02, 0.2, 1.5
SYNONYMOUS = 0  # the index of the synonymous row in a count array
# A branch counts as saturated above this number of synonymous substitutions per codon.
SATURATION_THRESHOLD = 0.4
# Each transfer costs an optimisation, and in a divergent gene nearly every branch is a candidate.
MAX_TRANSFER_COUNT = 4
# The likelihood is so flat in saturated lengths that a coarse optimum can be this far below its optimum.
SATURATED_MARGIN = 0.25


class BranchRatioObjective(LikelihoodObjective):
    """The objective of a branch model, with a Hessian that stays cheap for many ratios."""

    def estimate_hessian(
        self, gradient: Float64Array, known_scores: SiteScores | None = None
    ) -> HessianApproximation:
        """Return the negative Hessian at the point last evaluated, assuming Poisson substitution counts.

        `gradient` (coordinate_count,) is the gradient there. `known_scores` is ignored: an estimate from
        per-site gradients would take a pass for each ratio. It is used only with an extended neutral model,
        about whose parameters the counts say nothing.
        """
        if self.coordinates.mixture.neutral_model != NeutralModel():
            return super().estimate_hessian(gradient)
        coordinates, values = self.coordinates, self.coordinates.decode_parameters(self.current_point)
        lengths = self.branch_times * coordinates.compute_label_rates(values)[coordinates.branch_labels]
        effective_sites = self.patterns.site_count / (1 + SATURATION_COEFFICIENT * lengths)
        counts = effective_sites * lengths
        curvature_by_name = dict(
            zip(get_ratio_names(coordinates), 4 * np.bincount(coordinates.branch_labels, counts), strict=True)
        )
        parameter_curvatures = [
            curvature_by_name.get(parameter.name, counts.sum() / 5)
            for parameter in coordinates.mixture.parameters
        ]
        length_curvatures = (
            4
            * np.bincount(coordinates.branch_coordinate_indices, effective_sites)[
                : len(coordinates.free_branch_indices)
            ]
        )
        transform_curvatures = (
            np.maximum(-gradient * coordinates.compute_derivative_ratios(self.current_point), 0.0)
            + MIN_CURVATURE
        )
        diagonal = np.concatenate([parameter_curvatures, length_curvatures]) + transform_curvatures
        self.coupled_count = min(1, coordinates.parameter_count)
        return build_diagonal_hessian(diagonal)


def refine_free_ratios(fit: FitResult) -> FitResult:
    """Return the free-ratio `fit`, or a higher optimum of the same model.

    A substitution can often be placed on either of two branches, and the other branch then has none of that
    kind. So each empty branch that the data nearly favour is given some, and the fit is optimised again. Then
    the synonymous substitutions of branches with saturated neighbours are transferred to those neighbours.
    """
    objective, best = fit.objective, fit.optimum
    for kind, label, gain_to_cost in _rank_empty_counts(fit):
        counts = _compute_counts(objective, best.point)
        if counts[kind, label] < EMPTY_BRANCH_THRESHOLD:
            # The odds that a substitution is on this branch are about its count times `gain_to_cost`.
            # From odds below 1, the optimiser returns to the same optimum.
            counts[kind, label] = MIN_RESTART_COUNT / min(gain_to_cost, 1.0)
            candidate = _optimise_from_counts(objective, best, counts)
            if (
                candidate.log_likelihood > best.log_likelihood - 2 * COARSE_TOLERANCE
                and _compute_counts(objective, candidate.point)[kind, label] > EMPTY_BRANCH_THRESHOLD
            ):
                best = _refine_optimum(objective, candidate, best)
    return finalize_fit(objective, _transfer_synonymous_counts(objective, best))


def _transfer_synonymous_counts(
    objective: LikelihoodObjective, best: OptimizationResult
) -> OptimizationResult:
    """Return `best`, or a higher optimum of `objective` with less dS on a branch with saturated neighbours.

    Adding the branch's synonymous count to each neighbour at one node preserves the length of every path
    through the branch. Only the paths between the neighbours grow, and the likelihood is nearly flat in
    those.
    """
    for label, neighbours in _select_transfers(objective, best.point):
        counts = _compute_counts(objective, best.point)
        transferred_count = counts[SYNONYMOUS, label]
        counts[SYNONYMOUS, neighbours] += transferred_count
        counts[SYNONYMOUS, label] = 0.0
        candidate = _optimise_from_counts(objective, best, counts)
        if (
            candidate.log_likelihood > best.log_likelihood - SATURATED_MARGIN
            and _compute_counts(objective, candidate.point)[SYNONYMOUS, label] < transferred_count / 2
        ):
            best = _refine_optimum(objective, candidate, best)
    return best


def _select_transfers(objective: LikelihoodObjective, point: Float64Array) -> list[tuple[int, list[int]]]:
    """Return the branches whose neighbours at one node are all saturated, at `point` of `objective`.

    `point` (coordinate_count,) is in the optimiser's coordinates. Saturated means more than
    SATURATION_THRESHOLD synonymous substitutions per codon. Each entry is the branch's label
    (the index of its dN/dS) and the neighbours' labels. Branches without synonymous substitutions are
    omitted. There are at most MAX_TRANSFER_COUNT entries, with the most saturated first.
    """
    tree, labels = objective.patterns.tree, objective.coordinates.branch_labels
    counts = _compute_counts(objective, point)[SYNONYMOUS]
    minimum_count = SATURATION_THRESHOLD * objective.patterns.site_count
    transfers = []
    for node, children in enumerate(tree.children):
        branches = children if node == tree.root_index else (*children, node)
        incident_labels = sorted({int(labels[branch]) for branch in branches})
        for label in incident_labels:
            neighbours = [other for other in incident_labels if other != label]
            if (
                neighbours
                and counts[label] > EMPTY_BRANCH_THRESHOLD
                and counts[neighbours].min() > minimum_count
            ):
                transfers.append((label, neighbours))
    return sorted(transfers, key=lambda transfer: -counts[transfer[1]].min())[:MAX_TRANSFER_COUNT]


def _optimise_from_counts(
    objective: LikelihoodObjective, best: OptimizationResult, counts: Float64Array
) -> OptimizationResult:
    """Return a coarse optimum of `objective`, starting from `counts` and the neutral model of `best`.

    `counts` (2, label_count) holds the gene's synonymous, then nonsynonymous, substitutions. The run stops
    early if it cannot reach the log-likelihood of `best`.
    """
    start = _encode_counts(objective, best.point, counts)
    return maximise(objective, start, tolerance=COARSE_TOLERANCE, best_log_likelihood=best.log_likelihood)


def _refine_optimum(
    objective: LikelihoodObjective, candidate: OptimizationResult, best: OptimizationResult
) -> OptimizationResult:
    """Optimise the coarse optimum `candidate` of `objective` to the default tolerance, and return the result.

    If its log-likelihood does not exceed that of `best`, the best optimum so far, `best` is returned instead.
    """
    return max(
        best,
        maximise(objective, candidate.point, candidate.hessian),
        key=lambda optimum: optimum.log_likelihood,
    )


def _compute_unit_counts(objective: LikelihoodObjective, values: ParameterValues) -> Float64Array:
    """Return the substitutions expected in the gene of `objective` per unit time, at `values` and dN/dS = 1.

    The shape is (2, label_count): synonymous, then nonsynonymous, summed over each label's branches.
    """
    synonymous_rate, total_rate = (
        objective.patterns.mutation_model.compute_substitution_rate(omega, values) for omega in (0.0, 1.0)
    )
    return np.outer(
        [synonymous_rate, total_rate - synonymous_rate],
        objective.patterns.site_count * np.bincount(objective.coordinates.branch_labels),
    )


def _compute_counts(objective: LikelihoodObjective, point: Float64Array) -> Float64Array:
    """Return the substitutions expected in the gene at `point` (coordinate_count,) of `objective`.

    The shape is (2, label_count): synonymous, then nonsynonymous, summed over each label's branches.
    """
    coordinates = objective.coordinates
    values, times = (
        coordinates.decode_parameters(point),
        coordinates.decode_times(point)[coordinates.free_branch_indices],
    )
    return _compute_unit_counts(objective, values) * [
        times,
        times * coordinates.mixture.compute_label_omegas(values),
    ]


def _encode_counts(
    objective: LikelihoodObjective, previous_point: Float64Array, counts: Float64Array
) -> Float64Array:
    """Return the point of `objective` that has `counts`, and the other parameters of `previous_point`.

    `counts` (2, label_count) holds the gene's synonymous, then nonsynonymous, substitutions. Both points have
    shape (coordinate_count,).
    """
    coordinates = objective.coordinates
    values = coordinates.decode_parameters(previous_point)
    times, nonsynonymous_times = np.maximum(counts, 1e-9) / _compute_unit_counts(objective, values)
    omegas = np.clip(nonsynonymous_times / times, OMEGA.lower_bound, OMEGA.upper_bound)
    values |= dict(zip(get_ratio_names(coordinates), omegas, strict=True))
    return coordinates.encode_point(
        values, np.maximum(times, nonsynonymous_times / omegas)[coordinates.branch_labels]
    )


def _rank_empty_counts(fit: FitResult) -> list[tuple[int, int, float]]:
    """Return (kind, label, gain-to-cost ratio) for each kind of substitution that a label lacks in `fit`.

    Kind 0 is synonymous and 1 is nonsynonymous. The ratio is the log-likelihood that a first substitution
    gains by explaining the data, over that lost by expecting it. The entries are in decreasing order of that
    ratio, and those below `MIN_GAIN_TO_COST` are omitted.
    """
    objective, coordinates = fit.objective.single_precision, fit.objective.coordinates
    counts = _compute_counts(objective, fit.optimum.point)
    probe = np.maximum(counts, PROBE_SUBSTITUTIONS)
    objective.evaluate(_encode_counts(objective, fit.optimum.point, probe))
    input_gradient, time_gradient = objective.likelihood.compute_gradient()
    # The last inputs are each label's dN/dS and its constant weight.
    omega_gradient = input_gradient[-2 * counts.shape[1] :: 2]
    # In the logarithms: dN/dS raises only the nonsynonymous count, and time raises both kinds.
    log_omega_gradient = omega_gradient * coordinates.mixture.compute_label_omegas(
        coordinates.decode_parameters(objective.current_point)
    )
    log_time_gradient = np.bincount(coordinates.branch_labels, time_gradient * objective.branch_times)
    gain_to_cost = np.where(
        counts < EMPTY_BRANCH_THRESHOLD,
        1 + np.array([log_time_gradient - log_omega_gradient, log_omega_gradient]) / probe,
        0.0,
    )
    ranked = np.argsort(-gain_to_cost, axis=None, kind="stable")[: (gain_to_cost > MIN_GAIN_TO_COST).sum()]
    indices = [divmod(int(flat_index), counts.shape[1]) for flat_index in ranked]
    return [(kind, label, float(gain_to_cost[kind, label])) for kind, label in indices]


def get_ratio_names(coordinates: CoordinateTransform) -> Any:
    """Return the parameter name of each label's dN/dS in the model of `coordinates`, as a tuple from label 0.

    The model's one site class only copies its ratios, so given names in place of values it returns the names.
    """
    names: Any = {name: name for name in coordinates.mixture.make_distinct_values()}
    return coordinates.mixture.build_classes(names)[0].processes
