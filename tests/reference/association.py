"""The trait test's likelihood ratios, computed directly from their definition in double precision."""

import numpy as np


def compute_likelihood_ratio(changes, exposure, weights):
    """Return one site's likelihood ratio; `changes`, `exposure` and `weights` have shape (branch,)."""
    weighted_fraction = weights @ exposure / exposure.sum()
    return np.mean(
        [r ** (weights @ changes) / (1 + weighted_fraction * (r - 1)) ** changes.sum() for r in (3, 10, 40)]
    )


def compute_site_ratios(counts, steps, exposures, weights, is_convergent):
    """Return likelihood ratios (site,) for branch `weights`, under the convergent effect if `is_convergent`.

    `counts` and `steps` have shape (site, amino acid, branch), and `exposures` has shape (site, branch).
    """
    ratios = []
    for site_counts, site_steps, exposure in zip(counts, steps, exposures, strict=True):
        if site_steps.sum() < 1.5:
            ratios.append(1.0)
        elif is_convergent:
            ratios.append(
                np.mean(
                    [
                        compute_likelihood_ratio(changes, exposure, weights) if changes.sum() >= 1.2 else 1.0
                        for changes in site_counts
                    ]
                )
            )
        else:
            ratios.append(compute_likelihood_ratio(site_steps.sum(axis=0), exposure, weights))
    return np.array(ratios)


def compute_gene_log_ratio(ratios):
    """Return the gene's statistic for the likelihood `ratios` of its sites."""
    log_ratios = [np.log(1 - fraction + fraction * ratios).sum() for fraction in (0.003, 0.015, 0.06, 0.25)]
    return np.logaddexp.reduce(log_ratios) - np.log(4)
