"""Maximum-likelihood fitting of declared codon models. The entry point is `fitter.ModelFitter`."""
