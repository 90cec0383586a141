"""Which thread holds which sum of a chunk, and where it stages it on the way out."""

from dataclasses import dataclass

from ...layout import Index, Layout, Position, symbol
from .tile import SLAB, WARPGROUP, Tile


@dataclass(frozen=True)
class Fragments:
    """Index functions over a chunk of 64 left rows by `tile.chunk` right ones. They take symbols or NumPy ranges."""

    tile: Tile

    @property
    def values(self) -> int:
        """The sums of a chunk that one thread holds."""
        return SLAB * self.tile.chunk // WARPGROUP

    def left(self, thread: Position, value: Position) -> Position:
        return Layout((4, 8, 4), (0, 1, 16))(thread) + Layout((2, 2), (0, 8))(value % 4)

    def right(self, thread: Position, value: Position) -> Position:
        return thread % 4 * 2 + Layout((2, 2, self.values // 4), (1, 0, 8))(value)

    def fragment(self, thread: Position, pair: Position) -> tuple[Position, Position]:
        """The row in a slab and the first k of a pair that a thread gives to wgmma from its registers."""
        return self.left(thread, pair % 2 * 2), thread % 4 * 2 + pair // 2 * 8

    def result(self, thread: Position, index: Position) -> tuple[Position, Position]:
        """Where a thread's result lies in the staged chunk, along left and right.

        Under `swap` a gate and its up lie in two threads. The gate's finishes the upper of their two left rows.
        """
        tile = self.tile
        if tile.keeps_fragments:
            return self.left(thread, index), self.right(thread, index)
        if not tile.swap:
            return self.left(thread, index % 2 * 2), thread % 4 + index // 2 * 4
        right = thread % 4 * 2 + index % 2 + index // 2 * 8
        if tile.epilogue.gating == "halves":
            return Layout((4, 8, 2, 2), (0, 1, 16, 8))(thread), right
        return Layout((4, 2, 4, 4), (0, 4, 1, 8))(thread), right

    def staged(self, left: Position, right: Position) -> Position:
        """The byte of a staging slot."""
        return self.tile.staging.address(*((right, left) if self.tile.swap else (left, right)))

    def staged_value(self, thread: Position, index: Position) -> Position:
        return self.staged(*self.result(thread, index))

    def matrix_row(self, thread: Position, store: Position) -> Position:
        """The byte that a thread names to stmatrix: lanes 8j to 8j + 7 give the rows of its matrix j."""
        matrix, row = thread // 8 % self.tile.matrices, thread % 8
        left = thread // 32 * 16 + matrix % 2 * 8
        right = (store * self.tile.matrices + matrix) // 2 * 8
        return self.staged(left, right + row) if self.tile.swap else self.staged(left + row, right)

    def in_c(self) -> dict[str, Index | tuple[Index, Index]]:
        """The functions above as C expressions, for the template."""
        thread, value, staging = symbol("thread", WARPGROUP), symbol("i", self.values), self.tile.staging
        result = symbol("i", self.tile.results)
        printed: dict[str, Index | tuple[Index, Index]] = {
            "result": self.result(thread, result),
            "left": self.left(thread, value),
            "right": self.right(thread, value),
            "staged_at": staging.address(symbol("row", staging.lines), symbol("col", staging.length)),
            "staged_value": self.staged_value(thread, result),
        }
        part = symbol("part", self.tile.k // self.tile.instruction_k)
        for operand in self.tile.described:
            printed[f"{operand.name}_at_k"] = operand.offset_at_depth(part * self.tile.instruction_k) // 16
        if self.tile.converts:
            left, pair = self.tile.left, symbol("pair", self.tile.k // 4)
            printed["fragment_row"], printed["fragment_k"] = self.fragment(thread, pair)
            place = symbol("row", left.extent), symbol("k", left.depth)
            printed["left_at"] = left.panels.address(*(place if left.k_major else place[::-1]))
        if self.tile.matrices:
            printed["matrix_row"] = self.matrix_row(
                thread, symbol("store", self.tile.results // (2 * self.tile.matrices))
            )
        return printed
