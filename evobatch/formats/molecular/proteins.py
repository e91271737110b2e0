"""A reader for FASTA files that contain one protein sequence."""

import io
import re
from pathlib import Path

from Bio.SeqIO.FastaIO import SimpleFastaParser

from evobatch.errors import InputError, prefix_errors
from evobatch.formats.text import read_text


def read_protein(path: Path) -> str:
    """Return the protein in the FASTA file at `path`, in upper case and without gaps or a final stop."""
    with prefix_errors(path):
        records = list(SimpleFastaParser(io.StringIO(read_text(path, max_megabytes=1).strip())))
        if len(records) != 1:
            raise InputError(f"must be FASTA with one protein, but holds {len(records)} sequences.")
        protein = re.sub(r"[\s.-]", "", records[0][1].upper()).removesuffix("*")
        if invalid_symbol := re.search("[^A-Z]", protein):
            raise InputError(
                f"has {invalid_symbol[0]!r}, which is no amino acid, at residue {invalid_symbol.start() + 1}."
            )
        if set(protein) <= set("ACGTUN"):
            raise InputError("holds no protein. Translate it, or give the name of a taxon of the alignment.")
        return protein
