"""The order of one trip of the pipelined main loop: which memory instructions stand between which MFMAs.

A trip multiplies step t in three phases, with a barrier after the first and the second:

1. It reads the rest of step t's fragments. After that, no wave needs step t's place in LDS.
2. It refills that place, and starts the loads of step t + 2.
3. It reads the first fragments of step t + 1.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from .operand import Operand

_READING_SHARE = 1 / 2  # of a trip's MFMAs, for the first and last phases together
_LATENCY_SHARE = 1 / 4  # of those phases, left free at their ends so that the last reads arrive in time


@dataclass(frozen=True)
class Slot:
    """Memory statements, and then the MFMAs `first` up to `end`."""

    statements: tuple[str, ...]
    first: int
    end: int


def atoms_in_step(a: Operand, b: Operand) -> int:
    return a.slices * a.repeats * a.atoms * b.atoms


def phases(a: Operand, b: Operand) -> tuple[list[Slot], list[Slot], list[Slot]]:
    total = atoms_in_step(a, b)
    for_a_slice = int(total * _READING_SHARE / a.slices)
    released, published = for_a_slice * (a.slices - 1), total - for_a_slice
    later_reads = [read for k_slice in range(1, a.slices) for read in _reads(a, b, k_slice)]
    return (
        _spread(later_reads, 0, released, _LATENCY_SHARE),
        _spread([*_refills(a), *_refills(b)], released, published, 0),
        _spread(_reads(a, b, 0), published, total, _LATENCY_SHARE),
    )


def _reads(a: Operand, b: Operand, k_slice: int) -> list[str]:
    """In the order of their use: each of A's atoms meets all of B's in turn."""
    of_a, of_b = ([f"read_{x.name}({k_slice}, {part});" for part in range(x.fragment_reads)] for x in (a, b))
    first_atom = -(-len(of_a) // a.atoms)
    return [*of_a[:first_atom], *of_b, *of_a[first_atom:]]


def _refills(x: Operand) -> Iterator[str]:
    """Each load follows the last write of what its registers held."""
    written = 0
    for load in range(x.loads):
        needed = 0 if x.is_async else x.writes_before(load)
        yield from (f"write_{x.name}({write});" for write in range(written, needed))
        written = max(written, needed)
        yield f"load_{x.name}({load});"


def _spread(statements: Sequence[str], first: int, end: int, free_share: float) -> list[Slot]:
    """Evenly among the MFMAs from `first` to `end`. The last slot takes those that are left."""
    room = max(1, int((end - first) * (1 - free_share)))
    together, gap = -(-len(statements) // room), max(1, room // len(statements))
    groups = [tuple(statements[start : start + together]) for start in range(0, len(statements), together)]
    bounds = [*(min(first + gap * number, end) for number in range(len(groups))), end]
    return [Slot(*slot) for slot in zip(groups, bounds, bounds[1:], strict=False)]
