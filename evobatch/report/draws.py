"""The figure of a measure against settings that were drawn at random."""

import textwrap
from collections.abc import Mapping
from typing import Any

import numpy as np
from matplotlib.figure import Figure

from evobatch.report.items import BLUE, ORANGE, create_subplots, set_log_x_scale

MAX_PLOTTED_DRAWS, MAX_PANELS_PER_ROW = 1000, 3
MIN_TREND_GROUPS, MAX_TREND_GROUPS, MIN_DRAWS_PER_GROUP = 5, 15, 10
DRAWS_CAPTION = (
    f"Each point is one random draw of the settings; at most {MAX_PLOTTED_DRAWS:,} are shown. If there are "
    "enough draws, the orange line is their running median."
)


def plot_draws(settings: Mapping[str, np.ndarray], values: np.ndarray, title: str) -> Figure:
    """Return a figure of `values`, a measure named `title`, with a panel for each of `settings`.

    `settings` has the drawn values by name. All arrays have shape (draws,), and NaN values are left out.
    """
    figure, panels = create_setting_panels(len(settings))
    is_finite = np.isfinite(values)
    for axes, (name, drawn) in zip(panels, settings.items(), strict=True):
        x, y = drawn[is_finite], values[is_finite]
        alpha = 0.3 if len(x) > 200 else 0.8
        axes.plot(x[:MAX_PLOTTED_DRAWS], y[:MAX_PLOTTED_DRAWS], "o", color=BLUE, ms=3, mew=0, alpha=alpha)
        if (group_count := min(MAX_TREND_GROUPS, len(x) // MIN_DRAWS_PER_GROUP)) >= MIN_TREND_GROUPS:
            groups = np.array_split(np.argsort(x), group_count)
            axes.plot(
                *np.transpose([(np.median(x[rows]), np.median(y[rows])) for rows in groups]),
                color=ORANGE,
                lw=2,
            )
        # Draws of logarithms crowd at the low end.
        if drawn.min() > 0 and drawn.max() > 10 * drawn.min() and np.median(drawn) < 0.35 * drawn.max():
            set_log_x_scale(axes)
        axes.set(xlabel=name, ylabel=textwrap.fill(title, 30))
    return figure


def create_setting_panels(count: int) -> tuple[Figure, list[Any]]:
    """Return a figure with `count` panels, in rows of up to `MAX_PANELS_PER_ROW`, and those panels."""
    column_count = min(count, MAX_PANELS_PER_ROW)
    row_count = -(-count // column_count)
    figure, panels = create_subplots(column_count, row_count, height=2.9 * row_count, left=0.95, gap=0.9)
    for unused_axes in panels[count:]:
        unused_axes.remove()
    return figure, panels[:count]
