# @package _global_
# Test many proteins or genes, and gene sets, for association with any trait (alignment= tree= phenotypes=)
study: scan
