"""The figures and tables of pairwise dN and dS."""

from collections.abc import Iterator
from functools import partial

import numpy as np
import pandas as pd
import xarray as xr
from matplotlib.figure import Figure

from evobatch.report.items import (
    BLUE,
    GREY,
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
from evobatch.studies.pairwise.summary import SATURATED_DS, build_gene_table, iter_pair_frames, read_estimates

MAX_TABLE_ROWS, MAX_MATRIX_SEQUENCES, MAX_VECTOR_POINTS = 500, 60, 2000
COLUMN_TITLES = {
    "gene": "gene",
    "first_sequence": "first",
    "second_sequence": "second",
    "dn": "dN",
    "ds": "dS",
    "omega": "dN/dS",
    "omega_se": "its standard error",
    "kappa": "kappa",
    "codons": "codons",
    "differences": "differences",
}


def build_introduction(dataset: xr.Dataset) -> ReportIntroduction:
    """Return the page introduction for the results `dataset` of a pairwise study."""
    gene_count = dataset.sizes["gene"]
    subject = format_count(gene_count, "gene") if gene_count > 1 else dataset["gene"].item()
    return ReportIntroduction(
        f"dN and dS were estimated by maximum likelihood for each pair of sequences in {subject}, with "
        f"{parse_stored_settings(dataset)['codon_frequencies']} codon frequencies.",
        [
            "A pair's dN/dS is an average over all codons, and pairs share part of their history, so these "
            "values are not a test of selection. For a test, use experiment=selection with a tree."
        ],
    )


def compute_grid_measures(dataset: xr.Dataset) -> dict[str, xr.DataArray]:
    """Return the median dN and dS at each grid point of `dataset`, by title, with the grid's dimensions."""
    return {
        f"Median {COLUMN_TITLES[name]}": dataset[name].median("pair")
        for name in ("dn", "ds")
        if name in dataset
    }


def iter_report_items(dataset: xr.Dataset) -> Iterator[ReportItem]:
    """Yield the figures of the pairs in `dataset`, a table of any several genes, and one of the pairs."""
    if "pair_gene" in dataset:  # A grid pads each point to the largest number of pairs.
        dataset = dataset.isel(pair=slice(int(dataset["pair_gene"].count())))
    pairs, is_single_gene = read_estimates(dataset), dataset.sizes["gene"] == 1
    if pairs.ds.count() > 1:
        yield ReportFigure(
            "dn_against_ds",
            "dN against dS",
            f"Each point is a pair. Points above the line have dN/dS above 1. Pairs with dS above "
            f"{SATURATED_DS:g} are drawn in grey at that value.",
            partial(_plot_distances, pairs),
        )
    if (
        is_single_gene
        and pairs.is_reliable.any()
        and 2 < dataset["sequence_count"].item() <= MAX_MATRIX_SEQUENCES
    ):
        yield ReportFigure(
            "omega_matrix",
            "dN/dS of each pair",
            "A pair is blue if its dN/dS is below 1, and red if it is above. Grey pairs are identical, are "
            "saturated, or have almost no synonymous change.",
            partial(_plot_ratio_matrix, dataset, pairs),
        )
    if not is_single_gene:
        genes = build_gene_table(dataset).drop(columns="notes").sort_values("median_omega", ascending=False)
        titles = {f"median_{name}": f"median {COLUMN_TITLES[name]}" for name in ("dn", "ds", "omega")}
        yield ReportTable(
            "Genes",
            f"The table lists up to {MAX_TABLE_ROWS} genes, ranked by the highest dN/dS among their "
            "reliable pairs. A pair is reliable if it has synonymous changes and is not saturated. "
            "summary.csv has all genes.",
            genes.head(MAX_TABLE_ROWS).rename(columns=titles | {"reliable_pairs": "reliable pairs"}),
        )
    if len(pairs):
        rows = next(iter_pair_frames(dataset.isel(pair=slice(MAX_TABLE_ROWS))))
        rows = rows.filter(list(COLUMN_TITLES)[is_single_gene:]).rename(columns=COLUMN_TITLES)
        scope = f"The first {MAX_TABLE_ROWS} pairs. " * (len(pairs) > MAX_TABLE_ROWS)
        yield ReportTable(
            "Pairs",
            f"{scope}pairwise.csv has all pairs, and more columns.",
            rows,
            key_column_count=3 - is_single_gene,
        )


def _plot_distances(pairs: pd.DataFrame) -> Figure:
    """Return a scatter plot of the columns `dn` against `ds` of `pairs`, with the line of equality."""
    figure, (axes,) = create_subplots(height=3.8, top=0.15)
    axes.scatter(
        pairs.ds.clip(upper=SATURATED_DS),
        pairs.dn,
        s=12,
        c=np.where(pairs.ds > SATURATED_DS, GREY, BLUE),
        alpha=0.6,
        linewidths=0,
        clip_on=False,
        rasterized=len(pairs) > MAX_VECTOR_POINTS,
    )
    axes.set(xlabel="dS", ylabel="dN", xlim=(0, None), ylim=(0, None))
    axes.axline((0, 0), slope=1, color=GREY, linewidth=1, linestyle="--")
    return figure


def _plot_ratio_matrix(dataset: xr.Dataset, pairs: pd.DataFrame) -> Figure:
    """Return a heat map of dN/dS for the one gene of `dataset`, whose `pairs` are from `read_estimates`."""
    indices, names = pd.factorize(np.concatenate([dataset["first_sequence"], dataset["second_sequence"]]))
    rows, columns = indices.reshape(2, -1)
    matrix = np.full((len(names), len(names)), np.nan)
    matrix[rows, columns] = matrix[columns, rows] = np.log10(pairs.omega.where(pairs.is_reliable))
    margin = estimate_label_inches(names, 8)
    figure, (axes,) = create_subplots(
        height=margin + max(2.5, 0.13 * len(names)), top=0.1, left=margin, bottom=margin
    )
    axes.set_facecolor("#bdbdbd")
    image = axes.pcolormesh(
        range(len(names)), range(len(names)), matrix, cmap="RdBu_r", vmin=-2, vmax=2, rasterized=True
    )
    axes.set_yticks(range(len(names)), map(format_label, names), fontsize=8)
    axes.set_xticks(range(len(names)), map(format_label, names), fontsize=8, rotation=90)
    axes.invert_yaxis()
    colour_bar = figure.colorbar(image, label="dN/dS", pad=0.02)
    colour_bar.set_ticks(range(-2, 3), labels=["0.01", "0.1", "1", "10", "100"])
    return figure
