"""A formula's operands as a problem describes them, and their text in its line."""

import math
import re
from collections.abc import Iterable, Mapping
from typing import Any, NamedTuple

from ..checks import finite_number, one_of
from ..dtypes import dtype_name
from ..errors import ArgumentError, ArgumentTypeError
from ..operand import FULL_ALIGNMENT

OPERAND_KINDS = ("scalar", "column", "row", "full")


class FormulaOperand(NamedTuple):
    """A number, which has a `value`, or an array. `strides` follow the output's axes, and are None for a dense one."""

    name: str
    kind: str
    dtype: str | None = None
    value: float | None = None
    strides: tuple[int, ...] | None = None
    align: int = FULL_ALIGNMENT

    def __str__(self) -> str:
        held = self.dtype if self.value is None else str(self.value).removesuffix(".0")
        strides = "x".join(map(str, self.strides or ()))
        align = self.align if self.align < FULL_ALIGNMENT else ""
        return f"{self.name}:{self.kind}:{held or ''}:{strides}:{align}".rstrip(":")


def formula_operands(given: str | Mapping[str, str] | Iterable[FormulaOperand] | None) -> list[FormulaOperand]:
    """Takes `cap:scalar:30,skip:full:f16`, or the same as a mapping from names, or records."""
    if isinstance(given, Mapping):
        given = ",".join(f"{name}:{rest}" for name, rest in given.items())
    operands: list[Any] = list(map(_read, filter(None, given.split(","))) if isinstance(given, str) else given or ())
    if not all(isinstance(each, FormulaOperand) for each in operands):
        raise ArgumentTypeError("a problem's operands are text, such as 'cap:scalar:30,skip:full:f16'")
    if len({each.name for each in operands}) < len(operands):
        raise ArgumentError("an operand is given twice")
    return operands


def operand_number(name: str, value: Any) -> float:
    """Unlike alpha, it may be infinite or NaN, as a mask's fill is. All NaNs are one object, so that keys match."""
    if value != value:
        return math.nan
    return float(value) if value in (math.inf, -math.inf) else finite_number(name, value)


def _read(text: str) -> FormulaOperand:
    parts = re.fullmatch(r"([^:]+):(\w+)(?::([^:]*)(?::(-?\d+(?:x-?\d+)*)?(?::(\d+))?)?)?", "".join(text.split()))
    if not parts:
        raise ArgumentError(
            f"an operand is written name:kind:type:strides:align, of which two will do, as in skip:full; not {text!r}"
        )
    name, kind, held, strides, align = parts.groups()
    operand = FormulaOperand(name, one_of(f"the kind of {name}", kind, OPERAND_KINDS))
    try:
        number = float(held or ("1" if operand.kind == "scalar" else "an array"))
    except ValueError:
        steps = tuple(map(int, strides.split("x"))) if strides else None
        return operand._replace(
            dtype=dtype_name(held) if held else None, strides=steps, align=int(align or FULL_ALIGNMENT)
        )
    if operand.kind != "scalar" or strides or align:
        raise ArgumentError(f"{name} is a number, which is written {name}:scalar:{held or 1}")
    return operand._replace(value=operand_number(name, number))
