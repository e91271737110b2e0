"""Converts an alignment of proteins or codons to `GeneSequences`, matched to the species tree."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace

import numpy as np
from numpy.typing import NDArray

from evobatch.association.mapping.gene_map import (
    FRAMESHIFT_SYMBOL,
    STOP_SYMBOL,
    GeneSequences,
    encode_residues,
)
from evobatch.association.mapping.gene_trees import root_gene_tree
from evobatch.association.mapping.kernels import MISSING_STATE
from evobatch.codon.reading_frame import build_codon_alignment, translate_codons
from evobatch.errors import InputError, format_truncated_list
from evobatch.formats.molecular.newick import format_newick, parse_newick
from evobatch.formats.molecular.sequence_files import parse_tree
from evobatch.formats.molecular.sequences import RawAlignment, encode_base_masks
from evobatch.formats.molecular.tip_names import build_name_test
from evobatch.numerics.arrays import BoolArray, IntArray
from evobatch.phylo.alignment import ANY_NUCLEOTIDE
from evobatch.phylo.matching import NameMapping, match_tips
from evobatch.phylo.names import NameIndex, describe_missing_names
from evobatch.phylo.tree import Tree

ByteArray = NDArray[np.uint8]
GAP, UNKNOWN, STOP, FRAMESHIFT = f"-X{STOP_SYMBOL}{FRAMESHIFT_SYMBOL}".encode()


@dataclass(frozen=True)
class GeneReader:
    """Reads the genes of one scan.

    Attributes
    ----------
    tree
        The rooted species tree.
    name_mapping
        Turns the name of a sequence into that of its species.
    genetic_code, complete_columns
        The settings of those names.
    """

    tree: Tree
    name_mapping: NameMapping
    genetic_code: int
    complete_columns: bool
    _tip_by_name: dict[str, int | None] = field(default_factory=dict, repr=False)

    def match_species(self, names: Sequence[str]) -> IntArray:
        """Return the index (sequence,) among the species tree's tips of each of the sequence `names`.

        Raises `InputError` if a name matches no species, or two match the same one.
        """
        if new_names := set(names) - self._tip_by_name.keys():
            name_index, index_by_tip = NameIndex(self.tree.tip_names), self._index_tips()
            self._tip_by_name.update(
                {name: index_by_tip.get(name_index.find(self.name_mapping(name))) for name in new_names}
            )
        tips = [self._tip_by_name[name] for name in names]
        if None in tips or len(set(tips)) < len(tips):
            match, index_by_tip = match_tips(self.tree, names, self.name_mapping), self._index_tips()
            if match.problems:
                hint = " Paralogues need `gene_trees`." * any(
                    "several sequences" in line for line in match.problems
                )
                raise InputError(*match.problems[:-1], match.problems[-1] + hint)
            tips = [index_by_tip[match.tip_by_sequence[name]] for name in names]
        return np.array(tips, dtype=np.int64)

    def match_gene_tree(self, names: Sequence[str], tree_text: str) -> tuple[Tree, IntArray]:
        """Match the sequences called `names` to the gene tree in `tree_text`, and to their species.

        Returns that tree with only their tips, which are named by the sequences' indices, and each sequence's
        tip index (sequence,) in the species tree. Raises `InputError` for a name that matches nothing.
        """
        gene_tree = parse_tree(tree_text, build_name_test(names))[0]
        species_index = NameIndex(self.tree.tip_names)
        gene_tip_index, index_by_tip = NameIndex(gene_tree.tip_names), self._index_tips()

        def find_species(name: str) -> str | None:
            """Return the species of the sequence or tip `name`, which may start with it, or None."""
            mapped_name = self.name_mapping(name)
            return species_index.find(mapped_name) or species_index.find_longest_prefix(mapped_name)

        gene_tips = [
            gene_tip_index.find(name)
            or gene_tip_index.find(name.split()[0])
            or gene_tip_index.find(find_species(name) or name)
            for name in names
        ]
        if unknown_tips := [tip for tip in gene_tree.tip_names if not find_species(tip)]:
            raise InputError(
                "its gene tree has tips that belong to no species of `tree`: "
                f"{describe_missing_names(unknown_tips[:8], self.tree.tip_names)}. A tip's name must be a "
                "species' or start with it; `name_pattern` or `name_table` can map other names."
            )
        sequence_by_tip = {tip: str(index) for index, tip in enumerate(gene_tips) if tip}
        if missing := [
            name
            for index, name in enumerate(names)
            if sequence_by_tip.get(gene_tips[index] or "") != str(index)
        ]:
            raise InputError(f"its gene tree has no tip for the sequences {format_truncated_list(missing)}.")
        pruned_tree = gene_tree.prune(sequence_by_tip)
        return (
            replace(pruned_tree, tip_names=tuple(sequence_by_tip[tip] for tip in pruned_tree.tip_names)),
            np.array([index_by_tip[find_species(tip or "")] for tip in gene_tips], dtype=np.int64),
        )

    def read_gene(self, alignment: RawAlignment, tree_text: str = "") -> GeneSequences:
        """Return the sequences of `alignment` that have data, as amino acids matched to their species.

        `tree_text` is the Newick text of the gene's own tree, which is pruned and rooted, or "" for none.
        Raises `InputError` if the sequences are unaligned, their names do not match, or fewer than two
        species have data.
        """
        gene_tree = None
        if tree_text:
            gene_tree, tips = self.match_gene_tree(alignment.names, tree_text)
        else:
            tips = self.match_species(alignment.names)
        if alignment.is_protein:
            residues, base_sets, notes = _encode_proteins(alignment), None, list(alignment.notes)
        else:
            residues, base_sets, notes = _translate_alignment(alignment, self.genetic_code)
        is_amino_acid = encode_residues(residues) != MISSING_STATE
        _mask_harmless_disruptions(residues, is_amino_acid)
        rows = np.flatnonzero(is_amino_acid.any(axis=1))
        if self.complete_columns:
            is_masked = ~is_amino_acid[rows].all(axis=0)
            residues[is_amino_acid & is_masked], is_amino_acid[:, is_masked] = UNKNOWN, False
            if base_sets is not None:
                base_sets[:, is_masked] = ANY_NUCLEOTIDE
        if len(set(tips[rows].tolist())) < 2 or not is_amino_acid.any():
            scope = " in the columns that complete_columns=true leaves" * self.complete_columns
            raise InputError(f"has fewer than two species with data{scope}.")
        newick = ""
        if gene_tree:
            gene_tree = replace(gene_tree, branch_labels=("",) * gene_tree.branch_count).prune(
                list(map(str, rows))
            )
            gene_tree = root_gene_tree(gene_tree, self.tree, tips[list(map(int, gene_tree.tip_names))])
            gene_tree = parse_newick(format_newick(gene_tree))
            rows = np.array(list(map(int, gene_tree.tip_names)))
            newick = format_newick(replace(gene_tree, tip_names=tuple(alignment.names[row] for row in rows)))
        else:
            rows = rows[np.argsort(tips[rows])]
        return GeneSequences(
            residues=residues[rows],
            sequence_tips=tips[rows],
            base_sets=np.empty((0, 0, 3), np.uint8) if base_sets is None else base_sets[rows],
            gene_tree=newick,
            notes=tuple(notes),
        )

    def _index_tips(self) -> dict[str | None, int]:
        """Return the index of each tip of the species tree, by name."""
        return {name: index for index, name in enumerate(self.tree.tip_names)}


def _encode_proteins(alignment: RawAlignment) -> ByteArray:
    """Return the proteins of `alignment` as upper-case ASCII (sequence, site), or raise `InputError`.

    A dot repeats the first sequence, unless that has dots too, which are then gaps.
    """
    width = min(map(len, alignment.rows))
    # Some sequences may keep the final stop that the others have lost.
    if unequal_rows := [row for row in alignment.rows if row[width:] not in ("", STOP_SYMBOL)]:
        shortest_name = alignment.names[list(map(len, alignment.rows)).index(width)]
        raise InputError(
            f"is not aligned: {shortest_name} has {width} residues, but "
            f"{alignment.names[alignment.rows.index(unequal_rows[0])]} has {len(unequal_rows[0])}."
        )
    text = "".join(row[:width] for row in alignment.rows).upper().replace("~", "-").replace("?", "X")
    residues = np.frombuffer(bytearray(text, "ascii"), np.uint8).reshape(len(alignment.rows), width)
    if "." in text:
        residues = np.where(residues == ord("."), GAP if "." in alignment.rows[0] else residues[0], residues)
    return residues


def _translate_alignment(
    alignment: RawAlignment, genetic_code: int
) -> tuple[ByteArray, ByteArray, list[str]]:
    """Translate every codon column of `alignment` under the NCBI `genetic_code`.

    Returns the ASCII residues (sequence, site), the nucleotide bit masks (sequence, site, 3) without stops
    and frameshifts, and notes. MACSE marks a frameshift with `!`, and TOGA with a single codon XXX.
    """
    codons, notes = build_codon_alignment(alignment, genetic_code=genetic_code, allow_gene_loss=True)
    shape = (len(alignment.rows), min(map(len, alignment.rows)) // 3, 3)
    text = "".join(row[: 3 * shape[1]] for row in alignment.rows).upper()
    first, second, third = np.frombuffer(text.encode(), np.uint8).reshape(-1, 3).T.reshape(3, *shape[:2])
    base_sets = np.full(shape, ANY_NUCLEOTIDE, np.uint8)
    index_by_name = {name: index for index, name in enumerate(alignment.names)}
    base_sets[np.ix_([index_by_name[name] for name in codons.names], codons.site_numbers - 1)] = (
        codons.base_sets
    )
    residues = translate_codons(base_sets, genetic_code).view(np.uint8)
    residues[(residues == GAP) & (np.maximum(np.maximum(first, second), third) >= ord("A"))] = UNKNOWN
    is_stop = translate_codons(encode_base_masks(text).reshape(shape), genetic_code).view(np.uint8) == STOP
    residues[is_stop | (first == STOP)] = STOP
    is_xxx = np.pad((first == UNKNOWN) & (second == UNKNOWN) & (third == UNKNOWN), ((0, 0), (1, 1)))
    is_frameshift = (first == FRAMESHIFT) | (second == FRAMESHIFT) | (third == FRAMESHIFT)
    is_frameshift |= is_xxx[:, 1:-1] & ~is_xxx[:, :-2] & ~is_xxx[:, 2:]
    residues[is_frameshift], base_sets[is_frameshift] = FRAMESHIFT, ANY_NUCLEOTIDE
    return residues, base_sets, notes


def _mask_harmless_disruptions(residues: ByteArray, is_amino_acid: BoolArray) -> None:
    """Replace with X, in place, the stops (*) and frameshifts (!) in `residues` that disrupt nothing.

    `residues` is ASCII and `is_amino_acid` marks its amino acids; both are (sequence, site). A symbol is
    replaced if it lies outside its sequence's first and last amino acid, or most sequences share it, as a
    selenocysteine.
    """
    rows, sites = np.divmod(np.flatnonzero((residues == STOP) | (residues == FRAMESHIFT)), residues.shape[1])
    if not len(rows):
        return
    first_sites, last_sites = (
        is_amino_acid.argmax(axis=1),
        residues.shape[1] - is_amino_acid[:, ::-1].argmax(axis=1),
    )
    is_shared = np.bincount(sites)[sites] > np.maximum(np.count_nonzero(is_amino_acid[:, sites], axis=0), 1)
    is_harmless = is_shared | (sites < first_sites[rows]) | (sites >= last_sites[rows])
    residues[rows[is_harmless], sites[is_harmless]] = UNKNOWN
