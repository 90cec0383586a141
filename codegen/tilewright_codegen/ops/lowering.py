"""All that the toolchain knows of one operation."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

from tilewright.manifest import Instance
from tilewright.problems import Problem

from ..contract import Design, Family, Request, TileValue
from ..recipe import Solution
from .cases import CaseBook
from .definition import Definition
from .peers import Peers


@dataclass(frozen=True)
class Lowering:
    """Exported as `LOWERING` by `lowering.py` in the operation's folder."""

    #: The sizes that a spec may ask an instance to take. The first is the default.
    specializations: tuple[str, ...]
    #: Asks the family for its design, perhaps for an equivalent request that is simpler. Raises `Impossible`.
    derive: Callable[[Request, Family], Design]
    #: The design's tile, in the keys of the request.
    tile: Callable[[Request, Design], dict[str, TileValue]]
    #: The design's launches, under the operation's own rules and between any copies.
    solution: Callable[[Request, Design], Solution]
    #: A problem of the request's kind that fills any device.
    large_problem: Callable[[Request], Problem]
    #: Problems of one kind that only a general instance takes all of. The first has a usual size, and breaks ties.
    awkward_problems: Callable[[Problem], Sequence[Problem]]
    #: What the operation computes, for the float64 reference.
    definition: Definition
    #: The edge cases of an instance, given how many blocks its device runs at once.
    cases: Callable[[Instance, int], CaseBook]
    #: The problem with a sum that is at least so many times as long.
    deepened: Callable[[Any, int], Problem]
    peers: Peers
