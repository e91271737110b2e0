"""Fitness measurements as a landscape: scales, unmeasured genotypes, dominance and resampling."""

import math
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

# The factor that turns each logarithmic scale into natural logarithms.
LOG_SCALE_FACTORS = {"ln": 1.0, "log2": math.log(2), "log10": math.log(10)}


@dataclass(frozen=True, eq=False)
class FitnessMeasurements:
    """The replicates or standard errors of the fitness of each entry (distinct genotype) of a table."""

    values: NDArray[np.float64]  # shape (entries, replicates), padded with trailing NaN
    standard_errors: NDArray[np.float64] | None
    scale: str  # "linear" or a key of LOG_SCALE_FACTORS

    @property
    def has_uncertainty(self) -> bool:
        """Whether there are standard errors or replicates to resample from."""
        return self.standard_errors is not None or self.values.shape[1] > 1

    def compute_means(self) -> NDArray[np.float64]:
        """Return the mean of each entry's replicates, shape (entries,), on the scale of the table."""
        return _compute_rounded_means(self.values)

    def resample(self, generator: np.random.Generator) -> NDArray[np.float64]:
        """Draw from `generator` the means that a repeated experiment could give, shape (entries,).

        Standard errors give normal draws, and replicates give a bootstrap. An entry is a distinct genotype of
        the table, and the means are on the table's scale of fitness.
        """
        if self.standard_errors is not None:
            return generator.normal(self.values[:, 0], self.standard_errors)
        # A bootstrap of n - 1 draws has the variance of a mean of n; n draws fall short by (n - 1) / n.
        replicate_counts = np.isfinite(self.values).sum(axis=1, keepdims=True)
        replicate_indices = generator.integers(
            replicate_counts, size=(len(replicate_counts), self.values.shape[1] - 1)
        )
        resampled = np.take_along_axis(self.values, replicate_indices, axis=1)
        resampled[np.arange(resampled.shape[1]) >= np.maximum(replicate_counts - 1, 1)] = np.nan
        return _compute_rounded_means(resampled)

    def to_log_fitness(self, values: NDArray[np.float64]) -> NDArray[np.float64]:
        """Convert `values` from the table's scale to natural logarithms; a linear value ≤ 0 gives -inf.

        `values` holds fitness in any shape, and the result has the same shape.
        """
        if self.scale in LOG_SCALE_FACTORS:
            return values * LOG_SCALE_FACTORS[self.scale]
        with np.errstate(divide="ignore"):
            return np.log(np.maximum(values, 0.0))


@dataclass(frozen=True, eq=False)
class HypercubeLandscape(FitnessMeasurements):
    """The measured genotypes between an ancestor and a target that differ at `locus_count` loci.

    An entry is a pair of alleles, which are equal for a haploid. An allele is the bit mask of its mutations.
    """

    locus_count: int
    first_alleles: NDArray[np.int64]
    second_alleles: NDArray[np.int64]
    is_phased: bool  # whether 01/10 and 00/11 are different genotypes
    is_missing_unknown: bool = False  # if false, a genotype with no entry is lethal

    def index_by_allele(
        self, values: NDArray[np.float64], fill_value: float = -np.inf
    ) -> NDArray[np.float64]:
        """Reindex `values`, shape (entries,), by the allele of each haploid or homozygote: shape (2**loci,).

        An entry is a measured genotype, and an allele is the bit mask of its mutations. An allele with no
        such entry gets `fill_value`.
        """
        homozygous = self.first_alleles == self.second_alleles
        values_by_allele = np.full(1 << self.locus_count, fill_value)
        values_by_allele[self.first_alleles[homozygous]] = values[homozygous]
        return values_by_allele

    def build_diploid_fitness(self, values: NDArray[np.float64], dominance: float) -> NDArray[np.float64]:
        """Convert `values`, shape (entries,), to linear fitness by allele pair, shape (2**loci, 2**loci).

        `values` has the fitness of each measured genotype on the table's scale; a logarithmic one is rescaled
        to a maximum of 1. Both result axes are indexed by the bit mask of an allele's mutations. Unmeasured
        heterozygotes are interpolated: at each heterozygous locus, the mutant homozygote has the weight
        `dominance`, and the ancestral homozygote 1 - `dominance`.
        """
        log_fitness = self.to_log_fitness(values)
        fitness = (
            np.exp(log_fitness - log_fitness.max())
            if self.scale in LOG_SCALE_FACTORS
            else np.maximum(values, 0.0)
        )
        by_dosage = np.maximum(self.index_by_allele(fitness), 0.0).reshape((2,) * self.locus_count)
        for axis in range(self.locus_count):
            wild_type, mutant = np.moveaxis(by_dosage, axis, 0)
            by_dosage = np.stack([wild_type, wild_type + dominance * (mutant - wild_type), mutant], axis=axis)
        by_dosage = np.maximum(by_dosage, 0.0).ravel()
        dosage_indices = compute_dosage_indices(self.locus_count)
        if not self.is_phased:
            by_dosage[dosage_indices[self.first_alleles] + dosage_indices[self.second_alleles]] = fitness
        matrix = by_dosage[dosage_indices[:, None] + dosage_indices]
        matrix[self.first_alleles, self.second_alleles] = matrix[self.second_alleles, self.first_alleles] = (
            fitness
        )
        return matrix

    def find_unmeasured_heterozygotes(self, *, neighbours_only: bool) -> list[tuple[int, int]]:
        """Return the allele pair, as two bit masks of mutations, of each distinct heterozygote with no entry.

        With `neighbours_only`, only pairs of alleles that are one mutation apart are considered.
        """
        first, second = np.triu_indices(1 << self.locus_count, 1)
        if self.is_phased:
            required_keys, measured_keys = (
                first << self.locus_count | second,
                self.first_alleles << self.locus_count | self.second_alleles,
            )
        else:
            dosage_indices = compute_dosage_indices(self.locus_count)
            required_keys, measured_keys = (
                dosage_indices[first] + dosage_indices[second],
                dosage_indices[self.first_alleles] + dosage_indices[self.second_alleles],
            )
        is_missing = ~np.isin(required_keys, measured_keys)
        if neighbours_only:
            is_missing &= np.bitwise_count(first ^ second) == 1
        unique_indices = np.unique(required_keys[is_missing], return_index=True)[1]
        return list(
            zip(
                first[is_missing][unique_indices].tolist(),
                second[is_missing][unique_indices].tolist(),
                strict=True,
            )
        )


def compute_dosage_indices(locus_count: int) -> NDArray[np.int64]:
    """Return each allele of `locus_count` bits read in base 3, shape (2**locus_count,).

    The result is indexed by the bit mask of an allele's mutations: mask 0b101 gives 9 + 1. The sum for two
    alleles identifies their unphased genotype.
    """
    return (np.arange(1 << locus_count)[:, None] >> np.arange(locus_count) & 1) @ 3 ** np.arange(locus_count)


def _compute_rounded_means(values: NDArray[np.float64]) -> NDArray[np.float64]:
    """Return the row means of `values`, rounded to 40 bits so that summation error cannot break a tie.

    `values` has shape (entries, replicates), with NaN padding that is ignored. The result has shape
    (entries,).
    """
    if values.shape[1] == 1:
        return values[:, 0]
    fraction, exponent = np.frexp(np.nanmean(values, axis=1))
    return np.ldexp(np.round(fraction * 2.0**40), exponent - 40)
