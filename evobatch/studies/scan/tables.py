"""Converts the stored results of a scan to tidy tables."""

from collections.abc import Callable, Iterable
from functools import partial

import numpy as np
import pandas as pd
import xarray as xr

from evobatch.studies.common.gene_tables import (
    build_model_table,
    build_summary_table,
    build_tidy_frame,
    iter_site_frames,
)

TableBuilder = Callable[[], Iterable[pd.DataFrame]]


def list_scan_tables(dataset: xr.Dataset) -> dict[str, TableBuilder]:
    """Return, by file name, a function that yields the frames of each table that the scan `dataset` has."""
    single_frame_builders = {
        "summary.csv": (build_ranked_summary, "status"),
        "gene_sets.csv": (build_gene_set_table, "gene_set_score"),
        "gene_losses.csv": (build_loss_table, "stop_count"),
        "branches.csv": (build_origin_table, "branch_origin_share"),
        "site_substitutions.csv": (build_substitution_table, "site_change_site"),
        "models.csv": (build_model_table, "log_likelihood"),
    }
    tables: dict[str, TableBuilder] = {
        name: partial(map, build_frame, [dataset])
        for name, (build_frame, variable) in single_frame_builders.items()
        if variable in dataset
    }
    return tables | ({"sites.csv": partial(iter_site_frames, dataset)} if dataset.sizes.get("site") else {})


def build_ranked_summary(dataset: xr.Dataset) -> pd.DataFrame:
    """Return summary.csv from `dataset`: a row for each gene, trait and test, by descending score.

    `dataset` is a scan's results, whose per-gene variables become the columns. If no gene was analysed, there
    is no `association_score` column and the rows are not sorted.
    """
    frame = build_summary_table(dataset)
    if "association_score" not in frame:
        return frame
    if "commonest_state" in frame and not frame.commonest_state.any():
        frame = frame.drop(columns="commonest_state")
    frame.insert(frame.columns.get_loc("status") + 1, "association_score", frame.pop("association_score"))
    return frame.sort_values("association_score", ascending=False, kind="stable")


def build_gene_set_table(dataset: xr.Dataset) -> pd.DataFrame:
    """Return gene_sets.csv from `dataset`: a row for each set and trait, by descending score.

    `dataset` is a scan's results. The columns are gene_set, trait if there are several, size, score,
    rate_score, direction, p_value, q_value and leading_genes.
    """
    columns = ["size", "score", "rate_score", "p_value", "q_value", "leading_genes"]
    frame = build_tidy_frame(dataset, [f"gene_set_{name}" for name in columns], ["gene_set"])
    frame = frame.rename(columns={f"gene_set_{name}": name for name in columns}).dropna(subset="score")
    frame.insert(
        len(frame.columns) - 3,
        "direction",
        np.select([frame.rate_score > 0, frame.rate_score < 0], ["faster", "slower"], ""),
    )
    return frame.astype({"size": int}).sort_values("score", ascending=False, kind="stable")


def build_loss_table(dataset: xr.Dataset) -> pd.DataFrame:
    """Return gene_losses.csv from `dataset`: a row for each gene and species with a stop or a frameshift.

    `dataset` is a scan's results. The columns are gene, taxon, stop_count, frameshift_count, and one for each
    trait with the species' state.
    """
    stops, frameshifts = dataset.stop_count.values, dataset.frameshift_count.values
    genes, taxa = np.nonzero(stops + frameshifts > 0)
    frame = pd.DataFrame(
        {
            "gene": dataset.gene.values[genes],
            "taxon": dataset.taxon.values[taxa],
            "stop_count": stops[genes, taxa].astype(int),
            "frameshift_count": frameshifts[genes, taxa].astype(int),
        }
    )
    return frame.join(
        pd.DataFrame(dataset.taxon_state.values[taxa], columns=dataset.trait.values), suffixes=("", "_state")
    )


def build_origin_table(dataset: xr.Dataset) -> pd.DataFrame:
    """Return branches.csv from the scan results `dataset`: a row per examined gene, trait and origin.

    An origin is a branch on which the trait changed. The columns are gene, trait if there are several,
    branch, change_prior (the probability of that change) and origin_share (its fraction of the gene's
    evidence).
    """
    has_shares = (
        dataset.strongest_origin_share.notnull().values.reshape(dataset.sizes["gene"], -1).any(axis=1)
    )
    genes = (
        dataset.isel(gene=has_shares) if "trait_status" in dataset else dataset.isel(gene=has_shares, trait=0)
    )
    frame = build_tidy_frame(genes, ["branch_change_prior", "branch_origin_share"], ["gene", "branch"])
    return frame.dropna(subset="branch_origin_share").rename(
        columns=lambda name: name.removeprefix("branch_")
    )


def build_substitution_table(dataset: xr.Dataset) -> pd.DataFrame:
    """Return site_substitutions.csv from `dataset`: a row per change at a discovered site and trait.

    `dataset` is a scan's results. The columns are gene, trait if there are several, site (from 1),
    reference_site if it is stored, the amino acids from and to, branch (a name) and probability.
    """
    frame = pd.DataFrame(
        {
            name: dataset[f"site_change_{name}"].values
            for name in ("gene", "site", "from", "to", "branch", "probability")
        }
    )
    gene_positions = frame.gene.to_numpy(dtype=int)
    site_rows = (
        np.append(0, dataset.site_count.values.cumsum())[gene_positions].astype(int)
        + frame.site.to_numpy(dtype=int)
        - 1
    )
    unique_rows, row_positions = np.unique(site_rows, return_inverse=True)
    if "reference_site" in dataset:
        frame.insert(
            2,
            "reference_site",
            pd.array(dataset.reference_site[unique_rows].values[row_positions], dtype="Int64"),
        )
    is_discovered = (dataset.variables["site_discovered"][unique_rows] == 1).any("component").values
    rows, trait_indices = np.nonzero(
        is_discovered.reshape(len(unique_rows), dataset.sizes["trait"])[row_positions]
    )
    frame = frame.assign(
        gene=dataset.gene.values[gene_positions],
        branch=dataset.branch.values[frame.branch.to_numpy(dtype=int)],
    ).iloc[rows]
    if "trait_status" in dataset:
        frame.insert(1, "trait", dataset.trait.values[trait_indices])
    return frame
