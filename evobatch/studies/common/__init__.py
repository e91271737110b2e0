"""The settings, stored variables and cost estimates that the codon studies share. This is not a study."""
