"""Simulation of a categorical trait that follows its covariates as closely as the observed trait does."""

import numpy as np

from evobatch.numerics.arrays import Float64Array, IntArray
from evobatch.phylo.trait.brownian import build_ancestry_matrix
from evobatch.phylo.trait.model import DiscreteTraitModel

MATCHING_TRAIT_COUNT, BISECTION_STEPS = 128, 9


class LiabilitySimulator:
    """A threshold model: each state goes to as many tips as have it, those with the highest liability.

    A liability is the state's regression on the covariates plus Brownian noise. Their proportion is set so
    that simulated traits have, on average, the observed correlation with that regression.

    Parameters
    ----------
    trait_model
        The observed trait, on a tree with branch lengths.
    design
        Shape (tip, column): the covariates, known wherever the trait is.
    clade_exponent
        A branch's variance is its length times this power of the size of its clade. A higher exponent gives
        traits with fewer changes.
    rng
        The source of randomness for matching the correlation.
    """

    def __init__(
        self,
        trait_model: DiscreteTraitModel,
        design: Float64Array,
        clade_exponent: float,
        rng: np.random.Generator,
    ) -> None:
        tree, self._is_known = trait_model.tree, trait_model.tip_states >= 0
        ancestry = build_ancestry_matrix(tree)[:, : tree.tip_count][:, self._is_known]
        variances = tree.branch_lengths * np.maximum(ancestry.sum(axis=1), 1) ** clade_exponent
        self._loadings = np.sqrt(variances)[:, None] * ancestry
        # The most frequent state comes last, and takes the remaining tips.
        *self._states, self._last_state = np.argsort(trait_model.state_counts, kind="stable").tolist()
        self._state_counts = trait_model.state_counts
        indicators = trait_model.tip_partials[self._is_known][:, self._states]
        centred_design = design[self._is_known] - design[self._is_known].mean(axis=0)
        predictions = centred_design @ np.linalg.lstsq(centred_design, indicators)[0]
        self._predictors = (predictions / indicators.std(axis=0)).T  # (state, known)
        observed_agreement = (indicators.T * self._predictors).sum()
        noise = self._draw_noise(MATCHING_TRAIT_COUNT, rng)
        low, high = 0.0, np.pi / 2
        for _ in range(BISECTION_STEPS):
            self._angle = (low + high) / 2
            is_in_state = self._assign_states(noise) == np.array(self._states)[:, None, None]
            if (is_in_state.mean(axis=1) * self._predictors).sum() < observed_agreement:
                low = self._angle
            else:
                high = self._angle

    def draw_traits(self, count: int, rng: np.random.Generator) -> IntArray:
        """Draw `count` traits with `rng`, as state indices (count, tip), with -1 for an unknown tip."""
        traits = np.full((count, len(self._is_known)), -1)
        traits[:, self._is_known] = self._assign_states(self._draw_noise(count, rng))
        return traits

    def _draw_noise(self, count: int, rng: np.random.Generator) -> Float64Array:
        """Draw Brownian noise for `count` traits with `rng`, shape (states - 1, `count`, known tips).

        There is one layer for each state but the most frequent, the rarest first. Each draw has a variance of
        1 among the tips whose state is known.
        """
        noise = rng.standard_normal((len(self._states), count, len(self._loadings))) @ self._loadings
        return np.asarray(noise / noise.std(axis=2, keepdims=True))

    def _assign_states(self, noise: Float64Array) -> IntArray:
        """Return state indices (trait, known tip) with the observed number of tips in each state.

        `noise` (states - 1, trait, known tip) has a layer for each state but the most frequent, the rarest
        first. In that order, each state takes the unassigned tips with the highest covariate effect plus
        noise, and the most frequent takes the rest.
        """
        traits = np.full(noise.shape[1:], self._last_state)
        for state, predictor, state_noise in zip(self._states, self._predictors, noise, strict=True):
            liabilities = np.tan(self._angle) * predictor + state_noise
            liabilities[traits != self._last_state] = -np.inf
            top_tips = np.argsort(-liabilities, axis=1)[:, : self._state_counts[state]]
            np.put_along_axis(traits, top_tips, state, axis=1)
        return traits
