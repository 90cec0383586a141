"""The problems that `verify` gives an instance: sizes around its tile, each as awkward as its rules allow.

A case starts from a problem that the instance accepts and turns knobs one at a time. Each knob has values from the most
awkward to the least, and stays at the first that the rules accept. So a rule that promises too much gets tested on it.
"""

import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Literal, TypeAlias

from tilewright import ArgumentError, ArgumentTypeError, Problem

#: `special` is `integer` with a few NaNs and infinities among the inputs.
Data: TypeAlias = Literal["integer", "random", "special"]
Knobs: TypeAlias = Mapping[str, Any]
Wishes: TypeAlias = Mapping[str, Sequence[Any]]

_STEPS = (1, 2, 4, 8, 16, 32, 64, 128)
LARGEST_GPU_TILE = 256
# A larger tile is a CPU's cache block. Most cases then use this size, which the usual register tiles divide.
_REGISTER_TILES = 96


@dataclass(frozen=True)
class Sketch:
    """A case before the rules have had their say. With `sweep`, it runs under each choice of launch parameters."""

    wishes: Wishes
    data: Data = "integer"
    sweep: bool = False
    #: Too large to emulate, or to check at every element.
    large: bool = False


@dataclass(frozen=True)
class Case:
    problem: Problem
    data: Data
    sweep: bool = False
    large: bool = False
    #: The formula's operand that is `out` itself.
    in_place: str | None = None


@dataclass(frozen=True)
class CaseBook:
    """An operation's cases for one instance: where to start, what to wish for, and how knobs make a problem."""

    starts: Sequence[Knobs]
    sketches: Sequence[Sketch]
    problem: Callable[[Knobs], Problem]

    def cases(self, accepts: Callable[[Problem], bool]) -> Iterator[Case]:
        """Distinct cases that `accepts` takes; none, if it takes no start."""

        def works(knobs: Knobs) -> bool:
            try:
                return accepts(self.problem(knobs))
            except (ArgumentError, ArgumentTypeError):
                return False

        start = next(filter(works, self.starts), None)
        if start is None:
            return
        seen = set()
        for sketch in self.sketches:
            knobs = start
            for knob, values in sketch.wishes.items():
                knobs = next(filter(works, ({**knobs, knob: value} for value in values)), knobs)
            problem = self.problem(knobs)
            in_place = like_out(problem) if knobs.get("operand_lie") == "in_place" else None
            case = Case(problem, sketch.data, sketch.sweep, sketch.large, in_place)
            if case not in seen:
                seen.add(case)
                yield case


def like_out(problem: Problem) -> str | None:
    """The first of a formula's operands that could be `out` itself."""
    out = problem.operands["out"]
    for each in problem.formula_operands:
        found = problem.operands.get(problem.buffer_of(each.name))
        if found and found == out._replace(strides=out.used_strides()):
            return each.name
    return None


def just_over(tile: int, tiles: int = 1) -> list[int]:
    """Sizes past a number of whole tiles, the least remainder first."""
    return [tiles * tile + step for step in _STEPS if step < tile] + [(tiles + 1) * tile]


def just_under(tile: int) -> list[int]:
    return [tile - step for step in _STEPS if step < tile] + [tile]


def least(tile: int) -> list[int]:
    return [step for step in _STEPS if step < tile] + [tile]


def whole_vectors_over(tile: int) -> list[int]:
    """Sizes past one tile that 16-byte accesses divide, so that no operand needs repacking."""
    return [-(-(tile + 1) // 16) * 16, 2 * tile]


def tile_size(tile: Mapping[str, Any], key: str, default: int) -> int:
    """Not every family has every key."""
    value = tile.get(key)
    return value if isinstance(value, int) and value > 0 else default


def tile_sizes(tile: Mapping[str, Any], default: int) -> list[int]:
    """The least m, n and k that are whole tiles and whole vectors too: a CPU's tile need not be both."""
    return [math.lcm(tile_size(tile, key, default), tile_size(tile, "vector", 1)) for key in "mnk"]


def small_tile(tile: Mapping[str, Any]) -> list[int]:
    """The m, n and k that most cases lie around."""
    *sides, k = tile_sizes(tile, 32)
    return [*(size if size <= LARGEST_GPU_TILE else _REGISTER_TILES for size in sides), k]


GAPS = _STEPS[:5]
ALIGNMENTS = _STEPS[:4]
