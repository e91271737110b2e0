"""Pairwise likelihoods and estimates against a dense matrix exponential, and against codeml."""

import shutil
from dataclasses import replace

import numpy as np
import pytest
from scipy.linalg import expm
from scipy.optimize import minimize

from benchmarks.pairwise import run_pairwise_codeml
from evobatch.codon.frequencies import estimate_mutation_model
from evobatch.codon.genetic_code import get_genetic_code
from evobatch.codon.pairwise.estimation import estimate_pairs
from evobatch.codon.pairwise.options import PAIRWISE_FREQUENCY_MODELS, PARAMETER_BOUNDS, PairwiseOptions
from evobatch.codon.pairwise.pair_model import PairModel
from evobatch.codon.processes import build_rate_matrix
from evobatch.formats.molecular.newick import parse_newick
from evobatch.formats.molecular.sequences import encode_base_masks
from evobatch.phylo.alignment import CodonAlignment
from tests.reference.codon_cases import make_random_alignment, simulate_test_gene

PAIR_TREE, FIRST_PAIR = parse_newick("(a:.2,b:.3);"), np.array([[0, 1]])


def simulate_alignment(tree, site_count):
    """Return an alignment of `site_count` codons on `tree`, simulated under M0."""
    return simulate_test_gene(site_count, 1, tree, None, "m0", {"kappa": 3.0, "omega": 0.3}).alignment


def make_alignment(*rows):
    """Return the alignment of the nucleotide strings `rows`, under the standard code."""
    bases = np.array(list(map(encode_base_masks, rows))).reshape(len(rows), -1, 3)
    return CodonAlignment(tuple("abcd"[: len(rows)]), bases, np.arange(bases.shape[1]) + 1, 1)


def encode_codons(alignment):
    """Return the sense codon indices (taxon, site) of an `alignment` without ambiguities."""
    return get_genetic_code(alignment.genetic_code).match_codons(alignment.base_sets).argmax(axis=2)


def compute_reference_log_likelihood(alignment, frequency_model, distance, kappa, omega):
    """Return the log-likelihood of a two-sequence `alignment`, from the rate matrix of the tree models."""
    mutation, (first, second) = estimate_mutation_model(frequency_model, alignment), encode_codons(alignment)
    scale = mutation.compute_substitution_rate(omega, kappa)
    generator = build_rate_matrix(mutation.genetic_code, mutation.build_matrix(kappa), omega, scale)
    return np.log(mutation.codon_frequencies[first] * expm(distance * generator)[first, second]).sum()


@pytest.mark.parametrize("frequency_model", PAIRWISE_FREQUENCY_MODELS)
@pytest.mark.parametrize("genetic_code", [1, 2, 6])
def test_the_likelihood_is_that_of_the_matrix_exponential(frequency_model, genetic_code):
    alignment = make_random_alignment(PAIR_TREE, 300, genetic_code, np.random.default_rng(0))
    is_complete = (np.bitwise_count(alignment.base_sets) == 1).all(axis=(0, 2))
    alignment = replace(alignment, base_sets=alignment.base_sets[:, is_complete])
    codons = encode_codons(alignment)
    model = PairModel(get_genetic_code(genetic_code), frequency_model, codons[:1], codons[1:])
    centres = np.array([[0.05, 2.0, 0.5], [1.0, 0.4, 20.0], [3.0, 30.0, 0.1], [50.0, 2.0, 0.01]])
    points = centres[:, None] * [[1, 1, 1], [1.002, 1, 1], [1, 1.002, 0.998]]
    expected = [
        [compute_reference_log_likelihood(alignment, frequency_model, *point) for point in row]
        for row in points
    ]
    np.testing.assert_allclose(
        model.compute_log_likelihoods(np.zeros(4, dtype=int), points), expected, atol=5e-3
    )


@pytest.mark.parametrize("fixed", [{}, {"kappa": 2.0}, {"kappa": 2.0, "omega": 1.0}], ids=str)
def test_estimates_and_errors_are_those_of_the_reference_likelihood(fixed):
    alignment, names = (
        simulate_alignment(PAIR_TREE, 200),
        [name for name in PARAMETER_BOUNDS if name not in fixed],
    )

    def compute_loss(point):
        return -compute_reference_log_likelihood(
            alignment, "f3x4", **fixed, **dict(zip(names, np.exp(point), strict=True))
        )

    optimum = minimize(compute_loss, np.zeros(len(names)), method="L-BFGS-B", jac="3-point", tol=1e-12)
    actual = estimate_pairs(alignment, FIRST_PAIR, PairwiseOptions(fixed=fixed, standard_errors=True))
    np.testing.assert_allclose([actual[name][0] for name in names], np.exp(optimum.x), rtol=3e-4)
    assert actual["log_likelihood"] == pytest.approx(-optimum.fun, abs=1e-3)
    substitutions = actual["dn"] * actual["nonsynonymous_sites"] + actual["ds"] * actual["synonymous_sites"]
    assert substitutions == pytest.approx(200 * actual["distance"])

    steps = 1e-2 * np.eye(len(names))
    hessian = [
        [
            sum(a * b * compute_loss(optimum.x + a * row + b * column) for a in (1, -1) for b in (1, -1))
            / 4e-4
            for column in steps
        ]
        for row in steps
    ]
    name = "ds" if "omega" in fixed else "omega"
    assert actual[f"{name}_se"] == pytest.approx(
        actual[name] * np.linalg.inv(hessian)[-1, -1] ** 0.5, rel=0.01
    )


def test_pairs_without_information_have_no_ratio():
    sequence = "ATGGCTAAACCCGGGTTT"
    alignment = make_alignment(sequence + "---", sequence + "AAA", "ATGGCTAAACCCGGGTTAAAA", "-" * 18 + "AAA")
    pairs = np.array([[0, 1], [0, 2], [0, 3]])
    estimates = estimate_pairs(alignment, pairs, PairwiseOptions(standard_errors=True))
    assert estimates["codons"].tolist() == [6, 6, 0]
    np.testing.assert_allclose(estimates["omega"], [np.nan, 99, np.nan])
    assert estimates["dn"][0] == estimates["ds"][0] == 0 < estimates["dn"][1]
    assert np.isnan([estimates["dn"][2], *estimates["omega_se"]]).all()
    assert np.isnan(estimate_pairs(alignment, pairs[2:], PairwiseOptions())["ds"]).all()


@pytest.mark.skipif(not shutil.which("codeml"), reason="needs the package paml")
@pytest.mark.parametrize(("number", "frequency_model"), list(enumerate(PAIRWISE_FREQUENCY_MODELS)))
def test_estimates_equal_those_of_codeml(tmp_path, number, frequency_model):
    alignment = simulate_alignment(parse_newick("(a:.05,b:.2,c:.6);"), 150)
    # codeml drops this column from the pair without the gap too.
    alignment.base_sets[0, 0] = 15
    pairs, expected, _ = run_pairwise_codeml(tmp_path / "codeml", alignment, CodonFreq=number)
    complete = replace(
        alignment, base_sets=alignment.base_sets[:, 1:], site_numbers=alignment.site_numbers[1:]
    )
    actual = estimate_pairs(complete, pairs, PairwiseOptions(frequency_model))
    for name, values in expected.items():
        np.testing.assert_allclose(
            actual[name], values, atol=0.06 if name.endswith("sites") else 1e-3, err_msg=name
        )
