"""The schedule of the pruning algorithm: the steps that site classes share, and their memory layout."""

from collections import defaultdict
from functools import cached_property
from typing import NamedTuple

import numpy as np

from evobatch.numerics.arrays import IntArray

# The columns of `PruningPlan.steps`. LEFT_STEP and RIGHT_STEP are the child steps, LINK_INDEX is a row of
# `links`, and ROOT_INDEX is a position in `root_step_indices`; each is -1 if absent. The *_OFFSET columns
# point into `SubtreePatterns.index_pool`: LEFT_OFFSET and RIGHT_OFFSET to the child's row for each row of
# the step (at a tip, the tip code), and SITE_OFFSET to the step's row for each site pattern.
LEFT_STEP, RIGHT_STEP, ROW_COUNT, LEFT_OFFSET, RIGHT_OFFSET, SITE_OFFSET, LINK_INDEX, ROOT_INDEX = range(8)
# The number of site classes that are pruned together. A larger batch keeps more messages in memory.
CLASSES_PER_BATCH = 16

# The columns ROW_COUNT, LEFT_OFFSET, RIGHT_OFFSET and SITE_OFFSET of every step of one pruning node.
NodeLayout = tuple[int, int, int, int]


class PruningNode(NamedTuple):
    """A node of the binary tree that pruning traverses. In a list of nodes, the root is last.

    Attributes
    ----------
    left_index, right_index : int
        The children, which are earlier in the list, or -1 at a tip.
    tip_index : int
        The index of the tip, or -1 at an internal node.
    branch_indices : tuple of int
        The input tree's branches between this node and its parent, from the node upwards. There are none
        within a resolved polytomy, and two where the input tree's root lies between them.
    """

    left_index: int
    right_index: int
    tip_index: int
    branch_indices: tuple[int, ...]


class PruningPlan:
    """The pruning steps of a set of site classes, in which each shared subtree occurs once.

    Each layout is a pair: the first buffer row of each step, and the number of rows in the buffer.
    Row 0 is reserved in every layout.

    Parameters
    ----------
    nodes : list of PruningNode
        The binary tree, with children before their parents.
    node_layouts : list of NodeLayout
        The row count and the offsets into the index pool of each node.
    pattern_count : int
        The number of site patterns.
    process_indices : (class_count, branch_count) array
        The substitution process of each class on each branch.

    Attributes
    ----------
    steps : (step_count, 8) array
        The steps in execution order, with the columns that this module's constants name.
    links : (link_count, 3) array
        One row for each transition matrix: its process, its branch, and a second branch or -1.
        The rows are sorted by process.
    root_step_indices : (root_count,) array
        The distinct final steps of the classes.
    class_root_indices : (class_count,) array
        The position of each class's final step in `root_step_indices`.
    """

    def __init__(
        self,
        nodes: list[PruningNode],
        node_layouts: list[NodeLayout],
        pattern_count: int,
        process_indices: IntArray,
    ) -> None:
        self.steps, links, final_steps = _build_steps(nodes, node_layouts, process_indices)
        link_order = np.argsort(links[:, 0], kind="stable")
        self.links, self.steps[:, LINK_INDEX] = (
            links[link_order],
            np.append(link_order.argsort(), -1)[self.steps[:, LINK_INDEX]],
        )
        self.root_step_indices, self.class_root_indices = np.unique(final_steps, return_inverse=True)
        self.steps[self.root_step_indices, ROOT_INDEX] = range(len(self.root_step_indices))
        self._pattern_count = pattern_count

    @cached_property
    def persistent_layout(self) -> tuple[IntArray, int]:
        """The layout in which no rows are reused, so that all messages remain for the reverse pass.

        It is the first buffer row of each step, with shape (step_count,), and the buffer's row count.
        """
        row_counts = self.steps[:, ROW_COUNT] * (self.steps[:, ROOT_INDEX] < 0)
        return 1 + np.cumsum(row_counts) - row_counts, 1 + int(row_counts.sum())

    @cached_property
    def reusing_layout(self) -> tuple[IntArray, int]:
        """The layout in which a step's rows are reused after their last read.

        It is the first buffer row of each step, with shape (step_count,), and the buffer's row count.
        """
        return self._allocate_reusable_rows(self.steps[:, ROW_COUNT])

    @cached_property
    def per_pattern_layout(self) -> tuple[IntArray, int]:
        """The layout that reuses rows and gives every step one row for each site pattern.

        It is the first buffer row of each step, with shape (step_count,), and the buffer's row count.
        """
        return self._allocate_reusable_rows(np.full(len(self.steps), self._pattern_count))

    def _allocate_reusable_rows(self, row_counts: IntArray) -> tuple[IntArray, int]:
        """Return each step's first buffer row (step_count,) and the row count of a buffer that reuses rows.

        `row_counts` (step_count,) is the number of rows that each step needs until its last read. A step that
        no other step reads gets the offset 0.
        """
        last_reader = np.full(len(row_counts) + 1, -1)
        for column in (LEFT_STEP, RIGHT_STEP):
            np.maximum.at(last_reader, self.steps[:, column], np.arange(len(row_counts)))
        last_reader[-1] = -1
        last_readers = last_reader.tolist()
        # Rounding up to powers of two leaves few distinct sizes, so that steps can reuse each other's slots.
        slot_sizes = (
            np.minimum(2 ** np.ceil(np.log2(np.maximum(row_counts, 1))), row_counts.max())
            .astype(int)
            .tolist()
        )
        free_slots: dict[int, list[int]] = defaultdict(list)
        row_offsets, buffer_size = [0] * len(row_counts), 1
        for step, (left, right) in enumerate(self.steps[:, [LEFT_STEP, RIGHT_STEP]].tolist()):
            if last_readers[step] >= 0 and (matching_slots := free_slots[slot_sizes[step]]):
                row_offsets[step] = matching_slots.pop()
            elif last_readers[step] >= 0:
                row_offsets[step], buffer_size = buffer_size, buffer_size + slot_sizes[step]
            if last_readers[left] == step:
                free_slots[slot_sizes[left]].append(row_offsets[left])
            if last_readers[right] == step:
                free_slots[slot_sizes[right]].append(row_offsets[right])
        return np.array(row_offsets), buffer_size


def _build_steps(
    nodes: list[PruningNode], node_layouts: list[NodeLayout], process_indices: IntArray
) -> tuple[IntArray, IntArray, list[int]]:
    """Return the step table (step_count, 8), the unsorted links (link_count, 3) and each class's final step.

    `nodes` is the binary tree, children first, and `node_layouts` gives each node's row count and three index
    pool offsets. `process_indices` (class_count, branch_count) is the process of each class on each branch.

    A step prunes one node for all classes that have the same processes in its subtree. Its columns are the
    left and right child steps, the node's layout, its link, and a root index that is still -1. A link is a
    transition matrix: its process, its branch, and a second branch. An absent index is -1.
    """
    steps: list[int] = []  # NumPy converts a flat list several times as fast as a nested one.
    links: dict[tuple[int, int, int], int] = {}
    step_caches: list[dict[tuple[int, ...], int]] = [{} for _ in nodes]
    final_steps: list[int] = []
    step_count = 0
    for batch_start in range(0, len(process_indices), CLASSES_PER_BATCH):
        branch_processes = process_indices[batch_start : batch_start + CLASSES_PER_BATCH].T.tolist()
        node_steps = [[-1] * len(branch_processes[0])] * (len(step_caches) + 1)
        for node_index, (left, right, _, branches) in enumerate(nodes):
            keys = list(
                zip(
                    node_steps[left],
                    node_steps[right],
                    *[branch_processes[branch] for branch in branches],
                    strict=True,
                )
            )
            step_cache, layout = step_caches[node_index], node_layouts[node_index]
            for key in keys:
                if key in step_cache:
                    continue
                is_split = len(key) == 4 and key[2] != key[3]
                second_branch = branches[1] if len(key) == 4 and not is_split else -1
                link_index = (
                    links.setdefault((key[2], branches[0], second_branch), len(links)) if branches else -1
                )
                steps += (key[0], key[1], *layout, link_index, -1)
                if is_split:
                    link_index = links.setdefault((key[3], branches[1], -1), len(links))
                    steps += (step_count, -1, layout[0], 0, 0, layout[3], link_index, -1)
                step_count += 1 + is_split
                step_cache[key] = step_count - 1
            node_steps[node_index] = list(map(step_cache.__getitem__, keys))
        final_steps += node_steps[-2]
    return np.array(steps).reshape(step_count, -1), np.array(list(links)), final_steps
