"""Describes each site of an alignment by its amino acids in each state of a trait."""

import numpy as np

from evobatch.phylo.alignment import AMINO_ACIDS

# Larger runs omit `site_amino_acids`: xarray loads string variables eagerly, so those of a genome would
# take gigabytes whenever the file is opened.
MAX_ANALYSES_WITH_RESIDUES = 1000
_AMINO_ACID_SYMBOLS = np.frombuffer(AMINO_ACIDS.encode(), dtype="S1")


def summarise_residues_by_state(amino_acids: np.ndarray, states: list[str]) -> list[str]:
    """Return for each site the amino acid counts per trait state, such as `C3: A50 S1; C4: S17`.

    `amino_acids` holds one-letter codes, with shape (tip, site), and `states` holds the state of each tip.
    Gaps and unknown states are omitted.
    """
    summaries_by_state = []
    for state in sorted(set(states) - {""}):
        counts = (amino_acids[np.array(states) == state, :, None] == _AMINO_ACID_SYMBOLS).sum(axis=0)
        sites, symbols = np.nonzero(counts)
        summaries = [f"{state}:"] * len(counts)
        entries = zip(
            (-counts[sites, symbols]).tolist(),
            _AMINO_ACID_SYMBOLS[symbols].astype(str).tolist(),
            sites.tolist(),
            strict=True,
        )
        for negated_count, symbol, site in sorted(entries):
            summaries[site] += f" {symbol}{-negated_count}"
        summaries_by_state.append(summaries)
    return ["; ".join(site_summaries) for site_summaries in zip(*summaries_by_state, strict=True)]
