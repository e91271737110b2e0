"""A reader for the trees of many genes: a directory with a file for each, or one file of named trees."""

import re
from collections.abc import Callable, Sequence
from pathlib import Path

from evobatch.errors import InputError, format_truncated_list, prefix_errors
from evobatch.formats.molecular.sequence_files import MAX_SEQUENCE_MEGABYTES
from evobatch.formats.text import read_text
from evobatch.phylo.names import NameIndex

# What tree programs add before and after the name of an alignment.
_TREE_AFFIX_PATTERN = re.compile(
    r"^RAxML_bestTree\.|(\.(nwk|newick|nw|nhx|tre|trees?|treefile|raxml\.bestTree|nex|nexus|txt|gz)|_tree)+$",
    re.I,
)
_NAMED_TREE_PATTERN = re.compile(r"^[ \t]*([^(\n]*?)[\s,:=]*(\(.*)", re.MULTILINE)


def read_gene_tree_texts(
    path: Path, gene_names: Sequence[str], strip_suffixes: Callable[[Path], str]
) -> dict[str, tuple[Path, str]]:
    """Return the file and the text of the tree of each of `gene_names` that has one, by gene name.

    `path` is a directory of files that are named after the genes, or a file with a gene's name and its Newick
    tree on each line. A single gene needs no name there. `strip_suffixes(file_path)` returns the file name
    without the suffixes of an alignment, such as .fasta. Raises `InputError` if no gene has a tree, or if one
    has two.
    """
    name_index, trees = NameIndex(gene_names), dict[str, tuple[Path, str]]()

    def find_gene(name: str) -> str | None:
        """Return the gene that the file or tree `name` refers to, or None."""
        stem = _TREE_AFFIX_PATTERN.sub("", name)
        return name_index.find(name) or name_index.find(stem) or name_index.find(strip_suffixes(Path(stem)))

    def read_file(file_path: Path) -> str:
        """Return the text of the file at `file_path`."""
        with prefix_errors(file_path):
            return read_text(file_path, max_megabytes=MAX_SEQUENCE_MEGABYTES)

    if path.is_dir():
        names = [file.name for file in sorted(path.iterdir()) if _TREE_AFFIX_PATTERN.search(file.name)]
        entries = [(gene, path / name, read_file(path / name)) for name in names if (gene := find_gene(name))]
    else:
        named_trees = _NAMED_TREE_PATTERN.findall(text := read_file(path))
        names = [name for name, _ in named_trees]
        entries = [(gene, path, newick) for name, newick in named_trees if (gene := find_gene(name))]
        if not entries and len(gene_names) == 1 and (len(names) == 1 or text.count(";") == 1):
            entries = [(gene_names[0], path, text)]
    for gene, tree_path, text in entries:
        if trees.setdefault(gene, (tree_path, text))[1] != text:
            raise InputError(f"gene_trees={path} has two different trees for {gene}.")
    if not trees:
        raise InputError(
            f"gene_trees={path} has no tree that is named after a gene, such as {gene_names[0]}. It has "
            f"{format_truncated_list(list(filter(None, names)), 3) or 'no named trees'}. Give a directory of "
            "files such as GENE.nwk, or one file with a gene's name and its tree on each line."
        )
    return trees
