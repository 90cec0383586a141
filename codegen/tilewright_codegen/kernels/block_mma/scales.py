"""Block scales in a tile. They pass through shared memory beside the operands, and scale each step's sums."""

from dataclasses import dataclass

from tilewright.ops.block_scales import SCALE_BLOCK

from ...contract import Impossible, Request
from ...layout import Index, symbol
from ...source import Fragment
from ...support.block_scales import BLOCK_SCALES, scales_construct, wants_block_scales
from .tiling import Tiling, is_pipelined


@dataclass(frozen=True)
class TileScales:
    request: Request
    tiling: Tiling

    @property
    def columns_share(self) -> bool:
        """Whether all of a tile's columns lie in one block of B."""
        is_interleaved = self.request.form and self.request.form.gating == "halves"
        return not (self.request.weight or is_interleaved or SCALE_BLOCK % self.tiling.b.extent)

    @property
    def count(self) -> int:
        """Of a step: those of the rows, then those of the columns."""
        return self.tiling.a.extent + (1 if self.columns_share else self.tiling.b.extent)

    @property
    def turns(self) -> int:
        """How many of them a thread fetches."""
        return -(-self.count // self.tiling.threads)

    @property
    def is_async(self) -> bool:
        return self.tiling.a.is_async or self.tiling.b.is_async

    @property
    def atom_reads(self) -> int:
        """How many reads give one atom of A for one slice."""
        reads, rest = divmod(self.tiling.a.fragment_reads, self.tiling.a.atoms)
        assert not rest, "no read of an 8-bit A spans two atoms"
        return reads

    @property
    def halves_b(self) -> bool:
        """Whether the matrix unit reads a weight's codes as half their values."""
        return self.request.weight not in ("", self.request.dtype)

    @property
    def place(self) -> tuple[Index, Index]:
        """The row and the column in the tile of a lane's sum."""
        a, b, atom = self.tiling.a, self.tiling.b, self.tiling.atom
        column, row = divmod(atom.d(symbol("lane", atom.lanes), symbol("value", atom.d[1].size)), atom.m)
        row += (symbol("i", a.atoms) * a.waves + symbol("wave_m", a.waves)) * atom.m
        return row, column + (symbol("j", b.atoms) * b.waves + symbol("wave_n", b.waves)) * atom.n

    @property
    def definition(self) -> Fragment:
        return BLOCK_SCALES

    @property
    def sources(self) -> list[str]:
        """The C++ for the scales of A, and for those of B unless a weight holds them."""
        return [scales_construct(operand) for operand in ("a" if self.request.weight else "ab")]


def tile_scales(request: Request, tiling: Tiling) -> TileScales | None:
    return TileScales(request, tiling) if wants_block_scales(request.tile) else None


def check_scaled_tile(request: Request) -> None:
    if is_pipelined(request.tile):
        message = f"pipeline: {request.tile['pipeline']} has no place for block scales"
        raise Impossible("the pipeline lacks block scales", message, ("pipeline",))
