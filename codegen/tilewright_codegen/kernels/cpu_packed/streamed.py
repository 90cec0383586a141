"""The streamed path, for few rows or few columns: the thin operand is packed, and the wide one read once, in place."""

from collections.abc import Mapping
from dataclasses import dataclass

from tilewright.dtypes import ITEMSIZE

from ...contract import Impossible, Need, Request, TileValue
from ...layout import Layout, pad
from ...ops.gemm.terms import GemmTerms
from ...recipe import BATCH_INVARIANT, Argument, Rule, Solution, Value, ceil_div, minimum, round_up, where
from .launch import CHAIN, ExactDesign, depth_for, launch, sizes
from .panels import offset_function
from .vectors import LINE_WORDS, VectorUnit

MOST_FEW = 16  # the thinner side of a tile that is streamed unless the spec says otherwise
_LIMIT = 64
_DOT_DEPTH = 4096


@dataclass(frozen=True)
class StreamedGemm(ExactDesign):
    """Sums are `few` x `wide`. Where the few are columns, the kernel computes the transpose and turns it at the end."""

    request: Request
    few_columns: bool
    few: int
    wide: int
    depth: int
    along_k: bool  # how the wide operand's lines run

    @property
    def unit(self) -> VectorUnit:
        return VectorUnit(self.request.target, self.request.dtype)

    @property
    def tile(self) -> Mapping[str, TileValue]:
        given = self.request.tile
        sides = {axis: given[axis] for axis in "mnk"}
        return {**sides, "path": "streamed", "depth": self.depth, "vector": given.get("vector", 1)}

    @property
    def needs(self) -> Mapping[str, Need]:
        lines = Need(self.request.tile.get("vector", 1))
        return {"a": lines, "b": lines, "out": lines, "b" if self.few_columns else "a": Need(contiguous=False)}

    @property
    def held(self) -> tuple[int, int]:
        """What registers hold. Along k: sums of thin x wide lines. Across k: words x vectors of wide lines."""
        return 4, 4 if self.request.target.vector_registers > 16 else 4 - self.unit.k_pack

    @property
    def few_layout(self) -> Layout:
        """From (word of k, line)."""
        words = round_up(ceil_div(self.depth, self.unit.k_pack), self.unit.lanes)
        return pad(Layout((words, self.few)), 0, LINE_WORDS)

    @property
    def sums_layout(self) -> Layout:
        """From (wide index, few index). The padding takes what the last register tile writes past the end."""
        return pad(Layout((self.wide, self.few)), 0, LINE_WORDS)

    @property
    def starts(self) -> list[int]:
        """Of the sums and of the running chain in scratch memory, and its end."""
        few, sums = (round_up(layout.span + LINE_WORDS, LINE_WORDS) for layout in (self.few_layout, self.sums_layout))
        return [few, few + sums, few + 2 * sums]

    def solution(self, terms: GemmTerms) -> Solution:
        request = self.request
        turned = terms.transposed() if self.few_columns else terms
        few, wide, k = turned.m, turned.n, terms.k
        groups = terms.batch * ceil_div(few, self.few)
        cycles = terms.batch * self._matrix_cycles(turned)
        threads = self.unit.prices.useful_threads(cycles)
        spans = ceil_div(round_up(groups * ceil_div(wide, self.wide), threads), groups)
        span = round_up(ceil_div(wide, spans), LINE_WORDS)
        blocks = groups * ceil_div(wide, span)

        lines = turned.b.as_rows("c" if self.along_k else "r")
        arguments = [
            *sizes(few=few, wide=wide, k=k, span=span),
            Argument("thin", "pointer", turned.a.pointer, "const In*"),
            *sizes(thin_stride=turned.a.row_stride, thin_stride_k=turned.a.column_stride),
            *sizes(thin_stride_batch=turned.a.batch_stride),
            Argument("lines", "pointer", lines.pointer, "const In*"),
            *sizes(lines_stride=lines.row_stride, lines_stride_batch=lines.batch_stride),
            Argument("out", "pointer", terms.out.pointer, "Out*"),
            *sizes(out_stride=terms.out.row_stride, out_stride_batch=terms.out.batch_stride),
        ]
        traits = "columns" if self.few_columns else "rows", "along" if self.along_k else "across"
        main = launch(
            request,
            "streamed",
            (*traits, f"{self.few}x{self.wide}x{self.depth}"),
            arguments,
            terms.epilogue,
            sum_length=k,
            blocks=blocks,
            scratch_words=self.starts[-1],
            cycles=cycles / minimum(threads, blocks),
            design=self,
            offset_function=offset_function,
        )
        reorders = self.along_k and request.dtype != "i8"
        rule = Rule(~BATCH_INVARIANT, "it adds in another order than the instances for more rows do")
        return Solution((rule,) if reorders else (), (main,))

    def _matrix_cycles(self, turned: GemmTerms) -> Value:
        """One product, on one thread."""
        unit, lanes, few, wide, k = self.unit, self.unit.lanes, turned.m, turned.n, turned.k
        groups, spans, steps = ceil_div(few, self.few), ceil_div(wide, self.wide), ceil_div(k, self.depth)
        words, wide_bytes = k / unit.k_pack, wide * k * ITEMSIZE[unit.dtype]
        if self.along_k:
            vectors = round_up(wide, self.held[1]) * ceil_div(words, lanes)
            passes = ceil_div(few, self.held[0])
            ragged = where(k % lanes != 0, passes * wide, 0)
            cycles = self.unit.prices.cycles(
                dot_multiply_add=few * vectors, dot=few * round_up(wide, self.held[1]) * steps
            )
        else:
            vectors, passes = ceil_div(wide, lanes) * words, groups
            ragged = where(wide % lanes != 0, groups * k, 0)
            row_steps = few * (words / self.held[0]) * (ceil_div(wide, self.held[1] * lanes) + spans)
            cycles = self.unit.prices.cycles(
                row_multiply_add=few * vectors, row_step=row_steps, streamed_line=groups * spans * k
            )
        far = unit.prices.far_share(wide_bytes + few * k * ITEMSIZE[unit.dtype])
        return cycles + self.unit.prices.cycles(
            streamed_vector=passes * vectors,
            streamed_far_byte=far * groups * wide_bytes,
            ragged_line=ragged + where(k % lanes != 0, spans * few, 0),
            line=spans * few * steps,
            copy_vector=spans * few * words / lanes,
            far_byte=far * spans * few * k * ITEMSIZE[unit.dtype],
            strided_element=where(turned.a.column_stride == 1, 0, spans * few * k)
            + (few * wide if self.few_columns else 0),
            output_vector=few * ceil_div(wide, lanes) * (2 + (0 if self.along_k else 2 * steps)),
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
    depth = depth_for(request, _DOT_DEPTH if along_k else CHAIN)
    return StreamedGemm(request, few_columns, few, round_up(wide, LINE_WORDS), depth, along_k)
