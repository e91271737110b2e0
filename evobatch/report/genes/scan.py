"""Figures and tables that compare many genes, or many traits of one gene."""

from collections.abc import Iterator
from functools import partial

import numpy as np
import pandas as pd
import xarray as xr
from matplotlib.figure import Figure
from scipy.special import betaincinv

from evobatch.codon.significance import compute_p_value_floor
from evobatch.report.commands import GENE_COMMAND_HINT
from evobatch.report.genes.pages import GENE_PAGE_DIRECTORY, make_gene_page_path, select_linked_genes
from evobatch.report.items import (
    GREY,
    RED,
    ReportFigure,
    ReportItem,
    ReportTable,
    create_subplots,
    estimate_label_inches,
    format_label,
    parse_stored_settings,
)
from evobatch.studies.genes.findings.trait_findings import flag_untestable_after_masking
from evobatch.studies.genes.variables import has_trait_test

MAX_PLOTTED_GENES = 20


def iter_scan_items(
    dataset: xr.Dataset, analysed_rows: pd.DataFrame, key_columns: list[str]
) -> Iterator[ReportItem]:
    """Yield the p-value figures and the ranked table of a scan.

    Parameters
    ----------
    dataset
        The results of an analysis of several genes or traits.
    analysed_rows
        The rows of summary.csv whose analysis succeeded, one per gene, trait and test, by ascending p-value.
        Without a `p_value` column, only a table of these rows is yielded. With it, they also need `test`,
        `significant`, `taxon_count` and `site_count`.
    key_columns
        The columns that identify a row: "gene", and "trait" if there are several traits.
    """
    page_hint = f" {GENE_COMMAND_HINT}" * (dataset.sizes["gene"] > 1)
    if "p_value" not in analysed_rows:
        rows = analysed_rows.drop(columns=["status", "test", "notes"], errors="ignore")
        yield ReportTable(
            "Genes", f"The estimates for each gene.{page_hint}", rows, len(key_columns), is_interactive=True
        )
        return
    tested = analysed_rows.dropna(subset="p_value")
    for test, rows in tested.groupby("test", sort=False):
        yield ReportFigure(
            f"scan_{test}",
            f"The scan: {test}",
            "The left panel shows the smallest p-values. The right panel compares all p-values with those "
            "expected if there were no effect, in which case 95% of the points would lie in the grey band. "
            "Points below the band are harmless, and usual for genes with few substitutions. "
            "The q-value decides whether a result is significant.",
            partial(_plot_p_values, rows, key_columns),
        )
    headings = {name: name for name in key_columns + ["test"] * (tested["test"].nunique() > 1)} | {
        "taxon_count": "taxa",
        "site_count": "codons",
        **({"origins": "origins"} if has_trait_test(dataset) else {"lrt_statistic": "statistic"}),
        "p_value": "p-value",
        "q_value": "q-value",
        "discovered_sites": "discovered sites",
    }
    table = tested.filter(list(headings)).rename(columns=headings).astype({"taxa": int, "codons": int})
    table["flags"], flag_legend = _build_flags(
        tested, parse_stored_settings(dataset).get("significance", 0.05), has_trait_test(dataset)
    )
    links = {gene: make_gene_page_path(gene) for gene in select_linked_genes(dataset)}
    link_note = (
        f" The best genes link to their own pages in {GENE_PAGE_DIRECTORY}/, whether or not they are "
        "significant."
    )
    caption = (
        "summary.csv has more columns, and notes on each gene's input. "
        f"{flag_legend}{link_note * bool(links)}{page_hint}"
    )
    if len(table.columns) > 9:  # a wider table would be split in two
        table = table.drop(columns="codons")
    yield ReportTable(
        "Ranked genes",
        caption,
        table,
        len(key_columns),
        is_interactive=True,
        links=links,
        p_value_floor=compute_p_value_floor(tested.get("calibration_replicates", 0)),
    )


def _build_flags(rows: pd.DataFrame, significance_level: float, is_trait_scan: bool) -> tuple[list[str], str]:
    """Return the comma-separated flags of each of the summary `rows`, and a legend of those that occur.

    `rows` needs the column `significant`; `relative_p_value` and `unconfirmed_cause` add flags
    if present. `is_trait_scan` adds flags such as "one origin", from the trait test's columns of summary.csv,
    among them `origins`, `suspect_sequences` and `p_without_strongest_origin`. `significance_level` is the
    threshold of the q-value and of those p-values. The legend is "" if nothing is flagged.
    """
    flags = {"significant": (rows["significant"], f"the q-value is at most {significance_level:g}")}
    if is_trait_scan:
        origins, is_significant = rows["origins"].fillna(2), rows["significant"]
        is_masked = flag_untestable_after_masking(rows)
        flags |= {
            "one origin": (
                (origins < 2) & ~is_masked,
                "the effect of the trait cannot be separated from other features of its one lineage",
            ),
            "origins masked": (is_masked, "masking suspect sequences left fewer than two origins"),
            "suspect": (rows["suspect_sequences"] != "", "some sequences look misaligned, or like paralogs"),
            "fragile": (
                is_significant & (origins > 2) & (rows["p_without_strongest_origin"] > significance_level),
                "the result is not significant without the trait's strongest origin",
            ),
        }
    if "relative_p_value" in rows:
        flags["typical"] = (
            rows["significant"] & (rows["relative_p_value"] > significance_level),
            "the gene does not stand out from the trait's effect on the other genes",
        )
    if "unconfirmed_cause" in rows:
        flags["unconfirmed"] = (
            (rows["unconfirmed_cause"] != "") & ~rows["significant"],
            "the test is significant only before confirmation, and summary.csv gives the cause",
        )
    names, is_flagged = (
        np.array(list(flags)),
        np.column_stack([mask.to_numpy(bool) for mask, _ in flags.values()]),
    )
    legend = "; ".join(f"“{name}”, {flags[name][1]}" for name in names[is_flagged.any(axis=0)])
    return [", ".join(names[row]) for row in is_flagged], f"Flags: {legend}." * bool(legend)


def _plot_p_values(rows: pd.DataFrame, key_columns: list[str]) -> Figure:
    """Return a bar chart of the smallest p-values and a Q-Q plot of all `rows`, which are sorted by p.

    `rows` holds the results of one test, with the columns `p_value` and the Boolean `significant`. The values
    in its `key_columns`, such as "gene" and "trait", label the bars.
    """
    names, count = rows[key_columns].head(MAX_PLOTTED_GENES).agg(" / ".join, axis=1), len(rows)
    figure, (bar_axes, qq_axes) = create_subplots(
        2, height=max(3.2, 1.0 + 0.17 * len(names)), left=estimate_label_inches(names) + 0.1, top=0.4
    )
    observed = -np.log10(rows["p_value"].to_numpy().clip(1e-300))
    is_significant = rows["significant"].to_numpy()
    top_rows = slice(len(names))
    bar_axes.barh(range(len(names)), observed[top_rows], color=np.where(is_significant, RED, GREY)[top_rows])
    bar_axes.set_yticks(range(len(names)), map(format_label, names))
    bar_axes.set(xlabel="Observed −log10 p", ylim=(len(names) - 0.4, -0.6), xlim=(0, None))
    expected = -np.log10((np.arange(count) + 0.5) / count)
    for group_is_significant, style, label_prefix in (
        (True, {"color": RED, "marker": "D"}, ""),
        (False, {"color": GREY}, "not "),
    ):
        in_group = is_significant == group_is_significant
        style |= {"label": f"{label_prefix}significant (n = {in_group.sum():,})"}
        point_style = {"marker": "o", "linestyle": "", "markersize": 3, "rasterized": count > 2000} | style
        qq_axes.plot(expected[in_group], observed[in_group], **point_style)
    ranks = np.unique(np.geomspace(1, count, 200).round().astype(int))
    band = (-np.log10(betaincinv(ranks, count + 1 - ranks, quantile)) for quantile in (0.025, 0.975))
    qq_axes.fill_between(expected[ranks - 1], *band, color="#e8e8e8", label="95% band with no effect")
    qq_axes.axline((0, 0), slope=1, color="k", linestyle="--", linewidth=0.8, label="no effect")
    qq_axes.set(xlabel="Expected −log10 p", ylabel="Observed −log10 p")
    figure.legend(loc="upper right", ncols=4)
    return figure
