"""The records that a worker returns for a gene, and the result of a test after all tasks have finished."""

import math
from dataclasses import dataclass

from evobatch.association.records import TraitTestResult
from evobatch.codon.records import GeneAnalysis, SubstitutionTable
from evobatch.numerics.arrays import BoolArray, Float64Array, IntArray
from evobatch.numerics.record import CheckpointRecord
from evobatch.study_interface import TaskFailure


@dataclass(frozen=True)
class TraitRecord(CheckpointRecord):
    """The results of one gene for one trait, or for the gene alone in a run without traits."""

    analysis: GeneAnalysis | None  # None if a scan fitted no model for this trait
    trait_test: TraitTestResult | None
    substitutions: SubstitutionTable | None  # at the sites that the trait test discovered
    background_state: str  # the trait test's background: the state of most taxa
    residue_summaries: list[str]  # per site, the amino acid counts in each trait state, as text


@dataclass(frozen=True)
class ScreeningRecord(CheckpointRecord):
    """The trait test's results that do not depend on the trait: the M0 tree and the suspect sequences."""

    m0_tree: str
    tree_length: float
    suspect_sequences: list[str]
    branch_mask: BoolArray  # (branch,): whether the branch ends in a fully masked sequence
    masked_codon_count: int  # in the masked stretches of the other sequences


@dataclass(frozen=True)
class GeneRecord(CheckpointRecord):
    """The results of one gene for the traits of a task, or for all traits once the records are merged."""

    trait_records: list[TraitRecord | TaskFailure]  # a single one if there is no trait
    screening: ScreeningRecord | None
    notes: list[str]
    taxon_states: dict[str, tuple[str, ...]]  # by tip name, the state of each trait
    site_numbers: IntArray  # (site,): codon columns in the gene's file, from 1
    reference_sites: Float64Array | None  # (site,): positions in the reference; NaN at its gaps
    position_frequencies: Float64Array  # (codon position, base)
    has_labelled_foreground: bool
    # By the index of each site that may be discovered: its amino acid in each tip.
    amino_acids_by_site: dict[int, str]

    def get_analyses_by_trait(self) -> dict[int, GeneAnalysis]:
        """Return the analysis of each trait for which models were fitted, by trait index."""
        valid_records = {
            index: record
            for index, record in enumerate(self.trait_records)
            if isinstance(record, TraitRecord)
        }
        return {index: record.analysis for index, record in valid_records.items() if record.analysis}


@dataclass(frozen=True)
class SignificanceResult:
    """The p-value of one test of one gene and trait, with its correction for multiple testing once done."""

    p_value: float
    q_value: float = math.nan
    relative_p_value: float = math.nan
    is_significant: bool = False
    rank_p_value: float = math.nan  # of a trait test, without its margin, for the empirical null
    replicate_count: int = 0  # simulations on which a calibrated p-value is based
    tie_count: int = 0  # simulations whose statistic equals the observed one
