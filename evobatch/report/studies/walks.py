"""Figures of adaptive walks."""

from collections.abc import Iterator
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr
from matplotlib.figure import Figure

from evobatch.report.items import (
    BLUE,
    COLOURS,
    GREY,
    ORANGE,
    ReportFigure,
    ReportIntroduction,
    ReportItem,
    create_subplots,
    format_count,
    parse_stored_settings,
)
from evobatch.report.studies.hybrids import iter_hybrid_items
from evobatch.report.studies.mutations import iter_mutation_items
from evobatch.report.studies.predictability import OVERDOMINANCE_LABELS, iter_predictability_items
from evobatch.report.studies.samples import iter_sample_items

# Figures use the first rows only, which are a random sample, so their cost is bounded.
MAX_ROWS_BY_DIMENSION = {"replicate": 5000, "walk": 20_000, "state": 5000, "substitution": 100_000}
MAX_PLOTTED_REPLICATES, MAX_PLOTTED_WALKS, MAX_PLOTTED_POINTS = 12, 8, 300
MIN_PLOTTED_FREQUENCY = 0.02


def build_introduction(dataset: xr.Dataset) -> ReportIntroduction:
    """Return the page introduction for the results `dataset` of a walk study."""
    settings = parse_stored_settings(dataset)
    population = settings["population"]
    ploidy_name = "diploid" if population["ploidy"] == 2 else "haploid"
    subject = (
        f"{format_count(settings['replicates'], 'simulated population')} of {population['size']:,} "
        f"{ploidy_name}s, each "
        f"adapting for {format_count(settings['generations'], 'generation')} in Fisher's geometric model "
        f"with {format_count(settings['dimensions'], 'trait')}. A walk is the series of mutations that a "
        "population builds up."
    )
    if settings.get("samples"):
        subject = (
            f"{format_count(settings['samples'], 'random draw')} of {', '.join(settings['intervals'])}, "
            f"each with {format_count(settings['replicates'], f'simulated {ploidy_name} population')} "
            f"adapting for {format_count(settings['generations'], 'generation')} in Fisher's geometric "
            "model."
        )
        caveat = (
            "The estimates are valid only if the model, its fixed settings and your prior intervals suit "
            "your populations."
            if settings["observed"]
            else "These figures describe the model, not any organism. summary.csv has a row for each draw."
        )
        return ReportIntroduction(subject, [caveat])
    caveat = (
        "These figures describe the model, not any organism. They vary from seed to seed, and summary.csv "
        "gives their standard errors and sample sizes."
    )
    return ReportIntroduction(subject, [caveat])


def compute_grid_measures(dataset: xr.Dataset) -> dict[str, xr.DataArray]:
    """Return the per-replicate and per-walk measures that compare the grid points of `dataset`, by title.

    Each array has the grid's dimensions, and `replicate`, or `walk` and `estimator`, or `pair` and `cross`.
    The dict is empty if `dataset` has no results. The measures are the variables `final_mean_fitness`,
    `walk_length`, `overdominant` and, if present, `hybrid_fitness` and `effective_paths`."""
    if "walk_length" not in dataset:
        return {}
    measures = {
        "Final mean fitness": dataset["final_mean_fitness"],
        "Mutations on the top allele": dataset["walk_length"],
        "Share of walks with overdominance": dataset["overdominant"],
    }
    if "sample_seed" in dataset.data_vars:  # batched draws are the independent units
        measures = {
            title: values.mean("replicate").rename(sample="replicate") for title, values in measures.items()
        }
        return ({"Estimate": dataset["posterior_median"]} if "posterior_median" in dataset else {}) | measures
    if "hybrid_fitness" in dataset:
        measures["Hybrid fitness"] = dataset["hybrid_fitness"].sel(cross=["f1", "f2"])
    if "effective_paths" in dataset and dataset.sizes["walk"]:
        measures["Effective paths"] = dataset["effective_paths"]
    return measures


def iter_report_items(dataset: xr.Dataset) -> Iterator[ReportItem]:
    """Yield the fitness, phenotype, frequency, mutation and predictability figures of `dataset`.

    `dataset` is the results of a walk study at one grid point."""
    if "mean_fitness" not in dataset:
        return
    if "sample_seed" in dataset.data_vars:
        yield from iter_sample_items(dataset)
        return
    dataset = dataset.isel(
        {name: slice(max_rows) for name, max_rows in MAX_ROWS_BY_DIMENSION.items()}, missing_dims="ignore"
    )
    dataset = dataset.isel(walk=np.flatnonzero(dataset["walk_replicate"].notnull()))  # drop grid padding
    yield ReportFigure(
        "fitness",
        "Fitness over time",
        f"The blue line is the median of the first {dataset.sizes['replicate']:,} replicates, and the band "
        "holds the middle 90% of them. Each grey line is one replicate.",
        partial(_plot_fitness, dataset),
    )
    states = _extract_table(dataset, "state", "replicate", "generation", "allele", "frequency", "hidden")
    is_diploid = parse_stored_settings(dataset)["population"]["ploidy"] == 2
    if dataset.sizes["walk"]:
        yield ReportFigure(
            "phenotypes",
            "Walks in phenotype space",
            "Each line is one of the first walks, and each point is the population's mean phenotype at one "
            "equilibrium. The dashed line runs from the ancestor to the starting optimum (star)."
            + " A walk with overdominance passed through a balanced polymorphism."
            * is_diploid,
            partial(_plot_phenotypes, dataset, states, is_diploid),
        )
    if "trajectory_frequency" in dataset:
        trajectories = _extract_table(dataset, "trajectory", "replicate", "generation", "allele", "frequency")
        caption = f"Each line is an allele whose frequency exceeded {MIN_PLOTTED_FREQUENCY:.0%}."
        yield ReportFigure(
            "allele_frequencies",
            "Allele frequencies",
            caption,
            partial(_plot_allele_frequencies, trajectories),
        )
    elif len(states):
        caption = (
            "Each panel shows the allele frequencies in the successive equilibria of one walk. Each colour "
            "is an allele, and grey marks the hidden alleles, which are not ancestors of the final allele. "
            "Add 'trajectories=[0,1]' to the command to see the frequencies in every generation."
        )
        yield ReportFigure(
            "allele_frequencies", "Allele frequencies", caption, partial(_plot_allele_frequencies, states)
        )
    yield from iter_hybrid_items(dataset)
    yield from iter_mutation_items(dataset)
    if dataset.sizes["walk"]:
        yield from iter_predictability_items(dataset, is_diploid)


def _extract_table(dataset: xr.Dataset, prefix: str, *columns: str) -> pd.DataFrame:
    """Return the variables `<prefix>_<column>` of `dataset` as a table, without incomplete rows.

    There is one table column for each name in `columns`. The index is the position along the variables'
    dimension.
    """
    return pd.DataFrame({name: dataset[f"{prefix}_{name}"].values for name in columns}).dropna()


def _plot_fitness(dataset: xr.Dataset) -> Figure:
    """Return a figure of mean fitness against generation, with quantiles over the replicates of `dataset`."""
    figure, (axes,) = create_subplots()
    sample = dataset["mean_fitness"][:, :: -(-dataset.sizes["generation"] // MAX_PLOTTED_POINTS)]
    sample = sample.load().dropna("replicate", how="all").dropna("generation", how="all")
    generations = sample["generation"].values
    low, median, high = np.quantile(sample.values, [0.05, 0.5, 0.95], axis=0)
    axes.fill_between(generations, low, high, color=BLUE, alpha=0.15, linewidth=0, label="Middle 90%")
    replicate_lines = axes.plot(
        generations, sample.values[:MAX_PLOTTED_REPLICATES].T, color=GREY, linewidth=0.5
    )
    replicate_lines[0].set_label("Single replicates")
    axes.plot(generations, median, color=BLUE, linewidth=2, label="Median")
    axes.legend(loc="lower right", bbox_to_anchor=(1, 1), ncols=3, fontsize=8, borderaxespad=0)
    axes.set(xlabel="Generation", ylabel="Mean fitness", xmargin=0)
    return figure


def _plot_phenotypes(dataset: xr.Dataset, states: pd.DataFrame, is_diploid: bool) -> Figure:
    """Return a figure of the first walks in phenotype space, from the table of equilibrium `states`.

    `states` has one row per allele of each state, with its "replicate", "generation" and "frequency". Its
    index is the position along the `state` dimension of the results `dataset`, which has the phenotypes. If
    `is_diploid`, the walks with overdominance have a second panel.
    """
    figure, panels = create_subplots(1 + is_diploid, height=3.4)
    phenotypes = dataset["state_phenotype"].dropna("axis", how="all").values[states.index]
    weighted = pd.DataFrame(phenotypes * states["frequency"].to_numpy()[:, None], index=states.index)
    means = weighted.groupby([states["replicate"], states["generation"]]).sum()
    is_two_dimensional = phenotypes.shape[1] == 2
    walks = pd.Series(dataset["walk_overdominant"].values == 1, dataset["walk_replicate"].values)
    walks = walks[walks.index < states["replicate"].max() + (len(states) < MAX_ROWS_BY_DIMENSION["state"])]
    for axes, (overdominant, name) in zip(panels, OVERDOMINANCE_LABELS.items(), strict=False):
        for replicate in walks.index[walks == overdominant][:MAX_PLOTTED_WALKS]:
            path = means.loc[replicate].to_numpy()
            y = path[:, 1] if is_two_dimensional else np.linalg.norm(path[:, 1:], axis=1)
            axes.plot(
                path[:, 0],
                y,
                marker="o",
                markersize=2.5,
                linewidth=0.9,
                color=ORANGE if overdominant else BLUE,
                alpha=0.7,
            )
        axes.plot([phenotypes[0, 0], 0], [0, 0], "k--", linewidth=0.8)
        axes.plot(0, 0, "k*", markersize=11)
        axes.set(
            title=name * is_diploid,
            xlabel="Trait 1",
            ylabel="Trait 2" if is_two_dimensional else "Distance from the first axis",
        )
    for axes in panels[1:]:
        axes.sharex(panels[0])
        axes.sharey(panels[0])
    panels[0].autoscale()
    return figure


def _plot_allele_frequencies(rows: pd.DataFrame) -> Figure:
    """Return a figure of allele frequencies against generation for the first two replicates in `rows`.

    `rows` has the columns "replicate", "generation", "allele" and "frequency". If it also has "hidden", the
    rows describe equilibrium states, which are drawn as stacked areas instead of lines.
    """
    replicates = rows["replicate"].unique()[:2]
    figure, panels = create_subplots(len(replicates), height=2.8)
    has_states = "hidden" in rows
    for axes, replicate in zip(panels, replicates, strict=True):
        replicate_rows = rows[rows["replicate"] == replicate]
        replicate_rows = replicate_rows[
            replicate_rows["allele"].isin(
                replicate_rows["allele"][replicate_rows["frequency"] > MIN_PLOTTED_FREQUENCY]
            )
        ]
        table = replicate_rows.pivot(index="generation", columns="allele", values="frequency").fillna(0)
        if has_states:  # repeat the last state, so that its step has a visible width
            table.loc[1.1 * table.index[-1] + 1] = table.iloc[-1]
            hidden_alleles = set(replicate_rows["allele"][replicate_rows["hidden"] == 1])
            colours: Any = [
                (GREY, "#c4c4c4")[i % 2] if allele in hidden_alleles else None
                for i, allele in enumerate(table)
            ]
            lineage_colours = iter(COLOURS * len(colours))
            colours = [colour or next(lineage_colours) for colour in colours]
            axes.stackplot(table.index, table.to_numpy().T, colors=colours, step="post", linewidth=0)
        else:
            axes.plot(
                table.iloc[:: -(-len(table) // (5 * MAX_PLOTTED_POINTS))].replace(0, np.nan), linewidth=0.8
            )
        axes.set(
            title=f"Replicate {replicate:.0f}",
            xlabel="Generation",
            ylabel="Frequency",
            ylim=(0, 1.01),
            xmargin=0,
        )
    return figure
