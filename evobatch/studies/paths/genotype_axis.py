"""The index of each genotype along the `genotype` dimension of the results.

With two alleles at each of up to 20 loci, every combination has an index: its bit mask. Otherwise the
measured genotypes are listed. A corner is a vertex of the hypercube between the ancestor and the target,
identified by the bit mask of the target's mutations that it has.
"""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from evobatch.landscapes.genotypes import AlleleCodes, GenotypeTable, encode_bit_masks
from evobatch.landscapes.hypercube import MAX_LOCI
from evobatch.landscapes.landscape_analysis import LandscapeProblem
from evobatch.numerics.arrays import IntArray

# Up to this distance to the target, unmeasured corners also get an index and a name.
MAX_NAMED_CORNER_LOCI = 8


def is_bit_mask_table(genotypes: GenotypeTable) -> bool:
    """Return whether `genotypes` has at most `MAX_LOCI` loci, all biallelic, so that bit masks index it."""
    return len(genotypes.loci) <= MAX_LOCI and set(genotypes.allele_counts) == {2}


def decode_corners(target: AlleleCodes, corners: IntArray) -> AlleleCodes:
    """Return the allele codes, shape (corners, loci), of genotypes between the ancestor and `target`.

    `target`, shape (loci,), holds the target's allele codes; 0 is ancestral. `corners`, shape (corners,),
    holds bit masks, in which bit i is set if the genotype has the target's i-th mutation.
    """
    loci = np.flatnonzero(target)
    codes = np.zeros((len(corners), len(target)), np.uint16)
    for bit, locus in enumerate(loci):
        codes[:, locus] = (corners >> bit & 1) * target[locus]
    return codes


class GenotypeAxis:
    """Maps measured genotypes and corners to indices along the `genotype` dimension.

    `genotypes` holds the measured haploids or homozygotes. `problem` supplies the target and its corners:
    the combinations of its mutations, each identified by a bit mask.

    Attributes
    ----------
    size : int
        The length of the dimension.
    measured_indices : ndarray, shape (measured genotypes,)
        The index of each measured genotype.
    corner_indices : ndarray, shape (corners,)
        The index of each corner, or -1 if it has none.
    names : ndarray, shape (size,)
        The name at each index, or "" for an unnamed, unmeasured genotype.
    """

    def __init__(self, genotypes: GenotypeTable, problem: LandscapeProblem) -> None:
        """Lay out the axis for the measured `genotypes` and the corners of the target of `problem`.

        A corner is a combination of the mutations that separate the ancestor from the target.
        """
        measured_count, direct_landscape = len(genotypes.names), problem.direct_landscape
        self.corner_indices = np.full(1 << direct_landscape.locus_count if direct_landscape else 0, -1)
        if direct_landscape:
            is_homozygous = direct_landscape.first_alleles == direct_landscape.second_alleles
            self.corner_indices[direct_landscape.first_alleles[is_homozygous]] = np.searchsorted(
                problem.entry_indices, problem.direct_entry_indices[is_homozygous]
            )
        unmeasured_corners = np.flatnonzero(self.corner_indices < 0)
        named_corners = (
            unmeasured_corners
            if len(self.corner_indices) <= 1 << MAX_NAMED_CORNER_LOCI
            else unmeasured_corners[:0]
        )
        if is_bit_mask_table(genotypes):
            loci = range(len(genotypes.loci))
            self.size, self.measured_indices = 1 << len(loci), encode_bit_masks(genotypes.first_alleles, loci)
            self.corner_indices = self.measured_indices[self.corner_indices]
            self.corner_indices[unmeasured_corners] = encode_bit_masks(
                decode_corners(problem.target_codes, unmeasured_corners), loci
            )
        else:
            self.size, self.measured_indices = measured_count + len(named_corners), np.arange(measured_count)
            self.corner_indices[named_corners] = np.arange(measured_count, self.size)
        self.names = self.expand_measured_values(genotypes.names, "")
        for index, codes in zip(
            self.corner_indices[named_corners],
            decode_corners(problem.target_codes, named_corners),
            strict=True,
        ):
            self.names[index] = genotypes.format_genotype(codes, codes)

    def expand_measured_values(self, values: NDArray[Any], fill_value: Any) -> NDArray[Any]:
        """Return `values`, one per measured genotype, scattered along the `genotype` dimension.

        The result has the shape (size,), with `fill_value` at the unmeasured genotypes.
        """
        expanded = np.full(self.size, fill_value, values.dtype)
        expanded[self.measured_indices] = values
        return expanded

    def expand_corner_values(self, values: NDArray[Any]) -> NDArray[Any]:
        """Return `values`, shape (estimators, corners), scattered along the `genotype` dimension.

        A corner is the bit mask of a subset of the target's mutations; those with no index are dropped. The
        result has the shape (estimators, size), with 0 at the other genotypes.
        """
        expanded, has_index = np.zeros((len(values), self.size), values.dtype), self.corner_indices >= 0
        expanded[:, self.corner_indices[has_index]] = values[:, has_index]
        return expanded

    def to_axis_indices(self, genotype_indices: IntArray) -> IntArray:
        """Convert `genotype_indices`, rows of the measured genotypes, to indices along the stored dimension.

        That dimension, `genotype`, also has unmeasured genotypes. The shape is kept, and so is -1 for none.
        """
        return np.where(genotype_indices >= 0, self.measured_indices[genotype_indices], -1)
