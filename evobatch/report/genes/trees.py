"""The figure of a gene's tree, with the trait states and the amino acids at the discovered sites."""

from collections import Counter
from collections.abc import Mapping
from typing import Any

import numpy as np
from matplotlib.collections import LineCollection
from matplotlib.figure import Figure
from matplotlib.lines import Line2D

from evobatch.report.genes.trait_history import TraitHistory
from evobatch.report.items import (
    BLUE,
    GREEN,
    PURPLE,
    RED,
    SKY,
    YELLOW,
    create_subplots,
    estimate_label_inches,
    format_label,
)
from evobatch.report.tree_drawing import (
    INCHES_PER_SITE,
    MAX_LABELLED_TIPS,
    RESIDUE_COLOURS,
    STATE_MARKERS,
    add_residue_axes,
    draw_leader_lines,
    draw_residues,
    draw_tip_names,
)

LEGEND_COLUMN_COUNT = 3
NEUTRAL_COLOUR = "#555555"
STATE_COLOURS = (BLUE, RED, GREEN, PURPLE, YELLOW, SKY)


def plot_tree(history: TraitHistory, columns: Mapping[str, str]) -> Figure:
    """Return a figure of the tree of `history`, coloured by trait state.

    `columns` maps the heading of each alignment column to draw beside the tree to a string with one amino
    acid per tip. It may be empty.
    """
    tree, states = history.tree, history.tip_states
    font_size = 9.0 if tree.tip_count <= 40 else 7.0
    tree_inches = max(
        1.6, min(tree.tip_count, MAX_LABELLED_TIPS) * font_size * (1.7 if font_size == 9 else 1.25) / 72
    )
    name_inches = (
        estimate_label_inches(tree.tip_names, font_size) if tree.tip_count <= MAX_LABELLED_TIPS else 0.1
    )
    site_inches = INCHES_PER_SITE * len(columns)
    colour_by_state = {
        state: STATE_COLOURS[rank % len(STATE_COLOURS)]
        for rank, (state, _) in enumerate(Counter(filter(None, states)).most_common())
    }
    legend_entry_count = (
        len(colour_by_state)
        + len(set(history.describe_changes().values()))
        + history.is_foreground.any()
        + len(RESIDUE_COLOURS) * bool(columns)
        + bool(history.masked_tips)
    )
    top_inches = (
        0.2
        + 0.2 * -(-legend_entry_count // LEGEND_COLUMN_COUNT)
        + estimate_label_inches(columns, 7) * bool(columns)
    )
    height = tree_inches + top_inches + 0.55
    figure, (axes,) = create_subplots(
        height=height, left=0.2, right=name_inches + site_inches + 0.15, top=top_inches
    )
    handles = _draw_branches(axes, history, colour_by_state, font_size)
    axes.set(ylim=(tree.tip_count - 0.5, -0.5), yticks=[], xlabel="Nucleotide substitutions per codon")
    axes.spines["left"].set_visible(False)
    axes.locator_params(axis="x", nbins=3 if columns else 5)
    draw_tip_names(axes, tree.tip_names, font_size)
    if columns:
        root_state = history.infer_node_states()[-1] or next(iter(colour_by_state), "")
        residue_axes = add_residue_axes(figure, axes, site_inches)
        handles += draw_residues(residue_axes, columns, np.array(states) == root_state, font_size, "Codon")
    if handles:
        figure.legend(handles=handles, loc="upper left", ncols=LEGEND_COLUMN_COUNT, handletextpad=0.2)
    return figure


def _draw_branches(
    axes: Any, history: TraitHistory, colour_by_state: Mapping[str, str], font_size: float
) -> list[Any]:
    """Draw the branches, tip states and changes of `history` on `axes`, and return the legend handles.

    `colour_by_state` has the Matplotlib colour of each trait state. `font_size`, that of the tip names in
    points, scales the tip markers.
    """
    tree, states = history.tree, history.infer_node_states()
    x, y = tree.compute_layout()
    parents, marker_x = tree.parent_indices[:-1], 1.06 * x.max() or 1.0
    corners, node_points = np.column_stack([x[parents], y[:-1]]), np.column_stack([x, y])
    node_colours = np.array([colour_by_state.get(state, NEUTRAL_COLOUR) for state in states])
    draw_leader_lines(axes, x[: tree.tip_count], marker_x)
    for start, end, segment_colours, width in (
        (node_points[parents], corners, node_colours[parents], 1.0),
        (corners, node_points[:-1], node_colours[:-1], 1.0 + 2.5 * history.is_foreground),
    ):
        axes.add_collection(
            LineCollection(list(np.stack([start, end], axis=1)), colors=segment_colours, linewidths=width)
        )
    axes.set_xlim(-0.02 * marker_x, 1.03 * marker_x)
    handles = []
    for rank, (state, colour) in enumerate(colour_by_state.items()):
        tips = np.flatnonzero(np.array(history.tip_states) == state)
        # The leading space stops Matplotlib from hiding a label that starts with an underscore.
        style = {
            "color": colour,
            "markersize": 0.65 * font_size,
            "label": f" {format_label(history.trait_name)}: {format_label(state)} (n = {len(tips)})",
        }
        handles += axes.plot(
            np.full(len(tips), marker_x), tips, STATE_MARKERS[rank % len(STATE_MARKERS)], **style
        )
    if masked_tips := list(history.masked_tips):
        style = {
            "color": "k",
            "markersize": font_size,
            "label": f" left out of the test (n = {len(masked_tips)})",
        }
        handles += axes.plot(np.full(len(masked_tips), marker_x), masked_tips, "x", **style)
    changes = history.describe_changes()
    for change in sorted(set(changes.values())):
        branches = [branch for branch in changes if changes[branch] == change]
        handles += axes.plot(
            (x[branches] + x[parents[branches]]) / 2,
            y[branches],
            {"gain": "^", "loss": "v"}.get(change[:4], "d"),
            markerfacecolor="white" if change.startswith("loss") else node_colours[branches[0]],
            markeredgecolor="k",
            markersize=8,
            label=f" {format_label(change)} (n = {len(branches)})",
        )
    if history.is_foreground.any():
        handles.append(Line2D([], [], color=NEUTRAL_COLOUR, linewidth=3.5, label=" foreground branch"))
    return handles
