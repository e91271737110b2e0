"""Brownian motion of a continuous trait on a tree, with independent noise at the tips and fixed effects."""

import numpy as np
from scipy.special import ndtri

from evobatch.numerics.arrays import Float64Array
from evobatch.phylo.clades import mark_descendants
from evobatch.phylo.trait.model import BRANCH_LENGTH_OFFSETS
from evobatch.phylo.tree import Tree

# Candidates for the variance of the noise at a tip, in mean branch lengths.
TIP_VARIANCES = np.append(0.0, np.geomspace(0.1, 1000, 13))


def compute_normal_scores(values: Float64Array) -> Float64Array:
    """Replace `values` (tip,) by the normal quantiles of their mean ranks, scaled to a variance of 1.

    NaN stays NaN. The scores are the same for a measurement and for its logarithm.
    """
    known = np.sort(values[~np.isnan(values)])
    ranks = (np.searchsorted(known, values) + np.searchsorted(known, values, side="right")) / 2
    scores = np.where(np.isnan(values), np.nan, ndtri(ranks / len(known)))
    return np.asarray((scores - np.nanmean(scores)) / np.nanstd(scores))


def build_ancestry_matrix(tree: Tree) -> Float64Array:
    """Return a 0/1 matrix (branch, branch) of which branches of `tree` are ancestral to which.

    Entry [i, j] is 1 if branch i is branch j or lies between it and the root. A branch has its child's index.
    """
    return mark_descendants(tree, np.eye(tree.branch_count, dtype=bool)).astype(np.float64)


class BrownianModel:
    """Fits `values` = `design` β + Brownian motion + noise, by restricted maximum likelihood on a grid.

    The grid is over a length that is added to every branch, and the variance of the noise.

    Parameters
    ----------
    tree
        A rooted tree with branch lengths.
    values
        Shape (tip,), with NaN for unknown.
    design
        Shape (tip, column): the covariates, without an intercept. They must be known wherever `values` is.

    Attributes
    ----------
    known_tips
        Shape (known,): the indices of the tips with a value. Other arrays by tip have only these rows.
    residual_precision
        Shape (known, known): the matrix P for which yᵀPy is the generalised residual sum of squares.
    degrees_of_freedom
        The number of known tips less the number of fixed effects.
    """

    def __init__(self, tree: Tree, values: Float64Array, design: Float64Array) -> None:
        self.known_tips = tips = np.flatnonzero(~np.isnan(values))
        observed, design = values[tips], np.column_stack([np.ones(len(tips)), design[tips]])
        self.degrees_of_freedom = len(tips) - design.shape[1]
        ancestry = build_ancestry_matrix(tree)
        best_log_likelihood = -np.inf
        for offset in BRANCH_LENGTH_OFFSETS:
            lengths = (tree.branch_lengths / tree.branch_lengths.mean() + offset) / (1 + offset)
            eigenvalues, eigenvectors = np.linalg.eigh((ancestry[:, tips].T * lengths) @ ancestry[:, tips])
            rotated = eigenvectors.T @ np.column_stack([design, observed])
            for variances in eigenvalues + TIP_VARIANCES[:, None]:
                # The last entry of R's diagonal is the residual norm; the others give the design's volume.
                diagonal = abs(np.linalg.qr(rotated / np.sqrt(variances)[:, None], mode="r").diagonal())
                log_likelihood = -np.log(variances).sum() / 2 - np.log(diagonal[:-1]).sum()
                log_likelihood -= self.degrees_of_freedom * np.log(diagonal[-1])
                if log_likelihood > best_log_likelihood:
                    best_log_likelihood, best_fit = log_likelihood, (lengths, eigenvectors, variances)
        lengths, eigenvectors, variances = best_fit
        self._colouring, whitening = eigenvectors * np.sqrt(variances), (eigenvectors / np.sqrt(variances)).T
        basis = np.linalg.qr(whitening @ design)[0]
        self._colouring -= self._colouring @ basis @ basis.T
        residual_whitening = whitening - basis @ (basis.T @ whitening)
        self.residual_precision = residual_whitening.T @ residual_whitening
        whitened_residuals = residual_whitening @ observed
        self._fitted_values = observed - self._colouring @ whitened_residuals
        self._residual_norm = np.linalg.norm(whitened_residuals)
        self._basis, self._sorted_values = basis, np.sort(observed)

        precision = whitening.T @ whitening
        root_weights = precision.sum(axis=0) / precision.sum()
        centred_precision = precision - np.outer(precision.sum(axis=1), root_weights)
        branch_changes = (lengths[:, None] * ancestry[:, tips]) @ centred_precision
        self._node_weights = np.vstack([ancestry.T @ branch_changes + root_weights, root_weights])
        self._node_weights[tips] = np.eye(len(tips))

    def reconstruct_nodes(self, traits: Float64Array) -> Float64Array:
        """Return the expected value (node, trait) at every node, tips first and root last.

        Each column of `traits` (known tip, trait) is one trait's values at `known_tips`; covariates are not
        used. A single trait of shape (known tip,) gives shape (node,).
        """
        return np.asarray(self._node_weights @ traits)

    def draw_traits(self, count: int, rng: np.random.Generator) -> Float64Array:
        """Draw `count` traits with `rng`, as the columns of an array (known tip, `count`).

        Each is a permutation of the observed values at `known_tips`, ranked as a draw from the fitted model.
        That draw has the observed regression on the covariates and the observed residual variance, so it
        follows the covariates as closely as the observed trait does.
        """
        noise = rng.standard_normal((len(self.known_tips), count))
        noise -= self._basis @ (self._basis.T @ noise)
        noise *= self._residual_norm / np.linalg.norm(noise, axis=0)
        draws = self._fitted_values[:, None] + self._colouring @ noise
        return np.asarray(self._sorted_values[draws.argsort(axis=0).argsort(axis=0)])
