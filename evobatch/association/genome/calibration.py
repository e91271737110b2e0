"""Combines the parts of the evidence, and compares genes or gene sets with each other and with the null.

Every matrix has shape (row, 1 + simulation), where a row is a gene or a set, and the first column is the
observed trait. Each step treats all columns alike, which is what keeps the p-values valid.
"""

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from evobatch.association.empirical_null import MIN_GENE_COUNT
from evobatch.association.null_distribution import TIE_TOLERANCE
from evobatch.association.options import LOSS_HYPOTHESIS, RATE_HYPOTHESIS
from evobatch.numerics.arrays import Float32Array, Float64Array

Parts = Mapping[str, Float32Array]

# The prior probability that a rate which changes with a derived state rises: constraints relax more often.
FASTER_PRIOR = 0.8
# Added to the spread of a gene's log likelihood ratios, so that a gene with almost no changes scores low.
MIN_LOG_RATIO_SPREAD = 0.5
# The shift of a trait is estimated with this fraction of the rows winsorised at each end.
WINSORISED_FRACTION = 0.05
# A trait's spread is shrunk towards that of all traits, as if that came from this many rows.
PRIOR_ROW_COUNT = 20
TAIL_KNOT_COUNT, MAX_RANKED_ROWS = 96, 500


class Calibration(NamedTuple):
    """The results for the observed trait. Every array has shape (row,)."""

    scores: Float64Array  # -log10 of the harmonic mean of the parts' p-values
    part_scores: dict[str, Float64Array]  # -log10 p by part; for the rate, a signed z-score
    relative_p_values: Float64Array  # against all rows under all simulated traits
    q_values: Float64Array


def standardise_genes(statistics: Parts) -> dict[str, Float32Array]:
    """Centre and scale each gene's `statistics` by its own values over all traits.

    `statistics` maps each kind of evidence ("sites", "convergence", "rate", "loss") to an array
    (gene, 1 + simulation) with the observed trait in column 0. The result has the same keys and shapes. Rate
    and loss are z-statistics, whose spread also grows under a true effect, so they are divided by only its
    square root.
    """
    parts = {}
    for name, values in statistics.items():
        if name in (RATE_HYPOTHESIS, LOSS_HYPOTHESIS):
            scales = np.sqrt(np.maximum(values.std(axis=1, keepdims=True), 1))
            parts[name] = (values - values.mean(axis=1, keepdims=True)) / scales
        else:
            ordered = np.sort(values, axis=1)
            medians, deciles = (ordered[:, [int(quantile * values.shape[1])]] for quantile in (0.5, 0.9))
            parts[name] = np.arcsinh((values - medians) / (deciles - medians + MIN_LOG_RATIO_SPREAD))
    return parts


def standardise_with_margin(statistics: Parts, margin: float) -> dict[str, Float32Array]:
    """Return the observed trait's scores (gene, 1), with its log ratios lowered by `margin`.

    `statistics` is as for `standardise_genes`. The result has only its parts that are log likelihood ratios.
    """
    lowered = {
        name: np.hstack([values[:, :1] - np.float32(margin), values[:, 1:]])
        for name, values in statistics.items()
        if name not in (RATE_HYPOTHESIS, LOSS_HYPOTHESIS)
    }
    return {name: scores[:, :1].copy() for name, scores in standardise_genes(lowered).items()}


def remove_trait_shifts(parts: Parts) -> dict[str, Float32Array]:
    """Return `parts` with the same mean and spread in every column, and an overall spread of 1.

    With fewer than `MIN_GENE_COUNT` rows a shift cannot be told from a finding, and only the scale changes.
    `parts` maps each kind of evidence to scores (row, 1 + simulation). A row is a gene or a gene set, and a
    column is a trait, the observed one first. The result has the same keys and shapes.
    """
    adjusted = {}
    for name, values in parts.items():
        if (row_count := len(values)) >= MIN_GENE_COUNT:
            cut = max(1, int(WINSORISED_FRACTION * row_count))
            ordered = np.sort(np.ascontiguousarray(values.T), axis=1)
            winsorised = ordered.clip(ordered[:, [cut]], ordered[:, [-1 - cut]])
            variances = winsorised.var(axis=1) + 1e-12
            # The floor matters for the loss, of which most genes have none.
            relative_variances = np.maximum(variances / variances.mean(), 0.25)
            values = (values - winsorised.mean(axis=1)) / np.sqrt(
                (row_count * relative_variances + PRIOR_ROW_COUNT) / (row_count + PRIOR_ROW_COUNT)
            )
        adjusted[name] = values / (values.std() or 1)
    return adjusted


def compute_per_gene_p_values(parts: Parts, margin_scores: Parts, *, is_continuous: bool) -> Float64Array:
    """Return each row's p-value (row,): the fraction of its columns that score at least as high as column 0.

    `parts` maps each kind of evidence to standardised scores (row, 1 + simulation), which are combined. A row
    is a gene, column 0 is the observed trait, and the others are simulated. If `is_continuous`, both
    directions of effect count equally; otherwise a faster rate and more stops or frameshifts are favoured.
    `margin_scores`, from `standardise_with_margin`, replace column 0 of their parts.
    """
    lowered = {name: np.hstack([scores, parts[name][:, 1:]]) for name, scores in margin_scores.items()}
    scores = _combine_parts({**parts, **lowered}, is_continuous)[0]
    return np.asarray((scores >= scores[:, :1] - TIE_TOLERANCE).mean(axis=1))


def calibrate_rows(parts: Parts, *, is_continuous: bool) -> Calibration:
    """Test every row (a gene or a gene set) against the pooled scores of all rows under all traits.

    A q-value is the mean number of rows that a trait puts at or above a score, over the number that the
    observed trait does. Rows are correlated, so false ones come in groups. No q-value is therefore below the
    fraction of traits whose best q-value is as good.

    Parameters
    ----------
    parts
        By kind of evidence, scores (row, 1 + simulation) from `remove_trait_shifts`. Column 0 is the
        observed trait, and the others are simulated.
    is_continuous
        If true, both directions of effect count equally. Otherwise a faster rate and more stops or
        frameshifts are favoured.

    Returns
    -------
    Calibration
        For the observed trait, each of shape (row,): the combined score as -log10 p, the score by kind of
        evidence, the p-value against the pool, and the q-value.
    """
    scores, log_tails = _combine_parts(parts, is_continuous)
    pooled_scores, ranks = np.sort(scores, axis=None), np.arange(1, len(scores) + 1)

    def count_exceedances(values: Float32Array) -> Float64Array:
        """Return the mean number of rows per trait whose score reaches each of `values`."""
        return (
            scores.size - np.searchsorted(pooled_scores, values - np.float32(TIE_TOLERANCE))
        ) / scores.shape[1]

    top_scores = np.sort(np.ascontiguousarray(scores.T), axis=1)[:, : -MAX_RANKED_ROWS - 1 : -1]
    best_q_values = (count_exceedances(top_scores) / ranks[:MAX_RANKED_ROWS]).min(axis=1)
    expected_counts, order = count_exceedances(scores[:, 0]), np.argsort(-scores[:, 0], kind="stable")
    q_values = np.empty(len(scores))
    q_values[order] = np.minimum.accumulate((expected_counts[order] / ranks)[::-1])[::-1]
    part_scores = {name: values[:, 0].astype(float) / np.log(10) for name, values in log_tails.items()}
    if RATE_HYPOTHESIS in parts:
        part_scores[RATE_HYPOTHESIS] = parts[RATE_HYPOTHESIS][:, 0].astype(float)
    return Calibration(
        scores[:, 0].astype(float) / np.log(10),
        part_scores,
        expected_counts / len(scores),
        q_values.clip((best_q_values <= best_q_values[0]).mean(), 1.0),
    )


def _combine_parts(parts: Parts, is_continuous: bool) -> tuple[Float32Array, dict[str, Float32Array]]:
    """Return -ln of the harmonic mean of the p-values of `parts`, and a dict of -ln p by key of `parts`.

    `parts` maps each kind of evidence to scores (gene or set, trait), which is also the shape of all results.
    A p-value is a score's upper tail within its whole array. "loss" (stops and frameshifts) is tested
    together with a faster "rate", as both follow when a gene decays. If `is_continuous`, both directions
    count equally; otherwise a faster rate has the prior `FASTER_PRIOR`, and only an excess of losses counts.
    """
    log_tails = {
        name: _compute_log_tails(values)
        for name, values in parts.items()
        if name not in (RATE_HYPOTHESIS, LOSS_HYPOTHESIS)
    }
    rate_tails = [
        _compute_log_tails(sign * parts[RATE_HYPOTHESIS]) for sign in (1, -1) if RATE_HYPOTHESIS in parts
    ]
    if rate_tails:
        prior = np.float32(0.5 if is_continuous else FASTER_PRIOR)
        log_tails[RATE_HYPOTHESIS] = np.maximum(
            rate_tails[0] + np.log(prior), rate_tails[1] + np.log(1 - prior)
        ).clip(0)
    terms = dict(log_tails)
    if LOSS_HYPOTHESIS in parts and (parts[LOSS_HYPOTHESIS].any() or not terms):
        loss_tails = [
            _compute_log_tails(sign * parts[LOSS_HYPOTHESIS]) for sign in (1, -1)[: 1 + is_continuous]
        ]
        decay = np.maximum.reduce(
            [tails + (rate_tails[side] if rate_tails else 0) for side, tails in enumerate(loss_tails)]
        )
        terms[LOSS_HYPOTHESIS], log_tails[LOSS_HYPOTHESIS] = (
            _compute_log_tails(decay),
            np.maximum.reduce(loss_tails),
        )
    return np.log(sum(np.exp(values) for values in terms.values()) / len(terms)), log_tails


def _compute_log_tails(values: Float32Array) -> Float32Array:
    """Return -ln of the fraction of all `values` that are at least as large as each, in the same shape.

    The fractions are exact at up to `TAIL_KNOT_COUNT` order statistics, and interpolated between those.
    """
    ordered = np.sort(values, axis=None)
    knots = np.unique(ordered[-np.geomspace(1, values.size, TAIL_KNOT_COUNT).round().astype(int)])
    return np.interp(values, knots, -np.log1p(-np.searchsorted(ordered, knots) / values.size)).astype(
        np.float32
    )
