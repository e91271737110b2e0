"""Converts a gene study's stored results to tidy tables."""

import math
from collections.abc import Iterator, Mapping, Sequence
from functools import reduce
from itertools import compress
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr
from numpy.typing import NDArray

from evobatch.codon.models.catalogue import get_model
from evobatch.formats.molecular.newick import derive_node_names
from evobatch.numerics.arrays import BoolArray, IntArray
from evobatch.studies.common.gene_notes import STATUS_OK

ROWS_PER_FRAME = 2**17  # a multiple of the chunk length in results.nc
# branches.csv leaves out branches whose probabilities of a change are both below this.
MIN_LISTED_PROBABILITY = 0.01

_FIT_COLUMNS = ("log_likelihood", "phenotype_log_likelihood", "parameter_count", "aic")
_FIT_QUALITY_COLUMNS = ("converged", "fit_seconds")
_SIGNIFICANCE_COLUMNS = (
    "lrt_statistic",
    "degrees_of_freedom",
    "p_value",
    "q_value",
    "significant",
    "discovered_sites",
)
_CALIBRATION_COLUMNS = ("chi_squared_p_value", "calibration_replicates", "calibration_ties")
_CONFIRMATION_COLUMNS = (
    "confirmation_statistic",
    "confirmation_p_value",
    "unconfirmed_cause",
    "confirmation_masked",
)
_TEST_DETAIL_COLUMNS = ("map_probability_covered", "null_model")
_TRAIT_TEST_COLUMNS = (
    "relative_p_value",
    "association_score",
    "direction",
    "rate_score",
    "rate_ratio",
    "rate_ratio_lower",
    "rate_ratio_upper",
    "sites_score",
    "convergence_score",
    "loss_score",
    "supporting_origins",
    "disrupted_taxa",
    "disrupted_taxa_with_trait",
    "convergent_sites",
    "origins",
    "masked_origins",
    "strongest_hypothesis",
    "strongest_origin_share",
    "p_without_strongest_origin",
    "lineage_rank",
    "commonest_state",
    "omega_ratio",
    "tree_length",
    "suspect_sequences",
    "masked_sequence_count",
    "masked_codon_count",
)
_SITE_VARIABLES = (
    "site_posterior",
    "site_discovered",
    "site_omega",
    "site_omega_sd",
    "site_score",
    "site_p_value",
    "site_q_value",
    "site_hypothesis",
    "reference_site",
    "site_amino_acids",
    *(f"site_test_{name}" for name in ("statistic", "p_value", "q_value")),
    *(f"site_{name}" for name in ("alpha", "beta", "beta_background", "omega_minus", "p_plus")),
    "site_codons",
    *(f"site_changed_{name}" for name in ("sequences", "branches", "foreground_branches")),
)
_SITE_DECIMALS = {
    "posterior": 6,
    "omega": 5,
    "omega_sd": 5,
    "score": 3,
    "p_value": 9,
    "q_value": 6,
} | dict.fromkeys(("test_statistic", "alpha", "beta", "beta_background", "omega_minus", "p_plus"), 5)
_BOOLEAN_COLUMNS = ("significant", "converged", "branch_foreground")
_INTEGER_COLUMNS = (
    "degrees_of_freedom",
    "discovered_sites",
    "parameter_count",
    "supporting_origins",
    "disrupted_taxa",
    "disrupted_taxa_with_trait",
    "convergent_sites",
    "origins",
    "masked_origins",
    "masked_sequence_count",
    "masked_codon_count",
    *_CALIBRATION_COLUMNS[1:],
)


def build_tidy_frame(
    dataset: xr.Dataset, variable_names: Sequence[str], dimensions: Sequence[str]
) -> pd.DataFrame:
    """Return variables of `dataset` as a frame with one row per combination of labels.

    Parameters
    ----------
    dataset
        The stored results of one grid point.
    variable_names
        The variables that become columns. Those that `dataset` lacks are skipped.
    dimensions
        The dimensions that the rows run over, the slowest first. Each with labels also becomes a column.
        If the results have several traits, `trait` is inserted after the first.
    """
    row_dimensions = [dimensions[0], *["trait"] * ("trait_status" in dataset), *dimensions[1:]]
    sizes = {name: dataset.sizes[name] for name in row_dimensions}
    labelled_dimensions = [name for name in row_dimensions if name in dataset.coords]
    columns: dict[str, Any] = {}
    for name in [*labelled_dimensions, *(name for name in variable_names if name in dataset)]:
        columns[name] = dataset.variables[name].set_dims(sizes).values.ravel()
    frame = pd.DataFrame(columns)
    # The padding for a failed gene converts boolean and integer variables to floats.
    boolean_columns = {name: frame[name] == 1 for name in _BOOLEAN_COLUMNS if name in frame}
    return frame.assign(**boolean_columns).astype(
        {name: "Int64" for name in _INTEGER_COLUMNS if name in frame}
    )


def build_model_table(dataset: xr.Dataset) -> pd.DataFrame:
    """Return models.csv from `dataset`: one row for each gene, trait and fitted model, with its estimates.

    `dataset` holds a gene study's stored results. The columns are `gene`, `trait` (if several), `model`, the
    statistics of the fit, `NAME` and `NAME_se` for each parameter's estimate and standard error, and
    `on_bound`, which names the parameters on a bound.
    """
    frame = build_tidy_frame(dataset, _FIT_COLUMNS + _FIT_QUALITY_COLUMNS, ["gene", "model"])
    parameters = dataset.parameter.values.tolist()
    estimates, standard_errors, is_on_bound = (
        dataset[name].values.reshape(len(frame), len(parameters))
        for name in ("estimate", "standard_error", "on_bound")
    )
    columns: dict[str, Any] = {}
    for column, name in enumerate(parameters):
        columns |= {name: estimates[:, column], f"{name}_se": standard_errors[:, column]}
    columns["on_bound"] = [" ".join(compress(parameters, row)) for row in (is_on_bound == 1).tolist()]
    frame = pd.concat([frame, pd.DataFrame(columns, frame.index)], axis=1)
    return frame[frame.log_likelihood.notna()]


def build_summary_table(dataset: xr.Dataset) -> pd.DataFrame:
    """Return summary.csv from `dataset`: one row for each gene, trait and test, by ascending p-value.

    `dataset` holds a gene study's stored results. The columns are `gene`, `trait` (if several), `test`,
    `status` and, where stored, the sizes, test results, fits and `notes`. If the run has no test, there is
    one row for each model instead.
    """
    inner_dimensions = [name for name in ("test", "model") if name in dataset.dims][:1]
    status_variable = "trait_status" if "trait_status" in dataset else "status"
    variable_names = [
        status_variable,
        "taxon_count",
        "site_count",
        *_SIGNIFICANCE_COLUMNS,
        *_TRAIT_TEST_COLUMNS,
        *_CALIBRATION_COLUMNS,
        *_CONFIRMATION_COLUMNS,
        *_TEST_DETAIL_COLUMNS,
        "notes",
    ]
    frame = build_tidy_frame(dataset, variable_names, ["gene", *inner_dimensions]).rename(
        columns={status_variable: "status"}
    )
    if not inner_dimensions:
        return frame
    key_columns = [name for name in ("gene", "trait") if name in frame]
    if "model" in dataset.dims:
        fits = build_model_table(dataset)[
            [*key_columns, "model", "log_likelihood", *dataset.parameter.values]
        ]
        if inner_dimensions == ["model"]:
            frame = frame.merge(fits, how="left", on=[*key_columns, "model"])
            frame.insert(len(key_columns), "test", "")
        else:
            null_fits = (
                fits.set_index(key_columns)[["model", "log_likelihood"]].add_prefix("null_").reset_index()
            )
            frame = frame.merge(null_fits, how="left", on=[*key_columns, "null_model"])
            frame["model"] = frame.test.map(lambda test: get_model(test).name)
            frame = frame.merge(fits, how="left", on=[*key_columns, "model"]).drop(columns="model")
    if inner_dimensions == ["test"]:
        frame = frame.sort_values(["p_value", "lrt_statistic"], ascending=[True, False], kind="stable")
        frame.loc[frame.status != STATUS_OK, frame.columns.intersection(_INTEGER_COLUMNS)] = pd.NA
    frame["notes"] = frame.pop("notes").str.replace("\n", " ")
    return frame


def iter_site_frames(dataset: xr.Dataset) -> Iterator[pd.DataFrame]:
    """Yield sites.csv from `dataset` in frames, with one row for each site, trait and component.

    `dataset` holds a gene study's stored results, and a component is a model's class of sites. The columns
    are `gene`, `site` (from 1), any `trait` and `component`, and the stored site variables without the prefix
    `site_`. A genome has ten million rows, so rows are selected before a frame is built, and labels are
    categorical.
    """
    has_components = "site_posterior" in dataset
    inner_dimensions = [*["trait"] * ("trait_status" in dataset), *["component"] * has_components]
    variable_names = [name for name in ("site_gene", "site", *_SITE_VARIABLES) if name in dataset.variables]
    labels = {
        name: pd.Index(dataset[name].values)
        for name in ("gene", *inner_dimensions, "hypothesis")
        if name in dataset.coords
    }
    inner_sizes = {name: dataset.sizes[name] for name in inner_dimensions}
    sites_per_frame = max(1, ROWS_PER_FRAME // math.prod(inner_sizes.values()))
    for start in range(0, dataset.sizes["site"], sites_per_frame):
        sizes = {"site": min(sites_per_frame, dataset.sizes["site"] - start), **inner_sizes}
        variables = {
            name: dataset.variables[name].isel(site=slice(start, start + sites_per_frame)).load()
            for name in variable_names
        }
        variables |= {name: xr.Variable(name, np.arange(size)) for name, size in inner_sizes.items()}
        columns = {
            name.removeprefix("site_"): variable.set_dims(sizes).values.ravel()
            for name, variable in variables.items()
        }
        evidence_columns = [name for name in columns if name in ("posterior", "score", "test_p_value")] or [
            "gene"
        ]
        row_mask = np.any([~np.isnan(columns[name]) for name in evidence_columns], axis=0)
        if has_components:
            columns["discovered"] = columns["discovered"] == 1
            is_uninformative = np.isnan(columns["posterior"]) & ~columns["discovered"]
            is_uninformative &= np.isnan(columns.get("test_p_value", np.nan))
            if is_uninformative.any():
                row_mask &= _select_component_rows(is_uninformative.reshape(-1, sizes["component"])).ravel()
                columns["component"] = np.where(is_uninformative, -1, columns["component"])
        rows = slice(None) if row_mask.all() else np.flatnonzero(row_mask)
        column_order = dict.fromkeys(["gene", "site", *inner_dimensions, *columns])
        yield pd.DataFrame(
            {name: _build_site_column(name, columns[name][rows], labels) for name in column_order}, copy=False
        )


def _select_component_rows(is_uninformative: BoolArray) -> BoolArray:
    """Return the mask, shape (site, component), of the rows of sites.csv to keep.

    `is_uninformative`, of the same shape, flags the rows with no posterior and no discovery. These are
    dropped, but a site with only such rows keeps the first.
    """
    row_mask = ~is_uninformative
    row_mask[:, 0] |= reduce(np.logical_and, is_uninformative.T)
    return row_mask


def _build_site_column(name: str, values: NDArray[Any], labels: Mapping[str, pd.Index]) -> Any:
    """Return `values`, shape (rows,), as the column `name` of sites.csv.

    `labels` holds the categories of the categorical columns, by name. For those, `values` are indices of
    categories, with -1 for none. Scores and probabilities are rounded, and positions and counts become Int64.
    """
    if name in labels:
        codes = values.astype(int)
        first_code = max(codes.min(initial=len(labels[name])), 0)  # a frame covers few genes
        categories = labels[name][first_code : codes.max(initial=0) + 1]
        return pd.Categorical.from_codes(codes - first_code, categories, validate=False)
    if name == "reference_site" or name.startswith("changed_"):
        return pd.array(values, dtype="Int64")
    return values.round(_SITE_DECIMALS[name]) if name in _SITE_DECIMALS else values


def build_site_substitution_table(dataset: xr.Dataset) -> pd.DataFrame:
    """Return site_substitutions.csv from `dataset`.

    There is one row for each probable substitution at a discovered site and each trait that discovered it.
    `dataset` holds a gene study's stored results. The columns are `gene`, `trait` (if several), `site` (from
    1), any `reference_site`, the amino acids `from` and `to`, `branch` (by name) and `probability`.
    """
    column_names = ("gene", "site", "from", "to", "branch", "probability")
    frame = pd.DataFrame({name: dataset[f"site_change_{name}"].values for name in column_names})
    gene_indices, branch_indices = frame.gene.to_numpy(dtype=int), frame.branch.to_numpy(dtype=int)
    trees = dataset.m0_tree.values
    node_names = {gene: derive_node_names(trees[gene]) for gene in set(gene_indices)}
    frame["branch"] = [
        node_names[gene][branch] for gene, branch in zip(gene_indices, branch_indices, strict=True)
    ]
    site_rows = _find_site_rows(dataset, gene_indices, frame.site.to_numpy(dtype=int))
    if "reference_site" in dataset:
        frame.insert(2, "reference_site", pd.array(dataset.reference_site.values[site_rows], dtype="Int64"))
    discovered = (dataset.variables["site_discovered"].isel(site=site_rows) == 1).any("component")
    rows, trait_indices = np.nonzero(discovered.values.reshape(len(frame), -1))
    order = np.lexsort((trait_indices, gene_indices[rows]))
    frame = frame.assign(gene=dataset.gene.values[gene_indices]).iloc[rows[order]]
    if "trait_status" in dataset:
        frame.insert(1, "trait", dataset.trait.values[trait_indices[order]])
    return frame


def _find_site_rows(dataset: xr.Dataset, gene_indices: IntArray, site_numbers: IntArray) -> IntArray:
    """Return the index along the `site` dimension of `dataset` of each (gene, site) pair, shape (pairs,).

    `gene_indices` holds each pair's index along `gene`, and `site_numbers` its codon column, from 1. Every
    pair must be in `dataset`, whose sites are sorted by gene and site number.
    """
    stride = int(dataset.site.max()) + 1
    keys = dataset.site_gene.values.astype(np.int64) * stride + dataset.site.values.astype(np.int64)
    return np.searchsorted(keys, gene_indices * stride + site_numbers)


def iter_branch_frames(dataset: xr.Dataset) -> Iterator[pd.DataFrame]:
    """Yield branches.csv in frames, from a gene study's stored results in `dataset`.

    There is a row for each gene, trait and branch that is in the foreground, or whose probability of a trait
    change or share of the evidence is at least `MIN_LISTED_PROBABILITY`. The columns are `gene`, `branch` (by
    name), `trait` (if several) and, where stored, `change_prior`, `change_posterior`, `foreground` and
    `origin_share`.
    """
    genes = dataset.gene.values
    row_offsets = np.searchsorted(dataset.branch_gene.values, np.arange(len(genes) + 1))
    variable_names = [
        "branch_gene",
        "branch_change_prior",
        "branch_change_posterior",
        "branch_foreground",
        "branch_origin_share",
    ]
    genes_per_frame = max(
        1, ROWS_PER_FRAME * len(genes) // dataset.sizes["branch"] // dataset.sizes.get("trait", 1)
    )
    for first_gene in range(0, len(genes), genes_per_frame):
        end_gene = min(first_gene + genes_per_frame, len(genes))
        rows = np.arange(row_offsets[first_gene], row_offsets[end_gene])
        branch_slice = dataset.isel(
            branch=slice(row_offsets[first_gene], row_offsets[end_gene])
        ).assign_coords(branch=rows)
        frame = build_tidy_frame(branch_slice, variable_names, ["branch"])
        frame = frame[(frame.filter(variable_names[1:]) >= MIN_LISTED_PROBABILITY).any(axis=1)]
        gene_indices = frame.pop("branch_gene").to_numpy(dtype=int)
        trees = dataset["m0_tree" if "m0_tree" in dataset else "fitted_tree"][
            first_gene:end_gene
        ].values.reshape(end_gene - first_gene, -1)
        node_names = {gene: derive_node_names(max(trees[gene - first_gene])) for gene in set(gene_indices)}
        frame["branch"] = [
            node_names[gene][row - row_offsets[gene]]
            for gene, row in zip(gene_indices, frame.branch, strict=True)
        ]
        frame.insert(0, "gene", genes[gene_indices])
        yield frame.rename(columns=lambda name: name.removeprefix("branch_"))
