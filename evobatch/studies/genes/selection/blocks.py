"""The stored variables of the site, branch and clade models: dN/dS by site and branch, and ancestors."""

from collections.abc import Sequence

import numpy as np

from evobatch.codon.genetic_code import load_genetic_codes
from evobatch.codon.records import AncestralReconstruction, GeneAnalysis
from evobatch.formats.molecular.newick import parse_newick
from evobatch.numerics.arrays import IntArray
from evobatch.studies.genes.records import GeneRecord
from evobatch.study_interface import Block, VariableSchema


def define_selection_variables(trait_dimensions: tuple[str, ...]) -> dict[str, VariableSchema]:
    """Return the schemas, by name, of the variables for dN/dS, codon frequencies and ancestors.

    `trait_dimensions` is `("trait",)` if the run has several traits, and otherwise empty.
    """
    by_site, by_branch = ("site", *trait_dimensions, "component"), ("branch", *trait_dimensions, "model")
    by_node, by_change = ("site", *trait_dimensions, "model", "node"), ("substitution",)
    return {
        "codon": VariableSchema(("codon",), "str", "Sense codon"),
        "codon_frequency": VariableSchema(
            ("gene", "codon"), "float64", "Stationary frequency under the first model"
        ),
        "site_omega": VariableSchema(
            by_site, "float64", "Posterior mean dN/dS of the site, under a site model"
        ),
        "site_omega_sd": VariableSchema(by_site, "float64", "Its posterior standard deviation"),
        "site_class_posterior": VariableSchema(
            (*by_site, "site_class"),
            "float32",
            "Probability of each of the model's classes, in codeml's order",
        ),
        "branch_label": VariableSchema(
            ("branch", *trait_dimensions), "str", "Its label, as the models with labels took it"
        ),
        "branch_omega": VariableSchema(by_branch, "float64", "dN/dS of the branch, averaged over the sites"),
        "branch_dn": VariableSchema(
            by_branch, "float64", "Nonsynonymous substitutions per nonsynonymous site"
        ),
        "branch_ds": VariableSchema(by_branch, "float64", "Synonymous substitutions per synonymous site"),
        "ancestral_codon": VariableSchema(
            by_node,
            "float32",
            "With `ancestors`: the likeliest codon's position among the genetic code's sense codons, in TCAG "
            "order. `node` runs over the inner nodes of `fitted_tree` as their brackets close",
        ),
        "ancestral_probability": VariableSchema(by_node, "float32", "That codon's probability"),
        "ancestral_amino_acid": VariableSchema(by_node, "float32", "ASCII code of the likeliest amino acid"),
        "ancestral_amino_acid_probability": VariableSchema(
            by_node, "float32", "That amino acid's probability"
        ),
        "substitution_gene": VariableSchema(
            by_change, "int32", "With `ancestors`: position of a change's gene"
        ),
        "substitution_trait": VariableSchema(
            by_change, "int32", "Position of the trait that it was analysed with"
        ),
        "substitution_model": VariableSchema(by_change, "str", "The model under which it was inferred"),
        "substitution_branch": VariableSchema(by_change, "int32", "Position of its branch among the gene's"),
        "substitution_site": VariableSchema(by_change, "int32", "Its codon column in the gene's file"),
        "substitution_from": VariableSchema(by_change, "str", "The likeliest codon at the top of the branch"),
        "substitution_to": VariableSchema(by_change, "str", "The likeliest codon at its foot"),
        "substitution_probability": VariableSchema(
            by_change, "float64", "Probability of that pair of codons"
        ),
    }


def build_selection_block(analysis: GeneAnalysis, components: Sequence[str]) -> Block:
    """Return the dN/dS, branch labels and ancestors of one `analysis`, without `gene` and `trait` dimensions.

    The keys, where they apply, are `branch_{omega,dn,ds}` (branch, model), `branch_label` (branch,),
    `site_omega` and `site_omega_sd` (site, component), `site_class_posterior` (site, component, class), and
    `ancestral_{codon,probability,amino_acid,amino_acid_probability}` (site, model, node). `components` names
    the models' classes of sites, in the order of the `component` dimension. The trait model (PG-BSM) alone
    gives an empty block.
    """
    block: Block = {}
    fits = analysis.fits.values()
    omegas = np.column_stack([fit.branch_omega for fit in fits])
    if np.isfinite(omegas).any():
        synonymous_distances = np.where(
            np.isnan(omegas), np.nan, np.column_stack([fit.branch_ds for fit in fits])
        )
        block |= {
            "branch_omega": omegas,
            "branch_ds": synonymous_distances,
            "branch_dn": omegas * synonymous_distances,
        }
        block |= _build_site_class_block(analysis, components) if analysis.sites else {}
    if analysis.foreground_labels is not None:
        block["branch_label"] = np.array(analysis.branch_labels, dtype=object)
    if analysis.ancestors:
        tip_count = parse_newick(next(iter(fits)).fitted_tree).tip_count
        fields = {
            "codon": "codons",
            "probability": "probability",
            "amino_acid": "amino_acids",
            "amino_acid_probability": "amino_acid_probability",
        }
        for name, field in fields.items():
            by_model = [getattr(ancestors, field)[tip_count:].T for ancestors in analysis.ancestors.values()]
            block[f"ancestral_{name}"] = np.stack(by_model, axis=1).astype(np.float32)
    return block


def _build_site_class_block(analysis: GeneAnalysis, components: Sequence[str]) -> Block:
    """Return the class posteriors and dN/dS of each site in `analysis`, by variable name.

    `components` lists the names along the component axis, including every key of `analysis.sites`.
    `site_class_posterior` has the shape (site, component, class). `site_omega` and `site_omega_sd` have
    (site, component), and are omitted if all NaN, which is the padding.
    """
    site_count, class_count = np.max(
        [classification.class_posteriors.shape for classification in analysis.sites.values()], axis=0
    )
    class_posteriors = np.full((site_count, len(components), class_count), np.nan)
    means, deviations = np.full((2, site_count, len(components)), np.nan)
    for name, classification in analysis.sites.items():
        column = components.index(name)
        class_posteriors[:, column, : classification.class_posteriors.shape[1]] = (
            classification.class_posteriors
        )
        means[:, column], deviations[:, column] = classification.omega_mean, classification.omega_sd
    omega_variables = {"site_omega": means, "site_omega_sd": deviations} if np.isfinite(means).any() else {}
    return {"site_class_posterior": class_posteriors, **omega_variables}


def build_gene_selection_block(gene_index: int, record: GeneRecord) -> Block:
    """Return the variables of `record` that have no `trait` dimension: codon frequencies and substitutions.

    `gene_index` is the gene's index along `gene`. The keys are `codon`, `codon_frequency` (1, codon) and,
    with ancestors, `substitution_{gene,trait,model,branch,site,from,to,probability}` (substitution,). The
    block is empty if no model was fitted.
    """
    analyses, site_numbers = record.get_analyses_by_trait(), record.site_numbers
    if not analyses:
        return {}
    first_analysis = next(iter(analyses.values()))
    codons = np.array(load_genetic_codes()[first_analysis.genetic_code].codons)
    block: Block = {"codon": codons, "codon_frequency": first_analysis.codon_frequencies[None]}
    substitution_tables = [
        {
            "gene": gene_index,
            "trait": trait_index,
            "model": model_name,
            **_build_substitution_columns(
                ancestors, analysis.fits[model_name].fitted_tree, codons, site_numbers
            ),
        }
        for trait_index, analysis in analyses.items()
        for model_name, ancestors in analysis.ancestors.items()
    ]
    for column in substitution_tables[0] if substitution_tables else ():
        block[f"substitution_{column}"] = np.concatenate(
            [np.broadcast_to(table[column], np.shape(table["site"])) for table in substitution_tables]
        )
    return block


def _build_substitution_columns(
    ancestors: AncestralReconstruction, newick: str, codons: np.ndarray, site_numbers: IntArray
) -> Block:
    """Return the columns branch, site, from, to and probability, with a row per change in `ancestors`.

    The result is a dict of arrays of shape (changes,). `branch` is the index of the node below the branch,
    `site` counts from 1, and `from` and `to` are codons. `newick` is the tree of the reconstruction. `codons`
    maps a codon index to its three letters, and `site_numbers` maps a site index to its codon column in the
    gene's file.
    """
    branch_indices, site_indices = ancestors.change_branch_indices, ancestors.change_site_indices
    return {
        "branch": branch_indices,
        "site": site_numbers[site_indices],
        "from": codons[ancestors.codons[parse_newick(newick).parent_indices[branch_indices], site_indices]],
        "to": codons[ancestors.codons[branch_indices, site_indices]],
        "probability": ancestors.change_probabilities,
    }
