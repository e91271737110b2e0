"""Compile a user's formula for log fitness into instructions for a register machine.

The text is parsed and never executed, so it can only use the operations in `formula_interpreter`.
"""

import ast
import math
import re
from collections.abc import Mapping
from typing import NamedTuple

from evobatch.errors import format_suggestion

MAX_FORMULA_LENGTH = 2000
FUNCTION_ARITIES = {
    **dict.fromkeys(("exp", "log", "sqrt", "abs", "sin", "cos", "tanh", "floor"), 1),
    **dict.fromkeys(("min", "max"), 2),
}
OPERATIONS = (*FUNCTION_ARITIES, "USub", "Add", "Sub", "Mult", "Div", "Pow", "Mod", "Lt", "LtE", "if")
# Reserved registers. The traits follow, then the formula's constants and its intermediate results.
(
    SQUARED_DISTANCE_REGISTER,
    GENERATION_REGISTER,
    FAULT_DISTANCE_REGISTER,
    FAULT_GENERATION_REGISTER,
    FIRST_TRAIT_REGISTER,
) = range(5)
CONSTANTS = {"pi": math.pi, "inf": math.inf}
_TRAIT_PATTERN = re.compile(r"z([1-9][0-9]*)")
_MIRRORED_COMPARISONS = {"Gt": "Lt", "GtE": "LtE"}


class FormulaProgram(NamedTuple):
    """A compiled formula: its instructions, initial register values and the register of its result."""

    # Each instruction is an index into OPERATIONS, a result register and three operand registers.
    instructions: list[tuple[int, int, int, int, int]]
    registers: list[float]
    result_register: int
    uses_generation: bool


def make_empty_program(dimensions: int) -> FormulaProgram:
    """Return a program with no instructions, and with registers for `dimensions` traits."""
    return FormulaProgram([], [math.nan] * (FIRST_TRAIT_REGISTER + dimensions), 0, False)


def compile_formula(text: str, parameters: Mapping[str, float], dimensions: int) -> FormulaProgram:
    """Compile a formula for log fitness.

    Parameters
    ----------
    text
        Arithmetic expression in the distance x, the traits z1, z2, ..., the generation t and `parameters`.
    parameters
        Value of each named constant. Each must occur in `text`.
    dimensions
        Number of traits.

    Returns
    -------
    FormulaProgram
        The program, for `formula_interpreter.load_program`.

    Raises
    ------
    ValueError
        With a message for the user, if `text` is not arithmetic in known names.
    """
    for name in parameters:
        if name in {"x", "t", *CONSTANTS, *FUNCTION_ARITIES} or _TRAIT_PATTERN.fullmatch(name):
            raise ValueError(f"{name} is a reserved name, so landscape.parameters.{name} cannot be set")
    if len(text) > MAX_FORMULA_LENGTH:
        raise ValueError(
            f"the formula has {len(text):,} characters; it may have at most {MAX_FORMULA_LENGTH:,} characters"
        )
    compiler = _FormulaCompiler(parameters, dimensions)
    try:
        result_register = compiler.compile_expression(ast.parse(" ".join(text.split()), mode="eval").body)
    except SyntaxError, OverflowError, RecursionError, MemoryError:
        raise ValueError(f"{text!r} cannot be read as arithmetic, such as -x**2 / (2 * width**2)") from None
    if unused_names := [name for name in parameters if name not in compiler.used_names]:
        raise ValueError(f"the formula does not use the parameter {unused_names[0]}")
    return FormulaProgram(
        compiler.instructions, compiler.registers, result_register, "t" in compiler.used_names
    )


class _FormulaCompiler:
    """Accumulates the instructions and registers of one formula while traversing its syntax tree.

    `parameters` maps the name of each user-defined constant to its value, and `dimensions` is the number of
    traits.
    """

    def __init__(self, parameters: Mapping[str, float], dimensions: int) -> None:
        self.instructions, self.registers = make_empty_program(dimensions)[:2]
        self.used_names: set[str] = set()
        self._constants = {**CONSTANTS, **parameters}
        self._dimensions = dimensions
        self._result_registers: dict[tuple[str, tuple[int, ...]], int] = {}

    def compile_expression(self, node: ast.expr) -> int:
        """Emit the instructions that evaluate `node`, and return the register that holds its value."""
        match node:
            case ast.Constant(value=int(value) | float(value)) if not isinstance(value, bool):
                return self._allocate_register(float(value))
            case ast.Name(id=name):
                return self._compile_name(name)
            case ast.UnaryOp(op=ast.UAdd()):
                return self.compile_expression(node.operand)
            case ast.UnaryOp(op=ast.USub()):
                return self._compile_operation("USub", node.operand)
            case ast.BinOp(left=ast.Name(id="x"), op=ast.Pow(), right=ast.Constant(value=2)):
                return SQUARED_DISTANCE_REGISTER
            case ast.BinOp(op=ast.Pow(), right=ast.Constant(value=2)):
                base = self.compile_expression(node.left)
                return self._emit_instruction("Mult", base, base)
            case ast.BinOp(op=ast.BitXor()):
                raise ValueError("write a power with **, not ^")
            case ast.BinOp(op=operator) if type(operator).__name__ in OPERATIONS:
                return self._compile_operation(type(operator).__name__, node.left, node.right)
            case ast.Compare(ops=[ast.Lt() | ast.LtE() as comparison]):
                return self._compile_operation(type(comparison).__name__, node.left, node.comparators[0])
            case ast.Compare(ops=[ast.Gt() | ast.GtE() as comparison]):
                return self._compile_operation(
                    _MIRRORED_COMPARISONS[type(comparison).__name__], node.comparators[0], node.left
                )
            case ast.IfExp():
                return self._compile_operation("if", node.test, node.body, node.orelse)
            case ast.Call(func=ast.Name(id=name), keywords=[]) if name in FUNCTION_ARITIES:
                if len(node.args) != FUNCTION_ARITIES[name]:
                    raise ValueError(
                        f"{name} takes {'one value' if FUNCTION_ARITIES[name] == 1 else 'two values'}"
                    )
                return self._compile_operation(name, *node.args)
        raise ValueError(
            f"{ast.unparse(node)!r} is not allowed. A formula has numbers, names, + - * / ** %, "
            f"< <= > >=, `A if CONDITION else B`, and the functions {', '.join(FUNCTION_ARITIES)}"
        )

    def _compile_name(self, name: str) -> int:
        """Return the register of the variable or constant `name`; raise ValueError if it is unknown."""
        self.used_names.add(name)
        if name in self._constants:
            return self._allocate_register(self._constants[name])
        if name == "x":
            return self._emit_instruction("sqrt", SQUARED_DISTANCE_REGISTER)
        if name == "t":
            return GENERATION_REGISTER
        if trait_match := _TRAIT_PATTERN.fullmatch(name):
            if int(trait_match[1]) > self._dimensions:
                raise ValueError(f"there is no trait {name}, because dimensions={self._dimensions}")
            return FIRST_TRAIT_REGISTER + int(trait_match[1]) - 1
        raise ValueError(
            f"{name} is not x (the distance), z1, z2, ... (the traits), t (the generation) or a parameter."
            f"{format_suggestion(name, self._constants)} "
            f"Give it a value with landscape.parameters.{name}=NUMBER"
        )

    def _compile_operation(self, operation: str, *operands: ast.expr) -> int:
        """Compile the `operands` expressions, apply `operation` to them, and return the result register.

        `operation` is a name in OPERATIONS, such as "Add" or "exp", and the result is a register index.
        """
        return self._emit_instruction(operation, *map(self.compile_expression, operands))

    def _emit_instruction(self, operation: str, *operands: int) -> int:
        """Return the result register of `operation` on the registers `operands`, emitting it only once.

        `operation` is a name in OPERATIONS, such as "Add" or "exp". Registers are given by index.
        """
        if (operation, operands) not in self._result_registers:
            result_register = self._result_registers[operation, operands] = self._allocate_register(math.nan)
            first, second, third = (*operands, 0, 0)[:3]
            self.instructions.append((OPERATIONS.index(operation), result_register, first, second, third))
        return self._result_registers[operation, operands]

    def _allocate_register(self, value: float) -> int:
        """Append a register initialised to `value`, and return its index."""
        self.registers.append(value)
        return len(self.registers) - 1
