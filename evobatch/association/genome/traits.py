"""A trait on the species tree: its one history, and the simulated traits that all genes share."""

from abc import ABC, abstractmethod
from collections.abc import Iterator
from itertools import count

import numpy as np
from scipy.special import ndtr

from evobatch.association.branch_weights import CHANGED_ROW, DERIVED_ROW
from evobatch.association.fitted_trait import FittedTrait
from evobatch.association.genome.residue_regression import RegressionScorer, ResidueRegression
from evobatch.association.kernels import LANE_COUNT
from evobatch.association.mapping.gene_map import GeneMap
from evobatch.association.scoring import AssociationScorer
from evobatch.numerics.arrays import BoolArray, Float32Array, Float64Array, IntArray
from evobatch.phylo.trait.brownian import BrownianModel, compute_normal_scores
from evobatch.phylo.trait.history import find_state_changes
from evobatch.phylo.trait.liability import LiabilitySimulator
from evobatch.phylo.trait.relocation import HistoryRelocator
from evobatch.phylo.tree import Tree

# With covariates, the one of these that gives the observed number of changes is used.
CLADE_EXPONENTS = (2.0, 1.0, 0.5, 0.0, -0.5, -1.0, -2.0, -8.0)
# A branch counts as half high at this normal score, and the weight rises over about this width.
TAIL_THRESHOLD, TAIL_WIDTH = 0.7, 0.5


class ScanTrait(ABC):
    """The branch weights of one observed trait and of its simulated traits.

    Branch weights have shape (weight row, branch, `LANE_COUNT`), with one trait in each lane.

    Attributes
    ----------
    known_tip_mask
        Shape (tip,): the species whose value is known.
    observed_weights
        The weights with the observed trait in lane 0.
    level_row
        The row that holds the trait's value on each branch, on which the rate of a gene is regressed.
    origin_mask
        Shape (branch,): the changes in the history of a categorical trait. None is set for a continuous one.
    origin_count
        The number of independent changes, or -1 for a continuous trait.
    """

    observed_weights: Float32Array
    level_row: int
    origin_mask: BoolArray
    origin_count: int

    def __init__(self, tree: Tree, known_tip_mask: BoolArray, design: Float64Array, seed: int) -> None:
        self.known_tip_mask, self._seed, no_design = known_tip_mask, seed, np.empty((tree.tip_count, 0))
        models = [BrownianModel(tree, column, no_design) for column in design.T]
        self._covariate_levels = [
            _average_over_branches(tree, model.reconstruct_nodes(column[model.known_tips]))
            for model, column in zip(models, design.T, strict=True)
        ]

    @abstractmethod
    def _draw_weights(self, rng: np.random.Generator) -> Float32Array:
        """Return the branch weights (weight row, branch, lane) of traits that are simulated with `rng`.

        Each of the `LANE_COUNT` lanes is one trait, and the rows are those of `observed_weights`.
        """

    def extend_scorer(self, scorer: AssociationScorer, gene_map: GeneMap) -> AssociationScorer:
        """Return a scorer of one gene for this type of trait; by default `scorer` itself.

        `scorer` scores the gene's substitutions. A subclass may add hypotheses on the residues in `gene_map`.
        """
        return scorer

    def iter_simulated_weights(self, first_batch: int = 0) -> Iterator[Float32Array]:
        """Yield without end the batches of simulated weights from `first_batch` on, alike at every call.

        A batch has shape (weight row, branch, lane), with the branch weights of one simulated trait in each
        of `LANE_COUNT` lanes. `first_batch` is an index from 0.
        """
        for batch_index in count(first_batch):
            yield self._draw_weights(np.random.default_rng([self._seed, 1, batch_index]))

    @property
    def is_continuous(self) -> bool:
        """Whether the trait is a measurement, so that its high and low values have the same standing."""
        return self.origin_count < 0

    def flag_derived_tips(self) -> BoolArray:
        """Return a mask (tip,) of the species with a derived state, or a value above the median."""
        tip_weights = self.observed_weights[DERIVED_ROW, : len(self.known_tip_mask), 0]
        return np.asarray(
            self.known_tip_mask
            & (tip_weights > (ndtr(-TAIL_THRESHOLD / TAIL_WIDTH) if self.is_continuous else 0.5))
        )

    def build_rate_predictors(self) -> Float64Array:
        """Return the predictors (branch, column) of a gene's rate: the trait, then each covariate column.

        The trait's column is the probability of any state but the most frequent or, if it is continuous, its
        normal score. A covariate's is its reconstructed value, averaged over the two ends of the branch.
        """
        return np.column_stack([self.observed_weights[self.level_row, :, 0], *self._covariate_levels]).astype(
            float
        )


class CategoricalTrait(ScanTrait):
    """A trait with unordered states, whose history is inferred from the tips.

    Parameters
    ----------
    tree
        The rooted species tree, with positive branch lengths.
    states
        Shape (tip,): state indices from 0 with none skipped, and -1 for unknown.
    design
        Shape (tip, column): the covariates, if any. Simulated traits follow them as the observed one does.
    seed
        Determines the simulated traits.

    Attributes
    ----------
    fitted_trait
        The trait's model.
    """

    level_row = DERIVED_ROW

    def __init__(self, tree: Tree, states: IntArray, design: Float64Array, seed: int) -> None:
        super().__init__(tree, states >= 0, design, seed)
        self.fitted_trait = fitted = FittedTrait(tree, states)
        self.observed_weights, self.origin_mask = fitted.branch_weights, fitted.most_probable_changes
        self.origin_count, rng = fitted.trait_model.parsimony_score, np.random.default_rng([seed, 0])
        self._simulator = (
            self._build_liability_simulator(design, rng) if design.size else fitted.build_simulator(rng)
        )

    def _draw_weights(self, rng: np.random.Generator) -> Float32Array:
        """Return the weights of `LANE_COUNT` traits that have the observed state counts, drawn with `rng`.

        The shape is (weight row, branch, lane), with one trait per lane. The rows are the probabilities of a
        change, of any state but the most frequent, and of any individual states.
        """
        return self.fitted_trait.weight_calculator(self._simulator.draw_traits(LANE_COUNT, rng))

    def _build_liability_simulator(
        self, design: Float64Array, rng: np.random.Generator
    ) -> LiabilitySimulator:
        """Return the simulator on the covariates `design` that best matches the trait's count of changes.

        `design` has shape (tip, column). One simulator is tried for each of `CLADE_EXPONENTS`, with `rng`.
        """
        fitted = self.fitted_trait

        def compute_mismatch(simulator: LiabilitySimulator) -> float:
            """Return how far the mean number of changes of `simulator`'s traits is from the observed one."""
            changes = fitted.weight_calculator(simulator.draw_traits(LANE_COUNT, rng))[CHANGED_ROW].sum(
                axis=0
            )
            return float(abs(changes.mean() - fitted.branch_weights[CHANGED_ROW, :, 0].sum()))

        return min(
            (LiabilitySimulator(fitted.trait_model, design, exponent, rng) for exponent in CLADE_EXPONENTS),
            key=compute_mismatch,
        )


class FixedHistoryTrait(ScanTrait):
    """A categorical trait that changed on the branches of `change_mask` (branch,), as the user states.

    Its simulated traits have histories that are as certain, with those changes moved to similar branches.
    `tree` is the rooted species tree, `states` (tip,) has state indices with -1 for unknown, and `seed`
    determines the simulated traits.
    """

    level_row = DERIVED_ROW

    def __init__(self, tree: Tree, states: IntArray, change_mask: BoolArray, seed: int) -> None:
        super().__init__(tree, states >= 0, np.empty((tree.tip_count, 0)), seed)
        self.fitted_trait = FittedTrait(tree, states)
        self._relocator = HistoryRelocator(self.fitted_trait.trait_model, change_mask)
        self.origin_mask = find_state_changes(tree, self._relocator.observed_states)
        self.origin_count = int(self.origin_mask.sum())
        self.observed_weights = self._convert_to_weights(
            np.tile(self._relocator.observed_states, (LANE_COUNT, 1))
        )

    def _draw_weights(self, rng: np.random.Generator) -> Float32Array:
        """Return the weights of `LANE_COUNT` relocated histories, drawn with `rng`.

        Each has the observed changes moved to similar branches. The weights (weight row, branch, lane) are 0
        or 1, one history per lane, for a change, for any state but the most frequent, and for any individual
        states.
        """
        return self._convert_to_weights(self._relocator.draw_node_states(LANE_COUNT, rng))

    def _convert_to_weights(self, node_states: IntArray) -> Float32Array:
        """Return weights (weight row, branch, lane) of 0 and 1 for the histories `node_states`.

        `node_states` (lane, node) has one history's state indices per lane, with the root last. The rows say
        whether the branch has a change, ends in any state but the most frequent, and ends in each weighted
        state.
        """
        fitted, states = self.fitted_trait, node_states.T
        rows = [
            find_state_changes(fitted.trait_model.tree, states),
            states[:-1] != fitted.background_state,
            *(states[:-1] == state for state in fitted.weight_calculator.weighted_states),
        ]
        return np.array(rows, dtype=np.float32, order="C")


class ContinuousTrait(ScanTrait):
    """A measurement, which is used through its ranks and modelled as Brownian motion.

    The rows of its weights are the size of a branch's change, whether its value is high, whether it is low,
    the value itself as a normal score, and the tips' contrasts for `RegressionScorer` on two scales: the
    normal scores, which show small shifts, and the measurements, which show large ones.

    `tree` is the rooted species tree, and `values` (tip,) has NaN for unknown. Simulated traits, which `seed`
    determines, follow the covariates `design` (tip, column) as the observed one does.
    """

    level_row, origin_count = 3, -1

    def __init__(self, tree: Tree, values: Float64Array, design: Float64Array, seed: int) -> None:
        super().__init__(tree, ~np.isnan(values), design, seed)
        scores = compute_normal_scores(values)
        self._tree, self._model = tree, BrownianModel(tree, scores, design)
        known_values = np.sort(values[self._model.known_tips])
        self._values_by_score = np.sort(scores[self._model.known_tips]), _reduce_skew(known_values)
        self._regression = ResidueRegression(tree, self._model)
        self.origin_mask = np.zeros(tree.branch_count, dtype=bool)
        self.observed_weights = self._convert_to_weights(
            scores[self._model.known_tips, None].repeat(LANE_COUNT, 1)
        )

    def extend_scorer(self, scorer: AssociationScorer, gene_map: GeneMap) -> AssociationScorer:
        """Return a scorer like `scorer` that also regresses the trait on the residues of `gene_map`."""
        return RegressionScorer(scorer.substitution_map, gene_map, self._regression)

    def _draw_weights(self, rng: np.random.Generator) -> Float32Array:
        """Return the weights of `LANE_COUNT` permutations of the observed values, drawn with `rng`.

        The shape is (6, branch, lane), with one trait per lane. The rows are the size of the change, whether
        the value is high, whether it is low, the value itself, and two kinds of contrast at the tips.
        """
        return self._convert_to_weights(self._model.draw_traits(LANE_COUNT, rng))

    def _convert_to_weights(self, traits: Float64Array) -> Float32Array:
        """Return the branch weights (6, branch, lane) of `traits` (known tip, lane), one trait per lane.

        `traits` has normal scores at the tips with a known value. The rows are the squared relative size of
        the change, weights from 0 to 1 for a high and for a low value, the mean value on the branch, and the
        tips' contrasts for the normal scores and for the measurements.
        """
        nodes = self._model.reconstruct_nodes(traits)
        ends, change_sizes = nodes[:-1], abs(nodes[:-1] - nodes[self._tree.parent_indices[:-1]])
        contrasts = np.zeros((2, *ends.shape))
        for row, values in enumerate((traits, np.interp(traits, *self._values_by_score))):
            contrasts[row, self._model.known_tips] = self._regression.compute_contrasts(values)
        rows = [
            (change_sizes / change_sizes.max(axis=0)) ** 2,
            ndtr((ends - TAIL_THRESHOLD) / TAIL_WIDTH),
            ndtr((-ends - TAIL_THRESHOLD) / TAIL_WIDTH),
            _average_over_branches(self._tree, nodes),
            *contrasts,
        ]
        return np.array(rows, dtype=np.float32, order="C")


def _reduce_skew(values: Float64Array) -> Float64Array:
    """Return `values` or, if they are positive and that is more symmetric, their logarithms; standardised."""
    scales = [values, np.log(values)] if values.min() > 0 else [values]
    return min(
        ((scale - scale.mean()) / scale.std() for scale in scales), key=lambda scale: abs((scale**3).mean())
    )


def _average_over_branches(tree: Tree, node_values: Float64Array) -> Float64Array:
    """Return the mean of `node_values` (node, ...) at the two ends of each branch of `tree`.

    The result has shape (branch, ...), where a branch has the index of its child node.
    """
    return np.asarray((node_values[:-1] + node_values[tree.parent_indices[:-1]]) / 2)
