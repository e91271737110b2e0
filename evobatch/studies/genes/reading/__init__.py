"""Reads and validates the user's input files on the driver, before any task runs."""
