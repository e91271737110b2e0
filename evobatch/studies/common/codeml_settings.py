"""The settings that all studies which run codeml's control files have in common."""

from abc import abstractmethod
from collections.abc import Mapping
from typing import Any

from pydantic import Field, model_validator

from evobatch.config.settings import InputPath, SettingsSection
from evobatch.studies.common.codeml_control import CodemlControlFile


def read_control_file(values: Any) -> CodemlControlFile | None:
    """Return the codeml control file that the raw settings `values` name, or None if they name none."""
    return CodemlControlFile(values) if isinstance(values, Mapping) and values.get("control") else None


class CodemlSettings(SettingsSection):
    """A control file, and codeml's ways of reading alignments."""

    # Excluded from the stored config, which holds every setting that the control file supplied.
    control: InputPath | None = Field(
        None,
        exclude=True,
        description="A codeml control file, which gives every setting that is not given otherwise",
    )
    codeml_reading: bool = Field(
        False,
        description="Read as codeml does: a stop codon drops its column, and a dot copies the first "
        "sequence; true with `control`",
    )
    alignment_count: int = Field(
        1, ge=1, description="Alignments to read from each PAML file, as separate genes: codeml's ndata"
    )

    @classmethod
    @abstractmethod
    def translate_control_file(cls, control: CodemlControlFile) -> dict[str, Any]:
        """Return this study's raw settings, by name, from `control` and its overrides."""

    @model_validator(mode="before")
    @classmethod
    def _apply_control_file(cls, values: Any) -> Any:
        """Return the raw settings `values`, completed from the codeml control file if they name one."""
        control = read_control_file(values)
        return cls.translate_control_file(control) if control else values

    def list_control_notes(self) -> list[str]:
        """Return any remarks for the user on how the file `control` was read."""
        control = read_control_file({"control": self.control})
        return control.list_notes() if control else []
