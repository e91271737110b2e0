"""The findings of tests of selection: their confirmation, RELAX's K, and tests of single sites."""

from typing import TYPE_CHECKING, Any

import numpy as np

from evobatch.codon.significance import format_p_value
from evobatch.errors import format_truncated_list

if TYPE_CHECKING:
    import pandas as pd
    import xarray as xr

HYPHY_SITE_THRESHOLD = 0.1


def describe_confirmation(row: Any) -> list[str]:
    """Return a list of at most one sentence on the confirmation of the test in `row`.

    A confirmation repeats a significant test with suspect data masked, rate variation and multi-nucleotide
    changes. `row` is a named tuple from summary.csv, with `test`, `significant`, `chi_squared_p_value` and,
    if tests were confirmed, `confirmation_p_value`, `confirmation_masked` and `unconfirmed_cause`.
    """
    if np.isnan(p_value := getattr(row, "confirmation_p_value", np.nan)):
        return []
    if row.unconfirmed_cause and not row.significant:
        masked_data = f" Masked: {row.confirmation_masked}." * bool(row.confirmation_masked)
        return [
            f"On the data as given, the {row.test} test gives {format_p_value(row.chi_squared_p_value)}, but "
            f"that result is explained by {row.unconfirmed_cause}.{masked_data} "
            "Set confirm=false to skip this check."
        ]
    return [
        f"The {row.test} result is confirmed: {format_p_value(row.chi_squared_p_value)} on the data as "
        f"given, and {format_p_value(p_value)} after masking suspect codons and allowing for rate variation "
        "and multi-nucleotide changes."
    ] * bool(row.significant)


def describe_relaxation(row: Any) -> list[str]:
    """Return a list of one sentence on RELAX's selection intensity K, or [] if `row` has no estimate of it.

    `row` is a named tuple from summary.csv, of which `relaxation_k` and `significant` are read. K below 1
    means that selection is relaxed on the foreground branches, and above 1 that it is intensified.
    """
    if np.isnan(relaxation_k := getattr(row, "relaxation_k", np.nan)):
        return []
    direction = "relaxed (K < 1)" if relaxation_k < 1 else "intensified (K > 1)"
    conclusion = (
        f"selection on the foreground branches is {direction}"
        if row.significant
        else "the test does not establish that K differs from 1"
    )
    return [f"The selection intensity K (relaxation_k) is {relaxation_k:.3g}: {conclusion}."]


def describe_uncorrected_sites(dataset: xr.Dataset, site_labels: list[str]) -> list[str]:
    """Return a sentence for each test of single sites (FEL, MEME) on its sites with uncorrected p ≤ 0.1.

    `dataset` holds one gene's stored results, with `site_test_p_value`, `site_alpha` and `site_beta` of shape
    (site, component); without them the list is empty. `site_labels` has the name of each site, in order.
    """
    lines = []
    for component in dataset.component.values if "site_test_p_value" in dataset else ():
        sites = dataset.sel(component=component)
        if sites.site_test_p_value.isnull().all():
            continue
        is_listed, is_positive = (
            sites.site_test_p_value.values <= HYPHY_SITE_THRESHOLD,
            (sites.site_beta > sites.site_alpha).values,
        )
        labels = [site_labels[site] for site in np.flatnonzero(is_listed & is_positive)]
        negative_count = np.count_nonzero(is_listed & ~is_positive)
        lines.append(
            f"At HyPhy's threshold of p ≤ {HYPHY_SITE_THRESHOLD}, without correction for the number of sites "
            f"or confirmation, {component} finds dN/dS above one at {len(labels)} of the sites"
            + f" ({format_truncated_list(labels, 15)})" * bool(labels)
            + f", and below one at {negative_count}" * bool(negative_count)
            + "."
        )
    return lines


def describe_unconfirmed_genes(rows: pd.DataFrame) -> list[str]:
    """Return a list of one sentence that counts, by cause, the findings that failed their confirmation.

    A confirmation repeats a significant test under stricter assumptions. `rows` are those of one test in
    summary.csv, with `test`, `significant` and any `unconfirmed_cause`. The list is empty if none failed.
    """
    if "unconfirmed_cause" not in rows:
        return []
    cause_counts = rows.unconfirmed_cause[(rows.unconfirmed_cause != "") & ~rows.significant].value_counts()
    if cause_counts.empty:
        return []
    causes = ", ".join(f"{count:,} by {cause}" for cause, count in cause_counts.items())
    return [f"Results of {rows.test.iloc[0]} that were not confirmed are explained as follows: {causes}."]
