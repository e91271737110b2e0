"""Simulation of alignments under any codon model that can be fitted, and validation of its input."""

from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import NDArray

from evobatch.codon.genetic_code import GeneticCode, get_genetic_code
from evobatch.codon.models.declaration import ModelOptions
from evobatch.codon.models.mixture import BranchLabelArray, ParameterValues, SiteMixture
from evobatch.codon.models.site import M0
from evobatch.codon.mutation import MuseGaut, MutationModel
from evobatch.codon.processes import has_shared_root_draw
from evobatch.codon.simulation.gillespie import SiteProcesses, simulate_substitutions
from evobatch.codon.simulation.scaled_classes import ScaledSiteClass, build_scaled_classes
from evobatch.errors import InputError, format_suggestion
from evobatch.formats.molecular.newick import parse_newick
from evobatch.numerics.arrays import BoolArray, Float64Array, IntArray
from evobatch.phylo.alignment import ANY_NUCLEOTIDE, CodonAlignment
from evobatch.phylo.tree import Tree

# Far beyond saturation. Longer branches are in other units, and would be impractically slow to simulate.
MAX_BRANCH_LENGTH = 1000.0
ROUNDING_TOLERANCE = 1e-9


@dataclass(frozen=True, eq=False)
class SimulatedAlignment:
    """A simulated alignment, with the true site classes and substitution counts."""

    alignment: CodonAlignment  # in the order of the tree's tips
    class_names: tuple[str, ...]
    site_class_indices: NDArray[np.int64]  # shape (site,): indices into `class_names`
    substitution_counts: NDArray[np.int64]  # nucleotide changes by branch, over all sites

    def get_site_class_names(self) -> NDArray[np.str_]:
        """Return the name of each site's class, with shape (site,)."""
        return np.array(self.class_names)[self.site_class_indices]

    def copy_gaps_from(self, observed: CodonAlignment) -> CodonAlignment:
        """Return the alignment with missing data wherever `observed` has them, for a parametric bootstrap.

        `observed` must have the same taxa, in any order, and the same number of sites.
        """
        is_missing = observed.select_taxa(self.alignment.names).base_sets == ANY_NUCLEOTIDE
        bases = np.where(is_missing, np.uint8(ANY_NUCLEOTIDE), self.alignment.base_sets)
        return replace(self.alignment, base_sets=bases, site_numbers=observed.site_numbers)


def check_branch_lengths(tree: Tree) -> None:
    """Raise `InputError` unless the lengths of `tree` are in [0, `MAX_BRANCH_LENGTH`] and not all zero."""
    missing_count = int(np.isnan(tree.branch_lengths).sum())
    if missing_count or not tree.branch_lengths.any():
        problem = (
            f"{missing_count} of its {tree.branch_count} branches have none"
            if missing_count
            else "all are zero"
        )
        raise InputError(
            f"Simulation needs a tree with branch lengths in substitutions per codon, but {problem}. "
            "The fitted tree of an analysis has them."
        )
    if tree.branch_lengths.min() < 0 or tree.branch_lengths.max() > MAX_BRANCH_LENGTH:
        raise InputError(
            f"The tree's branch lengths run from {tree.branch_lengths.min():g} to "
            f"{tree.branch_lengths.max():g}. They must "
            f"be substitutions per codon, from 0 to {MAX_BRANCH_LENGTH:g}."
        )


def check_proportions(proportions: ParameterValues) -> None:
    """Raise `InputError` if the `proportions` of sites, keyed by name, sum to more than 1."""
    if sum(proportions.values()) > 1 + ROUNDING_TOLERANCE:
        terms = " + ".join(f"{name}={proportion:g}" for name, proportion in proportions.items() if proportion)
        raise InputError(f"The shares of sites exceed 1: {terms} is {sum(proportions.values()):g}.")


def check_marked_branches(proportions: ParameterValues, marked: BoolArray | None) -> None:
    """Raise `InputError` if a shifting class in `proportions` has sites, but no branch is `marked`.

    `proportions` holds the fraction of sites in each such class, by name. `marked` is a mask of shape
    (branch,); None marks no branch.
    """
    shifting_classes = [name for name, proportion in proportions.items() if proportion > 0]
    if shifting_classes and (marked is None or not marked.any()):
        raise InputError(
            f"Sites of class {' and '.join(shifting_classes)} shift on marked branches, "
            "but no branch is marked. "
            "Mark one in the tree with #1, or give phenotypes."
        )


def check_parameter_values(
    model_name: str, mixture: SiteMixture, values: ParameterValues, marked: BoolArray | None
) -> None:
    """Raise `InputError` unless the user's `values` are complete and within bounds for `mixture`.

    `model_name` appears in the messages. The mask `marked` (branch,) must mark a branch if any sites shift;
    None marks no branch.
    """
    names = [parameter.name for parameter in mixture.parameters]
    parameter_hint = f"{model_name} has the parameters {', '.join(names)}."
    problems = [f"{name} needs a value; {parameter_hint}" for name in names if name not in values]
    problems += [
        f"{name} is unknown; {parameter_hint}{format_suggestion(name, names)}"
        for name in values
        if name not in names
    ]
    if problems:
        raise InputError(*problems)
    for parameter in mixture.parameters:
        value = values[parameter.name]
        if parameter.kind == "proportion":
            check_proportions(
                {name: values[name] for name in (*parameter.preceding_proportions, parameter.name)}
            )
        # A ratio may be zero, and so may a share, unless another rate is divided by it.
        is_ratio = parameter.name.startswith(("omega", "delta")) and parameter.kind != "base"
        lower_bound = 0.0 if is_ratio else parameter.lower_bound
        upper_bound = 1.0 if parameter.name.startswith("pi") else parameter.upper_bound
        if not lower_bound <= value <= upper_bound:
            raise InputError(
                f"{parameter.name}={value:g} must lie between {lower_bound:g} and {upper_bound:g}."
            )
    check_marked_branches(
        {
            site_class.name: site_class.weight
            for site_class in mixture.build_classes(values)
            if site_class.labelled_processes
        },
        marked,
    )


def draw_states(frequencies: Float64Array, generator: np.random.Generator) -> NDArray[np.int64]:
    """Return one state index per row of `frequencies` (site, state), drawn with `generator`.

    Each row holds probabilities, which need not be normalised. The result has shape (site,).
    """
    cumulative = frequencies.cumsum(axis=1)
    return (cumulative < (1 - generator.random((len(frequencies), 1))) * cumulative[:, -1:]).sum(axis=1)


def simulate_processes(
    processes: SiteProcesses,
    class_names: tuple[str, ...],
    root_frequencies: Float64Array,
    *,
    code: GeneticCode,
    tree: Tree,
    generator: np.random.Generator,
) -> SimulatedAlignment:
    """Draw each site's root state, and evolve it along the tree.

    Parameters
    ----------
    processes, class_names
        The rates of every site on every branch, and the names of the site classes.
    root_frequencies
        Shape (site, state): each site's distribution of states at the root.
    code, tree, generator
        The genetic code, the tree with lengths in substitutions per codon, and the source of randomness.

    Returns
    -------
    SimulatedAlignment
        The `alignment` in the tree's tip order, each site's index (site,) into `class_names`, and the
        nucleotide `substitution_counts` (branch,).
    """
    root_states = draw_states(root_frequencies, generator)
    codons, substitutions = simulate_substitutions(
        tree.parent_indices,
        tree.branch_lengths,
        tree.tip_count,
        root_states,
        processes,
        code.difference_counts,
        generator,
    )
    bases = (1 << code.base_indices).astype(np.uint8)[codons]
    alignment = CodonAlignment(tree.tip_names, bases, np.arange(1, len(root_states) + 1), code.number)
    return SimulatedAlignment(alignment, class_names, processes.site_class_indices, substitutions)


def simulate_model(
    mixture: SiteMixture,
    values: ParameterValues,
    *,
    mutation: MutationModel,
    tree: Tree,
    site_count: int,
    generator: np.random.Generator,
    marked: BranchLabelArray | None = None,
) -> SimulatedAlignment:
    """Simulate an alignment in which each site's class is drawn by the model's weights.

    Parameters
    ----------
    mixture, values, mutation
        The model, its parameter values by name, and the mutation process.
    tree
        With branch lengths in nucleotide substitutions per codon.
    site_count, generator
        The number of codons, and the source of randomness.
    marked
        Shape (branch,): each branch's label code, with 0 for the background, or a mask of the branches on
        which the trait changed. None marks no branch.

    Returns
    -------
    SimulatedAlignment
        The `alignment` in the tree's tip order, each site's index (site,) into `class_names`, and the
        nucleotide `substitution_counts` (branch,).
    """
    check_branch_lengths(tree)
    classes = build_scaled_classes(mixture, values, mutation=mutation, tree=tree, labels=marked)
    state_count = max(len(scaled_class.root_frequencies) for scaled_class in classes)

    def pad_states(array: Float64Array) -> Float64Array:
        """Return `array`, a rate matrix or state frequencies, zero-padded to `state_count` on every axis."""
        return np.pad(array, (0, state_count - len(array)))

    weights = np.maximum([scaled_class.weight for scaled_class in classes], 0.0)
    site_class_indices = generator.choice(len(classes), size=site_count, p=weights / weights.sum())
    rate_proportions, rates = mixture.neutral_model.compute_rate_classes(values)
    generators = [
        matrix for scaled_class in classes for matrices in scaled_class.rate_matrices for matrix in matrices
    ]
    matrix_indices = _draw_matrix_indices(classes, site_class_indices, tree, generator)
    if len(rates) > 1:
        rate_indices = draw_states(np.tile(np.maximum(rate_proportions, 0.0), (site_count, 1)), generator)
        matrix_indices += len(generators) * rate_indices[:, None]
    # Each site has its own matrices, so it is a class of its own for the kernel.
    processes = SiteProcesses(
        site_class_indices=np.arange(site_count),
        rate_matrices=np.array([rate * pad_states(matrix) for rate in rates for matrix in generators]),
        matrix_indices=matrix_indices,
        fitness=np.zeros((1, state_count)),
        root_fitness_rows=np.zeros(site_count, np.int64),
        fitness_row_offsets=np.zeros(matrix_indices.shape, np.int64),
    )
    root_frequencies = np.array([pad_states(scaled_class.root_frequencies) for scaled_class in classes])[
        site_class_indices
    ]
    names = tuple(scaled_class.name for scaled_class in classes)
    simulation = simulate_processes(
        processes, names, root_frequencies, code=mutation.genetic_code, tree=tree, generator=generator
    )
    return replace(simulation, site_class_indices=site_class_indices)


def _draw_matrix_indices(
    classes: list[ScaledSiteClass], site_class_indices: IntArray, tree: Tree, generator: np.random.Generator
) -> IntArray:
    """Return the rate matrix (site, branch) of each site on each branch of `tree`.

    The indices count through all rate matrices of `classes`, by class, process and component. A site is in
    its entry of `site_class_indices` (site,), and `generator` draws the components of episodic processes.
    """
    matrix_indices, offset = np.empty((len(site_class_indices), tree.branch_count), np.int64), 0
    for class_index, scaled_class in enumerate(classes):
        sites = np.flatnonzero(site_class_indices == class_index)
        for process_index, weights in enumerate(scaled_class.component_weights):
            branches = np.flatnonzero(scaled_class.branch_process_indices == process_index)
            weights, shape = np.maximum(weights, 0.0), (len(sites), len(branches))
            components = (
                generator.choice(len(weights), shape, p=weights / weights.sum()) if len(weights) > 1 else 0
            )
            matrix_indices[np.ix_(sites, branches)] = offset + components
            offset += len(weights)
        if has_shared_root_draw(tree, scaled_class.branch_process_indices):
            first_branch, second_branch = tree.children[-1]
            matrix_indices[sites, second_branch] = matrix_indices[sites, first_branch]
    return matrix_indices


def warm_up() -> None:
    """Compile the simulation kernel by simulating one site."""
    simulate_model(
        M0.build_mixture(ModelOptions()),
        {"kappa": 2.0, "omega": 0.5},
        mutation=MuseGaut(get_genetic_code(1), np.full((3, 4), 0.25)),
        tree=parse_newick("(a:1,b:1);"),
        site_count=1,
        generator=np.random.default_rng(0),
    )
