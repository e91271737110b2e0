"""The settings of `study: pairwise`: dN and dS for each pair of sequences of one or many alignments."""

from typing import TYPE_CHECKING, Annotated, Any

from pydantic import Field, field_validator

from evobatch.codon.pairwise.options import PAIRWISE_FREQUENCY_MODELS, PARAMETER_BOUNDS
from evobatch.config.settings import InputPath, OneOf, StudySettings
from evobatch.studies.common.codeml_control import CodemlControlFile
from evobatch.studies.common.codeml_settings import CodemlSettings

if TYPE_CHECKING:
    from evobatch.study_interface import Study

MIN_FIXED_VALUE = 1e-3


class Settings(CodemlSettings, StudySettings):
    """All settings of the `pairwise` study. The defaults give the results of codeml's `runmode = -2`."""

    alignment: InputPath = Field(
        description="Codon alignment (FASTA, PHYLIP, PAML or NEXUS), or a folder or glob of them"
    )
    genetic_code: str = Field("1", description="NCBI number or name, such as 2 or vertebrate_mitochondrial")
    codon_frequencies: Annotated[str, OneOf(lambda: PAIRWISE_FREQUENCY_MODELS)] = Field(
        "f3x4", description="How frequencies enter the rates; they are counted in each pair"
    )
    complete_columns: bool = Field(
        True,
        description="Drop codon columns with a gap or ambiguity in any sequence; false drops them only from "
        "the pairs that they affect",
    )
    fixed: dict[str, float] = Field(
        {}, description="Values at which to hold kappa or omega, such as {kappa: 2}"
    )
    standard_errors: bool = Field(False, description="Compute the standard errors of dN, dS and dN/dS")

    @field_validator("fixed")
    @classmethod
    def _validate_fixed(cls, fixed: dict[str, float]) -> dict[str, float]:
        """Return the values `fixed`, by name, or raise `ValueError` unless each is a valid kappa or omega."""
        for name, value in fixed.items():
            if name not in ("kappa", "omega"):
                raise ValueError(f"{name} is not a parameter that can be fixed; those are kappa and omega")
            upper_bound = PARAMETER_BOUNDS[name][1]
            if not MIN_FIXED_VALUE <= value <= upper_bound:
                raise ValueError(f"{name}={value:g} must lie between {MIN_FIXED_VALUE:g} and {upper_bound:g}")
        return fixed

    @classmethod
    def translate_control_file(cls, control: CodemlControlFile) -> dict[str, Any]:
        """Return the raw settings, by name, of the pairwise comparisons that `control` describes."""
        return control.to_pairwise_settings()

    def open_study(self) -> Study:
        """Find the alignments, check that one is valid, and return the study for these settings."""
        # Deferred, so that `--help` and config errors do not load the numerical libraries.
        from evobatch.studies.pairwise.study import PairwiseStudy

        return PairwiseStudy(self)
