"""Positive definite approximations of the negative Hessian: dense, or diagonal plus low rank."""

from dataclasses import dataclass

import numpy as np

from evobatch.numerics.arrays import Float64Array, IntArray

# With more coordinates than this, a dense solve would cost more than a likelihood evaluation.
MAX_DENSE_SIZE = 300


@dataclass(frozen=True)
class DenseHessian:
    """An approximation H that is stored as a full `matrix` of shape (coordinate_count, coordinate_count)."""

    matrix: Float64Array

    def get_diagonal(self) -> Float64Array:
        """Return the diagonal of this matrix, with shape (coordinate_count,)."""
        return np.diagonal(self.matrix)

    def multiply(self, vector: Float64Array) -> Float64Array:
        """Return this matrix times `vector`. Both vectors have shape (coordinate_count,)."""
        return self.matrix @ vector

    def solve(self, indices: IntArray, right_hand_side: Float64Array) -> Float64Array:
        """Return x such that H[indices][:, indices] @ x equals `right_hand_side`, where H is this matrix.

        `right_hand_side` and x are vectors or matrices with one row for each of the coordinate `indices`.
        """
        return np.asarray(
            np.linalg.solve(self.matrix[indices][:, indices], right_hand_side), dtype=np.float64
        )

    def reorder(self, indices: IntArray) -> DenseHessian:
        """Return the matrix of the coordinates `indices`, in that order."""
        return DenseHessian(self.matrix[np.ix_(indices, indices)])

    def rescale(self, factors: Float64Array) -> DenseHessian:
        """Return a copy with row i and column i multiplied by `factors[i]`, for each coordinate i."""
        return DenseHessian(self.matrix * np.outer(factors, factors))

    def add_low_rank(self, columns: Float64Array, signs: Float64Array) -> DenseHessian:
        """Return this matrix plus `columns` diag(`signs`) `columns`ᵀ.

        `columns` has shape (coordinate_count, rank), and `signs` (rank,) holds 1 or -1.
        """
        return DenseHessian(self.matrix + (columns * signs) @ columns.T)


@dataclass(frozen=True)
class LowRankHessian:
    """An approximation H = diag(`base_diagonal`) + `columns` diag(`signs`) `columns`ᵀ.

    `columns` has shape (coordinate_count, rank), and each sign is 1 or -1. The cost of every operation is
    linear in the number of coordinates.
    """

    base_diagonal: Float64Array
    columns: Float64Array
    signs: Float64Array

    def get_diagonal(self) -> Float64Array:
        """Return the diagonal of this matrix, with shape (coordinate_count,)."""
        return self.base_diagonal + self.columns**2 @ self.signs

    def multiply(self, vector: Float64Array) -> Float64Array:
        """Return this matrix times `vector`. Both vectors have shape (coordinate_count,)."""
        return self.base_diagonal * vector + self.columns @ (self.signs * (vector @ self.columns))

    def solve(self, indices: IntArray, right_hand_side: Float64Array) -> Float64Array:
        """Return x such that H[indices][:, indices] @ x equals `right_hand_side`, where H is this matrix.

        `right_hand_side` and x are vectors or matrices with one row for each of the coordinate `indices`. The
        solution uses the Woodbury identity.
        """
        diagonal, columns = self.base_diagonal[indices], self.columns[indices]
        scaled_columns = columns / diagonal[:, None]
        correction = np.linalg.solve(
            np.diag(self.signs) + columns.T @ scaled_columns, scaled_columns.T @ right_hand_side
        )
        return (right_hand_side.T / diagonal).T - scaled_columns @ correction

    def reorder(self, indices: IntArray) -> LowRankHessian:
        """Return the matrix of the coordinates `indices`, in that order."""
        return LowRankHessian(self.base_diagonal[indices], self.columns[indices], self.signs)

    def rescale(self, factors: Float64Array) -> LowRankHessian:
        """Return a copy with row i and column i multiplied by `factors[i]`, for each coordinate i."""
        return LowRankHessian(self.base_diagonal * factors**2, self.columns * factors[:, None], self.signs)

    def add_low_rank(self, columns: Float64Array, signs: Float64Array) -> LowRankHessian:
        """Return this matrix plus `columns` diag(`signs`) `columns`ᵀ.

        `columns` has shape (coordinate_count, rank), and `signs` (rank,) holds 1 or -1.
        """
        return LowRankHessian(
            self.base_diagonal, np.hstack([self.columns, columns]), np.append(self.signs, signs)
        )


HessianApproximation = DenseHessian | LowRankHessian


def build_diagonal_hessian(diagonal: Float64Array) -> HessianApproximation:
    """Return the approximation with the positive `diagonal` (coordinate_count,) and no correlations."""
    return _build_from_factors(diagonal, np.empty((len(diagonal), 0)), np.empty(0))


def build_bordered_hessian(
    leading_rows: Float64Array, diagonal: Float64Array, regularisation: Float64Array | float
) -> HessianApproximation:
    """Return the symmetric approximation that has the given first rows and diagonal.

    The remaining coordinates are assumed to be correlated only through the leading ones.

    Parameters
    ----------
    leading_rows : (leading_count, coordinate_count) array
        The first rows of the matrix.
    diagonal : (coordinate_count,) array
        The diagonal of the matrix.
    regularisation : float or (coordinate_count,) array
        A term that is added to the diagonal.
    """
    columns = np.linalg.solve(np.linalg.cholesky(leading_rows[:, : len(leading_rows)]), leading_rows).T
    base_diagonal = np.maximum(diagonal - (columns**2).sum(axis=1), 0.0) + regularisation
    return _build_from_factors(base_diagonal, columns, np.ones(len(leading_rows)))


def build_tree_scaling_hessian(
    base_diagonal: Float64Array, scaling_direction: Float64Array, information: Float64Array
) -> HessianApproximation:
    """Return an approximation in which the parameters are coupled to the branches only by the tree length.

    Parameters
    ----------
    base_diagonal : (coordinate_count,) array
        The diagonal part of the matrix.
    scaling_direction : (coordinate_count,) array
        The direction that scales all branches, with unit norm under `base_diagonal`.
    information : (parameter_count + 1, parameter_count + 1) array
        The information for the parameters and then `scaling_direction`. It is added to `base_diagonal`
        for the parameters, and replaces it along `scaling_direction`.
    """
    (eigenvalues, eigenvectors), dual_direction = (
        np.linalg.eigh(information),
        base_diagonal * scaling_direction,
    )
    columns = np.column_stack([np.eye(len(base_diagonal), len(eigenvalues) - 1), dual_direction]) @ (
        eigenvectors * np.sqrt(abs(eigenvalues))
    )
    return _build_from_factors(
        base_diagonal, np.column_stack([columns, dual_direction]), np.append(np.ones(len(eigenvalues)), -1.0)
    )


def _build_from_factors(
    base_diagonal: Float64Array, columns: Float64Array, signs: Float64Array
) -> HessianApproximation:
    """Return diag(`base_diagonal`) + `columns` diag(`signs`) `columns`ᵀ, as a dense matrix if it is small.

    `base_diagonal` has shape (coordinate_count,), `columns` (coordinate_count, rank), and `signs` (rank,)
    holds 1 or -1. Above MAX_DENSE_SIZE coordinates, the result is a `LowRankHessian`.
    """
    if len(base_diagonal) > MAX_DENSE_SIZE:
        return LowRankHessian(base_diagonal, columns, signs)
    return DenseHessian(np.diag(base_diagonal)).add_low_rank(columns, signs)
