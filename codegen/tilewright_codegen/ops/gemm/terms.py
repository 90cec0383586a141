"""A GEMM as symbols."""

from dataclasses import dataclass, replace
from typing import Any

from tilewright.dtypes import ITEMSIZE
from tilewright.problems import SCALES

from ...contract import Matrix
from ...epilogue import EpilogueTerms
from ...recipe import Pointer, field, where

_WORKSPACE = Pointer("workspace")


@dataclass(frozen=True, eq=False)
class GemmTerms:
    """A symbolic GEMM: `a` is m x k, `b` is k x n. A family's own workspace starts at `workspace`."""

    m: Any
    n: Any
    k: Any
    batch: Any
    a: Matrix
    b: Matrix
    out: Matrix
    epilogue: EpilogueTerms
    workspace: Pointer = _WORKSPACE

    def transposed(self) -> "GemmTerms":
        a, b, out = self.b.transposed(), self.a.transposed(), self.out.transposed()
        return replace(self, m=self.n, n=self.m, a=a, b=b, out=out, epilogue=self.epilogue.transposed())


def transposed_layout(layout: str) -> str:
    return (layout[1] + layout[0] + layout[2]).translate(str.maketrans("rc", "cr"))


def gemm_terms(dtype: str, out_dtype: str) -> GemmTerms:
    """The problem as the caller gave it."""
    size = {axis: field(axis) for axis in "mnk"}

    def matrix(name: str, rows: str, columns: str, element: str) -> Matrix:
        strides = (field(f"{name}_stride_{axis}") for axis in (rows, columns, "batch"))
        return Matrix(name, Pointer(name), element, size[rows], size[columns], *strides, field(f"{name}_align"))  # type: ignore[call-arg]

    epilogue = EpilogueTerms(field("alpha"), field("beta"), field("activation"), Pointer("bias"), field("bias_kind"))
    if ITEMSIZE[dtype] == 1:
        kind_a, kind_b = field("scale_a_kind"), field("scale_b_kind")
        epilogue = replace(
            epilogue,
            scale_a=Pointer("scale_a"),
            scale_b=Pointer("scale_b"),
            scale_a_stride=where(kind_a == SCALES.index("vector"), 1, 0),
            scale_b_stride=where(kind_b == SCALES.index("vector"), 1, 0),
            has_scales=kind_a + kind_b > 0,
        )
    a, b, out = matrix("a", "m", "k", dtype), matrix("b", "k", "n", dtype), matrix("out", "m", "n", out_dtype)
    return GemmTerms(size["m"], size["n"], size["k"], field("batch"), a, b, out, epilogue)
