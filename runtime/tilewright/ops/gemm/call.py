"""Reads a call of `gemm`: broadcasting, layouts and the epilogue."""

import math
import numbers
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from ...checks import finite_number
from ...dtypes import ITEMSIZE
from ...errors import ArgumentError, ArgumentTypeError
from ...operand import dense_strides
from ...problems import GemmProblem, Operand
from ..binding import Binding, check_shape, element_types


class _Axis(NamedTuple):
    """A leading axis, with its stride in a, b and out."""

    length: int
    strides: tuple[int, ...]


class GemmOptions(NamedTuple):
    """`column_major` is for an output that the call allocates. `fold` turns a batch with one B into more rows."""

    alpha: float
    beta: float
    activation: str | None
    out_dtype: Any
    has_number_scale: bool
    column_major: bool = False
    fold: bool = True

    @property
    def names(self) -> tuple[str, str]:
        return "a", "b"

    def bind(self, operands: Sequence[Any]) -> Binding:
        a, b, out, bias, scale_a, scale_b = operands
        dtype, out_dtype = element_types({"a": a, "b": b}, out, self.out_dtype)
        if not a.shape or not b.shape:
            raise ArgumentError("a and b need at least one axis each")
        if self.beta and not out:
            raise ArgumentError("beta needs out, whose values it scales")
        if self.has_number_scale and ITEMSIZE[dtype] != 1:
            raise ArgumentError(f"scale_a and scale_b are for 8-bit inputs, not {dtype}; use alpha")
        out, matrices = self._as_matrices(a, b, out, out_dtype)
        (m, k), n = matrices[0].shape[-2:], matrices[1].shape[-1]
        if bias and bias.shape != (1, n):
            check_shape("bias", bias, (n,))
        scales: dict[str, Any] = {
            "scale_a": _scale_kind("scale_a", scale_a, (m, 1)),
            "scale_b": _scale_kind("scale_b", scale_b, (1, n)),
        }

        *loops, batch = _leading_axes(matrices)
        steps = [matrix.strides[-2:] for matrix in matrices]
        if self.fold and batch.length > 1 and batch.strides[1] == 0 and scales["scale_a"] != "vector":
            if m == 1:
                steps[0], steps[2] = (batch.strides[0], steps[0][1]), (batch.strides[2], steps[2][1])
            if m == 1 or batch.strides[::2] == (m * steps[0][0], m * steps[2][0]):
                m, batch = m * batch.length, _Axis(1, (0, 0, 0))

        sizes = [ITEMSIZE[matrix.dtype] for matrix in matrices]
        jumps = [tuple(stride * size for stride, size in zip(axis.strides, sizes, strict=True)) for axis in loops]
        values: dict[str, Any] = {"layout": ""}
        for index, (letter, shape) in enumerate(zip("abc", ((m, k), (k, n), (m, n)), strict=True)):
            order, values[f"ld{letter}"], values[f"inc{letter}"] = _order(shape, steps[index], batch.length)
            values["layout"] += order
            values[f"stride_{letter}"] = batch.strides[index]
            values[f"align_{letter}"] = math.gcd(matrices[index].align, *(jump[index] for jump in jumps))
        problem = GemmProblem(
            m=m, n=n, k=k, batch=batch.length, dtype=dtype, out_dtype=out_dtype, alpha=self.alpha, beta=self.beta,
            bias=bias is not None, bias_dtype=bias and bias.dtype, activation=self.activation or "none",
            **scales, **values,
        )  # fmt: skip
        return Binding(problem, out, tuple((axis.length, jump) for axis, jump in zip(loops, jumps, strict=True)))

    def _as_matrices(
        self, a: Operand, b: Operand, out: Operand | None, out_dtype: str
    ) -> tuple[Operand, list[Operand]]:
        """The output, and a, b and out with at least two axes each, as `numpy.matmul` promotes vectors."""
        left = a if len(a.shape) > 1 else _with_unit_axis(a, 0)
        right = b if len(b.shape) > 1 else _with_unit_axis(b, 1)
        if left.shape[-1] != right.shape[-2]:
            raise ArgumentError(f"a {a.shape} has {left.shape[-1]} columns, but b {b.shape} has {right.shape[-2]} rows")
        try:
            leading = np.broadcast_shapes(left.shape[:-2], right.shape[:-2])
        except ValueError:
            raise ArgumentError(f"the leading axes of a {a.shape} and b {b.shape} do not broadcast") from None
        shape = (*leading, *a.shape[-2:-1], *(b.shape[-1:] if right is b else ()))
        check_shape("out", out, shape)
        if not out:
            order = list(range(len(shape)))
            if self.column_major and left is a and right is b:
                order[-2:] = order[-1], order[-2]
            out = Operand(shape, dense_strides(shape, order), out_dtype)
        result = out if left is a else _with_unit_axis(out, len(leading))
        return out, [left, right, result if right is b else _with_unit_axis(result, len(result.shape))]


def epilogue_numbers(alpha: Any, beta: Any, scale_a: Any, scale_b: Any) -> tuple[float, float, Any, Any, bool]:
    """Alpha and beta as floats, and the scales that are arrays. One that is a number joins alpha, as the flag tells."""
    alpha = alpha if type(alpha) is float else finite_number("alpha", alpha)
    beta = beta if type(beta) is float else finite_number("beta", beta)
    folded = False
    if scale_a is not None and isinstance(scale_a, numbers.Real):
        alpha, scale_a, folded = alpha * finite_number("scale_a", scale_a), None, True
    if scale_b is not None and isinstance(scale_b, numbers.Real):
        alpha, scale_b, folded = alpha * finite_number("scale_b", scale_b), None, True
    return alpha, beta, scale_a, scale_b, folded


def _with_unit_axis(operand: Operand, axis: int) -> Operand:
    shape, strides = operand.shape, operand.strides
    return operand._replace(shape=(*shape[:axis], 1, *shape[axis:]), strides=(*strides[:axis], 0, *strides[axis:]))


def _leading_axes(matrices: list[Operand]) -> list[_Axis]:
    """The leading axes, merged where all three operands allow; the longest comes last."""
    shape = matrices[2].shape[:-2]
    if 0 in shape:
        return [_Axis(0, (0, 0, 0))]
    strides = [
        (0,) * (len(shape) + 2 - len(each.shape))
        + each._replace(shape=each.shape[:-2], strides=each.strides[:-2]).used_strides()
        for each in matrices
    ]
    axes = [_Axis(length, tuple(steps)) for length, *steps in zip(shape, *strides, strict=True) if length > 1]
    merged: list[_Axis] = []
    for axis in sorted(axes, key=lambda axis: abs(axis.strides[2])):
        if merged and axis.strides == tuple(merged[-1].length * stride for stride in merged[-1].strides):
            merged[-1] = _Axis(merged[-1].length * axis.length, merged[-1].strides)
        else:
            merged.append(axis)
    return sorted(merged) or [_Axis(1, (0, 0, 0))]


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


def _scale_kind(name: str, scale: Operand | None, shape: tuple[int, int]) -> str:
    if scale is None:
        return "none"
    if scale.dtype != "f32":
        raise ArgumentTypeError(f"{name} must be f32, not {scale.dtype}")
    if math.prod(scale.shape) == 1:
        return "scalar"
    if scale.shape != shape:
        check_shape(name, scale, (math.prod(shape),))
    return "vector"
