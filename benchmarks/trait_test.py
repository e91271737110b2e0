"""The cost of the trait test: beside M0, beside HyPhy's Contrast-FEL, and by size.

EVOBATCH_DATA=DIRECTORY python -m benchmarks.trait_test [scan | hyphy | scaling]
"""

import os
import sys
import tempfile
import time
import tracemalloc
from dataclasses import replace
from pathlib import Path

import numpy as np

from benchmarks.codon_peers import PeerRun
from benchmarks.common import get_data_directory, run_evobatch, write_result
from benchmarks.trait_data import build_trait_tester, load_single_gene
from evobatch.codon.traits.substitution_mapping import warm_up
from evobatch.formats.molecular.newick import format_newick
from evobatch.numerics.blas_threads import limit_blas_threads
from evobatch.phylo.alignment import format_fasta
from evobatch.phylo.labels import label_branches

HYPHY = os.environ.get("HYPHY", "/usr/lib/hyphy/bin/hyphy-avx")
HYPHY_SECONDS = 240


def time_trait_test(gene, **options):
    """Return the CPU seconds of M0 and the trait test of `gene` with `options`."""
    start = time.process_time()
    build_trait_tester(gene, **options).run_test(gene.encode_trait(0), np.random.default_rng(1))
    return time.process_time() - start


def benchmark_scan():
    """Write the result on the cost of a scan beside that of M0."""
    directory = get_data_directory() / "genes_mammals"
    files = [f"alignment={directory / 'genes'}", f"tree={directory / 'tree.nwk'}", "executor=serial"]
    commands = {
        "M0 alone": ["experiment=pgbsm", "models=m0"],
        "Test of one trait": [
            "experiment=pgbsm",
            "fit_genes=significant",
            f"phenotypes={directory / 'traits.csv'}",
            "traits=marine",
        ],
    }
    seconds = {name: run_evobatch(*arguments, *files).cpu for name, arguments in commands.items()}
    rows = [
        [name, f"{cpu_seconds:.0f}", f"{cpu_seconds / 226:.2f}", f"{cpu_seconds / seconds['M0 alone']:.1f}"]
        for name, cpu_seconds in seconds.items()
    ]
    method = (
        "Whole commands on 226 mammal genes of about 80 taxa and 240 codons, on one core, with the report. "
        "M0 alone also tries empty branches and gives standard errors, which the test does without."
    )
    write_result(
        "scan-traits",
        "The trait test, gene by gene",
        method,
        ["Run", "CPU s", "For a gene", "Times M0"],
        rows,
    )


def benchmark_against_hyphy():
    """Write the result on the trait test beside Contrast-FEL."""
    gene, pck = load_single_gene(get_data_directory(), "pck"), get_data_directory() / "pck"
    names = tuple(f"t{number}" for number in range(gene.tree.tip_count))
    tree = replace(gene.tree, tip_names=names)
    is_derived = gene.encode_trait(0) == np.bincount(gene.encode_trait(0)).argmin()
    tree = label_branches(tree, (tree.sum_over_descendant_tips(~is_derived) == 0)[:-1])
    with tempfile.TemporaryDirectory() as directory:
        Path(directory, "gene.fasta").write_text(
            format_fasta(replace(gene.alignment, names=names)).replace("N", "-")
        )
        Path(directory, "gene.nwk").write_text(
            format_newick(tree).replace(" #1", "#1").replace("#1", "{Trait}")
        )
        command = [HYPHY, "CPU=1", "contrast-fel", "--alignment", "gene.fasta", "--tree", "gene.nwk"]
        peer = PeerRun("HyPhy", Path(directory), [*command, "--branch-set", "Trait"], "", "").wait(
            HYPHY_SECONDS
        )
        if peer.finished and peer.process.returncode:
            sys.exit("HyPhy failed.")
    files = [
        f"alignment={pck / 'alignment.fasta.gz'}",
        f"tree={pck / 'tree.nwk'}",
        f"phenotypes={pck / 'traits.csv'}",
    ]
    evobatch_seconds = {
        "M0 and the trait test, with the kernels loaded": np.median(
            [time_trait_test(gene) for _ in range(3)]
        ),
        "The whole default command, with the PG-BSM and the report": run_evobatch(
            "experiment=pgbsm", "outgroup=midpoint", *files
        ).cpu,
    }
    bound = "" if peer.finished else "> "
    rows = [["Contrast-FEL", f"{bound}{peer.seconds:.0f}", ""]]
    rows += [
        [name, f"{cpu_seconds:.2f}", f"{bound}{peer.seconds / cpu_seconds:.0f}"]
        for name, cpu_seconds in evobatch_seconds.items()
    ]
    method = "Site tests of C4 photosynthesis in PCK, 48 taxa and 502 codons. HyPhy is Debian's, on one core."
    write_result(
        "scan-hyphy", "The trait test beside HyPhy", method, ["Program", "CPU s", "Times as fast"], rows
    )


def benchmark_scaling():
    """Write the result on the test's cost by taxa, sites and simulated traits."""
    pepc, rows = load_single_gene(get_data_directory(), "pepc"), []

    def subsample_gene(taxa, sites):
        tree = pepc.tree.prune(pepc.tree.tip_names[::taxa])
        alignment = pepc.alignment.select_taxa(tree.tip_names)
        alignment = replace(
            alignment,
            base_sets=np.ascontiguousarray(alignment.base_sets[:, ::sites]),
            site_numbers=alignment.site_numbers[::sites],
        )
        return replace(pepc, alignment=alignment, tree=tree, tip_states=pepc.tip_states[::taxa])

    for taxa, sites, traits in ((1, 1, 10**6), (1, 1, 10**5), (1, 4, 10**5), (4, 1, 10**5)):
        gene, options = (
            subsample_gene(taxa, sites),
            {"max_simulations": traits, "stop_after": traits, "significance": 1e-9},
        )
        tester, start = build_trait_tester(gene, **options), time.process_time()
        tester.run_test(gene.encode_trait(0), np.random.default_rng(1))
        seconds = time.process_time() - start
        rows.append([gene.tree.tip_count, gene.alignment.site_count, f"{traits:,}", f"{seconds:.1f}"])
    peaks = []
    for traits in (10**4, 10**5):
        tester = build_trait_tester(pepc, max_simulations=traits, significance=1e-9)
        tracemalloc.start()
        tester.run_test(pepc.encode_trait(0), np.random.default_rng(1))
        peaks.append(tracemalloc.get_traced_memory()[1] / 2**20)
        tracemalloc.stop()
    method = (
        "PEPC, whole or thinned, after its M0 fit. The test allocates at most "
        f"{peaks[0]:.1f} MB for 10,000 simulated traits and {peaks[1]:.1f} MB for 100,000."
    )
    write_result("scan-sizes", "Simulated traits", method, ["Taxa", "Codons", "Traits", "CPU s"], rows)


if __name__ == "__main__":
    with limit_blas_threads():
        warm_up()
        for name in sys.argv[1:] or ("scan", "hyphy", "scaling"):
            {"scan": benchmark_scan, "hyphy": benchmark_against_hyphy, "scaling": benchmark_scaling}[name]()
