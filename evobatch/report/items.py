"""The item types of a report, and the plot style that its figures share."""

import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any
from warnings import catch_warnings, filterwarnings

import matplotlib
import pandas as pd
import xarray as xr
from matplotlib.figure import Figure
from matplotlib.rcsetup import cycler
from matplotlib.ticker import LogLocator
from numpy.typing import ArrayLike

from evobatch.config.stored_config import parse_stored_config

# Okabe and Ito's colours, which colour-blind readers can distinguish.
BLUE, ORANGE, GREEN, RED, PURPLE, SKY, YELLOW = COLOURS = (
    "#0072B2", "#E69F00", "#009E73", "#D55E00", "#CC79A7", "#56B4E9", "#B8A800",
)  # fmt: skip
GREY = "#8a8a8a"
WIDTH_INCHES = 9.0
MAX_LABEL_LENGTH = 44
_STYLE: Any = {
    "text.parse_math": False,  # a name may contain dollar signs
    "text.usetex": False,
    "font.family": "sans-serif",
    "font.sans-serif": ["DejaVu Sans", "Verdana", "Arial"],
    "font.size": 9,
    "axes.titlesize": 10,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.prop_cycle": cycler(color=COLOURS),
    "legend.frameon": False,
    "svg.fonttype": "none",
    "svg.hashsalt": "evobatch",
    "pdf.fonttype": 42,
}


@dataclass(frozen=True)
class ReportFigure:
    """A figure of a report, which is drawn only when `draw_figure` is called."""

    name: str  # the file stem, and the figure's name in the Python API
    title: str
    caption: str
    draw_figure: Callable[[], Figure]
    tip_names: Sequence[str] = ()  # from top to bottom, if the figure is a tree; the page can search them


@dataclass(frozen=True)
class ReportTable:
    """A table of a report, with its display options."""

    title: str
    caption: str
    rows: pd.DataFrame
    key_column_count: int = 1  # leading columns that identify a row; repeated when a wide table is split
    decimals: Mapping[str, int] = field(default_factory=dict)  # decimal places, overriding the default
    is_interactive: bool = False  # enables sorting and filtering, which long tables always have
    links: Mapping[str, str] = field(default_factory=dict)  # URLs, keyed by the text of the first column
    csv_rows: pd.DataFrame | None = None  # the same rows as numbers, for download, if `rows` has them as text
    p_value_floor: ArrayLike = math.nan  # the smallest possible "p-value", of all rows or of each row


@dataclass(frozen=True)
class ReportIntroduction:
    """The text that accompanies the findings at the top of a page."""

    subject: str  # what was analysed
    caveats: Sequence[str] = ()  # the limitations of the findings
    headline_findings: Sequence[str] = ()  # shown before the stored findings


@dataclass(frozen=True)
class ReportText:
    """A paragraph of a report, under its own heading."""

    title: str
    text: str


ReportItem = ReportFigure | ReportTable | ReportText


def parse_stored_settings(dataset: xr.Dataset) -> dict[str, Any]:
    """Return the run's settings as a nested dict, parsed from the `config` attribute of `dataset`."""
    return dict(parse_stored_config(dataset.attrs["config"]))


def format_count(count: float, noun: str, plural: str = "") -> str:
    """Return `count` followed by `noun`, or by `plural` (default: `noun` + "s") unless it is 1."""
    return f"{count:,.0f} {noun if count == 1 else plural or noun + 's'}"


@contextmanager
def apply_plot_style() -> Iterator[None]:
    """Apply the report's Matplotlib style within a `with` block."""
    with matplotlib.rc_context(_STYLE), catch_warnings():
        # SVG text is rendered with the viewer's fonts, so a glyph missing here is harmless.
        filterwarnings("ignore", "Glyph .* missing from font")
        yield


def create_subplots(
    column_count: int = 1, row_count: int = 1, *, height: float = 3.0, **inches: float
) -> tuple[Figure, list[Any]]:
    """Create a figure with fixed margins, because automatic layout would double the drawing time.

    Parameters
    ----------
    column_count, row_count
        The shape of the grid of panels.
    height
        The figure height in inches. The width is `WIDTH_INCHES`.
    **inches
        Overrides, in inches, of the margins `left`, `right`, `top` and `bottom`, of the `gap` between
        panels, and of the `row_gap`, which defaults to `gap`.

    Returns
    -------
    tuple
        The figure, and its axes as a flat list in row-major order.
    """
    margins: Mapping[str, float] = {
        "left": 0.75,
        "right": 0.2,
        "top": 0.35,
        "bottom": 0.55,
        "gap": 0.75,
    } | inches
    row_gap = margins.get("row_gap", margins["gap"])
    figure = Figure((WIDTH_INCHES, height))
    inner_width = WIDTH_INCHES - margins["left"] - margins["right"] - (column_count - 1) * margins["gap"]
    inner_height = height - margins["top"] - margins["bottom"] - (row_count - 1) * row_gap
    gridspec_options = {
        "left": margins["left"] / WIDTH_INCHES,
        "right": 1 - margins["right"] / WIDTH_INCHES,
        "bottom": margins["bottom"] / height,
        "top": 1 - margins["top"] / height,
        "wspace": margins["gap"] * column_count / inner_width,
        "hspace": row_gap * row_count / inner_height,
    }
    panels = list(figure.subplots(row_count, column_count, squeeze=False, gridspec_kw=gridspec_options).flat)
    for axes in panels:
        axes.locator_params(nbins=5)
    return figure, panels


def set_log_x_scale(axes: Any) -> None:
    """Make the x axis of `axes` logarithmic, with plain labels, since the style disables mathtext."""
    axes.set_xscale("log")
    axes.xaxis.set_major_formatter("{x:g}")
    low, high = axes.get_xlim()
    # A short axis has few powers of ten, so their multiples by 3 are labelled too.
    axes.xaxis.set_major_locator(LogLocator(subs=(1, 3) if high < 200 * low else (1,)))
    axes.xaxis.set_minor_formatter("")


def format_label(name: object) -> str:
    """Return the user-supplied `name` as printable text, shortened to `MAX_LABEL_LENGTH` characters."""
    text = "".join(character if character.isprintable() else " " for character in str(name))
    return text if len(text) <= MAX_LABEL_LENGTH else f"{text[: MAX_LABEL_LENGTH - 12]}…{text[-11:]}"


def estimate_label_inches(names: Any, font_size: float = 9) -> float:
    """Return the approximate width in inches of the longest of `names`, at `font_size` in points.

    `names` is an iterable of labels, which are measured as `format_label` shortens them."""
    # In units of the font size, a capital is about 0.72 wide, and any other character 0.6.
    widths = (0.6 * len(label) + 0.12 * sum(map(str.isupper, label)) for label in map(format_label, names))
    return 0.2 + max(widths, default=0) * font_size / 72
