"""Plain descriptions of a gene's sites, for the site tables of a scan and of a single gene."""

import re
from collections.abc import Collection

import numpy as np
import xarray as xr
from numpy.typing import NDArray

from evobatch.association.options import RESIDUE_HYPOTHESIS

SITE_PATTERNS = {
    "cw": "faster with the trait",
    "rcw": "slower with the trait",
    "bw": "changes where the trait changed",
    "convergent_cw": "converges with the trait",
    "convergent_bw": "converges where the trait changed",
    RESIDUE_HYPOTHESIS: "amino acid predicts the trait",
}
PATTERN_CAPTION = (
    " The pattern is the kind of association that fits the site best. A site converges if separate lineages "
    "change to the same amino acid."
)


def describe_site_patterns(sites: xr.Dataset) -> NDArray[np.str_]:
    """Return the best-fitting hypothesis of each site in words, shape (sites,); "" for an unscored site.

    `sites` is a results dataset of one gene and one trait, with `site_hypothesis` and `hypothesis`.
    """
    patterns = [SITE_PATTERNS.get(name, "") for name in sites["hypothesis"].values]
    return np.array([*patterns, ""])[sites["site_hypothesis"].fillna(-1).values.astype(int)]


def format_residue_counts(summary: str, states: Collection[str]) -> str:
    """Return a stored `summary` such as "C3: A50 S1; C4: S17" as "C3: A×50, S×1; C4: S×17".

    `states` has the names of the trait's states, which are left unchanged even if they look like counts.
    """

    def format_state(match: re.Match[str]) -> str:
        """Return the state of `match`, followed by its counts."""
        counts = ", ".join(f"{item[0]}×{item[1:]}" for item in match[2].split())
        return f"{match[1]} {counts or 'no data'}"

    state_pattern = "|".join(map(re.escape, sorted(states, key=len, reverse=True)))
    return re.sub(rf"((?:^|; )(?:{state_pattern}):)((?: [A-Z]\d+)*)", format_state, summary)
