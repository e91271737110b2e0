"""Figures of the times and end points of populations that were simulated on a measured landscape."""

from collections.abc import Iterator
from functools import partial

import numpy as np
import xarray as xr
from matplotlib.figure import Figure

from evobatch.report.items import (
    BLUE,
    ORANGE,
    ReportFigure,
    ReportItem,
    create_subplots,
    estimate_label_inches,
    format_count,
    set_log_x_scale,
)
from evobatch.report.studies.orders import format_genotype_labels

MAX_DISPLAYED_END_POINTS, MAX_CURVE_POINTS = 15, 300


def iter_population_items(dataset: xr.Dataset) -> Iterator[ReportItem]:
    """Yield the figures of arrival times and end points, if the landscape results `dataset` was simulated."""
    if "end_genotype" not in dataset:
        return
    populations = format_count(dataset.sizes["replicate"], "simulated population")
    if "arrival_generation" in dataset and dataset["arrival_generation"].notnull().any():
        yield ReportFigure(
            "arrival_times",
            "When populations reach the target",
            f"The curve is the proportion of {populations} in which the target genotype's frequency has "
            "exceeded one half. Only the target's own mutations could arise in these populations.",
            partial(_plot_arrival_times, dataset["arrival_generation"].values),
        )
    if np.count_nonzero(dataset["end_probability"] > 0) > 1 or dataset["target_probability"] == 0:
        yield ReportFigure(
            "end_points",
            "Where populations end",
            f"Each bar is the proportion of {populations} that ended with that genotype as their commonest "
            "one. Every measured mutation could arise in these populations. The target is orange, and a "
            "population that reaches it stops there. end_points.csv lists every end point.",
            partial(_plot_end_points, dataset),
        )


def _plot_arrival_times(generations: np.ndarray) -> Figure:
    """Return a figure of the fraction of populations that have reached the target, by generation.

    `generations` (replicates,) holds each one's arrival time, or NaN if it did not arrive; at least one must
    be finite.
    """
    figure, (axes,) = create_subplots()
    times = np.sort(generations[~np.isnan(generations)])
    ranks = np.unique(np.linspace(0, len(times) - 1, MAX_CURVE_POINTS).astype(int))
    axes.step([times[0], *times[ranks]], [0, *(ranks + 1) / len(generations)], where="post", color=BLUE)
    axes.set(xlabel="Generation", ylabel="Share of populations at the target", ylim=(0, 1.02))
    if times[-1] > 20 * np.median(times):
        set_log_x_scale(axes)
    return figure


def _plot_end_points(dataset: xr.Dataset) -> Figure:
    """Return a bar chart of the genotypes on which simulated populations most often ended.

    `dataset` is the results of a landscape study, with `end_probability` and `fitness` by genotype, and the
    index `target_genotype`, whose bar is highlighted.
    """
    probabilities = np.nan_to_num(dataset["end_probability"].values)
    indices = np.argsort(-probabilities, kind="stable")[
        : min(MAX_DISPLAYED_END_POINTS, np.count_nonzero(probabilities))
    ]
    labels = zip(format_genotype_labels(dataset, indices), dataset["fitness"].values[indices], strict=True)
    names = [f"{name} ({fitness:.3g})" for name, fitness in labels]
    figure, (axes,) = create_subplots(height=1.2 + 0.3 * len(names), left=estimate_label_inches(names) + 0.7)
    colours = np.where(indices == int(dataset["target_genotype"]), ORANGE, BLUE)
    axes.barh(range(len(names)), probabilities[indices], color=colours)
    axes.set_yticks(range(len(names)), names)
    axes.set(xlabel="Share of populations", ylabel="Genotype (fitness)", ylim=(len(names) - 0.4, -0.6))
    return figure
