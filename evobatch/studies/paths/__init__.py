"""Settings of the `paths` study: mutation orders, peaks and epistasis on a measured fitness landscape."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Annotated, Literal, Self

from pydantic import Field

from evobatch.config.settings import InputPath, OneOrMany, SettingsSection, StudySettings
from evobatch.errors import InputError

if TYPE_CHECKING:
    from evobatch.study_interface import Study

NameList = Annotated[list[str], OneOrMany]
DEFAULT_MUTATION_RATE, DEFAULT_REPLICATES, MAX_GENERATIONS = 1e-5, 1000, 10**15


class ColumnSettings(SettingsSection):
    """The `columns` settings: which columns of the table hold the genotype, fitness and standard error."""

    genotype: NameList = Field(
        default=[], description="The genotype column, or one column per locus. Recognised if left empty"
    )
    fitness: NameList = Field(
        default=[], description="The fitness column, or one column per replicate. Recognised if left empty"
    )
    error: str | None = Field(
        default=None, description="The column of standard errors, on the scale of the fitness"
    )


class PathsPopulationSettings(SettingsSection):
    """The `population` settings: size and ploidy."""

    size: int = Field(
        default=5000,
        ge=2,
        le=100_000_000,
        description="Individuals; used by `kimura`, `wright_fisher`, `simulated` and diploids",
    )
    ploidy: Literal[1, 2] | None = Field(
        default=None,
        description="By default 2 if there is a dominance or the table has pairs of alleles, else 1",
    )


class PathsMutationSettings(SettingsSection):
    """The `mutation` settings of `fixation=simulated`."""

    rate: float | None = Field(
        default=None,
        ge=1e-12,
        le=0.1,
        description="With fixation=simulated: mutations per locus and generation; by default 1e-5",
    )


class PathsInferenceSettings(SettingsSection):
    """The `inference` settings: the methods that give diploid order probabilities."""

    name: Literal["fa", "pa", "both"] = Field(
        default="both", description="The methods for a diploid landscape, chosen with inference=NAME"
    )


class Settings(StudySettings):
    """All settings of the `paths` study."""

    table: InputPath = Field(description="A CSV, TSV or Excel table of genotypes and their fitness")
    sheet: str | None = Field(None, description="The sheet of `table`, if it is a workbook with several")
    columns: ColumnSettings = ColumnSettings()
    ancestor: NameList = Field(
        [], description="The ancestral genotype as the table writes it, unless it is all zeros or `wt`"
    )
    ancestor_fitness: float | None = Field(
        None, description="The ancestor's fitness, on the table's scale, if the table does not have it"
    )
    target: NameList = Field(
        [],
        description="Where paths end: a genotype as the table writes it, or `highest`. By default the full "
        "mutant if every locus has two alleles, else the highest",
    )
    mutations: NameList = Field([], description="Names for the loci of bit strings, from left to right")
    scale: Literal["linear", "ln", "log2", "log10"] = Field(
        "linear", description="Whether the table holds fitness or its logarithm"
    )
    missing: Literal["unknown", "lethal", "refuse"] = Field(
        "unknown", description="What a genotype with no row, or a blank fitness, is taken to be"
    )
    duplicates: Literal["refuse", "replicates"] = Field(
        "refuse", description="`replicates` pools the rows that have the same genotype"
    )
    fixation: Literal["equal", "greedy", "proportional", "kimura", "wright_fisher", "simulated"] = Field(
        "equal", description="How a haploid population chooses among the mutations that raise fitness"
    )
    reversions: bool = Field(
        False, description="Whether back mutations compete with the forward ones (haploids)"
    )
    population: PathsPopulationSettings = PathsPopulationSettings()
    mutation: PathsMutationSettings = PathsMutationSettings()
    replicates: int | None = Field(
        None, ge=1, le=10_000_000, description="With fixation=simulated: populations; by default 1000"
    )
    generations: int | None = Field(
        None,
        ge=1,
        le=MAX_GENERATIONS,
        description="With fixation=simulated: the longest run. By default 10,000, divided by "
        "population.size × mutation.rate if that is below 1",
    )
    dominance: float | None = Field(
        None,
        ge=-100,
        le=100,
        description="Dominance of each mutation in unmeasured heterozygotes: 0.5 is additive, above 1 "
        "overdominant",
    )
    inference: PathsInferenceSettings = PathsInferenceSettings()
    best_orders: int = Field(
        100,
        ge=1,
        le=10_000,
        description="How many indirect paths to list, and orders beyond seven haploid loci",
    )
    resamples: int | None = Field(
        None,
        ge=0,
        le=100_000,
        description="Resamples, where the table has replicates or errors. By default 1000, or 100 for "
        "diploids and above 16,384 genotypes",
    )

    @classmethod
    def check_grid(cls, points: Sequence[Self]) -> None:
        """Raise `InputError` if `points` have a setting of `fixation=simulated`, but none is simulated."""
        if any(point.fixation == "simulated" for point in points):
            return
        for point in points:
            values = {
                "mutation.rate": point.mutation.rate,
                "replicates": point.replicates,
                "generations": point.generations,
            }
            for key, value in values.items():
                if value is not None:
                    raise InputError(
                        f"{key}={value} is for fixation=simulated, but fixation={point.fixation}."
                    )

    def open_study(self) -> Study:
        """Read and validate the table, and return the study for these settings."""
        # Deferred, so that `--help` and config errors do not load the numerical libraries.
        from evobatch.studies.paths.study import PathsStudy

        return PathsStudy(self)
