"""Migrations that convert the results of any earlier release to the current format."""

import json
from collections.abc import Callable
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    import xarray as xr

    from evobatch.results.value_rules import Array

DatasetAttributes = dict[str, Any]


@dataclass(frozen=True)
class FormatMigration:
    """The conversion of results from one format to the next.

    Attributes have a separate function, because they are also read without xarray.
    """

    migrate_variables: Callable[[xr.Dataset], xr.Dataset] = lambda dataset: dataset
    migrate_attributes: Callable[[DatasetAttributes], DatasetAttributes] = lambda attributes: attributes


def _migrate_format_1_variables(dataset: xr.Dataset) -> xr.Dataset:
    """Return the format 1 `dataset` with its `method` dimension renamed to `estimator`."""
    return dataset.rename(method="estimator") if "method" in dataset.variables else dataset


def _migrate_format_1_attributes(attributes: DatasetAttributes) -> DatasetAttributes:
    """Return format 1 `attributes` with `calibration: none` added to the config of a simulation study.

    Format 1 had no such setting, and always used the chi-squared test.
    """
    if attributes.get("study") != "simulations":
        return attributes
    return attributes | {"config": f"{attributes['config']}calibration: none\n"}


# In format 2, a genotype on a plateau counted as a peak.
FORMAT_2_PEAK_NAMES = {
    "is_peak": "is_local_maximum",
    "peak_support": "local_maximum_support",
    "resampled_peak_count": "resampled_local_maximum_count",
}


def _migrate_format_2_variables(dataset: xr.Dataset) -> xr.Dataset:
    """Return the format 2 results in `dataset` with the variables of format 3.

    Undefined values become NaN, and probabilities are clamped to 1. The peak variables are renamed to local
    maxima, from which `is_peak` and `is_plateau` are derived. `strongest_hypothesis` is selected by p-value.
    """
    from evobatch.results.lazy_variable import derive_variable
    from evobatch.results.value_rules import select_value_rules

    derived_variables = {}
    for name, function, conditions in select_value_rules(
        dataset.attrs.get("study", ""), list(map(str, dataset.data_vars))
    ):
        if all(condition in dataset for condition in conditions):
            derived_variables[name] = derive_variable(
                function, [dataset.variables[key] for key in (name, *conditions)]
            )
            if conditions:
                derived_variables[name].attrs["description"] = (
                    f"{derived_variables[name].attrs.get('description')}; NaN if undefined"
                )
    if "is_peak" in dataset and "fitness" in dataset and "genotype" in dataset.dims:
        sources = [dataset.variables[name] for name in ("is_peak", "fitness")]
        for name, function, description in (
            ("is_peak", _infer_strict_peaks, "Whether every measured neighbour is less fit"),
            ("is_plateau", _infer_plateaus, "Whether it is a local maximum with an equally fit neighbour"),
        ):
            derived_variables[name] = derive_variable(function, sources, elementwise=False)
            derived_variables[name].attrs["description"] = f"{description}; NaN if format 2 does not tell"
    if "strongest_hypothesis" in dataset:
        dataset = dataset.assign(strongest_hypothesis=_reselect_strongest_hypothesis(dataset))
    new_names = {
        old_name: new_name for old_name, new_name in FORMAT_2_PEAK_NAMES.items() if old_name in dataset
    }
    return dataset.rename_vars(new_names).assign(derived_variables)


def _reselect_strongest_hypothesis(dataset: xr.Dataset) -> xr.DataArray:
    """Return the hypothesis with the smallest p-value in `dataset`, keeping the stored one in a tie.

    `dataset` has `hypothesis_p_value`, whose `hypothesis` dimension lists the kinds of trait association, and
    the stored choice, `strongest_hypothesis`. The result has hypothesis names, over the dimensions of
    `strongest_hypothesis`. An empty name stays empty.
    """
    stored, p_values = dataset["strongest_hypothesis"], dataset["hypothesis_p_value"].fillna(2.0)
    is_smallest = p_values == p_values.min("hypothesis")
    is_kept = (is_smallest & (dataset["hypothesis"] == stored)).any("hypothesis") | (stored == "")
    selected = stored.where(is_kept, p_values.idxmin("hypothesis"))
    return selected.assign_attrs(description="The one with the smallest p-value")


def _infer_strict_peaks(is_local_maximum: Array, fitness: Array) -> Array:
    """Return 1 for strict peaks and 0 for other genotypes. All arrays have shape (..., genotype).

    `is_local_maximum` is 1 where a genotype has no fitter neighbour. Format 2 stores no neighbours, so the
    result is NaN for a local maximum if any other genotype has the same `fitness`.
    """
    import numpy as np

    is_peak = is_local_maximum.astype(float)
    for point in np.ndindex(fitness.shape[:-1]):
        values, counts = np.unique(fitness[point], return_counts=True)
        is_peak[point][(is_peak[point] == 1) & np.isin(fitness[point], values[counts > 1])] = np.nan
    return is_peak


def _infer_plateaus(is_local_maximum: Array, fitness: Array) -> Array:
    """Return 0 for each genotype, or NaN where it may be on a plateau. Arrays have shape (..., genotype).

    `is_local_maximum` is 1 where a genotype has no fitter neighbour. Such a genotype may be on a plateau if
    any other has the same `fitness`.
    """
    return is_local_maximum - _infer_strict_peaks(is_local_maximum, fitness)


def _migrate_format_2_attributes(attributes: DatasetAttributes) -> DatasetAttributes:
    """Return format 2 `attributes` with the new peak variables in the `padding` lists of absent names.

    `attributes` are the global attributes of a results.nc. `padding` is JSON that lists, for each grid point,
    the variables that it lacks. Only a "paths" study with that attribute changes.
    """
    if attributes.get("study") != "paths" or "padding" not in attributes:
        return attributes
    padding = json.loads(attributes["padding"])
    for point in padding["points"]:
        absent_names = point.get("absent", [])
        absent_names += [
            new_name for old_name, new_name in FORMAT_2_PEAK_NAMES.items() if old_name in absent_names
        ]
        absent_names += ["is_plateau"] * ("is_peak" in absent_names)
    return attributes | {"padding": json.dumps(padding)}


# Entry i converts format i + 1. Add one whenever a stored variable changes its name, shape or meaning.
MIGRATIONS = (
    FormatMigration(_migrate_format_1_variables, _migrate_format_1_attributes),
    FormatMigration(_migrate_format_2_variables, _migrate_format_2_attributes),
    # Format 4 corrects `q_value` for a shift in all genes. Older values stay, as their findings quote them.
    FormatMigration(),
)
