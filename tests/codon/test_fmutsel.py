"""FMutSel and FMutSel0 against their definition, finite differences and codeml."""

import shutil
from dataclasses import replace

import numpy as np
import pytest
from scipy.linalg import expm

from benchmarks.codon_peers import start_codeml
from evobatch.codon.analysis import GeneAnalyser
from evobatch.codon.confirmation import confirm_tests
from evobatch.codon.fitting.fitter import ModelFitter
from evobatch.codon.genetic_code import get_genetic_code
from evobatch.codon.models.analysis_plan import AnalysisOptions
from evobatch.codon.models.catalogue import get_model
from evobatch.codon.neutral_model import FMUTSEL_FREQUENCY_MODELS
from evobatch.formats.molecular.newick import parse_newick
from tests.codon.test_likelihood import check_gradient
from tests.reference.codon import compute_logs_by_pruning
from tests.reference.codon_cases import (
    EIGHT_TIP_TREE,
    MARKED_BRANCHES,
    TRAIT_CODES,
    draw_parameter_values,
    simulate_test_gene,
)

TREE = parse_newick("((a:.2,b:.3):.2,c:.3,d:.4);")
CODE = get_genetic_code(1)
TRANSITIONS = ({"A", "G"}, {"C", "T"})


def simulate_analyser(site_count):
    """Return the analyser of a gene of `site_count` codons on `TREE`, simulated under M0."""
    simulation = simulate_test_gene(site_count, 1, TREE, None, "m0", {"kappa": 3.0, "omega": 0.3})
    return GeneAnalyser(simulation.alignment, TREE)


def build_reference_generator(estimates, frequencies):
    """Return Yang and Nielsen's scaled rate matrix at `estimates`, and the fitness of each codon."""
    bias = {base: estimates.get(f"mutation_bias_{base.lower()}", 1.0) for base in "TCAG"}
    fitness = np.log(frequencies / [np.prod([bias[base] for base in codon]) for codon in CODE.codons])
    rates = np.zeros((61, 61))
    for source, target in np.argwhere(CODE.difference_counts == 1):
        (bases,) = (
            pair for pair in zip(CODE.codons[source], CODE.codons[target], strict=True) if len(set(pair)) > 1
        )
        gain = fitness[target] - fitness[source]
        rates[source, target] = (
            bias[bases[1]]
            * (estimates["kappa"] if set(bases) in TRANSITIONS else 1)
            * (1 if CODE.amino_acids[source] == CODE.amino_acids[target] else estimates["omega"])
            * (gain / -np.expm1(-gain) if gain else 1)
        )
    return (rates - np.diag(rates.sum(axis=1))) / (frequencies @ rates.sum(axis=1)), fitness


@pytest.mark.parametrize("frequency_model", FMUTSEL_FREQUENCY_MODELS)
def test_the_fitted_likelihood_is_that_of_the_definition(frequency_model):
    analyser = simulate_analyser(400)
    analysis = analyser.analyse(
        options=AnalysisOptions(("m0",), codon_frequencies=frequency_model, standard_errors=False)
    )
    fit, frequencies = analysis.fits["m0"], analysis.codon_frequencies
    generator, fitness = build_reference_generator(fit.estimates, frequencies)
    tip_partials = CODE.match_codons(analyser.alignment.base_sets).astype(float)
    matrices = [expm(generator * length) for length in fit.branch_lengths]
    expected = compute_logs_by_pruning(TREE, tip_partials, matrices, frequencies).sum()
    assert fit.log_likelihood == pytest.approx(expected, abs=1e-3)
    assert fit.has_converged
    factor_count = {"fmutsel0_ml": 19, "fmutsel_ml": 60}.get(frequency_model, 0)
    assert fit.parameter_count == 5 + 2 + 3 + factor_count

    observed = tip_partials.mean(axis=(0, 1))
    if frequency_model == "fmutsel":
        np.testing.assert_allclose(frequencies, observed, atol=1e-8)
    elif frequency_model == "fmutsel0":
        np.testing.assert_allclose(CODE.is_synonymous @ frequencies, CODE.is_synonymous @ observed, atol=1e-8)
    if frequency_model.startswith("fmutsel0"):
        assert abs(fitness[:, None] - fitness)[CODE.is_synonymous].max() < 1e-9


@pytest.mark.parametrize(
    ("name", "frequency_model", "extensions"),
    [
        ("m2a", "fmutsel", {}),
        ("pgbsm_null", "fmutsel0_ml", {}),
        ("branch", "fmutsel_ml", {"nucleotide_model": "gtr", "multinucleotide_changes": True}),
        ("m0", "fmutsel0", {"branch_lengths": "fixed", "synonymous_rate_classes": 2}),
    ],
)
def test_the_gradient_equals_finite_differences(name, frequency_model, extensions):
    rng, options = (
        np.random.default_rng(0),
        AnalysisOptions((name,), codon_frequencies=frequency_model, **extensions),
    )
    fit_cache = GeneAnalyser(simulate_test_gene(30, 2).alignment, EIGHT_TIP_TREE).get_fit_cache(options)
    objective = ModelFitter(fit_cache, options, None, MARKED_BRANCHES.astype(int)).build_objective(
        get_model(name)
    )
    values = draw_parameter_values(objective.coordinates.mixture, rng)
    point = objective.coordinates.encode_point(values, EIGHT_TIP_TREE.branch_lengths)
    check_gradient(objective, point, rng.normal(size=(3, len(point))))


@pytest.mark.skipif(not shutil.which("codeml"), reason="needs the package paml")
@pytest.mark.parametrize(
    ("frequency_model", "codeml_options"),
    [
        ("fmutsel", {"CodonFreq": 7}),
        pytest.param("fmutsel0", {"CodonFreq": 6}, marks=pytest.mark.slow),
    ],
)
def test_the_maximum_is_that_of_codeml(tmp_path, frequency_model, codeml_options):
    alignment = simulate_analyser(60).alignment
    alignment.base_sets[0, :5], alignment.base_sets[1, 7, 2] = 15, 3
    options = AnalysisOptions(("m0",), codon_frequencies=frequency_model, standard_errors=False)
    fit = GeneAnalyser(alignment, TREE).analyse(options=options).fits["m0"]
    run = start_codeml(tmp_path / "codeml", alignment, TREE, "m0", 0, **codeml_options).wait(np.inf)
    assert fit.log_likelihood == pytest.approx(run.log_likelihood, abs=0.01)


@pytest.mark.slow
def test_every_kind_of_model_gains_from_estimated_frequencies():
    analyser = GeneAnalyser(simulate_test_gene(50, 3).alignment, EIGHT_TIP_TREE)
    options = AnalysisOptions(
        ("m2a", "pgbsm", "branch", "fel"), codon_frequencies="fmutsel0", standard_errors=False, ancestors=True
    )
    observed = analyser.analyse(TRAIT_CODES, options)
    estimated = analyser.analyse(TRAIT_CODES, options := replace(options, codon_frequencies="fmutsel0_ml"))
    for name, fit in estimated.fits.items():
        assert fit.log_likelihood > observed.fits[name].log_likelihood
        assert fit.parameter_count == observed.fits[name].parameter_count + 19
        np.testing.assert_allclose(estimated.ancestors[name].probability[:8], 1.0, atol=1e-4)
    assert confirm_tests(analyser, estimated, options, 1.0).tests["branch"].degrees_of_freedom == 1
