"""Reads the `epilogue` and `operands` of a call, for any operation."""

import math
import numbers
from collections.abc import Mapping
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np

from ..epilogue import FormulaOperand, parse_formula
from ..epilogue.operands import operand_number
from ..errors import ArgumentError, ArgumentTypeError
from ..operand import Operand
from .buffers import operand_buffer
from .problem import Problem

_NUMBERS = (float, int, np.generic, numbers.Real)


class FormulaCall(NamedTuple):
    """`names` are those of the operands that are arrays, and `buffers` their buffers."""

    text: str = ""
    is_gated: bool = False
    numbers: tuple[tuple[str, float], ...] = ()
    names: tuple[str, ...] = ()
    buffers: tuple[str, ...] = ()

    def keys(self, arrays: list[FormulaOperand]) -> dict[str, Any]:
        """The problem's keywords, given how each array lies."""
        scalars = (FormulaOperand(name, "scalar", value=value) for name, value in self.numbers)
        return {"epilogue": self.text, "operands": (*scalars, *arrays)}


NO_FORMULA = FormulaCall()


def formula_call(epilogue: Any, operands: Any, kind: type[Problem]) -> tuple[FormulaCall, tuple[Any, ...]]:
    """The formula with its numbers, and its arrays."""
    if operands is None:
        operands = {}
    elif type(operands) is not dict and not isinstance(operands, Mapping):
        raise ArgumentTypeError(
            f"operands maps names to values, as {{'skip': r}} does, and is no {type(operands).__name__}"
        )
    if epilogue is None:
        if operands:
            raise ArgumentError(f"the operand {', '.join(map(str, operands))} needs an epilogue that uses it")
        return NO_FORMULA, ()
    formula = parse_formula(epilogue, operands)
    scalars, names, arrays = [], [], []
    for name in formula.operands:
        value = operands[name]
        if isinstance(value, _NUMBERS):
            scalars.append((name, operand_number(name, value)))
        else:
            names.append(name)
            arrays.append(value)
    named = tuple(names)
    call = FormulaCall(formula.text, formula.is_gated, tuple(scalars), named, _buffers(named, kind))  # type: ignore[arg-type]
    return call, tuple(arrays)


def planned_operands(problem: Problem, operands: Any) -> Any:
    """A plan's numbers default to those of its problem."""
    if operands is not None and not isinstance(operands, Mapping):
        return operands  # for `formula_call` to refuse
    return {each.name: each.value for each in problem.formula_operands if not each.dtype} | dict(operands or {})


def broadcast(name: str, operand: Operand, shape: tuple[int, ...]) -> Operand:
    """An operand with the output's shape, and a stride of 0 along each axis that it lacks."""
    extra = len(shape) - len(operand.shape)
    if math.prod(operand.shape) == 1:
        return operand._replace(shape=shape, strides=(0,) * len(shape))
    if extra < 0 or any(length not in (1, wanted) for length, wanted in zip(operand.shape, shape[extra:], strict=True)):
        raise ArgumentError(f"{name} has shape {operand.shape}, which does not broadcast to the output's {shape}")
    return operand._replace(shape=shape, strides=(0,) * extra + operand.used_strides())


@lru_cache(maxsize=256)
def _buffers(names: tuple[str, ...], kind: type[Problem]) -> tuple[str, ...]:
    return tuple(operand_buffer(name, kind.buffers) for name in names)
