"""Alignments in which each site has its own fitness landscape, which may shift on marked branches.

This follows "Data Generation" in the supplement of Jones et al. (2020).
"""

from collections.abc import Mapping
from dataclasses import dataclass, field

import numpy as np

from evobatch.codon.genetic_code import GeneticCode
from evobatch.codon.models.pgbsm import COMPONENTS
from evobatch.codon.mutation import build_mutation_matrix, compute_codon_frequencies
from evobatch.codon.simulation.alignments import (
    SimulatedAlignment,
    check_branch_lengths,
    check_marked_branches,
    check_proportions,
    simulate_processes,
)
from evobatch.codon.simulation.gillespie import SiteProcesses, compute_stationary_rates
from evobatch.codon.site_fitness.sources import FitnessSource, map_codons_to_amino_acids
from evobatch.numerics.arrays import BoolArray, Float64Array
from evobatch.phylo.trait.history import propagate_from_root
from evobatch.phylo.tree import Tree

SITE_CLASS_NAMES = ("static", *COMPONENTS, "convergent")
STATIC, CW, RCW, BW, CONVERGENT = range(5)


@dataclass(frozen=True)
class StringencyDistribution:
    """The distribution of stringency, the standard deviation of a site's fitness over codons.

    The defaults are those of Jones et al. (2020).
    """

    lowest: float = 0.001
    highest: float = 0.01
    low_share: float = 0.2  # with `concentration`, defines a Beta(0.08, 0.02) over that range
    concentration: float = 0.1
    relaxed: float = 0.0001  # after a CW shift
    intensified: float = 0.01  # after an rCW or BW shift
    # Before a shift of each kind; None draws it as for any other site.
    before_cw: float | None = None
    before_rcw: float | None = None
    before_bw: float | None = None
    population_size: float = 1000.0

    def draw(self, count: int, generator: np.random.Generator) -> Float64Array:
        """Return `count` stringencies between `lowest` and `highest`, drawn with `generator`.

        A stringency is the standard deviation of a site's fitness over the codons. The shape is (`count`,).
        """
        shape_a, shape_b = self.concentration * (1 - self.low_share), self.concentration * self.low_share
        fractions = (
            generator.beta(shape_a, shape_b, count)
            if shape_a and shape_b
            else np.full(count, 1 - self.low_share)
        )
        return self.lowest + (self.highest - self.lowest) * fractions


@dataclass(frozen=True, eq=False)
class MutationSelectionSimulator:
    """A generator of alignments under a mutation-selection model with site-specific amino-acid fitnesses."""

    fitness_source: FitnessSource
    genetic_code: GeneticCode
    position_frequencies: Float64Array  # of the mutation process, by codon position and base
    kappa: float
    alpha: float = 0.0  # factor on double changes
    beta: float = 0.0  # factor on triple changes
    stringency: StringencyDistribution = field(default_factory=StringencyDistribution)
    class_proportions: Mapping[str, float] = field(default_factory=dict)  # of sites, by class
    has_cw_peak_shift: bool = False  # whether a CW site also gets a new landscape
    is_median_scaled: bool = False  # branch lengths count substitutions at the median site, not the mean

    def compute_mutation_rates(self) -> Float64Array:
        """Return the unnormalised mutation rates, with shape (source codon, target codon)."""
        return build_mutation_matrix(
            self.genetic_code, self.position_frequencies, self.kappa, alpha=self.alpha, beta=self.beta
        )

    def draw_fitness_profiles(self, count: int, generator: np.random.Generator) -> Float64Array:
        """Return scaled fitness 2·Ne·f at stringency 1, with shape (`count`, codon), using `generator`.

        Each row is one site's, with its maximum at 0. Stringency is the standard deviation of f over the
        codons.
        """
        fitness = self.fitness_source.draw(count, generator)[:, map_codons_to_amino_acids(self.genetic_code)]
        fitness -= fitness.max(axis=1, keepdims=True)
        standard_deviation = fitness.std(axis=1, ddof=1, keepdims=True)
        return (
            2
            * self.stringency.population_size
            * fitness
            / np.where(standard_deviation > 0, standard_deviation, 1.0)
        )

    def compute_equilibrium(self, fitness: Float64Array) -> Float64Array:
        """Return the stationary codon frequencies for scaled `fitness`; both have shape (row, codon)."""
        weights = compute_codon_frequencies(self.genetic_code, self.position_frequencies) * np.exp(
            fitness - fitness.max(1)[:, None]
        )
        return weights / weights.sum(axis=1, keepdims=True)

    @property
    def class_names(self) -> tuple[str, ...]:
        """The names of the paper's site classes, and of the convergent class if it has sites."""
        return SITE_CLASS_NAMES if self.class_proportions.get("convergent") else SITE_CLASS_NAMES[:CONVERGENT]

    def count_sites_by_class(self, site_count: int) -> list[int]:
        """Return how many of `site_count` sites are in each of `class_names`, in that order.

        Cumulative rounding keeps their sum at `site_count`.
        """
        cumulative_counts = np.floor(
            site_count * np.cumsum([self.class_proportions.get(name, 0.0) for name in self.class_names[1:]])
            + 0.5
        )
        return [
            site_count - int(cumulative_counts[-1]),
            *np.diff(cumulative_counts, prepend=0).astype(int).tolist(),
        ]

    def draw_site_processes(
        self, tree: Tree, site_count: int, generator: np.random.Generator, marked: BoolArray
    ) -> tuple[SiteProcesses, Float64Array]:
        """Draw the classes and fitness landscapes of `site_count` sites on `tree`, using `generator`.

        `marked` has shape (branch,), and is True where the landscapes of the shifting classes change.

        Returns
        -------
        processes
            With mutation rates scaled so that branch lengths are nucleotide substitutions per codon.
        root_frequencies
            Shape (site, codon): each site's stationary distribution at the root.
        """
        site_class = generator.permutation(
            np.repeat(np.arange(len(self.class_names)), self.count_sites_by_class(site_count))
        )
        # Each marked branch starts an epoch, which lasts until the next. A shifting site has a row per epoch.
        branch_epochs = propagate_from_root(tree, np.where(marked, np.cumsum(marked), -1))[:-1]
        epoch_count = int(marked.sum()) + 1
        row_counts = np.where(site_class == STATIC, 1, epoch_count)
        first_row = np.cumsum(row_counts) - row_counts
        row_site = np.repeat(np.arange(site_count), row_counts)
        row_class, row_epoch = site_class[row_site], np.arange(len(row_site)) - first_row[row_site]

        stringency = self.stringency
        profiles, sigma = (
            self.draw_fitness_profiles(site_count, generator)[row_site],
            stringency.draw(site_count, generator)[row_site],
        )
        for class_index, initial_stringency in (
            (CW, stringency.before_cw),
            (RCW, stringency.before_rcw),
            (BW, stringency.before_bw),
        ):
            if initial_stringency is not None:
                sigma[row_class == class_index] = initial_stringency
        is_shifted = row_epoch > 0
        sigma[is_shifted] = np.where(row_class[is_shifted] == CW, stringency.relaxed, stringency.intensified)
        is_redrawn = is_shifted & np.isin(row_class, [BW, CW] if self.has_cw_peak_shift else [BW])
        profiles[is_redrawn] = self.draw_fitness_profiles(int(is_redrawn.sum()), generator)
        if (is_convergent := is_shifted & (row_class == CONVERGENT)).any():
            # Every origin of the trait moves such a site to the same new peak.
            convergent_sites, profile_indices = np.unique(row_site[is_convergent], return_inverse=True)
            profiles[is_convergent] = self.draw_fitness_profiles(len(convergent_sites), generator)[
                profile_indices
            ]
        fitness = profiles * sigma[:, None]

        # Equation 14: each landscape's stationary rate is weighted by its fraction of the tree length.
        mutation, equilibrium = self.compute_mutation_rates(), self.compute_equilibrium(fitness)
        epoch_fractions = (
            np.bincount(branch_epochs, tree.branch_lengths, epoch_count) / tree.branch_lengths.sum()
        )
        rates = compute_stationary_rates(fitness, equilibrium, mutation * self.genetic_code.difference_counts)
        site_rates = np.bincount(
            row_site, rates * np.where(row_class == STATIC, 1.0, epoch_fractions[row_epoch])
        )
        scale = np.median(site_rates) if self.is_median_scaled else site_rates.mean()
        offsets = np.outer(np.arange(len(self.class_names)) != STATIC, branch_epochs)
        matrices = (mutation / scale)[None]
        processes = SiteProcesses(site_class, matrices, np.zeros_like(offsets), fitness, first_row, offsets)
        return processes, equilibrium[first_row]

    def simulate(
        self,
        *,
        tree: Tree,
        site_count: int,
        generator: np.random.Generator,
        marked: BoolArray | None = None,
        fitness_generator: np.random.Generator | None = None,
    ) -> SimulatedAlignment:
        """Simulate one alignment.

        Parameters
        ----------
        tree
            With branch lengths in nucleotide substitutions per codon.
        site_count, generator
            The number of codons, and the source of randomness.
        marked
            Shape (branch,): the mask of branches on which landscapes shift. None marks no branch.
        fitness_generator
            Draws the landscapes instead of `generator`, so that several alignments can share them.

        Returns
        -------
        SimulatedAlignment
            The `alignment` in the tree's tip order, each site's index (site,) into `class_names`, and the
            nucleotide `substitution_counts` (branch,).
        """
        check_branch_lengths(tree)
        check_proportions(self.class_proportions)
        check_marked_branches(self.class_proportions, marked)
        marked = np.zeros(tree.branch_count, bool) if marked is None else marked
        processes, root_frequencies = self.draw_site_processes(
            tree, site_count, fitness_generator or generator, marked
        )
        return simulate_processes(
            processes,
            self.class_names,
            root_frequencies,
            code=self.genetic_code,
            tree=tree,
            generator=generator,
        )
