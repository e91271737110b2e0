"""The stored mutations as one table, for the summary and the figures."""

import numpy as np
import pandas as pd
import xarray as xr

MUTATION_COLUMNS = ("selection", "heterozygous_selection", "dominance", "size", "generation", "established")


def build_mutation_table(dataset: xr.Dataset) -> tuple[pd.DataFrame, str]:
    """Tabulate the mutations in one grid point's `dataset`.

    `dataset` holds the walk study's results. Its `substitution_*` variables, the mutations of each
    replicate's most frequent final (top) allele, are read if it has them, and otherwise `mutation_*`
    (walk, step).

    Returns
    -------
    table : DataFrame
        One row per mutation, with `step`, `replicate` and those that are stored of `selection`,
        `heterozygous_selection`, `dominance`, `size`, `generation` and `established`.
    source : str
        "top alleles" if all mutations of the top alleles were stored and are tabulated, else "walks".
    """
    has_substitutions = "substitution_step" in dataset and bool(dataset["substitution_step"].notnull().any())
    prefix = "substitution" if has_substitutions else "mutation"
    variables = {
        name: dataset[f"{prefix}_{name}"] for name in MUTATION_COLUMNS if f"{prefix}_{name}" in dataset
    }
    table = pd.DataFrame(
        {name: variable.values.ravel().astype(float) for name, variable in variables.items()}
    )
    if has_substitutions:
        table["step"] = dataset["substitution_step"].values
        table["replicate"] = dataset["substitution_replicate"].values
    else:
        table["step"] = np.tile(dataset["step"].values, dataset.sizes["walk"])
        table["replicate"] = dataset["walk_replicate"].values.repeat(dataset.sizes["step"])
    table = table[table["generation"].notna()].replace([np.inf, -np.inf], np.nan)  # a grid pads with NaN
    return table, "top alleles" if has_substitutions else "walks"
