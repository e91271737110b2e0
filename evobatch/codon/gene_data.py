"""Preparation of a gene from an alignment file: its codons, tree and traits, matched by taxon name."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace

import numpy as np

from evobatch.codon.codeml_reading import drop_stop_columns, expand_dots, resolve_tip_numbers
from evobatch.codon.reading_frame import build_codon_alignment
from evobatch.errors import InputError
from evobatch.formats.molecular.newick import format_newick, parse_newick
from evobatch.formats.molecular.sequence_files import decode_sequences
from evobatch.formats.molecular.sequences import RawAlignment
from evobatch.numerics.arrays import IntArray
from evobatch.phylo.alignment import CodonAlignment
from evobatch.phylo.labels import remove_background_labels, select_foreground, select_history_labels
from evobatch.phylo.matching import NameMapping, match_states, match_tips
from evobatch.phylo.rooting import apply_rooting
from evobatch.phylo.trait.model import encode_states, find_modal_state_code
from evobatch.phylo.tree import Tree


@dataclass(frozen=True, kw_only=True)
class GeneInputConfig:
    """How every gene of a run is read, and the tree and traits that they have in common."""

    tree: Tree | None  # None where each alignment brings its own
    genetic_code: int
    complete_columns: bool = False
    codeml_reading: bool = False  # whether the rules of `codeml_reading` apply
    outgroup: tuple[str, ...] = ()
    foreground: tuple[str, ...] = ()
    needs_trait: bool = False
    needs_foreground: bool = False
    allows_multiple_labels: bool = False  # whether labels stay distinct, unless `foreground` selects some
    has_labelled_history: bool = False
    is_tree_prepared: bool = False  # whether `prepare_tree` has been applied, once for all genes
    name_mapping: NameMapping = field(default_factory=NameMapping)
    trait_names: tuple[str, ...] = ()
    states_by_taxon: Mapping[str, tuple[str, ...]] | None = None  # by taxon, then trait; "" is unknown
    unlisted_state: str | None = None  # of taxa that are not in `states_by_taxon`, where that is allowed

    def prepare_tree(self, tree: Tree) -> Tree:
        """Return `tree` rooted on `outgroup`, with only the branch labels that the models use."""
        if self.needs_foreground and (self.foreground or not self.allows_multiple_labels):
            tree = select_foreground(tree, self.foreground)
        elif self.has_labelled_history:
            tree = select_history_labels(tree)
        elif not self.needs_foreground:
            tree = replace(tree, branch_labels=("",) * tree.branch_count)
        needs_root = self.needs_trait or (bool(self.trait_names) and not any(tree.branch_labels))
        return apply_rooting(tree, self.outgroup, needs_root=needs_root)


@dataclass(frozen=True)
class GeneData:
    """A validated gene: its alignment, pruned tree and trait states, with notes on what was modified."""

    alignment: CodonAlignment  # in the order of the tips, and with their names
    tree: Tree  # numbered as it is when read back from Newick
    tip_states: list[tuple[str, ...]]  # by tip, then trait
    notes: list[str]
    raw_sequences: RawAlignment  # as in the file
    tip_by_sequence: Mapping[str, str]  # the tip name for each name in `raw_sequences`
    config: GeneInputConfig

    def encode_trait(self, trait_index: int) -> IntArray:
        """Return the state codes (tip,) of the trait at `trait_index`, with -1 for unknown.

        Raises `InputError` if fewer than two states occur. `trait_index` is an index into the run's
        `trait_names`.
        """
        states = [tip_states[trait_index] for tip_states in self.tip_states]
        if (trait := encode_states(states)).max() < 1:
            description = f"only one state, {max(states)!r}," if any(states) else "no known state"
            raise InputError(f"the trait has {description} among this gene's taxa; it needs at least two.")
        return trait

    def find_background_code(self, trait_index: int) -> int:
        """Return the code, under `encode_trait(trait_index)`, of the state that is not the foreground.

        It is the state of the taxa that a list omits, or else the commonest in the whole table of traits, so
        that a gene which lacks some taxa has the same foreground as the others.
        """
        unlisted_state, states_by_taxon = self.config.unlisted_state, self.config.states_by_taxon or {}
        table_states = (states[trait_index] for states in states_by_taxon.values())
        return find_modal_state_code(
            [states[trait_index] for states in self.tip_states],
            [unlisted_state] if unlisted_state else table_states,
        )


def convert_to_codons(sequences: RawAlignment, config: GeneInputConfig) -> tuple[CodonAlignment, list[str]]:
    """Return the codons of `sequences` under the rules of `config`, and notes on what was modified."""
    sequences = expand_dots(sequences) if config.codeml_reading else sequences
    alignment, notes = build_codon_alignment(
        sequences, genetic_code=config.genetic_code, complete_columns=config.complete_columns
    )
    alignment, stop_notes = (
        drop_stop_columns(alignment, sequences) if config.codeml_reading else (alignment, [])
    )
    return alignment, notes + stop_notes


def prepare_gene(content: bytes, config: GeneInputConfig) -> GeneData:
    """Parse and validate an alignment, and match its sequences to the tree and traits.

    Parameters
    ----------
    content
        The bytes of a file of aligned nucleotides, such as FASTA, PHYLIP or NEXUS. It may be gzipped.
    config
        The run's input settings, tree and traits.

    Returns
    -------
    GeneData
        With the tree pruned to the sequences that have data.

    Raises
    ------
    InputError
        With the problems of the sequences and of their names together.
    """
    sequences = decode_sequences(content, include_tree=config.tree is None)
    problems: list[str] = []
    try:
        alignment, notes = convert_to_codons(sequences, config)
    except InputError as error:
        problems += error.problems
    try:
        if (tree := config.tree or sequences.tree) is None:
            raise InputError("holds no tree, so give one with tree=FILE.")
        tree, number_notes = (
            resolve_tip_numbers(tree, list(map(config.name_mapping, sequences.names)))
            if config.codeml_reading
            else (tree, [])
        )
        match = match_tips(tree, sequences.names, config.name_mapping)
        tree, tip_by_sequence, problems = match.tree, match.tip_by_sequence, problems + match.problems
        if not config.is_tree_prepared:
            outgroup = tuple(match.name_by_tip_number.get(name, name) for name in config.outgroup)
            tree = replace(config, outgroup=outgroup).prepare_tree(tree)
        states, trait_notes = (
            ({}, [])
            if config.states_by_taxon is None
            else match_states(tip_by_sequence, config.states_by_taxon, config.unlisted_state)
        )
    except InputError as error:
        problems += error.problems
    if problems or tree is None:
        raise InputError(*problems)

    alignment = replace(alignment, names=tuple(tip_by_sequence[name] for name in alignment.names))
    if np.bitwise_and.reduce(alignment.base_sets, axis=0).all():
        raise InputError("has no differences between its sequences.")
    had_foreground = any(tree.branch_labels)
    tree = parse_newick(format_newick(remove_background_labels(tree.prune(alignment.names))))
    if had_foreground and not any(tree.branch_labels):
        raise InputError("has no labelled branch left once the tree is pruned to its sequences.")
    if config.needs_foreground and not had_foreground and not config.trait_names:
        raise InputError("needs a foreground for these models: mark branches with #1, or give `phenotypes`.")
    tip_states = [states.get(tip, ()) for tip in tree.tip_names]
    return GeneData(
        alignment.select_taxa(tree.tip_names),
        tree,
        tip_states,
        notes + number_notes + match.notes + trait_notes,
        sequences,
        tip_by_sequence,
        config,
    )
