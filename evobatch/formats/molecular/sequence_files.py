"""Readers for alignment and tree files that detect the format from the content."""

import io
import re
import string
from dataclasses import replace
from pathlib import Path

from evobatch.errors import InputError, prefix_errors
from evobatch.formats.molecular import mega, nexus, phylip
from evobatch.formats.molecular.newick import parse_newick_at
from evobatch.formats.molecular.sequences import (
    INVALID_RESIDUE_PATTERN,
    INVALID_SYMBOL_PATTERN,
    RawAlignment,
    check_alignment_length,
    is_protein,
    strip_spaces_and_numbers,
)
from evobatch.formats.molecular.tip_names import (
    NameTest,
    build_name_test,
    extract_tip_labels,
    quote_marked_names,
    remove_open_tree_ids,
)
from evobatch.formats.molecular.ucsc import join_exons
from evobatch.formats.text import decode_text, read_bytes, read_text
from evobatch.phylo.names import check_taxon_names
from evobatch.phylo.rooting import remove_root
from evobatch.phylo.tree import Tree

MAX_SEQUENCE_MEGABYTES = 256
_NO_SEQUENCE_NAMES = build_name_test(())


def read_sequences(path: Path, *, include_tree: bool = False) -> RawAlignment:
    """Return the alignment in the file at `path`, with its tree, if any, when `include_tree` is true.

    The format is FASTA, PHYLIP, PAML, NEXUS, CLUSTAL, PIR or MEGA, and the file may be gzipped."""
    with prefix_errors(path):
        return decode_sequences(
            read_bytes(path, max_megabytes=MAX_SEQUENCE_MEGABYTES), include_tree=include_tree
        )


def read_code_table(path: Path) -> str:
    """Return the name of the genetic code that the MEGA file at `path` declares, or "" for any other file."""
    text = read_text(path, max_megabytes=MAX_SEQUENCE_MEGABYTES)
    return mega.parse_mega(text).code_table if mega.SIGNATURE_PATTERN.match(text) else ""


def decode_sequences(
    content: bytes, *, include_tree: bool = False, allow_protein: bool = False
) -> RawAlignment:
    """Parse and validate the bytes `content` of an alignment file, which may be gzipped.

    The returned alignment has the file's tree, if any, when `include_tree` is true. The format is FASTA,
    PHYLIP, PAML, NEXUS, CLUSTAL, PIR or MEGA. Amino acids raise `InputError` unless `allow_protein` is set.
    """
    text = decode_text(content, max_megabytes=MAX_SEQUENCE_MEGABYTES)
    is_nexus = bool(nexus.SIGNATURE_PATTERN.match(text))
    # HyPhy and PAML let a tree follow the sequences.
    newick = (
        None
        if is_nexus or "(" not in text
        else re.search(r"^[ \t]*+(\[[^\]\n]*\][ \t]*+)?\([^>]*+\Z", text, re.M)
    )
    sequences = (
        nexus.parse_nexus_matrix(text)
        if is_nexus
        else _parse_alignment(text[: newick.start()] if newick else text)
    )
    if include_tree and (is_nexus or newick):
        tree, notes = _parse_named_tree(newick[0] if newick else text, build_name_test(sequences.names))
        sequences = replace(sequences, tree=tree, notes=sequences.notes + notes)
    check_taxon_names(sequences.names, "sequence")
    check_alignment_length(max(map(len, sequences.rows), default=0))
    has_amino_acids = is_protein(sequences.rows)
    if has_amino_acids and not allow_protein:
        raise InputError(
            "holds protein sequences. Codon models need the aligned coding DNA; "
            "experiment=scan takes proteins."
        )
    pattern, symbol_kind, unit = (
        (INVALID_RESIDUE_PATTERN, "amino acid", "residue")
        if has_amino_acids
        else (INVALID_SYMBOL_PATTERN, "nucleotide", "base")
    )
    valid_symbols = pattern.sub("", string.printable).encode()
    for name, row in zip(sequences.names, sequences.rows, strict=True):
        # The first test is ten times as fast as the search.
        if row.encode().translate(None, valid_symbols) and (invalid_symbol := pattern.search(row)):
            raise InputError(
                f"{name} has {invalid_symbol[0]!r}, which is no {symbol_kind}, at {unit} "
                f"{invalid_symbol.start() + 1}."
            )
    return replace(sequences, is_protein=has_amino_acids)


def _parse_alignment(text: str) -> RawAlignment:
    """Return the alignment in the FASTA, PHYLIP, PAML, CLUSTAL, PIR or MEGA `text`, detecting the format."""
    if header := phylip.HEADER_PATTERN.match(text):
        return phylip.parse_phylip(text, header)
    if re.match(r"\s*+(CLUSTAL|MUSCLE|PROBCONS|MSAPROBS|Kalign)\b", text):
        return _parse_with_biopython(text, "clustal")
    if re.match(r"\s*+>(P1|F1|DL|DC|RL|RC|N1|N3|XX);", text) and text.rstrip().endswith("*"):
        return _parse_with_biopython(text, "pir")
    if mega.SIGNATURE_PATTERN.match(text):
        return mega.parse_mega(text)
    if re.match(r"\s*+(?:[;#].*\n\s*+)*+>", text):
        return join_exons(_parse_fasta(text))
    first_line = text.strip().partition("\n")[0][:40]
    raise InputError(
        f"is not a FASTA, PHYLIP, PAML, NEXUS, CLUSTAL, PIR or MEGA alignment: it starts with {first_line!r}."
    )


def _parse_with_biopython(text: str, format_name: str) -> RawAlignment:
    """Return the alignment in `text`, parsed by Biopython's reader for `format_name`.

    `text` is the content of an alignment file, and `format_name` is "clustal" or "pir"."""
    from Bio import SeqIO  # deferred: workers import this module, and few formats need Biopython

    if "\n" not in text.strip():  # Biopython would never return
        raise InputError("holds no sequences.")
    try:
        records = list(SeqIO.parse(io.StringIO(text.lstrip()), format_name))
        return RawAlignment(
            tuple(record.id for record in records), tuple(str(record.seq) for record in records)
        )
    except (ValueError, AssertionError, IndexError) as error:
        reason = " ".join(str(error).split())[:200] or "its blocks do not match"
        raise InputError(
            f"starts as a {format_name.upper()} file, but cannot be read as one: {reason}."
        ) from None


def _parse_fasta(text: str) -> RawAlignment:
    """Return the alignment in the FASTA `text`, ignoring comment lines."""
    names, rows = [], []
    for record in re.split("\n[ \t\ufeff]*>", "\n" + text)[1:]:
        name, _, body = record.partition("\n")
        if ";" in body or "#" in body:
            body = re.sub(r"^[;#].*", "", body, flags=re.MULTILINE)
        names.append(name.strip())
        rows.append(strip_spaces_and_numbers(body))
    return RawAlignment(tuple(names), tuple(rows))


def read_tree(path: Path, is_name: NameTest = _NO_SEQUENCE_NAMES) -> tuple[Tree, tuple[str, ...]]:
    """Return the first tree of the Newick, PAML or NEXUS file at `path`, and notes for the user.

    `is_name(full_name, stem)` receives a tip name with and without an apparent suffix, such as 'a #1' and
    'a'. It returns True if a sequence has the first, False if one has only the second, and otherwise None.
    By default no sequence is known, so a label at the end of a name moves to the branch.
    """
    with prefix_errors(path):
        return parse_tree(read_text(path, max_megabytes=MAX_SEQUENCE_MEGABYTES), is_name)


def parse_tree(text: str, is_name: NameTest = _NO_SEQUENCE_NAMES) -> tuple[Tree, tuple[str, ...]]:
    """Return the first tree in the Newick, PAML or NEXUS `text`, and notes for the user.

    `is_name(full_name, stem)` receives a tip name with and without an apparent suffix, such as 'a #1' and
    'a'. It returns True if a sequence has the first, False if one has only the second, and otherwise None.
    By default no sequence is known, so a label at the end of a name moves to the branch.
    """
    tree, notes = _parse_named_tree(text, is_name)
    if tree is None:
        raise InputError("is a NEXUS file with no TREE.")
    return tree, notes


def _parse_named_tree(text: str, is_name: NameTest) -> tuple[Tree | None, tuple[str, ...]]:
    """Return the first tree in `text`, with its tips named as the sequences are, and notes for the user.

    `text` is Newick, PAML or NEXUS, and the tree is None for NEXUS without one. `is_name` tests a tip name
    against the names of the sequences.
    """
    text, full_names = quote_marked_names(text, is_name)
    tree, notes = _parse_first_tree(text)
    if tree is None:
        return None, notes
    tree, id_notes = remove_open_tree_ids(extract_tip_labels(tree, is_name, full_names), is_name)
    return tree, notes + id_notes


def _parse_first_tree(text: str) -> tuple[Tree | None, tuple[str, ...]]:
    """Return the first tree in the Newick, PAML or NEXUS `text`, and a tuple of notes for the user.

    The tree is None for NEXUS without one. There is one note if `text` has more trees, and otherwise none."""
    if nexus.SIGNATURE_PATTERN.match(text):
        tree, tree_count = nexus.parse_nexus_trees(text)
        return tree, _describe_extra_trees(tree_count > 1)
    # PAML's counts, a tree's name or a comment may precede the first parenthesis.
    preamble = re.match(r"(?:\s*+(?:#|//).*\n)*+(?:\[[^\]]*\]|[^(\[>])*+(?=\()", text)
    if not preamble:
        first_line = text.strip().partition("\n")[0][:40]
        raise InputError(f"is not a Newick or NEXUS tree: it starts with {first_line!r}.")
    tree, end = parse_newick_at(text, preamble.end())
    next_tree = re.match(r"(?:.*\n)?\s*+\(|[^(]{0,250}+\([^;,]*+,[^;]*+;", text[end:])
    return remove_root(tree) if nexus.UNROOTED_PATTERN.search(preamble[0]) else tree, _describe_extra_trees(
        bool(next_tree)
    )


def _describe_extra_trees(has_extra_trees: bool) -> tuple[str, ...]:
    """Return a note that only the first tree is used if `has_extra_trees`, and otherwise no notes."""
    return ("The file holds several trees; the first was used.",) if has_extra_trees else ()
