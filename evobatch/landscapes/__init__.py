"""Empirical fitness landscapes: table parsing, mutation orders, adaptive walks, peaks and epistasis.

The entry points are `table.read_landscape_table` and `landscape_analysis.analyse_landscape`.
"""
