"""A scan of simulated genes as a user runs it, and the driver's cost on a genome.

Usage: python -m benchmarks.scan [driver] [workers]; by default the first
"""

import gc
import resource
import sys
import tempfile
import time
from dataclasses import replace
from pathlib import Path
from unittest.mock import patch

import numpy as np
import xarray as xr

from benchmarks.common import run_command, write_result
from evobatch.cli import GC_THRESHOLD
from evobatch.codon.genetic_code import get_genetic_code
from evobatch.codon.models.catalogue import get_model
from evobatch.codon.models.declaration import ModelOptions
from evobatch.codon.mutation import MuseGaut
from evobatch.codon.simulation.alignments import simulate_model
from evobatch.config.grid import load_experiment
from evobatch.formats.molecular.newick import format_newick, parse_newick
from evobatch.launcher import launch_experiment
from evobatch.phylo.alignment import format_fasta
from evobatch.phylo.tree import Tree
from evobatch.studies.common.gene_files import EXAMPLE_DIRECTORY
from evobatch.studies.genes import tasks, worker
from evobatch.studies.genes.trait_scan.study import TraitScanStudy

GENES, ASSOCIATED, GENOME = 200, 20, 10_000
VALUES = {"kappa": 3.0, "omega1": 0.05, "omega2": 1.5, "p1": 0.85, "delta": 0.15, "pi0": 0.45}
FAULTS = (
    lambda text: "",
    lambda text: text[: len(text) // 2 + 50],  # cut inside a sequence
    lambda text: text.replace(">sp", ">species_"),
    lambda text: text.replace("\n", "\nA").replace("A>", ">")[:-1],
    lambda text: ">sp01\nMKVLEEFPQ\n>sp02\nMKILEEFPQ\n",
)


def simulate_fasta(tree: Tree, sites: int, share: float, rng: np.random.Generator) -> str:
    """Return FASTA in which `share` of the `sites` are cladewise and as many are branchwise."""
    simulation = simulate_model(
        get_model("pgbsm").build_mixture(ModelOptions()),
        VALUES | {"pi_cw": share, "pi_bw": share},
        mutation=MuseGaut(get_genetic_code(1), np.full((3, 4), 0.25)),
        tree=tree,
        site_count=sites,
        generator=rng,
        marked=np.array(tree.branch_labels) != "",
    )
    return format_fasta(simulation.alignment)


def write_scan(directory: Path) -> None:
    """Write genes of about 350 codons into `directory`. Half lack a taxon, and the last five are broken."""
    rng = np.random.default_rng(1)
    tree = parse_newick((EXAMPLE_DIRECTORY / "species.nwk").read_text())
    caves = tree.sum_over_descendant_tips(
        [name[2:] in ("01", "02", "07", "08", "09", "13", "18") for name in tree.tip_names]
    )
    all_cave = caves == tree.sum_over_descendant_tips(np.ones(tree.tip_count))
    tree = replace(
        tree, branch_labels=tuple(np.where(all_cave & ~all_cave[tree.parent_indices], "1", "")[:-1])
    )
    directory.mkdir()
    for number in range(GENES):
        gene_tree = tree.prune(rng.permutation(tree.tip_names)[number % 2 :])
        text = simulate_fasta(
            gene_tree, int(rng.lognormal(np.log(350), 0.5)), 0.05 * (number < ASSOCIATED), rng
        )
        corrupt = FAULTS[number - GENES] if GENES - number <= len(FAULTS) else str
        (directory / f"gene{number:03}.fasta").write_text(corrupt(text))


def benchmark_workers(directory: Path) -> None:
    """Write the result on a scan with one worker and with two, with temporary files in `directory`."""
    write_scan(directory / "genes")
    command = [sys.executable, "-m", "evobatch", "experiment=pgbsm", "fit_genes=significant", "example=true"]
    run_command([*command, "report=false", f"output={directory / 'warm'}"])
    seconds, datasets = [], []
    for count in (1, 2):
        output = directory / f"workers{count}"
        arguments = [f"alignment={directory / 'genes'}", f"workers={count}", f"output={output}"]
        seconds.append(run_command([*command, *arguments]).wall)
        datasets.append(xr.load_dataset(output / "results.nc").drop_vars("fit_seconds"))
    xr.testing.assert_equal(*datasets)
    analysed = int((datasets[0].status == "ok").sum())
    hits = (datasets[0].significant == 1).values.ravel()
    method = (
        "The whole command, with its start-up and warm kernels, on "
        f"{GENES} simulated genes of 17 or 18 taxa and about 350 codons. Both runs gave the same {analysed} "
        f"results and {GENES - analysed} reasons. At q ≤ 0.05 they found {hits[:ASSOCIATED].sum()} of the "
        f"{ASSOCIATED} associated genes and {hits[ASSOCIATED:].sum()} of the rest."
    )
    rows = [
        [count, f"{wall:.1f}", f"{seconds[0] / wall:.2f}", f"{3600 * analysed / wall / count:,.0f}"]
        for count, wall in enumerate(seconds, 1)
    ]
    write_result(
        "scan",
        "A scan on one worker and on two",
        method,
        ["Workers", "Seconds", "Speed-up", "Genes per core-hour"],
        rows,
    )


def _return_stored_record(*_: object) -> object:
    """Stand in for a gene's task, by returning the record stored on this function."""
    return _return_stored_record.record


def get_peak_megabytes() -> float:
    """Return the peak resident memory of this process."""
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024


def benchmark_driver(directory: Path) -> None:
    """Write the result on the driver's cost. Every task returns one real gene's stored result."""
    clades = [f"t{tip}:0.1" for tip in range(64)]
    while len(clades) > 1:
        clades = [f"({left},{right}):0.1" for left, right in zip(clades[::2], clades[1::2], strict=True)]
    tree = parse_newick(clades[0].replace("t7:0.1):0.1):0.1)", "t7:0.1):0.1):0.1)#1"))
    (directory / "tree.nwk").write_text(format_newick(tree))
    (directory / "genome").mkdir()
    (gene := directory / "gene.fasta").write_text(simulate_fasta(tree, 500, 0.05, np.random.default_rng(1)))
    for number in range(GENOME):
        (directory / "genome" / f"gene{number}.fasta").hardlink_to(gene)
    arguments = [
        "experiment=pgbsm",
        "executor=serial",
        f"replicates={20 * GENOME}",
        f"tree={directory / 'tree.nwk'}",
    ]
    arguments += [f"trait_taxa=[{','.join(tree.tip_names[:8])}]", f"output={directory / 'genome_output'}"]

    (alone,) = load_experiment(
        [*arguments, f"alignment={gene}"], multirun=False, config_directories=[]
    ).grid_points
    (task,) = next(alone.open_study().iter_task_rounds({}))
    _return_stored_record.record = worker.analyse_gene(*task.build_arguments())
    experiment = load_experiment(
        [*arguments, f"alignment={directory / 'genome'}"], multirun=False, config_directories=[]
    )
    timestamps = [time.perf_counter()]
    blocks = TraitScanStudy.iter_blocks

    def record_start_time(method):
        return lambda *arguments: (timestamps.append(time.perf_counter()), method(*arguments))[1]

    with (
        patch.object(tasks, "analyse_gene", _return_stored_record),
        patch.object(TraitScanStudy, "iter_task_rounds", record_start_time(TraitScanStudy.iter_task_rounds)),
        patch.object(TraitScanStudy, "iter_blocks", record_start_time(blocks)),
    ):
        launch_experiment(experiment)
    start, planned, computed, end = *timestamps[:3], time.perf_counter()
    rows = [
        ["Find, hash and check the inputs", f"{planned - start:.1f} s"],
        ["Send one gene and checkpoint its result", f"{1000 * (computed - planned) / GENOME:.2f} ms"],
        ["Write results.nc, the tables and the report", f"{end - computed:.1f} s"],
        [
            "Peak memory of the driver",
            f"{get_peak_megabytes():.0f} MB",
        ],
    ]
    method = (
        f"`experiment=pgbsm` on {GENOME:,} files of 64 taxa and 500 codons, in the page cache, "
        "without Ray, on all cores. One gene is analysed, and its result stands for every task's."
    )
    write_result("scan_driver", "The driver with many codon genes", method, ["Step", "Cost"], rows)


if __name__ == "__main__":
    gc.set_threshold(GC_THRESHOLD)
    for part in sys.argv[1:] or ["driver"]:
        with tempfile.TemporaryDirectory() as scratch:
            {"workers": benchmark_workers, "driver": benchmark_driver}[part](Path(scratch))
