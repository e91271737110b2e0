"""The figure of the crosses between the replicates of a walk study."""

from collections.abc import Iterator
from functools import partial

import numpy as np
import xarray as xr
from matplotlib.figure import Figure

from evobatch.report.items import BLUE, ReportFigure, ReportItem, create_subplots, format_count

# In order of the share of the genome that comes from the second parent.
CROSS_LABELS = {
    "parent1": "Parent 1",
    "backcross1": "Backcross to 1",
    "f1": "F1",
    "f2": "F2",
    "backcross2": "Backcross to 2",
    "parent2": "Parent 2",
}


def iter_hybrid_items(dataset: xr.Dataset) -> Iterator[ReportItem]:
    """Yield the figure of hybrid fitness, if the walk results `dataset` has a cross."""
    if "hybrid_fitness" not in dataset:
        return
    fitness = dataset["hybrid_fitness"].sel(cross=list(CROSS_LABELS)).dropna("pair").values
    if len(fitness):
        yield ReportFigure(
            "hybrids",
            "Fitness of hybrids",
            "The figure shows the mean fitness of each kind of offspring in "
            f"{format_count(len(fitness), 'cross', 'crosses')} between replicates. A point is the median "
            "over the crosses, a thick line the interquartile range, and a thin line the middle 90%. Each "
            "parent is pure for its population's commonest allele, and the mutations of the two parents "
            "recombine freely.",
            partial(_plot_hybrid_fitness, fitness),
        )


def _plot_hybrid_fitness(fitness: np.ndarray) -> Figure:
    """Return a figure of the quantiles of `fitness`, which has shape (pairs, crosses of `CROSS_LABELS`)."""
    figure, (axes,) = create_subplots()
    positions = np.arange(len(CROSS_LABELS))
    for quantiles, width in (((0.05, 0.95), 1), ((0.25, 0.75), 5)):
        axes.vlines(positions, *np.quantile(fitness, quantiles, axis=0), color=BLUE, linewidth=width)
    axes.plot(positions, np.median(fitness, axis=0), "o", color="k")
    axes.set_xticks(positions, CROSS_LABELS.values())
    axes.set(xlabel="Offspring", ylabel="Mean fitness", xlim=(-0.5, len(positions) - 0.5))
    return figure
