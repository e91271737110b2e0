"""BUSTED, RELAX, FEL and MEME beside HyPhy's.

python -m benchmarks.hyphy_models agreement DIRECTORY   against the HyPhy runs there, adding missing ones
python -m benchmarks.hyphy_models stored DIRECTORY      the same, with only the runs that are there
python -m benchmarks.hyphy_models speed [GENE ...]      both programs, one after the other
python -m benchmarks.hyphy_models scaling               time by sites and taxa
"""

import sys
import tempfile
import time
from dataclasses import replace
from pathlib import Path

import numpy as np

from benchmarks.codon_data import load_mammal
from benchmarks.common import format_table, get_data_directory, write_result
from benchmarks.hyphy_runs import GENE_NAMES, METHOD_OPTIONS, load_comparison_gene, run_hyphy
from evobatch.codon.analysis import GeneAnalyser, warm_up, warm_up_site_tests
from evobatch.codon.genetic_code import get_genetic_code
from evobatch.codon.models.analysis_plan import AnalysisOptions
from evobatch.codon.mutation import correct_for_stop_codons, estimate_position_frequencies
from evobatch.phylo.labels import encode_branch_labels
from tests.reference.codon import ReferenceCodonModel
from tests.reference.episodic import compute_log_likelihood, compute_site_log_likelihood

# HyPhy's names of the null and the alternative, and its column of the site statistic.
FIT_NAMES = {
    "busted": ("Constrained model", "Unconstrained model"),
    "relax": ("RELAX null", "RELAX alternative"),
}
STATISTIC_COLUMNS = {"fel": 3, "meme": 5}
RUN_COUNT = 3
# Sites whose statistics differ by more than this are compared by their log-likelihoods, within the tolerance.
MAX_STATISTIC_DIFFERENCE, SITE_TOLERANCE = 0.5, 0.1


def time_analysis(alignment, tree, model):
    """Return the analysis of `alignment` under `model` and its null, and its CPU seconds."""
    start = time.process_time()
    analysis = GeneAnalyser(alignment, tree).analyse(options=AnalysisOptions((model,), standard_errors=False))
    return analysis, time.process_time() - start


def compare_gene_test(model, analysis, results, alignment, tree):
    """Return our null and alternative minus the best of HyPhy's `results`, and a remark on `expm` and K."""
    null_name, alternative_name = FIT_NAMES[model]
    # HyPhy fits no null if the alternative has no class above one.
    hyphy_values = np.array(
        [
            [
                result["fits"].get(name, result["fits"][alternative_name])["Log Likelihood"]
                for name in (null_name, alternative_name)
            ]
            for result in results
        ]
    )
    differences = [fit.log_likelihood for fit in analysis.fits.values()] - hyphy_values.max(axis=0)
    frequencies = correct_for_stop_codons(get_genetic_code(1), estimate_position_frequencies(alignment))
    labels = encode_branch_labels(tree) * (model == "relax")
    error = max(
        abs(compute_log_likelihood(name, fit, alignment, frequencies, tree, labels) - fit.log_likelihood)
        for name, fit in analysis.fits.items()
    )
    remark = f"expm differs by {error:.0e}"
    if model == "relax":
        hyphy_k = results[hyphy_values[:, 1].argmax()]["test results"][
            "relaxation or intensification parameter"
        ]
        remark += f"; K {analysis.fits[model].estimates['relaxation_k']:.3g}, HyPhy's {hyphy_k:.3g}"
    return ", ".join(f"{difference:+.3f}" for difference in differences), remark


def read_hyphy_rates(model, row):
    """Return the alternative's rates by our names, from one site's `row` of HyPhy's table for `model`."""
    alpha, beta_minus, _, beta, p_plus = row[:5] if model == "meme" else (row[0], 0.0, 0.0, row[1], 1.0)
    return {"alpha": alpha, "beta": beta, "omega_minus": beta_minus / max(alpha, 1e-300), "p_plus": p_plus}


def compute_site_gains(model, analysis, table, alignment, tree, sites):
    """Return our log-likelihoods minus HyPhy's at `sites`, as (site, 2), for the alternative and the null.

    `table` holds HyPhy's results for `model` by site. The `expm` reference evaluates both programs' estimates
    under the alternative, and each null is lower by half of that program's statistic. The null's gain is 0
    unless both programs fitted it.
    """
    fit, result = analysis.fits[model], analysis.site_tests[model]
    frequencies = correct_for_stop_codons(get_genetic_code(1), estimate_position_frequencies(alignment))
    reference = ReferenceCodonModel(1, frequencies, fit.estimates["kappa"], fit.estimates)
    times = fit.branch_lengths / reference.compute_mean_rate(fit.estimates["omega"])
    tip_partials, tested_mask = reference.compute_tip_partials(alignment), np.ones(tree.branch_count, bool)
    gains = np.zeros((len(sites), 2))
    for index, site in enumerate(sites):
        our_rates = {"omega_minus": 0.0, "p_plus": 1.0} | {
            name: values[site] for name, values in result.estimates.items()
        }
        evobatch_value, hyphy_value = (
            compute_site_log_likelihood(reference, tip_partials[:, [site]], tree, times, tested_mask, rates)
            for rates in (our_rates, read_hyphy_rates(model, table[site]))
        )
        statistic, hyphy_statistic = result.statistic[site], table[site, STATISTIC_COLUMNS[model]]
        null_gain = evobatch_value - hyphy_value - (statistic - hyphy_statistic) / 2
        gains[index] = evobatch_value - hyphy_value, null_gain * bool(statistic and hyphy_statistic)
    return gains


def compare_site_test(model, analysis, result, alignment, tree):
    """Return our global log-likelihood minus that of HyPhy's `result`, and a remark on the sites."""
    table, our_statistics = np.array(result["MLE"]["content"]["0"]), analysis.site_tests[model].statistic
    # Where HyPhy's alternative ends below its null, it reports a negative statistic.
    statistics = np.maximum(table[:, STATISTIC_COLUMNS[model]], 0.0)
    difference = analysis.fits[model].log_likelihood - result["fits"]["Global MG94xREV"]["Log Likelihood"]
    sites = np.flatnonzero(abs(statistics - our_statistics) > MAX_STATISTIC_DIFFERENCE)
    gains = compute_site_gains(model, analysis, table, alignment, tree, sites)
    is_lower = (gains < -SITE_TOLERANCE).any(axis=1)
    is_compared = ~np.isin(np.arange(len(table)), sites[(gains > SITE_TOLERANCE).any(axis=1) & ~is_lower])
    correlation, converged_correlation = (
        np.corrcoef(statistics[mask], our_statistics[mask])[0, 1] for mask in (slice(None), is_compared)
    )
    return f"{difference:+.3f}", (
        f"correlation {correlation:.4f}, or {converged_correlation:.4f} without the {(~is_compared).sum()} "
        f"sites where HyPhy ends lower; ours is lower at {is_lower.sum()}, "
        f"by {abs(gains.min(initial=0.0)):.2f}"
    )


def iter_agreement_rows(directory, *, adds_runs):
    """Yield a row for each gene and model, from the HyPhy runs in `directory`; `adds_runs` completes them."""
    for gene in GENE_NAMES:
        alignment, tree = load_comparison_gene(get_data_directory(), gene)
        for model in METHOD_OPTIONS:
            paths = [
                directory / f"{gene}-{model}-{run}" for run in range(RUN_COUNT if model in FIT_NAMES else 1)
            ]
            runs = [
                run_hyphy(path, model, alignment, tree)
                for path in paths
                if adds_runs or (path / "seconds.txt").exists()
            ]
            if runs:
                (results, hyphy_seconds), (analysis, seconds) = (
                    zip(*runs, strict=True),
                    time_analysis(alignment, tree, model),
                )
                comparison = (
                    compare_gene_test(model, analysis, results, alignment, tree)
                    if model in FIT_NAMES
                    else compare_site_test(model, analysis, results[0], alignment, tree)
                )
                yield gene, model, len(runs), *comparison, f"{np.mean(hyphy_seconds) / seconds:.0f}"


def iter_speed_rows(genes):
    """Yield the CPU seconds of HyPhy and of evobatch, and their ratio, for each of `genes` and each model."""
    for gene in genes:
        alignment, tree = load_comparison_gene(get_data_directory(), gene)
        for model in METHOD_OPTIONS:
            with tempfile.TemporaryDirectory() as directory:
                hyphy_seconds = run_hyphy(Path(directory), model, alignment, tree)[1]
            seconds = np.median([time_analysis(alignment, tree, model)[1] for _ in range(RUN_COUNT)])
            size = f"{tree.tip_count} × {alignment.site_count}"
            yield (
                gene,
                size,
                model,
                f"{hyphy_seconds:.1f}",
                f"{seconds:.2f}",
                f"{hyphy_seconds / seconds:.0f}",
            )


def iter_scaling_rows():
    """Yield the CPU seconds of each model on parts of one mammalian gene of about 800 codons."""
    for taxon_count, site_count in ((10, 200), (10, 800), (40, 200), (40, 800)):
        alignment, tree = load_mammal(get_data_directory(), 10, taxon_count)
        alignment = replace(
            alignment,
            base_sets=alignment.base_sets[:, :site_count],
            site_numbers=alignment.site_numbers[:site_count],
        )
        yield (
            taxon_count,
            alignment.site_count,
            *(f"{time_analysis(alignment, tree, model)[1]:.2f}" for model in METHOD_OPTIONS),
        )


def main(case="", *arguments):
    """Run the benchmark `case` with its `arguments`."""
    warm_up()
    warm_up_site_tests()
    if case in ("agreement", "stored"):
        header = ["Gene", "Model", "HyPhy runs", "Log-likelihoods minus HyPhy's", "Remark", "Speed ratio"]
        print(format_table(header, iter_agreement_rows(Path(arguments[0]), adds_runs=case == "agreement")))
    elif case == "speed":
        write_result(
            "codon-speed-hyphy",
            "BUSTED, RELAX, FEL and MEME against HyPhy",
            "CPU seconds on one core for each model with its null, before confirmation and without standard "
            "errors or start-up. HyPhy 2.5.47 ran once with its defaults, and RELAX with its minimal models. "
            "Ours is the median of three runs.",
            ["Gene", "Taxa × codons", "Model", "HyPhy", "evobatch", "Ratio"],
            list(iter_speed_rows(arguments or ("CD2", "isopod", "mammal"))),
        )
    elif case == "scaling":
        write_result(
            "codon-scaling-hyphy",
            "BUSTED, RELAX, FEL and MEME by size",
            "CPU seconds for each model with its null, on parts of one mammalian gene.",
            ["Taxa", "Codons", *METHOD_OPTIONS],
            list(iter_scaling_rows()),
        )
    else:
        sys.exit(__doc__)


if __name__ == "__main__":
    main(*sys.argv[1:])
