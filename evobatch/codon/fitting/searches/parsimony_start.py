"""The starting point of M0, estimated from the substitutions that parsimony infers."""

import numpy as np

from evobatch.codon.engine.parsimony import list_codon_changes, run_fitch_parsimony
from evobatch.codon.engine.patterns import SitePatterns
from evobatch.codon.fitting.coordinates import RATIO_SHIFT, CoordinateTransform
from evobatch.codon.fitting.hessian import HessianApproximation, build_bordered_hessian
from evobatch.codon.fitting.objective import MIN_CURVATURE
from evobatch.numerics.arrays import Float64Array

# These constants were fitted roughly to real genes. They affect the duration of a fit, not its result.
# Parsimony misses multiple hits, so d inferred substitutions per codon give a length of d (1 + this × d).
MULTIPLE_HIT_COEFFICIENT = 2.5
# A substitution on a branch of length t has 1 / (1 + this × t) of the information of one on a short branch.
SATURATION_COEFFICIENT = 4.0
PSEUDOCOUNT = 0.1


def estimate_m0_start(
    patterns: SitePatterns, coordinates: CoordinateTransform
) -> tuple[Float64Array, HessianApproximation]:
    """Return an initial point for M0 in `coordinates`, and an approximation of the negative Hessian there.

    M0 has one dN/dS, and the point (coordinate_count,) encodes kappa, dN/dS and the branch times. Both
    results come from a parsimony reconstruction of the alignment `patterns`, without evaluating the
    likelihood.
    """
    tree, genetic_code = patterns.tree, patterns.genetic_code
    bases, site_counts = run_fitch_parsimony(patterns)
    branch, pattern, parent_codons, child_codons = list_codon_changes(patterns, bases)
    weights, differences = (
        patterns.counts[pattern],
        genetic_code.difference_counts[parent_codons, child_codons],
    )
    parsimony_lengths = (
        np.bincount(branch, weights * differences, tree.branch_count) + PSEUDOCOUNT
    ) / site_counts
    lengths = parsimony_lengths * (1 + MULTIPLE_HIT_COEFFICIENT * parsimony_lengths)
    multiple_hit_factor = float(lengths.sum() / parsimony_lengths.sum())

    single_change_weights = weights * (differences == 1) * (parent_codons >= 0) * (child_codons >= 0)
    observed_counts = np.bincount(
        patterns.mutation_model.mutation_types[parent_codons, child_codons], single_change_weights, 4
    ).reshape(2, 2)
    rates = (observed_counts + 1) / (patterns.mutation_model.flux_by_type + 1e-6)
    # The substitutions that parsimony misses are mostly synonymous transitions.
    kappa = float(np.clip(np.sqrt(np.prod(rates[:, 1] / rates[:, 0])) * multiple_hit_factor**0.6, 0.5, 20.0))
    omega = float(np.clip(np.sqrt(np.prod(rates[0] / rates[1])) / multiple_hit_factor**0.8, 0.01, 5.0))
    point = coordinates.encode_point(
        {"kappa": kappa, "omega": omega},
        lengths / patterns.mutation_model.compute_substitution_rate(omega, kappa),
    )
    return point, _build_poisson_hessian(patterns, coordinates, point, site_counts)


def _build_poisson_hessian(
    patterns: SitePatterns, coordinates: CoordinateTransform, point: Float64Array, site_counts: Float64Array
) -> HessianApproximation:
    """Return M0's information at `point` if each branch had Poisson synonymous and nonsynonymous counts.

    `point` (coordinate_count,) is in `coordinates`, M0's transform for the alignment `patterns`.
    `site_counts` (branch_count,) is the number of sites with data for each branch. This approximation needs
    no pass over the data, and far from the optimum it gives better steps than the outer product of the site
    scores.
    """
    values, times = coordinates.decode_parameters(point), coordinates.decode_times(point)
    lengths = times * patterns.mutation_model.compute_substitution_rate(values["omega"], values)
    synonymous_lengths = times * patterns.mutation_model.compute_substitution_rate(0.0, values)
    nonsynonymous_counts = (
        site_counts
        * (lengths - synonymous_lengths)
        / (1 + SATURATION_COEFFICIENT * lengths * min(values["omega"], 1.0))
    )
    total_counts = nonsynonymous_counts + site_counts * synonymous_lengths / (
        1 + SATURATION_COEFFICIENT * lengths
    )
    # These are the derivatives of the log counts with respect to the coordinates.
    count = coordinates.parameter_count
    omega_derivative, time_derivatives = 1 + RATIO_SHIFT / values["omega"], 2 / point[count:]
    # The parameters are kappa, any of the codon frequencies, and omega.
    leading_rows = np.zeros((count, len(point)))
    leading_rows[0, 0] = total_counts.sum() / 5
    leading_rows[1:-1, 1 : count - 1] = patterns.mutation_model.estimate_frequency_information(
        patterns.site_count, total_counts.sum()
    )
    leading_rows[-1, count - 1] = omega_derivative**2 * nonsynonymous_counts.sum()
    leading_rows[-1, count:] = (
        omega_derivative
        * time_derivatives
        * np.bincount(coordinates.branch_coordinate_indices, nonsynonymous_counts)
    )
    diagonal = [
        *leading_rows.diagonal(),
        *time_derivatives**2 * np.bincount(coordinates.branch_coordinate_indices, total_counts),
    ]
    return build_bordered_hessian(leading_rows, np.array(diagonal), MIN_CURVATURE)
