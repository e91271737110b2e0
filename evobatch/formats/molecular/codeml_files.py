"""Parsing of codeml's control files, multi-tree files and gene partitions."""

import re

from evobatch.errors import InputError
from evobatch.formats.molecular import nexus, phylip
from evobatch.formats.molecular.newick import parse_newick_at

# PAML's line before a block of trees: the number of tips, which may be absent, and the number of trees.
_TREE_HEADER_PATTERN = re.compile(r"\s*(?:\d+[ \t]+)?(\d{1,9})(?![^\s(])")
_DECIMAL_LABEL_PATTERN = re.compile(r"([#$]\s*\d*)\.(\d*)")


def parse_control_file(text: str) -> tuple[dict[str, str], list[str]]:
    """Return the options in the `text` of a codeml control file, as unconverted values by name.

    As in codeml, * and # start a comment, and the last assignment to an option takes precedence. The second
    result names the options that lack a space before or after the equals sign.
    """
    options, is_spaced = {}, {}
    for line_number, line in enumerate(text.split("\n"), 1):
        if line.lstrip().startswith("//"):  # PAML's end-of-file marker
            break
        if not re.search(r"\w", line := re.split("[*#]", line)[0]):
            continue
        name, equals, value = (part.strip() for part in line.partition("="))
        if not equals or not re.fullmatch(r"\w+", name):
            raise InputError(
                f"line {line_number} is not of the form `option = value`: {line.strip()[:40]!r}."
            )
        options[name], is_spaced[name] = value, bool(re.search(r"\s=(\s|$)", line))
    return options, [name for name in options if not is_spaced[name]]


def split_tree_texts(text: str) -> list[str]:
    """Split the `text` of a tree file into the Newick text of each tree that codeml would fit, in file order.

    These are all trees of a NEXUS file, each as NEXUS, or as many as PAML's optional header declares or,
    without a header, all consecutive trees. If no tree is found, the result is `[text]`.
    """
    if nexus.SIGNATURE_PATTERN.match(text):
        return nexus.split_nexus_trees(text) or [text]
    return _read_tree_block(text, 0)[0] or [text]


def split_tree_blocks(text: str) -> list[str]:
    """Return the Newick text of each alignment's tree in the `text` of a file for `ndata = N separate_trees`.

    Each tree has its own header, or none has one. Raises `InputError` if a header declares several trees.
    """
    trees: list[str] = []
    end = 0
    while header := _TREE_HEADER_PATTERN.match(text, end):
        if int(header[1]) != 1:
            raise InputError(
                f"declares {header[1]} trees for alignment {len(trees) + 1}; give it exactly one."
            )
        block, end = _read_tree_block(text, header.start())
        trees += block
    return trees or _read_tree_block(text, 0)[0]


def _read_tree_block(text: str, start: int) -> tuple[list[str], int]:
    """Return the Newick texts of the block of trees at the index `start` of `text`, and the index after it.

    The block may begin with PAML's header. The rest of the line on which a tree ends is a remark.
    """
    header = _TREE_HEADER_PATTERN.match(text, start)
    trees: list[str] = []
    end = header.end() if header else start
    while not header or len(trees) < int(header[1]):
        start = text.find("(", end)
        if start < 0 or (not header and text[end:start].strip()):
            break
        end = parse_newick_at(text, start)[1]
        trees.append(_simplify_labels(text[start:end]))
        end = text.find("\n", start + len(text[start:end].rstrip())) + 1 or len(text)
    return trees, end


def _simplify_labels(newick: str) -> str:
    """Return `newick` with labels such as #1.0 written as #1, unless any has a fraction, as a dN/dS has."""
    if any(decimals.strip("0") for _, decimals in _DECIMAL_LABEL_PATTERN.findall(newick)):
        return newick
    return _DECIMAL_LABEL_PATTERN.sub(r"\1", newick)


def has_partitions(text: str) -> bool:
    """Return whether the alignment `text` has PAML's option G for genes, not GC for codon positions."""
    options = header[3].upper() if (header := phylip.HEADER_PATTERN.match(text)) else ""
    return "G" in options and "C" not in options
