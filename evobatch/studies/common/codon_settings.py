"""The settings of a codon analysis, for real or simulated alignments."""

from typing import Annotated, Any, Literal

from pydantic import BeforeValidator, Field

from evobatch.codon.models.analysis_plan import CODON_FREQUENCY_MODELS, AnalysisOptions
from evobatch.codon.models.catalogue import list_model_names
from evobatch.codon.models.pgbsm import COMPONENTS
from evobatch.config.settings import OneOf, OneOrMany, SettingsSection


def _split_at_commas(value: Any) -> Any:
    """Return a string `value` as a list of its comma-separated names, and any other value unchanged."""
    return [name.strip() for name in value.split(",")] if isinstance(value, str) else value


ModelName = Annotated[str, OneOf(list_model_names)]
ComponentName = Annotated[str, OneOf(lambda: COMPONENTS)]
CommaSeparatedNames = Annotated[tuple[str, ...], OneOrMany, BeforeValidator(_split_at_commas)]


class AnalysisSettings(SettingsSection):
    """The settings that select the codon models, tests and thresholds, for real or simulated alignments."""

    models: Annotated[tuple[ModelName, ...], OneOrMany] = Field(
        ("pgbsm_null", "pgbsm"), min_length=1, description="Models to fit; an alternative brings its null"
    )
    components: Annotated[tuple[ComponentName, ...], OneOrMany] = Field(
        ("cw", "bw"),
        min_length=1,
        description="The PG-BSM's classes of sites: cladewise, reverse cladewise, branchwise",
    )
    component_tests: bool = Field(False, description="Also test each component alone")
    switching: bool = Field(True, description="Let sites switch rates at random; false fixes delta at zero")
    faster_foreground: bool = Field(
        False, description="Hold omega2 at or above omega1 in branch-site model B"
    )
    site_classes: int = Field(2, ge=2, le=20, description="Classes of sites in m3")
    beta_classes: int = Field(
        10, ge=2, le=100, description="Classes that stand for the beta distribution of m7 and m8"
    )
    codon_frequencies: Annotated[str, OneOf(lambda: CODON_FREQUENCY_MODELS)] | None = Field(
        None,
        description="How frequencies enter the rates; by default `cf3x4` in HyPhy's models, and `f3x4_mg` in "
        "the others. `f3x4` is codeml's usual CodonFreq = 2",
    )
    nucleotide_model: Literal["hky", "gtr"] | None = Field(
        None,
        description="One ratio of transitions to transversions, or five exchange rates; by default `gtr` in "
        "HyPhy's models, and `hky` in the others",
    )
    synonymous_rate_classes: int | None = Field(
        None,
        ge=1,
        le=10,
        description="Classes of sites with their own synonymous rate; by default 3 in busted, or else 1",
    )
    multinucleotide_changes: bool = Field(
        False, description="Let two or three bases of a codon change at once"
    )
    confirm: bool = Field(
        True,
        description="Repeat each test of selection that rejects, with suspect data masked, rate variation "
        "and multi-nucleotide changes, and require it to reject again",
    )
    fixed: dict[str, float] = Field(
        {}, description="Parameters to hold, such as {kappa: 2}, in each model that has them"
    )
    start: dict[str, float] = Field({}, description="Values of parameters to try beside the usual starts")
    branch_lengths: Literal["estimated", "fixed", "proportional"] = Field(
        "estimated",
        description="Or the tree's own, in substitutions per codon, as they are or times one factor",
    )
    standard_errors: bool = Field(True, description="Compute the standard errors of the estimates")
    map_samples: int = Field(
        128,
        ge=8,
        le=4096,
        description="Most histories that the PG-BSM sums over, for a trait with many origins",
    )
    significance: float = Field(
        0.05, gt=0, le=1, description="A test rejects, and may discover sites, at or below this q-value"
    )
    false_discoveries: float = Field(
        1, gt=0, description="Expected number of false sites allowed for each gene and component"
    )

    def build_analysis_options(self) -> AnalysisOptions:
        """Return these settings as the `AnalysisOptions` that `evobatch.codon` takes."""
        return AnalysisOptions(
            **{name: getattr(self, name) for name in AnalysisSettings.model_fields},
            rejection_level=self.significance,
        )
