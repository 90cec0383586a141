"""Choices between whole records of terms."""

from dataclasses import fields, is_dataclass, replace
from typing import Any, TypeVar

from .terms import Condition, where

Record = TypeVar("Record")


def either(condition: Condition, then: Record, otherwise: Record) -> Record:
    """`where`, through every field of two records."""
    chosen: dict[tuple[int, int], Any] = {}

    def choose(first: Any, second: Any) -> Any:
        if is_dataclass(first) and not isinstance(first, type):
            pairs = {each.name: (getattr(first, each.name), getattr(second, each.name)) for each in fields(first)}
            return replace(first, **{name: choose(*pair) for name, pair in pairs.items()})
        if isinstance(first, tuple):
            return tuple(map(choose, first, second))
        if isinstance(first, str) and isinstance(second, str) and first == second:
            return first
        return chosen.setdefault((id(first), id(second)), where(condition, first, second))

    result: Record = choose(then, otherwise)
    return result
