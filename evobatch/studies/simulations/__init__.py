"""Settings of the `simulations` study: simulated alignments for power analyses and test calibration."""

from typing import TYPE_CHECKING, Annotated, Any, Literal

from pydantic import Field

from evobatch.codon.models.analysis_plan import CODON_FREQUENCY_MODELS
from evobatch.codon.models.catalogue import list_model_names
from evobatch.config.settings import InputPath, OneOf, OneOrMany, SettingsSection, StudySettings
from evobatch.studies.common.codon_settings import CommaSeparatedNames
from evobatch.studies.common.trait_test_settings import TraitTestSettings

if TYPE_CHECKING:
    from evobatch.study_interface import Study

MUTATION_SELECTION_GENERATORS = ("msmmtdna", "mstgdr")
Frequency = Annotated[float, Field(gt=0)]
BaseFrequencies = tuple[Frequency, Frequency, Frequency, Frequency]


def _define_proportion_field(description: str) -> Any:
    """Return an optional Pydantic field with `description`, for a proportion in [0, 1]."""
    return Field(None, ge=0, le=1, description=description)


def _define_deviation_field(default: float | None, description: str) -> Any:
    """Return a Pydantic field with `default` and `description`, for a standard deviation of fitness."""
    return Field(default, ge=0, le=0.05, description=description)


class SiteShareSettings(SettingsSection):
    """The `shares` settings: the proportion of sites in each class that shifts with the phenotype."""

    cw: float | None = _define_proportion_field("Share of sites that are relaxed from a marked branch down")
    rcw: float | None = _define_proportion_field(
        "Share of sites whose selection intensifies from a marked branch down"
    )
    bw: float | None = _define_proportion_field("Share of sites whose fitness peak shifts on a marked branch")
    convergent: float | None = _define_proportion_field(
        "Share of sites whose peak shifts to the same place on every marked branch"
    )


class StringencySettings(SettingsSection):
    """The `stringency` settings: the distribution over sites of the standard deviation of fitness."""

    lowest: float = _define_deviation_field(
        0.001, "Least standard deviation of a site's fitness over its codons"
    )
    highest: float = _define_deviation_field(0.01, "Greatest such standard deviation")
    low_share: float = Field(
        default=0.2, ge=0, le=1, description="Share of sites near `lowest`; more varies more"
    )
    concentration: float = Field(
        default=0.1,
        ge=1e-3,
        description="Sum of the shapes of the beta distribution between `lowest` and `highest`",
    )
    relaxed: float = _define_deviation_field(0.0001, "Standard deviation after a CW shift")
    intensified: float = _define_deviation_field(0.01, "Standard deviation after an rCW or BW shift")
    before_cw: float | None = _define_deviation_field(
        None, "Before a CW shift; by default as at any other site"
    )
    before_rcw: float | None = _define_deviation_field(
        None, "Before an rCW shift; by default as at any other site"
    )
    before_bw: float | None = _define_deviation_field(
        None, "Before a BW shift; by default as at any other site"
    )
    population_size: float = Field(
        default=1000, gt=0, le=2000, description="Haploid Ne, which multiplies fitness"
    )


class GeneratorSettings(SettingsSection):
    """Settings of sequence evolution. With the tree and the seed, these alone determine the alignments."""

    generator: Annotated[str, OneOf(lambda: [*MUTATION_SELECTION_GENERATORS, *list_model_names()])] = Field(
        "msmmtdna", description="Site-specific fitnesses (`msmmtdna`, `mstgdr`), or any codon model"
    )
    sites: int = Field(300, ge=1, le=200_000, description="Codons in each alignment")
    shares: SiteShareSettings = SiteShareSettings()
    affected: float | None = _define_proportion_field(
        "In place of `shares`: one share, divided evenly among `affected_classes`"
    )
    parameters: dict[str, float] = Field({}, description="A codon model's parameters, such as {omega: 0.2}")
    genetic_code: str | None = Field(None, description="NCBI number or name; by default that of `fit`, or 1")
    kappa: float | None = Field(
        None, ge=1e-3, le=999, description="Transition to transversion ratio; by default that of `fit`, or 2"
    )
    frequencies: tuple[BaseFrequencies, BaseFrequencies, BaseFrequencies] | None = Field(
        None, description="Of T, C, A, G at each codon position; by default those of `fit`, or equal"
    )
    generator_frequencies: Annotated[str, OneOf(lambda: CODON_FREQUENCY_MODELS)] | None = Field(
        None,
        description="`codon_frequencies` for simulating; by default that of `fit`, or of the analysis",
    )
    double_changes: float = Field(0, ge=0, le=1, description="Factor α on mutations of two bases")
    triple_changes: float = Field(0, ge=0, le=1, description="Factor β on mutations of three bases")
    stringency: StringencySettings = StringencySettings()
    cw_peak_shift: bool = Field(False, description="Give CW sites a new fitness peak as well")
    scaling: Literal["mean", "median"] = Field(
        "mean", description="Branch lengths count the substitutions of the mean site, or of the median one"
    )
    shared_fitness: bool = Field(False, description="Draw the sites' fitnesses once for all replicates")


class ScenarioSettings(GeneratorSettings, TraitTestSettings):
    """The settings that a scenario can override: the generator, the tree, the trait and the analysis."""

    tree: InputPath | None = Field(
        None, description="Tree with lengths in substitutions per codon; #1, #2... mark changes of phenotype"
    )
    newick: str | None = Field(None, description="The tree as text, used unless `tree` or `fit` is given")
    confirm: bool = Field(False, description="Confirm each test of selection that rejects, as for real genes")
    tree_scale: float = Field(1, gt=0, description="Factor on branch lengths; 3 for lengths per nucleotide")
    outgroup: CommaSeparatedNames = Field((), description="Taxon or taxa to root the tree on, or `midpoint`")
    phenotypes: InputPath | None = Field(
        None, description="Trait table; its most probable history takes the place of the tree's marks"
    )
    trait: str | None = Field(None, description="The trait to use, if `phenotypes` or `fit` has several")
    fit: InputPath | None = Field(
        None, description="`results.nc` of a real gene, for its fitted tree, trait and parameters"
    )
    gene: str | None = Field(None, description="The gene to use, if `fit` has several")
    fitness_alignment: InputPath | None = Field(
        None, description="Alignment to calibrate `msmmtdna` on, in place of mammalian mtDNA"
    )
    fitness_table: InputPath | None = Field(
        None, description="Site fitnesses for `mstgdr`, in place of those of 244 mammalian mtDNAs"
    )
    analysed_taxa: CommaSeparatedNames = Field(
        (), description="Analyse with a wrong trait, which these taxa have and all others lack"
    )
    origins: int | None = Field(
        None,
        ge=1,
        le=1000,
        description="In place of marks or a trait: give the trait to this many random clades",
    )
    affected_classes: Annotated[
        tuple[Annotated[str, OneOf(lambda: list(SiteShareSettings.model_fields))], ...], OneOrMany
    ] = Field((), description="The kinds of site that `affected` is divided among; by default `components`")
    calibration: Literal["traits", "none"] = Field(
        "traits", description="Test the trait against simulated traits, as for real genes, or by χ²"
    )
    analyse: bool = Field(True, description="Fit and test each alignment")
    standard_errors: bool = Field(False, description="Compute the standard errors of the estimates")


class Settings(ScenarioSettings, StudySettings):
    """All settings of the `simulations` study."""

    can_add_replicates = True

    replicates: int = Field(50, ge=1, le=100_000, description="Alignments for each scenario")
    scenarios: dict[str, dict[str, Any]] = Field(
        {}, description="By name, the settings in which each scenario differs from the rest of these"
    )
    only: CommaSeparatedNames = Field((), description="Scenarios to run, by their names or the start of them")
    write_alignments: bool = Field(
        False, description="Write FASTA files, the tree, the trait table and the true class of each site"
    )

    def open_study(self) -> Study:
        """Read and validate the inputs of every scenario, and return the study for these settings."""
        # Deferred, so that `--help` and config errors do not load the numerical libraries.
        from evobatch.studies.simulations.study import SimulationStudy

        return SimulationStudy(self)
