"""Summarise each grid point of a new `results.nc`, and write the summary tables."""

from collections.abc import Iterator, Sequence
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from evobatch.batch.storage.layout import DatasetLayout
from evobatch.formats.csv_writer import write_csv
from evobatch.results.results_io import open_with_lazy_trees, select_point_data
from evobatch.study_interface import Study, StudySummary


def summarise_points(
    path: Path,
    table_directory: Path,
    studies: Sequence[Study],
    layout: DatasetLayout,
    grid: dict[str, Any],
    point_labels: Sequence[dict[str, Any]],
) -> list[StudySummary]:
    """Summarise every grid point, and write the tables of all points as CSV files.

    Parameters
    ----------
    path
        The NetCDF file with the results.
    table_directory
        The directory to write the tables to.
    studies
        The study of each grid point.
    layout
        The layout of the file at `path`.
    grid
        The labels of each grid dimension by name.
    point_labels
        For each grid point, its label by dimension name. These become the first columns of each table.

    Returns
    -------
    list of StudySummary
        The findings and warnings of each grid point, in the order of `studies`. Its tables, which may be
        iterators, are already consumed.
    """
    with open_with_lazy_trees(path, cache=False) as dataset:
        summaries = [
            study.summarise(point_dataset) if point_dataset.data_vars else StudySummary({}, [])
            for study, point_dataset in zip(studies, _iter_point_datasets(dataset, layout, grid), strict=True)
        ]
        for name in dict.fromkeys(name for summary in summaries for name in summary.tables):
            write_csv(table_directory / name, _iter_table_frames(name, summaries, point_labels))
    return summaries


def _iter_point_datasets(
    dataset: xr.Dataset, layout: DatasetLayout, grid: dict[str, Any]
) -> Iterator[xr.Dataset]:
    """Yield each point of `grid` from `dataset`, with the shapes and dtypes that it has before padding.

    `grid` has the labels of each grid dimension by name, and `layout` has each point's positions in
    `dataset`. Points are in row-major order. If `grid` is empty, `dataset` itself is yielded.
    """
    if not grid:
        yield dataset
        return
    for point_index, grid_index in enumerate(np.ndindex(tuple(map(len, grid.values())))):
        indexers, names = layout.get_point_indexers(point_index), layout.list_data_variables(point_index)
        point_dataset = select_point_data(
            dataset,
            (set(dataset.data_vars) - set(names)) | (set(layout.labels) - set(indexers)),
            dict(zip(grid, grid_index, strict=True)) | indexers,
            {name: layout.get_broadcast_dimensions(point_index, name) for name in names},
        )
        # xarray reads a padded integer or Boolean variable as float.
        for name in names:
            dtype = layout.variables[name].dtype
            is_widened = point_dataset.variables[name].dtype.kind == "f" and not dtype.startswith("float")
            if is_widened and not np.isnan(values := point_dataset.variables[name].values).any():
                point_dataset[name] = point_dataset.variables[name].copy(data=values.astype(dtype))
        yield point_dataset


def _iter_table_frames(
    table_name: str, summaries: Sequence[StudySummary], point_labels: Sequence[dict[str, Any]]
) -> Iterator[pd.DataFrame]:
    """Yield the frames of the table `table_name` from all `summaries`, with columns for `point_labels`.

    `summaries` and `point_labels` have one entry per grid point; the latter is the point's label by dimension
    name. The first frame of each grid point determines the columns.
    """
    tables = [iter(summary.tables.get(table_name, ())) for summary in summaries]
    first_frames = [list(islice(table, 1)) for table in tables]
    columns = list(
        dict.fromkeys(
            [
                *point_labels[0],
                *(column for first_frame in first_frames for frame in first_frame for column in frame),
            ]
        )
    )
    for first_frame, table, labels in zip(first_frames, tables, point_labels, strict=True):
        for frames in (first_frame, table):
            yield from (frame.assign(**labels).reindex(columns=columns) for frame in frames)
