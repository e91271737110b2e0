"""The number of changes to expect for each gene on each branch: the gene's rate × the branch's length."""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from evobatch.association.mapping.gene_map import FRAMESHIFT_SYMBOL, STOP_SYMBOL, GeneMap
from evobatch.association.mapping.mapper import (
    LENGTH_PSEUDOCOUNT,
    compute_relative_lengths,
    has_branch_lengths,
)
from evobatch.association.saturation import fit_saturated_lengths
from evobatch.numerics.arrays import Float32Array, Float64Array
from evobatch.phylo.tree import Tree

MARGIN_ITERATIONS = 8
# The reference lengths weigh as much as this many average genes, so they matter only in a scan of a few.
REFERENCE_GENE_COUNT = 2.0
# A branch's dispersion is shrunk towards the prior as if that came from this many genes.
PRIOR_DISPERSION, PRIOR_GENE_COUNT = 0.2, 20
MIN_DISPERSION, MAX_DISPERSION, MAX_DISPERSION_GENES = 0.01, 10.0, 2000
# No gene counts for more than this many standard deviations on one branch.
MAX_RESIDUAL = 3.0


class BranchCounts(NamedTuple):
    """What the branch model needs from genes. An array has shape (branch,), or (gene, branch)."""

    changes: Float32Array  # the mapped amino-acid changes
    coverages: Float32Array  # the fraction of the gene's changes that could be seen there, times its copies
    neutral_changes: Float32Array  # the changes at third codon positions
    disruptions: Float32Array  # by tip, not branch: 1 if the species has a premature stop or a frameshift

    @classmethod
    def from_genes(cls, genes: Iterable[BranchCounts]) -> BranchCounts:
        """Return the counts (gene, branch) that stack those of the single `genes`."""
        return cls(*map(np.array, zip(*genes, strict=True)))


def count_branch_changes(gene_map: GeneMap, tree: Tree) -> BranchCounts:
    """Count one gene's changes on each branch of the species `tree`, outside its masked site ranges.

    `gene_map` holds the gene's sequences and mapped changes. The result has its amino-acid `changes`,
    third-position `neutral_changes` and data `coverages`, each (branch,), and `disruptions` (tip,), which is
    1 for a species with a premature stop or a frameshift.
    """
    substitution_map = gene_map.build_substitution_map(tree)
    site_rates = np.bincount(
        substitution_map.site_indices, substitution_map.probabilities, gene_map.site_count
    )
    site_rates = (site_rates + site_rates.mean() + 1e-9).astype(np.float32)
    coverages = substitution_map.is_observable.astype(np.float32) @ site_rates / site_rates.sum()
    disruptions = sum(
        gene_map.count_symbol_by_tip(symbol, tree.tip_count) for symbol in (STOP_SYMBOL, FRAMESHIFT_SYMBOL)
    )
    return BranchCounts(
        substitution_map.count_changes_by_branch().astype(np.float32),
        (coverages * gene_map.copy_counts).astype(np.float32),
        (gene_map.neutral_counts * (coverages > 0)).astype(np.float32),
        np.minimum(disruptions, coverages[: tree.tip_count] > 0).astype(np.float32),
    )


@dataclass(frozen=True)
class BranchModel:
    """A negative binomial model of all genes' counts. Arrays have shape (branch,) unless noted.

    Attributes
    ----------
    tree
        The species tree, with each branch's share of all changes as its length.
    exposures
        The sum over genes of rate × coverage, so that length × exposure is the branch's total count.
    dispersions
        The variance of a count with mean m is m + dispersion × m².
    disruption_rates
        Shape (tip,): how often a species' genes are disrupted, which mostly reflects its assembly.
    has_rate_reference
        Whether anything but a gene itself says how many changes to expect on a branch.
    """

    tree: Tree
    exposures: Float64Array
    dispersions: Float64Array
    disruption_rates: Float64Array
    has_rate_reference: bool

    def compute_expected_changes(self, counts: BranchCounts) -> Float64Array:
        """Return the expected changes (gene, branch) of the genes in `counts`, from the other genes' lengths.

        A gene's own changes are left out of the lengths, because they would absorb its acceleration.
        """
        lengths, totals = self.tree.branch_lengths, counts.changes.sum(axis=1, keepdims=True)
        own_exposures = _divide(totals, counts.coverages @ lengths[:, None]) * counts.coverages
        other_changes = np.maximum(lengths * self.exposures - counts.changes, LENGTH_PSEUDOCOUNT / 10)
        shares = counts.coverages * other_changes / np.maximum(self.exposures - own_exposures, 1e-9)
        return np.asarray(shares * _divide(totals, shares.sum(axis=1, keepdims=True)))

    def compute_expected_disruptions(self, counts: BranchCounts) -> Float64Array:
        """Return the expected `counts.disruptions` (gene, tip), were each gene's spread as all genes' are.

        A disruption is a premature stop or a frameshift. `counts` has one row per gene, and each gene's total
        is divided among the species in proportion to coverage × `disruption_rates`.
        """
        shares = counts.coverages[:, : self.tree.tip_count] * self.disruption_rates
        return np.asarray(shares * _divide(counts.disruptions.sum(axis=1), shares.sum(axis=1))[:, None])


def fit_branch_model(counts: BranchCounts, tree: Tree) -> BranchModel:
    """Fit the model to the `counts` (gene, branch) of all genes on the species `tree`, by scaling margins.

    The lengths are shrunk towards a reference that does not come from amino-acid changes: the changes at
    third codon positions if there are any, or else the saturated lengths of `tree`. The returned negative
    binomial model expects gene rate × branch length × coverage changes in each cell.
    """
    gene_totals, neutral_totals = (values.sum(axis=1) for values in (counts.changes, counts.neutral_changes))
    has_reference = bool(neutral_totals.any()) or has_branch_lengths(tree)
    reference = compute_relative_lengths(tree)
    if neutral_totals.any():
        neutral_exposures = _divide(neutral_totals, counts.coverages.mean(axis=1)) @ counts.coverages
        reference = (counts.neutral_changes.sum(axis=0, dtype=float) + LENGTH_PSEUDOCOUNT) / (
            neutral_exposures + LENGTH_PSEUDOCOUNT * tree.branch_count
        )
    else:
        reference = fit_saturated_lengths(
            reference,
            counts.changes.sum(axis=0, dtype=float),
            _divide(gene_totals, counts.coverages @ reference) @ counts.coverages,
        )
    lengths = reference = reference / reference.sum()
    reference_weight = LENGTH_PSEUDOCOUNT * tree.branch_count
    if has_reference:
        reference_weight = max(REFERENCE_GENE_COUNT * float(gene_totals.mean()), reference_weight)
    branch_totals = counts.changes.sum(axis=0, dtype=float) + reference_weight * reference
    for _ in range(MARGIN_ITERATIONS):
        gene_rates = _divide(gene_totals, counts.coverages @ lengths.astype(np.float32))
        exposures = (gene_rates.astype(np.float32) @ counts.coverages).astype(float) + reference_weight
        lengths = branch_totals / exposures
    model = BranchModel(
        replace(tree, branch_lengths=lengths),
        exposures,
        np.full(tree.branch_count, PRIOR_DISPERSION),
        (counts.disruptions.sum(axis=0) + 1.0)
        / (counts.coverages[:, : tree.tip_count].sum(axis=0) + PRIOR_GENE_COUNT),
        has_reference or len(gene_totals) > 1,
    )
    sample = BranchCounts(*(values[:: 1 + len(values) // MAX_DISPERSION_GENES] for values in counts))
    return replace(
        model, dispersions=_estimate_dispersions(sample.changes, model.compute_expected_changes(sample))
    )


def _estimate_dispersions(observed: Float32Array, expected: Float64Array) -> Float64Array:
    """Return each branch's dispersion, at which its clipped Pearson residuals have a mean square of 1.

    `observed` and `expected` are counts with shape (gene, branch). Cells that expect under one change say
    little about dispersion, and are left out.
    """
    is_used = expected >= 1
    gene_counts, means = is_used.sum(axis=0), np.maximum(expected, 1).astype(np.float32)
    poisson_squares = is_used * (observed - means) ** 2 / means
    low, high = (np.full(expected.shape[1], bound, np.float32) for bound in (MIN_DISPERSION, MAX_DISPERSION))
    for _ in range(10):
        middle = np.sqrt(low * high)
        is_too_low = (
            np.minimum(poisson_squares / (1 + middle * means), MAX_RESIDUAL**2).sum(axis=0) > gene_counts
        )
        low, high = np.where(is_too_low, middle, low), np.where(is_too_low, high, middle)
    return np.asarray(
        (gene_counts * high + PRIOR_GENE_COUNT * PRIOR_DISPERSION) / (gene_counts + PRIOR_GENE_COUNT)
    )


def _divide(numerators: np.ndarray, denominators: np.ndarray) -> Float64Array:
    """Return `numerators` / `denominators`, with 0 where both are 0, as for a gene that is wholly masked."""
    return np.asarray(numerators / np.maximum(denominators, 1e-30), dtype=np.float64)
