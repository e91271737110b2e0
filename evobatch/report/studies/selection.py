"""The figure of one gene's dN/dS by site, and its tables of dN/dS by branch."""

from collections.abc import Iterator
from functools import partial

import numpy as np
import pandas as pd
import xarray as xr
from matplotlib.figure import Figure

from evobatch.codon.models.catalogue import get_model
from evobatch.report.genes.sites import annotate_site_numbers
from evobatch.report.items import BLUE, GREY, RED, ReportFigure, ReportItem, ReportTable, create_subplots
from evobatch.studies.genes.selection.tables import iter_branch_rate_frames


def iter_selection_items(dataset: xr.Dataset, name_suffix: str, title_suffix: str) -> Iterator[ReportItem]:
    """Yield the dN/dS items of the one-gene `dataset`.

    `name_suffix` is appended to each figure name, and `title_suffix` to each title.
    """
    # In a scan, these variables are NaN for a gene that was not fitted.
    if "site_omega" in dataset and dataset["site_omega"].notnull().any():
        fitted_components = [
            name
            for name in dataset["component"].values
            if dataset["site_omega"].sel(component=name).notnull().any()
        ]
        # Bayes empirical Bayes estimates are preferred to naive ones.
        plotted_components = [
            name for name in fitted_components if not name.endswith("_naive")
        ] or fitted_components
        yield ReportFigure(
            f"site_omega{name_suffix}",
            f"dN/dS along the gene{title_suffix}",
            "The figure shows each site's posterior mean dN/dS, ± one standard deviation. Above the dashed "
            "line, selection favours changes of the amino acid. Discovered sites are red.",
            partial(
                _plot_site_omegas,
                dataset[["site_omega", "site_omega_sd", "site_discovered"]]
                .sel(component=plotted_components)
                .load(),
            ),
        )
    for name in dataset["model"].values if "branch_omega" in dataset else ():
        is_fitted = dataset["branch_omega"].sel(model=name).notnull().any()
        if is_fitted and (get_model(name).branch_partition == "per_branch" or name == "branch"):
            rates = pd.concat(iter_branch_rate_frames(dataset.sel(model=[name])))
            yield ReportTable(
                f"dN and dS by branch under {name}{title_suffix}",
                "dN and dS are the substitutions per nonsynonymous and per synonymous site. A dN/dS of 999 "
                "means that the branch has no synonymous change. branch_rates.csv has every branch and "
                "model.",
                rates[["branch", "omega", "dn", "ds"]].set_axis(["branch", "dN/dS", "dN", "dS"], axis=1),
            )


def _plot_site_omegas(sites: xr.Dataset) -> Figure:
    """Return a figure of the posterior mean dN/dS of `sites`, with one panel per component.

    `sites` has one gene's `site_omega`, `site_omega_sd` and `site_discovered`, over `site` and `component`.
    """
    components = sites["component"].values
    figure, panels = create_subplots(
        row_count=len(components), height=0.75 + 1.7 * len(components), gap=0.35, top=0.4
    )
    for axes, component in zip(panels, components, strict=True):
        component_sites = sites.sel(component=component)
        x, y, standard_deviation = (
            component_sites["site"].values,
            component_sites["site_omega"].values,
            component_sites["site_omega_sd"].values,
        )
        bar_ends = np.column_stack(
            [np.maximum(y - standard_deviation, 0.0), y + standard_deviation, np.nan * y]
        )
        axes.plot(x.repeat(3), bar_ends.ravel(), color=GREY, linewidth=0.5, label="± one standard deviation")
        axes.plot(x, y, "o", color=BLUE, markersize=2, label=f"Posterior mean (n = {len(x):,} codons)")
        is_discovered = component_sites["site_discovered"].values == 1
        axes.plot(x[is_discovered], y[is_discovered], "o", color=RED, markersize=4, label="Discovered site")
        axes.axhline(1.0, color="k", linestyle="--", linewidth=0.8, label="Neutral")
        axes.set(ylabel=f"dN/dS, {component}", xmargin=0.005, ylim=(0, None))
        annotate_site_numbers(axes, x[is_discovered], y[is_discovered])
    panels[-1].set_xlabel("Codon of the alignment")
    figure.legend(*panels[0].get_legend_handles_labels(), loc="upper right", ncols=4)
    return figure
