"""Axis labels and histogram bins."""

import numpy as np
import pandas as pd
import pytest

from evobatch.report.draws import plot_draws
from evobatch.report.items import apply_plot_style, create_subplots
from evobatch.report.studies.mutations import _draw_histogram


@pytest.mark.parametrize(("low", "high", "expected"), [(1e-8, 1e-4, "1e−06"), (0.02, 1, "0.3")])
def test_a_logarithmic_axis_has_plain_labels(low, high, expected):
    draws = np.geomspace(low, high, 50)
    with apply_plot_style():
        figure = plot_draws({"mutation.rate": draws}, draws, "Fitness")
        figure.draw_without_rendering()
    (axes,) = figure.axes
    labels = [label.get_text() for label in axes.get_xticklabels(which="both")]
    assert axes.get_xscale() == "log" and expected in labels
    assert not any("$" in label for label in labels)


@pytest.mark.parametrize("count", [1, 58, 1000])
def test_equally_common_whole_numbers_give_equal_bars(count):
    _, (axes,) = create_subplots()
    _draw_histogram(axes, pd.Series(np.arange(count).repeat(3)), "Generation")
    heights = axes.patches[0].get_data().values
    assert heights[0] > 0 and set(heights[:-1]) <= {heights[0]}
