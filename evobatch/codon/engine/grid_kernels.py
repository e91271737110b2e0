"""Compiled kernels for the two passes of Bayes empirical Bayes over a grid of up to ten million points.

A grid point is a pair (r, p). Row r of `class_indices` selects one grid class for each class k of the
model, and column p of `class_weights` gives the proportions w[k, p]. The likelihood of site pattern h is
f(h | r, p) = Σ_k w[k, p] L[h, class_indices[r, k]], where L is `scaled_likelihoods`.
"""

import numpy as np

from evobatch.numerics.arrays import Float64Array, IntArray
from evobatch.numerics.jit import REORDER_SUMS, jit_alloc, jit_vectorised


@jit_vectorised
def _compute_mixture_likelihoods(
    scaled_likelihoods: Float64Array,
    class_indices: IntArray,
    class_weights: Float64Array,
    mixture_likelihoods: Float64Array,
) -> float:
    """Compute one site pattern's mixture likelihood for each set of class proportions, and return a scale.

    `scaled_likelihoods` (grid_class_count,) is the pattern's likelihood under each grid class, and
    `class_indices` (class_count,) selects a grid class for each of at least three model classes.
    `class_weights` (class_count, point_count) holds their proportions. The output `mixture_likelihoods`
    (point_count,) is divided by the scale, which is the largest selected likelihood.
    """
    max_likelihood = 0.0
    for grid_class in class_indices:
        max_likelihood = max(max_likelihood, scaled_likelihoods[grid_class])
    first, second, third = (
        scaled_likelihoods[class_indices[0]] / max_likelihood,
        scaled_likelihoods[class_indices[1]] / max_likelihood,
        scaled_likelihoods[class_indices[2]] / max_likelihood,
    )
    for point in range(len(mixture_likelihoods)):
        mixture_likelihoods[point] = (
            first * class_weights[0, point]
            + second * class_weights[1, point]
            + third * class_weights[2, point]
        )
    for model_class in range(3, len(class_indices)):
        class_likelihood = scaled_likelihoods[class_indices[model_class]] / max_likelihood
        for point in range(len(mixture_likelihoods)):
            mixture_likelihoods[point] += class_likelihood * class_weights[model_class, point]
    return max_likelihood


@jit_alloc.add_fastmath(REORDER_SUMS)
def accumulate_log_likelihoods(
    scaled_likelihoods: Float64Array,
    pattern_counts: Float64Array,
    class_indices: IntArray,
    class_weights: Float64Array,
    log_likelihoods: Float64Array,
) -> None:
    """Add Σ_h pattern_counts[h] log f(h | r, p) to `log_likelihoods[r, p]`.

    f(h | r, p) = Σ_k class_weights[k, p] scaled_likelihoods[h, class_indices[r, k]] is the likelihood of
    pattern h at the grid point (r, p).

    Site likelihoods are multiplied for as long as the product cannot underflow, which avoids most logarithms.

    Parameters
    ----------
    scaled_likelihoods : (pattern_count, grid_class_count) array
        The likelihood of each pattern under each grid class, up to a factor for each pattern.
    pattern_counts : (pattern_count,) array
        The number of sites with each pattern.
    class_indices : (row_count, class_count) array
        The grid class of each model class. There must be at least three model classes.
    class_weights : (class_count, point_count) array
        The proportions of the model classes.
    log_likelihoods : (row_count, point_count) array
        Output, updated in place.
    """
    point_count, min_weight = class_weights.shape[1], 0.5
    for weight in class_weights.ravel():
        min_weight = min(min_weight, weight)
    max_factor_count = max(1, int(-650 / np.log(min_weight)))
    mixture_likelihoods, product = np.empty(point_count), np.empty(point_count)
    for row_index in range(len(class_indices)):
        factor_count, log_scale, row = 0, 0.0, log_likelihoods[row_index]
        for point in range(point_count):
            product[point] = 1.0
        for pattern in range(len(pattern_counts)):
            log_scale += pattern_counts[pattern] * np.log(
                _compute_mixture_likelihoods(
                    scaled_likelihoods[pattern], class_indices[row_index], class_weights, mixture_likelihoods
                )
            )
            for _ in range(int(pattern_counts[pattern])):
                if factor_count == max_factor_count:
                    factor_count = 0
                    for point in range(point_count):
                        row[point] += np.log(product[point])
                        product[point] = 1.0
                factor_count += 1
                for point in range(point_count):
                    product[point] *= mixture_likelihoods[point]
        for point in range(point_count):
            row[point] += np.log(product[point]) + log_scale


@jit_alloc.add_fastmath(REORDER_SUMS)
def accumulate_class_posteriors(
    scaled_likelihoods: Float64Array,
    class_indices: IntArray,
    class_weights: Float64Array,
    grid_posterior: Float64Array,
    class_posteriors: Float64Array,
    grid_class_posteriors: Float64Array,
) -> None:
    """Add each pattern's class posteriors, averaged over the grid, to the two output arrays.

    The posterior of class k is Σ_{r,p} grid_posterior[r, p] w[k, p] L[h, class_indices[r, k]] / f(h | r, p),
    where w is `class_weights`, L is `scaled_likelihoods`, and f is the mixture likelihood of pattern h.

    Parameters
    ----------
    scaled_likelihoods : (pattern_count, grid_class_count) array
        The likelihood of each pattern under each grid class, up to a factor for each pattern.
    class_indices : (row_count, class_count) array
        The grid class of each model class.
    class_weights : (class_count, point_count) array
        The proportions of the model classes.
    grid_posterior : (row_count, point_count) array
        The posterior probability of each grid point.
    class_posteriors : (pattern_count, class_count) array
        Output for the model's classes, updated in place.
    grid_class_posteriors : (pattern_count, grid_class_count) array
        Output for the grid's classes, updated in place.
    """
    point_factors = np.empty(class_weights.shape[1])
    for row_index in range(len(class_indices)):
        for pattern in range(len(scaled_likelihoods)):
            max_likelihood = _compute_mixture_likelihoods(
                scaled_likelihoods[pattern], class_indices[row_index], class_weights, point_factors
            )
            for point in range(len(point_factors)):
                point_factors[point] = grid_posterior[row_index, point] / point_factors[point]
            for model_class in range(len(class_weights)):
                posterior, grid_class = 0.0, class_indices[row_index, model_class]
                for point in range(len(point_factors)):
                    posterior += point_factors[point] * class_weights[model_class, point]
                posterior *= scaled_likelihoods[pattern, grid_class] / max_likelihood
                class_posteriors[pattern, model_class] += posterior
                grid_class_posteriors[pattern, grid_class] += posterior
