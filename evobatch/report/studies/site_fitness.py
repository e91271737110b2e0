"""The figure of estimated site fitnesses."""

from collections.abc import Iterator
from functools import partial

import numpy as np
import xarray as xr
from matplotlib.figure import Figure

from evobatch.report.items import ReportFigure, ReportIntroduction, ReportItem, create_subplots, format_count

MAX_PLOTTED_SITES = 200


def build_introduction(dataset: xr.Dataset) -> ReportIntroduction:
    """Return the page introduction for the results `dataset` of a site-fitness study."""
    if "fitness" not in dataset:
        return ReportIntroduction(
            "The fitness of each amino acid was to be estimated at each codon of an alignment."
        )
    site_description = format_count(dataset.sizes["site"], "codon")
    caveat = (
        "If an amino acid is never observed at a site, its estimated fitness there depends mostly on the "
        "penalty that keeps estimates finite, and not on the data."
    )
    return ReportIntroduction(
        f"The fitness of each amino acid, estimated at {site_description} of an alignment.", [caveat]
    )


def compute_grid_measures(dataset: xr.Dataset) -> dict[str, xr.DataArray]:
    """Return the total log-likelihood at each grid point of `dataset`, keyed by its title.

    The array has the grid's dimensions. The dict is empty if `dataset` has no log-likelihoods.
    """
    if "log_likelihood" not in dataset:
        return {}
    return {"Log-likelihood": dataset["log_likelihood"].sum("site", min_count=1)}


def iter_report_items(dataset: xr.Dataset) -> Iterator[ReportItem]:
    """Yield the amino-acid preference figure, if `dataset` has fitness estimates."""
    if "fitness" in dataset:
        caption = (
            f"The figure shows the amino-acid preferences at up to {MAX_PLOTTED_SITES} sites. A preference "
            "is proportional to exp(2·Ne·f), where f is the amino acid's fitness and Ne the effective "
            "population size."
        )
        yield ReportFigure(
            "site_fitness",
            "Amino-acid fitness",
            caption,
            partial(_plot_preferences, dataset["fitness"][:MAX_PLOTTED_SITES]),
        )


def _plot_preferences(fitness: xr.DataArray) -> Figure:
    """Return a heat map of the preferences implied by the scaled `fitness`, shape (sites, amino acids)."""
    figure, (axes,) = create_subplots(height=3.8, top=0.1)
    preference = np.exp(fitness.values.T)
    preference /= preference.sum(axis=0)
    image = axes.pcolormesh(
        fitness["site"], range(fitness.shape[1]), preference, cmap="Blues", vmin=0, rasterized=True
    )
    axes.set_yticks(range(fitness.shape[1]), fitness["amino_acid"].values)
    axes.set(xlabel="Codon", ylabel="Amino acid")
    figure.colorbar(image, label="Preference", pad=0.02)
    return figure
