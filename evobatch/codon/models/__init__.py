"""Declarations of the codon models. Settings import this package, so nothing in it loads a kernel.

A model is a `declaration.CodonModel`: a `mixture` of site classes, with its starting values, its null, and
its `priors` for Bayes empirical Bayes. `site`, `beta`, `branch`, `branch_site`, `clade`, `pgbsm`, `episodic`
and `site_tests` declare the models, and `catalogue` lists them. `analysis_plan` resolves the user's options
to models and tests, using `constraints` to validate fixed values and `labelling` to assign the tree's
branches to classes.
"""
