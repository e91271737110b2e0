"""The figure of the species tree with one gene's relative rates, the trait, losses and residues."""

from collections import Counter
from collections.abc import Mapping
from typing import Any

import numpy as np
import xarray as xr
from matplotlib.collections import LineCollection
from matplotlib.colors import LinearSegmentedColormap, Normalize
from matplotlib.figure import Figure
from matplotlib.patches import Patch

from evobatch.phylo.trait.brownian import compute_normal_scores
from evobatch.phylo.tree import Tree
from evobatch.report.items import (
    BLUE,
    GREEN,
    GREY,
    PURPLE,
    RED,
    YELLOW,
    create_subplots,
    estimate_label_inches,
    format_label,
)
from evobatch.report.tree_drawing import (
    INCHES_PER_SITE,
    MAX_LABELLED_TIPS,
    STATE_MARKERS,
    add_residue_axes,
    draw_leader_lines,
    draw_residues,
    draw_segments,
    draw_tip_names,
)

# The colour scale covers this many doublings of the rate in each direction.
MAX_LOG2_RATIO = 2
RATE_COLOURS = LinearSegmentedColormap.from_list("rates", [BLUE, "#707070", RED]).with_extremes(bad="#e0e0e0")
STATE_COLOURS = ("#c8c8c8", GREEN, PURPLE, YELLOW, "k", BLUE)
BOTTOM_INCHES = 0.75


def plot_rate_tree(gene: xr.Dataset, columns: Mapping[str, str]) -> Figure:
    """Return a figure of the species tree, coloured by a gene's observed over expected changes.

    `gene` is a scan's dataset of one gene and one trait. `columns`, which may be empty, maps the heading of
    each alignment column to draw to a string with one letter per taxon. A heading starts with the site's
    number.
    """
    parents = gene.branch_parent.values.astype(int)
    tree = Tree(
        tuple(gene.taxon.values),
        np.append(np.where(parents < 0, len(parents), parents), -1),
        gene.branch_length.values,
        (),
    )
    font_size, is_labelled = 9.0 if tree.tip_count <= 30 else 7.0, tree.tip_count <= MAX_LABELLED_TIPS
    tree_inches = max(1.6, min(tree.tip_count, MAX_LABELLED_TIPS) * font_size * 1.3 / 72)
    name_inches = estimate_label_inches(tree.tip_names, font_size) if is_labelled else 0.1
    site_inches, top_inches = 0.85 * INCHES_PER_SITE * len(columns), 0.75 + 0.55 * bool(columns)
    height = tree_inches + top_inches + BOTTOM_INCHES
    figure, (axes,) = create_subplots(
        height=height, left=0.2, right=name_inches + site_inches + 0.15, top=top_inches, bottom=BOTTOM_INCHES
    )
    x, y = tree.compute_layout()
    observed, expected = gene.observed_changes.values[0], gene.expected_changes.values[0]
    log_ratios = np.where(expected > 0, np.log2((observed + 1) / (expected + 1)), np.nan)
    corners, nodes = np.column_stack([x[tree.parent_indices[:-1]], y[:-1]]), np.column_stack([x, y])
    marker_x = 1.06 * x.max()
    draw_leader_lines(axes, x[: tree.tip_count], marker_x)
    draw_segments(axes, nodes[tree.parent_indices[:-1]], corners, "#b0b0b0", 0.8)
    branches = LineCollection(
        list(np.stack([corners, nodes[:-1]], axis=1)),
        array=log_ratios,
        cmap=RATE_COLOURS,
        norm=Normalize(-MAX_LOG2_RATIO, MAX_LOG2_RATIO),
        linewidths=2.5,
    )
    axes.add_collection(branches)
    axes.set(xlim=(-0.02 * marker_x, 1.11 * marker_x), ylim=(tree.tip_count - 0.5, -0.5))
    axes.set_axis_off()
    colour_bar = figure.colorbar(
        branches,
        figure.add_axes((0.04, 0.5 / height, 0.25, 0.1 / height)),
        orientation="horizontal",
        label="Relative rate of this gene",
    )
    colour_bar.set_ticks(
        ticks := range(-MAX_LOG2_RATIO, MAX_LOG2_RATIO + 1), labels=[f"{2.0**tick:g}" for tick in ticks]
    )

    handles = _draw_trait(axes, gene, marker_x, font_size)
    if len(origins := np.flatnonzero(gene.branch_is_origin.values[:, 0] == 1)):
        handles += axes.plot(
            (x[origins] + corners[origins, 0]) / 2,
            y[origins],
            "^",
            color="k",
            markersize=5,
            label=f" change of the trait (n = {len(origins)})",
        )
    if len(disrupted := np.flatnonzero(gene.stop_count.values[0] + gene.frameshift_count.values[0] > 0)):
        handles += axes.plot(
            np.full(len(disrupted), 1.06 * marker_x),
            disrupted,
            "x",
            color="k",
            markersize=0.65 * font_size,
            label=f" stop or frameshift (n = {len(disrupted)})",
        )
    draw_tip_names(axes, tree.tip_names, font_size, set(np.flatnonzero(gene.has_sequence.values[0] == 0)))
    if columns:
        residue_axes = add_residue_axes(figure, axes, site_inches)
        handles += draw_residues(
            residue_axes,
            {heading: residues.replace(" ", "-") for heading, residues in columns.items()},
            gene.branch_level.values[: tree.tip_count, 0] < 0.5,
            font_size,
            "Site",
        )
        sites = np.array([int(heading.split()[0]) for heading in columns])
        residue_axes.vlines(
            np.flatnonzero(np.diff(sites) > 1) + 0.5, -0.5, tree.tip_count - 0.5, color="k", linewidth=0.8
        )
    figure.legend(handles=handles, loc="upper left", ncols=3, handletextpad=0.2)
    return figure


def _draw_trait(axes: Any, gene: xr.Dataset, marker_x: float, font_size: float) -> list[Any]:
    """Draw a marker for each tip's trait value on `axes`, and return the legend handles.

    `gene` is a scan's dataset of one gene and one trait. Tip i is drawn at (`marker_x`, i) in data
    coordinates. `font_size`, that of the tip names in points, scales the markers.
    """
    states, trait = gene.taxon_state.values[:, 0].astype(str), format_label(gene.trait.item())
    if gene.trait_type.item() == "continuous":
        values = np.array([float(state or "nan") for state in states])
        scores = compute_normal_scores(values)
        style = {
            "s": (0.7 * font_size) ** 2,
            "marker": "s",
            "cmap": "Greens",
            "edgecolors": GREY,
            "linewidths": 0.3,
        }
        axes.scatter(np.full(len(states), marker_x), range(len(states)), c=scores, **style)
        return [
            Patch(color=colour, label=f" {trait} = {value:.4g}")
            for colour, value in (("#e8f6e3", np.nanmin(values)), ("#00441b", np.nanmax(values)))
        ]
    handles = []
    for rank, (state, count) in enumerate(Counter(filter(None, states)).most_common()):
        style = {
            "color": STATE_COLOURS[rank % len(STATE_COLOURS)],
            "markersize": 0.65 * font_size,
            "label": f" {trait}: {format_label(state)} (n = {count})",
        }
        handles += axes.plot(
            np.full(count, marker_x),
            np.flatnonzero(states == state),
            STATE_MARKERS[rank % len(STATE_MARKERS)],
            **style,
        )
    return handles
