"""Settings of the walk study: adaptive walks in Fisher's geometric model, and their predictability.

`Settings.open_study` is the entry point. This module must stay fast to import.
"""

from collections.abc import Collection, Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, Literal, Self

from pydantic import Field, model_validator

from evobatch.config.dotted_keys import flatten_config
from evobatch.config.settings import InputPath, OneOrMany, SettingsSection, StudySettings
from evobatch.fgm.formula_compiler import compile_formula
from evobatch.fgm.orders.limits import MAX_MUTATIONS, MAX_POSTERIOR_DIMENSIONS, MAX_POSTERIOR_MUTATION_SUPPLY
from evobatch.fgm.simulation.capacity import compute_capacities
from evobatch.studies.walks.model_settings import (
    MAX_GENERATIONS,
    BoundedLandscapeSettings,
    FormulaLandscapeSettings,
    GammaMutationSettings,
    GaussianLandscapeSettings,
    OneParameterMutationSettings,
    OptimumSettings,
    WalkPopulationSettings,
)

if TYPE_CHECKING:
    from evobatch.study_interface import Study

MAX_REPLICATES = 100_000_000
MAX_MUTATIONS_PER_GENERATION = 500
MAX_RUN_BYTES = 4e9
MIN_FITTED_SAMPLES = 1000
# Batched draws store only arrays by replicate, all of one shape. So they cannot draw or change these keys.
UNBATCHED_KEYS = ("inference", "validation", "top_up", "trajectories", "all_mutations", "crosses")
SHAPE_KEYS = ("replicates", "generations", "record_every")


class WalkSettings(SettingsSection):
    """The `walk.*` settings, which define a walk and its equilibrium states."""

    mutations: int = Field(
        5, ge=1, le=100, description="How many of the top allele's first mutations to study"
    )
    end_frequency: float = Field(
        0.05,
        gt=0,
        lt=1,
        description="A walk ends, at t5, when the allele with them all passes this frequency",
    )
    common_frequency: float = Field(
        0.01, ge=0.01, lt=1, description="Alleles from this frequency up enter the equilibrium states"
    )
    crowded_generations: int = Field(
        50, ge=1, description="Generations with three or more balanced alleles that exclude a walk"
    )


class WalkInferenceSettings(SettingsSection):
    """The `inference.*` settings, which select the methods that infer mutation orders."""

    name: Literal["fa", "pa", "both", "posterior", "none"]
    invasion: Literal["calculated", "simulated"] = Field(
        "calculated", description="How invasion probabilities are found: calculated or simulated"
    )
    invasion_runs: int = Field(10_000, ge=1, le=10**9, description="Runs behind each simulated probability")
    trials: int = Field(0, ge=0, le=10_000, description="Randomised trials behind each empirical p-value")


class ValidationSettings(SettingsSection):
    """The `validation.*` settings, for the forward runs that test the inferred probabilities."""

    replicates: int = Field(
        0, ge=0, le=10**9, description="Forward runs per walk with only its own mutations available"
    )
    generations: int | None = Field(
        None,
        ge=1,
        le=MAX_GENERATIONS,
        description="Generations that a run may take; by default as for the walks",
    )
    mutation_rate: float | None = Field(
        None, gt=0, le=0.5, description="Mutation rate in those runs; by default as for the walks"
    )


class TopUpSettings(SettingsSection):
    """The `top_up.*` settings, which add replicates to find more walks without overdominance."""

    walks: int = Field(0, ge=0, description="Add replicates until this many walks have no overdominance")
    max_replicates: int = Field(1_000_000, ge=1, le=MAX_REPLICATES, description="Add none beyond this total")


class Settings(StudySettings):
    """All settings of one grid point of the walk study."""

    can_add_replicates = True

    replicates: int = Field(10_000, ge=1, le=MAX_REPLICATES, description="Replicates per grid point")
    generations: int = Field(10_000, ge=1, le=MAX_GENERATIONS, description="Generations per replicate")
    dimensions: int = Field(2, ge=1, le=10_000, description="Number of traits")
    initial_distance: float = Field(2, ge=0, lt=1e100, description="The ancestor's distance from the optimum")
    landscape: Annotated[
        GaussianLandscapeSettings | BoundedLandscapeSettings | FormulaLandscapeSettings,
        Field(discriminator="name"),
    ]
    optimum: OptimumSettings = OptimumSettings()
    mutation: Annotated[OneParameterMutationSettings | GammaMutationSettings, Field(discriminator="name")]
    dominance: float = Field(
        0.5,
        ge=-100,
        le=100,
        description="Share of its vector by which a heterozygous mutation moves the phenotype",
    )
    population: WalkPopulationSettings = WalkPopulationSettings()
    walk: WalkSettings = WalkSettings()
    inference: WalkInferenceSettings
    validation: ValidationSettings = ValidationSettings()
    top_up: TopUpSettings = TopUpSettings()
    record_every: int = Field(
        100, ge=1, le=MAX_GENERATIONS, description="Generations between records of mean fitness"
    )
    trajectories: Annotated[list[Annotated[int, Field(ge=0)]], OneOrMany] = Field(
        [], description="Replicates, counted from 0, whose every allele frequency is stored"
    )
    all_mutations: bool = Field(
        False, description="Store every mutation of every replicate's top allele, not only those of the walks"
    )
    crosses: bool = Field(
        False, description="Cross replicates in pairs, and store the fitness of F1, F2 and backcross hybrids"
    )
    samples: int | None = Field(
        None, description="Random draws of the keys that are given as interval(LOW,HIGH)"
    )
    intervals: dict[str, str] = Field({}, description="Those keys, as a run stores them; not for arguments")
    observed: InputPath | None = Field(
        None, description="A table of measured fitness over time, from which the drawn keys are estimated"
    )
    sheet: str | None = Field(None, description="The sheet of `observed`, if it is a workbook with several")
    measurement_error: float | None = Field(
        None,
        ge=0,
        le=1,
        description="Standard error of an observed fitness, as a fraction of it; by default estimated",
    )
    chunk_size: int | None = Field(
        None,
        ge=1,
        exclude=True,
        description="Replicates or draws per task; by default chosen from their cost",
    )

    @property
    def time_dependence(self) -> str:
        """A clause that says what changes during a run, or "" if the environment is constant."""
        if self.optimum.speed or self.optimum.burn_in:
            return "the optimum moves"
        if self._has_time_dependent_formula():
            return "the formula depends on the generation"
        return "the population's size changes" if self.population.schedule else ""

    @property
    def no_inference_reason(self) -> str:
        """A clause that says why `time_dependence` prevents the inference of orders."""
        return (
            "FA, PA and the posterior assume a constant landscape and population size, "
            f"but {self.time_dependence}"
        )

    @property
    def mutation_supply(self) -> float:
        """The expected number of new mutations per generation at the largest population size."""
        return self.mutation.rate * self.population.max_size * self.population.ploidy

    @property
    def inference_methods(self) -> tuple[str, ...]:
        """The methods that apply to these settings: a subset of "fa", "pa" and "sswm", or "posterior"."""
        if self.inference.name == "none" or self.time_dependence:
            return ()
        if self.population.ploidy == 1 and self.inference.name != "posterior":
            return ("sswm",)
        return ("fa", "pa") if self.inference.name == "both" else (self.inference.name,)

    @classmethod
    def configure_sample_batch(
        cls, values: Mapping[str, Any], drawn_keys: Collection[str], has_default_replicates: bool
    ) -> dict[str, Any] | None:
        """Return the `replicates` of each draw if that is not set, or None if draws cannot be batched.

        `values` holds the unvalidated settings, and `drawn_keys` the dotted keys with an interval. A default
        number of replicates becomes the number of observed populations, or 1.
        """
        defaults = {key: cls.model_fields[key].default for key in UNBATCHED_KEYS}
        defaults["inference"] = WalkInferenceSettings(name="both")
        defaults |= {
            key: value.model_dump() for key, value in defaults.items() if isinstance(value, SettingsSection)
        }
        default_items = [*flatten_config(defaults), ("inference.name", "none")]
        requested_items = flatten_config({key: values[key] for key in UNBATCHED_KEYS if key in values})
        if any(item not in default_items for item in requested_items) or any(
            key.partition(".")[0] in (*UNBATCHED_KEYS, *SHAPE_KEYS, "measurement_error") for key in drawn_keys
        ):
            return None
        default_replicates = cls.model_fields["replicates"].default
        if not has_default_replicates or values.get("replicates", default_replicates) != default_replicates:
            return {}
        if not isinstance(path := values.get("observed"), str):
            return {"replicates": 1}
        # Deferred, as in `open_study`.
        from evobatch.studies.walks.sampling.observed import read_observed_series

        sheet = None if values.get("sheet") is None else str(values["sheet"])
        return {"replicates": read_observed_series(Path(path).expanduser(), sheet)[0].population_count}

    def _has_time_dependent_formula(self) -> bool:
        """Return whether the landscape is a formula that uses t; raise ValueError if it does not compile."""
        if not isinstance(landscape := self.landscape, FormulaLandscapeSettings):
            return False
        try:
            return compile_formula(
                landscape.log_fitness, landscape.parameters, self.dimensions
            ).uses_generation
        except ValueError as error:
            raise ValueError(f"landscape.log_fitness: {error}") from None

    @model_validator(mode="after")
    def _validate_setting_combinations(self) -> Self:
        """Return these settings, or raise ValueError if the formula is invalid or a setting has no effect."""
        self._has_time_dependent_formula()
        optimum, schedule = self.optimum, self.population.schedule
        if optimum.burn_in and not (optimum.shift or optimum.speed):
            raise ValueError(
                f"optimum.burn_in={optimum.burn_in} needs an optimum.shift or an optimum.speed, "
                "but both are 0"
            )
        if optimum.burn_in >= self.generations:
            raise ValueError(
                f"generations={self.generations} includes optimum.burn_in={optimum.burn_in}, "
                "so it must be larger"
            )
        if schedule and schedule[-1][0] > self.generations:
            raise ValueError(
                f"population.schedule has generation {schedule[-1][0]}, "
                f"which exceeds generations={self.generations}"
            )
        if self.population.ploidy == 1 and self.dominance != 0.5:
            raise ValueError(
                f"dominance={self.dominance:g} is for diploids, but population.ploidy=1 has no heterozygotes"
            )
        if self.observed and (self.samples or 0) < MIN_FITTED_SAMPLES:
            raise ValueError(
                f"observed={self.observed} needs settings to estimate, as in -m "
                f"'mutation.mean=interval(0.1,1)', and samples={MIN_FITTED_SAMPLES} or more. It cannot be "
                f"combined with {', '.join(UNBATCHED_KEYS)} or an interval for {', '.join(SHAPE_KEYS)} or "
                "measurement_error"
            )
        if self.sheet is not None and not self.observed:
            raise ValueError(f"sheet={self.sheet} needs observed=FILE")
        if self.measurement_error is not None and not self.observed:
            raise ValueError(f"measurement_error={self.measurement_error:g} needs observed=FILE")
        if self.crosses and self.replicates < 2:
            raise ValueError(f"crosses=true needs at least 2 replicates, but replicates={self.replicates}")
        # The default, `both`, stands for the methods that apply, as it does for haploids.
        if (
            self.time_dependence
            and self.inference.name != "none"
            and self.inference != WalkInferenceSettings(name="both")
        ):
            raise ValueError(
                f"{self.no_inference_reason}. Set inference=none; validation.replicates finds the "
                "probabilities of orders by simulation"
            )
        return self

    @model_validator(mode="after")
    def _validate_limits(self) -> Self:
        """Return these settings, or raise ValueError if they exceed a limit of the methods or of memory."""
        for method in (*self.inference_methods, *(["simulated"] if self.validation.replicates else [])):
            if self.walk.mutations > MAX_MUTATIONS[method]:
                method_label = {"simulated": "validation", "posterior": "the posterior"}.get(
                    method, method.upper()
                )
                raise ValueError(
                    f"walk.mutations={self.walk.mutations}: "
                    f"the limit for {method_label} is {MAX_MUTATIONS[method]}. "
                    "Lower it, or set inference=none"
                )
        validation = self.validation
        self._check_run_size(self.generations, self.mutation.rate)
        self._check_run_size(
            validation.generations or self.generations, validation.mutation_rate or self.mutation.rate
        )
        if any(replicate >= self.replicates for replicate in self.trajectories):
            raise ValueError(
                f"trajectories includes {max(self.trajectories)}, "
                f"but replicates are numbered from 0 to {self.replicates - 1}"
            )
        if self.population.ploidy == 1 and self.inference.invasion == "simulated":
            raise ValueError(
                "inference.invasion=simulated is for diploids; "
                "population.ploidy=1 uses fixation probabilities"
            )
        return self

    @model_validator(mode="after")
    def _validate_posterior(self) -> Self:
        """Return these settings, or raise ValueError if they exceed a limit of `inference=posterior`."""
        if self.inference.name != "posterior":
            return self
        if self.inference.invasion == "simulated":
            raise ValueError("inference.invasion=simulated is for FA and PA, not for inference=posterior")
        if self.dimensions > MAX_POSTERIOR_DIMENSIONS:
            raise ValueError(
                f"dimensions={self.dimensions}: the limit for inference=posterior is "
                f"{MAX_POSTERIOR_DIMENSIONS}"
            )
        if self.mutation_supply > MAX_POSTERIOR_MUTATION_SUPPLY:
            raise ValueError(
                f"mutation.rate={self.mutation.rate:g} and population.size={self.population.size} give "
                f"{self.mutation_supply:.3g} new mutations a generation; the limit for inference=posterior "
                f"is {MAX_POSTERIOR_MUTATION_SUPPLY}"
            )
        return self

    def estimate_history_bytes(self, generations: int, mutation_supply: float) -> float:
        """Return the bytes for one run of `generations`, at `mutation_supply` mutations per generation.

        This counts the arrays of `allocate_population`, and the records of mean fitness with their copies.
        """
        max_living, max_alleles, max_epochs = compute_capacities(
            mutation_supply, generations, len(self.population.schedule)
        )
        word_count = (
            max_alleles * (5 + self.dimensions)
            + max_epochs * (6 + max_living)
            + (generations + max_living + self.dimensions + 24) * max_living
        )
        return float(8 * (word_count + 4 * generations / self.record_every))

    def _check_run_size(self, generations: int, mutation_rate: float) -> None:
        """Raise ValueError if a run of `generations` at `mutation_rate` exceeds a limit on its size."""
        mutation_supply = mutation_rate * self.population.max_size * self.population.ploidy
        if mutation_supply > MAX_MUTATIONS_PER_GENERATION:
            raise ValueError(
                f"A mutation rate of {mutation_rate:g} and a population.size of {self.population.max_size:,} "
                f"give {mutation_supply:,.0f} new mutations a generation; "
                f"the limit is {MAX_MUTATIONS_PER_GENERATION}"
            )
        if self.estimate_history_bytes(generations, mutation_supply) > MAX_RUN_BYTES:
            raise ValueError(
                f"The history of one run of {generations:,} generations, at a mutation rate of "
                f"{mutation_rate:g}, would exceed the limit of {MAX_RUN_BYTES / 1e9:g} GB. "
                "Lower generations, dimensions, mutation.rate or population.size"
            )

    def open_study(self) -> Study:
        """Return the study for these settings; raise InputError if the model or `observed` is invalid."""
        # Deferred, so that `--help` and config errors do not load numba, pandas and xarray.
        if self.samples:
            from evobatch.studies.walks.sampling.study import SampledWalkStudy

            return SampledWalkStudy(self)
        from evobatch.studies.walks.study import WalkStudy

        return WalkStudy(self)
