"""What GEMM and convolution problems share: operands, the epilogue's vocabulary and checks of values."""

import math
from typing import Any

from ..checks import whole_number
from ..dtypes import ITEMSIZE, dtype_name
from ..errors import ArgumentError, ArgumentTypeError
from ..operand import FULL_ALIGNMENT, MOST_ELEMENTS, Operand

#: Kernels receive an activation as its index here, so new ones go at the end.
ACTIVATIONS = ("none", "relu", "gelu", "gelu_tanh", "silu")
BIAS_NONE, BIAS_F32, BIAS_OUTPUT_TYPE = range(3)
SCALES = ("none", "scalar", "vector")


Fields = dict[str, Any]


def alignment(name: str, value: object, dtype: str) -> int:
    """An address's alignment. One finer than an element's size is raised to it, since such arrays are copied."""
    number = whole_number(name, value, 1)
    if number & (number - 1):
        raise ArgumentError(f"{name} must be a power of two, not {number}")
    return max(min(number, FULL_ALIGNMENT), ITEMSIZE[dtype])


def bias_type(bias: object, bias_dtype: object, out_dtype: str) -> str:
    name = dtype_name(bias_dtype) if bias and bias_dtype else out_dtype
    if name not in ("f32", out_dtype):
        raise ArgumentTypeError(f"bias must be f32 or the output type, {out_dtype}, not {name}")
    return name


def bias_kind(bias: bool, bias_dtype: str) -> int:
    return BIAS_NONE if not bias else BIAS_F32 if bias_dtype == "f32" else BIAS_OUTPUT_TYPE


def check_sizes(operands: dict[str, Operand]) -> None:
    for name, operand in operands.items():
        low, high = operand.span()
        if max(math.prod(operand.shape), (high - low) // ITEMSIZE[operand.dtype]) > MOST_ELEMENTS:
            raise ArgumentError(f"{name} is past the limit of 2^48 elements")


def problem_line(op: str, values: dict[str, Any]) -> str:
    def text(value: Any) -> str:
        if isinstance(value, tuple):
            return "x".join(map(str, value))
        return str(int(value) if isinstance(value, bool) else value).removesuffix(".0")

    return " ".join((op, *(f"{key}={text(value)}" for key, value in values.items())))
