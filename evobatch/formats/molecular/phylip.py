"""A parser for PHYLIP alignments and PAML's dialect of them.

Files do not declare their layout, so each layout is tried until one matches the counts in the header.
"""

import re
from collections.abc import Callable
from itertools import pairwise, product

from evobatch.errors import InputError
from evobatch.formats.molecular.sequences import (
    INVALID_RESIDUE_PATTERN,
    INVALID_SYMBOL_PATTERN,
    RawAlignment,
    check_alignment_length,
    is_protein,
    strip_spaces_and_numbers,
)
from evobatch.phylo.names import MAX_TAXA

HEADER_PATTERN = re.compile(r"\s*([0-9]{1,12})[ \t]+([0-9]{1,12})([A-Za-z \t]*)$", re.MULTILINE)
_HEADER_LINE_PATTERN = re.compile(HEADER_PATTERN.pattern.replace(r"\s*", r"^[ \t]*", 1), re.MULTILINE)
_NUMBERS_PATTERN = re.compile(r"[\s\d]+")

NumberedLine = tuple[int, str]
NameSplitter = Callable[[str], tuple[str, str]]


class _LayoutMismatchError(Exception):
    """The file does not match a layout, for the reason in `message`.

    `parsed_base_count` is the number of bases read before the mismatch. Of the errors of all layouts, the one
    with the largest count is reported.
    """

    def __init__(self, parsed_base_count: int, message: str) -> None:
        self.parsed_base_count, self.message = parsed_base_count, message


def _make_name_splitter(pattern: str) -> NameSplitter:
    """Return a function that splits a line into name and sequence at the first match of `pattern`.

    `pattern` is a regular expression for the separator. The function takes the text of a line and returns
    (taxon name, sequence text), with "" as the sequence text if nothing matches.
    """

    def split_name(line: str) -> tuple[str, str]:
        """Return the name on `line` and the sequence text after it, which is "" if there is none."""
        name, *remainder = re.split(pattern, line.strip(), maxsplit=1)
        return name, "".join(remainder)

    return split_name


_NAME_SPLITTERS: tuple[NameSplitter, ...] = (
    _make_name_splitter(r"\t|\s\s"),  # PAML: a name may contain single spaces
    _make_name_splitter(r"\s"),  # relaxed PHYLIP
    lambda line: (line[:10].strip(), line[10:]),  # strict PHYLIP
)


class _AlignmentBuilder:
    """Accumulates the `taxon_count` sequences of `base_count` bases that the header declares.

    `split_name(line)` takes the text of a line that starts with a taxon name, and returns that name and the
    sequence text after it. `invalid_pattern` matches a symbol that no sequence may have.
    """

    def __init__(
        self, taxon_count: int, base_count: int, split_name: NameSplitter, invalid_pattern: re.Pattern[str]
    ) -> None:
        self.invalid_pattern = invalid_pattern
        self.taxon_count, self.base_count, self.split_name = taxon_count, base_count, split_name
        self.names: list[str] = []
        self.fragments: list[list[str]] = []
        self.lengths: list[int] = []

    def make_mismatch_error(self, message: str) -> _LayoutMismatchError:
        """Return an error that contrasts the header with `message` and records how many bases were parsed.

        `message` is a clause on what the file has instead, such as "the file ends after 3 sequences".
        """
        parsed_base_count = sum(min(length, self.base_count) for length in self.lengths)
        return _LayoutMismatchError(
            parsed_base_count,
            f"its header gives {self.taxon_count} sequences of {self.base_count} bases, but {message}.",
        )

    def start_sequence(self, line: NumberedLine) -> None:
        """Start a new sequence with the name and the bases on `line`, a (line number, text) pair.

        Raises `_LayoutMismatchError` if the line has no name, an invalid symbol or too many bases.
        """
        name, sequence_text = self.split_name(line[1])
        if not name or len(name) > 250 or _is_sequence_data(name):
            raise self.make_mismatch_error(f"line {line[0]} does not start with a name")
        self.names.append(name)
        self.fragments.append([])
        self.lengths.append(0)
        self.extend_sequence(len(self.names) - 1, (line[0], sequence_text))

    def extend_sequence(self, row: int, line: NumberedLine) -> None:
        """Append the bases on `line`, a (line number, text) pair, to the sequence with index `row`.

        Raises `_LayoutMismatchError` for an invalid symbol or too many bases.
        """
        fragment = strip_spaces_and_numbers(line[1])
        name, previous_length = self.names[row], self.lengths[row]
        if invalid_symbol := self.invalid_pattern.search(fragment):
            raise self.make_mismatch_error(
                f"after {previous_length + invalid_symbol.start()} bases of {name}, "
                f"line {line[0]} has {invalid_symbol[0]!r} (in {line[1].strip()[:30]!r})"
            )
        self.lengths[row] += len(fragment)
        excess_length = self.lengths[row] - self.base_count
        # A stop codon that the header does not count is common, and harmless.
        if excess_length == 3 and fragment[-3:].upper().replace("U", "T") in ("TAA", "TAG", "TGA"):
            fragment = fragment[:-3]
        elif excess_length > 0:
            raise self.make_mismatch_error(f"{name} has {self.lengths[row]} by line {line[0]}")
        self.fragments[row].append(fragment)

    def make_truncation_error(self) -> _LayoutMismatchError:
        """Return the error for a file that ends before all sequences are complete."""
        for name, length in zip(self.names, self.lengths, strict=True):
            if length < self.base_count:
                return self.make_mismatch_error(f"the file ends after {length} bases of {name}")
        return self.make_mismatch_error(f"the file ends after {len(self.names)} sequences")


def _is_sequence_data(text: str) -> bool:
    """Return whether `text` contains 30 consecutive nucleotide or gap symbols, ignoring spaces."""
    return bool(re.search("[ACGTUN?.-]{30}", text.replace(" ", "").upper()))


def _parse_sequential(builder: _AlignmentBuilder, lines: list[NumberedLine]) -> int:
    """Parse `lines` into `builder` in the sequential layout, and return the number of lines consumed.

    `builder` starts empty, has the counts that the PHYLIP header declares, and receives the names and
    sequences. `lines` has a (line number, text) pair for each non-blank line after the header. Raises
    `_LayoutMismatchError` if they do not match the layout.
    """
    for line_count, line in enumerate(lines, 1):
        if not builder.names or builder.lengths[-1] >= builder.base_count:
            builder.start_sequence(line)
        else:
            builder.extend_sequence(len(builder.names) - 1, line)
        if len(builder.names) == builder.taxon_count and builder.lengths[-1] >= builder.base_count:
            return line_count
    raise builder.make_truncation_error()


def _parse_interleaved(builder: _AlignmentBuilder, lines: list[NumberedLine]) -> int:
    """Parse `lines` into `builder` in the interleaved layout, and return the number of lines consumed.

    `builder` starts empty, has the counts that the PHYLIP header declares, and receives the names and
    sequences. `lines` has a (line number, text) pair for each non-blank line after the header. Raises
    `_LayoutMismatchError` if they do not match the layout.
    """
    row = 0
    for line_count, (line_number, text) in enumerate(lines, 1):
        if _NUMBERS_PATTERN.fullmatch(text):
            continue  # position numbers between blocks
        if len(builder.names) < builder.taxon_count:
            builder.start_sequence((line_number, text))
        else:
            # Some programs repeat the names in every block.
            name, sequence_text = builder.split_name(text) if builder.names[row] in text else ("", "")
            builder.extend_sequence(
                row, (line_number, sequence_text if name == builder.names[row] and sequence_text else text)
            )
        row = (row + 1) % builder.taxon_count
        if row == 0 and min(builder.lengths) >= builder.base_count:
            return line_count
    raise builder.make_truncation_error()


def _skip_gene_lines(lines: list[NumberedLine]) -> list[NumberedLine]:
    """Return `lines` without the preamble of option G: the gene count, then gene lengths or site labels.

    Option G is how a PAML alignment declares several genes. `lines` has a (line number, text) pair for each
    non-blank line after the header, and is returned unchanged if it has no such preamble.
    """
    if not lines or not re.fullmatch(r"\s*G[\s\d]+", lines[0][1]):
        return lines
    skipped_count = 1
    while skipped_count < len(lines) and _NUMBERS_PATTERN.fullmatch(lines[skipped_count][1]):
        skipped_count += 1
    return lines[skipped_count:]


def parse_phylip(text: str, header: re.Match[str]) -> RawAlignment:
    """Return the alignment in the PHYLIP or PAML `text`, or raise `InputError` if no layout matches it.

    `header` is the match of its first line, whose groups are the number of sequences, the number of bases and
    PAML's option letters.
    """
    taxon_count, base_count, options = int(header[1]), int(header[2]), header[3].upper()
    check_alignment_length(base_count)
    if not 0 < taxon_count <= MAX_TAXA or not base_count:
        raise InputError(
            f"its header gives {taxon_count:,} sequences of {base_count:,} bases; 1 to {MAX_TAXA:,} are read."
        )
    if "P" in options:
        raise InputError("holds site patterns and counts (PAML's option P). Give the alignment itself.")
    lines = [line for line in enumerate(text.split("\n"), 1) if line[1].strip()][1:]
    if "G" in options:
        lines = _skip_gene_lines(lines)
    mismatches = []
    layouts = (
        (_parse_interleaved, _parse_sequential) if "I" in options else (_parse_sequential, _parse_interleaved)
    )
    # Nucleotides are tried first, because any name is also a valid stretch of amino acids.
    for invalid_pattern, parse_layout, split_name in product(
        (INVALID_SYMBOL_PATTERN, INVALID_RESIDUE_PATTERN), layouts, _NAME_SPLITTERS
    ):
        builder = _AlignmentBuilder(taxon_count, base_count, split_name, invalid_pattern)
        try:
            line_count = parse_layout(builder, lines)
            notes = _check_trailing_lines(builder, lines[line_count : line_count + 2])
        except _LayoutMismatchError as mismatch:
            if invalid_pattern is INVALID_SYMBOL_PATTERN or is_protein(list(map("".join, builder.fragments))):
                mismatches.append(mismatch)
        else:
            rows = tuple(map("".join, builder.fragments))
            if invalid_pattern is INVALID_SYMBOL_PATTERN or is_protein(rows):
                return RawAlignment(tuple(builder.names), rows, notes=notes)
    raise InputError(max(mismatches, key=lambda mismatch: mismatch.parsed_base_count).message)


def split_alignments(text: str) -> list[str]:
    """Split `text` at the header of each of its consecutive alignments; return [] if it starts with none.

    A line of two numbers is a header only where the previous alignment can be complete, because interleaved
    blocks may have such lines of positions.
    """
    starts: list[int] = []
    min_start = 0
    for header in _HEADER_LINE_PATTERN.finditer(text) if HEADER_PATTERN.match(text) else ():
        min_end = header.end() + int(header[1]) * int(header[2])
        if header.start() >= min_start and min_end <= len(text):
            starts.append(header.start())
            min_start = min_end
    return [text[start:end] for start, end in pairwise([*starts, len(text)])]


def _check_trailing_lines(builder: _AlignmentBuilder, trailing_lines: list[NumberedLine]) -> tuple[str, ...]:
    """Return notes on the `trailing_lines` after the alignment in `builder`.

    `trailing_lines` has (line number, text) pairs. There is one note if they start another alignment, and
    otherwise none. Free text is allowed, but more sequence data means that the header is wrong and raises
    `_LayoutMismatchError`.
    """
    if trailing_lines and HEADER_PATTERN.match(trailing_lines[0][1]):
        return ("The file holds several alignments; the first was used.",)
    for line_number, text in trailing_lines:
        last_word = text.split()[-1]
        if _is_sequence_data(text) or (
            len(last_word) == builder.base_count and not builder.invalid_pattern.search(last_word)
        ):
            raise builder.make_mismatch_error(f"more sequence follows on line {line_number}")
    return ()
