"""The posterior of the trait test's histories, given the sequences under a fitted PG-BSM."""

from dataclasses import replace

import numpy as np

from evobatch.association.fitted_trait import FittedTrait
from evobatch.codon.engine.likelihood import MixtureLikelihood
from evobatch.codon.engine.patterns import SitePatterns
from evobatch.codon.engine.weighted_maps import WeightedMaps
from evobatch.codon.models.analysis_plan import AnalysisOptions
from evobatch.codon.models.mixture import ParameterValues, SiteMixture
from evobatch.codon.models.pgbsm import PGBSM
from evobatch.codon.records import ChangeMapSummary, GeneAnalysis, ModelFitSummary
from evobatch.numerics.arrays import Float64Array
from evobatch.phylo.clades import mark_descendants
from evobatch.phylo.labels import encode_branch_labels
from evobatch.phylo.trait.change_maps import find_plausible_histories


def update_change_probabilities(
    analysis: GeneAnalysis, fitted_trait: FittedTrait, patterns: SitePatterns, options: AnalysisOptions
) -> GeneAnalysis:
    """Replace the per-branch probabilities of a change with those under `fitted_trait`.

    The published PG-BSM weights change maps by the gene's unsmoothed branch lengths, so its prior can
    exclude the history that the trait test uses. Its likelihood, estimates and map weights are not altered.

    Parameters
    ----------
    analysis
        The fits of one gene and trait.
    fitted_trait
        The trait test's model of that trait.
    patterns, options
        The site patterns and the options with which `analysis` was fitted.

    Returns
    -------
    GeneAnalysis
        With a new `branch_prior` and `branch_posterior` in `map_summary`, each of shape (branch,).
        A history given by branch labels remains the posterior. Without a `map_summary`, `analysis` is
        returned unchanged.
    """
    if (fitted_maps := analysis.map_summary) is None:
        return analysis
    prior, posterior = fitted_trait.change_maps.change_probabilities, fitted_maps.branch_posterior
    if not (options.has_labelled_history and encode_branch_labels(patterns.tree).any()):
        maps = _collect_maps(fitted_trait, fitted_maps, options.map_samples)
        mixture = PGBSM.build_mixture(options)
        likelihood = MixtureLikelihood(patterns, mixture, maps, is_differentiable=False)
        likelihood.evaluate(
            *convert_estimates_to_time_units(analysis.fits[PGBSM.name], fitted_maps, mixture, patterns)
        )
        posterior = np.minimum(likelihood.map_posterior @ maps.labels, 1.0)
    return replace(analysis, map_summary=replace(fitted_maps, branch_prior=prior, branch_posterior=posterior))


def _collect_maps(fitted_trait: FittedTrait, fitted_maps: ChangeMapSummary, max_maps: int) -> WeightedMaps:
    """Return up to `max_maps` plausible maps and those of `fitted_maps`, all weighted by `fitted_trait`.

    A change map is a mask (branch,) of the branches on which the trait changed. The result holds the distinct
    maps (map, branch), including the most probable one, and their probabilities (map,) under the trait's
    model, which are positive and sum to one.
    """
    plausible_maps = find_plausible_histories(
        fitted_trait.trait_model, fitted_trait.branch_lengths, max_maps
    ).change_maps
    change_maps = np.unique(
        np.vstack([fitted_trait.most_probable_changes, plausible_maps, fitted_maps.change_maps]), axis=0
    )
    log_weights = fitted_trait.change_maps.compute_log_probabilities(change_maps)
    weights = np.exp(log_weights - np.logaddexp.reduce(log_weights))
    return WeightedMaps(change_maps[weights > 0], weights[weights > 0])


def convert_estimates_to_time_units(
    fit: ModelFitSummary, maps: ChangeMapSummary, mixture: SiteMixture, patterns: SitePatterns
) -> tuple[ParameterValues, Float64Array]:
    """Convert a PG-BSM's reported estimates to the time unit of `MixtureLikelihood`.

    Parameters
    ----------
    fit, maps
        The reported fit, and its change maps: the weighted masks of the branches where the trait changed.
    mixture, patterns
        The model and the site patterns that were fitted.

    Returns
    -------
    parameter_values, branch_times
        The free parameters by name, with rates per unit of time instead of branch length, and each branch's
        duration (branch,). These are the arguments of `MixtureLikelihood.evaluate`.
    """
    clades = mark_descendants(patterns.tree, maps.change_maps)
    length_fractions = [
        site_class.compute_length_fractions(maps.change_maps, clades, maps.prior, fit.branch_lengths)
        for site_class in mixture.build_classes(fit.estimates)
    ]
    scale = patterns.mutation_model.compute_substitution_rate(
        mixture.compute_scaling_omegas(fit.estimates, length_fractions)[0], fit.estimates
    )
    values = dict(fit.estimates) | {
        parameter.name: fit.estimates[parameter.name] * (scale if parameter.is_per_length else 1.0)
        for parameter in mixture.parameters
    }
    return values, fit.branch_lengths / scale
