"""A small simulated proteome, with rates that vary by gene and lineage as the scan does not assume."""

import numpy as np
import pandas as pd

from evobatch.formats.molecular.newick import format_newick, parse_newick
from evobatch.phylo.alignment import AMINO_ACIDS
from evobatch.phylo.clades import mark_descendants
from evobatch.phylo.trait.history import draw_random_origins


def draw_tree(tip_count, rng):
    """Return a random rooted tree of `tip_count` tips, with lengths."""
    clades = [f"s{tip}" for tip in range(tip_count)]
    while len(clades) > 1:
        index = rng.integers(len(clades) - 1)
        first, second = (f"{clade}:{rng.uniform(0.01, 0.05):.4f}" for clade in clades[index : index + 2])
        clades[index : index + 2] = [f"({first},{second})"]
    return parse_newick(f"{clades[0]};")


TREE = draw_tree(32, np.random.default_rng(1))
NEWICK = format_newick(TREE)
ORIGINS = draw_random_origins(TREE, 5, np.random.default_rng(10))
IS_DERIVED = mark_descendants(TREE, ORIGINS)
CAVE_SPECIES = [name for name, is_derived in zip(TREE.tip_names, IS_DERIVED, strict=False) if is_derived]
TRAITS = pd.DataFrame(
    {"habitat": np.where(IS_DERIVED[: TREE.tip_count], "cave", "surface")},
    pd.Index(TREE.tip_names, name="taxon"),
)


def simulate_protein(rng, rate_factors=1.0, site_count=150, tree=TREE):
    """Return a protein by species, whose rate on each branch of `tree` is multiplied by `rate_factors`."""
    site_rates = rng.lognormal(0, 0.4) * rng.gamma(1, size=site_count)
    lengths = tree.branch_lengths * rate_factors * rng.lognormal(0, 0.3, tree.branch_count)
    states = np.tile(rng.integers(20, size=site_count), (len(tree.parent_indices), 1))
    for branch in reversed(range(tree.branch_count)):
        is_change = rng.random(site_count) < lengths[branch] * site_rates
        states[branch] = np.where(
            is_change, rng.integers(20, size=site_count), states[tree.parent_indices[branch]]
        )
    letters = np.frombuffer(AMINO_ACIDS.encode(), "S1")[states]
    return {name: row.tobytes().decode() for name, row in zip(tree.tip_names, letters, strict=False)}


def replace_residues(protein, species, site_numbers, letter):
    """Return `protein` with `letter` at the `site_numbers`, from 1, of these `species`."""
    return protein | {
        name: "".join(
            letter if site in site_numbers else residue for site, residue in enumerate(protein[name], 1)
        )
        for name in species
    }


def simulate_null_genome(gene_count, seed):
    """Return `gene_count` proteins that have nothing to do with any trait; some species are often missing."""
    rng, genes = np.random.default_rng(seed), {}
    missing_rates = rng.beta(0.5, 4, TREE.tip_count)
    for number in range(gene_count):
        rows = zip(simulate_protein(rng).items(), missing_rates, strict=True)
        genes[f"null{number}"] = {name: row for (name, row), rate in rows if rng.random() > rate}
    return genes


def simulate_cave_genome():
    """Return 40 null proteins, and five that are faster, slower, convergent or lost in caves."""
    rng = np.random.default_rng(3)
    return simulate_null_genome(40, 4) | {
        "faster1": simulate_protein(rng, np.where(IS_DERIVED, 5, 1)),
        "faster2": simulate_protein(rng, np.where(IS_DERIVED, 5, 1)),
        "slower": simulate_protein(rng, np.where(IS_DERIVED, 0, 2), 500),
        "convergent": replace_residues(simulate_protein(rng), CAVE_SPECIES, {20, 70, 120}, "W"),
        "lost": replace_residues(simulate_protein(rng, np.where(IS_DERIVED, 3, 1)), CAVE_SPECIES, {60}, "*"),
    }


def write_genes(directory, genes):
    """Write `genes`, which are sequences by species by gene name, as FASTA files in `directory`."""
    directory.mkdir(exist_ok=True)
    for gene, rows in genes.items():
        (directory / f"{gene}.fasta").write_text("".join(f">{name}\n{row}\n" for name, row in rows.items()))
