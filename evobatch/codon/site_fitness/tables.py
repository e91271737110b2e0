"""Conversion between fitness sources and CSV tables, including the tables shipped with the package."""

from pathlib import Path

import numpy as np
import pandas as pd

from evobatch.codon.site_fitness.sources import AMINO_ACIDS, CooccurrenceFitnessSource, ResampledFitnessSource
from evobatch.errors import InputError, format_truncated_list, prefix_errors
from evobatch.formats.cell_text import parse_floats
from evobatch.formats.tables import read_table
from evobatch.numerics.arrays import Float64Array

MTDNA_COOCCURRENCE_PATH = Path(__file__).parent / "data" / "mtdna_amino_acids.csv"
MTDNA_FITNESS_PATH = Path(__file__).parent / "data" / "mtdna244_site_fitness.csv.gz"


def tabulate_cooccurrences(source: CooccurrenceFitnessSource) -> pd.DataFrame:
    """Return the counts in `source` as a table with a row per amino acid.

    The columns are `amino_acid` (its one-letter code), `residues` (its number of occurrences), and one per
    amino acid with the number of sites that have both. The file at `MTDNA_COOCCURRENCE_PATH` has this format.
    """
    table = pd.DataFrame(source.shared_site_counts.astype(int), columns=list(AMINO_ACIDS))
    table.insert(0, "residues", source.residue_counts.astype(int))
    table.insert(0, "amino_acid", list(AMINO_ACIDS))
    return table


def load_mtdna_cooccurrences() -> CooccurrenceFitnessSource:
    """Return the shipped fitness source that summarises the mitochondrial alignment."""
    table = pd.read_csv(MTDNA_COOCCURRENCE_PATH)
    return CooccurrenceFitnessSource(
        table["residues"].to_numpy(float), table[list(AMINO_ACIDS)].to_numpy(float)
    )


def read_fitness_table(path: Path) -> ResampledFitnessSource:
    """Return a source that resamples the rows of the table at `path`, or raise `InputError`.

    The table has a row per site and a column per amino acid, headed by its one-letter code. Other columns are
    ignored.
    """
    cells = read_table(path)
    with prefix_errors(path):
        header = [name.upper() for name in cells.iloc[0]]
        invalid_columns = [amino_acid for amino_acid in AMINO_ACIDS if header.count(amino_acid) != 1]
        if invalid_columns or len(cells) < 2:
            raise InputError(
                "needs a row for each site, under a header with each amino acid's letter once"
                + (f"; check {format_truncated_list(invalid_columns)}." if invalid_columns else ".")
            )
        body = cells.iloc[1:, [header.index(amino_acid) for amino_acid in AMINO_ACIDS]]
        vectors: Float64Array = np.column_stack([parse_floats(body[column]) for column in body])
        for row, column in np.argwhere(~np.isfinite(vectors))[:1]:
            raise InputError(
                f"row {body.index[row]}: the fitness of {AMINO_ACIDS[column]} is {body.iat[row, column]!r}, "
                "which is not a number."
            )
    return ResampledFitnessSource(vectors)
