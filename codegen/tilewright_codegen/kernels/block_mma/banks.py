"""Chooses the swizzle of a tile in shared memory, by counting the bank conflicts of its accesses."""

from collections.abc import Iterator
from dataclasses import dataclass

from ...layout import Position, Swizzle, bank_conflicts
from ...layout.index import Table
from ...layout.proofs import BANK_BYTES
from ...targets import Target

# CDNA serves a 16-byte read in these groups of lanes, and the same again 32 lanes up. By the number of banks.
_CDNA_WIDE_READ_QUADS = {32: ((0, 5), (1, 4), (2, 7), (3, 6)), 64: ((0, 3, 5, 6), (1, 2, 4, 7))}


@dataclass(frozen=True)
class Swizzles:
    """One swizzle after another."""

    steps: tuple[Swizzle, ...] = ()

    def __call__(self, offset: Position) -> Position:
        for step in self.steps:
            offset = step(offset)
        return offset

    def undo(self, offset: Position) -> Position:
        return Swizzles(self.steps[::-1])(offset)


@dataclass(frozen=True)
class Traffic:
    """One wave's reads or writes of a tile."""

    offsets: Table  # of each access, in elements before the swizzle; the first axis is the lane
    width: int  # of an access, in elements
    element_bytes: int
    is_read: bool

    def conflicts(self, swizzle: Swizzles, target: Target) -> int:
        """The extra cycles of the worst access. Which lanes go together is less sure than that neighbours do."""
        addresses, size = swizzle(self.offsets) * self.element_bytes, self.width * self.element_bytes
        worst = bank_conflicts(addresses, size, target.banks)
        if self.is_read and size == 16 and target.wave_size == 64:
            quads = _CDNA_WIDE_READ_QUADS[target.banks]
            phases = [[half + 4 * quad + i for quad in group for i in range(4)] for half in (0, 32) for group in quads]
            worst = max(worst, bank_conflicts(addresses, size, target.banks, phases))
        return worst


def best_swizzle(target: Target, size: int, run: int, reads: Traffic, writes: Traffic, repeat: int = 0) -> Swizzles:
    """The simplest swizzles with the fewest conflicts, of reads above all. The tile is laid out in rows of `run`.

    With `repeat`, their pattern is the same in each stretch of that many elements.
    """
    best = Swizzles()
    fewest = reads.conflicts(best, target), writes.conflicts(best, target)
    for _ in range(2):  # reads and writes may each need their own
        settled = best.steps
        for step in _candidates(target, size, run, max(reads.width, writes.width), reads.element_bytes):
            if fewest == (0, 0):
                return best
            if repeat % (step.period * step.count):
                continue
            swizzle = Swizzles((*settled, step))
            on_reads = reads.conflicts(swizzle, target)
            if on_reads <= fewest[0] and (score := (on_reads, writes.conflicts(swizzle, target))) < fewest:
                best, fewest = swizzle, score
    return best


def _candidates(target: Target, size: int, run: int, width: int, element_bytes: int) -> Iterator[Swizzle]:
    line = target.banks * BANK_BYTES // element_bytes
    units = [1 << power for power in range(line.bit_length()) if 1 << power >= max(width, BANK_BYTES // element_bytes)]
    periods = sorted({first << power for first in (line, run) for power in range(8) if line <= first << power < size})
    for count in (2, 4, 8, 16):
        for unit in reversed(units):
            block = unit * count
            if block <= line and size % block == 0:
                yield from (Swizzle(unit, count, period) for period in periods if period % block == 0)
