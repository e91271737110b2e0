"""The sizes of a run's arrays, in a module that settings can import without numba."""

import math

LIVING_ALLELE_MULTIPLE = 4  # must be a multiple of SIMD_WIDTH


def compute_capacities(
    mutation_supply: float, generations: int, resize_count: int, capacity_factor: int = 1
) -> tuple[int, int, int]:
    """Return how many living alleles, alleles in all, and epochs to allocate for one run.

    The run has `generations` of `mutation_supply` expected mutations each, and `resize_count` changes of
    population size. A `capacity_factor` of 1 suffices for nearly all runs.

    An epoch is a sequence of generations with the same living alleles and population size.
    """
    expected_mutations = mutation_supply * generations
    max_living = (
        capacity_factor * LIVING_ALLELE_MULTIPLE * int((16 + 8 * mutation_supply) / LIVING_ALLELE_MULTIPLE)
    )
    max_alleles = capacity_factor * int(16 + expected_mutations + 6 * math.sqrt(expected_mutations))
    return max_living, max_alleles, min(generations + 2, 3 * max_alleles + resize_count)
