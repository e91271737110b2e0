"""Validation of the `fixed` and `start` settings, and of the tests that remain nested under them."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

from evobatch.codon.models.declaration import CodonModel, ModelOptions, NestedModel
from evobatch.codon.models.mixture import ParameterValues, SiteMixture
from evobatch.errors import InputError, format_suggestion, format_truncated_list


def infer_branch_classes(options: ModelOptions, values: ParameterValues) -> ModelOptions:
    """Return `options` with every branch class added that a parameter name in `values` refers to.

    Only the keys of `values` are read: "omega_label_2" adds "label_2" to `branch_classes`. This allows
    validation before the tree is read.
    """
    named_classes = [name.partition("_")[2] for name in values if "_label_" in name or "_branch_" in name]
    return replace(options, branch_classes=tuple(dict.fromkeys([*options.branch_classes, *named_classes])))


def check_constraints(
    models: Sequence[CodonModel],
    options: ModelOptions,
    fixed: ParameterValues,
    start: ParameterValues,
    branch_lengths: str,
) -> None:
    """Raise `InputError` listing every constraint that `models` cannot meet under `options`.

    `fixed` and `start` hold the user's constant and initial values, by parameter name. `branch_lengths` is
    "fixed", "proportional" or "estimated".
    """
    problems = find_constraint_errors(
        {model.name: model.build_mixture(options) for model in models}, fixed, start
    )
    for model in models:
        if not model.has_change_maps:
            continue
        # The scale depends on the change maps, and the history search sets the components' proportions.
        unsupported = [
            f"{setting_name}.{name}"
            for setting_name, values in (("fixed", fixed), ("start", start))
            for name in values
            if name.startswith("pi_")
        ]
        unsupported += ["fixed.delta"] * bool(fixed.get("delta")) + ["branch_lengths=fixed"] * (
            branch_lengths == "fixed"
        )
        problems += [f"{setting} is not possible with the model {model.name}." for setting in unsupported]
    if problems:
        raise InputError(*problems)


def find_constraint_errors(
    mixtures: dict[str, SiteMixture], fixed: ParameterValues, start: ParameterValues
) -> list[str]:
    """Return a message for each entry of `fixed` and `start` that is duplicated, unknown or out of bounds.

    Those hold the user's constant and initial values, by parameter name. They are checked against the
    parameters of `mixtures`, which is keyed by model name.
    """
    parameter_names = list(
        dict.fromkeys(parameter.name for mixture in mixtures.values() for parameter in mixture.parameters)
    )
    problems = [
        f"fixed.{name}={fixed[name]:g} and start.{name}={start[name]:g} conflict: "
        "a parameter cannot be both fixed and given a start."
        for name in fixed
        if name in start
    ]
    for setting_name, values in (("fixed", fixed), ("start", start)):
        problems += [
            f"{setting_name}.{name} is not a free parameter of these models, "
            f"which have {format_truncated_list(parameter_names)}." + format_suggestion(name, parameter_names)
            for name in values
            if name not in parameter_names
        ]
        for name, mixture in mixtures.items():
            problems += [
                f"{setting_name}.{violation} in {name}."
                for violation in _describe_bound_violations(mixture, values, is_fixed=values is fixed)
            ]
    return problems


def _describe_bound_violations(
    mixture: SiteMixture, values: ParameterValues, *, is_fixed: bool
) -> Iterator[str]:
    """Yield a message for each of `values`, by parameter name, that lies outside its bounds in `mixture`.

    `is_fixed` is true for constants, and false for starting values.
    """
    minimum_by_name: dict[str, float] = {}
    for parameter in mixture.parameters:
        minimum_by_name[parameter.name] = lower_bound = (
            minimum_by_name.get(parameter.offset_parameter, 0.0) + parameter.lower_bound
        )
        if is_fixed and parameter.min_fixed_value is not None:
            lower_bound = parameter.min_fixed_value
        if parameter.name in values:
            minimum_by_name[parameter.name] = value = values[parameter.name]
            upper_bound = parameter.upper_bound * (
                1 - sum(values.get(name, 0.0) for name in parameter.preceding_proportions)
            )
            if not lower_bound <= value <= upper_bound:
                yield f"{parameter.name}={value:g} must lie between {lower_bound:g} and {upper_bound:g}"


def is_nested_when_fixed(
    null_model: CodonModel,
    nesting: NestedModel,
    alternative: CodonModel,
    options: ModelOptions,
    fixed: ParameterValues,
) -> bool:
    """Return whether `alternative` still strictly contains `null_model` when both have the `fixed` values.

    `fixed` holds the user's constant values, by parameter name. `nesting` embeds the null's parameters in the
    alternative, and `options` gives the form of both.
    """
    if not fixed:
        return True
    null_mixture, alternative_mixture = (
        model.build_mixture(options).fix_parameters(fixed) for model in (null_model, alternative)
    )
    embedded = nesting.embed_values(null_mixture.make_distinct_values(), alternative_mixture, options)
    unconstrained_classes, constrained_classes = (
        [site_class for site_class in alternative_mixture.build_classes(values) if site_class.weight > 0]
        for values in (embedded, {**embedded, **alternative_mixture.fixed_values})
    )
    return unconstrained_classes == constrained_classes and len(alternative_mixture.parameters) > len(
        null_mixture.parameters
    )
