"""Penalised-likelihood estimation of each site's amino-acid fitnesses (Tamuri, Goldman and dos Reis 2014).

F is scaled fitness, 2·Ne·f. The penalty is `penalty · Σ log softmax(F)`, the log of a Dirichlet density.
"""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy.optimize import minimize

from evobatch.codon.genetic_code import GeneticCode, get_genetic_code
from evobatch.codon.mutation import build_mutation_matrix, compute_codon_frequencies
from evobatch.codon.site_fitness.kernels import (
    backpropagate_rates,
    build_symmetric_generator,
    compute_decay_factors,
    compute_generator_gradient,
    run_inside_outside,
)
from evobatch.codon.site_fitness.sources import AMINO_ACIDS, map_codons_to_amino_acids
from evobatch.formats.molecular.newick import parse_newick
from evobatch.numerics.arrays import Float64Array
from evobatch.numerics.record import CheckpointRecord
from evobatch.phylo.tree import Tree

# Several changes on a shorter branch have a probability below the rounding of the eigenvectors.
MIN_BRANCH_LENGTH = 1e-4
MAX_FITNESS = 20.0
# The convergence threshold on the gradient of the penalised log-likelihood, in scaled variables.
GRADIENT_TOLERANCE = 2e-3


class MutationParameters(NamedTuple):
    """The mutation process. Its base frequencies are the same at the three codon positions."""

    kappa: float
    rate: float  # neutral substitutions per codon in one unit of the tree's branch lengths
    base_frequencies: Float64Array  # T, C, A, G

    def compute_rates_and_frequencies(self, code: GeneticCode) -> tuple[Float64Array, Float64Array]:
        """Return mutation rates (codon, codon), scaled to `rate`, and equilibrium (codon,) under `code`.

        Rows of the rates are source codons, and the diagonal is zero. The equilibrium is each sense codon's
        frequency under mutation alone.
        """
        frequencies = np.tile(self.base_frequencies, (3, 1))
        matrix, codon_frequencies = (
            build_mutation_matrix(code, frequencies, self.kappa),
            compute_codon_frequencies(code, frequencies),
        )
        return matrix * self.rate / (codon_frequencies @ matrix.sum(axis=1)), codon_frequencies


class SiteGradient(NamedTuple):
    """A site's log-likelihood and its derivatives."""

    log_likelihood: float
    fitness_gradient: Float64Array
    log_rate_gradient: Float64Array  # by the logarithm of each mutation rate that is not zero
    log_frequency_gradient: Float64Array  # by the logarithm of each codon's frequency under mutation alone


@dataclass(frozen=True)
class SampleGradient(CheckpointRecord):
    """The penalised log-likelihood of several sites and its derivatives."""

    log_likelihood: float
    # By the logarithm of each nonzero mutation rate, then of each codon frequency; summed over the sites.
    mutation_gradient: Float64Array
    fitness_gradient: Float64Array  # shape (site, amino acid), flattened


@dataclass(frozen=True, eq=False)
class SiteFitnessModel:
    """The likelihood of single sites, with the tree and the mutation process held fixed."""

    parent_indices: NDArray[np.int64]  # this and the next two are the tree, with nodes sorted by height
    level_offsets: NDArray[np.int64]
    branch_lengths: Float64Array
    amino_acid_indices: NDArray[np.int64]  # by codon
    source_codons: NDArray[np.int64]  # this and the next two list the single-nucleotide mutations
    target_codons: NDArray[np.int64]
    mutation_rates: Float64Array
    codon_frequencies: Float64Array

    @classmethod
    def from_tree(cls, code: GeneticCode, tree: Tree, mutation: MutationParameters) -> SiteFitnessModel:
        """Return the model for a genetic `code`, a `tree` with branch lengths, and a `mutation` process."""
        matrix, codon_frequencies = mutation.compute_rates_and_frequencies(code)
        source, target = np.nonzero(code.difference_counts == 1)
        return cls(
            *_sort_nodes_by_height(tree),
            map_codons_to_amino_acids(code),
            source,
            target,
            matrix[source, target],
            codon_frequencies,
        )

    def compute_gradient(self, tip_partials: Float64Array, fitness: Float64Array) -> SiteGradient:
        """Return one site's log-likelihood and its gradients, at scaled `fitness` of shape (amino acid,).

        `tip_partials` has shape (tip, codon), and is 1 for each codon that the tip's data allow. The
        gradients are in `fitness`, in the logarithm of each mutation rate (mutation,), and in the logarithm
        of each codon's frequency under mutation alone (codon,).
        """
        codon_fitness, mutations = (
            fitness[self.amino_acid_indices],
            (self.source_codons, self.target_codons, self.mutation_rates),
        )
        equilibrium = self.codon_frequencies * np.exp(codon_fitness - codon_fitness.max())
        equilibrium /= equilibrium.sum()
        sqrt_equilibrium = np.sqrt(equilibrium)
        symmetric, rates, log_rate_derivatives = build_symmetric_generator(
            *mutations, codon_fitness, sqrt_equilibrium
        )
        eigenvalues, eigenvectors = np.linalg.eigh(symmetric)
        left, right = (
            np.ascontiguousarray(eigenvectors.T * sqrt_equilibrium),
            np.ascontiguousarray(eigenvectors / sqrt_equilibrium[:, None]),
        )
        decay = compute_decay_factors(self.branch_lengths, eigenvalues)
        log_likelihood, outside, inside, root_posterior = run_inside_outside(
            self.parent_indices, self.level_offsets, tip_partials, left, right, decay, equilibrium
        )
        generator_gradient = (
            left.T
            @ compute_generator_gradient(self.branch_lengths, eigenvalues, decay, outside, inside)
            @ right.T
        )
        log_rate_gradient, codon_fitness_gradient = backpropagate_rates(
            self.source_codons, self.target_codons, rates, log_rate_derivatives, generator_gradient
        )
        log_frequency_gradient = root_posterior - equilibrium
        fitness_gradient = np.bincount(
            self.amino_acid_indices, codon_fitness_gradient + log_frequency_gradient, len(fitness)
        ).astype(float)
        return SiteGradient(log_likelihood, fitness_gradient, log_rate_gradient, log_frequency_gradient)

    def compute_penalised_gradient(
        self, tip_partials: Float64Array, fitness: Float64Array, penalty: float
    ) -> SiteGradient:
        """Return one site's log-likelihood plus `penalty` · Σ log softmax(`fitness`), and its gradients.

        `fitness` is scaled, with shape (amino acid,). `tip_partials` has shape (tip, codon), and is 1 for
        each codon that the tip's data allow. The gradients are in `fitness`, in the logarithm of each
        mutation rate (mutation,), and in the logarithm of each codon's frequency under mutation alone
        (codon,).
        """
        gradient = self.compute_gradient(tip_partials, fitness)
        log_softmax = _compute_log_softmax(fitness)
        return gradient._replace(
            log_likelihood=gradient.log_likelihood + penalty * log_softmax.sum(),
            fitness_gradient=gradient.fitness_gradient + penalty * (1 - len(fitness) * np.exp(log_softmax)),
        )

    def estimate_start(self, tip_partials: Float64Array, penalty: float) -> tuple[Float64Array, Float64Array]:
        """Return an initial fitness, and approximate standard errors that scale the optimiser's variables.

        Both have shape (amino acid,), and come from the counts in `tip_partials` (tip, codon) with `penalty`
        as a pseudocount. `tip_partials` is 1 for each codon that the tip's data allow at the site.
        """
        counts = np.bincount(
            self.amino_acid_indices, (tip_partials / tip_partials.sum(axis=1, keepdims=True)).sum(axis=0)
        )
        information = np.sqrt(counts) + penalty
        fitness = np.log((counts + penalty) / np.bincount(self.amino_acid_indices, self.codon_frequencies))
        return fitness - fitness.mean(), information**-0.5


def _compute_log_softmax(fitness: Float64Array) -> Float64Array:
    """Return the logarithm of softmax(`fitness`); both have shape (amino acid,)."""
    return np.asarray(fitness - np.logaddexp.reduce(fitness))


def _iter_tip_partials(code: GeneticCode, bases: NDArray[np.uint8]) -> Iterator[Float64Array]:
    """Yield the tip partials (tip, codon) of each site of the nucleotide masks `bases` (tip, site, 3).

    An entry is 1 if the tip's data allow that sense codon of the genetic `code`, and otherwise 0.
    """
    _, first_indices, symbol_indices = np.unique(
        bases @ np.array([256, 16, 1]), return_index=True, return_inverse=True
    )
    partials_by_symbol = code.match_codons(bases.reshape(-1, 3)[first_indices]).astype(float)
    return (partials_by_symbol[column] for column in symbol_indices.reshape(bases.shape[:2]).T)


def _sort_nodes_by_height(tree: Tree) -> tuple[NDArray[np.int64], NDArray[np.int64], Float64Array]:
    """Renumber the nodes of `tree` by height, the most branches on a path down to a tip; tips are unmoved.

    Returns, in the new numbering, the parent's index (branch,) of each node but the root; the index (height,)
    of the first node of each height, ending with the root; and the length (branch,) of the branch above each
    node, raised to at least `MIN_BRANCH_LENGTH`.
    """
    heights = [0] * len(tree.parent_indices)
    for node, parent in enumerate(tree.parent_indices[:-1].tolist()):
        heights[parent] = max(heights[parent], heights[node] + 1)
    order = np.argsort(heights, kind="stable")
    level_offsets = np.searchsorted(np.take(heights, order), np.arange(heights[-1] + 1))
    branches = order[:-1]
    return (
        np.argsort(order)[tree.parent_indices[branches]],
        level_offsets,
        np.maximum(tree.branch_lengths[branches], MIN_BRANCH_LENGTH),
    )


def _maximise(
    objective: Any, start: Float64Array, scale: Float64Array, max_iterations: int
) -> tuple[Float64Array, float, bool]:
    """Maximise `objective` by L-BFGS-B from `start`, in at most `max_iterations`, within ±`MAX_FITNESS`.

    `objective` maps a point to its value and gradient. Points, `start` and `scale` have shape (variable,);
    the optimiser works on points divided by `scale`. Returns the unscaled optimum, its value, and whether the
    gradient vanished.
    """

    def evaluate_negated(scaled_point: Float64Array) -> tuple[float, Float64Array]:
        """Return the negated objective and its gradient at `scaled_point`.

        The point is the variables divided by `scale`; it and the gradient have shape (variable,).
        """
        value, gradient = objective(scaled_point * scale)
        return -value, -gradient * scale

    result = minimize(
        evaluate_negated,
        start / scale,
        jac=True,
        method="L-BFGS-B",
        bounds=np.outer(MAX_FITNESS / scale, [-1, 1]),
        options={"gtol": GRADIENT_TOLERANCE, "ftol": 1e-13, "maxiter": max_iterations, "maxcor": 20},
    )
    return result.x * scale, -result.fun, bool(abs(result.jac).max() < 10 * GRADIENT_TOLERANCE)


def compute_sample_gradient(
    bases: NDArray[np.uint8],
    code_number: int,
    tree: Tree,
    mutation: MutationParameters,
    fitness: Float64Array,
    penalty: float,
) -> SampleGradient:
    """Compute the penalised log-likelihood of several sites, and its gradients.

    Parameters
    ----------
    bases
        Shape (tip, site, 3): nucleotide bit masks (T = 1, C = 2, A = 4, G = 8), in tip order.
    code_number, tree, mutation
        The NCBI genetic code, the tree with branch lengths, and the mutation process.
    fitness
        Shape (site, amino acid): scaled fitness 2·Ne·f, in the order of `AMINO_ACIDS`.
    penalty
        The weight of the Dirichlet penalty, Σ log softmax(fitness), in each site's objective.

    Returns
    -------
    SampleGradient
        `log_likelihood` is summed over the sites, and so is `mutation_gradient`, its derivatives in the
        logarithms of each nonzero mutation rate and then of each codon frequency. `fitness_gradient` has
        shape (site × amino acid,).
    """
    code = get_genetic_code(code_number)
    model = SiteFitnessModel.from_tree(code, tree, mutation)
    gradients = [
        model.compute_penalised_gradient(tip_partials, site_fitness, penalty)
        for tip_partials, site_fitness in zip(_iter_tip_partials(code, bases), fitness, strict=True)
    ]
    return SampleGradient(
        sum(gradient.log_likelihood for gradient in gradients),
        np.sum(
            [
                np.concatenate([gradient.log_rate_gradient, gradient.log_frequency_gradient])
                for gradient in gradients
            ],
            axis=0,
        ),
        np.concatenate([gradient.fitness_gradient for gradient in gradients]),
    )


def estimate_mutation(
    bases: NDArray[np.uint8],
    code_number: int,
    tree: Tree,
    penalty: float,
    compute_gradients: Callable[[tuple[MutationParameters, Float64Array]], Sequence[SampleGradient]],
) -> tuple[MutationParameters, bool]:
    """Fit the mutation process jointly with the fitnesses of a sample of sites.

    Parameters
    ----------
    bases
        Shape (tip, site, 3): the sample, as nucleotide bit masks (T = 1, C = 2, A = 4, G = 8), in tip order.
    code_number, tree, penalty
        The NCBI genetic code, the tree with branch lengths, and the weight of the Dirichlet penalty.
    compute_gradients
        Maps a pair of a mutation process and fitness (site, amino acid) to the penalised log-likelihood and
        gradients of each consecutive chunk of the sample. The caller may compute these in parallel.

    Returns
    -------
    mutation, has_converged
        The estimates, and whether the gradient vanished there.
    """
    code = get_genetic_code(code_number)

    def decode_mutation(log_parameters: Float64Array) -> MutationParameters:
        """Return the process whose `log_parameters` are of kappa, the rate, and T, C and A relative to G.

        `log_parameters` has shape (5,), and holds natural logarithms; the last three are of base frequencies.
        """
        weights = np.exp([*log_parameters[2:], 0.0])
        return MutationParameters(
            float(np.exp(log_parameters[0])), float(np.exp(log_parameters[1])), weights / weights.sum()
        )

    def compute_log_inputs(log_parameters: Float64Array) -> Float64Array:
        """Return the logarithms of the nonzero mutation rates and codon frequencies at `log_parameters`.

        `log_parameters` (5,) holds the logarithms of kappa, the rate, and the frequencies of T, C and A
        relative to G. The result is one vector, with the rates first.
        """
        matrix, codon_frequencies = decode_mutation(log_parameters).compute_rates_and_frequencies(code)
        return np.log(np.concatenate([matrix[code.difference_counts == 1], codon_frequencies]))

    def evaluate_objective(point: Float64Array) -> tuple[float, Float64Array]:
        """Return the objective and its gradient at `point`: five mutation parameters, then the fitnesses.

        The mutation parameters are logarithms, and the fitnesses (site, amino acid) are flattened. The
        objective is the penalised log-likelihood, and its gradient has the shape of `point`.
        """
        log_parameters = point[:5]
        chunks = compute_gradients((decode_mutation(log_parameters), point[5:].reshape(bases.shape[1], -1)))
        input_gradient = np.sum([chunk.mutation_gradient for chunk in chunks], axis=0)
        jacobian = (
            np.array(
                [
                    compute_log_inputs(log_parameters + step) - compute_log_inputs(log_parameters - step)
                    for step in 1e-5 * np.eye(5)
                ]
            )
            / 2e-5
        )
        gradient = np.concatenate([jacobian @ input_gradient, *(chunk.fitness_gradient for chunk in chunks)])
        return sum(chunk.log_likelihood for chunk in chunks), gradient

    third_position_counts = np.array([(bases[..., 2] == 1 << base).sum() + 1.0 for base in range(4)])
    log_parameters = np.log([3.0, 4.0, *third_position_counts[:3] / third_position_counts[3]])
    model = SiteFitnessModel.from_tree(code, tree, decode_mutation(log_parameters))
    starts, scales = zip(
        *(model.estimate_start(tip_partials, penalty) for tip_partials in _iter_tip_partials(code, bases)),
        strict=True,
    )
    # Each substitution in the sample is about one unit of information on the mutation process.
    mutation_scale = np.full(5, (bases.shape[1] * (1 + tree.branch_lengths.sum()) / 4) ** -0.5)
    optimum, _, has_converged = _maximise(
        evaluate_objective,
        np.concatenate([log_parameters, *starts]),
        np.concatenate([mutation_scale, *scales]),
        300,
    )
    return decode_mutation(optimum[:5]), has_converged


def estimate_site_fitness(
    bases: NDArray[np.uint8], code_number: int, tree: Tree, mutation: MutationParameters, penalty: float
) -> dict[str, Any]:
    """Estimate each site's fitnesses independently, with the mutation process fixed.

    Parameters
    ----------
    bases
        Shape (tip, site, 3): nucleotide bit masks (T = 1, C = 2, A = 4, G = 8), in tip order.
    code_number, tree, mutation
        The NCBI genetic code, the tree with branch lengths, and the mutation process.
    penalty
        The weight of the Dirichlet penalty, Σ log softmax(fitness), in each site's objective.

    Returns
    -------
    dict
        The scaled "fitness" 2·Ne·f (site, amino acid), in the order of `AMINO_ACIDS` and with each row's
        maximum at 0; the unpenalised "log_likelihood" (site,); and the mask "converged" (site,).
    """
    code = get_genetic_code(code_number)
    model = SiteFitnessModel.from_tree(code, tree, mutation)
    fitness = np.empty((bases.shape[1], len(AMINO_ACIDS)))
    log_likelihood, converged = np.empty(len(fitness)), np.empty(len(fitness), bool)
    for site, tip_partials in enumerate(_iter_tip_partials(code, bases)):
        optimum, value, converged[site] = _maximise(
            lambda point, tip_partials=tip_partials: model.compute_penalised_gradient(
                tip_partials, point, penalty
            )[:2],
            *model.estimate_start(tip_partials, penalty),
            200,
        )
        fitness[site], log_likelihood[site] = (
            optimum - optimum.max(),
            value - penalty * _compute_log_softmax(optimum).sum(),
        )
    return {"fitness": fitness, "log_likelihood": log_likelihood, "converged": converged}


def warm_up() -> None:
    """Compile the site-fitness kernels by fitting one site."""
    mutation = MutationParameters(2.0, 1.0, np.full(4, 0.25))
    estimate_site_fitness(np.full((2, 1, 3), 2, np.uint8), 1, parse_newick("(a:1,b:1);"), mutation, 0.1)
