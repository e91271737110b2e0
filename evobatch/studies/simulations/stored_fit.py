"""Read the tree, trait and estimates for a simulation from the stored analysis of a real gene."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import xarray as xr
import yaml

from evobatch.errors import InputError, format_truncated_list, prefix_errors
from evobatch.formats.molecular.newick import parse_newick
from evobatch.numerics.arrays import Float64Array
from evobatch.phylo.tree import Tree
from evobatch.results.results_io import open_migrated_results
from evobatch.studies.common.gene_notes import STATUS_OK


@dataclass(frozen=True)
class StoredFit:
    """The fit of one model to one gene and trait, as read from `results.nc`."""

    tree: Tree
    estimates: dict[str, float]
    position_frequencies: Float64Array
    genetic_code: str
    taxon_states: dict[str, str]  # by taxon; empty if no trait was analysed
    settings: dict[str, Any]
    codon_frequencies: Float64Array | None  # None if the results do not store them
    branch_labels: tuple[str, ...]  # by branch; all empty unless a model used labels


def read_stored_fit(path: Path, *, model: str | None, gene: str | None, trait: str | None) -> StoredFit:
    """Read one fit from the results of a gene analysis.

    Parameters
    ----------
    path : Path
        A `results.nc` file or its output directory, from a run without a grid.
    model : str or None
        The model whose tree and estimates are read; by default the first that was fitted.
    gene, trait : str or None
        The gene and trait to read. Each may be None if the results have only one.

    Returns
    -------
    StoredFit
        The fitted tree, estimates, frequencies and trait states, and the settings of that run.
    """
    with open_migrated_results(path) as dataset, prefix_errors(path):
        if "position_frequency" not in dataset or dataset.attrs.get("grid", "[]") != "[]":
            raise InputError("is not the result of a single analysis of real genes.")
        selected = _select_label(_select_label(dataset, "gene", gene), "trait", trait)
        if selected["status"].item() != STATUS_OK:
            raise InputError(f"has no fit for this gene: {selected['status'].item()}")
        selected = _select_label(selected, "model", model or str(dataset["model"].values[0]), "generator")
        has_trait = "taxon_state" in selected
        tree, settings = parse_newick(selected["fitted_tree"].item()), yaml.safe_load(dataset.attrs["config"])
        branch_labels = [""] * tree.branch_count
        if "branch_label" in selected:
            gene_index = dataset["gene"].values.tolist().index(selected["gene"].item())
            branch_labels = (
                selected["branch_label"].values[selected["branch_gene"].values == gene_index].tolist()
            )
        return StoredFit(
            tree,
            selected["estimate"].to_series().dropna().to_dict(),
            np.array(selected["position_frequency"].values),
            str(settings["genetic_code"]),
            selected["taxon_state"].to_series().to_dict() if has_trait else {},
            settings,
            np.array(selected["codon_frequency"].values) if "codon_frequency" in selected else None,
            tuple(branch_labels),
        )


def _select_label(
    dataset: xr.Dataset, dimension: str, label: str | None, setting_name: str = ""
) -> xr.Dataset:
    """Return `dataset` at `label` along `dimension`, or unchanged if it lacks that dimension.

    If `label` is None, the only label is selected. An unknown or ambiguous label raises `InputError`, which
    tells the user to set `setting_name`, by default `dimension`.
    """
    if dimension not in dataset.dims:
        return dataset
    labels = dataset[dimension].values.tolist()
    if label not in labels and (label or len(labels) > 1):
        raise InputError(
            f"has the {dimension}s {format_truncated_list(labels)}. "
            f"Choose one with {setting_name or dimension}=NAME."
        )
    return dataset.sel({dimension: label or labels[0]})
