"""M0 under FMutSel and FMutSel0 against codeml. Needs EVOBATCH_DATA and codeml.

python -m benchmarks.fmutsel observed | fmutsel0_ml | fmutsel_ml
"""

import argparse
import tempfile
from pathlib import Path

import numpy as np

from benchmarks.codeml_examples import UNTUNED, load_example
from benchmarks.codon_peers import start_codeml
from benchmarks.common import measure_cpu_seconds, write_result
from evobatch.codon.analysis import analyse_alignment, warm_up
from evobatch.codon.models.analysis_plan import AnalysisOptions

GENES = ("hiv", "lysin", UNTUNED)
# By part: its title, its values of `codon_frequencies`, and the number of taxa at which codeml ends in time.
PARTS = {
    "observed": ("FMutSel0 and FMutSel with observed frequencies", ("fmutsel0", "fmutsel"), None),
    "fmutsel0_ml": ("FMutSel0 with estimated frequencies", ("fmutsel0_ml",), 8),
    "fmutsel_ml": ("FMutSel with estimated frequencies", ("fmutsel_ml",), 4),
}


def compare_gene(gene, frequency_model, taxon_count):
    """Return the table row for the example `gene` under `frequency_model`, cut to any `taxon_count`."""
    alignment, tree = load_example(gene)
    if taxon_count:
        tree = tree.prune(np.random.default_rng(0).permutation(tree.tip_names)[:taxon_count].tolist())
        alignment = alignment.select_taxa(tree.tip_names)
    options = AnalysisOptions(("m0",), codon_frequencies=frequency_model, standard_errors=False)
    fit, seconds = measure_cpu_seconds(lambda: analyse_alignment(alignment, tree, None, options).fits["m0"])
    is_estimated = frequency_model.endswith("_ml")
    with tempfile.TemporaryDirectory() as directory:
        run = start_codeml(
            Path(directory, "run"),
            alignment,
            tree,
            "m0",
            0 if frequency_model == "fmutsel_ml" else 1,
            CodonFreq=6 if frequency_model.startswith("fmutsel0") else 7,
            estFreq=int(is_estimated),
        ).wait(np.inf)
        gain = fit.log_likelihood - run.log_likelihood
    row = [gene, f"{tree.tip_count} × {alignment.site_count}", f"`{frequency_model}`", f"{gain:+.4f}"]
    print(row := [*row, f"{seconds:.3f}", f"{run.seconds:.1f}", f"{run.seconds / seconds:.0f}"], flush=True)
    return row


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("part", choices=PARTS)
    part = parser.parse_args().part
    title, frequency_models, taxon_count = PARTS[part]
    warm_up()
    write_result(
        f"codon-speed-fmutsel-{part.replace('_', '-')}",
        title,
        "CPU seconds on one core for M0, without standard errors. evobatch has its kernels loaded and takes "
        "the median of three runs. codeml is Debian's 4.9j from one start, with `method = 1`, or with "
        "`method = 0` for `fmutsel_ml`, where that is faster. The gain is our log-likelihood less codeml's."
        + f" Each gene is cut to {taxon_count} taxa, or codeml would take many minutes."
        * bool(taxon_count),
        ["Gene", "Taxa × codons", "Frequencies", "Gain", "Seconds", "codeml's seconds", "Ratio"],
        [compare_gene(gene, name, taxon_count) for gene in GENES for name in frequency_models],
    )


if __name__ == "__main__":
    main()
