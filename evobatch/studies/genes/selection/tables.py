"""dN and dS by branch, ancestral sequences and substitutions, as tables and files."""

from collections.abc import Iterator
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

from evobatch.codon.genetic_code import GeneticCode, load_genetic_codes
from evobatch.formats.molecular.newick import derive_node_names, format_newick, parse_newick
from evobatch.phylo.tree import Tree
from evobatch.studies.common.gene_tables import build_tidy_frame
from evobatch.studies.genes.records import GeneRecord

if TYPE_CHECKING:
    import xarray as xr

_ANCESTOR_COLUMNS = ("codon", "probability", "amino_acid", "amino_acid_probability")
_SUBSTITUTION_COLUMNS = ("trait", "model", "branch", "site", "from", "to", "probability")


def list_node_names(tree: Tree) -> list[str]:
    """Return the name of each node of `tree`, by node index.

    Tips keep their names. Internal nodes are `nodeN`, numbered on from the tips in postorder.
    """
    return [*tree.tip_names, *(f"node{node + 1}" for node in range(tree.tip_count, tree.root_index + 1))]


def build_selection_tables(dataset: xr.Dataset, code: GeneticCode) -> dict[str, Iterator[pd.DataFrame]]:
    """Return lazy frames, by file name, of the branch rates, ancestors and substitutions in `dataset`.

    The names are branch_rates.csv, ancestors.csv and substitutions.csv, each only if `dataset` has its
    variables. `code` is the genetic code of the run.
    """
    tables = {"branch_rates.csv": iter_branch_rate_frames(dataset)} if "branch_omega" in dataset else {}
    if "ancestral_codon" in dataset:
        tables["ancestors.csv"] = _iter_ancestor_frames(dataset, code)
    if dataset.sizes.get("substitution"):
        tables["substitutions.csv"] = _iter_substitution_frames(dataset, code)
    return tables


def _iter_gene_slices(dataset: xr.Dataset, dimension: str) -> Iterator[tuple[str, Tree, xr.Dataset]]:
    """Yield the name, fitted tree and slice of `dataset` of each fitted gene with rows along `dimension`.

    `dataset` holds a gene study's stored results, with the rows of all genes concatenated. `dimension` is
    "site", "branch" or "substitution", and is the only one that is sliced.
    """
    gene_indices = dataset[f"{dimension}_gene"].values
    for gene_index, start, row_count in zip(
        *np.unique(gene_indices, return_index=True, return_counts=True), strict=True
    ):
        # A grid pads the rows with NaN, and an unfitted gene of a scan has an empty `fitted_tree`.
        if np.isfinite(gene_index) and (newick := max(dataset.fitted_tree[int(gene_index)].values.ravel())):
            tree = parse_newick(newick)
            yield (
                dataset.gene.values[int(gene_index)],
                tree,
                dataset.isel({dimension: slice(start, start + row_count)}),
            )


def iter_branch_rate_frames(dataset: xr.Dataset) -> Iterator[pd.DataFrame]:
    """Yield one frame of branch_rates.csv per gene of `dataset`: dN/dS, dN and dS by model and branch.

    `dataset` holds a gene study's stored results. The columns are `gene`, `model`, `branch` (the name of its
    tip or clade), `node`, `omega` (dN/dS), `dn` and `ds`, and `trait` if there are several.
    """
    for gene, tree, gene_slice in _iter_gene_slices(dataset, "branch"):
        gene_slice = gene_slice.assign_coords(branch=np.arange(tree.branch_count))
        frame = build_tidy_frame(gene_slice, ["branch_omega", "branch_dn", "branch_ds"], ["branch", "model"])
        frame = frame.dropna().rename(columns=lambda name: name.removeprefix("branch_"))
        frame.insert(0, "model", frame.pop("model"))
        frame.insert(0, "gene", gene)
        frame.insert(
            frame.columns.get_loc("branch") + 1, "node", np.take(list_node_names(tree), frame.branch)
        )
        yield frame.assign(branch=np.take(derive_node_names(format_newick(tree)), frame.branch))


def _iter_ancestor_frames(dataset: xr.Dataset, code: GeneticCode) -> Iterator[pd.DataFrame]:
    """Yield one frame of ancestors.csv per gene of `dataset`, by site, model and internal node.

    `dataset` holds a gene study's stored results. The columns are `gene`, `site`, `trait` (if several),
    `model`, `node`, `codon`, `probability`, `amino_acid` and `amino_acid_probability`. The genetic `code`
    converts the stored codon indices to letters.
    """
    for gene, tree, gene_slice in _iter_gene_slices(dataset, "site"):
        node_names = list_node_names(tree)[tree.tip_count :]
        gene_slice = gene_slice.isel(node=slice(len(node_names))).assign_coords(node=node_names)
        frame = build_tidy_frame(
            gene_slice, [f"ancestral_{name}" for name in _ANCESTOR_COLUMNS], ["site", "model", "node"]
        )
        frame = frame.dropna().rename(columns=lambda name: name.removeprefix("ancestral_"))
        frame.insert(0, "gene", gene)
        yield frame.round(5).assign(
            codon=np.take(code.codons, frame.codon.astype(int)),
            amino_acid=frame.amino_acid.astype(int).map(chr),
        )


def _iter_substitution_frames(dataset: xr.Dataset, code: GeneticCode) -> Iterator[pd.DataFrame]:
    """Yield one frame of substitutions.csv per gene of `dataset`, translated with the genetic `code`.

    There is a row for each model, branch and site at which the most probable codons of the two ends differ.
    `dataset` holds a gene study's stored results. The columns are `gene`, `trait` (if several), `model`,
    `branch`, `node`, `site`, `from`, `to`, `probability`, `from_amino_acid` and `to_amino_acid`.
    """
    amino_acids = dict(zip(code.codons, code.amino_acids, strict=True))
    for gene, tree, gene_slice in _iter_gene_slices(dataset, "substitution"):
        frame = pd.DataFrame(
            {name: gene_slice[f"substitution_{name}"].values for name in _SUBSTITUTION_COLUMNS}
        )
        frame = frame.astype(dict.fromkeys(("trait", "branch", "site"), int))
        trait_indices = frame.pop("trait")
        if "trait_status" in dataset:
            frame.insert(0, "trait", dataset.trait.values[trait_indices])
        frame.insert(0, "gene", gene)
        frame.insert(
            frame.columns.get_loc("branch") + 1, "node", np.take(list_node_names(tree), frame.branch)
        )
        yield frame.assign(
            branch=np.take(derive_node_names(format_newick(tree)), frame.branch),
            probability=frame.probability.round(5),
            from_amino_acid=frame["from"].map(amino_acids),
            to_amino_acid=frame["to"].map(amino_acids),
        )


def iter_ancestor_files(gene_name: str, record: GeneRecord) -> Iterator[tuple[str, str]]:
    """Yield the relative path and text of the ancestor files in `record`, named after `gene_name`.

    Each trait and model has a FASTA file of the internal nodes' sequences, and a Newick tree that names them.
    """
    for trait_index, analysis in record.get_analyses_by_trait().items():
        codons = np.array(load_genetic_codes()[analysis.genetic_code].codons)
        for model, ancestors in analysis.ancestors.items():
            tree = parse_newick(analysis.fits[model].fitted_tree)
            node_names, sequences = (
                list_node_names(tree)[tree.tip_count :],
                codons[ancestors.codons[tree.tip_count :]],
            )
            stem = (
                f"ancestors/{gene_name}{f'.trait{trait_index + 1}' * (len(record.trait_records) > 1)}.{model}"
            )
            yield (
                f"{stem}.fasta",
                "".join(
                    f">{name}\n{''.join(sequence)}\n"
                    for name, sequence in zip(node_names, sequences, strict=True)
                ),
            )
            yield f"{stem}.nwk", format_newick(tree, internal_node_names=node_names) + "\n"
