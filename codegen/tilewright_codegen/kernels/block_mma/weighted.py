"""A GEMM with a quantised B as a view. Threads widen B's codes on their way to shared memory; the rest is as usual."""

import re
from dataclasses import dataclass, replace

from tilewright.dtypes import ITEMSIZE
from tilewright.weights.storage import LEAST_GROUP

from ...contract import Impossible, Request
from ...ops.gemm.terms import GemmTerms
from ...recipe import maximum
from ...source import Fragment
from ...support.weights import weights_construct, weights_definition
from .dense import DenseView
from .grouped import GroupedView
from .operand import WIDEST_BYTES, Access
from .product import BlockProduct
from .tiling import Tiling, is_pipelined

_OF_DENSE_B = re.compile(r"(ld)?b\d?(_batch_stride)?|n\d")


@dataclass(frozen=True)
class WeightedView(DenseView):
    """Each thread finds its own columns, so a tile may span parts of any width."""

    @property
    def name(self) -> str:
        return f"{super().name}_{self.request.weight}"

    @property
    def definition(self) -> Fragment:
        weights = weights_definition(self.request.weight, self.request.dtype)
        return Fragment("block_mma/weighted.j2", {"view": self, "weights": weights})

    @property
    def construct(self) -> str:
        n, halves = "n", ""
        if self.gate and self.interleaves_b:
            n, halves = f"(n / 2 + {self.gate.group - 1}) / {self.gate.group} * {2 * self.gate.group}", ", n / 2"
        members = f"m, {n}, k, lda, ldc{', out_step' * self.any_out}{halves}{', gather' * self.gathers}"
        view = f"const View view = {{a + batch * a_batch_stride, weights, out + batch * out_batch_stride, {members}}};"
        rows = "const i64 m = work.end_row;  // the rows after it are not this block's\n" * self.has_strips
        return f"{rows}{weights_construct('weights')}\n{view}"

    @property
    def has_parts(self) -> bool:
        return False

    def access(self, operand: str) -> Access:
        vector = WIDEST_BYTES // ITEMSIZE[self.request.dtype]  # what a thread writes at a time
        return super().access(operand) if operand == "a" else Access(True, vector, 6, widened_run=LEAST_GROUP)

    def product(self, terms: GemmTerms, tiling: Tiling) -> BlockProduct:
        assert terms.weights
        dense = super().product(replace(terms, b=replace(terms.b, columns=terms.n), later_parts=()), tiling)
        arguments = (
            *(each for each in dense.arguments if not _OF_DENSE_B.fullmatch(each.name)),
            *terms.weights.arguments,
        )
        line = terms.k * ITEMSIZE[terms.a.dtype]
        rows = dense.batch * terms.m
        columns = dense.input_bytes / maximum(line, 1) - rows
        return replace(dense, arguments=arguments, input_bytes=rows * line + columns * terms.weights.column_bytes)


@dataclass(frozen=True)
class WeightedGroupedView(WeightedView, GroupedView):
    """Groups of rows, each with a quantised B."""


_VIEWS = {"gemm": WeightedView, "grouped_gemm": WeightedGroupedView}


def weighted_view(request: Request, vector: int, wide: bool) -> WeightedView:
    if request.dtype == "f32":
        raise Impossible("no weights for the type", "on a GPU, quantised weights multiply f16 or bf16, not f32")
    if is_pipelined(request.tile):
        message = f"pipeline: {request.tile['pipeline']} moves B as it lies, and a quantised one must be widened"
        raise Impossible("the pipeline lacks weights", message, ("pipeline",))
    return _VIEWS[request.op](request, vector, wide)
