"""The settings that describe the model: its landscape, optimum, mutations and population."""

from itertools import pairwise
from typing import Annotated, Literal, Self

from pydantic import Field, model_validator

from evobatch.config.settings import OneOrMany, SettingsSection

MAX_POPULATION_SIZE = 100_000_000
MAX_GENERATIONS = 10_000_000
TraitScales = Annotated[list[Annotated[float, Field(gt=1e-50, lt=1e50)]], OneOrMany]
Correlation = float | list[list[float]]


class LandscapeSettings(SettingsSection):
    """The `landscape.*` settings that every landscape has."""

    trait_widths: TraitScales = Field(
        [], description="A factor on the width for each trait; selection is weaker on a wider one"
    )
    correlation: Correlation = Field(
        0.0, description="Correlation of the traits in selection: one number for every pair, or a matrix"
    )


class ScaledLandscapeSettings(LandscapeSettings):
    """A built-in landscape, on which fitness is a function of distance / `width`."""

    width: float = Field(gt=1e-100, lt=1e100, description="Scale of the landscape, in phenotype units")


class GaussianLandscapeSettings(ScaledLandscapeSettings):
    """The Gaussian landscape, generalised by `exponent`."""

    name: Literal["gaussian"]
    exponent: float = Field(2, gt=0, le=100, description="Gaussian fitness is exp(-(x/width)^exponent / 2)")


class BoundedLandscapeSettings(ScaledLandscapeSettings):
    """The landscapes on which fitness reaches zero at the distance `width`."""

    name: Literal["quadratic", "linear"]


class FormulaLandscapeSettings(LandscapeSettings):
    """A landscape whose log fitness is a user's formula."""

    name: Literal["formula"]
    log_fitness: str = Field(
        description="Log fitness as arithmetic in the distance x, the traits z1, z2, ... and the generation t"
    )
    parameters: dict[str, float] = Field(
        {}, description="Numbers that the formula names, as in landscape.parameters.a=2"
    )


class OptimumSettings(SettingsSection):
    """The `optimum.*` settings, which move the optimum during a run."""

    speed: float = Field(
        0.0,
        gt=-1e50,
        lt=1e50,
        description="How far the optimum moves along the first axis in each generation",
    )
    shift: float = Field(0.0, gt=-1e50, lt=1e50, description="How far it jumps along that axis, once")
    burn_in: int = Field(
        0, ge=0, le=MAX_GENERATIONS, description="The generation in which it jumps and starts to move"
    )


class MutationSettings(SettingsSection):
    """The `mutation.*` settings that every distribution of mutation lengths has."""

    mean: float = Field(0.5, gt=0, lt=1e100, description="Mean length of a mutation vector")
    rate: float = Field(5e-6, ge=0, le=0.5, description="Mutations per allele copy and generation")
    trait_scales: TraitScales = Field([], description="A factor on mutations' effects for each trait")
    correlation: Correlation = Field(
        0.0,
        description="Correlation of a mutation's effects: one number for every pair of traits, or a matrix",
    )
    pleiotropy: int | None = Field(
        None, ge=1, description="How many traits, picked at random, a mutation changes; by default all"
    )
    modules: list[Annotated[list[int], OneOrMany, Field(min_length=1)]] = Field(
        [], description="Groups of traits, counted from 1, as in [[1,2],[3]]; a mutation changes one group"
    )


class OneParameterMutationSettings(MutationSettings):
    """The distributions of mutation lengths that `mean` alone determines."""

    name: Literal["exponential", "uniform", "half_normal"]


class GammaMutationSettings(MutationSettings):
    """Gamma-distributed mutation lengths."""

    name: Literal["gamma"]
    shape: float = Field(2, gt=0, le=1_000_000, description="Shape of the gamma distribution of lengths")


class WalkPopulationSettings(SettingsSection):
    """The `population.*` settings."""

    size: int = Field(5000, ge=1, le=MAX_POPULATION_SIZE, description="Number of individuals, N")
    ploidy: int = Field(2, ge=1, le=2, description="2 for diploids, 1 for haploids")
    schedule: list[list[int]] = Field(
        [], description="Later sizes, as [generation, size] pairs: [[2000,50],[2100,5000]] is a bottleneck"
    )

    @property
    def max_size(self) -> int:
        """The largest number of individuals in any generation."""
        return max([self.size, *(size for _, size in self.schedule)])

    @model_validator(mode="after")
    def _validate_schedule(self) -> Self:
        """Return these settings, or raise ValueError if `schedule` is malformed or out of order."""
        if any(len(pair) != 2 or not 1 <= pair[1] <= MAX_POPULATION_SIZE for pair in self.schedule):
            raise ValueError(
                f"schedule={self.schedule} must consist of [generation, size] pairs, "
                f"with sizes of 1 to {MAX_POPULATION_SIZE:,}"
            )
        if any(later <= earlier for earlier, later in pairwise([0, *(pair[0] for pair in self.schedule)])):
            raise ValueError(f"the generations of schedule={self.schedule} must increase, from 1 or later")
        return self
