"""The introduction of a gene report: the inputs of the analysis and the limitations of its tests."""

from collections import Counter

import numpy as np
import xarray as xr

from evobatch.codon.models.catalogue import get_model
from evobatch.errors import format_truncated_list
from evobatch.formats.molecular.newick import parse_newick
from evobatch.report.items import ReportIntroduction, format_count
from evobatch.studies.common.gene_notes import STATUS_OK
from evobatch.studies.common.gene_tables import build_model_table
from evobatch.studies.genes.findings.trait_findings import describe_few_origins
from evobatch.studies.genes.variables import has_trait_test


def build_gene_introduction(dataset: xr.Dataset) -> ReportIntroduction:
    """Return an introduction that describes the genes, traits and models of the results `dataset`."""
    is_analysed = dataset["status"].values == STATUS_OK
    if not is_analysed.any():
        return ReportIntroduction(f"The run was to analyse {format_count(len(is_analysed), 'gene')}.")
    taxon_range, site_range = (
        _format_range(dataset[name].values[is_analysed]) for name in ("taxon_count", "site_count")
    )
    gene_description = (
        f"The gene “{dataset['gene'].item()}”"
        if len(is_analysed) == 1
        else format_count(len(is_analysed), "gene")
    )
    subject = f"{gene_description}, with {taxon_range} taxa and {site_range} codons."
    if "taxon_state" in dataset and dataset.sizes["trait"]:
        traits = [_describe_trait(dataset, name) for name in dataset["trait"].values.tolist()]
        subject += f" The trait{' is' if len(traits) == 1 else 's are'} {format_truncated_list(traits, 5)}."
    if "model" in dataset.dims:
        fitted_models = dataset["log_likelihood"].to_series().dropna().index.unique("model")
        subject += f" Models fitted: {', '.join(fitted_models)}." * bool(len(fitted_models))
    return ReportIntroduction(subject, _list_caveats(dataset))


def _format_range(counts: np.ndarray) -> str:
    """Format the range of `counts` as "minimum to maximum", or as one number if they are equal.

    `counts` is a non-empty array with one count per gene.
    """
    return " to ".join(dict.fromkeys(f"{bound:,.0f}" for bound in (counts.min(), counts.max())))


def _describe_trait(dataset: xr.Dataset, name: str) -> str:
    """Return the trait `name` with the number of taxa of `dataset` in each of its states.

    `dataset` is the results of a gene analysis. An example is: “diet” (meat in 9 taxa, plants in 3 taxa).
    """
    states = dataset["taxon_state"].sel(trait=name)
    if dataset.sizes["gene"] == 1:
        newick = max(dataset["m0_tree" if "m0_tree" in dataset else "fitted_tree"].values.ravel())
        states = states[states["taxon"].isin(parse_newick(newick).tip_names)]
    counts = Counter(state or "unknown" for state in states.values.tolist()).most_common()
    descriptions = [f"{state} in " + format_count(count, "taxon", "taxa") for state, count in counts]
    return f"“{name}” ({format_truncated_list(descriptions)})"


def _list_caveats(dataset: xr.Dataset) -> list[str]:
    """Return the caveats that apply to the tests and fits in `dataset`.

    `dataset` is the results of a gene analysis, and each caveat is a short paragraph for the report."""
    caveats = []
    tests = dataset["test"].values if "test" in dataset.dims else ()
    if has_trait_test(dataset):
        caveats.append(
            "The p-value for the trait comes from simulated traits on the same tree and sequences, so it "
            "does not rest on the codon model being right. An association does not show that the trait is "
            "the cause: anything else that changed on the same branches would give it too."
        )
        caveats += describe_few_origins(dataset)
    elif any(get_model(test).is_lineage_test for test in tests) and {
        "branch_foreground",
        "map_changes",
    } & set(dataset):
        caveats.append(
            "These tests compare some lineages with the others. They cannot show why the lineages differ."
        )
    elif "confirmation_p_value" in dataset:
        caveats.append(
            "Each finding is checked for misaligned stretches and paralogs in single sequences. "
            "Recombination, a wrong tree and errors that several sequences share can still be mistaken for "
            "selection."
        )
    elif len(tests):
        caveats.append(
            "These tests assume that the alignment and the tree are correct. Misaligned codons and "
            "recombination can both be mistaken for positive selection."
        )
    if "model" in dataset.dims and (
        unconverged_count := int((~build_model_table(dataset)["converged"]).sum())
    ):
        caveats.append(
            f"{format_count(unconverged_count, 'fit')} did not converge, so a likelihood may be too low."
        )
    return caveats
