"""Layouts, which map coordinates to offsets through nested shapes and strides, and the operations on them."""

from __future__ import annotations

import functools
import math
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, TypeAlias, overload

from .index import LayoutError, Position

Nested: TypeAlias = "int | tuple[Nested, ...]"


@dataclass(frozen=True, init=False)
class Layout:
    """A function from coordinates to offsets. Without strides it is dense, the first mode fastest.

    Call it with one coordinate for each mode, or with a single position, which counts through the modes, the first
    fastest. A coordinate is a number, a NumPy array, an `Index`, or a tuple of coordinates for a nested mode.
    """

    shape: Nested
    stride: Nested

    def __init__(self, shape: Nested, stride: Nested | None = None) -> None:
        stride = _dense_strides(shape, 1) if stride is None else stride
        object.__setattr__(self, "shape", shape)
        object.__setattr__(self, "stride", stride)
        if any(extent < 1 or step < 0 for extent, step in self.leaves):
            raise LayoutError(f"{self} needs positive extents and no negative stride")

    @property
    def leaves(self) -> list[tuple[int, int]]:
        """The extent and stride of each innermost mode."""
        return _leaves(self.shape, self.stride)

    @property
    def size(self) -> int:
        """How many coordinates it has."""
        return _size(self.shape)

    @property
    def span(self) -> int:
        """One more than its largest offset."""
        return 1 + sum((extent - 1) * step for extent, step in self.leaves)

    def __iter__(self) -> Iterator[Layout]:
        if isinstance(self.shape, int) or isinstance(self.stride, int):
            return iter([self])
        return map(Layout, self.shape, self.stride)

    def __getitem__(self, mode: int) -> Layout:
        return list(self)[mode]

    @overload
    def __call__(self, *coordinates: int | tuple[Any, ...]) -> int: ...  # type: ignore[overload-overlap]
    @overload
    def __call__(self, *coordinates: Position | int | tuple[Any, ...]) -> Position: ...
    def __call__(self, *coordinates: Any) -> Any:
        if len(coordinates) != 1:
            modes = _one_for_each_mode(self, coordinates, "coordinates")
            return sum(mode(coordinate) for mode, coordinate in modes)
        (position,) = coordinates
        if isinstance(position, tuple):
            return self(*position)
        offset = position * 0
        for extent, step in coalesce(self).leaves:
            position, digit = divmod(position, extent)
            offset = offset + digit * step
        return offset

    def __str__(self) -> str:
        return f"{self.shape}:{self.stride}".replace(" ", "")


def merge(*modes: Layout) -> Layout:
    """One layout with these as its modes. A position in it counts through them, the first fastest."""
    return Layout(tuple(mode.shape for mode in modes), tuple(mode.stride for mode in modes))


def unmerge(layout: Layout, *extents: int) -> Layout:
    """The same function in modes of these extents, and a last mode for what is left."""
    if min(extents, default=1) < 1 or layout.size % math.prod(extents):
        raise LayoutError(f"{extents} does not divide the {layout.size} positions of {layout}")
    return compose(layout, Layout((*extents, layout.size // math.prod(extents))))


@functools.lru_cache(4096)  # a sweep's tiles have most of their layouts in common
def coalesce(layout: Layout) -> Layout:
    """The same function of a position, in the fewest modes."""
    leaves: list[tuple[int, int]] = []
    for extent, step in layout.leaves:
        if leaves and step == leaves[-1][0] * leaves[-1][1]:
            leaves[-1] = (leaves[-1][0] * extent, leaves[-1][1])
        elif extent > 1:
            leaves.append((extent, step))
    return _flat(leaves)


@functools.lru_cache(4096)
def compose(outer: Layout, inner: Layout) -> Layout:
    """The layout with the modes of `inner` that gives `outer(inner(x))`."""
    digits = coalesce(outer).leaves
    reach = [0] * len(digits)  # of all modes together: a carry from one digit to the next is no layout
    refusal = LayoutError(f"{outer} after {inner} is no layout: the second must step evenly through the first")

    def through(mode: Layout) -> Layout:
        if not isinstance(mode.shape, int):
            return merge(*map(through, mode))
        ((count, skip),) = mode.leaves
        if count == 1 or skip == 0:
            return Layout(count, 0)
        leaves = []
        for place, (extent, step) in enumerate(digits):
            if skip % extent == 0:
                skip //= extent
                continue
            taken = min(count, -(-extent // skip))
            if taken < count and (extent % skip or count % taken):
                break
            leaves.append((taken, step * skip))
            reach[place] += (taken - 1) * skip
            count, skip = count // taken, 1
            if reach[place] >= extent:
                break
            if count == 1:
                return _flat(leaves)
        raise refusal

    return through(inner)


def complement(layout: Layout, size: int) -> Layout:
    """The offsets at which copies of `layout` fill 0 to `size - 1`, each place once."""
    leaves, filled = [], 1
    for extent, step in [*sorted((leaf for leaf in layout.leaves if leaf[0] > 1), key=lambda leaf: leaf[1]), (1, size)]:
        if step == 0 or step % filled:
            raise LayoutError(f"copies of {layout} cannot fill {size} places")
        leaves.append((step // filled, filled))
        filled = step * extent
    return coalesce(_flat(leaves))


def inverse(layout: Layout) -> Layout:
    """From an offset back to its position, for a layout that reaches each of 0 to `size - 1` once."""
    if complement(layout, layout.size).size != 1:
        raise LayoutError(f"{layout} has no inverse")
    leaves = layout.leaves
    positions = Layout(tuple(extent for extent, _ in leaves)).leaves
    return coalesce(_flat(positions[leaf] for leaf in sorted(range(len(leaves)), key=lambda leaf: leaves[leaf][1])))


def pad(layout: Layout, mode: int, amount: int) -> Layout:
    """The layout with `amount` unused places after each run of a mode, as rows are padded in shared memory."""
    run = layout[mode].span

    def padded(part: Layout) -> Layout:
        if not isinstance(part.shape, int):
            return merge(*map(padded, part))
        ((extent, step),) = part.leaves
        if extent > 1 and step % run:
            raise LayoutError(f"mode {mode} of {layout} is not innermost, so it cannot be padded")
        return Layout(extent, step // run * (run + amount))

    return merge(*(part if place == mode else padded(part) for place, part in enumerate(layout)))


def tile(layout: Layout, shape: Sequence[int]) -> Layout:
    """Two modes: the place inside a tile of this shape, and which tile."""
    parts = [unmerge(mode, extent) for mode, extent in _one_for_each_mode(layout, shape, "extents")]
    return merge(merge(*(part[0] for part in parts)), merge(*(part[1] for part in parts)))


def partition(layout: Layout, threads: Layout, block: Sequence[int]) -> Layout:
    """Deals blocks of this shape to threads in turn. Three modes: the thread, the place in its block, and the turn.

    `threads` maps a place in the grid of threads to a thread's number.
    """
    within, blocks = tile(layout, block)
    places, turns = tile(blocks, [mode.size for mode in threads])
    return merge(compose(places, inverse(threads)), within, turns)


def _one_for_each_mode(layout: Layout, values: Sequence[Any], what: str) -> Iterator[tuple[Layout, Any]]:
    modes = list(layout)
    if len(values) != len(modes):
        raise LayoutError(f"{layout} takes {len(modes)} {what}, not {len(values)}")
    return zip(modes, values, strict=True)


def _flat(leaves: Iterable[tuple[int, int]]) -> Layout:
    modes = [Layout(extent, step) for extent, step in leaves] or [Layout(1, 0)]
    return modes[0] if len(modes) == 1 else merge(*modes)


def _size(shape: Nested) -> int:
    return shape if isinstance(shape, int) else math.prod(map(_size, shape))


def _dense_strides(shape: Nested, start: int) -> Nested:
    if isinstance(shape, int):
        return start
    return tuple(_dense_strides(mode, start * _size(shape[:place])) for place, mode in enumerate(shape))


def _leaves(shape: Nested, stride: Nested) -> list[tuple[int, int]]:
    if isinstance(shape, int) and isinstance(stride, int):
        return [(shape, stride)]
    if not (isinstance(shape, tuple) and isinstance(stride, tuple) and len(shape) == len(stride)):
        raise LayoutError(f"shape {shape} and stride {stride} are not nested alike")
    leaves = []
    for place, extent in enumerate(shape):
        leaves += _leaves(extent, stride[place])
    return leaves
