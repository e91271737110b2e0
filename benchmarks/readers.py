"""Time to read large input files, beside Biopython's.

Usage: python -m benchmarks.readers
"""

import gzip
import tempfile
import timeit
from collections.abc import Callable
from functools import partial
from pathlib import Path

import numpy as np
from Bio import AlignIO, Phylo

from benchmarks.common import write_result
from evobatch.codon.genetic_code import get_genetic_code
from evobatch.codon.reading_frame import build_codon_alignment
from evobatch.formats.molecular.sequence_files import read_sequences, read_tree
from evobatch.formats.trait_tables import read_traits

TAXA, CODONS, TIPS, TRAITS = 500, 4000, 16_384, 20


def time_call(function: Callable[[], object]) -> str:
    """Return the seconds of the faster of two calls of `function`, as text."""
    return f"{min(timeit.repeat(function, number=1, repeat=2)):.2f}"


def main(directory: Path) -> None:
    rng = np.random.default_rng(1)
    codons = rng.choice(get_genetic_code(1).codons, (TAXA, CODONS))
    (fasta := directory / "source").write_text(
        "".join(f">t{i}\n{''.join(row)}\n" for i, row in enumerate(codons))
    )
    rows = []
    for layout in ("fasta", "phylip-sequential", "phylip", "nexus"):
        AlignIO.convert(fasta, "fasta", path := directory / layout, layout, molecule_type="DNA")
        label = f"{'phylip-interleaved' if layout == 'phylip' else layout}, {TAXA} × {CODONS:,} codons"
        rows.append(
            [label, time_call(partial(read_sequences, path)), time_call(partial(AlignIO.read, path, layout))]
        )
    (zipped := directory / "gene.gz").write_bytes(gzip.compress(fasta.read_bytes(), 1))
    rows.append(["the same as gzipped FASTA", time_call(partial(read_sequences, zipped)), ""])
    coding = partial(build_codon_alignment, read_sequences(fasta), genetic_code=1)
    rows.append(["its codons and stops", time_call(coding), ""])

    names = [f"t{tip}" for tip in range(TIPS)]
    clades = [f"{name}:0.1" for name in names]
    while len(clades) > 1:
        clades = [f"({clades.pop()},{clades.pop()})99:0.1" for _ in clades[::2]]
    (tree := directory / "tree").write_text(clades[0] + ";")
    peer = time_call(partial(Phylo.read, tree, "newick"))
    rows.append([f"Newick, {TIPS:,} tips", time_call(partial(read_tree, tree)), peer])
    states = rng.choice(["yes", "no", "NA"], (TIPS, TRAITS))
    (table := directory / "table").write_text("\n".join(map(",".join, np.column_stack([names, states]))))
    rows.append([f"{TRAITS} traits of those tips", time_call(partial(read_traits, table, names)), ""])
    method = "Seconds, the better of two reads."
    write_result("readers", "Reading inputs", method, ["Input", "evobatch", "Biopython"], rows)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        main(Path(scratch))
