"""The tasks of a scan, which run on workers: map genes, score them, examine the leading ones, fit models."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from evobatch.association.genome.branch_model import (
    BranchCounts,
    BranchModel,
    count_branch_changes,
    fit_branch_model,
)
from evobatch.association.genome.gene_details import GeneDetails, GeneExaminer
from evobatch.association.genome.gene_scores import GeneScorer, GeneScores
from evobatch.association.genome.traits import CategoricalTrait, ContinuousTrait, ScanTrait
from evobatch.association.mapping.gene_map import FRAMESHIFT_SYMBOL, STOP_SYMBOL, GeneMap
from evobatch.association.mapping.mapper import map_gene
from evobatch.association.options import SCAN_HYPOTHESES, TraitTestOptions
from evobatch.errors import InputError
from evobatch.formats.molecular.newick import derive_node_names, format_newick, parse_newick
from evobatch.formats.molecular.sequence_files import decode_sequences
from evobatch.phylo.matching import NameMapping
from evobatch.phylo.tree import Tree
from evobatch.studies.common.gene_notes import convert_to_failure
from evobatch.studies.scan.gene_reading import GeneReader
from evobatch.studies.scan.genome_map import MappedGene
from evobatch.study_interface import TaskFailure


def map_genes(
    files: Sequence[tuple[bytes, str] | TaskFailure], reader: GeneReader, mask_suspects: bool
) -> list[MappedGene | TaskFailure]:
    """Return the map of each gene, or the reason why it has none.

    Each of `files` is the content of an alignment file with the text of its gene tree or "", or the failure
    to read them. `reader` parses them. Suspect sequences are named, and masked if `mask_suspects` is set.
    """
    node_names = derive_node_names(format_newick(reader.tree))

    def map_file(content: bytes, tree_text: str) -> MappedGene | TaskFailure:
        """Return the map of the alignment `content`, whose gene tree is `tree_text`, or its failure."""
        try:
            sequences = reader.read_gene(decode_sequences(content, allow_protein=True), tree_text)
        except InputError as error:
            return convert_to_failure(error)
        gene_map = map_gene(sequences, reader.tree)
        descriptions = [f"{node_names[tip]} (a very long branch)" for tip in gene_map.suspect_tips] + [
            f"{node_names[branch]} (changes crowded in sites {first + 1} to {last + 1})"
            for branch, first, last in gene_map.suspect_ranges.tolist()
        ]
        return _summarise_gene_map(
            gene_map if mask_suspects else gene_map.clear_suspects(), reader.tree, descriptions
        )

    return [file if isinstance(file, TaskFailure) else map_file(*file) for file in files]


def _summarise_gene_map(gene_map: GeneMap, tree: Tree, suspect_descriptions: list[str]) -> MappedGene:
    """Return the record that stores one gene: `gene_map` compressed, and its counts on the species `tree`.

    `suspect_descriptions` has a phrase for each sequence or site range that looks like a data error.
    """
    stop_counts, frameshift_counts = (
        gene_map.count_symbol_by_tip(symbol, tree.tip_count).astype(np.int32)
        for symbol in (STOP_SYMBOL, FRAMESHIFT_SYMBOL)
    )
    return MappedGene(
        content=gene_map.to_bytes(),
        count_arrays=tuple(count_branch_changes(gene_map, tree)),
        site_count=gene_map.site_count,
        sequence_counts=np.bincount(gene_map.sequence_tips, minlength=tree.tip_count).astype(np.int32),
        stop_counts=stop_counts,
        frameshift_counts=frameshift_counts,
        convergent_site_count=gene_map.count_convergent_sites(),
        suspect_descriptions=suspect_descriptions,
        masked_tip_count=len(gene_map.suspect_tips),
        masked_site_count=int((gene_map.suspect_ranges[:, 2] - gene_map.suspect_ranges[:, 1] + 1).sum()),
        notes=list(gene_map.notes),
    )


def score_genes(
    genes: Sequence[MappedGene],
    branch_model: BranchModel,
    traits: Sequence[ScanTrait],
    options: TraitTestOptions,
) -> list[GeneScores]:
    """Return one `GeneScores` per entry of `traits`, each of which covers all `genes` in order.

    `branch_model` gives the changes to expect on each branch. `options` gives the hypotheses, and as
    `max_simulations` the number of simulated traits against which each gene is also scored.
    """
    scorer = GeneScorer(
        [GeneMap.from_bytes(gene.content) for gene in genes],
        BranchCounts.from_genes(gene.counts for gene in genes),
        branch_model,
        options.hypotheses,
    )
    return [scorer.score_trait(trait, options.max_simulations) for trait in traits]


def examine_genes(
    genes: Sequence[tuple[MappedGene, str, bool]],
    branch_model: BranchModel,
    trait: ScanTrait,
    options: TraitTestOptions,
) -> list[GeneDetails]:
    """Return, for each of `genes` in order, its site tests and its evidence by origin of `trait`.

    Each of `genes` is (mapped gene, name of its strongest hypothesis, whether it is significant).
    `branch_model` gives the changes to expect on each branch, and `options` the hypotheses and thresholds.
    """
    examiner = GeneExaminer(trait, branch_model, options)
    return [
        examiner.examine(GeneMap.from_bytes(gene.content), hypothesis, is_significant=is_significant)
        for gene, hypothesis, is_significant in genes
    ]


def warm_up_mapping() -> None:
    """Compile the kernels of the first pass on a minimal gene."""
    _map_minimal_gene()


def warm_up_scoring() -> None:
    """Compile the kernels of the second pass on a minimal gene."""
    tree, gene = _map_minimal_gene()
    model, no_design = fit_branch_model(BranchCounts.from_genes([gene.counts]), tree), np.empty((4, 0))
    traits = [
        CategoricalTrait(model.tree, np.arange(4) % 2, no_design, 0),
        ContinuousTrait(model.tree, np.arange(4.0), no_design, 0),
    ]
    score_genes(
        [gene], model, traits, replace(TraitTestOptions(max_simulations=19), hypotheses=SCAN_HYPOTHESES)
    )


def _map_minimal_gene() -> tuple[Tree, MappedGene]:
    """Return a tree of four species, and the map of a protein on it."""
    reader = GeneReader(parse_newick("((a,b),(c,d));"), NameMapping(), 1, complete_columns=False)
    [gene] = map_genes([(b">a\nLE\n>b\nFE\n>c\nLE\n>d\nFE\n", "")], reader, mask_suspects=True)
    assert isinstance(gene, MappedGene)
    return reader.tree, gene
