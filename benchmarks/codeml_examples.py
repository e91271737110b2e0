"""The site, branch and clade models against codeml. Needs EVOBATCH_DATA and codeml.

python -m benchmarks.codeml_examples sites | branch | clade | mhc | agreement [--runs DIRECTORY]
"""

import argparse
import re
import shutil
import tempfile
import time
from pathlib import Path

import numpy as np

import evobatch
from benchmarks.codeml_output import measure_agreement, read_codeml_fits
from benchmarks.codon_data import label_clade, load_yeast
from benchmarks.codon_peers import PeerRun, start_codeml
from benchmarks.common import get_data_directory, run_evobatch, write_result
from evobatch.codon.analysis import analyse_alignment, warm_up
from evobatch.codon.gene_data import GeneInputConfig, prepare_gene
from evobatch.codon.models.analysis_plan import AnalysisOptions
from evobatch.errors import InputError
from evobatch.formats.molecular.sequence_files import read_tree
from evobatch.studies.common.codeml_control import CodemlControlFile

EXAMPLES = {
    "hiv": ("HIVNSsites/HIVenvSweden.txt", "HIVenvSweden.trees"),
    "lysin": ("lysin/lysin.nuc", "lysin.trees"),
}
UNTUNED = "YBR167C"
GENES = (*EXAMPLES, UNTUNED)
# By part: the models that we are asked for, and codeml's runs.
PARTS = {
    "sites": (("m0", "m1a", "m2a", "m7", "m8"), ("sites",)),
    "branch": (("branch",), ("m0", "branch")),
    "clade": (("clade_c",), ("m2a_rel", "clade_c")),
}
TITLES = {
    "sites": "`NSsites = 0 1 2 7 8`",
    "branch": "The branch model and M0",
    "clade": "Clade model C and M2a_rel",
}
MHC = "MHC.Swanson2002MBE/codeml.ctl"
# From the README beside it, since codeml takes hours.
MHC_LIKELIHOODS = {
    "m0": -8225.154790,
    "m1a": -7490.993363,
    "m2a": -7231.154540,
    "m7": -7502.792534,
    "m8": -7238.014961,
}


def load_example(gene):
    """Return the alignment of the example named `gene`, and its tree with one clade labelled."""
    if gene == UNTUNED:
        alignment, tree = load_yeast(get_data_directory() / "yeast" / f"{gene}.fna")
        tree = tree.prune(tree.tip_names[::2])  # or codeml would take many minutes
        alignment = alignment.select_taxa(tree.tip_names)
    else:
        path = get_data_directory() / "paml_examples" / EXAMPLES[gene][0]
        data = prepare_gene(
            path.read_bytes(),
            GeneInputConfig(tree=read_tree(path.with_name(EXAMPLES[gene][1]))[0], genetic_code=1),
        )
        alignment, tree = data.alignment, data.tree
    return alignment, label_clade(tree)


def benchmark_speed(part, ratio):
    """Write the result for the key `part` of PARTS. codeml is stopped at `ratio` times evobatch's time."""
    warm_up()
    (models, runs), rows = PARTS[part], []
    for gene in GENES:
        (alignment, tree), times = load_example(gene), []
        for _ in range(3):
            start = time.process_time()
            result = analyse_alignment(
                alignment,
                tree,
                None,
                AnalysisOptions(models, codon_frequencies="f3x4", standard_errors=False),
            )
            times.append(time.process_time() - start)
        evobatch_seconds, codeml_seconds, values = float(np.median(times)), 0.0, []
        for name in runs:
            with tempfile.TemporaryDirectory() as directory:
                run = start_codeml(Path(directory, "run"), alignment, tree, name, 1, CodonFreq=2).wait(
                    ratio * evobatch_seconds - codeml_seconds
                )
                output = run.directory / run.output
                values += map(float, re.findall(run.pattern, output.read_text() if output.exists() else ""))
            codeml_seconds += run.seconds
            if not run.finished:
                break
        gains = [
            result.fits[name].log_likelihood - value
            for name, value in zip(models if part == "sites" else runs, values, strict=False)
        ]
        bound, size = "" if run.finished else "> ", f"{tree.tip_count} × {alignment.site_count}"
        rows.append(
            [
                gene,
                size,
                f"{evobatch_seconds:.3f}",
                f"{bound}{codeml_seconds:.1f}",
                f"{bound}{codeml_seconds / evobatch_seconds:.0f}",
                ", ".join(f"{gain:+.3f}" for gain in gains),
            ]
        )
        print(rows[-1], flush=True)
    write_result(
        f"codon-speed-{part}",
        TITLES[part],
        "CPU seconds on one core under F3x4, with site posteriors and without standard errors. evobatch has "
        "its kernels loaded and takes the median of three runs"
        + (", which also fit M8a" if part == "sites" else ". A clade with a third of the taxa is labelled")
        + ". codeml is Debian's 4.9j with `method = 1`, its faster one here, from one start; where it was "
        f"stopped, the ratio is a lower bound. {UNTUNED}, from half its yeasts, was not used for tuning. "
        "The gains are our log-likelihoods less those that codeml reached.",
        ["Gene", "Taxa × codons", "Seconds", "codeml's seconds", "Ratio", "Gains"],
        rows,
    )


def benchmark_mhc():
    """Write the result on the cost of PAML's MHC control file."""
    warm_up()
    cost = run_evobatch("experiment=codeml", f"control={get_data_directory() / 'paml_examples' / MHC}")
    write_result(
        "codon-speed-mhc",
        "The control file of PAML's MHC example (192 taxa, 270 codons)",
        "The whole command, with compiled kernels: M0, M1a, M2a, M7, M8a and M8 at fixed branch lengths, "
        "with "
        "site posteriors and the report.",
        ["Wall seconds", "CPU seconds", "Peak MB"],
        [[f"{cost.wall:.1f}", f"{cost.cpu:.1f}", f"{cost.megabytes:.0f}"]],
    )


def run_codeml(control, directory):
    """Return codeml's fits of the file `control`, with ancestors, run in `directory` unless that exists."""
    if not directory.exists():
        shutil.copytree(control.parent, directory, copy_function=shutil.copyfile)
        (directory / "run.ctl").write_text(control.read_text() + "\nRateAncestor = 1\n")
        PeerRun("codeml", directory, ["codeml", "run.ctl"], "mlc", "").wait(np.inf)
    return read_codeml_fits(directory)


def compare_with_codeml(control, peer_fits, output, **overrides):
    """Run `control` into `output`, and return (model, tree number, agreement) for each of `peer_fits`."""
    settings = {"control": control, "ancestors": True, "executor": "serial", "report": False, **overrides}
    models = CodemlControlFile(settings).to_settings()["models"]
    with evobatch.run("codeml", settings, output=output) as dataset:
        trees = (
            [dataset.sel(tree_number=tree_number) for tree_number in dataset.tree_number]
            if "tree_number" in dataset.dims
            else [dataset]
        )
        evobatch_fits = [
            (model, number, tree_results) for model in models for number, tree_results in enumerate(trees, 1)
        ]
        return [
            (model, number, measure_agreement(tree_results, model, fit))
            for (model, number, tree_results), fit in zip(evobatch_fits, peer_fits, strict=True)
        ]


def compare_all_examples(cache_directory):
    """Write the result on agreement with codeml, whose runs are kept in `cache_directory` if it is given."""
    rows, examples = [], get_data_directory() / "paml_examples"
    for control in sorted(examples.glob("*/*.ctl")):
        name = control.relative_to(examples).as_posix()
        with tempfile.TemporaryDirectory() as scratch:
            try:
                CodemlControlFile({"control": control}).to_settings()
            except InputError as error:
                rows.append([name, f"Refused: {str(error).rpartition(': ')[2].partition(',')[0]}", *[""] * 5])
                continue
            if name == MHC:
                with evobatch.run("codeml", {"control": control}, output=scratch) as dataset:
                    log_likelihoods = dataset.log_likelihood.isel(gene=0).to_series()
                rows += [
                    [name, model, f"{log_likelihoods[model] - value:+.4f}", *[""] * 4]
                    for model, value in MHC_LIKELIHOODS.items()
                ]
                continue
            peer_fits = run_codeml(control, Path(cache_directory or scratch, name.replace("/", "-")))
            for model, tree, comparison in compare_with_codeml(control, peer_fits, Path(scratch, "ours")):
                gaps = (
                    f"{gap:.4f}".replace("nan", "")
                    for gap in (comparison.posterior_gap, comparison.omega_gap)
                )
                rows.append(
                    [
                        name,
                        model + f", tree {tree}" * (tree > 1),
                        f"{comparison.gain:+.4f}",
                        *gaps,
                        comparison.confident or "",
                        comparison.different if comparison.confident else "",
                    ]
                )
        print(rows[-1], flush=True)
    write_result(
        "codon-codeml-examples",
        "Agreement with codeml on PAML's own control files",
        "The gain is our log-likelihood less that of codeml 4.9j, or for MHC less the one in PAML's "
        "README. The "
        "gaps are the largest over all sites and classes, both naive and by Bayes empirical Bayes. "
        "The last two "
        "columns count the ancestral codons to which codeml gives over 0.9, and those where ours differ.",
        [
            "Control file",
            "Model",
            "Gain",
            "Gap in probability",
            "Gap in mean dN/dS",
            "Ancestral codons",
            "Different",
        ],
        rows,
    )


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("part", choices=[*PARTS, "mhc", "agreement"])
    parser.add_argument(
        "--ratio", type=float, default=120, help="codeml is stopped at this multiple of our time"
    )
    parser.add_argument("--runs", help="directory that caches codeml's runs")
    arguments = parser.parse_args()
    if arguments.part == "mhc":
        benchmark_mhc()
    elif arguments.part == "agreement":
        compare_all_examples(arguments.runs)
    else:
        benchmark_speed(arguments.part, arguments.ratio)


if __name__ == "__main__":
    main()
