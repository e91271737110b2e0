"""The public genes that the codon tests and benchmarks use, each as an alignment, a tree and a trait."""

import csv
from dataclasses import replace

import numpy as np

from evobatch.codon.gene_data import GeneInputConfig, prepare_gene
from evobatch.codon.reading_frame import build_codon_alignment
from evobatch.formats.molecular.sequence_files import read_sequences, read_tree
from evobatch.phylo.clades import mark_descendants
from evobatch.phylo.labels import label_branches
from evobatch.phylo.rooting import root_at_midpoint

GENES = {
    "phytochrome": ("phytochrome/alignment.fasta", "tree.nwk", 1),
    "mtdna": ("mtdna/alignment.fasta", "tree.nwk", 2),
    "pepc": ("pepc/PEPC.alignment.fa", "PEPC.tree.nwk", 1),
    "amaranth": ("amaranth/C4Amaranthaceae.ali", "amaranth.tree", 1),
    "bat_opsin": ("bat_opsin/Fig4E.nex", "Fig4E.nex", 1),
    "TSPAN6": ("mammals/allENSG00000000003_TSPAN6_NT.fasta.ali", "tree.nwk", 1),
    "SCYL3": ("mammals/allENSG00000000457_SCYL3_NT.fasta.ali", "tree.nwk", 1),
}


def load_gene(data, name, table="phenotypes.csv"):
    """Return the alignment, tree and trait (or None) of the gene `name` under the directory `data`."""
    sequences, newick, code = GENES[name]
    directory = (data / sequences).parent
    alignment, _ = build_codon_alignment(read_sequences(data / sequences), genetic_code=code)
    tree = read_tree(directory / newick)[0].prune(alignment.names)
    # The bat tree labels every branch, as T (test) or R (reference).
    tree = replace(tree, branch_labels=tuple(mark if mark == "T" else "" for mark in tree.branch_labels))
    trait = None
    if (directory / table).exists():
        tree = tree if tree.is_rooted else root_at_midpoint(tree)
        states = dict(csv.reader((directory / table).read_text().splitlines()))
        trait = np.unique([states[tip] for tip in tree.tip_names], return_inverse=True)[1]
    return alignment.select_taxa(tree.tip_names), tree, trait


def load_yeast(path):
    """Return the alignment at `path` and its pruned tree. Its sequences are named SPECIES_gene."""
    alignment, _ = build_codon_alignment(read_sequences(path), genetic_code=1)
    alignment = replace(alignment, names=tuple(name.split("_")[0] for name in alignment.names))
    tree = read_tree(path.with_name("spp_unrooted_tree.nwk"))[0].prune(alignment.names)
    return alignment.select_taxa(tree.tip_names), tree


def load_isopod(data, number, taxa=None):
    """Return the name, alignment and labelled tree of isopod gene `number`, cut to `taxa` taxa if given."""
    directory = data / "genes_isopods"
    path = sorted((directory / "genes").iterdir())[number]
    alignment, _ = build_codon_alignment(read_sequences(path), genetic_code=1)
    tree = read_tree(directory / "tree.nwk")[0].prune(alignment.names)
    if taxa:
        tree = tree.prune(np.random.default_rng(number).permutation(tree.tip_names)[:taxa].tolist())
    return path.name.partition(".")[0], alignment.select_taxa(tree.tip_names), label_clade(tree)


def load_with_tree(alignment_path, tree_path):
    """Return the alignment at `alignment_path` and the tree at `tree_path`, pruned and without labels."""
    gene = prepare_gene(
        alignment_path.read_bytes(), GeneInputConfig(tree=read_tree(tree_path)[0], genetic_code=1)
    )
    return gene.alignment, gene.tree


def load_mammal(data, number, taxa):
    """Return the alignment and labelled tree of mammalian gene `number`, cut to `taxa` random taxa."""
    directory = data / "genes_mammals"
    alignment, tree = load_with_tree(sorted((directory / "genes").iterdir())[number], directory / "tree.nwk")
    tree = tree.prune(np.random.default_rng(number).permutation(tree.tip_names)[:taxa].tolist())
    return alignment.select_taxa(tree.tip_names), label_clade(tree)


def label_clade(tree):
    """Return `tree` with #1 on all branches of the clade whose size is nearest a third of the taxa."""
    sizes = tree.sum_over_descendant_tips(np.ones(tree.tip_count))[:-1]
    # Not at the root, where an unrooted tree would have one branch for two.
    size_errors = np.where(
        tree.parent_indices[:-1] == tree.root_index, np.inf, abs(sizes - tree.tip_count / 3)
    )
    return label_branches(tree, mark_descendants(tree, np.arange(tree.branch_count) == size_errors.argmin()))
