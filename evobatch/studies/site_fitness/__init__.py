"""Settings of the `site_fitness` study: site-specific amino-acid fitnesses from a large alignment."""

from typing import TYPE_CHECKING

from pydantic import Field

from evobatch.config.settings import InputPath, StudySettings

if TYPE_CHECKING:
    from evobatch.study_interface import Study


class Settings(StudySettings):
    """All settings of the `site_fitness` study."""

    alignment: InputPath = Field(description="Codon alignment, best of a hundred taxa or more")
    tree: InputPath = Field(description="Tree with lengths in substitutions per codon; it needs no root")
    genetic_code: str = Field("1", description="NCBI number or name, such as 2 or vertebrate_mitochondrial")
    penalty: float = Field(
        0.1, ge=1e-3, le=100, description="Weight of the Dirichlet penalty, which evens out the fitnesses"
    )
    mutation_sites: int = Field(
        300, ge=1, le=10_000, description="Evenly spaced sites from which the mutation process is fitted"
    )

    def open_study(self) -> Study:
        """Read and validate the alignment and the tree, and return the study for these settings."""
        # Deferred, so that `--help` and config errors do not load the numerical libraries.
        from evobatch.studies.site_fitness.study import SiteFitnessStudy

        return SiteFitnessStudy(self)
