"""Brings a selection from a scan's results into the layout of a scan of only those genes and traits.

`sel(gene=...)` cannot select along `site`, so it keeps the sites of every gene. Those of other genes are
dropped here.
"""

from collections.abc import Iterator

import numpy as np
import xarray as xr

from evobatch.studies.scan.variables import ROW_DIMENSIONS, define_scan_variables

_SINGLE_TRAIT_VARIABLES = define_scan_variables(has_multiple_traits=False)


def normalise_selection(dataset: xr.Dataset) -> xr.Dataset:
    """Return `dataset`, any selection of genes and traits, with only their rows, and `gene_index` from 0.

    `dataset` is a scan's results after `sel` or `isel`. A scalar `gene` or `trait` becomes a dimension again,
    and the rows of other genes are dropped along `site`, `column` and `site_change`.
    """
    for dimension in ("gene", "trait"):
        if dimension in dataset.coords and dimension not in dataset.dims:
            variables = {
                name: variable.set_dims((dimension, *variable.dims)).transpose(..., *schema.dimensions)
                for name, variable in dataset.variables.items()
                if (schema := _SINGLE_TRAIT_VARIABLES.get(str(name))) and dimension in schema.dimensions
            }
            dataset = dataset.drop_vars(
                [*variables, *["trait_status"] * (dimension == "trait")], errors="ignore"
            ).assign(variables)
    gene_indices = dataset.gene_index.values
    if not (is_present := ~np.isnan(gene_indices)).all():  # the padding of a grid
        dataset, gene_indices = dataset.isel(gene=is_present), gene_indices[is_present]
    is_prefix = np.array_equal(gene_indices, np.arange(len(gene_indices)))
    if is_prefix and dataset.site_count.sum() == dataset.sizes.get("site", 0):
        return dataset
    for dimension in (ROW_DIMENSIONS - {"gene"}) & set(dataset.dims):
        # Each gene's rows are contiguous, and sorted by gene index.
        row_genes = dataset[f"{dimension}_gene"].values
        rows = list(
            map(
                np.arange,
                row_genes.searchsorted(gene_indices),
                row_genes.searchsorted(gene_indices, "right"),
                strict=True,
            )
        )
        dataset = dataset.isel({dimension: np.concatenate([np.empty(0, int), *rows])})
        dataset[f"{dimension}_gene"] = dimension, np.arange(len(rows)).repeat(list(map(len, rows)))
    return dataset.assign(gene_index=("gene", np.arange(len(gene_indices))))


def iter_trait_datasets(dataset: xr.Dataset) -> Iterator[xr.Dataset]:
    """Yield the results of each trait of `dataset` in order, in the layout of a scan of that trait alone.

    `dataset` is a scan's results, or a selection from them that has passed through `normalise_selection`.
    """
    for index in range(dataset.sizes["trait"]):
        yield normalise_selection(dataset.isel(trait=index)) if "trait_status" in dataset else dataset


def rank_traits(dataset: xr.Dataset) -> list[int]:
    """Return the indices along `trait` of the scan results `dataset`, by descending best gene score."""
    best_scores = dataset.association_score.fillna(-1).max("gene").values.reshape(-1)
    return list(np.argsort(-best_scores, kind="stable").tolist())
