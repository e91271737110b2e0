"""Survival probability of a rare lineage, as a branching process with Poisson offspring numbers."""

import math

from evobatch.numerics.jit import jit_inline

# Below this gain the series is accurate to 1e-10, and Newton's iteration would lose precision.
MAX_SERIES_GAIN = 0.01


@jit_inline
def solve_survival_exponent(gain: float) -> float:
    """Return the root θ ≠ 0 of θ = R·(1 - exp(-θ)), where R = exp(`gain`) is the mean offspring number.

    exp(-θ·copies) is then a martingale. For R > 1, one copy survives with probability 1 - exp(-θ). For R < 1,
    θ is negative. For R = 1, the result is 0.
    """
    if abs(gain) < MAX_SERIES_GAIN:
        return gain * (2.0 + gain * (1 / 3 + gain * (1 / 9 + gain * (19 / 540))))
    # log(θ / (1 - exp(-θ))) is increasing and concave, so Newton's method converges from any start.
    exponent = math.exp(gain) if gain > 1.0 else gain * (2.0 + max(gain, -1.0) / 3.0)
    for _ in range(50):
        survival = -math.expm1(-exponent)
        newton_step = (math.log(exponent / survival) - gain) / (1.0 / exponent + 1.0 - 1.0 / survival)
        exponent -= newton_step
        if abs(newton_step) < 1e-6 * abs(
            exponent
        ):  # convergence is quadratic, so the remaining error is negligible
            break
    return exponent
