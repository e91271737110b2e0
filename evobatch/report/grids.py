"""Figures and tables of a study's summary measures against the swept settings of a grid."""

import math
import re
import textwrap
from collections.abc import Iterator, Mapping, Sequence
from functools import partial
from itertools import islice, product
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr
from matplotlib.figure import Figure

from evobatch.config.experiment import SAMPLE_DIMENSION
from evobatch.report.draws import DRAWS_CAPTION, MAX_PANELS_PER_ROW, plot_draws
from evobatch.report.items import (
    COLOURS,
    WIDTH_INCHES,
    ReportFigure,
    ReportItem,
    ReportTable,
    create_subplots,
    format_label,
)

COUNT_SUFFIX = ", n"
SAMPLE_DIMENSIONS = ("replicate", "walk", "pair")  # the dimensions that a measure is averaged over
SHARED_AXES_DIMENSION = "estimator"  # its series are drawn on the same axes, for comparison
SERIES_STYLES = (("o", "-"), ("s", "--"), ("^", ":"), ("D", "-."))
MAX_TERMINAL_ROWS, MAX_TERMINAL_COLUMNS = 30, 5


def describe_grid_range(measures: Mapping[str, xr.DataArray], swept_dimensions: Sequence[str]) -> str:
    """Return a sentence on the range, over `swept_dimensions`, of the first of `measures` with a value.

    `measures` has arrays by title, and `swept_dimensions` names the grid's dimensions. If no measure has a
    value, the sentence states that.
    """
    for title, measure in _split_series(measures, swept_dimensions).items():
        means, extremes = _compute_mean(measure), []
        if means.min() == means.max():
            return f"“{title}” is {means.min().item():.4g} at every point that has a result."
        for index in (means.argmin(...), means.argmax(...)):
            details = [f"{key}={means[index][key].item()}" for key in swept_dimensions]
            details += [f"{key}={means[index][key].item():.4g}" for key in _list_drawn_names(means)]
            if _list_sample_dimensions(measure):
                details.append(f"n={_count_samples(measure)[index].item():,}")
            extremes.append(f"{means[index].item():.4g} ({', '.join(details)})")
        low, high = extremes
        return f"“{title}” ranges from {low} to {high}."
    return "No point of the grid has a result."


def format_grid_table(measures: Mapping[str, xr.DataArray], swept_dimensions: Sequence[str]) -> list[str]:
    """Return the lines of a terminal table of the first `measures` at each point of `swept_dimensions`.

    `measures` has arrays by title, and `swept_dimensions` names the grid's dimensions. The list is empty if
    no measure has a value.
    """
    columns = dict(islice(_split_series(measures, swept_dimensions).items(), MAX_TERMINAL_COLUMNS))
    if not columns:
        return []
    table = _build_table(columns, swept_dimensions)
    names = [*swept_dimensions, *_list_drawn_names(next(iter(columns.values()))), *columns]
    cells = [
        [_format_cell(value, name in swept_dimensions) for value in table[name].tolist()[:MAX_TERMINAL_ROWS]]
        for name in names
    ]
    for name, column in zip(names, cells, strict=True):
        for row, count in enumerate(table.get(name + COUNT_SUFFIX, ())[:MAX_TERMINAL_ROWS]):
            column[row] += f" (n={count:,})" * bool(count)
    headings = [textwrap.wrap(name, 16, break_long_words=False) for name in names]
    heading_line_count = max(map(len, headings))
    texts = [
        [""] * (heading_line_count - len(heading_lines)) + heading_lines + column_cells
        for heading_lines, column_cells in zip(headings, cells, strict=True)
    ]
    padded = [[text.rjust(max(map(len, column))) for text in column] for column in texts]
    overflow_lines = [f"... and {len(table) - MAX_TERMINAL_ROWS:,} more points"] * (
        len(table) > MAX_TERMINAL_ROWS
    )
    return ["  ".join(row) for row in zip(*padded, strict=True)] + overflow_lines


def _format_cell(value: object, is_label: bool) -> str:
    """Format `value` for the terminal: as text if it `is_label`, and otherwise as a rounded number.

    `is_label` says that `value` is a swept setting's. Labels and other non-floats keep their last 30
    characters, and NaN becomes "-".
    """
    if is_label or not isinstance(value, float):
        return str(value)[-30:]
    return "-" if np.isnan(value) else f"{value:.2f}" if abs(value) >= 100 else f"{value:.3g}"


def _build_table(measures: Mapping[str, xr.DataArray], swept_dimensions: Sequence[str]) -> pd.DataFrame:
    """Return one row per grid point, with each measure's mean followed by its sample size, if it has one.

    `measures` has arrays by title, over the grid's `swept_dimensions` and any of `SAMPLE_DIMENSIONS`. The
    first columns have each point's labels along `swept_dimensions`.
    """
    columns = {}
    for title, measure in measures.items():
        columns[title] = _compute_mean(measure)
        if _list_sample_dimensions(measure):
            columns[title + COUNT_SUFFIX] = _count_samples(measure)
    dataset = xr.Dataset(columns)
    return dataset.to_dataframe(swept_dimensions)[[*_list_drawn_names(dataset), *columns]].reset_index()


def _list_drawn_names(measure: xr.DataArray | xr.Dataset) -> list[str]:
    """Return the names of the coordinates of `measure` that hold settings drawn at random."""
    return [
        str(name)
        for name, coordinate in measure.coords.items()
        if coordinate.dims == (SAMPLE_DIMENSION,) and name not in (SAMPLE_DIMENSION, "sample_seed")
    ]


def _split_series(
    measures: Mapping[str, xr.DataArray], swept_dimensions: Sequence[str], unsplit_dimension: str = ""
) -> dict[str, xr.DataArray]:
    """Return one array per non-empty series of `measures`, keyed by title.

    `measures` has arrays by title. Besides the grid's `swept_dimensions`, `SAMPLE_DIMENSIONS` and
    `unsplit_dimension`, which are all kept, a measure has at most one dimension. Each label of it is a
    series, with the key "title (label)". A measure without such a dimension keeps its title.
    """
    columns: dict[str, xr.DataArray] = {}
    for title, measure in measures.items():
        series_dimension = next(
            (
                name
                for name in measure.dims
                if name not in (*swept_dimensions, *SAMPLE_DIMENSIONS, unsplit_dimension)
            ),
            None,
        )
        arrays_by_title = (
            {
                f"{title} ({name})": measure.sel({series_dimension: name}, drop=True)
                for name in measure[series_dimension].values
            }
            if series_dimension
            else {title: measure}
        )
        columns |= {name: array for name, array in arrays_by_title.items() if array.notnull().any()}
    return columns


def _list_sample_dimensions(measure: xr.DataArray) -> list[str]:
    """Return those of `SAMPLE_DIMENSIONS` that `measure` has."""
    return [name for name in SAMPLE_DIMENSIONS if name in measure.dims]


def _compute_mean(measure: xr.DataArray) -> xr.DataArray:
    """Return the mean of `measure` over its sample dimensions.

    These are those of `SAMPLE_DIMENSIONS` that it has. The result keeps its other dimensions.
    """
    return measure.mean(_list_sample_dimensions(measure))


def _count_samples(measure: xr.DataArray) -> xr.DataArray:
    """Return the number of non-missing values of `measure` along its sample dimensions.

    These are those of `SAMPLE_DIMENSIONS` that it has. The result keeps its other dimensions.
    """
    return measure.notnull().sum(_list_sample_dimensions(measure))


def _compute_statistics(measure: xr.DataArray) -> xr.Dataset:
    """Return a dataset of the `mean`, standard `error` and sample size `n` of `measure` at each point.

    The variables have the dimensions of `measure` except `SAMPLE_DIMENSIONS`. The error is NaN for fewer than
    two samples.
    """
    mean, count = _compute_mean(measure), _count_samples(measure)
    sum_of_squares = ((measure - mean) ** 2).sum(_list_sample_dimensions(measure))
    return xr.Dataset(
        {"mean": mean, "error": (sum_of_squares / (count * (count - 1)).where(count > 1)) ** 0.5, "n": count}
    )


def iter_grid_items(
    measures: Mapping[str, xr.DataArray], swept_dimensions: Sequence[str]
) -> Iterator[ReportItem]:
    """Yield one figure per measure, and then a table of all measures.

    Parameters
    ----------
    measures
        Arrays keyed by title, from a study's `compute_grid_measures`. They are averaged over any of
        `SAMPLE_DIMENSIONS`.
    swept_dimensions
        The names of the grid's dimensions.
    """
    measures = {title: measure.load() for title, measure in measures.items()}
    has_draws = SAMPLE_DIMENSION in swept_dimensions
    unsplit_dimension = "" if has_draws else SHARED_AXES_DIMENSION
    for title, measure in _split_series(measures, swept_dimensions, unsplit_dimension).items():
        name = "grid_" + "_".join(re.findall(r"[a-z0-9]+", title.lower()))
        if has_draws:
            note = " Each value is averaged over the other settings of the grid." * (
                len(swept_dimensions) > 1
            )
            means = measure.mean([dimension for dimension in measure.dims if dimension != SAMPLE_DIMENSION])
            drawn = {key: means[key].values for key in _list_drawn_names(means)}
            yield ReportFigure(
                name, title, DRAWS_CAPTION + note, partial(plot_draws, drawn, means.values, title)
            )
            continue
        statistics, caption = _compute_statistics(measure), []
        if _list_sample_dimensions(measure):
            counts = statistics["n"].values[statistics["n"].values > 0]
            count_range = " to ".join(dict.fromkeys(f"{end:,}" for end in (counts.min(), counts.max())))
            caption.append(
                f"Each point is the mean of {count_range} {_list_sample_dimensions(measure)[0]}s, ± one "
                "standard error."
            )
        sizes = [measure.sizes[key] for key in swept_dimensions]
        if len(swept_dimensions) > 1:
            caption.append("Along each line, the other settings of the grid are constant.")
        if math.prod(sizes) // min(sizes) > len(COLOURS):
            caption.append(
                "If a panel would have too many lines, it shows their mean, with their range as a band."
            )
        if SHARED_AXES_DIMENSION in measure.dims:
            methods = ", ".join(measure[SHARED_AXES_DIMENSION].values).upper()
            caption.append(f"The legend names the method that gave the orders' probabilities: {methods}.")
        yield ReportFigure(
            name, title, " ".join(caption), partial(_plot_measure, statistics, swept_dimensions, title)
        )
    if columns := _split_series(measures, swept_dimensions):
        note = " A heading that ends in “n” counts the replicates, walks or pairs behind that measure."
        description = "Each row is one point of the grid." + note * any(
            map(_list_sample_dimensions, columns.values())
        )
        yield ReportTable(
            "The grid",
            description,
            _build_table(columns, swept_dimensions),
            key_column_count=min(len(swept_dimensions), 5),
        )


def _plot_measure(statistics: xr.Dataset, swept_dimensions: Sequence[str], title: str) -> Figure:
    """Return a figure of the measure named `title`, with one panel for each of `swept_dimensions`.

    `statistics` has the variables `mean` and `error`, over those dimensions and optionally
    `SHARED_AXES_DIMENSION`.
    """
    column_count = min(len(swept_dimensions), MAX_PANELS_PER_ROW)
    row_count = -(-len(swept_dimensions) // column_count)
    series = {"": statistics}
    if SHARED_AXES_DIMENSION in statistics.dims:
        estimators = statistics[SHARED_AXES_DIMENSION][
            statistics["mean"].notnull().any(swept_dimensions)
        ].values
        series = {
            name.upper(): statistics.sel({SHARED_AXES_DIMENSION: name}, drop=True) for name in estimators
        }
    point_count = math.prod(statistics.sizes[key] for key in swept_dimensions)
    line_counts = [point_count // statistics.sizes[key] for key in swept_dimensions]
    legend_entry_count = len(series) * max(count if count <= len(COLOURS) else 1 for count in line_counts)
    legend_inches = (
        0.17
        * (legend_entry_count + 1)
        * (point_count > min(statistics.sizes[key] for key in swept_dimensions) or "" not in series)
    )
    figure, panels = create_subplots(
        column_count,
        row_count,
        height=(2.9 + legend_inches) * row_count,
        left=0.95,
        top=0.1,
        bottom=0.75 + legend_inches,
        row_gap=0.9 + legend_inches,
        gap=0.9,
    )
    for key, axes in zip(swept_dimensions, panels, strict=False):
        for series_index, (name, series_statistics) in enumerate(series.items()):
            _draw_series(axes, series_statistics, key, name, series_index)
        if axes.get_legend_handles_labels()[0]:
            other_keys = ", ".join(name for name in swept_dimensions if name != key)
            axes.legend(
                title=other_keys,
                title_fontsize=8,
                fontsize=8,
                handlelength=4,
                loc="upper center",
                bbox_to_anchor=(0.5, -0.3),
            )
        _set_sweep_ticks(axes, statistics[key].values)
        axes.set(xlabel=key, ylabel=textwrap.fill(title, 30))
    for unused_axes in panels[len(swept_dimensions) :]:
        unused_axes.remove()
    return figure


def _draw_series(axes: Any, statistics: xr.Dataset, key: str, series_name: str, series_index: int) -> None:
    """Draw `statistics` against the swept `key` on `axes`, one line per combination of the other keys.

    `statistics` has the variables `mean` and `error` over the grid's dimensions, of which `key` is one.
    `series_name`, which may be "", is added to the legend labels, and `series_index` selects the marker and
    line style. With more lines than `COLOURS`, their mean and range are drawn instead.
    """
    is_numeric = statistics[key].dtype.kind in "if"
    ordered = (statistics.sortby(key) if is_numeric else statistics).transpose(..., key)
    x = ordered[key].values if is_numeric else np.arange(ordered.sizes[key])
    means, errors = (ordered[name].values.reshape(-1, len(x)) for name in ("mean", "error"))
    marker, line_style = SERIES_STYLES[series_index % len(SERIES_STYLES)]
    style = {"marker": marker, "markersize": 4, "linestyle": line_style if is_numeric else ""}
    if len(means) > len(COLOURS):
        valid_means, colour = np.ma.masked_invalid(means), COLOURS[series_index]
        axes.fill_between(
            x, valid_means.min(axis=0), valid_means.max(axis=0), color=colour, alpha=0.2, linewidth=0
        )
        axes.plot(
            x, valid_means.mean(axis=0), color=colour, label=f"{series_name} mean and range".strip(), **style
        )
        return
    other_key_values = product(*(map(str, ordered[name].values) for name in ordered["mean"].dims[:-1]))
    for line_index, values in enumerate(other_key_values):
        name, colour = (
            ", ".join(filter(None, [*values, series_name])),
            COLOURS[line_index if len(means) > 1 else series_index],
        )
        axes.errorbar(
            x,
            means[line_index],
            errors[line_index],
            color=colour,
            capsize=2,
            label=format_label(name),
            **style,
        )


def _set_sweep_ticks(axes: Any, values: np.ndarray) -> None:
    """Set x ticks of `axes` at the swept `values`, omitting any label that would overlap the previous one.

    `values` has the numeric or text labels of one grid dimension, shape (labels,). Positive numbers that span
    more than a factor of 10 get a logarithmic axis.
    """
    if values.dtype.kind not in "if":
        names = [format_label(name)[-20:] for name in values]
        rotation_style = {"rotation": 20, "ha": "right"} if sum(map(len, names)) > 30 else {}
        axes.set_xticks(range(len(values)), names, fontsize=8, **rotation_style)
        axes.margins(x=0.25)
        return
    positions = values = np.sort(values)
    if values[0] > 0 and values[-1] > 10 * values[0]:
        axes.set_xscale("log")
        axes.minorticks_off()
        positions = np.log(values)
    inches_per_unit = axes.get_position().width * WIDTH_INCHES / 1.1 / (np.ptp(positions) or 1)
    names, previous_label_end = [], -np.inf
    for value, position in zip(values, positions * inches_per_unit, strict=True):
        half_width = 0.045 * len(name := f"{value:g}")
        names.append(name if position - half_width >= previous_label_end else "")
        previous_label_end = position + half_width if names[-1] else previous_label_end
    axes.set_xticks(values, names)
