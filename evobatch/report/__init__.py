"""Figures and the HTML report, generated solely from `results.nc`."""
