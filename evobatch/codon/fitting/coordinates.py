"""The optimiser's coordinates, in which a log-likelihood is nearly quadratic."""

from typing import Any

import numpy as np

from evobatch.codon.engine.patterns import SitePatterns
from evobatch.codon.models.labelling import list_unrooted_branches
from evobatch.codon.models.mixture import ParameterValues, SiteMixture
from evobatch.numerics.arrays import Float64Array, IntArray

MIN_BRANCH_TIME, MAX_BRANCH_TIME = 1e-8, 200.0
# The slowest class of synonymous rates saturates later, and a bound that it reaches would bias a test.
MAX_BRANCH_TIME_WITH_RATE_CLASSES = 2000.0
MIN_INPUT_BRANCH_LENGTH = 1e-11  # replaces a length of zero, under which the likelihood could be zero
# Each transform is shifted, so that the gradient does not vanish on the lower bound and trap a value there.
RATIO_SHIFT, PROPORTION_SHIFT, TIME_SHIFT_PER_SITE = 0.02, 0.002, 0.1
BASE_SHIFT = 0.2
MAX_STEP_BY_KIND = {"ratio": 1.0, "proportion": 0.25, "odds": 0.4, "base": 1.0, "time": 0.5}
# At about this dN/dS, half of all substitutions change the amino acid.
EVEN_ODDS_OMEGA = 0.4


class CoordinateTransform:
    """The mapping between a model's parameters and branch times, and a point in the optimiser's coordinates.

    A point has one coordinate for each free parameter, and then one for each free branch extent. A branch's
    extent is its time or, if `is_length_scaled` is true, its length in substitutions per codon.

    Ratios are log-transformed, proportions use the arcsine of the square root, and extents use the square
    root. A dN/dS of kind "odds" is first converted to the proportion of substitutions that are nonsynonymous,
    which the data determine independently of their number. One of kind "base" uses log(-log ω), on which
    raising it to a power is a translation.

    Parameters
    ----------
    patterns : SitePatterns
        The alignment and its tree.
    mixture : SiteMixture
        The model, with its fixed parameters and its branch length mode.
    tie_root_branches : bool
        Whether the two root branches of a rooted tree share one coordinate.
    labels : (branch_count,) array, optional
        The label of each branch. By default, all are 0 (background).

    Attributes
    ----------
    lower_bounds, upper_bounds, max_step : (coordinate_count,) arrays
        The bounds of each coordinate, and the most by which one optimiser step may change it.
    free_branch_indices : (coordinate_count - parameter_count,) array
        The representative branch of each extent coordinate.
    branch_coordinate_indices : (branch_count,) array
        The extent coordinate of each branch, counted from the first such coordinate.
    """

    def __init__(
        self,
        patterns: SitePatterns,
        mixture: SiteMixture,
        tie_root_branches: bool = True,
        labels: IntArray | None = None,
    ) -> None:
        self.mixture, self.parameter_count, self._mutation_model = (
            mixture,
            len(mixture.parameters),
            patterns.mutation_model,
        )
        tree = patterns.tree
        self.branch_labels = np.zeros(tree.branch_count, dtype=np.int64) if labels is None else labels
        self.is_odds = np.array([parameter.kind == "odds" for parameter in mixture.parameters], dtype=bool)
        self.is_proportion = np.array(
            [parameter.kind in ("proportion", "odds") for parameter in mixture.parameters], dtype=bool
        )
        self._is_base = np.array([parameter.kind == "base" for parameter in mixture.parameters], dtype=bool)
        representatives = np.arange(tree.branch_count)
        self._input_lengths = None  # the input tree's lengths, if they are fixed or proportional
        if mixture.branch_length_mode != "estimated":
            self._input_lengths = np.maximum(tree.branch_lengths, MIN_INPUT_BRANCH_LENGTH)
            representatives[:] = 0
        elif tie_root_branches:
            representatives = list_unrooted_branches(tree)
        self.free_branch_indices, self.branch_coordinate_indices = np.unique(
            representatives, return_inverse=True
        )
        if mixture.branch_length_mode == "fixed":
            self.free_branch_indices = self.free_branch_indices[:0]
        self.is_length_scaled = bool(
            self.is_odds.any()
            or not len(self.free_branch_indices)
            or (self._input_lengths is not None and mixture.is_scaled_by_label)
        )
        self.time_shift = TIME_SHIFT_PER_SITE / patterns.site_count
        has_rate_classes = mixture.neutral_model.rate_class_count > 1
        max_time = MAX_BRANCH_TIME_WITH_RATE_CLASSES if has_rate_classes else MAX_BRANCH_TIME
        self.lower_bounds, self.upper_bounds = (
            self._transform_to_point(
                np.array([getattr(parameter, bound_name) for parameter in mixture.parameters]),
                np.full(len(representatives), time),
            )
            for bound_name, time in (("lower_bound", MIN_BRANCH_TIME), ("upper_bound", max_time))
        )
        kinds = [
            *(parameter.kind for parameter in mixture.parameters),
            *["time"] * len(self.free_branch_indices),
        ]
        self.max_step = np.array([MAX_STEP_BY_KIND[kind] for kind in kinds])

    def _transform_to_point(self, free_values: Float64Array, extents: Float64Array) -> Float64Array:
        """Return the unclipped point (coordinate_count,) for `free_values` and `extents`.

        `free_values` (parameter_count,) holds each free parameter, minus the parameter that is its lower
        limit, if any; a proportion is relative to what the preceding proportions leave. `extents`
        (branch_count,) holds the branch times, or the lengths if `is_length_scaled` is true; branches that
        share a coordinate are averaged. The point has the transformed parameters, and then the transformed
        extents.
        """
        proportions = np.where(
            self.is_odds, free_values / (free_values + EVEN_ODDS_OMEGA), np.minimum(free_values, 1.0)
        )
        angles = np.arcsin(np.sqrt((proportions + PROPORTION_SHIFT) / (1 + 2 * PROPORTION_SHIFT)))
        mean_extents = np.bincount(self.branch_coordinate_indices, extents) / np.bincount(
            self.branch_coordinate_indices
        )
        parameter_coordinates = np.where(self.is_proportion, angles, np.log(free_values + RATIO_SHIFT))
        parameter_coordinates[self._is_base] = -np.log(BASE_SHIFT - np.log(free_values[self._is_base]))
        return np.concatenate(
            [parameter_coordinates, np.sqrt(mean_extents[: len(self.free_branch_indices)] + self.time_shift)]
        )

    def encode_point(self, values: ParameterValues, times: Float64Array) -> Float64Array:
        """Return the point for the parameter `values` and the branch `times`, clipped to the bounds.

        `times` has shape (branch_count,), and the result (coordinate_count,). Parameters of the neutral model
        that `values` lacks, other than kappa, get their usual starting values.
        """
        free_values, values = [], {**values, **self.mixture.fixed_values}
        values = self.mixture.neutral_model.make_start_values(values["kappa"]) | values
        for parameter in self.mixture.parameters:
            remainder = max(1 - sum(values[name] for name in parameter.preceding_proportions), 1e-300)
            free_values.append(
                min(
                    max(
                        (values[parameter.name] - values.get(parameter.offset_parameter, 0.0)) / remainder,
                        parameter.lower_bound,
                    ),
                    parameter.upper_bound,
                )
            )
        extents = (
            times * self.compute_label_rates(values)[self.branch_labels] if self.is_length_scaled else times
        )
        return np.clip(
            self._transform_to_point(np.array(free_values), extents), self.lower_bounds, self.upper_bounds
        )

    def decode_parameters(self, point: Any) -> dict[str, Any]:
        """Return the value of every parameter at `point`, by name, including the fixed parameters.

        Axis 0 of `point` is by optimiser coordinate, and only the parameter coordinates are read. `point` may
        be complex, or have further axes; the free values are then complex, or have those axes.
        """
        coordinates = point[: self.parameter_count]
        proportions, ratios = (
            np.sin(coordinates) ** 2 * (1 + 2 * PROPORTION_SHIFT) - PROPORTION_SHIFT,
            np.exp(coordinates) - RATIO_SHIFT,
        )
        values: dict[str, Any] = self.mixture.fixed_values
        is_real_vector = coordinates.ndim == 1 and np.isrealobj(coordinates)
        for index, parameter in enumerate(self.mixture.parameters):
            free_value = (ratios if parameter.kind == "ratio" else proportions)[index]
            if parameter.kind == "odds":
                free_value = EVEN_ODDS_OMEGA * free_value / (1 - free_value)
            elif parameter.kind == "base":
                free_value = np.exp(BASE_SHIFT - np.exp(-coordinates[index]))
            if (
                is_real_vector
                and not self.lower_bounds[index] < coordinates[index] < self.upper_bounds[index]
            ):
                free_value = (
                    parameter.lower_bound
                    if coordinates[index] <= self.lower_bounds[index]
                    else parameter.upper_bound
                )
            values[parameter.name] = values.get(parameter.offset_parameter, 0.0) + free_value * (
                1 - sum(values[name] for name in parameter.preceding_proportions)
            )
        for parameter, value in self.mixture.fixed_parameters:
            if parameter.is_per_length:
                values[parameter.name] = value * self.compute_label_rates(values)[0]
        return values

    def compute_label_rates(self, values: ParameterValues) -> Any:
        """Return the substitutions per codon per unit time at the parameter `values`, by label on axis 0.

        The result is an array of shape (label_count,). If `values` holds arrays, their axes follow.
        """
        # A constant dN/dS is broadcast with all the values, so that the label axis stays in front of theirs.
        shape = np.broadcast_shapes(*map(np.shape, values.values()))
        omegas = [np.broadcast_to(omega, shape) for omega in self.mixture.compute_label_omegas(values)]
        return self._mutation_model.compute_substitution_rate(np.array(omegas), values)

    def decode_times(self, point: Float64Array, values: ParameterValues | None = None) -> Float64Array:
        """Return the branch times (branch_count,) at the optimiser's `point` (coordinate_count,).

        `values` may give the result of `decode_parameters(point)`, to avoid computing it again.
        """
        extents = (
            (point[self.parameter_count :] ** 2 - self.time_shift)[self.branch_coordinate_indices]
            if len(self.free_branch_indices)
            else 1.0
        )
        if self._input_lengths is not None:
            extents = (
                extents
                * self._input_lengths
                / (self._input_lengths.mean() if len(self.free_branch_indices) else 1.0)
            )
        return np.asarray(
            extents / self.compute_label_rates(values or self.decode_parameters(point))[self.branch_labels]
            if self.is_length_scaled
            else extents
        )

    def transform_time_gradient(
        self, point: Float64Array, time_gradient: Float64Array, values: ParameterValues
    ) -> Float64Array:
        """Convert `time_gradient` from branch times to the branch coordinates of `point` (coordinate_count,).

        Axis 0 is by branch in `time_gradient`, and by branch coordinate in the result, which has no rows if
        the lengths are fixed. A second axis is preserved. `values` are the parameter values at `point`.
        """
        if not len(self.free_branch_indices):
            return time_gradient[:0]
        if self._input_lengths is not None:
            time_gradient = (time_gradient.T * self._input_lengths / self._input_lengths.mean()).T
        if self.is_length_scaled:
            time_gradient = (time_gradient.T / self.compute_label_rates(values)[self.branch_labels]).T
        extent_gradient = time_gradient[self.free_branch_indices]
        for branch in np.flatnonzero(
            self.free_branch_indices[self.branch_coordinate_indices] != np.arange(len(time_gradient))
        ):
            extent_gradient[self.branch_coordinate_indices[branch]] += time_gradient[branch]
        return (extent_gradient.T * 2 * point[self.parameter_count :]).T

    def compute_scaling_direction(self, point: Float64Array) -> Float64Array:
        """Return the direction from `point` in which all branch extents grow by the same factor.

        Both have shape (coordinate_count,). The direction is not normalised, and is zero for the parameters.
        """
        return np.append(
            np.zeros(self.parameter_count),
            point[self.parameter_count :] - self.time_shift / point[self.parameter_count :],
        )

    def compute_derivative_ratios(self, point: Float64Array) -> Float64Array:
        """Return, by coordinate of `point`, the inverse transform's second derivative over its first.

        `point` and the result have shape (coordinate_count,).
        """
        parameter_ratios = np.ones(self.parameter_count)
        parameter_ratios[self.is_proportion] = 2 / np.tan(
            2 * point[: self.parameter_count][self.is_proportion]
        )
        parameter_ratios[self._is_base] = np.exp(-point[: self.parameter_count][self._is_base]) - 1
        return np.concatenate([parameter_ratios, 1 / point[self.parameter_count :]])
