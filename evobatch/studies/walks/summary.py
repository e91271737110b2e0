"""The walk study's `summary.csv` and findings."""

import math
from collections.abc import Iterator
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from evobatch.fgm.comparisons import (
    bootstrap_r_squared,
    compute_empirical_p_value,
    compute_product_sums,
    fit_slope,
    run_ks_test,
)
from evobatch.fgm.orders.limits import MAX_CALIBRATED_MUTATION_SUPPLY
from evobatch.numerics.seeds import compute_stream_key
from evobatch.studies.walks import Settings
from evobatch.studies.walks.calibration import compute_accuracy_slope, iter_calibration_rows
from evobatch.studies.walks.hybrids import describe_hybrids, iter_hybrid_rows
from evobatch.studies.walks.mutation_table import build_mutation_table
from evobatch.studies.walks.statistic_rows import StatisticRow, ValueArray, compute_mean_row
from evobatch.study_interface import StudySummary

# Order probabilities are read this many cells at a time.
CELLS_PER_SLICE = 2_000_000
ESTIMATOR_VARIABLES = (
    "effective_paths",
    "path_divergence",
    "phenotypic_distance",
    "true_order_probability",
    "true_order_rank",
)
TRAJECTORY_ESTIMATORS = ("fa", "pa", "sswm")  # these have a phenotypic distance
PERCENTILES = (5, 25, 50, 75, 95)
ESTIMATOR_DESCRIPTIONS = {
    "fa": "FA, which assumes that every successful mutation fixes,",
    "pa": "PA, which allows a balanced polymorphism of two alleles,",
    "sswm": "Weinreich's method (SSWM), which assumes that mutations fix one at a time,",
    "posterior": "The posterior, which allows for competition from every other mutation,",
}


def summarise_walks(dataset: xr.Dataset, settings: Settings) -> StudySummary:
    """Return the `summary.csv` table, findings and warnings for one grid point's `dataset` and `settings`."""
    status = dataset["status"].values
    if "walk_length" not in dataset:
        return StudySummary(
            {"summary.csv": [pd.DataFrame(columns=StatisticRow._fields)]}, ["No replicate has finished."]
        )
    rows = [*_iter_replicate_rows(dataset, status, settings), *_iter_walk_rows(dataset, settings)]
    rows += _iter_mutation_rows(dataset, settings)
    rows += iter_hybrid_rows(dataset)
    warnings = []
    if settings.time_dependence and settings.inference.name != "none":
        warnings.append(
            f"Orders were not inferred: {settings.no_inference_reason}. Set validation.replicates to "
            "estimate their probabilities by simulation, or inference=none to remove this warning."
        )
    supply = round(settings.mutation_supply, 6)
    if settings.inference.name == "posterior" and supply > MAX_CALIBRATED_MUTATION_SUPPLY:
        warnings.append(
            f"With {supply:.2g} new mutations a generation, many sweeps overlap, and the posterior may "
            "overstate the probability of its top-ranked order. Compare that probability with how often "
            "the order is the true one."
        )
    if extinct_count := int((status == "extinct").sum()):
        warnings.append(f"{extinct_count:,} populations died out, because every genotype had zero fitness.")
    non_overdominant_count = int((dataset["walk_overdominant"].values == 0).sum())
    if non_overdominant_count < settings.top_up.walks:
        warnings.append(
            f"Only {non_overdominant_count:,} walks without overdominance were found; "
            "raise top_up.max_replicates to find more."
        )
    findings = list(_iter_findings({row[:3]: row for row in rows}, settings, dataset.sizes["walk"]))
    findings[1:1] = describe_hybrids(rows)
    return StudySummary({"summary.csv": [pd.DataFrame(rows)]}, findings, warnings)


def _iter_replicate_rows(
    dataset: xr.Dataset, status: ValueArray, settings: Settings
) -> Iterator[StatisticRow]:
    """Yield rows with the means of the per-replicate variables in `dataset`.

    `dataset` holds the walk study's results: the final fitness, allele count and walk length, and the walk's
    flags. `status` (replicates,) is "ok", "extinct" or "failed"; failed replicates are omitted. `settings`
    supplies the number of mutations that a walk needs.
    """

    def select_values(name: str, mask: ValueArray) -> ValueArray:
        """Return the per-replicate variable `name` where `mask`, shape (replicates,), is true."""
        return dataset[name].values[mask]

    is_finished = status != "failed"
    yield compute_mean_row("extinct", status[is_finished] == "extinct", "replicates")
    for name in ("final_mean_fitness", "final_allele_count", "walk_length"):
        yield compute_mean_row(name, select_values(name, is_finished), "replicates")
    yield compute_mean_row(
        "long_enough", select_values("walk_length", is_finished) >= settings.walk.mutations, "replicates"
    )
    is_analysed = dataset["analysed"].values == 1
    for name in ("overdominant", "excluded"):
        yield compute_mean_row(name, dataset[name].values, "walks before exclusion")
    for name in ("overdominant", "has_hidden_allele", "has_hidden_allele_in_polymorphism"):
        yield compute_mean_row(name, select_values(name, is_analysed), "walks")
    is_overdominant = dataset["overdominant"].values == 1
    yield compute_mean_row(
        "has_hidden_allele", select_values("has_hidden_allele", is_analysed & is_overdominant), "overdominant"
    )
    yield compute_mean_row(
        "has_hidden_allele",
        select_values("has_hidden_allele", is_analysed & ~is_overdominant),
        "not overdominant",
    )


def _iter_walk_rows(dataset: xr.Dataset, settings: Settings) -> Iterator[StatisticRow]:
    """Yield the rows for the walks in `dataset`: contrasts by overdominance, slopes and validation r².

    `dataset` needs `walk_overdominant`, `t5` and `max_deviation` by walk and, if it has the coordinate
    `estimator`, the output of `infer_orders`. `settings` supplies the seed and the number of randomised
    trials for each p-value.
    """
    is_overdominant = dataset["walk_overdominant"].values == 1
    max_deviation = dataset["max_deviation"].values
    yield from _iter_contrast_rows("t5", dataset["t5"].values, is_overdominant)
    yield from _iter_contrast_rows("max_deviation", max_deviation, is_overdominant)
    estimators = dataset["estimator"].values.tolist() if "estimator" in dataset.coords else []
    by_estimator = {name: dataset[name].values for name in ESTIMATOR_VARIABLES if estimators}
    rng = np.random.default_rng(compute_stream_key(settings.seed, "walk summary"))
    for index, estimator in enumerate(estimators):
        for name, values in by_estimator.items():
            if name != "phenotypic_distance" or estimator in TRAJECTORY_ESTIMATORS:
                yield from _iter_contrast_rows(name, values[:, index], is_overdominant, estimator)
        yield from iter_calibration_rows(dataset, estimator)
        yield compute_accuracy_slope(dataset, estimator, settings.inference.trials, settings.seed)

        effective_paths = by_estimator["effective_paths"][:, index]
        is_viable = effective_paths > 0
        permuted_slopes = [
            fit_slope(max_deviation[is_viable], rng.permutation(effective_paths[is_viable]))[0]
            for _ in range(settings.inference.trials)
        ]
        slope, standard_error, walk_count = fit_slope(max_deviation[is_viable], effective_paths[is_viable])
        p_value = compute_empirical_p_value(abs(slope), np.abs(permuted_slopes))
        yield StatisticRow(
            "slope_effective_paths_on_max_deviation",
            estimator,
            "walks",
            slope,
            standard_error,
            p_value,
            walk_count,
        )
        if estimator in TRAJECTORY_ESTIMATORS:
            trial_distances = (
                dataset["randomised_distance"][:, index].values.T if settings.inference.trials else ()
            )
            slope, standard_error, walk_count = fit_slope(
                is_overdominant, by_estimator["phenotypic_distance"][:, index]
            )
            p_value = compute_empirical_p_value(
                slope, np.array([fit_slope(is_overdominant, distances)[0] for distances in trial_distances])
            )
            yield StatisticRow(
                "slope_phenotypic_distance_on_overdominance",
                estimator,
                "walks",
                slope,
                standard_error,
                p_value,
                walk_count,
            )
    if "simulated" in estimators and "posterior" not in estimators:
        yield from _iter_validation_rows(dataset["order_probability"], estimators, is_overdominant, rng)


def _iter_mutation_rows(dataset: xr.Dataset, settings: Settings) -> Iterator[StatisticRow]:
    """Yield rows with the means and percentiles of the properties of the mutations in `dataset`.

    `dataset` holds the walk study's `mutation_*` or `substitution_*` variables. If `settings` has a burn-in,
    a row gives the proportion of mutations that arose during it.
    """
    table, _ = build_mutation_table(dataset)
    table["time_to_establish"] = table["established"] - table["generation"]
    if "dominance" in table:
        table["is_overdominant"] = table["heterozygous_selection"] > table["selection"].clip(lower=0)
    if settings.optimum.burn_in:
        table["arose_in_burn_in"] = table["generation"] <= settings.optimum.burn_in
    replicate_indices = pd.factorize(table.pop("replicate"))[0]
    for name in table.columns.drop("step"):
        values = table[name].to_numpy(float)
        is_observed = ~np.isnan(values)
        if name != "dominance":  # h = hs / s, so a single s near 0 would dominate the mean
            yield _compute_clustered_mean_row(
                f"mutation_{name}", values[is_observed], replicate_indices[is_observed]
            )
        if table[name].dtype != bool and is_observed.any():
            for percentile, value in zip(
                PERCENTILES, np.percentile(values[is_observed], PERCENTILES), strict=True
            ):
                yield StatisticRow(
                    f"mutation_{name}",
                    "",
                    f"percentile {percentile}",
                    value,
                    math.nan,
                    math.nan,
                    is_observed.sum(),
                )


def _compute_clustered_mean_row(
    statistic: str, values: ValueArray, replicate_indices: ValueArray
) -> StatisticRow:
    """Return the row named `statistic`, with the mean of `values` and a cluster-robust standard error.

    `values` and `replicate_indices`, the clusters, have one entry per mutation. The mean is NaN without
    values, and the standard error with fewer than two replicates.
    """
    mean = values.mean() if len(values) else math.nan
    cluster_count, residual_sums = (
        np.count_nonzero(np.bincount(replicate_indices)),
        np.bincount(replicate_indices, values - mean),
    )
    standard_error = (
        math.sqrt(residual_sums @ residual_sums * cluster_count / (cluster_count - 1)) / len(values)
        if cluster_count > 1
        else math.nan
    )
    return StatisticRow(statistic, "", "mutations", mean, standard_error, math.nan, len(values))


def _iter_contrast_rows(
    name: str, values: ValueArray, is_overdominant: ValueArray, estimator: str = ""
) -> Iterator[StatisticRow]:
    """Yield the mean of `values` overall and split by `is_overdominant`, then a KS test of the two groups.

    Both arrays have one entry per walk. The rows are labelled with the statistic `name` and `estimator`.
    """
    yield compute_mean_row(name, values, "walks", estimator)
    yield compute_mean_row(name, values[is_overdominant], "overdominant", estimator)
    yield compute_mean_row(name, values[~is_overdominant], "not overdominant", estimator)
    distance, p_value, sample_size = run_ks_test(values[is_overdominant], values[~is_overdominant])
    yield StatisticRow(
        f"ks_{name}", estimator, "overdominant against not", distance, math.nan, p_value, sample_size
    )


def _iter_validation_rows(
    probabilities: xr.DataArray, estimators: list[str], is_overdominant: ValueArray, rng: np.random.Generator
) -> Iterator[StatisticRow]:
    """Yield rows with r² of inferred against simulated order probabilities, and PA's r² minus FA's.

    `probabilities` has the shape (walks, estimators, orders). `estimators` labels axis 1 and ends with
    "simulated"; the difference needs both "fa" and "pa". There are rows for all walks and for each value of
    `is_overdominant`, shape (walks,). Only walks that some validation run completed count. `rng` draws the
    bootstrap resamples.
    """
    walks_per_slice = max(1, CELLS_PER_SLICE // math.prod(probabilities.shape[1:]))
    slices = (
        probabilities[start : start + walks_per_slice].values
        for start in range(0, max(1, len(probabilities)), walks_per_slice)
    )
    sums = np.concatenate(
        [
            compute_product_sums(probability_slice[:, :-1], probability_slice[:, -1:])
            for probability_slice in slices
        ]
    )
    if not sums.size:
        return
    is_completed = sums[:, 0, 2] > 0
    for group, group_mask in (
        ("walks", is_completed),
        ("overdominant", is_overdominant),
        ("not overdominant", ~is_overdominant),
    ):
        group_sums = sums[group_mask & is_completed]
        r_squared, resampled = bootstrap_r_squared(group_sums, rng)
        for estimator, value, standard_error in zip(
            estimators[:-1], r_squared, resampled.std(axis=0), strict=True
        ):
            yield StatisticRow(
                "r_squared", estimator, group, value, standard_error, math.nan, len(group_sums)
            )
        if len(r_squared) == 2:
            resampled_gains = resampled[:, 1] - resampled[:, 0]
            gain = r_squared[1] - r_squared[0]
            p_value = compute_empirical_p_value(gain, resampled_gains - gain)
            yield StatisticRow(
                "r_squared_gain_over_fa", "pa", group, gain, resampled_gains.std(), p_value, len(group_sums)
            )


def _iter_findings(
    rows: dict[tuple[Any, ...], StatisticRow], settings: Settings, stored_walk_count: int
) -> Iterator[str]:
    """Yield the sentences that report `rows`, which are keyed by (statistic, estimator, group).

    `settings` are those of the run. `stored_walk_count` is the number of walks in its results, which omit
    the overdominant walks of added replicates.
    """

    def get_row_value(statistic: str, group: str, estimator: str = "") -> float:
        """Return the value of the row for `statistic`, `group` and `estimator`."""
        return rows[statistic, estimator, group].value

    fitness_row, population = rows["final_mean_fitness", "", "replicates"], settings.population
    length_row = rows["walk_length", "", "replicates"]
    survivor_clause = f" in the {length_row.n:,} that survived" * (length_row.n < fitness_row.n)
    yield (
        f"Over {fitness_row.n:,} replicates of {population.size:,} "
        f"{('haploids', 'diploids')[population.ploidy - 1]} "
        f"for {settings.generations:,} generations, mean fitness ended at {fitness_row.value:.4g}"
        + f", and the commonest allele carried {length_row.value:.2f} mutations on average{survivor_clause}"
        * bool(length_row.n)
        + "."
    )
    candidate_row, mutation_count = (
        rows["overdominant", "", "walks before exclusion"],
        settings.walk.mutations,
    )
    if not candidate_row.n:
        yield f"No replicate gave a walk of {mutation_count} mutations."
    elif population.ploidy == 1:
        yield f"{candidate_row.n:,} replicates gave a walk of {mutation_count} mutations."
    else:
        yield (
            f"{candidate_row.n:,} replicates gave a walk of {mutation_count} mutations. "
            f"{candidate_row.value:.1%} of those walks were "
            "overdominant: the population passed through a balanced polymorphism."
        )
    if (analysed_row := rows["overdominant", "", "walks"]).n < candidate_row.n:
        yield (
            f"{1 - analysed_row.n / candidate_row.n:.1%} of the walks were excluded, because three or more "
            "alleles stayed in a balanced polymorphism for too long. "
            + (
                f"That leaves {analysed_row.n:,} walks, of which {analysed_row.value:.1%} are overdominant."
                * bool(analysed_row.n)
            )
        ).strip()
    if stored_walk_count < analysed_row.n:
        yield (
            f"{stored_walk_count:,} walks are stored, because the replicates added by top_up.walks keep only "
            "their walks without overdominance. The figures and the means over walks describe the stored "
            "walks."
        )
    if selection_row := rows.get(("mutation_selection", "", "percentile 50")):
        dominance_row = rows.get(("mutation_dominance", "", "percentile 50"))
        yield (
            f"The median selection coefficient of the {selection_row.n:,} mutations of the "
            f"{'commonest alleles' if settings.all_mutations else 'walks'} is {selection_row.value:.3g}"
            + (f", and their median dominance (h) is {dominance_row.value:.3g}." if dominance_row else ".")
        )
    if (overdominant_row := rows.get(("mutation_is_overdominant", "", "mutations"))) and overdominant_row.n:
        yield (
            f"{overdominant_row.value:.1%} of those {overdominant_row.n:,} mutations were overdominant "
            "when they arose. This proportion counts only mutations on the commonest final allele, "
            "not those that were lost or are on other alleles."
        )
    if not stored_walk_count:
        return
    yield (
        f"{get_row_value('has_hidden_allele', 'walks'):.1%} of the analysed walks had a hidden allele: "
        "an allele that was favoured for a time, but is not an ancestor of the commonest final allele."
    )
    for estimator in settings.inference_methods:
        r_squared_row = rows.get(("r_squared", estimator, "walks"))
        definition = " (the number of equally likely orders that would be as unpredictable)"
        yield (
            f"{ESTIMATOR_DESCRIPTIONS[estimator]} finds "
            f"{get_row_value('effective_paths', 'walks', estimator):.1f} effective "
            f"paths per walk{definition * (estimator == settings.inference_methods[0])}. It gives its "
            "top-ranked order a mean probability of "
            f"{get_row_value('top_order_probability', 'walks', estimator):.1%}, and that "
            f"order is the true one in {get_row_value('true_order_is_top', 'walks', estimator):.1%} of "
            f"walks; a random guess would be right in {100 / math.factorial(mutation_count):.3g}%"
            + (
                f". Its probabilities have r² = {r_squared_row.value:.2f} with those of the validation runs."
                if r_squared_row and r_squared_row.n
                else "."
            )
        )
    if set(settings.inference_methods) & set(TRAJECTORY_ESTIMATORS):
        yield (
            "Those probabilities say which order the mutations would take if no other mutations existed. "
            "For the probability that an order is the one that happened, set inference=posterior."
        )
