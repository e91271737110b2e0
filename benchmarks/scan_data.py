"""The public genomes that a scan is checked on."""

import tarfile
from itertools import islice
from pathlib import Path

from evobatch.association.genome.branch_model import BranchCounts, fit_branch_model
from evobatch.formats.molecular.sequence_files import decode_sequences

GENE_SET_FILE = "gene_sets/c5.go.bp.v2023.2.Hs.symbols.gmt.gz"


def read_proteome(data, step=1):
    """Return every `step`-th mammal protein under the directory `data`, as sequences by species, by gene."""
    genes = {}
    for path in sorted((data / "mammal_proteome").glob("genes_*.tar.xz")):
        with tarfile.open(path) as archive:
            files = (member for member in archive if member.isfile())
            for member in islice(files, 0, None, step):
                alignment = decode_sequences(archive.extractfile(member).read(), allow_protein=True)
                genes[Path(member.name).stem] = dict(zip(alignment.names, alignment.rows, strict=True))
    return dict(sorted(genes.items()))


def measure_species(genome_map):
    """Return the tree of `genome_map` with the lengths of all genes, and each species' missing fraction."""
    tree = genome_map.tree
    counts = BranchCounts.from_genes(genome_map.load_gene(entry.key).counts for entry in genome_map.entries)
    return fit_branch_model(counts, tree).tree, 1 - counts.coverages[:, : tree.tip_count].mean(axis=0)
