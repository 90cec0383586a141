"""The manifest's operators on arrays of float64, as calls that are ready to make and allocate nothing."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np

Step = Callable[[], Any]

#: Conditions are 0 or 1, so these give the same, share their steps, and spare NumPy a cast.
AS_ARITHMETIC = {"and": "mul", "or": "max"}

_ARITHMETIC: dict[str, Any] = {
    "add": np.add,
    "sub": np.subtract,
    "mul": np.multiply,
    "div": np.divide,
    "abs": np.abs,
    "floor": np.floor,
}
_EXTREMES = {"min": np.minimum, "max": np.maximum}
_CONDITIONS: dict[str, Any] = {
    "lt": np.less,
    "le": np.less_equal,
    "eq": np.equal,
    "ne": np.not_equal,
    "not": np.logical_not,
}


def _power(base: Any, exponent: Any, out: Any) -> None:
    """A fourth root is two square roots, as in the C library, where that is quicker."""
    out[...] = np.where(exponent == 0.25, np.sqrt(np.sqrt(base)), np.float_power(base, exponent))


def steps_of(operator: str, operands: Sequence[Any], out: Any) -> list[Step]:
    """Calls that leave the operator's result in `out`. On such short arrays, a ufunc that casts is slower than two."""
    a, b = operands[0], operands[-1]
    if operator in _ARITHMETIC:
        return [partial(_ARITHMETIC[operator], *operands, out)]
    if operator in _EXTREMES:
        return [partial(_EXTREMES[operator], a, b, out=out)]
    if operator in ("floor_div", "ceil_div", "mod"):
        quotient = [partial(np.divide, a, b, out), partial(np.ceil if operator == "ceil_div" else np.floor, out, out)]
        rest = [partial(np.multiply, out, b, out), partial(np.subtract, a, out, out)] if operator == "mod" else []
        return [*quotient, *rest]
    if operator == "pow":
        return [partial(_power, a, b, out)]
    if operator == "gcd":
        return [lambda: np.gcd(a.astype(int), b.astype(int), out)]
    if operator == "bit_length":
        return [lambda: np.copyto(out, np.frexp(a)[1])]
    truths = np.empty(out.shape, bool)
    if operator in _CONDITIONS:
        return [partial(_CONDITIONS[operator], *operands, truths), partial(out.__setitem__, ..., truths)]
    if operator == "if":
        copies = [partial(truths.__setitem__, ..., a), partial(out.__setitem__, ..., b)]
        return [*copies, partial(np.putmask, out, truths, operands[1])]
    raise ValueError(f"{operator} has no place in a rule or a cost")
