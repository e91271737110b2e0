"""The results of all genes and gene sets for one trait, once every gene has been scored."""

from collections.abc import Iterable
from dataclasses import dataclass, replace

import numpy as np
from scipy.sparse import csr_array

from evobatch.association.empirical_null import MIN_GENE_COUNT
from evobatch.association.genome.calibration import (
    Calibration,
    calibrate_rows,
    compute_per_gene_p_values,
    remove_trait_shifts,
    standardise_genes,
    standardise_with_margin,
)
from evobatch.association.genome.gene_scores import GeneScores
from evobatch.association.genome.gene_sets import calibrate_gene_sets, list_leading_genes
from evobatch.association.genome.traits import ScanTrait
from evobatch.codon.significance import compute_q_values
from evobatch.numerics.arrays import Float64Array, IntArray

# Fewer origins cannot be told from anything else about their lineage.
MIN_ORIGINS = 2


@dataclass(frozen=True)
class TraitResult:
    """One trait's results. Arrays by gene cover the genes that were scored, in order."""

    genes: Calibration
    p_values: Float64Array  # against the gene's own simulated traits
    strongest_hypotheses: IntArray  # indices into the hypotheses that were tested
    gene_sets: Calibration | None
    leading_genes: list[IntArray]  # for each gene set, the indices of its best genes


def calibrate_trait(
    chunks: Iterable[GeneScores], trait: ScanTrait, membership: csr_array | None
) -> TraitResult:
    """Return the scores, p-values and q-values of all genes, and of any gene sets, for one `trait`.

    `chunks` has the scores of successive groups of genes, whose order the result keeps. `membership`
    (set, gene) is 1 for a member, or None without sets. A gene with data for fewer than `MIN_ORIGINS` changes
    of a categorical trait has p-values of 1. Having no data is no evidence against it, so it gets the median
    score. If that is so for all genes, they keep their own scores, which rank them for the one lineage.
    """
    chunk_parts, chunk_margin_scores, hypotheses, origin_counts = [], [], [], []
    for scores in chunks:
        chunk_parts.append(standardise_genes(scores.statistics))
        chunk_margin_scores.append(standardise_with_margin(scores.statistics, scores.margin))
        hypotheses.append(scores.strongest_hypotheses)
        origin_counts.append(scores.origin_counts)
    parts = {
        name: np.concatenate([chunk.pop(name) for chunk in chunk_parts]) for name in list(chunk_parts[0])
    }
    is_testable = (np.concatenate(origin_counts) >= MIN_ORIGINS) | trait.is_continuous
    has_testable_genes = bool(is_testable.any())
    rows = is_testable if has_testable_genes else ~is_testable
    parts = {name: values[rows] for name, values in parts.items()}
    margin_scores = {
        name: np.concatenate([chunk[name] for chunk in chunk_margin_scores])[rows]
        for name in chunk_margin_scores[0]
    }
    p_values = compute_per_gene_p_values(parts, margin_scores, is_continuous=trait.is_continuous)
    parts = remove_trait_shifts(parts)
    genes = calibrate_rows(parts, is_continuous=trait.is_continuous)

    def expand(values: Float64Array, default: float) -> Float64Array:
        """Return an array (gene,) with `values` at the calibrated genes, and `default` elsewhere."""
        expanded = np.full(len(rows), default)
        expanded[rows] = values
        return expanded

    genes = Calibration(
        expand(genes.scores, float(np.median(genes.scores))),
        {name: expand(scores, 0.0) for name, scores in genes.part_scores.items()},
        *(
            np.where(is_testable, expand(values, 1.0), 1.0)
            for values in (genes.relative_p_values, genes.q_values)
        ),
    )
    gene_sets, leading_genes = None, []
    if membership is not None:
        gene_sets = calibrate_gene_sets(
            membership[:, np.flatnonzero(rows)], parts, is_continuous=trait.is_continuous
        )
        leading_genes = list_leading_genes(membership, genes)
        if not has_testable_genes:
            ones = np.ones(len(leading_genes))
            gene_sets = gene_sets._replace(relative_p_values=ones, q_values=ones)
    p_values = np.where(is_testable, expand(p_values, 1.0), 1.0)
    return TraitResult(genes, p_values, np.concatenate(hypotheses), gene_sets, leading_genes)


def adjust_small_scan(results: list[TraitResult]) -> list[TraitResult]:
    """Return the `results` of all traits, with other q-values if the genes are too few to be compared.

    Those are Benjamini and Hochberg's, over all genes and traits, and there are no relative p-values.
    """
    if len(results[0].p_values) >= MIN_GENE_COUNT:
        return results
    q_values = compute_q_values(np.concatenate([result.p_values for result in results])).reshape(
        len(results), -1
    )
    return [
        replace(
            result, genes=result.genes._replace(q_values=row, relative_p_values=np.full(len(row), np.nan))
        )
        for result, row in zip(results, q_values, strict=True)
    ]
