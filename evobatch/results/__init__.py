"""The format of `results.nc`, and reading the results of any release."""
