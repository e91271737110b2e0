"""One gene's sequences and mapped changes: all that the second pass of a scan needs, for any trait."""

import io
import pickle
from compression import zstd
from dataclasses import dataclass, fields, replace
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from evobatch.association.mapping.kernels import MISSING_STATE, compute_observable_mask
from evobatch.association.substitution_map import SubstitutionMap
from evobatch.numerics.arrays import BoolArray, Float64Array, IntArray
from evobatch.numerics.record import PlainDataUnpickler
from evobatch.phylo.alignment import AMINO_ACIDS
from evobatch.phylo.tree import Tree

STOP_SYMBOL, FRAMESHIFT_SYMBOL = "*!"
CHANGE_DTYPE = np.dtype(
    [("site", "<i4"), ("branch", "<u2"), ("ancestral", "u1"), ("derived", "u1"), ("probability", "<f4")]
)
_STATE_BY_BYTE = bytes(AMINO_ACIDS.find(chr(byte)) % (MISSING_STATE + 1) for byte in range(256))


def encode_residues(residues: NDArray[np.uint8]) -> NDArray[np.uint8]:
    """Return the index in `AMINO_ACIDS` of each of the ASCII `residues`, or `MISSING_STATE`.

    The result has the shape of `residues`. Any byte but an upper-case amino acid gives `MISSING_STATE` (20).
    """
    return np.frombuffer(bytearray(residues.tobytes().translate(_STATE_BY_BYTE)), np.uint8).reshape(
        residues.shape
    )


@dataclass(frozen=True, kw_only=True)
class GeneSequences:
    """An alignment whose sequences are matched to the tips of the species tree.

    Attributes
    ----------
    residues
        Shape (sequence, site), in ASCII: amino acids in upper case, `STOP_SYMBOL` for a premature stop and
        `FRAMESHIFT_SYMBOL` for a frameshift. Those two, a gap (-) and any other symbol are missing data.
    sequence_tips
        Shape (sequence,): the index of each sequence's species. Paralogues share one.
    base_sets
        Shape (sequence, site, 3): the codons as nucleotide bit masks. It has no rows for a protein.
    gene_tree
        The gene's own rooted tree in Newick, with its tips in the order of the sequences, or "".
    notes
        Remarks for the user on how the file was read.
    """

    residues: NDArray[np.uint8]
    sequence_tips: IntArray
    base_sets: NDArray[np.uint8]
    gene_tree: str = ""
    notes: tuple[str, ...] = ()

    @property
    def site_count(self) -> int:
        """The number of sites, which are all the columns of the user's file."""
        return int(self.residues.shape[1])

    @cached_property
    def states(self) -> NDArray[np.uint8]:
        """Shape (sequence, site): the index of each residue in `AMINO_ACIDS`, or `MISSING_STATE`."""
        return encode_residues(self.residues)

    def count_symbol_by_tip(self, symbol: str, tip_count: int) -> IntArray:
        """Return how often `symbol` occurs in the sequences of each of `tip_count` species, shape (tip,)."""
        sequences = np.flatnonzero(self.residues == ord(symbol)) // self.site_count
        return np.bincount(self.sequence_tips[sequences], minlength=tip_count)


@dataclass(frozen=True, kw_only=True)
class GeneMap(GeneSequences):
    """A gene's sequences with its probable changes on the branches of the species tree.

    Attributes
    ----------
    changes
        Records of `CHANGE_DTYPE`, sorted by site and derived amino acid.
    copy_counts
        Shape (branch,): how many of the gene's lineages run along each branch. It is 1 without a gene tree.
    neutral_counts
        Shape (branch,): the expected changes at third codon positions. It is 0 for a protein.
    suspect_ranges
        Shape (suspect, 3): a branch, and the first and last site index, of each stretch that looks
        misaligned.
    suspect_tips
        Shape (suspect,): the species whose sequence looks like a paralogue, or like a pseudogene.
    """

    changes: NDArray[np.void]
    copy_counts: Float64Array
    neutral_counts: Float64Array
    suspect_ranges: IntArray
    suspect_tips: IntArray

    def build_substitution_map(self, tree: Tree) -> SubstitutionMap:
        """Return the changes in the form that is scored, without those in `suspect_ranges`.

        `tree` is the species tree, with the branch lengths in proportion to which changes are expected.
        """
        is_observable = self._compute_observable_mask(tree)
        changes = self.changes[is_observable[self.changes["branch"], self.changes["site"]]]
        probabilities = changes["probability"].astype(np.float64)
        return SubstitutionMap(
            changes["site"].astype(np.int64),
            changes["derived"].astype(np.int64),
            changes["branch"].astype(np.int64),
            probabilities,
            probabilities,
            replace(tree, branch_lengths=tree.branch_lengths * self.copy_counts),
            is_observable,
        )

    def select_unmasked_changes(self, tree: Tree) -> NDArray[np.void]:
        """Return the records of `changes` outside `suspect_ranges`, the ranges masked as misaligned.

        `tree` is the species tree; changes on a branch without data on both sides are dropped too. Each
        record has the fields site, branch, ancestral, derived and probability.
        """
        return self.changes[self._compute_observable_mask(tree)[self.changes["branch"], self.changes["site"]]]

    def count_convergent_sites(self) -> int:
        """Return the number of sites with probable changes to the same amino acid on two branches or more."""
        changes = self.changes[self.changes["probability"] > 0.5]
        is_repeat = (np.diff(changes["site"]) == 0) & (np.diff(changes["derived"]) == 0)
        return len(np.unique(changes["site"][1:][is_repeat]))

    def mask_branches(self, branches: IntArray) -> GeneMap:
        """Return a copy with every site masked on `branches`, which are indices in the species tree."""
        ranges = np.column_stack([branches, np.tile([0, self.site_count - 1], (len(branches), 1))])
        return replace(self, suspect_ranges=np.concatenate([self.suspect_ranges, ranges]))

    def clear_suspects(self) -> GeneMap:
        """Return a copy with empty `suspect_ranges` and `suspect_tips`, so that nothing is masked."""
        return replace(self, suspect_ranges=self.suspect_ranges[:0], suspect_tips=self.suspect_tips[:0])

    def _compute_observable_mask(self, tree: Tree) -> BoolArray:
        """Return a mask (branch, site) of where a change could be detected on the species `tree`.

        That needs residues on both sides of the branch, a gene lineage on it, and a site outside
        `suspect_ranges`.
        """
        has_data = np.zeros((tree.tip_count, self.site_count), dtype=bool)
        has_residue = self.states < MISSING_STATE
        if self.gene_tree:
            np.logical_or.at(has_data, self.sequence_tips, has_residue)
        else:
            has_data[self.sequence_tips] = has_residue
        is_observable = compute_observable_mask(tree.parent_indices, has_data)
        is_observable[self.copy_counts == 0] = False
        for branch, first, last in self.suspect_ranges.tolist():
            is_observable[branch, first : last + 1] = False
        return is_observable

    def to_bytes(self) -> bytes:
        """Return the map as a pickle of a plain dict of its fields, compressed with Zstandard."""
        values = {field.name: getattr(self, field.name) for field in fields(self)}
        return zstd.compress(pickle.dumps(values, protocol=5), level=1)

    @classmethod
    def from_bytes(cls, content: bytes) -> GeneMap:
        """Return the map that `to_bytes` wrote as `content`. Loading it executes no code."""
        return cls(**PlainDataUnpickler(io.BytesIO(zstd.decompress(content))).load())
