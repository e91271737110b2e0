"""The settings of `study: genes`, which analyses real codon alignments: one gene, or a scan of many.

`Settings.open_study` selects one of two studies: `trait_scan` for a run with the calibrated trait test,
and `model_fitting` for any other. The remaining modules serve both; `study` lists them in order.
"""

from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, Literal, Self

from pydantic import BeforeValidator, Field, TypeAdapter, model_validator

from evobatch.association.options import DEFAULT_MAX_SIMULATIONS
from evobatch.codon.models.analysis_plan import AnalysisOptions
from evobatch.config.settings import SettingsSection, StudySettings
from evobatch.studies.common.codeml_control import CodemlControlFile
from evobatch.studies.common.codeml_settings import CodemlSettings, read_control_file
from evobatch.studies.common.codon_settings import CommaSeparatedNames
from evobatch.studies.common.gene_settings import FileOrTaxon, GeneInputSettings
from evobatch.studies.common.trait_test_settings import TraitTestSettings

if TYPE_CHECKING:
    from evobatch.study_interface import Study

BOOTSTRAP_DEFAULTS = {"replicates": 199, "stop_after": 10}


def _resolve_taxon_file(value: Any) -> Any:
    """Return `value` as an absolute path if it names an existing file, and otherwise as a list of names.

    A string is split at commas into a tuple of names. A value that is neither a string nor a path is returned
    unchanged.
    """
    if not isinstance(value, str | Path):
        return value
    resolved = TypeAdapter(FileOrTaxon).validate_python(value)
    return (
        resolved if isinstance(resolved, Path) else TypeAdapter(CommaSeparatedNames).validate_python(resolved)
    )


class PublishedFile(SettingsSection):
    """A published input file: its URL, its checksum and its path in the download cache."""

    url: str = Field(description="Address of the file")
    sha256: str = Field(pattern="^[0-9a-f]{64}$", description="the file's SHA-256, in 64 lower-case digits")
    path: str = Field(description="Its place in the download cache, or in the folder EVOBATCH_DATA")


class DownloadSettings(SettingsSection):
    """The published files that replace `alignment` and `tree` where those are not set."""

    alignment: PublishedFile | None = Field(None, description="Fetched unless `alignment` is given")
    tree: PublishedFile | None = Field(None, description="Fetched unless `tree` is given")


class Settings(CodemlSettings, GeneInputSettings, TraitTestSettings, StudySettings):
    """The settings of a trait scan or of model fitting: input files, models and calibration."""

    can_add_replicates = True

    separate_trees: bool = Field(
        False, description="With `alignment_count`: the file `tree` has a tree for each alignment, in order"
    )
    tree_number: int | None = Field(
        None,
        ge=1,
        description="Which of the file's trees, from 1; by default the first, or with `control` each",
    )
    foreground: Annotated[Path | CommaSeparatedNames, BeforeValidator(_resolve_taxon_file)] = Field(  # type: ignore[assignment]
        (),
        description="Branch labels or taxa that together mark the foreground, or a file of taxa",
    )
    background: CommaSeparatedNames = Field(
        (),
        description="Labels of the branches that relax compares with the foreground; by default all others",
    )
    ancestors: bool = Field(
        False, description="Reconstruct ancestral sequences and substitutions under each model"
    )

    history: Literal["trait", "labels"] | None = Field(
        None,
        description="Where the PG-BSM's history comes from; by default the tree's labels if it has some "
        "and no model takes them as its foreground, or else the trait",
    )

    calibration: Literal["traits", "bootstrap", "none"] | None = Field(
        None,
        description="P-values from simulated traits, a parametric bootstrap, or χ²; "
        "by default `traits` wherever a trait is tested",
    )
    replicates: int | None = Field(
        None,
        ge=1,
        le=10**9,
        description="Most simulations for one p-value; by default 199 alignments, or enough traits "
        "for one true gene to be found among all",
    )
    stop_after: int | None = Field(
        None,
        ge=1,
        description="Simulation stops once this many have reached the observed statistic; "
        "by default 100 traits or 10 alignments",
    )
    fit_genes: Literal["all", "significant"] = Field(
        "all", description="Fit the models to every gene, or only where the trait test rejects"
    )

    download: DownloadSettings = Field(
        DownloadSettings(alignment=None, tree=None), description="Published input files"
    )

    @model_validator(mode="before")
    @classmethod
    def _apply_bootstrap_defaults(cls, values: Any) -> Any:
        """Return the raw settings `values`, with defaults for an unset `replicates` and `stop_after`.

        They are returned unchanged unless their `calibration` is bootstrap or none.
        """
        if isinstance(values, dict) and values.get("calibration") in ("bootstrap", "none"):
            return values | {
                name: default for name, default in BOOTSTRAP_DEFAULTS.items() if values.get(name) is None
            }
        return values

    @model_validator(mode="after")
    def _check_separate_trees(self) -> Self:
        """Return these settings, or raise `ValueError` if `separate_trees` cannot apply."""
        if self.separate_trees and (self.alignment_count == 1 or not self.tree or self.tree_number):
            raise ValueError(
                "separate_trees=true needs tree=FILE, alignment_count above 1, and no tree_number"
            )
        return self

    @classmethod
    def translate_control_file(cls, control: CodemlControlFile) -> dict[str, Any]:
        """Return the raw settings, by name, of the fits on a tree that `control` describes."""
        return control.to_settings()

    @classmethod
    def select_study(cls, values: Mapping[str, Any]) -> str | None:
        """Return "pairwise" if the raw settings `values` name a control file with `runmode = -2`, or None."""
        control = read_control_file(values)
        return "pairwise" if control and control.is_pairwise else None

    @classmethod
    def infer_sweep(cls, values: Mapping[str, Any]) -> dict[str, list[Any]]:
        """Return a sweep over `tree_number` if the raw settings `values` name a control file.

        codeml fits every listed tree, so the result is `{"tree_number": [1, ..., tree count]}`. It is empty
        without a control file, for a single tree, or if `tree_number` is set.
        """
        control = read_control_file(values) if values.get("tree_number") is None else None
        tree_count = len(control.read_tree_texts()) if control else 1
        return {"tree_number": list(range(1, tree_count + 1))} if tree_count > 1 else {}

    def build_analysis_options(self) -> AnalysisOptions:
        """Return these settings, including `ancestors`, as the options that `evobatch.codon` takes."""
        return replace(super().build_analysis_options(), ancestors=self.ancestors)

    def get_default_replicate_count(self) -> int:
        """Return the simulation limit that `replicates=null` stands for when a finished run is extended."""
        return (
            BOOTSTRAP_DEFAULTS["replicates"] if self.calibration == "bootstrap" else DEFAULT_MAX_SIMULATIONS
        )

    def open_study(self) -> Study:
        """Read the inputs, and return a trait scan if the trait test applies, or else model fitting."""
        # Deferred: these modules load numba and xarray, which `--help` and config errors must not wait for.
        from evobatch.studies.genes.model_fitting.study import ModelFittingStudy
        from evobatch.studies.genes.reading.inputs import GeneStudyInputs
        from evobatch.studies.genes.trait_scan.study import TraitScanStudy

        inputs = GeneStudyInputs(self)
        if inputs.has_trait_dependent_test and self.calibration in (None, "traits"):
            return TraitScanStudy(self, inputs)
        return ModelFittingStudy(self, inputs)
