"""Pairwise dN and dS against codeml's `runmode = -2`. Needs EVOBATCH_DATA and codeml.

python -m benchmarks.pairwise
"""

import tempfile
from dataclasses import replace
from pathlib import Path

import numpy as np

from benchmarks.codeml_examples import load_example
from benchmarks.codon_data import load_gene, load_mammal
from benchmarks.codon_peers import start_codeml
from benchmarks.common import get_data_directory, measure_cpu_seconds, write_result
from evobatch.codon.pairwise.estimation import estimate_pairs, warm_up
from evobatch.codon.pairwise.options import PairwiseOptions
from evobatch.formats.molecular.newick import parse_newick

GENES = ("hiv", "lysin", "mammal", "phytochrome")
MAMMAL_GENE_NUMBER, MAMMAL_TAXON_COUNT = 10, 20
# The columns of codeml's table in `rst`, without standard errors. The last is the log-likelihood.
CODEML_COLUMNS = ("nonsynonymous_sites", "synonymous_sites", "dn", "ds", "omega", "distance")
TOLERANCE = 0.001


def run_pairwise_codeml(directory, alignment, **settings):
    """Run codeml's pairwise comparison in the new `directory`, with further control `settings`.

    Returns the rows (pair, 2) of `alignment` that it compared, its estimates (pair,) by the names of
    `estimate_pairs`, and its CPU seconds.
    """
    star_tree = parse_newick(f"({','.join(f't{row}' for row in range(len(alignment.names)))});")
    settings = {"runmode": -2, "CodonFreq": 2, **settings}
    run = start_codeml(directory, alignment, star_tree, "m0", 0, **settings).wait(np.inf)
    lines = (directory / "rst").read_text().partition("Paras.")[2].splitlines()
    table = np.array([line.split() for line in lines if line.strip()], dtype=float)
    estimates = dict(zip(CODEML_COLUMNS, table[:, 2:].T, strict=False)) | {"log_likelihood": table[:, -1]}
    return table[:, :2].astype(int) - 1, estimates, run.seconds


def load_complete_columns(gene):
    """Return the alignment of the example `gene` without the columns that codeml drops."""
    if gene == "mammal":
        alignment = load_mammal(get_data_directory(), MAMMAL_GENE_NUMBER, MAMMAL_TAXON_COUNT)[0]
    else:
        alignment = (load_gene(get_data_directory(), gene) if gene == "phytochrome" else load_example(gene))[
            0
        ]
    is_complete = (np.bitwise_count(alignment.base_sets) == 1).all(axis=(0, 2))
    return replace(
        alignment,
        base_sets=alignment.base_sets[:, is_complete],
        site_numbers=alignment.site_numbers[is_complete],
    )


def compare_gene(gene):
    """Return the table row for the example `gene`."""
    alignment = load_complete_columns(gene)
    with tempfile.TemporaryDirectory() as directory:
        pairs, expected, codeml_seconds = run_pairwise_codeml(Path(directory, "run"), alignment)
    actual, seconds = measure_cpu_seconds(lambda: estimate_pairs(alignment, pairs, PairwiseOptions()))
    gaps = np.array([np.nan_to_num(abs(actual[name] - expected[name])) for name in ("dn", "ds", "omega")])
    gains = actual["log_likelihood"] - expected["log_likelihood"]
    is_different = (gaps > TOLERANCE).any(axis=0)
    return [
        gene,
        f"{len(alignment.names)} × {alignment.site_count}",
        f"{np.median(actual['ds']):.2f}",
        f"{len(pairs) - is_different.sum()} of {len(pairs)}",
        *(f"{gap:.4f}" for gap in gaps.max(axis=1)),
        f"{gains.min():+.3f} to {gains.max():+.3f}",
        f"{seconds:.3f}",
        f"{codeml_seconds:.1f}",
        f"{codeml_seconds / seconds:.0f}",
    ]


def main():
    warm_up()
    write_result(
        "codon-speed-pairwise",
        "Pairwise dN and dS",
        "CPU seconds on one core for all pairs, under F3x4 and without standard errors. evobatch has its "
        "kernel loaded and takes the median of three runs. codeml is Debian's 4.9j with `runmode = -2`. "
        f"A pair agrees if dN, dS and dN/dS are all within {TOLERANCE} of codeml's, and the gaps are "
        "the largest over all pairs. The gains are our log-likelihoods less codeml's, which it prints to "
        "three decimals. The mammalian gene was not used for tuning. Most pairs of phytochrome are "
        "saturated: their likelihood is flat in dS, and takes more steps and a longer series.",
        [
            *("Gene", "Taxa × codons", "Median dS", "Pairs that agree", "Gap in dN", "Gap in dS"),
            *("Gap in dN/dS", "Gains", "Seconds", "codeml's seconds", "Ratio"),
        ],
        list(map(compare_gene, GENES)),
    )


if __name__ == "__main__":
    main()
