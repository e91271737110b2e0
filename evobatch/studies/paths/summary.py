"""The CSV tables and printed findings of the `paths` study."""

import math
from collections.abc import Iterator
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from evobatch.landscapes.direct_paths import INTERVAL_QUANTILES, DiploidPathModel, HaploidPathModel
from evobatch.landscapes.epistasis import EPISTASIS_TYPES
from evobatch.landscapes.genotypes import GenotypeTable
from evobatch.studies.paths.genotype_axis import GenotypeAxis
from evobatch.studies.paths.inputs import LandscapeInputs
from evobatch.studies.paths.simulation import PopulationSimulation, tabulate_end_points
from evobatch.studies.paths.variables import RESAMPLED_VARIABLES
from evobatch.study_interface import StudySummary

ORDER_VARIABLES = ("accessible_paths", "effective_paths", "path_divergence", "arrival_probability")
LANDSCAPE_VARIABLES = (
    *("undecided_paths", "indirect_paths", "fewest_steps", "target_probability", "indirect_probability"),
    *("square_count", *EPISTASIS_TYPES, "gamma", "roughness_to_slope"),
)
PEAK_VARIABLES = (
    *("fitness", "end_probability", "peak_support", "end_probability_anywhere", "basin_size"),
    *("accessible_basin_size", "unmeasured_neighbours"),
    *(f"end_probability{start}_{end}" for start in ("", "_anywhere") for end in ("low", "high")),
)
OverviewRow = dict[Any, Any]


def summarise_landscape(
    dataset: xr.Dataset, inputs: LandscapeInputs, axis: GenotypeAxis, simulation: PopulationSimulation | None
) -> StudySummary:
    """Summarise the stored results of one landscape.

    Parameters
    ----------
    dataset : Dataset
        The variables of `results.nc` for one grid point.
    inputs : LandscapeInputs
        The parsed table, which supplies the genotype names and the warnings.
    axis : GenotypeAxis
        The layout of the `genotype` dimension of `dataset`.
    simulation : PopulationSimulation or None
        The simulated populations, if `fixation=simulated`.

    Returns
    -------
    StudySummary
        The overview and the tables of orders, peaks, plateaus and indirect paths, with the findings.
    """
    results = dataset.isel(walk=0, drop=True)
    orders = _tabulate_orders(results)
    peaks, plateaus = (
        _tabulate_maxima(results, inputs, axis, mask_name) for mask_name in ("is_peak", "is_plateau")
    )
    overview = _tabulate_overview(results, inputs, axis, peaks)
    rows, findings = overview.to_dict("records"), list[str]()
    genotypes = inputs.genotypes
    for row in rows:
        row["ancestor"] = genotypes.format_short_name(row["ancestor"], genotypes.first_alleles[0])
        row["target"] = genotypes.format_short_name(row["target"], inputs.problem.target_codes)
    for row in rows if "accessible_paths" in overview else ():
        findings += _describe_orders(row, orders[orders["estimator"] == row["estimator"]])
    tables, warnings = {"summary.csv": [overview], "orders.csv": [orders]}, list(inputs.warnings)
    if simulation and "end_genotype" in results:
        tables["end_points.csv"] = [ends := tabulate_end_points(results, axis)]
        findings += simulation.iter_findings(results, ends)
        warnings += simulation.iter_warnings(results, ends)
    findings += [
        *_describe_target_paths(rows[0], results),
        *_describe_peaks(rows[0], peaks, genotypes),
        *_describe_plateaus(plateaus, genotypes),
        *_describe_epistasis(rows[0]),
        *_describe_fixation_rule(inputs.problem.model) * (simulation is None),
        inputs.table.columns.describe(),
    ]
    tables |= {"peaks.csv": [peaks], "plateaus.csv": [plateaus]}
    if "indirect_paths" in results:
        tables["indirect_paths.csv"] = [_tabulate_indirect_paths(results, inputs, axis)]
    return StudySummary(tables, findings, warnings)


def _describe_fixation_rule(model: HaploidPathModel | DiploidPathModel) -> list[str]:
    """Return a sentence on the rule by which `model` chooses among mutations, or [] for diploids."""
    if isinstance(model, DiploidPathModel):
        return []
    assumption = ", so that every beneficial mutation is equally likely to fix" * (model.fixation == "equal")
    return [f"The probabilities assume fixation={model.fixation}{assumption}."]


def _describe_orders(row: OverviewRow, orders: pd.DataFrame) -> list[str]:
    """Return up to three sentences on one estimator's accessible orders of mutations.

    `row` maps `estimator`, `ancestor`, `target`, `mutations`, `orders`, `accessible_paths`, `effective_paths`
    and any `_low` and `_high` bounds of the last two to values. `orders` has the columns `order` and
    `probability`, the most probable first.
    """
    prefix = "" if row["estimator"] in ("sswm", "simulated") else f"{row['estimator'].upper()}: "
    is_simulated = row["estimator"] == "simulated"
    formatted = {name: _format_number(value) for name, value in row.items() if not isinstance(value, str)}
    if row["mutations"] == 1:
        adjective = "taken" if is_simulated else "accessible"
        step_text = f"the one step is {'' if row['accessible_paths'] else 'not '}{adjective}"
        return [f"{prefix}From {row['ancestor']} to {row['target']}, {step_text}."]
    lines = [
        f"From {row['ancestor']} to {row['target']}, {prefix and f'by {prefix[:2]}, '}"
        f"{formatted['accessible_paths']} of {formatted['orders']} orders of the {row['mutations']} "
        f"mutations {'were taken' if is_simulated else 'are accessible'}; the effective number of paths is "
        f"{formatted['effective_paths']}."
    ]
    if row["accessible_paths"]:
        top_order = orders.iloc[0]
        tie_count = int(np.isclose(orders["probability"], top_order["probability"], rtol=1e-9, atol=0).sum())
        subject = "The likeliest order" if tie_count == 1 else "One of the orders tied for likeliest"
        lines.append(
            f"{prefix}{subject} is {top_order['order']}, with probability {top_order['probability']:.3g}."
        )
    if "effective_paths_low" in row:
        lines.append(
            f"{prefix}Allowing for measurement error, 95% of resampled landscapes have "
            f"{formatted['accessible_paths_low']} to "
            f"{formatted['accessible_paths_high']} accessible orders and "
            f"{formatted['effective_paths_low']} to {formatted['effective_paths_high']} effective paths."
        )
    return lines


def _describe_target_paths(row: OverviewRow, results: xr.Dataset) -> Iterator[str]:
    """Yield sentences on orders through unmeasured genotypes, and on paths via other alleles or reversions.

    `row` maps `mutations`, `ancestor` and `target` to values, and if computed `undecided_paths`,
    `indirect_paths`, `target_probability` and `indirect_probability`. `results["undecided_paths_exact"]` says
    whether the first of those is exact or an upper bound.
    """
    if not row["mutations"]:
        yield f"No genotype is fitter than the ancestor, {row['ancestor']}, so there are no paths."
        return
    if row.get("undecided_paths") == 0:
        yield "The unmeasured genotypes could not make any further order accessible."
    elif "undecided_paths" in row:
        qualifier = "" if results["undecided_paths_exact"] else "at most "
        yield (
            "Orders that might also be accessible, but pass through unmeasured genotypes: "
            f"{qualifier}{_format_number(row['undecided_paths'])}."
        )
    if row.get("indirect_paths"):
        yield (
            f"The number of indirect uphill paths to {row['target']}, through other alleles or reversions, "
            f"is {_format_number(row['indirect_paths'])}. "
            "When all measured mutations are available, an adaptive walk reaches that genotype with "
            f"probability {row['target_probability']:.3g}, and reaches it by an indirect path with "
            f"probability {row['indirect_probability']:.3g}."
        )
    elif "indirect_paths" in row:
        yield f"No indirect uphill path, through other alleles or reversions, leads to {row['target']}."


def _describe_peaks(row: OverviewRow, peaks: pd.DataFrame, genotypes: GenotypeTable) -> Iterator[str]:
    """Yield sentences on the strict peaks: the genotypes that are fitter than all measured neighbours.

    `peaks` has a row for each, in descending fitness, with `genotype` and optionally `unmeasured_neighbours`;
    its index holds the peak's row in `genotypes`. `row["peaks_above_ancestor"]` counts those fitter than the
    ancestor.
    """
    if not len(peaks):
        yield "There is no strict local peak: no genotype is fitter than all its measured neighbours."
        return
    highest_name = genotypes.format_short_name(
        peaks["genotype"].iloc[0], genotypes.first_alleles[peaks.index[0]]
    )
    yield (
        f"The landscape has {len(peaks):,} strict local peak{'s' * (len(peaks) > 1)} (fitter than every "
        f"measured neighbour), with {row['peaks_above_ancestor']:,} above the ancestor's fitness. "
        f"The highest peak is {highest_name}."
    )
    if "unmeasured_neighbours" in peaks and (
        uncertain_count := int((peaks["unmeasured_neighbours"] > 0).sum())
    ):
        yield f"Peaks with an unmeasured neighbour, which might be fitter: {uncertain_count:,}."


def _describe_plateaus(plateaus: pd.DataFrame, genotypes: GenotypeTable) -> Iterator[str]:
    """Yield a sentence on the genotypes with an equally fit neighbour and no fitter one, if there are any.

    `plateaus` has a row for each, with `genotype` and `fitness`, in descending fitness. Its index holds each
    genotype's row in `genotypes`.
    """
    if len(plateaus):
        highest_name = genotypes.format_short_name(
            plateaus["genotype"].iloc[0], genotypes.first_alleles[plateaus.index[0]]
        )
        yield (
            f"Genotypes on plateaus, with an equally fit neighbour and no fitter one: {len(plateaus):,}. "
            f"They are not counted as peaks. The highest is {highest_name}, with fitness "
            f"{plateaus['fitness'].iloc[0]:.3g}."
        )


def _describe_epistasis(row: OverviewRow) -> Iterator[str]:
    """Yield a sentence on the proportion of each type of epistasis, γ and the roughness-to-slope ratio.

    `row` maps `square_count`, `magnitude_epistasis`, `sign_epistasis`, `reciprocal_sign_epistasis`, `gamma`
    and `roughness_to_slope` to values. Nothing is yielded if `gamma` is NaN.
    """
    if not math.isnan(row["gamma"]):
        yield (
            f"Of {row['square_count']:,} combinations of two mutations and a genetic background, "
            f"{row['magnitude_epistasis']:.1%} show magnitude epistasis, {row['sign_epistasis']:.1%} sign "
            f"epistasis and {row['reciprocal_sign_epistasis']:.1%} reciprocal sign epistasis. "
            f"The correlation of a mutation's effects on neighbouring backgrounds, γ, is {row['gamma']:.3g} "
            "(1 on an additive landscape). The roughness-to-slope ratio is "
            f"{row['roughness_to_slope']:.3g} (0 on an additive landscape)."
        )


def _format_number(value: float) -> str:
    """Format `value` with thousands separators and two decimals (none for .00), or as 1.23e+09 if large."""
    return f"{value:.3g}" if value >= 1e9 else f"{value:,.2f}".removesuffix(".00")


def _tabulate_overview(
    results: xr.Dataset, inputs: LandscapeInputs, axis: GenotypeAxis, peaks: pd.DataFrame
) -> pd.DataFrame:
    """Return summary.csv for the stored `results`: a row per estimator, with 95% intervals if resampled.

    The columns are `estimator`, `ancestor`, `target`, counts of mutations, orders, genotypes and peaks, the
    available `ORDER_VARIABLES` and `LANDSCAPE_VARIABLES`, and the bounds `NAME_low` and `NAME_high`. `inputs`
    supplies the target, and `axis` the layout of the `genotype` dimension. `peaks` has a row per strict peak,
    with its `fitness`.
    """
    mutation_count = int(np.count_nonzero(inputs.problem.target_codes))
    columns: OverviewRow = {"estimator": results["estimator"].values, "mutations": mutation_count}
    if "accessible_paths" in results:
        columns["orders"] = math.factorial(mutation_count)
    columns |= {name: results[name].values for name in ORDER_VARIABLES if name in results}
    if "arrival_generation" in results:
        columns["median_generations"] = results["arrival_generation"].to_series().median()
    columns["peak_count"] = len(peaks)
    columns["plateau_genotypes"] = int((results["is_plateau"] == 1).sum())
    intervals = {}
    for name in (name for name in RESAMPLED_VARIABLES if f"resampled_{name}" in results):
        bounds = np.quantile(
            results[f"resampled_{name}"].values, INTERVAL_QUANTILES, axis=0, method="nearest"
        )
        intervals[f"{name}_low"], intervals[f"{name}_high"] = bounds
    return pd.DataFrame(
        {
            **columns,
            **intervals,
            "peaks_above_ancestor": int((peaks["fitness"] > results["fitness"][0].item()).sum()),
            **{name: results[name].values for name in LANDSCAPE_VARIABLES if name in results},
            "genotypes": len(axis.measured_indices),
            "ancestor": axis.names[0],
            "target": axis.names[int(results["target_genotype"])]
            or inputs.genotypes.format_genotype(inputs.problem.target_codes, inputs.problem.target_codes),
        }
    )


def _tabulate_orders(results: xr.Dataset) -> pd.DataFrame:
    """Return orders.csv: the orders accessible in `results` or in a resample, in descending probability.

    A row is one `estimator` and `order` of mutations, grouped by estimator. The other columns are the
    variables `order_*` without that prefix, such as `probability`. The table is empty if there are none.
    """
    names = [name for name in map(str, results.data_vars) if name.startswith("order_")]
    if not names:
        return pd.DataFrame(columns=["estimator", "order", "probability"])
    table = (
        results[names]
        .to_dataframe(["estimator", "order"])
        .rename(columns=lambda column: column.removeprefix("order_"))
    )
    table = table[(table > 0).any(axis=1)].reset_index()
    return table.sort_values(["estimator", "probability"], ascending=[True, False], kind="stable")


def _tabulate_maxima(
    results: xr.Dataset, inputs: LandscapeInputs, axis: GenotypeAxis, mask_name: str
) -> pd.DataFrame:
    """Return a table of the genotypes whose variable `mask_name` is true in `results`, the fittest first.

    `mask_name` is "is_peak" or "is_plateau". The columns are `genotype`, `mutations` and the available
    `PEAK_VARIABLES`. The index holds each genotype's row in `inputs.genotypes`, which `axis` maps to the
    `genotype` dimension of `results`.
    """
    genotypes, indices = (
        inputs.genotypes,
        np.flatnonzero(results[mask_name].values[axis.measured_indices] == 1),
    )
    table = pd.DataFrame(
        {
            "genotype": genotypes.names[indices],
            "mutations": [
                "+".join(genotypes.list_mutations(codes)) or "wt"
                for codes in genotypes.first_alleles[indices]
            ],
            **{
                name: results[name].values[axis.measured_indices[indices]]
                for name in PEAK_VARIABLES
                if name in results
            },
        },
        index=indices,
    )
    return table.sort_values("fitness", ascending=False, kind="stable")


def _tabulate_indirect_paths(
    results: xr.Dataset, inputs: LandscapeInputs, axis: GenotypeAxis
) -> pd.DataFrame:
    """Return indirect_paths.csv: a row for each indirect path that the stored `results` list.

    The columns are `path` (genotype names joined by " > "), `probability`, `steps`, `other_alleles` (whether
    it uses an allele of neither the ancestor nor the target) and the count `reversions`. `inputs` supplies
    the target and the allele codes, and `axis` the layout of the `genotype` dimension.
    """
    rows, target = [], inputs.problem.target_codes
    if "detour_genotype" in results:
        for padded_path, probability in zip(
            results["detour_genotype"].values, results["detour_probability"].values, strict=True
        ):
            path = padded_path[padded_path >= 0].astype(int)
            codes = inputs.genotypes.first_alleles[np.searchsorted(axis.measured_indices, path)]
            has_other_alleles = ((codes != 0) & (codes != target)).any()
            reversion_count = ((codes[:-1] != 0) & (codes[1:] == 0)).sum()
            rows.append(
                (" > ".join(axis.names[path]), probability, len(path) - 1, has_other_alleles, reversion_count)
            )
    return pd.DataFrame(rows, columns=["path", "probability", "steps", "other_alleles", "reversions"])
