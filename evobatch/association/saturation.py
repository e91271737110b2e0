"""Branch lengths that allow for the changes which a long branch hides."""

import numpy as np

from evobatch.numerics.arrays import Float64Array

# The candidate values of g. At g = 1, the longest branch shows half of the changes that its length implies.
SATURATION_GRID = np.linspace(0.0, 3.0, 31)


def fit_saturated_lengths(
    lengths: Float64Array, counts: Float64Array, coverages: Float64Array
) -> Float64Array:
    """Return the lengths t / (1 + g t / max t) at the g in `SATURATION_GRID` that fits `counts` best.

    Substitutions at one site overwrite each other, so mapped changes grow more slowly than a branch's length.
    All arrays have shape (branch,). `lengths` holds t, and `counts` the mapped changes, which are taken as
    multinomial in proportion to saturated length × `coverages`. Without any change, the result is `lengths`.
    """
    factors = 1 / (1 + np.outer(SATURATION_GRID, lengths / (lengths.max() or 1.0)))
    totals = np.maximum(factors @ (lengths * coverages), np.finfo(float).tiny)
    log_likelihoods = np.log(factors) @ counts - counts.sum() * np.log(totals)
    return np.asarray(lengths * factors[log_likelihoods.argmax()])
