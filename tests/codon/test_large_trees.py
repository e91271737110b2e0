"""The algorithms for trees of hundreds of taxa give the same fits as those for small trees."""

import numpy as np
import pytest

from benchmarks.codon import simulate_gene as simulate_balanced_gene
from benchmarks.codon_data import label_clade
from evobatch.codon.analysis import analyse_alignment
from evobatch.codon.engine import class_likelihoods
from evobatch.codon.fitting import hessian
from evobatch.codon.models.analysis_plan import AnalysisOptions
from evobatch.codon.models.catalogue import MODELS
from tests.codon.test_confirmation import TREE, simulate_gene

pytestmark = pytest.mark.filterwarnings("error::RuntimeWarning")
QUICK_MODEL_NAMES = ("branch", "free_ratio", "m2a", "branch_site_a")


@pytest.mark.parametrize(
    "name",
    [pytest.param(name, marks=[pytest.mark.slow] * (name not in QUICK_MODEL_NAMES)) for name in MODELS],
)
def test_a_low_rank_hessian_and_batches_of_classes_do_not_change_a_fit(name, monkeypatch):
    alignment = simulate_gene("m2a", {"kappa": 3.0, "omega0": 0.1, "omega2": 4.0, "p0": 0.6, "p2": 0.2})
    arguments = alignment, TREE, np.array([1, 0, 0, 0, 0, 0]), AnalysisOptions((name,))
    expected = analyse_alignment(*arguments)
    monkeypatch.setattr(hessian, "MAX_DENSE_SIZE", 0)
    monkeypatch.setattr(class_likelihoods, "MAX_MATRIX_COUNT", 1)
    analysis = analyse_alignment(*arguments)
    for model_name, fit in analysis.fits.items():
        assert fit.has_converged
        assert fit.log_likelihood == pytest.approx(expected.fits[model_name].log_likelihood, abs=0.01)
    for report_name, sites in analysis.sites.items():
        np.testing.assert_allclose(sites.posterior, expected.sites[report_name].posterior, atol=0.02)


@pytest.mark.slow
def test_the_branch_model_on_160_taxa_reaches_the_log_likelihood_of_codeml():
    alignment, tree, _ = simulate_balanced_gene(160, 31)
    analysis = analyse_alignment(alignment, label_clade(tree), None, AnalysisOptions(("branch",)))
    assert analysis.fits["branch"].has_converged
    assert analysis.fits["branch"].log_likelihood == pytest.approx(-4750.9655, abs=0.002)
