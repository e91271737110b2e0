"""The second pass of a scan: mapped genes against a trait, with one set of simulated traits for all genes.

1. `branch_model` gives the changes to expect on each branch, from all genes.
2. `traits` turns the observed trait, and simulated ones, into weights on the species tree's branches.
3. `gene_scores` scores each gene's sites, its whole rate (`rates`) and its losses against all of them.
4. `calibration` compares the genes, and `gene_sets` the sets, with each other and with the simulated traits.
5. `gene_details` tests the sites and origins of the leading genes.

docs/scan-methods.md describes the method.
"""
