"""Figures and tables of codon analyses: one gene in detail, or a scan."""

from collections.abc import Iterator
from functools import partial

import pandas as pd
import xarray as xr

from evobatch.codon.models.catalogue import find_component_model, get_model, get_model_tests
from evobatch.codon.models.pgbsm import COMPONENTS
from evobatch.report.genes import sites
from evobatch.report.genes.fit_tables import iter_fit_tables
from evobatch.report.genes.introduction import build_gene_introduction
from evobatch.report.genes.pages import rank_traits_by_p_value
from evobatch.report.genes.scan import iter_scan_items
from evobatch.report.genes.site_descriptions import PATTERN_CAPTION
from evobatch.report.genes.subset import normalise_selection, select_trait
from evobatch.report.genes.trait_history import extract_trait_history
from evobatch.report.genes.trees import plot_tree
from evobatch.report.items import ReportFigure, ReportIntroduction, ReportItem, ReportTable
from evobatch.report.studies.selection import iter_selection_items
from evobatch.studies.common.gene_notes import STATUS_OK
from evobatch.studies.common.gene_tables import build_summary_table
from evobatch.studies.genes.variables import has_trait_test

MAX_DETAILED_TRAITS = 3
# By the start of the heading of the column that each explains.
SITE_COLUMN_CAPTIONS = {
    "amino acids": " Among the amino acids, S×12 means that 12 taxa have serine.",
    "codons": " Among the codons, AAA:4 means that four sequences have AAA.",
    "pattern": PATTERN_CAPTION,
    "posterior": " The posterior is the fitted model's probability of the site's class.",
    "changed branches": " “Changed sequences” counts those that lack the site's commonest amino acid, and "
    "“changed branches” counts the branches on which the amino acid was replaced, by parsimony.",
    "in the foreground": " “In the foreground” counts the changed branches that are foreground branches.",
}


def build_introduction(dataset: xr.Dataset) -> ReportIntroduction:
    """Return the page introduction for the results `dataset` of a gene analysis."""
    return build_gene_introduction(dataset)


def compute_grid_measures(dataset: xr.Dataset) -> dict[str, xr.DataArray]:
    """Return the measures that compare the grid points of `dataset`, aggregated over genes, by title.

    Each array has the grid's dimensions, and `test` or `model`. `dataset` is the results of a gene analysis.
    Where available, the measures are the count of `significant` genes or gene-trait pairs, the mean
    `lrt_statistic` and `log_likelihood`, and the smallest `p_value`. A mean is NaN unless every analysed gene
    has a value, and the others are NaN where no gene was tested."""
    is_analysed = dataset["trait_status" if "trait_status" in dataset else "status"] == STATUS_OK
    unit_dimensions = [name for name in ("gene", "trait") if name in is_analysed.dims]
    counts, p_values = {}, {}
    if "p_value" in dataset:
        is_tested = dataset["p_value"].notnull().any(unit_dimensions)
        if (is_analysed.sum(unit_dimensions) > 1).any():
            title = (
                "Significant pairs of gene and trait" if "trait" in unit_dimensions else "Significant genes"
            )
            counts[title] = (dataset["significant"] == 1).sum(unit_dimensions).where(is_tested)
        p_values["Smallest p-value"] = dataset["p_value"].fillna(1).min(unit_dimensions).where(is_tested)
    variable_by_title = {"Likelihood-ratio statistic": "lrt_statistic", "Log-likelihood": "log_likelihood"}
    # A scan fits only its significant genes, and means over different genes cannot be compared.
    means = {
        title: dataset[name]
        .mean(unit_dimensions)
        .where(dataset[name].count(unit_dimensions) == is_analysed.sum(unit_dimensions))
        for title, name in variable_by_title.items()
        if name in dataset
    }
    return counts | means | p_values


def iter_report_items(dataset: xr.Dataset) -> Iterator[ReportItem]:
    """Yield the figures and tables of `dataset`: a scan's overview, one gene's details, and any failures."""
    dataset = normalise_selection(dataset)
    summary = build_summary_table(dataset)
    key_columns = [name for name in ("gene", "trait") if name in summary]
    analysed_rows = summary[summary["status"] == STATUS_OK]
    if len(analysed_rows) and (dataset.sizes["gene"] > 1 or "trait" in key_columns):
        yield from iter_scan_items(dataset, analysed_rows, key_columns)
    if len(analysed_rows) and dataset.sizes["gene"] == 1 and "trait" not in key_columns:
        yield from _iter_gene_items(dataset, "", "")
    elif len(analysed_rows) and dataset.sizes["gene"] == 1:
        for rank, trait in enumerate(rank_traits_by_p_value(dataset)[:MAX_DETAILED_TRAITS]):
            yield from _iter_gene_items(
                select_trait(dataset, trait), f"_{rank + 1}" if rank else "", f" ({trait})"
            )
    if len(failed_rows := summary[summary["status"] != STATUS_OK]):
        reasons = failed_rows[[*key_columns, "status"]].drop_duplicates().rename(columns={"status": "reason"})
        yield ReportTable("Not analysed", "", reasons)


def _iter_gene_items(gene: xr.Dataset, name_suffix: str, title_suffix: str) -> Iterator[ReportItem]:
    """Yield the figures and tables of `gene`, a results dataset of one gene and one trait.

    `name_suffix` is appended to each figure name, and `title_suffix` to each title.
    """
    if "null_count" in gene and gene["null_count"].sum() > 0:
        yield ReportFigure(
            f"null_distribution{name_suffix}",
            f"The real trait against chance{title_suffix}",
            "The histogram shows the gene's test statistic for the simulated traits, and the line shows it "
            "for the real trait. The p-value is the proportion of simulated traits that reach the line, or "
            "come very close to it. The bar that the line crosses may hold traits on "
            "both sides of it.",
            partial(sites.plot_null_distribution, gene),
        )
    history, discovered_sites = extract_trait_history(gene), sites.build_discovered_site_table(gene)
    caption = f"Branch lengths were fitted under {history.model_name}."
    if history.has_change.any():
        caption += (
            " Colours follow the likeliest history of the trait, which is an estimate. A gain is a change "
            "away from the state of the root, and a loss is a change back to it."
        )
    yield ReportFigure(
        f"tree{name_suffix}",
        f"The tree{title_suffix}",
        caption,
        partial(plot_tree, history, {}),
        history.tree.tip_names,
    )
    if history.has_change.any():
        caption = (
            "The likeliest history and the probability of a change are estimated from the tree and the trait "
            "alone. The sequences may favour another history."
            + " The last column is the proportion of the gene's evidence that each change contributes."
            * has_trait_test(gene)
        )
        changes = history.build_change_table()
        yield ReportTable(
            f"Changes of the trait{title_suffix}",
            caption,
            changes,
            decimals=dict.fromkeys(changes.columns[2:], 2),
        )
    if len(discovered_sites):
        reference_note = " Numbers in brackets are positions in the reference." * (
            "in the reference" in discovered_sites
        )
        yield ReportFigure(
            f"discovered_sites{name_suffix}",
            f"Amino acids at the discovered sites{title_suffix}",
            f"The figure shows the {sites.MAX_PLOTTED_SITES} strongest of {len(discovered_sites):,} sites. "
            * (len(discovered_sites) > sites.MAX_PLOTTED_SITES)
            + "A site's usual amino acid is its commonest one"
            + (" among the taxa with the ancestral state of the trait." if any(history.tip_states) else ".")
            + reference_note,
            partial(plot_tree, history, sites.build_residue_columns(gene, discovered_sites)),
            history.tree.tip_names,
        )
        yield _build_site_item(
            gene, f"Discovered sites{title_suffix}", "The strongest sites come first.", discovered_sites
        )
    marked_sites = discovered_sites if len(discovered_sites) else sites.select_best_sites(gene)
    if discovered_sites.empty and len(marked_sites):
        caption = (
            "No site of this gene is significant. These rank highest, and chance alone may explain them."
        )
        if "q-value" in marked_sites:
            caption += (
                " Their p-values and q-values do not allow for the other genes of a scan. A site is "
                "significant only if its gene is too."
            )
        yield _build_site_item(gene, f"Best sites, not significant{title_suffix}", caption, marked_sites)
    if "site_score" in gene and gene["site_score"].notnull().any():
        yield ReportFigure(
            f"site_scores{name_suffix}",
            f"Evidence along the gene{title_suffix}",
            "A site with a score above zero has substitutions that are more probable if it is associated "
            "with the trait than if it is not."
            + " No site of this gene scores above zero, so its sites are not significant."
            * marked_sites.empty,
            partial(sites.plot_site_scores, gene, marked_sites, is_significant=not discovered_sites.empty),
        )
    components = sites.list_reported_components(gene)
    if fitted_components := [
        name for name in components if gene["site_posterior"].sel(component=name).notnull().any()
    ]:
        yield ReportFigure(
            f"site_posteriors{name_suffix}",
            f"Classes of sites along the gene{title_suffix}",
            "Each panel shows the probability that a site belongs to one class: "
            f"{'; '.join(map(_describe_component, fitted_components))}.",
            partial(sites.plot_site_posteriors, gene, fitted_components),
        )
    if tested_components := [
        name
        for name in components
        if "site_test_statistic" in gene and gene["site_test_statistic"].sel(component=name).notnull().any()
    ]:
        yield ReportFigure(
            f"site_tests{name_suffix}",
            f"Tests of single sites{title_suffix}",
            "Each site's likelihood ratio statistic against dN/dS = 1 is drawn upwards if its dN/dS is "
            "above 1, and downwards if it is below.",
            partial(sites.plot_site_tests, gene, tested_components),
        )
    yield from iter_selection_items(gene, name_suffix, title_suffix)
    yield from iter_fit_tables(gene, title_suffix)


def _build_site_item(gene: xr.Dataset, title: str, caption: str, rows: pd.DataFrame) -> ReportTable:
    """Return the table `title` of `rows`, which are sites of the one-gene dataset `gene`.

    Its caption is `caption`, followed by an explanation of each column that needs one.
    """
    explanations = [
        text for start, text in SITE_COLUMN_CAPTIONS.items() if rows.columns.str.startswith(start).any()
    ]
    return ReportTable(
        title,
        caption + "".join(explanations),
        rows,
        decimals={"posterior": 2},
        p_value_floor=sites.get_p_value_floor(gene),
    )


def _describe_component(component: str) -> str:
    """Return a caption phrase: the site class name `component`, such as "cw", then what its test detects."""
    test = (
        f"pgbsm_{component}"
        if component in COMPONENTS
        else [*get_model_tests(find_component_model(component))][-1]
    )
    return f"{component}, {get_model(test).finding}"
