"""Detection of sequences whose changes suggest a data error. It uses no trait, so masking adds no bias."""

import math
import statistics
from collections.abc import Sequence

import numpy as np

from evobatch.association.records import SuspectSequence
from evobatch.association.substitution_map import SubstitutionMap
from evobatch.numerics.arrays import BoolArray, Float64Array, IntArray
from evobatch.numerics.jit import jit_alloc, jit_no_alloc
from evobatch.phylo.tree import Tree

# A terminal branch is an outlier if it is this many times the distance from its parent to its siblings'
# tips, is this fraction of the median root-to-tip distance, and has this many amino-acid changes.
MIN_LENGTH_RATIO, MIN_HEIGHT_FRACTION, MIN_LONG_BRANCH_CHANGES = 5.0, 0.6, 10
# A window (in codons) is a cluster if its count of changes has this p-value and this fold enrichment.
WINDOW_WIDTHS, MAX_CLUSTER_P_VALUE, MIN_CLUSTER_ENRICHMENT = (5, 10, 20, 40, 80, 160), 1e-6, 3.0
MIN_CLUSTER_SIZE = 4


def find_suspects(substitution_map: SubstitutionMap) -> list[SuspectSequence]:
    """Return the sequences in `substitution_map`, a gene's mapped changes, that look like data errors.

    Each has a tip index and a site range. Tips with an outlying branch length come first, with the range
    None; then come the inclusive ranges in which another tip's changes cluster, as after misalignment.
    """
    is_long = flag_long_branches(substitution_map.tree, substitution_map.count_changes_by_branch())
    clusters = find_change_clusters(substitution_map, np.flatnonzero(~is_long))
    return [SuspectSequence(tip, None) for tip in np.flatnonzero(is_long).tolist()] + [
        SuspectSequence(tip, (first, last)) for tip, first, last in clusters.tolist()
    ]


def build_suspect_mask(suspects: Sequence[SuspectSequence], substitution_map: SubstitutionMap) -> BoolArray:
    """Return a mask of shape (branch, site) over `substitution_map` that is True within `suspects`."""
    mask = np.zeros_like(substitution_map.is_observable)
    for suspect in suspects:
        first, last = suspect.site_range or (0, mask.shape[1])
        mask[suspect.tip_index, first : last + 1] = True
    return mask


def flag_long_branches(tree: Tree, change_counts: Float64Array) -> BoolArray:
    """Return a mask (tip,) of the terminal branches of `tree` that are outliers in length.

    `change_counts` holds the expected amino-acid changes on each branch; only the tips' entries are read.
    """
    # Per node, the sum over its children of the distance to the tips, averaged recursively at each split.
    node_count, parents, lengths = (
        len(tree.parent_indices),
        tree.parent_indices.tolist(),
        tree.branch_lengths.tolist(),
    )
    child_counts = np.bincount(tree.parent_indices[:-1], minlength=node_count)
    distance_sums, depths = [0.0] * node_count, [0.0] * node_count
    for branch, child_count in enumerate(child_counts[:-1].tolist()):
        distance_sums[parents[branch]] += lengths[branch] + distance_sums[branch] / (child_count or 1)
    for branch in reversed(range(tree.branch_count)):
        depths[branch] = depths[parents[branch]] + lengths[branch]
    tip_lengths, tip_parents = tree.branch_lengths[: tree.tip_count], tree.parent_indices[: tree.tip_count]
    sibling_distances = (np.take(distance_sums, tip_parents) - tip_lengths) / (child_counts[tip_parents] - 1)
    return np.asarray(
        (tip_lengths > MIN_LENGTH_RATIO * sibling_distances)
        & (tip_lengths >= MIN_HEIGHT_FRACTION * statistics.median(depths[: tree.tip_count]))
        & (change_counts[: tree.tip_count] >= MIN_LONG_BRANCH_CHANGES)
    )


def find_change_clusters(substitution_map: SubstitutionMap, branches: IntArray) -> IntArray:
    """Find the windows of sites in which one of the `branches` has a binomial excess of its changes.

    Returns the branch and the first and last site of each, with shape (cluster, 3). The rows follow the order
    of `branches`, and within a branch the most significant cluster is first. `substitution_map` holds a
    gene's mapped changes, and `branches` are branch indices. Site indices count from 0, and the last is
    inclusive.
    """
    branch_count, site_count = substitution_map.is_observable.shape
    order = np.argsort(substitution_map.branch_indices.astype(np.uint16), kind="stable")
    # A cluster has at least 3.5 changes, of which none has a probability above 1.
    clusters = np.empty((len(order) // (MIN_CLUSTER_SIZE - 1), 3), np.int64)
    cluster_count = _fill_clusters(
        branches,
        np.searchsorted(substitution_map.branch_indices[order], np.arange(branch_count + 1)),
        substitution_map.site_indices[order],
        substitution_map.probabilities[order],
        np.bincount(substitution_map.site_indices, substitution_map.probabilities, site_count).astype(float),
        np.ascontiguousarray(substitution_map.is_observable),
        clusters,
    )
    return clusters[:cluster_count]


@jit_no_alloc
def _compute_log_binomial_tail(count: int, trial_count: int, probability: float) -> float:
    """Return log P(X ≥ `count`) for a count above the mean; X ~ Binomial(`trial_count`, `probability`)."""
    log_first_term = (
        math.lgamma(trial_count + 1.0)
        - math.lgamma(count + 1.0)
        - math.lgamma(trial_count - count + 1.0)
        + count * np.log(probability)
        + (trial_count - count) * np.log1p(-probability)
    )
    term = total = 1.0
    while term > 1e-12 and count < trial_count:
        term *= (trial_count - count) / (count + 1) * probability / (1 - probability)
        total, count = total + term, count + 1
    return log_first_term + np.log(total)


@jit_no_alloc
def _find_best_window(counts: Float64Array, rates: Float64Array, sums: Float64Array) -> tuple[int, int]:
    """Return the first and last site of the most significant cluster, or -1 and -1 if there is none.

    A cluster is a window of sites with a binomial excess of changes; indices are from 0 and inclusive.
    `counts` (site,) holds one branch's changes and `rates` (site,) their relative expectations. `sums`
    (site + 1, 2) is workspace.
    """
    site_count, count_sum, rate_sum = len(counts), 0.0, 0.0
    sums[0, 0] = sums[0, 1] = 0.0
    for site in range(site_count):
        count_sum, rate_sum = count_sum + counts[site], rate_sum + rates[site]
        sums[site + 1, 0], sums[site + 1, 1] = count_sum, rate_sum
    total_count, best_log_p_value, first, last = np.rint(count_sum), np.log(MAX_CLUSTER_P_VALUE), -1, -1
    for start in range(site_count):
        if counts[start] == 0:
            continue
        for width in WINDOW_WIDTHS:
            end = min(start + width, site_count)
            count, fraction = (
                np.rint(sums[end, 0] - sums[start, 0]),
                (sums[end, 1] - sums[start, 1]) / rate_sum,
            )
            min_count = max(MIN_CLUSTER_SIZE, MIN_CLUSTER_ENRICHMENT * fraction * total_count)
            if 2 * width <= site_count and count >= min_count:
                log_p_value = _compute_log_binomial_tail(int(count), int(total_count), fraction)
                if log_p_value < best_log_p_value:
                    best_log_p_value, first, last = log_p_value, start, end - 1
    while last > first and counts[last] == 0:
        last -= 1
    return first, last


@jit_alloc
def _fill_clusters(
    branches: IntArray,
    change_offsets: IntArray,
    site_indices: IntArray,
    probabilities: Float64Array,
    site_totals: Float64Array,
    is_observable: BoolArray,
    clusters: IntArray,
) -> int:
    """Write a row (branch, first site, last site) into `clusters` for each cluster, and return their number.

    A cluster is an inclusive range of sites with an excess of changes on one of the branch indices
    `branches`. `site_indices` and `probabilities` (change,) list the changes by branch, delimited by
    `change_offsets` (branch + 1,). `site_totals` (site,) sums the probabilities over all branches, and
    `is_observable` (branch, site) marks the cells with data. `clusters` (capacity, 3) must have room for all.
    Each cluster is removed before the next is sought.
    """
    site_count, cluster_count, gene_total = len(site_totals), 0, 0.0
    counts, rates, sums = np.empty(site_count), np.empty(site_count), np.empty((site_count + 1, 2))
    for site in range(site_count):
        gene_total += site_totals[site]
    for branch in branches:
        branch_total = 0.0
        for site in range(site_count):
            counts[site] = 0.0
        for change in range(change_offsets[branch], change_offsets[branch + 1]):
            counts[site_indices[change]] += probabilities[change]
            branch_total += probabilities[change]
        if branch_total <= MIN_CLUSTER_SIZE - 0.5:
            continue
        # Sites that change on other branches are expected to change here too.
        base_rate = max(gene_total - branch_total, 0.0) / site_count + 1e-9
        for site in range(site_count):
            rates[site] = (max(site_totals[site] - counts[site], 0.0) + base_rate) * is_observable[
                branch, site
            ]
        while True:
            first, last = _find_best_window(counts, rates, sums)
            if first < 0:
                break
            clusters[cluster_count, 0], clusters[cluster_count, 1], clusters[cluster_count, 2] = (
                branch,
                first,
                last,
            )
            cluster_count += 1
            for site in range(first, last + 1):
                counts[site] = rates[site] = 0.0
    return cluster_count
