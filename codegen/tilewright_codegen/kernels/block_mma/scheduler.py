"""The order of tiles: which tile, split of k and matrix each block of a launch takes."""

from dataclasses import dataclass

from ...recipe import Argument, Parameter, Rule, Value, ceil_div, maximum, minimum
from ...source import Fragment
from ...targets import Target

GRID_WIDTH = 2**21  # HIP wants blocks times threads under 2^32 along each axis, so larger grids fold into y
_BAND = Parameter("block_order", 8, (1, 4, 8, 16))


@dataclass(frozen=True, eq=False)
class Schedule:
    """The blocks of one launch."""

    blocks: Value
    arguments: tuple[Argument, ...]

    @property
    def grid(self) -> tuple[Value, Value, Value]:
        return minimum(self.blocks, GRID_WIDTH), ceil_div(self.blocks, GRID_WIDTH), 1


@dataclass(frozen=True)
class DenseScheduler:
    """For a batch of products of one size. In C++, `scheduler.find(work)` fills in a block's `Work`."""

    target: Target

    parameters = (_BAND,)
    rules = (Rule(_BAND.term >= 1, "block_order is {band}; it must be at least 1", band=_BAND.term),)
    construct = "const Scheduler scheduler = {blocks, tiles_m, tiles_n, band, splits};"

    @property
    def definition(self) -> Fragment:
        return Fragment("block_mma/scheduler.j2", {"dies": self.target.dies, "grid_width": GRID_WIDTH})

    def schedule(self, tiles_m: Value, tiles_n: Value, batch: Value, splits: Value) -> Schedule:
        blocks, band = tiles_m * tiles_n * batch * splits, minimum(_BAND.term, maximum(tiles_m, 1))
        counts = {"blocks": blocks, "tiles_m": tiles_m, "tiles_n": tiles_n, "band": band, "splits": splits}
        return Schedule(blocks, tuple(Argument(name, "u32", count) for name, count in counts.items()))
