"""Assembles the blocks of a study as a dataset in memory, for the Python interface."""

import json
from collections.abc import Mapping
from math import prod
from typing import Any

import numpy as np
import xarray as xr

from evobatch.batch.provenance import get_software_versions
from evobatch.batch.storage.layout import DatasetLayout, get_numpy_dtype
from evobatch.batch.storage.netcdf import build_outer_index
from evobatch.config.stored_config import dump_yaml
from evobatch.results.results_io import FORMAT_VERSION
from evobatch.study_interface import Study, TaskResults


def build_dataset_in_memory(study: Study, results: TaskResults, config: Mapping[str, Any]) -> xr.Dataset:
    """Return what xarray would read from the results.nc of `study`, whose tasks gave `results`.

    `results` maps task keys to results. `config` has the resolved settings by name, including the keys
    "study" (its name) and "seed". The dataset's attributes include the config, findings and warnings.
    """
    blocks = list(study.iter_blocks(results))
    layout = DatasetLayout([study.variables], study.row_dimensions, [blocks])
    arrays = dict(layout.labels)
    for name in layout.list_data_variables():
        dtype, shape = (
            get_numpy_dtype(layout.variables[name]),
            [layout.sizes[axis] for axis in layout.variables[name].dimensions],
        )
        if dtype.kind == "O":
            arrays[name] = np.full(shape, "", dtype)
        elif layout.filled_cell_counts[name] < prod(shape):
            arrays[name] = np.full(shape, np.nan, np.result_type(dtype, np.float32))
        else:
            arrays[name] = np.empty(shape, dtype)
    for name, indexers, values in layout.iter_indexed_arrays(0, blocks):
        arrays[name][build_outer_index(indexers)] = values
    dataset = xr.Dataset(
        {
            name: (
                layout.variables[name].dimensions,
                values,
                {"description": layout.variables[name].description},
            )
            for name, values in arrays.items()
        }
    )
    summary = study.summarise(dataset)
    lists = {
        "findings": summary.findings,
        "warnings": summary.warnings,
        "failures": [],
        "grid": [],
        "citations": study.citations,
    }
    return dataset.assign_attrs(
        {name: json.dumps(list(lines)) for name, lines in lists.items()},
        format_version=FORMAT_VERSION,
        study=config["study"],
        seed=config["seed"],
        config=dump_yaml(dict(config)),
        versions=json.dumps(get_software_versions()),
        inputs="{}",
    )
