"""Rules for where the results of walks and landscapes are undefined, and for their bounds.

The studies apply these rules to new results, and the migration from format 2 applies them to old ones.
"""

from collections.abc import Callable, Collection, Iterator, Mapping
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

Array = NDArray[Any]


class ValueRule(NamedTuple):
    """`function` takes the values of `name`, then those of `conditions`, and returns the values to store."""

    name: str
    function: Callable[..., Array]
    conditions: tuple[str, ...] = ()


def _mask_unless_positive(values: Array, *conditions: Array) -> Array:
    """Return `values` with NaN wherever none of `conditions`, arrays of the same shape, is positive."""
    return np.where(np.any([condition > 0 for condition in conditions], axis=0), values, np.nan)


def _clamp_probability(values: Array) -> Array:
    """Return `values` clamped to 1, which a sum over mutually exclusive paths can exceed by rounding.

    `values` has probabilities in any shape, which the result keeps.
    """
    return np.asarray(np.minimum(values, 1.0))


_MASK_CONDITIONS_BY_STUDY: dict[str, dict[str, tuple[str, ...]]] = {
    "walks": {
        "overdominant": ("analysed", "excluded"),
        "excluded": ("analysed", "excluded"),
        "has_hidden_allele": ("analysed",),
        "has_hidden_allele_in_polymorphism": ("analysed",),
        "walk_length": ("final_allele_count",),
        "path_divergence": ("viable_orders",),
    },
    "paths": {"path_divergence": ("accessible_paths",)},
}


def select_value_rules(study: str, names: Collection[str]) -> Iterator[ValueRule]:
    """Yield a rule for each variable in `names` that `study` masks with NaN or clamps to 1.

    A rule holds the variable's name, the function to apply, and the names of the variables that the function
    also takes. `study` is a study's name. Only "walks" and "paths" have rules.
    """
    if study not in _MASK_CONDITIONS_BY_STUDY:
        return
    for name in names:
        if name in _MASK_CONDITIONS_BY_STUDY[study]:
            yield ValueRule(name, _mask_unless_positive, _MASK_CONDITIONS_BY_STUDY[study][name])
        elif "_probability" in name:
            yield ValueRule(name, _clamp_probability)


def apply_value_rules(study: str, arrays: Mapping[str, Any]) -> dict[str, Any]:
    """Return `arrays`, by variable name, with NaN for undefined values and no probability above 1.

    `study` is the study's name; only "walks" and "paths" have rules. `path_divergence` is undefined without
    a viable order, `walk_length` after extinction, `overdominant` and `excluded` without a walk, and
    `has_hidden_allele*` without an analysed walk. Variables with `_probability` in their name are clamped
    to 1. Every array keeps its shape.
    """
    return dict(arrays) | {
        name: function(arrays[name], *(arrays[condition] for condition in conditions))
        for name, function, conditions in select_value_rules(study, arrays)
    }
