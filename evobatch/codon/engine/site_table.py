"""Each site's log-likelihood as a function of dN/dS, interpolated in a table."""

from itertools import product

import numpy as np

from evobatch.codon.engine.class_likelihoods import compute_class_log_likelihoods
from evobatch.codon.engine.patterns import SitePatterns
from evobatch.codon.engine.transitions import SINGLE_PRECISION
from evobatch.codon.engine.weighted_maps import make_single_map
from evobatch.codon.models.mixture import ParameterValues, SiteClass
from evobatch.codon.neutral_model import NeutralModel
from evobatch.numerics.arrays import BoolArray, Float64Array, IntArray

MIN_LOOKUP_OMEGA, MAX_LOOKUP_OMEGA = 1e-6, 999.0  # the domain of the interpolation
# Below this dN/dS, single precision would lose the probability of two nonsynonymous substitutions.
MIN_TABULATED_OMEGA = 3e-5
# Well below this dN/dS, a log-likelihood is a linear function of dN/dS plus a multiple of log(dN/dS).
OMEGA_SHIFT = 0.01


class OmegaSpline:
    """An interpolant: a multiple of log(dN/dS) plus a natural cubic spline in log(dN/dS + OMEGA_SHIFT).

    `interior_omegas` are increasing dN/dS values at which the spline has knots. The attribute `omegas` lists
    all tabulated values: two near zero, `interior_omegas`, and MAX_LOOKUP_OMEGA.
    """

    def __init__(self, *interior_omegas: float) -> None:
        # The two smallest values determine the coefficient of log(dN/dS), which is the number of
        # nonsynonymous substitutions that a site requires.
        self.omegas = (MIN_TABULATED_OMEGA, 3 * MIN_TABULATED_OMEGA, *interior_omegas, MAX_LOOKUP_OMEGA)
        self._knots = np.log(np.array(self.omegas[1:]) + OMEGA_SHIFT)
        basis = self._evaluate_basis(np.log(self.omegas))[0]
        system = np.vstack([basis, np.pad(basis[1:, -3:-1].T, ((0, 0), (0, 3)))])
        self._coefficient_matrix = np.linalg.inv(system)[:, : len(self.omegas)]

    def _evaluate_basis(self, log_omegas: Float64Array) -> tuple[Float64Array, Float64Array]:
        """Return the basis functions at the 1-D `log_omegas`, and their derivatives in log(dN/dS).

        Both have shape (len(log_omegas), knot_count + 3). The columns are one cubic term for each knot, a
        constant, log(dN/dS + OMEGA_SHIFT) and log(dN/dS).
        """
        shifted, ones = np.logaddexp(log_omegas, np.log(OMEGA_SHIFT)), np.ones(len(log_omegas))
        knot_distances, shift_derivatives = shifted[:, None] - self._knots, np.exp(log_omegas - shifted)
        signed_squares = knot_distances * np.abs(knot_distances)
        derivatives = np.column_stack(
            [3 * signed_squares * shift_derivatives[:, None], 0 * ones, shift_derivatives, ones]
        )
        return np.column_stack([signed_squares * knot_distances, ones, shifted, log_omegas]), derivatives

    def compute_weights(self, log_omegas: Float64Array) -> tuple[Float64Array, Float64Array]:
        """Return the table weights that interpolate a value and its derivative at `log_omegas`.

        Both arrays have shape (len(log_omegas), len(omegas)). The derivative is with respect to log(dN/dS).
        """
        basis, derivatives = self._evaluate_basis(log_omegas)
        return basis @ self._coefficient_matrix, derivatives @ self._coefficient_matrix


FINE_SPLINE = OmegaSpline(0.003, 0.012, 0.03, 0.065, 0.13, 0.26, 0.5, 1.0, 2.0, 4.0, 9.0, 25.0, 100.0)
COARSE_SPLINE = OmegaSpline(0.004, 0.025, 0.1, 0.35, 1.0, 2.5, 7.0, 35.0)


class SiteLikelihoodTable:
    """Pattern log-likelihoods tabulated over dN/dS, relative to each pattern's maximum.

    Parameters
    ----------
    patterns : SitePatterns
        The alignment and its tree.
    neutral_model : NeutralModel
        The model of mutation and of rate variation.
    neutral_values : mapping
        The values of its parameters, which are fixed for the table.
    times : (branch_count,) array
        The fixed branch times, in the unit of the mutation model.
    """

    def __init__(
        self,
        patterns: SitePatterns,
        neutral_model: NeutralModel,
        neutral_values: ParameterValues,
        times: Float64Array,
    ) -> None:
        self.patterns, self._times = patterns, times
        self._neutral_model, self._neutral_values = neutral_model, neutral_values
        self._pair_tables: dict[bytes, Float64Array] = {}
        log_likelihoods = self._compute_log_likelihoods(
            [SiteClass("", 0.0, omega) for omega in FINE_SPLINE.omegas]
        )
        self._max_log_likelihoods = log_likelihoods.max(axis=0)
        self._fine_table = log_likelihoods - self._max_log_likelihoods

    def _compute_log_likelihoods(
        self, classes: list[SiteClass], foreground_mask: BoolArray | None = None
    ) -> Float64Array:
        """Return the log-likelihood of each pattern under each of `classes`, as (class_count, pattern_count).

        A class's labelled process applies on the branches of `foreground_mask` (branch_count,), or on none if
        that is None.
        """
        maps = None if foreground_mask is None else make_single_map(foreground_mask)
        return compute_class_log_likelihoods(
            self.patterns, classes, self._neutral_model, self._neutral_values, self._times, maps,
            SINGLE_PRECISION,
        )  # fmt: skip

    def _get_pair_table(self, foreground_mask: BoolArray) -> Float64Array:
        """Return the cached relative log-likelihoods for all pairs of `COARSE_SPLINE.omegas`.

        The shape is (pair_count, pattern_count). The second dN/dS of a pair varies fastest and applies on the
        branches of `foreground_mask` (branch_count,); the first applies on all others.
        """
        if (key := foreground_mask.tobytes()) not in self._pair_tables:
            pairs = product(COARSE_SPLINE.omegas, repeat=2)
            classes = [SiteClass("", 0.0, background, (foreground,)) for background, foreground in pairs]
            self._pair_tables[key] = (
                self._compute_log_likelihoods(classes, foreground_mask) - self._max_log_likelihoods
            )
        return self._pair_tables[key]

    def interpolate(
        self, labels: IntArray, background_log_omegas: Float64Array, *labelled_log_omegas: Float64Array
    ) -> tuple[Float64Array, list[Float64Array]]:
        """Interpolate the pattern log-likelihoods, assuming additive effects of different labels.

        Parameters
        ----------
        labels : (branch_count,) array
            The label of each branch, where 0 is the background.
        background_log_omegas : (point_count,) array
            The values of log(dN/dS) on the background branches.
        *labelled_log_omegas : (point_count,) arrays
            The same for the labels 1, 2, and so on.

        Returns
        -------
        log_likelihoods : (point_count, pattern_count) array
        derivatives : list of (point_count, pattern_count) arrays
            The derivatives with respect to the log(dN/dS) of each label, starting with the background.
        """
        fine, fine_derivative = (
            spline_weights @ self._fine_table
            for spline_weights in FINE_SPLINE.compute_weights(background_log_omegas)
        )
        log_likelihoods, derivatives = fine.copy(), [fine_derivative.copy()]
        for label, log_omegas in enumerate(labelled_log_omegas, 1):
            (background, background_slopes), (foreground, foreground_slopes) = (
                COARSE_SPLINE.compute_weights(background_log_omegas),
                COARSE_SPLINE.compute_weights(log_omegas),
            )
            weights = [
                _compute_outer_products(background, foreground),
                _compute_outer_products(background_slopes, foreground),
                _compute_outer_products(background, foreground_slopes),
                _compute_outer_products(background, background),
                _compute_outer_products(background_slopes, background)
                + _compute_outer_products(background, background_slopes),
            ]
            pair, background_derivative, foreground_derivative, diagonal, diagonal_derivative = np.array(
                weights
            ) @ self._get_pair_table(labels == label)
            # Most sites have nearly equal ratios, and there the fine table corrects the coarse table's error.
            log_ratio = (log_omegas - background_log_omegas)[:, None]
            taper = np.exp(-(log_ratio**2) / 2)
            coarse_error = taper * (diagonal - fine)
            log_likelihoods += pair - coarse_error - fine
            derivatives[0] += (
                background_derivative
                - taper * (diagonal_derivative - fine_derivative)
                - log_ratio * coarse_error
                - fine_derivative
            )
            derivatives.append(foreground_derivative + log_ratio * coarse_error)
        return log_likelihoods, derivatives


def _compute_outer_products(left: Float64Array, right: Float64Array) -> Float64Array:
    """Return the flattened outer product of each row of `left` with the same row of `right`.

    For shapes (row_count, m) and (row_count, n), the result has shape (row_count, m * n).
    """
    return (left[:, :, None] * right[:, None]).reshape(len(left), -1)
