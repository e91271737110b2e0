"""The variables of `results.nc` for simulated alignments."""

from evobatch.studies.common.codon_variables import define_analysis_variables
from evobatch.study_interface import VariableSchema

SCENARIO_DIMENSIONS = ("scenario",)
REPLICATE_DIMENSIONS = ("scenario", "replicate")
SITE_DIMENSIONS = (*REPLICATE_DIMENSIONS, "site", "component")
RULE_DIMENSIONS = (*REPLICATE_DIMENSIONS, "component", "rule")

VARIABLES = {
    "scenario": VariableSchema(SCENARIO_DIMENSIONS, "str", "Name of the scenario"),
    "replicate": VariableSchema(("replicate",), "int32", "Number of the alignment, from 0"),
    "site": VariableSchema(("site",), "int32", "Codon column, from 1"),
    "component": VariableSchema(
        ("component",), "str", "Class of sites: cw, rcw, bw, a model's own, or `any`"
    ),
    "rule": VariableSchema(
        ("rule",), "str", "`default` as for real genes; `budget_only` also takes posteriors below one half"
    ),
    "generating_parameter": VariableSchema(("generating_parameter",), "str", "Parameter of the generator"),
    "generating_model": VariableSchema(
        SCENARIO_DIMENSIONS, "str", "The generator; `_dt` marks double or triple changes"
    ),
    "generating_value": VariableSchema(
        (*SCENARIO_DIMENSIONS, "generating_parameter"), "float64", "True value"
    ),
    "generating_tree": VariableSchema(
        SCENARIO_DIMENSIONS, "str", "Newick tree, with #1 on the branches where sites shift"
    ),
    "site_count": VariableSchema(SCENARIO_DIMENSIONS, "int32", "Codons in each alignment"),
    "associated": VariableSchema(
        SCENARIO_DIMENSIONS, "bool", "Whether some sites shift with the trait that is analysed"
    ),
    "significance": VariableSchema(SCENARIO_DIMENSIONS, "float64", "A test rejects at or below this p-value"),
    "class_name": VariableSchema((*SCENARIO_DIMENSIONS, "class"), "str", "The generator's classes of sites"),
    "status": VariableSchema(REPLICATE_DIMENSIONS, "str", "`ok`, or why the replicate has no result"),
    "notes": VariableSchema(REPLICATE_DIMENSIONS, "str", "Warnings of the analysis, one a line"),
    "site_class": VariableSchema(
        (*REPLICATE_DIMENSIONS, "site"), "int8", "True class, as a position in `class_name`"
    ),
    "variable_sites": VariableSchema(
        REPLICATE_DIMENSIONS, "float64", "Share of sites with two or more amino acids"
    ),
    "substitutions": VariableSchema(
        REPLICATE_DIMENSIONS, "float64", "Nucleotide substitutions per codon that took place"
    ),
    **define_analysis_variables(REPLICATE_DIMENSIONS),
    "q_value": VariableSchema(
        (*REPLICATE_DIMENSIONS, "test"), "float64", "The p-value, since each alignment is judged alone"
    ),
    "chi_squared_p_value": VariableSchema(
        (*REPLICATE_DIMENSIONS, "test"), "float64", "With calibration: the uncalibrated p-value"
    ),
    "origins": VariableSchema(
        REPLICATE_DIMENSIONS, "int32", "With calibration: the fewest changes that explain the trait"
    ),
    "site_score": VariableSchema(
        (*REPLICATE_DIMENSIONS, "site"), "float32", "With calibration: the evidence at the site"
    ),
    "site_p_value": VariableSchema((*REPLICATE_DIMENSIONS, "site"), "float32", "Its calibrated p-value"),
    "top_map_matches": VariableSchema(
        REPLICATE_DIMENSIONS, "bool", "Whether the change map most probable a priori is the true one"
    ),
    "site_posterior": VariableSchema(SITE_DIMENSIONS, "float32", "Probability that the site is in the class"),
    "site_discovered": VariableSchema(
        SITE_DIMENSIONS, "bool", "Within `false_discoveries`, where the test rejects"
    ),
    "affected_sites": VariableSchema(
        (*REPLICATE_DIMENSIONS, "component"), "int32", "Sites that truly are in the class"
    ),
    "true_discoveries": VariableSchema(RULE_DIMENSIONS, "int32", "Discovered sites that are in the class"),
    "false_discoveries": VariableSchema(RULE_DIMENSIONS, "int32", "Discovered sites that are not"),
}
