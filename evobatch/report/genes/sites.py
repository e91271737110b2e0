"""Figures and tables of the evidence for an association, for a gene and for each of its sites.

The parameter `gene` is always a results dataset of one gene and one trait.
"""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr
from matplotlib.figure import Figure
from matplotlib.lines import Line2D

from evobatch.codon.models.catalogue import collect_site_reports
from evobatch.codon.models.pgbsm import COMPONENTS
from evobatch.codon.significance import compute_p_value_floor
from evobatch.report.genes.site_descriptions import describe_site_patterns, format_residue_counts
from evobatch.report.items import BLUE, GREY, RED, create_subplots
from evobatch.studies.genes.findings.selection_findings import HYPHY_SITE_THRESHOLD

MAX_PLOTTED_SITES = 20
BEST_SITE_COUNT = 10
MIN_POSTERIOR = 0.5  # codeml's threshold for listing a site
MIN_VISIBLE_SCORE = 0.005
_INTEGER_HEADINGS = [
    "codon",
    "in the reference",
    "changed sequences",
    "changed branches",
    "in the foreground",
]
_DISCOVERED_STYLE = {"color": RED, "label": "Discovered site"}
_BEST_SITE_STYLE = {"color": "k", "markerfacecolor": "white", "label": "Best site, not significant"}
_LABEL_BOX_STYLE = {"facecolor": "white", "edgecolor": "none", "pad": 0.4}


def list_reported_components(gene: xr.Dataset) -> list[str]:
    """Return the names of the mixture components (site classes) of `gene` that reports show.

    `gene` is a results dataset of one gene and one trait. The list is empty if it has no site posteriors.
    """
    names = gene["component"].values.tolist() if "site_posterior" in gene else []
    return [name for name in names if collect_site_reports()[name].title]


def get_p_value_floor(gene: xr.Dataset) -> float:
    """Return the smallest p-value that the simulations of the one-gene dataset `gene` can give, or NaN."""
    return float(
        compute_p_value_floor(gene["calibration_replicates"].max() if "calibration_replicates" in gene else 0)
    )


def build_discovered_site_table(gene: xr.Dataset) -> pd.DataFrame:
    """Return one row per discovered site of the dataset `gene`, by descending evidence.

    `gene` holds the results of one gene and one trait. The table is empty if no site was discovered. Its
    columns are "codon" and, where available, the reference position, amino acids, score, p-value, q-value,
    pattern, class and posterior."""
    if not (components := list_reported_components(gene)):
        return pd.DataFrame()
    is_discovered = gene["site_discovered"].sel(component=components) == 1
    return _rank_sites(_tabulate_sites(gene, is_discovered)[is_discovered.values.any(axis=1)])


def select_best_sites(gene: xr.Dataset) -> pd.DataFrame:
    """Return the highest-ranking sites of a gene that has no discovered site, as rows of a table.

    `gene` is a results dataset of one gene and one trait. A site qualifies by a `site_score` above
    `MIN_VISIBLE_SCORE` where the trait test ran, and otherwise by a posterior above `MIN_POSTERIOR` or by
    HyPhy's threshold. The table has at most `BEST_SITE_COUNT` rows, and is empty if no site qualifies. Its
    columns are "codon", "significant", which is false, and those available of the class, posterior, reference
    position, amino acids, codons, support, score, p-values and q-value."""
    if "site_score" in gene and gene["site_score"].notnull().any():
        table = _tabulate_sites(gene)[gene["site_score"].values > MIN_VISIBLE_SCORE]
    elif components := list_reported_components(gene):
        is_probable = gene["site_posterior"].sel(component=components) > MIN_POSTERIOR
        if "site_test_p_value" in gene:
            is_listed = (gene["site_test_p_value"] <= HYPHY_SITE_THRESHOLD) & (
                gene["site_beta"] > gene["site_alpha"]
            )
            is_probable |= is_listed.sel(component=components)
        table = _tabulate_sites(gene, is_probable)[is_probable.values.any(axis=1)]
    else:
        return pd.DataFrame()
    return _rank_sites(table).head(BEST_SITE_COUNT).assign(significant=False)


def _tabulate_sites(gene: xr.Dataset, class_mask: xr.DataArray | None = None) -> pd.DataFrame:
    """Return a table with one row for each site of `gene`, a results dataset of one gene and one trait.

    If the Boolean `class_mask`, shape (sites, components), is given, the column "class" names the components
    that it selects at each site, and "posterior" has the largest of their posteriors. Where the trait test
    scored the sites, its "pattern" replaces the PG-BSM's classes, which play no part in that test. The other
    columns are "codon" and, if `gene` has them, the reference position, amino acids, score, p-value,
    q-value, codons and support."""
    columns = {
        "codon": "site",
        "in the reference": "reference_site",
        "amino acids": "site_amino_acids",
        "score": "site_score",
        "p-value": "site_p_value",
        "q-value": "site_q_value",
        "codons": "site_codons",
        "changed sequences": "site_changed_sequences",
        "changed branches": "site_changed_branches",
        "in the foreground": "site_changed_foreground_branches",
    }
    table = pd.DataFrame({heading: gene[name].values for heading, name in columns.items() if name in gene})
    if "amino acids" in table:
        states = set(gene["taxon_state"].values.ravel().tolist()) - {""}
        table["amino acids"] = [format_residue_counts(summary, states) for summary in table["amino acids"]]
        table = table.rename(columns={"amino acids": f"amino acids, by {gene['trait'].item()}"})
    if "site_hypothesis" in gene:
        table["pattern"] = describe_site_patterns(gene)
    if class_mask is not None:
        if "pattern" in table:
            class_mask = class_mask & ~class_mask["component"].isin(list(COMPONENTS))
        components = class_mask["component"].values
        posteriors = gene["site_posterior"].sel(component=components).where(class_mask.values)
        table["class"] = [", ".join(components[row]) for row in class_mask.values]
        table["posterior"] = posteriors.to_pandas().max(axis=1).to_numpy()
        if "site_test_p_value" in gene:
            p_values = gene["site_test_p_value"].sel(component=components).where(class_mask.values)
            table["site's p-value"] = p_values.to_pandas().min(axis=1).to_numpy()
    return table


def _rank_sites(table: pd.DataFrame) -> pd.DataFrame:
    """Return the site `table` without its empty columns, with the strongest evidence first.

    `table` has one row per site. It is sorted by those present of "score" and "posterior", descending, and
    "site's p-value", ascending. Columns of positions and counts become nullable integers.
    """
    table = table.replace("", np.nan).dropna(axis=1, how="all")
    if table.empty:
        return table
    table = table.astype(dict.fromkeys(table.columns.intersection(_INTEGER_HEADINGS), "Int64"))
    order = [name for name in ("score", "posterior", "site's p-value") if name in table]
    return table.sort_values(order, ascending=[name == "site's p-value" for name in order], kind="stable")


def build_residue_columns(gene: xr.Dataset, discovered_sites: pd.DataFrame) -> dict[str, str]:
    """Return the alignment columns of `gene` at the top rows of the table `discovered_sites`.

    `gene` is a results dataset of one gene and one trait. `discovered_sites` has a row per site, strongest
    first, with "codon" and optionally "in the reference"; its first `MAX_PLOTTED_SITES` are used. The keys
    are headings such as "12" or "12 (40)", in site order, and each value has one amino-acid letter per tip.
    """
    residues_by_site = dict(
        zip(gene["discovery_site"].values, gene["discovery_amino_acids"].values, strict=True)
    )
    columns = {}
    for row in discovered_sites.head(MAX_PLOTTED_SITES).sort_values("codon").to_dict("records"):
        reference = row.get("in the reference")
        columns[f"{row['codon']}" + ("" if pd.isna(reference) else f" ({reference})")] = residues_by_site[
            row["codon"]
        ]
    return columns


def plot_null_distribution(gene: xr.Dataset) -> Figure:
    """Return a histogram of the simulated trait statistics of `gene`, with the observed value marked.

    `gene` is a results dataset of one gene and one trait.
    """
    bin_starts, counts = gene["statistic_bin"].values, gene["null_count"].values[0]
    observed = gene["trait_statistic"].item()
    edges = np.arcsinh(bin_starts)
    edges = np.append(edges, 2 * edges[-1] - edges[-2])
    figure, (axes,) = create_subplots(height=2.7, top=0.35)
    axes.stairs(
        counts, edges, fill=True, color="#b5b5b5", label=f"Simulated traits (n = {counts.sum():,.0f})"
    )
    axes.axvline(np.arcsinh(observed), color=RED, linewidth=2, label=f"The real trait ({observed:.3g})")
    nonempty_bins = np.flatnonzero(counts)
    low, high = (
        min(edges[nonempty_bins[0]], np.arcsinh(observed)),
        max(edges[nonempty_bins[-1] + 1], np.arcsinh(observed)),
    )
    ticks = np.array([-20, -10, -5, -2, -1, 0, 1, 2, 5, 10, 20, 50, 100, 200, 500, 1000, 5000])
    axes.set_xticks(np.arcsinh(ticks), map(str, ticks))
    axes.set(
        xlim=(low - 0.5, high + 0.5),
        xlabel="Evidence of association (log likelihood ratio, on a compressed scale)",
        ylabel="Simulated traits",
    )
    figure.legend(loc="upper right", ncols=2)
    return figure


def plot_site_scores(gene: xr.Dataset, marked_sites: pd.DataFrame, *, is_significant: bool) -> Figure:
    """Return a figure of the score of each site of `gene`, a results dataset of one gene and one trait.

    The sites in the "codon" column of the table `marked_sites` are marked: as discovered if `is_significant`,
    and otherwise as the best sites.
    """
    is_marked = gene["site"].isin(marked_sites.get("codon", pd.Series()).tolist()).values
    tracks = {"Site score (log likelihood ratio)": (gene["site_score"].values, is_marked)}
    return _plot_site_tracks(gene, tracks, 2.3, _DISCOVERED_STYLE if is_significant else _BEST_SITE_STYLE)


def plot_site_posteriors(gene: xr.Dataset, components: list[str]) -> Figure:
    """Return a figure of the site posteriors of `gene`, with one panel for each of `components`.

    `gene` is a results dataset of one gene and one trait, and `components` has names of site classes.
    """
    tracks = {
        f"Probability of\n{name}": (
            gene["site_posterior"].sel(component=name).values,
            gene["site_discovered"].sel(component=name).values == 1,
        )
        for name in components
    }
    figure = _plot_site_tracks(gene, tracks, 1.5, _DISCOVERED_STYLE)
    for axes in figure.axes:
        axes.set(ylim=(0, 1.25), yticks=[0, 0.5, 1])
    return figure


def plot_site_tests(gene: xr.Dataset, components: list[str]) -> Figure:
    """Return a figure of the tests of single sites in `gene`, with one panel for each of `components`.

    `gene` is a results dataset of one gene and one trait. A site with dN/dS below one is drawn downwards.
    """
    statistics = gene["site_test_statistic"].where(
        gene["site_beta"] > gene["site_alpha"], -gene["site_test_statistic"]
    )
    tracks = {
        f"Statistic of\n{name}": (
            statistics.sel(component=name).values,
            gene["site_discovered"].sel(component=name).values == 1,
        )
        for name in components
    }
    return _plot_site_tracks(gene, tracks, 1.7, _DISCOVERED_STYLE)


def _plot_site_tracks(
    gene: xr.Dataset,
    tracks: Mapping[str, tuple[Any, Any]],
    track_inches: float,
    marker_style: Mapping[str, Any],
) -> Figure:
    """Return a figure with one stem plot per track along the sites of the one-gene dataset `gene`.

    `tracks` maps each y label to the values and a Boolean mask of the sites to mark, both of shape (sites,).
    `track_inches` is the height per track, and `marker_style` has the Matplotlib line properties of the
    marks.
    """
    x = gene["site"].values
    figure, panels = create_subplots(
        row_count=len(tracks), height=0.75 + track_inches * len(tracks), gap=0.35, left=0.85
    )
    for axes, (name, (y, is_marked)) in zip(panels, tracks.items(), strict=True):
        # A single NaN-separated line draws thousands of stems at the cost of one artist.
        axes.plot(x.repeat(3), np.column_stack([0 * y, y, np.nan * y]).ravel(), color=BLUE, linewidth=0.7)
        axes.plot(x[is_marked], y[is_marked], "o", markersize=4, clip_on=False, **marker_style)
        if not (abs(y) > MIN_VISIBLE_SCORE).any():
            axes.text(0.5, 0.5, "Zero at every site", ha="center", color=GREY, transform=axes.transAxes)
        axes.set(ylabel=name, xmargin=0.015, ymargin=0.12)
        annotate_site_numbers(axes, x[is_marked], y[is_marked])
    panels[-1].set_xlabel("Codon of the alignment")
    handles = [Line2D([], [], color=BLUE, label=f"Codon (n = {len(x):,})")]
    if any(is_marked.any() for _, is_marked in tracks.values()):
        handles.append(Line2D([], [], marker="o", markersize=4, linestyle="", **marker_style))
    figure.legend(handles=handles, loc="upper right", ncols=2)
    return figure


def annotate_site_numbers(axes: Any, x: np.ndarray, y: np.ndarray) -> None:
    """Label the points (`x`, `y`) on `axes` with their site number `x`, in descending order of `y`.

    `x` and `y` have shape (points,). A label is omitted if it would cover a higher point.
    """
    width, height = np.ptp(axes.get_xlim()), np.ptp(axes.get_ylim())
    order = np.argsort(-y, kind="stable")[: 3 * MAX_PLOTTED_SITES]
    for rank, site in enumerate(order):
        higher_sites = order[:rank]
        if not (
            (abs(x[higher_sites] - x[site]) < 0.045 * width) & (y[higher_sites] - y[site] < 0.16 * height)
        ).any():
            axes.text(
                x[site],
                y[site] + 0.03 * height,
                f"{x[site]:.0f}",
                ha="center",
                va="bottom",
                fontsize=7,
                bbox=_LABEL_BOX_STYLE,
            )
