"""The tables, findings and warnings of a gene study, derived from the stored results alone."""
