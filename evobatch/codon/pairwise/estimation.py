"""Maximum-likelihood distance, kappa and dN/dS of pairs of sequences, and their dN and dS."""

from typing import Any

import numpy as np

from evobatch.codon.fitting.batch_newton import NewtonTolerances, differentiate_batch, maximise_batch
from evobatch.codon.genetic_code import get_genetic_code
from evobatch.codon.mutation import COMPLEX_STEP
from evobatch.codon.pairwise.options import PARAMETER_BOUNDS, PairwiseOptions
from evobatch.codon.pairwise.pair_model import PairModel
from evobatch.numerics.arrays import BoolArray, Float64Array, IntArray
from evobatch.phylo.alignment import CodonAlignment

# In the logarithms of the parameters. The error after a final step is about the square of its length.
TOLERANCES = NewtonTolerances(difference_step=1e-3, min_predicted_gain=1e-7, max_final_step=0.01)
MAX_BATCH_PAIRS, MAX_BATCH_CODONS = 256, 2**20
# For the starting values: the count of a type of difference that is not observed, and the smallest argument
# of a logarithm in the correction for multiple substitutions.
PSEUDOCOUNT, MIN_UNSATURATED_FRACTION = 1e-3, 0.05
# Along a direction with less curvature than this, the data do not determine the log parameters.
MIN_INFORMATION = 1e-2
ERROR_NAMES = ("dn", "ds", "omega")


def estimate_pairs(
    alignment: CodonAlignment, pairs: IntArray, options: PairwiseOptions
) -> dict[str, Float64Array]:
    """Fit one dN/dS to each of several pairs of sequences.

    Parameters
    ----------
    alignment
        The sequences. A pair is compared at the codons that are fully known in both.
    pairs
        Shape (pair, 2): the rows of `alignment` to compare. There must be at least one pair.
    options
        The codon frequencies and the fixed parameters.

    Returns
    -------
    dict
        Arrays (pair,) by name: `dn`, `ds`, `omega`, `kappa`, `distance` (substitutions per codon),
        `nonsynonymous_sites`, `synonymous_sites`, `codons`, `differences` (nucleotides), `log_likelihood`
        and, if requested, `dn_se`, `ds_se` and `omega_se`. Identical sequences have zero distances and NaN
        for what they do not determine. A pair with no codon in common has NaN for every estimate.
    """
    code = get_genetic_code(alignment.genetic_code)
    index_by_masks = np.full((16, 16, 16), -1)
    index_by_masks[tuple(1 << code.base_indices.T)] = np.arange(len(code.codons))
    codons = index_by_masks[tuple(np.moveaxis(alignment.base_sets, -1, 0))]
    batch_size = int(np.clip(MAX_BATCH_CODONS // alignment.site_count, 1, MAX_BATCH_PAIRS))
    batches = [
        _estimate_batch(
            PairModel(code, options.codon_frequencies, codons[batch[:, 0]], codons[batch[:, 1]]), options
        )
        for batch in np.split(pairs, range(batch_size, len(pairs), batch_size))
    ]
    return {name: np.concatenate([batch[name] for batch in batches]) for name in batches[0]}


def _estimate_batch(model: PairModel, options: PairwiseOptions) -> dict[str, Float64Array]:
    """Return the results of `estimate_pairs` for the pairs of `model`, under `options`."""
    is_free = np.array([name not in options.fixed for name in PARAMETER_BOUNDS])
    fixed_values = np.array([options.fixed.get(name, np.nan) for name in PARAMETER_BOUNDS])
    lower_bounds, upper_bounds = np.log(list(PARAMETER_BOUNDS.values()))[is_free].T

    def decode_points(points: Any) -> Any:
        """Return distance, kappa and omega (..., 3) from `points` (..., free), the free ones' logarithms."""
        values = np.empty((*points.shape[:-1], len(is_free)), points.dtype)
        values[..., is_free], values[..., ~is_free] = np.exp(points), fixed_values[~is_free]
        return values

    def compute_log_likelihoods(pair_indices: IntArray, points: Float64Array) -> Float64Array:
        """Return values (row, point) for pairs `pair_indices` (row,) at `points` (row, point, free)."""
        return model.compute_log_likelihoods(pair_indices, decode_points(points))

    points, log_likelihoods = maximise_batch(
        compute_log_likelihoods,
        np.log(_estimate_starts(model)[:, is_free]),
        lower_bounds,
        upper_bounds,
        TOLERANCES,
    )
    results = _derive_estimates(model.flux, model.site_counts, decode_points(points))
    results["log_likelihood"] = log_likelihoods
    if options.standard_errors:
        information = differentiate_batch(
            compute_log_likelihoods, np.arange(len(points)), points, upper_bounds, TOLERANCES.difference_step
        )[2]
        perturbed_points = points + 1j * COMPLEX_STEP * np.eye(points.shape[1])[:, None]
        perturbed = _derive_estimates(model.flux, model.site_counts, decode_points(perturbed_points))
        is_interior = np.minimum(points - lower_bounds, upper_bounds - points) > TOLERANCES.difference_step
        # As in the other codon models, a parameter on a bound is treated as fixed.
        covariances = _invert_information(information, is_interior)
        has_errors = is_interior[:, [0, -1] if is_free[-1] else [0]].all(axis=1)
        for name in ERROR_NAMES:
            gradients = perturbed[name].imag / COMPLEX_STEP
            variances = np.einsum("ip,pij,jp->p", gradients, covariances, gradients)
            results[f"{name}_se"] = np.sqrt(np.where(has_errors & (variances > 0), variances, np.nan))

    differences = model.difference_counts.sum(axis=1)
    for name, values in results.items():
        if name in ("dn", "ds", "distance"):
            values[differences == 0] = 0.0
        elif name != "log_likelihood" and name not in options.fixed:
            values[differences == 0] = np.nan
        values[model.site_counts == 0] = np.nan
    return results | {"codons": model.site_counts, "differences": differences}


def _estimate_starts(model: PairModel) -> Float64Array:
    """Return a distance, kappa and omega (pair, 3) from the counts of differences in `model`.

    Synonymous and nonsynonymous differences are each corrected by Kimura's two-parameter formula.
    """
    flux = model.flux.reshape(-1, 2, 2)
    # The number of possible changes of each type in the sequence, of about nine for each codon.
    opportunities = (
        8.6 * np.maximum(model.site_counts, 1)[:, None, None] * flux / flux.sum(axis=(1, 2), keepdims=True)
    )
    transversions, transitions = np.moveaxis(
        (model.difference_counts.reshape(-1, 2, 2) + PSEUDOCOUNT) / opportunities, -1, 0
    )
    transversion_rates = -np.log(np.maximum(1 - 4 * transversions, MIN_UNSATURATED_FRACTION)) / 4
    total_rates = -np.log(np.maximum(1 - 2 * transitions - 2 * transversions, MIN_UNSATURATED_FRACTION)) / 2
    rates = np.stack([transversion_rates, np.maximum(total_rates - transversion_rates, transitions)], axis=-1)
    counts = rates * opportunities
    kappa, omega = np.ones(len(flux)), np.ones(len(flux))
    for _ in range(3):
        kappa = np.divide(*(counts.sum(axis=1) / (flux[:, 0] * omega[:, None] + flux[:, 1])).T[::-1])
        omega = np.divide(*(counts.sum(axis=2) / (flux[..., 0] + flux[..., 1] * kappa[:, None])).T)
    return np.column_stack([counts.sum(axis=(1, 2)) / np.maximum(model.site_counts, 1), kappa, omega])


def _derive_estimates(flux: Float64Array, site_counts: Float64Array, values: Any) -> dict[str, Any]:
    """Return `dn`, `ds`, `omega`, `kappa`, `distance` and the numbers of both kinds of site, as (..., pair).

    `values` (..., pair, 3) holds the distance, kappa and omega, and may be complex. `flux` and `site_counts`
    are those of `PairModel`. Sites are counted as the substitutions that are expected at dN/dS = 1.
    """
    distance, kappa, omega = np.moveaxis(values, -1, 0)
    synonymous_flux = flux[:, 2] + kappa * flux[:, 3]
    synonymous_fraction = synonymous_flux / (synonymous_flux + flux[:, 0] + kappa * flux[:, 1])
    ds = distance / 3 / (synonymous_fraction + omega * (1 - synonymous_fraction))
    return {
        "dn": omega * ds,
        "ds": ds,
        "omega": omega,
        "kappa": kappa,
        "distance": distance,
        "nonsynonymous_sites": 3 * site_counts * (1 - synonymous_fraction),
        "synonymous_sites": 3 * site_counts * synonymous_fraction,
    }


def _invert_information(information: Float64Array, is_interior: BoolArray) -> Float64Array:
    """Return the covariances (pair, free, free) from the negative Hessians `information`, of that shape.

    Coordinates where `is_interior` (pair, free) is false have no variance. A pair whose other coordinates
    have less than MIN_INFORMATION in some direction gets NaN.
    """
    mask = is_interior[:, :, None] & is_interior[:, None]
    eigenvalues, eigenvectors = np.linalg.eigh(np.where(mask, information, np.eye(mask.shape[1])))
    eigenvalues[eigenvalues < MIN_INFORMATION] = np.nan
    return np.asarray((eigenvectors / eigenvalues[:, None]) @ eigenvectors.mT * mask)


def warm_up() -> None:
    """Compile the kernel by comparing two sequences of one codon."""
    bases = np.array([[[2, 2, 1]], [[2, 2, 2]]], dtype=np.uint8)
    estimate_pairs(
        CodonAlignment(("a", "b"), bases, np.arange(1, 2), 1), np.array([[0, 1]]), PairwiseOptions()
    )
