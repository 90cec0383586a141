"""Dense matrices as the operands of the kernel."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

from tilewright.dtypes import ITEMSIZE

from ...contract import Matrix, Need
from ...ops.gemm.terms import GemmTerms
from ...recipe import Argument, Rule, all_of, ceil_div, either, maximum, where
from .product import TMA_ALIGNMENT, Source, TiledProduct, matrix_source, strides_rule
from .tile import Tile


@dataclass(frozen=True)
class GemmView:
    """`layout` is that of A and B as the kernel reads them."""

    dtype: str
    layout: str
    template = "hopper/gemm.j2"
    has_epilogue = True

    @property
    def name(self) -> str:
        return f"gemm_{self.layout}"

    @property
    def k_major(self) -> tuple[bool, bool]:
        return self.layout[0] == "r", self.layout[1] == "c"

    def needs(self, tile: Tile) -> Mapping[str, Need]:
        read = Need(TMA_ALIGNMENT // ITEMSIZE[self.dtype], whole_vectors=False, further=_reachable)
        return {"a": read, "b": read, "out": Need(contiguous=False)}

    def product(self, terms: GemmTerms, tile: Tile) -> TiledProduct:
        empty = terms.k == 0

        def source(matrix: Matrix, order: str, panels: Any) -> Source:
            # An empty operand may have no address. Its map points anywhere, and the one step reads past its edge.
            pointer = either(empty, terms.workspace, matrix.pointer)
            return matrix_source(replace(matrix.as_rows(order), pointer=pointer), terms.batch, panels)

        return TiledProduct(
            terms.m,
            terms.n,
            maximum(ceil_div(terms.k, tile.k), 1),
            terms.batch,
            source(terms.a, self.layout[0], tile.a.panels),
            source(terms.b, self.layout[1], tile.b.panels),
            terms.out,
            takes_tma_stores(terms.out),
            terms.epilogue,
            arguments=(
                Argument("k_origin", "u32", where(empty, tile.k, 0)),
                Argument("a_batched", "i32", where(terms.a.batch_stride == 0, 0, 1)),
                Argument("b_batched", "i32", where(terms.b.batch_stride == 0, 0, 1)),
            ),
            workspace_bytes=where(empty, TMA_ALIGNMENT, 0),
        )


def takes_tma_stores(out: Matrix) -> Any:
    """TMA writes whole 16-byte pieces, so a row must also end on one."""
    vector = TMA_ALIGNMENT // ITEMSIZE[out.dtype]
    whole = (length % vector == 0 for length in (out.columns, out.row_stride, out.batch_stride))
    return all_of(out.column_stride == 1, out.align >= TMA_ALIGNMENT, *whole, _reachable(out)[0].holds)


def _reachable(matrix: Matrix) -> list[Rule]:
    return [strides_rule(matrix.name, matrix.dtype, (matrix.row_stride, matrix.batch_stride))]
