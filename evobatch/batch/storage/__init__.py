"""The output directory: checkpoints, and their collection into `results.nc`."""
