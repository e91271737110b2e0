"""An alignment's distinct site patterns, and the patterns that repeat within each subtree."""

from functools import cached_property
from typing import NamedTuple

import numpy as np

from evobatch.codon.engine.pruning_plan import NodeLayout, PruningNode, PruningPlan
from evobatch.codon.mutation import MuseGaut, MutationModel
from evobatch.numerics.arrays import Float64Array, IntArray
from evobatch.phylo.alignment import CodonAlignment
from evobatch.phylo.tree import Tree

MAX_CACHED_PLANS = 8


def build_pruning_nodes(tree: Tree) -> list[PruningNode]:
    """Return `tree` as a list of binary nodes, children first, rerooted at its centroid.

    Rooting at the centroid makes the subtrees smallest, so they repeat their patterns most often. The root
    does not affect the likelihood, because the processes of a site class are reversible and share their
    stationary distribution.
    """
    descendant_counts = tree.sum_over_descendant_tips(np.ones(tree.tip_count)).tolist()
    centre = min(
        range(tree.tip_count, tree.root_index + 1),
        key=lambda node: (
            max(
                tree.tip_count - descendant_counts[node],
                *(descendant_counts[child] for child in tree.children[node]),
            ),
            len(tree.children[node]) == 2 and node == tree.root_index,
        ),
    )
    parents = tree.parent_indices.tolist()
    preorder, stack = [], [(centre, -1, -1)]
    while stack:
        node, previous_node, branch = stack.pop()
        outgoing_edges = [(child, node, child) for child in tree.children[node] if child != previous_node]
        if parents[node] not in (-1, previous_node):
            outgoing_edges.append((parents[node], node, node))
        preorder.append((node, branch, [edge[0] for edge in outgoing_edges]))
        stack.extend(outgoing_edges)

    pruning_nodes: list[PruningNode] = []
    tip_counts: list[int] = []
    subtree_roots: dict[int, int] = {}
    for node, branch, neighbours in reversed(preorder):
        queue = sorted((subtree_roots[neighbour] for neighbour in neighbours), key=tip_counts.__getitem__)
        if not queue:
            queue = [len(pruning_nodes)]
            pruning_nodes.append(PruningNode(-1, -1, node, ()))
            tip_counts.append(1)
        # Pairing in first-in, first-out order resolves a large polytomy into a balanced subtree.
        while len(queue) > 1:
            pruning_nodes.append(PruningNode(queue[0], queue[1], -1, ()))
            tip_counts.append(tip_counts[queue[0]] + tip_counts[queue[1]])
            queue = [*queue[2:], len(pruning_nodes) - 1]
        subtree_roots[node] = subtree_root = queue[0]
        if branch >= 0:
            pruning_nodes[subtree_root] = pruning_nodes[subtree_root]._replace(
                branch_indices=(*pruning_nodes[subtree_root].branch_indices, branch)
            )
    return pruning_nodes


class SubtreePatterns:
    """The distinct patterns of the tips below each pruning node. Each is one row of that node's messages.

    Parameters
    ----------
    pruning_nodes : list of PruningNode
        The binary tree, from `build_pruning_nodes`.
    tip_codes : (tip_count, pattern_count) array
        The row of `tip_partials` for each tip and site pattern.
    tip_partials : (code_count, state_count) array
        1 for the states that a code allows, and 0 for the others.

    Attributes
    ----------
    index_pool : one-dimensional array
        0, 1, ..., pattern_count - 1, and then for each node: the left child's row for each of its rows,
        the same for the right child, and its row for each site pattern.
    node_layouts : list of NodeLayout
        The row count of each node, and the offsets of its three index arrays in `index_pool`.
    """

    def __init__(
        self, pruning_nodes: list[PruningNode], tip_codes: IntArray, tip_partials: Float64Array
    ) -> None:
        self.pruning_nodes, self.tip_partials, self.pattern_count = (
            pruning_nodes,
            tip_partials,
            tip_codes.shape[1],
        )
        index_arrays = [np.arange(self.pattern_count)]
        pattern_rows_by_node: list[IntArray] = []
        self.node_layouts: list[NodeLayout] = []
        offset = self.pattern_count
        for node in pruning_nodes:
            if node.tip_index >= 0:
                left_rows, pattern_rows = _find_unique_keys(tip_codes[node.tip_index], len(tip_partials))
                right_rows = left_rows
            elif node is pruning_nodes[-1]:
                left_rows, right_rows, pattern_rows = (
                    pattern_rows_by_node[node.left_index],
                    pattern_rows_by_node[node.right_index],
                    index_arrays[0],
                )
            else:
                right_row_count = self.node_layouts[node.right_index][0]
                keys = (
                    pattern_rows_by_node[node.left_index] * right_row_count
                    + pattern_rows_by_node[node.right_index]
                )
                unique_keys, pattern_rows = _find_unique_keys(
                    keys, self.node_layouts[node.left_index][0] * right_row_count
                )
                left_rows, right_rows = np.divmod(unique_keys, right_row_count)
            pattern_rows_by_node.append(pattern_rows)
            index_arrays += [left_rows, right_rows, pattern_rows]
            self.node_layouts.append(
                (len(left_rows), offset, offset + len(left_rows), offset + 2 * len(left_rows))
            )
            offset += 2 * len(left_rows) + len(pattern_rows)
        self.index_pool = np.concatenate(index_arrays)
        self._plan_cache: dict[bytes, PruningPlan] = {}

    def get_pruning_plan(self, process_indices: IntArray) -> PruningPlan:
        """Return the plan for `process_indices`, the process of each class (row) on each branch (column).

        Each entry is an index into the rate matrices that pruning is given. The most recently used plans are
        cached, because a fit needs the same plan several times.
        """
        key = process_indices.tobytes()
        self._plan_cache[key] = (
            self._plan_cache.pop(key)
            if key in self._plan_cache
            else PruningPlan(self.pruning_nodes, self.node_layouts, self.pattern_count, process_indices)
        )
        if len(self._plan_cache) > MAX_CACHED_PLANS:
            del self._plan_cache[next(iter(self._plan_cache))]
        return self._plan_cache[key]

    def list_allowed_states(self, hidden_state_count: int) -> IntArray:
        """Return, for each tip code, the indices of the states that it allows, padded with -1.

        The state space is repeated `hidden_state_count` times, so the result has shape
        (code_count, hidden_state_count * state_count).
        """
        is_excluded = np.tile(self.tip_partials == 0, hidden_state_count)
        return np.where(np.sort(is_excluded), -1, np.argsort(is_excluded, kind="stable"))


def _find_unique_keys(keys: IntArray, key_limit: int) -> tuple[IntArray, IntArray]:
    """Return the sorted distinct values of the 1-D `keys`, and the index of each key among them.

    Every key must be in `range(key_limit)`. If `key_limit` is small, a lookup table replaces the sort.
    """
    if key_limit > 8 * len(keys) + 4096:
        return np.unique(keys, return_inverse=True)
    lookup_table = np.zeros(key_limit, dtype=np.int64)
    lookup_table[keys] = 1
    unique_keys = np.flatnonzero(lookup_table)
    lookup_table[unique_keys] = np.arange(len(unique_keys))
    return unique_keys, lookup_table[keys]


class SynonymousPatterns(NamedTuple):
    """The site patterns possible at dN/dS = 0, where a site stays in one family of synonymous codons.

    Where families of the same shape have the same rates, one of them represents all, so few states remain.
    There is one row for each pair of a site pattern and a family that is compatible with all its tips.

    Attributes
    ----------
    codon_indices : (state_count,) array
        The codons of the representative families.
    subtree_patterns : SubtreePatterns
        The rows, encoded on that reduced state space.
    pattern_indices : (row_count,) array
        The site pattern of each row.
    log_weights : (row_count,) array
        The log of the frequency of each row's family divided by that of its representative.
    """

    codon_indices: IntArray
    subtree_patterns: SubtreePatterns
    pattern_indices: IntArray
    log_weights: Float64Array


class SitePatterns:
    """A codon alignment compressed to its distinct columns (site patterns), with its tree and mutation model.

    Parameters
    ----------
    alignment : CodonAlignment
        The sequences, in the order of the tree's tips.
    tree : Tree
        The phylogeny.
    mutation_model : MutationModel, optional
        By default, the Muse-Gaut model with the base frequencies of `alignment`.

    Attributes
    ----------
    base_sets : (code_count, 3) array
        The nucleotide bit masks of each tip code. A tip code is a distinct, possibly ambiguous, codon.
    allowed_codons : (code_count, codon_count) array
        Whether each tip code is compatible with each sense codon.
    tip_codes : (tip_count, pattern_count) array
        The code of each tip in each pattern.
    site_pattern_indices : (site_count,) array
        The pattern of each site.
    counts : (pattern_count,) array
        The number of sites with each pattern.
    """

    def __init__(
        self, alignment: CodonAlignment, tree: Tree, mutation_model: MutationModel | None = None
    ) -> None:
        self.tree, self.mutation_model = tree, mutation_model or MuseGaut.from_alignment(alignment)
        self.genetic_code, self.codon_frequencies = (
            self.mutation_model.genetic_code,
            self.mutation_model.codon_frequencies,
        )
        bit_shifts = np.array([8, 4, 0])
        packed_codons = alignment.base_sets.astype(np.int64) @ (1 << bit_shifts)
        unique_codons, codes = _find_unique_keys(packed_codons.ravel(), 1 << 12)
        self.base_sets = ((unique_codons[:, None] >> bit_shifts) & 15).astype(np.uint8)
        self.allowed_codons = self.genetic_code.match_codons(self.base_sets)
        columns = np.ascontiguousarray(codes.reshape(packed_codons.shape).T, dtype=np.uint16)
        column_keys = columns.view(np.dtype((np.void, columns.strides[0]))).ravel()
        _, first_sites, self.site_pattern_indices = np.unique(
            column_keys, return_index=True, return_inverse=True
        )
        self.tip_codes = np.ascontiguousarray(columns[first_sites].T, dtype=np.int64)
        self.counts = np.bincount(self.site_pattern_indices).astype(np.float64)
        self.site_count = len(columns)
        self.pruning_nodes = build_pruning_nodes(tree)

    @cached_property
    def subtree_patterns(self) -> SubtreePatterns:
        """The subtree patterns on the full state space of sense codons."""
        return SubtreePatterns(self.pruning_nodes, self.tip_codes, self.allowed_codons.astype(np.float64))

    def compute_conserved_fraction(self) -> float:
        """Return the fraction of sites that can be explained without a nonsynonymous substitution."""
        return float(self.counts[np.unique(self.synonymous_patterns.pattern_indices)].sum() / self.site_count)

    @cached_property
    def synonymous_patterns(self) -> SynonymousPatterns:
        """The patterns that are possible at dN/dS = 0, on their reduced state space."""
        is_connected = self.genetic_code.is_synonymous & (self.genetic_code.difference_counts <= 1)
        while not np.array_equal(is_reachable := is_connected @ is_connected, is_connected):
            is_connected = is_reachable
        families = [
            np.flatnonzero(is_connected[first_codon])
            for first_codon in np.unique(is_connected.argmax(axis=1))
        ]
        shapes = [
            np.where(
                (np.ptp(bases, axis=0) > 0) | (not self.mutation_model.has_equivalent_families), bases, -1
            ).tobytes()
            for bases in (self.genetic_code.base_indices[family] for family in families)
        ]
        representatives = {shape: families[shapes.index(shape)] for shape in shapes}
        codon_indices = np.concatenate(list(representatives.values()))

        allowed_states = np.zeros((len(families), len(self.allowed_codons), len(codon_indices)), dtype=bool)
        weights = np.empty(len(families))
        for family_index, (family, shape) in enumerate(zip(families, shapes, strict=True)):
            allowed_states[family_index][:, np.isin(codon_indices, representatives[shape])] = (
                self.allowed_codons[:, family]
            )
            weights[family_index] = (
                self.codon_frequencies[family[0]] / self.codon_frequencies[representatives[shape][0]]
            )
        is_compatible = np.ones((len(self.counts), len(families)), dtype=bool)
        is_code_compatible = np.transpose(allowed_states.any(axis=2))
        for codes in self.tip_codes:
            is_compatible &= is_code_compatible[codes]
        pattern_indices, family_indices = np.nonzero(is_compatible)
        state_masks, reduced_codes = np.unique(
            allowed_states @ (1 << np.arange(len(codon_indices))), return_inverse=True
        )
        codes = reduced_codes.reshape(allowed_states.shape[:2])[
            family_indices, self.tip_codes[:, pattern_indices]
        ]
        tip_partials = ((state_masks[:, None] >> np.arange(len(codon_indices))) & 1).astype(np.float64)
        subtree_patterns = SubtreePatterns(self.pruning_nodes, codes, tip_partials)
        return SynonymousPatterns(
            codon_indices, subtree_patterns, pattern_indices, np.log(weights[family_indices])
        )
