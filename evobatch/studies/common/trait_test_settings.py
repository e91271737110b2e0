"""The settings of the calibrated trait test, for real or simulated alignments."""

from typing import Annotated

from pydantic import Field

from evobatch.association.options import HYPOTHESES, TraitTestOptions
from evobatch.config.settings import OneOf, OneOrMany
from evobatch.errors import InputError
from evobatch.studies.common.codon_settings import AnalysisSettings


class TraitTestSettings(AnalysisSettings):
    """The settings of a codon analysis, together with those of the calibrated trait test."""

    hypotheses: Annotated[tuple[Annotated[str, OneOf(lambda: list(HYPOTHESES))], ...], OneOrMany] = Field(
        tuple(HYPOTHESES), min_length=1, description="Kinds of association that the trait test looks for"
    )
    mask_suspects: bool = Field(
        True, description="Leave sequences that look like paralogs, or misaligned, out of the trait test"
    )

    def build_trait_test_options(
        self, *, max_simulations: int, stop_after: int | None = None
    ) -> TraitTestOptions:
        """Return the options of a trait test with at most `max_simulations` simulated traits.

        Simulation stops after `stop_after` exceedances of the observed statistic; None selects the default.
        Raises `InputError` if `component_tests` needs a hypothesis that `hypotheses` omits.
        """
        if self.component_tests and (
            untested_components := [name for name in self.components if name not in self.hypotheses]
        ):
            raise InputError(
                f"component_tests=true tests {untested_components[0]}, so `hypotheses` must include it."
            )
        return TraitTestOptions(
            hypotheses=tuple(name for name in HYPOTHESES if name in self.hypotheses),
            max_simulations=max_simulations,
            stop_after=stop_after or TraitTestOptions.stop_after,
            significance=self.significance,
            false_discoveries=self.false_discoveries,
            mask_suspects=self.mask_suspects,
            tests_hypotheses_separately=self.component_tests,
        )

    def reject_trait_test_settings(self) -> None:
        """For a run without the trait test, raise `InputError` if one of its settings was changed."""
        for name in ("hypotheses", "mask_suspects"):
            if getattr(self, name) != TraitTestSettings.model_fields[name].default:
                raise InputError(
                    f"`{name}` is a setting of calibration=traits, which this run does not use. "
                    f"Remove {name}={self.model_dump(mode='json', include={name})[name]}."
                )
