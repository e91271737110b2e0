"""The amino-acid changes of a gene on its tree: the trait test's only input from the sequences."""

from dataclasses import dataclass, replace

import numpy as np

from evobatch.numerics.arrays import BoolArray, Float64Array, IntArray
from evobatch.phylo.tree import Tree


@dataclass(frozen=True)
class SubstitutionMap:
    """A sparse table of probable changes, sorted by site, derived amino acid and branch.

    The first five fields are its columns, each of shape (change,).
    """

    site_indices: IntArray  # from 0, among the analysed sites
    amino_acid_indices: IntArray  # of the derived amino acid, in alphabetical order of one-letter codes
    branch_indices: IntArray
    probabilities: Float64Array  # the posterior probability of the change
    expected_steps: Float64Array  # the probability times the minimum number of nonsynonymous substitutions
    tree: Tree  # with the branch lengths in proportion to which changes are expected
    is_observable: BoolArray  # shape (branch, site): whether the data could reveal a change there

    def count_changes_by_branch(self) -> Float64Array:
        """Return the expected number of changes on each branch, shape (branch,)."""
        return np.bincount(self.branch_indices, self.probabilities, self.tree.branch_count).astype(np.float64)

    def apply_mask(self, mask: BoolArray) -> SubstitutionMap:
        """Return a copy in which the entries of `mask` are unobservable, and their changes are removed.

        `mask` has shape (branch, site), or (branch, 1) to mask entire branches.
        """
        is_observable = self.is_observable & ~mask
        is_retained = is_observable[self.branch_indices, self.site_indices]
        columns = {
            name: getattr(self, name)[is_retained]
            for name in (
                "site_indices",
                "amino_acid_indices",
                "branch_indices",
                "probabilities",
                "expected_steps",
            )
        }
        return replace(self, **columns, is_observable=is_observable)
