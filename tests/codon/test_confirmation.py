"""A finding of selection is removed by the cause that made it, and true selection is kept."""

from dataclasses import replace

import numpy as np
import pytest
from scipy.stats import chi2

from benchmarks.codon_data import load_with_tree
from benchmarks.selection_validation import EXAMPLES, analyse_and_confirm, plant_fault
from evobatch.codon.analysis import GeneAnalyser
from evobatch.codon.confirmation import MULTINUCLEOTIDE_CHANGES, RATE_VARIATION, SUSPECT_SEQUENCES
from evobatch.codon.genetic_code import get_genetic_code
from evobatch.codon.models.analysis_plan import AnalysisOptions
from evobatch.codon.mutation import MuseGaut
from evobatch.codon.simulation.alignments import simulate_model
from evobatch.codon.suspect_data import find_suspect_data
from evobatch.formats.molecular.newick import parse_newick
from evobatch.phylo.alignment import NUCLEOTIDES
from tests.reference.codon_cases import POSITION_FREQUENCIES, make_mixture

TREE = parse_newick("((a#1:.05,b:.1):.1,(c:.2,d:.2):.1,(e:.2,f:.3):.1);")
MODEL_A_VALUES = {"kappa": 3.0, "omega0": 0.1, "omega2": 1.0, "p0": 0.9, "p2": 0.0}


def simulate_gene(name, values, tree=TREE, **options):
    """Return 150 codons from the model `name` at `values` on `tree`, whose labels are the foreground."""
    return simulate_model(
        make_mixture(name, **options),
        values,
        mutation=MuseGaut(get_genetic_code(1), POSITION_FREQUENCIES),
        tree=tree,
        site_count=150,
        generator=np.random.default_rng(1),
        marked=np.array(tree.branch_labels) == "1",
    ).alignment


@pytest.mark.parametrize(
    ("fault", "cause"),
    [("shifted stretch", SUSPECT_SEQUENCES), ("multi-nucleotide change", MULTINUCLEOTIDE_CHANGES)],
)
def test_a_planted_fault_is_named_as_the_cause(fault, cause):
    alignment = plant_fault(
        simulate_gene("branch_site_a", MODEL_A_VALUES), 0, fault, np.random.default_rng(0)
    )
    plain, confirmed = analyse_and_confirm(alignment, TREE, ("branch_site_a",))
    test = confirmed.tests["branch_site_a"]
    assert test.chi_squared_p_value == plain.tests["branch_site_a"].p_value < 0.05 < test.p_value
    assert test.confirmation.cause == cause
    assert plain.sites["branch_site_a"].is_discovered.any()
    assert not confirmed.sites["branch_site_a"].is_discovered.any()
    assert confirmed.fits is plain.fits
    assert confirmed.masked_data


@pytest.mark.parametrize(("other_codon", "is_masked"), [("GCC", True), ("GCT", False)])
def test_a_lone_triple_change_is_masked_although_parsimony_shows_a_double(other_codon, is_masked):
    alignment = simulate_gene("m0", {"kappa": 3.0, "omega": 0.3})
    codons = [other_codon, other_codon, "GCT", "GCT", "GCT", "CAT"]
    base_sets = alignment.base_sets[:, :60].copy()
    base_sets[:, 0] = [[1 << NUCLEOTIDES.index(base) for base in codon] for codon in codons]
    alignment = replace(alignment, base_sets=base_sets, site_numbers=alignment.site_numbers[:60])
    analyser = GeneAnalyser(alignment, TREE)
    suspects = find_suspect_data(alignment, analyser.get_fit_cache(AnalysisOptions()).m0_fit)
    assert suspects.change_mask[:, 0].tolist() == [False] * 5 + [is_masked]


def test_varying_synonymous_rates_are_named_as_the_cause():
    values = {"kappa": 3.0, "omega": 0.7, "synonymous_ratio1": 0.08, "synonymous_p1": 0.85}
    alignment = simulate_gene("m0", values, synonymous_rate_classes=2)
    test = analyse_and_confirm(alignment, TREE, ("m2a",), site_posteriors=False)[1].tests["m2a"]
    assert test.chi_squared_p_value < 0.05 < test.p_value
    assert test.confirmation.cause == RATE_VARIATION


def test_true_selection_is_kept_with_its_sites():
    tree = parse_newick("((a#1:.4,b#1:.4)#1:.3,(c:.2,d:.2):.1,(e:.2,f:.3):.1);")
    alignment = simulate_gene("branch_site_a", MODEL_A_VALUES | {"omega2": 8.0, "p0": 0.7, "p2": 0.15}, tree)
    plain, confirmed = analyse_and_confirm(alignment, tree, ("branch_site_a",))
    test = confirmed.tests["branch_site_a"]
    assert test.p_value < 0.01
    assert not test.confirmation.cause
    plain_count, confirmed_count = (
        analysis.sites["branch_site_a"].is_discovered.sum() for analysis in (plain, confirmed)
    )
    assert 5 < 0.8 * plain_count <= confirmed_count <= plain_count


@pytest.mark.parametrize(("fault", "confirm"), [("none", True), ("shifted stretch", False)])
def test_nothing_is_repeated_without_a_finding_or_when_turned_off(fault, confirm):
    alignment = plant_fault(
        simulate_gene("branch_site_a", MODEL_A_VALUES), 0, fault, np.random.default_rng(0)
    )
    plain, confirmed = analyse_and_confirm(
        alignment, TREE, ("branch_site_a",), confirm=confirm, site_posteriors=False
    )
    assert confirmed is plain
    assert (plain.tests["branch_site_a"].p_value > 0.05) == confirm


@pytest.mark.slow
def test_every_kind_of_test_can_be_repeated():
    tree = parse_newick("((a#1:.3,b#1:.3)#1:.2,c:.3,d:.3);")
    alignment = simulate_gene("branch_site_a", MODEL_A_VALUES | {"omega2": 8.0, "p0": 0.6, "p2": 0.3}, tree)
    alignment = replace(
        alignment, base_sets=alignment.base_sets[:, :40], site_numbers=alignment.site_numbers[:40]
    )
    models = (
        "m0",
        "m3",
        "branch_site_b",
        "branch",
        "free_ratio",
        "clade_c",
        "busted",
        "relax",
        "fel",
        "meme",
    )
    plain, confirmed = analyse_and_confirm(
        alignment, tree, models, rejection_level=1.0, tests_foreground=True
    )
    assert confirmed.tests.keys() == {*models} - {"m0"}
    for name, test in confirmed.tests.items():
        assert plain.tests[name].p_value <= test.p_value <= 1
        assert test.confirmation.statistic == pytest.approx(test.statistic, abs=0.5 * test.statistic + 3), (
            name
        )


@pytest.mark.slow
def test_selection_in_hiv_is_confirmed(real_data):
    alignment, tree = load_with_tree(*(real_data / "paml_examples" / path for path in EXAMPLES["HIV"]))
    plain, confirmed = analyse_and_confirm(alignment, tree, ("m2a",))
    assert plain.tests["m2a"].p_value < confirmed.tests["m2a"].p_value < 0.05
    assert confirmed.sites["m2a"].is_discovered.sum() >= 0.8 * plain.sites["m2a"].is_discovered.sum() > 8


def test_the_repeated_branch_site_test_allows_for_its_null_on_a_bound():
    alignment = simulate_gene("branch_site_a", MODEL_A_VALUES | {"omega2": 30.0, "p0": 0.7, "p2": 0.15})
    confirmed = analyse_and_confirm(alignment, TREE, ("branch_site_a",), site_posteriors=False)[1]
    confirmation = confirmed.tests["branch_site_a"].confirmation
    assert confirmation.p_value == pytest.approx(chi2.sf(confirmation.statistic, 1) / 2)
