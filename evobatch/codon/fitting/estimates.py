"""The reported form of a fit: estimates on the scale of substitutions per codon, with standard errors."""

import math
from dataclasses import replace

import numpy as np

from evobatch.codon.fitting.fit_result import FitResult
from evobatch.codon.fitting.identifiability import find_unidentifiable_ratios
from evobatch.codon.fitting.information import BOUND_MARGIN, MIN_IDENTIFIABLE_CURVATURE
from evobatch.codon.records import ModelFitSummary
from evobatch.formats.molecular.newick import format_newick
from evobatch.numerics.arrays import Float64Array


def _compute_scaled_estimates(
    fit: FitResult, point: Float64Array, length_fractions: list[list[float]]
) -> tuple[dict[str, float], list[float]]:
    """Return the reported parameter values of `fit` at `point`, and each label's substitutions per unit time.

    `point` (coordinate_count,) is in the optimiser's coordinates. `length_fractions[c][i]` is the fraction of
    the tree length on which site class c follows its labelled process i. The values are keyed by parameter
    name, and include derived parameters. The rates are per codon, and indexed by branch label from 0, the
    background.
    """
    mixture = fit.objective.coordinates.mixture
    values = {
        name: float(value) for name, value in fit.objective.coordinates.decode_parameters(point).items()
    }
    omegas = mixture.compute_scaling_omegas(values, length_fractions)
    scales = [
        float(fit.objective.patterns.mutation_model.compute_substitution_rate(omega, values))
        for omega in omegas
    ]
    values |= {
        parameter.name: values[parameter.name] / scales[0]
        for parameter in mixture.parameters
        if parameter.is_per_length
    }
    values |= mixture.fixed_values
    # Rounding can put a proportion just outside [0, 1]. Every parameter that a mixture derives is one.
    proportions = {
        parameter.name: values[parameter.name]
        for parameter in mixture.parameters
        if parameter.kind == "proportion"
    }
    proportions |= mixture.derive_parameters(values)
    values |= {name: min(max(proportion, 0.0), 1.0) for name, proportion in proportions.items()}
    return values | mixture.neutral_model.derive_parameters(values), scales


def summarise_fit(fit: FitResult, cpu_seconds: float, standard_errors: bool) -> ModelFitSummary:
    """Convert a fit to the record that is stored and reported.

    Parameters
    ----------
    fit : FitResult
        The optimum, in the likelihood's internal unit of time.
    cpu_seconds : float
        The CPU time of the fit, which is recorded as given.
    standard_errors : bool
        Whether to compute standard errors. If false, they are NaN.

    Returns
    -------
    ModelFitSummary
        The estimates, with branch lengths in expected nucleotide substitutions per codon.
    """
    objective, coordinates, point, times = (
        fit.objective,
        fit.objective.coordinates,
        fit.optimum.point,
        fit.branch_times,
    )
    (labels, weights, _), tree = fit.maps, objective.patterns.tree
    length_fractions = coordinates.mixture.compute_length_fractions(
        fit.parameter_values, labels, weights, replace(tree, branch_lengths=times)
    )
    estimates, scales = _compute_scaled_estimates(fit, point, length_fractions)
    lengths = times * np.take(scales, labels[0])
    label_omegas = (
        coordinates.mixture.compute_label_omegas(fit.parameter_values)
        if objective.trait_model is None
        else [math.nan]
    )
    is_interior = (coordinates.lower_bounds < point) & (point < coordinates.upper_bounds)
    on_bound = [
        parameter.name
        for parameter, is_free in zip(coordinates.mixture.parameters, is_interior, strict=False)
        if not is_free
    ]
    errors = dict.fromkeys(estimates, math.nan)
    if standard_errors:
        source_fit = fit.nested_fit or fit
        errors |= _compute_standard_errors(
            source_fit,
            length_fractions[
                : len(source_fit.objective.coordinates.mixture.build_classes(source_fit.parameter_values))
            ],
        )
        errors |= dict.fromkeys([*on_bound, *coordinates.mixture.fixed_values], math.nan)
        errors |= dict.fromkeys(find_unidentifiable_ratios(fit), math.nan)

    trait_log_likelihood = math.nan
    if objective.trait_model is not None:
        rate, trait_log_likelihood, _ = objective.fit_trait_rate(times)
        estimates["lambda"] = rate / scales[0]
        information = objective.trait_model.compute_log_rate_information(rate, times)
        if (
            information < MIN_IDENTIFIABLE_CURVATURE
            or np.isclose(rate, objective.trait_model.compute_rate_bounds(times), rtol=1e-4, atol=0).any()
        ):
            on_bound.append("lambda")
        has_standard_error = standard_errors and "lambda" not in on_bound
        errors["lambda"] = estimates["lambda"] / math.sqrt(information) if has_standard_error else math.nan
    parameter_count = len(point) + (objective.trait_model is not None)
    return ModelFitSummary(
        log_likelihood=fit.sequence_log_likelihood,
        phenotype_log_likelihood=trait_log_likelihood,
        estimates=estimates,
        standard_errors=errors,
        parameters_on_bound=tuple(on_bound),
        branch_lengths=lengths,
        fitted_tree=format_newick(replace(tree, branch_lengths=lengths), include_labels=False),
        branch_omega=np.take(label_omegas, coordinates.branch_labels),
        # dS is per synonymous site, where sites are counted as the substitutions expected at dN/dS = 1.
        branch_ds=times * objective.patterns.mutation_model.compute_substitution_rate(1.0, estimates) / 3,
        parameter_count=parameter_count,
        aic=2 * (parameter_count - fit.log_likelihood),
        has_converged=bool(fit.optimum.has_converged),
        cpu_seconds=cpu_seconds,
    )


def _compute_standard_errors(fit: FitResult, length_fractions: list[list[float]]) -> dict[str, float]:
    """Return the delta-method standard errors of `fit` by parameter name, with NaN for unidentifiable ones.

    Coordinates on a bound, or too close to one for a finite difference, are treated as fixed; if all are, the
    result is empty. `length_fractions` gives, for each class, the fraction of the tree length under each
    labelled process.
    """
    point, (free_indices, information) = fit.optimum.point, fit.observed_information
    if not len(free_indices):
        return {}
    estimates = _compute_scaled_estimates(fit, point, length_fractions)[0]
    perturbed_estimates = [
        _compute_scaled_estimates(
            fit, point + BOUND_MARGIN * (np.arange(len(point)) == index), length_fractions
        )[0]
        for index in free_indices
    ]
    jacobian = np.array(
        [
            [(perturbed[name] - estimates[name]) / BOUND_MARGIN for name in estimates]
            for perturbed in perturbed_estimates
        ]
    )
    eigenvalues, eigenvectors = np.linalg.eigh(information)
    loadings, is_identifiable = (eigenvectors.T @ jacobian) ** 2, eigenvalues > MIN_IDENTIFIABLE_CURVATURE
    variances = (loadings[is_identifiable] / eigenvalues[is_identifiable, None]).sum(axis=0)
    variances[loadings[~is_identifiable].sum(axis=0) >= 1e-3 * loadings.sum(axis=0)] = math.nan
    return dict(zip(estimates, np.sqrt(variances).tolist(), strict=True))
