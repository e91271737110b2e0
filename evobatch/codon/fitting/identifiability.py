"""The dN/dS ratios of branch models that the data do not determine."""

from collections.abc import Iterator, Mapping

import numpy as np

from evobatch.codon.fitting.fit_result import FitResult
from evobatch.codon.fitting.searches.branch_ratios import get_ratio_names
from evobatch.codon.fitting.searches.empty_branches import EMPTY_BRANCH_THRESHOLD
from evobatch.codon.fitting.searches.root_position import get_untied_root_branches
from evobatch.codon.models.mixture import OMEGA

NO_SUBSTITUTIONS = "no substitution is inferred there, so any value fits equally well"
NO_SYNONYMOUS = "no synonymous substitution is inferred there, so dN/dS has no upper limit"
ROOT_RIDGE = (
    "its substitutions are on one of the two root branches, and can be moved to or from the other with "
    "almost no change in likelihood. Label both root branches alike, or add an outgroup"
)


def find_unidentifiable_ratios(fit: FitResult) -> dict[str, str]:
    """Return the reason, by parameter name, for each unidentifiable dN/dS of a branch or free-ratio `fit`.

    The result is empty for any other model. Fixed ratios are omitted.
    """
    coordinates, patterns, values = fit.objective.coordinates, fit.objective.patterns, fit.parameter_values
    if not coordinates.is_odds.any():
        return {}
    labels, site_times = coordinates.branch_labels, patterns.site_count * fit.branch_times
    substitution_counts = site_times * coordinates.compute_label_rates(values)[labels]
    total_counts = np.bincount(labels, substitution_counts)
    synonymous_counts = np.bincount(labels, site_times) * patterns.mutation_model.compute_substitution_rate(
        0.0, values
    )
    root_branches = get_untied_root_branches(fit)
    substitution_counts[root_branches] = 0.0
    non_root_counts = np.bincount(labels, substitution_counts)
    reasons = {}
    for label, name in enumerate(get_ratio_names(coordinates)):
        if name in coordinates.mixture.fixed_values:
            continue
        if label in labels[root_branches] and non_root_counts[label] < EMPTY_BRANCH_THRESHOLD:
            reasons[name] = ROOT_RIDGE
        elif total_counts[label] < EMPTY_BRANCH_THRESHOLD:
            reasons[name] = NO_SUBSTITUTIONS
        elif synonymous_counts[label] < EMPTY_BRANCH_THRESHOLD or values[name] >= OMEGA.upper_bound:
            reasons[name] = NO_SYNONYMOUS
    return reasons


def describe_unidentifiable_ratios(fits: Mapping[str, FitResult]) -> Iterator[str]:
    """Yield one warning about unidentifiable ratios for each reason and each of `fits` (by model name)."""
    for model_name, fit in fits.items():
        reasons = find_unidentifiable_ratios(fit)
        for reason in dict.fromkeys(reasons.values()):
            names = ", ".join(name for name in reasons if reasons[name] == reason)
            yield f"Under {model_name}, dN/dS is not identifiable for {names}: {reason}."
