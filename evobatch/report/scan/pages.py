"""Selection and datasets of the per-gene pages of a scan."""

import json
from collections.abc import Callable, Iterator
from functools import partial

import numpy as np
import xarray as xr

from evobatch.errors import InputError, format_suggestion
from evobatch.report.genes.pages import MAX_GENE_PAGES, MIN_PAGES, make_gene_page_path
from evobatch.report.items import parse_stored_settings
from evobatch.studies.common.gene_notes import STATUS_OK
from evobatch.studies.scan.findings import describe_scan
from evobatch.studies.scan.selection import normalise_selection, rank_traits


def select_linked_genes(dataset: xr.Dataset) -> list[str]:
    """Return the names of the genes of the scan `dataset` that get a page; none for one gene or for a grid.

    These are the significant genes, up to `MAX_GENE_PAGES`, then the next in rank up to `MIN_PAGES`.
    """
    if "association_score" not in dataset or dataset.sizes["gene"] == 1 or json.loads(dataset.attrs["grid"]):
        return []
    scores, is_significant = (
        dataset[name].fillna(-1).values.reshape(dataset.sizes["gene"], -1).max(axis=1)
        for name in ("association_score", "significant")
    )
    page_count = min(max((is_significant == 1).sum(), MIN_PAGES), MAX_GENE_PAGES, (scores >= 0).sum())
    return list(dataset.gene.values[np.lexsort((-scores, is_significant != 1))[:page_count]].tolist())


def iter_gene_pages(dataset: xr.Dataset, gene: str | None) -> Iterator[tuple[str, Callable[[], xr.Dataset]]]:
    """Yield a relative page path and a dataset loader for `gene`, or for each linked gene if it is None.

    `gene` is the name of a gene of the scan `dataset`. A loader takes no arguments, and returns the one-gene
    dataset with its findings. It holds its data in memory, so it works after the file is closed.
    """
    names = dataset.gene.values.tolist()
    if gene is not None and gene not in names:
        raise InputError(f"These results have no gene {gene!r}.{format_suggestion(gene, names)}")
    genes = dataset.drop_dims("gene_set", errors="ignore")
    for name in select_linked_genes(dataset) if gene is None else [gene]:
        gene_dataset = normalise_selection(genes.isel(gene=[names.index(name)])).load()
        if gene_dataset.status.item() != STATUS_OK:
            raise InputError(f"{name} was not analysed: {gene_dataset.status.item()}")
        yield make_gene_page_path(name), partial(_attach_findings, gene_dataset, len(names))


def _attach_findings(gene: xr.Dataset, gene_count: int) -> xr.Dataset:
    """Return `gene`, a scan's dataset of one gene, with the attributes that its report page reads.

    "findings", "warnings" and the empty "failures" are JSON lists of sentences on this gene alone.
    "scan_gene_count" is `gene_count`, the number of genes in the whole scan.
    """
    settings = parse_stored_settings(gene)
    findings, warnings = describe_scan(
        gene.isel(trait=rank_traits(gene)), settings["significance"], settings["covariates"]
    )
    attributes = {"findings": findings, "warnings": warnings, "failures": []}
    return gene.assign_attrs(
        {name: json.dumps(lines) for name, lines in attributes.items()}, scan_gene_count=gene_count
    )
