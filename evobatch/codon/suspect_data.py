"""The codons that may be errors, which the confirmation of a test leaves out. No test or label is used."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from evobatch.association.records import SuspectSequence
from evobatch.association.suspects import build_suspect_mask, find_suspects
from evobatch.codon.engine.parsimony import list_codon_changes, mark_replacements, run_fitch_parsimony
from evobatch.codon.engine.patterns import SitePatterns
from evobatch.codon.fitting.fit_result import FitResult
from evobatch.codon.traits.substitution_mapping import SubstitutionMapper
from evobatch.numerics.arrays import BoolArray, Float64Array
from evobatch.phylo.alignment import ANY_NUCLEOTIDE, CodonAlignment

# A codon is masked if single changes would give a whole sequence fewer codons like it than this.
MAX_EXPECTED_COUNT = 0.02


class SuspectData(NamedTuple):
    """The suspect codons of an alignment.

    Attributes
    ----------
    sequence_mask : (tip, site) array
        The whole sequences that look like paralogs, and the stretches that look misaligned.
    change_mask : (tip, site) array
        The other codons that have an isolated change of two or three nucleotides.
    descriptions : list of str
        A phrase for each suspect sequence or stretch, and one for the isolated changes.
    """

    sequence_mask: BoolArray
    change_mask: BoolArray
    descriptions: list[str]


def find_suspect_data(alignment: CodonAlignment, m0_fit: FitResult) -> SuspectData:
    """Return the suspect codons of `alignment`, judged on the tree of its `m0_fit`.

    The result holds a mask (tip, site) of likely paralogs and misaligned stretches, another of isolated
    multi-nucleotide changes, and phrases that describe them.
    """
    mapper = SubstitutionMapper(m0_fit)
    substitution_map = mapper.map_substitutions()
    suspects = find_suspects(substitution_map)
    sequence_mask = build_suspect_mask(suspects, substitution_map)[: len(alignment.names)]
    change_mask = (
        _mark_isolated_changes(m0_fit.objective.patterns, mapper.tree.branch_lengths) & ~sequence_mask
    )
    descriptions = [describe_suspect(suspect, alignment) for suspect in suspects]
    if change_count := int(change_mask.sum()):
        descriptions.append(
            f"{change_count} codon{'s' * (change_count > 1)} with an isolated multi-nucleotide change"
        )
    return SuspectData(sequence_mask, change_mask, descriptions)


def describe_suspect(suspect: SuspectSequence, alignment: CodonAlignment) -> str:
    """Return the name of the `suspect` sequence of `alignment`, with the reason for suspecting it."""
    name = alignment.names[suspect.tip_index]
    if suspect.site_range is None:
        return f"{name} (a very long branch)"
    first, last = alignment.site_numbers[list(suspect.site_range)]
    return f"{name} (changes crowded in codons {first} to {last})"


def mask_codons(alignment: CodonAlignment, mask: BoolArray) -> CodonAlignment:
    """Return `alignment` with gaps at the codons in `mask` (tip, site)."""
    return replace(
        alignment, base_sets=np.where(mask[:, :, None], np.uint8(ANY_NUCLEOTIDE), alignment.base_sets)
    )


def _mark_isolated_changes(patterns: SitePatterns, branch_lengths: Float64Array) -> BoolArray:
    """Return a mask (tip, site) of the codons that differ from their ancestor by improbably many bases.

    `patterns` holds the alignment and its tree, and ancestors come from parsimony. One such codon can make a
    test reject even if the model allows multi-nucleotide changes, because their rate is an average over the
    gene. So in each sequence, the least probable codon that differs from another sequence's at all three
    positions, at a site with no other replacement, is always included. The expected changes are the tip's
    entry in `branch_lengths` (branch,), in substitutions per codon, times the site's rate on the other
    branches. They are divided among the three positions as the gene's changes are.
    """
    tree = patterns.tree
    bases, _ = run_fitch_parsimony(patterns)
    branches, pattern_indices, parent_codons, child_codons = list_codon_changes(patterns, bases)
    is_changed = (
        bases[branches, :, pattern_indices] != bases[tree.parent_indices[branches], :, pattern_indices]
    )
    change_counts, position_totals = is_changed.sum(axis=1), patterns.counts[pattern_indices] @ is_changed + 1
    site_totals = np.bincount(pattern_indices, change_counts, len(patterns.counts))
    mean_total = site_totals @ patterns.counts / patterns.site_count
    site_rates = (site_totals[pattern_indices] - change_counts + 1) / (mean_total + 1)
    expected_changes = np.outer(
        branch_lengths[branches] * site_rates, position_totals / position_totals.sum()
    )
    probabilities = np.where(is_changed, -np.expm1(-expected_changes), 1.0).prod(axis=1)
    is_candidate = (branches < tree.tip_count) & (change_counts > 1)
    is_isolated = is_candidate & (probabilities * patterns.site_count < MAX_EXPECTED_COUNT)
    is_replacement = mark_replacements(patterns.genetic_code, parent_codons, child_codons)
    replacement_counts = np.bincount(pattern_indices, is_replacement, len(patterns.counts))
    lone_changes = np.flatnonzero(is_candidate & is_replacement & (replacement_counts[pattern_indices] == 1))
    # Where the other sequences have several synonymous codons, parsimony shows a triple change as a double.
    tip_bases = bases[: tree.tip_count, :, pattern_indices[lone_changes]]
    changed_bases = bases[branches[lone_changes], :, pattern_indices[lone_changes]].T
    lone_changes = lone_changes[(tip_bases != changed_bases).all(axis=1).any(axis=0)]
    lone_changes = lone_changes[probabilities[lone_changes].argsort(kind="stable")]
    is_isolated[lone_changes[np.unique(branches[lone_changes], return_index=True)[1]]] = True
    mask = np.zeros((tree.tip_count, len(patterns.counts)), dtype=bool)
    mask[branches[is_isolated], pattern_indices[is_isolated]] = True
    return mask[:, patterns.site_pattern_indices]
