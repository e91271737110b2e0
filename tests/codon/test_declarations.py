"""A model's declaration alone determines its fits, tests, reports and simulations."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest

from evobatch.cli import main
from evobatch.codon.engine.likelihood import MixtureLikelihood
from evobatch.codon.engine.patterns import SitePatterns
from evobatch.codon.engine.weighted_maps import make_single_map
from evobatch.codon.models.catalogue import ALL_COMPONENTS_OPTIONS, MODELS
from evobatch.codon.models.declaration import CodonModel, NestedModel, SiteReportSpec
from evobatch.codon.models.mixture import KAPPA, OMEGA, P1, SiteClass, SiteMixture
from tests.cli_helpers import load_results
from tests.reference.codon_cases import (
    EIGHT_TIP_TREE,
    MARKED_BRANCHES,
    draw_parameter_values,
    simulate_test_gene,
)

TOY_MODEL = CodonModel(
    name="toy",
    declare_mixture=lambda _: SiteMixture(
        (KAPPA, OMEGA, replace(P1, lower_bound=0.0)),
        lambda values: [
            SiteClass("slow", 1 - values["p1"], values["omega"]),
            SiteClass("fast", values["p1"], 10 * values["omega"]),
        ],
    ),
    make_starts=lambda context: [{**context.parameter_values, "p1": 0.2}],
    null_model=NestedModel("m0", lambda m0, _: {**m0, "p1": 0.0}),
    list_site_reports=lambda _: [SiteReportSpec("tenfold", ("fast",), "Tenfold")],
    finding="sites that are ten times as fast",
)


def test_one_declaration_runs_from_the_command_line_to_the_report(tmp_path, monkeypatch, capsys):
    monkeypatch.setitem(MODELS, "toy", TOY_MODEL)
    assert main(["experiment=pgbsm_example", "models=toy", "executor=serial", f"output={tmp_path}/a"]) == 0
    printed, dataset = capsys.readouterr().out, load_results(tmp_path / "a")
    assert "Evidence of sites that are ten times as fast" in printed
    assert "Tenfold sites" in printed
    assert dataset.model.values.tolist() == ["m0", "toy"]
    assert dataset.degrees_of_freedom.sel(test="toy") == 1
    assert set(pd.read_csv(tmp_path / "a" / "sites.csv").component) == {"tenfold"}
    assert "ten times as fast" in (tmp_path / "a" / "report.html").read_text()

    simulation = ["experiment=simulate", "generator=toy", f"fit={tmp_path}/a", "analyse=true", "models=toy"]
    assert main([*simulation, "executor=serial", "report=false", f"output={tmp_path}/b"]) == 0
    assert load_results(tmp_path / "b").p_value.item() < 0.01


MODEL_OPTIONS = replace(ALL_COMPONENTS_OPTIONS, site_classes=4)
NESTED_PAIRS = {
    f"{nested_model.name} in {model.name}": (nested_model, model)
    for model in MODELS.values()
    for nested_model in model.nested_models
    if nested_model.is_nested(MODEL_OPTIONS)
}


@pytest.mark.parametrize(("nested_model", "model"), NESTED_PAIRS.values(), ids=NESTED_PAIRS)
def test_each_nested_model_embeds_with_its_own_likelihood(nested_model, model):
    patterns, options = SitePatterns(simulate_test_gene(30, 1).alignment, EIGHT_TIP_TREE), MODEL_OPTIONS
    nested_mixture, alternative_mixture = (
        declaration.build_mixture(options) for declaration in (MODELS[nested_model.name], model)
    )
    values = draw_parameter_values(nested_mixture, np.random.default_rng(1))
    expected = MixtureLikelihood(patterns, nested_mixture, make_single_map(MARKED_BRANCHES)).evaluate(
        values, EIGHT_TIP_TREE.branch_lengths
    )
    embedded = MixtureLikelihood(patterns, alternative_mixture, make_single_map(MARKED_BRANCHES))
    assert embedded.evaluate(
        nested_model.embed_parameters(values, options), EIGHT_TIP_TREE.branch_lengths
    ) == pytest.approx(expected, abs=1e-8)
