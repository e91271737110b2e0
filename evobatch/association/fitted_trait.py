"""The model of a categorical trait on a tree, from which its history and its null traits follow."""

from collections.abc import Iterator
from functools import cached_property

import numpy as np

from evobatch.association.branch_weights import CHANGED_ROW, DERIVED_ROW, BranchWeightCalculator
from evobatch.association.kernels import LANE_COUNT
from evobatch.numerics.arrays import BoolArray, Float32Array, IntArray
from evobatch.phylo.trait.change_maps import ChangeMapDistribution
from evobatch.phylo.trait.history import find_state_changes
from evobatch.phylo.trait.joint_reconstruction import reconstruct_joint_states
from evobatch.phylo.trait.model import BRANCH_LENGTH_OFFSETS, DiscreteTraitModel
from evobatch.phylo.trait.simulation import TraitSimulator
from evobatch.phylo.tree import Tree

RATE_MATCHING_ITERATIONS = 4


class FittedTrait:
    """A trait's fitted model, and the branch weights that summarise its history.

    Parameters
    ----------
    tree
        The gene's rooted tree, with branch lengths.
    trait
        Shape (tip,): state codes, with -1 for unknown.

    Attributes
    ----------
    branch_lengths
        Shape (branch,): the tree's lengths plus the best-fitting of `BRANCH_LENGTH_OFFSETS`.
    rate, history_rate
        Per unit of `branch_lengths`: the maximum-likelihood rate, and the capped rate that infers histories.
    branch_weights
        Shape (weight row, branch, lane), with this trait in lane 0.
    """

    def __init__(self, tree: Tree, trait: IntArray) -> None:
        self.trait_model = model = DiscreteTraitModel(tree, trait)
        candidates = [
            tree.branch_lengths + offset * tree.branch_lengths.mean() for offset in BRANCH_LENGTH_OFFSETS
        ]
        fits = [(model.estimate_rate(lengths), lengths) for lengths in candidates]
        # Rounded, so that floating-point noise does not break ties, which occur at the maximum rate.
        self.rate, self.branch_lengths = max(
            fits, key=lambda fit: round(model.run_inside_outside(*fit)[0], 6)
        )
        self.history_rate = model.estimate_history_rate(self.branch_lengths)
        self.weight_calculator = BranchWeightCalculator(model, self.history_rate, self.branch_lengths)
        self.branch_weights = self.weight_calculator(
            np.where(trait < 0, -1, np.searchsorted(model.distinct_states, trait))[None]
        )

    @cached_property
    def change_maps(self) -> ChangeMapDistribution:
        """The distribution of histories that underlies `branch_weights` and every reported probability."""
        return ChangeMapDistribution(self.trait_model, self.history_rate, self.branch_lengths)

    @cached_property
    def most_probable_changes(self) -> BoolArray:
        """A mask of shape (branch,) of the trait's changes in the most probable history."""
        states = reconstruct_joint_states(self.trait_model, self.history_rate, self.branch_lengths)
        return find_state_changes(self.trait_model.tree, states)

    @property
    def background_state(self) -> int:
        """The code of the most frequent state, with which the branch weights contrast all the others."""
        trait = self.trait_model.tip_states
        return int(
            trait[np.where(trait < 0, np.inf, self.branch_weights[DERIVED_ROW, : len(trait), 0]).argmin()]
        )

    def iter_simulated_weights(self, rng: np.random.Generator) -> Iterator[Float32Array]:
        """Yield without end the branch weights (weight row, branch, lane) of traits drawn with `rng`.

        Each of the `LANE_COUNT` lanes is one trait. The rows are the probabilities of a change on the branch,
        of any state but the most frequent at its end and, with more than two states, of each frequent state
        there.
        """
        simulator = self.build_simulator(rng)
        while True:
            yield self.weight_calculator(simulator.draw_traits(LANE_COUNT, rng))

    def build_simulator(self, rng: np.random.Generator) -> TraitSimulator:
        """Return a simulator whose traits have as many changes as the observed trait, by trials with `rng`.

        Conditional on the state counts, the maximum-likelihood rate gives too many.
        """
        observed_changes, rate = (
            self.branch_weights[CHANGED_ROW, :, 0].sum(),
            min(self.rate, 4 * self.history_rate),
        )
        for _ in range(RATE_MATCHING_ITERATIONS):
            weights = self.weight_calculator(
                TraitSimulator(self.trait_model, rate, self.branch_lengths).draw_traits(LANE_COUNT, rng)
            )
            rate *= float(
                np.clip((observed_changes / weights[CHANGED_ROW].sum(axis=0).mean()) ** 2, 0.25, 4.0)
            )
        return TraitSimulator(self.trait_model, rate, self.branch_lengths)
