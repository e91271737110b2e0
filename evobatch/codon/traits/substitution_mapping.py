"""Probabilistic mapping of a gene's amino-acid changes onto its tree under M0, independent of any trait."""

from collections.abc import Iterator
from dataclasses import replace
from functools import cache

import numpy as np

from evobatch.association.options import TraitTestOptions
from evobatch.association.substitution_map import SubstitutionMap
from evobatch.association.trait_test import TraitTester
from evobatch.codon.analysis import make_warm_up_gene
from evobatch.codon.engine.ancestors import BranchPartials, compute_transition_matrices, iter_branch_partials
from evobatch.codon.fitting.fit_result import FitResult
from evobatch.codon.fitting.optimiser import OptimizationResult
from evobatch.codon.fitting.searches.parsimony_start import estimate_m0_start
from evobatch.codon.genetic_code import GeneticCode
from evobatch.codon.models.analysis_plan import AnalysisOptions
from evobatch.codon.models.declaration import ModelOptions
from evobatch.codon.models.site import M0
from evobatch.codon.processes import build_rate_matrix
from evobatch.codon.records import SubstitutionTable
from evobatch.codon.site_fitness.sources import AMINO_ACIDS, map_codons_to_amino_acids
from evobatch.numerics.arrays import BoolArray, Float64Array, IntArray

# The minimum probability for a change to enter the statistic, and the list of substitutions.
MIN_MAPPED_PROBABILITY, MIN_REPORTED_PROBABILITY = 0.05, 0.25


@cache
def _compute_min_nonsynonymous_steps(code: GeneticCode) -> Float64Array:
    """Return the minimum nonsynonymous steps (codon, codon) on single-base paths avoiding `code`'s stops."""
    steps = np.where(code.difference_counts <= 1, ~code.is_synonymous, np.inf)
    for intermediate in range(len(steps)):
        steps = np.minimum(steps, steps[:, intermediate, None] + steps[intermediate])
    return steps


class SubstitutionMapper:
    """Computes posterior probabilities of amino-acid changes on each branch, from the M0 fit `m0_fit`.

    Its `tree` has the fitted branch lengths, in nucleotide substitutions per codon.
    """

    def __init__(self, m0_fit: FitResult) -> None:
        self._patterns = patterns = m0_fit.objective.patterns
        values, mutation_model = m0_fit.parameter_values, patterns.mutation_model
        generator = build_rate_matrix(
            patterns.genetic_code, mutation_model.build_matrix(values), values["omega"]
        )
        self._frequencies = mutation_model.compute_frequencies(values)
        self._transitions = compute_transition_matrices(generator, self._frequencies, m0_fit.branch_times)
        self._nonsynonymous_transitions = self._transitions * ~patterns.genetic_code.is_synonymous
        self._amino_acid_indicators = np.eye(len(AMINO_ACIDS))[
            map_codons_to_amino_acids(patterns.genetic_code)
        ]  # shape (codon, amino acid)
        self.tree = replace(
            patterns.tree,
            branch_lengths=m0_fit.branch_times
            * mutation_model.compute_substitution_rate(values["omega"], values),
        )

    def map_substitutions(self) -> SubstitutionMap:
        """Return the map of all observable changes with probability at least `MIN_MAPPED_PROBABILITY`.

        Each entry is a site, derived amino acid and branch, with its posterior probability and its expected
        nonsynonymous steps. A change is observable if the site has data on both sides of the branch.
        """
        patterns = self._patterns
        conserved_patterns = patterns.synonymous_patterns.pattern_indices
        variable_sites = np.flatnonzero(~np.isin(patterns.site_pattern_indices, conserved_patterns))
        no_indices, step_matrices = (
            np.empty(0, np.int64),
            self._nonsynonymous_transitions * _compute_min_nonsynonymous_steps(patterns.genetic_code),
        )
        chunks, start = [(no_indices, no_indices, no_indices, np.empty(0), np.empty(0))], 0
        for partials in self._iter_partials(variable_sites):
            posterior, steps = (
                self._sum_by_derived_amino_acid(partials, matrices)
                for matrices in (self._nonsynonymous_transitions, step_matrices)
            )
            site, amino_acid, branch = selected = np.nonzero(posterior >= MIN_MAPPED_PROBABILITY)
            chunks.append(
                (variable_sites[start + site], amino_acid, branch, posterior[selected], steps[selected])
            )
            start += len(partials.pattern_indices)
        sites, amino_acids, branches, probabilities, steps = map(np.concatenate, zip(*chunks, strict=True))
        all_observable = np.ones((self.tree.branch_count, patterns.site_count), dtype=bool)
        return SubstitutionMap(
            sites, amino_acids, branches, probabilities, steps, self.tree, all_observable
        ).apply_mask(~self._compute_observable_mask())

    def list_substitutions(self, site_indices: IntArray) -> SubstitutionTable:
        """Return the most probable ancestral and derived amino acid of each change at `site_indices`.

        `site_indices` is a vector of 0-based indices into the alignment's sites. The table has a row per site
        and branch, with the probability of that pair of amino acids. A branch is listed if it has data on
        both sides, and its probability of any change is at least `MIN_REPORTED_PROBABILITY`.
        """
        rows, is_observable, start = [], self._compute_observable_mask(), 0
        for partials in self._iter_partials(site_indices):
            change_probabilities = (
                (partials.outside_partials @ self._nonsynonymous_transitions) * partials.inside_partials
            ).sum(axis=2)
            for offset, branch in np.argwhere(change_probabilities.T >= MIN_REPORTED_PROBABILITY):
                joint = (
                    partials.outside_partials[branch, offset, :, None]
                    * self._nonsynonymous_transitions[branch]
                    * partials.inside_partials[branch, offset]
                )
                pair_probabilities = self._amino_acid_indicators.T @ joint @ self._amino_acid_indicators
                ancestral, derived = np.unravel_index(pair_probabilities.argmax(), pair_probabilities.shape)
                if is_observable[branch, site := site_indices[start + offset]]:
                    rows.append((site, branch, ancestral, derived, pair_probabilities[ancestral, derived]))
            start += len(partials.pattern_indices)
        table = np.array(rows).reshape(-1, 5).T
        site, branch, ancestral, derived = table[:4].astype(np.int64)
        symbols = np.array(list(AMINO_ACIDS))
        return SubstitutionTable(site, branch, symbols[ancestral], symbols[derived], table[4])

    def _sum_by_derived_amino_acid(self, partials: BranchPartials, matrices: Float64Array) -> Float64Array:
        """Return Σ outside × `matrices` × inside over codon pairs, with shape (site, amino acid, branch).

        `partials` holds the outside and inside partials of a chunk of sites. `matrices` (branch, ancestral
        codon, derived codon) weights each pair, and the sums are grouped by the derived amino acid.
        """
        codon_sums = partials.outside_partials @ matrices
        codon_sums *= partials.inside_partials
        return np.asarray(codon_sums @ self._amino_acid_indicators).transpose(1, 2, 0)

    def _iter_partials(self, site_indices: IntArray) -> Iterator[BranchPartials]:
        """Return an iterator over chunks of `site_indices`, with the partials at both ends of each branch.

        `site_indices` is a vector of 0-based indices into the alignment's sites; the chunks keep its order.
        """
        patterns = self._patterns
        pattern_indices = patterns.site_pattern_indices[site_indices]
        return iter_branch_partials(patterns, self._transitions, self._frequencies, pattern_indices)

    def _compute_observable_mask(self) -> BoolArray:
        """Return a mask (branch, site) of the branches that have data on both of their sides."""
        patterns, tree = self._patterns, self._patterns.tree
        tips_with_data = np.zeros((len(tree.parent_indices), len(patterns.counts)), dtype=np.int32)
        tips_with_data[: tree.tip_count] = np.asarray(~patterns.allowed_codons.all(axis=1))[
            patterns.tip_codes
        ]
        for branch, parent in enumerate(tree.parent_indices[:-1].tolist()):
            tips_with_data[parent] += tips_with_data[branch]
        return np.asarray((tips_with_data[:-1] > 0) & (tips_with_data[:-1] < tips_with_data[-1]))[
            :, patterns.site_pattern_indices
        ]


def warm_up() -> None:
    """Compile the kernels of the substitution mapping and the trait test on a minimal gene."""
    # Not a real fit, so that another process can compile the likelihood meanwhile.
    objective = (
        make_warm_up_gene().get_fit_cache(AnalysisOptions()).build_objective(M0.build_mixture(ModelOptions()))
    )
    point, hessian = estimate_m0_start(objective.patterns, objective.coordinates)
    m0_fit = FitResult(objective, OptimizationResult(point, 0.0, hessian, False), 0.0, objective.maps)
    tester = TraitTester(SubstitutionMapper(m0_fit).map_substitutions(), TraitTestOptions(max_simulations=19))
    tester.run_test(np.array([0, 1, 1]), np.random.default_rng(0))
