"""The posterior distribution of change maps z, given the tip states F.

A change map is a mask of the branches whose two ends differ in trait state.
"""

from functools import cached_property
from typing import NamedTuple

import numpy as np

from evobatch.numerics.arrays import BoolArray, Float64Array
from evobatch.phylo.trait.joint_reconstruction import enumerate_top_assignments
from evobatch.phylo.trait.model import DiscreteTraitModel

# The published rule keeps the maps above this probability.
MIN_MAP_PROBABILITY = 1e-3
# That rule applies if the kept maps have this total probability. Otherwise maps are kept if they are
# within these odds of the most probable one.
MIN_COVERED_PROBABILITY, MAX_ODDS_TO_BEST = 0.95, 100.0
# The number of partial maps kept at each node, however improbable, so that a search always has a result.
BEAM_WIDTH = 32


class ChangeMapDistribution:
    """The posterior P(z | F) of change maps z given the tip states F of `trait_model`.

    A change map is a mask of the branches whose two ends differ in state. `rate` is in expected changes per
    unit of the branch `lengths`, shape (branches,).
    """

    def __init__(self, trait_model: DiscreteTraitModel, rate: float, lengths: Float64Array) -> None:
        self.trait_model, self.tree, self.frequencies = trait_model, trait_model.tree, trait_model.frequencies
        self.log_likelihood, self.redraw_probabilities, self.inside_partials, self.outside_partials = (
            trait_model.run_inside_outside(rate, lengths)
        )

    @cached_property
    def change_probabilities(self) -> Float64Array:
        """The marginal posterior probability of a change on each branch, shape (branches,)."""
        return self.redraw_probabilities * (
            self.outside_partials * (1 - self.frequencies * self.inside_partials[:-1])
        ).sum(axis=1)

    def _compute_messages(
        self, branch: int, child_partials: Float64Array
    ) -> tuple[Float64Array, Float64Array]:
        """Propagate `child_partials`, shape (..., states), up `branch`; return two arrays of that shape.

        The first assumes no change (the diagonal of the transition matrix), and the second assumes a change.
        `child_partials` holds partial likelihoods by state of the child node, whose index is `branch`; the
        results are by state of its parent.
        """
        redrawn = self.redraw_probabilities[branch] * self.frequencies * child_partials
        return (1 - self.redraw_probabilities[branch]) * child_partials + redrawn, redrawn @ (
            1 - np.eye(len(self.frequencies))
        )

    def compute_log_probabilities(self, changes: BoolArray) -> Float64Array:
        """Return the exact log-probability, shape (maps,), of each change map given the tip states.

        `changes`, shape (maps, branches), is True where a branch's ends differ in state. An impossible map
        gets -inf. This is Felsenstein's pruning algorithm with masked transition matrices.
        """
        partials = np.ones((self.tree.root_index + 1, len(changes), len(self.frequencies)))
        partials[: self.tree.tip_count] = self.trait_model.tip_partials[:, None]
        log_scales = np.zeros(len(changes))
        with np.errstate(divide="ignore"):
            for branch, parent in enumerate(self.tree.parent_indices[:-1]):
                unchanged, changed = self._compute_messages(branch, partials[branch])
                product = partials[parent] * np.where(changes[:, branch, None], changed, unchanged)
                totals = product.sum(axis=1)
                partials[parent] = product / np.where(totals > 0, totals, 1.0)[:, None]
                log_scales += np.log(totals)
            return log_scales + np.log(partials[-1] @ self.frequencies) - self.log_likelihood

    def enumerate_probable_maps(self, threshold: float) -> tuple[BoolArray, Float64Array]:
        """Find every map whose probability is at least `threshold`, or else the most probable map found.

        Maps are extended from the tips to the root. A partial map is at least as probable as any complete
        map that contains it, so discarding improbable partial maps loses no probable map.
        A map is a boolean mask of the branches on which the trait changed, and its probability is the
        posterior given the tip states.

        Returns
        -------
        tuple
            The maps, shape (maps, branches), and their probabilities, shape (maps,), in descending order.
        """
        tree, state_count = self.tree, len(self.frequencies)
        # Per node: each partial map as a bitset of branches, and its fraction of the partial likelihood.
        partial_maps: list[tuple[list[int], Float64Array]] = [
            ([0], np.ones((1, state_count))) for _ in tree.parent_indices
        ]
        probabilities = np.ones(1)
        for branch, parent in enumerate(tree.parent_indices[:-1].tolist()):
            bitsets, fractions = partial_maps[branch]
            total_message = (1 - self.redraw_probabilities[branch]) * self.inside_partials[
                branch
            ] + self.redraw_probabilities[branch]
            fractions = (
                np.concatenate(self._compute_messages(branch, fractions * self.inside_partials[branch]))
                / total_message
            )
            bitsets = [*bitsets, *(bitset | 1 << branch for bitset in bitsets)]
            sibling_bitsets, sibling_fractions = partial_maps[parent]
            joint_probabilities = (
                (fractions * self.outside_partials[branch] * total_message) @ sibling_fractions.T
            ).ravel()
            kept_count = max(
                int((joint_probabilities >= threshold).sum()),
                min(BEAM_WIDTH, int((joint_probabilities > 0).sum())),
            )
            kept_indices = np.argpartition(-joint_probabilities, kept_count - 1)[:kept_count]
            kept_indices = kept_indices[np.lexsort((kept_indices, -joint_probabilities[kept_indices]))]
            child_indices, sibling_indices = np.divmod(kept_indices, len(sibling_bitsets))
            merged_bitsets = [
                bitsets[i] | sibling_bitsets[j]
                for i, j in zip(child_indices.tolist(), sibling_indices.tolist(), strict=True)
            ]
            partial_maps[parent], probabilities = (
                (merged_bitsets, fractions[child_indices] * sibling_fractions[sibling_indices]),
                joint_probabilities[kept_indices],
            )
        kept_count = max(1, int(np.count_nonzero(probabilities >= threshold)))
        packed = b"".join(
            bitset.to_bytes(tree.branch_count // 8 + 1, "little")
            for bitset in partial_maps[-1][0][:kept_count]
        )
        masks = np.unpackbits(
            np.frombuffer(packed, np.uint8).reshape(kept_count, -1), axis=1, bitorder="little"
        )
        return masks[:, : tree.branch_count].astype(bool), probabilities[:kept_count]


class WeightedHistories(NamedTuple):
    """A set of change maps with normalised posterior weights."""

    change_maps: BoolArray  # shape (maps, branches), most probable first
    weights: Float64Array  # shape (maps,); they sum to one, which keeps the null model nested
    covered_probability: float  # the total posterior probability of the maps


def find_plausible_histories(
    trait_model: DiscreteTraitModel, lengths: Float64Array, max_histories: int
) -> WeightedHistories:
    """Find the masks of changed branches (maps) that are plausible from a trait's tip states alone.

    Parameters
    ----------
    trait_model
        The trait and its tree. If it has a `known_history`, that is the only map returned.
    lengths
        The branch lengths, shape (branches,).
    max_histories
        The maximum number of joint reconstructions, which are used if the maps above
        `MIN_MAP_PROBABILITY` total less than `MIN_COVERED_PROBABILITY`.

    Returns
    -------
    WeightedHistories
        The maps, shape (maps, branches), most probable first; their weights, shape (maps,), which sum to 1;
        and their total posterior probability.
    """
    distribution = ChangeMapDistribution(trait_model, trait_model.estimate_rate(lengths), lengths)
    if (known_history := trait_model.known_history) is not None:
        return WeightedHistories(
            known_history[None],
            np.ones(1),
            float(np.exp(distribution.compute_log_probabilities(known_history[None])[0])),
        )
    changes, probabilities = distribution.enumerate_probable_maps(MIN_MAP_PROBABILITY)
    if (covered_probability := float(probabilities.sum())) >= MIN_COVERED_PROBABILITY:
        return WeightedHistories(changes, probabilities / covered_probability, covered_probability)
    rate, parents = trait_model.estimate_history_rate(lengths), trait_model.tree.parent_indices[:-1]
    states = enumerate_top_assignments(
        trait_model, rate, lengths, max_odds=MAX_ODDS_TO_BEST, max_assignments=max_histories
    )
    changes = np.unique(states[:, :-1] != states[:, parents], axis=0)
    log_probabilities = ChangeMapDistribution(trait_model, rate, lengths).compute_log_probabilities(changes)
    order, weights = (
        np.argsort(-log_probabilities, kind="stable"),
        np.exp(log_probabilities - np.logaddexp.reduce(log_probabilities)),
    )
    return WeightedHistories(
        changes[order], weights[order], float(np.exp(distribution.compute_log_probabilities(changes)).sum())
    )
