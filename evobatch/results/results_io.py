"""Reading the `results.nc` of any release in the current format.

xarray and netCDF4 are imported on first use, because `--help` and config validation load this module.
"""

import json
from collections.abc import Hashable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Any

from evobatch.errors import InputError
from evobatch.results.migrations import MIGRATIONS, DatasetAttributes, FormatMigration
from evobatch.version import __version__

if TYPE_CHECKING:
    import xarray as xr

RESULTS_FILENAME = "results.nc"
FORMAT_VERSION = len(MIGRATIONS) + 1


def resolve_results_path(path: Path) -> Path:
    """Return the path of the results.nc in `path` if that is a directory, and otherwise `path`."""
    return path / RESULTS_FILENAME if path.is_dir() else path


def open_with_lazy_trees(path: Path, *, cache: bool = True) -> xr.Dataset:
    """Open the NetCDF file at `path` without migrating it, leaving the `*_tree` strings on disk.

    By default xarray would load them all, at four bytes per character. If `cache` is true, xarray keeps the
    values that it reads in memory. Close the returned dataset after use.
    """
    import xarray as xr

    undecoded_dataset = xr.open_dataset(path, engine="netcdf4", cache=cache, decode_cf=False)
    for name, variable in undecoded_dataset.variables.items():
        if str(name).endswith("_tree"):
            variable.encoding.pop("dtype", None)
    return xr.decode_cf(undecoded_dataset)


def open_migrated_results(path: Path, *, lazy_trees: bool = False) -> xr.Dataset:
    """Open the results.nc at `path`, or in that directory, and return it in the current format.

    The dataset is lazy, so close it after use. The file is never modified. If `lazy_trees` is true, the
    Newick strings of the `*_tree` variables also stay on disk until they are read. Raises `InputError` if the
    file is unreadable or has a newer format.
    """
    import xarray as xr

    with _translate_read_errors(path := resolve_results_path(path)):
        stored_dataset = open_with_lazy_trees(path) if lazy_trees else xr.open_dataset(path, engine="netcdf4")
        try:
            dataset = migrate_dataset(stored_dataset)
        except InputError:
            stored_dataset.close()
            raise
    if dataset is not stored_dataset:
        dataset.set_close(stored_dataset.close)
    return dataset


def read_attributes(path: Path) -> DatasetAttributes:
    """Return the migrated global attributes of the results.nc at `path`, or in that directory.

    They are keyed by name and converted to the current format: `format_version`, `study`, `seed`, `config`
    (YAML), and JSON texts such as `versions`, `inputs`, `findings`, `warnings` and `failures`. Raises
    `InputError` if the file is unreadable or has a newer format.
    """
    import netCDF4

    with _translate_read_errors(path := resolve_results_path(path)), netCDF4.Dataset(path) as file:
        return _migrate_attributes({name: file.getncattr(name) for name in file.ncattrs()})


def migrate_format_1_config(text: str, study: str) -> str:
    """Return `text`, a release 0.1 config.yaml of `study`, with the settings that were implicit then.

    Only the study "simulations" changes: it gains the YAML line `calibration: none`.
    """
    return str(_migrate_attributes({"format_version": 1, "study": study, "config": text})["config"])


def migrate_dataset(dataset: xr.Dataset) -> xr.Dataset:
    """Return the results in `dataset` in the current format; `dataset` itself if it needs no migration."""
    if not (migrations := _select_pending_migrations(dataset.attrs)):
        return dataset
    attributes = _migrate_attributes(dict(dataset.attrs))
    for migration in migrations:
        dataset = migration.migrate_variables(dataset)
    return dataset.assign_attrs(attributes)


def _migrate_attributes(attributes: DatasetAttributes) -> DatasetAttributes:
    """Return the global `attributes` of a results.nc in the current format."""
    for migration in _select_pending_migrations(attributes):
        attributes = migration.migrate_attributes(attributes)
    return attributes | {"format_version": FORMAT_VERSION}


def _select_pending_migrations(attributes: Mapping[str, Any]) -> tuple[FormatMigration, ...]:
    """Return the migrations, oldest first, that a results.nc with these global `attributes` needs.

    Raises `InputError` if their `format_version` is missing, invalid or newer than `FORMAT_VERSION`.
    """
    stored_version = str(attributes.get("format_version", ""))
    if not stored_version.isdecimal() or int(stored_version) < 1:
        raise InputError("This dataset is not a result of evobatch, or has lost its attributes.")
    if int(stored_version) > FORMAT_VERSION:
        raise InputError(
            f"These results have format {stored_version}, and evobatch {__version__} reads formats up to "
            f"{FORMAT_VERSION}. Upgrade evobatch to use them."
        )
    return MIGRATIONS[int(stored_version) - 1 :]


def remove_grid_padding(dataset: xr.Dataset) -> xr.Dataset:
    """Return `dataset`, one selected grid point, without the labels and variables of other points.

    A grid pads each point to the labels and variables of all points, and records that in the JSON attribute
    `padding`. A point is selected if every grid dimension is a scalar coordinate. Any other dataset, or one
    without a `padding` attribute, is returned unchanged.
    """
    padding = json.loads(dataset.attrs.get("padding", "null"))
    if not padding or any(name not in dataset.coords or name in dataset.dims for name in padding["grid"]):
        return dataset
    point_index = 0
    for name, labels in padding["grid"].items():
        point_index = point_index * len(labels) + labels.index(dataset[name].item())
    point_padding = padding["points"][point_index]
    indexers = {
        name: dataset[name].isin(range(labels) if isinstance(labels, int) else labels).values
        for name, labels in point_padding.get("labels", {}).items()
        if name in dataset.dims
    }
    absent_names = [*point_padding.get("absent", ()), *padding["grid"]]
    return select_point_data(dataset, absent_names, indexers, point_padding.get("repeated", {}))


def select_point_data(
    dataset: xr.Dataset,
    absent_names: Iterable[Hashable],
    indexers: Mapping[str, Any],
    broadcast_dimensions: Mapping[str, Sequence[str]],
) -> xr.Dataset:
    """Return the part of a grid's `dataset` that belongs to one grid point, without loading data.

    Parameters
    ----------
    dataset
        The results of a grid, or a selection from them.
    absent_names
        Variables and coordinates that the point does not have. They are dropped.
    indexers
        The point's positions by dimension name, in any form that `Dataset.isel` accepts.
    broadcast_dimensions
        By variable name, the dimensions along which the point's values were repeated. They are removed.
    """
    dataset = dataset.drop_vars(absent_names, errors="ignore")
    dataset = dataset.isel(indexers, drop=True, missing_dims="ignore")
    for name, dimensions in broadcast_dimensions.items():
        if dimensions and name in dataset:
            dataset[name] = dataset.variables[name].isel(dict.fromkeys(dimensions, 0), missing_dims="ignore")
    return dataset


@contextmanager
def _translate_read_errors(path: Path) -> Iterator[None]:
    """Convert errors in the context to an `InputError` that names the results file at `path`."""
    try:
        yield
    except InputError as error:
        raise InputError(f"{path}: {error}") from None
    except (OSError, ValueError) as error:
        raise InputError(
            f"{path} cannot be read as a {RESULTS_FILENAME}: {getattr(error, 'strerror', error)}."
        ) from None
