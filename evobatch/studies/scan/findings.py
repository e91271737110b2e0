"""The findings and warnings of a scan, from its stored results."""

from collections.abc import Sequence
from itertools import islice
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from evobatch.association.options import LOSS_HYPOTHESIS, RATE_HYPOTHESIS, RESIDUE_HYPOTHESIS, SITE_HYPOTHESES
from evobatch.codon.significance import format_p_value
from evobatch.errors import format_truncated_list
from evobatch.studies.common.gene_notes import STATUS_OK, describe_failures, summarise_notes
from evobatch.studies.scan.selection import iter_trait_datasets
from evobatch.studies.scan.tables import build_gene_set_table, build_ranked_summary
from evobatch.studies.scan.trait_results import MIN_ORIGINS

MAX_DESCRIBED_TRAITS, MAX_LISTED_GENES, MAX_LISTED_SETS, MAX_LISTED_SITES = 8, 6, 3, 15
# With fewer origins than this, one gene can seldom be significant among thousands.
MANY_ORIGINS = 6


def select_trait_test_rows(summary: pd.DataFrame) -> pd.DataFrame:
    """Return the rows of `summary`, a scan's summary.csv, that hold the trait test of an analysed gene.

    `summary` needs the columns status, calibration_replicates and test. Of several calibrated tests that with
    the shortest name is kept, which leaves one row per gene and trait.
    """
    rows = summary[(summary.status == STATUS_OK) & (summary.calibration_replicates > 0)]
    return rows[rows.test == min(set(rows.test), key=len, default="")]


def describe_scan(
    dataset: xr.Dataset, significance: float, covariates: Sequence[str]
) -> tuple[list[str], list[str]]:
    """Return the findings and the warnings of the scan `dataset`, each as sentences with the main one first.

    `dataset` holds a scan's results.nc. A gene or set is significant if its q-value is at most
    `significance`. `covariates` are the names of the columns that the tests adjusted for.
    """
    summary = build_ranked_summary(dataset)
    if "association_score" not in summary:
        return ["No gene could be analysed."], describe_failures(summary)
    rows, findings, closing_lines = select_trait_test_rows(summary), [], []
    for trait_dataset in islice(iter_trait_datasets(dataset), MAX_DESCRIBED_TRAITS):
        trait_rows = rows[rows.trait == trait_dataset.trait.item()] if "trait" in rows else rows
        if dataset.sizes["gene"] == 1:
            findings += describe_gene(trait_dataset, next(trait_rows.itertuples()))
        else:
            findings += _describe_genes(trait_dataset, trait_rows, significance)
            findings += _describe_gene_sets(trait_dataset, significance)
            closing_lines += _describe_origins(trait_dataset, trait_rows)
    if (omitted_count := dataset.sizes["trait"] - MAX_DESCRIBED_TRAITS) > 0:
        hit_count = rows[rows.significant].trait.nunique()
        closing_lines.append(
            f"summary.csv has {omitted_count:,} more traits. Of all traits, {hit_count:,} have a "
            "significant gene."
        )
    closing_lines += [f"The tests control for {', '.join(covariates)}."] * bool(covariates)
    closing_lines += [f"{rows.gene.nunique():,} of {dataset.sizes['gene']:,} genes were analysed."] * (
        dataset.sizes["gene"] > 1
    )
    notes = dataset.notes.item().splitlines() if dataset.sizes["gene"] == 1 else summarise_notes(dataset)
    warnings = [*_collect_warnings(dataset, rows, significance), *describe_failures(summary), *notes]
    return findings + closing_lines, warnings


def describe_contrast(dataset: xr.Dataset) -> str:
    """Return where the one trait of `dataset` has its effect, such as "in lineages with diet = meat"."""
    trait = dataset.trait.item()
    if dataset.trait_type.item() == "continuous":
        return f"in lineages with high {trait}"
    derived_states = sorted(set(dataset.taxon_state.values.ravel()) - {"", *dataset.commonest_state.values})
    return f"in lineages with {trait} = {' or '.join(derived_states)}"


def describe_evidence(row: Any) -> str:
    """Return a few words, such as "some sites faster", for a gene's strongest hypothesis.

    `row` is a named tuple from summary.csv, of which `strongest_hypothesis` and `direction` are read.
    """
    hypothesis = row.strongest_hypothesis
    names = {
        RATE_HYPOTHESIS: f"whole gene {row.direction}",
        RESIDUE_HYPOTHESIS: "amino acids predict the trait",
        LOSS_HYPOTHESIS: "stops or frameshifts",
        "cw": "some sites faster",
        "rcw": "some sites slower",
        "bw": "changes at the origins",
    }
    return str(names.get(hypothesis, "convergent sites"))


def describe_gene(dataset: xr.Dataset, row: Any) -> list[str]:
    """Return sentences on one gene's association with one trait, with the result of the test first.

    `dataset` is a scan's results for that gene and trait, and `row` is the named tuple of its trait test in
    summary.csv. Where they apply, the trait's origins, the rate ratio, stops and frameshifts, and sites
    follow.
    """
    trait, contrast = dataset.trait.item(), describe_contrast(dataset)
    is_continuous = dataset.trait_type.item() == "continuous"
    if not is_continuous and row.origins < MIN_ORIGINS:
        return [
            f"No association with {trait} can be shown: the gene has data for fewer than two of its origins, "
            "and the effect of one origin cannot be separated from other features of that lineage."
        ]
    q_value = f"; q = {row.q_value:.2g}" * bool(row.q_value != row.p_value)
    origins = "" if is_continuous else f"; {row.origins} origins"
    evidence = {
        RATE_HYPOTHESIS: f"the whole gene changing {row.direction} {contrast}",
        LOSS_HYPOTHESIS: "stops and frameshifts that follow the trait",
    }.get(row.strongest_hypothesis) or "sites that " + SITE_HYPOTHESES[
        row.strongest_hypothesis
    ].finding.format(contrast=contrast)
    lines = [
        f"{'Evidence' if row.significant else 'No significant evidence'} of association with {trait}: "
        f"{format_p_value(row.p_value, row.calibration_replicates)} "
        f"({row.calibration_replicates:,} simulated traits{origins}{q_value}). "
        f"The strongest signal is {evidence}."
    ]
    if not pd.isna(support := getattr(row, "supporting_origins", None)):
        p_value = row.p_without_strongest_origin
        result = "too few remain for a test" if p_value == 1 else format_p_value(p_value)
        leave_one_out = "" if np.isnan(p_value) else f" Without the strongest, {result}."
        lines.append(f"{support} of the {row.origins} origins contribute to that signal.{leave_one_out}")
    if np.isfinite(row.rate_ratio):
        scope = f"for each standard deviation of {trait}" if is_continuous else contrast
        lines.append(
            f"The gene's rate of amino-acid change is multiplied by {row.rate_ratio:.2f} {scope} "
            f"(95% interval {row.rate_ratio_lower:.2f} to {row.rate_ratio_upper:.2f})."
        )
    if row.disrupted_taxa:
        lines.append(
            f"Species with a premature stop or a frameshift: {row.disrupted_taxa}, of which "
            f"{row.disrupted_taxa_with_trait} are {contrast}."
        )
    discovered = np.flatnonzero((dataset.site_discovered == 1).any("component").values)
    if len(discovered := discovered[np.argsort(-dataset.site_score.values[discovered], kind="stable")]):
        references = (
            dataset.reference_site.values[discovered]
            if "reference_site" in dataset
            else [np.nan] * len(discovered)
        )
        labels = [
            f"{site + 1}" + f" (reference {number:.0f})" * bool(np.isfinite(number))
            for site, number in zip(discovered, references, strict=True)
        ]
        lines.append(
            f"Discovered sites, the strongest first ({len(labels)}): "
            f"{format_truncated_list(labels, MAX_LISTED_SITES)}."
        )
    return lines


def _describe_genes(dataset: xr.Dataset, rows: pd.DataFrame, significance: float) -> list[str]:
    """Return a list of one string that names the best genes, and counts the significant ones.

    `dataset` is a scan's results for one trait, and `rows` its trait-test rows of summary.csv, one per gene
    and best first. `significance` is the q-value threshold that the text quotes.
    """

    def describe_row(row: Any) -> str:
        """Return the gene of `row` with its strongest signal, its supporting origins and its q-value.

        `row` is a named tuple from summary.csv. The text is like
        "LIM2 (some sites faster, in 3 of 4 origins; 5 times the rate; q = 0.01)". The rate ratio is
        given only if its interval excludes 1.
        """
        support = getattr(row, "supporting_origins", None)
        origins = "" if pd.isna(support) else f", in {support} of {row.origins} origins"
        has_direction = row.rate_ratio_lower > 1 or row.rate_ratio_upper < 1
        rate = f"; {row.rate_ratio:.2g} times the rate" * has_direction
        return f"{row.gene} ({describe_evidence(row)}{origins}{rate}; q = {row.q_value:.2g})"

    best_rows = rows.head(MAX_LISTED_GENES)
    return [
        f"The best genes for {dataset.trait.item()} are {', '.join(best_rows.gene)} "
        f"({rows.significant.sum():,} of {len(rows):,} genes are significant, at q ≤ {significance:g}). "
        f"Their strongest signals {describe_contrast(dataset)} are: "
        f"{', '.join(map(describe_row, best_rows.itertuples()))}."
    ]


def _describe_gene_sets(dataset: xr.Dataset, significance: float) -> list[str]:
    """Return a list of one string on the best gene sets, or an empty list if there are no sets.

    `dataset` is a scan's results for one trait. Sets with a q-value up to `significance` count as
    significant.
    """
    if "gene_set_score" not in dataset:
        return []
    sets = build_gene_set_table(dataset)
    descriptions = [
        f"{row.gene_set} ({f'{row.direction}, ' * bool(row.direction)}q = {row.q_value:.2g}"
        + f"; led by {', '.join(row.leading_genes.split(', ')[:3])}" * bool(row.leading_genes)
        + ")"
        for row in sets.head(MAX_LISTED_SETS).itertuples()
    ]
    return [
        f"The best gene sets for {dataset.trait.item()}: {', '.join(descriptions)}. "
        f"{(sets.q_value <= significance).sum():,} of {len(sets):,} sets are significant."
    ]


def _describe_origins(dataset: xr.Dataset, rows: pd.DataFrame) -> list[str]:
    """Return a list of one string on what the trait's number of independent changes allows a scan to show.

    `dataset` is a scan's results for one trait. `rows` has a row per gene, whose column `origins` counts the
    changes that the gene has data for. The list is empty for a continuous trait.
    """
    trait, origin_count = dataset.trait.item(), dataset.trait_origins.item()
    if np.isnan(origin_count):
        return []
    if origin_count < MIN_ORIGINS:
        return [
            f"The trait {trait} has one origin, so no association with it can be shown. The "
            "ranking only says "
            "which genes are unusual in that lineage."
        ]
    reach = (
        "With so few origins, the test has little power: treat the top-ranked genes as candidates, "
        "even if they are not significant."
        if origin_count < MANY_ORIGINS
        else "That is enough to detect a gene that responds in most of the origins, "
        "but not one that responds in only a few."
    )
    untestable_count = (rows.origins < MIN_ORIGINS).sum()
    untestable = (
        f" {untestable_count:,} genes have data for fewer than two origins, and were not tested."
        * bool(untestable_count)
    )
    return [f"The trait {trait} has {origin_count:.0f} independent origins. {reach}{untestable}"]


def _collect_warnings(dataset: xr.Dataset, rows: pd.DataFrame, significance: float) -> list[str]:
    """Return warnings on findings that depend on one origin, and on suspect sequences.

    `dataset` is a scan's results, and `rows` its trait-test rows of summary.csv. A significant gene is named
    if its p-value without the trait's strongest origin (a branch where it changed) exceeds `significance`.
    """
    lines = []
    if "p_without_strongest_origin" in rows:
        is_fragile = (
            rows.significant & (rows.origins > MIN_ORIGINS) & (rows.p_without_strongest_origin > significance)
        )
        if genes := rows.gene[is_fragile.fillna(False)].unique().tolist():
            lines.append(
                f"For {format_truncated_list(genes, 3)}, the association depends on one lineage: it is not "
                "significant without the trait's strongest origin."
            )
    suspects = rows[rows.suspect_sequences != ""].drop_duplicates("gene")
    if len(suspects):
        subject = (
            suspects.suspect_sequences.item()
            if dataset.sizes["gene"] == 1
            else f"in {len(suspects):,} genes (see summary.csv)"
        )
        is_masked = (suspects.masked_sequence_count + suspects.masked_codon_count).any()
        treatment = (
            "Segments with unusually dense substitutions were masked, and very long branches were excluded "
            "from the site tests"
            if is_masked
            else "They were not masked, because mask_suspects=false"
        )
        lines.append(
            f"Some sequences look misaligned, or like paralogs or pseudogenes: {subject}. {treatment}."
        )
    return lines
