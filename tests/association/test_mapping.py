"""The first pass of a scan, against a sum over all ancestral states."""

from dataclasses import replace

import numpy as np
import pytest
from scipy.special import bdtrc

from evobatch.association.mapping.gene_map import GeneMap
from evobatch.association.mapping.kernels import (
    MIN_MAPPED_PROBABILITY,
    MISSING_STATE,
    STEPS_PER_DOUBLING,
    compute_observable_mask,
)
from evobatch.association.mapping.mapper import compute_changes, map_gene
from evobatch.association.mapping.substitution_models import get_amino_acid_table, read_lg_model
from evobatch.association.suspects import _compute_log_binomial_tail
from evobatch.formats.molecular.newick import parse_newick
from evobatch.formats.molecular.sequences import RawAlignment
from evobatch.phylo.matching import NameMapping
from evobatch.phylo.trait.model import DiscreteTraitModel
from evobatch.studies.scan.gene_reading import GeneReader
from tests.reference.mapping import compute_change_probabilities

SPECIES_TREE = parse_newick("(((a:1,b:1):1,(c:1,d:1):1):1,((e:1,f:1):1,(g:1,h:2):1):1);")


def map_protein(rows, gene_tree=""):
    alignment = RawAlignment(tuple(rows), tuple(rows.values()), is_protein=True)
    reader = GeneReader(SPECIES_TREE, NameMapping(), 1, complete_columns=False)
    return map_gene(reader.read_gene(alignment, gene_tree), SPECIES_TREE)


@pytest.mark.parametrize("seed", range(12))
def test_changes_equal_the_sum_over_all_ancestral_states(seed):
    rng = np.random.default_rng(seed)
    tree = parse_newick("((a,b,c),(d,(e,f)));" if seed % 2 else "((a,b),(c,d),e,f);")
    tree = replace(tree, branch_lengths=rng.uniform(0.05, 1, tree.branch_count))
    states = rng.choice(rng.choice(20, 2, replace=False), 6).astype(np.uint8)
    states[rng.integers(6)] = MISSING_STATE
    is_observable = compute_observable_mask(tree.parent_indices, states[:, None] < MISSING_STATE)[:, 0]
    changes = compute_changes(tree, states[:, None], get_amino_acid_table())
    actual = np.zeros((tree.branch_count, 20))
    actual[changes["branch"], changes["derived"]] = changes["probability"]
    tip_states = [None if state == MISSING_STATE else int(state) for state in states]
    known_states = np.where(states == MISSING_STATE, -1, states.astype(int))
    score = DiscreteTraitModel(tree, known_states).parsimony_score if len(set(tip_states)) > 2 else 0
    lengths = tree.branch_lengths * max(score, 1e-9) / (tree.branch_lengths @ is_observable)
    scaled_tree = replace(
        tree, branch_lengths=2 ** (np.round(STEPS_PER_DOUBLING * np.log2(lengths)) / STEPS_PER_DOUBLING)
    )
    expected = (
        compute_change_probabilities(scaled_tree, tip_states, *read_lg_model()) * is_observable[:, None]
    )
    np.testing.assert_allclose(actual, np.where(expected < MIN_MAPPED_PROBABILITY, 0, expected), atol=1e-6)


def test_more_changes_than_the_buffer_holds_are_all_mapped():
    states = np.random.default_rng(1).integers(20, size=(8, 400), dtype=np.uint8)
    changes = compute_changes(SPECIES_TREE, states, get_amino_acid_table())
    last_site = compute_changes(SPECIES_TREE, states[:, -1:], get_amino_acid_table())
    assert len(changes) > 8 * 400 + 20 * SPECIES_TREE.branch_count
    np.testing.assert_array_equal(changes["probability"][changes["site"] == 399], last_site["probability"])


@pytest.mark.parametrize(("count", "trials", "probability"), [(4, 5, 0.01), (30, 200, 0.04), (9, 9, 0.3)])
def test_the_binomial_tail_equals_scipys(count, trials, probability):
    expected = np.log(bdtrc(count - 1, trials, probability))
    assert _compute_log_binomial_tail(count, trials, probability) == pytest.approx(expected)


def test_a_gene_tree_turns_discordance_into_one_change():
    rows = {name: "LEFP" + ("W" if name in "bd" else "K") for name in "abcdefgh"}
    assert map_protein(rows).count_convergent_sites() == 1
    gene_map = map_protein(rows, "((b:1,d:1):1,(a:1,c:1):1,((e:1,f:1):1,(g:1,h:1):1):2);")
    assert gene_map.count_convergent_sites() == 0
    assert gene_map.changes["probability"].sum() == pytest.approx(1, abs=0.1)


def test_the_species_tree_as_a_gene_tree_gives_the_same_changes():
    rng = np.random.default_rng(2)
    rows = {name: "".join(rng.choice(list("LF"), 30, p=[0.85, 0.15])) for name in "abcefgh"}
    counts = [
        gene_map.build_substitution_map(SPECIES_TREE).count_changes_by_branch()
        for gene_map in (
            map_protein(rows),
            map_protein(rows, "((a:1,b:1):1,c:2,((e:1,f:1):1,(g:1,h:2):1):2);"),
        )
    ]
    np.testing.assert_allclose(*counts, atol=0.25)


def test_paralogues_double_the_exposure_of_their_species():
    rows = dict.fromkeys(["a_1", "a_2", "b_1", "e_1"], "LEFP")
    gene_map = map_protein(rows, "((a_1:1,a_2:1):1,b_1:1,e_1:3);")
    assert sorted(gene_map.sequence_tips) == [0, 0, 1, 4]
    assert gene_map.copy_counts[:5].tolist() == [2, 1, 0, 0, 1]


def test_a_misaligned_stretch_of_a_clade_is_masked_and_survives_storage():
    rows = {name: "L" * 100 + ("WKDHCYNQ" if name in "ab" else "F" * 8) + "E" * 100 for name in "abcdefgh"}
    gene_map = GeneMap.from_bytes(map_protein(rows).to_bytes())
    assert gene_map.suspect_ranges.tolist() == [[8, 100, 107]]
    assert gene_map.build_substitution_map(SPECIES_TREE).probabilities.sum() < 2
    assert gene_map.clear_suspects().build_substitution_map(SPECIES_TREE).probabilities.sum() > 7
