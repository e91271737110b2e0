"""The schemas of the variables in `results.nc` for a scan."""

from evobatch.studies.common.codon_variables import define_analysis_variables
from evobatch.study_interface import VariableSchema

# Each of these but `gene` has a variable such as `site_gene`, which holds the `gene_index` of every row.
ROW_DIMENSIONS = frozenset({"gene", "site", "column", "site_change"})

# By name: the dimensions, the dtype and the description. TRAIT is the dimension `trait` if there are several.
_VARIABLES = {
    "gene": ("gene", "str", "Name of the alignment's file"),
    "gene_index": ("gene", "int32", "Position of the gene in the whole scan, from 0"),
    "trait": ("trait", "str", "Column of the trait table"),
    "trait_type": ("trait", "str", "`categorical` or `continuous`"),
    "trait_origins": ("trait", "float64", "Independent changes of a categorical trait among all species"),
    "commonest_state": (
        "gene TRAIT",
        "str",
        "The state that most species have; the others are its derived states",
    ),
    "taxon": ("taxon", "str", "Tip of the species tree"),
    "taxon_state": ("taxon trait", "str", "State or value of the trait; empty where unknown"),
    "branch": (
        "branch",
        "str",
        "Branch of the species tree: those above the tips, then those above inner nodes",
    ),
    "branch_parent": ("branch", "int32", "Position along `branch` of the branch above it; -1 at the root"),
    "branch_length": ("branch", "float64", "Its share of the amino-acid changes of all genes"),
    "branch_level": (
        "branch trait",
        "float32",
        "Probability of a derived state, or the trait as a normal score",
    ),
    "branch_is_origin": ("branch trait", "bool", "Whether the trait changed there, in the scan's history"),
    "branch_change_prior": (
        "branch trait",
        "float32",
        "Probability of that change; NaN for a continuous trait",
    ),
    "status": ("gene", "str", "`ok`, or why the gene was not analysed"),
    "trait_status": ("gene TRAIT", "str", "With several traits: the same for each trait"),
    "notes": ("gene", "str", "What was changed in the input, and warnings; one a line"),
    "taxon_count": ("gene", "int32", "Sequences analysed"),
    "site_count": ("gene", "int32", "Columns of the alignment, in amino acids or codons"),
    "tree_length": ("gene", "float64", "Mapped amino-acid changes per site"),
    "convergent_sites": (
        "gene",
        "int32",
        "Sites that changed to one amino acid on several branches, with any trait",
    ),
    "suspect_sequences": ("gene", "str", "Sequences that look like paralogs or misaligned"),
    "masked_sequence_count": ("gene", "int32", "Sequences that the tests of sites left out whole"),
    "masked_codon_count": ("gene", "int32", "Sites that were masked in stretches, summed over the branches"),
    "has_sequence": ("gene taxon", "bool", "Whether the species has data for the gene"),
    "stop_count": ("gene taxon", "int32", "Premature stops in the species' sequence"),
    "frameshift_count": ("gene taxon", "int32", "Frameshifts in it: MACSE's `!` and TOGA's `XXX`"),
    "disrupted_taxa": ("gene", "int32", "Species with a premature stop or a frameshift"),
    "disrupted_taxa_with_trait": (
        "gene TRAIT",
        "int32",
        "Those of them with a derived state, or an above-median value",
    ),
    "observed_changes": ("gene branch", "float32", "Amino-acid changes that were mapped to the branch"),
    "expected_changes": ("gene branch", "float32", "Those expected from the gene's rate and the other genes"),
    "association_score": (
        "gene TRAIT",
        "float64",
        "All evidence together, on a scale of -log10 p; higher is stronger",
    ),
    "sites_score": ("gene TRAIT", "float64", "The part from the sites, under all hypotheses about them"),
    "convergence_score": ("gene TRAIT", "float64", "The part from sites that converge on one amino acid"),
    "loss_score": ("gene TRAIT", "float64", "The part from stops and frameshifts that fall with the trait"),
    "rate_score": (
        "gene TRAIT",
        "float64",
        "Z-score for the whole gene's rate; positive if faster with the trait",
    ),
    "direction": ("gene TRAIT", "str", "`faster` or `slower`, by the sign of `rate_score`"),
    "rate_ratio": (
        "gene TRAIT",
        "float64",
        "Rate with a derived state over that without, or per standard deviation",
    ),
    "rate_ratio_lower": ("gene TRAIT", "float64", "Lower end of its 95% interval"),
    "rate_ratio_upper": ("gene TRAIT", "float64", "Upper end of that interval"),
    "omega_ratio": (
        "gene TRAIT",
        "float64",
        "For codons: the same ratio, of amino-acid to third-position changes",
    ),
    "origins": ("gene TRAIT", "float64", "Origins of the trait that the gene has data for"),
    "hypothesis": ("hypothesis", "str", "Kind of association"),
    "hypothesis_p_value": ("gene TRAIT hypothesis", "float64", "Its p-value, were it tested alone"),
    "strongest_hypothesis": ("gene TRAIT", "str", "The one that ranks highest against the simulated traits"),
    "test": ("test", "str", "`trait` for proteins; for codons, each test of the models, such as `pgbsm`"),
    "p_value": ("gene TRAIT test", "float64", "Share of simulated traits for which the gene scores as high"),
    "relative_p_value": (
        "gene TRAIT test",
        "float64",
        "The same, allowing for a shift in all genes; needs 10 genes",
    ),
    "q_value": (
        "gene TRAIT test",
        "float64",
        "False discovery rate among the trait's genes that score as high",
    ),
    "significant": ("gene TRAIT test", "bool", "Whether the q-value is at most `significance`"),
    "calibration_replicates": ("gene TRAIT test", "int32", "Simulated traits behind the p-values"),
    "chi_squared_p_value": ("gene TRAIT test", "float64", "For a fitted gene: the uncalibrated p-value"),
    "discovered_sites": ("gene TRAIT test", "int32", "Sites discovered under this test"),
    "branch_origin_share": (
        "gene TRAIT branch",
        "float32",
        "For a leading gene: each origin's share of the evidence",
    ),
    "supporting_origins": ("gene TRAIT", "float64", "Origins with at least a fifth of an equal share"),
    "strongest_origin_share": ("gene TRAIT", "float64", "The largest of those shares"),
    "p_without_strongest_origin": (
        "gene TRAIT",
        "float64",
        "For a significant gene: `p_value` without that origin",
    ),
    "site": ("site", "int32", "Column in the gene's file, from 1"),
    "site_gene": ("site", "int32", "`gene_index` of the site's gene"),
    "reference_site": ("site", "float32", "Its position in the `reference`; NaN at a gap there"),
    "site_score": ("site TRAIT", "float32", "Evidence at the site: the log of a likelihood ratio"),
    "site_p_value": ("site TRAIT", "float32", "Share of simulated traits that score as high at this site"),
    "site_q_value": (
        "site TRAIT",
        "float32",
        "In a leading gene: the share of false sites among those as high",
    ),
    "site_hypothesis": (
        "site TRAIT",
        "int8",
        "In a leading gene: position along `hypothesis` of the best; else -1",
    ),
    "site_amino_acids": (
        "site TRAIT",
        "str",
        "In a leading gene of a scan of up to 1,000 tests: its amino acids by state",
    ),
    "component": ("component", "str", "Class of sites: cw, rcw, bw, residue or a fitted model's"),
    "site_posterior": ("site TRAIT component", "float32", "In a fitted gene: the probability of the class"),
    "site_discovered": ("site TRAIT component", "bool", "Whether it is discovered, in a significant gene"),
    "column_gene": (
        "column",
        "int32",
        "For each column at or beside a leading gene's best sites, its `gene_index`",
    ),
    "column_site": ("column", "int32", "Its column in the gene's file"),
    "column_amino_acids": (
        "column",
        "str",
        "Its letter in each `taxon`; * is a stop, ! a frameshift, a space no sequence",
    ),
    "site_change_gene": ("site_change", "int32", "For each substitution at a best site, its `gene_index`"),
    "site_change_site": ("site_change", "int32", "Its column in the gene's file"),
    "site_change_branch": ("site_change", "int32", "Its position along `branch`"),
    "site_change_from": ("site_change", "str", "The amino acid at the top of the branch"),
    "site_change_to": ("site_change", "str", "That at its foot"),
    "site_change_probability": ("site_change", "float64", "Probability of a change to that amino acid"),
    "gene_set": ("gene_set", "str", "Name of the set in `gene_sets`"),
    "gene_set_size": ("gene_set", "int32", "Its genes in the scan"),
    "gene_set_score": (
        "gene_set TRAIT",
        "float64",
        "All evidence together, as `association_score` is for a gene",
    ),
    "gene_set_rate_score": ("gene_set TRAIT", "float64", "Z-score for its genes' rates; positive if faster"),
    "gene_set_p_value": (
        "gene_set TRAIT",
        "float64",
        "Share of sets that simulated traits give as high a score",
    ),
    "gene_set_q_value": (
        "gene_set TRAIT",
        "float64",
        "False discovery rate among the trait's sets that score as high",
    ),
    "gene_set_leading_genes": (
        "gene_set TRAIT",
        "str",
        "Its best genes, up to 8 with `relative_p_value` ≤ 0.1",
    ),
}


def define_scan_variables(*, has_multiple_traits: bool) -> dict[str, VariableSchema]:
    """Return the schema of every variable that a scan can store, by name.

    Unless `has_multiple_traits` is true, the results of genes, sites and sets have no `trait` dimension.
    """
    trait_dimension = "trait" if has_multiple_traits else ""
    variables = {
        name: VariableSchema(tuple(dimensions.replace("TRAIT", trait_dimension).split()), dtype, description)
        for name, (dimensions, dtype, description) in _VARIABLES.items()
    }
    fit_variables = define_analysis_variables(("gene", *trait_dimension.split()))
    return variables | {name: schema for name, schema in fit_variables.items() if name not in variables}
