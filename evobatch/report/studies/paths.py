"""Figures and tables of an entire measured landscape. Those of its direct paths are in `orders.py`."""

from collections.abc import Iterator
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
import xarray as xr
from matplotlib.figure import Figure

from evobatch.landscapes.direct_paths import INTERVAL_QUANTILES
from evobatch.report.items import (
    BLUE,
    GREY,
    ORANGE,
    ReportFigure,
    ReportIntroduction,
    ReportItem,
    ReportTable,
    create_subplots,
    estimate_label_inches,
    format_count,
    parse_stored_settings,
)
from evobatch.report.studies.orders import (
    format_genotype_labels,
    get_genotype_names,
    iter_order_items,
    list_top_orders,
)
from evobatch.report.studies.populations import iter_population_items

MAX_DISPLAYED_PEAKS, MAX_PLOTTED_PATHS, MAX_TICK_LABELS = 15, 10, 14
EPISTASIS_LABELS = {
    "no_epistasis": "None",
    "magnitude_epistasis": "Magnitude",
    "sign_epistasis": "Sign",
    "reciprocal_sign_epistasis": "Reciprocal sign",
}
END_PROBABILITY_LABELS = {
    "end_probability": "From the ancestor",
    "end_probability_anywhere": "From a random genotype",
}
PEAK_COLUMNS = {
    "fitness": "Fitness",
    **END_PROBABILITY_LABELS,
    "basin_size": "Steepest-ascent basin",
    "accessible_basin_size": "Accessible basin",
    "unmeasured_neighbours": "Unmeasured neighbours",
    "peak_support": "Share of resamples as a peak",
    "local_maximum_support": "As a peak or on a plateau",
}


def build_introduction(dataset: xr.Dataset) -> ReportIntroduction:
    """Return the page introduction for the results `dataset` of a landscape study."""
    subject = f"The fitness landscape in {Path(str(parse_stored_settings(dataset)['table'])).name}"
    if "fitness" in dataset:
        subject += f", with {format_count(dataset['fitness'].notnull().sum().item(), 'measured genotype')}"
    caveat = (
        "The fitnesses are treated as exact. Where two are close, measurement error could change which "
        "paths are uphill. Add replicates or a column of standard errors to the table to see how much that "
        "matters."
    )
    if "resample" in dataset.dims:
        caveat = (
            f"The intervals come from {format_count(dataset.sizes['resample'], 'resample')} of the "
            "fitnesses, and show the uncertainty that is due to measurement error."
        )
        caveat += " The simulated populations take the mean fitnesses as exact." * ("end_genotype" in dataset)
    return ReportIntroduction(f"{subject}.", [caveat])


def compute_grid_measures(dataset: xr.Dataset) -> dict[str, xr.DataArray]:
    """Return the path statistics that compare the grid points of `dataset`, keyed by title.

    Each array has the grid's dimensions, and `estimator` if the statistic depends on it. `dataset` is the
    results of a landscape study. The statistics are those that it has of `accessible_paths`,
    `effective_paths`, `target_probability` and, by replicate, `arrival_generation`."""
    variable_by_title = {"Accessible orders": "accessible_paths", "Effective paths": "effective_paths"}
    measures = {
        title: dataset[name].isel(walk=0, drop=True)
        for title, name in variable_by_title.items()
        if name in dataset
    }
    if "target_probability" in dataset:
        measures["Chance of reaching the target"] = dataset["target_probability"]
    if "arrival_generation" in dataset:
        measures["Generations to the target"] = dataset["arrival_generation"]
    return measures


def iter_report_items(dataset: xr.Dataset) -> Iterator[ReportItem]:
    """Yield the figures and tables of the orders, paths, peaks and epistasis in `dataset`.

    `dataset` is the results of a landscape study at one grid point."""
    if "is_peak" not in dataset:
        return
    yield from iter_order_items(dataset)
    yield from iter_population_items(dataset)
    if "fewest_steps" in dataset and dataset["fewest_steps"] > 0:
        paths = {"direct": _list_direct_paths(dataset), "indirect": _list_indirect_paths(dataset)}
        yield ReportFigure(
            "climbs",
            "Fitness along the likeliest paths",
            f"The figure shows up to {MAX_PLOTTED_PATHS} uphill paths of each kind from the ancestor to the "
            "target, with the likeliest in bold. A direct path gains one of the target's mutations at "
            "every step. An indirect path also passes through another allele, or loses a mutation again.",
            partial(_plot_path_fitness, dataset, paths),
        )
    yield from _iter_peak_items(dataset)
    if "square_count" in dataset and dataset["square_count"] > 0:
        yield ReportFigure(
            "epistasis",
            "Epistasis",
            "A square is a genotype, two of its single mutants and their double mutant, and the landscape "
            f"has {int(dataset['square_count']):,} of them. In magnitude epistasis, each mutation changes "
            "the size of the other's effect. In sign epistasis, one effect changes from beneficial to "
            "deleterious or the reverse, and in reciprocal sign epistasis both "
            f"do.{_describe_intervals(dataset)}",
            partial(_plot_epistasis, dataset),
        )


def _describe_intervals(dataset: xr.Dataset) -> str:
    """Return a caption sentence on the resampling intervals of `dataset`, or "" if it has none."""
    return (
        f" Lines span 95% of {dataset.sizes['resample']:,} resamples." if "resample" in dataset.dims else ""
    )


def _iter_peak_items(dataset: xr.Dataset) -> Iterator[ReportItem]:
    """Yield the figure of walk endpoints and the tables of the peaks and plateaus in `dataset`.

    `dataset` is the results of a landscape study at one grid point. A peak is fitter than all its measured
    neighbours; a genotype on a plateau has an equally fit neighbour and no fitter one.
    """
    maxima = np.flatnonzero(dataset["is_local_maximum"].values == 1)
    maxima = maxima[np.argsort(-dataset["fitness"].values[maxima], kind="stable")]
    is_plateau = dataset["is_plateau"].values[maxima]
    peaks, plateaus = maxima[is_plateau != 1], maxima[is_plateau == 1]
    definition = "A peak is fitter than all its measured neighbours. " + (
        f"These are the highest {MAX_DISPLAYED_PEAKS} of {len(peaks):,}." * (len(peaks) > MAX_DISPLAYED_PEAKS)
        if len(peaks)
        else "There is none."
    )
    if unknown_count := int(np.isnan(is_plateau.astype(float)).sum()):
        definition += (
            f" Up to {unknown_count:,} of them may lie on plateaus instead, which the release that wrote "
            "these results did not record. Repeat the run to tell them apart."
        )
    if len(maxima) > 1 and "end_probability_anywhere" in dataset:
        caption = (
            f"{definition} A walk takes uphill steps, by any mutation or reversion, until no neighbour "
            "is fitter."
            + " The last row adds up the genotypes on plateaus, which have an equally fit neighbour."
            * bool(len(plateaus))
            + _describe_intervals(dataset)
        )
        yield ReportFigure(
            "peaks",
            "Where walks end",
            caption,
            partial(_plot_end_probabilities, dataset, peaks[:MAX_DISPLAYED_PEAKS], plateaus),
        )
    if len(peaks):
        yield ReportTable(
            "The highest peaks",
            f"{definition} A column that starts with “From” is the probability that a walk from there ends "
            "on the peak. The steepest-ascent basin counts the genotypes that reach the peak by always "
            "moving to the fittest neighbour, and the accessible basin those that can reach it by any "
            "uphill path. peaks.csv lists every peak.",
            _build_peak_table(dataset, peaks[:MAX_DISPLAYED_PEAKS]),
        )
    if len(plateaus):
        yield ReportTable(
            "Plateaus",
            "A genotype on a plateau has an equally fit neighbour and no fitter one, and is not counted as a "
            f"peak. These are the highest {len(plateaus[:MAX_DISPLAYED_PEAKS])} of {len(plateaus):,}. "
            "plateaus.csv has them all.",
            _build_peak_table(dataset, plateaus[:MAX_DISPLAYED_PEAKS]),
        )


def _build_peak_table(dataset: xr.Dataset, genotype_indices: np.ndarray) -> pd.DataFrame:
    """Return one row of `PEAK_COLUMNS` for each genotype of `dataset` at `genotype_indices`.

    `genotype_indices` has positions along the `genotype` dimension, shape (rows,). The columns are
    "Genotype", "Fitness" and, where `dataset` has them, the end probabilities, basin sizes, unmeasured
    neighbours and resampling support.
    """
    columns = {
        title: dataset[name].values[genotype_indices]
        for name, title in PEAK_COLUMNS.items()
        if name in dataset
    }
    return pd.DataFrame({"Genotype": get_genotype_names(dataset, genotype_indices), **columns})


def _list_direct_paths(dataset: xr.Dataset) -> list[np.ndarray]:
    """Return the most probable direct paths in `dataset`, each as an array of genotype indices.

    `dataset` is the results of a landscape study, and a direct path gains one of the target's mutations at
    every step. There are at most `MAX_PLOTTED_PATHS`, the most probable first, and possibly none. Each has
    shape (steps + 1,), and starts at the ancestor.
    """
    if "order_probability" not in dataset:
        return []
    corner_genotypes = dataset["corner_genotype"].values
    orders = list_top_orders(dataset.sel(estimator="sswm").isel(walk=0))[:MAX_PLOTTED_PATHS]
    return [corner_genotypes[path].astype(int) for path, _ in orders]


def _list_indirect_paths(dataset: xr.Dataset) -> list[np.ndarray]:
    """Return the most probable indirect paths in `dataset`, each as an array of genotype indices.

    `dataset` is the results of a landscape study, and an indirect path reaches the target through other
    alleles or reversions. There are at most `MAX_PLOTTED_PATHS`, the most probable first, and possibly none.
    Each has shape (steps + 1,), and starts at the ancestor.
    """
    rows = dataset["detour_genotype"].values[:MAX_PLOTTED_PATHS] if "detour_genotype" in dataset else ()
    return [row[row >= 0].astype(int) for row in rows if row[0] >= 0]


def _plot_path_fitness(dataset: xr.Dataset, paths_by_kind: dict[str, list[np.ndarray]]) -> Figure:
    """Return a figure of fitness along paths on the landscape in `dataset`, with one panel per kind.

    `paths_by_kind` maps "direct" and "indirect" to their paths, the most probable first. Each path is an
    array of genotype indices, shape (steps + 1,). A kind without paths has no panel.
    """
    plotted_paths = {kind: paths for kind, paths in paths_by_kind.items() if paths}
    bottom_inches = 0.5 + min(
        1.0,
        0.7
        * max(
            estimate_label_inches(format_genotype_labels(dataset, paths[0]))
            for paths in plotted_paths.values()
        ),
    )
    figure, panels = create_subplots(
        len(plotted_paths), height=2.9 + bottom_inches, bottom=bottom_inches, gap=0.3
    )
    fitness = dataset["fitness"].values
    for axes, (kind, paths) in zip(panels, plotted_paths.items(), strict=True):
        colour, best_path = BLUE if kind == "direct" else ORANGE, paths[0]
        for path_index, path in enumerate(paths[1:]):
            axes.plot(
                fitness[path], color=colour, linewidth=0.7, alpha=0.5, label=None if path_index else "Others"
            )
        axes.plot(fitness[best_path], color=colour, linewidth=2.2, marker="o", label="The likeliest")
        axes.set(title=f"{kind.capitalize()} paths", xlabel="Step")
        axes.locator_params("x", integer=True)
        names = [
            name if len(name) <= 20 else f"…{name[-19:]}"
            for name in format_genotype_labels(dataset, best_path)
        ]
        if len(best_path) <= MAX_TICK_LABELS * 2 // len(plotted_paths):
            axes.set_xticks(
                range(len(best_path)), names, rotation=45, ha="right", rotation_mode="anchor", fontsize=8
            )
            axes.set_xlabel("Step, with the likeliest path's genotype")
        axes.legend(loc="lower right", fontsize=8)
    panels[0].set_ylabel("Fitness, as in the table")
    for axes in panels[1:]:
        axes.sharey(panels[0])
        axes.tick_params(labelleft=False)
    panels[0].autoscale(axis="y")
    return figure


def _plot_end_probabilities(dataset: xr.Dataset, peaks: np.ndarray, plateaus: np.ndarray) -> Figure:
    """Return a bar chart of the probability that a walk ends at each of `peaks` or on any of `plateaus`.

    `peaks` and `plateaus` are one-dimensional arrays of genotype indices in the results `dataset`.
    """
    peak_fitnesses = dataset["fitness"].values[peaks]
    names = [
        f"{name} ({fitness:.3g})"
        for name, fitness in zip(format_genotype_labels(dataset, peaks), peak_fitnesses, strict=True)
    ]
    names += [f"{len(plateaus):,} on plateaus"] * bool(len(plateaus))
    figure, (axes,) = create_subplots(height=1.2 + 0.3 * len(names), left=estimate_label_inches(names) + 0.7)
    for (name, title), colour, offset in zip(
        END_PROBABILITY_LABELS.items(), (BLUE, ORANGE), (-0.2, 0.2), strict=True
    ):
        rows = np.arange(len(peaks)) + offset
        values = dataset[name].values
        widths = np.append(values[peaks], values[plateaus].sum())[: len(names)]
        axes.barh(np.arange(len(names)) + offset, widths, height=0.38, color=colour, label=title)
        if f"{name}_low" in dataset:
            axes.hlines(rows, *(dataset[f"{name}_{end}"].values[peaks] for end in ("low", "high")), color="k")
    axes.set_yticks(range(len(names)), names)
    axes.set(xlabel="Probability that a walk ends there", ylabel="Peak (fitness)")
    axes.set_ylim(len(names) - 0.4, -0.6)
    axes.legend(loc="lower left", bbox_to_anchor=(0, 1), ncols=2, borderaxespad=0)
    return figure


def _plot_epistasis(dataset: xr.Dataset) -> Figure:
    """Return a bar chart of the fraction of the squares in `dataset` with each type of epistasis.

    `dataset` is the results of a landscape study. A square is a genotype, two of its single mutants and their
    double mutant."""
    figure, (axes,) = create_subplots(height=2.2, left=1.5)
    fractions = [float(dataset[name]) for name in EPISTASIS_LABELS]
    axes.barh(range(len(EPISTASIS_LABELS)), fractions, color=[GREY, BLUE, BLUE, BLUE])
    for row, name in enumerate(EPISTASIS_LABELS):
        interval = np.quantile(dataset.get(f"resampled_{name}", dataset[name]).values, INTERVAL_QUANTILES)
        axes.hlines(row, *interval, color="k")
        axes.annotate(
            f"{fractions[row]:.1%}",
            (max(interval[1], fractions[row]), row),
            (5, 0),
            textcoords="offset points",
            va="center",
        )
    axes.set(
        title=f"γ = {float(dataset['gamma']):.3g}; roughness to slope = "
        f"{float(dataset['roughness_to_slope']):.3g}",
        xlabel="Share of squares",
        ylabel="Epistasis",
        xlim=(0, 1.1),
        ylim=(3.6, -0.6),
    )
    axes.set_yticks(range(len(EPISTASIS_LABELS)), EPISTASIS_LABELS.values())
    return figure
