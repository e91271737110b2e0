"""Data structures for trees, alignments and traits, and the matching of their taxon names."""
