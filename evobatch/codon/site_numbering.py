"""Mapping of sites to the residue numbers of a reference: one of the gene's sequences, or any protein."""

import re

import numpy as np
from Bio.Align import PairwiseAligner, substitution_matrices
from numpy.typing import NDArray

from evobatch.codon.gene_data import GeneData
from evobatch.codon.reading_frame import MISSING_SYMBOL, build_codon_alignment, translate_codons
from evobatch.errors import InputError
from evobatch.numerics.arrays import Float64Array
from evobatch.phylo.names import NameIndex

# The minimum fraction of identical residues, relative to the shorter of the two proteins.
MIN_IDENTITY = 0.25
KMER_LENGTH = 4


def map_sites_to_taxon(gene: GeneData, taxon: str) -> Float64Array | None:
    """Return the residue number, from 1, of each site of `gene` in the sequence of `taxon`.

    `taxon` is a tip name or a sequence name. The result has shape (site,), with NaN at the taxon's gaps, or
    is None if the gene lacks the taxon.
    """
    sequence_by_name = {tip: name for name, tip in gene.tip_by_sequence.items()} | {
        name: name for name in gene.tip_by_sequence
    }
    if (matched_name := NameIndex(sequence_by_name).find(taxon)) is None:
        return None
    row = _translate_raw_sequences(gene)[gene.raw_sequences.names.index(sequence_by_name[matched_name])]
    return number_columns_by_sequence(row)[gene.alignment.site_numbers - 1]


def map_sites_to_protein(gene: GeneData, protein: str) -> Float64Array:
    """Return the residue number (site,), from 1 or NaN, of each site of `gene` in the sequence `protein`.

    `protein` holds upper-case one-letter codes without gaps. NaN marks the sites that do not align to it.
    Raises `InputError` if the identity is below `MIN_IDENTITY`.
    """
    return number_columns_by_protein(_translate_raw_sequences(gene), protein)[gene.alignment.site_numbers - 1]


def number_columns_by_sequence(row: NDArray[np.bytes_]) -> Float64Array:
    """Return the residue number (column,), from 1, in the aligned one-letter codes `row`; NaN at its gaps."""
    is_residue = row != MISSING_SYMBOL
    return np.where(is_residue, np.cumsum(is_residue), np.nan)


def number_columns_by_protein(rows: NDArray[np.bytes_], protein: str) -> Float64Array:
    """Return the residue number, from 1, in `protein` of each column of the aligned proteins `rows`.

    `rows` (sequence, column) holds one-letter codes, with "-" for a gap. `protein` holds upper-case codes
    without gaps, and is aligned to the row that shares the most k-mers with it. The result has shape
    (column,), with NaN where unaligned. Raises `InputError` if the identity is below `MIN_IDENTITY`.
    """

    def count_shared_kmers(sequence: str) -> int:
        """Return the number of k-mers of the amino-acid `sequence` that occur in the reference protein."""
        return sum(sequence[start : start + KMER_LENGTH] in reference_kmers for start in range(len(sequence)))

    reference_kmers = {protein[start : start + KMER_LENGTH] for start in range(len(protein))}
    ungapped_sequences = [
        re.sub("[^A-IK-NP-TV-Z]", "X", row[row != MISSING_SYMBOL].tobytes().decode()) for row in rows
    ]
    nearest_index = int(np.argmax(list(map(count_shared_kmers, ungapped_sequences))))
    aligner = PairwiseAligner(open_gap_score=-11, extend_gap_score=-1, end_gap_score=0)
    aligner.substitution_matrix = substitution_matrices.load("BLOSUM62")
    pairwise_alignment = aligner.align(ungapped_sequences[nearest_index], re.sub("[JOU]", "X", protein))[0]
    if (
        identity := pairwise_alignment.counts().identities
        / min(len(protein), len(ungapped_sequences[nearest_index]))
    ) < MIN_IDENTITY:
        raise InputError(f"is not the reference's protein: at most {identity:.0%} of the residues agree.")
    sequence_indices, reference_indices = pairwise_alignment.indices[
        :, (pairwise_alignment.indices >= 0).all(axis=0)
    ]
    positions = np.full(rows.shape[1], np.nan)
    positions[np.flatnonzero(rows[nearest_index] != MISSING_SYMBOL)[sequence_indices]] = reference_indices + 1
    return positions


def _translate_raw_sequences(gene: GeneData) -> np.ndarray:
    """Return one amino-acid byte per codon of `gene`'s file, with shape (sequence, codon column).

    Unknown codons and stops are the residue X, and gaps are `MISSING_SYMBOL`.
    """
    sequences, code = gene.raw_sequences, gene.alignment.genetic_code
    width = min(map(len, sequences.rows)) // 3
    characters = np.array([list(row[: 3 * width]) for row in sequences.rows]).reshape(-1, width, 3)
    proteins = np.where(np.char.isalpha(characters).any(axis=2), b"X", MISSING_SYMBOL)
    full_alignment = build_codon_alignment(sequences, genetic_code=code)[0]
    cells = np.ix_(
        np.array([sequences.names.index(name) for name in full_alignment.names]),
        full_alignment.site_numbers - 1,
    )
    translated = translate_codons(full_alignment.base_sets, code)
    proteins[cells] = np.where(translated == MISSING_SYMBOL, proteins[cells], translated)
    return proteins
