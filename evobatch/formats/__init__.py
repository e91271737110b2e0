"""Readers and writers for the users' file formats: text, tables, alignments and trees."""
