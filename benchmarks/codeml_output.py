"""Parse codeml's output, and measure how far evobatch's results are from it."""

import re
from typing import NamedTuple

import numpy as np

from evobatch.formats.molecular.newick import parse_newick

CONFIDENT = 0.9


class CodemlFit(NamedTuple):
    log_likelihood: float
    details: str  # its part of the file rst


class Agreement(NamedTuple):
    gain: float  # our log-likelihood less codeml's
    posterior_gap: float  # the largest, over the classes and both kinds of empirical Bayes; NaN with none
    omega_gap: float  # the same for posterior mean dN/dS
    confident: int  # ancestral codons to which codeml gives more than CONFIDENT
    different: int  # those of them where ours is another
    ancestor_gap: float  # the largest difference in their probability


def read_codeml_fits(directory, output="mlc"):
    """Return the fits in codeml's file `output` in `directory`, ordered by model and then by tree."""
    values = [float(text) for text in re.findall(r"lnL\(.*\):\s+(-[\d.]+)", (directory / output).read_text())]
    head, *parts = re.split(r"^TREE # +\d+", (directory / "rst").read_text(), flags=re.MULTILINE)
    return [CodemlFit(*pair) for pair in zip(values, parts or [head] * len(values), strict=True)]


def parse_site_tables(details):
    """Parse the rst text `details` into class probabilities (site, class) and mean dN/dS, by NEB or BEB."""
    tables = {}
    for kind, text in re.findall(r"\(([NB]EB)\) probabilities.*\n.*\n\n((?:.+\n)+)", details):
        rows = re.findall(r"^ *\d+ \S +([\d. ]+)\( *\d+\) *([\d.]*)", text, re.MULTILINE)
        tables[kind] = (
            np.array([row[0].split() for row in rows], float),
            np.array([row[1] or "nan" for row in rows], float),
        )
    return tables


def _index_clades(tree, names):
    """Map the set of tip `names` below each inner node of `tree` to its index among the inner nodes."""
    below = [frozenset([name]) for name in names]
    for children in tree.children[tree.tip_count :]:
        below.append(frozenset().union(*(below[child] for child in children)))
    return {tips: node for node, tips in enumerate(below[tree.tip_count :])}


def parse_ancestors(details, tree):
    """Parse `details` into codons and their probabilities, each of shape (site, inner node of `tree`)."""
    newick = re.search(r"tree with node labels.*\n(.*)", details)[1]
    numbers = np.array(re.findall(r"\) (\d+)", newick), int)
    codeml_tree = parse_newick(re.sub(r"\) \d+", ")", newick))
    clades = _index_clades(codeml_tree, [name.partition("_")[2] for name in codeml_tree.tip_names])
    columns = [numbers[clades[tips]] - tree.tip_count - 1 for tips in _index_clades(tree, tree.tip_names)]
    table = details.partition("Prob of best state at each node")[2].partition("Summary of changes")[0]
    rows = [re.findall(r"([TCAG]{3}) \S ([\d.]+) \(", line) for line in table.splitlines()]
    cells = np.array([row for row in rows if row])[:, columns]
    return cells[..., 0], cells[..., 1].astype(float)


def measure_agreement(dataset, model, codeml_fit):
    """Return the `Agreement` of `model` in `dataset`, which has one gene and one tree, with `codeml_fit`."""
    model_results = dataset.isel(gene=0).sel(model=model)
    gaps, omega_gaps = [np.nan], [np.nan]
    for kind, (classes, omegas) in parse_site_tables(codeml_fit.details).items():
        sites = model_results.sel(component=model if kind == "BEB" else f"{model}_naive")
        gaps.append(np.abs(sites.site_class_posterior.values[:, : classes.shape[1]] - classes).max())
        if "site_omega" in sites:
            omega_gaps.append(np.abs(sites.site_omega.values - omegas).max())
    counts = (0, 0, np.nan)
    if "Prob of best state" in codeml_fit.details:
        codons, probabilities = parse_ancestors(
            codeml_fit.details, parse_newick(model_results.fitted_tree.item())
        )
        evobatch_codons, is_confident = (
            model_results.codon.values[model_results.ancestral_codon.values.astype(int)],
            probabilities > CONFIDENT,
        )
        counts = (
            is_confident.sum(),
            (evobatch_codons != codons)[is_confident].sum(),
            np.abs(model_results.ancestral_probability.values - probabilities)[is_confident].max(),
        )
    gain = model_results.log_likelihood.item() - codeml_fit.log_likelihood
    return Agreement(gain, np.fmax.reduce(gaps), np.fmax.reduce(omega_gaps), *counts)
