"""The search for the best classes of synonymous rates, on a table of each site's likelihood by rate."""

from dataclasses import replace
from itertools import combinations
from typing import NamedTuple

import numpy as np

from evobatch.codon.engine.likelihood import MixtureLikelihood
from evobatch.codon.engine.site_table import FINE_SPLINE
from evobatch.codon.engine.transitions import SINGLE_PRECISION
from evobatch.codon.fitting.fit_result import FitResult, finalize_fit, select_better_fit
from evobatch.codon.fitting.objective import LikelihoodObjective
from evobatch.codon.fitting.optimiser import maximise
from evobatch.codon.models.mixture import ParameterValues
from evobatch.numerics.arrays import Float64Array

CANDIDATE_RATES = np.append(np.geomspace(1e-4, 0.03, 8), np.geomspace(0.04, 500.0, 190))
MIN_START_RATE, MAX_START_RATE, EXTRA_START_RATE_COUNT, MAX_START_COUNT = 0.01, 30.0, 3, 20
EM_ITERATIONS = 40
# Other rate classes are optimised only if the table predicts this gain over the present ones.
MIN_PREDICTED_GAIN = 0.02
MIN_START_PROPORTION = 1e-4
# The table favours the classes to which the other parameters were fitted, by up to this log-likelihood.
MAX_TABLE_BIAS = 0.5
# Two optima differ if the squared differences of their site log-likelihoods sum to more than this.
MIN_OPTIMUM_DISTANCE = 0.1


class RateClassStart(NamedTuple):
    """Rate classes from which to start a fit.

    Attributes
    ----------
    values : dict
        The ratios and proportions of the classes, by parameter name.
    branch_times : (branch_count,) array
        The branch times that go with them.
    gain : float
        The predicted gain in log-likelihood over the nearest optimum to the present rate classes.
    """

    values: dict[str, float]
    branch_times: Float64Array
    gain: float


def screen_rate_classes(
    objective: LikelihoodObjective, values: ParameterValues, times: Float64Array, bias: float = 0.0
) -> RateClassStart:
    """Return the best rate classes for `objective`, at the other parameter `values` and the branch `times`.

    `values` is keyed by name, and may lack the extensions of the neutral model. `times` has shape
    (branch_count,). The result has the parameters of the synonymous rate classes, the rescaled branch times,
    and the predicted increase in log-likelihood over the present classes. `bias` is added to the predicted
    log-likelihood of every optimum that differs from the present one.
    """
    mixture, patterns = objective.coordinates.mixture, objective.patterns
    values = objective.coordinates.decode_parameters(objective.coordinates.encode_point(values, times))
    neutral_model = mixture.neutral_model
    constant_rate_mixture = replace(mixture, neutral_model=replace(neutral_model, rate_class_count=1))
    likelihood = MixtureLikelihood(patterns, constant_rate_mixture, objective.maps, False, SINGLE_PRECISION)
    rows = []
    # A log-likelihood depends on the rate much as it does on dN/dS, so the same spline interpolates it.
    for rate in FINE_SPLINE.omegas:
        likelihood.evaluate(values, rate * times)
        rows.append(likelihood.site_log_likelihoods[0])
    table = FINE_SPLINE.compute_weights(np.log(CANDIDATE_RATES))[0] @ (rows - np.max(rows, axis=0))

    class_count = neutral_model.rate_class_count
    start_grid = np.geomspace(MIN_START_RATE, MAX_START_RATE, class_count + EXTRA_START_RATE_COUNT)
    start_rates = np.array(list(combinations(start_grid, class_count)))
    start_rates = start_rates[:: -(-len(start_rates) // MAX_START_COUNT)]
    fitted_proportions, fitted_rates = neutral_model.compute_rate_classes(values)
    rates = np.vstack([fitted_rates, start_rates])
    proportions = np.vstack([np.maximum(fitted_proportions, 0.0), np.ones_like(start_rates)])
    site_log_likelihoods, rates, proportions = _run_em(table, patterns.counts, rates, proportions)
    distances = (site_log_likelihoods - site_log_likelihoods[0]) ** 2 @ patterns.counts
    log_likelihoods = site_log_likelihoods @ patterns.counts + bias * (distances > MIN_OPTIMUM_DISTANCE)

    best_index = log_likelihoods.argmax()
    class_order = rates[best_index].argsort(kind="stable")
    rates, proportions = rates[best_index, class_order], proportions[best_index, class_order]
    start_values = dict(zip(neutral_model.rate_ratio_names, rates[:-1] / rates[1:], strict=True))
    start_values |= zip(neutral_model.proportion_names, proportions[:-1], strict=True)
    return RateClassStart(
        start_values,
        times * (rates @ proportions),
        log_likelihoods[best_index] - log_likelihoods[0],
    )


def _run_em(
    table: Float64Array, counts: Float64Array, rates: Float64Array, proportions: Float64Array
) -> tuple[Float64Array, Float64Array, Float64Array]:
    """Return the log-likelihoods (start, pattern), rates and proportions from expectation-maximisation.

    `table` (rate, pattern) holds each site pattern's log-likelihood at each of CANDIDATE_RATES, and `counts`
    (pattern,) its number of sites. The initial `rates` and unnormalised `proportions` of the rate classes
    have shape (start, class), with a row for each independent run, as do the final ones.
    """
    rate_indices = abs(np.log(rates[..., None] / CANDIDATE_RATES)).argmin(axis=-1)
    likelihoods, single_precision_table = np.exp(np.maximum(table, -300.0)), table.T.astype(np.float32)
    for _ in range(EM_ITERATIONS):
        joint = proportions[..., None] * likelihoods[rate_indices]
        expected_counts = joint * (counts / joint.sum(axis=1))[:, None]
        proportions = np.maximum(expected_counts.sum(axis=2) / counts.sum(), MIN_START_PROPORTION)
        proportions /= proportions.sum(axis=1, keepdims=True)
        scores = expected_counts.reshape(-1, len(counts)).astype(np.float32) @ single_precision_table
        rate_indices = scores.argmax(axis=1).reshape(rates.shape)
    site_likelihoods = np.einsum("sk,skh->sh", proportions, likelihoods[rate_indices])
    return np.log(site_likelihoods), CANDIDATE_RATES[rate_indices], proportions


def refit_rate_classes(fit: FitResult, bias: float = 0.0) -> FitResult:
    """Return `fit`, or a higher optimum that has other rate classes.

    Other classes are tried if their predicted log-likelihood is at most `bias` below that of `fit`.
    """
    objective = fit.objective
    if fit.neutral_model.rate_class_count == 1:
        return fit
    start = screen_rate_classes(objective, fit.parameter_values, fit.branch_times, bias)
    if start.gain < MIN_PREDICTED_GAIN:
        return fit
    point = objective.coordinates.encode_point(fit.parameter_values | start.values, start.branch_times)
    optimum = maximise(objective, point, best_log_likelihood=fit.optimum.log_likelihood)
    return select_better_fit(fit, finalize_fit(objective, optimum))
