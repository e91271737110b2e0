"""The likelihood of single sites, each at its own synonymous and nonsynonymous rates."""

import numpy as np

from evobatch.codon.engine.chebyshev import count_max_terms
from evobatch.codon.engine.patterns import SitePatterns
from evobatch.codon.engine.single_site_kernels import (
    LANE_COUNT,
    compute_site_log_likelihoods,
)
from evobatch.codon.processes import has_shared_root_draw
from evobatch.numerics.arrays import BoolArray, Float64Array, IntArray
from evobatch.numerics.simd import allocate_aligned_zeros


class SingleSiteLikelihood:
    """Evaluates site patterns at arbitrary rates, with the mutation rates and branch times held fixed.

    Parameters
    ----------
    patterns : SitePatterns
        The alignment and its tree.
    mutation_matrix : (codon_count, codon_count) array
        The mutation rates.
    times : (branch_count,) array
        The branch times, in the unit of `mutation_matrix`.
    tested_mask : (branch_count,) array
        The branches that draw one of two nonsynonymous rates. The others have the background rate.
    codon_frequencies : (codon_count,) array, optional
        The stationary distribution of `mutation_matrix`. By default, that of `patterns`.
    """

    def __init__(
        self,
        patterns: SitePatterns,
        mutation_matrix: Float64Array,
        times: Float64Array,
        tested_mask: BoolArray,
        codon_frequencies: Float64Array | None = None,
    ) -> None:
        tree, is_synonymous = patterns.tree, patterns.genetic_code.is_synonymous
        times, tested_indices = times.copy(), tested_mask.astype(np.int64)
        if has_shared_root_draw(tree, tested_indices):
            root_branches = list(tree.children[-1])
            times[root_branches] = times[root_branches].sum(), 0.0
        rows = np.stack([mutation_matrix * is_synonymous, mutation_matrix * ~is_synonymous], axis=1)
        row_indices, targets = np.nonzero(flat_rows := rows.reshape(-1, len(mutation_matrix)))
        self._inputs = (
            tree.parent_indices,
            times,
            tested_indices,
            patterns.allowed_codons.astype(np.float64),
            patterns.codon_frequencies if codon_frequencies is None else codon_frequencies,
            np.searchsorted(row_indices, np.arange(len(flat_rows) + 1)),
            np.ascontiguousarray(targets),
            flat_rows[row_indices, targets],
            np.ascontiguousarray(rows.sum(axis=2).T),
        )
        self._max_unit_jumps = float(mutation_matrix.sum(axis=1).max() * times.max())
        self._branch_count, self._tip_codes = tree.branch_count, patterns.tip_codes
        vector_shape = (len(mutation_matrix), LANE_COUNT)
        self._scratch = (
            allocate_aligned_zeros(3, 5, *vector_shape),
            allocate_aligned_zeros(tree.branch_count + 1, *vector_shape),
            allocate_aligned_zeros(tree.branch_count + 1, *vector_shape),
            np.zeros((4, LANE_COUNT)),
            np.zeros((3, tree.branch_count), dtype=np.int64),
        )

    def evaluate(self, pattern_indices: IntArray, points: Float64Array, tolerance: float) -> Float64Array:
        """Return the log-likelihood of each pattern at each of its points.

        Parameters
        ----------
        pattern_indices : (row_count,) array
            The site pattern of each row.
        points : (row_count, point_count, 5) array
            The synonymous rate, the first and the second nonsynonymous rate of the tested branches, that of
            the background, and the probability of the first. Consecutive points are evaluated together, at
            the cost of the one with the highest rates.
        tolerance : float
            The relative accuracy of each branch's transition probabilities.

        Returns
        -------
        log_likelihoods : (row_count, point_count) array
        """
        row_count, point_count, _ = points.shape
        # Short rows share a block with rows of similar rates. Padding repeats the last row or point.
        rows_per_block = max(LANE_COUNT // point_count, 1)
        lanes_per_row = -(-point_count // LANE_COUNT) * LANE_COUNT // rows_per_block
        order = points[:, 0, :-1].max(axis=1).argsort()
        rows = np.append(order, order[-1:].repeat(-row_count % rows_per_block))
        padded_points = points[rows[:, None], np.minimum(np.arange(lanes_per_row), point_count - 1)]
        block_points = np.ascontiguousarray(padded_points.reshape(-1, LANE_COUNT, 5).mT)
        lane_patterns = pattern_indices[rows].repeat(lanes_per_row).reshape(-1, LANE_COUNT)
        block_codes = np.ascontiguousarray(self._tip_codes[:, lane_patterns].swapaxes(0, 1))
        log_likelihoods = np.empty((len(block_points), LANE_COUNT))
        max_term_count = count_max_terms(self._max_unit_jumps * points.max(initial=1.0), tolerance)
        compute_site_log_likelihoods(
            *self._inputs, block_codes, block_points, tolerance, *self._scratch,
            np.empty((self._branch_count, max_term_count + 1)), log_likelihoods,
        )  # fmt: skip
        return log_likelihoods.reshape(len(rows), lanes_per_row)[order.argsort(), :point_count]
