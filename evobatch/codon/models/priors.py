"""The grids over which Bayes empirical Bayes averages (Yang, Wong and Nielsen 2005)."""

from collections.abc import Callable, Sequence
from itertools import accumulate, product
from typing import NamedTuple

import numpy as np

from evobatch.codon.models.mixture import SiteClass
from evobatch.numerics.arrays import Float64Array, IntArray

UNIT_INTERVAL_GRID = (np.arange(10) + 0.5) / 10
POSITIVE_OMEGA_GRID = 1 + 10 * UNIT_INTERVAL_GRID


class GridPrior(NamedTuple):
    """A uniform prior over every pair of a row of `class_indices` and a row of `class_weights`."""

    grid_classes: Sequence[SiteClass]  # the classes at all grid points; their weights are not used
    class_indices: IntArray  # shape (dN/dS grid point, model class): indices into `grid_classes`
    class_weights: Float64Array  # shape (proportion grid point, model class)
    # A grid that also covers the estimates. It replaces this one if the data decisively favour it.
    extended: GridPrior | None = None


def extend_grid(grid: Float64Array, estimate: float) -> Float64Array:
    """Return the evenly spaced `grid` if its cells cover `estimate`, or else a geometric grid that does.

    The geometric grid has the same size and first point, and `estimate` is its penultimate point. `grid`
    holds ascending dN/dS values, shape (point,), and `estimate` is a fitted dN/dS.
    """
    if estimate <= grid[-1] + (grid[1] - grid[0]) / 2 + 1e-9:
        return grid
    return np.asarray(grid[0] * (estimate / grid[0]) ** (np.arange(len(grid)) / (len(grid) - 2)))


def build_prior(build: Callable[[Float64Array], GridPrior], grid: Float64Array, estimate: float) -> GridPrior:
    """Return `build(grid)`, with an `extended` alternative if `estimate` is beyond `grid`.

    `grid` holds evenly spaced dN/dS values, shape (point,), and `estimate` is the fitted dN/dS. `build` makes
    a prior from such a grid, and is called again with the extended one.
    """
    extended_grid = extend_grid(grid, estimate)
    return build(grid)._replace(extended=None if extended_grid is grid else build(extended_grid))


def make_simplex_grid(divisions: int) -> tuple[Float64Array, Float64Array]:
    """Return p0 and p1 at the centroids of the `divisions`² equal triangles that tile p0 + p1 ≤ 1.

    p0 and p1 are the proportions of the first two of three site classes. Both arrays have shape
    (`divisions`²,).
    """
    row = np.floor(np.sqrt(np.arange(divisions**2)))
    column = np.arange(divisions**2) - row**2
    return (1 + column // 2 * 3 + column % 2) / (3 * divisions), (
        1 + (divisions - 1 - row) * 3 + column % 2
    ) / (3 * divisions)


def build_three_class_prior(*omega_grids: Sequence[Sequence[float]]) -> GridPrior:
    """Return a uniform prior over three site classes' `omega_grids` and 100 sets of proportions.

    There is one grid per class. Each of its points lists the background dN/dS, followed by that of any
    labels.
    """
    classes = [
        SiteClass("", 0.0, background, tuple(labelled))
        for grid in omega_grids
        for background, *labelled in grid
    ]
    offsets = list(accumulate(map(len, omega_grids), initial=0))
    p0, p1 = make_simplex_grid(10)
    class_indices = np.array(list(product(*map(range, offsets, offsets[1:], strict=False))))
    return GridPrior(classes, class_indices, np.column_stack([p0, p1, 1 - p0 - p1]))
