"""Convert the walk study's settings to the kernels' `GeometricModel`, and validate them."""

import reprlib
from typing import Any

import numpy as np

from evobatch.errors import InputError
from evobatch.fgm.formula_compiler import compile_formula, make_empty_program
from evobatch.fgm.formula_interpreter import load_program, raise_if_undefined
from evobatch.fgm.model import FORMULA, LANDSCAPES, MUTATION_DISTRIBUTIONS, GeometricModel, Matrix
from evobatch.fgm.rng import split_key_words
from evobatch.fgm.simulation.formula_validation import validate_fitness_formula
from evobatch.numerics.seeds import compute_stream_key

MAX_MATRIX_TRAITS = 1000


def build_model(config: dict[str, Any]) -> GeometricModel:
    """Return the model for `config`, the walk study's settings as nested dicts from `Settings.model_dump()`.

    Raise InputError if its matrices or modules are inconsistent with `dimensions` or with each other.
    """
    landscape, mutation, optimum = config["landscape"], config["mutation"], config["optimum"]
    dimensions, population = config["dimensions"], config["population"]
    width_factor = _build_covariance_factor("landscape", landscape, "trait_widths", dimensions)
    if landscape["name"] == "formula":
        program = compile_formula(landscape["log_fitness"], landscape["parameters"], dimensions)
    else:
        is_published_model = (
            config["dominance"] == 0.5 and not any(optimum.values()) and not width_factor.size
        )
        program = make_empty_program(0 if is_published_model else dimensions)
    return GeometricModel(
        dimensions=dimensions,
        initial_distance=float(config["initial_distance"]),
        landscape=LANDSCAPES.index(landscape["name"]),
        width=float(landscape.get("width", 1.0)),
        exponent=float(landscape.get("exponent", 2.0)),
        mutation_sizes=MUTATION_DISTRIBUTIONS.index(mutation["name"]),
        mutation_mean=float(mutation["mean"]),
        mutation_shape=float(mutation.get("shape", 1.0)),
        mutation_rate=float(mutation["rate"]),
        population_size=population["size"],
        ploidy=population["ploidy"],
        generations=config["generations"],
        dominance=float(config["dominance"]),
        burn_in=optimum["burn_in"],
        optimum_shift=float(optimum["shift"]),
        optimum_speed=float(optimum["speed"]),
        schedule=np.array(population["schedule"], np.int64).reshape(-1, 2),
        selection_factor=np.ascontiguousarray(np.linalg.inv(width_factor))
        if width_factor.size
        else width_factor,
        mutation_factor=_build_covariance_factor("mutation", mutation, "trait_scales", dimensions),
        pleiotropy=mutation["pleiotropy"] or 0,
        modules=_build_module_matrix(mutation, dimensions),
        formula=load_program(program),
    )


def derive_stream_key(config: dict[str, Any], model: GeometricModel) -> int:
    """Return the 256-bit key of the random streams for `model`, which was built from the settings `config`.

    `config` supplies "seed" and, for a formula, "log_fitness" and "parameters" under "landscape". Each model
    has separate streams. Fields at their defaults are left out of the key, so adding a field to
    `GeometricModel` changes no existing stream.
    """
    identity = {}
    for name, value in model._asdict().items():
        if name == "formula":
            if model.landscape == FORMULA:
                identity[name] = [config["landscape"][key] for key in ("log_fitness", "parameters")]
        elif isinstance(value, np.ndarray):
            if value.size:  # rounded, since a factor's last digits depend on the machine
                identity[name] = [f"{entry + 0.0:.6f}" for entry in value.round(6).flat]
        elif value != GeometricModel._field_defaults.get(name):
            identity[name] = value
    return compute_stream_key(config["seed"], "walks", identity)


def check_model(config: dict[str, Any]) -> None:
    """Raise InputError if `config` gives no valid model, or if its formula is undefined near the ancestor.

    `config` holds the walk study's settings as nested dicts, from `Settings.model_dump()`.
    """
    model = build_model(config)
    if model.landscape == FORMULA:
        validate_fitness_formula(model, split_key_words(derive_stream_key(config, model)))
        raise_if_undefined(model.formula)


def _build_covariance_factor(group: str, section: dict[str, Any], scales_key: str, dimensions: int) -> Matrix:
    """Return the lower Cholesky factor, shape (`dimensions`, `dimensions`), of a covariance of the traits.

    `section` holds the settings called `group`, with the standard deviations under `scales_key` and the
    correlations under "correlation". The shape is (0, 0) if neither is set. Invalid values raise InputError.
    """
    scales, correlation = section[scales_key], section["correlation"]
    if not scales and correlation == 0:
        return np.empty((0, 0))
    if dimensions > MAX_MATRIX_TRAITS:
        raise InputError(
            f"{group}.{scales_key} and {group}.correlation support at most {MAX_MATRIX_TRAITS:,} "
            f"dimensions, but dimensions={dimensions}."
        )
    if scales and len(scales) != dimensions:
        raise InputError(f"{group}.{scales_key} has {len(scales)} values, but dimensions={dimensions}.")
    setting = f"{group}.correlation={reprlib.repr(correlation)}"  # a large matrix is abbreviated
    if not isinstance(correlation, list):
        if correlation and dimensions == 1:
            raise InputError(f"{setting} needs two or more traits, but dimensions=1.")
        matrix = np.where(np.eye(dimensions), 1.0, correlation)
    elif [len(row) for row in correlation] == [dimensions] * dimensions:
        matrix = np.array(correlation)
    else:
        raise InputError(f"{setting} must be one number or a {dimensions}×{dimensions} matrix.")
    if not np.allclose(matrix, matrix.T) or not np.allclose(matrix.diagonal(), 1.0):
        raise InputError(f"{setting} must be symmetric, with 1 on its diagonal.")
    try:
        return np.ascontiguousarray(np.array(scales or [1.0])[:, None] * np.linalg.cholesky(matrix))
    except np.linalg.LinAlgError:
        raise InputError(
            f"{setting} is not positive definite. One number for every "
            f"pair of {dimensions} traits must be above {-1 / (dimensions - 1):.3g} and below 1."
        ) from None


def _build_module_matrix(mutation: dict[str, Any], dimensions: int) -> Matrix:
    """Validate the `mutation` settings for `dimensions` traits, and return their modules as a matrix.

    `mutation` may set one of "modules" (lists of traits, numbered from 1, that mutate together), "pleiotropy"
    and "correlation"; invalid values raise InputError. The result has shape (modules, dimensions), with 1
    where the module contains the trait and 0 elsewhere.
    """
    modules, pleiotropy = mutation["modules"], mutation["pleiotropy"] or 0
    if sum(map(bool, (modules, pleiotropy, mutation["correlation"]))) > 1:
        raise InputError(
            f"Set only one of mutation.modules={modules}, mutation.pleiotropy={pleiotropy or 'null'} "
            f"and mutation.correlation={reprlib.repr(mutation['correlation'])}."
        )
    if pleiotropy > dimensions:
        raise InputError(f"mutation.pleiotropy={pleiotropy} is more than dimensions={dimensions}.")
    if any(not 1 <= trait <= dimensions for module in modules for trait in module):
        raise InputError(f"mutation.modules={modules} must number the traits from 1 to {dimensions}.")
    membership_rows = [np.isin(np.arange(1, dimensions + 1), module) for module in modules]
    return np.array(membership_rows, float).reshape(len(modules), dimensions)
