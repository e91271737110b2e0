"""Maps the amino-acid changes of one gene onto the species tree. Nothing is optimised."""

from dataclasses import fields, replace

import numpy as np
from numpy.lib.recfunctions import unstructured_to_structured
from numpy.typing import NDArray

from evobatch.association.mapping.gene_map import CHANGE_DTYPE, GeneMap, GeneSequences
from evobatch.association.mapping.gene_trees import BranchAssignment, assign_gene_branches
from evobatch.association.mapping.kernels import (
    MAX_STATE_COUNT,
    MISSING_STATE,
    compute_observable_mask,
    map_changes,
)
from evobatch.association.mapping.substitution_models import (
    TransitionTable,
    get_amino_acid_table,
    get_nucleotide_table,
)
from evobatch.association.suspects import find_change_clusters, flag_long_branches
from evobatch.formats.molecular.newick import parse_newick
from evobatch.numerics.arrays import Float64Array
from evobatch.phylo.tree import Tree

# Added to every branch, as a fraction of the mean length, so that a branch of length zero can have changes.
MIN_RELATIVE_LENGTH = 0.02
# Added to each branch's count of changes where the counts serve as lengths.
LENGTH_PSEUDOCOUNT = 0.5
_STATE_BY_BASE_SET = np.full(16, MISSING_STATE, np.uint8)
_STATE_BY_BASE_SET[[1, 2, 4, 8]] = range(4)


def has_branch_lengths(tree: Tree) -> bool:
    """Return whether every branch of `tree` has a length, and they are not all equal, as placeholders are."""
    return bool(np.ptp(tree.branch_lengths) > 0)


def compute_relative_lengths(tree: Tree) -> Float64Array:
    """Return positive lengths (branch,) with a mean near 1: proportional to those of `tree`, or equal."""
    if not has_branch_lengths(tree):
        return np.ones(tree.branch_count)
    lengths = np.maximum(tree.branch_lengths, 0.0)
    return np.asarray(lengths / lengths.mean() + MIN_RELATIVE_LENGTH)


def map_gene(sequences: GeneSequences, species_tree: Tree) -> GeneMap:
    """Map the changes of one gene, on its own tree if it has one, and find its suspect stretches.

    Parameters
    ----------
    sequences
        The gene's alignment, with at least two species.
    species_tree
        The rooted tree of all species. It is not pruned: an absent species is missing data. If the tree that
        is used has no branch lengths, a first pass with equal lengths supplies them.

    Returns
    -------
    GeneMap
        The sequences, and the changes on the branches of `species_tree`.
    """
    tree = parse_newick(sequences.gene_tree) if sequences.gene_tree else species_tree
    rows = slice(None) if sequences.gene_tree else sequences.sequence_tips

    def map_states(
        states: NDArray[np.uint8], lengths: Float64Array, table: TransitionTable
    ) -> NDArray[np.void]:
        """Return the probable changes, as `CHANGE_DTYPE` records, of the indices `states` (sequence, site).

        `lengths` (branch,) replaces the tree's branch lengths, and `table` is the substitution model.
        """
        tip_states = np.full((tree.tip_count, states.shape[1]), MISSING_STATE, np.uint8)
        tip_states[rows] = states
        return compute_changes(replace(tree, branch_lengths=lengths), tip_states, table)

    lengths, neutral_changes = compute_relative_lengths(tree), np.empty(0, CHANGE_DTYPE)
    if len(sequences.base_sets):
        third_positions = _STATE_BY_BASE_SET[sequences.base_sets[..., 2]]
        neutral_changes = map_states(third_positions, lengths, get_nucleotide_table())
    changes = map_states(sequences.states, lengths, get_amino_acid_table())
    if not has_branch_lengths(tree):
        counts = _count_by_branch(np.concatenate([changes, neutral_changes]), tree)
        changes = map_states(sequences.states, counts + LENGTH_PSEUDOCOUNT, get_amino_acid_table())
    copy_counts = np.ones(species_tree.branch_count)
    if sequences.gene_tree:
        assignment = assign_gene_branches(
            tree,
            replace(species_tree, branch_lengths=compute_relative_lengths(species_tree)),
            sequences.sequence_tips,
        )
        changes, neutral_changes = (
            _reassign_changes(table, assignment) for table in (changes, neutral_changes)
        )
        copy_counts = assignment.copy_counts
    gene_map = GeneMap(
        **{field.name: getattr(sequences, field.name) for field in fields(GeneSequences)},
        changes=changes[np.argsort(changes["site"] * MAX_STATE_COUNT + changes["derived"], kind="stable")],
        copy_counts=copy_counts,
        neutral_counts=_count_by_branch(neutral_changes, species_tree),
        suspect_ranges=np.empty((0, 3), np.int64),
        suspect_tips=np.empty(0, np.int64),
    )
    return _add_suspects(gene_map, species_tree)


def compute_changes(tree: Tree, tip_states: NDArray[np.uint8], table: TransitionTable) -> NDArray[np.void]:
    """Return the probable changes of `tip_states` (tip, site) on `tree` under the model `table`.

    `tip_states` has state indices, or `MISSING_STATE`, and `tree` positive branch lengths. The result is
    sorted by site, with one record per change: site, branch, ancestral and derived state, and posterior
    probability.
    """
    is_observable = np.ascontiguousarray(
        compute_observable_mask(tree.parent_indices, tip_states < MISSING_STATE).T
    )
    states_by_site = np.ascontiguousarray(tip_states.T)
    buffer = np.empty((tree.branch_count * MAX_STATE_COUNT + 8 * len(states_by_site), 5), np.float32)
    chunks, start = [np.empty((0, 5), np.float32)], 0
    while start < len(states_by_site):
        site_count, change_count = map_changes(
            tree.parent_indices,
            tree.branch_lengths,
            states_by_site[start:],
            is_observable[start:],
            *table,
            buffer,
        )
        chunks.append(buffer[:change_count] + np.array([start, 0, 0, 0, 0], np.float32))
        start += site_count
    return unstructured_to_structured(np.concatenate(chunks), CHANGE_DTYPE)


def _count_by_branch(changes: NDArray[np.void], tree: Tree) -> Float64Array:
    """Return the summed probability of the `changes` on each branch of `tree`, shape (branch,).

    `changes` is a record array with the fields "branch", an index, and "probability".
    """
    return np.bincount(changes["branch"], changes["probability"], tree.branch_count).astype(np.float64)


def _reassign_changes(changes: NDArray[np.void], assignment: BranchAssignment) -> NDArray[np.void]:
    """Return `changes`, which lie on a gene tree, on the species branches that `assignment` gives them.

    Both arrays have `CHANGE_DTYPE` records. A change is repeated for each species branch that its gene branch
    covers, with "branch" replaced and "probability" multiplied by that branch's fraction.
    """
    starts, entry_counts = (
        assignment.offsets[changes["branch"]],
        np.diff(assignment.offsets)[changes["branch"]],
    )
    entries = np.arange(entry_counts.sum()) + (starts - (entry_counts.cumsum() - entry_counts)).repeat(
        entry_counts
    )
    reassigned = changes.repeat(entry_counts)
    reassigned["branch"] = assignment.species_branches[entries]
    reassigned["probability"] *= assignment.fractions[entries]
    return reassigned


def _add_suspects(gene_map: GeneMap, species_tree: Tree) -> GeneMap:
    """Return a copy of `gene_map`, whose changes are on `species_tree`, with likely data errors marked.

    `suspect_ranges` gets the site ranges where one branch's changes cluster, as after misalignment.
    `suspect_tips` gets the species whose terminal branch is an outlier in length, as a paralogue's is.
    """
    substitution_map = gene_map.build_substitution_map(species_tree)
    counts, tips = substitution_map.count_changes_by_branch(), np.unique(gene_map.sequence_tips)
    exposures = np.count_nonzero(substitution_map.is_observable, axis=1) * gene_map.copy_counts
    tree = replace(species_tree, branch_lengths=(counts + gene_map.neutral_counts) / np.maximum(exposures, 1))
    if len(tips) < tree.tip_count:
        tree = tree.prune([tree.tip_names[tip] for tip in tips])
    return replace(
        gene_map,
        suspect_ranges=find_change_clusters(substitution_map, np.arange(len(counts))),
        suspect_tips=tips[flag_long_branches(tree, counts[tips])],
    )
