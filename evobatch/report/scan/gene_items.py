"""The figures and tables of one gene of a scan. `gene` is always a dataset of one gene and one trait."""

from collections.abc import Iterator
from functools import partial

import numpy as np
import pandas as pd
import xarray as xr
from matplotlib.figure import Figure

from evobatch.association.null_distribution import MIN_SIMULATIONS
from evobatch.association.options import LOSS_HYPOTHESIS, RATE_HYPOTHESIS, SITE_HYPOTHESES
from evobatch.codon.significance import compute_p_value_floor
from evobatch.report.genes.fit_tables import iter_fit_tables
from evobatch.report.genes.site_descriptions import PATTERN_CAPTION, describe_site_patterns
from evobatch.report.genes.sites import MAX_PLOTTED_SITES, get_p_value_floor, plot_site_scores
from evobatch.report.items import ReportFigure, ReportItem, ReportTable
from evobatch.report.scan.rate_tree import plot_rate_tree
from evobatch.studies.scan.detail_blocks import FLANKING_SITE_COUNT, select_best_sites
from evobatch.studies.scan.findings import describe_contrast
from evobatch.studies.scan.tables import build_loss_table


def iter_gene_items(gene: xr.Dataset, name_suffix: str, title_suffix: str) -> Iterator[ReportItem]:
    """Yield the figures and tables of the report page of `gene`, a scan's dataset of one gene and trait.

    They are the tree, the p-values by hypothesis and, where there are any, the trait's origins, the best
    sites, the stops and frameshifts, and the model fits. `name_suffix` ends each figure's name, and
    `title_suffix` each title.
    """
    discovered = np.flatnonzero((gene.site_discovered == 1).any("component").values)
    best_sites = select_best_sites(gene.site_score.values)
    columns = _select_columns(gene, best_sites)
    yield ReportFigure(
        f"tree{name_suffix}",
        f"The gene's rate on every branch{', and its best sites' * bool(columns)}{title_suffix}",
        "Branch lengths come from all genes. A branch's colour shows this gene's relative rate: (observed "
        "amino-acid changes + 1) / (expected changes + 1). Species without data for the gene are grey."
        + " Beside the tree is the alignment around the best sites, whose numbers have a star."
        * bool(columns),
        partial(plot_rate_tree, gene, columns),
        tip_names=gene.taxon.values.tolist(),
    )
    yield ReportTable(
        f"Kinds of evidence{title_suffix}",
        "Each p-value tests one kind of association. It is not corrected for testing the other kinds or "
        "the other genes.",
        _build_hypothesis_table(gene),
        p_value_floor=get_p_value_floor(gene),
    )
    if "branch_origin_share" in gene and (shares := gene.branch_origin_share[0].to_series().dropna()).size:
        yield ReportTable(
            f"Origins of the trait{title_suffix}",
            "The trait changed on each of these branches. The last column is the proportion of the gene's "
            "strongest signal that each change contributes.",
            shares.sort_values(ascending=False).rename("share of the evidence").reset_index(),
            decimals={"share of the evidence": 2},
        )
    listed_sites = discovered if len(discovered) else best_sites
    if len(listed_sites):
        sites = _build_site_table(gene, listed_sites)
        yield ReportTable(
            f"{'Discovered sites' if len(discovered) else 'Best sites, not significant'}{title_suffix}",
            (
                "The strongest sites come first."
                if len(discovered)
                else "No site of this gene is significant, and chance alone may explain these."
            )
            + PATTERN_CAPTION * ("pattern" in sites)
            + " A→S ×3 means that A changed to S on three branches."
            * any(name.startswith("changes") for name in sites),
            sites,
            p_value_floor=min(get_p_value_floor(gene), float(compute_p_value_floor(MIN_SIMULATIONS))),
        )
        yield ReportFigure(
            f"site_scores{name_suffix}",
            f"Evidence along the gene{title_suffix}",
            "A site with a score above zero has substitutions that are more probable if it is associated "
            "with the trait than if it is not.",
            partial(
                _plot_site_scores,
                gene,
                sites.head(3 * MAX_PLOTTED_SITES),
                is_significant=bool(len(discovered)),
            ),
        )
    if len(losses := build_loss_table(gene).drop(columns="gene")):
        yield ReportTable(
            f"Premature stops and frameshifts{title_suffix}",
            "A gene that has lost its function accumulates stops and frameshifts, but errors of assembly "
            "cause them too. Check them in the genome before you rely on them.",
            losses.rename(columns={"stop_count": "stops", "frameshift_count": "frameshifts"}),
        )
    if "log_likelihood" in gene and gene.log_likelihood.notnull().any():
        yield from iter_fit_tables(gene, title_suffix)


def _plot_site_scores(gene: xr.Dataset, sites: pd.DataFrame, *, is_significant: bool) -> Figure:
    """Return a figure of the score of each site of `gene`, a scan's dataset of one gene and one trait.

    The sites whose numbers, from 1, are in the "site" column of `sites` are marked: as discovered if
    `is_significant`, and otherwise as the best sites.
    """
    figure = plot_site_scores(gene, sites.rename(columns={"site": "codon"}), is_significant=is_significant)
    figure.axes[0].set_xlabel("Site of the alignment")
    figure.legends[0].get_texts()[0].set_text(f"Site (n = {gene.sizes['site']:,})")
    return figure


def _select_columns(gene: xr.Dataset, best_sites: np.ndarray) -> dict[str, str]:
    """Return the alignment columns within `FLANKING_SITE_COUNT` of the 0-based indices `best_sites`.

    `gene` is a scan's dataset of one gene and one trait. A key is the site's number from 1, with " ★" for a
    best site, and its value has one letter per taxon. The dict is empty unless `gene` stores every best
    site's column.
    """
    if "column_site" not in gene:
        return {}
    column_by_site = dict(
        zip(gene.column_site.values.astype(int) - 1, gene.column_amino_acids.values, strict=True)
    )
    if not set(best_sites) <= column_by_site.keys():
        return {}
    return {
        f"{site + 1}{' ★' * (site in best_sites)}": str(residues).ljust(gene.sizes["taxon"])
        for site, residues in column_by_site.items()
        if abs(best_sites - site).min(initial=np.iinfo(int).max) <= FLANKING_SITE_COUNT
    }


def _build_hypothesis_table(gene: xr.Dataset) -> pd.DataFrame:
    """Return a row for each hypothesis that was tested for `gene`, with its meaning and its p-value.

    `gene` is a scan's dataset of one gene and one trait. The columns are "hypothesis", "meaning" and
    "p-value", and the smallest p-value is first.
    """
    contrast = describe_contrast(gene)
    meanings = {
        name: f"Sites {hypothesis.finding.format(contrast=contrast)}"
        for name, hypothesis in SITE_HYPOTHESES.items()
    }
    meanings |= {
        RATE_HYPOTHESIS: f"The whole gene changes faster, or slower, {contrast}",
        LOSS_HYPOTHESIS: "Stops and frameshifts follow the trait",
    }
    p_values = gene.hypothesis_p_value[0].to_series().dropna().sort_values(kind="stable")
    return pd.DataFrame(
        {
            "hypothesis": p_values.index,
            "meaning": p_values.index.map(meanings),
            "p-value": p_values.to_numpy(),
        }
    )


def _build_site_table(gene: xr.Dataset, site_indices: np.ndarray) -> pd.DataFrame:
    """Return a row for each of the 0-based `site_indices`, by descending score.

    `gene` is a scan's dataset of one gene and one trait. The columns, where they have values, are "site"
    (from 1), "in the reference", "score", "p-value", "q-value", "pattern" and the commonest substitutions:
    "changes" for a continuous trait, or else "changes with the trait".
    """
    sites = gene.isel(site=site_indices).sortby("site_score", ascending=False)
    headings = {
        "site": "site",
        "reference_site": "in the reference",
        "site_score": "score",
        "site_p_value": "p-value",
        "site_q_value": "q-value",
    }
    table = pd.DataFrame({heading: sites[name].values for name, heading in headings.items() if name in sites})
    table["pattern"] = describe_site_patterns(sites)
    if "site_change_site" in gene:
        is_listed = (gene.site_change_probability.values > 0.5) & (
            (gene.branch_level.values[gene.site_change_branch.values.astype(int), 0] > 0.5)
            | (gene.trait_type.item() == "continuous")
        )
        changes = pd.Series(
            np.char.add(
                np.char.add(gene.site_change_from.values.astype(str), "→"),
                gene.site_change_to.values.astype(str),
            )
        )
        heading = "changes" if gene.trait_type.item() == "continuous" else "changes with the trait"
        table[heading] = [
            ", ".join(
                f"{change} ×{count}"
                for change, count in changes[is_listed & (gene.site_change_site.values == site)]
                .value_counts()
                .head(4)
                .items()
            )
            for site in table["site"]
        ]
    return (
        table.replace("", np.nan)
        .dropna(axis=1, how="all")
        .astype({"site": int})
        .pipe(
            lambda frame: frame.astype(
                dict.fromkeys(frame.columns.intersection(["in the reference"]), "Int64")
            )
        )
    )
