"""Relative p-values, which compare a gene with the other genes that were tested against the same trait."""

import numpy as np
from scipy.special import ndtr, ndtri

from evobatch.numerics.arrays import Float64Array

MIN_GENE_COUNT = 10
# The spread is estimated at this quantile, so true positives do not inflate it below 20% of the genes.
SPREAD_QUANTILE = 0.8


def compute_relative_p_values(p_values: Float64Array) -> Float64Array:
    """Recompute p-values against an empirical null (Efron 2004), a normal fit to the bulk of the z-scores.

    The fitted mean is at least 0 and the standard deviation at least 1, as under the theoretical null.
    Genes that could not be tested have no finite z-score, and are excluded from the fit.

    Parameters
    ----------
    p_values
        Shape (gene,), for one trait.

    Returns
    -------
    Float64Array
        Shape (gene,), never below `p_values`. All NaN if fewer than `MIN_GENE_COUNT` z-scores are finite.
    """
    z_scores = -ndtri(p_values)
    if len(finite_z_scores := z_scores[np.isfinite(z_scores)]) < MIN_GENE_COUNT:
        return np.full(len(p_values), np.nan)
    median, upper_quantile = np.quantile(finite_z_scores, [0.5, SPREAD_QUANTILE])
    centre = max(median, 0.0)
    spread = max((upper_quantile - centre) / ndtri(SPREAD_QUANTILE), 1.0)
    return np.asarray(np.maximum(ndtr((centre - z_scores) / spread), p_values))
