"""The small path, for products in which blocking would cost more than it saves: A is read in place."""

from collections.abc import Mapping
from dataclasses import dataclass, replace

from tilewright.dtypes import DTYPES

from ...contract import Impossible, Need, Request, TileValue
from ...epilogue import Epilogue
from ...layout import Layout
from ...ops.gemm.terms import GemmTerms
from ...recipe import Argument, Solution, Value, ceil_div, magnitude, maximum, minimum, round_up, where
from .instructions import Reach
from .launch import SAME_ORDER, ExactDesign, depth_for, launch, sizes
from .panels import offset_function
from .vectors import LINE_WORDS, VectorUnit

_LEAST_ROWS = 4  # of a register tile. The tallest has twice as many


@dataclass(frozen=True)
class SmallGemm(ExactDesign):
    """The columns of a product fall into bands, and each band into strips of rows. Blocks take equal runs of strips."""

    request: Request
    unit: VectorUnit
    rows: int
    columns: int
    depth: int

    @property
    def tile(self) -> Mapping[str, TileValue]:
        return {**{axis: self.request.tile[axis] for axis in "mnk"}, "path": "small", "depth": self.depth}

    @property
    def needs(self) -> Mapping[str, Need]:
        return {"a": Need(contiguous=False), "b": Need(contiguous=False), "out": Need()}

    @property
    def register_tiles(self) -> list[tuple[int, int]]:
        """Rows and vectors, from the largest. Together they cover any strip."""
        most = self.request.target.vector_registers // 2
        shapes = ((rows, vectors) for vectors in (2, 1) for rows in (2 * _LEAST_ROWS, _LEAST_ROWS))
        return [(rows, vectors) for rows, vectors in shapes if rows * vectors <= most]

    @property
    def b_layout(self) -> Layout:
        """From (column, k)."""
        return Layout((self.columns, self.depth))

    @property
    def sums_layout(self) -> Layout:
        """From (column, row). The last register tile may pass the last row."""
        return Layout((self.columns, self.rows + _LEAST_ROWS))

    def solution(self, terms: GemmTerms) -> Solution:
        a, b, out = terms.a, terms.b, terms.out
        strips = terms.batch * ceil_div(terms.n, self.columns) * ceil_div(terms.m, self.rows)
        cycles = self._cycles(terms, strips)
        blocks = minimum(self.unit.prices.useful_threads(cycles), strips)
        arguments = [
            *sizes(m=terms.m, n=terms.n, k=terms.k, run_length=ceil_div(strips, blocks), strips=strips),
            Argument("a", "pointer", a.pointer, "const In*"),
            *sizes(a_stride_m=a.row_stride, a_stride_k=a.column_stride, a_stride_batch=a.batch_stride),
            Argument("b", "pointer", b.pointer, "const In*"),
            *sizes(b_stride_k=b.row_stride, b_stride_n=b.column_stride, b_stride_batch=b.batch_stride),
            Argument("out", "pointer", out.pointer, "Out*"),
            *sizes(out_stride=where(terms.m == 1, out.batch_stride, out.row_stride), out_stride_batch=out.batch_stride),
        ]
        main = launch(
            self.request,
            self.unit,
            "small",
            (f"{self.rows}x{self.columns}x{self.depth}",),
            arguments,
            terms.epilogue,
            sum_length=terms.k,
            blocks=blocks,
            scratch_words=self.b_layout.span + self.sums_layout.span,
            cycles=cycles / blocks,
            design=self,
            offset_function=offset_function,
        )
        reorders = replace(self.unit, reach=Reach.MATRICES).is_narrow and not self.unit.sums_integers
        return Solution((SAME_ORDER,) if reorders else (), (main,))

    def _cycles(self, terms: GemmTerms, strips: Value) -> Value:
        """Of the whole batch, on one thread."""
        unit, (m, n, k), itemsize = self.unit, (terms.m, terms.n, terms.k), DTYPES[self.unit.dtype].size
        rows, vectors = terms.batch * round_up(m, _LEAST_ROWS), ceil_div(n, unit.lanes)
        steps, passes = maximum(1, ceil_div(k, self.depth)), rows * ceil_div(vectors, 2)
        bands = ceil_div(n, self.columns)
        keeps_b = (terms.b.batch_stride == 0) & (bands == 1)
        packings = where(k > self.depth, strips / bands, where(keeps_b, 1, terms.batch))
        far = unit.prices.far_share((m + n) * k * itemsize + m * n * unit.word_bytes)
        is_scattered = magnitude(terms.a.column_stride) > LINE_WORDS
        return unit.prices.cycles(
            small_multiply_add=rows * vectors * k,
            small_widening=passes * k if itemsize < unit.word_bytes else 0,
            register_tile=passes * steps / (2 * _LEAST_ROWS),
            strip=where((m > 2 * _LEAST_ROWS) | (n > unit.lanes), 4, 1) * strips,
            copy_vector=packings * k * vectors,
            strided_element=where((terms.b.column_stride == 1) | (n == 1), 0, packings * k * n)
            + where(is_scattered, (1 + far) * passes * k / _LEAST_ROWS, 0),
            output_vector=(1 + far) * terms.batch * m * vectors,
            far_byte=far * (terms.batch * bands * m + packings * n) * k * itemsize,
        )


def derive_small(request: Request) -> SmallGemm:
    if Epilogue.of(request).gating:
        raise Impossible("no such path", "the small path takes no gate", ("path",))
    rows, columns = round_up(request.tile["m"], _LEAST_ROWS), round_up(request.tile["n"], LINE_WORDS)
    return SmallGemm(request, VectorUnit(request.target, request.dtype), rows, columns, depth_for(request))
