"""Kernels that score a gene's substitutions against `LANE_COUNT` sets of branch weights at once.

A site has n changes, of which k fall on the weighted branches, which are a fraction q of its exposure (the
tree length with data at that site). If changes are r times as frequent there, the likelihood ratio is
L = r^k / (1 + q (r - 1))^n, averaged over r in `RATE_RATIOS`. That is the FASTER effect; SLOWER uses n - k
and 1 - q. CONVERGENT counts only the changes to one amino acid, with a uniform prior over the twenty.
A change that needs several substitutions counts as that many, except under CONVERGENT.
A gene in which a fraction s of the sites are affected has the ratio Π (1 - s + s L) over its sites,
averaged over s in `AFFECTED_FRACTIONS`.
"""

import numpy as np

from evobatch.numerics.arrays import BoolArray, Float32Array, Float64Array, IntArray
from evobatch.numerics.jit import jit_alloc, jit_inline
from evobatch.numerics.simd import compute_exp2

FASTMATH_FLAGS = {"contract", "nnan", "ninf", "nsz"}

LANE_COUNT = 128  # sets of branch weights that are scored together, along the last axis
FASTER, CONVERGENT, SLOWER = EFFECT_TYPES = (0, 1, 2)
RATE_RATIOS = (3.0, 10.0, 40.0)
AFFECTED_FRACTIONS = (0.003, 0.015, 0.06, 0.25)
# The minimum expected number of changes to one amino acid that counts as convergence.
MIN_CONVERGENT_CHANGES = 1.2
# A site's log2 likelihood ratio is clamped to this magnitude, so that it fits in single precision.
MAX_LOG2_RATIO = 80
float32 = np.float32
_RATE_RATIOS_MINUS_ONE = tuple(float32(ratio - 1) for ratio in RATE_RATIOS)
_LOG2_RATE_RATIOS = tuple(float32(np.log2(ratio)) for ratio in RATE_RATIOS)


@jit_inline.add_fastmath(FASTMATH_FLAGS)
def compute_clamped_exp2(exponent: np.float32) -> np.float32:
    """Return 2^`exponent`, with the exponent clamped to ±`MAX_LOG2_RATIO`."""
    return float32(compute_exp2(min(max(exponent, float32(-MAX_LOG2_RATIO)), float32(MAX_LOG2_RATIO))))


@jit_inline.add_fastmath(FASTMATH_FLAGS)
def _compute_log2(value: np.float32) -> np.float32:
    """Return log2 of a positive `value` = m 2^e from the series of e + (2 / ln 2) artanh((m-1)/(m+1))."""
    bits = float32(value).view(np.int32)
    exponent = np.int32(np.int32(bits - 0x3F3504F3) >> 23)  # leaves a mantissa between 1/√2 and √2
    mantissa = np.int32(bits - (exponent << 23)).view(np.float32)
    x = (mantissa - float32(1)) / (mantissa + float32(1))
    square = x * x
    series = float32(1) + square * (float32(1 / 3) + square * (float32(1 / 5) + square * float32(1 / 7)))
    return float32(float32(exponent) + float32(2.8853900817779268) * x * series)


@jit_inline.add_fastmath(FASTMATH_FLAGS)
def _compute_likelihood_ratio(
    weighted_count: np.float32, total_count: np.float32, log2_normalisers: Float32Array, side: int, lane: int
) -> np.float32:
    """Return the mean of r^k / (1 + q (r - 1))^n over `RATE_RATIOS`; k = `weighted_count`, n = `total_count`.

    Of a site's n changes, k are on the weighted branches, which are a fraction q of its tree length.
    `log2_normalisers` (side, rate ratio, lane) holds log2(1 + q (r - 1)), and is read at `side` and `lane`.
    Side 0 uses q, and side 1 uses 1 - q.
    """
    first = compute_clamped_exp2(
        weighted_count * _LOG2_RATE_RATIOS[0] - total_count * log2_normalisers[side, 0, lane]
    )
    second = compute_clamped_exp2(
        weighted_count * _LOG2_RATE_RATIOS[1] - total_count * log2_normalisers[side, 1, lane]
    )
    return float32(
        (
            first
            + second
            + compute_clamped_exp2(
                weighted_count * _LOG2_RATE_RATIOS[2] - total_count * log2_normalisers[side, 2, lane]
            )
        )
        * float32(1 / 3)
    )


@jit_inline.add_fastmath(FASTMATH_FLAGS)
def _accumulate_site(
    site: int, ratios: Float32Array, products: Float64Array, log_offsets: Float64Array
) -> None:
    """Multiply `products` (fraction, lane) in place by 1 - s + s L, for the `ratios` L (lane,) of one `site`.

    A lane is one trait. `ratios` are likelihood ratios, and s is the row's entry of `AFFECTED_FRACTIONS`.
    When the index `site` is a multiple of 4, a row that approaches overflow or underflow is added to
    `log_offsets` (fraction, lane) as logarithms, and reset to 1. Four sites cannot cross the margin.
    """
    for index in range(len(AFFECTED_FRACTIONS)):
        fraction, is_extreme = AFFECTED_FRACTIONS[index], False
        for lane in range(LANE_COUNT):
            products[index, lane] *= 1 - fraction + fraction * ratios[lane]
        if site % 4:
            continue
        for lane in range(LANE_COUNT):
            is_extreme |= (products[index, lane] > 1e200) | (products[index, lane] < 1e-200)
        for lane in range(LANE_COUNT if is_extreme else 0):
            log_offsets[index, lane] += np.log(products[index, lane])
            products[index, lane] = 1.0


@jit_inline.add_fastmath(FASTMATH_FLAGS)
def _average_over_fractions(
    products: Float64Array, log_offsets: Float64Array, gene_log_ratios: Float64Array
) -> None:
    """Set `gene_log_ratios` (lane,) to the log of the mean of `products` × exp(`log_offsets`) over axis 0.

    Both inputs have shape (fraction, lane), with a row for each of `AFFECTED_FRACTIONS`. `log_offsets` is
    overwritten.
    """
    for lane in range(LANE_COUNT):
        max_log, mean = -1e300, 0.0
        for index in range(len(AFFECTED_FRACTIONS)):
            log_offsets[index, lane] += np.log(products[index, lane])
            max_log = max(max_log, log_offsets[index, lane])
        for index in range(len(AFFECTED_FRACTIONS)):
            mean += np.exp(log_offsets[index, lane] - max_log) / len(AFFECTED_FRACTIONS)
        gene_log_ratios[lane] = max_log + np.log(mean)


@jit_alloc.add_fastmath(FASTMATH_FLAGS)
def pool_site_ratios(site_ratios: Float32Array, gene_log_ratios: Float64Array) -> None:
    """Combine site likelihood ratios L into the gene's statistic, log mean_s Π_site (1 - s + s L).

    The mean is over the fractions s of affected sites in `AFFECTED_FRACTIONS`.

    Parameters
    ----------
    site_ratios
        Shape (site, lane): the ratios L, not their logarithms. Each lane is one trait.
    gene_log_ratios
        Output of shape (lane,), in natural logarithms.
    """
    products, log_offsets = (
        np.ones((len(AFFECTED_FRACTIONS), LANE_COUNT)),
        np.zeros((len(AFFECTED_FRACTIONS), LANE_COUNT)),
    )
    for site in range(len(site_ratios)):
        _accumulate_site(site, site_ratios[site], products, log_offsets)
    _average_over_fractions(products, log_offsets, gene_log_ratios)


@jit_alloc.add_fastmath(FASTMATH_FLAGS)
def score_sites(
    weights: Float32Array,
    effect_mask: BoolArray,
    per_effect: bool,
    branch_lengths: Float32Array,
    site_offsets: IntArray,
    gap_offsets: IntArray,
    gap_branches: IntArray,
    site_gap_patterns: IntArray,
    group_offsets: IntArray,
    branch_indices: IntArray,
    probabilities: Float32Array,
    expected_steps: Float32Array,
    gene_log_ratios: Float64Array,
    site_ratios: Float32Array,
) -> None:
    """Add each site's likelihood ratios for an effect of the weighted branches to `site_ratios`.

    The effects, which the module docstring defines, are faster, convergent and slower change.

    Changes are in a two-level compressed sparse row layout: a site is a range of groups, one per derived
    amino acid, and a group is a range of changes. Sites with the same gap pattern must be adjacent.

    Parameters
    ----------
    weights
        Shape (branch, lane): the probability that the effect applies on each branch, for each trait.
    effect_mask
        Shape (effect,): which of `EFFECT_TYPES` to compute.
    per_effect
        Whether to set `gene_log_ratios` too.
    branch_lengths
        Shape (branch,), in substitutions per codon.
    site_offsets
        Shape (site + 1,): each site's range of groups.
    gap_offsets, gap_branches
        `gap_offsets` (gap pattern + 1,) delimits each pattern's unobservable branches in `gap_branches`.
    site_gap_patterns
        Shape (site,): the index of each site's gap pattern.
    group_offsets
        Shape (group + 1,): each group's range of changes.
    branch_indices, probabilities, expected_steps
        Shape (change,): each change's branch, probability and expected number of substitutions.
    gene_log_ratios
        Output of shape (effect, lane): the gene's statistic under each selected effect alone.
    site_ratios
        Shape (site, lane), incremented by the sum of the ratios of the selected effects.
    """
    weighted_length, weighted_sum, group_weighted_sum = (
        np.zeros(LANE_COUNT, float32),
        np.empty(LANE_COUNT, float32),
        np.empty(LANE_COUNT, float32),
    )
    ratios, log2_normalisers = (
        np.empty((len(EFFECT_TYPES), LANE_COUNT), float32),
        np.empty((2, len(RATE_RATIOS), LANE_COUNT), float32),
    )
    products, log_offsets = (
        np.ones((len(EFFECT_TYPES), len(AFFECTED_FRACTIONS), LANE_COUNT)),
        np.zeros((len(EFFECT_TYPES), len(AFFECTED_FRACTIONS), LANE_COUNT)),
    )
    tree_length = float32(0)
    for branch in range(len(branch_lengths)):
        tree_length += branch_lengths[branch]
        for lane in range(LANE_COUNT):
            weighted_length[lane] += branch_lengths[branch] * weights[branch, lane]

    for site in range(len(site_gap_patterns)):
        gap_pattern = site_gap_patterns[site]
        if site == 0 or gap_pattern != site_gap_patterns[site - 1]:
            exposure = tree_length
            for lane in range(LANE_COUNT):
                weighted_sum[lane] = weighted_length[lane]
            for offset in range(gap_offsets[gap_pattern], gap_offsets[gap_pattern + 1]):
                branch = gap_branches[offset]
                branch_length = branch_lengths[branch]
                exposure -= branch_length
                for lane in range(LANE_COUNT):
                    weighted_sum[lane] -= branch_length * weights[branch, lane]
            scale = float32(1) / max(exposure, float32(1e-6) * tree_length)
            for index in range(len(RATE_RATIOS)):
                excess = _RATE_RATIOS_MINUS_ONE[index]
                for lane in range(LANE_COUNT):
                    fraction = min(max(weighted_sum[lane] * scale, float32(0)), float32(1))
                    log2_normalisers[0, index, lane] = _compute_log2(float32(1) + fraction * excess)
                for lane in range(LANE_COUNT if effect_mask[SLOWER] else 0):
                    fraction = min(max(weighted_sum[lane] * scale, float32(0)), float32(1))
                    log2_normalisers[1, index, lane] = _compute_log2(
                        float32(1) + (float32(1) - fraction) * excess
                    )

        site_steps = float32(0)
        for lane in range(LANE_COUNT):
            weighted_sum[lane], ratios[CONVERGENT, lane] = 0, 1
        for group in range(site_offsets[site], site_offsets[site + 1]):
            group_changes = float32(0)
            for change in range(group_offsets[group], group_offsets[group + 1]):
                branch_weights, change_steps = weights[branch_indices[change]], expected_steps[change]
                group_changes, site_steps = group_changes + probabilities[change], site_steps + change_steps
                for lane in range(LANE_COUNT):
                    weighted_sum[lane] += change_steps * branch_weights[lane]
            if group_changes < MIN_CONVERGENT_CHANGES or not effect_mask[CONVERGENT]:
                continue
            for lane in range(LANE_COUNT):
                group_weighted_sum[lane] = 0
            for change in range(group_offsets[group], group_offsets[group + 1]):
                branch_weights, probability = weights[branch_indices[change]], probabilities[change]
                for lane in range(LANE_COUNT):
                    group_weighted_sum[lane] += probability * branch_weights[lane]
            for lane in range(LANE_COUNT):
                excess_ratio = _compute_likelihood_ratio(
                    group_weighted_sum[lane], group_changes, log2_normalisers, 0, lane
                ) - float32(1)
                ratios[CONVERGENT, lane] += excess_ratio * float32(1 / 20)
        if effect_mask[FASTER]:
            for lane in range(LANE_COUNT):
                ratios[FASTER, lane] = _compute_likelihood_ratio(
                    weighted_sum[lane], site_steps, log2_normalisers, 0, lane
                )
        if effect_mask[SLOWER]:
            for lane in range(LANE_COUNT):
                ratios[SLOWER, lane] = _compute_likelihood_ratio(
                    site_steps - weighted_sum[lane], site_steps, log2_normalisers, 1, lane
                )

        for effect in range(len(EFFECT_TYPES)):
            if not effect_mask[effect]:
                continue
            for lane in range(LANE_COUNT):
                site_ratios[site, lane] += ratios[effect, lane]
            if per_effect:
                _accumulate_site(site, ratios[effect], products[effect], log_offsets[effect])

    for effect in range(len(EFFECT_TYPES)):
        if per_effect and effect_mask[effect]:
            _average_over_fractions(products[effect], log_offsets[effect], gene_log_ratios[effect])
