"""Validation against the settings classes, with errors that name the command-line keys."""

from collections.abc import Iterator, Mapping
from functools import cache
from importlib import import_module
from pathlib import Path
from pkgutil import iter_modules
from typing import Annotated, Any, Literal, get_args, get_origin

from pydantic import BaseModel, ValidationError
from pydantic.fields import FieldInfo

from evobatch.config.experiment import RunSettings
from evobatch.config.settings import OneOf, StudySettings
from evobatch.errors import InputError, format_suggestion

BOUND_DESCRIPTIONS = {"gt": "above", "ge": "at least", "lt": "below", "le": "at most"}
NUMERIC_ERROR_PREFIXES = ("greater_than", "less_than", "finite_number", "int_", "float_")


def load_settings_class(study: object) -> type[StudySettings]:
    """Import and return the settings class of the study named `study`, or raise `InputError`."""
    study_names = [module.name for module in iter_modules(import_module("evobatch.studies").__path__)]
    study_names.remove("common")
    if study not in study_names:
        raise InputError(
            f"The experiment's `study` is {study!r}; it must be one of {', '.join(study_names)}. "
            "To build on a shipped experiment, start the file with `defaults: [fgm2d, _self_]`."
        )
    settings_class: type[StudySettings] = import_module(f"evobatch.studies.{study}").Settings
    return settings_class


@cache
def flatten_model_fields(model: type[BaseModel]) -> dict[str, FieldInfo]:
    """Return pydantic's field definition of every leaf setting under the class `model`, by dotted key.

    Nested models are expanded, including every alternative of a union.
    """
    fields = {}
    for name, field in model.model_fields.items():
        key = field.alias or name
        sections = [leaf_type for leaf_type in iter_leaf_types(field.annotation) if _is_section(leaf_type)]
        if not sections:
            fields[key] = field
        for section in sections:
            fields.update(
                {f"{key}.{subkey}": subfield for subkey, subfield in flatten_model_fields(section).items()}
            )
    return fields


def is_text_field(field: FieldInfo | None) -> bool:
    """Return whether `field` is a free-form name or path, whose digits and punctuation are not parsed.

    Returns False if `field` is None.
    """
    return (
        field is not None
        and not format_allowed_values(field)
        and set(iter_leaf_types(field.annotation)) <= {str, Path, type(None)}
    )


def format_allowed_range(field: FieldInfo) -> str:
    """Return the numeric bounds of `field` as text, such as "at least 1 and below 10", or ""."""
    bounds = [
        (description, getattr(constraint, name, None))
        for constraint in field.metadata
        for name, description in BOUND_DESCRIPTIONS.items()
    ]
    return " and ".join(f"{description} {value:,}" for description, value in bounds if value is not None)


def format_allowed_values(field: FieldInfo) -> str:
    """Return the choices of `field` as text, or else its numeric bounds, or "" if it has neither."""
    return ", ".join(map(str, _iter_choices(field.rebuild_annotation()))) or format_allowed_range(field)


def _iter_choices(annotation: Any) -> Iterator[Any]:
    """Yield the values that any `Literal` or `OneOf` within the type `annotation` allows."""
    if get_origin(annotation) is Literal:
        yield from get_args(annotation)
    elif isinstance(annotation, OneOf):
        yield from annotation.list_choices()
    else:
        for type_argument in get_args(annotation):
            yield from _iter_choices(type_argument)


def validate_settings[Model: BaseModel](
    model: type[Model], values: Mapping[str, Any], *, key_prefix: str = ""
) -> Model:
    """Return `values` validated as an instance of `model`, or raise `InputError` with every problem.

    `key_prefix` is the dotted key of `values` in messages, if they are nested in other settings. `values` is
    a nested mapping of unvalidated settings by name."""
    try:
        return model.model_validate(values)
    except ValidationError as error:
        raise InputError(
            *dict.fromkeys(
                _format_validation_error(model, values, error_details, key_prefix)
                for error_details in error.errors()
            )
        ) from None


def iter_leaf_types(annotation: Any) -> Iterator[Any]:
    """Yield the types in `annotation`, descending into unions and containers. Literals yield `Literal`."""
    origin, type_arguments = get_origin(annotation), get_args(annotation)
    if origin is Literal:
        yield Literal
    elif origin is None:
        yield annotation
    else:
        for type_argument in type_arguments[:1] if origin is Annotated else type_arguments:
            if type_argument is not Ellipsis:
                yield from iter_leaf_types(type_argument)


def _is_section(leaf_type: Any) -> bool:
    """Return whether `leaf_type` is a pydantic model, and so a section of settings."""
    return isinstance(leaf_type, type) and issubclass(leaf_type, BaseModel)


def _format_validation_error(
    model: type[BaseModel], values: Mapping[str, Any], error_details: Mapping[str, Any], key_prefix: str
) -> str:
    """Return a one-line message for pydantic's `error_details` from validating `values` against `model`.

    `error_details` is one item of `ValidationError.errors()`. `key_prefix` is the dotted key of `values` if
    they are nested in other settings, and otherwise "".
    """
    key = _build_dotted_key(values, error_details["loc"], is_missing=error_details["type"] == "missing")
    fields = {**flatten_model_fields(RunSettings), **flatten_model_fields(model)}
    if key_prefix:
        fields = {f"{key_prefix}.{name}": field for name, field in flatten_model_fields(model).items()}
        key = f"{key_prefix}.{key}".rstrip(".")
    field = fields.get(key)
    if error_details["type"] == "extra_forbidden":
        if field is not None:
            group = key.partition(".")[0]
            return f"`{key}` does not apply to the `{group}` that is chosen."
        scope = "here" if key_prefix else "of this experiment"
        return f"`{key}` is not a setting {scope}.{format_suggestion(key, fields)}"
    if error_details["type"] == "missing":
        return f"`{key}` is needed" + (f": {field.description}." if field and field.description else ".")
    reason = error_details["msg"].removeprefix("Value error, ").replace("Input should", "must").rstrip(".")
    if error_details["type"] == "string_pattern_mismatch" and field:
        return f"`{key}` must be {field.description}."
    if field and error_details["type"].startswith(NUMERIC_ERROR_PREFIXES) and format_allowed_range(field):
        type_name = "number" if float in iter_leaf_types(field.annotation) else "whole number"
        reason = f"must be a {type_name} {format_allowed_range(field)}"
    if isinstance(error_details["input"], Mapping):
        return f"{key}: {reason}." if key else f"{reason}."
    return f"{key}={error_details['input']}: {reason}{'.' * (not reason.endswith('?'))}"


def _build_dotted_key(values: Any, location: tuple[Any, ...], *, is_missing: bool) -> str:
    """Return the dotted key in `values` of pydantic's error `location`, without indexes and union tags.

    If `is_missing`, the last part of `location` is kept although it is not in `values`. `values` is the
    nested mapping that was validated, and `location` is the path of keys, indexes and tags to the invalid
    value."""
    keys = []
    for position, part in enumerate(location, 1):
        if isinstance(values, Mapping) and part in values:
            values = values[part]
            keys.append(str(part))
        elif is_missing and position == len(location):
            keys.append(str(part))
    return ".".join(keys)
