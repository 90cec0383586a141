"""Reads a call of `gemm`: broadcasting, layouts and the epilogue."""

import math
import numbers
from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

from ...checks import finite_number
from ...dtypes import DTYPES, ITEMSIZE
from ...epilogue import GATINGS, FormulaOperand
from ...errors import ArgumentError
from ...operand import Operand, dense_strides
from ..binding import Binding, CallOptions, PlannedCall, check_shape, element_types
from ..block_scales import SCALE_NAMES
from ..formula_call import NO_FORMULA, FormulaCall, broadcast, formula_call, planned_operands
from ..leading_axes import leading_axes, with_unit_axis
from .problem import PARTS, GemmProblem
from .scales import scale_kinds

_OF_B = {*PARTS, "scale_b"}


class GemmOptions(NamedTuple):
    """`column_major` is for an output that the call allocates. `fold` turns a batch with one B into more rows.

    `as_blocks` names the scales that are to be read as blocks, where their shapes leave that open.
    """

    names: tuple[str, ...]
    alpha: float
    beta: float
    activation: str | None
    out_dtype: Any
    has_number_scale: bool = False
    formula: FormulaCall = NO_FORMULA
    gating: str | None = None
    column_major: bool = False
    fold: bool = True
    as_blocks: tuple[str, ...] = ()

    @property
    def problem_type(self) -> type[GemmProblem]:
        return GemmProblem

    @property
    def alternative(self) -> None:
        return None

    def bind(self, operands: Mapping[str, Operand]) -> Binding:
        a, out, bias = operands["a"], operands.get("out"), operands.get("bias")
        parts = {name: operands[name] for name in PARTS if name in operands}
        for name, part in parts.items():
            dtype, out_dtype = element_types({"a": a, name: part}, out, self.out_dtype)
        if self.beta and not out:
            raise ArgumentError("beta needs out, whose values it scales")
        if self.has_number_scale and not DTYPES[dtype].has_scales:
            raise ArgumentError(f"scale_a and scale_b are for 8-bit inputs, not {dtype}; use alpha")
        out, matrices, kinds = self._as_matrices(operands, parts, out_dtype)
        (m, k), widths = matrices["a"].shape[-2:], tuple(matrices[name].shape[-1] for name in parts)
        n = sum(widths)
        if bias and bias.shape != (1, n):
            check_shape("bias", bias, (n,))
        values: dict[str, Any] = scale_kinds(operands, m, n, k, self.as_blocks)
        blocks = [name for name in SCALE_NAMES if values[name] == "block"]
        matrices |= {name: _block_matrix(name, operands, matrices["out"].shape[:-2]) for name in blocks}

        *loops, batch = leading_axes(matrices)
        strides = {
            name: (step, *matrices[name].strides[-2:]) for name, step in zip(matrices, batch.strides, strict=True)
        }
        count = batch.length
        if self.fold and count > 1 and values["scale_a"] != "vector" and _folds(strides, kinds, m):
            for name in strides.keys() - _OF_B:
                strides[name] = 0, strides[name][0 if m == 1 else 1], strides[name][2]
            m, count = m * count, 1

        jumps = [
            {name: step * ITEMSIZE[matrices[name].dtype] for name, step in zip(matrices, axis.strides, strict=True)}
            for axis in loops
        ]
        aligns = {name: math.gcd(each.align, *(jump[name] for jump in jumps)) for name, each in matrices.items()}
        aligns["b"], values["layout"] = min(aligns[name] for name in parts), ""
        shapes = {"a": (m, k), "b": (k, widths[0]), "out": (m, matrices["out"].shape[-1])}
        for letter, (name, shape) in zip("abc", shapes.items(), strict=True):
            order, values[f"ld{letter}"], values[f"inc{letter}"] = _order(shape, strides[name][1:], count)
            values["layout"] += order
            values[f"stride_{letter}"], values[f"align_{letter}"] = strides[name][0], aligns[name]
        values |= {f"{name}_strides": strides[name] for name in (*parts, *blocks) if name != "b"}
        arrays = [
            FormulaOperand(name, kinds[buffer], matrices[buffer].dtype, None, strides[buffer], aligns[buffer])
            for name, buffer in zip(self.formula.names, self.formula.buffers, strict=True)
        ]
        problem = GemmProblem(
            m=m, n=n, k=k, batch=count, dtype=dtype, out_dtype=out_dtype, alpha=self.alpha, beta=self.beta,
            bias=bias is not None, bias_dtype=bias.dtype if bias else "", activation=self.activation or "none",
            parts=widths if len(widths) > 1 else (), gating=self.gating or GATINGS[0],
            **self.formula.keys(arrays), **values,
        )  # fmt: skip
        return Binding(problem, out, tuple((axis.length, jump) for axis, jump in zip(loops, jumps, strict=True)))

    def _as_matrices(
        self, operands: Mapping[str, Operand], parts: dict[str, Operand], out_dtype: str
    ) -> tuple[Operand, dict[str, Operand], dict[str, str]]:
        """The output; each array that has rows and columns, as `numpy.matmul` promotes vectors; the operands' kinds."""
        a, b, out = operands["a"], operands["b"], operands.get("out")
        if not a.shape or not b.shape:
            raise ArgumentError("a and b need at least one axis each")
        if len(parts) > 1 and any(len(part.shape) < 2 for part in parts.values()):
            raise ArgumentError(
                f"b is a tuple of matrices, not of {', '.join(str(each.shape) for each in parts.values())}"
            )
        has_rows, has_columns = len(a.shape) > 1, len(b.shape) > 1
        matrices = {"a": a if has_rows else with_unit_axis(a, 0)}
        for name, part in parts.items():
            matrices[name] = part if has_columns else with_unit_axis(part, 1)
            if a.shape[-1] != (rows := matrices[name].shape[-2]):
                raise ArgumentError(f"a {a.shape} has {a.shape[-1]} columns, but {name} {part.shape} has {rows} rows")
        try:
            leading = np.broadcast_shapes(*(each.shape[:-2] for each in matrices.values()))
        except ValueError:
            shapes = " and ".join(f"{name} {operands[name].shape}" for name in matrices)
            raise ArgumentError(f"the leading axes of {shapes} do not broadcast") from None
        n = sum(matrices[name].shape[-1] for name in parts)
        if self.formula.is_gated and n % 2:
            raise ArgumentError(f"a gate splits the columns in two, so n must be even, not {n}")
        shape = (*leading, *a.shape[-2:-1], *[n // 2 if self.formula.is_gated else n] * has_columns)
        check_shape("out", out, shape)
        if not out:
            order = list(range(len(shape)))
            if self.column_major and has_rows and has_columns:
                order[-2:] = order[-1], order[-2]
            out = Operand(shape, dense_strides(shape, order), out_dtype)

        def promoted(array: Operand) -> Operand:
            array = array if has_rows else with_unit_axis(array, len(leading))
            return array if has_columns else with_unit_axis(array, len(array.shape))

        matrices["out"], kinds = promoted(out), {}
        for name, buffer in zip(self.formula.names, self.formula.buffers, strict=True):
            matrices[buffer] = promoted(broadcast(name, operands[buffer], shape))
            kinds[buffer] = _operand_kind(operands[buffer].shape, shape, matrices[buffer])
        return out, matrices, kinds


# A named tuple's own constructor takes as long as the rest of `gemm_call`.
_new = tuple.__new__


def gemm_call(
    a: Any,
    b: Any,
    alpha: Any,
    beta: Any,
    bias: Any,
    scale_a: Any,
    scale_b: Any,
    operands: Any,
    epilogue: Any,
    gating: Any,
    activation: Any,
    out_dtype: Any,
    column_major: bool = False,
    fold: bool = True,
    as_blocks: tuple[str, ...] = (),
) -> tuple[CallOptions, tuple[Any, ...]]:
    """A call's options, and the arrays that it reads."""
    alpha = alpha if type(alpha) is float else finite_number("alpha", alpha)
    beta = beta if type(beta) is float else finite_number("beta", beta)
    names: tuple[str, ...] = ("a", "b") if bias is None else ("a", "b", "bias")
    arrays: tuple[Any, ...] = (a, b) if bias is None else (a, b, bias)
    if isinstance(b, tuple):
        if not 1 <= len(b) <= len(PARTS):
            raise ArgumentError(f"b is a matrix or a tuple of up to {len(PARTS)}, not of {len(b)}")
        names, arrays = ("a", *PARTS[: len(b)], *names[2:]), (a, *b, *arrays[2:])
    if scale_a is scale_b is operands is epilogue is gating is None:
        options = _new(
            GemmOptions, (names, alpha, beta, activation, out_dtype, False, NO_FORMULA, None, column_major, fold, ())
        )
        return options, arrays
    names, arrays, alpha, has_number_scale = with_scales(names, arrays, alpha, scale_a, scale_b)
    formula, further = formula_call(epilogue, operands, GemmProblem)
    options = GemmOptions(
        names + formula.buffers,
        alpha,
        beta,
        activation,
        out_dtype,
        has_number_scale,
        formula,
        gating,
        column_major,
        fold,
        as_blocks,
    )
    return options, arrays + further


def with_scales(
    names: tuple[str, ...], arrays: tuple[Any, ...], alpha: float, scale_a: object, scale_b: object
) -> tuple[tuple[str, ...], tuple[Any, ...], float, bool]:
    """A scale that is an array joins the others, and a number joins alpha. The last value says if one was a number."""
    has_number = False
    for name, scale in (("scale_a", scale_a), ("scale_b", scale_b)):
        if scale is not None and isinstance(scale, numbers.Real):
            alpha, has_number = alpha * finite_number(name, scale), True
        elif scale is not None:
            names, arrays = (*names, name), (*arrays, scale)
    return names, arrays, alpha, has_number


def planned_call(problem: GemmProblem) -> PlannedCall:
    fixed = problem.epilogue or None, problem.gating, problem.activation, problem.out_dtype
    column_major, blocks = problem.layout[2] == "c", problem.block_scales

    def call(a: Any, b: Any, alpha: Any, beta: Any, bias: Any, scale_a: Any, scale_b: Any, operands: Any) -> Any:
        alpha, beta = problem.alpha if alpha is None else alpha, problem.beta if beta is None else beta
        if problem.epilogue:
            operands = planned_operands(problem, operands)
        return gemm_call(a, b, alpha, beta, bias, scale_a, scale_b, operands, *fixed, column_major, False, blocks)

    return call


def _operand_kind(given: tuple[int, ...], out_shape: tuple[int, ...], matrix: Operand) -> str:
    """By the shape that the caller gave, so that a residual of one row is `full` too."""
    if math.prod(given) == 1:
        return "scalar"
    row_stride, column_stride = matrix.used_strides()[-2:]
    if (row_stride and column_stride) or given[-2:] == out_shape[-2:]:
        return "full"
    return "row" if row_stride else "column"


def _folds(strides: Mapping[str, tuple[int, ...]], kinds: Mapping[str, str], m: int) -> bool:
    """Whether B is the same for the whole batch, and the other matrices' rows run on from one to the next."""
    return all(
        batch_stride == 0
        if name in _OF_B
        else batch_stride == m * row_stride or (m == 1 and kinds.get(name) != "column")
        for name, (batch_stride, row_stride, _) in strides.items()
    )


def _order(shape: tuple[int, int], strides: tuple[int, ...], batch: int) -> tuple[str, int | None, int]:
    """A matrix's layout letter, leading dimension and step along a line."""
    if 0 in (*shape, batch):
        return "r", None, 1
    row_stride, column_stride = strides
    if column_stride == 1 or shape[1] == 1:
        return "r", row_stride, 1
    if row_stride == 1 or shape[0] == 1:
        return "c", column_stride, 1
    return (
        ("r", row_stride, column_stride) if abs(column_stride) <= abs(row_stride) else ("c", column_stride, row_stride)
    )


def _block_matrix(name: str, operands: Mapping[str, Operand], leading: tuple[int, ...]) -> Operand:
    """Block scales with rows and columns, where their matrix is a vector too."""
    scale = operands[name]
    if len(operands[name.removeprefix("scale_")].shape) == 1:
        scale = with_unit_axis(scale, len(scale.shape) - (name == "scale_a"))
    own = scale.shape[:-2]
    if len(own) > len(leading) or any(a not in (1, b) for a, b in zip(own[::-1], leading[::-1], strict=False)):
        raise ArgumentError(f"{name} has the leading axes {own}, which do not broadcast to the product's, {leading}")
    return scale
