"""Figures and tables of a scan: all its genes and sets, or one gene in detail."""

from collections import Counter
from collections.abc import Iterator
from itertools import islice

import xarray as xr

from evobatch.errors import format_truncated_list
from evobatch.report.items import ReportIntroduction, ReportItem, ReportTable, ReportText, format_count
from evobatch.report.scan.gene_items import iter_gene_items
from evobatch.report.scan.methods import write_methods_paragraph
from evobatch.report.scan.overview import iter_overview_items
from evobatch.report.studies import genes
from evobatch.studies.common.gene_notes import STATUS_OK
from evobatch.studies.scan.selection import iter_trait_datasets, normalise_selection, rank_traits
from evobatch.studies.scan.tables import build_ranked_summary

CAVEAT = (
    "The p-values come from traits simulated on the same tree and tested on the same "
    "sequences, so they do not "
    "rest on a model of sequence evolution being right. An association does not show that the trait is the "
    "cause: anything else that changed on the same branches would give it too."
)


def build_introduction(dataset: xr.Dataset) -> ReportIntroduction:
    """Return the page introduction for the scan `dataset`: its genes and traits, and the test's limits."""
    gene_count = dataset.sizes["gene"]
    if "association_score" not in dataset:
        return ReportIntroduction(f"The run was to scan {format_count(gene_count, 'gene')}.")
    subject = f"{gene_count:,} genes of {dataset.sizes['taxon']:,} species."
    if gene_count == 1:
        subject = (
            f"The gene “{dataset.gene.item()}”, with {dataset.taxon_count.item():,.0f} sequences and "
            f"{dataset.site_count.item():,.0f} sites."
        )
    traits = []
    for name, trait_type, states in zip(
        dataset.trait.values, dataset.trait_type.values, dataset.taxon_state.values.T, strict=True
    ):
        counts = [
            f"{state} in {count:,} species" for state, count in Counter(filter(None, states)).most_common()
        ]
        traits.append(
            f"“{name}” ({'continuous' if trait_type == 'continuous' else format_truncated_list(counts)})"
        )
    return ReportIntroduction(
        f"{subject} The trait{' is' if len(traits) == 1 else 's are'} {format_truncated_list(traits, 5)}.",
        [CAVEAT],
    )


def compute_grid_measures(dataset: xr.Dataset) -> dict[str, xr.DataArray]:
    """Return the measures that compare the grid points of the scan results `dataset`, by title.

    Where available, they are the number of significant genes or gene-trait pairs, the mean log-likelihood and
    the smallest p-value. Each array has the grid's dimensions, and any `test` or `model` dimension.
    """
    return genes.compute_grid_measures(dataset.drop_vars("lrt_statistic", errors="ignore"))


def iter_report_items(dataset: xr.Dataset) -> Iterator[ReportItem]:
    """Yield the items of the scan `dataset`: its overview or its one gene, any failures, and the methods."""
    dataset = normalise_selection(dataset)
    summary = build_ranked_summary(dataset)
    has_results = bool((summary.status == STATUS_OK).any())
    if has_results and (dataset.sizes["gene"] > 1 or dataset.sizes["trait"] > 1):
        yield from iter_overview_items(dataset, summary)
    if has_results and dataset.sizes["gene"] == 1:
        trait_datasets = islice(
            iter_trait_datasets(dataset.isel(trait=rank_traits(dataset))), genes.MAX_DETAILED_TRAITS
        )
        for rank, gene in enumerate(trait_datasets):
            yield from iter_gene_items(
                gene, f"_{rank + 1}" * bool(rank), f" ({gene.trait.item()})" * (dataset.sizes["trait"] > 1)
            )
    if len(failed_rows := summary.loc[summary.status != STATUS_OK, ["gene", "status"]]):
        yield ReportTable(
            "Not analysed", "", failed_rows.drop_duplicates().rename(columns={"status": "reason"})
        )
    if has_results:
        yield ReportText("Methods", write_methods_paragraph(dataset))
