"""Backward inference of the order of a walk's mutations.

FA takes every successful mutation to fix, and PA lets two alleles stay in a balanced polymorphism. For
haploids, Weinreich's method (SSWM) applies. The entry point is `inference.infer_orders`. Section and
equation numbers refer to the supplement of arXiv:1312.0556; see docs/walk-methods.md.
"""
