"""The interface between the codon models and the trait test in `evobatch.association`.

Before the test, `substitution_mapping` converts a fit of M0 to the `SubstitutionMap` that the test takes.
After it, `history_posterior` updates the test's model of the trait with a fitted PG-BSM, and `site_calls`
combines the test's result with the models' p-values and discovered sites.
"""
