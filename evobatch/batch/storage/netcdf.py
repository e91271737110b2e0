"""Write blocks into one flat NetCDF file in bounded memory."""

from collections.abc import Iterable, Mapping, Sequence
from math import prod
from pathlib import Path
from typing import Any

import netCDF4
import numpy as np
from numpy.typing import NDArray

from evobatch.batch.storage.layout import DatasetLayout, DimensionIndexer
from evobatch.study_interface import Block, VariableSchema

# Small variables are assembled in memory, because each write to the file has a fixed cost.
MAX_BUFFERED_CELLS = 12_000_000
MAX_CHUNK_CELLS = 65_536
# Below this size, the chunk index costs more space than compression saves.
MIN_COMPRESSED_CELLS = 2_000


def write_dataset(
    path: Path, layout: DatasetLayout, grid: Mapping[str, list[Any]], points: Iterable[Iterable[Block]]
) -> None:
    """Write the blocks of all grid points to a new NetCDF file.

    Parameters
    ----------
    path
        The file to create.
    layout
        The dimensions, labels and variable schemas of the merged dataset, computed from the same blocks.
    grid
        The labels of each grid dimension by name. These dimensions come first in every data variable.
    points
        For each grid point, in row-major order, its blocks: parts of its results, as arrays by variable name.
    """
    grid_shape = tuple(map(len, grid.values()))
    with netCDF4.Dataset(path, "w") as file:
        for name, swept_values in grid.items():
            labels = np.array(swept_values, dtype=object if isinstance(swept_values[0], str) else None)
            file.createDimension(name, len(labels))
            dtype = "str" if labels.dtype == object else labels.dtype.name
            _create_variable(file, name, VariableSchema((name,), dtype, "A setting swept by the grid"))[:] = (
                labels
            )
        for name, size in layout.sizes.items():
            file.createDimension(name, size)
        for name, labels in layout.labels.items():
            _create_variable(file, name, layout.variables[name])[: len(labels)] = labels

        shapes = {
            name: grid_shape
            + tuple(layout.sizes[dimension] for dimension in layout.variables[name].dimensions)
            for name in layout.list_data_variables()
        }
        for name, shape in shapes.items():
            _create_variable(
                file,
                name,
                layout.variables[name],
                tuple(grid),
                is_padded=layout.filled_cell_counts[name] < prod(shape),
            )
        buffers = _allocate_buffers(file, shapes)
        for point_index, (grid_index, blocks) in enumerate(zip(np.ndindex(grid_shape), points, strict=True)):
            for name, indexers, values in layout.iter_indexed_arrays(point_index, blocks):
                if name in buffers:
                    buffers[name][(*grid_index, ...)][build_outer_index(indexers)] = values
                else:
                    file[name][(*grid_index, *indexers)] = values
        for name, buffer in buffers.items():
            if buffer.size:
                file[name][...] = buffer


def add_attributes(path: Path, attributes: Mapping[str, str | int]) -> None:
    """Set the global `attributes` of the existing NetCDF file at `path`."""
    with netCDF4.Dataset(path, "a") as file:
        file.setncatts(attributes)


def _create_variable(
    file: netCDF4.Dataset,
    name: str,
    schema: VariableSchema,
    grid_dimensions: tuple[str, ...] = (),
    *,
    is_padded: bool = False,
) -> Any:
    """Create and return the variable `name` in `file`, over `grid_dimensions` and then those of `schema`.

    `schema` also gives its dtype and description. `is_padded` means that some cells will not be written, so
    that an integer or Boolean variable needs a fill value.
    """
    dimensions = grid_dimensions + schema.dimensions
    if schema.dtype == "str":
        variable: Any = file.createVariable(name, str, dimensions)
    else:
        dtype = np.dtype("int8" if schema.dtype == "bool" else schema.dtype)
        shape = [len(file.dimensions[dimension]) for dimension in dimensions]
        is_large = prod(shape) >= MIN_COMPRESSED_CELLS
        # xarray reads any integer with a fill value as a float, so only padded ones get one.
        fill_value = (
            np.nan if dtype.kind == "f" else netCDF4.default_fillvals[dtype.str[1:]] if is_padded else None
        )
        variable = file.createVariable(
            name,
            dtype,
            dimensions,
            fill_value=fill_value,
            compression="zlib" if is_large else None,
            complevel=1,
            chunksizes=_choose_chunk_shape(shape) if is_large else None,
        )
        if is_large:
            variable.set_var_chunk_cache(size=4 * MAX_CHUNK_CELLS * 8)
        if schema.dtype == "bool" and not is_padded:
            variable.setncattr("dtype", "bool")  # xarray's convention
    variable.description = schema.description
    return variable


def _choose_chunk_shape(shape: Sequence[int]) -> list[int]:
    """Return a chunk shape of at most `MAX_CHUNK_CELLS` cells for a variable of `shape`.

    Trailing dimensions are filled first, so that blocks complete chunks in the order that they arrive.
    """
    chunk_shape: list[int] = []
    for size in reversed(shape):
        chunk_shape.insert(0, max(1, min(size, MAX_CHUNK_CELLS // prod(chunk_shape))))
    return chunk_shape


def _allocate_buffers(
    file: netCDF4.Dataset, shapes: Mapping[str, tuple[int, ...]]
) -> dict[str, NDArray[Any]]:
    """Return arrays of fill values, by name, for the smallest variables of `file`, whose `shapes` are given.

    `shapes` has the full shape of each data variable by name, which is also the shape of its buffer. Together
    the buffers have at most `MAX_BUFFERED_CELLS` cells; the other variables are omitted.
    """
    buffers, remaining_cells = {}, MAX_BUFFERED_CELLS
    for name in sorted(shapes, key=lambda name: prod(shapes[name])):
        remaining_cells -= prod(shapes[name])
        variable = file[name]
        if remaining_cells >= 0 and variable.dtype is str:
            buffers[name] = np.full(shapes[name], "", dtype=object)
        elif remaining_cells >= 0:
            buffers[name] = np.full(shapes[name], getattr(variable, "_FillValue", 0), dtype=variable.dtype)
    return buffers


def build_outer_index(indexers: Sequence[DimensionIndexer]) -> tuple[Any, ...]:
    """Return the NumPy index for the outer product of `indexers`, which is how NetCDF interprets them.

    `indexers` has one slice or one-dimensional index array per dimension.
    """
    if all(isinstance(indexer, slice) for indexer in indexers):
        return (*indexers, ...)
    return np.ix_(*(np.r_[indexer] for indexer in indexers))
