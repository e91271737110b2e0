"""The declaration of a codon model, from which its fits, tests, settings, tables and findings derive."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Literal, NamedTuple

from evobatch.codon.models.mixture import ParameterValues, SiteMixture
from evobatch.codon.models.priors import GridPrior
from evobatch.codon.neutral_model import (
    FMUTSEL_FREQUENCY_MODELS,
    MUTATION_BIAS_NAMES,
    NeutralModel,
    NucleotideModel,
)

DEFAULT_CODON_FREQUENCIES = "f3x4_mg"


@dataclass(frozen=True, kw_only=True)
class ModelOptions:
    """The settings that change a model's form."""

    components: tuple[str, ...] = ("cw", "bw")
    switching: bool = True  # False fixes the PG-BSM's delta at zero
    faster_foreground: bool = False  # True holds omega2 at or above omega1 in branch-site model B
    site_classes: int = 2  # of M3
    beta_classes: int = 10  # that discretise the beta distribution of M7 and M8
    multinucleotide_changes: bool = False
    # For each of these three, None means the default of each model.
    codon_frequencies: str | None = None
    nucleotide_model: NucleotideModel | None = None
    synonymous_rate_classes: int | None = None
    # Whether the models that can test all branches test only the foreground.
    tests_foreground: bool = False
    # If both are given, the tree's labels of the test and of the reference branches of RELAX.
    test_labels: tuple[str, ...] = ()
    reference_labels: tuple[str, ...] = ()
    # Not a user setting: `assign_branch_classes` derives it from the tree.
    branch_classes: tuple[str, ...] = ("background", "label_1")
    # Not a user setting: the fitter takes it from the gene's mutation model.
    frequency_names: tuple[str, ...] = ()


class InitializationContext(NamedTuple):
    """The input from which a model computes its starting values."""

    parameter_values: ParameterValues  # the estimates of the model named by `start_model_name`
    compute_conserved_fraction: Callable[[], float]  # of sites with one amino acid
    model_options: ModelOptions


@dataclass(frozen=True)
class NestedModel:
    """A simpler model that is a special case of an alternative, such as the null of its test."""

    name: str
    # Maps the null's estimates to the alternative's values that have the same likelihood.
    embed_parameters: Callable[[ParameterValues, ModelOptions], ParameterValues]
    is_auto_included: bool = True  # False: there is a test only if the null is requested too
    is_nested: Callable[[ModelOptions], bool] = lambda options: True
    # The null distribution of the statistic, as weights of χ² with 0, 1, 2, ... degrees of freedom. Empty
    # means one degree of freedom for each added parameter.
    chi_squared_weights: tuple[float, ...] = ()
    # Whether χ² is very conservative, because the null lies on a bound. The confirmation of the test then
    # gives half its weight to a statistic of zero.
    is_conservative: bool = False
    is_refitted: bool = False  # whether it is also started from the alternative's estimates

    def embed_values(
        self, values: ParameterValues, mixture: SiteMixture, options: ModelOptions
    ) -> ParameterValues:
        """Return the alternative's parameter values that have the same likelihood as this model's `values`.

        Both are keyed by parameter name. `mixture` is the alternative's, whose mutation and synonymous-rate
        parameters are copied from `values`, and `options` gives the form of both models.
        """
        return {**mixture.neutral_model.select_values(values), **self.embed_parameters(values, options)}


@dataclass(frozen=True)
class SiteReportSpec:
    """A per-site posterior probability of being in `class_names`: one `component` of the results."""

    name: str
    class_names: tuple[str, ...]  # empty means the classes with dN/dS above one
    title: str = ""  # in findings; a report with no title is stored, but its discoveries are not counted
    # The Bayes empirical Bayes prior. None gives naive posteriors, at the estimates.
    build_prior: Callable[[ParameterValues, ModelOptions], GridPrior] | None = None


@dataclass(frozen=True, kw_only=True)
class SiteTestSpec:
    """A likelihood-ratio test of dN/dS = 1 at each site, whose parameters `fitting.site_rates` defines."""

    parameter_names: tuple[str, ...]  # of the alternative; the null has beta = alpha
    chi_squared_weights: tuple[float, ...]  # as in `NestedModel`
    is_two_sided: bool = False  # whether sites with dN/dS below one are tested too


@dataclass(frozen=True, kw_only=True)
class CodonModel:
    """Everything that is specific to one codon model. `catalogue.MODELS` lists the instances."""

    name: str
    # Returns the site classes and their parameters. `build_mixture` adds those of the neutral model.
    declare_mixture: Callable[[ModelOptions], SiteMixture]
    default_nucleotide_model: NucleotideModel = "hky"
    default_rate_class_count: int = 1
    default_codon_frequencies: str = DEFAULT_CODON_FREQUENCIES
    # "starts": the best optimum from `make_starts`. "parsimony": M0's parsimony start. "histories": a search
    # over the trait's change maps from the null fit; `make_starts` gives further values of the null to try.
    search_strategy: Literal["starts", "parsimony", "histories"] = "starts"
    make_starts: Callable[[InitializationContext], Sequence[ParameterValues]] = lambda context: []
    # Any number of further starts. They are screened cheaply, and only the promising ones are optimised.
    make_trials: Callable[[InitializationContext], Sequence[ParameterValues]] = lambda context: []
    start_model_name: str = "m0"
    # Returns equivalent estimates in which the classes that could be exchanged are in their reported order.
    sort_classes: Callable[[ParameterValues], ParameterValues] = lambda values: values
    null_model: NestedModel | None = None
    # A second test, named MODEL_vs_NULL, with its finding. Sites are then discovered where that one rejects.
    stricter_null: tuple[NestedModel, str] | None = None
    # Not tested against, but if they are fitted, this model's likelihood ends no lower than theirs.
    other_nested_models: tuple[NestedModel, ...] = ()
    # In place of a null: a test of each site. The gene's test rejects if any site is discovered.
    site_test: SiteTestSpec | None = None
    has_change_maps: bool = False  # whether its site classes shift on the branches where the trait changed
    needs_trait: bool = False  # implies a rooted tree; the trait's likelihood is part of the model's
    # The branch classes that it distinguishes: none, one foreground, every label, or every branch.
    # "tested": the foreground if there is one, or else all branches. "reference": the foreground, the
    # branches that it is compared with, and any others.
    branch_partition: Literal["none", "foreground", "labels", "per_branch", "tested", "reference"] = "none"
    min_taxon_count: int = 2
    has_flat_ridges: bool = False  # if so, it is fitted with the taxa in alphabetical order
    list_site_reports: Callable[[ModelOptions], Sequence[SiteReportSpec]] = lambda options: ()
    finding: str = ""  # completes "Evidence of ..."
    # Returns a warning about the estimates, or "". It is shown only if the test rejects.
    diagnose_estimates: Callable[[ParameterValues], str] = lambda values: ""
    # For the model of one component alone: that component, and the model that `component_tests` splits.
    component_and_parent: tuple[str, str] | None = None
    is_listed: bool = True  # False: it is fitted only as another model's null
    # Returns the name of the listed model that this one equals under the options, or else its own.
    get_equivalent_name: Callable[[ModelOptions], str] | None = None
    citation: str = ""
    seconds_per_megabyte: float = 12.0  # approximate CPU time per megabyte of alignment

    def build_mixture(self, options: ModelOptions) -> SiteMixture:
        """Return the model's site mixture under `options`, with the neutral model that they select."""
        return self.declare_mixture(options).extend(
            NeutralModel(
                options.nucleotide_model or self.default_nucleotide_model,
                options.multinucleotide_changes,
                options.synonymous_rate_classes or self.default_rate_class_count,
                options.frequency_names
                or MUTATION_BIAS_NAMES * (options.codon_frequencies in FMUTSEL_FREQUENCY_MODELS),
            )
        )

    def get_codon_frequencies(self, options: ModelOptions) -> str:
        """Return the name of the model's codon frequency model under `options`."""
        return options.codon_frequencies or self.default_codon_frequencies

    @property
    def nested_models(self) -> list[NestedModel]:
        """All models nested in this one: the null, the stricter null and `other_nested_models`."""
        stricter = self.stricter_null[:1] if self.stricter_null else ()
        return [*filter(None, [self.null_model]), *stricter, *self.other_nested_models]

    @property
    def needs_foreground(self) -> bool:
        """Whether the model needs foreground branches to test a lineage, from labels or from the trait."""
        return self.branch_partition not in ("none", "per_branch")

    @property
    def has_cladewise_foreground(self) -> bool:
        """Whether a trait's foreground is every branch outside its commonest state, not its changes."""
        return self.branch_partition in ("tested", "reference")

    def has_foreground(self, options: ModelOptions) -> bool:
        """Return whether the model is fitted with a foreground under `options`."""
        return options.tests_foreground if self.branch_partition == "tested" else self.needs_foreground

    @property
    def is_lineage_test(self) -> bool:
        """Whether the model's test contrasts some branches with the others."""
        has_test = self.null_model is not None or self.site_test is not None
        return has_test and (self.has_change_maps or self.needs_foreground)
