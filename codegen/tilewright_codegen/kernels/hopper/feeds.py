"""Which boxes of which tensor maps fill a stage."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

from ...support.limbs import LIMB_NAMES
from .panels import Operand


class Box(NamedTuple):
    """One load. It starts `outer` rows or columns into what its feed gives a tile, and `depth` into a step of k."""

    byte_offset: int  # from the operand's start in the stage
    outer: int
    depth: int


@dataclass(frozen=True)
class Feed:
    """A matrix, or one limb of it, that fills an operand. Two feeds, as a gate's halves, take turns at its runs."""

    matrix: str
    operand: Operand
    turn: int = 0
    turns: int = 1
    limb: int = 0

    @property
    def name(self) -> str:
        return f"{self.matrix}_{LIMB_NAMES[self.limb]}" if self.limb else self.matrix

    @property
    def extent(self) -> int:
        """The rows of A or columns of B that it gives a tile."""
        return self.operand.extent // self.turns

    @property
    def run_starts(self) -> range:
        return range(0, self.extent, self.operand.run)

    @property
    def boxes(self) -> Iterator[Box]:
        operand, width = self.operand, self.operand.panels.width
        outers = self.run_starts if operand.k_major else range(0, self.extent, width)
        for depth in range(0, operand.depth, width) if operand.k_major else [0]:
            for outer in outers:
                runs, within = divmod(outer, operand.run)
                offset = operand.offset((runs * self.turns + self.turn) * operand.run + within, depth)
                yield Box(self.limb * operand.limb_bytes + offset, outer, depth)


def feeds_of(operand: Operand) -> tuple[Feed, ...]:
    if operand.runs > 1:
        return Feed("gate", operand, 0, 2), Feed("up", operand, 1, 2)
    return tuple(Feed(operand.name, operand, limb=limb) for limb in range(operand.limbs))
