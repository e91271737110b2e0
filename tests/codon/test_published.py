"""Real genes against codeml, and against Jones et al. (2020) as computed by an independent implementation."""

import shutil
from dataclasses import replace

import numpy as np
import pytest

from benchmarks.codon_data import load_gene
from benchmarks.codon_peers import read_codeml_site_posteriors, start_codeml
from evobatch.codon.analysis import GeneAnalyser, analyse_alignment
from evobatch.codon.models.analysis_plan import AnalysisOptions
from evobatch.codon.reading_frame import build_codon_alignment
from evobatch.formats.molecular.newick import parse_newick
from evobatch.formats.molecular.sequence_files import read_sequences
from tests.reference import codon as reference
from tests.reference.codon_cases import PAPER_MODEL_NAMES, simulate_test_gene

PHYTOCHROME_LOG_LIKELIHOODS = (
    -29357.472,
    -28817.548,
    -28739.305,
    -28707.974,
    -28705.26,
    -29095.695,
    -29084.359,
    -28805.913,
)
MTDNA_LOG_LIKELIHOODS = (
    -92006.190,
    -89162.043,
    -88880.165,
    -88719.422,
    -88678.24,
    -90846.604,
    -90845.294,
    -89134.822,
)
# Log-likelihoods from codeml 4.9j, with the colobine stem as foreground.
LYSOZYME_LOG_LIKELIHOODS = {
    "m0": -902.720390,
    "m3": -896.583927,
    "branch_site_a_null": -898.895673,
    "branch_site_a": -898.166390,
    "branch_site_b": -896.276496,
}
needs_codeml = pytest.mark.skipif(not shutil.which("codeml"), reason="needs codeml, from the package paml")


def list_log_likelihoods(result):
    """Return the log-likelihood of each fit in the analysis `result`."""
    return [fit.log_likelihood for fit in result.fits.values()]


@pytest.mark.slow
def test_phytochrome(real_data):
    alignment, tree, trait = load_gene(real_data, "phytochrome")
    analyser = GeneAnalyser(alignment, tree)
    result = analyser.analyse(
        trait, AnalysisOptions(PAPER_MODEL_NAMES, faster_foreground=True, standard_errors=False)
    )
    np.testing.assert_allclose(list_log_likelihoods(result), PHYTOCHROME_LOG_LIKELIHOODS, atol=0.01, rtol=0)
    assert result.fits["pgbsm_null"].phenotype_log_likelihood == pytest.approx(-3.840, abs=0.01)
    assert result.tests["pgbsm"].p_value > 0.05
    assert not result.sites["bw"].is_discovered.any()
    unconstrained_result = analyser.analyse(
        trait, AnalysisOptions(("branch_site_b",), standard_errors=False, site_posteriors=False)
    )
    # Model B's maximum lies above the published optimum, as the slow reference confirms.
    fit, weights = unconstrained_result.fits["branch_site_b"], np.ones(1)
    arguments = (
        alignment,
        unconstrained_result.position_frequencies,
        tree,
        fit.branch_lengths,
        unconstrained_result.foreground_labels[None],
        weights,
    )
    reference_log_likelihood = reference.compute_total_log_likelihood(
        reference.compute_class_log_likelihoods("branch_site_b", fit.estimates, *arguments), weights
    )
    assert fit.log_likelihood == pytest.approx(reference_log_likelihood, abs=1e-6)
    assert reference_log_likelihood == pytest.approx(-28803.540, abs=0.01)
    assert "slower foreground" in unconstrained_result.warnings[0]


@pytest.mark.slow
def test_mtdna(real_data):
    alignment, tree, trait = load_gene(real_data, "mtdna")
    result = analyse_alignment(
        alignment, tree, trait, AnalysisOptions(PAPER_MODEL_NAMES, false_discoveries=2, standard_errors=False)
    )
    np.testing.assert_allclose(list_log_likelihoods(result), MTDNA_LOG_LIKELIHOODS, atol=0.01, rtol=0)
    discovered_sites = {
        name: set(alignment.site_numbers[result.sites[name].is_discovered]) for name in ("cw", "bw")
    }
    assert discovered_sites["cw"] == {32, 1853, 1852, 2443, 1557, 2742, 2708, 30, 3211, 1230, 1790}
    assert discovered_sites["bw"] == {765, 2350, 1271, 1058, 1545, 1097}
    stem_lengths = [
        result.fits[name].branch_lengths[result.foreground_labels > 0][0] for name in ("pgbsm_null", "pgbsm")
    ]
    np.testing.assert_allclose(stem_lengths, [2.17, 1.24], atol=0.01)


@pytest.fixture(scope="module")
def lysozyme(real_data):
    alignment, _ = build_codon_alignment(
        read_sequences(real_data / "lysozyme" / "lysozymeSmall.nuc"), genetic_code=1
    )
    tree = replace(parse_newick("((a,b),((c,d)#1,e),(f,g));"), tip_names=alignment.names)
    return (
        alignment,
        tree,
        analyse_alignment(alignment, tree, None, AnalysisOptions(tuple(LYSOZYME_LOG_LIKELIHOODS))),
    )


def test_lysozyme(lysozyme):
    result = lysozyme[2]
    np.testing.assert_allclose(
        list_log_likelihoods(result), list(LYSOZYME_LOG_LIKELIHOODS.values()), atol=1e-3, rtol=0
    )
    assert result.fits["branch_site_a"].branch_lengths[result.foreground_labels > 0] == pytest.approx(
        0.078, abs=0.002
    )


def check_against_codeml(run_directory, alignment, tree, result, model_name):
    """Assert that codeml reaches the log-likelihood of `model_name` in `result`, and return codeml's run."""
    run = start_codeml(run_directory, alignment, tree, model_name, method=0).wait(timeout_seconds=120)
    assert result.fits[model_name].log_likelihood == pytest.approx(run.log_likelihood, abs=2e-3)
    return run


@needs_codeml
@pytest.mark.slow
def test_site_posteriors_of_model_a_equal_codemls(tmp_path, lysozyme):
    naive, bayes = read_codeml_site_posteriors(
        check_against_codeml(tmp_path / "run", *lysozyme, "branch_site_a")
    )
    np.testing.assert_allclose(lysozyme[2].sites["branch_site_a_naive"].posterior, naive, atol=0.01)
    np.testing.assert_allclose(lysozyme[2].sites["branch_site_a"].posterior, bayes, atol=0.01)


@needs_codeml
def test_gaps_and_ambiguity_codes_are_read_as_codeml_reads_them(tmp_path):
    tree, rng = parse_newick("(a,b,(c,e));"), np.random.default_rng(0)
    alignment = simulate_test_gene(150, 4).alignment.select_taxa(tree.tip_names)
    bases = alignment.base_sets.copy()
    bases[rng.random(bases.shape[:2]) < 0.1] = 15
    bases[(rng.random(bases.shape) < 0.1) & (bases <= 2)] = 3
    alignment = replace(alignment, base_sets=bases)
    check_against_codeml(
        tmp_path / "run",
        alignment,
        tree,
        analyse_alignment(alignment, tree, None, AnalysisOptions(("m0",))),
        "m0",
    )
