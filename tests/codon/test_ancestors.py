"""The inside-outside algorithm against reference pruning."""

import numpy as np
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.linalg import expm

from evobatch.codon.engine.ancestors import compute_transition_matrices, iter_branch_partials
from evobatch.codon.engine.patterns import SitePatterns
from evobatch.codon.mutation import estimate_position_frequencies
from tests.reference import codon as reference
from tests.reference.codon_cases import make_random_alignment, make_random_tree


@settings(max_examples=8)
@given(st.integers(0, 2**32), st.integers(2, 6))
def test_joint_branch_posterior_matches_masked_pruning(seed, tip_count):
    rng = np.random.default_rng(seed)
    tree = make_random_tree(tip_count, rng)
    alignment = make_random_alignment(tree, 12, 1, rng)
    patterns, codon_model = (
        SitePatterns(alignment, tree),
        reference.ReferenceCodonModel(1, estimate_position_frequencies(alignment), 2.0),
    )
    rate_matrix, tip_partials = (
        codon_model.build_rate_matrix(0.4),
        codon_model.compute_tip_partials(alignment),
    )
    transitions = compute_transition_matrices(
        rate_matrix, codon_model.stationary_frequencies, tree.branch_lengths
    )
    (partials,) = iter_branch_partials(
        patterns, transitions, codon_model.stationary_frequencies, patterns.site_pattern_indices
    )

    reference_matrices = [expm(rate_matrix * length) for length in tree.branch_lengths]
    expected_log_likelihoods = reference.compute_logs_by_pruning(
        tree, tip_partials, reference_matrices, codon_model.stationary_frequencies
    )
    np.testing.assert_allclose(partials.log_likelihoods, expected_log_likelihoods, atol=1e-7)
    branch, mask = rng.integers(tree.branch_count), rng.random((61, 61)) < 0.5
    reference_matrices[branch] *= mask
    masked_posterior = (
        (partials.outside_partials[branch] @ (transitions[branch] * mask)) * partials.inside_partials[branch]
    ).sum(axis=1)
    np.testing.assert_allclose(
        masked_posterior,
        np.exp(
            reference.compute_logs_by_pruning(
                tree, tip_partials, reference_matrices, codon_model.stationary_frequencies
            )
            - expected_log_likelihoods
        ),
        atol=1e-7,
    )
    np.testing.assert_allclose(partials.node_posteriors.sum(axis=2), 1)
