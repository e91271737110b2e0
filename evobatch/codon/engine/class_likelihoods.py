"""The site likelihoods of many classes whose dN/dS values are given, computed in bounded memory."""

from collections.abc import Sequence
from itertools import batched, chain, groupby

import numpy as np

from evobatch.codon.engine.likelihood import MixtureLikelihood
from evobatch.codon.engine.patterns import SitePatterns
from evobatch.codon.engine.transitions import DOUBLE_PRECISION, Precision
from evobatch.codon.engine.weighted_maps import WeightedMaps
from evobatch.codon.models.mixture import KAPPA, ParameterValues, SiteClass, SiteMixture
from evobatch.codon.neutral_model import NeutralModel
from evobatch.numerics.arrays import Float64Array

# The background transition matrices of one batch of classes, which take up to 130 MB.
MAX_MATRIX_COUNT = 4096


def compute_class_log_likelihoods(
    patterns: SitePatterns,
    classes: Sequence[SiteClass],
    neutral_model: NeutralModel,
    neutral_values: ParameterValues,
    times: Float64Array,
    maps: WeightedMaps | None,
    precision: Precision = DOUBLE_PRECISION,
) -> Float64Array:
    """Return the log-likelihood of each of `patterns` under each of `classes`, as (class, pattern).

    `neutral_values` holds the parameters of `neutral_model` by name, and `times` (branch_count,) the branch
    times. `maps` has the one labelling of the branches, or is None if no branch is labelled. Consecutive
    classes with the same background process share their matrices, and are evaluated together.
    """
    groups = [list(group) for _, group in groupby(classes, lambda site_class: site_class.background_process)]
    groups_per_batch = max(MAX_MATRIX_COUNT // (len(times) * neutral_model.rate_class_count), 1)

    def evaluate_batch(batch: tuple[list[SiteClass], ...]) -> list[Float64Array]:
        """Return the log-likelihoods (1, pattern) of each class in the groups of `batch`."""
        mixture = SiteMixture((KAPPA,), lambda _: list(chain(*batch))).extend(neutral_model)
        likelihood = MixtureLikelihood(patterns, mixture, maps, is_differentiable=False, precision=precision)
        return likelihood.compute_class_log_likelihoods(neutral_values, times)

    batches = batched(groups, groups_per_batch, strict=False)
    return np.concatenate(list(chain(*map(evaluate_batch, batches))))
