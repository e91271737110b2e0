"""The entry point of the calibrated test of one gene against any number of traits."""

from dataclasses import replace

import numpy as np

from evobatch.association.branch_weights import DERIVED_ROW
from evobatch.association.fitted_trait import FittedTrait
from evobatch.association.null_distribution import NullDistribution
from evobatch.association.omega_ratio import estimate_omega_ratios
from evobatch.association.options import TraitTestOptions
from evobatch.association.origins import assign_branch_origins, compute_origin_contributions
from evobatch.association.records import TraitTestResult
from evobatch.association.scoring import AssociationScorer
from evobatch.association.site_tests import run_site_tests, select_strongest_hypothesis
from evobatch.association.substitution_map import SubstitutionMap
from evobatch.association.suspects import build_suspect_mask, find_suspects
from evobatch.numerics.arrays import BoolArray, Float32Array, IntArray
from evobatch.phylo.trait.model import DiscreteTraitModel

# The limit for the p-value without the strongest origin, which is not corrected for multiple testing.
MAX_LEAVE_ONE_OUT_SIMULATIONS = 9_999


class TraitTester:
    """Tests one gene, given as its `substitution_map`, for association with traits under `options`.

    Attributes
    ----------
    suspects
        The suspect sequences and segments, which are masked if `options.mask_suspects` is set.
    tip_mask
        Shape (tip,): whether the entire sequence is masked.
    masked_codon_count
        The number of codons in the masked segments of the other sequences.
    """

    def __init__(self, substitution_map: SubstitutionMap, options: TraitTestOptions) -> None:
        self._options = options
        self.tree, self.suspects = substitution_map.tree, find_suspects(substitution_map)
        masked_suspects = self.suspects if options.mask_suspects else []
        mask = build_suspect_mask(masked_suspects, substitution_map)
        self._scorer = AssociationScorer(substitution_map.apply_mask(mask), corrects_saturation=True)
        self.tip_mask = np.isin(
            range(self.tree.tip_count),
            [suspect.tip_index for suspect in masked_suspects if not suspect.site_range],
        )
        self.masked_codon_count = int(mask[: self.tree.tip_count][~self.tip_mask].sum())

    def fit_trait_model(self, trait: IntArray) -> FittedTrait:
        """Fit and return the model of `trait` (tip,), which holds state codes, with -1 for unknown.

        Masked tips are treated as unknown, unless that leaves fewer than two states.
        """
        masked_trait = _mask_tips(trait, self.tip_mask)
        return FittedTrait(self.tree, trait if masked_trait is None else masked_trait)

    def run_test(self, trait: IntArray, rng: np.random.Generator) -> TraitTestResult:
        """Test the gene and its sites for association with one trait.

        Parameters
        ----------
        trait
            Shape (tip,): state codes, with -1 for unknown. At least two states must occur.
        rng
            The source of randomness for the simulated traits.

        Returns
        -------
        TraitTestResult
            The gene's p-value and statistic, its p-value under each hypothesis, the origins' contributions,
            and each site's score, p-value and q-value. The p-value is 1 with fewer than two origins.
        """
        scorer, options = self._scorer, self._options
        fitted_trait = self.fit_trait_model(trait)
        null = NullDistribution(
            scorer, fitted_trait.branch_weights, fitted_trait.iter_simulated_weights(rng), options
        )
        origin_count = (
            0 if _mask_tips(trait, self.tip_mask) is None else fitted_trait.trait_model.parsimony_score
        )
        # A single origin is confounded with all else about its lineage, however extreme its statistic.
        is_testable = origin_count > 1
        p_value = null.p_value if is_testable else 1.0
        change_mask = fitted_trait.most_probable_changes
        contributions = compute_origin_contributions(
            scorer, fitted_trait.branch_weights, change_mask, options.hypotheses
        )
        strongest_origin, is_rejected = int(np.nanargmax(contributions)), p_value <= options.significance
        sites = run_site_tests(scorer, null, fitted_trait.branch_weights, options, is_rejected=is_rejected)
        rank_p_values = null.compute_hypothesis_p_values(with_margin=False)
        hypothesis_p_values, hypothesis_rank_p_values = (
            dict(zip(options.hypotheses, np.where(is_testable, values, 1.0).tolist(), strict=True))
            for values in (null.compute_hypothesis_p_values(), rank_p_values)
        )
        return TraitTestResult(
            p_value=p_value,
            statistic=null.observed_statistic,
            simulation_count=null.simulation_count,
            tie_count=null.tie_count,
            null_histogram=null.histogram,
            hypothesis_p_values=hypothesis_p_values,
            rank_p_value=null.rank_p_value if is_testable else 1.0,
            hypothesis_rank_p_values=hypothesis_rank_p_values,
            strongest_hypothesis=options.hypotheses[select_strongest_hypothesis(rank_p_values, sites)],
            origin_count=origin_count,
            masked_origins=DiscreteTraitModel(self.tree, trait).parsimony_score - origin_count,
            change_probabilities=fitted_trait.change_maps.change_probabilities,
            origin_contributions=contributions,
            leave_one_out_p_value=self._compute_leave_one_out_p_value(
                fitted_trait, change_mask, strongest_origin, rng
            )
            if is_rejected
            else np.nan,
            background_state=fitted_trait.background_state,
            omega_ratio=_estimate_omega_ratio(
                scorer.substitution_map, fitted_trait.branch_weights, null.simulated_weights
            ),
            sites=sites,
        )

    def _compute_leave_one_out_p_value(
        self, fitted_trait: FittedTrait, change_mask: BoolArray, origin: int, rng: np.random.Generator
    ) -> float:
        """Return the gene's p-value for `fitted_trait` without the origin on the branch with index `origin`.

        `change_mask` (branch,) marks all origins. The branches and tips whose nearest origin is `origin` are
        masked, and traits are simulated with `rng`. The result is 1 if fewer than two origins remain.
        """
        branch_mask = assign_branch_origins(self.tree, change_mask) == origin
        trait = _mask_tips(fitted_trait.trait_model.tip_states, branch_mask[: self.tree.tip_count])
        if trait is None or (reduced_trait := FittedTrait(self.tree, trait)).trait_model.parsimony_score < 2:
            return 1.0
        options = replace(
            self._options, max_simulations=min(self._options.max_simulations, MAX_LEAVE_ONE_OUT_SIMULATIONS)
        )
        scorer = AssociationScorer(
            self._scorer.substitution_map.apply_mask(branch_mask[:, None]), corrects_saturation=True
        )
        simulated_weights = reduced_trait.iter_simulated_weights(rng)
        return NullDistribution(scorer, reduced_trait.branch_weights, simulated_weights, options).p_value


def _mask_tips(trait: IntArray, tip_mask: BoolArray) -> IntArray | None:
    """Return `trait` with the tips of `tip_mask` unknown, or None if that leaves fewer than two states.

    Both arrays have shape (tip,). `trait` holds state codes, with -1 for unknown.
    """
    masked_trait = np.where(tip_mask, -1, trait)
    return masked_trait if len(np.unique(masked_trait[masked_trait >= 0])) > 1 else None


def _estimate_omega_ratio(
    substitution_map: SubstitutionMap, observed: Float32Array, simulated: list[Float32Array]
) -> float:
    """Return derived over background dN/dS in `substitution_map`, whose tree is in substitutions per codon.

    `observed` and each batch of `simulated` are branch weights of shape (weight row, branch, lane). The
    observed trait is in lane 0, and each simulated lane is one null trait. The background is the trait's most
    frequent state, and all others are derived.
    """
    tree = substitution_map.tree
    nonsynonymous = np.bincount(
        substitution_map.branch_indices, substitution_map.expected_steps, tree.branch_count
    )
    synonymous = np.maximum(
        tree.branch_lengths * substitution_map.is_observable.sum(axis=1) - nonsynonymous, 0.0
    )
    levels = np.hstack([observed[DERIVED_ROW, :, :1], *(batch[DERIVED_ROW] for batch in simulated)])
    return float(estimate_omega_ratios(nonsynonymous, synonymous, levels))
