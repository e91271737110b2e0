"""The calibrated trait test: a statistic of a gene's substitutions, compared with simulated traits.

The package knows no codon model; `evobatch.codon.traits` supplies its input. The entry point is
`trait_test.TraitTester`, configured by `options`, and data flows through the modules as follows.

1. `substitution_map` is the input: the probability of each amino-acid change, by site and branch.
2. `suspects` finds sequences that look paralogous or misaligned, which are masked.
3. `branch_weights` converts a trait, observed or simulated, to weights on the branches.
4. `scoring` computes site and gene statistics from the map and the weights, using `kernels`.
5. `null_distribution` scores simulated traits in the same way, which gives the p-values.
6. `origins` attributes the statistic to the origins of the trait.
7. `records` holds the result. Across genes, `empirical_null` converts p-values to relative p-values.

docs/calibration.md describes the method.
"""
