"""Groups of rows, or of k, as the operands of the kernel. Only the device knows where each group starts and ends."""

from collections.abc import Mapping
from dataclasses import dataclass, replace

from tilewright.dtypes import ITEMSIZE

from ...contract import Impossible, Matrix, Need, Request
from ...layout import Index, Position, symbol
from ...ops.grouped_gemm.terms import GroupedTerms
from ...recipe import Argument, Condition, Rule, TensorMap, Value, ceil_div, either, maximum, where
from ...support.block_scales import wants_block_scales
from .gemm_view import GemmView, source_of, takes_tma_stores
from .panels import CORE_LINES, Operand, Panels
from .product import TMA_ALIGNMENT, Source, TiledProduct, map_inputs
from .scheduler import USUAL_BAND, DenseScheduler, StripScheduler
from .tile import WARPGROUP, Tile

_PITCH_LIMIT = 2**32
_FAR = 2**30
_WRAP = 2**64 // _FAR


def grouped_view(request: Request) -> "GroupedView":
    if wants_block_scales(request.tile):
        if request.layout[:2] != "rc":
            message = f"wgmma takes {request.dtype} only where k is contiguous, not in layout {request.layout}"
            raise Impossible("8-bit operands must be contiguous in k", message)
    elif ITEMSIZE[request.dtype] != 2:
        raise Impossible("the family lacks the type", f"hopper has groups for f16 and bf16, not {request.dtype}")
    gating = request.form.gating if request.form else None
    return GroupedView(request.dtype, request.layout[:2], gating, request.direction, request.gathers)


def ragged_map(matrix: Matrix, panels: Panels) -> TensorMap:
    """A map through which a box takes only as many rows as the kernel says, as Triton's ragged descriptors do.

    It has two axes of rows. The box at (column, FAR - count, row + count, FAR) has `count` rows from `row` on, and the
    others fall off the first of them. That is FAR rows too far, which the last axis takes back, as addresses wrap at
    2^64. Starting the map that much earlier instead would fault: TMA touches its start when it fills in zeros.
    """
    pitch = matrix.row_stride
    inputs = map_inputs(panels, (matrix.columns, _FAR, matrix.rows + 1, _FAR + 1), (pitch, pitch, _WRAP - pitch))
    return TensorMap(matrix.pointer, {**inputs, "box": (panels.width, panels.lines, 1, 1)})


def _ragged_rule(matrix: Matrix) -> Rule:
    sentence = "{name}'s rows are {pitch} elements apart; groups take under 2^34"
    return Rule(matrix.row_stride < _WRAP, sentence, name=matrix.name, pitch=matrix.row_stride)


@dataclass(frozen=True)
class GroupedView(GemmView):
    direction: str = "rows"
    wants_gather: bool = False
    template = "hopper/grouped.j2"
    far = _FAR
    can_slice = False
    is_cramped = True  # Or the router's weights would cost a stage, while B streams from memory.

    @property
    def name(self) -> str:
        return f"grouped_{self.direction}_{self.layout}"

    @property
    def divides_rows(self) -> bool:
        return self.direction == "rows"

    def adapted(self, tile: Tile) -> Tile:
        """A warpgroup that gathers copies whole groups of swizzled rows, and has no warp left to fetch an operand."""
        pieces = tile.depth_bytes // TMA_ALIGNMENT
        gathers = self.wants_gather and WARPGROUP % (pieces * CORE_LINES) == 0 and tile.fetched is None
        return replace(tile, grouped=True, in_strips=self.divides_rows, gathers=gathers)

    def gathered_at(self, tile: Tile, row: Position, piece: Position) -> Position:
        """The byte of a stage that gets 16 bytes of a row of A. It takes symbols or NumPy ranges."""
        panels, vector = tile.a.panels, TMA_ALIGNMENT // tile.a.element_bytes
        across = panels.width // vector
        # A thread's first row may lie past a short tile, and is then not copied.
        in_panel = replace(panels, lines=WARPGROUP).address(row, piece % across * vector)
        return piece // across * panels.panel_bytes + in_panel

    def gathered_in_c(self, tile: Tile) -> Index:
        pieces = tile.depth_bytes // TMA_ALIGNMENT
        return self.gathered_at(tile, symbol("first_row", WARPGROUP // pieces), symbol("piece", pieces))

    def needs(self, tile: Tile) -> Mapping[str, Need]:
        needs = super().needs(tile)
        return {**needs, "b": needs["a"]}

    def product(self, terms: GroupedTerms, tile: Tile) -> TiledProduct:  # type: ignore[override]
        return self._by_rows(terms, tile) if self.divides_rows else self._by_weights(terms, tile)

    def _by_rows(self, terms: GroupedTerms, tile: Tile) -> TiledProduct:
        dense = super().product(terms, tile)
        read = terms.groups.active * terms.n * terms.k * tile.b.element_bytes
        arguments, rules = (
            [each for each in dense.arguments if each.name != "a_batched"],
            [*dense.rules, _ragged_rule(terms.out)],
        )
        maps = {"out_map": ragged_map(terms.out, tile.staging)}
        if terms.gather:
            pitch = terms.a.row_stride * tile.a.element_bytes
            arguments += [
                Argument("a", "pointer", terms.a.pointer, "const u8*"),
                Argument("a_pitch", "u32", pitch),
                Argument("depth", "i32", terms.k),
                Argument("gather_index", "pointer", terms.gather, "const i32*"),
            ]
            rules.append(Rule(pitch < _PITCH_LIMIT, "rows {pitch} bytes apart are too far to gather", pitch=pitch))
        else:
            maps["a_map"] = dense.a.tensor_map(tile.m)
        return replace(
            dense,
            batch=1,
            a=replace(dense.a, windows=tile.gathers),
            b=replace(dense.b, total_bytes=read),
            arguments=arguments,
            rules=rules,
            own_maps=maps,
            head_start=(),  # only the device knows which matrices are read
            scheduler=StripScheduler(terms.groups.strips, ceil_div(terms.n, tile.n)),
        )

    _with_parts = GemmView._with_one_b

    def _streams_b(self, terms: GroupedTerms, tile: Tile) -> Condition:  # type: ignore[override]
        """Few groups then need a second strip."""
        return 2 * terms.m <= terms.groups.active * tile.m

    def _by_weights(self, terms: GroupedTerms, tile: Tile) -> TiledProduct:
        def source(matrix: Matrix, order: str, operand: Operand) -> Source:
            rows = matrix.as_rows(order)
            # With no k the map points anywhere, and each box falls off it whole.
            rows = either(terms.k == 0, replace(rows, pointer=terms.workspace, row_stride=0), rows)
            return replace(
                source_of(terms, matrix, order, operand), tensor_map=lambda _: ragged_map(rows, operand.panels)
            )

        groups = terms.groups
        steps: Value = maximum(terms.k / (maximum(groups.count, 1) * tile.k) + 0.5, 1)
        return TiledProduct(
            terms.m,
            terms.n,
            steps,
            terms.batch,
            source(terms.a, self.layout[0], tile.a),
            source(terms.b, self.layout[1], tile.b),
            terms.out,
            takes_tma_stores(terms.out),
            terms.epilogue,
            arguments=(
                Argument("bounds", "pointer", groups.bounds, "const i32*"),
                Argument("groups", "u32", groups.count),
            ),
            rules=[_ragged_rule(terms.a.transposed()), _ragged_rule(terms.b)],
            workspace_bytes=where(terms.k == 0, TMA_ALIGNMENT, 0),
            scheduler=DenseScheduler(ceil_div(terms.m, tile.m), ceil_div(terms.n, tile.n), terms.batch, USUAL_BAND),
        )
