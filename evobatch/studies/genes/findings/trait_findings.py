"""The findings and warnings of the calibrated trait test. Every function needs results that hold the test."""

import math
from typing import TYPE_CHECKING, Any

import numpy as np

from evobatch.association.empirical_null import MIN_GENE_COUNT
from evobatch.association.options import HYPOTHESES
from evobatch.codon.models.catalogue import get_model
from evobatch.codon.significance import format_p_value
from evobatch.errors import format_truncated_list
from evobatch.formats.molecular.newick import derive_node_names
from evobatch.studies.genes import Settings

if TYPE_CHECKING:
    import pandas as pd
    import xarray as xr

MAX_LISTED_ORIGINS, MAX_LISTED_TRAITS = 5, 5
# With fewer origins than this, the test has little power.
FEW_ORIGINS = 4
_SINGLE_ORIGIN_REASON = "one origin, so its effect cannot be separated from other features of that lineage"


def describe_gene_association(dataset: xr.Dataset, row: Any) -> list[str]:
    """Return sentences on the association of one gene with one trait, the conclusion first.

    `dataset` holds the stored results of only that gene and trait. `row` is the named tuple from summary.csv
    for its main test, with the p-value from simulated traits and `origins`, the fewest changes on the tree
    that explain the trait. With fewer than two origins, the conclusion is that no test is possible.
    """
    trait = dataset.trait.item()
    masked_origins = getattr(row, "masked_origins", 0)  # absent before format 3
    masking = (
        f"masking suspect sequences removed {masked_origins} of its {row.origins + masked_origins} origins"
    )
    if row.origins == 0:
        return [
            f"No association with {trait} can be shown: once the suspect sequences are masked, "
            "all the remaining taxa have the same state."
        ]
    if row.origins == 1 and masked_origins:
        return [
            f"No association with {trait} can be shown: {masking}, and the test needs two. "
            "If those sequences are correct, set `mask_suspects=false`.",
            *_describe_chi_squared_test(row),
        ]
    if row.origins == 1:
        lines = [
            f"No association with {trait} can be shown: it has {_SINGLE_ORIGIN_REASON}.",
            *_describe_chi_squared_test(row),
        ]
        if np.isfinite(rank := getattr(row, "lineage_rank", np.nan)):
            lines.append(
                f"When each of the {dataset.sizes['branch']} branches in turn is treated as the origin, "
                f"that lineage ranks {rank:.0f} by strength of evidence."
            )
        return lines
    origins = f"{row.origins} origins" + f", after {masking}" * bool(masked_origins)
    p_value = format_p_value(row.p_value, row.calibration_replicates)
    basis = f"{p_value} ({row.calibration_replicates:,} simulated traits; {origins})"
    claim = (
        f"{get_model(row.test).finding}, associated with"
        if get_model(row.test).needs_foreground
        else "association with"
    )
    if not row.significant:
        conclusion = f"No evidence of {claim} {trait}: {basis}{describe_q_value(row)}."
        return [conclusion, *_describe_chi_squared_test(row)]
    derived_states = sorted(set(dataset.taxon_state.values.ravel()) - {"", row.commonest_state})
    strongest_signal = HYPOTHESES[row.strongest_hypothesis].finding.format(
        contrast=f"in lineages with {trait} = {' or '.join(derived_states)}"
    )
    return [
        f"Evidence of {claim} {trait}: {basis}. "
        f"The strongest signal comes from sites that {strongest_signal}.",
        _describe_origin_shares(dataset, row),
        *_describe_chi_squared_test(row),
    ]


def describe_q_value(row: Any) -> str:
    """Return a clause, starting with "; ", that gives the q-value if it exceeds the p-value, or else "".

    `row` is a named tuple from summary.csv, with `p_value` and `q_value`, its correction for multiple tests.
    """
    return f"; q = {row.q_value:.2g} (corrected for multiple tests)" if row.q_value > row.p_value else ""


def describe_secondary_test(row: Any) -> str:
    """Return a sentence on a test of association with the trait, other than the gene's main test.

    `row` is its named tuple from summary.csv, with `test`, `significant`, `p_value` (from simulated traits),
    `chi_squared_p_value` and `lrt_statistic`, which is NaN if no model was fitted.
    """
    conclusion = "Evidence of" if row.significant else "No evidence of"
    chi_squared_clause = (
        ""
        if np.isnan(row.lrt_statistic)
        else f"; the uncalibrated χ² test gives {format_p_value(row.chi_squared_p_value)}"
    )
    finding = f"{get_model(row.test).finding}, associated with the trait"
    p_value = format_p_value(row.p_value, row.calibration_replicates)
    return f"{conclusion} {finding} ({row.test}): {p_value}{chi_squared_clause}."


def _describe_chi_squared_test(row: Any) -> list[str]:
    """Return a list of one sentence on the uncalibrated test in `row`, a named tuple from summary.csv.

    `row` has `test`, `null_model`, `lrt_statistic` and `chi_squared_p_value`. The list is empty if
    `lrt_statistic` is NaN, because no model was fitted.
    """
    if np.isnan(row.lrt_statistic):
        return []
    return [
        "The χ² test asks only whether these lineages evolve differently, not whether the trait explains it: "
        f"{row.test} {f'against {row.null_model}' if row.null_model else 'at its best site'} gives a "
        f"likelihood ratio statistic of {row.lrt_statistic:.2f}, {format_p_value(row.chi_squared_p_value)}."
    ]


def _describe_origin_shares(dataset: xr.Dataset, row: Any) -> str:
    """Return a sentence on each origin's share of the evidence, and on the test without the strongest.

    An origin is a branch on which the trait changes. `dataset` holds the stored results of one gene and
    trait, with `branch_origin_share` (branch,) and `m0_tree`. `row` is the named tuple from summary.csv for
    its main test, of which `p_without_strongest_origin` is read.
    """
    shares, node_names = dataset.branch_origin_share.values, derive_node_names(dataset.m0_tree.item())
    ranked_branches = np.argsort(-shares, kind="stable")[: np.isfinite(shares).sum()]
    share_list = format_truncated_list(
        [f"{node_names[branch]} ({shares[branch]:.0%})" for branch in ranked_branches], MAX_LISTED_ORIGINS
    )
    leave_one_out_result = format_p_value(row.p_without_strongest_origin)
    if row.p_without_strongest_origin == 1:
        leave_one_out_result = "too few origins remain for a test"
    return (
        f"Contribution of each origin of the trait to the evidence: {share_list}. "
        f"Without the strongest origin, {leave_one_out_result}."
    )


def describe_scan_associations(dataset: xr.Dataset, analysed: pd.DataFrame, settings: Settings) -> list[str]:
    """Return sentences on the untestable genes and the genome-wide dN/dS shift of each trait of a scan.

    Only the first `MAX_LISTED_TRAITS` traits are described. A gene is untestable if the trait changes fewer
    than twice on its tree. `dataset` holds the stored results, and `analysed` the rows of its summary.csv
    with the status `ok`. `settings` supplies `significance`.
    """
    rows = _select_primary_test_rows(analysed)
    rows_by_trait = (
        list(rows.groupby("trait", sort=False)) if "trait" in rows else [(dataset.trait.item(), rows)]
    )
    lines = []
    for trait, trait_rows in rows_by_trait[:MAX_LISTED_TRAITS]:
        is_masked = flag_untestable_after_masking(trait_rows)
        counts = {
            f"it has {_SINGLE_ORIGIN_REASON}": ((trait_rows.origins < 2) & ~is_masked).sum(),
            "masking suspect sequences left fewer than two of its origins": is_masked.sum(),
        }
        lines += [
            f"In {count:,} of {len(trait_rows):,} genes no association with {trait} can be shown: {reason}."
            for reason, count in counts.items()
            if count
        ]
        states = set(dataset.taxon_state.sel(trait=trait).values) - {""}
        lines += _describe_genome_wide_shift(str(trait), states, trait_rows, settings.significance)
    return lines


def flag_untestable_after_masking(rows: pd.DataFrame) -> pd.Series:
    """Return a Boolean series, indexed like `rows`, that is true where masking left under two origins.

    Origins are the fewest changes on the tree that explain the trait, and masking excludes suspect sequences.
    `rows` are from summary.csv, with `origins` (after masking; missing gives false) and optionally
    `masked_origins`, the number that masking removed. A trait that only ever had one origin gives false.
    """
    origins = rows.origins.fillna(2)
    masked_origins = rows.masked_origins.fillna(0) if "masked_origins" in rows else 0
    return ((origins == 0) | ((origins == 1) & (masked_origins > 0))).astype(bool)


def describe_few_origins(dataset: xr.Dataset) -> list[str]:
    """Return a warning that names each trait of `dataset` with at least 2 but under `FEW_ORIGINS` origins.

    Origins are the fewest changes on the tree that explain the trait. `dataset` holds a gene study's stored
    results, with `origins` by gene and trait. The list has one sentence, or is empty if there is no such
    trait.
    """
    origins = dataset["origins"].values.reshape(dataset.sizes["gene"], -1)
    descriptions = []
    for trait, counts in zip(dataset["trait"].values, origins.T, strict=True):
        if len(low_counts := counts[(counts > 1) & (counts < FEW_ORIGINS)]):
            genes = f" in {len(low_counts):,} of {len(counts):,} genes" * (len(counts) > 1)
            descriptions.append(f"{trait} (no more than {low_counts.max():.0f} origins{genes})")
    if not descriptions:
        return []
    return [
        f"The test has little power for {format_truncated_list(descriptions, MAX_LISTED_TRAITS)}, "
        "so a result that is not significant is only weak evidence against an association."
    ]


def _select_primary_test_rows(analysed: pd.DataFrame) -> pd.DataFrame:
    """Return the rows of the main calibrated test in `analysed`: one for each gene and trait.

    `analysed` holds the rows of summary.csv with the status `ok`, with the column `test`; a test is
    calibrated where `calibration_replicates` is positive. The main test is the one with the shortest name,
    and needs a foreground only if every calibrated test does.
    """
    rows = analysed[analysed.calibration_replicates > 0]
    primary_test = min(set(rows.test), key=lambda name: (get_model(name).needs_foreground, len(name)))
    return rows[rows.test == primary_test]


def _describe_genome_wide_shift(
    trait: str, states: set[str], rows: pd.DataFrame, significance: float
) -> list[str]:
    """Return a list of one sentence on the median `omega_ratio` of the trait named `trait`.

    `omega_ratio` is dN/dS in the trait's other `states` over that in its background state, `commonest_state`.
    `rows` holds the trait's rows of summary.csv, one per gene, with those columns, `p_value` and
    `relative_p_value`. The 95% interval is distribution-free. The sentence also counts the p-values at or
    below `significance`. The list is empty if fewer than `MIN_GENE_COUNT` genes share a background state.
    """
    background_state = rows.commonest_state.mode().iloc[0]
    ratios = np.sort(rows.omega_ratio[rows.commonest_state == background_state].to_numpy())
    if len(ratios) < MIN_GENE_COUNT:
        return []
    interval_rank = math.floor(len(ratios) / 2 - 0.98 * math.sqrt(len(ratios)))
    significant_count, outlier_count = (
        (rows[name] <= significance).sum() for name in ("p_value", "relative_p_value")
    )
    derived_states = " or ".join(sorted(states - {background_state}))
    return [
        f"Across genes, dN/dS in lineages with {trait} = {derived_states} is {np.median(ratios):.2f} times "
        f"that in lineages with {trait} = {background_state} (median of {len(ratios):,} genes; 95% interval "
        f"{ratios[interval_rank - 1]:.2f} to {ratios[-interval_rank]:.2f}). "
        f"Genes with p ≤ {significance:g}: {significant_count:,}. Genes that are also more strongly "
        f"associated than the other genes (`relative_p_value` ≤ {significance:g}): {outlier_count:,}."
    ]


def _describe_masked_data(genes: pd.DataFrame) -> str:
    """Return a phrase that counts the masked sequences and codons in `genes`, one summary row per gene.

    Masked data are those that the trait test excluded as suspect. The columns `masked_sequence_count` and
    `masked_codon_count` are summed; results from before they were stored get a phrase without counts.
    """
    if "masked_codon_count" not in genes:  # absent before format 3
        return "the named codons, or the whole sequence where none are named"
    sequence_count, codon_count = genes.masked_sequence_count.sum(), genes.masked_codon_count.sum()
    sequences = f"{sequence_count:,} whole sequence{'s' * int(sequence_count > 1)}"
    codons = f"the named stretches ({codon_count:,} codons), but not the rest of their sequences"
    return " and ".join([sequences] * bool(sequence_count) + [codons] * bool(codon_count))


def collect_warnings(analysed: pd.DataFrame, settings: Settings) -> list[str]:
    """Return warnings on results that depend on one origin, tied statistics and suspect sequences.

    An origin is a change of the trait on the tree, and a tie is a simulated trait with the observed
    statistic. Each kind gives at most one warning. `analysed` holds the rows of summary.csv with the status
    `ok`, with the trait test's columns. `settings` supplies `significance` and `mask_suspects`.
    """
    rows, lines = _select_primary_test_rows(analysed), []
    origin_dependent = rows[
        rows.significant & (rows.origins > 2) & (rows.p_without_strongest_origin > settings.significance)
    ]
    if len(origin_dependent):
        genes = format_truncated_list(origin_dependent.gene.unique().tolist(), 3)
        lines.append(
            f"For {genes}, the association depends on one lineage: "
            "it is not significant without the trait's strongest origin."
        )
    tied = rows[
        (rows.origins > 1) & (rows.calibration_ties > settings.significance * rows.calibration_replicates)
    ]
    if len(tied):
        lines.append(
            f"For {format_truncated_list(tied.gene.unique().tolist(), 3)}, so many simulated "
            "traits gave exactly the same statistic as the real trait that the test could not be "
            "significant. The test needs more taxa, more origins or more amino-acid substitutions."
        )
    flagged = rows[rows.suspect_sequences != ""].drop_duplicates("gene")
    if len(flagged):
        subject = (
            f"in {format_truncated_list(flagged.gene.tolist(), 3)} (summary.csv names them)"
            if rows.gene.nunique() > 1
            else flagged.suspect_sequences.item()
        )
        treatment = (
            f"left out {_describe_masked_data(flagged)}"
            if settings.mask_suspects
            else "used them, because mask_suspects=false"
        )
        lines.append(
            f"Some sequences look like paralogs or are possibly misaligned: {subject}. "
            f"The trait test {treatment}; the fitted models used all the data."
        )
    return lines
