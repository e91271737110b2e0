"""The tables and findings of the `pairwise` study, from its stored results."""

from collections.abc import Iterator, Sequence

import numpy as np
import pandas as pd
import xarray as xr

from evobatch.codon.pairwise.options import PARAMETER_BOUNDS
from evobatch.studies.common.gene_notes import describe_failures, summarise_notes
from evobatch.studies.pairwise.variables import PAIR_COLUMNS
from evobatch.study_interface import StudySummary

ROWS_PER_FRAME = 2**17
# Above this dS, nearly every synonymous site has changed, so the data hardly determine dS.
SATURATED_DS = 3.0


def _read_column(dataset: xr.Dataset, name: str) -> np.ndarray:
    """Return the values (pair,) of the variable `name`, which are empty if `dataset` has no pair."""
    return dataset[name].values if name in dataset else np.zeros(0)


def iter_pair_frames(dataset: xr.Dataset) -> Iterator[pd.DataFrame]:
    """Yield the rows of pairwise.csv from `dataset`, in frames with `gene` and the stored `PAIR_COLUMNS`."""
    for start in range(0, dataset.sizes.get("pair", 0), ROWS_PER_FRAME):
        pairs = dataset.isel(pair=slice(start, start + ROWS_PER_FRAME))
        columns = {name: pairs[name].values for name in PAIR_COLUMNS if name in pairs}
        frame = pd.DataFrame(
            {"gene": dataset["gene"].values[pairs["pair_gene"].values.astype(int)], **columns}
        )
        yield frame.astype({"codons": int, "differences": int})


def read_estimates(dataset: xr.Dataset) -> pd.DataFrame:
    """Return `pair_gene`, `dn`, `ds`, `omega` and `is_reliable` for each pair of `dataset`.

    A pair's dN/dS is reliable if it has a synonymous difference, and its dS is not saturated.
    """
    pairs = pd.DataFrame({name: _read_column(dataset, name) for name in ("pair_gene", "dn", "ds", "omega")})
    is_bounded = pairs.omega < PARAMETER_BOUNDS["omega"][1] * 0.999
    return pairs.assign(
        pair_gene=pairs.pair_gene.astype(int), is_reliable=is_bounded & (pairs.ds <= SATURATED_DS)
    )


def build_gene_table(dataset: xr.Dataset) -> pd.DataFrame:
    """Return summary.csv for `dataset`, with a row for each gene.

    The columns are `gene`, `status`, `sequences`, `pairs`, `reliable_pairs`, `median_dn` and `median_ds` (of
    all pairs), `median_omega` (of the reliable ones) and `notes`.
    """
    pairs, gene_indices = read_estimates(dataset), np.arange(dataset.sizes["gene"])
    by_gene = pairs.assign(omega=pairs.omega.where(pairs.is_reliable)).groupby("pair_gene")
    return pd.DataFrame(
        {
            "gene": dataset["gene"].values,
            "status": dataset["status"].values,
            "sequences": dataset["sequence_count"].values.astype(int),
            "pairs": by_gene.size().reindex(gene_indices, fill_value=0),
            "reliable_pairs": by_gene.is_reliable.sum().reindex(gene_indices, fill_value=0),
            **{
                f"median_{name}": by_gene[name].median().reindex(gene_indices)
                for name in ("dn", "ds", "omega")
            },
            "notes": [" ".join(notes.splitlines()) for notes in dataset["notes"].values],
        }
    )


def summarise_pairs(dataset: xr.Dataset, input_notes: Sequence[str], *, is_omega_fixed: bool) -> StudySummary:
    """Return summary.csv, pairwise.csv, the findings and the warnings for the results `dataset`.

    `input_notes` are further warnings, and `is_omega_fixed` says that dN/dS was not estimated.
    """
    genes, pairs = build_gene_table(dataset), read_estimates(dataset)
    gene_notes = dataset["notes"].item().splitlines() if len(genes) == 1 else summarise_notes(dataset)
    return StudySummary(
        {"summary.csv": [genes], "pairwise.csv": iter_pair_frames(dataset)},
        _describe_estimates(pairs, is_omega_fixed) + _describe_unreliable_pairs(pairs, is_omega_fixed),
        [*describe_failures(genes), *input_notes, *gene_notes],
    )


def _describe_estimates(pairs: pd.DataFrame, is_omega_fixed: bool) -> list[str]:
    """Return findings on the typical values in `pairs`, from `read_estimates`, and on any dN/dS above 1.

    If `is_omega_fixed`, only dN and dS are described.
    """
    if not (pair_count := pairs.ds.count()):
        return ["No gene has a pair of sequences that could be compared."]
    if len(pairs) == 1:
        ratio = f", and dN/dS is {pairs.omega[0]:.3g}" * bool(pairs.omega.count())
        return [f"Between the two sequences, dN is {pairs.dn[0]:.3g} and dS is {pairs.ds[0]:.3g}{ratio}."]
    gene_count, omegas = pairs.pair_gene.nunique(), pairs.omega[pairs.is_reliable]
    scope = f" in {gene_count:,} genes" * (gene_count > 1)
    findings = [
        f"Over {pair_count:,} pairs of sequences{scope}, the median dN is {pairs.dn.median():.3g} and the "
        f"median dS is {pairs.ds.median():.3g}."
    ]
    if len(omegas) and not is_omega_fixed:
        findings.append(
            f"The median dN/dS is {omegas.median():.3g}, and it is above 1 in {(omegas > 1).sum():,} of the "
            f"{len(omegas):,} pairs for which it can be estimated. pairwise.csv lists every pair."
        )
    return findings


def _describe_unreliable_pairs(pairs: pd.DataFrame, is_omega_fixed: bool) -> list[str]:
    """Return a sentence for each reason why some of `pairs`, from `read_estimates`, have no useful dN/dS.

    If `is_omega_fixed`, no estimate of it can be on a bound.
    """
    is_saturated, is_identical = pairs.ds > SATURATED_DS, pairs.ds == 0
    masks = {
        f"dS is saturated (above {SATURATED_DS:g}), so dS and dN/dS are imprecise": is_saturated,
        "there is almost no synonymous change, so dN/dS is at its limit of 99, which is no estimate": (
            ~pairs.is_reliable & ~is_saturated & (pairs.ds > 0) & (not is_omega_fixed)
        ),
        "the sequences are identical, so dN and dS are 0": is_identical,
        "no codon is known in both sequences": pairs.ds.isna(),
    }
    return [
        f"In {f'{mask.sum():,} of the {len(pairs):,} pairs' if len(pairs) > 1 else 'this pair'}, {reason}."
        for reason, mask in masks.items()
        if mask.any()
    ]
