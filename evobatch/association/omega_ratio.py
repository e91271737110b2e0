"""The effect of a categorical trait on dN/dS, from counts of changes on branches."""

import numpy as np
from numpy.typing import NDArray

from evobatch.numerics.arrays import Float32Array, Float64Array


def estimate_omega_ratios(
    nonsynonymous: NDArray[np.floating], synonymous: NDArray[np.floating], levels: Float32Array
) -> Float64Array:
    """Return dN/dS in the derived states over dN/dS in the background state, with shape (...).

    The background is the trait's most frequent state, and all others are derived. `nonsynonymous` and
    `synonymous` are counts (..., branch). `levels` (branch, trait) is the probability of a derived state, for
    the observed trait in column 0 and then for simulated ones. The result is divided by its median over
    those, which removes the bias from saturation and small counts.
    """
    derived, background = (
        np.log((nonsynonymous @ side + 0.5) / (synonymous @ side + 0.5)) for side in (levels, 1 - levels)
    )
    log_ratios = derived - background
    return np.asarray(np.exp(log_ratios[..., 0] - np.median(log_ratios[..., 1:], axis=-1)), dtype=np.float64)
