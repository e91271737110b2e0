"""Figures of the direct paths on a measured landscape.

The direct paths span a hypercube, and a corner of it is identified by the bit mask of its mutations.
`walk` is the results dataset selected to one estimator and one walk.
"""

import re
import textwrap
from collections import defaultdict
from collections.abc import Iterator
from functools import partial
from itertools import accumulate, pairwise
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr
from matplotlib.collections import LineCollection
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.patches import Patch

from evobatch.landscapes.genotypes import MAX_DISPLAYED_SEQUENCE_LENGTH
from evobatch.report.items import (
    BLUE,
    GREY,
    ORANGE,
    RED,
    ReportFigure,
    ReportItem,
    ReportTable,
    create_subplots,
    estimate_label_inches,
    format_label,
)
from evobatch.report.studies.predictability import ESTIMATOR_CAPTIONS

# Up to this many loci every genotype is drawn; with more, only those of the most probable orders.
MAX_FULL_GRAPH_LOCI, MAX_DISPLAYED_ORDERS = 5, 15
TEXT_COLOUR = "#1c1c1c"
ON_PATH, DEAD_END, UNREACHABLE, OFF_PATH, UNMEASURED = GENOTYPE_CATEGORIES = (
    "On a path to the target", "Dead end", "Unreachable", "On no such path", "Not measured",
)  # fmt: skip
BOX_STYLES: dict[str, dict[str, Any]] = {
    ON_PATH: {"facecolor": "white", "edgecolor": TEXT_COLOUR},
    DEAD_END: {"facecolor": "#fbe3b0", "edgecolor": ORANGE},
    UNREACHABLE: {"facecolor": "#e6e6e6", "edgecolor": "#e6e6e6"},
    OFF_PATH: {"facecolor": "#e6e6e6", "edgecolor": "#e6e6e6"},
    UNMEASURED: {"facecolor": "white", "edgecolor": GREY, "linestyle": ":"},
}
EdgeProbabilities = dict[tuple[int, int], float]


def iter_order_items(dataset: xr.Dataset) -> Iterator[ReportItem]:
    """Yield the path graph, step probabilities and table of orders for each estimator in `dataset`.

    `dataset` is the results of a landscape study at one grid point."""
    for estimator in dataset["estimator"].values if "accessible_paths" in dataset else ():
        walk = dataset.sel(estimator=estimator).isel(walk=0)
        if walk["accessible_paths"].isnull():  # grid padding
            continue
        suffix = "" if estimator in ("sswm", "simulated") else f" ({estimator.upper()})"
        legend_note = f"Only the {MAX_DISPLAYED_ORDERS} likeliest orders are drawn."
        if len(_list_mutations(walk)) <= MAX_FULL_GRAPH_LOCI:
            legend_note = "Each box is a genotype with its fitness."
            fitness, visit_probabilities = (
                walk[name].values[_get_corner_genotypes(walk)] for name in ("fitness", "visit_probability")
            )
            if DEAD_END in _classify_genotypes(fitness, visit_probabilities, is_haploid=estimator == "sswm"):
                legend_note += (
                    " A dead end can be reached by uphill steps, but no direct uphill path leads from it "
                    "to the target."
                )
        if estimator == "simulated":
            title, definition = (
                "Orders taken",
                "The figure shows every order that a simulated population took",
            )
        else:
            title, definition = (
                f"Accessible orders{suffix}",
                "An order is accessible if selection favours every step",
            )
        yield ReportFigure(
            f"paths_{estimator}",
            title,
            f"The mutations {', '.join(_list_mutations(walk))} can be gained one at a time in several "
            f"orders. {definition}. The width of a step is the summed probability of the orders that "
            f"include it. {legend_note}" + (f" {ESTIMATOR_CAPTIONS[estimator]}" if suffix else ""),
            partial(_plot_path_graph, walk),
        )
        if not walk["accessible_paths"] > 0 or len(_list_mutations(walk)) == 1:
            continue
        caption = "Each cell is the probability that the mutation in that row is gained at that step."
        yield ReportFigure(
            f"steps_{estimator}",
            f"When each mutation arises{suffix}",
            caption,
            partial(_plot_step_probabilities, walk),
        )
        order_variables = [str(name) for name in walk.data_vars if str(name).startswith("order_")]
        orders = pd.DataFrame(
            {name.removeprefix("order_"): walk[name].values for name in ["order", *order_variables]}
        )
        orders = orders[orders["probability"] > 0].sort_values("probability", ascending=False, kind="stable")
        yield ReportTable(
            f"The likeliest orders{suffix}",
            "Each row lists the mutations from first to last. orders.csv has more orders.",
            orders.head(MAX_DISPLAYED_ORDERS),
        )


def get_genotype_names(dataset: xr.Dataset, genotype_indices: np.ndarray) -> list[str]:
    """Return the names of the genotypes of `dataset` at `genotype_indices`.

    `genotype_indices` has positions along the `genotype` dimension, shape (selected genotypes,). `dataset` is
    the results of a landscape study."""
    if "genotype_name" in dataset:
        return list(map(str, dataset["genotype_name"].values[genotype_indices]))
    # Results of format 1 store no names.
    return [f"{index:0{dataset.sizes['mutation']}b}"[::-1] for index in genotype_indices]


def format_genotype_labels(dataset: xr.Dataset, genotype_indices: np.ndarray) -> list[str]:
    """Return figure labels for the genotypes of `dataset` at `genotype_indices`.

    `genotype_indices` has positions along the `genotype` dimension, shape (selected genotypes,). Long
    sequences would be indistinguishable when truncated, so they are labelled by their substitutions.
    """
    ancestor, *names = get_genotype_names(dataset, np.append(0, genotype_indices))
    if len(ancestor) <= MAX_DISPLAYED_SEQUENCE_LENGTH or any(len(name) != len(ancestor) for name in names):
        return list(map(format_label, names))
    aligned_sites = [enumerate(zip(ancestor, name, strict=True), 1) for name in names]
    changes = [[f"{old}{site}{new}" for site, (old, new) in pairs if old != new] for pairs in aligned_sites]
    return [format_label("+".join(substitutions) or "Ancestor") for substitutions in changes]


def list_top_orders(walk: xr.Dataset) -> list[tuple[list[int], float]]:
    """Return the top orders of `walk`, a dataset of one estimator and walk, as (corners, probability).

    The corners are the bit masks of the mutations present after each step, starting with 0. There are at most
    `MAX_DISPLAYED_ORDERS` orders, by descending probability, and none of probability 0.
    """
    bit_by_mutation = {name: 1 << locus for locus, name in enumerate(_list_mutations(walk))}
    orders = walk["order_probability"].to_series() if "order_probability" in walk else pd.Series(dtype=float)
    return [
        (list(accumulate((bit_by_mutation[name] for name in order.split(" > ")), initial=0)), probability)
        for order, probability in orders[orders > 0].nlargest(MAX_DISPLAYED_ORDERS).items()
    ]


def _list_mutations(walk: xr.Dataset) -> list[str]:
    """Return the mutation names of `walk` in bit order, without those that only other grid points have.

    `walk` is a results dataset of one estimator and one walk. Mutation i is bit i of a hypercube corner's
    mask.
    """
    if "mutation_bit" in walk:
        return list(walk["mutation_bit"].to_series().dropna().sort_values().index)
    return list(walk["step_probability"].dropna("mutation", how="all")["mutation"].values)


def _get_corner_genotypes(walk: xr.Dataset) -> np.ndarray:
    """Return the genotype index of each corner of `walk`, shape (2 ** loci,).

    `walk` is a results dataset of one estimator and one walk. The result is indexed by corner, which is the
    bit mask of the mutations present.
    """
    corner_count = 2 ** len(_list_mutations(walk))
    return (
        walk["corner_genotype"].values[:corner_count].astype(int)
        if "corner_genotype" in walk
        else np.arange(corner_count)
    )


def _collect_all_edges(walk: xr.Dataset, corner_genotypes: np.ndarray) -> EdgeProbabilities:
    """Return the probability of each accessible edge of `walk`, keyed by its (source, target) corners.

    `walk` is a results dataset of one estimator and one walk. A corner is the bit mask of the mutations
    present, and `corner_genotypes`, shape (2 ** loci,), has the genotype index of each.
    """
    names = ("edge_source", "edge_target", "edge_probability")
    corner_by_genotype = {genotype: corner for corner, genotype in enumerate(corner_genotypes)}
    edges = zip(*(walk[name].values for name in names if name in walk), strict=True)
    return {
        (corner_by_genotype[source], corner_by_genotype[target]): probability
        for source, target, probability in edges
        if probability > 0
    }


def _collect_top_order_edges(walk: xr.Dataset) -> EdgeProbabilities:
    """Return the probability of each edge, summed over the most probable orders of `walk`.

    `walk` is a results dataset of one estimator and one walk. The keys are (source, target) bit masks of the
    mutations present. The most probable individual edges would not form paths, because probability is
    dispersed at mid-path.
    """
    edge_probabilities: EdgeProbabilities = defaultdict(float)
    for corners, probability in list_top_orders(walk):
        for edge in pairwise(corners):
            edge_probabilities[edge] += probability
    return edge_probabilities


def _classify_genotypes(fitness: np.ndarray, visit_probabilities: np.ndarray, is_haploid: bool) -> list[str]:
    """Return each corner's entry of `GENOTYPE_CATEGORIES`, from its `fitness` and `visit_probabilities`.

    Both arrays have shape (2 ** loci,), and are indexed by corner, the bit mask of the mutations present. If
    `is_haploid`, a measured corner on no accessible order is `DEAD_END` or `UNREACHABLE`; otherwise it is
    `OFF_PATH`.
    """
    is_reachable = [True]
    for corner in range(1, len(fitness)):
        predecessors = (corner ^ 1 << bit for bit in range(corner.bit_length()) if corner >> bit & 1)
        is_reachable.append(
            any(
                is_reachable[predecessor] and fitness[corner] > fitness[predecessor]
                for predecessor in predecessors
            )
        )
    off_path_categories = np.where(is_reachable, DEAD_END, UNREACHABLE) if is_haploid else OFF_PATH
    return list(
        np.where(
            visit_probabilities > 0, ON_PATH, np.where(np.isnan(fitness), UNMEASURED, off_path_categories)
        )
    )


def _wrap_label(name: str, width: int) -> str:
    """Wrap `name` to about `width` characters, breaking after the separators between mutations, if any."""
    return "\n".join(line.replace("\0 ", "").rstrip("\0") for line in textwrap.wrap(
        re.sub(r"([+,;:/|])", "\\1\0 ", name), width + 2
    ))  # fmt: skip


def _plot_path_graph(walk: xr.Dataset) -> Figure:
    """Return the graph of the direct paths of `walk`, with edge widths that show their probabilities.

    `walk` is a results dataset of one estimator and one walk.
    """
    locus_count, corner_genotypes = len(_list_mutations(walk)), _get_corner_genotypes(walk)
    is_full_graph = locus_count <= MAX_FULL_GRAPH_LOCI
    edges = _collect_all_edges(walk, corner_genotypes) if is_full_graph else _collect_top_order_edges(walk)
    corners = (
        np.arange(2**locus_count)
        if is_full_graph
        else np.unique([0, 2**locus_count - 1, *(corner for edge in edges for corner in edge)])
    )
    levels = np.bitwise_count(corners).astype(int)
    fitness, visit_probabilities, is_peak = (
        walk[name].values[corner_genotypes[corners]] for name in ("fitness", "visit_probability", "is_peak")
    )
    points = np.column_stack([levels, fitness])
    if is_full_graph:  # space each column evenly to fit the labels, with the fittest on top
        names = [
            _wrap_label(name, 100 // (locus_count + 1))
            for name in format_genotype_labels(walk, corner_genotypes)
        ]
        for level in range(locus_count + 1):
            column = np.flatnonzero(levels == level)
            ranked = column[np.argsort(np.nan_to_num(fitness[column], nan=-np.inf), kind="stable")]
            points[ranked, 1] = np.arange(len(column)) - (len(column) - 1) / 2
        row_inches = 0.42 + 0.13 * max(name.count("\n") for name in names)
    point_by_corner = dict(zip(corners.tolist(), map(tuple, points), strict=True))
    height = 1.5 + max(3, int(np.bincount(levels).max())) * row_inches if is_full_graph else 4.6
    figure, (axes,) = create_subplots(height=height, left=0.3 if is_full_graph else 0.75, top=0.55)
    handles: list[Any] = []
    if edges:
        best_edges = set(pairwise(list_top_orders(walk)[0][0]))
        ordered_edges = sorted(edges, key=best_edges.__contains__)
        axes.add_collection(
            LineCollection(
                [(point_by_corner[source], point_by_corner[target]) for source, target in ordered_edges],
                linewidths=[0.4 + 7 * edges[edge] / max(edges.values()) for edge in ordered_edges],
                colors=[RED if edge in best_edges else f"{BLUE}70" for edge in ordered_edges],
                capstyle="round",
            )
        )
        handles += [Line2D([], [], color=RED, linewidth=3, label="The likeliest order")]
        handles += [Line2D([], [], color=f"{BLUE}70", linewidth=3, label="Other orders")] * (
            len(edges) > locus_count
        )
    axes.scatter(*points.T, s=0 if is_full_graph else 14, c=TEXT_COLOUR, zorder=3)
    if is_full_graph:
        categories = _classify_genotypes(fitness, visit_probabilities, walk["estimator"].item() == "sswm")
        for name, point, value, category, peak_flag in zip(
            names, points, fitness, categories, is_peak, strict=True
        ):
            text = (
                name
                if np.isnan(value)
                else f"{name}\n{value:.{3 if abs(value) < 999 else 6}g}{' ▲' * int(peak_flag == 1)}"
            )
            box = {"boxstyle": "round", **BOX_STYLES[category]}
            axes.text(*point, text, color=TEXT_COLOUR, fontsize=8, ha="center", va="center", bbox=box)
        handles += [
            Patch(label=category, **BOX_STYLES[category])
            for category in GENOTYPE_CATEGORIES
            if category in categories
        ]
        handles += [Line2D([], [], color=TEXT_COLOUR, marker="^", linestyle="", label="Peak")] * int(
            (is_peak == 1).any()
        )
        y_limit = np.abs(points[:, 1]).max() + 0.6
        axes.set(yticks=[], ylim=(-y_limit, y_limit), xlim=(-0.5, locus_count + 0.5))
        axes.spines["left"].set_visible(False)
    else:
        axes.set_ylabel("Fitness, as in the table")
    axes.set(xlabel="Mutations from the ancestor", xticks=range(locus_count + 1))
    if handles:
        figure.legend(handles=handles, loc="upper center", ncols=4, fontsize=8)
    return figure


def _plot_step_probabilities(walk: xr.Dataset) -> Figure:
    """Return a heat map of the probability that each mutation of `walk` occurs at each step.

    `walk` is a results dataset of one estimator and one walk.
    """
    names = _list_mutations(walk)
    figure, (axes,) = create_subplots(
        height=0.8 + 0.3 * max(len(names), 4), left=estimate_label_inches(names) + 0.3, top=0.1
    )
    probabilities = walk["step_probability"].sel(mutation=names).values[:, : len(names)]
    image = axes.imshow(probabilities, cmap="Blues", vmin=0, aspect="auto", interpolation="none")
    axes.set_yticks(range(len(names)), map(format_label, names))
    axes.set_xticks(range(len(names)), map(str, range(1, len(names) + 1)))
    axes.set(xlabel="Step", ylabel="Mutation")
    figure.colorbar(image, label="Probability", pad=0.02)
    return figure
