"""A GEMM as symbols."""

from dataclasses import dataclass, replace

from tilewright.dtypes import DTYPES
from tilewright.ops.block_scales import SCALE_NAMES
from tilewright.ops.buffers import OPERAND_PREFIX
from tilewright.ops.gemm.problem import PARTS
from tilewright.problems import SCALES

from ...contract import Matrix, Request
from ...epilogue import EpilogueTerms, with_formula
from ...recipe import Pointer, Value, either, field, where
from ...support.block_scales import ScaleTerms, is_block, wants_block_scales
from ...support.weights import WeightTerms

_WORKSPACE = Pointer("workspace")


@dataclass(frozen=True, eq=False)
class GemmTerms:
    """A symbolic GEMM: `a` is m x k, `b` is k x n. A family's own workspace starts at `workspace`.

    B may be several matrices side by side. Then `b` is the first, and `later_parts` has the others. With a gate, `n`
    counts the columns of B, and `out` has half as many.
    """

    m: Value
    n: Value
    k: Value
    batch: Value
    a: Matrix
    b: Matrix
    out: Matrix
    epilogue: EpilogueTerms
    workspace: Pointer = _WORKSPACE
    later_parts: tuple[Matrix, ...] = ()
    #: All of a quantised B. Then the matrices of its parts give only their sizes.
    weights: WeightTerms | None = None
    #: Those of A and of B, for a design that scales blocks. The epilogue then has only the other kinds of scales.
    block_scales: tuple[ScaleTerms, ScaleTerms] | None = None

    @property
    def may_be_sorted(self) -> bool:
        """Whether B may have act-order."""
        return bool(self.weights and not self.block_scales)

    @property
    def b_parts(self) -> tuple[Matrix, ...]:
        """Three, of which the absent ones have no columns; or for a gate in halves, those two."""
        absent = replace(self.b, pointer=Pointer(""), columns=0, row_stride=0, column_stride=0, batch_stride=0)
        return self.b, *(self.later_parts or (absent,) * (len(PARTS) - 1))

    def transposed(self) -> "GemmTerms":
        """For a B of one part, and no gate."""
        a, b, out = self.b.transposed(), self.a.transposed(), self.out.transposed()
        return replace(self, m=self.n, n=self.m, a=a, b=b, out=out, epilogue=self.epilogue.transposed())


def transposed_layout(layout: str) -> str:
    return (layout[1] + layout[0] + layout[2]).translate(str.maketrans("rc", "cr"))


def gemm_terms(request: Request) -> GemmTerms:
    """The problem as the caller gave it."""
    dtype, (m, n, k) = request.dtype, map(field, "mnk")

    def matrix(name: str, axes: str, rows: Value, columns: Value, element: str = dtype) -> Matrix:
        row_stride, column_stride, batch_stride = (field(f"{name}_stride_{axis}") for axis in (*axes, "batch"))
        align = field("b_align" if name in PARTS else f"{name}_align")
        return Matrix(name, Pointer(name), element, rows, columns, row_stride, column_stride, batch_stride, align)

    epilogue = EpilogueTerms(field("alpha"), field("beta"), field("activation"), Pointer("bias"), field("bias_kind"))
    epilogue = with_formula(replace(epilogue, bias_is_input=field("bias_is_input")), request.form)
    strides = {"batch_stride": "batch", "row_stride": "m", "column_stride": "n"}
    operands = (
        replace(operand, **{key: field(f"{OPERAND_PREFIX}{index}_stride_{axis}") for key, axis in strides.items()})  # type: ignore[arg-type]
        for index, operand in enumerate(epilogue.operands)
    )
    out_columns = n // 2 if request.form and request.form.gating else n
    epilogue = replace(epilogue, operands=tuple(operands), first_up=out_columns if out_columns is not n else 0)
    if DTYPES[dtype].has_scales:
        kind_a, kind_b = field("scale_a_kind"), field("scale_b_kind")
        epilogue = replace(
            epilogue,
            scale_a=Pointer("scale_a"),
            scale_b=Pointer("scale_b"),
            scale_a_stride=where(kind_a == SCALES.index("vector"), 1, 0),
            scale_b_stride=where(kind_b == SCALES.index("vector"), 1, 0),
            has_scales=kind_a + kind_b > 0,
        )
    later = tuple(matrix(name, "kn", k, field(f"{name}_columns")) for name in PARTS[1:])
    a, b = matrix("a", "mk", m, k), matrix("b", "kn", k, field("b_columns"))
    out = matrix("out", "mn", m, out_columns, request.out_dtype)
    terms = GemmTerms(m, n, k, field("batch"), a, b, out, epilogue, later_parts=later)
    if wants_block_scales(request.tile):
        scale_a, scale_b = (either(is_block(name), Pointer(""), Pointer(name)) for name in SCALE_NAMES)
        blocks = ScaleTerms.of_fields("scale_a", "m"), ScaleTerms.of_fields("scale_b", "n")
        terms = replace(terms, epilogue=replace(epilogue, scale_a=scale_a, scale_b=scale_b), block_scales=blocks)
    if not request.weight:
        return terms
    columns, is_batched = [part.columns for part in (b, *later)], sum(part.batch_stride for part in (b, *later)) != 0
    return replace(terms, weights=WeightTerms.of_fields(request.weight, PARTS, columns, k, is_batched))
