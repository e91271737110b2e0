"""The tables of a run, or of a selection from its results, as data frames."""

import json
from collections.abc import Mapping
from pathlib import Path

import numpy as np
import pandas as pd
import xarray as xr

from evobatch.errors import InputError, format_suggestion
from evobatch.report.catalogue import prepare_grid_point
from evobatch.report.genes import subset
from evobatch.report.items import parse_stored_settings
from evobatch.studies import genes
from evobatch.studies.genes.findings.summary import summarise_genes
from evobatch.studies.scan import selection
from evobatch.studies.scan.tables import list_scan_tables


def build_result_table(dataset: xr.Dataset, name: str) -> pd.DataFrame:
    """Return the table `name`, with or without ".csv", for the results or the selection `dataset`.

    The tables of genes are built from the dataset. Those of other studies and of whole grids are read from
    the run's directory, and filtered by the selected labels.
    """
    filename, study = f"{name.removesuffix('.csv')}.csv", dataset.attrs["study"]
    if study not in ("scan", "genes") or set(json.loads(dataset.attrs["grid"])) & set(dataset.dims):
        return _read_stored_table(dataset, filename)
    dataset = prepare_grid_point(dataset)
    if study == "scan":
        builders = list_scan_tables(selection.normalise_selection(dataset))
        _require_table(filename, builders)
        frames = builders[filename]()
    else:
        settings = genes.Settings.model_construct(**parse_stored_settings(dataset))
        tables = summarise_genes(subset.normalise_selection(dataset), settings).tables
        _require_table(filename, tables)
        frames = tables[filename]
    return pd.concat(list(frames), ignore_index=True)


def _read_stored_table(dataset: xr.Dataset, filename: str) -> pd.DataFrame:
    """Return the rows that have the labels of `dataset`, of the file `filename` beside its results.nc."""
    sources = [
        variable.encoding["source"]
        for variable in dataset.variables.values()
        if "source" in variable.encoding
    ]
    if not sources:
        raise InputError(
            f"{filename} is read from the run's directory, so give the dataset as it was opened, or its path."
        )
    directory = Path(sources[0]).parent
    _require_table(filename, dict.fromkeys(sorted(path.name for path in directory.glob("*.csv"))))
    with xr.open_dataset(sources[0], engine="netcdf4", create_default_indexes=False) as stored:
        selected_names = [
            str(name)
            for name, labels in dataset.coords.items()
            if name in stored.dims and labels.size < stored.sizes[name]
        ]
    table = pd.read_csv(directory / filename)
    for name in selected_names:
        if name not in table:
            raise InputError(
                f"{filename} has no column `{name}`, so it cannot be given for a selection "
                "along that dimension."
            )
        labels = np.atleast_1d(dataset[name].values)
        table = table[(table[name].astype(str) if labels.dtype.kind in "OU" else table[name]).isin(labels)]
    return table.reset_index(drop=True)


def _require_table(filename: str, tables: Mapping[str, object]) -> None:
    """Raise `InputError` unless `filename` is a key of `tables`."""
    if filename not in tables:
        name, names = filename.removesuffix(".csv"), [key.removesuffix(".csv") for key in tables]
        raise InputError(
            f"There is no table {name!r}. These results have "
            f"{', '.join(names) or 'none'}.{format_suggestion(name, names)}"
        )
