"""The comparisons of the supplement's Figures S1 to S9, as docs/walk-methods.md interprets them."""

from collections.abc import Iterator, Mapping
from functools import partial
from typing import Any

import numpy as np
import xarray as xr
from matplotlib.colors import LogNorm
from matplotlib.figure import Figure

from evobatch.fgm.comparisons import SampleArray, fit_slope, run_ks_test
from evobatch.report.items import BLUE, ORANGE, ReportFigure, ReportItem, create_subplots
from evobatch.studies.walks.calibration import FIFTHS, compute_accuracy_slope, iter_calibration_rows

OVERDOMINANCE_LABELS = {False: "No overdominance", True: "Overdominance"}
ESTIMATOR_CAPTIONS = {
    "fa": "FA assumes that every successful mutation fixes.",
    "pa": "PA allows a balanced polymorphism of two alleles.",
    "sswm": "SSWM, Weinreich's method, assumes that mutations fix one at a time.",
    "posterior": "The posterior is the chance that an order is the one that happened.",
}
MAX_PLOTTED_WALKS, CURVE_POINT_COUNT, MAX_LOADED_CELLS = 2000, 200, 4_000_000


def iter_predictability_items(dataset: xr.Dataset, is_diploid: bool) -> Iterator[ReportItem]:
    """Yield the figures of forward and backward predictability for the walk results `dataset`.

    The captions mention overdominance only if the population `is_diploid`.
    """
    is_overdominant = dataset["walk_overdominant"].values == 1
    all_estimators = dataset["estimator"].values if "effective_paths" in dataset else ()
    available_estimators = [
        estimator
        for estimator in all_estimators
        if dataset["effective_paths"].sel(estimator=estimator).notnull().any()
    ]
    estimators = [estimator for estimator in available_estimators if estimator != "simulated"]

    def split_by_estimator(name: str) -> dict[str, SampleArray]:
        """Return the variable `name`, shape (walks,), for each estimator, keyed by its upper-case name."""
        return {estimator.upper(): dataset[name].sel(estimator=estimator).values for estimator in estimators}

    deviation = dataset["max_deviation"].values
    effective_paths = split_by_estimator("effective_paths")
    measures = {"Largest distance from the optimal line": {"": deviation}}
    estimator_note = " ".join(ESTIMATOR_CAPTIONS[name] for name in estimators)
    yield ReportFigure(
        "overdominance",
        "Walks with and without overdominance" if is_diploid else "How predictable the walks are",
        "Each curve is the cumulative distribution over walks. The optimal line joins the ancestor to the "
        "optimum, and a walk that stays near it is predictable forwards."
        + " The p-values are from Kolmogorov-Smirnov tests between the walks with and without overdominance "
        "(Figures S1, S4 and S8 of Venkataram et al.)."
        * is_diploid
        + " A walk with few effective paths is predictable backwards: the order of its mutations can be "
        f"inferred. {estimator_note}" * bool(effective_paths),
        partial(
            _plot_distributions,
            measures | ({"Effective paths": effective_paths} if effective_paths else {}),
            is_overdominant,
        ),
    )
    if not estimators:
        return
    if "top_order_probability" in dataset:  # results of format 3 and earlier lack it
        yield ReportFigure(
            "calibration",
            "How often the best order is the true one",
            "The walks are divided into five groups by the inferred probability of their top-ranked order. "
            "Each point shows how often that order was the true one in a group, with two standard errors. "
            "On the dashed line, the inferred probability equals that frequency. The dotted line is a "
            "random guess, and solid lines are regressions over single walks (Figures S3 and S7 of "
            "Venkataram et al.)."
            + " FA, PA and SSWM ask which order the mutations would take if no other mutations existed, so "
            "their points need not lie on the dashed line. Those of inference=posterior should."
            * ("posterior" not in estimators),
            partial(_plot_calibration, dataset, estimators),
        )
    if "simulated" in available_estimators and "posterior" not in estimators:
        yield ReportFigure(
            "validation",
            "Inferred against simulated probabilities",
            "The figure compares each order's inferred probability with its frequency in the validation "
            "runs. Darker cells hold more orders, and the dashed line is perfect agreement (Figures S2 and "
            "S6 of Venkataram et al.).",
            partial(_plot_validation, dataset["order_probability"], estimators),
        )
    if "posterior" not in estimators:
        yield ReportFigure(
            "other_orders",
            "How far other orders stray from the true walk",
            "Each other order of a walk's mutations would take the population along another path in "
            "phenotype space. The figure shows the largest distance of such a path from the true walk, "
            "averaged over the walk's other orders. summary.csv has the regression of this distance on "
            "overdominance"
            + (", with p-values from the randomised trials." if "randomised_distance" in dataset else "."),
            partial(
                _plot_distributions,
                {"Distance from the true walk": split_by_estimator("phenotypic_distance")},
                is_overdominant,
            ),
        )
    yield ReportFigure(
        "forward_and_backward",
        "Forward against backward predictability",
        "Each point is a walk that has at least one accessible order. The line is the least-squares fit, "
        "with its standard error (Figures S5 and S9 of Venkataram et al.).",
        partial(_plot_forward_against_backward, deviation, effective_paths, is_overdominant),
    )


def _plot_calibration(dataset: xr.Dataset, estimators: list[str]) -> Figure:
    """Return a figure of how often the best mutation order is the true one, against its claimed probability.

    `dataset` is the results of a walk study, with `top_order_probability` and `true_order_rank` by walk and
    estimator. `estimators` names at most two of the latter, such as "fa" and "pa"; each is one series.
    """
    figure, (axes,) = create_subplots(height=3.4)
    for estimator, colour in zip(estimators, (BLUE, ORANGE), strict=False):
        rows = [row for row in iter_calibration_rows(dataset, estimator) if row.group in FIFTHS and row.n]
        claimed, observed = rows[::2], rows[1::2]
        fit = compute_accuracy_slope(dataset, estimator, 0, 0)
        has_fit = not np.isnan(fit.value)
        axes.errorbar(
            [row.value for row in claimed],
            [row.value for row in observed],
            [2 * row.standard_error for row in observed],
            marker="o",
            color=colour,
            capsize=2,
            linestyle="",
            label=estimator.upper() + f": slope {fit.value:.2f} ± {fit.standard_error:.2f}" * has_fit,
        )
        if has_fit:
            walks = dataset[["top_order_probability", "true_order_rank"]].sel(estimator=estimator)
            x, rank = (values.values[walks["top_order_probability"].values > 0] for values in walks.values())
            ends = np.array([claimed[0].value, claimed[-1].value])
            axes.plot(ends, np.mean(rank == 1) + fit.value * (ends - x.mean()), color=colour, linewidth=1)
    axes.axline((0, 0), slope=1, color="k", linestyle="--", linewidth=0.8)
    axes.axhline(1 / dataset.sizes["order"], color="k", linestyle=":", linewidth=0.8)
    axes.set(xlabel="Probability claimed for the best order", ylabel="Share of walks in which it is true")
    axes.set_ylim(0, max(axes.get_ylim()[1], axes.get_xlim()[1]))
    axes.legend(loc="upper left")
    return figure


def _plot_distributions(
    measures: Mapping[str, Mapping[str, SampleArray]], is_overdominant: SampleArray
) -> Figure:
    """Return a figure of empirical CDFs for the walks with and without overdominance.

    `measures` maps each panel's x label to the values, shape (walks,), by method name; each method has its
    own line style. `is_overdominant` is a Boolean mask of shape (walks,).
    """
    figure, panels = create_subplots(len(measures), height=3.6, gap=0.45, bottom=1.15)
    quantiles = np.linspace(0, 1, CURVE_POINT_COUNT)
    for axes, (name, by_method) in zip(panels, measures.items(), strict=True):
        test_results = []
        for (method, values), style in zip(by_method.items(), ("-", "--"), strict=False):
            for (has_overdominance, group), colour in zip(
                OVERDOMINANCE_LABELS.items(), (BLUE, ORANGE), strict=True
            ):
                if len(group_values := values[(is_overdominant == has_overdominance) & ~np.isnan(values)]):
                    curve, title = (
                        np.quantile(group_values, quantiles, method="inverted_cdf"),
                        f"{group} (n = {len(group_values):,})",
                    )
                    axes.plot(
                        curve, quantiles, style, color=colour, label=f"{method}: {title}".removeprefix(": ")
                    )
            if not np.isnan(p_value := run_ks_test(values[is_overdominant], values[~is_overdominant])[1]):
                p_value_text = "p < 1e-10" if p_value < 1e-10 else f"p = {p_value:.2g}"
                test_results.append(f"{method}: {p_value_text}".removeprefix(": "))
        axes.set(xlabel=name, title="; ".join(test_results), ylim=(0, 1.02))
        if axes.lines:
            axes.legend(
                loc="upper center",
                bbox_to_anchor=(0.5, -0.24),
                ncols=len(by_method),
                fontsize=7.5,
                columnspacing=1,
            )
    panels[0].set_ylabel("Share of walks")
    return figure


def _plot_validation(probabilities: xr.DataArray, estimators: list[str]) -> Figure:
    """Return 2-D histograms of simulated order `probabilities` against those of each of `estimators`.

    `probabilities` has the dimensions `walk`, which is first, `estimator` and `order`. Its estimators include
    "simulated" and those named in `estimators`.
    """
    figure, panels = create_subplots(len(estimators), height=3.6)
    sample = probabilities[: max(1, MAX_LOADED_CELLS // probabilities[0].size)].dropna("order", how="all")
    sample = sample[sample.sel(estimator="simulated").sum("order").values > 0]
    simulated = sample.sel(estimator="simulated").values.ravel()
    for axes, estimator in zip(panels, estimators, strict=True):
        inferred = sample.sel(estimator=estimator).values.ravel()
        # Most probabilities are small, so a square-root scale separates them.
        counts = np.histogram2d(np.sqrt(simulated), np.sqrt(inferred), 70, [(0, 1), (0, 1)])[0]
        norm = LogNorm(0.2, max(counts.max(), 1))
        axes.imshow(
            counts,
            origin="lower",
            extent=(0, 1, 0, 1),
            cmap="Blues",
            norm=norm,
            aspect="auto",
            interpolation="none",
        )
        axes.plot([0, 1], [0, 1], "k--", linewidth=0.8)
        for axis in (axes.xaxis, axes.yaxis):
            axis.set_ticks(np.sqrt([0, 0.01, 0.1, 0.3, 0.6, 1]), ["0", "0.01", "0.1", "0.3", "0.6", "1"])
        has_variance = len(simulated) and simulated.std() and inferred.std()
        fit_text = f": r² = {np.corrcoef(simulated, inferred)[0, 1] ** 2:.2f}" if has_variance else ""
        axes.set(
            title=estimator.upper() + fit_text, xlabel="Inferred probability", ylabel="Simulated probability"
        )
    return figure


def _plot_forward_against_backward(
    deviation: SampleArray, effective_paths: Mapping[str, SampleArray], is_overdominant: SampleArray
) -> Figure:
    """Return a figure with one scatter plot per estimator of `effective_paths` against `deviation`.

    `effective_paths` has the effective number of paths by estimator name, and `deviation` is the largest
    distance from the optimal line. The Boolean `is_overdominant` selects the colour. All arrays have shape
    (walks,).
    """
    figure, panels = create_subplots(len(effective_paths), height=3.3, bottom=0.85)
    for axes, (name, values) in zip(panels, effective_paths.items(), strict=True):
        is_viable = values > 0
        for has_overdominance, colour in ((True, ORANGE), (False, BLUE)):
            walk_indices = np.flatnonzero(
                (is_viable & (is_overdominant == has_overdominance))[:MAX_PLOTTED_WALKS]
            )
            style: Any = {"color": colour, "markersize": 3, "markeredgewidth": 0, "alpha": 0.6}
            axes.plot(
                deviation[walk_indices],
                values[walk_indices],
                "o",
                label=OVERDOMINANCE_LABELS[has_overdominance],
                **style,
            )
        slope, slope_error, _ = fit_slope(deviation[is_viable], values[is_viable])
        if not np.isnan(slope):
            axes.axline(
                (deviation[is_viable].mean(), values[is_viable].mean()), slope=slope, color="k", linewidth=1
            )
            name = f"{name}: slope {slope:.3g} ± {slope_error:.2g}"
        axes.set(
            title=name,
            xlabel="Largest distance from the optimal line",
            ylabel="Effective paths",
            ylim=(0, 1.05 * max(path_counts.max() for path_counts in effective_paths.values()) + 0.1),
        )
        axes.sharex(panels[0])
    panels[0].autoscale(axis="x")
    figure.legend(
        *panels[0].get_legend_handles_labels(), loc="lower center", ncols=2, fontsize=8, markerscale=2
    )
    return figure
