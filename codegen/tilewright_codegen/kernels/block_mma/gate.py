"""Where a gated product's two sides lie in a tile: they take turns, so that one thread can finish both."""

from dataclasses import dataclass

from ...contract import Impossible
from .tiling import Tiling


@dataclass(frozen=True)
class Gate:
    """`group` columns of the gate, then as many of up. Pairs lie so already; halves are interleaved as B is loaded."""

    gating: str
    group: int

    def run(self, vector: int) -> int:
        """How far apart the two runs of sums lie that make a vector of outputs."""
        return max(self.group, vector)

    def check(self, tiling: Tiling) -> None:
        needed, columns = 2 * self.run(tiling.shuffle.vector), tiling.shuffle.columns
        if columns % needed:
            message = f"a gate finishes {needed} columns together, but the tile's leave {columns} at a time"
            raise Impossible("the tile is too narrow for a gate", message, ("n", "vector"))
