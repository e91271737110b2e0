"""Wright-Fisher simulation of adaptive walks, and the samplers that it uses.

The entry point is `replicates.simulate_walks`. The "top allele" of a run is its most frequent allele in
the last generation. Section numbers refer to the supplement of arXiv:1312.0556; see docs/walk-methods.md.
"""
