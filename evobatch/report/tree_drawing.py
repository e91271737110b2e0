"""The parts that all figures of a tree share: the names of its tips, and alignment columns beside them."""

from collections import Counter
from collections.abc import Collection, Mapping, Sequence
from functools import cache
from typing import Any

import numpy as np
from matplotlib.colors import ListedColormap, Normalize
from matplotlib.figure import Figure
from matplotlib.patches import Patch
from matplotlib.path import Path
from matplotlib.textpath import TextPath

from evobatch.report.items import GREY, WIDTH_INCHES, format_label

# With more tips than this, the names would be illegible at any size that fits a page.
MAX_LABELLED_TIPS = 400
INCHES_PER_SITE = 0.17
RESIDUE_AXES_LABEL = "residues"
STATE_MARKERS = "osDPX*"
# Colours follow frequency at the site, not chemistry, so that similar amino acids are distinguishable.
RESIDUE_COLOURS = {
    "usual amino acid of the site": "#ececec",
    "its commonest replacement": "#f5b83d",
    "any other amino acid": "#9fd3f2",
}


def draw_segments(axes: Any, starts: np.ndarray, ends: np.ndarray, colour: str, width: float) -> None:
    """Draw lines of this `colour` and `width` in points on `axes`, from `starts` to `ends`.

    Both hold x and y, with shape (segments, 2). They become one path, which is much faster than one each.
    """
    points = np.stack([starts, ends, np.full(starts.shape, np.nan)], axis=1).reshape(-1, 2)
    axes.plot(*points.T, color=colour, linewidth=width, zorder=1)


def draw_leader_lines(axes: Any, tip_x: np.ndarray, marker_x: float) -> None:
    """Draw a faint line on `axes` from each tip's x coordinate in `tip_x` (tips,) to `marker_x`."""
    rows = np.arange(len(tip_x))
    ends = np.column_stack([np.full(len(rows), marker_x), rows])
    draw_segments(axes, np.column_stack([tip_x, rows]), ends, "#e3e3e3", 0.5)


def draw_tip_names(
    axes: Any, names: Sequence[str], font_size: float, grey_tips: Collection[int] = ()
) -> None:
    """Write the tips' `names` to the right of `axes` in `font_size` points, unless there are too many.

    A tip's y coordinate is its index. The names whose indices are in `grey_tips` are grey.
    """
    transform = axes.get_yaxis_transform()
    # Text artists are much faster to draw than tick labels.
    for tip, name in enumerate(names if len(names) <= MAX_LABELLED_TIPS else ()):
        colour = GREY if tip in grey_tips else "k"
        axes.text(
            1.005, tip, format_label(name), va="center", fontsize=font_size, color=colour, transform=transform
        )


def add_residue_axes(figure: Figure, tree_axes: Any, width_inches: float) -> Any:
    """Return new axes, `width_inches` wide, at the right edge of `figure` and level with `tree_axes`."""
    _, bottom, _, height = tree_axes.get_position().bounds
    return figure.add_axes(
        (1 - (width_inches + 0.1) / WIDTH_INCHES, bottom, width_inches / WIDTH_INCHES, height),
        label=RESIDUE_AXES_LABEL,
    )


def measure_tree_layout(figure: Figure) -> dict[str, float]:
    """Return distances from the top of `figure`, whose first axes hold a tree, in percent of its width.

    The tips' rows lie between "rowsTop" and "rowsBottom". The headings of any alignment columns lie between
    "headingsTop" and "rowsTop", which are equal if there are none.
    """
    rows = figure.axes[0].bbox
    heading_tops = [
        text.get_window_extent().y1 + 2
        for axes in figure.axes
        if axes.get_label() == RESIDUE_AXES_LABEL
        for text in axes.texts
    ]
    levels = {"headingsTop": max(heading_tops, default=rows.y1), "rowsTop": rows.y1, "rowsBottom": rows.y0}
    return {name: round(100 * (figure.bbox.height - y) / figure.bbox.width, 3) for name, y in levels.items()}


def draw_residues(
    axes: Any, columns: Mapping[str, str], is_ancestral: np.ndarray, font_size: float, site_label: str
) -> list[Patch]:
    """Draw the alignment `columns` on `axes`, with letters of `font_size` points; return legend handles.

    `columns` maps each heading to a string with one amino acid per tip. `is_ancestral`, shape (tips,), is
    true for the tips with the root's trait state. Each cell is coloured by whether it has the usual amino
    acid of those tips, its commonest replacement, or another.
    """
    residues = np.array([list(column) for column in columns.values()]).T
    classes = np.column_stack([_classify_residues(column, is_ancestral) for column in residues.T])
    colour_map = ListedColormap(["white", *RESIDUE_COLOURS.values()])
    axes.imshow(classes, cmap=colour_map, norm=Normalize(-0.5, 3.5), aspect="auto", interpolation="none")
    for residue in np.unique(residues) if len(residues) <= MAX_LABELLED_TIPS else ():
        # Glyphs are drawn as markers, because thousands of text artists take seconds to draw.
        rows, sites = np.nonzero(residues == residue)
        axes.plot(
            sites,
            rows,
            linestyle="",
            marker=_make_glyph_marker(residue),
            markersize=font_size,
            mew=0,
            color="k",
        )
    heading_transform = axes.get_xaxis_transform()
    for site, heading in enumerate(columns):
        axes.text(
            site,
            1,
            f" {heading}",
            rotation=90,
            ha="center",
            va="bottom",
            fontsize=8,
            transform=heading_transform,
        )
    axes.text(-0.7, 1, site_label, ha="right", va="bottom", transform=heading_transform)
    axes.set_axis_off()
    return [Patch(color=colour, label=f" {name}") for name, colour in RESIDUE_COLOURS.items()]


def _classify_residues(residues: Sequence[str], is_ancestral: np.ndarray) -> np.ndarray:
    """Return the 1-based index in `RESIDUE_COLOURS` of each of a site's `residues`, or 0 for a gap.

    `residues`, `is_ancestral` and the result have shape (tips,). `is_ancestral` is true for the tips with the
    root's trait state. Class 1 is the most frequent amino acid among those tips, class 2 the most frequent
    other amino acid among all tips, and class 3 any other.
    """
    is_amino_acid = np.isin(residues, list("ACDEFGHIKLMNPQRSTVWY"))
    column, classes = np.asarray(residues), 3 * is_amino_acid
    for class_index, candidate_mask in (
        (1, is_ancestral if (is_ancestral & is_amino_acid).any() else is_amino_acid),
        (2, is_amino_acid),
    ):
        for residue, _ in Counter(column[candidate_mask & (classes == 3)]).most_common(1):
            classes[column == residue] = class_index
    return classes


@cache
def _make_glyph_marker(character: str) -> Any:
    """Return the centred outline of `character` as a Matplotlib marker path."""
    outline = TextPath((0, 0), character, size=1)
    x_coordinates = np.asarray(outline.vertices)[outline.codes != Path.CLOSEPOLY, 0]
    centred = outline.vertices - [(x_coordinates.min() + x_coordinates.max()) / 2, 0.365]
    # Markers are scaled by their extent, so an extra segment gives all glyphs the same extent.
    # The segment is diagonal; otherwise a rectilinear glyph would be snapped to pixels and could vanish.
    return Path(np.vstack([centred, [0, 0.5], [0.1, 0.4]]), [*outline.codes, Path.MOVETO, Path.LINETO])
