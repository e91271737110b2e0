"""Made-up traits for a scan, from generators that its null models do not assume, and planted signals."""

import numpy as np
import pandas as pd

from benchmarks.trait_data import GENERATORS, draw_species_states
from evobatch.phylo.alignment import AMINO_ACIDS
from evobatch.phylo.clades import mark_descendants

# These follow a property of the data: a species' distance from the root, or its share of missing residues.
CONFOUNDED_GENERATORS = ("follows branch length", "follows missing data")
CATEGORICAL_GENERATORS = (*GENERATORS, *CONFOUNDED_GENERATORS)
CONTINUOUS_GENERATORS = (
    "stabilising",
    "jumps",
    "early burst",
    "skewed noise",
    "clade means",
    *CONFOUNDED_GENERATORS,
)


def draw_trait_table(tree, missing_fractions, trait_count, rng):
    """Return `trait_count` traits by taxon, alternately categorical and continuous, and each one's generator.

    `tree` has branch lengths, and `missing_fractions` (tip,) is each species' share of missing data.
    """
    confounders = dict(
        zip(
            CONFOUNDED_GENERATORS,
            (tree.compute_layout()[0][: tree.tip_count], missing_fractions),
            strict=True,
        )
    )
    columns, generators = {}, {}
    for number in range(trait_count):
        kind, names = (
            ("continuous", CONTINUOUS_GENERATORS) if number % 2 else ("categorical", CATEGORICAL_GENERATORS)
        )
        generator = names[number // 2 % len(names)]
        if generator in confounders:
            ranks = pd.Series(confounders[generator]).rank(pct=True).to_numpy()
            values = rng.choice([-1, 1]) * ranks + rng.normal(0, 0.15, tree.tip_count)
            values = values if number % 2 else 1.0 * (values > np.quantile(values, rng.uniform(0.6, 0.9)))
        elif number % 2:
            values = draw_continuous_trait(generator, tree, rng)
        else:
            while len(set(values := draw_species_states(generator, tree, rng)) - {-1}) < 2:
                pass
            values = np.where(values < 0, np.nan, values)
        columns[f"trait_{number}"], generators[f"trait_{number}"] = values, (kind, generator)
    return pd.DataFrame(columns, index=tree.tip_names), pd.DataFrame(
        generators, index=["type", "generator"]
    ).T


def draw_continuous_trait(generator, tree, rng):
    """Return a value for each tip of `tree` from the named `generator`, none of which is Brownian motion."""
    depths = tree.compute_layout()[0]
    lengths, depths = tree.branch_lengths / depths.max(), depths[:-1] / depths.max()
    if generator == "skewed noise":
        return rng.lognormal(size=tree.tip_count)
    if generator == "clade means":
        clades = mark_descendants(
            tree, np.eye(tree.branch_count, dtype=bool)[rng.choice(tree.branch_count, 12)]
        )
        return rng.normal(size=12) @ clades[:, : tree.tip_count] + rng.normal(0, 0.2, tree.tip_count)
    retention = np.exp(-4 * lengths) if generator == "stabilising" else np.ones_like(lengths)
    steps = {
        "stabilising": rng.normal(size=len(lengths)) * np.sqrt(1 - retention**2),
        "jumps": rng.standard_cauchy(len(lengths)) * lengths,
        "early burst": rng.normal(size=len(lengths)) * np.sqrt(lengths * np.exp(-5 * depths)),
    }[generator]
    values = np.zeros(len(tree.parent_indices))
    for branch in reversed(range(tree.branch_count)):
        values[branch] = retention[branch] * values[tree.parent_indices[branch]] + steps[branch]
    return values[: tree.tip_count]


def plant_amino_acids(sequences, carriers, site_count, rng):
    """Return the proteins `sequences`, by name, with a new residue in `carriers` at `site_count` sites."""
    rows = {name: list(sequence) for name, sequence in sequences.items()}
    for site in rng.choice(len(next(iter(rows.values()))), site_count, replace=False):
        amino_acid = rng.choice(sorted(set(AMINO_ACIDS) - {row[site] for row in rows.values()}) or ["W"])
        for name in set(carriers) & rows.keys():
            rows[name][site] = amino_acid if rows[name][site] in AMINO_ACIDS else rows[name][site]
    return {name: "".join(row) for name, row in rows.items()}
