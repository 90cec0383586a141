"""The order of tiles: which tile, split of k and matrix each block of a launch takes."""

from dataclasses import dataclass
from typing import Protocol

from ..recipe import Argument, Parameter, Rule, Value, ceil_div, maximum, minimum
from ..source import Fragment
from ..targets import Target
from .groups import STRIPS, Strips

GRID_WIDTH = 2**21  # HIP wants blocks times threads under 2^32 along each axis, so larger grids fold into y
_BAND = Parameter("block_order", 8, (1, 4, 8, 16))


@dataclass(frozen=True, eq=False)
class Schedule:
    """The blocks of one launch, and how many of them are likely to find work."""

    blocks: Value
    busy_blocks: Value
    arguments: tuple[Argument, ...]

    @property
    def grid(self) -> tuple[Value, Value, Value]:
        return minimum(self.blocks, GRID_WIDTH), ceil_div(self.blocks, GRID_WIDTH), 1


class Scheduled(Protocol):
    """What a scheduler reads of a family's product."""

    @property
    def batch(self) -> Value: ...

    @property
    def strips(self) -> Strips | None: ...


class Scheduler(Protocol):
    """In C++, `scheduler.find(work)` fills in a block's `Work`."""

    @property
    def parameters(self) -> tuple[Parameter, ...]: ...

    @property
    def rules(self) -> tuple[Rule, ...]: ...

    @property
    def definition(self) -> Fragment: ...

    @property
    def construct(self) -> str: ...

    @property
    def first_row(self) -> str:
        """The C++ for where `work` starts."""

    def schedule(self, product: Scheduled, tiles_m: Value, tiles_n: Value, splits: Value) -> Schedule: ...


@dataclass(frozen=True)
class DenseScheduler:
    """For a batch of products of one size."""

    target: Target

    parameters = (_BAND,)
    rules = (Rule(_BAND.term >= 1, "block_order is {band}; it must be at least 1", band=_BAND.term),)
    construct = "const Scheduler scheduler = {blocks, tiles_m, tiles_n, band, splits};"
    first_row = "(Index)work.tile_m * TILE_M"

    @property
    def definition(self) -> Fragment:
        return Fragment("support/scheduler.j2", {"dies": self.target.dies, "grid_width": GRID_WIDTH})

    def schedule(self, product: Scheduled, tiles_m: Value, tiles_n: Value, splits: Value) -> Schedule:
        blocks, band = tiles_m * tiles_n * product.batch * splits, minimum(_BAND.term, maximum(tiles_m, 1))
        counts = {"blocks": blocks, "tiles_m": tiles_m, "tiles_n": tiles_n, "band": band, "splits": splits}
        return Schedule(blocks, blocks, tuple(Argument(name, "u32", count) for name, count in counts.items()))


@dataclass(frozen=True)
class StripScheduler:
    """For groups of rows whose sizes only the device knows. A tile is a strip of one group."""

    target: Target

    parameters = rules = ()
    construct = "const Scheduler scheduler = {{strip_table, (u32)strip_rows}, tiles_n};"
    first_row = "work.first_row"

    @property
    def definition(self) -> Fragment:
        machine = {"dies": self.target.dies, "dependent_launch": self.target.dependent_launch}
        return Fragment("support/strip_scheduler.j2", {"strips": STRIPS, "grid_width": GRID_WIDTH, **machine})

    def schedule(self, product: Scheduled, tiles_m: Value, tiles_n: Value, splits: Value) -> Schedule:
        strips = product.strips
        assert strips
        arguments = *strips.arguments, Argument("tiles_n", "u32", tiles_n)
        return Schedule(strips.most * tiles_n, strips.expected * tiles_n, arguments)
