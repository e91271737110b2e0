"""Figures and tables of simulation studies: the rejection rates of tests, and parameter estimates."""

from collections.abc import Iterator
from functools import partial
from textwrap import fill

import numpy as np
import pandas as pd
import xarray as xr
from matplotlib.figure import Figure
from matplotlib.lines import Line2D

from evobatch.codon.models.catalogue import get_model
from evobatch.report.genes.fit_tables import describe_parameter
from evobatch.report.items import (
    BLUE,
    GREY,
    RED,
    ReportFigure,
    ReportIntroduction,
    ReportItem,
    ReportTable,
    create_subplots,
    estimate_label_inches,
    format_count,
    format_label,
    parse_stored_settings,
)
from evobatch.studies.simulations.summary import summarise_simulations

PANELS_PER_ROW = 3
COMPONENT_LABELS = {
    "cw": "cladewise",
    "rcw": "reverse cladewise",
    "bw": "branchwise",
    "convergent": "convergent",
}
GENERATOR_DESCRIPTIONS = {
    "msmmtdna": "random amino-acid fitnesses",
    "mstgdr": "fitnesses estimated from real genes",
}
SCENARIO_COLUMNS = {
    "scenario": "scenario",
    "description": "what is simulated",
    "replicates": "alignments",
    "test": "test",
    "rejections": "significant",
    "rejection_rate": "rate",
    "rate_low": "95% interval from",
    "rate_high": "to",
}


def compute_grid_measures(dataset: xr.Dataset) -> dict[str, xr.DataArray]:
    """Return the per-replicate measures that compare the grid points of `dataset`, keyed by title.

    Each array has the grid's dimensions, `replicate`, and `scenario` if there are several. `dataset` is the
    results of a simulation study. Each test has a measure that is 1 where `p_value` is at most
    `significance`, 0 where it is larger, and NaN where it is missing. Without tests, the only measure is
    `variable_sites`, if present."""
    if "p_value" in dataset:
        is_rejected = (dataset["p_value"] <= dataset["significance"]).where(dataset["p_value"].notnull())
        measures = {
            f"Rejection rate of {test}": is_rejected.sel(test=test, drop=True)
            for test in dataset["test"].values
        }
    else:
        measures = (
            {"Share of variable sites": dataset["variable_sites"]} if "variable_sites" in dataset else {}
        )
    has_one_scenario = dataset.sizes.get("scenario") == 1
    return {
        title: measure.isel(scenario=0, drop=True) if has_one_scenario else measure
        for title, measure in measures.items()
    }


def build_introduction(dataset: xr.Dataset) -> ReportIntroduction:
    """Return the page introduction for the results `dataset` of a simulation study."""
    scenarios = format_count(dataset.sizes.get("scenario", 0), "scenario")
    if "variable_sites" not in dataset:
        return ReportIntroduction(f"Simulated alignments in {scenarios}.")
    alignments = format_count(dataset["variable_sites"].notnull().sum().item(), "simulated alignment")
    caveat = (
        "The rates are estimated from a limited number of alignments, so read them with their intervals. "
        "They apply to these simulation models and trees. Real genes may violate a model in other ways."
    )
    tests = dataset["test"].values.tolist() if "p_value" in dataset else []
    subject = f"{alignments} in {scenarios}" + f", tested with {' and '.join(tests)}" * bool(tests)
    headline = [line for test in tests for line in _summarise_rejection_rates(dataset.sel(test=test), test)]
    return ReportIntroduction(
        f"{subject}.", [caveat] * bool(tests), headline if dataset.sizes["scenario"] > 1 else ()
    )


def _summarise_rejection_rates(dataset: xr.Dataset, test: str) -> list[str]:
    """Return at most one sentence on the rejection rate of `test`, pooled over the scenarios of `dataset`.

    `dataset` is already selected to the test named `test`. The sentence includes the range over scenarios,
    which the pooled rate would hide. The list is empty if no replicate has a p-value.
    """
    replicate_counts = dataset["p_value"].notnull().sum("replicate")
    rejection_counts = (dataset["p_value"] <= dataset["significance"]).sum("replicate")
    is_associated = (dataset["associated"] == 1) & (dataset["generating_model"] != f"{test}_null")
    groups = {"with a real association": is_associated, "with none": ~is_associated}
    if not get_model(test).is_lineage_test:
        groups = {"in all": replicate_counts > 0}
    elif not is_associated.any():
        groups = {"with no real association": ~is_associated}
    clauses = []
    for group_name, in_group in groups.items():
        if (is_included := in_group & (replicate_counts > 0)).any():
            rates, total = (
                (rejection_counts / replicate_counts)[is_included],
                replicate_counts[is_included].sum().item(),
            )
            range_text = f" ({rates.min():.0%} to {rates.max():.0%} by scenario)" * bool(
                rates.min() < rates.max()
            )
            clauses.append(
                f"{rejection_counts[is_included].sum().item() / total:.0%} of {total:,} alignments "
                f"{group_name}{range_text}"
            )
    return [f"The {test} test is significant in {', and in '.join(clauses)}."] * bool(clauses)


def describe_scenarios(dataset: xr.Dataset) -> dict[str, str]:
    """Return a description of what each scenario of `dataset` simulates, keyed by scenario name.

    `dataset` is the results of a simulation study. A description states the site classes, the number of
    codons and the generator."""
    settings, descriptions = parse_stored_settings(dataset), {}
    for name in dataset["scenario"].values.tolist():
        scenario = dataset.sel(scenario=name)
        overrides = (settings.get("scenarios") or {}).get(name) or {}
        proportions = (settings.get("shares") or {}) | overrides.get("shares", {})
        generating_values = scenario["generating_value"].to_series()
        # In a short gene a small proportion rounds to zero sites.
        site_classes = [
            f"{100 * proportion:g}% {COMPONENT_LABELS[component]}"
            for component, proportion in proportions.items()
            if proportion and generating_values.get(f"pi_{component}") != 0
        ]
        sites = f"{' and '.join(site_classes)} sites" if site_classes else "no sites tied to the trait"
        if scenario["associated"] == 1 and not site_classes:
            sites = "some sites tied to the trait"
        generator = scenario["generating_model"].item()
        source = GENERATOR_DESCRIPTIONS.get(generator.removesuffix("_dt"), generator)
        clauses = [
            sites + ", but the wrong clade is tested" * bool(site_classes and scenario["associated"] != 1),
            f"{scenario['site_count'].item():,.0f} codons from {source}",
            "some mutations change two or three bases" * generator.endswith("_dt"),
            "fitted without switching" * (overrides.get("switching") is False),
        ]
        descriptions[name] = "; ".join(filter(None, clauses))
    return descriptions


def iter_report_items(dataset: xr.Dataset) -> Iterator[ReportItem]:
    """Yield the figures and tables of rejection rates, estimates and discovered sites in `dataset`.

    `dataset` is the results of a simulation study at one grid point."""
    tables = {name: pd.concat(frames) for name, frames in summarise_simulations(dataset).tables.items()}
    overview = tables["summary.csv"]
    overview["description"] = overview["scenario"].map(describe_scenarios(dataset))
    if "rejection_rate" in overview:
        yield ReportFigure(
            "rejections",
            "Power and false positives",
            "The figure shows the proportion of alignments in which the test is significant, with its "
            "exact 95% interval. In a scenario without an association, that proportion should not exceed "
            "the significance level. Cladewise and branchwise sites are two kinds of sites that are "
            "associated with the trait.",
            partial(
                _plot_rejection_rates, overview.dropna(subset="test"), float(dataset["significance"].max())
            ),
        )
    if "estimates.csv" in tables:
        estimates = tables["estimates.csv"]
        model = "pgbsm" if "pgbsm" in set(estimates["model"]) else estimates["model"].iloc[-1]
        caption = (
            "The figure shows the median, the interquartile range and the middle 90% of the estimates "
            f"under {model}. A red bar marks the true value, if the simulation had that parameter."
        )
        yield ReportFigure(
            "estimates",
            "Estimates",
            caption,
            partial(_plot_estimates, dataset, estimates[estimates["model"] == model], model),
        )
    yield ReportTable(
        "Scenarios",
        "summary.csv also gives the proportion of variable sites in each scenario.",
        overview.filter(list(SCENARIO_COLUMNS)).rename(columns=SCENARIO_COLUMNS),
    )
    if "discoveries.csv" in tables:
        discoveries = tables["discoveries.csv"].query("rule == 'default'").drop(columns="rule")
        yield ReportTable(
            "Discovered sites",
            "The table gives the mean numbers per alignment, with their standard errors.",
            discoveries.rename(columns=lambda name: name.replace("_", " ")).dropna(axis=1, how="all"),
            key_column_count=2,
        )


def _plot_rejection_rates(overview: pd.DataFrame, significance_level: float) -> Figure:
    """Return a figure of the rejection rates in the summary table `overview`, with one panel per test.

    `overview` has one row per "scenario" and "test", with "rejection_rate", its interval "rate_low" to
    "rate_high", the Boolean "associated" for the colour, and "replicates" and "description" for the labels. A
    dashed line marks `significance_level`.
    """
    scenarios, tests = list(overview["scenario"].unique()), overview["test"].unique()
    names = [
        fill(f"{format_label(row.scenario)} (n = {row.replicates:,}): {row.description}", 66)
        for row in overview.drop_duplicates("scenario").itertuples()
    ]
    row_inches = 0.12 + 0.13 * (1 + max(name.count("\n") for name in names))
    figure, panels = create_subplots(
        len(tests), height=1.4 + row_inches * len(scenarios), left=4.2, gap=0.3, top=0.65
    )
    for axes, test in zip(panels, tests, strict=True):
        test_rows = overview[overview["test"] == test]
        rows, colours = (
            test_rows["scenario"].map(scenarios.index),
            np.where(test_rows["associated"], BLUE, GREY),
        )
        axes.hlines(rows, test_rows["rate_low"], test_rows["rate_high"], colors=colours)
        fill_colours = np.where(test_rows["associated"], BLUE, "white")
        axes.scatter(test_rows["rejection_rate"], rows, c=fill_colours, edgecolors=colours, zorder=3)
        axes.axvline(significance_level, color="k", linestyle="--", linewidth=0.8)
        axes.set(
            title=test,
            xlabel="Share significant",
            xlim=(-0.03, 1.03),
            ylim=(len(scenarios) - 0.5, -0.5),
            yticks=[],
        )
    panels[0].set_yticks(range(len(scenarios)), names, fontsize=8)
    handles = [
        Line2D([], [], color=BLUE, marker="o", label="A real association"),
        Line2D([], [], color=GREY, marker="o", markerfacecolor="white", label="No association"),
        Line2D(
            [],
            [],
            color="k",
            linestyle="--",
            linewidth=0.8,
            label=f"Level of the test ({significance_level:g})",
        ),
    ]
    figure.legend(handles=handles, loc="upper right", ncols=3)
    return figure


def _plot_estimates(dataset: xr.Dataset, table: pd.DataFrame, model: str) -> Figure:
    """Return a figure of the quantiles of the estimates under `model`, one panel per parameter in `table`.

    The estimates of each replicate come from `dataset["estimate"]`. `table` has a row per "scenario" and
    "parameter" of the model named `model`, with the true "generating_value", or NaN if there is none.
    """
    scenarios, parameters = list(table["scenario"].unique()), table["parameter"].unique()
    row_count = -(-len(parameters) // PANELS_PER_ROW)
    height = 0.5 + row_count * (1.1 + 0.17 * len(scenarios))
    figure, panels = create_subplots(
        PANELS_PER_ROW,
        row_count,
        height=height,
        left=estimate_label_inches(scenarios) + 0.1,
        gap=0.45,
        row_gap=1.0,
        top=0.6,
        bottom=0.7,
    )
    estimates = dataset["estimate"].sel(model=model).load()
    for panel_index, (axes, parameter) in enumerate(zip(panels, parameters, strict=False)):
        parameter_rows = table[table["parameter"] == parameter]
        rows = parameter_rows["scenario"].map(scenarios.index)
        values = estimates.sel(parameter=parameter, scenario=parameter_rows["scenario"].to_numpy()).values
        percentile_5, lower_quartile, median, upper_quartile, percentile_95 = np.nanquantile(
            values, [0.05, 0.25, 0.5, 0.75, 0.95], axis=1
        )
        axes.hlines(rows, percentile_5, percentile_95, color=BLUE, linewidth=0.8)
        axes.hlines(rows, lower_quartile, upper_quartile, color=BLUE, linewidth=3)
        axes.plot(median, rows, "o", color=BLUE, markerfacecolor="white", markersize=4)
        axes.plot(parameter_rows["generating_value"], rows, "|", color=RED, markersize=11, markeredgewidth=2)
        axes.set(
            title=parameter,
            xlabel=fill(describe_parameter(parameter), 32),
            ylim=(len(scenarios) - 0.5, -0.5),
            yticks=[],
        )
        axes.locator_params(axis="x", nbins=4)
        if panel_index % PANELS_PER_ROW == 0:
            axes.set_yticks(range(len(scenarios)), map(format_label, scenarios))
    for unused_axes in panels[len(parameters) :]:
        unused_axes.remove()
    handles = [
        Line2D([], [], color=BLUE, marker="o", markerfacecolor="white", linestyle="", label="Median"),
        Line2D([], [], color=BLUE, linewidth=3, label="Middle half"),
        Line2D([], [], color=BLUE, linewidth=0.8, label=f"Middle 90% (n = {dataset.sizes['replicate']:,})"),
    ]
    if table["generating_value"].notna().any():
        handles.append(Line2D([], [], color=RED, marker="|", ms=11, mew=2, linestyle="", label="True value"))
    figure.legend(handles=handles, loc="upper right", ncols=4)
    return figure
