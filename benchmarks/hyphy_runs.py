"""Run HyPhy's BUSTED, RELAX, FEL and MEME on small public genes, and read its results."""

import json
import os
import subprocess
from dataclasses import replace
from pathlib import Path

import numpy as np

from benchmarks.codon_data import label_clade, load_isopod, load_with_tree, load_yeast
from benchmarks.codon_peers import remove_root
from evobatch.formats.molecular.newick import format_newick

HYPHY_COMMAND = ("/usr/lib/hyphy/bin/hyphy-avx", "CPU=1", "LIBPATH=/usr/share/hyphy")
METHOD_OPTIONS = {
    "fel": (),
    "meme": (),
    "busted": (),
    "relax": ("--test", "Test", "--reference", "Reference", "--models", "Minimal"),
}
TUNING_GENE_NAMES = ("CD2", "adh", "hiv", "lysozyme", "yeast", "isopod", "mammal", "pap")
# No search or tolerance may be adjusted to these genes.
HELD_OUT_GENE_NAMES = ("lim2", "lysozyme313", "prestin", "rnase1", "rnase_t2")
GENE_NAMES = (*TUNING_GENE_NAMES, *HELD_OUT_GENE_NAMES)
SAMPLED_TAXON_COUNT = 10


def load_comparison_gene(data, name):
    """Return the alignment and unrooted tree of the gene `name`, with #1 on a clade, for RELAX."""
    if name == "yeast":
        alignment, tree = load_yeast(data / "yeast" / "YBR167C.fna")
        tree = tree.prune(tree.tip_names[::3])
    elif name == "isopod":
        _, alignment, tree = load_isopod(data, 7, taxa=10)
    elif name in ("pap", *HELD_OUT_GENE_NAMES):
        alignment, tree = load_with_tree(data / name / "alignment.fasta.gz", data / name / "tree.nwk")
        taxa = np.random.default_rng(0).permutation(tree.tip_names)[:SAMPLED_TAXON_COUNT]
        tree = tree.prune(taxa.tolist())
    else:
        sequence_path, tree_path = {
            "CD2": ("hyphy_tests/CD2.nex",) * 2,
            "adh": ("hyphy_tests/adh.nex",) * 2,
            "hiv": (f"paml_examples/HIVNSsites/HIVenvSweden.{suffix}" for suffix in ("txt", "trees")),
            "lysozyme": ("lysozyme/lysozymeSmall.nuc", "lysozyme/lysozymeSmall.trees"),
            "mammal": ("genes_mammals/genes/ENSG00000101608.fasta.gz", "genes_mammals/tree.nwk"),
        }[name]
        alignment, tree = load_with_tree(data / sequence_path, data / tree_path)
        if name == "mammal":
            tree = tree.prune(tree.tip_names[::8])
    tree = label_clade(remove_root(replace(tree, branch_labels=("",) * tree.branch_count)))
    return alignment.select_taxa(tree.tip_names), tree


def run_hyphy(directory: Path, method, alignment, tree):
    """Run HyPhy's `method` in `directory`, unless it has run there. Return its JSON and CPU seconds."""
    result_path, seconds_path = directory / "result.json", directory / "seconds.txt"
    if not seconds_path.exists():
        directory.mkdir(parents=True, exist_ok=True)
        names = tuple(f"t{number}" for number in range(tree.tip_count))
        # HyPhy leaves gaps out of its base frequencies, but counts N as a quarter of each base.
        rows = zip(names, (row.replace("N", "-") for row in alignment.decode_sequences()), strict=True)
        (directory / "gene.fasta").write_text("".join(f">{name}\n{row}\n" for name, row in rows))
        labelled_tree = replace(
            tree,
            tip_names=names,
            branch_lengths=np.full(tree.branch_count, np.nan),
            branch_labels=tuple("1" if label else "2" for label in tree.branch_labels),
        )
        newick = format_newick(labelled_tree, include_labels=method == "relax").replace(" ", "")
        (directory / "gene.nwk").write_text(newick.replace("#1", "{Test}").replace("#2", "{Reference}"))
        files = ("--alignment", "gene.fasta", "--tree", "gene.nwk", "--output", str(result_path.resolve()))
        with (directory / "log.txt").open("w") as log:
            process = subprocess.Popen(
                [*HYPHY_COMMAND, method, *files, *METHOD_OPTIONS[method]],
                cwd=directory,
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
            )
            _, status, usage = os.wait4(process.pid, 0)
        if status:
            raise RuntimeError(f"HyPhy's {method} failed; see {directory / 'log.txt'}.")
        seconds_path.write_text(str(usage.ru_utime + usage.ru_stime))
    return json.loads(result_path.read_text()), float(seconds_path.read_text())
