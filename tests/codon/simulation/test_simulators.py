"""The codon simulators, checked against the likelihood and against matrix exponentials."""

from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.linalg import expm
from scipy.stats import chisquare

from evobatch.codon.engine.likelihood import MixtureLikelihood
from evobatch.codon.engine.patterns import SitePatterns
from evobatch.codon.engine.weighted_maps import make_single_map
from evobatch.codon.genetic_code import get_genetic_code
from evobatch.codon.models.pgbsm import COMPONENTS
from evobatch.codon.mutation import MuseGaut
from evobatch.codon.reading_frame import build_codon_alignment
from evobatch.codon.simulation.alignments import simulate_model
from evobatch.codon.simulation.mutation_selection import MutationSelectionSimulator, StringencyDistribution
from evobatch.codon.site_fitness.sources import (
    ResampledFitnessSource,
    count_cooccurrences,
    map_codons_to_amino_acids,
)
from evobatch.codon.site_fitness.tables import load_mtdna_cooccurrences
from evobatch.formats.molecular.newick import parse_newick
from evobatch.formats.molecular.sequence_files import read_sequences
from evobatch.phylo.trait.history import find_state_changes, infer_states_from_labels
from tests.reference import mutation_selection as reference
from tests.reference.codon_cases import make_mixture

CODE = get_genetic_code(2)
FREQUENCIES = np.array(
    [[0.2173, 0.2637, 0.3091, 0.2099], [0.4179, 0.2690, 0.1898, 0.1233], [0.1874, 0.3608, 0.4089, 0.0429]]
)
TREE = parse_newick("((a:0.2,b:0.1)#1:0.4,c:0.3);")
MARKED_BRANCHES = find_state_changes(TREE, infer_states_from_labels(TREE))
MTDNA_SIMULATOR = MutationSelectionSimulator(load_mtdna_cooccurrences(), CODE, FREQUENCIES, 4.606)
SITE_COUNT = 200_000
PGBSM_VALUES = {
    "omega1": 0.1,
    "omega2": 2,
    "p1": 0.7,
    "delta": 0.8,
    "pi0": 0.2,
    "pi_cw": 0.1,
    "pi_rcw": 0.2,
    "pi_bw": 0.1,
}


def simulate_named_model(name, values, site_count=SITE_COUNT):
    """Return an alignment of `site_count` codons simulated on `TREE` under the model `name` at `values`."""
    return simulate_model(
        make_mixture(name, COMPONENTS),
        values | {"kappa": 3.0},
        mutation=MuseGaut(CODE, FREQUENCIES),
        tree=TREE,
        marked=MARKED_BRANCHES,
        site_count=site_count,
        generator=np.random.default_rng(1),
    )


def compute_chi_squared_p_value(observed, expected, total):
    """Return the χ² p-value of `observed` against `expected` counts out of `total`, pooling rare cells."""
    is_frequent = expected > 20
    assert is_frequent.sum() > 50
    cells = [
        np.append(counts[is_frequent], total - counts[is_frequent].sum()) for counts in (observed, expected)
    ]
    return chisquare(*cells).pvalue


@pytest.mark.parametrize(
    ("name", "values", "mean_omega"),
    [
        ("m0", {"omega": 0.3}, 0.3),
        # The marked branch is 0.4 of the tree's length, and its clade 0.7.
        (
            "pgbsm",
            PGBSM_VALUES,
            0.4 * 0.67 + 0.1 * (0.1 + 1.9 * 0.7) + 0.2 * (2 - 1.9 * 0.7) + 0.1 * (0.1 + 1.9 * 0.4),
        ),
        # The foreground has a scale of its own.
        (
            "branch_site_a",
            {"omega0": 0.1, "omega2": 5, "p0": 0.6, "p2": 0.2},
            np.where(MARKED_BRANCHES, 0.6 * 0.1 + 0.2 + 0.2 * 5, 0.75 * 0.1 + 0.25),
        ),
    ],
)
def test_pattern_frequencies_match_the_likelihood(name, values, mean_omega):
    patterns = SitePatterns(simulate_named_model(name, values).alignment, TREE, MuseGaut(CODE, FREQUENCIES))
    likelihood = MixtureLikelihood(
        patterns, make_mixture(name, COMPONENTS), make_single_map(MARKED_BRANCHES), is_differentiable=False
    )

    def compute_p_value(length_factor):
        """Return the goodness of fit of the likelihood with all branch lengths times `length_factor`."""
        substitution_rates = (
            np.vectorize(patterns.mutation_model.compute_substitution_rate)(mean_omega, 3.0) / length_factor
        )
        likelihood.evaluate(
            values | {"kappa": 3.0, "delta": values.get("delta", 0) * substitution_rates.max()},
            TREE.branch_lengths / substitution_rates,
        )
        return compute_chi_squared_p_value(
            patterns.counts, SITE_COUNT * np.exp(likelihood.site_log_likelihoods[0]), SITE_COUNT
        )

    assert compute_p_value(1.0) > 0.001 > compute_p_value(1.1)


def test_substitutions_match_branch_lengths():
    stationary = simulate_named_model("pgbsm_null", PGBSM_VALUES)
    assert stationary.substitution_counts / SITE_COUNT == pytest.approx(TREE.branch_lengths, rel=0.02)
    shifting = simulate_named_model("pgbsm", PGBSM_VALUES)
    assert shifting.substitution_counts.sum() / SITE_COUNT == pytest.approx(
        TREE.branch_lengths.sum(), rel=0.01
    )
    assert (shifting.get_site_class_names() == "rcw").mean() == pytest.approx(0.2, abs=0.005)
    multinucleotide_simulator = replace(MTDNA_SIMULATOR, alpha=0.3, beta=0.1)
    counts = multinucleotide_simulator.simulate(
        tree=TREE, site_count=8000, generator=np.random.default_rng(1)
    ).substitution_counts
    assert counts.sum() / 8000 == pytest.approx(TREE.branch_lengths.sum(), rel=0.05)


def test_mutation_selection_matches_matrix_exponentials():
    """With one fitness vector and one stringency, all sites are identical, so equation 14 is explicit."""
    vector = np.random.default_rng(2).normal(size=(1, 20))
    stringency = StringencyDistribution(lowest=0.001, highest=0.001, relaxed=0.0003)
    simulator = MutationSelectionSimulator(
        ResampledFitnessSource(vector), CODE, FREQUENCIES, 4.0, 0.05, 0.01, stringency, {"cw": 1.0}
    )
    simulated = simulator.simulate(
        tree=TREE, site_count=20_000, generator=np.random.default_rng(3), marked=MARKED_BRANCHES
    )

    profile = vector[0, map_codons_to_amino_acids(CODE)]
    before, after = (
        reference.build_rate_matrix(
            simulator.compute_mutation_rates(), 2000 * sigma * profile / profile.std(ddof=1)
        )
        for sigma in (0.001, 0.0003)
    )
    rates = [
        reference.compute_stationary_distribution(rate_matrix)
        @ (rate_matrix * CODE.difference_counts).sum(axis=1)
        for rate_matrix in (before, after)
    ]
    scale = 0.3 * rates[0] + 0.7 * rates[1]
    joint = (
        expm(before * 0.3 / scale).T
        * reference.compute_stationary_distribution(before)
        @ expm(after * 0.6 / scale)
    )
    a, _, c = CODE.match_codons(simulated.alignment.base_sets).argmax(axis=2)
    observed = np.bincount(c * 60 + a, minlength=3600)
    assert compute_chi_squared_p_value(observed, 20_000 * joint.ravel(), 20_000) > 0.001


def test_msmmtdna_selection_coefficients():
    generator = np.random.default_rng(4)
    fitness = (
        MTDNA_SIMULATOR.draw_fitness_profiles(4000, generator)
        * MTDNA_SIMULATOR.stringency.draw(4000, generator)[:, None]
    )
    source, target = np.nonzero(MTDNA_SIMULATOR.compute_mutation_rates())
    fitness_change = fitness[:, target] - fitness[:, source]
    mutations = (
        MTDNA_SIMULATOR.compute_equilibrium(fitness)[:, source]
        * MTDNA_SIMULATOR.compute_mutation_rates()[source, target]
    )
    substitutions = mutations * np.divide(
        fitness_change,
        -np.expm1(-fitness_change),
        out=np.ones_like(fitness_change),
        where=fitness_change != 0,
    )
    # From an independent implementation of the method.
    for flux, expected in (
        (mutations, [0.66, 0.34, 0.0]),
        (substitutions, [0.03, 0.93, 0.03]),
        (substitutions * ~CODE.is_synonymous[source, target], [0.135, 0.73, 0.135]),
    ):
        fractions = [
            flux[mask].sum() / flux.sum()
            for mask in (fitness_change < -2, abs(fitness_change) <= 2, fitness_change > 2)
        ]
        assert fractions == pytest.approx(expected, abs=0.02)


def test_shipped_cooccurrences_match_the_mtdna_alignment(real_data):
    alignment, _ = build_codon_alignment(
        read_sequences(real_data / "mtdna" / "alignment.fasta"), genetic_code=2
    )
    computed, shipped = count_cooccurrences(alignment), load_mtdna_cooccurrences()
    assert np.array_equal(computed.residue_counts, shipped.residue_counts)
    assert np.array_equal(computed.shared_site_counts, shipped.shared_site_counts)


def test_shift_classes_change_stringency_and_profile_as_specified():
    tree = parse_newick("(((a:1,b:1)#2:1,c:1)#1:1,d:1);")
    simulator = replace(MTDNA_SIMULATOR, class_proportions=dict.fromkeys(COMPONENTS, 0.25))
    processes, _ = simulator.draw_site_processes(
        tree, 4, np.random.default_rng(5), find_state_changes(tree, infer_states_from_labels(tree))
    )
    for site, class_index in enumerate(processes.site_class_indices):
        a, b, c, d = processes.fitness[
            processes.root_fitness_rows[site] + processes.fitness_row_offsets[class_index, :4]
        ]
        assert np.array_equal(a, b)
        assert c.std(ddof=1) == pytest.approx([d.std(ddof=1), 0.2, 20, 20][class_index])
        assert [np.corrcoef(c, other)[0, 1] > 0.9999 for other in (a, d)] == [class_index != 3] * 2


@given(st.integers(1, 500), st.lists(st.floats(0, 1 / 3), min_size=3, max_size=3))
def test_class_sizes_are_the_rounded_proportions(site_count, proportions):
    counts = replace(
        MTDNA_SIMULATOR, class_proportions=dict(zip(COMPONENTS, proportions, strict=True))
    ).count_sites_by_class(site_count)
    assert sum(counts) == site_count
    assert min(counts) >= 0
    assert counts[1:] == pytest.approx(site_count * np.array(proportions), abs=1)


def test_gaps_are_copied_by_name():
    simulated = simulate_named_model("m0", {"omega": 0.3}, site_count=4)
    observed = simulated.alignment.select_taxa(("c", "b", "a"))
    observed.base_sets[0, 1] = 15
    assert [row[3:6] == "NNN" for row in simulated.copy_gaps_from(observed).decode_sequences()] == [
        False,
        False,
        True,
    ]
