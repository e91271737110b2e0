"""Compiled kernels for Felsenstein's pruning algorithm and its reverse-mode derivatives.

The kernels execute the steps of a `PruningPlan`, which site classes share. A step computes the partial
likelihoods v as the elementwise product of its children's messages, with one row for each distinct pattern
of the tips below it. It then sends the message m = P v along its link, where P is the link's transition
matrix. The adjoint of a quantity x is the derivative ∂ℓ/∂x of the log-likelihood ℓ.

The kernels compute in the precision of their arrays. `state_count` includes the padding states, and is a
multiple of BLOCK_WIDTH.
"""

from evobatch.codon.engine.blas import multiply_matrices
from evobatch.codon.engine.pruning_plan import (
    LEFT_OFFSET,
    LEFT_STEP,
    LINK_INDEX,
    RIGHT_OFFSET,
    RIGHT_STEP,
    ROOT_INDEX,
    ROW_COUNT,
    SITE_OFFSET,
)
from evobatch.numerics.arrays import Float64Array, IntArray
from evobatch.numerics.jit import jit_vectorised
from evobatch.numerics.simd import BLOCK_WIDTH, load_block, multiply_add, store_vector, sum_vector

ROWS_PER_BLOCK = 256  # The operands of a block of this size fit in the L2 cache.
RESCALE_FACTOR = 256.0
# Indices into `constants`, which has the dtype of the messages. The floor is added to every partial
# likelihood.
ZERO_INDEX, ONE_INDEX, FLOOR_INDEX = range(3)


@jit_vectorised
def _clear_rows(rows: Float64Array) -> None:
    """Set every entry of the two-dimensional array `rows` to zero."""
    for row in range(len(rows)):
        for state in range(rows.shape[1]):
            rows[row, state] = 0.0


@jit_vectorised
def _get_child_rows(step: IntArray, first_row: int, index_pool: IntArray) -> tuple[IntArray, IntArray]:
    """Return the rows of the left and of the right child for the rows of `step` from `first_row` on.

    `step` is a row of `PruningPlan.steps`, whose offsets point into the 1-D `index_pool`.
    """
    return index_pool[step[LEFT_OFFSET] + first_row :], index_pool[step[RIGHT_OFFSET] + first_row :]


@jit_vectorised
def _multiply_child_messages(
    step: IntArray,
    child_rows: tuple[IntArray, IntArray],
    message_offsets: IntArray,
    messages: Float64Array,
    rescale_counts: IntArray,
    partials: Float64Array,
    partial_rescale_counts: IntArray,
    constants: Float64Array,
) -> None:
    """Fill `partials` with the products of the child messages of `step`.

    `step` is a row of `PruningPlan.steps`: one tree node, with a row for each distinct pattern of its tips. A
    message is a child's partial likelihood propagated along its branch. A child's rows in `messages`
    (row, state) and `rescale_counts` (row,) start at its entry of `message_offsets` (step,). Relative to
    that, `child_rows` gives the row of the left and of the right child for each row of `partials`.
    `constants` (3,) holds zero, one and the floor that is added to each product.

    A row of `partials` (block row, state) is multiplied by RESCALE_FACTOR until its sum reaches 1 /
    RESCALE_FACTOR. `partial_rescale_counts` (block row,) receives the number of these multiplications plus
    those of the children.
    """
    block_count, floor, rescale_factor = (
        partials.shape[1] // BLOCK_WIDTH,
        constants[FLOOR_INDEX],
        partials.dtype.type(RESCALE_FACTOR),
    )
    for row in range(len(partials)):
        left_row = message_offsets[step[LEFT_STEP]] + child_rows[0][row]
        right_row = 0 if step[RIGHT_STEP] < 0 else message_offsets[step[RIGHT_STEP]] + child_rows[1][row]
        rescale_count, scale = rescale_counts[left_row] + rescale_counts[right_row], constants[ONE_INDEX]
        totals = load_block(messages, (left_row, 0)) * load_block(messages, (right_row, 0))
        for block in range(1, block_count):
            state = block * BLOCK_WIDTH
            totals = multiply_add(
                load_block(messages, (left_row, state)), load_block(messages, (right_row, state)), totals
            )
        row_sum = sum_vector(totals)
        while 1e-300 < row_sum * scale < 1 / RESCALE_FACTOR:
            scale *= rescale_factor
            rescale_count += 1
        for block in range(block_count):
            state = block * BLOCK_WIDTH
            left, right = load_block(messages, (left_row, state)), load_block(messages, (right_row, state))
            store_vector(partials, (row, state), multiply_add(left * scale, right, floor))
        partial_rescale_counts[row] = rescale_count


@jit_vectorised
def _accumulate_tip_rows(
    tip_codes: IntArray,
    allowed_states: IntArray,
    state_rows: Float64Array,
    code_rows: Float64Array,
    is_reverse_pass: bool,
) -> None:
    """Set row i of `code_rows` to the sum of the `state_rows` in `allowed_states[tip_codes[i]]`.

    If `is_reverse_pass` is true, add row i of `code_rows` to each of those `state_rows` instead. The value -1
    terminates a row of `allowed_states`.

    `state_rows` has one row for each state, and `code_rows` one for each leading entry of `tip_codes`; their
    rows have the same length. `allowed_states` has one row of state indices for each tip code.
    """
    for row in range(len(code_rows)):
        for entry in range(allowed_states.shape[1]):
            state = allowed_states[tip_codes[row], entry]
            if state < 0:
                if not (entry or is_reverse_pass):
                    _clear_rows(code_rows[row : row + 1])
                break
            for block in range(code_rows.shape[1] // BLOCK_WIDTH):
                code_index, state_index = (row, block * BLOCK_WIDTH), (state, block * BLOCK_WIDTH)
                total = load_block(state_rows, state_index)
                if entry or is_reverse_pass:
                    total = total + load_block(code_rows, code_index)
                if is_reverse_pass:
                    store_vector(state_rows, state_index, total)
                else:
                    store_vector(code_rows, code_index, total)


@jit_vectorised
def run_pruning(
    steps: IntArray,
    index_pool: IntArray,
    message_offsets: IntArray,
    allowed_states: IntArray,
    frequencies: Float64Array,
    transition_matrices: Float64Array,
    messages: Float64Array,
    rescale_counts: IntArray,
    constants: Float64Array,
    workspace: Float64Array,
    likelihoods: Float64Array,
    root_rescale_counts: IntArray,
) -> None:
    """Run the forward pass: compute each message m = P v, and the likelihoods π · v at each root step.

    A step is one node of the tree for the site classes that share its subtree; v is its partial likelihood,
    with a row for each distinct pattern of its tips. A link is a branch under one substitution process, with
    the transition matrix P. A tip code is a distinct, possibly ambiguous, observed codon.

    Parameters
    ----------
    steps : (step_count, 8) array
        `PruningPlan.steps`, in which children precede their parents.
    index_pool : one-dimensional array
        `SubtreePatterns.index_pool`, into which the offset columns of `steps` point.
    message_offsets : (step_count,) array
        The first row of each step in `messages` and `rescale_counts`.
    allowed_states : (code_count, unpadded_state_count) array
        The states that each tip code allows, followed by -1.
    frequencies : (state_count,) array
        The stationary distribution π.
    transition_matrices : (link_count, state_count, state_count) array
        The transpose of P for each link.
    messages : (row_count, state_count) array
        Output. Row 0 must be all ones; it is the message of a missing child.
    rescale_counts : (row_count,) array
        Output. A stored message is the true message times RESCALE_FACTOR to this power.
    constants : (3,) array
        Zero, one and the probability floor, in the dtype of `messages`.
    workspace : (2, ROWS_PER_BLOCK, state_count) array
        Scratch memory.
    likelihoods, root_rescale_counts : (root_count, pattern_count) arrays
        Output. A stored likelihood is the true likelihood times RESCALE_FACTOR to the power of its count.
    """
    for step_index in range(len(steps)):
        step = steps[step_index]
        link_index, root_index = step[LINK_INDEX], step[ROOT_INDEX]
        for block_index in range(-(-step[ROW_COUNT] // ROWS_PER_BLOCK)):
            first_row = block_index * ROWS_PER_BLOCK
            row_count, message_start = (
                min(ROWS_PER_BLOCK, step[ROW_COUNT] - first_row),
                message_offsets[step_index] + first_row,
            )
            block_messages = messages[message_start : message_start + row_count]
            block_rescale_counts = (
                root_rescale_counts[root_index, first_row:]
                if root_index >= 0
                else rescale_counts[message_start:]
            )
            if step[LEFT_STEP] < 0:
                _accumulate_tip_rows(
                    index_pool[step[LEFT_OFFSET] + first_row :],
                    allowed_states,
                    transition_matrices[link_index],
                    block_messages,
                    False,
                )
                for row in range(row_count):
                    block_rescale_counts[row] = 0
                continue
            partials = block_messages if link_index < 0 and root_index < 0 else workspace[0, :row_count]
            _multiply_child_messages(
                step,
                _get_child_rows(step, first_row, index_pool),
                message_offsets,
                messages,
                rescale_counts,
                partials,
                block_rescale_counts,
                constants,
            )
            if link_index >= 0:
                multiply_matrices(
                    partials, 0, transition_matrices[link_index], 0, 0, block_messages, constants
                )
            elif root_index >= 0:
                for row in range(row_count):
                    likelihood = 0.0
                    for state in range(len(frequencies)):
                        likelihood += partials[row, state] * frequencies[state]
                    likelihoods[root_index, first_row + row] = likelihood


@jit_vectorised
def _accumulate_child_adjoints(
    product_adjoints: Float64Array,
    partial_rescale_counts: IntArray,
    step: IntArray,
    message_rows: tuple[IntArray, IntArray],
    adjoint_rows: tuple[IntArray, IntArray],
    message_offsets: IntArray,
    adjoint_offsets: IntArray,
    messages: Float64Array,
    rescale_counts: IntArray,
    adjoints: Float64Array,
) -> None:
    """Add `product_adjoints` (∂ℓ/∂v) times the sibling's message to the `adjoints` of each child of `step`.

    This is the reverse pass of `_multiply_child_messages`. `step` is a row of `PruningPlan.steps`.
    `product_adjoints` (block row, state) and `partial_rescale_counts` (block row,) describe a block of its
    partial likelihoods v.

    `messages` (row, state) and `rescale_counts` (row,) come from the forward pass. `message_offsets` and
    `adjoint_offsets` (step,) give each step's first row in them and in `adjoints` (adjoint row, state).
    Relative to those offsets, `message_rows` and `adjoint_rows` give, for the left and the right child, the
    message row to read and the adjoint row to update for each row of v.
    """
    state_count, rescale_factor = product_adjoints.shape[1], product_adjoints.dtype.type(RESCALE_FACTOR)
    for row in range(len(product_adjoints)):
        left_row, left_adjoint_row, right_row, right_adjoint_row = (
            message_offsets[step[LEFT_STEP]] + message_rows[0][row],
            adjoint_offsets[step[LEFT_STEP]] + adjoint_rows[0][row],
            0,
            0,
        )
        if step[RIGHT_STEP] >= 0:
            right_row, right_adjoint_row = (
                message_offsets[step[RIGHT_STEP]] + message_rows[1][row],
                adjoint_offsets[step[RIGHT_STEP]] + adjoint_rows[1][row],
            )
        scale = product_adjoints.dtype.type(1.0)
        for _ in range(partial_rescale_counts[row] - rescale_counts[left_row] - rescale_counts[right_row]):
            scale *= rescale_factor
        for block in range(state_count // BLOCK_WIDTH):
            state = block * BLOCK_WIDTH
            factors = load_block(product_adjoints, (row, state)) * scale
            for adjoint_row, sibling_row in ((left_adjoint_row, right_row), (right_adjoint_row, left_row)):
                index, sibling = (adjoint_row, state), load_block(messages, (sibling_row, state))
                store_vector(adjoints, index, multiply_add(factors, sibling, load_block(adjoints, index)))


@jit_vectorised
def _pack_nonzero_rows(
    adjoints: Float64Array, child_rows: tuple[IntArray, IntArray], packed_child_rows: IntArray
) -> int:
    """Move the nonzero rows of the non-negative `adjoints` (row, state) to its start, and return their count.

    `packed_child_rows` (2, row) receives their entries of the two `child_rows`. A row is zero if all of its
    sites have a negligible posterior probability of the class, which is common on a large tree.
    """
    count, block_count = 0, adjoints.shape[1] // BLOCK_WIDTH
    for row in range(len(adjoints)):
        totals = load_block(adjoints, (row, 0))
        for block in range(1, block_count):
            totals = totals + load_block(adjoints, (row, block * BLOCK_WIDTH))
        if sum_vector(totals) == 0:
            continue
        for block in range(block_count if count < row else 0):
            state = block * BLOCK_WIDTH
            store_vector(adjoints, (count, state), load_block(adjoints, (row, state)))
        packed_child_rows[0, count], packed_child_rows[1, count] = child_rows[0][row], child_rows[1][row]
        count += 1
    return count


@jit_vectorised
def backpropagate_pruning(
    steps: IntArray,
    index_pool: IntArray,
    message_offsets: IntArray,
    allowed_states: IntArray,
    frequencies: Float64Array,
    transition_matrices: Float64Array,
    messages: Float64Array,
    rescale_counts: IntArray,
    constants: Float64Array,
    workspace: Float64Array,
    root_adjoints: Float64Array,
    active_mask: IntArray,
    adjoint_offsets: IntArray,
    adjoints: Float64Array,
    block_rescale_counts: IntArray,
    packed_child_rows: IntArray,
    link_visited_mask: IntArray,
    transition_gradients: Float64Array,
    frequency_gradient: Float64Array,
) -> None:
    """Run the reverse pass: compute ∂ℓ/∂P for each link, and ∂ℓ/∂π.

    ℓ is the log-likelihood and π the root distribution. A step (a tree node) sends the message m = P v, where
    v is its partial likelihood and P the transition matrix of its link (a branch under one process). ∂ℓ/∂P is
    the sum over rows of the outer product of ∂ℓ/∂m and v, and ∂ℓ/∂v = Pᵀ ∂ℓ/∂m.

    Parameters
    ----------
    steps, message_offsets : (step_count, 8) and (step_count,) arrays
        `PruningPlan.steps`, children first, and each step's first row in `messages`.
    index_pool : one-dimensional array
        The child row, or tip code, for each row of each step, at the offsets in `steps`.
    allowed_states : (code_count, unpadded_state_count) array
        The states that each tip code allows, followed by -1.
    frequencies, transition_matrices : (state_count,) and (link_count, state_count, state_count) arrays
        π, and the transpose of each P.
    messages, rescale_counts : (row_count, state_count) and (row_count,) arrays
        The output of `run_pruning`: each message times RESCALE_FACTOR to the power of its count.
    constants : (3,) array
        Zero, one and the probability floor, in the dtype of `messages`.
    workspace, block_rescale_counts : (2, ROWS_PER_BLOCK, state_count) and (ROWS_PER_BLOCK,) arrays
        Scratch memory.
    root_adjoints : (root_count, pattern_count) array
        The derivatives of ℓ with respect to the stored likelihoods.
    active_mask : (step_count,) array
        On entry, 1 at the root steps with a nonzero adjoint. Their descendants are marked in place, and
        all other steps are skipped.
    adjoint_offsets : (step_count,) array
        The first row of each step in `adjoints`.
    adjoints : (adjoint_row_count, state_count) array
        Scratch memory for ∂ℓ/∂m.
    packed_child_rows : (2, ROWS_PER_BLOCK) array
        Scratch memory.
    link_visited_mask : (link_count,) array
        Zero on entry. Set to 1 for each link whose entry of `transition_gradients` was written.
    transition_gradients : (link_count, state_count, state_count) array
        Output: the transpose of ∂ℓ/∂P for the visited links.
    frequency_gradient : (state_count,) array
        ∂ℓ/∂π is added to it.
    """
    for step_index in range(len(steps) - 1, -1, -1):
        if not active_mask[step_index]:
            continue
        step = steps[step_index]
        link_index, root_index = step[LINK_INDEX], step[ROOT_INDEX]
        for child_step in (step[LEFT_STEP], step[RIGHT_STEP]):
            if child_step >= 0 and not active_mask[child_step]:
                active_mask[child_step] = 1
                _clear_rows(
                    adjoints[
                        adjoint_offsets[child_step] : adjoint_offsets[child_step]
                        + steps[child_step, ROW_COUNT]
                    ]
                )
        for block_index in range(-(-step[ROW_COUNT] // ROWS_PER_BLOCK)):
            first_row = block_index * ROWS_PER_BLOCK
            row_count, adjoint_start = (
                min(ROWS_PER_BLOCK, step[ROW_COUNT] - first_row),
                adjoint_offsets[step_index] + first_row,
            )
            block_adjoints = adjoints[adjoint_start : adjoint_start + row_count]
            child_rows = _get_child_rows(step, first_row, index_pool)
            if step[LEFT_STEP] < 0:
                if not link_visited_mask[link_index]:
                    _clear_rows(transition_gradients[link_index])
                _accumulate_tip_rows(
                    child_rows[0], allowed_states, transition_gradients[link_index], block_adjoints, True
                )
                link_visited_mask[link_index] = 1
                continue
            if root_index < 0:
                row_count = _pack_nonzero_rows(block_adjoints, child_rows, packed_child_rows)
                child_rows = (packed_child_rows[0], packed_child_rows[1])
                block_adjoints = block_adjoints[:row_count]
            if not row_count:
                continue
            partials, product_adjoints = workspace[0, :row_count], workspace[1, :row_count]
            _multiply_child_messages(
                step,
                child_rows,
                message_offsets,
                messages,
                rescale_counts,
                partials,
                block_rescale_counts,
                constants,
            )
            if link_index >= 0:
                multiply_matrices(
                    partials,
                    1,
                    block_adjoints,
                    0,
                    link_visited_mask[link_index],
                    transition_gradients[link_index],
                    constants,
                )
                multiply_matrices(
                    block_adjoints, 0, transition_matrices[link_index], 1, 0, product_adjoints, constants
                )
                link_visited_mask[link_index] = 1
            elif root_index >= 0:
                for row in range(row_count):
                    root_adjoint = root_adjoints[root_index, first_row + row]
                    for state in range(len(frequencies)):
                        frequency_gradient[state] += root_adjoint * partials[row, state]
                        product_adjoints[row, state] = root_adjoint * frequencies[state]
            else:
                product_adjoints = block_adjoints
            _accumulate_child_adjoints(
                product_adjoints,
                block_rescale_counts,
                step,
                child_rows,
                child_rows,
                message_offsets,
                adjoint_offsets,
                messages,
                rescale_counts,
                adjoints,
            )


@jit_vectorised
def accumulate_site_gradients(
    steps: IntArray,
    index_pool: IntArray,
    message_offsets: IntArray,
    allowed_states: IntArray,
    frequencies: Float64Array,
    transition_matrices: Float64Array,
    messages: Float64Array,
    rescale_counts: IntArray,
    constants: Float64Array,
    workspace: Float64Array,
    root_adjoints: Float64Array,
    active_mask: IntArray,
    adjoint_offsets: IntArray,
    adjoints: Float64Array,
    block_rescale_counts: IntArray,
    root_rescale_counts: IntArray,
    links: IntArray,
    transition_derivatives: Float64Array,
    message_derivatives: Float64Array,
    site_gradients: Float64Array,
) -> None:
    """Add ∂ℓ/∂t = (∂ℓ/∂m) · (∂P/∂t) v to `site_gradients`, for each branch time t and site pattern.

    ℓ is the log-likelihood. A step (a tree node) sends the message m = P v, where v is its partial likelihood
    and P the transition matrix of its link (a branch under one process).

    Parameters
    ----------
    steps, message_offsets : (step_count, 8) and (step_count,) arrays
        `PruningPlan.steps`, children first, and each step's first row in `messages`.
    index_pool : one-dimensional array
        0, 1, ..., pattern_count - 1, and then the row indices at the offsets in `steps`.
    allowed_states : (code_count, unpadded_state_count) array
        The states that each tip code allows, followed by -1.
    frequencies, transition_matrices : (state_count,) and (link_count, state_count, state_count) arrays
        The root distribution, and the transpose of each P.
    messages, rescale_counts : (row_count, state_count) and (row_count,) arrays
        The output of `run_pruning`: each message times RESCALE_FACTOR to the power of its count.
    constants : (3,) array
        Zero, one and the probability floor, in the dtype of `messages`.
    workspace, block_rescale_counts : (2, ROWS_PER_BLOCK, state_count) and (ROWS_PER_BLOCK,) arrays
        Scratch memory.
    root_adjoints, root_rescale_counts : (root_count, pattern_count) arrays
        The derivatives of ℓ in the likelihoods that `run_pruning` stored, and their rescale counts.
    active_mask : (step_count,) array
        On entry, 1 at the root steps with a nonzero adjoint. Their descendants are marked in place.
    adjoint_offsets, adjoints : (step_count,) and (adjoint_row_count, state_count) arrays
        Each step's first row in `adjoints`, and scratch memory for ∂ℓ/∂m with a row for each site pattern.
    links : (link_count, 3) array
        Each link's process, its branch, and a second branch or -1.
    transition_derivatives : (link_count, state_count, state_count) array
        The transpose of ∂P/∂t for each link.
    message_derivatives : (pattern_count, state_count) array
        Scratch memory for ∂m/∂t.
    site_gradients : (1 + branch_count, pattern_count) array
        Output. Branch b is in row 1 + b; row 0 absorbs the terms of links that have no second branch.
    """
    state_count, pattern_count = len(frequencies), root_adjoints.shape[1]
    for step_index in range(len(steps) - 1, -1, -1):
        if not active_mask[step_index]:
            continue
        step = steps[step_index]
        link_index, root_index, pattern_rows = (
            step[LINK_INDEX],
            step[ROOT_INDEX],
            index_pool[step[SITE_OFFSET] :],
        )
        if link_index >= 0:
            for block_index in range(-(-step[ROW_COUNT] // ROWS_PER_BLOCK)):
                first_row = block_index * ROWS_PER_BLOCK
                row_count = min(ROWS_PER_BLOCK, step[ROW_COUNT] - first_row)
                block_derivatives = message_derivatives[first_row : first_row + row_count]
                if step[LEFT_STEP] < 0:
                    _accumulate_tip_rows(
                        index_pool[step[LEFT_OFFSET] + first_row :],
                        allowed_states,
                        transition_derivatives[link_index],
                        block_derivatives,
                        False,
                    )
                    continue
                partials = workspace[0, :row_count]
                _multiply_child_messages(
                    step,
                    _get_child_rows(step, first_row, index_pool),
                    message_offsets,
                    messages,
                    rescale_counts,
                    partials,
                    block_rescale_counts,
                    constants,
                )
                multiply_matrices(
                    partials, 0, transition_derivatives[link_index], 0, 0, block_derivatives, constants
                )
            for pattern in range(pattern_count):
                derivative, adjoint_row, row = (
                    constants[ZERO_INDEX],
                    adjoint_offsets[step_index] + pattern,
                    pattern_rows[pattern],
                )
                for state in range(state_count):
                    derivative += adjoints[adjoint_row, state] * message_derivatives[row, state]
                site_gradients[1 + links[link_index, 1], pattern] += derivative
                site_gradients[1 + links[link_index, 2], pattern] += derivative
        if step[LEFT_STEP] < 0:
            continue
        for child_step in (step[LEFT_STEP], step[RIGHT_STEP]):
            if child_step >= 0 and not active_mask[child_step]:
                active_mask[child_step] = 1
                _clear_rows(
                    adjoints[adjoint_offsets[child_step] : adjoint_offsets[child_step] + pattern_count]
                )
        for block_index in range(-(-pattern_count // ROWS_PER_BLOCK)):
            first_row = block_index * ROWS_PER_BLOCK
            row_count, adjoint_start = (
                min(ROWS_PER_BLOCK, pattern_count - first_row),
                adjoint_offsets[step_index] + first_row,
            )
            product_adjoints, block_adjoints = (
                workspace[1, :row_count],
                adjoints[adjoint_start : adjoint_start + row_count],
            )
            for row in range(row_count):
                if root_index >= 0:
                    block_rescale_counts[row] = root_rescale_counts[root_index, first_row + row]
                    for state in range(state_count):
                        product_adjoints[row, state] = (
                            root_adjoints[root_index, first_row + row] * frequencies[state]
                        )
                else:
                    block_rescale_counts[row] = rescale_counts[
                        message_offsets[step_index] + pattern_rows[first_row + row]
                    ]
            if link_index >= 0:
                multiply_matrices(
                    block_adjoints, 0, transition_matrices[link_index], 1, 0, product_adjoints, constants
                )
            elif root_index < 0:
                product_adjoints = block_adjoints
            message_rows = (
                index_pool[steps[step[LEFT_STEP], SITE_OFFSET] + first_row :],
                index_pool[steps[max(step[RIGHT_STEP], 0), SITE_OFFSET] + first_row :],
            )
            adjoint_rows = (index_pool[first_row:], index_pool[first_row:])
            _accumulate_child_adjoints(
                product_adjoints,
                block_rescale_counts,
                step,
                message_rows,
                adjoint_rows,
                message_offsets,
                adjoint_offsets,
                messages,
                rescale_counts,
                adjoints,
            )
