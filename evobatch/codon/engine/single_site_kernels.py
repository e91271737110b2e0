"""Compiled kernels for the likelihood of one site at rates of its own, with no transition matrix.

A message is propagated along a branch by the series of `chebyshev`, in the jump matrix B = I + Q/μ and
z = μ t. B is sparse, so each term is cheap, and the number of terms grows only as the square root of z. A
block of LANE_COUNT parameter points is evaluated at once, and every vector of states is (state, lane).
"""

import math

from evobatch.codon.engine.chebyshev import compute_series_weights
from evobatch.numerics.arrays import Float64Array, IntArray
from evobatch.numerics.jit import jit_no_alloc
from evobatch.numerics.simd import SIMD_WIDTH, load_vector, make_zero_vector, multiply_add, store_vector

LANE_COUNT = 2 * SIMD_WIDTH
# The rows of a block of points. A tested branch draws the first nonsynonymous rate with the probability in
# FIRST_WEIGHT, and otherwise the second. The other branches have the background rate.
SYNONYMOUS_RATE, FIRST_RATE, SECOND_RATE, BACKGROUND_RATE, FIRST_WEIGHT = range(5)
# The rows of `workspace`, after three that hold the last terms of a series.
DIAGONAL, FACTORS = 3, 4
MIN_PARTIAL = 1e-60


@jit_no_alloc
def _prepare_jump_matrix(
    points: Float64Array, rate_row: int, exit_rates: Float64Array, workspace: Float64Array
) -> float:
    """Return the largest exit rate μ, and store the jump matrix B = I + Q/μ of each lane in `workspace`.

    A lane is one parameter point, a column of `points` (5, lane). Its rate matrix Q has the synonymous rate
    in row SYNONYMOUS_RATE and the nonsynonymous rate in row `rate_row`. `exit_rates` (2, state) holds each
    state's total synonymous and nonsynonymous mutation rate. In `workspace` (5, state, lane), entry DIAGONAL
    receives B's diagonal, and the first two rows of entry FACTORS the two rates divided by μ.
    """
    diagonal, factors, jump_rate = workspace[DIAGONAL], workspace[FACTORS], 1e-12
    for state in range(exit_rates.shape[1]):
        for lane in range(LANE_COUNT):
            diagonal[state, lane] = (
                points[SYNONYMOUS_RATE, lane] * exit_rates[0, state]
                + points[rate_row, lane] * exit_rates[1, state]
            )
            jump_rate = max(jump_rate, diagonal[state, lane])
    inverse_rate = 1 / jump_rate
    for state in range(exit_rates.shape[1]):
        for lane in range(LANE_COUNT):
            diagonal[state, lane] = 1 - diagonal[state, lane] * inverse_rate
    for lane in range(LANE_COUNT):
        factors[0, lane] = points[SYNONYMOUS_RATE, lane] * inverse_rate
        factors[1, lane] = points[rate_row, lane] * inverse_rate
    return jump_rate


@jit_no_alloc
def _apply_jump_matrix(
    row_bounds: IntArray,
    targets: IntArray,
    rates: Float64Array,
    workspace: Float64Array,
    scale: float,
    vector: Float64Array,
    subtrahend: Float64Array,
    output: Float64Array,
) -> None:
    """Set `output` to `scale` × B `vector` + (1 - `scale`) × `subtrahend`; all three are (state, lane).

    B = I + Q/μ is the uniformised rate matrix of each lane (parameter point), which `_prepare_jump_matrix`
    stored in `workspace` (5, state, lane). The 1-D `row_bounds`, `targets` and `rates` are the row pointers,
    target states and values of the mutation matrix in CSR format: row 2i has the synonymous mutations of
    state i, and row 2i + 1 the nonsynonymous ones.
    """
    diagonal, factors = workspace[DIAGONAL], workspace[FACTORS]
    for state in range(len(output)):
        low = load_vector(diagonal, (state, 0)) * load_vector(vector, (state, 0))
        high = load_vector(diagonal, (state, SIMD_WIDTH)) * load_vector(vector, (state, SIMD_WIDTH))
        for kind in range(2):
            low_sum, high_sum = make_zero_vector(), make_zero_vector()
            for entry in range(row_bounds[2 * state + kind], row_bounds[2 * state + kind + 1]):
                low_sum = multiply_add(rates[entry], load_vector(vector, (targets[entry], 0)), low_sum)
                high_sum = multiply_add(
                    rates[entry], load_vector(vector, (targets[entry], SIMD_WIDTH)), high_sum
                )
            low = multiply_add(load_vector(factors, (kind, 0)), low_sum, low)
            high = multiply_add(load_vector(factors, (kind, SIMD_WIDTH)), high_sum, high)
        for lane, product in ((0, low), (SIMD_WIDTH, high)):
            index = (state, lane)
            store_vector(
                output, index, multiply_add(scale, product, load_vector(subtrahend, index) * (1 - scale))
            )


@jit_no_alloc
def _add_scaled_vector(
    scale: float, lane_weights: Float64Array, vector: Float64Array, output: Float64Array
) -> None:
    """Add `vector` times `scale` and the `lane_weights` (lane,) to `output`, in place.

    `vector` and `output` have shape (state, lane), with one lane for each of LANE_COUNT parameter points.
    """
    low, high = load_vector(lane_weights, 0) * scale, load_vector(lane_weights, SIMD_WIDTH) * scale
    for state in range(len(output)):
        for lane, weights in ((0, low), (SIMD_WIDTH, high)):
            index = (state, lane)
            store_vector(
                output, index, multiply_add(weights, load_vector(vector, index), load_vector(output, index))
            )


@jit_no_alloc
def _propagate(
    row_bounds: IntArray,
    targets: IntArray,
    rates: Float64Array,
    workspace: Float64Array,
    jump_rate: float,
    lane_weights: Float64Array,
    partial: Float64Array,
    branches: IntArray,
    times: Float64Array,
    tolerance: float,
    series_weights: Float64Array,
    term_counts: IntArray,
    messages: Float64Array,
) -> None:
    """Add `lane_weights` × P `partial` to the `messages` of each of `branches`, which share that partial.

    P is the branch's transition matrix, applied as a Chebyshev series. A lane is one parameter point.

    Parameters
    ----------
    row_bounds, targets, rates : one-dimensional arrays
        The mutation matrix in CSR format, with a synonymous and a nonsynonymous row for each state.
    workspace : (5, state, lane) array
        Three scratch vectors, and then the jump matrix from `_prepare_jump_matrix`.
    jump_rate : float
        The largest exit rate of the process.
    lane_weights, partial : (lane,) and (state, lane) arrays
        The probability of this process, and the partial likelihoods at the child end of the branches.
    branches, times : one-dimensional arrays
        The indices of the branches to update, and the times of all branches.
    tolerance : float
        The relative accuracy of the series.
    series_weights, term_counts : (branch, term) and (branch,) arrays
        Scratch memory.
    messages : (node, state, lane) array
        Output, indexed by branch and updated in place.
    """
    max_term_count = 0
    for branch in branches:
        term_counts[branch] = compute_series_weights(
            jump_rate * times[branch], tolerance, series_weights[branch]
        )
        max_term_count = max(max_term_count, term_counts[branch])
    previous_term, term = partial, partial
    for index in range(max_term_count):
        if index:
            next_term = workspace[index % 3]
            _apply_jump_matrix(
                row_bounds, targets, rates, workspace, min(float(index), 2.0), term, previous_term, next_term
            )
            previous_term, term = term, next_term
        for branch in branches:
            if index < term_counts[branch]:
                _add_scaled_vector(series_weights[branch, index], lane_weights, term, messages[branch])


@jit_no_alloc
def _fill_rows(rows: Float64Array, value: float) -> None:
    """Set every entry of `rows` (state, lane) to `value`."""
    for state in range(len(rows)):
        for lane in range(LANE_COUNT):
            rows[state, lane] = value


@jit_no_alloc
def _multiply_and_rescale(message: Float64Array, partial: Float64Array, log_scales: Float64Array) -> None:
    """Multiply the partial likelihoods `partial` by a child's `message`, both (state, lane), in place.

    A lane (parameter point) whose entries are then all below MIN_PARTIAL is divided by that constant, and the
    constant's logarithm is added to the lane's entry of `log_scales` (lane,).
    """
    for first_lane in range(0, LANE_COUNT, SIMD_WIDTH):
        for state in range(len(partial)):
            index = (state, first_lane)
            store_vector(partial, index, load_vector(partial, index) * load_vector(message, index))
    for lane in range(LANE_COUNT):
        # One entry that is large enough shows that the lane is far from underflow.
        state = 0
        while state < len(partial) and partial[state, lane] < MIN_PARTIAL:
            state += 1
        if state == len(partial):
            log_scales[lane] += math.log(MIN_PARTIAL)
            for state in range(len(partial)):
                partial[state, lane] /= MIN_PARTIAL


@jit_no_alloc
def _collect_branches(
    branch: int, codes: IntArray, tested_mask: IntArray, done_mask: IntArray, branches: IntArray
) -> int:
    """Write `branch` and the later branches with its partial and process to `branches`; return the count.

    Tip i has branch i. The later branches are the tips with the same observed codons in `codes` (tip, lane)
    and the same flag in `tested_mask` (branch,), so an internal branch has none. They are set to 1 in
    `done_mask` (branch,). `branches` (branch,) is filled from its start.
    """
    branches[0], count = branch, 1
    for tip in range(branch + 1, len(codes)):
        is_equal = tested_mask[tip] == tested_mask[branch]
        for lane in range(LANE_COUNT):
            is_equal &= codes[tip, lane] == codes[branch, lane]
        if is_equal:
            branches[count], done_mask[tip] = tip, 1
            count += 1
    return count


@jit_no_alloc
def compute_site_log_likelihoods(
    parent_indices: IntArray,
    times: Float64Array,
    tested_mask: IntArray,
    tip_partials: Float64Array,
    frequencies: Float64Array,
    row_bounds: IntArray,
    targets: IntArray,
    rates: Float64Array,
    exit_rates: Float64Array,
    block_codes: IntArray,
    block_points: Float64Array,
    tolerance: float,
    workspace: Float64Array,
    partials: Float64Array,
    messages: Float64Array,
    lane_weights: Float64Array,
    branch_scratch: IntArray,
    series_weights: Float64Array,
    log_likelihoods: Float64Array,
) -> None:
    """Compute the log-likelihood of one site at each of many parameter points.

    A block has LANE_COUNT points, which are evaluated together.

    Parameters
    ----------
    parent_indices : (node_count,) array
        Each node's parent. Tips are first, every node precedes its parent, and the root is last, with -1.
    times, tested_mask : (branch_count,) arrays
        The time of the branch above each node, and 1 if it is tested or 0 for the background. A branch
        with no time passes its partial on unchanged.
    tip_partials : (code_count, state_count) array
        1 for the states that a code allows.
    frequencies : (state_count,) array
        The stationary distribution.
    row_bounds, targets, rates : one-dimensional arrays
        The row pointers, target states and values of the mutation matrix in CSR format. Row 2i has the
        synonymous mutations of state i, and row 2i + 1 its nonsynonymous ones.
    exit_rates : (2, state_count) array
        The sums of those two rows for each state.
    block_codes : (block_count, tip_count, LANE_COUNT) array
        The site of each point, as the row of `tip_partials` for each tip.
    block_points : (block_count, 5, LANE_COUNT) array
        The synonymous rate, the first and the second nonsynonymous rate of the tested branches, that of the
        background, and the probability that a tested branch draws the first.
    tolerance : float
        The relative accuracy of the messages.
    workspace : (3, 5, state_count, LANE_COUNT) array
        Scratch memory for each of the three processes.
    partials, messages : (node_count, state_count, LANE_COUNT) arrays
        Scratch memory.
    lane_weights, branch_scratch : (4, LANE_COUNT) and (3, branch_count) arrays
        Scratch memory.
    series_weights : (branch_count, term_count) array
        Scratch memory for as many terms as `count_max_terms` gives for the longest branch and highest rates.
    log_likelihoods : (block_count, LANE_COUNT) array
        Output.
    """
    tip_count, root = block_codes.shape[1], len(times)
    done_mask, branches, jump_rates = branch_scratch[0], branch_scratch[1], lane_weights[3]
    for block in range(len(block_codes)):
        points, codes = block_points[block], block_codes[block]
        first_weight_sum = 0.0
        for lane in range(LANE_COUNT):
            lane_weights[0, lane], lane_weights[1, lane] = (
                points[FIRST_WEIGHT, lane],
                1 - points[FIRST_WEIGHT, lane],
            )
            lane_weights[2, lane], log_likelihoods[block, lane] = 1.0, 0.0
            first_weight_sum += points[FIRST_WEIGHT, lane]
        for process in range(3):
            jump_rates[process] = _prepare_jump_matrix(
                points, FIRST_RATE + process, exit_rates, workspace[process]
            )
        for node in range(root):
            done_mask[node] = 0
            _fill_rows(messages[node], 0.0)
        for node in range(tip_count, root + 1):
            _fill_rows(partials[node], 1.0)
        for node in range(root):
            partial, message, parent_partial = partials[node], messages[node], partials[parent_indices[node]]
            if not done_mask[node]:
                if node < tip_count:
                    for state in range(len(frequencies)):
                        for lane in range(LANE_COUNT):
                            partial[state, lane] = tip_partials[codes[node, lane], state]
                count = _collect_branches(node, codes, tested_mask, done_mask, branches)
                first_process = (0 if first_weight_sum else 1) if tested_mask[node] else 2
                for process in range(first_process, 2 if tested_mask[node] else 3):
                    _propagate(
                        row_bounds, targets, rates, workspace[process], jump_rates[process],
                        lane_weights[process], partial, branches[:count], times, tolerance, series_weights,
                        branch_scratch[2], messages,
                    )  # fmt: skip
            _multiply_and_rescale(message, parent_partial, log_likelihoods[block])
        for lane in range(LANE_COUNT):
            likelihood = 0.0
            for state in range(len(frequencies)):
                likelihood += frequencies[state] * partials[root, state, lane]
            log_likelihoods[block, lane] += math.log(max(likelihood, 1e-300))
