"""The first pass of a scan: where the amino acids of a gene changed on the species tree. It uses no trait.

`mapper.map_gene` is the entry point, and returns a `gene_map.GeneMap`. It runs `kernels` under
`substitution_models`, and `gene_trees` transfers the changes from a gene's own tree to the species tree.
"""
