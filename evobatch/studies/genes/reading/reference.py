"""Validates the setting `reference`, which supplies a second numbering of the sites."""

from collections.abc import Sequence
from pathlib import Path

from evobatch.codon.gene_data import GeneData
from evobatch.codon.site_numbering import map_sites_to_protein, map_sites_to_taxon
from evobatch.errors import InputError, format_suggestion, prefix_errors
from evobatch.formats.molecular.proteins import read_protein
from evobatch.phylo.names import NameIndex
from evobatch.studies.common.gene_files import GeneFile


def read_reference_protein(
    reference: str | Path | None, genes: Sequence[GeneFile], first_valid_gene: GeneData, taxa: Sequence[str]
) -> str:
    """Validate `reference`, and return its protein sequence if it is a file, or else "".

    Parameters
    ----------
    reference
        The path of a FASTA file with one protein, the name of a taxon, or None.
    genes
        All the gene files. A protein can be the reference of a single gene only.
    first_valid_gene
        The gene that the reference is matched against.
    taxa
        All known taxa. If there are several genes, some of them may lack the reference taxon.
    """
    if isinstance(reference, Path):
        if len(genes) > 1:
            raise InputError(
                f"reference={reference} is one protein, but there are {len(genes):,} genes. Name a taxon."
            )
        protein = read_protein(reference)
        with prefix_errors(genes[0].path):
            map_sites_to_protein(first_valid_gene, protein)
        return protein
    if reference and map_sites_to_taxon(first_valid_gene, reference) is None:
        if len(genes) > 1 and NameIndex(taxa).find(reference):
            return ""
        suggestion = format_suggestion(reference, first_valid_gene.tree.tip_names)
        raise InputError(
            f"reference={reference} is neither a file nor a sequence of the alignment.{suggestion}"
        )
    return ""
