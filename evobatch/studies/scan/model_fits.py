"""The task that fits the codon models to one gene of a scan, from its stored codons."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from evobatch.association.mapping.gene_map import GeneMap
from evobatch.codon.analysis import GeneAnalyser
from evobatch.codon.confirmation import confirm_tests
from evobatch.codon.models.analysis_plan import AnalysisOptions
from evobatch.codon.records import GeneAnalysis
from evobatch.errors import InputError
from evobatch.formats.molecular.newick import parse_newick
from evobatch.numerics.arrays import BoolArray
from evobatch.phylo.alignment import ANY_NUCLEOTIDE, CodonAlignment
from evobatch.phylo.labels import encode_branch_labels, label_branches, remove_background_labels
from evobatch.phylo.trait.model import encode_states, find_modal_state_code
from evobatch.phylo.tree import Tree
from evobatch.studies.common.gene_notes import convert_to_failure
from evobatch.study_interface import TaskFailure


def fit_gene(
    content: bytes,
    species_tree: Tree,
    states: Sequence[str],
    origin_mask: BoolArray,
    genetic_code: int,
    options: AnalysisOptions,
) -> tuple[GeneAnalysis, BoolArray] | TaskFailure:
    """Fit the models of `options` to one codon gene, on its own tree or on the pruned `species_tree`.

    Parameters
    ----------
    content
        The gene's `GeneMap`, as bytes.
    species_tree
        The user's tree, with the labels that the models use.
    states, origin_mask
        The trait's state in each species, or "", and its changes (branch,) in the scan's history. These are
        the foreground of a model that needs one, unless the tree has labels.
    genetic_code
        The NCBI number of the translation table.
    options
        The models and their settings.

    Returns
    -------
    tuple or TaskFailure
        The fits, and the mask (site,) of the columns that they cover; or the reason why there are none.
    """
    gene_map, foreground = GeneMap.from_bytes(content), None
    if gene_map.gene_tree:
        tree = parse_newick(gene_map.gene_tree)
    else:
        species = [species_tree.tip_names[tip] for tip in gene_map.sequence_tips]
        tree = remove_background_labels(species_tree.prune(species))
        foreground = encode_branch_labels(label_branches(species_tree, origin_mask).prune(species)) > 0
    has_data = (gene_map.base_sets != ANY_NUCLEOTIDE).any(axis=(0, 2))
    codons = np.ascontiguousarray(gene_map.base_sets[:, has_data])
    alignment = CodonAlignment(tree.tip_names, codons, np.flatnonzero(has_data) + 1, genetic_code)
    tip_states = [states[tip] for tip in gene_map.sequence_tips]
    trait = encode_states(tip_states)
    # The scan decides which tests reject, so the models list their best sites for every class.
    options = replace(options, significance=1.0)
    try:
        analyser = GeneAnalyser(alignment, tree)
        background_code = find_modal_state_code(tip_states, states) if any(tip_states) else None
        analysis = analyser.analyse(trait, options, foreground, background_code)
        return confirm_tests(analyser, analysis, options), has_data
    except InputError as error:
        return convert_to_failure(error)
