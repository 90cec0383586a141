"""The launches of an instance of `experts`: the sort, two of a family's grouped products, and the sum."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

from tilewright.dtypes import ITEMSIZE
from tilewright.epilogue import Form, parse_formula
from tilewright.ops.buffers import OPERAND_PREFIX
from tilewright.ops.problem import OPERAND_TYPES
from tilewright.problems import FULL_ALIGNMENT

from ...contract import Design, Family, Matrix, Need, Request, TileValue
from ...epilogue import EpilogueTerms, OperandTerms, with_formula
from ...recipe import Pointer, Solution, Value, field, round_up, with_prefixed_parameters
from ...support import with_copies
from ...support.groups import Groups, bounds_bytes
from ...support.routing import Router, Sorted, gather_launch, sort_launch, sum_launch
from ...support.weights import WeightTerms
from ..grouped_gemm.solution import Workspace, derive_design, only_when, product_solution, with_strips
from ..grouped_gemm.terms import GroupedTerms

#: The second product's epilogue: each row times its router's weight.
_WEIGHTED = Form.of(parse_formula("acc * weight", ["weight"]), {"weight": "row"})
_LINE_BYTES = 128


@dataclass(frozen=True)
class _Product:
    request: Request
    design: Design


@dataclass(frozen=True)
class ExpertsDesign:
    """Both products have the spec's tile. The launch parameters of the first are named `gate_up_` and so on."""

    request: Request
    gate_up: _Product
    down: _Product

    @property
    def tile(self) -> Mapping[str, TileValue]:
        return self.gate_up.design.tile

    @property
    def needs(self) -> Mapping[str, Need]:
        return {"gate_up": self.gate_up.design.needs["b"], "down": self.down.design.needs["b"]}

    def solution(self, terms: Router) -> Solution:
        target, workspace, experts, rows = self.request.target, Workspace(), field("experts"), terms.choices
        groups = Groups(experts, rows, workspace.take(bounds_bytes(experts)))
        order = Sorted(*(workspace.take(4 * rows) for _ in range(3)))
        inner = self._dense("the intermediate", rows, field("intermediate"), workspace)
        results = self._dense("the experts' output", rows, field("hidden"), workspace)

        first_groups = with_strips(groups, self.gate_up.design, workspace)
        first = self._first_product(first_groups, order.tokens, inner, workspace)
        marked = with_prefixed_parameters((first, first_groups, workspace.used), "gate_up_")
        first, first_groups, workspace.used = marked
        second_groups = with_strips(groups, self.down.design, workspace)
        second = self._second_product(second_groups, order.weights, inner, results, workspace)

        has_rows = (experts > 0) & (rows > 0)
        first, second = only_when(first, has_rows & (inner.columns > 0)), only_when(second, has_rows)
        listed = {"gate_up": first_groups.listed, "down": second_groups.listed}
        sort = sort_launch(target, terms, order, groups, {name: each for name, each in listed.items() if each})
        out = _matrix("out", self.request.out_dtype, field("tokens"), field("hidden"), "mn")
        return Solution(
            first.rules + second.rules,
            (sort, *first.launches, *second.launches, sum_launch(target, results, order.places, terms.top, out)),
            workspace.used,
            first.parameters + second.parameters,
            1 + first.main,
            first.preference,
        )

    def _first_product(self, groups: Groups, tokens: Pointer, inner: Matrix, workspace: Workspace) -> Solution:
        request, design, hidden = self.gate_up.request, self.gate_up.design, field("hidden")
        gating = request.form and request.form.gating
        n = inner.columns * 2 if gating else inner.columns
        epilogue = with_formula(_biased("bias", n), request.form)
        operands = (
            replace(each, column_stride=field(f"{OPERAND_PREFIX}{index}_stride_n"))
            for index, each in enumerate(epilogue.operands)
        )
        epilogue = replace(epilogue, operands=tuple(operands), first_up=inner.columns if gating else 0)
        a = x = _matrix("x", request.dtype, field("tokens"), hidden, "mk")
        gathers, copies = getattr(design, "gathers", False), []
        if not gathers:
            a = replace(self._dense("x", groups.rows, hidden, workspace), padded=True)
            copies.append(gather_launch(request.target, x, tokens, a))
        b = _matrix("gate_up", request.dtype, hidden, n, "kn", is_stack=True)
        terms = GroupedTerms(
            groups.rows, n, hidden, groups.count, a, b, inner, epilogue, workspace.rest,
            groups=groups, gather=tokens if gathers else None, weights=self._weights(b),
        )  # fmt: skip
        product = product_solution(request, design, terms, any_a=gathers)
        workspace.take(product.workspace_bytes)
        return with_copies(product, (), copies, (), 0)

    def _second_product(
        self, groups: Groups, weights: Pointer, inner: Matrix, results: Matrix, workspace: Workspace
    ) -> Solution:
        request, n, k = self.down.request, results.columns, inner.columns
        weight = OperandTerms(weights, OPERAND_TYPES.index("f32"), 0.0, FULL_ALIGNMENT, row_stride=1)
        epilogue = replace(_biased("down_bias", n), operands=(weight,))
        b = _matrix("down", request.dtype, k, n, "kn", is_stack=True)
        terms = GroupedTerms(
            groups.rows,
            n,
            k,
            groups.count,
            inner,
            b,
            results,
            epilogue,
            workspace.rest,
            groups=groups,
            weights=self._weights(b),
        )
        product = product_solution(request, self.down.design, terms)
        workspace.take(product.workspace_bytes)
        return product

    def _weights(self, b: Matrix) -> WeightTerms | None:
        weight = self.request.weight
        return WeightTerms.of_fields(weight, [str(b.name)], [b.columns], b.rows, True) if weight else None

    def _dense(self, name: str, rows: Value, columns: Value, workspace: Workspace) -> Matrix:
        """A matrix in the workspace, whose rows start on cache lines."""
        dtype = self.request.dtype
        pitch = round_up(columns, _LINE_BYTES // ITEMSIZE[dtype])
        pointer = workspace.take(rows * pitch * ITEMSIZE[dtype])
        return Matrix(name, pointer, dtype, rows, columns, pitch, 1, 0, FULL_ALIGNMENT)


def derive_experts(request: Request, family: Family) -> ExpertsDesign:
    def product(order: str, **changes: Any) -> _Product:
        kind: dict[str, Any] = {"op": "grouped_gemm", "direction": "rows", "out_dtype": request.dtype}
        grouped = replace(request, **kind, layout=f"r{order}r", **changes)
        return _Product(grouped, derive_design(grouped, family))

    return ExpertsDesign(request, product(request.layout[0], gathers=True), product(request.layout[1], form=_WEIGHTED))


def experts_solution(request: Request, design: Design) -> Solution:
    ids, weights = (
        Matrix(name, Pointer(name), dtype, field("tokens"), field("top"), *_strides(name, ("m", "top")), 0, 1)
        for name, dtype in (("ids", "i32"), ("weights", request.dtype))
    )
    return design.solution(Router(ids, field("id_bytes"), weights, field("weights_are_f32")))


def _strides(name: str, axes: Sequence[str]) -> tuple[Value, Value]:
    return field(f"{name}_stride_{axes[0]}"), field(f"{name}_stride_{axes[1]}")


def _matrix(name: str, dtype: str, rows: Value, columns: Value, axes: str, *, is_stack: bool = False) -> Matrix:
    between = field(f"{name}_stride_batch") if is_stack else 0
    return Matrix(name, Pointer(name), dtype, rows, columns, *_strides(name, axes), between, field(f"{name}_align"))


def _biased(name: str, columns: Value) -> EpilogueTerms:
    return EpilogueTerms(bias=Pointer(name), bias_kind=field(f"{name}_kind"), bias_stride_batch=columns)
