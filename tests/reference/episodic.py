"""Reference likelihoods of BUSTED, RELAX, FEL and MEME, computed from the equations with `expm`."""

import numpy as np
from scipy.linalg import expm

from tests.reference.codon import ReferenceCodonModel, compute_logs_by_pruning, list_rate_classes


def list_omega_classes(name, values, label):
    """Return the (proportion, dN/dS) pairs of the model `name` at `values`, on branches with this `label`.

    The label is 1 on the foreground, and 2 on RELAX's unclassified branches.
    """
    suffix = "_unclassified" if label == 2 else "_background" * (not label and "p1_background" in values)
    exponent = values.get("relaxation_k", 1.0) if name.startswith("relax") and label == 1 else 1.0
    return [
        (values[f"p{number}{suffix}"], min(values.get(f"omega{number}{suffix}", 1.0) ** exponent, 1e6))
        for number in (1, 2, 3)
    ]


def merge_root_branches(tree, lengths, labels):
    """Return `lengths` with both root branches of `tree` on the first, if they have the same `labels`."""
    lengths = np.array(lengths)
    if tree.is_rooted and len(set(labels[list(tree.children[-1])])) == 1:
        first, second = tree.children[-1]
        lengths[first], lengths[second] = lengths[first] + lengths[second], 0.0
    return lengths


def compute_log_likelihood(name, fit, alignment, frequencies, tree, labels):
    """Return the log-likelihood of BUSTED, RELAX or their nulls (`name`) at the reported `fit`.

    `frequencies` (3, 4) are those of the Muse-Gaut rates, and `labels` (branch,) those of `tree`.
    """
    model = ReferenceCodonModel(alignment.genetic_code, frequencies, fit.estimates["kappa"], fit.estimates)
    tip_partials, log_likelihoods = model.compute_tip_partials(alignment), []
    for proportion, rate in list_rate_classes(fit.estimates):
        matrices = []
        for length, label in zip(merge_root_branches(tree, fit.branch_lengths, labels), labels, strict=True):
            classes = list_omega_classes(name, fit.estimates, label)
            time = rate * length / sum(p * model.compute_mean_rate(omega) for p, omega in classes)
            matrices.append(sum(p * expm(time * model.build_rate_matrix(omega)) for p, omega in classes))
        site_logs = compute_logs_by_pruning(tree, tip_partials, matrices, model.stationary_frequencies)
        log_likelihoods.append(np.log(max(proportion, 1e-300)) + site_logs)
    return np.logaddexp.reduce(log_likelihoods, axis=0).sum()


def compute_site_log_likelihood(model, tip_partials, tree, times, tested_mask, rates):
    """Return the log-likelihood of one site, whose `tip_partials` have shape (tip, 1, codon), under MEME.

    `times` (branch,) multiply the rates of the `ReferenceCodonModel` `model`. `rates` has `alpha`, `beta`,
    `omega_minus` and `p_plus`, and `beta_background` for the branches outside `tested_mask`.
    """
    synonymous = model.build_rate_matrix(0.0)
    nonsynonymous = model.build_rate_matrix(1.0) - synonymous
    tested_classes = [
        (rates["p_plus"], rates["beta"]),
        (1 - rates["p_plus"], rates["omega_minus"] * rates["alpha"]),
    ]
    matrices = [
        sum(
            p * expm(time * (rates["alpha"] * synonymous + beta * nonsynonymous))
            for p, beta in (tested_classes if is_tested else [(1.0, rates["beta_background"])])
        )
        for time, is_tested in zip(merge_root_branches(tree, times, tested_mask), tested_mask, strict=True)
    ]
    return compute_logs_by_pruning(tree, tip_partials, matrices, model.stationary_frequencies)[0]
