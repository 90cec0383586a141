"""Reads a call of `quantize`."""

import math
from collections.abc import Mapping
from typing import Any, NamedTuple

from ...dtypes import ITEMSIZE, dtype_name
from ...errors import ArgumentError, ArgumentTypeError
from ...operand import Operand, dense_strides
from ..binding import Binding, PlannedCall, check_shape
from ..block_scales import blocks_in
from ..leading_axes import leading_axes, with_unit_axis
from .problem import ALIGNED, QuantizeProblem, quantize_types


class QuantizeOptions(NamedTuple):
    out_dtype: Any = None
    names: tuple[str, ...] = ("x", "scales")

    @property
    def problem_type(self) -> type[QuantizeProblem]:
        return QuantizeProblem

    @property
    def alternative(self) -> None:
        return None

    def bind(self, operands: Mapping[str, Operand]) -> Binding:
        x, scales, out = operands["x"], operands["scales"], operands.get("out")
        if out and self.out_dtype is not None and dtype_name(self.out_dtype) != out.dtype:
            raise ArgumentError(f"out_dtype is {dtype_name(self.out_dtype)}, but out is {out.dtype}")
        dtype, out_dtype = quantize_types(x.dtype, out.dtype if out else self.out_dtype)
        if scales.dtype != "f32":
            raise ArgumentTypeError(f"scales must be f32, not {scales.dtype}")
        check_shape("scales", scales, dense_scales(x.shape).shape)
        check_shape("out", out, x.shape)
        arrays = {"x": x, "scales": scales, "out": out or Operand(x.shape, dense_strides(x.shape), out_dtype)}

        # Each row counts as a matrix, so that all axes before the last are merged where they can be.
        *outer, rows = leading_axes({name: with_unit_axis(each, len(x.shape) - 1) for name, each in arrays.items()})
        jumps = [
            {name: step * ITEMSIZE[each.dtype] for (name, each), step in zip(arrays.items(), axis.strides, strict=True)}
            for axis in outer
        ]
        steps = zip(arrays.items(), rows.strides, strict=True)
        keys: dict[str, Any] = {f"{name}_strides": (step, each.strides[-1]) for (name, each), step in steps}
        keys |= {f"align_{name}": math.gcd(arrays[name].align, *(jump[name] for jump in jumps)) for name in ALIGNED}
        problem = QuantizeProblem(m=rows.length, k=x.shape[-1], dtype=dtype, out_dtype=out_dtype, **keys)
        loops = tuple((axis.length, jump) for axis, jump in zip(outer, jumps, strict=True))
        return Binding(problem, arrays["out"], loops)


def dense_scales(x_shape: tuple[int, ...]) -> Operand:
    if not x_shape:
        raise ArgumentError("x needs at least one axis")
    shape = (*x_shape[:-1], blocks_in(x_shape[-1]))
    return Operand(shape, dense_strides(shape), "f32")


def planned_call(problem: QuantizeProblem) -> PlannedCall:
    return lambda x, scales, *_: (QuantizeOptions(problem.out_dtype), (x, scales))
