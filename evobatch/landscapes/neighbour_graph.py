"""The graph of measured genotypes that are one mutation apart, stored as cliques.

A clique is a set of genotypes that differ at one locus only, so its members are all neighbours. Cliques
take memory in proportion to genotypes times loci, for any number of alleles.
"""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from evobatch.landscapes.genotypes import AlleleCodes
from evobatch.numerics.arrays import IntArray
from evobatch.numerics.jit import jit_kernel

Int32Array = NDArray[np.int32]


class NeighbourGraph(NamedTuple):
    """The cliques of two or more genotypes, with a compressed sparse row index from genotype to clique."""

    # The genotype indices of all cliques, concatenated; each clique is sorted by allele.
    clique_members: Int32Array
    member_alleles: AlleleCodes
    # Genotype g's cliques, sorted by locus, are rows clique_offsets[g]:clique_offsets[g + 1] of the last two.
    clique_offsets: IntArray  # shape (genotypes + 1,)
    clique_bounds: Int32Array  # shape (memberships, 2): start and end in `clique_members`
    clique_loci: Int32Array


def build_neighbour_graph(codes: AlleleCodes) -> NeighbourGraph:
    """Return the graph of the genotypes in `codes` that differ at exactly one locus.

    `codes` holds allele codes, shape (genotypes, loci). Its rows must be distinct, and sorted with the last
    locus as the most significant. Code 0 is the ancestral allele. The graph identifies a genotype by its row
    index, and stores cliques: sets of genotypes that differ at the same single locus.
    """
    members_by_locus, sizes = zip(*iter_locus_cliques(codes), strict=True)
    alleles = np.concatenate(
        [codes[locus_members, locus] for locus, locus_members in enumerate(members_by_locus)]
    )
    clique_members, clique_counts = np.concatenate(members_by_locus), np.array(list(map(len, sizes)))
    del members_by_locus
    return NeighbourGraph(
        clique_members,
        alleles,
        *_index_cliques_by_genotype(len(codes), clique_members, np.concatenate(sizes), clique_counts),
    )


def iter_locus_cliques(codes: AlleleCodes) -> Iterator[tuple[Int32Array, Int32Array]]:
    """Yield, for each locus of `codes`, the concatenated genotype indices of its cliques, and their sizes.

    `codes` holds allele codes, shape (genotypes, loci). A clique is a set of two or more genotypes that
    differ at that locus only.
    """
    # A genotype's key is the sum of a random 64-bit hash for each derived allele. Among a million
    # genotypes, two keys collide in about one table in 10^7.
    generator, keys, allele_hashes = np.random.default_rng(0), np.zeros(len(codes), np.uint64), []
    columns = np.ascontiguousarray(codes.T)
    for column in columns:
        allele_hashes.append(generator.integers(2**64, size=int(column.max()) + 1, dtype=np.uint64))
        allele_hashes[-1][0] = 0
        keys += allele_hashes[-1][column]
    key_index = pd.Index(keys)
    for column, locus_hashes in zip(columns, allele_hashes, strict=True):
        carriers = np.flatnonzero(column)
        clique_indices, backgrounds = pd.factorize(keys[carriers] - locus_hashes[column[carriers]])
        yield _group_clique_members(
            carriers, clique_indices.astype(np.int64), key_index.get_indexer(backgrounds).astype(np.int64)
        )


@jit_kernel
def _group_clique_members(
    carriers: IntArray, clique_indices: IntArray, ancestral_members: IntArray
) -> tuple[Int32Array, Int32Array]:
    """Return the concatenated members, and the sizes, of one locus's cliques of two or more genotypes.

    A clique is a set of genotypes that differ only at that locus. `carriers` holds the indices of the
    genotypes with a derived allele, and `clique_indices` the clique of each; both have shape (carriers,).
    `ancestral_members`, shape (cliques,), holds each clique's genotype with the ancestral allele, or -1. The
    results are genotype indices, with each clique's ancestral member first, and one size per kept clique.
    """
    sizes, write_offsets = (
        np.zeros(len(ancestral_members), np.int32),
        np.empty(len(ancestral_members), np.int64),
    )
    for clique in clique_indices:
        sizes[clique] += 1
    members, end, kept_count = np.empty(len(carriers) + len(ancestral_members), np.int32), 0, 0
    for clique in range(len(ancestral_members)):
        size = sizes[clique] + (ancestral_members[clique] >= 0)
        write_offsets[clique] = -1
        if size > 1:
            members[end], write_offsets[clique] = (
                ancestral_members[clique],
                end + (ancestral_members[clique] >= 0),
            )
            sizes[kept_count], kept_count, end = size, kept_count + 1, end + size
    for position in range(len(carriers)):
        if write_offsets[clique_indices[position]] >= 0:
            members[write_offsets[clique_indices[position]]] = carriers[position]
            write_offsets[clique_indices[position]] += 1
    return members[:end], sizes[:kept_count]


@jit_kernel
def _index_cliques_by_genotype(
    genotype_count: int, members: Int32Array, sizes: Int32Array, clique_counts: IntArray
) -> tuple[IntArray, Int32Array, Int32Array]:
    """Index the cliques by genotype, with a counting sort.

    A clique is a set of genotypes that differ at one locus only. `members` holds the genotype indices, below
    `genotype_count`, of all cliques, concatenated in order of locus. `sizes` holds the size of each clique,
    and `clique_counts` the number of cliques at each locus.

    Returns
    -------
    offsets : ndarray, shape (genotype_count + 1,)
        Genotype g's cliques are the rows `offsets[g] : offsets[g + 1]` of the other two results.
    bounds : ndarray, shape (members, 2)
        The start and end of each such clique in `members`.
    clique_loci : ndarray, shape (members,)
        The locus at which its genotypes differ.
    """
    offsets = np.zeros(genotype_count + 2, np.int64)
    for genotype in members:
        offsets[genotype + 2] += 1
    for genotype in range(2, genotype_count + 2):
        offsets[genotype] += offsets[genotype - 1]
    bounds, clique_loci = np.empty((len(members), 2), np.int32), np.empty(len(members), np.int32)
    start, clique = 0, 0
    for locus in range(len(clique_counts)):
        for _ in range(clique_counts[locus]):
            end = start + sizes[clique]
            for genotype in members[start:end]:
                row = offsets[genotype + 1]
                bounds[row, 0], bounds[row, 1], clique_loci[row] = start, end, locus
                offsets[genotype + 1] += 1
            start, clique = end, clique + 1
    return offsets[:-1], bounds, clique_loci
