"""The task that a worker runs: reading one alignment, and fitting all or a part of its pairs."""

from dataclasses import replace
from typing import Any

import numpy as np

from evobatch.codon.gene_data import GeneInputConfig, convert_to_codons
from evobatch.codon.pairwise.estimation import estimate_pairs
from evobatch.codon.pairwise.options import PairwiseOptions
from evobatch.errors import InputError
from evobatch.formats.molecular.sequence_files import decode_sequences
from evobatch.phylo.alignment import CodonAlignment
from evobatch.studies.common.gene_notes import GeneNote, convert_to_failure
from evobatch.study_interface import TaskFailure

MAX_SEQUENCES = 3000


def read_alignment(content: bytes, config: GeneInputConfig) -> tuple[CodonAlignment, list[str]]:
    """Return the codons in `content`, the bytes of an alignment file, and notes on what was modified.

    `config` has the genetic code and the rules of reading. Raises `InputError` if the alignment is invalid.
    """
    sequences = decode_sequences(content)
    if len(sequences.names) > MAX_SEQUENCES:
        raise InputError(
            f"has {len(sequences.names):,} sequences; all pairs are compared for up to {MAX_SEQUENCES:,}."
        )
    alignment, notes = convert_to_codons(sequences, config)
    if config.complete_columns and alignment.site_count < len(sequences.rows[0]) // 3:
        site_count = convert_to_codons(sequences, replace(config, complete_columns=False))[0].site_count
        if dropped_count := site_count - alignment.site_count:
            note = GeneNote(
                "Codon columns with a gap or an ambiguity in any sequence were dropped from all pairs",
                f"{dropped_count:,} of {site_count:,}. With complete_columns=false, each pair keeps its own.",
            )
            notes.append(note.format_line())
    return alignment, notes


def compare_pairs(
    content: bytes | TaskFailure, config: GeneInputConfig, options: PairwiseOptions, part: tuple[int, int]
) -> dict[str, Any] | TaskFailure:
    """Estimate dN and dS for a part of the pairs of one alignment.

    Parameters
    ----------
    content
        The bytes of the alignment file, or the failure to read it, which is returned unchanged.
    config, options
        How the alignment is read, and how its pairs are fitted.
    part
        The index of this part, and the number of equal parts into which the pairs are divided.

    Returns
    -------
    dict or TaskFailure
        The sequence `names`, the `notes` on the alignment, the `pairs` (pair, 2) as indices into the names,
        and the `estimates` of `estimate_pairs`; or the reason why the alignment is invalid.
    """
    if isinstance(content, TaskFailure):
        return content
    try:
        alignment, notes = read_alignment(content, config)
    except InputError as error:
        return convert_to_failure(error)
    pairs = np.array_split(np.column_stack(np.triu_indices(len(alignment.names), 1)), part[1])[part[0]]
    estimates = estimate_pairs(alignment, pairs, options)
    return {"names": alignment.names, "notes": notes, "pairs": pairs, "estimates": estimates}
