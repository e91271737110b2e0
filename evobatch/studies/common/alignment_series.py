"""Files that hold several alignments one after another, which codeml reads with `ndata`."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from evobatch.errors import InputError, prefix_errors
from evobatch.formats.molecular.codeml_files import split_tree_blocks
from evobatch.formats.molecular.phylip import split_alignments
from evobatch.formats.molecular.sequence_files import MAX_SEQUENCE_MEGABYTES
from evobatch.formats.text import decode_text, read_text
from evobatch.studies.common.gene_files import GeneFile


@dataclass(frozen=True, slots=True)
class SeriesGene(GeneFile):
    """One alignment of a file with several, held in memory. `path` and `digest` are those of the file."""

    content: bytes

    @property
    def source(self) -> str:
        """The file and the gene's name, for error messages."""
        return f"{self.path} ({self.name})"

    def read_content(self) -> bytes:
        """Return the text of this alignment alone, as UTF-8."""
        return self.content


def split_gene_files(
    gene_files: Sequence[GeneFile], alignment_count: int, tree_path: Path | None = None
) -> list[GeneFile]:
    """Return a gene for each of the first `alignment_count` PAML alignments in each of `gene_files`.

    The genes are named after their file, with the suffixes _1, _2 and so on. If `tree_path` is given, that
    file has a tree for each alignment, which is appended to the gene's content. Raises `InputError` if a file
    has too few alignments or trees.
    """
    if alignment_count == 1:
        return list(gene_files)
    trees = [""] * alignment_count
    if tree_path:
        with prefix_errors(tree_path):
            trees = split_tree_blocks(read_text(tree_path, max_megabytes=MAX_SEQUENCE_MEGABYTES))
            _check_count(len(trees), alignment_count, "trees")
    genes: list[GeneFile] = []
    for file in gene_files:
        with prefix_errors(file.path):
            texts = split_alignments(decode_text(file.read_content(), max_megabytes=MAX_SEQUENCE_MEGABYTES))
            _check_count(len(texts), alignment_count, "PAML or PHYLIP alignments")
        for index in range(alignment_count):
            content = f"{texts[index]}\n{trees[index]}".encode()
            genes.append(
                SeriesGene(f"{file.name}_{index + 1}", file.path, file.digest, len(content), content)
            )
    return genes


def _check_count(item_count: int, alignment_count: int, item_name: str) -> None:
    """Raise `InputError` if a file's `item_count` of `item_name`, a plural, is below `alignment_count`."""
    if item_count < alignment_count:
        raise InputError(
            f"holds {item_count:,} of the {alignment_count:,} {item_name} that "
            f"alignment_count={alignment_count} (codeml's ndata) requires."
        )
