"""The records that hold the results of a gene's analysis."""

from dataclasses import dataclass, field

import numpy as np
from numpy.typing import NDArray

from evobatch.numerics.arrays import BoolArray, Float32Array, Float64Array, IntArray
from evobatch.numerics.record import CheckpointRecord


@dataclass(frozen=True)
class ModelFitSummary(CheckpointRecord):
    """The maximum-likelihood fit of one model, in the units that are reported."""

    log_likelihood: float  # of the sequences
    phenotype_log_likelihood: float  # NaN for a model without a phenotype
    estimates: dict[str, float]
    standard_errors: dict[str, float]  # NaN on a bound, or when not requested
    parameters_on_bound: tuple[str, ...]
    branch_lengths: Float64Array  # by branch, in nucleotide substitutions per codon
    fitted_tree: str  # with those lengths, as Newick
    branch_omega: Float64Array  # by branch, the mean over the sites; NaN under a PG-BSM
    branch_ds: Float64Array  # by branch: synonymous substitutions per synonymous site
    parameter_count: int
    aic: float
    has_converged: bool
    cpu_seconds: float  # CPU time, with that of any unreported fit that served as its start


@dataclass(frozen=True)
class Confirmation(CheckpointRecord):
    """A test that was repeated with suspect data masked, rate variation and multi-nucleotide changes."""

    original_p_value: float  # of the model that was requested, on the data as given
    statistic: float
    p_value: float
    cause: str  # what removed the finding, as one of `confirmation.CAUSES`; empty if nothing did


@dataclass(frozen=True)
class LikelihoodRatioTest(CheckpointRecord):
    """A likelihood-ratio test against chi-squared, or the combination of a model's tests of single sites."""

    null_name: str  # empty for tests of single sites
    statistic: float  # for tests of single sites, the largest in favour of dN/dS above one
    degrees_of_freedom: int
    p_value: float  # with a `confirmation`, the larger of its two p-values
    confirmation: Confirmation | None = None

    @property
    def confirmed_statistic(self) -> float:
        """The smaller of `statistic` and that of any confirmation."""
        return min(self.statistic, self.confirmation.statistic) if self.confirmation else self.statistic

    @property
    def chi_squared_p_value(self) -> float:
        """The p-value of the model that was requested, on the data as given."""
        return self.confirmation.original_p_value if self.confirmation else self.p_value


@dataclass(frozen=True)
class SiteClassification(CheckpointRecord):
    """The result of one site report. Arrays are by site, in the order of the alignment's `site_numbers`."""

    test_name: str  # the test that must reject before a site is discovered
    posterior: Float64Array
    is_discovered: BoolArray
    class_posteriors: Float64Array  # shape (site, class)
    omega_mean: Float64Array  # the posterior mean; NaN where dN/dS differs between branches
    omega_sd: Float64Array


@dataclass(frozen=True)
class SiteTestResult(CheckpointRecord):
    """The likelihood-ratio tests of single sites under FEL or MEME. Arrays are by site."""

    estimates: dict[str, Float64Array]  # by the name of each parameter of the alternative
    statistic: Float64Array
    p_value: Float64Array  # as HyPhy reports it
    q_value: Float64Array  # for dN/dS above one: Benjamini-Hochberg, over the gene's variable sites

    @property
    def positive_p_value(self) -> Float64Array:
        """`p_value` where dN/dS is estimated to be above one, and 1 elsewhere."""
        return np.where(self.estimates["beta"] > self.estimates["alpha"], self.p_value, 1.0)


@dataclass(frozen=True)
class SiteSupport(CheckpointRecord):
    """The data behind each site's result. Arrays are by site."""

    codon_summaries: list[str]  # such as "CCA:17 AGT:1", commonest first
    sequence_counts: IntArray  # the sequences that have an amino acid other than the commonest
    branch_counts: IntArray  # the branches on which parsimony changes the amino acid
    foreground_branch_counts: IntArray | None  # those of them in the foreground, if there is one


@dataclass(frozen=True)
class ChangeMapSummary(CheckpointRecord):
    """The change maps of the alternative PG-BSM, in descending order of probability given the trait."""

    change_maps: BoolArray  # by map and branch
    prior: Float64Array  # each map's weight in the likelihood; these sum to one
    posterior: Float64Array  # given the sequences too
    branch_prior: Float64Array  # each branch's exact probability of a change, given the trait
    branch_posterior: Float64Array
    covered_probability: float  # total probability, given the phenotypes, of the maps that were evaluated
    lineage_rank: float  # of a single origin among all branches, if requested; otherwise NaN


@dataclass(frozen=True)
class AncestralReconstruction(CheckpointRecord):
    """The marginal reconstruction of ancestral states under one model."""

    codons: NDArray[np.uint8]  # shape (node, site), including tips: the most probable sense codon's index
    probability: Float32Array  # of that codon
    amino_acids: NDArray[np.uint8]  # the same for amino acids, as ASCII letters
    amino_acid_probability: Float32Array
    # Each branch and site whose two ends have different codons, and the probability of that exact change.
    change_branch_indices: IntArray
    change_site_indices: IntArray
    change_probabilities: Float64Array


@dataclass(frozen=True)
class GeneAnalysis(CheckpointRecord):
    """All results for one gene and trait. `fits` is keyed by model name."""

    genetic_code: int
    position_frequencies: Float64Array  # by codon position and base, in TCAG order
    codon_frequencies: Float64Array  # of the sense codons, under the models
    fits: dict[str, ModelFitSummary]
    tests: dict[str, LikelihoodRatioTest]  # named after the alternative model
    sites: dict[str, SiteClassification]  # by the name of each model's site reports
    map_summary: ChangeMapSummary | None = None
    foreground_labels: IntArray | None = None  # the label of each branch, for models that need a foreground
    branch_labels: tuple[str, ...] = ()  # the label name of each branch; empty for the background
    ancestors: dict[str, AncestralReconstruction] = field(default_factory=dict)  # by model
    warnings: list[str] = field(default_factory=list)
    site_tests: dict[str, SiteTestResult] = field(default_factory=dict)  # by model
    site_support: SiteSupport | None = None  # if a model without a trait classifies sites
    masked_data: list[str] = field(default_factory=list)  # what the confirmation of the tests left out


@dataclass(frozen=True)
class SubstitutionTable(CheckpointRecord):
    """Probable amino-acid substitutions, as columns of shape (substitution,)."""

    site_indices: IntArray
    branch_indices: IntArray
    ancestral_amino_acids: NDArray[np.str_]
    derived_amino_acids: NDArray[np.str_]
    probabilities: Float64Array
