"""Whether fits reach the highest optimum, on the isopod genes. Needs EVOBATCH_DATA.

python -m benchmarks.codon_optima starts [--genes 50] [--taxa 12]   against random starts
python -m benchmarks.codon_optima codeml [--seconds 3600]           against codeml, on a dozen taxa
"""

import argparse
import json
import tempfile
from functools import partial
from pathlib import Path

import numpy as np

from benchmarks.codon_data import load_isopod
from benchmarks.codon_peers import start_codeml
from benchmarks.common import format_table, get_data_directory
from evobatch.codon.analysis import GeneAnalyser
from evobatch.codon.fitting.fit_result import COARSE_TOLERANCE
from evobatch.codon.fitting.fitter import ModelFitter
from evobatch.codon.fitting.optimiser import maximise
from evobatch.codon.models.analysis_plan import AnalysisOptions
from evobatch.numerics.blas_threads import limit_blas_threads
from evobatch.phylo.labels import encode_branch_labels

MODELS = (
    *("m0", "m1a", "m2a", "m2a_rel", "m3", "m3_three_classes", "m7", "m8a", "m8"),
    *("branch", "free_ratio", "clade_c", "clade_d", "branch_site_a_null", "branch_site_a", "branch_site_b"),
)
# Written out apart from the declarations, so that a nesting which they miss still shows.
CHAINS = (
    ("m0", "m1a", "m2a", "m2a_rel", "clade_c", "clade_d"),
    ("m0", "m3", "m3_three_classes", "clade_d"),
    ("m1a", "m3", "branch_site_b"),
    ("m2a_rel", "m3_three_classes"),
    ("m7", "m8a", "m8"),
    ("m0", "branch", "free_ratio"),
    ("branch", "clade_c"),
    ("m1a", "branch_site_a_null", "branch_site_a", "branch_site_b"),
)
CODEML_MODELS = ("m0", "m1a", "m2a", "m7", "m8", "branch", "clade_c")
SAME_LIKELIHOOD = 0.01


def fit_models(alignment, tree, models=MODELS):
    """Return the fits of `models` by name. Each is fitted alone, with no help from another's optimum."""
    gene, fits = GeneAnalyser(alignment, tree), {}
    for name in models:
        options = AnalysisOptions((name,), codon_frequencies="f3x4")
        fits[name] = ModelFitter(gene.get_fit_cache(options), options, None, encode_branch_labels(tree)).fit(
            name
        )
    return fits


def optimise_from_random_starts(fit, m0, rng):
    """Return the log-likelihoods of ten coarse optimisations of `fit`'s model from random starts.

    The best one is converged fully and comes first. `m0` is the fit whose branch lengths are perturbed.
    """
    points = [draw_random_point(fit, m0, rng) for _ in range(10)]
    optima = [maximise(fit.objective, point, tolerance=COARSE_TOLERANCE) for point in points]
    best, *others = sorted(optima, key=lambda optimum: -optimum.log_likelihood)
    best = maximise(fit.objective, best.point, best.hessian)
    fit.objective.release_memory()
    return [optimum.log_likelihood for optimum in (best, *others)]


def draw_random_point(fit, m0, rng):
    """Return a point for `fit`'s model with random parameters, and `m0`'s lengths times random factors."""
    coordinates, values = fit.objective.coordinates, {}
    for parameter in coordinates.mixture.parameters:
        if parameter.kind == "proportion":
            free = rng.uniform(0.02, 0.98) * (
                1 - sum(values[name] for name in parameter.preceding_proportions)
            )
        else:
            low, high = (
                (1.0, 6.0)
                if parameter.name == "kappa"
                else (max(parameter.lower_bound, 0.02), min(parameter.upper_bound, 10.0))
            )
            free = np.exp(rng.uniform(np.log(low), np.log(high)))
        values[parameter.name] = values.get(parameter.offset_parameter, 0.0) + free
    times = (m0.branch_times + 0.002) * rng.lognormal(0.0, 0.3, len(m0.branch_times))
    return coordinates.encode_point(values, times)


def compute_nested_shortfalls(fits):
    """Return, by model name, how far each of `fits` is below the best model nested in it, or 0."""
    pairs = {(small, large) for chain in CHAINS for n, large in enumerate(chain) for small in chain[:n]}
    return {
        name: max(
            [
                0.0,
                *(
                    fits[small].log_likelihood - fit.log_likelihood
                    for small, large in pairs
                    if large == name and small in fits
                ),
            ]
        )
        for name, fit in fits.items()
    }


def print_table(header, rows):
    print(format_table(header, rows))


def load_or_compute(directory, name, compute):
    """Return the JSON value `name` in `directory`, after storing `compute()` there if it is absent."""
    if not (path := Path(directory, f"{name}.json")).exists():
        path.write_text(json.dumps(compute()))
    return json.loads(path.read_text())


def compare_with_random_starts(genes, taxa, models, cache_directory):
    """Print how far `models` end below random starts on the first `genes` genes, cut to `taxa` taxa."""
    below_random, below_nested, failed = ({name: [] for name in models} for _ in range(3))
    for number in range(genes):
        gene, alignment, tree = load_isopod(get_data_directory(), number, taxa)
        fits = fit_models(alignment, tree, ("m0", *models))
        for name in models:
            rng = np.random.default_rng([number, MODELS.index(name)])
            compute_reference = partial(optimise_from_random_starts, fits[name], fits["m0"], rng)
            values = np.array(load_or_compute(cache_directory, f"{gene}-{taxa}-{name}", compute_reference))
            below_random[name].append(values.max() - fits[name].log_likelihood)
            below_nested[name].append(compute_nested_shortfalls(fits)[name])
            failed[name] += list(values < max(values.max(), fits[name].log_likelihood) - 0.5)
        gaps = {name: max(below_random[name][-1], below_nested[name][-1]) for name in models}
        print(
            number,
            gene,
            {name: f"{gap:.3f}" for name, gap in gaps.items() if gap > SAME_LIKELIHOOD},
            flush=True,
        )
    print_table(
        ["Model", "Misses", "Largest shortfall", "Below a nested model", "Random starts over 0.5 short"],
        [
            [
                name,
                sum(gap > SAME_LIKELIHOOD for gap in below_random[name]),
                f"{max(0.0, *below_random[name]):.4f}",
                sum(gap > SAME_LIKELIHOOD for gap in below_nested[name]),
                f"{np.mean(failed[name]):.0%}",
            ]
            for name in models
        ],
    )


def run_codeml(alignment, tree, name):
    """Return codeml's log-likelihood and CPU seconds for the model `name`."""
    with tempfile.TemporaryDirectory() as directory:
        run = start_codeml(Path(directory, "run"), alignment, tree, name, 1, CodonFreq=2).wait(np.inf)
        return run.log_likelihood, run.seconds


def compare_with_codeml(seconds, cache_directory):
    """Print evobatch's log-likelihoods less codeml's, on as many genes as codeml fits in `seconds`."""
    gaps, number = {name: [] for name in CODEML_MODELS}, 0
    while seconds > 0 and number < 50:
        gene, alignment, tree = load_isopod(get_data_directory(), number, 12)
        for name, fit in fit_models(alignment, tree, CODEML_MODELS).items():
            if seconds > 0:
                codeml_log_likelihood, spent = load_or_compute(
                    cache_directory, f"{gene}-codeml-{name}", partial(run_codeml, alignment, tree, name)
                )
                seconds -= spent
                gaps[name].append(fit.log_likelihood - codeml_log_likelihood)
                print(gene, name, f"{gaps[name][-1]:+.4f}", f"{spent:.0f} s", flush=True)
        number += 1
    print_table(
        ["Model", "Genes", f"Within {SAME_LIKELIHOOD}", "Higher", "Lower", "Smallest gap", "Largest gap"],
        [
            [
                name,
                len(model_gaps),
                *map(
                    np.sum,
                    (
                        abs(model_gaps) <= SAME_LIKELIHOOD,
                        model_gaps > SAME_LIKELIHOOD,
                        model_gaps < -SAME_LIKELIHOOD,
                    ),
                ),
                f"{model_gaps.min():+.3f}",
                f"{model_gaps.max():+.3f}",
            ]
            for name, listed in gaps.items()
            if len(model_gaps := np.array(listed))
        ],
    )


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("part", choices=["starts", "codeml"])
    parser.add_argument("--genes", type=int, default=50)
    parser.add_argument("--taxa", type=int, default=0, help="cut each gene to this many")
    parser.add_argument("--models", nargs="+", default=MODELS)
    parser.add_argument("--seconds", type=float, default=3600, help="of CPU time for codeml")
    parser.add_argument("--runs", help="directory that caches the reference fits")
    arguments = parser.parse_args()
    with limit_blas_threads(), tempfile.TemporaryDirectory() as scratch:
        if arguments.part == "starts":
            compare_with_random_starts(
                arguments.genes, arguments.taxa, arguments.models, arguments.runs or scratch
            )
        else:
            compare_with_codeml(arguments.seconds, arguments.runs or scratch)


if __name__ == "__main__":
    main()
