"""The schemas of the variables in `results.nc` for real genes."""

from typing import TYPE_CHECKING

from evobatch.studies.common.codon_variables import define_analysis_variables
from evobatch.studies.genes.selection.blocks import define_selection_variables
from evobatch.studies.genes.selection.evidence import define_evidence_variables
from evobatch.study_interface import VariableSchema

if TYPE_CHECKING:
    import xarray as xr

ROW_DIMENSIONS = frozenset({"gene", "site", "branch", "discovery", "site_change", "substitution"})


def has_trait_test(dataset: xr.Dataset) -> bool:
    """Return whether `dataset`, the stored results of a gene study, holds any result of the trait test.

    Only the trait test stores `origins`, and it does so in every format version.
    """
    return "origins" in dataset


def define_gene_variables(*, has_multiple_traits: bool) -> dict[str, VariableSchema]:
    """Return the schema of every variable that a gene study can store, by name.

    Unless `has_multiple_traits` is true, `taxon_state` is the only data variable with a `trait` dimension.
    """
    trait_dimensions = ("trait",) if has_multiple_traits else ()
    by_test, by_site, by_branch = (
        ("gene", *trait_dimensions, "test"),
        ("site", *trait_dimensions, "component"),
        ("branch", *trait_dimensions),
    )
    return {
        "gene": VariableSchema(("gene",), "str", "Name of the alignment's file"),
        "trait": VariableSchema(("trait",), "str", "Column of the trait table"),
        "status": VariableSchema(("gene",), "str", "`ok`, or why the gene was not analysed"),
        "trait_status": VariableSchema(
            ("gene", *trait_dimensions), "str", "With several traits: the same for each trait"
        ),
        "notes": VariableSchema(
            ("gene", *trait_dimensions), "str", "What was changed in the input, and warnings; one a line"
        ),
        "taxon_count": VariableSchema(("gene",), "int32", "Sequences analysed"),
        "site_count": VariableSchema(("gene",), "int32", "Codon columns analysed"),
        "base": VariableSchema(("base",), "str", "Nucleotide"),
        "position_frequency": VariableSchema(
            ("gene", "codon_position", "base"), "float64", "Frequency of each base at each codon position"
        ),
        **define_analysis_variables(("gene", *trait_dimensions)),
        **define_selection_variables(trait_dimensions),
        **define_evidence_variables(trait_dimensions),
        "q_value": VariableSchema(
            by_test, "float64", "Benjamini-Hochberg over all genes and traits, from `relative_p_value` if any"
        ),
        "significant": VariableSchema(by_test, "bool", "Whether the q-value is at most `significance`"),
        "discovered_sites": VariableSchema(by_test, "int32", "Sites discovered under this test"),
        "chi_squared_p_value": VariableSchema(
            by_test, "float64", "The model's own p-value, before calibration and confirmation"
        ),
        "calibration_replicates": VariableSchema(
            by_test, "int32", "With calibration: simulations behind `p_value`"
        ),
        "calibration_ties": VariableSchema(
            by_test, "int32", "Those of them that gave the observed statistic"
        ),
        "site": VariableSchema(("site",), "int32", "Codon column in the gene's file, from 1"),
        "site_gene": VariableSchema(("site",), "int32", "Position of the site's gene along `gene`, from 0"),
        "reference_site": VariableSchema(
            ("site",), "float64", "Its position in the `reference`; NaN at a gap there"
        ),
        "site_amino_acids": VariableSchema(
            ("site", *trait_dimensions), "str", "Its amino acids in each state, in runs of up to 1,000 tests"
        ),
        "component": VariableSchema(
            ("component",), "str", "Class of sites: cw, rcw, bw, or the selected sites of a model"
        ),
        "site_posterior": VariableSchema(by_site, "float64", "Probability that the site is in the class"),
        "site_discovered": VariableSchema(
            by_site, "bool", "Whether it is discovered, in a gene whose test rejects"
        ),
        "discovery_gene": VariableSchema(
            ("discovery",), "int32", "For each discovered site, its gene's position"
        ),
        "discovery_site": VariableSchema(("discovery",), "int32", "Its codon column in the gene's file"),
        "discovery_amino_acids": VariableSchema(
            ("discovery",), "str", "Its amino acid in each tip of `fitted_tree`, left to right"
        ),
        "taxon": VariableSchema(("taxon",), "str", "Tip of the tree"),
        "taxon_state": VariableSchema(("taxon", "trait"), "str", "State of the trait; empty where unknown"),
        "branch_gene": VariableSchema(
            ("branch",),
            "int32",
            "Position of the branch's gene. A gene's branches are those above the tips of `fitted_tree`, "
            "left to right, then those above its inner nodes as their brackets close",
        ),
        "branch_change_prior": VariableSchema(
            by_branch,
            "float64",
            "Probability of a change given the trait, under the trait test's model if it was run",
        ),
        "branch_change_posterior": VariableSchema(by_branch, "float64", "The same, given the sequences too"),
        "branch_foreground": VariableSchema(by_branch, "bool", "Whether the models took it as foreground"),
        "map_changes": VariableSchema((*by_branch, "map"), "bool", "The five leading change maps"),
        "map_prior": VariableSchema(
            ("gene", *trait_dimensions, "map"), "float64", "Each one's weight in the likelihood"
        ),
        "map_posterior": VariableSchema(
            ("gene", *trait_dimensions, "map"), "float64", "Its probability given the sequences"
        ),
        **_define_trait_test_variables(trait_dimensions),
    }


def _define_trait_test_variables(trait_dimensions: tuple[str, ...]) -> dict[str, VariableSchema]:
    """Return the schemas (dimensions, dtype and description) of the trait test's variables, by name.

    `trait_dimensions` is `("trait",)` if the run has several traits, and otherwise empty.
    """
    by_trait, by_site, by_change = ("gene", *trait_dimensions), ("site", *trait_dimensions), ("site_change",)
    return {
        "m0_tree": VariableSchema(("gene",), "str", "Newick tree under M0, on which the trait is tested"),
        "tree_length": VariableSchema(
            ("gene",), "float64", "Its length, in nucleotide substitutions per codon"
        ),
        "suspect_sequences": VariableSchema(
            ("gene",), "str", "Sequences that look like paralogs or misaligned"
        ),
        "masked_sequence_count": VariableSchema(
            ("gene",), "int32", "Sequences that the trait test left out whole"
        ),
        "masked_codon_count": VariableSchema(
            ("gene",), "int32", "Codons that it left out of the other sequences"
        ),
        "branch_masked": VariableSchema(
            ("branch",), "bool", "Whether the branch ends in a sequence left out whole"
        ),
        "origins": VariableSchema(
            by_trait, "int32", "Fewest changes that explain the trait, masked taxa aside"
        ),
        "masked_origins": VariableSchema(by_trait, "int32", "Further changes that only the masked taxa need"),
        "relative_p_value": VariableSchema(
            (*by_trait, "test"),
            "float64",
            "Whether the gene stands out from the trait's effect on the others",
        ),
        "hypothesis": VariableSchema(("hypothesis",), "str", "Kind of association in the trait test"),
        "hypothesis_p_value": VariableSchema(
            (*by_trait, "hypothesis"), "float64", "Its p-value, were it tested alone"
        ),
        "strongest_hypothesis": VariableSchema(
            by_trait, "str", "The one that ranks highest against the simulated traits"
        ),
        "trait_statistic": VariableSchema(by_trait, "float64", "The trait test's log likelihood ratio"),
        "statistic_bin": VariableSchema(
            ("statistic_bin",), "float64", "Lower edge of a bin; the outer two are open"
        ),
        "null_count": VariableSchema(
            (*by_trait, "statistic_bin"), "int32", "Simulated traits with a statistic in it"
        ),
        "branch_origin_share": VariableSchema(
            ("branch", *trait_dimensions),
            "float64",
            "At each change of the likeliest history: its share of the evidence",
        ),
        "strongest_origin_share": VariableSchema(by_trait, "float64", "The largest of those shares"),
        "p_without_strongest_origin": VariableSchema(
            by_trait, "float64", "Where `p_value` is at most `significance`: the same without that origin"
        ),
        "lineage_rank": VariableSchema(
            by_trait, "float64", "With one origin: its rank among all branches by the PG-BSM, from 1"
        ),
        "commonest_state": VariableSchema(by_trait, "str", "The state that most of the gene's taxa have"),
        "omega_ratio": VariableSchema(
            by_trait, "float64", "dN/dS with the other states over that with the commonest"
        ),
        "site_score": VariableSchema(
            by_site, "float64", "Evidence at the site: the log of a likelihood ratio"
        ),
        "site_p_value": VariableSchema(
            by_site, "float64", "Share of simulated traits that score as high at this site"
        ),
        "site_q_value": VariableSchema(
            by_site, "float64", "Expected share of false sites among those scoring as high"
        ),
        "site_hypothesis": VariableSchema(
            by_site, "int8", "Position along `hypothesis` of the best; -1 with too few changes"
        ),
        "site_change_gene": VariableSchema(
            by_change, "int32", "For each substitution at a discovered site, its gene"
        ),
        "site_change_site": VariableSchema(by_change, "int32", "Its codon column in the gene's file"),
        "site_change_branch": VariableSchema(
            by_change, "int32", "Its branch, among those of its gene, from 0"
        ),
        "site_change_from": VariableSchema(by_change, "str", "The amino acid at the top of the branch"),
        "site_change_to": VariableSchema(by_change, "str", "That at its foot"),
        "site_change_probability": VariableSchema(
            by_change, "float64", "Probability of just that change, under M0"
        ),
    }
