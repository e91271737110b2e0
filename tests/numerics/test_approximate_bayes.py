import numpy as np
import pytest
from scipy.stats import norm

from evobatch.numerics.approximate_bayes import ReferenceTable, compute_credible_interval


@pytest.fixture(scope="module")
def table():
    """A standard normal parameter measured four times with unit variance, and a parameter with no effect."""
    generator = np.random.default_rng(0)
    quantiles = generator.random((20_000, 2))
    return ReferenceTable(quantiles, norm.ppf(quantiles[:, :1]) + generator.standard_normal((20_000, 4)))


@pytest.mark.parametrize("observed", [[0, 0, 0, 0], [0.5, 2, 1, 1.5], [-1, -2, 0, -0.5]])
def test_intervals_match_the_conjugate_posterior(table, observed):
    posterior = table.sample_posterior(np.array(observed, float))
    informed, uninformed = compute_credible_interval(posterior.quantiles).T
    assert norm.ppf(informed) == pytest.approx(norm.ppf([0.05, 0.95], sum(observed) / 5, 5**-0.5), abs=0.2)
    assert uninformed == pytest.approx([0.05, 0.95], abs=0.05)
    assert table.compute_fit_p_value(np.array(observed, float), posterior) > 0.1


@pytest.mark.slow
def test_intervals_cover_the_truth(table, monkeypatch):
    monkeypatch.setattr("evobatch.numerics.approximate_bayes.COVERAGE_TRIALS", 600)
    assert table.estimate_coverage() == pytest.approx(0.9, abs=0.035)


def test_data_from_another_model_do_not_fit(table):
    observed = np.array([4.0, -4, 4, -4])
    assert table.compute_fit_p_value(observed, table.sample_posterior(observed)) < 0.01


def test_constant_statistics_return_the_prior():
    table = ReferenceTable(np.random.default_rng(1).random((1000, 1)), np.zeros((1000, 3)))
    posterior = table.sample_posterior(np.zeros(3))
    assert compute_credible_interval(posterior.quantiles)[:, 0] == pytest.approx([0.05, 0.95], abs=0.06)
    assert table.compute_fit_p_value(np.zeros(3), posterior) == 1
