"""The packed path's blocking, and where its panels and sums lie in a thread's scratch memory."""

from dataclasses import dataclass

from tilewright.caching import cached_property

from ...layout import Layout, pad, symbol
from ...recipe import ceil_div, round_up
from .vectors import LINE_WORDS, VectorUnit


@dataclass(frozen=True)
class Panels:
    """`rows` and `columns` bound a piece of the output, in whole register tiles of `mr` x `nr`.

    With two `halves`, `columns` counts both, and groups of the gate's columns and of up's take turns.
    """

    unit: VectorUnit
    rows: int
    columns: int
    depth: int
    mr: int
    nr: int
    group_n: int
    a_along_k: bool
    b_along_k: bool
    halves: int

    @property
    def group_m(self) -> int:
        """Rows that are packed at a time from lines across k."""
        return min(self.rows, round_up(192, self.mr))

    @property
    def heights(self) -> list[int]:
        """The rows of each variant of the microkernel; the shorter ones serve the last rows."""
        return sorted({round_up(ceil_div(self.mr * thirds, 3), self.unit.multiply_add.rows) for thirds in (1, 2, 3)})

    @property
    def turns_a(self) -> bool:
        """Whether A's lines run across k, though the instruction reads several words of a row at once."""
        return not self.a_along_k and self.unit.multiply_add.words > 1

    @cached_property
    def dealt_a(self) -> Layout:
        """From (row, word of k, panel), as A is copied: it keeps its order. A row's `start_word` follows its last."""
        panels, words = self.rows // self.mr, self.start_word + self.unit.lanes * self.unit.multiply_add.unsigned_b
        if self.a_along_k:
            word, row, panel = pad(Layout((words, self.mr, panels)), 0, LINE_WORDS)
            return Layout((row.shape, word.shape, panel.shape), (row.stride, word.stride, panel.stride))
        return _vector_panels(round_up(self.mr, self.unit.lanes), words, panels)

    @cached_property
    def a(self) -> Layout:
        """The same, as the microkernel reads it: where A is turned, each square of words has been transposed."""
        if not self.turns_a:
            return self.dealt_a
        (row, word, panel), lanes = self.dealt_a, self.unit.lanes
        shape = (lanes, row.size // lanes), (lanes, word.size // lanes), panel.shape
        return Layout(shape, ((row.size, lanes), (1, row.size * lanes), panel.stride))

    @property
    def start_word(self) -> int:
        """Where a row of A keeps what its sums start from, for an instruction that reads B as unsigned."""
        return self._words

    @cached_property
    def b(self) -> Layout:
        """From (column, word of k, panel)."""
        return _vector_panels(self.nr, self._words, self.group_n // self.nr)

    @cached_property
    def sums(self) -> Layout:
        """From (column, row, group of columns)."""
        return Layout((self.group_n, self.rows, self.halves * ceil_div(self.columns // self.halves, self.group_n)))

    @property
    def b_start(self) -> int:
        """A short run is packed as a whole vector, so the last row of A needs its padding as the others do."""
        return int(round_up(self.a.span + LINE_WORDS, LINE_WORDS))

    @property
    def sums_start(self) -> int:
        return int(self.b_start + round_up(self.b.span, LINE_WORDS))

    @property
    def scratch_words(self) -> int:
        return self.sums_start + self.sums.span

    @property
    def _words(self) -> int:
        return int(round_up(ceil_div(self.depth, self.unit.k_pack), self.unit.lanes))


def _vector_panels(width: int, words: int, panels: int) -> Layout:
    """A cache line between panels keeps their starts out of one cache set."""
    return Layout((width, words, panels), (1, width, width * words + LINE_WORDS))


def offset_function(name: str, layout: Layout, *coordinates: str) -> str:
    """The layout as a C++ function."""
    offset = layout(*(symbol(coordinate, mode.size) for coordinate, mode in zip(coordinates, layout, strict=True)))
    parameters = ", ".join(f"i64 {coordinate}" for coordinate in coordinates)
    return f"TW_INLINE i64 {name}({parameters}) {{ return {offset}; }}"
