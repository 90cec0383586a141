"""The streamed path, for few rows or few columns: the thin operand is packed, and the wide one read once, in place."""

from collections.abc import Mapping
from dataclasses import dataclass, replace

from tilewright.dtypes import DTYPES

from ...contract import Impossible, Need, Request, TileValue
from ...epilogue import Epilogue
from ...layout import Layout, pad
from ...ops.gemm.terms import GemmTerms
from ...recipe import Argument, Solution, Value, ceil_div, minimum, round_up, where
from .instructions import Reach
from .launch import SAME_ORDER, ExactDesign, chain_of, depth_for, halves_of, launch, sizes
from .panels import offset_function
from .parts import Parts, b_of
from .sharing import PieceLimits, Sharing
from .vectors import LINE_WORDS, VectorUnit

MOST_FEW = 16  # the thinner side of a tile that is streamed unless the spec says otherwise
_LIMIT = 64
_DOT_DEPTH = 4096


@dataclass(frozen=True)
class StreamedGemm(ExactDesign):
    """Sums are `few` x `wide`. Where the few are columns, the kernel computes the transpose and turns it at the end."""

    request: Request
    unit: VectorUnit
    few_columns: bool
    few: int
    wide: int
    depth: int
    along_k: bool  # how the wide operand's lines run

    @property
    def tile(self) -> Mapping[str, TileValue]:
        given = self.request.tile
        sides = {axis: given[axis] for axis in "mnk"}
        return {**sides, "path": "streamed", "depth": self.depth, "vector": given.get("vector", 1)}

    @property
    def needs(self) -> Mapping[str, Need]:
        lines, thin = Need(self.request.tile.get("vector", 1)), Need(contiguous=False)
        a, b = (lines, thin) if self.few_columns else (thin, lines)
        return {"a": a, "b": replace(b, part_multiple=1), "out": lines}

    @property
    def halves(self) -> tuple[int, int]:
        """Of the thin side, and of the wide one."""
        return (halves_of(self.request), 1) if self.few_columns else (1, halves_of(self.request))

    @property
    def held(self) -> tuple[int, int]:
        """What registers hold. Along k: sums of thin x wide lines. Across k: words x vectors of wide lines."""
        if own := self.unit.multiply_add.own_registers:
            return self.unit.lanes, own[0]
        return 4, 4 if self.request.target.vector_registers > 16 else 4 - self.unit.k_pack

    @property
    def few_layout(self) -> Layout:
        """From (word of k, line)."""
        words = round_up(ceil_div(self.depth, self.unit.k_pack), self.unit.lanes)
        return pad(Layout((words, round_up(self.few, self.unit.multiply_add.rows))), 0, LINE_WORDS)

    @property
    def sums_layout(self) -> Layout:
        """From (wide index, few index). The padding takes what the last register tile writes past the end."""
        return pad(Layout((self.wide, self.few)), 0, LINE_WORDS)

    @property
    def starts(self) -> list[int]:
        """Of the sums and of the running chain in scratch memory, and its end."""
        few, sums = (round_up(layout.span + LINE_WORDS, LINE_WORDS) for layout in (self.few_layout, self.sums_layout))
        return [few, few + sums, few + 2 * sums]

    @property
    def piece(self) -> PieceLimits:
        """Of the thin side, and of the wide one."""
        return PieceLimits(self.few, self.wide, LINE_WORDS * self.halves[1])

    def product_cycles(self, terms: GemmTerms, rows: Value, _bands: Value) -> Value:
        """One product of so many thin lines, on one thread."""
        thin_step = terms.b.row_stride if self.few_columns else terms.a.column_stride
        return self._matrix_cycles(rows, terms.m if self.few_columns else terms.n, terms.k, thin_step)

    def _share(self, terms: GemmTerms, few: Value, wide: Value) -> Sharing:
        strips, fewest = terms.batch * ceil_div(few, self.few), ceil_div(wide, self.wide)
        cycles = terms.batch * self.product_cycles(terms, few, fewest)
        threads = self.unit.prices.useful_threads(cycles)
        spans = ceil_div(round_up(strips * fewest, threads), strips)
        span = round_up(ceil_div(wide, spans), self.piece.column_multiple)
        blocks = strips * ceil_div(wide, span)
        return Sharing(span, blocks, cycles / minimum(threads, blocks))

    def solution(self, terms: GemmTerms, sharing: Sharing | None = None) -> Solution:
        request, (few_halves, wide_halves) = self.request, self.halves
        few, wide, k = (terms.n, terms.m, terms.k) if self.few_columns else (terms.m, terms.n, terms.k)
        sharing = sharing or self._share(terms, few, wide)
        span = sharing.band_columns

        a, b = Parts("a", (terms.a.transposed(),)), b_of(terms)
        arguments = [
            *sizes(few=few // few_halves, wide=wide // wide_halves, k=k, span=span // wide_halves),
            *a.arguments,
            *b.arguments,
            Argument("out", "pointer", terms.out.pointer, "Out*"),
            *sizes(out_stride=terms.out.row_stride, out_stride_batch=terms.out.batch_stride),
            *sharing.arguments,
        ]
        traits = "columns" if self.few_columns else "rows", "along" if self.along_k else "across"
        main = launch(
            request,
            self.unit,
            "streamed",
            (*traits, *sharing.traits, f"{self.few}x{self.wide}x{self.depth}"),
            arguments,
            terms.epilogue,
            sum_length=k,
            blocks=sharing.blocks,
            scratch_words=self.starts[-1],
            cycles=sharing.cycles,
            sharing=sharing,
            design=self,
            a=a,
            b=b,
            offset_function=offset_function,
        )
        packed = replace(self.unit, reach=Reach.MATRICES).multiply_add
        reorders = (self.along_k and request.dtype != "i8") or not packed.keeps_order
        return Solution((SAME_ORDER,) if reorders else (), (main,))

    def _matrix_cycles(self, few: Value, wide: Value, k: Value, thin_step: Value) -> Value:
        """One product, on one thread."""
        unit, lanes = self.unit, self.unit.lanes
        groups, spans, steps = ceil_div(few, self.few), ceil_div(wide, self.wide), ceil_div(k, self.depth)
        words, wide_bytes = k / unit.k_pack, wide * k * DTYPES[unit.dtype].size
        if self.along_k:
            vectors = round_up(wide, self.held[1]) * ceil_div(words, lanes)
            passes = ceil_div(few, self.held[0])
            ragged = where(k % lanes != 0, passes * wide, 0)
            rows = round_up(few, unit.multiply_add.rows) * unit.multiply_add.cost
            cycles = unit.prices.cycles(
                dot_multiply_add=rows * vectors, dot=rows * round_up(wide, self.held[1]) * steps
            )
        else:
            vectors, passes = ceil_div(wide, lanes) * words, groups
            ragged = where(wide % lanes != 0, groups * k, 0)
            row_steps = few * (words / self.held[0]) * (ceil_div(wide, self.held[1] * lanes) + spans)
            cycles = unit.prices.cycles(
                row_multiply_add=few * vectors, row_step=row_steps, streamed_line=groups * spans * k
            )
        far = unit.prices.far_share(wide_bytes + few * k * DTYPES[unit.dtype].size)
        return cycles + unit.prices.cycles(
            streamed_vector=passes * vectors,
            streamed_far_byte=far * groups * wide_bytes,
            ragged_line=ragged + where(k % lanes != 0, spans * few, 0),
            line=spans * few * steps,
            copy_vector=spans * few * words / lanes,
            far_byte=far * spans * few * k * DTYPES[unit.dtype].size,
            strided_element=where(thin_step == 1, 0, spans * few * k) + (few * wide if self.few_columns else 0),
            output_vector=few * ceil_div(wide, lanes) * (2 + (0 if self.along_k else 3 * steps)),
            output_row=groups * wide if self.few_columns else few * spans,
        )


def derive_streamed(request: Request) -> StreamedGemm:
    tile = request.tile
    few_columns = tile["n"] < tile["m"]
    few, wide = sorted((tile["m"], tile["n"]))
    if few > _LIMIT:
        message = f"a streamed tile has at most {_LIMIT} rows or columns on its thinner side, not {few}"
        raise Impossible("too thick to stream", message, ("n" if few_columns else "m",))
    along_k = request.layout[0] == "r" if few_columns else request.layout[1] == "c"
    unit = VectorUnit(request.target, request.dtype, Reach.MATRICES)
    if not (along_k and unit.multiply_add.own_registers):  # no other matrix instruction reads lines where they lie
        unit = replace(unit, reach=Reach.DOTS)
    depth = depth_for(request, _DOT_DEPTH if along_k else chain_of(unit))
    if few_columns and Epilogue.of(request).gating:
        few = round_up(few, 2)
    wide = round_up(wide, LINE_WORDS * (1 if few_columns else halves_of(request)))
    return StreamedGemm(request, unit, few_columns, few, wide, depth, along_k)
