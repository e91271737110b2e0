"""The trait test on public genes: unrelated traits must not reject, and known cases must."""

import pytest

from benchmarks.calibration import run_known_gene_test, run_unrelated_trait_tests


@pytest.mark.slow
def test_random_traits_have_the_nominal_false_positive_rate(real_data):
    tests = run_unrelated_trait_tests(real_data, every=9)
    assert len(tests) > 450
    assert 0.02 <= (tests.rank_p_value <= 0.05).mean() <= 0.07
    assert (tests.p_value >= tests.rank_p_value).all()
    assert (tests.p_value <= 0.01).mean() <= 0.02
    assert tests.has_site.mean() <= 0.05


@pytest.mark.parametrize("name", ["pepc", "prestin", "amaranth", "lim2"])
@pytest.mark.slow
def test_known_genes_reject_with_their_known_sites_ranked_highest(real_data, name):
    result, ranks = run_known_gene_test(real_data, name)
    assert result.p_value <= 0.005
    assert all(rank <= 10 for rank in ranks)
