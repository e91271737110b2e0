"""The plan's estimate of memory, against the allocations of real fits."""

import tracemalloc

import pytest

from benchmarks.codon import simulate_gene
from benchmarks.codon_data import label_clade
from evobatch.codon.analysis import GeneAnalyser, warm_up
from evobatch.codon.confirmation import confirm_tests
from evobatch.codon.models.analysis_plan import AnalysisOptions, AnalysisPlan
from evobatch.codon.models.catalogue import MODELS
from evobatch.codon.traits import substitution_mapping
from evobatch.studies.common.codon_costs import estimate_fit_memory


@pytest.mark.parametrize("name", MODELS)
def test_confirmation_never_lowers_the_estimate(name):
    plain, confirmed = (
        estimate_fit_memory(AnalysisPlan(AnalysisOptions((name,), confirm=confirm)), 20, 6000)
        for confirm in (False, True)
    )
    assert 0 < plain <= confirmed <= 3 * plain


@pytest.mark.slow
@pytest.mark.parametrize("name", ["m0", "m2a", "branch_site_a", "relax", "pgbsm"])
def test_the_estimate_is_within_a_factor_of_three_of_the_peak(name):
    alignment, tree, trait = simulate_gene(16, 600)
    options, analyser = AnalysisOptions((name,)), GeneAnalyser(alignment, label_clade(tree))
    warm_up()
    substitution_mapping.warm_up()
    tracemalloc.start()
    try:
        confirm_tests(analyser, analyser.analyse(trait, options), options, max_p_value=1.0)
        _, peak_bytes = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    assert 1 / 3 < estimate_fit_memory(AnalysisPlan(options), 16, 16 * 600) / peak_bytes < 3
