"""The results of the trait test. Site indices count the analysed sites, from 0."""

from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import NDArray

from evobatch.numerics.arrays import BoolArray, Float64Array, IntArray
from evobatch.numerics.record import CheckpointRecord


@dataclass(frozen=True)
class SuspectSequence(CheckpointRecord):
    """A sequence that appears to be a paralog, or a segment of one that appears to be misaligned."""

    tip_index: int
    site_range: tuple[int, int] | None  # the first and last site, inclusive; None for the whole sequence


@dataclass(frozen=True)
class SiteAssociationResult(CheckpointRecord):
    """The per-site results of the trait test. Every array has shape (site,)."""

    score: Float64Array  # the logarithm of a likelihood ratio
    p_value: Float64Array
    q_value: Float64Array  # the expected fraction of false sites among those with at least this score
    hypothesis_indices: NDArray[np.int8]  # of the best-fitting hypothesis; -1 for an unscored site
    is_discovered: BoolArray  # conditional on the gene's test rejecting


@dataclass(frozen=True)
class TraitTestResult(CheckpointRecord):
    """The result of testing one gene against one trait."""

    p_value: float
    statistic: float  # the gene's log likelihood ratio
    simulation_count: int
    tie_count: int  # simulated traits that gave the observed statistic
    null_histogram: IntArray  # of the simulated traits' statistics
    hypothesis_p_values: dict[str, float]  # the gene's p-value under each hypothesis alone
    # Both kinds of p-value without `LOG_RATIO_MARGIN`, from the rank among simulated traits alone.
    rank_p_value: float
    hypothesis_rank_p_values: dict[str, float]
    strongest_hypothesis: str  # that with the smallest of `hypothesis_rank_p_values`
    origin_count: int  # the trait's parsimony score, excluding masked sequences
    masked_origins: int  # further changes that only the masked sequences need
    change_probabilities: Float64Array  # shape (branch,), under the model of the branch weights
    # Shape (branch,): fractions of the evidence; NaN where the most probable history has no change.
    origin_contributions: Float64Array
    leave_one_out_p_value: float  # without the strongest origin; NaN unless the test rejects
    background_state: int
    omega_ratio: float  # dN/dS in the derived states over dN/dS in the background state
    sites: SiteAssociationResult

    def remove_margin(self) -> TraitTestResult:
        """Return a copy whose `p_value` and `hypothesis_p_values` come from the ranks alone."""
        return replace(self, p_value=self.rank_p_value, hypothesis_p_values=self.hypothesis_rank_p_values)
