"""A parser for the sequence matrix and the trees of a NEXUS file.

Biopython's parser is not used, because it renames taxa and traverses trees recursively.
"""

import re
from collections.abc import Iterator
from dataclasses import replace
from functools import reduce
from operator import or_

from evobatch.errors import InputError
from evobatch.formats.molecular.newick import parse_newick
from evobatch.formats.molecular.nexus_sets import mask_excluded_columns
from evobatch.formats.molecular.sequences import (
    RawAlignment,
    check_alignment_length,
    encode_base_masks,
    expand_match_symbols,
)
from evobatch.phylo.alignment import IUPAC_SYMBOLS
from evobatch.phylo.names import check_taxon_names
from evobatch.phylo.rooting import remove_root
from evobatch.phylo.tree import Tree

SIGNATURE_PATTERN = re.compile(r"\s*#NEXUS", re.IGNORECASE)
UNROOTED_PATTERN = re.compile(r"\[&U\]", re.IGNORECASE)
_MATCH_PLACEHOLDER = "\0"  # cannot occur in a text file
_TREE_KEYWORDS = ("tree", "utree")
_QUOTED_REGEX = r"""'(?:[^'\n]|'')*+'|"[^"\n]*\""""
_WORD_PATTERN = re.compile(rf"{_QUOTED_REGEX}|[^\s,]+")
_DELIMITER_PATTERN = re.compile(r"""[\[\];]|(?<![^\s,(=])['"]""")


def _iterate_commands(text: str) -> Iterator[tuple[str, str]]:
    """Yield the lower-case keyword and the argument text of each command in the NEXUS `text`.

    Comments may be nested. They are removed from all commands except trees.
    """
    pieces: list[str] = []  # alternating text and comments
    depth, start = 0, text.index("#") + len("#NEXUS")
    position, quoted_pattern = start, re.compile(_QUOTED_REGEX)
    text += ";"
    while delimiter := _DELIMITER_PATTERN.search(text, position):
        symbol, position = delimiter[0], delimiter.end()
        if symbol == "[":
            if not depth:
                pieces.append(text[start : delimiter.start()])
                start = position
            depth += 1
        elif depth:
            depth -= symbol == "]"
            if not depth:
                pieces.append(f"[{re.sub(r'[][]', ' ', text[start : delimiter.start()])}]")
                start = position
        elif symbol == ";":
            pieces.append(text[start : delimiter.start()])
            keyword, *arguments = "".join(pieces[::2]).split(maxsplit=1) or [""]
            yield keyword.lower(), "".join(pieces if keyword.lower() in _TREE_KEYWORDS else arguments)
            pieces, start = [], position
        elif word := quoted_pattern.match(text, delimiter.start()):
            position = word.end()
    if depth:
        raise InputError("has a comment whose [ is never closed.")


def _strip_quotes(word: str) -> str:
    """Return `word` without its enclosing quotes, if it has any."""
    return word[1:-1].replace("''", "'").strip() if re.fullmatch(_QUOTED_REGEX, word) else word


def _split_words(text: str) -> list[str]:
    """Split `text` at whitespace and commas into a list of unquoted words."""
    return [_strip_quotes(word) for word in _WORD_PATTERN.findall(text)]


def split_nexus_trees(text: str) -> list[str]:
    """Return a NEXUS text for each tree of the NEXUS `text`, with the commands that name its tips."""
    preamble, texts = "#NEXUS\n", []
    for keyword, arguments in _iterate_commands(text):
        if keyword in ("taxlabels", "translate"):
            preamble += f"{keyword} {arguments};"
        elif keyword in _TREE_KEYWORDS:
            texts.append(f"{preamble}{arguments};")
    return texts


def parse_nexus_trees(text: str) -> tuple[Tree | None, int]:
    """Return the first tree of the NEXUS `text`, or None if it has none, and the number of trees."""
    name_by_token: dict[str, str] = {}
    first_tree, tree_count = None, 0
    for keyword, arguments in _iterate_commands(text):
        if keyword == "taxlabels":
            names = _split_words(arguments)
            name_by_token = {str(number): name for number, name in enumerate(names, 1)}
            name_by_token.update(zip(names, names, strict=True))
        elif keyword == "translate":
            words = _split_words(arguments)
            name_by_token.update(zip(words[::2], words[1::2], strict=False))
        elif keyword in _TREE_KEYWORDS:
            tree_count += 1
            if first_tree is None:
                newick = re.sub(r"\A(?:\[[^\]]*\]|[^=\[])*+=", "", arguments)
                tree = parse_newick(newick)
                if keyword == "utree" or UNROOTED_PATTERN.search(newick.partition("(")[0]):
                    tree = remove_root(tree)
                first_tree = replace(
                    tree, tip_names=tuple(name_by_token.get(name, name) for name in tree.tip_names)
                )
                check_taxon_names(first_tree.tip_names, "tip")
    return first_tree, tree_count


def parse_nexus_matrix(text: str) -> RawAlignment:
    """Return the first nucleotide matrix of the NEXUS `text`; Mesquite may store traits in another matrix.

    The result has the taxon names, one upper-case sequence for each, and notes for the user. Codons that the
    file excludes become "?". Without a nucleotide matrix, the first matrix of any type is returned.
    """
    options: dict[str, str] = {}
    taxon_labels: list[str] = []
    matrices, other_commands = [], []
    for keyword, arguments in _iterate_commands(text):
        if keyword in ("dimensions", "format"):
            for key, value in re.findall(rf"(\w+)(?:\s*=\s*({_QUOTED_REGEX}|\S+))?", arguments):
                options[key.lower()] = _strip_quotes(value).lower()
        elif keyword == "taxlabels":
            taxon_labels = _split_words(arguments)
        elif keyword == "matrix":
            matrices.append((arguments, options, taxon_labels))
            options = {key: options[key] for key in options.keys() & {"ntax"}}
        else:
            other_commands.append((keyword, arguments))
    if not matrices:
        raise InputError("is a NEXUS file with no MATRIX of sequences.")
    nucleotide_matrices = [
        matrix for matrix in matrices if matrix[1].get("datatype", "dna") in ("dna", "rna", "nucleotide")
    ]
    sequences = _parse_matrix(*(nucleotide_matrices or matrices)[0])
    if len(nucleotide_matrices) > 1:
        sequences = replace(sequences, notes=("The file holds several alignments; the first was used.",))
    return mask_excluded_columns(sequences, other_commands, is_only_matrix=len(matrices) == 1)


def _is_enabled(options: dict[str, str], key: str, default: str = "no") -> bool:
    """Return whether the Boolean option `key` is set in `options`, which has lower-case values by name.

    An absent option has the value `default`. Any value but "no", "false", "off" or "0" counts as set.
    """
    return options.get(key, default) not in ("no", "false", "off", "0")


def _parse_matrix(text: str, options: dict[str, str], taxon_labels: list[str]) -> RawAlignment:
    """Parse the `text` of a MATRIX command into an alignment, using the FORMAT and DIMENSIONS `options`.

    `taxon_labels` names the rows of a matrix that has no labels of its own. `options` has lower-case values
    by lower-case option name, such as "nchar"."""
    if _is_enabled(options, "transpose"):
        raise InputError("has a transposed matrix. Save it with one row for each taxon.")
    if not re.fullmatch("[0-9]{1,12}", options.get("nchar", "")):
        raise InputError("does not give NCHAR, the number of bases, before its MATRIX.")
    base_count = int(options["nchar"])
    check_alignment_length(base_count)
    interleaved = _is_enabled(options, "interleave")
    unlabelled = "nolabels" in options or not _is_enabled(options, "labels", "yes")
    equate_pairs = re.findall(r"(\S)\s*=\s*(\S)", _replace_base_sets(options.get("equate", "")))
    translation_table = {ord(symbol): replacement for symbol, replacement in equate_pairs}
    symbol_by_option = {"gap": "-", "missing": "?", "matchchar": _MATCH_PLACEHOLDER}
    translation_table |= {
        ord(options[key][0]): symbol_by_option[key] for key in symbol_by_option if options.get(key)
    }
    names: list[str] = []
    fragments: list[list[str]] = []
    row_by_name: dict[str, int] = {}
    parsed_base_count = base_count
    for line_index, line in enumerate(filter(None, map(str.strip, text.split("\n")))):
        if interleaved or parsed_base_count >= base_count:
            if unlabelled and taxon_labels:
                name = taxon_labels[(line_index if interleaved else len(names)) % len(taxon_labels)]
            else:
                word = _WORD_PATTERN.match(line.replace(",", "_"))
                name, line = (_strip_quotes(line[: word.end()]), line[word.end() :]) if word else (line, "")
            if not interleaved or name not in row_by_name:
                row_by_name[name] = len(names)
                names.append(name)
                fragments.append([])
            parsed_base_count = 0
        fragment = _replace_base_sets("".join(line.split()).lower()).translate(translation_table)
        fragments[row_by_name[name]].append(fragment)
        parsed_base_count += len(fragment)
    rows = tuple("".join(row).upper() for row in fragments)
    for name, row in zip(names, rows, strict=True):
        if len(row) != base_count:
            lengths = {len("".join(line.split()[1:])) for line in text.split("\n") if line.strip()}
            if len(lengths) == 1 and not interleaved and base_count not in lengths:
                raise InputError(f"gives NCHAR={base_count}, but every row has {lengths.pop()} bases.")
            raise InputError(
                f"gives NCHAR={base_count}, but {name[:60]} has {len(row)} bases. Quote names with spaces."
            )
    if "ntax" in options and options["ntax"].lstrip("0") != str(len(names)):
        raise InputError(f"gives NTAX={options['ntax']}, but its MATRIX has {len(names)} sequences.")
    if rows and _MATCH_PLACEHOLDER in rows[0]:
        raise InputError("has its MATCHCHAR in the first sequence, where it can match nothing.")
    return RawAlignment(
        tuple(names), tuple(expand_match_symbols(row, rows[0], _MATCH_PLACEHOLDER) for row in rows)
    )


def _replace_base_sets(text: str) -> str:
    """Return `text` with each set of bases, such as {ag}, replaced by its IUPAC symbol.

    `text` is a lower-case part of a NEXUS matrix row, or the value of an EQUATE option."""

    def encode_base_set(match: re.Match[str]) -> str:
        """Return the IUPAC symbol for the bases in the first group of `match`."""
        return IUPAC_SYMBOLS[reduce(or_, encode_base_masks(match[1]).tolist())]

    return re.sub(r"[{(]([a-z, ]+)[})]", encode_base_set, text)
