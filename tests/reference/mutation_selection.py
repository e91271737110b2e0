"""Reference mutation-selection models, computed with dense matrices and `expm`."""

import numpy as np
from scipy.linalg import expm, null_space


def build_rate_matrix(mutation_rates, fitness):
    """Return the generator for `mutation_rates` (codon, codon) and the scaled `fitness` (codon,)."""
    rates = np.zeros_like(mutation_rates)
    for i, j in zip(*np.nonzero(mutation_rates), strict=True):
        fitness_change = fitness[j] - fitness[i]
        rates[i, j] = mutation_rates[i, j] * (
            fitness_change / (1 - np.exp(-fitness_change)) if abs(fitness_change) > 1e-12 else 1.0
        )
    return rates - np.diag(rates.sum(axis=1))


def compute_stationary_distribution(rates):
    """Return the stationary distribution (state,) of the generator `rates`."""
    vector = null_space(rates.T)[:, 0]
    return vector / vector.sum()


def compute_site_log_likelihood(tree, tip_partials, rates):
    """Return the log-likelihood of `tip_partials` (tip, state) on `tree` under the generator `rates`."""

    def compute_partial(node):
        """Return the likelihood of the tips below `node`, for each of its states."""
        if node < tree.tip_count:
            return tip_partials[node]
        return np.prod(
            [
                expm(rates * tree.branch_lengths[child]) @ compute_partial(child)
                for child in tree.children[node]
            ],
            axis=0,
        )

    return np.log(compute_stationary_distribution(rates) @ compute_partial(tree.root_index))
