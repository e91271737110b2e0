"""The variables of `results.nc` for a measured landscape. One `walk` gives it the layout of an FGM run."""

from evobatch.study_interface import VariableSchema

ESTIMATOR_DIMENSIONS = ("walk", "estimator")
ORDER_DIMENSIONS = ("walk", "estimator", "order")

VARIABLES = {
    "walk": VariableSchema(("walk",), "int32", "Always 0: the table is one set of mutations"),
    "estimator": VariableSchema(
        ("estimator",),
        "str",
        "`sswm` or `simulated` for a haploid landscape; `fa` and `pa` for a diploid one",
    ),
    "order": VariableSchema(
        ("order",), "str", "Mutations in the order they arise: every order, or beyond seven loci the best"
    ),
    "mutation": VariableSchema(("mutation",), "str", "The mutations from the ancestor to the target"),
    "mutation_bit": VariableSchema(("mutation",), "int32", "Its bit in a `corner` and in accessible_steps"),
    "step": VariableSchema(("step",), "int32", "Place in the order, from 1"),
    "resample": VariableSchema(("resample",), "int32", "Number of the resample"),
    "accessible_paths": VariableSchema(
        ESTIMATOR_DIMENSIONS,
        "int64",
        "Orders with a probability above zero; if simulated, those that occurred",
    ),
    "effective_paths": VariableSchema(
        ESTIMATOR_DIMENSIONS, "float64", "One over the sum of squared order probabilities, or 0"
    ),
    "path_divergence": VariableSchema(
        ESTIMATOR_DIMENSIONS,
        "float64",
        "Expected steps at which two orders differ; NaN if none is accessible",
    ),
    "order_probability": VariableSchema(
        ORDER_DIMENSIONS, "float64", "Probability of the order, given that all arise"
    ),
    "order_probability_error": VariableSchema(
        ORDER_DIMENSIONS, "float64", "Its standard error, if simulated"
    ),
    "order_generations": VariableSchema(
        ORDER_DIMENSIONS, "float64", "Mean arrival_generation of the populations that took the order"
    ),
    "unrepeated_order_probability": VariableSchema(
        (), "float64", "Among the populations that took an order, the share whose order no other took"
    ),
    "replicate": VariableSchema(("replicate",), "int32", "With fixation=simulated: number of the population"),
    "arrival_generation": VariableSchema(
        ("replicate",),
        "float64",
        "When the target passed one half, with only its mutations; NaN if it did not",
    ),
    "end_genotype": VariableSchema(
        ("replicate",), "int32", "Position of the last commonest genotype, with every mutation open"
    ),
    "end_generation": VariableSchema(("replicate",), "int64", "The generation in which that run ended"),
    "step_probability": VariableSchema(
        ("estimator", "mutation", "step"),
        "float64",
        "Probability that the mutation has this place in the order",
    ),
    "arrival_probability": VariableSchema(
        (), "float64", "Probability that a haploid walk gains every mutation with no dead end or reversion"
    ),
    "fitness": VariableSchema(
        ("genotype",), "float64", "Mean measured value of the haploid or homozygote; NaN if none"
    ),
    "genotype_name": VariableSchema(
        ("genotype",),
        "str",
        "As the table writes it. The ancestor is first. With two alleles at each of up to 20 loci, a "
        "genotype's position is the bit mask of its mutations",
    ),
    "target_genotype": VariableSchema((), "int32", "Position of the target along `genotype`"),
    "corner_genotype": VariableSchema(
        ("corner",),
        "int32",
        "Position along `genotype` of each combination of the mutations; -1 if it has none",
    ),
    "undecided_paths": VariableSchema(
        (), "int64", "Orders that pass through unmeasured genotypes, and whose measured ones rise in fitness"
    ),
    "undecided_paths_exact": VariableSchema((), "bool", "False if that is only an upper bound"),
    "indirect_paths": VariableSchema(
        (), "float64", "Uphill paths to the target through other alleles or reversions"
    ),
    "fewest_steps": VariableSchema(
        (), "float64", "Length of the shortest uphill path to the target; NaN if none"
    ),
    "target_probability": VariableSchema(
        (), "float64", "Probability that a haploid walk gets to the target when every mutation is open"
    ),
    "indirect_probability": VariableSchema((), "float64", "The part of that which is by indirect paths"),
    "detour_genotype": VariableSchema(
        ("detour", "stop"),
        "int32",
        "Positions of the genotypes on each of the likeliest indirect paths, then -1",
    ),
    "detour_probability": VariableSchema(("detour",), "float64", "Probability that a walk takes that path"),
    "square_count": VariableSchema(
        (), "int64", "Measured squares: a background, two mutations, and their double"
    ),
    "no_epistasis": VariableSchema((), "float64", "Share of squares that are exactly additive"),
    "magnitude_epistasis": VariableSchema(
        (), "float64", "Share in which effects change, but not their signs"
    ),
    "sign_epistasis": VariableSchema((), "float64", "Share in which one mutation's effect changes sign"),
    "reciprocal_sign_epistasis": VariableSchema((), "float64", "Share in which both do"),
    "gamma": VariableSchema(
        (), "float64", "γ: correlation of a mutation's effects on neighbouring backgrounds"
    ),
    "roughness_to_slope": VariableSchema(
        (), "float64", "Root mean square residual of the additive fit, over its mean absolute effect"
    ),
    "basin": VariableSchema(
        ("genotype",), "int32", "Position of the local maximum that steepest ascent leads to; -1 if none"
    ),
    "basin_size": VariableSchema(("genotype",), "int32", "Genotypes whose steepest ascent ends here"),
    "accessible_basin_size": VariableSchema(
        ("genotype",),
        "float64",
        "Genotypes with some uphill path to here, for the 256 highest peaks and plateau genotypes",
    ),
    "unmeasured_neighbours": VariableSchema(
        ("genotype",), "int32", "Genotypes one mutation away that are unknown"
    ),
    "end_probability_anywhere": VariableSchema(
        ("genotype",), "float64", "end_probability for a walk that starts at a random viable genotype"
    ),
    "is_local_maximum": VariableSchema(
        ("genotype",), "bool", "Whether no measured genotype one mutation away is fitter"
    ),
    "is_peak": VariableSchema(
        ("genotype",), "bool", "Whether every measured neighbour is less fit: a strict peak"
    ),
    "is_plateau": VariableSchema(
        ("genotype",), "bool", "Whether it is a local maximum with an equally fit neighbour"
    ),
    "end_probability": VariableSchema(
        ("genotype",),
        "float64",
        "Probability that a haploid walk from the ancestor ends here when every mutation is open",
    ),
    "visit_probability": VariableSchema(
        ("estimator", "genotype"), "float64", "Total probability of the orders that pass through the genotype"
    ),
    "accessible_steps": VariableSchema(
        ("estimator", "genotype"), "int32", "Bit mask of the mutations that continue an accessible order"
    ),
    "edge_source": VariableSchema(
        ("edge",), "int32", "Genotype before a step of an accessible order; the 5120 likeliest steps"
    ),
    "edge_target": VariableSchema(("edge",), "int32", "Genotype after the step"),
    "edge_probability": VariableSchema(
        ("estimator", "edge"), "float64", "Total probability of the orders that take the step"
    ),
    "resampled_accessible_paths": VariableSchema(
        ("resample", "estimator"), "int64", "Accessible orders in a resample"
    ),
    "resampled_effective_paths": VariableSchema(
        ("resample", "estimator"), "float64", "Effective paths in a resample"
    ),
    "resampled_peak_count": VariableSchema(("resample",), "int32", "Strict peaks in a resample"),
    "resampled_local_maximum_count": VariableSchema(
        ("resample",), "int32", "Strict peaks and plateau genotypes in a resample"
    ),
    "order_probability_low": VariableSchema(ORDER_DIMENSIONS, "float64", "2.5th percentile over resamples"),
    "order_probability_high": VariableSchema(ORDER_DIMENSIONS, "float64", "97.5th percentile over resamples"),
    "order_support": VariableSchema(
        ORDER_DIMENSIONS, "float64", "Share of resamples in which the order is accessible"
    ),
    "peak_support": VariableSchema(
        ("genotype",), "float64", "Share of resamples in which the genotype is a strict peak"
    ),
    "local_maximum_support": VariableSchema(
        ("genotype",), "float64", "Share of resamples in which no neighbour is fitter"
    ),
    **{
        f"{name}_{suffix}": VariableSchema(
            ("genotype",),
            "float64",
            f"{percentile}th percentile, for the 256 highest peaks and plateau genotypes",
        )
        for name in ("end_probability", "end_probability_anywhere")
        for suffix, percentile in (("low", 2.5), ("high", 97.5))
    },
}
RESAMPLED_VARIABLES = (
    *("accessible_paths", "effective_paths", "peak_count", "undecided_paths", "indirect_paths"),
    *("target_probability", "indirect_probability", "no_epistasis", "magnitude_epistasis", "sign_epistasis"),
    *("reciprocal_sign_epistasis", "gamma", "roughness_to_slope"),
)
VARIABLES |= {
    f"resampled_{name}": VariableSchema(("resample",), VARIABLES[name].dtype, f"{name} in a resample")
    for name in RESAMPLED_VARIABLES
    if f"resampled_{name}" not in VARIABLES
}
