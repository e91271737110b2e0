"""A model reuses the work of its nested models, with the result that it would have alone."""

from dataclasses import replace

import pytest

from evobatch.codon.analysis import GeneAnalyser
from evobatch.codon.fitting.estimates import summarise_fit
from evobatch.codon.fitting.fitter import ModelFitter
from evobatch.codon.models.analysis_plan import AnalysisOptions
from tests.codon.test_confirmation import TREE, simulate_gene


def fit_m2a(**values):
    """Return the fit of M2a to a gene that is simulated under it at `values`."""
    options = AnalysisOptions(("m2a",))
    analyser = GeneAnalyser(simulate_gene("m2a", {"kappa": 3.0, "omega0": 0.1, **values}), TREE)
    return ModelFitter(analyser.get_fit_cache(options), options, None, None).fit("m2a")


def test_a_fit_that_equals_its_null_shares_its_standard_errors():
    fit = fit_m2a(omega0=0.3, omega2=1.0, p0=1.0, p2=0.0)
    assert fit.nested_fit is not None
    shared, separate = (
        summarise_fit(candidate, 0.0, standard_errors=True).standard_errors
        for candidate in (fit, replace(fit, nested_fit=None))
    )
    assert shared["kappa"] > 0
    assert shared == pytest.approx(separate, rel=0.03, nan_ok=True)


def test_a_fit_above_its_null_has_its_own_standard_errors():
    fit = fit_m2a(omega2=6.0, p0=0.6, p2=0.2)
    assert fit.nested_fit is None
    assert summarise_fit(fit, 0.0, standard_errors=True).standard_errors["omega2"] > 0
