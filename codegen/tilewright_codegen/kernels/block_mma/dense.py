"""A dense GEMM as a view."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import partial

from tilewright.dtypes import ITEMSIZE

from ...contract import Matrix, Need, Request
from ...ops.gemm.terms import GemmTerms
from ...recipe import Argument, Rule, all_of
from ...source import Fragment
from .operand import Access, Operand
from .product import Product
from .tiling import Tiling, out_vector


@dataclass(frozen=True)
class DenseView:
    request: Request
    vector: int
    wide: bool

    out_is_always_matrix = True

    @property
    def name(self) -> str:
        marks = {"wide": self.wide, "any_out": self.any_out}
        words = ["gemm", self.request.layout, self.request.specialization]
        return "_".join([*words, *(mark for mark, is_set in marks.items() if is_set)])

    @property
    def definition(self) -> Fragment:
        return Fragment("block_mma/dense.j2", {"view": self})

    @property
    def construct(self) -> str:
        pointers = "a + batch * a_batch_stride, b + batch * b_batch_stride, out + batch * out_batch_stride"
        return f"const View view = {{\n{pointers},\nm, n, k, lda, ldb, ldc{', out_step' * self.any_out},\n}};"

    @property
    def addressing(self) -> str:
        return "pointer" if self.wide else "tile"

    @property
    def any_out(self) -> bool:
        return self.request.repack  # cheaper than copying the output there and back

    @property
    def out_vector(self) -> int:
        return out_vector(self.request.out_dtype, self.vector)

    def access(self, operand: str) -> Access:
        along_k = self.request.layout[0] == "r" if operand == "a" else self.request.layout[1] == "c"
        return Access(along_k, self.vector)

    def needs(self, tiling: Tiling) -> Mapping[str, Need]:
        a, b = (Need(x.vector, further=None if self.wide else partial(_within_reach, x)) for x in (tiling.a, tiling.b))
        return {"a": a, "b": b, "out": Need(contiguous=False) if self.any_out else Need(tiling.shuffle.vector)}

    def product(self, terms: GemmTerms, tiling: Tiling) -> Product:
        a, b, out, width = terms.a, terms.b, terms.out, tiling.shuffle.vector
        integers = {
            "m": terms.m,
            "n": terms.n,
            "k": terms.k,
            "lda": a.row_stride if tiling.a.along_k else a.column_stride,
            "ldb": b.column_stride if tiling.b.along_k else b.row_stride,
            "ldc": out.row_stride,
            **({"out_step": out.column_stride} if self.any_out else {}),
            "a_batch_stride": a.batch_stride,
            "b_batch_stride": b.batch_stride,
            "out_batch_stride": out.batch_stride,
        }
        arguments = (
            Argument("a", "pointer", a.pointer, "const In*"),
            Argument("b", "pointer", b.pointer, "const In*"),
            Argument("out", "pointer", out.pointer, "Out*"),
            *(Argument(name, "i64", value) for name, value in integers.items()),
        )
        whole = (length % width == 0 for length in (terms.n, out.row_stride, out.batch_stride))
        aligned = all_of(out.column_stride == 1, out.align >= width * ITEMSIZE[out.dtype], *whole)
        input_bytes = (terms.m + terms.n) * terms.k * terms.batch * ITEMSIZE[a.dtype]
        sizes = terms.m, terms.n, terms.k, terms.batch
        return Product(*sizes, arguments, terms.epilogue, terms.workspace, input_bytes, out, aligned)


def _within_reach(operand: Operand, matrix: Matrix) -> list[Rule]:
    """That every element of a tile lies under 2 GiB past its corner."""
    lines = operand.extent if operand.along_k else operand.depth
    limit, stride = 2**31 // (lines * operand.element_bytes) - operand.size, matrix.row_stride
    sentence = "{name}'s leading dimension, {stride}, is not between 0 and {limit}, as 32-bit offsets need"
    return [Rule((stride >= 0) & (stride <= limit), sentence, name=matrix.name, stride=stride, limit=limit)]
