"""The path of the sums out of a block: through shared memory, where they are regrouped into rows for wide stores.

Waves take turns at atoms, so any range of a wave's atoms is a solid part of the tile. One such part leaves in a round.
"""

from __future__ import annotations

from dataclasses import dataclass
from functools import partial

from tilewright.caching import cached_property

from ...layout import Layout, Position, compose, merge, prove_aligned, prove_covers, tabulate, unmerge, vector_width
from ...targets import Target
from ...targets.atoms import Atom
from .banks import Swizzles, Traffic, best_swizzle
from .operand import WIDEST_BYTES


@dataclass(frozen=True)
class Shuffle:
    """A round's sums lie row by row in shared memory."""

    target: Target
    atom: Atom
    waves: tuple[int, int]
    atoms: tuple[int, int]  # of a wave, in a round
    vector: int  # neighbours in a row that a thread finishes and stores together
    sum_bytes: int

    @property
    def rows(self) -> int:
        return self.atom.m * self.waves[0] * self.atoms[0]

    @property
    def columns(self) -> int:
        return self.atom.n * self.waves[1] * self.atoms[1]

    @property
    def size(self) -> int:
        return self.rows * self.columns

    @property
    def bytes(self) -> int:
        return self.size * self.sum_bytes

    @property
    def threads(self) -> int:
        return self.waves[0] * self.waves[1] * self.atom.lanes

    def turns(self, vector: int) -> int:
        """How many vectors the busiest thread takes in a round."""
        return -(-self.size // (vector * self.threads))

    @cached_property
    def owners(self) -> Layout:
        """(lane, wave along m, wave along n, atom along m, atom along n, value) to an offset, before the swizzle."""
        column, row = Layout((self.columns, self.rows))
        in_atom_m, wave_m, atom_m = unmerge(row, self.atom.m, self.waves[0])
        in_atom_n, wave_n, atom_n = unmerge(column, self.atom.n, self.waves[1])
        lane, value = compose(merge(in_atom_m, in_atom_n), self.atom.d)
        return merge(lane, wave_m, wave_n, atom_m, atom_n, value)

    def taken(self, thread: Position, turn: Position, vector: int) -> Position:
        """The offset of the vector that a thread finishes in a turn, before the swizzle."""
        return (thread + turn * self.threads) * vector

    @cached_property
    def writes(self) -> Traffic:
        offsets = tabulate(self.owners, *(mode.size for mode in self.owners))
        width = vector_width(offsets, WIDEST_BYTES // self.sum_bytes)
        return Traffic(offsets[..., ::width], width, self.sum_bytes, is_read=False)

    @cached_property
    def reads(self) -> Traffic:
        offsets = tabulate(partial(self.taken, vector=self.vector), self.atom.lanes, self.turns(self.vector))
        return Traffic(offsets, min(self.vector, WIDEST_BYTES // self.sum_bytes), self.sum_bytes, is_read=True)

    @cached_property
    def swizzle(self) -> Swizzles:
        return best_swizzle(self.target, self.size, self.columns, self.reads, self.writes)

    def prove(self) -> None:
        """Each place has one owner, and the swizzle splits no access."""
        written = self.swizzle(tabulate(self.owners, *(mode.size for mode in self.owners)))
        prove_covers(written, self.size)
        prove_aligned(written, self.writes.width)
        prove_aligned(tabulate(self.swizzle, self.size), self.reads.width)
