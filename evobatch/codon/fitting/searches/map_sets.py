"""The weighted change maps that the alternative PG-BSM sums over."""

from dataclasses import dataclass

import numpy as np

from evobatch.codon.engine.likelihood import MixtureLikelihood
from evobatch.codon.engine.weighted_maps import WeightedMaps
from evobatch.numerics.arrays import Float64Array
from evobatch.phylo.trait.change_maps import MIN_COVERED_PROBABILITY

# An optimiser run uses at most this many maps, and none with a lower posterior probability than this.
MAX_OPTIMISED_MAPS, MIN_MAP_POSTERIOR = 12, 1e-7


@dataclass(frozen=True)
class ChangeMapSet:
    """A set of change maps, with the most probable first.

    Attributes
    ----------
    likelihood : MixtureLikelihood
        The sequence likelihood, summed over these maps.
    covered_probability : float
        The total probability of these maps given the trait.
    """

    likelihood: MixtureLikelihood
    covered_probability: float

    @property
    def maps(self) -> WeightedMaps:
        """The change maps and their prior weights."""
        return self.likelihood.maps


def subset_maps(maps: WeightedMaps, posterior: Float64Array) -> WeightedMaps:
    """Return at most MAX_OPTIMISED_MAPS of `maps`, reweighted to keep the likelihood at the current point.

    `posterior` (map_count,) is each map's posterior probability at that point. The gradient is nearly
    unchanged too. If no map needs to be dropped, the result is `maps` itself.

    Maps with a high posterior are kept, and intermediate ones are thinned by systematic sampling.
    The far tail is dropped, because a map that represented very many others would bias an optimiser run that
    moved towards it.
    """
    if len(posterior) <= MAX_OPTIMISED_MAPS and posterior.min() > MIN_MAP_POSTERIOR:
        return maps
    order = np.argsort(-posterior, kind="stable")[: np.count_nonzero(posterior > MIN_MAP_POSTERIOR)]
    order = order[
        : max(
            MAX_OPTIMISED_MAPS, int(np.searchsorted(np.cumsum(posterior[order]), MIN_COVERED_PROBABILITY)) + 1
        )
    ]
    probabilities = posterior[order] / posterior[order].sum()
    if len(order) > MAX_OPTIMISED_MAPS:
        sampling_intervals = np.cumsum(probabilities[::-1])[::-1][:MAX_OPTIMISED_MAPS] / np.arange(
            MAX_OPTIMISED_MAPS, 0, -1
        )
        kept_count = int(np.argmax(probabilities[:MAX_OPTIMISED_MAPS] <= sampling_intervals))
        sample_positions = sampling_intervals[kept_count] * (np.arange(MAX_OPTIMISED_MAPS - kept_count) + 0.5)
        sampled_indices = order[
            kept_count + np.searchsorted(np.cumsum(probabilities[kept_count:]), sample_positions)
        ]
        order, probabilities = (
            np.append(order[:kept_count], sampled_indices),
            np.append(probabilities[:kept_count], [sampling_intervals[kept_count]] * len(sampled_indices)),
        )
    return WeightedMaps(maps.labels[order], maps.weights[order] * probabilities / posterior[order])
