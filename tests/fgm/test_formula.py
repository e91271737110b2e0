import math

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numba import njit

from evobatch.errors import InputError
from evobatch.fgm.formula_compiler import FIRST_TRAIT_REGISTER, FUNCTION_ARITIES, compile_formula
from evobatch.fgm.formula_interpreter import evaluate_formula, load_program, raise_if_undefined

VARIABLE_VALUES = {"x": 5.0, "z1": -3.0, "z2": 4.0, "t": 7, "a": 0.25, "pi": math.pi}
PYTHON_FUNCTIONS = {name: getattr(math, name, None) for name in FUNCTION_ARITIES} | {
    "abs": abs,
    "min": min,
    "max": max,
}
TEMPLATES = [
    *(f"{name}({', '.join(['{0}', '{1}'][:arity])})" for name, arity in FUNCTION_ARITIES.items()),
    *(f"({{0}} {operator} {{1}})" for operator in ("+", "-", "*", "/", "%", "<", "<=", ">", ">=")),
    *("(-{0})", "(+{0})", "({0}**2)", "(abs({0})**{1})", "({0} if {1} > {2} else {2})"),
]
FORMULAS = st.recursive(
    st.sampled_from([*VARIABLE_VALUES, "2", "0.5", "1e-3"]),
    lambda operands: st.builds(str.format, st.sampled_from(TEMPLATES), operands, operands, operands),
    max_leaves=12,
)


@njit(error_model="numpy")
def _call_interpreter(formula, squared_distance, generation):
    """Return `evaluate_formula` of the arguments, called from a kernel as in the simulation."""
    return evaluate_formula(formula, squared_distance, generation)


def evaluate_text(text):
    """Compile the formula `text`, and return its value at VARIABLE_VALUES."""
    formula = load_program(compile_formula(f"{text} + 0 * a", {"a": VARIABLE_VALUES["a"]}, 2))
    formula.registers[FIRST_TRAIT_REGISTER : FIRST_TRAIT_REGISTER + 2] = (
        VARIABLE_VALUES["z1"],
        VARIABLE_VALUES["z2"],
    )
    value = _call_interpreter(formula, VARIABLE_VALUES["x"] ** 2, VARIABLE_VALUES["t"])
    raise_if_undefined(formula)
    return value


@given(FORMULAS, FORMULAS, FORMULAS)
def test_formula_value_matches_python_eval(first, second, third):
    for text in (template.format(first, second, third) for template in TEMPLATES):
        try:
            expected = float(eval(text, PYTHON_FUNCTIONS | VARIABLE_VALUES))
        except ValueError, ZeroDivisionError, OverflowError:
            continue
        assert not math.isfinite(expected) or evaluate_text(text) == pytest.approx(
            expected, rel=1e-9, abs=1e-9
        )


@pytest.mark.parametrize("text", ["log(-x)", "sqrt(z1)", "0/0", "1/0", "max(0, log(z1))", "(log(z1) < 1)"])
def test_nan_propagates_to_an_error(text):
    with pytest.raises(InputError, match=r"NaN or \+infinity at the distance x = 5\."):
        evaluate_text(text)


@pytest.mark.parametrize("text", ["log(max(0, 1 - x))", "(log(1 - x) if x < 1 else -inf)"])
def test_zero_fitness_is_not_an_error(text):
    assert evaluate_text(text) == -np.inf


@pytest.mark.parametrize(
    ("text", "message"),
    [
        *(
            (text, "is not allowed")
            for text in (
                "open('f')",
                "x.real",
                "[x][0]",
                "(lambda: 1)()",
                "'text'",
                "(y := 1)",
                "exp(x=1)",
                "1j",
                "True",
            )
        ),
        ("import math", "cannot be read"),
        ("x; x", "cannot be read"),
        ("9" * 400, "cannot be read"),
        ("-" * 1500 + "x", "cannot be read"),
        ("x+" * 2000, "at most 2,000 characters"),
        ("-x^2", r"with \*\*"),
        ("z3", "no trait z3"),
        ("x / width", "landscape.parameters.width=NUMBER"),
        ("min(x)", "takes two values"),
    ],
    ids=lambda value: value[:20],
)
def test_non_arithmetic_text_is_rejected(text, message):
    with pytest.raises(ValueError, match=message):
        compile_formula(text, {}, 2)
