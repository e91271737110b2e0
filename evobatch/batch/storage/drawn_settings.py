"""The drawn settings of a grid with a `sample` dimension, as coordinates of `results.nc`."""

from pathlib import Path

import netCDF4
import numpy as np

from evobatch.config.experiment import SAMPLE_DIMENSION, Experiment


def write_drawn_settings(path: Path, experiment: Experiment) -> None:
    """Add a coordinate for each drawn key of `experiment`, if it has any, to the NetCDF file at `path`.

    A drawn key is a setting whose values the grid samples at random from an interval. Each coordinate has the
    dimension `sample`. `sample_seed` is also added, unless the seed is swept.
    """
    if not experiment.intervals:
        return
    # The draws vary fastest, so the first points have them all.
    labels = experiment.list_point_labels()[: len(experiment.grid_axes[SAMPLE_DIMENSION])]
    names = [name for name in labels[0] if name not in experiment.list_dimension_names()]
    with netCDF4.Dataset(path, "a") as file:
        for name in names:
            values = np.array([point_labels[name] for point_labels in labels])
            variable = file.createVariable(name, values.dtype, (SAMPLE_DIMENSION,))
            variable.description = (
                "The draw's own seed" if name == "sample_seed" else "A setting drawn at random"
            )
            variable[:] = values
        file.coordinates = " ".join(names)
