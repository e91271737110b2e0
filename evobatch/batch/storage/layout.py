"""The position of each block of each grid point in the merged dataset."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from math import prod
from typing import Any

import numpy as np
from numpy.typing import NDArray

from evobatch.errors import InputError
from evobatch.study_interface import Block, VariableSchema

DimensionIndexer = slice | NDArray[np.int64]


@dataclass
class _PointExtent:
    """The cell counts, dimension sizes and labels of one grid point."""

    cell_counts: Counter[str] = field(default_factory=Counter)  # by data variable
    sizes: Counter[str] = field(default_factory=Counter)
    labels: dict[str, NDArray[Any]] = field(default_factory=dict)


class DatasetLayout:
    """The dimensions and labels of the merged dataset, and each grid point's positions in them.

    The constructor makes a first pass over the blocks, and keeps only their shapes and labels.

    Parameters
    ----------
    variables
        For each grid point, the variable schemas by name.
    row_dimensions
        The dimensions along which blocks are concatenated.
    points
        For each grid point, its blocks.
    """

    def __init__(
        self,
        variables: Sequence[Mapping[str, VariableSchema]],
        row_dimensions: frozenset[str],
        points: Iterable[Iterable[Block]],
    ) -> None:
        self._point_schemas = variables
        self.row_dimensions = row_dimensions
        self._extents = [
            self._measure_point(point_index, blocks) for point_index, blocks in enumerate(points)
        ]
        self.variables = {name: variable for schemas in variables for name, variable in schemas.items()}
        self.variables |= merge_variable_schemas(
            {name: schemas[name] for name in extent.cell_counts}
            for schemas, extent in zip(variables, self._extents, strict=True)
        )
        self.sizes: dict[str, int] = {}
        for extent in self._extents:
            self.sizes |= {name: max(size, self.sizes.get(name, 0)) for name, size in extent.sizes.items()}
        self.labels: dict[str, NDArray[Any]] = {}
        self._label_positions: list[dict[str, NDArray[np.int64]]] = [{} for _ in self._extents]
        for dimension in dict.fromkeys(name for extent in self._extents for name in extent.labels):
            self._merge_labels(dimension)
        self.filled_cell_counts: Counter[str] = Counter()
        for point_index, extent in enumerate(self._extents):
            for name, cell_count in extent.cell_counts.items():
                repeat_counts = (
                    extent.sizes.get(broadcast_dimension, self.sizes[broadcast_dimension])
                    for broadcast_dimension in self.get_broadcast_dimensions(point_index, name)
                )
                self.filled_cell_counts[name] += cell_count * prod(repeat_counts)

    def get_broadcast_dimensions(self, point_index: int, name: str) -> list[str]:
        """Return the dimensions, such as `trait`, that the variable `name` has only at other grid points.

        The values of the point `point_index` are repeated along them.
        """
        point_dimensions = self._point_schemas[point_index][name].dimensions
        return [
            dimension for dimension in self.variables[name].dimensions if dimension not in point_dimensions
        ]

    def list_data_variables(self, point_index: int | None = None) -> list[str]:
        """Return the names of the data variables of the point `point_index`, or of all points if None."""
        extents = self._extents if point_index is None else [self._extents[point_index]]
        return [name for name in self.variables if any(name in extent.cell_counts for extent in extents)]

    def get_point_indexers(self, point_index: int) -> dict[str, DimensionIndexer]:
        """Return, by dimension name, the slice or positions that belong to the point `point_index`.

        `point_index` counts grid points in row-major order. The positions index the merged dataset of all
        points, as a slice if they are contiguous and otherwise as a one-dimensional array.
        """
        leading_slices: dict[str, DimensionIndexer] = {
            name: slice(0, size) for name, size in self._extents[point_index].sizes.items()
        }
        return leading_slices | {
            name: _convert_to_slice(positions)
            for name, positions in self._label_positions[point_index].items()
        }

    def iter_indexed_arrays(
        self, point_index: int, blocks: Iterable[Block]
    ) -> Iterator[tuple[str, list[DimensionIndexer], NDArray[Any]]]:
        """Yield the name, indexers and values of each data array in `blocks`, those of point `point_index`.

        A block is a dict of arrays by variable name, and `point_index` counts grid points in row-major order.
        There is one indexer, a slice or an index array, into the merged variable for each of its dimensions,
        excluding those of the grid. The values have one axis per indexer. Empty arrays are skipped.
        """
        row_offsets: Counter[str] = Counter()
        labels, positions = self._extents[point_index].labels, self._label_positions[point_index]
        label_indexes = {
            name: _index_labels(labels[name]) for name in labels if name not in self.row_dimensions
        }
        for block in blocks:
            arrays, sizes = self._convert_block(point_index, block)
            block_indexers: dict[str, DimensionIndexer] = {}
            for name, size in sizes.items():
                if name in self.row_dimensions:
                    row_slice = slice(row_offsets[name], row_offsets[name] + size)
                    row_offsets[name] += size
                    block_indexers[name] = (
                        _convert_to_slice(positions[name][row_slice]) if name in positions else row_slice
                    )
                elif name not in arrays:
                    block_indexers[name] = slice(0, size)
                else:
                    block_label_indexes = [label_indexes[name][label] for label in arrays[name].tolist()]
                    block_indexers[name] = _convert_to_slice(positions[name][block_label_indexes])
            for name, values in arrays.items():
                if name not in sizes and values.size:
                    dimensions = self.variables[name].dimensions
                    if broadcast_dimensions := self.get_broadcast_dimensions(point_index, name):
                        point_indexers = {
                            dimension: slice(0, self.sizes[dimension]) for dimension in broadcast_dimensions
                        } | self.get_point_indexers(point_index)
                        indexers = [
                            point_indexers[dimension]
                            if dimension in broadcast_dimensions
                            else block_indexers[dimension]
                            for dimension in dimensions
                        ]
                        values = np.expand_dims(values, tuple(map(dimensions.index, broadcast_dimensions)))
                        yield (
                            name,
                            indexers,
                            np.broadcast_to(values, [len(np.r_[indexer]) for indexer in indexers]),
                        )
                    else:
                        yield name, [block_indexers[dimension] for dimension in dimensions], values

    def _convert_block(
        self, point_index: int, block: Block
    ) -> tuple[dict[str, NDArray[Any]], dict[str, int]]:
        """Return the arrays of `block` in the dtypes of point `point_index`, and their dimensions' sizes.

        `block` has values by variable name, and `point_index` selects the grid point's schemas. Raises
        `ValueError` if the shapes are inconsistent. The arrays are keyed by variable name, and the sizes by
        dimension name.
        """
        arrays, sizes = {}, dict[str, int]()
        for name, values in block.items():
            variable = self._point_schemas[point_index][name]
            arrays[name] = np.asarray(values, dtype=get_numpy_dtype(variable))
            shape = arrays[name].shape
            expected_shape = tuple(
                sizes.setdefault(*pair) for pair in zip(variable.dimensions, shape, strict=False)
            )
            if shape != expected_shape or len(shape) != len(variable.dimensions):
                raise ValueError(f"{name}{variable.dimensions} has shape {shape} in a block of {sizes}")
        return arrays, sizes

    def _measure_point(self, point_index: int, blocks: Iterable[Block]) -> _PointExtent:
        """Return the extent of the point `point_index`, from one pass over its `blocks`.

        A block has arrays by variable name. The extent has the cell counts, dimension sizes and labels."""
        extent = _PointExtent()
        label_chunks: dict[str, list[NDArray[Any]]] = defaultdict(list)
        for block in blocks:
            arrays, sizes = self._convert_block(point_index, block)
            for name, size in sizes.items():
                is_row = name in self.row_dimensions
                extent.sizes[name] = extent.sizes[name] + size if is_row else max(extent.sizes[name], size)
            for name, values in arrays.items():
                if name not in sizes:
                    extent.cell_counts[name] += values.size
                elif (
                    name in self.row_dimensions
                    or not label_chunks[name]
                    or not _is_equal(label_chunks[name][-1], values)
                ):
                    label_chunks[name].append(values.copy())  # A view would keep the entire block in memory.
        for name, chunks in label_chunks.items():
            labels = np.concatenate(chunks)
            extent.labels[name] = labels if name in self.row_dimensions else _deduplicate_labels(labels)
            extent.sizes[name] = len(extent.labels[name])
        return extent

    def _merge_labels(self, dimension: str) -> None:
        """Set the merged labels and size of `dimension`, and the positions of each point's labels in them.

        The merged labels are the union of all grid points' coordinate values along the dimension named
        `dimension`. They are stored in `labels`, `sizes` and `_label_positions`.
        """
        labels_by_point = {
            point_index: extent.labels[dimension]
            for point_index, extent in enumerate(self._extents)
            if dimension in extent.labels
        }
        merged_labels = max(labels_by_point.values(), key=len)
        if all(_is_equal(labels, merged_labels[: len(labels)]) for labels in labels_by_point.values()):
            all_positions = np.arange(len(merged_labels))
            positions = {
                point_index: all_positions[: len(labels)] for point_index, labels in labels_by_point.items()
            }
        else:
            # A row label can repeat, as site numbers do across genes, so match by occurrence number.
            keys_by_point = {
                point_index: list(_enumerate_occurrences(labels))
                for point_index, labels in labels_by_point.items()
            }
            keys = list(dict.fromkeys(key for point_keys in keys_by_point.values() for key in point_keys))
            if merged_labels.dtype != object:
                keys.sort(key=lambda key: (key[1], key[0]))
            key_positions = {key: position for position, key in enumerate(keys)}
            merged_labels = np.array([label for label, _ in keys], dtype=merged_labels.dtype)
            positions = {
                point_index: np.array([key_positions[key] for key in point_keys], dtype=np.int64)
                for point_index, point_keys in keys_by_point.items()
            }
        self.labels[dimension] = merged_labels
        self.sizes[dimension] = len(merged_labels)
        for point_index, point_positions in positions.items():
            self._label_positions[point_index][dimension] = point_positions


def get_numpy_dtype(variable: VariableSchema) -> np.dtype[Any]:
    """Return the NumPy dtype for the values of `variable`; strings use `object`."""
    return np.dtype(object if variable.dtype == "str" else variable.dtype)


def merge_variable_schemas(points: Iterable[Mapping[str, VariableSchema]]) -> dict[str, VariableSchema]:
    """Return the schema of each variable with the dimensions that it has at any grid point.

    `points` has each point's schemas by name. Raises `InputError` if they cannot be merged.
    """
    merged: dict[str, VariableSchema] = {}
    for name, variable in (item for schemas in points for item in schemas.items()):
        if (previous := merged.setdefault(name, variable)) is not variable:
            narrower, wider = sorted((previous, variable), key=lambda schema: len(schema.dimensions))
            shared_dimensions = tuple(
                dimension for dimension in wider.dimensions if dimension in narrower.dimensions
            )
            if shared_dimensions != narrower.dimensions or narrower.dtype != wider.dtype:
                raise InputError(
                    f"The points of this grid store `{name}` in different ways: {narrower.dtype} over "
                    f"{narrower.dimensions} and {wider.dtype} over {wider.dimensions}. Run them separately."
                )
            merged[name] = wider
    return merged


def _is_equal(first: NDArray[Any], second: NDArray[Any]) -> bool:
    """Return whether the arrays `first` and `second` have the same shape and values."""
    return bool(np.array_equal(first, second))


def _deduplicate_labels(labels: NDArray[Any]) -> NDArray[Any]:
    """Return the one-dimensional `labels` without duplicates, in order of first occurrence."""
    return np.array(list(dict.fromkeys(labels.tolist())), dtype=labels.dtype)


def _index_labels(labels: NDArray[Any]) -> dict[Any, int]:
    """Return the index of each label in the one-dimensional array `labels`."""
    return {label: index for index, label in enumerate(labels.tolist())}


def _enumerate_occurrences(labels: NDArray[Any]) -> Iterator[tuple[Any, int]]:
    """Yield each of `labels` with the number of times that it has occurred before.

    `labels` is a one-dimensional array of coordinate values."""
    occurrence_counts: Counter[Any] = Counter()
    for label in labels.tolist():
        yield label, occurrence_counts[label]
        occurrence_counts[label] += 1


def _convert_to_slice(positions: NDArray[np.int64]) -> DimensionIndexer:
    """Return `positions` as a slice if they are contiguous, since NetCDF accesses slices much faster.

    `positions` is a one-dimensional array of indices along a dimension. It is returned unchanged unless they
    ascend in steps of 1.
    """
    start = int(positions[0]) if len(positions) else 0
    is_contiguous = _is_equal(positions, np.arange(start, start + len(positions)))
    return slice(start, start + len(positions)) if is_contiguous else positions
