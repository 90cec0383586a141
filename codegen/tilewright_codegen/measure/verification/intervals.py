"""Evaluates a formula on intervals, in float64, to bound the results that a sound kernel may give.

A slope bounds no error through a comparison, a division or an overflow. An interval does, and it stays a single point
for as long as each step is exact.
"""

import functools
import itertools
from collections.abc import Callable, Iterable, Mapping
from typing import NamedTuple

import numpy as np

from tilewright.epilogue import Node

from ...ops.definition import Array
from .functions import CURVES, Curve

_UNIT = 2.0**-24
_DIVISION_ERROR = 4 * _UNIT
_LEAST_NORMAL = 2.0**-126  # the hardware's exponentials and reciprocals give 0 below this
_REAL_TYPES = {"f32": np.float32, "f64": np.float64}
_ARITHMETIC: Mapping[str, Callable[[Array, Array], Array]] = {
    "+": np.add,
    "-": np.subtract,
    "*": np.multiply,
    "/": np.divide,
}


class Interval(NamedTuple):
    """The numbers from `low` to `high`, and NaN where `nan` is set. Where it can only be NaN, so are both ends."""

    low: Array
    high: Array
    nan: Array

    @classmethod
    def around(cls, value: Array | float, slack: Array | float = 0.0) -> "Interval":
        middle = np.asarray(value, np.float64)
        reach = np.where(np.isfinite(middle), slack, 0)
        return cls(middle - reach, middle + reach, np.isnan(middle))

    @classmethod
    def of_number(cls, value: float) -> "Interval":
        """A kernel may hold a number in f32, whatever it computes in."""
        return _rounded(cls.around(value), "f32")

    def holds(self, value: float) -> Array:
        return (self.low <= value) & (value <= self.high)

    def points(self, *inner: float) -> list[Array]:
        """Both ends, and the point nearest to each of `inner`."""
        return [self.low, self.high, *(np.clip(each, self.low, self.high) for each in inner)]


def evaluate(tree: Node, names: Mapping[str, Interval], real_type: str) -> Interval:
    """`real_type` is what the kernel computes in."""
    with np.errstate(all="ignore"):
        arguments = [evaluate(argument, names, real_type) for argument in tree.arguments]
        match tree.operator:
            case "name":
                return names[tree.value]
            case "number":
                return Interval.of_number(tree.value)
            case "+" | "-" | "*":
                return _rounded(_arithmetic(tree.operator, *arguments), real_type)
            case "/":
                return _rounded(_quotient(*arguments), real_type)
            case "compare":
                links = list(map(_compared, tree.value, arguments, arguments[1:]))
                return functools.reduce(functools.partial(_ordered, np.minimum), links)
            case "minimum":
                return _ordered(np.minimum, *arguments)
            case "maximum":
                return _ordered(np.maximum, *arguments)
            case "clamp":
                value, low, high = arguments
                return _ordered(np.minimum, _ordered(np.maximum, value, low), high)
            case "where":
                return _chosen(*arguments)
        return _rounded(_through(CURVES[tree.operator], *arguments), real_type)


def _hull(values: Iterable[Array], nan: Array) -> Interval:
    low = high = np.array(np.nan)
    for value in values:
        low, high, nan = np.fmin(low, value), np.fmax(high, value), nan | np.isnan(value)
    return Interval(low, high, nan)


def _rounded(exact: Interval, real_type: str) -> Interval:
    """The step may round, and so overflow, or it may be fused with the next."""
    with np.errstate(over="ignore"):
        low, high = (np.asarray(end).astype(_REAL_TYPES[real_type]) for end in exact[:2])
    return Interval(np.minimum(exact.low, low), np.maximum(exact.high, high), exact.nan)


def _widened(exact: Interval, slack: Array) -> Interval:
    low, high = (
        np.where(np.isfinite(end), end + sign * slack, end) for end, sign in zip(exact[:2], (-1, 1), strict=True)
    )
    return Interval(low, high, exact.nan)


def _arithmetic(sign: str, left: Interval, right: Interval) -> Interval:
    """The extremes lie at the corners. A zero inside matters too: times infinity, it is NaN."""
    inner = () if sign in "+-" else (0.0,)
    pairs = itertools.product(left.points(*inner), right.points(*inner))
    return _hull(itertools.starmap(_ARITHMETIC[sign], pairs), left.nan | right.nan)


def _quotient(left: Interval, right: Interval) -> Interval:
    """The sign of a zero is left open, so a division by one may give either infinity."""
    low, high, nan = _arithmetic("/", left, right)
    unbounded = right.holds(0) & ((left.low < 0) | (left.high > 0))
    low, high = low * (1 - np.sign(low) * _DIVISION_ERROR), high * (1 + np.sign(high) * _DIVISION_ERROR)
    return Interval(np.where(unbounded, -np.inf, low), np.where(unbounded, np.inf, high), nan)


def _through(curve: Curve, argument: Interval) -> Interval:
    points = argument.points(*curve.turns)
    values = [curve.value(point) for point in points]
    exact = _hull(values, argument.nan)
    if curve.error is None:
        return exact
    errors = [np.nan_to_num(curve.error(*pair), posinf=0) for pair in zip(points, values, strict=True)]
    return _widened(exact, _UNIT * functools.reduce(np.maximum, errors) + _LEAST_NORMAL)


def _ordered(pick: Callable[[Array, Array], Array], left: Interval, right: Interval) -> Interval:
    """NaN in either gives NaN, as in NumPy and PyTorch."""
    return Interval(pick(left.low, right.low), pick(left.high, right.high), left.nan | right.nan)


def _compared(sign: str, left: Interval, right: Interval) -> Interval:
    """From 1 if it surely holds, to 1 if it may. With NaN, only != holds."""
    less, greater = left.low < right.high, left.high > right.low
    equal = (left.low <= right.high) & (left.high >= right.low)
    outcomes = {"<": less, "=": equal, ">": greater, "?": left.nan | right.nan}
    holding = {"<": "<", "<=": "<=", ">": ">", ">=": ">=", "==": "=", "!=": "<>?"}[sign]
    may_hold = functools.reduce(np.logical_or, (outcomes[each] for each in holding))
    may_fail = functools.reduce(np.logical_or, (outcomes[each] for each in outcomes if each not in holding))
    return Interval(np.where(may_fail, 0.0, 1.0), np.where(may_hold, 1.0, 0.0), np.array(False))


def _chosen(condition: Interval, first: Interval, second: Interval) -> Interval:
    """Anything but 0 is true, NaN too."""
    may_hold, may_fail = condition.nan | (condition.low < 0) | (condition.high > 0), condition.holds(0)
    return Interval(
        np.fmin(np.where(may_hold, first.low, np.nan), np.where(may_fail, second.low, np.nan)),
        np.fmax(np.where(may_hold, first.high, np.nan), np.where(may_fail, second.high, np.nan)),
        may_hold & first.nan | may_fail & second.nan,
    )
