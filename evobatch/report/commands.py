"""The commands that a page prints. Each runs as printed, in the directory that holds results.nc."""

import shlex

import xarray as xr

from evobatch.report.catalogue import has_gene_pages
from evobatch.studies.common.gene_notes import STATUS_OK

GENE_COMMAND_HINT = "The command under “Repeat this run” makes the page of any other gene."


def build_page_commands(dataset: xr.Dataset, *, is_gene_page: bool) -> dict[str, str]:
    """Return the shell commands for the page of the results `dataset`, keyed by the sentence above each.

    `is_gene_page` is true if `dataset` is one gene of a scan, whose page has figures of its own.
    """
    report_arguments = ["evobatch", "report", "results.nc"]
    # With `--gene=NAME` as one argument, a name may start with "-", or with "=", which zsh would expand.
    gene_arguments = [f"--gene={name}" for name in _list_analysed_genes(dataset)[:1]]
    commands = {
        "Repeat the run with the same settings and seed:": ["evobatch", "experiment=results.nc"],
        "Save every figure of this page as PDF:": [
            *report_arguments,
            *gene_arguments * is_gene_page,
            "--format",
            "pdf",
        ],
    }
    if gene_arguments and dataset.sizes["gene"] > 1:
        description = (
            "Make the page of one gene in gene_reports/. You can give the name of any analysed gene:"
        )
        commands[description] = [*report_arguments, *gene_arguments]
    return {description: shlex.join(arguments) for description, arguments in commands.items()}


def _list_analysed_genes(dataset: xr.Dataset) -> list[str]:
    """Return the names of the analysed genes of the results `dataset`; none if it cannot have gene pages."""
    if not has_gene_pages(dataset):
        return []
    return list(dataset["gene"].values[dataset["status"].values == STATUS_OK].tolist())
