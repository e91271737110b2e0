"""Figures of the distributions of fitness effects and times of the mutations in a walk study."""

from collections.abc import Iterator
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr
from matplotlib.figure import Figure

from evobatch.report.items import BLUE, GREY, ORANGE, ReportFigure, ReportItem, create_subplots
from evobatch.studies.walks.mutation_table import build_mutation_table

MAX_PLOTTED_STEPS, HISTOGRAM_BIN_COUNT = 20, 40
# Ratios have long tails, so a histogram spans these quantiles.
HISTOGRAM_QUANTILES = (0.025, 0.975)


def iter_mutation_items(dataset: xr.Dataset) -> Iterator[ReportItem]:
    """Yield the figures of mutation effects and times, if the walk results `dataset` has any mutations."""
    if "mutation_selection" not in dataset:
        return
    table, unit_name = build_mutation_table(dataset)
    if not len(table):
        return
    sample_description = (
        f"The figure counts {len(table):,} mutations of {table['replicate'].nunique():,} {unit_name}, all "
        "of them on a population's final allele."
    )
    is_diploid = "dominance" in table and bool(table["dominance"].notna().any())
    yield ReportFigure(
        "mutation_effects",
        "Effects of the mutations",
        f"{sample_description} The selection coefficient s is the mutant's relative gain in fitness over "
        "its parent allele, at the time when it arose."
        + " The homozygote gains s and the heterozygote hs, where h is the dominance."
        * is_diploid
        + " The histograms omit the outer 2.5% at each end. In the last panel, a line is the median and "
        "its band is the interquartile range.",
        partial(_plot_effects, table, is_diploid),
    )
    yield ReportFigure(
        "mutation_times",
        "When the mutations arose and established",
        f"{sample_description} A mutation is established when the frequency of its carriers exceeds "
        "walk.end_frequency, which is 5% by default. The histograms omit the outer 2.5% at each end. In "
        "the last panel, a line is the median and its band is the interquartile range.",
        partial(_plot_times, table),
    )


def _draw_histogram(axes: Any, values: pd.Series, x_label: str) -> None:
    """Draw a histogram of `values` between `HISTOGRAM_QUANTILES` on `axes`, with the median marked.

    `values` has one number per mutation, and NaN is ignored. `x_label` labels the x axis.
    """
    if len(valid_values := values.dropna().to_numpy()):
        low, high = np.quantile(valid_values, HISTOGRAM_QUANTILES)
        has_spread = high - low > 1e-9 * max(abs(low), abs(high))
        edges = np.histogram_bin_edges(
            valid_values, HISTOGRAM_BIN_COUNT, (low, high) if has_spread else (low - 0.5, low + 0.5)
        )
        if not (valid_values % 1).any():  # every bin must hold equally many whole numbers
            width = np.ceil(edges[1] - edges[0])
            edges = np.arange(np.floor(low) - 0.5, high + width, width)
        axes.stairs(*np.histogram(valid_values, edges), fill=True)
        median = np.median(valid_values)
        text = f"{median:.3g}" if abs(median) < 999 else f"{median:,.0f}"
        axes.axvline(median, color="k", linewidth=1, label=f"Median {text}")
        axes.legend(loc="lower right", bbox_to_anchor=(1, 1), fontsize=8, borderaxespad=0)
    axes.set(xlabel=x_label, ylabel="Mutations")


def _draw_quartiles_by_step(axes: Any, table: pd.DataFrame, column: str, colour: str, label: str) -> None:
    """Draw the median and interquartile range of `column` of the mutation `table` against the walk step.

    `table` has one row per mutation, with its position in the walk in "step"; steps above `MAX_PLOTTED_STEPS`
    are omitted. The line and band are drawn on `axes` in `colour`, and `label` is the line's legend entry.
    """
    step_groups = table[table["step"] <= MAX_PLOTTED_STEPS].groupby("step")[column]
    axes.fill_between(
        step_groups.size().index,
        step_groups.quantile(0.25),
        step_groups.quantile(0.75),
        color=colour,
        alpha=0.2,
        lw=0,
    )
    axes.plot(step_groups.median(), color=colour, marker="o", markersize=3, label=label)
    axes.locator_params("x", integer=True)
    axes.set_xlabel("Step of the walk")


def _plot_effects(table: pd.DataFrame, is_diploid: bool) -> Figure:
    """Return a figure of the selection coefficients in `table`, which has one row per mutation.

    The figure uses the columns "step" and "selection". If `is_diploid`, it also shows "dominance" and the
    heterozygote's selection coefficient, "heterozygous_selection".
    """
    figure, panels = create_subplots(2 + is_diploid)
    _draw_histogram(panels[0], table["selection"], "Selection coefficient, s")
    _draw_quartiles_by_step(panels[-1], table, "selection", BLUE, "s")
    if is_diploid:
        _draw_histogram(panels[1], table["dominance"], "Dominance for fitness, h")
        _draw_quartiles_by_step(panels[-1], table, "heterozygous_selection", ORANGE, "hs")
        panels[-1].legend(fontsize=8)
    panels[-1].axhline(0, color=GREY, linewidth=0.6)
    panels[-1].set_ylabel("Gain in fitness")
    return figure


def _plot_times(table: pd.DataFrame) -> Figure:
    """Return a figure of the generations of origin and establishment in the mutation `table`.

    `table` has one row per mutation, with its "step" in the walk, its "generation" of origin, and the
    generation in which it was "established"."""
    figure, panels = create_subplots(3)
    _draw_histogram(panels[0], table["generation"], "Generation of origin")
    _draw_histogram(panels[1], table["established"] - table["generation"], "Generations taken to establish")
    _draw_quartiles_by_step(panels[2], table, "generation", BLUE, "Arose")
    _draw_quartiles_by_step(panels[2], table, "established", ORANGE, "Established")
    panels[2].set_ylabel("Generation")
    panels[2].legend(fontsize=8)
    return figure
