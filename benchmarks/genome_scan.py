"""The cost of a scan: beside IQ-TREE's fit of branch lengths, and on a simulated genome of many species.

EVOBATCH_DATA=DIRECTORY python -m benchmarks.genome_scan [iqtree | large]
"""

import subprocess
import sys
import tempfile
import time
from contextlib import suppress
from pathlib import Path

import numpy as np
import pandas as pd
import psutil

from benchmarks.common import ROOT, get_data_directory, run_command, run_evobatch, write_result
from benchmarks.scan_data import read_proteome
from evobatch.formats.molecular.newick import format_newick
from evobatch.formats.molecular.sequence_files import read_tree
from evobatch.phylo.clades import mark_descendants
from evobatch.phylo.trait.history import draw_random_origins
from tests.studies.scan.genomes import draw_tree, simulate_protein, write_genes

PEER_GENE_COUNT = 30
LARGE_GENE_COUNT, LARGE_TIP_COUNT, LARGE_SITE_COUNT = 20_000, 400, 500
ONE_CORE = ("executor=serial", "workers=1")


def time_iqtree(genes, tree, directory):
    """Return IQ-TREE's mean CPU seconds to fit the lengths of `tree` to a sample of the proteins `genes`."""
    by_size = sorted(genes.values(), key=lambda rows: sum(map(len, rows.values())))
    seconds = []
    for number, rank in enumerate((np.arange(PEER_GENE_COUNT) + 0.5) * len(by_size) / PEER_GENE_COUNT):
        rows = {name: row.replace("*", "X") for name, row in by_size[int(rank)].items() if row.strip("X-*")}
        write_genes(directory, {number: rows})
        (directory / f"{number}.nwk").write_text(format_newick(tree.prune(rows)))
        files = ["-s", directory / f"{number}.fasta", "-te", directory / f"{number}.nwk"]
        seconds.append(run_command(["iqtree2", *files, "-m", "LG+G4", "-nt", "1", "-quiet"]).cpu)
    return np.mean(seconds)


def benchmark_against_iqtree():
    """Write the result on whole scans of the public genomes."""
    data = get_data_directory()
    proteome, mammals, genes = data / "mammal_proteome", data / "genes_mammals", read_proteome(data)
    with tempfile.TemporaryDirectory() as name:
        directory = Path(name)
        write_genes(directory / "genes", genes)
        peer_seconds = time_iqtree(genes, read_tree(proteome / "tree.nwk")[0], directory / "peer")
        traits = ["experiment=scan", f"phenotypes={proteome / 'traits.csv'}"]
        scan = [
            *traits,
            "traits=subterranean",
            f"alignment={directory / 'genes'}",
            f"tree={proteome / 'tree.nwk'}",
        ]
        run_evobatch("experiment=scan", "example=true")  # compiles the kernels
        first = run_command([sys.executable, "launch.py", *scan, *ONE_CORE, f"output={directory / 'scan'}"])
        further = run_evobatch(*traits, "traits=marine", f"substitution_map={directory / 'scan'}", *ONE_CORE)
        two_cores = run_evobatch(*scan)
    codon_files = [
        f"alignment={mammals / 'genes'}",
        f"tree={mammals / 'tree.nwk'}",
        f"phenotypes={mammals / 'traits.csv'}",
    ]
    codons = run_evobatch("experiment=scan", "traits=marine", *codon_files, *ONE_CORE)
    costs = {
        "One trait, from the alignments": first.cpu,
        "A further trait, from the stored map": further.cpu,
        "One trait, wall time on two cores": two_cores.wall,
    }
    rows = [
        [
            "IQ-TREE, branch lengths alone",
            f"{peer_seconds * len(genes):,.0f}",
            f"{1000 * peer_seconds:,.0f}",
            "",
        ]
    ]
    rows += [
        [
            name,
            f"{seconds:.1f}",
            f"{1000 * seconds / len(genes):.1f}",
            f"{peer_seconds * len(genes) / seconds:.0f}",
        ]
        for name, seconds in costs.items()
    ]
    rows.append(["One trait on 226 codon genes", f"{codons.cpu:.1f}", f"{1000 * codons.cpu / 226:.0f}", ""])
    method = (
        "Whole commands with start-up and the report, in CPU seconds on one core, for "
        f"{len(genes):,} proteins of 60 "
        f"mammals. IQ-TREE (`-te TREE -m LG+G4`) is timed on {PEER_GENE_COUNT} of them, evenly spaced by "
        "size. Such a fit "
        "is only the first step of an RERconverge analysis. The codon genes have about 80 "
        "taxa and 240 codons."
    )
    write_result(
        "scan-genome",
        "A genome scan beside IQ-TREE",
        method,
        ["Run", "Seconds", "ms for a gene", "Times as fast"],
        rows,
    )


def write_large_genome(directory, gene_count, rng):
    """Write a tree, a trait and `gene_count` proteins, windows of a few long ones, in `directory`."""
    tree = draw_tree(LARGE_TIP_COUNT, rng)
    (directory / "tree.nwk").write_text(format_newick(tree))
    is_derived = mark_descendants(tree, draw_random_origins(tree, 10, rng))[: tree.tip_count]
    pd.Series(1 * is_derived, pd.Index(tree.tip_names, name="taxon"), name="trait").to_csv(
        directory / "traits.csv"
    )
    for first_gene in range(0, gene_count, 200):
        # Eight changes a site, and one species in ten missing, as in a large alignment of mammals.
        protein = simulate_protein(rng, 8 / tree.branch_lengths.sum(), 10 * LARGE_SITE_COUNT, tree)
        for number, start in enumerate(rng.choice(9 * LARGE_SITE_COUNT, 200, replace=False), first_gene):
            rows = zip(protein.items(), rng.random(tree.tip_count) > 0.1, strict=True)
            write_genes(
                directory / "genes",
                {
                    f"gene{number}": {
                        name: row[start : start + LARGE_SITE_COUNT]
                        for (name, row), is_present in rows
                        if is_present
                    }
                },
            )


def measure_process_tree(command):
    """Run `command`, and return its wall seconds and the peak megabytes of all its processes together."""
    start, peak_bytes, process = (
        time.perf_counter(),
        0,
        psutil.Popen(command, cwd=ROOT, stdout=subprocess.DEVNULL),
    )
    while process.poll() is None:
        with suppress(psutil.Error):
            peak_bytes = max(
                peak_bytes,
                sum(member.memory_full_info().pss for member in (process, *process.children(recursive=True))),
            )
        time.sleep(1)
    if process.returncode:
        sys.exit(f"{command} exited with {process.returncode}.")
    return time.perf_counter() - start, peak_bytes / 2**20


def benchmark_large_genome(gene_count=LARGE_GENE_COUNT):
    """Write the result on a scan of `gene_count` simulated proteins of many species."""
    with tempfile.TemporaryDirectory() as name:
        directory = Path(name)
        write_large_genome(directory, gene_count, np.random.default_rng(1))
        files = {"alignment": "genes", "tree": "tree.nwk", "phenotypes": "traits.csv", "output": "scan"}
        arguments = [f"{key}={directory / filename}" for key, filename in files.items()]
        seconds, megabytes = measure_process_tree(
            [sys.executable, "launch.py", "experiment=scan", *arguments]
        )
        disk_bytes = sum(path.stat().st_size for path in (directory / "scan").rglob("*"))
    method = (
        "The whole default command on two cores, with collecting and the report, for simulated proteins "
        f"of {LARGE_SITE_COUNT} "
        "sites. Memory is the sum over all processes, Ray's included, sampled each second."
    )
    rows = [
        [
            f"{gene_count:,}",
            LARGE_TIP_COUNT,
            f"{seconds / 60:.1f}",
            f"{megabytes:,.0f}",
            f"{disk_bytes / 2**20:,.0f}",
        ]
    ]
    write_result(
        "scan-large",
        "A large genome scan",
        method,
        ["Genes", "Species", "Minutes", "Peak MB", "Output MB"],
        rows,
    )


if __name__ == "__main__":
    for part in sys.argv[1:] or ("iqtree", "large"):
        {"iqtree": benchmark_against_iqtree, "large": benchmark_large_genome}[part]()
