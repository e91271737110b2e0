"""Selection of genes or of one trait from a results dataset, as if only they had been analysed.

The sites and branches of all genes are concatenated along row dimensions, and an index variable such as
`site_gene` gives the gene of each row.
"""

import json
from collections.abc import Sequence
from pathlib import Path

import netCDF4
import numpy as np
import pandas as pd
import xarray as xr
from numpy.typing import NDArray

from evobatch.errors import InputError
from evobatch.studies.common.gene_notes import STATUS_OK
from evobatch.studies.genes.variables import ROW_DIMENSIONS

_AMBIGUOUS_SELECTION_MESSAGE = (
    "The sites of these genes cannot be told from those of the others. Select genes from the dataset that "
    "evobatch.open_results gives, while its file is in place; in a grid, draw all the genes of a point."
)


def select_genes(dataset: xr.Dataset, gene_indices: Sequence[int] | NDArray[np.intp]) -> xr.Dataset:
    """Return the genes of `dataset` at `gene_indices`, with only their sites and branches.

    `gene_indices` are positions along the `gene` dimension, shape (selected genes,).
    """
    return _select_gene_rows(dataset.isel(gene=list(gene_indices)), np.asarray(gene_indices))


def normalise_selection(dataset: xr.Dataset) -> xr.Dataset:
    """Return a user's selection `dataset` in the layout of a run of only the selected genes and trait.

    `sel(gene=...)` keeps the sites and branches of every gene, so those of other genes are dropped here.
    Raises `InputError` if the selection does not determine the gene of each row.
    """
    if "gene" not in dataset.dims:
        names = [name for name in dataset.data_vars if not set(dataset[name].dims) & ROW_DIMENSIONS]
        expanded_variables = {
            name: dataset[name].expand_dims("gene") for name in names if name != "taxon_state"
        }
        dataset = dataset.drop_vars(["gene", *expanded_variables]).assign(expanded_variables)
    if "trait" in dataset.coords and "trait" not in dataset.dims:
        states = dataset["taxon_state"].expand_dims("trait", axis=1)
        dataset = _convert_to_single_trait(dataset.drop_vars(["trait", "taxon_state"]), states)
    if not (is_present := dataset["status"].values != "").all():  # drop grid padding
        dataset = dataset.isel(gene=is_present)
    if (gene_indices := _find_stored_gene_indices(dataset)) is not None:
        dataset = _select_gene_rows(dataset, gene_indices)
    for index_variable in _map_gene_index_variables(dataset).values():
        if (dataset[index_variable] >= dataset.sizes["gene"]).any():
            raise InputError(_AMBIGUOUS_SELECTION_MESSAGE)
    if "site_gene" in dataset and dataset["site_gene"].ndim == 1:
        gene_by_site = dataset["site_gene"].values
        counts = np.bincount(gene_by_site[gene_by_site >= 0].astype(int), minlength=dataset.sizes["gene"])
        if (
            (counts != dataset["site_count"].values) & (counts > 0) & (dataset["status"].values == STATUS_OK)
        ).any():
            raise InputError(_AMBIGUOUS_SELECTION_MESSAGE)
    return dataset


def select_trait(dataset: xr.Dataset, trait: str) -> xr.Dataset:
    """Return the results in `dataset` for the trait named `trait`, in the layout of a single-trait run."""
    trait_dataset = dataset.drop_vars("taxon_state").sel(trait=trait, drop=True)
    return _convert_to_single_trait(trait_dataset, dataset["taxon_state"].sel(trait=[trait]))


def drop_skipped_tests(gene: xr.Dataset) -> xr.Dataset:
    """Return `gene`, a dataset of one gene and one trait, without the tests that ran only on other genes."""
    if "test" not in gene.dims:
        return gene
    has_result = gene["p_value"].notnull() | gene["lrt_statistic"].notnull()
    return gene.isel(test=has_result.any("gene").values)


def _convert_to_single_trait(dataset: xr.Dataset, taxon_states: xr.DataArray) -> xr.Dataset:
    """Return `dataset` with `taxon_states` attached, and with the trait's status as each gene's status.

    `dataset` is selected to one trait. `taxon_states` has each taxon's state of that trait, shape (taxa, 1).
    """
    if "trait_status" in dataset:
        dataset = dataset.drop_vars("status").rename(trait_status="status")
    return dataset.assign(taxon_state=taxon_states)


def _map_gene_index_variables(dataset: xr.Dataset) -> dict[str, str]:
    """Map each row dimension of `dataset` to the name of the variable that gives each row's gene index.

    A row dimension concatenates the entries of all genes, so an example is `{"site": "site_gene"}`.
    """
    return {name: f"{name}_gene" for name in ROW_DIMENSIONS if f"{name}_gene" in dataset}


def _find_stored_gene_indices(dataset: xr.Dataset) -> NDArray[np.intp] | None:
    """Return the index in its source file of each gene of `dataset`, shape (genes,).

    Returns None if no rows need selecting, because `dataset` has all the stored genes in order or only its
    own rows already. Also returns None for a grid, or if the file or one of the genes is not found.
    """
    source = dataset["site_count"].encoding.get("source") if "site_count" in dataset else None
    if dataset.attrs.get("rows") == "own" or json.loads(dataset.attrs["grid"]):
        return None
    if not source or not Path(source).is_file():
        return None
    with netCDF4.Dataset(source) as file:
        stored_genes = pd.Index(file["gene"][:])
    gene_indices = stored_genes.get_indexer(dataset["gene"].to_index())
    has_all_genes = np.array_equal(gene_indices, np.arange(len(stored_genes)))
    return None if has_all_genes or (gene_indices < 0).any() else gene_indices


def _select_gene_rows(dataset: xr.Dataset, gene_indices: NDArray[np.intp]) -> xr.Dataset:
    """Return `dataset` with only the rows of the genes `gene_indices`, which are renumbered from 0.

    The rows are those of dimensions such as `site` and `branch`. `gene_indices`, shape (selected genes,), has
    values of their index variables, such as `site_gene`. The `gene` dimension is not changed.
    """
    for dimension, index_variable in _map_gene_index_variables(dataset).items():
        gene_by_row = dataset[index_variable].values
        # Each gene's rows are contiguous, and sorted by gene index.
        row_ranges = zip(
            gene_by_row.searchsorted(gene_indices),
            gene_by_row.searchsorted(gene_indices, "right"),
            strict=True,
        )
        rows = [np.arange(*row_range) for row_range in row_ranges]
        dataset = dataset.isel({dimension: np.concatenate(rows)})
        dataset[index_variable] = dimension, np.arange(len(rows)).repeat(list(map(len, rows)))
    return dataset.assign_attrs(rows="own")
