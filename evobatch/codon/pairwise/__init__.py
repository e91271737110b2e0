"""Maximum-likelihood dN and dS between two sequences (Goldman and Yang 1994), for many pairs at once.

`pair_model` counts the codons of the pairs and builds their mutation rates, `kernels` computes their
likelihoods, and `estimation` maximises those.
"""
