"""Posterior probabilities of site classes, by naive empirical Bayes or by Bayes empirical Bayes."""

from typing import NamedTuple

import numpy as np

from evobatch.codon.engine import grid_kernels
from evobatch.codon.engine.class_likelihoods import compute_class_log_likelihoods
from evobatch.codon.engine.likelihood import MixtureLikelihood
from evobatch.codon.fitting.fit_result import FitResult
from evobatch.codon.models.declaration import ModelOptions, SiteReportSpec
from evobatch.codon.models.priors import GridPrior
from evobatch.codon.processes import compute_mean_omega
from evobatch.numerics.arrays import Float64Array

# A grid row is omitted from the average if all its points are less probable than this, relative to the best.
MIN_GRID_POINT_WEIGHT = 1e-12
# An extended grid replaces codeml's only above this Bayes factor.
DECISIVE_BAYES_FACTOR = 100.0


class SitePosteriors(NamedTuple):
    """The posterior summaries of each site.

    Attributes
    ----------
    posterior : (site_count,) array
        The probability that the site is in any of the report's classes.
    class_posteriors : (site_count, class_count) array
        The probability of each class.
    omega_mean, omega_sd : (site_count,) arrays
        The posterior mean and standard deviation of dN/dS, or NaN if dN/dS differs between branches.
    """

    posterior: Float64Array
    class_posteriors: Float64Array
    omega_mean: Float64Array
    omega_sd: Float64Array


def build_fitted_likelihood(fit: FitResult) -> MixtureLikelihood:
    """Return a non-differentiable likelihood over all the maps of `fit`, evaluated at its optimum."""
    objective = fit.objective
    likelihood = MixtureLikelihood(
        objective.patterns, objective.coordinates.mixture, fit.maps, is_differentiable=False
    )
    likelihood.evaluate(fit.parameter_values, fit.branch_times)
    return likelihood


def compute_site_posteriors(
    report: SiteReportSpec, fit: FitResult, likelihood: MixtureLikelihood, model_options: ModelOptions
) -> SitePosteriors:
    """Compute each site's posterior probability of the classes that `report` names.

    Parameters
    ----------
    report : SiteReportSpec
        The classes to report. With a prior, the method is Bayes empirical Bayes; without one, the
        posteriors are conditional on the estimates.
    fit : FitResult
        The fitted model.
    likelihood : MixtureLikelihood
        The likelihood evaluated at `fit`, as `build_fitted_likelihood` returns it.
    model_options : ModelOptions
        The options from which the prior is built.

    Returns
    -------
    SitePosteriors
        The `posterior` (site_count,) of being in any reported class, `class_posteriors` (site_count,
        class_count), and the posterior `omega_mean` and `omega_sd` (site_count,) of dN/dS, which are NaN if
        it differs between branches.
    """
    classes = likelihood.site_classes
    # The indices are negative, because a grid may discretise the preceding classes differently.
    reported_indices = [
        class_index - len(classes)
        for class_index, site_class in enumerate(classes)
        if (
            site_class.name in report.class_names
            if report.class_names
            else compute_mean_omega(site_class.background_process) > 1
        )
    ]
    if report.build_prior is None:
        class_posteriors = omega_posteriors = likelihood.compute_class_posteriors().T
    else:
        prior = report.build_prior(fit.parameter_values, model_options)
        class_posteriors, omega_posteriors, log_evidence = _integrate_over_grid(prior, fit)
        if prior.extended:
            extended_class_posteriors, extended_omega_posteriors, extended_log_evidence = (
                _integrate_over_grid(prior.extended, fit)
            )
            if extended_log_evidence - log_evidence > np.log(DECISIVE_BAYES_FACTOR):
                prior, class_posteriors, omega_posteriors = (
                    prior.extended,
                    extended_class_posteriors,
                    extended_omega_posteriors,
                )
        classes = list(prior.grid_classes)
    class_posteriors = np.clip(class_posteriors, 0.0, 1.0)
    omegas = np.array(
        [
            np.nan if site_class.labelled_processes else compute_mean_omega(site_class.background_process)
            for site_class in classes
        ]
    )
    omega_mean = omega_posteriors @ omegas
    omega_sd = np.sqrt(np.maximum(omega_posteriors @ omegas**2 - omega_mean**2, 0.0))
    pattern_summaries = (
        np.minimum(class_posteriors[:, reported_indices].sum(axis=1), 1.0),
        class_posteriors,
        omega_mean,
        omega_sd,
    )
    return SitePosteriors(*(values[likelihood.patterns.site_pattern_indices] for values in pattern_summaries))


def _integrate_over_grid(prior: GridPrior, fit: FitResult) -> tuple[Float64Array, Float64Array, float]:
    """Return pattern posteriors of the model and grid classes under `prior`, and the log marginal likelihood.

    The two arrays have shapes (pattern_count, class_count) and (pattern_count, grid_class_count). The neutral
    model and the synonymous rate on each branch are fixed at their estimates in `fit`.
    """
    patterns = fit.objective.patterns
    class_log_likelihoods = compute_class_log_likelihoods(
        patterns, prior.grid_classes, fit.neutral_model, fit.parameter_values, fit.branch_times, fit.maps
    )
    scaled_likelihoods = np.ascontiguousarray(
        np.maximum(np.exp(class_log_likelihoods - class_log_likelihoods.max(axis=0)), 1e-280).T
    )
    class_weights, grid_log_likelihoods = (
        np.ascontiguousarray(prior.class_weights.T),
        np.zeros((len(prior.class_indices), len(prior.class_weights))),
    )
    grid_kernels.accumulate_log_likelihoods(
        scaled_likelihoods, patterns.counts, prior.class_indices, class_weights, grid_log_likelihoods
    )
    log_scale = grid_log_likelihoods.max() + class_log_likelihoods.max(axis=0) @ patterns.counts
    grid_log_likelihoods -= grid_log_likelihoods.max()
    is_retained = grid_log_likelihoods.max(axis=1) > np.log(MIN_GRID_POINT_WEIGHT)
    grid_weights = np.exp(np.maximum(grid_log_likelihoods[is_retained], -200.0))
    class_posteriors, grid_class_posteriors = (
        np.zeros((len(scaled_likelihoods), len(class_weights))),
        np.zeros_like(scaled_likelihoods),
    )
    grid_kernels.accumulate_class_posteriors(
        scaled_likelihoods,
        prior.class_indices[is_retained],
        class_weights,
        grid_weights / grid_weights.sum(),
        class_posteriors,
        grid_class_posteriors,
    )
    return (
        class_posteriors,
        grid_class_posteriors,
        float(log_scale + np.log(grid_weights.sum() / grid_log_likelihoods.size)),
    )
