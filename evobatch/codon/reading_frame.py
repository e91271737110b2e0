"""Conversion of aligned nucleotides to codons, with checks of the frame, stop codons and missing data."""

import re
from collections import Counter
from functools import cache

import numpy as np
from numpy.typing import NDArray

from evobatch.codon.frame_gaps import BaseSetArray, mask_shifted_codons
from evobatch.codon.genetic_code import get_genetic_code, load_genetic_codes
from evobatch.errors import InputError, format_truncated_list
from evobatch.formats.molecular.sequences import (
    FRAMESHIFT_SYMBOL,
    MATCH_SYMBOL,
    RawAlignment,
    encode_base_masks,
)
from evobatch.numerics.arrays import BoolArray
from evobatch.phylo.alignment import ANY_NUCLEOTIDE, IUPAC_SYMBOLS, CodonAlignment

STOP_SYMBOL, MISSING_SYMBOL = b"*", b"-"
# A sequence read out of frame has about 4% stops. This count and fraction together indicate a frameshift.
MIN_FRAMESHIFT_STOPS, MIN_FRAMESHIFT_STOP_FRACTION = 4, 0.02
# The complement of each set of bases: T and A swap, as do C and G.
_COMPLEMENT = np.array([(bases << 2 | bases >> 2) & ANY_NUCLEOTIDE for bases in range(16)], dtype=np.uint8)


@cache
def _build_translation_table(genetic_code: int) -> NDArray[np.bytes_]:
    """Return the amino acid under `genetic_code` of all 16³ triples of nucleotide masks; X if ambiguous.

    The result has shape (4096,), and the masks a, b, c have the index 256a + 16b + c. A stop is
    `STOP_SYMBOL`, and a codon with no data is `MISSING_SYMBOL`.
    """
    code = load_genetic_codes()[genetic_code]
    is_compatible = code.match_codons(np.indices((16, 16, 16), dtype=np.uint8).reshape(3, -1).T)
    amino_acids = np.array(list(code.amino_acids), dtype="S1")
    first_matches = amino_acids[is_compatible.argmax(axis=1)]
    table = np.where(
        (is_compatible & (amino_acids != first_matches[:, None])).any(axis=1), b"X", first_matches
    )
    table[~is_compatible.any(axis=1)] = STOP_SYMBOL
    table[-1] = MISSING_SYMBOL
    return table


def translate_codons(bases: BaseSetArray, genetic_code: int) -> NDArray[np.bytes_]:
    """Translate the nucleotide bit masks `bases` (..., 3) under the NCBI `genetic_code`.

    Returns one byte per codon, with shape (...): its amino acid, X if ambiguous, `STOP_SYMBOL` or
    `MISSING_SYMBOL`.

    A mask is a set of possible bases: T = 1, C = 2, A = 4 and G = 8.
    """
    index = bases[..., 0].astype(np.uint16) << 8 | bases[..., 1] << 4 | bases[..., 2]
    return _build_translation_table(genetic_code)[index]


def build_codon_alignment(
    sequences: RawAlignment,
    *,
    genetic_code: int,
    complete_columns: bool = False,
    allow_gene_loss: bool = False,
) -> tuple[CodonAlignment, list[str]]:
    """Convert aligned nucleotides to codons, masking stops and dropping sequences and columns without data.

    Parameters
    ----------
    sequences
        The alignment as read from its file.
    genetic_code
        The NCBI number of the translation table.
    complete_columns
        Whether to drop every codon column that has a gap or an ambiguity too.
    allow_gene_loss
        Whether sequences may have many stops, as pseudogenes do, unless another code or frame explains them.

    Returns
    -------
    alignment, notes
        The codons, and messages that describe what was modified.

    Raises
    ------
    InputError
        If the sequences are unaligned or out of frame, or have too little data.
    """
    names = sequences.names
    code_notes = _check_code_table(sequences.code_table, genetic_code)
    bases, notes = _encode_sequences(sequences, genetic_code)
    notes = [*sequences.notes, *code_notes, *notes, *_mask_frameshifts(sequences, bases)]
    terminal_stops, internal_stops = _find_stops(bases, genetic_code)
    if internal_stops.any():
        notes.append(_check_internal_stops(names, bases, internal_stops, genetic_code, allow_gene_loss))
    bases[terminal_stops | internal_stops] = ANY_NUCLEOTIDE

    has_data = (bases != ANY_NUCLEOTIDE).any(axis=2)
    taxon_mask = has_data.any(axis=1)
    if taxon_mask.sum() < 2:
        raise InputError(f"has fewer than two sequences with data: {taxon_mask.sum()} of {len(names)}.")
    if not taxon_mask.all():
        empty_names = [name for name, is_kept in zip(names, taxon_mask, strict=True) if not is_kept]
        notes.append(f"Sequences with no data were left out: {format_truncated_list(empty_names)}.")
    bases = bases[taxon_mask]
    site_mask = (np.bitwise_count(bases) == 1).all(axis=(0, 2)) if complete_columns else has_data.any(axis=0)
    if not site_mask.any():
        raise InputError("has a gap or an ambiguity in every codon column. Set complete_columns=false.")
    kept_names = tuple(name for name, is_kept in zip(names, taxon_mask, strict=True) if is_kept)
    kept_bases = np.ascontiguousarray(bases[:, site_mask])
    return CodonAlignment(kept_names, kept_bases, np.flatnonzero(site_mask) + 1, genetic_code), notes


def _check_code_table(code_table: str, genetic_code: int) -> list[str]:
    """Raise `InputError` if the name `code_table`, which a file declares, is not the NCBI `genetic_code`.

    `code_table` is empty if the file declares none. An unknown name is accepted only if `genetic_code` is
    not the default, 1; the result is then one note, and otherwise empty.
    """
    try:
        declared_code = get_genetic_code(code_table or genetic_code).number
    except InputError:
        if genetic_code == 1:
            raise InputError(
                f"declares CodeTable={code_table}, which is no known genetic code. Set genetic_code=NUMBER "
                "to its NCBI number, or write CodeTable=Standard."
            ) from None
        return [f"The file's CodeTable is unknown, so genetic_code={genetic_code} was used: {code_table}."]
    if declared_code != genetic_code:
        raise InputError(
            f"declares CodeTable={code_table}, but the run has genetic_code={genetic_code}. "
            f"Set genetic_code={declared_code}, or correct the file."
        )
    return []


def _mask_frameshifts(sequences: RawAlignment, bases: BaseSetArray) -> list[str]:
    """Mask, in place, each codon of `bases` (taxon, site, 3) in which `sequences` has MACSE's `!`.

    `bases` holds the nucleotide bit masks of `sequences`. The other bases of such a codon are out of frame.
    Returns one note that lists the codons, or none if there are none.
    """
    codons = list(
        dict.fromkeys(
            (taxon, mark.start() // 3)
            for taxon, row in enumerate(sequences.rows)
            for mark in re.finditer(FRAMESHIFT_SYMBOL, row)
        )
    )
    if not codons:
        return []
    bases[*np.transpose(codons)] = ANY_NUCLEOTIDE
    descriptions = [f"codon {site + 1} of {sequences.names[taxon]}" for taxon, site in codons]
    return [
        f"Codons with MACSE's frameshift mark ! were masked: {len(codons):,} in all, "
        f"{format_truncated_list(descriptions)}."
    ]


def _encode_sequences(sequences: RawAlignment, genetic_code: int) -> tuple[BaseSetArray, list[str]]:
    """Return `sequences` as nucleotide bit masks of shape (taxon, site, 3), and notes on masked codons.

    A bit mask is a set of possible bases: T = 1, C = 2, A = 4 and G = 8. Stops are recognised under the NCBI
    `genetic_code`. Raises `InputError` if the sequences are unaligned or out of frame.
    """
    rows = [encode_base_masks(row) for row in sequences.rows]
    length_counts = Counter(map(len, rows))
    min_length = min(length_counts, default=0)
    # Some sequences may keep the stop codon that the others have lost.
    if all(
        len(row) == min_length
        or (len(row) == min_length + 3 and translate_codons(row[-3:], genetic_code) == STOP_SYMBOL)
        for row in rows
    ):
        bases = np.array([row[:min_length] for row in rows], dtype=np.uint8).reshape(len(rows), min_length)
    else:
        modal_length = length_counts.most_common(1)[0][0]
        mismatches = [
            f"{name} has {len(row)}"
            for name, row in zip(sequences.names, rows, strict=True)
            if len(row) != modal_length
        ]
        raise InputError(
            f"is not aligned: most sequences have {modal_length} bases, "
            f"but {format_truncated_list(mismatches)}."
        )
    _resolve_match_symbols(sequences.rows, bases)
    notes = mask_shifted_codons(
        sequences.rows, bases, lambda codons: _count_internal_stops(codons, genetic_code)
    )
    if min_length % 3:
        raise InputError(
            f"has {min_length} bases in each sequence, which is not divisible by three. "
            "Align whole codons, starting at a codon's first base."
        )
    return bases.reshape(len(rows), min_length // 3, 3), notes


def _count_internal_stops(bases: BaseSetArray, genetic_code: int) -> int:
    """Return the number of internal stop codons in `bases` (taxon, column), ignoring a partial last codon.

    `bases` holds nucleotide bit masks, which are translated under the NCBI `genetic_code`.
    """
    codons = bases[:, : bases.shape[1] // 3 * 3].reshape(len(bases), -1, 3)
    return int(_find_stops(codons, genetic_code)[1].sum())


def _resolve_match_symbols(rows: tuple[str, ...], bases: BaseSetArray) -> None:
    """Copy the first sequence's base into `bases` wherever `rows` have a dot, unless dots denote gaps.

    They denote gaps if the first sequence has dots too, or if there are no dashes and dots fill whole codons.
    `rows` holds the sequences as text, and `bases` (taxon, column) their nucleotide bit masks, which are
    modified in place.
    """
    if bases.shape[1] % 3 or not any(MATCH_SYMBOL in row for row in rows) or MATCH_SYMBOL in rows[0]:
        return
    characters = np.frombuffer("".join(row[: bases.shape[1]] for row in rows).encode(), dtype="S1")
    is_dot = (characters == MATCH_SYMBOL.encode()).reshape(bases.shape)
    dots_fill_codons = (is_dot.reshape(-1, 3).sum(axis=1) % 3 == 0).all()
    if not dots_fill_codons or (characters == b"-").any():
        np.copyto(bases, bases[0].copy(), where=is_dot)


def _find_stops(bases: BaseSetArray, genetic_code: int) -> tuple[BoolArray, BoolArray]:
    """Return masks (taxon, site) of the terminal and of the internal stops in `bases` (taxon, site, 3).

    `bases` holds nucleotide bit masks, which are translated under the NCBI `genetic_code`. A stop is terminal
    if only missing data follow it.
    """
    amino_acids = translate_codons(bases, genetic_code)
    is_stop = amino_acids == STOP_SYMBOL
    last_sites = (
        amino_acids.shape[1]
        - np.cumprod((amino_acids == MISSING_SYMBOL)[:, ::-1], axis=1, dtype=bool).sum(axis=1)
        - 1
    )
    is_terminal = np.arange(amino_acids.shape[1]) == last_sites[:, None]
    return is_stop & is_terminal, is_stop & ~is_terminal


def _check_internal_stops(
    names: tuple[str, ...], bases: BaseSetArray, stops: BoolArray, genetic_code: int, allow_gene_loss: bool
) -> str:
    """Return a note on internal `stops` (taxon, site) if they are sporadic, or else raise `InputError`.

    `stops` is a mask over the codons of the nucleotide bit masks `bases` (taxon, site, 3), under the NCBI
    `genetic_code`. `names` holds the name of each taxon. With `allow_gene_loss`, stops are an error only if
    most sequences have them and another frame or code would remove them.
    """

    def describe_stops(taxa: NDArray[np.int64], sites: NDArray[np.int64]) -> list[str]:
        """Return the codon, site number and sequence name of the stop at each pair of `taxa` and `sites`.

        Both hold 0-based indices, with shape (stop,). The result has one phrase per stop.
        """
        return [
            f"{''.join(IUPAC_SYMBOLS[base] for base in bases[taxon, site])} "
            f"at codon {site + 1} of {names[taxon]}"
            for taxon, site in zip(taxa, sites, strict=True)
        ]

    stop_counts = stops.sum(axis=1)
    codon_counts = (bases != ANY_NUCLEOTIDE).all(axis=2).sum(axis=1)
    is_frameshifted = (stop_counts >= MIN_FRAMESHIFT_STOPS) & (
        stop_counts > MIN_FRAMESHIFT_STOP_FRACTION * codon_counts
    )
    is_widespread = (stop_counts > 0).sum() > max(1, (codon_counts > 0).sum() / 2)
    taxa, sites = np.nonzero(stops)
    is_suspect = stop_counts > 0 if is_widespread else is_frameshifted
    suspect_stop_count = int(stop_counts[is_suspect].sum())
    hints = (
        _format_frame_and_code_hints(
            bases[is_suspect], suspect_stop_count, genetic_code, is_widespread=bool(is_widespread)
        )
        if suspect_stop_count
        else ""
    )
    # One shared stop may be a selenocysteine, and several unexplained ones may end concatenated genes.
    is_misread = bool(hints) and (sites != sites[0]).any()
    if (is_misread and is_widespread) if allow_gene_loss else (is_misread or is_frameshifted.any()):
        worst_taxon = int(np.where(is_suspect, stop_counts, 0).argmax())
        example = describe_stops(np.array([worst_taxon]), np.array([stops[worst_taxon].argmax()]))[0]
        raise InputError(
            f"has {suspect_stop_count:,} stop codons inside {is_suspect.sum():,} "
            f"of its {len(names):,} sequences under "
            f"genetic code {genetic_code}, such as {example}. "
            + (hints or "Look for a frameshift or a pseudogene, and correct or remove the sequence.")
        )
    note = (
        f"Internal stop codons were masked: {len(taxa):,} in all, "
        f"{format_truncated_list(describe_stops(taxa, sites))}."
    )
    return (
        f"{note} Most sequences have one, so check the genetic code. {hints}".strip()
        if is_widespread
        else note
    )


def _format_frame_and_code_hints(
    bases: BaseSetArray, stop_count: int, genetic_code: int, *, is_widespread: bool
) -> str:
    """Return hints that name a frame, strand or genetic code under which `bases` lose 90% of their stops.

    `bases` (taxon, site, 3) holds nucleotide bit masks, with `stop_count` internal stops under the NCBI
    `genetic_code`. Other codes are tried only if `is_widespread`, which means that most sequences have a
    stop. The result is empty if nothing fits.
    """
    max_stops = stop_count // 10
    forward = bases.reshape(len(bases), -1)
    reverse = _COMPLEMENT[forward[:, ::-1]]
    frames = {f"from base {shift + 1}": forward[:, shift : shift - 3] for shift in (1, 2)}
    hints = [
        f"The reading frame may be wrong: the stops vanish when read {description}."
        for description, frame in (frames | {"as the reverse complement": reverse}).items()
        if frame.size and _find_stops(frame.reshape(len(bases), -1, 3), genetic_code)[1].sum() <= max_stops
    ][:1]
    # The common codes have the lowest numbers.
    compatible_codes = [
        code
        for code in load_genetic_codes()
        if is_widespread and _find_stops(bases, code)[1].sum() <= max_stops
    ]
    if compatible_codes:
        other_codes = (
            f", as do codes {format_truncated_list(list(map(str, compatible_codes[1:])), 4)}"
            if compatible_codes[1:]
            else ""
        )
        hints.insert(
            0,
            f"genetic_code={compatible_codes[0]} "
            f"({load_genetic_codes()[compatible_codes[0]].name}) fits{other_codes}.",
        )
    return " ".join(hints)
