"""Runs the tasks of any study and stores their results. It contains no domain-specific code."""
