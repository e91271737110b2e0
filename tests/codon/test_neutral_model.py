"""Exchange rates, multi-nucleotide changes and synonymous rate classes, in any model."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from evobatch.codon.analysis import GeneAnalyser
from evobatch.codon.genetic_code import get_genetic_code
from evobatch.codon.models.analysis_plan import AnalysisOptions
from evobatch.codon.mutation import MuseGaut, compute_codon_frequencies, correct_for_stop_codons
from evobatch.codon.simulation.alignments import simulate_model
from tests.codon.test_likelihood import (
    LikelihoodCase,
    check_gradient,
    genetic_codes,
    seeds,
)
from tests.reference.codon_cases import (
    EIGHT_TIP_TREE,
    POSITION_FREQUENCIES,
    TRAIT_CODES,
    make_mixture,
    simulate_test_gene,
)

ALL_EXTENSIONS = {"nucleotide_model": "gtr", "multinucleotide_changes": True, "synonymous_rate_classes": 2}


@pytest.mark.parametrize(
    ("name", "frequency_model", "options"),
    [
        ("branch", "f61", ALL_EXTENSIONS),
        ("pgbsm_null", "cf3x4", ALL_EXTENSIONS),
        ("pgbsm", "f3x4_mg", {"nucleotide_model": "gtr", "synonymous_rate_classes": 2}),
    ],
)
@settings(max_examples=2)
@given(seeds, genetic_codes)
def test_likelihood_and_gradient_equal_their_references(name, frequency_model, options, seed, genetic_code):
    case = LikelihoodCase((name,), seed, genetic_code, 3, 20, frequency_model=frequency_model, **options)
    case.assert_matches_reference()
    check_gradient(case.objective, case.point, case.rng.normal(size=(3, len(case.point))))


@settings(max_examples=10)
@given(seeds, genetic_codes)
def test_corrected_frequencies_give_the_observed_bases_among_sense_codons(seed, code_number):
    code, observed = get_genetic_code(code_number), np.random.default_rng(seed).dirichlet([8] * 4, 3)
    codon_frequencies = compute_codon_frequencies(code, correct_for_stop_codons(code, observed))
    expected = [np.bincount(bases, codon_frequencies) for bases in code.base_indices.T]
    np.testing.assert_allclose(expected, observed, atol=1e-8)


@settings(max_examples=10)
@given(st.floats(0.1, 20), st.floats(0, 1), st.floats(0, 1))
def test_ratios_count_double_and_triple_mutations_for_each_single_one(kappa, double_ratio, triple_ratio):
    mutation = MuseGaut(code := get_genetic_code(1), POSITION_FREQUENCIES)
    rates = mutation.build_matrix(
        {"kappa": kappa, "double_ratio": double_ratio, "triple_ratio": triple_ratio}
    )
    flux = mutation.codon_frequencies[:, None] * rates
    np.testing.assert_allclose(flux, flux.T, atol=1e-15)
    totals = np.bincount(code.difference_counts.ravel(), flux.ravel())
    np.testing.assert_allclose(totals / totals[1], [0, 1, double_ratio, triple_ratio], atol=1e-12)


def test_simulated_parameters_are_recovered():
    values = {"kappa": 4.0, "rate_at": 0.5, "rate_cg": 1.0, "rate_ct": 2.0, "rate_gt": 1.5, "omega": 0.3}
    values |= {"double_ratio": 0.1, "triple_ratio": 0.05, "synonymous_ratio1": 0.15, "synonymous_p1": 0.7}
    simulation = simulate_model(
        make_mixture("m0", **ALL_EXTENSIONS),
        values,
        mutation=MuseGaut(get_genetic_code(1), POSITION_FREQUENCIES),
        tree=EIGHT_TIP_TREE,
        site_count=2000,
        generator=np.random.default_rng(0),
    )
    assert simulation.substitution_counts.sum() / 2000 == pytest.approx(
        EIGHT_TIP_TREE.branch_lengths.sum(), rel=0.08
    )
    options = AnalysisOptions(("m0",), codon_frequencies="cf3x4", **ALL_EXTENSIONS)
    fit = GeneAnalyser(simulation.alignment, EIGHT_TIP_TREE).analyse(options=options).fits["m0"]
    for name, value in values.items():
        assert abs(fit.estimates[name] - value) < 3.5 * fit.standard_errors[name] < value, name


@pytest.mark.slow
def test_every_kind_of_model_gains_from_the_extensions_and_stays_above_its_null():
    analyser = GeneAnalyser(simulate_test_gene(50, 3).alignment, EIGHT_TIP_TREE)
    models = ("m2a", "pgbsm", "branch_site_a", "free_ratio")
    plain, extended = (
        analyser.analyse(
            TRAIT_CODES, AnalysisOptions(models, standard_errors=False, ancestors=True, **options)
        )
        for options in ({}, ALL_EXTENSIONS)
    )
    for name, fit in extended.fits.items():
        assert fit.log_likelihood > plain.fits[name].log_likelihood
        assert fit.parameter_count == plain.fits[name].parameter_count + 8
        assert (extended.ancestors[name].codons == plain.ancestors[name].codons).mean() > 0.85
        np.testing.assert_allclose(extended.ancestors[name].probability[:8], 1.0, atol=1e-4)
    for name, test in extended.tests.items():
        assert (
            extended.fits[name].aic - extended.fits[test.null_name].aic <= 2 * test.degrees_of_freedom + 1e-5
        )
