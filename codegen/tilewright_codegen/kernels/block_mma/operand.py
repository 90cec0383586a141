"""The path of A or B through a block: from global memory, through shared memory, to each lane's fragments.

An operand's tile has an outer axis (m for A, n for B) and a depth (k). A position in it is `outer + extent * k`.
"""

from __future__ import annotations

import math
from dataclasses import dataclass

import numpy as np

from tilewright.caching import cached_property
from tilewright.dtypes import TF32

from ...layout import (
    Layout,
    LayoutError,
    Position,
    compose,
    inverse,
    merge,
    partition,
    prove_aligned,
    prove_covers,
    tabulate,
    unmerge,
    vector_width,
)
from ...targets import Target
from ...targets.atoms import Atom
from .banks import Swizzles, Traffic, best_swizzle

WIDEST_BYTES = 16  # of any access
LINE_BYTES = 128  # of the caches
_PAIRED_READ_STEP = 64  # of ds_read2st64, in packs
_TRANSPOSED_LANES, _TRANSPOSED_RUN = 16, 4  # that ds_read_b64_tr_b16 joins, and the elements of each


@dataclass(frozen=True)
class Access:
    """What a view allows a tile of one operand: the axis that vectors run along, and their greatest width."""

    along_k: bool
    vector: int
    place_registers: int = 2  # what a thread keeps for each of its outer places
    decodes_depth: bool = False  # whether finding a depth's address takes divisions
    widened_run: int = 0  # if it is quantised: the most neighbours in k that are sure to share a scale


@dataclass(frozen=True)
class Deal:
    """How threads share a tile in global memory: `across` of them side by side, each with `chunk` neighbours."""

    chunk: int
    across: int
    down: int


def lane_run(atom: Atom, element_bytes: int, depth: int) -> int:
    """How many neighbours in k a lane of an MFMA or WMMA reads together: those of as many atoms as fill a read."""
    values = atom.a[1].size
    return values * math.gcd(max(1, WIDEST_BYTES // (values * element_bytes)), depth // atom.k)


@dataclass(frozen=True)
class Operand:
    """Sizes are in elements."""

    name: str
    target: Target
    atom: Atom
    element_bytes: int
    extent: int  # of the outer axis
    depth: int
    along_k: bool  # whether neighbours in global memory differ in k
    waves: int  # along the outer axis
    deal: Deal
    vector: int  # what one global access moves
    k_pack: int  # neighbours in k that stand together in shared memory
    is_async: bool  # whether it goes straight to shared memory, and not through registers

    @property
    def threads(self) -> int:
        return self.deal.across * self.deal.down

    @property
    def size(self) -> int:
        return self.extent * self.depth

    @property
    def vector_bytes(self) -> int:
        return self.vector * self.element_bytes

    @property
    def lands_in_order(self) -> bool:
        """AMD's loads to LDS put a wave's lanes side by side, so the swizzle decides what each lane fetches."""
        return self.is_async and self.target.kind == "hip"

    # From global memory

    @property
    def _stacked(self) -> int:
        """How many chunks, neighbours in k, a thread fetches so that it can write them transposed."""
        return 1 if self.along_k else math.gcd(self.k_pack, self.depth // self.deal.down)

    @cached_property
    def copy(self) -> Layout:
        """(thread, element of a vector, which of the thread's outer places, which of its depths) to a position."""
        outer, depth = Layout((self.extent, self.depth))
        axes = merge(depth, outer) if self.along_k else merge(outer, depth)
        grid = Layout((self.deal.across, self.deal.down))
        thread, (chunk, stack), turns = partition(axes, grid, (self.deal.chunk, self._stacked))
        element, access = unmerge(chunk, self.vector)
        along, across = merge(access, turns[0]), merge(stack, turns[1])
        return merge(thread, element, across, along) if self.along_k else merge(thread, element, along, across)

    @property
    def outers(self) -> int:
        return self.size // self.threads // self.vector // self.depths

    @property
    def depths(self) -> int:
        return self.depth // (self.deal.across * self.vector if self.along_k else self.deal.down)

    @property
    def loads(self) -> int:
        return self.outers * self.depths

    def fetched_for(self, dealt: Position) -> Position:
        """The position that a thread fetches, where `copy` deals it this one."""
        return inverse(self.packed)(self.swizzle.undo(self.packed(dealt))) if self.lands_in_order else dealt

    @cached_property
    def load_order(self) -> Layout:
        """A thread's loads in the order of their first writes, to their number as (outer place, depth)."""
        outer, depth = Layout((self.outers, self.depths))
        stack, turn = unmerge(depth, self._stacked)
        return merge(depth, outer) if self.along_k else merge(stack, outer, turn)

    def writes_before(self, load: int) -> int:
        """How many writes it takes until none needs the registers of this load, counted in `load_order`."""
        sources = tabulate(self.write_order, self.write_order.size) // self.vector
        return int(np.flatnonzero(sources == self.load_order(load))[-1]) // self.writes.width + 1

    # In shared memory

    @property
    def slab(self) -> int:
        """AMD's compiler pairs the nearest narrow reads. In slabs those are parts of one operand, and need no moves."""
        if self.lands_in_order:
            return self.extent if self.along_k else self.deal.across * self.vector
        return self.waves * self._atom_extent if self.atom.kind in ("mfma", "wmma") else self.extent

    @property
    def interleaved(self) -> tuple[int, int]:
        """How many groups of lanes take turns in shared memory, and how many packs of k each has in a slice.

        One address serves paired reads only within 256 packs, or at multiples of 64 packs. Turns make the latter so.
        """
        run = lane_run(self.atom, self.element_bytes, self.depth)
        is_paired = self.atom.kind in ("mfma", "wmma") and run > self.k_pack and run % self.k_pack == 0
        if is_paired and self.slab % _PAIRED_READ_STEP and not self.lands_in_order:
            return self.atom.k // self._atom_layout[1].size, run // self.k_pack
        return 1, 1

    @cached_property
    def packed(self) -> Layout:
        """A position to its offset in [outer / slab][k / k_pack][outer % slab][k % k_pack], before the swizzle."""
        pack, row, plane, slab = Layout((self.k_pack, self.slab, self.depth // self.k_pack, self.extent // self.slab))
        group, turn, k_slice = unmerge(plane, *self.interleaved)
        return merge(merge(row, slab), merge(pack, turn, group, k_slice))

    @cached_property
    def swizzle(self) -> Swizzles:
        repeat = self.threads * self.vector * self.lands_in_order  # so that a thread's loads all swizzle alike
        return best_swizzle(self.target, self.size, self.slab * self.k_pack, self.reads, self.writes, repeat)

    def shared_byte(self, position: Position) -> Position:
        return self.swizzle(self.packed(position)) * self.element_bytes

    @cached_property
    def write_order(self) -> Layout:
        """A thread's values in the order of shared memory, to their number as (element, outer place, depth)."""
        element, outer, depth = Layout((self.vector, self.outers, self.depths))
        stack, turn = unmerge(depth, self._stacked)
        return merge(element, depth, outer) if self.along_k else merge(stack, element, outer, turn)

    def _dealt(self, thread: Position, value: Position) -> Position:
        return self.copy(thread + self.threads * self.write_order(value))

    def written(self, thread: Position, value: Position) -> Position:
        """The position of a thread's value, counted in the order of shared memory."""
        return self.fetched_for(self._dealt(thread, value))

    @cached_property
    def writes(self) -> Traffic:
        offsets = self.packed(tabulate(self._dealt, self.threads, self.size // self.threads))
        width = self.vector if self.is_async else vector_width(offsets, WIDEST_BYTES // self.element_bytes)
        return Traffic(offsets[: self.atom.lanes, ::width], width, self.element_bytes, is_read=False)

    @cached_property
    def write_piece(self) -> int:
        """How many values stay together between a global access and a write."""
        return vector_width(tabulate(self.write_order, self.write_order.size), min(self.vector, self.writes.width))

    # To the lanes

    @property
    def _atom_layout(self) -> Layout:
        return self.atom.a if self.name == "a" else self.atom.b

    @property
    def _atom_extent(self) -> int:
        return self.atom.m if self.name == "a" else self.atom.n

    @property
    def atoms(self) -> int:
        """How many a wave has along the outer axis."""
        return self.extent // (self.waves * self._atom_extent)

    @property
    def atom_bytes(self) -> int:
        """What a lane gives one instruction."""
        return self._atom_layout[1].size * self.element_bytes

    @property
    def repeats(self) -> int:
        """How many instructions along k one read of a fragment feeds."""
        if self.atom.kind in ("mma", "fma"):
            return 1
        return lane_run(self.atom, self.element_bytes, self.depth) // self._atom_layout[1].size

    @property
    def slices(self) -> int:
        return self.depth // (self.atom.k * self.repeats)

    @property
    def fragment_bytes(self) -> int:
        return self.atom_bytes * self.repeats * self.atoms

    @cached_property
    def fragments(self) -> Layout:
        """(lane, wave, slice of k, value) to a position. Values count through an atom, its repeats, then the atoms."""
        outer, depth = Layout((self.extent, self.depth))
        in_atom, wave, which_atom = unmerge(outer, self._atom_extent, self.waves)
        atom_k, repeat, which_slice = unmerge(depth, self.atom.k, self.repeats)
        if self.atom.kind in ("mfma", "wmma"):
            # A sum does not care which k goes where, if A and B agree. So give each lane one unbroken run.
            lanes, values = self._atom_layout
            steps = [leaf for leaf in merge(values, lanes).leaves if leaf[1] >= self._atom_extent]
            held = merge(*(Layout(count, step // self._atom_extent) for count, step in steps))
            run, repeat, group, which_slice = unmerge(depth, values.size, self.repeats, held.size // values.size)
            atom_k = compose(merge(run, group), inverse(held))
        lane, value = compose(merge(in_atom, atom_k), self._atom_layout)
        return merge(lane, wave, which_slice, merge(value, repeat, which_atom))

    @property
    def matrices(self) -> int:
        """How many 8x8 matrices one `ldmatrix` reads; 0 where plain loads are used."""
        rows_are_whole = self.k_pack * self.element_bytes >= WIDEST_BYTES or self.reads_transposed
        has_words = self.atom.kind == "mma" and self.element_bytes <= 4
        return math.gcd(4, self.fragment_bytes // 4) if has_words and rows_are_whole else 0

    @property
    def is_rounded(self) -> bool:
        """To TF32, where it first passes through registers."""
        return TF32 in self.atom.dtypes

    @property
    def reads_transposed(self) -> bool:
        """Whether the read itself transposes: `ldmatrix.trans`, or `ds_read_b64_tr_b16`."""
        return self.k_pack == 1 and self.element_bytes == 2 and (self.atom.kind == "mma" or self.lands_in_order)

    @cached_property
    def read_bytes(self) -> int:
        """What a lane gets from one read."""
        if self.matrices:
            return 4 * self.matrices
        if self.reads_transposed:
            return _TRANSPOSED_RUN * self.element_bytes
        offsets = self.packed(tabulate(self.fragments, *(mode.size for mode in self.fragments)))
        return vector_width(offsets, WIDEST_BYTES // self.element_bytes) * self.element_bytes

    @property
    def fragment_reads(self) -> int:
        return self.fragment_bytes // self.read_bytes

    def read_from(self, lane: Position, wave: Position, k_slice: Position, read: Position) -> Position:
        """The position whose address a lane gives to one of its reads."""
        first = read * (self.read_bytes // self.element_bytes)
        if self.reads_transposed and not self.matrices:
            group, member = divmod(lane, _TRANSPOSED_LANES)
            k, run = divmod(member, _TRANSPOSED_LANES // _TRANSPOSED_RUN)
            corner = self.fragments(group * _TRANSPOSED_LANES, wave, k_slice, first)
            return corner + k * self.extent + run * _TRANSPOSED_RUN
        if not self.matrices:
            return self.fragments(lane, wave, k_slice, first)
        corner = self.fragments(0, wave, k_slice, first + lane // 8 % self.matrices * (4 // self.element_bytes))
        return corner + lane % 8 * (self.extent if self.reads_transposed else 1)

    @cached_property
    def reads(self) -> Traffic:
        offsets = self.packed(tabulate(self.read_from, self.atom.lanes, self.waves, self.slices, self.fragment_reads))
        width = (WIDEST_BYTES if self.matrices else self.read_bytes) // self.element_bytes
        return Traffic(offsets, width, self.element_bytes, is_read=True)

    def prove(self) -> None:
        """Each element is written once, each reaches the lanes that need it, and the swizzle splits no access."""
        written = self.swizzle(self.packed(tabulate(self.written, self.threads, self.size // self.threads)))
        prove_covers(written, self.size)
        prove_aligned(written, self.writes.width)
        if self.lands_in_order and np.any(np.diff(written, axis=0) != self.vector):
            raise LayoutError(f"the lanes' loads of {self.name.upper()} do not land side by side")
        held = tabulate(self.fragments, *(mode.size for mode in self.fragments))
        prove_covers(held, self.size, times=self._atom_layout.size // (self._atom_extent * self.atom.k))
        width = self.reads.width
        prove_aligned(self.swizzle(self.reads.offsets[..., None] + tabulate(Layout(width), width)), width)
