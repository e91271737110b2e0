"""The stored variables of a codon analysis. Gene and simulation studies differ in the leading dimensions."""

from collections.abc import Mapping
from functools import cache
from typing import Any

import numpy as np

from evobatch.codon.records import GeneAnalysis
from evobatch.study_interface import Block, VariableSchema

# By variable name: the field of the fit or test record that it stores, its dtype and its description.
_MODEL_VARIABLES = {
    "log_likelihood": ("log_likelihood", "float64", "Maximum log-likelihood of the sequences"),
    "phenotype_log_likelihood": ("phenotype_log_likelihood", "float64", "Log-likelihood of the trait"),
    "parameter_count": ("parameter_count", "int32", "Free parameters, with the branch lengths"),
    "aic": ("aic", "float64", "Akaike's criterion; that of a PG-BSM includes the trait's likelihood"),
    "converged": ("has_converged", "bool", "Whether the fit passed the convergence check"),
    "fitted_tree": ("fitted_tree", "str", "Newick tree, in nucleotide substitutions per codon"),
    "fit_seconds": ("cpu_seconds", "float64", "CPU time of the fit"),
}
_TEST_VARIABLES = {
    "null_model": ("null_name", "str", "The model that the alternative is tested against"),
    "lrt_statistic": ("statistic", "float64", "Twice the gain in log-likelihood over the null model"),
    "degrees_of_freedom": ("degrees_of_freedom", "int32", "Degrees of freedom of the χ² test"),
    "p_value": (
        "p_value",
        "float64",
        "From χ² or from simulations; with a confirmation, the larger of the two",
    ),
}
_CHANGE_MAP_VARIABLES = {
    "map_probability_covered": "Probability, given the trait, of the change maps that were evaluated",
    "top_map_prior": "Weight in the likelihood of the change map most probable given the trait",
    "top_map_posterior": "Probability of that map given the sequences too",
}


def define_analysis_variables(leading_dimensions: tuple[str, ...]) -> dict[str, VariableSchema]:
    """Return the schemas, by name, of the variables that `build_analysis_block` fills.

    Every variable that is not a coordinate starts with `leading_dimensions`, such as `("gene",)`.
    """
    by_parameter = (*leading_dimensions, "model", "parameter")
    return {
        "model": VariableSchema(("model",), "str", "Codon model"),
        "parameter": VariableSchema(("parameter",), "str", "Model parameter"),
        "test": VariableSchema(("test",), "str", "Likelihood-ratio test, named after its alternative model"),
        **{
            name: VariableSchema((*leading_dimensions, "model"), dtype, description)
            for name, (_, dtype, description) in _MODEL_VARIABLES.items()
        },
        "estimate": VariableSchema(by_parameter, "float64", "Maximum-likelihood estimate"),
        "standard_error": VariableSchema(
            by_parameter, "float64", "From the likelihood's curvature; none on a bound"
        ),
        "on_bound": VariableSchema(by_parameter, "bool", "Whether the estimate lies on a bound of its range"),
        **{
            name: VariableSchema((*leading_dimensions, "test"), dtype, description)
            for name, (_, dtype, description) in _TEST_VARIABLES.items()
        },
        **{
            name: VariableSchema(leading_dimensions, "float64", description)
            for name, description in _CHANGE_MAP_VARIABLES.items()
        },
    }


def build_analysis_block(analysis: GeneAnalysis) -> Block:
    """Return the fits, estimates, tests and top change map of one gene's `analysis`, by variable name.

    Values lack the leading dimensions, such as `gene`: they have the shape (model,), (model, parameter) or
    (test,), or are scalars. A change map is a set of branches on which the trait changes. A parameter that a
    model lacks has a NaN estimate.

    The keys are `model`, `parameter`, `log_likelihood`, `phenotype_log_likelihood`, `parameter_count`, `aic`,
    `converged`, `fitted_tree`, `fit_seconds`, `estimate`, `standard_error` and `on_bound`; with tests,
    `test`, `null_model`, `lrt_statistic`, `degrees_of_freedom` and `p_value`; and with change maps,
    `map_probability_covered`, `top_map_prior` and `top_map_posterior`.
    """
    fits, tests, map_summary = analysis.fits.values(), analysis.tests.values(), analysis.map_summary
    parameters = list(dict.fromkeys(name for fit in fits for name in fit.estimates))
    block: Block = {
        "model": list(analysis.fits),
        "parameter": parameters,
        **{name: [getattr(fit, field) for fit in fits] for name, (field, _, _) in _MODEL_VARIABLES.items()},
        "estimate": [[fit.estimates.get(name, np.nan) for name in parameters] for fit in fits],
        "standard_error": [[fit.standard_errors.get(name, np.nan) for name in parameters] for fit in fits],
        "on_bound": [[name in fit.parameters_on_bound for name in parameters] for fit in fits],
    }
    if tests:
        block["test"] = list(analysis.tests)
        block |= {
            name: [getattr(test, field) for test in tests] for name, (field, _, _) in _TEST_VARIABLES.items()
        }
    if map_summary:
        block |= dict(
            zip(
                _CHANGE_MAP_VARIABLES,
                (map_summary.covered_probability, map_summary.prior[0], map_summary.posterior[0]),
                strict=True,
            )
        )
    return block


def expand_block_dimensions(
    block: Block, variables: Mapping[str, VariableSchema], missing_dimensions: tuple[str, ...] = ()
) -> Block:
    """Return `block` with each value as an array that has all the dimensions of its schema.

    Parameters
    ----------
    block
        Values by variable name.
    variables
        The schema of each variable, by name.
    missing_dimensions
        The dimensions that the values lack, which are inserted with length one wherever a schema has them.
        By default, each value is taken to lack its leading dimensions.
    """
    expanded = {}
    for name, values in block.items():
        variable = variables[name]
        array = np.asarray(values, object if variable.dtype == "str" else None)
        dimensions = variable.dimensions
        expanded[name] = array[
            _build_expansion_index(
                dimensions, missing_dimensions or dimensions[: len(dimensions) - array.ndim]
            )
        ]
    return expanded


@cache
def _build_expansion_index(
    dimensions: tuple[str, ...], missing_dimensions: tuple[str, ...]
) -> tuple[Any, ...]:
    """Return the NumPy index that gives an array all of `dimensions`.

    The array lacks `missing_dimensions`, for each of which the index inserts an axis of length one.
    """
    return (*(None if dimension in missing_dimensions else slice(None) for dimension in dimensions), ...)
