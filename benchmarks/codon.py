"""Codon models against codeml and IQ-TREE, and how their cost grows. Needs EVOBATCH_DATA and both peers.

python -m benchmarks.codon speed phytochrome | speed bat_opsin | iqtree | whole | scaling
"""

import argparse
import signal
import sys
import tempfile
import time
from dataclasses import replace
from pathlib import Path

import numpy as np
from threadpoolctl import threadpool_limits

from benchmarks.codon_data import load_gene, load_yeast
from benchmarks.codon_peers import start_codeml, start_iqtree
from benchmarks.common import get_data_directory, run_command, write_result
from evobatch.codon.analysis import analyse_alignment, warm_up
from evobatch.codon.genetic_code import get_genetic_code
from evobatch.codon.models.analysis_plan import AnalysisOptions
from evobatch.codon.models.catalogue import get_model
from evobatch.codon.models.declaration import ModelOptions
from evobatch.codon.mutation import MuseGaut
from evobatch.codon.simulation.alignments import simulate_model
from evobatch.formats.molecular.newick import parse_newick
from evobatch.phylo.alignment import ANY_NUCLEOTIDE
from evobatch.phylo.clades import mark_descendants

LIKELIHOOD_TOLERANCE = 0.01
# Elsewhere codeml is faster with method 1, which `--both` checks.
BETTER_AT_METHOD_0 = {("phytochrome", "branch_site_a")}
PGBSM_GENES = ("pepc", "amaranth", "TSPAN6", "SCYL3", "mtdna")
YEAST_GENES = ("YBL102W", "YBR167C", "YHR107C")
SCALING_SIZES = ((20, 3331), (20, 33310), (200, 3331), (1000, 300))


def run_codeml_methods(alignment, tree, name, target_log_likelihood, timeout_seconds, methods):
    """Fit model `name` with each of codeml's `methods` at once, until one reaches `target_log_likelihood`.

    Returns a label, CPU seconds, the log-likelihood, and "> " if the seconds are only a lower bound.
    """
    with tempfile.TemporaryDirectory() as directory:
        runs = [
            start_codeml(Path(directory, str(method)), alignment, tree, name, method) for method in methods
        ]
        while True:
            ended = [run for run in runs if run.poll()]
            successful = [
                run for run in ended if run.log_likelihood >= target_log_likelihood - LIKELIHOOD_TOLERANCE
            ]
            if successful or all(run in ended or run.seconds >= timeout_seconds for run in runs):
                break
            time.sleep(0.05)
        for run in runs:
            run.stop()
        if successful:
            return successful[0].label, successful[0].seconds, successful[0].log_likelihood, ""
        if len(ended) == len(runs):
            best = max(ended, key=lambda run: run.log_likelihood)
            return best.label, best.seconds, best.log_likelihood, ""
        return (
            f"{runs[0].label if len(runs) == 1 else 'codeml'}, stopped",
            min(run.seconds for run in runs if run not in ended),
            np.nan,
            "> ",
        )


def format_peer_cells(label, seconds, log_likelihood, bound, evobatch_seconds):
    """Return the table cells for a peer's run: its label, log-likelihood, seconds and ratio to evobatch."""
    reached = "" if np.isnan(log_likelihood) else f"{log_likelihood:.3f}"
    return [label, reached, f"{bound}{seconds:.1f}", f"{bound}{seconds / evobatch_seconds:.0f}"]


def run_iqtree(alignment, tree, timeout_seconds):
    """Fit M0 with IQ-TREE, and return the same four values as `run_codeml_methods`."""
    with tempfile.TemporaryDirectory() as directory:
        run = start_iqtree(Path(directory, "run"), alignment, tree).wait(timeout_seconds)
        return run.label, run.seconds, run.log_likelihood, "" if run.finished else "> "


def time_fit(alignment, tree, name):
    """Return the fit of model `name` to `alignment` on `tree`, and the median CPU seconds of three runs."""
    times = []
    for _ in range(3):
        start = time.process_time()
        fit = analyse_alignment(alignment, tree, None, AnalysisOptions((name,), standard_errors=False)).fits[
            name
        ]
        times.append(time.process_time() - start)
    return fit, float(np.median(times))


def benchmark_single_models(gene, timeout_seconds, ratio, both):
    """Write the result for `gene`. codeml stops at `timeout_seconds`, or `ratio` times evobatch's time."""
    alignment, tree, trait = load_gene(get_data_directory(), gene)
    foreground = (
        analyse_alignment(alignment, tree, trait, AnalysisOptions(("branch_site_a_null",))).foreground_labels
        > 0
    )
    tree = replace(tree, branch_labels=tuple("1" if is_foreground else "" for is_foreground in foreground))
    rows = []
    for name in ("m0", "m3", "branch_site_a_null", "branch_site_a"):
        fit, evobatch_seconds = time_fit(alignment, tree, name)
        methods = (0, 1) if both else [0 if (gene, name) in BETTER_AT_METHOD_0 else 1]
        peers = [
            run_codeml_methods(
                alignment,
                tree,
                name,
                fit.log_likelihood,
                min(timeout_seconds, ratio * evobatch_seconds),
                methods,
            )
        ]
        if name == "m0":
            peers.append(run_iqtree(alignment, tree, timeout_seconds))
        rows += [
            [
                name,
                f"{fit.log_likelihood:.3f}",
                f"{evobatch_seconds:.3f}",
                *format_peer_cells(*peer, evobatch_seconds),
            ]
            for peer in peers
        ]
        print(rows[-len(peers) :], flush=True)
    write_result(
        f"codon-single-{gene.replace('_', '-')}",
        f"Single models on {gene} ({tree.tip_count} taxa, {alignment.site_count} codons)",
        "CPU seconds on one core, from no branch lengths or estimates. "
        "evobatch has its kernels loaded and takes the median of three runs, each "
        "with every simpler fit that it starts from; branch_site_a includes its null and its site "
        "posteriors. No program computes standard errors. codeml is Debian's 4.9j at its better method; "
        "where it was stopped, the ratio is a lower bound. IQ-TREE 2.0.7 has only M0. It reads a partly "
        "known codon as unknown, which raises its likelihood where there are any.",
        ["Model", "Log-likelihood", "Seconds", "Peer", "Its log-likelihood", "Its seconds", "Ratio"],
        rows,
    )


def benchmark_against_iqtree(timeout_seconds):
    """Write the result on M0 against IQ-TREE, which is stopped after `timeout_seconds`."""
    genes = {name: load_gene(get_data_directory(), name)[:2] for name in ["bat_opsin"]}
    genes |= {name: load_yeast(get_data_directory() / "yeast" / f"{name}.fna") for name in YEAST_GENES}
    rows = []
    for name, (alignment, tree) in genes.items():
        partial = (np.bitwise_count(alignment.base_sets) > 1).any(axis=2, keepdims=True)
        alignment = replace(
            alignment, base_sets=np.where(partial, np.uint8(ANY_NUCLEOTIDE), alignment.base_sets)
        )
        fit, evobatch_seconds = time_fit(alignment, tree, "m0")
        cells = format_peer_cells(*run_iqtree(alignment, tree, timeout_seconds), evobatch_seconds)[1:]
        size = f"{tree.tip_count} × {alignment.site_count}"
        rows.append([name, size, f"{fit.log_likelihood:.3f}", f"{evobatch_seconds:.3f}", *cells])
    write_result(
        "codon-speed-iqtree",
        "M0 on short genes against IQ-TREE, the faster peer",
        "CPU seconds on one core, as for the single models. Partly known codons are made unknown, so that "
        "both programs read the same data. None of these genes was used to tune evobatch; the last three "
        "are from yeasts.",
        [
            "Gene",
            "Taxa × codons",
            "Log-likelihood",
            "Seconds",
            "IQ-TREE's log-likelihood",
            "Its seconds",
            "Ratio",
        ],
        rows,
    )


def run_in_subprocess(*arguments):
    """Return the cost of running this module with `arguments` in a new process."""
    return run_command([sys.executable, "-m", "benchmarks.codon", *map(str, arguments)])


def benchmark_pgbsm():
    """Write the result on the cost of the PG-BSM on real genes."""
    rows = []
    for gene in PGBSM_GENES:
        alignment, tree, trait = load_gene(get_data_directory(), gene)
        start = time.process_time()
        statistic = analyse_alignment(alignment, tree, trait).tests["pgbsm"].statistic
        seconds = time.process_time() - start
        rows.append(
            [gene, f"{tree.tip_count} × {alignment.site_count}", f"{statistic:.1f}", f"{seconds:.1f}"]
        )
    write_result(
        "codon-whole",
        "The whole PG-BSM analysis",
        "CPU seconds on one core for the null, the alternative, standard errors and site posteriors, with "
        "the kernels loaded. Of these genes only PEPC was used for tuning.",
        ["Gene", "Taxa × codons", "Statistic", "Seconds"],
        rows,
    )


def simulate_gene(taxa, codons):
    """Return an alignment of `taxa` × `codons` with associated sites, its balanced tree, and the trait.

    About an eighth of the taxa have the derived state.
    """

    def format_clade(first, count):
        if count == 1:
            return f"t{first}:0.15"
        return (
            f"({format_clade(first, count // 2)},{format_clade(first + count // 2, count - count // 2)}):0.15"
        )

    tree = parse_newick(format_clade(0, taxa) + ";")
    marked = np.arange(tree.branch_count) == tree.children[tree.children[tree.children[-1][0]][0]][1]
    values = {
        "kappa": 4,
        "omega1": 0.05,
        "omega2": 1,
        "p1": 0.75,
        "delta": 0.15,
        "pi0": 0.45,
        "pi_cw": 0.05,
        "pi_bw": 0.05,
    }
    alignment = simulate_model(
        get_model("pgbsm").build_mixture(ModelOptions()),
        values,
        mutation=MuseGaut(get_genetic_code(2), np.full((3, 4), 0.25)),
        tree=tree,
        site_count=codons,
        generator=np.random.default_rng(1),
        marked=marked,
    ).alignment
    return alignment, tree, mark_descendants(tree, marked)[:taxa].astype(int)


def benchmark_scaling():
    """Write the result on the growth of time and memory with sites and taxa."""
    simulate_gene(20, 10)
    empty = run_in_subprocess("load")
    rows = []
    for taxa, codons in SCALING_SIZES:
        cost = run_in_subprocess("simulate", taxa, codons)
        seconds, megabytes = cost.cpu - empty.cpu, cost.megabytes - empty.megabytes
        if not rows:
            base = seconds, megabytes
        growth = [f"{seconds / base[0]:.1f}", f"{megabytes / base[1]:.1f}"]
        rows.append([taxa, codons, f"{seconds:.1f}", f"{megabytes:.0f}", *growth])
        print(rows[-1], flush=True)
    write_result(
        "codon-scaling",
        "Growth of the PG-BSM analysis with sites and taxa",
        "The whole analysis of an alignment simulated under the alternative on a balanced tree, with the "
        f"simulation. CPU seconds and peak memory are beyond those of a process that only loads the kernels "
        f"({empty.cpu:.1f} s, {empty.megabytes:.0f} MB).",
        ["Taxa", "Codons", "Seconds", "MB", "Time, relative", "Memory, relative"],
        rows,
    )


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("case", choices=["speed", "iqtree", "whole", "scaling", "load", "simulate"])
    parser.add_argument("details", nargs="*", help="a gene; or, for simulate, taxa and codons")
    parser.add_argument(
        "--limit", type=float, default=600.0, help="CPU seconds after which a peer is stopped"
    )
    parser.add_argument("--ratio", type=float, default=150.0, help="or this many times evobatch's, if less")
    parser.add_argument("--both", action="store_true", help="race codeml's two methods side by side")
    arguments = parser.parse_args()
    signal.signal(signal.SIGTERM, lambda *_: sys.exit(1))  # so that the peers are stopped too
    warm_up()
    cases = {
        "speed": lambda: benchmark_single_models(
            *arguments.details, arguments.limit, arguments.ratio, arguments.both
        ),
        "iqtree": lambda: benchmark_against_iqtree(arguments.limit),
        "whole": benchmark_pgbsm,
        "scaling": benchmark_scaling,
        "load": lambda: simulate_gene(20, 1),
        "simulate": lambda: analyse_alignment(*simulate_gene(*map(int, arguments.details))),
    }
    with threadpool_limits(1):
        cases[arguments.case]()


if __name__ == "__main__":
    main()
