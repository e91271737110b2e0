"""Codon substitution models: input, likelihoods, fits, tests and simulators.

The entry point is `analysis.GeneAnalyser`. A gene passes through the package as follows.

1. `gene_data` matches an alignment to its tree and traits. `reading_frame` and `frame_gaps` validate the
   codons under a `genetic_code`, and `site_numbering` maps the sites to a reference. `codeml_reading` has
   the rules that apply to the files of a codeml control file.
2. `models` declares the models, and plans the fits and tests that the options require.
3. `frequencies` estimates a `mutation` model, which `processes` combines with dN/dS into rate matrices.
   `neutral_model` names the mutation parameters, and adds rates that vary among sites. In `fmutsel`, the
   codon frequencies depend on parameters too.
4. `fitting` maximises the likelihoods that `engine` computes.
5. `analysis` collects the fits into `records`, with tests from `significance` and `diagnostics`' warnings.
   `site_testing` tests single sites, and `site_support` counts the data behind each.
6. `confirmation` repeats the tests that reject, without the `suspect_data`.

`traits` connects the fits to the trait test in `evobatch.association`. `simulation` generates alignments,
from fitted models or from the amino-acid fitnesses of `site_fitness`. `pairwise` compares two sequences
without a tree. See docs/codon-methods.md.
"""
