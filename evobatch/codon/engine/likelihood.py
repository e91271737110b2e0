"""The likelihood of any mixture of site classes, summed over change maps, with its gradient.

Branch lengths here are times in the unit of the `MutationModel`, which is independent of dN/dS and of the
class weights. A model's scale multiplies all rates on a branch equally, so it is needed only to report a fit.
"""

from collections.abc import Iterator
from typing import Any

import numpy as np

from evobatch.codon.engine.class_groups import ClassGroup, CovarionGroup, SynonymousGroup
from evobatch.codon.engine.patterns import SitePatterns
from evobatch.codon.engine.pruning import MIN_LIKELIHOOD
from evobatch.codon.engine.transitions import DOUBLE_PRECISION, Precision
from evobatch.codon.engine.weighted_maps import WeightedMaps, make_single_map
from evobatch.codon.models.mixture import ParameterValues, SiteClass, SiteMixture
from evobatch.codon.processes import CovarionProcess
from evobatch.numerics.arrays import Float64Array

# A map with a lower posterior probability contributes less to the gradient than rounding error does.
MIN_MAP_POSTERIOR = 1e-12


class MixtureLikelihood:
    """The log-likelihood ℓ = log Σ_z weight(z) Π_h Σ_k w_k P_k(x_h; z), over maps z, sites h and classes k.

    Where rates vary among sites, P_k is itself an average over the rate classes.

    The attributes, posteriors and derivatives refer to the last call of `evaluate`.

    Parameters
    ----------
    patterns : SitePatterns
        The alignment and its tree.
    site_mixture : SiteMixture
        The model's parameters and site classes.
    maps : WeightedMaps, optional
        The branch labellings to sum over. By default, one map without labelled branches.
    is_differentiable : bool
        Whether to keep the partial likelihoods that gradients need.
    precision : Precision
        The precision of pruning.

    Attributes
    ----------
    class_weights : (class_count,) array
        The proportions w_k.
    scaled_class_likelihoods : list of (map_count or 1, pattern_count) arrays
        P_k for each class, divided by each pattern's maximum over classes and maps.
    scaled_site_likelihoods : (map_count, pattern_count) array
        Σ_k w_k P_k, on the same scale.
    site_log_likelihoods : (map_count, pattern_count) array
        The unscaled log Σ_k w_k P_k.
    map_log_likelihoods, map_posterior : (map_count,) arrays
        The log-likelihood of the alignment given each map, and each map's posterior probability.
    """

    def __init__(
        self,
        patterns: SitePatterns,
        site_mixture: SiteMixture,
        maps: WeightedMaps | None = None,
        is_differentiable: bool = True,
        precision: Precision = DOUBLE_PRECISION,
    ) -> None:
        self.patterns, self.site_mixture = patterns, site_mixture
        self.maps = maps or make_single_map(np.zeros(patterns.tree.branch_count, dtype=bool))
        neutral_model, codon_classes = site_mixture.neutral_model, {}
        groups: list[tuple[type[ClassGroup], dict[int, SiteClass]]] = []
        for class_index, site_class in enumerate(
            site_mixture.build_classes(site_mixture.make_distinct_values())
        ):
            if isinstance(site_class.background_process, CovarionProcess):
                groups.append((CovarionGroup, {class_index: site_class}))
            # A double change can leave a family of synonymous codons, as from TCT to AGT.
            elif site_class.processes == (0,) and not neutral_model.has_multinucleotide_changes:
                groups.append((SynonymousGroup, {class_index: site_class}))
            else:
                codon_classes[class_index] = site_class
        groups.append((ClassGroup, codon_classes))
        self.class_groups = [
            group_type(patterns, self.maps, classes, neutral_model, precision, is_differentiable)
            for group_type, classes in groups
            if classes
        ]

    def compute_class_log_likelihoods(
        self, values: ParameterValues, times: Float64Array
    ) -> list[Float64Array]:
        """Return the log-likelihoods of each site class at the parameter `values` and the branch `times`.

        `times` has shape (branch_count,). Each result has shape (map_count, pattern_count), or
        (1, pattern_count) if the class does not depend on the map.
        """
        self.site_classes, self._values = self.site_mixture.build_classes(values), values
        mutation_model = self.patterns.mutation_model
        mutation_matrix, frequencies = (
            mutation_model.build_matrix(values),
            mutation_model.compute_frequencies(values),
        )
        proportions, rates = map(np.array, self.site_mixture.neutral_model.compute_rate_classes(values))
        self._rate_proportions = np.maximum(proportions, 0.0)
        # For each group, a row's likelihood in each rate class divided by its average over them.
        self._rate_likelihood_ratios: list[Any] = []
        log_likelihoods: dict[int, Float64Array] = {}
        for group in self.class_groups:
            rows, likelihood_ratios = _average_over_rates(
                group.evaluate(self.site_classes, mutation_matrix, frequencies, rates, times),
                self._rate_proportions,
            )
            self._rate_likelihood_ratios.append(likelihood_ratios)
            log_likelihoods |= {
                class_index: rows[row_slice] for class_index, row_slice in group.rows_by_class.items()
            }
        return [log_likelihoods[class_index] for class_index in range(len(log_likelihoods))]

    def evaluate(self, values: ParameterValues, times: Float64Array) -> float:
        """Return the total log-likelihood at the parameter `values` and the branch `times` (branch_count,).

        It also updates the attributes from which posteriors and gradients are computed.
        """
        class_log_likelihoods = self.compute_class_log_likelihoods(values, times)
        self.class_weights = np.maximum([site_class.weight for site_class in self.site_classes], 0.0)
        log_scales = np.max(
            [log_likelihoods.max(axis=0) for log_likelihoods in class_log_likelihoods], axis=0
        )
        self.scaled_class_likelihoods = [
            np.exp(log_likelihoods - log_scales) for log_likelihoods in class_log_likelihoods
        ]
        site_likelihoods = np.zeros((len(self.maps.weights), len(log_scales)))
        for weight, likelihoods in zip(self.class_weights, self.scaled_class_likelihoods, strict=True):
            site_likelihoods += weight * likelihoods
        self.scaled_site_likelihoods = np.maximum(site_likelihoods, MIN_LIKELIHOOD)
        self.site_log_likelihoods = np.log(self.scaled_site_likelihoods) + log_scales
        self.map_log_likelihoods = self.site_log_likelihoods @ self.patterns.counts
        joint_log_probabilities = self.map_log_likelihoods + np.log(self.maps.weights)
        log_likelihood = np.logaddexp.reduce(joint_log_probabilities)
        self.map_posterior = np.exp(joint_log_probabilities - log_likelihood)
        return float(log_likelihood)

    def _compute_weight_derivatives(self) -> list[Float64Array]:
        """Return, for each class, one site's derivative of the log-likelihood with respect to its weight.

        Each array has shape (map_count, pattern_count), or (1, pattern_count) with the maps summed if the
        class does not depend on the map.
        """
        posterior = np.where(self.map_posterior > MIN_MAP_POSTERIOR, self.map_posterior, 0.0)
        map_factors = posterior[:, None] / self.scaled_site_likelihoods
        return [
            likelihoods * (map_factors if len(likelihoods) > 1 else map_factors.sum(axis=0))
            for likelihoods in self.scaled_class_likelihoods
        ]

    def compute_class_posteriors(self) -> Float64Array:
        """Return class posteriors of shape (class_count, pattern_count), averaged over `map_posterior`."""
        return self.class_weights[:, None] * np.array(
            [derivatives.sum(axis=0) for derivatives in self._compute_weight_derivatives()]
        )

    def _iter_rate_derivatives(
        self, weight_derivatives: list[Float64Array]
    ) -> Iterator[tuple[ClassGroup, Float64Array]]:
        """Yield each group, with its rows' terms of the derivatives in the proportions of the rate classes.

        `weight_derivatives` has, for each site class, the log-likelihood's derivatives in the class's weight,
        as (map_count or 1, pattern_count). The terms have shape (rate_count, row_count, pattern_count), where
        a row is one class on one map. Multiplied by the proportions, they are the derivatives in the group's
        log-likelihoods.
        """
        for group, likelihood_ratios in zip(self.class_groups, self._rate_likelihood_ratios, strict=True):
            row_weights = np.concatenate(
                [self.class_weights[index] * weight_derivatives[index] for index in group.rows_by_class]
            )
            yield group, likelihood_ratios * row_weights

    def flatten_inputs(self, values: ParameterValues) -> list[Any]:
        """Return all inputs of the likelihood at the parameter `values`, except the branch times.

        The order is that of `compute_gradient`: the inputs of the mutation model, the proportions and
        the rates of the rate classes, the class weights, and the parameters of each process.
        """
        classes = self.site_mixture.build_classes(values)
        proportions, rates = self.site_mixture.neutral_model.compute_rate_classes(values)
        return [
            *self.patterns.mutation_model.list_inputs(values),
            *proportions,
            *rates,
            *(site_class.weight for site_class in classes),
            *(value for group in self.class_groups for value in group.flatten_inputs(classes)),
        ]

    def compute_gradient(self) -> tuple[Float64Array, Float64Array]:
        """Return two gradients of the log-likelihood at the last call of `evaluate`.

        The first has the derivatives in the inputs of the mutation model, in the proportions and the
        rates of the rate classes, in each class weight, and then in the parameters of each process. The
        second, of shape (branch_count,), has those in the branch times.
        """
        weight_derivatives = [
            derivatives * self.patterns.counts for derivatives in self._compute_weight_derivatives()
        ]
        gradients, proportion_gradient = [], np.zeros_like(self._rate_proportions)
        for group, derivatives in self._iter_rate_derivatives(weight_derivatives):
            proportion_gradient += derivatives.sum(axis=(1, 2))
            gradients.append(group.compute_gradient(derivatives * self._rate_proportions[:, None, None]))
        time_gradients, mutation_gradients, frequency_gradients, rate_gradients, process_gradients = zip(
            *gradients, strict=True
        )
        input_gradient = np.concatenate(
            [
                self.patterns.mutation_model.backpropagate(
                    self._values, np.sum(mutation_gradients, axis=0), np.sum(frequency_gradients, axis=0)
                ),
                proportion_gradient,
                sum(rate_gradients),
                [derivatives.sum() for derivatives in weight_derivatives],
                *process_gradients,
            ]
        )
        return input_gradient, np.sum(time_gradients, axis=0)

    def compute_site_gradients(self) -> Float64Array:
        """Return ∂ℓ/∂time for one site of each pattern, with shape (branch_count, pattern_count)."""
        return np.sum(
            [
                group.compute_site_gradients(derivatives * self._rate_proportions[:, None, None])
                for group, derivatives in self._iter_rate_derivatives(self._compute_weight_derivatives())
            ],
            axis=0,
        )

    def compute_rate_posteriors(self, class_index: int) -> Float64Array:
        """Return the posteriors of the rate classes, given that a site is in the class `class_index`.

        The shape is (rate_count, map_count or 1, pattern_count).
        """
        return next(
            self._rate_proportions[:, None, None] * likelihood_ratios[:, group.rows_by_class[class_index]]
            for group, likelihood_ratios in zip(self.class_groups, self._rate_likelihood_ratios, strict=True)
            if class_index in group.rows_by_class
        )


def _average_over_rates(
    log_likelihoods: Float64Array, proportions: Float64Array
) -> tuple[Float64Array, Float64Array]:
    """Average the likelihoods over the rate classes, which have the `proportions` (rate_count,).

    `log_likelihoods` has shape (rate_count, row_count, pattern_count). The results are the logarithm of the
    average (row_count, pattern_count), and each likelihood divided by the average.
    """
    if len(proportions) == 1:
        return log_likelihoods[0], np.ones_like(log_likelihoods)
    log_scales = log_likelihoods.max(axis=0)
    likelihoods = np.exp(log_likelihoods - np.where(np.isfinite(log_scales), log_scales, 0.0))
    averages = np.maximum(np.einsum("r,rkh->kh", proportions, likelihoods), MIN_LIKELIHOOD)
    return np.log(averages) + log_scales, likelihoods / averages
