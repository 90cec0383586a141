"""The packed path: its parameters and its launch."""

from collections.abc import Mapping
from dataclasses import dataclass, replace

from ...contract import Impossible, Need, Request, TileValue
from ...epilogue import EpilogueTerms
from ...ops.gemm.terms import GemmTerms
from ...recipe import Argument, Launch, Solution, Value, ceil_div, round_up
from .instructions import Reach
from .launch import ExactDesign, chain_of, depth_for, halves_of, launch, sizes
from .panels import Panels, offset_function
from .parts import b_of
from .sharing import PieceLimits, Sharing, matrix_cycles, share
from .vectors import VectorUnit

_B_SHARE_OF_L2 = 0.4  # the rest is for what passes through: A, the sums, and B's source
# Overlapping windows take little of L1, so a step may be deep, and sums then leave AMX's registers less often.
# Each element of it takes about 190 bytes of stack, for lists of runs.
_WINDOW_DEPTH = 1280


def derive_panels(request: Request, *, a_along_k: bool, b_along_k: bool, has_windows: bool = False) -> Panels:
    tile = request.tile
    unit = VectorUnit(request.target, request.dtype, Reach.MATRICES)
    mr, nr = map(int, tile["register_tile"].split("x")) if "register_tile" in tile else unit.register_tile
    if nr % unit.lanes:
        message = f"a register tile of {nr} columns is not whole vectors of {unit.lanes}"
        raise Impossible("register tile not whole vectors", message, ("register_tile",))
    if not unit.multiply_add.takes(mr, nr // unit.lanes):  # a spec that was written for the target's base still builds
        unit = replace(unit, reach=Reach.DOTS)
    if request.weight and not unit.takes_weights_in_pairs:
        unit = replace(unit, reach=Reach.LANES)
    needed, available = unit.registers_for(mr, nr), request.target.vector_registers
    if needed > available:
        message = f"a register tile of {mr}x{nr} needs {needed} vector registers; {request.target.name} has {available}"
        raise Impossible("too many registers", message, ("register_tile",))
    chain = _WINDOW_DEPTH if has_windows and unit.multiply_add.own_registers else chain_of(unit)
    depth, halves = depth_for(request, chain), halves_of(request)
    columns = round_up(tile["n"], nr * halves)
    fitting = int(_B_SHARE_OF_L2 * request.target.l2_bytes) // (ceil_div(depth, unit.k_pack) * unit.word_bytes * nr)
    group_n = tile.get("group_n", min(max(fitting, 1) * nr, columns))
    if group_n % nr or group_n > columns:
        message = f"group_n = {group_n} must be a multiple of the register tile's {nr} columns, up to {columns}"
        raise Impossible("group_n does not fit the tile", message, ("group_n",))
    return Panels(unit, round_up(tile["m"], mr), columns, depth, mr, nr, group_n, a_along_k, b_along_k, halves)


def packed_tile(request: Request, panels: Panels) -> dict[str, TileValue]:
    return {
        **{axis: request.tile[axis] for axis in "mnk"},
        "path": "packed",
        "depth": panels.depth,
        "register_tile": f"{panels.mr}x{panels.nr}",
        "group_n": panels.group_n,
        "vector": request.tile.get("vector", 1),
    }


def packed_launch(
    request: Request,
    panels: Panels,
    sharing: Sharing,
    view: str,
    arguments: list[Argument],
    epilogue: EpilogueTerms,
    k: Value,
    packs_windows: bool = False,
    **context: object,
) -> Launch:
    shape = f"{panels.rows}x{panels.columns}x{panels.depth}_{panels.mr}x{panels.nr}_{panels.group_n}"
    return launch(
        request,
        panels.unit,
        "packed",
        (view, *sharing.traits, shape),
        [
            *arguments,
            *sizes(band_cols=sharing.band_columns // panels.halves, blocks=sharing.blocks),
            *sharing.arguments,
        ],
        epilogue,
        sum_length=k,
        blocks=sharing.blocks,
        scratch_words=panels.scratch_words,
        cycles=sharing.cycles,
        panels=panels,
        sharing=sharing,
        packs_windows=packs_windows,
        offset_function=offset_function,
        **context,
    )


@dataclass(frozen=True)
class PackedGemm(ExactDesign):
    request: Request
    panels: Panels

    @property
    def tile(self) -> Mapping[str, TileValue]:
        return packed_tile(self.request, self.panels)

    @property
    def needs(self) -> Mapping[str, Need]:
        vector = self.request.tile.get("vector", 1)
        return {"a": Need(vector), "b": Need(vector, part_multiple=1), "out": Need(vector)}

    @property
    def unit(self) -> VectorUnit:
        return self.panels.unit

    @property
    def piece(self) -> PieceLimits:
        return PieceLimits(self.panels.rows, self.panels.columns, self.panels.nr * self.panels.halves)

    def product_cycles(self, terms: GemmTerms, rows: Value, bands: Value) -> Value:
        """One product of so many rows, on one thread."""
        return matrix_cycles(self.panels, rows, terms.n, terms.k, bands, ceil_div(rows, self.panels.rows))

    def solution(self, terms: GemmTerms, sharing: Sharing | None = None) -> Solution:
        request = self.request
        a, b, out = terms.a.as_rows(request.layout[0]), b_of(terms), terms.out
        arguments = [
            *sizes(m=terms.m, n=terms.n // self.panels.halves, k=terms.k, batches=terms.batch),
            Argument("a", "pointer", a.pointer, "const In*"),
            *sizes(a_stride=a.row_stride, a_stride_batch=a.batch_stride),
            *b.arguments,
            Argument("out", "pointer", out.pointer, "Out*"),
            *sizes(out_stride=out.row_stride, out_stride_batch=out.batch_stride),
        ]
        sharing = sharing or share(self.panels, terms.batch, terms.m, terms.n, terms.k)
        main = packed_launch(
            request, self.panels, sharing, request.layout, arguments, terms.epilogue, terms.k, conv=None, b=b
        )
        return Solution((), (main,))


def derive_packed(request: Request) -> PackedGemm:
    panels = derive_panels(request, a_along_k=request.layout[0] == "r", b_along_k=request.layout[1] == "c")
    return PackedGemm(request, panels)
