"""A dense GEMM as a view."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import partial
from itertools import chain

from tilewright.dtypes import ITEMSIZE

from ...contract import Matrix, Need, Request
from ...ops.gemm.terms import GemmTerms
from ...recipe import Argument, Rule, all_of
from ...source import Fragment
from .gate import Gate
from .operand import Access, Operand
from .product import EPILOGUE_ARGUMENTS, BlockProduct
from .scales import tile_scales
from .tiling import Tiling, out_vector


@dataclass(frozen=True)
class DenseView:
    request: Request
    vector: int
    wide: bool

    is_strided = out_is_always_matrix = can_split = prefetches_out = True
    sizes_vary = False
    epilogue_batch = "batch"

    @property
    def name(self) -> str:
        marks = {"wide": self.wide, "any_out": self.any_out}
        words = ["gemm", self.request.layout, self.request.specialization]
        return "_".join([*words, *(mark for mark, is_set in marks.items() if is_set)])

    @property
    def definition(self) -> Fragment:
        return Fragment("block_mma/dense.j2", {"view": self})

    @property
    def construct(self) -> Fragment | str:
        return Fragment("block_mma/dense_construct.j2", {"view": self})

    @property
    def gate(self) -> Gate | None:
        gating = self.request.form.gating if self.request.form else None
        if gating != "halves":
            return Gate(gating, 1) if gating else None
        return Gate(gating, self.out_vector if self.access("b").along_k else self.vector)

    @property
    def interleaves_b(self) -> bool:
        return self.gate is not None and self.gate.gating == "halves"

    @property
    def has_parts(self) -> bool:
        return not self.interleaves_b

    @property
    def has_strips(self) -> bool:
        return False

    @property
    def gathers(self) -> bool:
        return False

    @property
    def addressing(self) -> str:
        return "pointer" if self.wide else "tile"

    @property
    def is_padded(self) -> bool:
        return self.request.specialization != "default"

    @property
    def any_out(self) -> bool:
        return self.request.repack  # cheaper than copying the output there and back

    @property
    def out_vector(self) -> int:
        return out_vector(self.request.out_dtype, self.vector)

    def access(self, operand: str) -> Access:
        along_k = self.request.layout[0] == "r" if operand == "a" else self.request.layout[1] == "c"
        return Access(along_k, self.vector)

    def can_leave_scalars(self, argument: Argument) -> bool:
        return bool(EPILOGUE_ARGUMENTS.fullmatch(argument.name))

    def needs(self, tiling: Tiling) -> Mapping[str, Need]:
        a, b = (Need(x.vector, further=None if self.wide else partial(_within_reach, x)) for x in (tiling.a, tiling.b))
        out = Need(contiguous=False) if self.any_out else Need(tiling.shuffle.vector)
        if self.interleaves_b:
            return {"a": a, "b": Need(b.vector, part_multiple=1), "out": out}
        scales = tile_scales(self.request, tiling)
        starts_anywhere = self.is_padded and not (scales and scales.columns_share)
        multiple = out.vector * self._sides if starts_anywhere else tiling.b.extent
        return {"a": a, "b": replace(b, part_multiple=multiple), "out": out}

    def product(self, terms: GemmTerms, tiling: Tiling) -> BlockProduct:
        a, out, width = terms.a, terms.out, tiling.shuffle.vector
        integers = {
            "m": terms.m,
            "k": terms.k,
            "lda": a.row_stride if tiling.a.along_k else a.column_stride,
            "ldc": out.row_stride,
            **({"out_step": out.column_stride} if self.any_out else {}),
            "a_batch_stride": a.batch_stride,
            "out_batch_stride": out.batch_stride,
        }
        first, *later = (_part_arguments(each, index, tiling.b) for index, each in enumerate(terms.b_parts))
        arguments = (
            Argument("a", "pointer", a.pointer, "const In*"),
            Argument("out", "pointer", out.pointer, "Out*"),
            *first,
            *(Argument(name, "i64", value) for name, value in integers.items()),
            *(chain(*later) if self.has_parts or self.interleaves_b else ()),
            *(terms.block_scales[0].arguments("a") if terms.block_scales else ()),
            *(terms.block_scales[1].arguments("b") if terms.block_scales and not terms.weights else ()),
        )
        parts = tuple(each.columns for each in terms.b_parts) if self.has_parts else (terms.n,)
        whole = [length % width == 0 for length in (out.row_stride, out.batch_stride)]
        whole += [columns % (width * self._sides) == 0 for columns in parts]
        aligned = all_of(out.column_stride == 1, out.align >= width * ITEMSIZE[out.dtype], *whole)
        input_bytes = (terms.m + terms.n) * terms.k * terms.batch * ITEMSIZE[a.dtype]
        sizes = terms.m, terms.n, terms.k, terms.batch
        return BlockProduct(*sizes, arguments, terms.epilogue, terms.workspace, input_bytes, out, aligned, parts=parts)

    @property
    def _sides(self) -> int:
        """How many sums make an output."""
        return 2 if self.gate else 1


def _part_arguments(part: Matrix, index: int, operand: Operand) -> list[Argument]:
    number = index or ""
    return [
        Argument(f"b{number}", "pointer", part.pointer, "const In*"),
        Argument(f"n{number}", "i64", part.columns),
        Argument(f"ldb{number}", "i64", part.column_stride if operand.along_k else part.row_stride),
        Argument(f"b{number}_batch_stride", "i64", part.batch_stride),
    ]


def _within_reach(operand: Operand, matrix: Matrix) -> list[Rule]:
    """That every element of a tile lies under 2 GiB past its corner."""
    lines = operand.extent if operand.along_k else operand.depth
    limit, stride = 2**31 // (lines * operand.element_bytes) - operand.size, matrix.row_stride
    sentence = "{name}'s leading dimension, {stride}, is not between 0 and {limit}, as 32-bit offsets need"
    return [Rule((stride >= 0) & (stride <= limit), sentence, name=matrix.name, stride=stride, limit=limit)]
