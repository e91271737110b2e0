"""The schema of the variables that the walk study stores in `results.nc`."""

from collections.abc import Iterable

import numpy as np
from numpy.typing import ArrayLike

from evobatch.study_interface import Block, VariableSchema

ROW_DIMENSIONS = frozenset({"replicate", "walk", "state", "substitution", "trajectory", "allele", "pair"})


def _define_variables(dimensions: str, **variables: tuple[str, str]) -> dict[str, VariableSchema]:
    """Return a schema by name for each keyword in `variables`, whose value is (dtype, description).

    All have the dimensions that `dimensions` names, separated by spaces.
    """
    return {
        name: VariableSchema(tuple(dimensions.split()), *dtype_and_description)
        for name, dtype_and_description in variables.items()
    }


def _define_mutation_variables(prefix: str, dimensions: str) -> dict[str, VariableSchema]:
    """Return the schemas of a mutation's properties, by names such as `{prefix}_size`.

    All have the dimensions that `dimensions` names, separated by spaces.
    """
    variables = _define_variables(
        dimensions,
        generation=("int32", "Generation in which the mutation arose"),
        established=("float64", "Generation in which its carriers passed walk.end_frequency; NaN if never"),
        size=("float64", "Length of its vector"),
        selection=("float64", "s: its homozygote's fitness over that of the allele that mutated, minus 1"),
        heterozygous_selection=("float64", "hs: the same for the heterozygote of the two (diploids)"),
        dominance=("float64", "h = hs / s (diploids); overdominant if hs is above both 0 and s"),
        selection_when_established=("float64", "s in the generation in which it established, not arose"),
    )
    return {f"{prefix}_{name}": variable for name, variable in variables.items()}


WALK_VARIABLES = {
    **_define_variables(
        "replicate",
        replicate=("int64", "Replicate number, from 0"),
        status=("str", "ok; extinct if every genotype had zero fitness; failed if its task gave no result"),
        added=("bool", "Whether it was added to find more walks without overdominance"),
        final_mean_fitness=("float64", "Mean fitness in the last generation; 0 if extinct"),
        final_log_mean_fitness=("float64", "Its natural logarithm, which does not underflow"),
        final_allele_count=("int32", "Alleles in the last generation"),
        walk_length=("float64", "Mutations on the most frequent final allele; NaN if extinct"),
        analysed=(
            "bool",
            "Whether it gave a walk: enough mutations, an allele that ends it, and not excluded",
        ),
        excluded=(
            "float64",
            "1 if its walk was removed for holding three or more balanced alleles too long; NaN if no walk",
        ),
        overdominant=(
            "float64",
            "1 if its walk, analysed or excluded, passed through a balanced polymorphism; NaN if no walk",
        ),
        has_hidden_allele=(
            "float64",
            "1 if an allele off the walk was in an equilibrium state; NaN if not analysed",
        ),
        has_hidden_allele_in_polymorphism=(
            "float64",
            "1 if such an allele was in a balanced polymorphism; NaN if not analysed",
        ),
    ),
    **_define_variables("generation", generation=("int64", "Generation; 0 is the ancestral population")),
    **_define_variables(
        "replicate generation", mean_fitness=("float64", "Mean fitness over Hardy-Weinberg genotypes")
    ),
    **_define_variables(
        "walk",
        walk_replicate=("int64", "The replicate that gave this walk"),
        walk_overdominant=("bool", "Whether the walk passed through a balanced polymorphism"),
        t5=(
            "int32",
            "Generation in which the allele with all the walk's mutations passed walk.end_frequency",
        ),
        max_deviation=("float64", "Largest distance of the mean phenotype from the optimal line before t5"),
    ),
    **_define_variables("step", step=("int32", "Number of a mutation, in the order in which they arose")),
    **_define_mutation_variables("mutation", "walk step"),
    **_define_variables("walk step axis", mutation_vector=("float64", "The mutation's effect on phenotype")),
    **_define_variables(
        "substitution",
        substitution_replicate=("int64", "With all_mutations: replicate of this mutation of the top allele"),
        substitution_step=("int32", "Its number on that allele, from 1"),
    ),
    **_define_mutation_variables("substitution", "substitution"),
    **_define_variables(
        "substitution axis", substitution_vector=("float64", "Its effect on phenotype when homozygous")
    ),
    **_define_variables("pair", pair=("int64", "With crosses: pair p is replicates 2p and 2p + 1")),
    **_define_variables("cross", cross=("str", "parent1, parent2, f1, f2, backcross1 or backcross2")),
    **_define_variables(
        "pair cross",
        hybrid_fitness=("float64", "Mean fitness of the offspring; NaN if a parent population is extinct"),
        hybrid_fitness_error=("float64", "Its standard error if offspring were sampled; 0 if it is exact"),
        hybrid_log_fitness=("float64", "Mean of the natural logarithm of the offspring's fitness"),
    ),
    **_define_variables(
        "state",
        state_replicate=("int64", "Replicate of this row, which is one allele of one equilibrium state"),
        state_generation=("int32", "Generation from which the state was the best equilibrium"),
        state_allele=("int32", "Number of the allele in its replicate; 0 is the ancestor"),
        state_frequency=("float64", "The allele's frequency at equilibrium"),
        state_mutations=("int32", "Mutations on the allele"),
        state_hidden=("bool", "Whether the allele is off the walk's own lineage"),
    ),
    **_define_variables(
        "state axis", state_phenotype=("float64", "The allele's phenotype; the optimum starts at the origin")
    ),
    **_define_variables(
        "estimator", estimator=("str", "fa, pa, sswm (haploid), posterior or simulated (validation)")
    ),
    **_define_variables(
        "order", order=("str", "An order of the walk's mutations; the first is the true one")
    ),
    **_define_variables(
        "walk estimator order",
        order_probability=(
            "float64",
            "Probability that the order happened (posterior), or that it would with no other mutations; "
            "all 0 if none is viable",
        ),
    ),
    **_define_variables(
        "walk estimator",
        completion_probability=(
            "float64",
            "Probability of reaching the allele with all the mutations; NaN for posterior",
        ),
        viable_orders=("int32", "Orders with a probability above zero"),
        effective_paths=("float64", "1 / Σ probability², or 0 if no order is viable"),
        path_divergence=(
            "float64",
            "Expected Hamming distance between two orders drawn by probability; NaN if none is viable",
        ),
        top_order_probability=("float64", "Probability of the most probable order"),
        true_order_probability=("float64", "Probability of the true order"),
        true_order_rank=(
            "float64",
            "1 + the orders more probable than the true one; NaN if it is not viable",
        ),
        phenotypic_distance=(
            "float64",
            "Mean largest distance of other orders' trajectories from the true one",
        ),
    ),
    **_define_variables(
        "walk estimator trial",
        randomised_distance=("float64", "phenotypic_distance with a random viable trajectory taken as true"),
    ),
    **_define_variables(
        "trajectory",
        trajectory_replicate=("int64", "Replicate of this row, which is one allele in one generation"),
        trajectory_generation=("int32", "Generation"),
        trajectory_allele=("int32", "Number of the allele in its replicate"),
        trajectory_frequency=("float64", "The allele's frequency"),
    ),
    **_define_variables(
        "allele",
        allele_replicate=("int64", "Replicate of this allele, for those in `trajectories`"),
        allele_number=("int32", "Number of the allele in its replicate, in order of origin"),
        allele_parent=("int32", "Number of the allele that mutated into it; -1 for the ancestor"),
        allele_origin=("int32", "Generation in which it arose"),
    ),
    **_define_variables("allele axis", allele_phenotype=("float64", "The allele's phenotype")),
}
# Batched draws add these.
VARIABLES = WALK_VARIABLES | {
    **_define_variables(
        "sample",
        sample=(
            "int64",
            "With samples: number of the draw. It also comes first in the variables by replicate",
        ),
        sample_seed=("int64", "The seed with which a single run of the drawn settings repeats the draw"),
    ),
    **_define_variables(
        "parameter",
        parameter=("str", "With observed: a drawn key"),
        posterior_median=("float64", "Its estimate"),
        posterior_low=("float64", "Lower end of its 90% credible interval"),
        posterior_high=("float64", "Upper end of that interval"),
        prior_low=("float64", "Lower end of the interval from which it was drawn"),
        prior_high=("float64", "Upper end of that interval"),
        prior_is_log=("bool", "Whether its logarithm was drawn"),
        relative_width=("float64", "Width of the credible interval over that of the prior's middle 90%"),
        identified=("bool", "Whether relative_width is at most 0.75"),
        interval_coverage=(
            "float64",
            "Share of 200 draws, taken as data, whose interval held the true value",
        ),
    ),
    **_define_variables(
        "accepted", accepted_sample=("int64", "A draw that matches the data; the best is first")
    ),
    **_define_variables(
        "accepted parameter",
        posterior_value=("float64", "That draw's setting, corrected for its mismatch: a posterior sample"),
        posterior_quantile=("float64", "The same, as a quantile of the prior"),
    ),
    **_define_variables(
        "", fit_p_value=("float64", "Share of accepted draws that are as atypical as the data")
    ),
    **_define_variables(
        "comparison",
        comparison_measure=("str", "fitness (a geometric mean, relative to the ancestor) or mutations"),
        comparison_generation=("float64", "Mean generation of this group of measurements"),
        comparison_observed=("float64", "Their mean"),
        comparison_low=("float64", "Its 5th percentile over the accepted draws"),
        comparison_median=("float64", "Its median over them"),
        comparison_high=("float64", "Its 95th percentile over them"),
    ),
}


def select_replicate_rows(block: Block, replicates: ArrayLike, dimensions: Iterable[str]) -> Block:
    """Return the arrays of `block` whose first dimension is one of `dimensions`, by variable name.

    Each keeps only the rows that belong to the replicate numbers in `replicates`. A row's replicate is read
    from `block["replicate"]` for that dimension, and otherwise from a variable such as `walk_replicate`.
    """
    selected: Block = {}
    for dimension in dimensions:
        replicate_variable = dimension if dimension == "replicate" else f"{dimension}_replicate"
        row_mask = np.isin(block.get(replicate_variable, ()), replicates)
        names = (name for name, variable in WALK_VARIABLES.items() if variable.dimensions[0] == dimension)
        selected |= {name: block[name][row_mask] for name in names if name in block}
    return selected
