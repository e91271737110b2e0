"""Reference codon likelihoods, computed directly from the equations with `expm` and no shared code."""

from itertools import product

import numpy as np
from Bio.Data.CodonTable import unambiguous_dna_by_id
from scipy.linalg import expm
from scipy.stats import beta

BASES = "TCAG"


class ReferenceCodonModel:
    """Mutation rates under the NCBI code `code_number`, with the transition/transversion ratio `kappa`.

    `frequencies` has shape (3, 4) for Muse-Gaut rates, or (codon,) for Goldman-Yang rates. `values` may hold
    further exchange rates, and the ratios of double and triple mutations.
    """

    def __init__(self, code_number, frequencies, kappa, values=None):
        is_goldman_yang, values = np.ndim(frequencies) == 1, values or {}
        exchange_rates = {"AC": 1.0, "AG": kappa, "CT": values.get("rate_ct", kappa)}
        exchange_rates |= {pair: values.get(f"rate_{pair.lower()}", 1.0) for pair in ("AT", "CG", "GT")}
        table = unambiguous_dna_by_id[code_number].forward_table
        self.codons = [codon for codon in map("".join, product(BASES, repeat=3)) if codon in table]
        codon_count = len(self.codons)
        self.mutation_rates, self.is_synonymous = (
            np.zeros((codon_count, codon_count)),
            np.zeros((codon_count, codon_count), dtype=bool),
        )
        self.change_counts = np.zeros((codon_count, codon_count))
        for (i, source_codon), (j, target_codon) in product(enumerate(self.codons), repeat=2):
            differing = [
                position for position in range(3) if source_codon[position] != target_codon[position]
            ]
            if len(differing) == 1 or (differing and "double_ratio" in values):
                rate = frequencies[j] if is_goldman_yang else 1.0
                for position in differing:
                    rate *= exchange_rates["".join(sorted(source_codon[position] + target_codon[position]))]
                    rate *= (
                        1.0 if is_goldman_yang else frequencies[position][BASES.index(target_codon[position])]
                    )
                self.mutation_rates[i, j], self.change_counts[i, j] = rate, len(differing)
                self.is_synonymous[i, j] = table[source_codon] == table[target_codon]
        pi = (
            frequencies
            if is_goldman_yang
            else [
                np.prod([frequencies[position][BASES.index(codon[position])] for position in range(3)])
                for codon in self.codons
            ]
        )
        self.stationary_frequencies = np.array(pi) / sum(pi)
        flux = self.stationary_frequencies[:, None] * self.mutation_rates
        for count, name in ((2, "double_ratio"), (3, "triple_ratio")):
            if name in values:
                mask = self.change_counts == count
                self.mutation_rates[mask] *= (
                    values[name] * flux[self.change_counts == 1].sum() / flux[mask].sum()
                )

    def build_rate_matrix(self, omega):
        """Return the unscaled generator (codon, codon) at the dN/dS `omega`."""
        rates = self.mutation_rates * np.where(self.is_synonymous, 1, omega)
        return rates - np.diag(rates.sum(axis=1))

    def compute_mean_rate(self, omega):
        """Return the rate of nucleotide substitutions of the unscaled generator at the dN/dS `omega`."""
        return self.stationary_frequencies @ (self.build_rate_matrix(omega) * self.change_counts).sum(axis=1)

    def compute_tip_partials(self, alignment):
        """Return an array (taxon, site, codon) that is 1 for each codon that `alignment` allows."""
        bits = np.array([[1 << BASES.index(base) for base in codon] for codon in self.codons])
        return ((alignment.base_sets[:, :, None, :] & bits) > 0).all(axis=3).astype(float)


def compute_logs_by_pruning(tree, tip_partials, matrices, root_frequencies):
    """Return log-likelihoods (site,) on `tree` by Felsenstein's pruning.

    `tip_partials` has shape (tip, site, state), the transition `matrices` (branch, state, state), and
    `root_frequencies` (state,).
    """
    partials = [
        *tip_partials,
        *[np.ones(tip_partials.shape[1:])] * (len(tree.parent_indices) - len(tip_partials)),
    ]
    log_likelihoods = np.zeros(tip_partials.shape[1])
    with np.errstate(divide="ignore"):
        for node, parent in enumerate(tree.parent_indices[:-1]):
            joint = partials[parent] * (partials[node] @ np.maximum(matrices[node], 0).T)
            scale = joint.max(axis=1)
            partials[parent] = joint / np.where(scale > 0, scale, 1)[:, None]
            log_likelihoods += np.log(scale)
        return log_likelihoods + np.log(partials[-1] @ root_frequencies)


def compute_logs_by_enumeration(tree, tip_partials, matrices, root_frequencies):
    """Return log-likelihoods (site,) on `tree`, by summing over all states of the internal nodes."""
    internal_count = len(tree.parent_indices) - len(tip_partials)
    states = np.indices([len(root_frequencies)] * internal_count).reshape(internal_count, -1)
    log_likelihoods = []
    for site in range(tip_partials.shape[1]):
        terms = root_frequencies[states[-1]]
        for node, parent in enumerate(tree.parent_indices[:-1] - len(tip_partials)):
            if node < len(tip_partials):
                terms = terms * (matrices[node] @ tip_partials[node, site])[states[parent]]
            else:
                terms = terms * matrices[node][states[parent], states[node - len(tip_partials)]]
        log_likelihoods.append(np.log(max(terms.sum(), 1e-300)))
    return np.array(log_likelihoods)


def mark_descendant_branches(tree, changes):
    """Return a mask (branch,) of the branches of `tree` that are in `changes` or descend from one."""

    def is_at_or_below_change(node):
        """Return whether the path from `node` to the root has a change."""
        return node != len(tree.parent_indices) - 1 and bool(
            changes[node] or is_at_or_below_change(tree.parent_indices[node])
        )

    return np.array([is_at_or_below_change(node) for node in range(len(changes))])


def get_omegas_by_label(values, prefix, labels):
    """Return each branch's dN/dS: the entry of `values` named by `prefix` and its entry in `labels`."""
    return np.array(
        [
            values[f"{prefix}_label_{label}" if label else f"{prefix}_background"]
            for label in labels.astype(int)
        ]
    )


def list_rate_classes(values):
    """Return the (proportion, rate) pair of each class of synonymous rates in the reported `values`."""
    return [
        (values[f"synonymous_p{number}"], values[f"synonymous_rate{number}"])
        for number in range(1, 11)
        if f"synonymous_rate{number}" in values
    ] or [(1.0, 1.0)]


def list_site_classes(name, values):
    """Return the (weight, dN/dS) pairs of the site model `name` at the parameter `values`."""
    if name in ("m7", "m8a", "m8"):
        beta_proportion = values.get("p0", 1.0)
        classes = [
            (beta_proportion / 10, omega)
            for omega in beta.ppf(np.arange(0.05, 1, 0.1), values["beta_p"], values["beta_q"])
        ]
        return classes if name == "m7" else [*classes, (1 - beta_proportion, values.get("omega_s", 1.0))]
    if name.startswith("m3"):
        omegas = [values[f"omega{number}"] for number in range(1, 20) if f"omega{number}" in values]
        proportions = [values[f"p{number}"] for number in range(1, len(omegas))]
        return list(zip([*proportions, 1 - sum(proportions)], omegas, strict=True))
    if name == "m1a":
        return [(values["p0"], values["omega0"]), (1 - values["p0"], 1.0)]
    return [
        (values["p0"], values["omega0"]),
        (1 - values["p0"] - values["p2"], 1.0),
        (values["p2"], values["omega2"]),
    ]


def list_branch_site_classes(name, values, tree, changes):
    """Return the (weight, dN/dS per branch) pairs of the model `name` at `values`.

    `changes` (branch,) holds the labels on `tree`. "cl" instead of a dN/dS denotes the covarion-like process.
    """
    ones = np.ones(len(changes))
    if name == "m0":
        return [(1.0, values["omega"] * ones)]
    if name.startswith("m"):
        return [(p, omega * ones) for p, omega in list_site_classes(name, values)]
    if name == "branch":
        return [(1.0, get_omegas_by_label(values, "omega", changes))]
    if name == "free_ratio":
        root_branch_omega = values.get(f"omega_branch_{tree.children[-1][0] + 1}")
        return [
            (
                1.0,
                np.array(
                    [values.get(f"omega_branch_{n + 1}", root_branch_omega) for n in range(len(changes))]
                ),
            )
        ]
    if name.startswith("clade"):
        shared_classes = [
            (values["p0"], values["omega0"]),
            (1 - values["p0"] - values["p2"], values.get("omega1", 1.0)),
        ]
        return [
            *((p, omega * ones) for p, omega in shared_classes),
            (values["p2"], get_omegas_by_label(values, "omega2", changes)),
        ]
    if name.startswith("branch_site"):
        w0, w1, w2 = values["omega0"], values.get("omega1", 1.0), values.get("omega2", 1.0)
        p0, p1 = values["p0"], 1 - values["p0"] - values["p2"]
        foreground_classes = [
            (values["p2"] * p / (p0 + p1), np.where(changes, w2, w)) for p, w in ((p0, w0), (p1, w1))
        ]
        return [(p0, w0 * ones), (p1, w1 * ones), *foreground_classes]
    w1, w2, clade = (
        values["omega1"],
        values["omega2"],
        mark_descendant_branches(tree, changes) if changes.any() else changes,
    )
    omegas_by_proportion = {
        "pi0": 0 * ones,
        "pi_cw": np.where(clade, w2, w1),
        "pi_rcw": np.where(clade, w1, w2),
        "pi_bw": np.where(changes, w2, w1),
    }
    classes = [
        (values[proportion_name], omegas)
        for proportion_name, omegas in omegas_by_proportion.items()
        if proportion_name in values
    ]
    remaining_weight = 1 - sum(weight for weight, _ in classes)
    if "delta" in values:
        return [*classes, (remaining_weight, "cl")]
    return [
        *classes,
        (remaining_weight * values["p1"], w1 * ones),
        (remaining_weight * (1 - values["p1"]), w2 * ones),
    ]


def compute_class_log_likelihoods(
    name, values, alignment, frequencies, tree, lengths, maps, weights, method=compute_logs_by_pruning
):
    """Compute log(class weight × likelihood) for every map, class and site.

    Parameters
    ----------
    name, values
        The model and its parameter values.
    alignment, frequencies, tree
        The data, with `frequencies` as in `ReferenceCodonModel`.
    lengths
        Shape (branch,), in substitutions per codon.
    maps, weights
        Shapes (map, branch) and (map,): the branch labels of each change map, and its probability.
    method
        `compute_logs_by_pruning` or `compute_logs_by_enumeration`.

    Returns
    -------
    ndarray
        Shape (map, class, site).
    """
    codon_model = ReferenceCodonModel(alignment.genetic_code, frequencies, values["kappa"], values)
    tip_partials, codon_count = codon_model.compute_tip_partials(alignment), len(codon_model.codons)
    classes_by_map = [list_branch_site_classes(name, values, tree, changes) for changes in maps]

    def compute_branch_rates(classes):
        """Return each branch's substitution rate, averaged over the site `classes`."""
        covarion_omega = values.get("p1", 0) * values.get("omega1", 0) + (
            1 - values.get("p1", 0)
        ) * values.get("omega2", 0)
        numeric_classes = [
            (p, [covarion_omega] * len(lengths) if isinstance(branch_omegas, str) else branch_omegas)
            for p, branch_omegas in classes
        ]
        return sum(
            p * np.array([codon_model.compute_mean_rate(omega) for omega in branch_omegas])
            for p, branch_omegas in numeric_classes
        )

    scales = sum(
        weight * compute_branch_rates(classes)
        for weight, classes in zip(weights, classes_by_map, strict=True)
    )
    if name.startswith("pgbsm"):
        scales = np.full(len(lengths), scales @ lengths / lengths.sum())
    matrix_cache = {}

    def compute_transition_matrix(omega, length, scale):
        """Return the transition matrix at `omega` over `length`, with substitution rates over `scale`."""
        if (omega, length, scale) not in matrix_cache:
            if omega == "cl":
                p1, p2, zero = values["p1"], 1 - values["p1"], np.zeros((codon_count, codon_count))
                selection = np.block(
                    [
                        [codon_model.build_rate_matrix(values["omega1"]), zero],
                        [zero, codon_model.build_rate_matrix(values["omega2"])],
                    ]
                )
                rates = selection / scale + values["delta"] / (2 * p1 * p2) * np.kron(
                    [[-p2, p2], [p1, -p1]], np.eye(codon_count)
                )
            else:
                rates = codon_model.build_rate_matrix(omega) / scale
            matrix_cache[omega, length, scale] = expm(rates * length)
        return matrix_cache[omega, length, scale]

    def compute_site_log_likelihoods(omegas):
        """Return the site log-likelihoods of a class with these `omegas`, averaged over the rate classes."""
        return np.logaddexp.reduce(
            [np.log(p) + compute_at_rate(omegas, rate) for p, rate in list_rate_classes(values)], axis=0
        )

    def compute_at_rate(omegas, rate):
        """Return the site log-likelihoods of a class with these `omegas` per branch, or "cl", at `rate`."""
        is_covarion = isinstance(omegas, str)
        matrices = [
            compute_transition_matrix(*arguments)
            for arguments in zip(
                ["cl"] * len(lengths) if is_covarion else omegas, rate * lengths, scales, strict=True
            )
        ]
        if is_covarion:
            return method(
                tree,
                np.tile(tip_partials, 2),
                matrices,
                np.kron([values["p1"], 1 - values["p1"]], codon_model.stationary_frequencies),
            )
        return method(tree, tip_partials, matrices, codon_model.stationary_frequencies)

    with np.errstate(divide="ignore"):
        return np.array(
            [
                [np.log(max(p, 0)) + compute_site_log_likelihoods(omegas) for p, omegas in classes]
                for classes in classes_by_map
            ]
        )


def compute_total_log_likelihood(class_log_likelihoods, weights):
    """Return the gene's log-likelihood from `class_log_likelihoods` (map, class, site) and map `weights`."""
    return np.logaddexp.reduce(
        np.logaddexp.reduce(class_log_likelihoods, axis=1).sum(axis=1) + np.log(weights)
    )


def compute_ancestral_posteriors(tree, tip_partials, classes, root_frequencies):
    """Return posteriors (internal node, site, state), by constraining each node to each state in turn.

    `classes` holds pairs of a weight and transition matrices per branch. The other arguments are as in
    `compute_logs_by_pruning`.
    """
    joint = np.zeros((len(tree.parent_indices) - len(tip_partials), *tip_partials.shape[1:]))
    for (weight, matrices), (node, state) in product(classes, np.ndindex(len(joint), len(root_frequencies))):
        constrained_matrices, state_mask = list(matrices), np.arange(len(root_frequencies)) == state
        if node + len(tip_partials) < len(matrices):
            constrained_matrices[node + len(tip_partials)] = matrices[node + len(tip_partials)] * state_mask
        constrained_root = root_frequencies * state_mask if node == len(joint) - 1 else root_frequencies
        joint[node, :, state] += weight * np.exp(
            compute_logs_by_pruning(tree, tip_partials, constrained_matrices, constrained_root)
        )
    return joint / joint.sum(axis=2, keepdims=True)


def compute_map_probabilities(tree, trait, rate, lengths):
    """Return the joint probability of `trait` (tip,) and each change map, keyed by the map as a tuple.

    It enumerates the states of all unobserved nodes of `tree`, at the trait's `rate` and branch `lengths`.
    """
    states, counts = np.unique(trait[trait >= 0], return_counts=True)
    pi = counts / counts.sum()
    generator = (np.tile(pi, (len(pi), 1)) - np.eye(len(pi))) * rate / (1 - pi @ pi)
    matrices = [expm(generator * length) for length in lengths]
    allowed_states = [[list(states).index(state)] if state >= 0 else range(len(pi)) for state in trait]
    joint = {}
    for assignment in product(*allowed_states, *[range(len(pi))] * (len(tree.parent_indices) - len(trait))):
        pairs = [
            (assignment[parent], assignment[node]) for node, parent in enumerate(tree.parent_indices[:-1])
        ]
        changes = tuple(parent_state != child_state for parent_state, child_state in pairs)
        term = pi[assignment[-1]] * np.prod(
            [matrix[pair] for matrix, pair in zip(matrices, pairs, strict=True)]
        )
        joint[changes] = joint.get(changes, 0.0) + term
    return joint
