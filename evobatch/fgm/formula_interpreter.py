"""Interpret a compiled formula. One kernel serves all formulas, so a new one needs no JIT compilation."""

import math
from typing import NamedTuple

import numpy as np

from evobatch.errors import InputError
from evobatch.fgm.formula_compiler import (
    FAULT_DISTANCE_REGISTER,
    FAULT_GENERATION_REGISTER,
    GENERATION_REGISTER,
    OPERATIONS,
    SQUARED_DISTANCE_REGISTER,
    FormulaProgram,
)
from evobatch.numerics.arrays import Float64Array, IntArray
from evobatch.numerics.jit import jit_inline, jit_no_alloc

(
    _EXP, _LOG, _SQRT, _ABS, _SIN, _COS, _TANH, _FLOOR, _MIN, _MAX,
    _NEGATE, _ADD, _SUBTRACT, _MULTIPLY, _DIVIDE, _POWER, _MODULO, _LESS, _LESS_EQUAL, _IF,
) = range(len(OPERATIONS))  # fmt: skip


class LoadedFormula(NamedTuple):
    """A `FormulaProgram` as arrays, with `instructions` of shape (n, 5). Kernels write to `registers`."""

    instructions: IntArray
    registers: Float64Array
    result_register: int
    uses_generation: bool


def load_program(program: FormulaProgram) -> LoadedFormula:
    """Return `program` as the arrays that `evaluate_formula` takes."""
    instructions = np.array(program.instructions, np.int64).reshape(-1, 5)
    return LoadedFormula(
        instructions, np.array(program.registers), program.result_register, program.uses_generation
    )


def raise_if_undefined(formula: LoadedFormula) -> None:
    """Raise InputError if any evaluation of `formula` so far has given NaN or +infinity."""
    squared_distance, generation = formula.registers[[FAULT_DISTANCE_REGISTER, FAULT_GENERATION_REGISTER]]
    if not math.isnan(generation):
        generation_clause = f" in generation {generation:.0f}" * formula.uses_generation
        raise InputError(
            f"landscape.log_fitness is NaN or +infinity at the distance x = {math.sqrt(squared_distance):.4g}"
            f"{generation_clause}. "
            "Look for the log or root of a negative number, or a division by zero. For a fitness of zero, "
            "write log(max(0, ...)) or -inf."
        )


@jit_inline
def evaluate_formula(formula: LoadedFormula, squared_distance: float, generation: int) -> float:
    """Return the log fitness that `formula` gives at `squared_distance` from the optimum in `generation`.

    The caller must first write the genotype's traits to their registers. A result of NaN or +infinity is
    returned as -infinity (lethal), and the first such fault is recorded for `raise_if_undefined`.
    """
    instructions, registers = formula.instructions, formula.registers
    registers[SQUARED_DISTANCE_REGISTER], registers[GENERATION_REGISTER] = squared_distance, generation
    for index in range(len(instructions)):
        operation = instructions[index, 0]
        a, b = registers[instructions[index, 2]], registers[instructions[index, 3]]
        if operation == _MULTIPLY:
            value = a * b
        elif operation == _DIVIDE:
            value = a / b
        elif operation == _ADD:
            value = a + b
        elif operation == _SUBTRACT:
            value = a - b
        elif operation == _NEGATE:
            value = -a
        elif operation == _SQRT:
            value = np.sqrt(a)
        else:
            value = _evaluate_uncommon_operation(operation, a, b, registers[instructions[index, 4]])
        registers[instructions[index, 1]] = value
    result: float = registers[formula.result_register]
    if result < math.inf:
        return result
    if math.isnan(registers[FAULT_GENERATION_REGISTER]):
        registers[FAULT_DISTANCE_REGISTER], registers[FAULT_GENERATION_REGISTER] = (
            squared_distance,
            generation,
        )
    return -math.inf


@jit_no_alloc
def _evaluate_uncommon_operation(operation: int, a: float, b: float, c: float) -> float:
    """Return the result of the opcode `operation` on the operands `a`, `b` and `c`, propagating NaN.

    `operation` is an index into OPERATIONS. Unary operations read only `a`, and only "if" reads `c`: it gives
    `b` if `a` is nonzero, else `c`. A comparison gives 1.0 or 0.0.
    """
    if math.isnan(a):
        return a
    if operation == _IF:
        return b if a else c
    if operation == _EXP:
        return np.exp(a)
    if operation == _LOG:
        return np.log(a)
    if operation == _ABS:
        return abs(a)
    if operation == _SIN:
        return np.sin(a)
    if operation == _COS:
        return np.cos(a)
    if operation == _TANH:
        return np.tanh(a)
    if operation == _FLOOR:
        return np.floor(a)
    if math.isnan(b):
        return b
    if operation == _MIN:
        return min(a, b)
    if operation == _MAX:
        return max(a, b)
    if operation == _POWER:
        return np.power(a, b)
    if operation == _MODULO:
        return np.mod(a, b)
    return 1.0 if a < b or (operation == _LESS_EQUAL and a == b) else 0.0
