"""Selection, paths and datasets of the per-gene pages of a scan."""

import hashlib
import json
import re
from collections.abc import Callable, Iterator
from functools import partial

import xarray as xr

from evobatch.errors import InputError, format_suggestion
from evobatch.report.genes.subset import drop_skipped_tests, select_genes, select_trait
from evobatch.report.items import parse_stored_settings
from evobatch.studies.common.gene_notes import STATUS_OK
from evobatch.studies.common.gene_tables import build_summary_table
from evobatch.studies.genes import Settings
from evobatch.studies.genes.findings.summary import summarise_genes

GENE_PAGE_DIRECTORY = "gene_reports"
# A run writes a page for each significant gene, within these bounds; `report --gene` writes any other.
MIN_PAGES, MAX_GENE_PAGES = 10, 50


def make_gene_page_path(gene: str) -> str:
    """Return the relative path of the page for the name `gene`, valid as a file name and as a URL.

    A name that had to be sanitised gets a digest as a suffix, so that paths do not collide.
    """
    safe_name = re.sub(r"[^\w.-]|^\.", "_", gene, flags=re.ASCII)[:80]
    digest = "" if safe_name == gene else "-" + hashlib.sha256(gene.encode()).hexdigest()[:8]
    return f"{GENE_PAGE_DIRECTORY}/{safe_name}{digest}.html"


def select_linked_genes(dataset: xr.Dataset) -> list[str]:
    """Return the names of the genes of the results `dataset` that get a page.

    These are the significant genes, up to `MAX_GENE_PAGES`, then the next in rank up to a total of
    `MIN_PAGES`. The list is empty for a single gene, a grid or a run without tests.
    """
    if "significant" not in dataset or dataset.sizes["gene"] == 1 or json.loads(dataset.attrs["grid"]):
        return []
    ranked = build_summary_table(dataset).dropna(subset="p_value")
    significant = ranked.loc[ranked["significant"], "gene"].unique()
    genes = list(dict.fromkeys([*significant, *ranked["gene"]]))
    return genes[: min(max(len(significant), MIN_PAGES), MAX_GENE_PAGES)]


def iter_gene_pages(dataset: xr.Dataset, gene: str | None) -> Iterator[tuple[str, Callable[[], xr.Dataset]]]:
    """Yield a relative page path and a dataset loader for `gene`, or for each linked gene if it is None.

    `gene` is the name of a gene in the results `dataset`. A loader takes no arguments, and returns the
    one-gene dataset with its findings. It holds its data in memory, so it works after the file is closed.
    """
    names = dataset["gene"].values.tolist()
    if gene is not None and gene not in names:
        raise InputError(f"These results have no gene {gene!r}.{format_suggestion(gene, names)}")
    for name in select_linked_genes(dataset) if gene is None else [gene]:
        gene_dataset = select_genes(dataset, [names.index(name)]).load()
        if gene_dataset["status"].item() != STATUS_OK:
            raise InputError(f"{name} was not analysed: {gene_dataset['status'].item()}")
        yield make_gene_page_path(name), partial(_attach_findings, gene_dataset, len(names))


def _attach_findings(gene: xr.Dataset, gene_count: int) -> xr.Dataset:
    """Return the dataset `gene` with findings and warnings of its own, as one of `gene_count` genes.

    `gene` holds the results of one gene, and `gene_count` is the number of genes in the entire run. The
    findings and warnings are stored as JSON attributes.
    """
    settings = Settings.model_construct(**parse_stored_settings(gene))
    has_several_traits = "trait_status" in gene
    findings: list[str] = []
    warnings: list[str] = []
    for trait_dataset in (
        [select_trait(gene, trait) for trait in rank_traits_by_p_value(gene)]
        if has_several_traits
        else [gene]
    ):
        summary = summarise_genes(drop_skipped_tests(trait_dataset), settings)
        findings += summary.findings
        warnings += summary.warnings
    if "q_value" in gene and gene_count > 1 and gene["q_value"].notnull().any():
        min_q_value = gene["q_value"].min().item()
        findings.insert(
            1,
            f"The verdict allows for all {gene_count:,} genes of the run: the q-value is {min_q_value:.2g}.",
        )
    attributes = {"findings": findings, "warnings": list(dict.fromkeys(warnings)), "failures": []}
    return gene.assign_attrs({name: json.dumps(lines) for name, lines in attributes.items()})


def rank_traits_by_p_value(gene: xr.Dataset) -> list[str]:
    """Return the names of the analysed traits of the one-gene dataset `gene`, by ascending p-value."""
    if "p_value" in gene:
        gene = gene[["trait_status"]].sortby(gene["p_value"].fillna(2).min(["gene", "test"]))
    return list(gene["trait"].values[gene["trait_status"].values[0] == STATUS_OK].tolist())
