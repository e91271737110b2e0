"""Base classes and value types for the settings of every study."""

from abc import abstractmethod
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, ClassVar, Self

from pydantic import (
    AfterValidator,
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    GetCoreSchemaHandler,
    model_validator,
)

from evobatch.errors import format_suggestion

if TYPE_CHECKING:
    from evobatch.study_interface import Study


def _make_absolute(path: Path) -> Path:
    """Return `path` as an absolute path, with `~` expanded and `..` resolved."""
    try:
        path = path.expanduser().absolute()
    except RuntimeError as error:
        raise ValueError("names a home directory that does not exist") from error
    # The path is canonical, so that a run resumes from any working directory. A symlink keeps its name.
    return path.parent.resolve() / path.name if ".." in path.parts else path


def _wrap_in_list(value: Any) -> Any:
    """Return `value` if it is a list or a tuple, and otherwise `[value]`."""
    return value if isinstance(value, list | tuple) else [value]


# A file, directory or glob that a study reads.
InputPath = Annotated[Path, AfterValidator(_make_absolute)]
# Annotates a list so that `key=a` means `key=[a]`.
OneOrMany = BeforeValidator(_wrap_in_list)


@dataclass(frozen=True)
class OneOf:
    """Annotates a string that must be one of the names that `list_choices` returns, ignoring case.

    `list_choices` is called only when the names are needed.
    """

    list_choices: Callable[[], Sequence[str]]

    def __get_pydantic_core_schema__(self, source: Any, handler: GetCoreSchemaHandler) -> Any:
        """Return pydantic's schema for the annotated type `source`, followed by the check of the choice.

        `handler` is pydantic's callback that generates the schema of `source`.
        """
        return AfterValidator(self._validate_choice).__get_pydantic_core_schema__(source, handler)

    def _validate_choice(self, name: str) -> str:
        """Return `name` in lower case, or raise `ValueError` if it is not one of the choices."""
        if name.lower() not in (names := self.list_choices()):
            raise ValueError(f"must be one of {', '.join(names)}.{format_suggestion(name.lower(), names)}")
        return name.lower()


class SettingsSection(BaseModel):
    """An immutable group of settings. Unknown keys, NaN and infinity are rejected."""

    model_config = ConfigDict(
        extra="forbid", frozen=True, allow_inf_nan=False, coerce_numbers_to_str=True, defer_build=True
    )

    @model_validator(mode="before")
    @classmethod
    def _reject_booleans_as_numbers(cls, values: Any) -> Any:
        """Return `values` with Booleans in numeric fields as strings, since pydantic reads true as 1.

        `values` is the unvalidated input of the model. Validation then rejects those strings. Anything but a
        dict is returned unchanged.
        """
        if not isinstance(values, dict):
            return values
        numeric_names = {name for name, field in cls.model_fields.items() if field.annotation in (int, float)}
        return values | {
            name: str(values[name]) for name in numeric_names if isinstance(values.get(name), bool)
        }


class StudySettings(SettingsSection):
    """Everything that can change a study's results. `evobatch.studies.<study>.Settings` extends it."""

    # Whether a finished run can be extended with more `replicates`. If so, each task's key must include
    # everything about the task that depends on `replicates`.
    can_add_replicates: ClassVar[bool] = False
    # An output file that saves work for a later run. Such a run may then take over the output directory,
    # unless it differs in one of the `identifying_settings`.
    reusable_filename: ClassVar[str] = ""
    identifying_settings: ClassVar[tuple[str, ...]] = ()

    seed: int = Field(1, ge=0, lt=2**63, description="Root of every random stream")

    def get_default_replicate_count(self) -> int:
        """Return the number of replicates that `replicates=null` means, in a study that allows it.

        The base implementation returns 0.
        """
        return 0

    @classmethod
    def select_study(cls, values: Mapping[str, Any]) -> str | None:
        """Return the name of another study if the inputs call for it, or else None, as the base class does.

        `values` holds the resolved but unvalidated settings of one grid point.
        """
        return None

    @classmethod
    def infer_sweep(cls, values: Mapping[str, Any]) -> dict[str, list[Any]]:
        """Return the values by key of any sweep that the inputs imply.

        `values` holds the resolved but unvalidated settings of one grid point. The base implementation
        returns an empty dict, which means no sweep.
        """
        return {}

    @classmethod
    def configure_sample_batch(
        cls, values: Mapping[str, Any], drawn_keys: Collection[str], has_default_replicates: bool
    ) -> dict[str, Any] | None:
        """Return the settings to add if one study can run all the draws, or None if each is a grid point.

        `values` holds the unvalidated settings of one grid point, and `drawn_keys` the dotted keys with an
        interval. `has_default_replicates` is false if an argument or a stored run gave `replicates`. A class
        that returns a dict must have the fields `samples` and `intervals`. The base implementation returns
        None.
        """
        return None

    @classmethod
    def check_grid(cls, points: Sequence[Self]) -> None:
        """Raise `InputError` if a setting applies to none of `points`, the validated points of one grid.

        The base implementation accepts every grid.
        """

    @abstractmethod
    def open_study(self) -> Study:
        """Return the study for these settings, or raise `InputError` if its inputs are invalid.

        Import the study inside this method, so that an invalid setting is rejected before numba loads.
        """
