"""The figures and tables that compare the genes, and the gene sets, of a scan."""

from collections.abc import Iterator
from functools import partial
from itertools import islice
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr
from matplotlib.figure import Figure

from evobatch.codon.significance import compute_p_value_floor
from evobatch.report.commands import GENE_COMMAND_HINT
from evobatch.report.genes.pages import make_gene_page_path
from evobatch.report.items import (
    BLUE,
    GREY,
    RED,
    ReportFigure,
    ReportItem,
    ReportTable,
    create_subplots,
    estimate_label_inches,
    format_label,
    parse_stored_settings,
)
from evobatch.report.scan.pages import select_linked_genes
from evobatch.studies.scan.findings import describe_contrast, describe_evidence, select_trait_test_rows
from evobatch.studies.scan.selection import iter_trait_datasets, rank_traits
from evobatch.studies.scan.tables import build_gene_set_table
from evobatch.studies.scan.trait_results import MIN_ORIGINS

MAX_PLOTTED_TRAITS, MAX_LABELLED_GENES, MAX_PLOTTED_SETS, MAX_LISTED_SETS = 3, 12, 12, 1000


def iter_overview_items(dataset: xr.Dataset, summary: pd.DataFrame) -> Iterator[ReportItem]:
    """Yield the volcano plots, top sets and ranked tables of the scan `dataset`, given its `summary`.

    `dataset` holds a scan's results.nc, and `summary` the rows of its summary.csv, by descending score.
    """
    rows, significance = select_trait_test_rows(summary), parse_stored_settings(dataset)["significance"]
    trait_datasets = iter_trait_datasets(dataset.isel(trait=rank_traits(dataset)))
    for rank, trait_dataset in enumerate(
        islice(trait_datasets, MAX_PLOTTED_TRAITS if dataset.sizes["gene"] > 1 else 0)
    ):
        trait, suffix = trait_dataset.trait.item(), f"_{rank + 1}" * bool(rank)
        is_continuous = trait_dataset.trait_type.item() == "continuous"
        scope = f"per standard deviation of {trait}" if is_continuous else describe_contrast(trait_dataset)
        yield ReportFigure(
            f"volcano{suffix}",
            f"All genes against {trait}",
            "Each point is a gene, and its height is the evidence for an association. A rate ratio above 1 "
            "means that the gene changes faster with the trait, relative to the other genes. A gene with a "
            "high score but a ratio near 1 has its evidence in a few sites, and not in its overall rate.",
            partial(_plot_volcano, rows[rows.trait == trait] if "trait" in rows else rows, scope),
        )
        if "gene_set_score" in dataset:
            yield ReportFigure(
                f"gene_sets{suffix}",
                f"The top gene sets for {trait}",
                "A set's score is calculated from the sum of its genes' scores. The number beside each bar "
                "is the set's q-value.",
                partial(
                    _plot_gene_sets, build_gene_set_table(trait_dataset).head(MAX_PLOTTED_SETS), significance
                ),
            )
    headings = {
        "gene": "gene",
        "trait": "trait",
        "association_score": "score",
        "evidence": "strongest signal",
        "rate_ratio": "rate ratio",
        "supporting_origins": "supporting origins",
        "relative_p_value" if rows.relative_p_value.notna().any() else "p_value": "p-value",
        "q_value": "q-value",
        "significant": "significant",
    }
    table = (
        rows.assign(evidence=list(map(describe_evidence, rows.itertuples())))
        .filter(list(headings))
        .rename(columns=headings)
    )
    yield ReportTable(
        "Ranked genes",
        "The genes with the most evidence come first. Supporting origins are counted for the leading genes "
        "only."
        + f" A linked name leads to the gene's page. {GENE_COMMAND_HINT}"
        * (dataset.sizes["gene"] > 1),
        table.dropna(axis=1, how="all"),
        decimals={"score": 2, "rate ratio": 2},
        is_interactive=True,
        links={name: make_gene_page_path(name) for name in select_linked_genes(dataset)},
        p_value_floor=compute_p_value_floor(_count_null_scores(rows)),
    )
    if "gene_set_score" in dataset:
        sets = build_gene_set_table(dataset).drop(columns="rate_score")
        yield ReportTable(
            "Ranked gene sets",
            "The sets with the most evidence come first. The direction says whether a set's genes change "
            "faster or slower with the trait."
            + " gene_sets.csv has all the sets."
            * (len(sets) > MAX_LISTED_SETS),
            sets.head(MAX_LISTED_SETS).rename(
                columns=lambda name: name.replace("_value", "-value").replace("_", " ")
            ),
            decimals={"score": 2},
            is_interactive=True,
            # A set is compared with all sets, under the observed and the simulated traits.
            p_value_floor=1 / (dataset.sizes["gene_set"] * (rows.calibration_replicates.max() + 1)),
        )


def _count_null_scores(rows: pd.DataFrame) -> pd.Series:
    """Return, for each of a scan's trait-test `rows`, the number of scores that its p-value compares it with.

    `rows` come from summary.csv. A `relative_p_value`, where there is one, pools the scores of all testable
    genes under the observed and the simulated traits. Otherwise only the gene's own simulations count.
    """
    if rows.relative_p_value.isna().all():
        return rows.calibration_replicates
    is_testable = rows.origins.fillna(MIN_ORIGINS) >= MIN_ORIGINS
    gene_counts = is_testable.groupby(rows.trait).transform("sum") if "trait" in rows else is_testable.sum()
    return gene_counts * (rows.calibration_replicates + 1) - 1


def _plot_volcano(rows: pd.DataFrame, scope: str) -> Figure:
    """Return a figure of each gene's association score against its rate ratio, for one trait.

    `rows` has one row per gene, best first, with the columns gene, rate_ratio, association_score and
    significant. The first `MAX_LABELLED_GENES` are named. `scope`, such as "per unit of mass", ends the x
    label.
    """
    figure, (axes,) = create_subplots(height=4.2)
    x, y, is_significant = (
        np.log2(rows.rate_ratio.to_numpy()),
        rows.association_score.to_numpy(),
        rows.significant.to_numpy(),
    )
    for mask, style, label in (
        (~is_significant, {"color": GREY, "markersize": 2.5}, "not significant"),
        (is_significant, {"color": RED, "marker": "D", "markersize": 4}, "significant"),
    ):
        axes.plot(
            x[mask],
            y[mask],
            **({"marker": "o"} | style),
            linestyle="",
            rasterized=mask.sum() > 1000,
            label=f"{label} (n = {mask.sum():,})",
        )
    limit = max(1.0, 1.25 * abs(x).max())
    ticks = np.arange(-np.floor(limit), np.floor(limit) + 1)
    axes.set_xticks(ticks, [f"{2**tick:g}" for tick in ticks])
    axes.axvline(0, color="#d0d0d0", linewidth=0.8, zorder=0)
    axes.set(xlim=(-limit, limit), xlabel=f"Rate ratio {format_label(scope)}", ylabel="Association score")
    _label_points(axes, x[:MAX_LABELLED_GENES], y[:MAX_LABELLED_GENES], rows.gene.tolist())
    figure.legend(loc="upper right", ncols=2)
    return figure


def _label_points(axes: Any, x: np.ndarray, y: np.ndarray, names: list[str]) -> None:
    """Write `names` beside the points (`x`, `y`) on `axes`, on a side that is free of other labels.

    `x` and `y` (point,) are data coordinates, in the order of `names`. Surplus names are ignored, and a name
    with no free side is omitted.
    """
    width, height = np.ptp(axes.get_xlim()), np.ptp(axes.get_ylim())
    occupied = [(point_x, point_x, point_y) for point_x, point_y in zip(x, y, strict=True)]
    for point_x, point_y, name in zip(x, y, map(format_label, names), strict=False):
        for side, alignment in ((1, "left"), (-1, "right")):
            start = point_x + side * 0.008 * width
            left, right = sorted((start, start + side * 0.0095 * len(name) * width))
            if not any(
                low < right and high > left and abs(level - point_y) < 0.033 * height
                for low, high, level in occupied
            ):
                axes.text(start, point_y, name, ha=alignment, va="center", fontsize=8)
                occupied.append((left, right, point_y))
                break


def _plot_gene_sets(sets: pd.DataFrame, significance: float) -> Figure:
    """Return a figure with a horizontal bar for the score of each row of `sets`, the first at the top.

    `sets` has the columns gene_set, score and q_value. A bar is red if its q-value is at most `significance`.
    """
    figure, (axes,) = create_subplots(
        height=1.0 + 0.22 * len(sets), left=estimate_label_inches(sets.gene_set) + 0.5, right=0.7
    )
    is_significant = sets.q_value.to_numpy() <= significance
    for mask, colour, label in (
        (is_significant, RED, "significant"),
        (~is_significant, BLUE, "not significant"),
    ):
        if mask.any():
            bars = axes.barh(np.flatnonzero(mask), sets.score[mask], color=colour, label=label)
            axes.bar_label(
                bars, [f"q = {q_value:.2g}" for q_value in sets.q_value[mask]], padding=3, fontsize=8
            )
    axes.set_yticks(range(len(sets)), map(format_label, sets.gene_set))
    axes.set(xlabel="Score of the set", ylim=(len(sets) - 0.4, -0.6))
    figure.legend(loc="upper right", ncols=2)
    return figure
