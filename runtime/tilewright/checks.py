"""Checks of the values that callers give."""

import numbers
import operator
from collections.abc import Collection
from typing import Any

from .errors import ArgumentError, ArgumentTypeError
from .operand import MOST_ELEMENTS

F32_OVERFLOW = 2.0**128 - 2.0**103  # the least number that rounds to infinity


def whole_number(name: str, value: Any, least: int = -MOST_ELEMENTS) -> int:
    if type(value) is int and least <= value <= MOST_ELEMENTS:
        return value
    try:
        number = operator.index(value)
    except TypeError:
        raise ArgumentTypeError(f"{name} must be a whole number, not {value!r}") from None
    if number < least:
        raise ArgumentError(f"{name} must be at least {least}, not {number}")
    if number > MOST_ELEMENTS:
        raise ArgumentError(f"{name} is past the limit of 2^48")
    return int(number)


def finite_number(name: str, value: Any) -> float:
    if getattr(value, "shape", None) == () and hasattr(value, "item"):
        value = value.item()
    if not isinstance(value, numbers.Real):
        raise ArgumentTypeError(f"{name} must be a real number, not {type(value).__name__}")
    if not (value < F32_OVERFLOW and -value < F32_OVERFLOW):  # type: ignore[operator]  # a negated Real is a Real
        raise ArgumentError(f"{name} must be a finite number that fits f32, not {value}")
    return float(value) + 0.0


def one_of(name: str, value: object, choices: Collection[str]) -> str:
    text = str(value).lower()
    if text not in choices:
        raise ArgumentError(f"{name} must be one of {', '.join(choices)}, not {value!r}")
    return text
