"""Figures of a walk study with batched draws: the estimates of the drawn settings, and their effects."""

from collections.abc import Iterator
from functools import partial

import numpy as np
import xarray as xr
from matplotlib.figure import Figure

from evobatch.config.experiment import to_dimension_name
from evobatch.report.draws import DRAWS_CAPTION, create_setting_panels, plot_draws
from evobatch.report.items import (
    BLUE,
    GREY,
    ReportFigure,
    ReportItem,
    ReportTable,
    create_subplots,
    parse_stored_settings,
    set_log_x_scale,
)
from evobatch.studies.walks.sampling.estimation import tabulate_estimates

HISTOGRAM_BIN_COUNT = 20
ESTIMATE_TITLES = {
    "parameter": "Setting",
    "posterior_median": "Median",
    "posterior_low": "90% from",
    "posterior_high": "90% to",
    "relative_width": "Relative width",
    "interval_coverage": "Coverage",
}
MEASURE_TITLES = {"final_mean_fitness": "Final mean fitness", "walk_length": "Mutations on the top allele"}
COMPARISON_LABELS = {"fitness": "Fitness relative to the ancestor", "mutations": "Mutations"}


def iter_sample_items(dataset: xr.Dataset) -> Iterator[ReportItem]:
    """Yield the figures and tables of `dataset`, the results of batched draws at one grid point."""
    if "posterior_median" in dataset:
        yield ReportFigure(
            "posterior",
            "Estimates against the prior",
            f"The bars show the posterior, which comes from the {dataset.sizes['accepted']:,} draws that "
            "best match your data, adjusted for their remaining mismatch. The grey line is the prior. The "
            "black point and line are the posterior median and 90% interval. If the bars follow the grey "
            "line, your data say little about that setting.",
            partial(_plot_posterior, dataset),
        )
        yield ReportTable(
            "Estimates",
            "A relative width near 1 means that the interval is as wide as the prior's, so the data add "
            "little. Coverage checks the method: 200 of the draws were treated in turn as the data, and it "
            "is the proportion of their 90% intervals that held the true value. It should be near 0.9. "
            "estimates.csv has this table.",
            tabulate_estimates(dataset)[list(ESTIMATE_TITLES)].rename(columns=ESTIMATE_TITLES),
        )
        yield ReportFigure(
            "fit",
            "Check of the fit",
            "The points are your data, averaged over populations, and over neighbouring generations if "
            "there are many. The line is the median of the accepted simulations, and the band holds their "
            f"middle 90%. The goodness-of-fit test gives p = {float(dataset['fit_p_value']):.2g}. It also "
            "compares the variation among populations and the sizes of the changes in fitness.",
            partial(_plot_fit, dataset),
        )
    drawn = {
        key: dataset[to_dimension_name(key)].values for key in parse_stored_settings(dataset)["intervals"]
    }
    for name, title in MEASURE_TITLES.items():
        means = dataset[name].mean("replicate").values
        yield ReportFigure(f"draws_{name}", title, DRAWS_CAPTION, partial(plot_draws, drawn, means, title))


def _plot_posterior(dataset: xr.Dataset) -> Figure:
    """Return a histogram of each drawn setting's posterior in `dataset`, with its prior and interval.

    `dataset` is the results of a walk study whose settings were drawn at random and estimated from observed
    data. The figure has a panel for each label of its `parameter` dimension.
    """
    figure, panels = create_setting_panels(dataset.sizes["parameter"])
    for axes, key in zip(panels, dataset["parameter"].values, strict=True):
        estimate = dataset.sel(parameter=key)
        is_log, draws = bool(estimate["prior_is_log"]), dataset[to_dimension_name(key)].values
        ends = float(estimate["prior_low"]), float(estimate["prior_high"])
        edges = (np.geomspace if is_log else np.linspace)(*ends, HISTOGRAM_BIN_COUNT + 1)
        if not (draws % 1).any():  # every bin must hold a whole number
            edges = np.append(np.unique(edges.round()), ends[1] + 1) - 0.5
        posterior, prior = (
            np.histogram(values, edges)[0] / len(values) for values in (estimate["posterior_value"], draws)
        )
        axes.stairs(posterior, edges, fill=True, color=BLUE, alpha=0.6)
        axes.stairs(prior, edges, color=GREY, linewidth=1.5, baseline=None)
        height = 1.08 * max(posterior.max(), prior.max())
        axes.hlines(height, estimate["posterior_low"], estimate["posterior_high"], color="k")
        axes.plot(estimate["posterior_median"], height, "ko")
        axes.set(
            xlabel=key, ylabel="Share of draws", title="" if estimate["identified"] else "Not identified"
        )
        if is_log:
            set_log_x_scale(axes)
    return figure


def _plot_fit(dataset: xr.Dataset) -> Figure:
    """Return a figure of the observed time series against those of the best-matching simulations.

    `dataset` has the variables `comparison_{measure,generation,observed,low,median,high}`, with an entry per
    measure and generation. There is a panel for each measure that occurs: "fitness" and "mutations".
    """
    measures = dataset["comparison_measure"].values
    names = [name for name in COMPARISON_LABELS if name in measures]
    figure, panels = create_subplots(len(names))
    for axes, name in zip(panels, names, strict=True):
        generations, observed, low, median, high = (
            dataset[f"comparison_{column}"].values[measures == name]
            for column in ("generation", "observed", "low", "median", "high")
        )
        if len(generations) > 1:
            axes.fill_between(generations, low, high, color=BLUE, alpha=0.2, linewidth=0)
        else:
            axes.vlines(generations, low, high, color=BLUE, alpha=0.2, linewidth=12)
            axes.set_xticks(generations)
        axes.plot(generations, median, color=BLUE, marker="_", label="Accepted draws")
        axes.plot(generations, observed, "ko", markersize=4, label="Data")
        axes.set(xlabel="Generation", ylabel=COMPARISON_LABELS[name])
    panels[0].legend(fontsize=8)
    return figure
