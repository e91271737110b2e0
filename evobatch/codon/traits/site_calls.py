"""The p-values and discovered sites of lineage models, as determined by the trait test."""

from collections.abc import Collection
from typing import NamedTuple

import numpy as np

from evobatch.association.options import HYPOTHESES
from evobatch.association.records import TraitTestResult
from evobatch.codon.models.catalogue import get_model
from evobatch.codon.models.declaration import ModelOptions
from evobatch.codon.records import GeneAnalysis
from evobatch.numerics.arrays import BoolArray, Float64Array


class SiteCall(NamedTuple):
    """The final decision on one component's sites. Both arrays have shape (site,)."""

    test_name: str  # the test that must also reject for a site to be discovered
    posterior: Float64Array  # NaN where the model was not fitted, or has no such class
    is_discovered: BoolArray


def get_calibrated_p_value(
    test_name: str, trait_test: TraitTestResult, analysis: GeneAnalysis | None
) -> float:
    """Return the p-value of the test `test_name` according to `trait_test`.

    A model that takes its foreground from the trait claims more than association, so its p-value is the
    larger of the trait test's and its own in `analysis`. If `analysis` is None, the trait test's alone is
    returned. A single-component model gets the p-value of that component's hypothesis.
    """
    model = get_model(test_name)
    if model.component_and_parent:
        return trait_test.hypothesis_p_values[model.component_and_parent[0]]
    if model.needs_foreground and analysis:
        return max(trait_test.p_value, analysis.tests[test_name].p_value)
    return trait_test.p_value


def call_sites(
    analysis: GeneAnalysis | None,
    trait_test: TraitTestResult | None,
    trait_test_names: Collection[str],
    model_options: ModelOptions,
) -> dict[str, SiteCall]:
    """Combine the models' site classifications with the trait test's discovered sites.

    Parameters
    ----------
    analysis, trait_test
        The gene's model fits and trait test; either is None if it was not run.
    trait_test_names
        The names of the models' tests that the trait test decides.
    model_options
        Its `components` are the trait-associated site classes that the PG-BSM reports.

    Returns
    -------
    dict
        A `SiteCall` for each site classification, by a name such as "cw" or "m8": the name of its test, and
        each site's posterior and whether it is discovered, both of shape (site,).
    """
    reports = analysis.sites if analysis else {}
    calls = {
        name: SiteCall(classification.test_name, classification.posterior, classification.is_discovered)
        for name, classification in reports.items()
    }
    if trait_test is None:
        return calls
    sites, missing_posterior = trait_test.sites, np.full(len(trait_test.sites.is_discovered), np.nan)
    for name, call in calls.items():
        if call.test_name in trait_test_names:
            calls[name] = call._replace(is_discovered=call.is_discovered & sites.is_discovered)
    site_components = np.array([HYPOTHESES[name].component for name in trait_test.hypothesis_p_values])[
        sites.hypothesis_indices
    ]
    for test_name in trait_test_names:
        if get_model(test_name).has_change_maps and not get_model(test_name).component_and_parent:
            fitted_components = [
                report.name for report in get_model(test_name).list_site_reports(model_options)
            ]
            for name in dict.fromkeys([*fitted_components, *site_components[sites.is_discovered].tolist()]):
                posterior = calls[name].posterior if name in calls else missing_posterior
                calls[name] = SiteCall(test_name, posterior, sites.is_discovered & (site_components == name))
    return calls
