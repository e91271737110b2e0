"""Converts the results of a scan to blocks of results.nc: genes, gene sets and the species tree."""

from collections.abc import Iterator, Sequence

import numpy as np
from scipy.special import ndtri

from evobatch.association.branch_weights import CHANGED_ROW
from evobatch.association.genome.branch_model import BranchCounts
from evobatch.association.genome.gene_scores import CONVERGENCE_PART, SITES_PART, GeneScores
from evobatch.association.options import LOSS_HYPOTHESIS, RATE_HYPOTHESIS
from evobatch.formats.molecular.newick import derive_node_names, format_newick
from evobatch.studies.common.gene_notes import STATUS_OK
from evobatch.studies.scan.detail_blocks import DetailBlockBuilder
from evobatch.studies.scan.genome_map import MappedGene
from evobatch.studies.scan.rounds import ScanRounds
from evobatch.studies.scan.variables import define_scan_variables
from evobatch.study_interface import Block, TaskFailure

_INTERVAL_Z_SCORE = float(ndtri(0.975))
_PART_BY_VARIABLE = {
    "sites_score": SITES_PART,
    "convergence_score": CONVERGENCE_PART,
    "loss_score": LOSS_HYPOTHESIS,
    "rate_score": RATE_HYPOTHESIS,
}


def iter_scan_blocks(rounds: ScanRounds) -> Iterator[Block]:
    """Yield the blocks of the finished scan `rounds`: its genes in order, then its tree, traits and sets.

    A block is a dict of arrays or lists by the name of a variable in results.nc. With one trait, the results
    of genes, sites and sets have no `trait` axis.
    """
    trait_names = [trait.name for trait in rounds.plan.traits]
    wide_variables, variables = (
        define_scan_variables(has_multiple_traits=flag) for flag in (True, len(trait_names) > 1)
    )
    for block in _iter_wide_blocks(rounds):
        if len(trait_names) == 1:
            block.pop("trait_status", None)
        yield {"trait": trait_names} | {
            name: values
            if wide_variables[name] == variables[name]
            else np.asarray(values).squeeze(wide_variables[name].dimensions.index("trait"))
            for name, values in block.items()
        }


def _iter_wide_blocks(rounds: ScanRounds) -> Iterator[Block]:
    """Yield the blocks of `rounds`, in which every result has a `trait` axis even if there is one trait.

    `rounds` is a finished scan, and a block is a dict of values by variable of results.nc. The genes come
    first, in order; then, if any was scored, the species tree and any gene sets.
    """
    plan, next_index, first_row = rounds.plan, 0, 0
    for chunk in [*rounds.chunks, []]:
        scores = rounds.load_scores(chunk) if chunk else []
        # A gene that was not mapped lies between the mapped ones, so a chunk is stored in runs without one.
        for run in np.split(np.arange(len(chunk)), np.flatnonzero(np.diff(chunk) > 1) + 1):
            gene_indices = [chunk[position] for position in run]
            for gene_index in range(next_index, gene_indices[0] if chunk else len(plan.outline.entries)):
                yield _build_failure_block(rounds, gene_index, rounds.load_gene(gene_index))
            if isinstance(scores, TaskFailure):
                yield from (_build_failure_block(rounds, gene_index, scores) for gene_index in gene_indices)
            elif chunk:
                rows = slice(first_row, first_row := first_row + len(run))
                yield _build_gene_block(rounds, gene_indices, rows, scores, slice(run[0], run[-1] + 1))
            next_index = gene_indices[-1] + 1 if chunk else next_index
    if rounds.scored_genes:
        yield _build_tree_block(rounds)
        if plan.gene_sets:
            yield _build_gene_set_block(rounds)


def _build_failure_block(rounds: ScanRounds, gene_index: int, failure: MappedGene | TaskFailure) -> Block:
    """Return the values, by variable of results.nc, of one gene that could not be analysed.

    `gene_index` counts all genes of the scan `rounds`. `failure` must be a `TaskFailure`, whose reason
    becomes the gene's `status` and `trait_status`. Its taxon and site counts are 0.
    """
    assert isinstance(failure, TaskFailure)
    return {
        "gene": [rounds.plan.outline.entries[gene_index].name],
        "gene_index": [gene_index],
        "status": [failure.reason],
        "trait_status": [[failure.reason] * len(rounds.plan.traits)],
        "taxon_count": [0],
        "site_count": [0],
    }


def _build_gene_block(
    rounds: ScanRounds,
    gene_indices: Sequence[int],
    rows: slice,
    scores: Sequence[GeneScores],
    positions: slice,
) -> Block:
    """Return the values, by variable of results.nc, of consecutive genes of the finished scan `rounds`.

    `gene_indices` are their indices among all genes, and `rows` selects them among the scored genes, which
    `rounds.trait_results` covers. `scores` has one entry per trait for the chunk of genes that was scored
    together, and `positions` selects them within that chunk.
    """
    plan, results, models = rounds.plan, rounds.trait_results, rounds.trait_models
    genes = list(map(rounds.load_mapped_gene, gene_indices))
    counts, site_counts = (
        BranchCounts.from_genes(gene.counts for gene in genes),
        [gene.site_count for gene in genes],
    )
    stops, frameshifts = (
        np.array([gene.stop_counts for gene in genes]),
        np.array([gene.frameshift_counts for gene in genes]),
    )
    is_disrupted, tip_count = stops + frameshifts > 0, plan.outline.tree.tip_count
    has_trait = np.column_stack([model.flag_derived_tips() for model in models])

    def stack_scores(field: str) -> np.ndarray:
        """Return the `field` of `scores` for these genes, with shape (gene, trait, ...)."""
        return np.stack([getattr(trait_scores, field)[positions] for trait_scores in scores], axis=1)

    def stack_sites(field: str) -> np.ndarray:
        """Return the `field` of `scores` for the sites of these genes, with shape (site, trait)."""
        return np.column_stack(
            [np.concatenate(getattr(trait_scores, field)[positions]) for trait_scores in scores]
        )

    log_ratios, margins = stack_scores("log_rate_ratios"), _INTERVAL_Z_SCORE * stack_scores("log_rate_errors")
    no_scores = np.full(len(rounds.scored_genes), np.nan)
    block: Block = {
        name: np.column_stack([result.genes.part_scores.get(part, no_scores)[rows] for result in results])
        for name, part in _PART_BY_VARIABLE.items()
    }
    background_states = [
        "" if trait.is_continuous else trait.states[np.argmax(model.known_tip_mask & ~is_derived)]
        for trait, model, is_derived in zip(plan.traits, models, has_trait.T, strict=True)
    ]
    origin_counts = stack_scores("origin_counts")
    block |= {
        "gene": [plan.outline.entries[index].name for index in gene_indices],
        "gene_index": gene_indices,
        "status": [STATUS_OK] * len(genes),
        "trait_status": np.full((len(genes), len(scores)), STATUS_OK),
        "notes": ["\n".join(gene.notes) for gene in genes],
        "taxon_count": [gene.sequence_counts.sum() for gene in genes],
        "site_count": site_counts,
        "tree_length": counts.changes.sum(axis=1) / site_counts,
        "convergent_sites": [gene.convergent_site_count for gene in genes],
        "suspect_sequences": ["; ".join(gene.suspect_descriptions) for gene in genes],
        "masked_sequence_count": [gene.masked_tip_count for gene in genes],
        "masked_codon_count": [gene.masked_site_count for gene in genes],
        "has_sequence": np.array([gene.sequence_counts[:tip_count] for gene in genes]) > 0,
        "stop_count": stops,
        "frameshift_count": frameshifts,
        "disrupted_taxa": is_disrupted.sum(axis=1),
        "disrupted_taxa_with_trait": is_disrupted.astype(np.float32) @ has_trait,
        "observed_changes": counts.changes,
        "expected_changes": rounds.branch_model.compute_expected_changes(counts),
        "association_score": np.column_stack([result.genes.scores[rows] for result in results]),
        "direction": np.select([block["rate_score"] > 0, block["rate_score"] < 0], ["faster", "slower"], ""),
        "rate_ratio": np.exp(log_ratios),
        "rate_ratio_lower": np.exp(log_ratios - margins),
        "rate_ratio_upper": np.exp(log_ratios + margins),
        "commonest_state": [background_states] * len(genes),
        "origins": np.where(origin_counts < 0, np.nan, origin_counts),
        "hypothesis": list(plan.options.hypotheses),
        "hypothesis_p_value": stack_scores("hypothesis_p_values"),
        "strongest_hypothesis": np.array(plan.options.hypotheses)[stack_scores("strongest_hypotheses")],
        "site": np.concatenate([np.arange(1, count + 1, dtype=np.int32) for count in site_counts]),
        "site_gene": np.repeat(np.array(gene_indices, np.int32), site_counts),
        "site_score": stack_sites("site_scores"),
        "site_p_value": stack_sites("site_p_values"),
        **({} if plan.outline.is_protein else {"omega_ratio": stack_scores("omega_ratios")}),
    }
    return DetailBlockBuilder(rounds, genes, rows, block).build_block()


def _build_tree_block(rounds: ScanRounds) -> Block:
    """Return the block of the species tree of the scan `rounds`, with each trait's states and history.

    The block is a dict of values by variable of results.nc: `taxon`, `taxon_state`, `trait_type`,
    `trait_origins`, `branch` and the `branch_*` variables.
    """
    tree, traits, models = rounds.branch_model.tree, rounds.plan.traits, rounds.trait_models
    parents = tree.parent_indices[:-1]
    return {
        "taxon": list(tree.tip_names),
        "taxon_state": np.array([trait.states for trait in traits], dtype=object).T,
        "trait_type": ["continuous" if trait.is_continuous else "categorical" for trait in traits],
        "trait_origins": [np.nan if model.is_continuous else model.origin_count for model in models],
        "branch": derive_node_names(format_newick(tree))[:-1],
        "branch_parent": np.where(parents == tree.root_index, -1, parents),
        "branch_length": tree.branch_lengths / tree.branch_lengths.sum(),
        "branch_level": np.column_stack([model.observed_weights[model.level_row, :, 0] for model in models]),
        "branch_is_origin": np.column_stack([model.origin_mask for model in models]),
        "branch_change_prior": np.column_stack(
            [
                model.observed_weights[CHANGED_ROW, :, 0] * (np.nan if model.is_continuous else 1)
                for model in models
            ]
        ),
    }


def _build_gene_set_block(rounds: ScanRounds) -> Block:
    """Return the `gene_set*` variables of results.nc by name, for the finished scan `rounds`.

    The sets' names and sizes have shape (set,); their scores, p-values, q-values and best genes (set, trait).
    """
    gene_sets = rounds.plan.gene_sets
    assert gene_sets
    names = np.array(rounds.plan.outline.genes, dtype=object)[rounds.scored_genes]
    results = [result.gene_sets for result in rounds.trait_results if result.gene_sets]
    no_scores = np.full(len(gene_sets.names), np.nan)
    return {
        "gene_set": gene_sets.names,
        "gene_set_size": gene_sets.membership[:, rounds.scored_genes].sum(axis=1),
        "gene_set_score": np.column_stack([result.scores for result in results]),
        "gene_set_rate_score": np.column_stack(
            [result.part_scores.get(RATE_HYPOTHESIS, no_scores) for result in results]
        ),
        "gene_set_p_value": np.column_stack([result.relative_p_values for result in results]),
        "gene_set_q_value": np.column_stack([result.q_values for result in results]),
        "gene_set_leading_genes": np.array(
            [[", ".join(names[rows]) for rows in result.leading_genes] for result in rounds.trait_results],
            dtype=object,
        ).T,
    }
