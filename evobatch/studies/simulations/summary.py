"""Statistics over replicates, with their sampling errors, as in the supplement of Jones et al. (2020)."""

from collections.abc import Sequence
from itertools import combinations

import numpy as np
import pandas as pd
import xarray as xr
from scipy import special

from evobatch.codon.models.catalogue import get_model
from evobatch.codon.models.pgbsm import COMPONENTS
from evobatch.studies.simulations.regression import fit_poisson_regression
from evobatch.study_interface import StudySummary

_NO_RESULT_MESSAGE = "no alignment gave a result"


def summarise_simulations(dataset: xr.Dataset, notes: Sequence[str] = ()) -> StudySummary:
    """Summarise the stored replicates of a simulation study.

    Parameters
    ----------
    dataset : Dataset
        The variables of `results.nc` for one grid point.
    notes : sequence of str
        Warnings to report before those that `dataset` gives rise to.

    Returns
    -------
    StudySummary
        summary.csv and, where there are data, estimates.csv, discoveries.csv, regression.csv and maps.csv;
        with a finding for each scenario and test.
    """
    overview = _to_long_table(dataset, "generating_model", "site_count", "associated")
    if "variable_sites" not in dataset:
        return StudySummary({"summary.csv": [overview]}, [f"{_NO_RESULT_MESSAGE.capitalize()}."], notes)
    scenario_groups = _to_long_table(dataset, "variable_sites", "substitutions").groupby(
        "scenario", sort=False
    )
    overview = overview.merge(
        scenario_groups.agg(
            replicates=("replicate", "size"),
            variable_sites=("variable_sites", "mean"),
            substitutions=("substitutions", "mean"),
        ),
        on="scenario",
        how="left",
    )
    overview["replicates"] = overview["replicates"].fillna(0).astype(int)
    overview["associated"] = overview["associated"].astype(bool)
    tables, warnings = {}, list(notes)
    if "p_value" in dataset:
        overview = overview.merge(_tabulate_rejections(dataset), on="scenario", how="left")
    if _is_calibrated(dataset) and (dataset["origins"].median("replicate") < 2).any():
        warnings.append(
            "The effect of a trait with one origin cannot be separated from other features of its lineage, "
            "so the trait test is never significant. Try origins=4 on a tree with no marks, or "
            "calibration=none for the χ² test of that lineage."
        )
    if "estimate" in dataset:
        tables["estimates.csv"] = _tabulate_estimates(dataset)
        if unconverged_count := int((dataset["converged"] == 0).sum()):
            warnings.append(f"{unconverged_count:,} fits did not converge; see `converged` in results.nc.")
    if "true_discoveries" in dataset:
        counts = _to_long_table(dataset, "true_discoveries", "false_discoveries", "affected_sites")
        tables["discoveries.csv"] = _tabulate_discoveries(counts)
        tables["regression.csv"] = _tabulate_regressions(counts, dataset)
    if "top_map_matches" in dataset:
        tables["maps.csv"] = _tabulate_change_maps(dataset)
    frames = {name: [table] for name, table in {"summary.csv": overview, **tables}.items() if len(table)}
    return StudySummary(frames, _describe_scenarios(overview), warnings)


def _is_calibrated(dataset: xr.Dataset) -> bool:
    """Return whether a replicate in `dataset` had the calibrated trait test, which alone stores `origins`."""
    return "origins" in dataset


def _to_long_table(dataset: xr.Dataset, *names: str) -> pd.DataFrame:
    """Return the variables `names` of `dataset` as columns, with a row wherever the first has a value.

    The dimensions of the first variable, such as `scenario` and `replicate`, also become columns.
    """
    table = dataset[list(names)].to_dataframe(dataset[names[0]].dims)
    return table.dropna(subset=names[0]).reset_index()


def _tabulate_rejections(dataset: xr.Dataset) -> pd.DataFrame:
    """Return a row per scenario and test, from `p_value` and `significance` in `dataset`.

    It has `rejections`, `rejection_rate`, the exact 95% interval `rate_low` to `rate_high`, and
    `p_above_level`, the binomial p-value for a rate above `significance`.
    """
    tests = _to_long_table(dataset, "p_value", "significance")
    tests["rejected"] = tests["p_value"] <= tests["significance"]
    table = tests.groupby(["scenario", "test"], sort=False).agg(
        rejections=("rejected", "sum"), count=("rejected", "size"), level=("significance", "first")
    )
    rejections, replicate_count, significance = table["rejections"], table.pop("count"), table.pop("level")
    return table.assign(
        rejection_rate=rejections / replicate_count,
        # The exact (Clopper-Pearson) 95% interval.
        rate_low=np.where(
            rejections > 0, special.betaincinv(rejections, replicate_count - rejections + 1, 0.025), 0.0
        ),
        rate_high=np.where(
            rejections < replicate_count,
            special.betaincinv(rejections + 1, replicate_count - rejections, 0.975),
            1.0,
        ),
        p_above_level=special.bdtrc(rejections - 1, replicate_count, significance),
    ).reset_index()


def _tabulate_estimates(dataset: xr.Dataset) -> pd.DataFrame:
    """Return estimates.csv: each parameter's estimates in `dataset`, over replicates, and its true value.

    There is a row per `scenario`, `model` and `parameter`, with `mean`, `median`, `sd`, `standard_error` and
    `generating_value`, which is NaN if the generator lacks the parameter.
    """
    groups = _to_long_table(dataset, "estimate").groupby(["scenario", "model", "parameter"], sort=False)[
        "estimate"
    ]
    table = groups.agg(mean="mean", median="median", sd="std", standard_error="sem").reset_index()
    true_values = _to_long_table(dataset, "generating_value").rename(
        columns={"generating_parameter": "parameter"}
    )
    return table.merge(true_values, on=["scenario", "parameter"], how="left")


def _tabulate_discoveries(counts: pd.DataFrame) -> pd.DataFrame:
    """Return discoveries.csv (equation 8): mean power and false discoveries by scenario, component and rule.

    `counts` has a row per `scenario`, replicate, `component` (site class) and `rule` (of discovery), with
    `true_discoveries`, `false_discoveries` and `affected_sites`. The result has their means over replicates,
    `power` (true discoveries per affected site), `power_error` and `false_discoveries_error`. A replicate
    whose test does not reject counts as having no discoveries.
    """
    counts = counts.assign(power=counts["true_discoveries"] / counts["affected_sites"].replace(0, np.nan))
    groups = counts.groupby(["scenario", "component", "rule"], sort=False)
    return groups.agg(
        affected_sites=("affected_sites", "mean"),
        false_discoveries=("false_discoveries", "mean"),
        false_discoveries_error=("false_discoveries", "sem"),
        true_discoveries=("true_discoveries", "mean"),
        power=("power", "mean"),
        power_error=("power", "sem"),
    ).reset_index()


def _tabulate_change_maps(dataset: xr.Dataset) -> pd.DataFrame:
    """Return maps.csv for `dataset`: a row per `scenario` on the trait's history with the highest prior.

    The columns are its mean `prior` and `posterior` over replicates, their standard errors `prior_error` and
    `posterior_error`, and `matches`, the number of replicates in which it is the true history.
    """
    maps = _to_long_table(dataset, "top_map_prior", "top_map_posterior", "top_map_matches")
    groups = maps.groupby("scenario", sort=False)
    return groups.agg(
        prior=("top_map_prior", "mean"),
        prior_error=("top_map_prior", "sem"),
        posterior=("top_map_posterior", "mean"),
        posterior_error=("top_map_posterior", "sem"),
        matches=("top_map_matches", "sum"),
    ).reset_index()


def _tabulate_regressions(counts: pd.DataFrame, dataset: xr.Dataset) -> pd.DataFrame:
    """Return regression.csv (equations 10 and 11), from the scenarios of `dataset` that have an association.

    `counts` has a row per `scenario`, replicate, `component` (site class) and `rule` (of discovery). Its
    `false_discoveries` are regressed on each subset of indicators of the classes that have `affected_sites`.
    The result has a row per coefficient, with `component`, `rule`, `terms` (the subset), `term`,
    `coefficient`, `standard_error` and `p_value`.
    """
    scenario_table = _to_long_table(dataset, "generating_model", "associated")
    counts = counts.merge(scenario_table[scenario_table["associated"] == 1], on="scenario")
    counts = counts[counts["component"].isin(COMPONENTS)]
    has_component = counts.pivot_table("affected_sites", "scenario", "component").fillna(0) > 0
    varying_components = [
        name for name in COMPONENTS if name in has_component and has_component[name].nunique() > 1
    ]
    rows = []
    for (component, rule), group in counts.groupby(["component", "rule"], sort=False):
        for term_count in range(1, len(varying_components) + 1):
            for terms in combinations(varying_components, term_count):
                coefficient_rows = _fit_false_discovery_regression(
                    group, has_component.loc[group["scenario"], list(terms)], terms
                )
                rows += [
                    {"component": component, "rule": rule, "terms": "+".join(terms)} | row
                    for row in coefficient_rows
                ]
    return pd.DataFrame(rows)


def _fit_false_discovery_regression(
    group: pd.DataFrame, predictors: pd.DataFrame, terms: Sequence[str]
) -> list[dict[str, object]]:
    """Fit a Poisson regression of the false discoveries in `group`; return a row for each coefficient.

    `group` has a row per replicate, with `false_discoveries` and `generating_model`. `predictors` has the
    same rows, and a Boolean column for each site class in `terms`: whether it was simulated. Each result has
    `term`, `coefficient`, `standard_error` and `p_value`, the intercept first. With several generating
    models, a last one has only the `term` and `p_value` of their effect. The list is empty if there is no
    unique finite estimate.
    """
    observed = group["false_discoveries"].to_numpy(float)
    design = np.column_stack([np.ones(len(group)), predictors.to_numpy(float)])
    fit = fit_poisson_regression(design, observed)
    if fit is None:
        return []
    rows: list[dict[str, object]] = [
        {
            "term": term,
            "coefficient": coefficient,
            "standard_error": standard_error,
            "p_value": special.chdtrc(1, (coefficient / standard_error) ** 2),
        }
        for term, coefficient, standard_error in zip(
            ["intercept", *terms], fit.coefficients, fit.standard_errors, strict=True
        )
    ]
    generator_indicators = pd.get_dummies(group["generating_model"], drop_first=True).to_numpy(float)
    if generator_indicators.size and (
        extended_fit := fit_poisson_regression(np.hstack([design, generator_indicators]), observed)
    ):
        lrt_statistic = max(2 * (extended_fit.log_likelihood - fit.log_likelihood), 0.0)
        rows.append(
            {
                "term": "generating_model",
                "p_value": special.chdtrc(generator_indicators.shape[1], lrt_statistic),
            }
        )
    return rows


def _describe_scenarios(overview: pd.DataFrame) -> list[str]:
    """Return a sentence for each row of `overview`: the test's rejection rate, or else what was simulated.

    The columns are `scenario`, `replicates`, `site_count`, `variable_sites`, `associated`, `generating_model`
    and, if tests were run, `test`, `rejections`, `rejection_rate`, `rate_low` and `rate_high`.
    """
    lines = []
    for row in overview.to_dict("records"):
        prefix = "" if row["scenario"] == "default" else f"{row['scenario']}: "
        if row["replicates"] == 0:
            lines.append(f"{prefix}{_NO_RESULT_MESSAGE}.")
            continue
        if pd.isna(row.get("test")):
            lines.append(
                f"{prefix}Alignments simulated: {row['replicates']:,}. On average, "
                f"{row['variable_sites']:.0%} of their {row['site_count']:,.0f} sites have two or more amino "
                "acids."
            )
            continue
        is_null_true = not row["associated"] or row["generating_model"] == f"{row['test']}_null"
        rate_name = "false positive rate" if is_null_true else "power"
        lines.append(
            f"{prefix}The {row['test']} test is significant in {row['rejections']:.0f} of "
            f"{row['replicates']} alignments "
            f"({rate_name if get_model(row['test']).is_lineage_test else 'rejection rate'} "
            f"{row['rejection_rate']:.0%}, 95% interval {row['rate_low']:.0%} to {row['rate_high']:.0%})."
        )
    return lines
