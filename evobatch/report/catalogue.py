"""Dispatch from a results dataset to the report module of its study.

The module `report.studies.<study>` defines `iter_report_items`, `compute_grid_measures` and, optionally,
`build_introduction`.
"""

import json
import math
from collections import Counter
from importlib import import_module
from importlib.util import find_spec
from types import ModuleType

import xarray as xr

from evobatch.batch.storage.outcome import PointMessage, group_messages
from evobatch.config.dotted_keys import merge_config
from evobatch.config.experiment import to_dimension_name
from evobatch.config.stored_config import dump_yaml
from evobatch.errors import InputError, format_truncated_list
from evobatch.report.grids import describe_grid_range, format_grid_table, iter_grid_items
from evobatch.report.items import ReportIntroduction, ReportItem, parse_stored_settings
from evobatch.results.results_io import remove_grid_padding


def build_report_items(dataset: xr.Dataset) -> list[ReportItem]:
    """Return the figures and tables of the results `dataset`; for a grid, those that compare its points.

    The list is empty if the study has no report module.
    """
    if (module := _import_study_module(dataset)) is None:
        return []
    if swept_dimensions := _list_swept_dimensions(dataset):
        return list(iter_grid_items(module.compute_grid_measures(dataset), swept_dimensions))
    return list(module.iter_report_items(prepare_grid_point(dataset)))


def build_report_introduction(dataset: xr.Dataset) -> ReportIntroduction:
    """Return the introduction for the results `dataset`; a grid is described by its axes and first point."""
    build_introduction = getattr(_import_study_module(dataset), "build_introduction", None)
    swept_dimensions = _list_swept_dimensions(dataset)
    first_point = dataset.isel(dict.fromkeys(swept_dimensions, 0))
    introduction = (
        build_introduction(_prepare_grid_point(first_point, 0))
        if build_introduction
        else ReportIntroduction("A run of evobatch.")
    )
    if not swept_dimensions:
        return introduction
    axis_descriptions = "; ".join(
        f"{key} = {format_truncated_list(list(map(str, dataset[key].values)))}" for key in swept_dimensions
    )
    point_count = math.prod(dataset.sizes[key] for key in swept_dimensions)
    return ReportIntroduction(
        f"This page compares {point_count:,} runs, with {axis_descriptions}. The first run is described "
        f"next. {introduction.subject}",
        introduction.caveats,
    )


def has_gene_pages(dataset: xr.Dataset) -> bool:
    """Return whether a gene of the results `dataset` can have a page: it analyses genes, and is no grid."""
    return dataset.attrs.get("study") in ("genes", "scan") and not json.loads(dataset.attrs["grid"])


def collect_warnings(dataset: xr.Dataset) -> list[str]:
    """Return the warnings stored in the results `dataset`, with one line for any that grid points share."""
    return group_messages(list(map(PointMessage.from_stored_line, json.loads(dataset.attrs["warnings"]))))


def collect_findings(dataset: xr.Dataset) -> list[str]:
    """Return the findings stored in `dataset`, preceded for a grid by a summary of all its points.

    `dataset` is the results of a run, and each finding is a line of text for the user. A finding that all
    points share is listed once, at the end.
    """
    module, stored_findings = _import_study_module(dataset), json.loads(dataset.attrs["findings"])
    if module and (swept_dimensions := _list_swept_dimensions(dataset)):
        messages = list(map(PointMessage.from_stored_line, stored_findings))
        point_counts = Counter(message.text for message in set(messages))
        grid_size = math.prod(dataset.sizes[key] for key in swept_dimensions)
        shared_texts = dict.fromkeys(
            message.text for message in messages if point_counts[message.text] == grid_size
        )
        return [
            describe_grid_range(module.compute_grid_measures(dataset), swept_dimensions),
            *(message.format_line() for message in messages if message.text not in shared_texts),
            *(f"[every run] {text}" for text in shared_texts),
        ]
    return stored_findings or ["The run has no findings."]


def format_grid_summary(dataset: xr.Dataset) -> list[str]:
    """Return the lines of a terminal table of the grid in `dataset`, or no lines if it is not a grid."""
    module, swept_dimensions = _import_study_module(dataset), _list_swept_dimensions(dataset)
    return (
        format_grid_table(module.compute_grid_measures(dataset), swept_dimensions)
        if module and swept_dimensions
        else []
    )


def prepare_grid_point(dataset: xr.Dataset) -> xr.Dataset:
    """Return `dataset`, a run or one selected grid point, without padding and with that point's settings.

    Padding is the missing values that give all points of a grid the same shape. The settings are in the
    `config` attribute, which is unchanged if the point cannot be identified.
    """
    return _prepare_grid_point(dataset, _find_point_index(dataset))


def _prepare_grid_point(dataset: xr.Dataset, point_index: int | None) -> xr.Dataset:
    """Return `dataset` without grid padding, and with the settings of grid point `point_index` if given.

    `dataset` is selected to one grid point, and `point_index` is its row-major index, or None if unknown.
    Padding is the missing values that give all points the same shape. The settings are in the `config`
    attribute.
    """
    settings = parse_stored_settings(dataset)
    if point_index is not None and (grid := settings.pop("grid", None)):
        merge_config(settings, grid["points"][point_index])
        dataset = dataset.assign_attrs(config=dump_yaml(settings))
    return remove_grid_padding(dataset)


def _find_point_index(dataset: xr.Dataset) -> int | None:
    """Return the row-major index of the grid point that `dataset` was selected from, or None if unknown.

    A run without a grid gives 0.
    """
    point_index = 0
    for key, labels in parse_stored_settings(dataset).get("grid", {}).get("axes", {}).items():
        coordinate = dataset.coords.get(to_dimension_name(key))
        if coordinate is None or coordinate.item() not in labels:
            return None
        point_index = point_index * len(labels) + labels.index(coordinate.item())
    return point_index


def _import_study_module(dataset: xr.Dataset) -> ModuleType | None:
    """Return the report module for the study that produced `dataset`, or None if the study has none."""
    study = str(dataset.attrs.get("study", ""))
    if not study.isidentifier():
        raise InputError(
            f"This dataset is not a result of evobatch, or has lost its attributes: study={study!r}."
        )
    return import_module(name) if find_spec(name := f"evobatch.report.studies.{study}") else None


def _list_swept_dimensions(dataset: xr.Dataset) -> list[str]:
    """Return the names of the grid dimensions that are still dimensions of `dataset`."""
    return [name for name in json.loads(dataset.attrs["grid"]) if name in dataset.dims]
