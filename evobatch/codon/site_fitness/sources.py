"""Distributions from which a simulated site's unscaled amino-acid fitnesses are drawn."""

from dataclasses import dataclass
from typing import Protocol

import numpy as np
from numpy.typing import NDArray

from evobatch.codon.genetic_code import GeneticCode
from evobatch.codon.reading_frame import translate_codons
from evobatch.errors import InputError
from evobatch.numerics.arrays import Float64Array
from evobatch.phylo.alignment import AMINO_ACIDS, CodonAlignment

# The provisional fitness of a site's resident amino acid in MSmmtDNA (Jones et al. 2018).
RESIDENT_FITNESS = 0.25


class FitnessSource(Protocol):
    """A distribution over vectors of amino-acid fitnesses, in the order of `AMINO_ACIDS`."""

    def draw(self, count: int, generator: np.random.Generator) -> Float64Array:
        """Return fitnesses of shape (`count`, amino acid), drawn with `generator`."""


@dataclass(frozen=True, eq=False)
class CooccurrenceFitnessSource:
    """MSmmtDNA: amino acids that co-occur in columns of a real alignment tend to be fit at the same sites."""

    residue_counts: Float64Array  # how often each amino acid occurs
    shared_site_counts: Float64Array  # per pair of amino acids, the sites with both; zero on the diagonal

    def draw(self, count: int, generator: np.random.Generator) -> Float64Array:
        """Return fitnesses (`count`, amino acid), each for a resident amino acid drawn with `generator`."""
        residents = generator.choice(
            len(AMINO_ACIDS), size=count, p=self.residue_counts / self.residue_counts.sum()
        )
        affinity = self.shared_site_counts / np.maximum(self.shared_site_counts.max(axis=1, keepdims=True), 1)
        fitness = affinity[residents] - np.abs(generator.standard_normal((count, len(AMINO_ACIDS))))
        fitness[np.arange(count), residents] = RESIDENT_FITNESS
        return fitness


@dataclass(frozen=True, eq=False)
class ResampledFitnessSource:
    """MSTGdR: entire rows of `fitness_vectors` (row, amino acid), drawn with replacement."""

    fitness_vectors: Float64Array

    def draw(self, count: int, generator: np.random.Generator) -> Float64Array:
        """Return `count` rows of `fitness_vectors`, drawn with `generator`."""
        return self.fitness_vectors[generator.integers(len(self.fitness_vectors), size=count)]


def map_codons_to_amino_acids(code: GeneticCode) -> NDArray[np.int64]:
    """Return the index into `AMINO_ACIDS` of each sense codon of `code`, with shape (codon,)."""
    return np.array([AMINO_ACIDS.index(letter) for letter in code.amino_acids])


def count_amino_acids(alignment: CodonAlignment) -> NDArray[np.int64]:
    """Return counts (site, amino acid) of the taxa of `alignment` that unambiguously have that residue.

    The columns are in the order of `AMINO_ACIDS`.
    """
    translated = translate_codons(alignment.base_sets, alignment.genetic_code)
    return np.column_stack([(translated == amino_acid.encode()).sum(axis=0) for amino_acid in AMINO_ACIDS])


def count_cooccurrences(alignment: CodonAlignment) -> CooccurrenceFitnessSource:
    """Return the fitness source made from `alignment`'s counts; raise `InputError` if no site varies."""
    counts = count_amino_acids(alignment)
    is_present = (counts > 0).astype(float)
    shared_site_counts = is_present.T @ is_present
    np.fill_diagonal(shared_site_counts, 0.0)
    if not shared_site_counts.any():
        raise InputError("has no site with two amino acids, so it says nothing about their fitness.")
    return CooccurrenceFitnessSource(counts.sum(axis=0).astype(float), shared_site_counts)
