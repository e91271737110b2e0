"""BUSTED and RELAX, against the `expm` reference and HyPhy."""

from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given, settings

from benchmarks.codon_data import load_with_tree
from benchmarks.hyphy_runs import load_comparison_gene
from evobatch.codon.analysis import GeneAnalyser
from evobatch.codon.engine.patterns import SitePatterns
from evobatch.codon.fitting.estimates import summarise_fit
from evobatch.codon.fitting.fit_result import finalize_fit
from evobatch.codon.fitting.fitter import SequenceFitCache
from evobatch.codon.fitting.optimiser import OptimizationResult
from evobatch.codon.genetic_code import get_genetic_code
from evobatch.codon.models.analysis_plan import AnalysisOptions
from evobatch.codon.models.catalogue import get_model
from evobatch.codon.models.declaration import ModelOptions
from evobatch.codon.mutation import MuseGaut, correct_for_stop_codons, estimate_position_frequencies
from evobatch.codon.simulation.alignments import simulate_model
from evobatch.errors import InputError
from evobatch.formats.molecular.newick import parse_newick
from evobatch.formats.molecular.sequence_files import read_tree
from tests.codon.test_likelihood import (
    check_gradient,
    seeds,
)
from tests.reference import episodic as reference
from tests.reference.codon_cases import (
    POSITION_FREQUENCIES,
    draw_parameter_values,
    make_random_alignment,
    make_random_tree,
    simulate_test_gene,
)

# The log-likelihoods of the null and the alternative, as the best of three runs of HyPhy 2.5.47.
HYPHY_LOG_LIKELIHOODS = {
    ("CD2", "busted"): (-3419.580, -3414.492),
    ("CD2", "relax"): (-3437.337, -3427.083),
    ("hiv", "busted"): (-1094.557, -1094.004),
    ("hiv", "relax"): (-1113.102, -1110.335),
}
TREE = parse_newick("((a#1:.5,b#1:.5)#1:.3,(c:.5,d:.5):.2,e:.5);")
DISTRIBUTION = {"kappa": 3.0, "omega1": 0.02, "omega2": 0.3, "omega3": 1.0, "p1": 0.6, "p3": 0.1}


@pytest.mark.parametrize(
    ("name", "branch_classes"),
    [
        ("busted", ("all",)),
        ("busted", ("background", "tested")),
        ("relax", ("reference", "test", "unclassified")),
    ],
)
@settings(max_examples=2)
@given(seeds)
def test_likelihood_and_gradients_equal_their_references(name, branch_classes, seed):
    rng = np.random.default_rng(seed)
    tree = make_random_tree(4, rng)
    alignment = make_random_alignment(tree, 15, 1, rng)
    labels = rng.permutation(tree.branch_count) % len(branch_classes)
    mixture = get_model(name).build_mixture(ModelOptions(branch_classes=branch_classes))
    objective = SequenceFitCache(SitePatterns(alignment, tree)).build_objective(mixture, labels)
    # The large ratio takes the longer branches from the series to the eigendecomposition.
    values = draw_parameter_values(mixture, rng) | {"omega3": 8.0}
    point = objective.coordinates.encode_point(values, tree.branch_lengths)
    optimum = OptimizationResult(point, objective.evaluate(point), None, True)
    np.testing.assert_allclose(
        objective.likelihood.compute_site_gradients() @ objective.patterns.counts,
        objective.likelihood.compute_gradient()[1],
        atol=1e-7,
    )
    check_gradient(objective, point, rng.normal(size=(3, len(point))))
    fit = summarise_fit(finalize_fit(objective, optimum), 0.0, standard_errors=False)
    expected = reference.compute_log_likelihood(
        name, fit, alignment, estimate_position_frequencies(alignment), tree, labels
    )
    assert fit.log_likelihood == pytest.approx(expected, abs=1e-7)


def simulate_and_analyse(name, values, **options):
    """Return the analysis, under the model `name`, of a gene that is simulated from it at `values`."""
    options = AnalysisOptions(
        (name,), standard_errors=False, nucleotide_model="hky", synonymous_rate_classes=1, **options
    )
    simulation = simulate_model(
        get_model(name).build_mixture(replace(options, branch_classes=("all",))),
        DISTRIBUTION | values,
        mutation=MuseGaut(get_genetic_code(1), POSITION_FREQUENCIES),
        tree=TREE,
        site_count=500,
        generator=np.random.default_rng(1),
        marked=np.array(TREE.branch_labels) == "1" if name == "relax" else None,
    )
    return GeneAnalyser(simulation.alignment, TREE).analyse(options=options)


def test_busted_finds_simulated_episodes_and_no_others():
    selected, unselected = (simulate_and_analyse("busted", {"omega3": omega}) for omega in (12.0, 1.0))
    assert selected.tests["busted"].p_value < 1e-4
    assert 6 < selected.fits["busted"].estimates["omega3"] < 30
    assert 0.1 < unselected.tests["busted"].p_value <= 0.5


@pytest.mark.slow
@pytest.mark.parametrize(("relaxation_k", "low", "high"), [(0.3, 0.0, 0.6), (3.0, 1.5, 50.0)])
def test_relax_finds_the_direction_of_k(relaxation_k, low, high):
    analysis = simulate_and_analyse(
        "relax", {"relaxation_k": relaxation_k, "omega1": 0.2, "omega2": 0.5}, ancestors=True
    )
    estimates = analysis.fits["relax"].estimates
    assert analysis.tests["relax"].p_value < 0.01
    assert low <= estimates["relaxation_k"] <= high
    assert estimates["omega1"] <= estimates["omega2"]
    np.testing.assert_allclose(analysis.ancestors["relax"].probability[:5], 1.0, atol=1e-4)


@pytest.mark.slow
def test_the_order_of_the_taxa_changes_no_result():
    alignment = simulate_test_gene(40, 2).alignment
    analyses = []
    for newick in ("((a#1,b#1)#1,(c,(d,e)));", "(((e,d),c),(b#1,a#1)#1);"):
        tree = parse_newick(newick)
        analyses.append(
            GeneAnalyser(alignment.select_taxa(tree.tip_names), tree).analyse(
                options=AnalysisOptions(("relax",))
            )
        )
        fit, frequencies = (
            analyses[-1].fits["relax"],
            correct_for_stop_codons(get_genetic_code(1), analyses[-1].position_frequencies),
        )
        expected = reference.compute_log_likelihood(
            "relax",
            fit,
            alignment.select_taxa(tree.tip_names),
            frequencies,
            tree,
            analyses[-1].foreground_labels,
        )
        assert fit.log_likelihood == pytest.approx(expected, abs=1e-6)
    assert analyses[0].tests == analyses[1].tests


@pytest.mark.slow
@pytest.mark.parametrize(("gene", "name"), HYPHY_LOG_LIKELIHOODS)
def test_log_likelihoods_equal_those_of_hyphy(gene, name, real_data):
    options = AnalysisOptions((name,), standard_errors=False)
    fits = GeneAnalyser(*load_comparison_gene(real_data, gene)).analyse(options=options).fits
    assert [fit.log_likelihood for fit in fits.values()] == pytest.approx(
        HYPHY_LOG_LIKELIHOODS[gene, name], abs=0.05
    )


@pytest.mark.parametrize(
    ("newick", "name", "message"),
    [("(a,b);", "busted", "at least 3 sequences"), ("(a#1,b#1,c#1);", "relax", "0 background branches")],
)
def test_unusable_trees_are_refused(newick, name, message):
    tree = parse_newick(newick)
    analyser = GeneAnalyser(make_random_alignment(tree, 5, 1, np.random.default_rng(0)), tree)
    with pytest.raises(InputError, match=message):
        analyser.analyse(options=AnalysisOptions((name,)))


@pytest.mark.slow
def test_relax_with_unclassified_branches_reaches_the_optimum_of_hyphy(real_data):
    path = real_data / "hyphy_tests" / "CD2.nex"
    tree = read_tree(path)[0]
    alignment = load_with_tree(path, path)[0].select_taxa(tree.tip_names)
    options = AnalysisOptions(
        ("relax",), standard_errors=False, test_labels=("Group1",), reference_labels=("Group2",)
    )
    fits = GeneAnalyser(alignment, tree).analyse(options=options).fits
    assert [fit.log_likelihood for fit in fits.values()] == pytest.approx([-3425.422, -3424.323], abs=0.03)
    assert fits["relax"].estimates["relaxation_k"] == pytest.approx(0.206, abs=0.01)


def test_the_null_of_busted_reaches_hyphys_rate_classes_on_adh(real_data):
    """The table of rates favours a lower optimum, at -4614.90."""
    options = AnalysisOptions(("busted_null",), standard_errors=False)
    analysis = GeneAnalyser(*load_comparison_gene(real_data, "adh")).analyse(options=options)
    assert analysis.fits["busted_null"].log_likelihood == pytest.approx(-4614.833, abs=0.01)


@pytest.mark.slow
def test_the_limit_of_a_branch_length_does_not_inflate_busted(real_data):
    """At the limit of models without rate classes, the null would be 5.7 lower, and the statistic 2.96."""
    options = AnalysisOptions(("busted",), standard_errors=False)
    analysis = GeneAnalyser(*load_comparison_gene(real_data, "pap")).analyse(options=options)
    assert analysis.fits["busted_null"].log_likelihood == pytest.approx(-16087.27, abs=0.02)
    assert analysis.tests["busted"].statistic == pytest.approx(1.27, abs=0.05)
