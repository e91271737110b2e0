# @package _global_
# Estimate dN and dS for each pair of sequences in your alignment, or in a folder of them (alignment=; no tree)
study: pairwise
