"""The variables that the `pairwise` study stores in `results.nc`."""

from evobatch.study_interface import VariableSchema

# In the order of the columns of pairwise.csv, after the gene: the type and the description by name.
PAIR_COLUMNS = {
    "first_sequence": ("str", "Name of the sequence that comes first in the alignment"),
    "second_sequence": ("str", "Name of the other sequence"),
    "dn": ("float64", "Nonsynonymous substitutions per nonsynonymous site"),
    "ds": ("float64", "Synonymous substitutions per synonymous site"),
    "omega": ("float64", "dN/dS, from 0.001 to 99; none for identical sequences"),
    "dn_se": ("float64", "Standard error of dN; none if dN/dS or the distance is on a bound"),
    "ds_se": ("float64", "Standard error of dS"),
    "omega_se": ("float64", "Standard error of dN/dS"),
    "kappa": ("float64", "Ratio of the rates of transitions and transversions, from 0.4 to 999"),
    "distance": ("float64", "Nucleotide substitutions per codon, up to 50: codeml's t"),
    "nonsynonymous_sites": ("float64", "Number of nonsynonymous sites: codeml's N"),
    "synonymous_sites": ("float64", "Number of synonymous sites: codeml's S"),
    "codons": ("int32", "Codons that were compared"),
    "differences": ("int32", "Nucleotides that differ in those codons"),
    "log_likelihood": ("float64", "Log-likelihood of the pair"),
}
VARIABLES = {
    "gene": VariableSchema(("gene",), "str", "Name of the alignment's file"),
    "status": VariableSchema(("gene",), "str", "`ok`, or why the gene was not analysed"),
    "notes": VariableSchema(("gene",), "str", "What was masked or dropped, one line for each note"),
    "sequence_count": VariableSchema(("gene",), "int32", "Sequences with data"),
    "pair_gene": VariableSchema(("pair",), "int32", "Index along `gene` of the pair's alignment"),
    **{name: VariableSchema(("pair",), *schema) for name, schema in PAIR_COLUMNS.items()},
}
