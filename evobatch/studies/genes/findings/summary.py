"""Summarises a gene study's stored results as tables, findings and warnings."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from evobatch.codon.genetic_code import get_genetic_code
from evobatch.codon.models.catalogue import (
    collect_site_reports,
    find_component_model,
    get_model,
    list_tests_by_priority,
)
from evobatch.codon.models.pgbsm import COMPONENTS, PGBSM
from evobatch.codon.neutral_model import FREQUENCY_FACTOR_PREFIX
from evobatch.codon.significance import format_p_value
from evobatch.errors import format_truncated_list
from evobatch.studies.common.gene_notes import STATUS_OK, describe_failures, summarise_notes
from evobatch.studies.common.gene_tables import (
    build_model_table,
    build_site_substitution_table,
    build_summary_table,
    iter_branch_frames,
    iter_site_frames,
)
from evobatch.studies.genes import Settings
from evobatch.studies.genes.findings import selection_findings, trait_findings
from evobatch.studies.genes.selection.tables import build_selection_tables
from evobatch.studies.genes.variables import has_trait_test
from evobatch.study_interface import StudySummary

if TYPE_CHECKING:
    import pandas as pd
    import xarray as xr


def summarise_genes(dataset: xr.Dataset, settings: Settings, input_notes: Sequence[str] = ()) -> StudySummary:
    """Return the tables, findings and warnings of a trait scan or of model fitting.

    Parameters
    ----------
    dataset
        The stored results of one grid point. Long tables are read from it lazily.
    settings
        The settings of that grid point.
    input_notes
        Notes on the files that all genes share, which are included in the warnings.
    """
    summary = build_summary_table(dataset)
    tables: dict[str, Any] = {"summary.csv": [summary]}
    analysed = summary[summary.status == STATUS_OK]
    is_trait_scan = has_trait_test(dataset)
    warnings = [*describe_failures(summary), *input_notes]
    if analysed.empty:
        findings = ["No gene could be analysed."]
    else:
        model_table = build_model_table(dataset) if "model" in dataset.dims else None
        if model_table is not None:
            tables["models.csv"] = [model_table]
        if "site_gene" in dataset:
            tables["sites.csv"] = iter_site_frames(dataset)
        tables |= build_selection_tables(dataset, get_genetic_code(settings.genetic_code))
        if {"branch_change_prior", "branch_foreground"} & set(dataset):
            tables["branches.csv"] = iter_branch_frames(dataset)
        if dataset.sizes.get("site_change"):
            tables["site_substitutions.csv"] = [build_site_substitution_table(dataset)]
        if dataset.status.size == 1 and "trait_status" not in dataset:
            findings = _describe_single_analysis(
                dataset, summary, model_table, settings, is_trait_scan=is_trait_scan
            )
            warnings += str(dataset.notes.item()).splitlines()
        else:
            findings = _describe_multiple_analyses(dataset, analysed, settings, is_trait_scan=is_trait_scan)
            warnings += summarise_notes(dataset)
        if is_trait_scan:
            warnings = trait_findings.collect_warnings(analysed, settings) + warnings
    calibration_warnings = [] if is_trait_scan else _collect_calibration_warnings(analysed, settings)
    return StudySummary(tables, findings, calibration_warnings + warnings)


def _describe_single_analysis(
    dataset: xr.Dataset,
    summary: pd.DataFrame,
    model_table: pd.DataFrame | None,
    settings: Settings,
    *,
    is_trait_scan: bool,
) -> list[str]:
    """Return the findings, as sentences, of a run with one gene and at most one trait.

    `dataset` holds the stored results of the run with `settings`. `summary` is their summary.csv, and
    `model_table` their models.csv, or None if no model was fitted. `is_trait_scan` says whether the
    calibrated trait test ran.
    """
    if "test" not in dataset.dims and model_table is not None:
        return [_describe_estimates(row, dataset.parameter.values) for row in model_table.to_dict("records")]
    lines, test_order = [], list_tests_by_priority()
    for row_index, row in enumerate(sorted(summary.itertuples(), key=lambda row: test_order.index(row.test))):
        # The tests that do not depend on the trait keep their χ² p-values, with no replicates.
        if not (is_trait_scan and row.calibration_replicates > 0):
            lines.append(_describe_test_result(row))
        else:
            lines += (
                trait_findings.describe_gene_association(dataset, row)
                if not row_index
                else [trait_findings.describe_secondary_test(row)]
            )
        lines += selection_findings.describe_relaxation(row) + selection_findings.describe_confirmation(row)
    lines += _describe_discovered_sites(dataset, settings, is_trait_scan=is_trait_scan)
    if model_table is not None:
        likelihoods = [
            f"{row.model} {row.log_likelihood:.3f}"
            + f" (and {row.phenotype_log_likelihood:.3f} for the trait)" * get_model(row.model).needs_trait
            for row in model_table.itertuples()
        ]
        lines += [f"Log-likelihoods: {', '.join(likelihoods)}."] * bool(likelihoods)
    return lines


def _describe_estimates(row: Any, parameters: Sequence[str]) -> str:
    """Return a sentence with the log-likelihood and estimates in `row`, a row of models.csv as a dict.

    `row` has the keys `model` and `log_likelihood`. `parameters` names the columns of estimates; those that
    are NaN in `row` are omitted, as are the many frequency factors of FMutSel.
    """
    parameters = [name for name in parameters if not name.startswith(FREQUENCY_FACTOR_PREFIX)]
    estimates = ", ".join(f"{name} {row[name]:.4g}" for name in parameters if np.isfinite(row[name]))
    return f"{row['model']}: log-likelihood {row['log_likelihood']:.3f}; {estimates}."


def _describe_test_result(row: Any) -> str:
    """Return a sentence on the χ² or bootstrap test in `row`, a row of summary.csv as a named tuple.

    It states the conclusion, the likelihood-ratio statistic and the p-value, from the fields `test`,
    `null_model`, `lrt_statistic`, `degrees_of_freedom`, `p_value`, `q_value`, `significant` and, if present,
    `calibration_replicates` and `chi_squared_p_value`.
    """
    replicate_count = getattr(row, "calibration_replicates", 0)
    p_value_source = (
        f"{replicate_count:.0f} simulations"
        if replicate_count
        else f"χ² with {row.degrees_of_freedom:.0f} df"
    )
    if (
        not replicate_count
        and (null_model := get_model(row.test).null_model)
        and null_model.chi_squared_weights
    ):
        p_value_source = "HyPhy's mixture of χ²"
    conclusion = (
        "No verdict on" if np.isnan(row.p_value) else "Evidence of" if row.significant else "No evidence of"
    )
    model, p_value = get_model(row.test), format_p_value(row.p_value, replicate_count)
    is_raised = not replicate_count and row.p_value > getattr(row, "chi_squared_p_value", 1.0)
    if model.site_test:
        result = f"{model.name} gives {p_value} for its best site, corrected for the number of sites"
    else:
        result = (
            f"{model.name} against {row.null_model} gives a likelihood ratio statistic of "
            f"{row.lrt_statistic:.2f}, {p_value}"
        )
        result += f" ({p_value_source})" * (not is_raised)
    result += " (after confirmation)" * bool(is_raised)
    finding = model.finding
    if row.significant and not np.isnan(relaxation_k := getattr(row, "relaxation_k", np.nan)):
        finding = f"{'relaxed' if relaxation_k < 1 else 'intensified'} selection on the foreground"
    return f"{conclusion} {finding}: {result}{trait_findings.describe_q_value(row)}."


def _describe_discovered_sites(dataset: xr.Dataset, settings: Settings, *, is_trait_scan: bool) -> list[str]:
    """Return sentences that list the discovered sites of `dataset`, one gene's stored results.

    There is one for each component (a model's class of sites) with discoveries, then those on uncorrected
    tests of single sites. If `is_trait_scan` (the trait test ran), the components of the PG-BSM, the trait
    model, share one sentence, ranked by the trait test's score. `settings` supplies the quoted `significance`
    and `false_discoveries`.
    """
    lines, site_labels = [], list(map(str, dataset.site.values)) if "site" in dataset.coords else []
    if "reference_site" in dataset:
        pairs = zip(site_labels, dataset.reference_site.values, strict=True)
        site_labels = [name if np.isnan(site) else f"{name} (reference {site:.0f})" for name, site in pairs]
    components = dataset.component.values.tolist() if "site_posterior" in dataset else []
    trait_components = [name for name in components if name in COMPONENTS and is_trait_scan]
    false_discovery_limit = f"with at most {settings.false_discoveries:g} expected false"
    rate_limit = f"at a false discovery rate of {100 * settings.significance:g}%"
    groups = [
        (
            collect_site_reports()[name].title,
            [name],
            rate_limit if find_component_model(name).site_test else false_discovery_limit,
        )
        for name in components
        if name not in trait_components
    ]
    if trait_components:
        groups.insert(
            0,
            (
                "Discovered",
                trait_components,
                rate_limit,
            ),
        )
    for title, group_components, error_control in groups:
        sites = dataset.sel(component=group_components)
        evidence = sites.site_score if group_components is trait_components else sites.site_posterior[:, 0]
        if "site_test_statistic" in sites:
            evidence = evidence.fillna(sites.site_test_statistic[:, 0])
        ranked_indices = np.argsort(-evidence.values, kind="stable")
        discovered_labels = [
            site_labels[site]
            for site in ranked_indices[(sites.site_discovered.values[ranked_indices] == 1).any(axis=1)]
        ]
        if discovered_labels and title:
            lines.append(
                f"{title} sites, the strongest first ({len(discovered_labels)}, {error_control}): "
                f"{format_truncated_list(discovered_labels, 15)}."
            )
    return lines + selection_findings.describe_uncorrected_sites(dataset, site_labels)


def _describe_multiple_analyses(
    dataset: xr.Dataset, analysed: pd.DataFrame, settings: Settings, *, is_trait_scan: bool
) -> list[str]:
    """Return the findings, as sentences, on `dataset`, the stored results of several genes or traits.

    They count and name the significant genes of each test. `analysed` holds the rows of summary.csv with the
    status `ok`, one per gene, trait and test, and `settings` supplies `significance`. `is_trait_scan` says
    whether the calibrated trait test ran.
    """
    has_multiple_traits = "trait_status" in dataset
    lines = []
    for test in [name for name in list_tests_by_priority() if name in set(analysed.test)]:
        rows = analysed[(analysed.test == test) & analysed.p_value.notna()]
        significant_rows = rows[rows.significant]
        names = (
            significant_rows.gene + " with " + significant_rows.trait
            if has_multiple_traits
            else significant_rows.gene
        ).tolist()
        finding = f"show {get_model(test).finding}"
        if test == PGBSM.name and is_trait_scan:
            finding = (
                "show an association"
                if has_multiple_traits
                else f"are associated with {dataset.trait.item()}"
            )
        lines.append(
            f"{len(significant_rows):,} of {len(rows):,} "
            f"{'pairs of gene and trait' if has_multiple_traits else 'genes'} "
            f"{finding} ({test}, q ≤ {settings.significance:g})"
            f"{': ' * bool(names)}{format_truncated_list(names)}."
        )
        lines += selection_findings.describe_unconfirmed_genes(rows)
    if is_trait_scan:
        lines += trait_findings.describe_scan_associations(dataset, analysed, settings)
    return [*lines, f"{analysed.gene.nunique():,} of {dataset.status.size:,} genes were analysed."]


def _collect_calibration_warnings(analysed: pd.DataFrame, settings: Settings) -> list[str]:
    """Return warnings on the limits of χ² and bootstrap p-values; empty if the run has no test.

    `analysed` holds the rows of summary.csv with the status `ok`, of which `test`, `p_value`, `significant`
    and, for a bootstrap, `calibration_replicates` are read. `settings` supplies `calibration`.
    """
    if "p_value" not in analysed:
        return []
    warnings = []
    if (analysed.significant & analysed.test.map(lambda name: get_model(name).has_change_maps)).any():
        warnings.append(
            "This is a finding about lineages. It does not show that the "
            "trait is the cause, and is common for "
            "made-up traits on real genes. The default, calibration=traits, tests the trait."
        )
    if settings.calibration == "bootstrap":
        replicate_count = analysed.calibration_replicates.max()
        if at_minimum_count := np.isclose(
            analysed.p_value[~analysed.significant], 1 / (replicate_count + 1)
        ).sum():
            warnings.append(
                f"In {at_minimum_count:,} of the tests, the p-value is the smallest that "
                f"{replicate_count:,} replicates can give, and is still not significant. Raise `replicates`."
            )
    return warnings
