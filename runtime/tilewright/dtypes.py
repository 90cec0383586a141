"""Element types, a record each."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from .errors import ArgumentError, ArgumentTypeError


@dataclass(frozen=True)
class DType:
    """An element type. Generated sources know it by its `name` too."""

    name: str
    bits: int
    #: What NumPy (with ml_dtypes), PyTorch and CuPy all call it.
    array_name: str
    spellings: tuple[str, ...] = ()
    #: The types that a product of it may give, the default first. With none, it is an output type only.
    outputs: tuple[str, ...] = ()
    #: What its products are summed in, and what the epilogue then computes in.
    sum_type: str = "f32"
    real_type: str = "f32"
    has_scales: bool = False
    is_integer: bool = False
    #: It only says which expert is meant, and enters no product.
    is_index: bool = False
    #: How many of its products the sum type holds whatever their values, if there is a limit.
    most_terms: int | None = None

    @property
    def size(self) -> int:
        """In bytes."""
        return self.bits // 8

    @property
    def is_fp8(self) -> bool:
        return self.bits == 8 and not self.is_integer

    @property
    def sum_size(self) -> int:
        return DTYPES[self.sum_type].size


_FP8 = ("f8e4m3", "f8e4m3fnuz")
_FROM_FP8 = ("bf16", "f16", "f32", *_FP8)
_E4M3_SPELLINGS = ("fp8e4m3", "f8e4m3fn", "fp8e4m3fn", "e4m3", "e4m3fn")

DTYPES = {
    each.name: each
    for each in (
        DType("f32", 32, "float32", ("fp32", "float", "single"), ("f32", "f16", "bf16", *_FP8)),
        DType("f16", 16, "float16", ("fp16", "half"), ("f16", "f32", "bf16", *_FP8)),
        DType("bf16", 16, "bfloat16", ("bfp16", "bfloat"), ("bf16", "f32", "f16", *_FP8)),
        DType(
            "i8", 8, "int8", ("s8",), ("i32", "i8", "f32", "f16", "bf16"), sum_type="i32", real_type="f64",
            has_scales=True, is_integer=True, most_terms=(2**31 - 1) // 128**2,
        ),
        DType("i32", 32, "int32", ("s32",), is_integer=True),
        DType("i64", 64, "int64", ("s64", "long"), is_integer=True, is_index=True),
        DType("f8e4m3", 8, "float8_e4m3fn", _E4M3_SPELLINGS, _FROM_FP8, has_scales=True),
        DType("f8e4m3fnuz", 8, "float8_e4m3fnuz", ("fp8e4m3fnuz", "e4m3fnuz"), _FROM_FP8, has_scales=True),
        DType("f64", 64, "float64", ("fp64", "double"), ("f64",), sum_type="f64", real_type="f64"),
    )
}  # fmt: skip

ITEMSIZE = {name: each.size for name, each in DTYPES.items()}
ARRAY_NAMES = {name: each.array_name for name, each in DTYPES.items()}
OUTPUTS = {name: each.outputs for name, each in DTYPES.items() if each.outputs}
#: How exactly an f32 operation must multiply, the default first. `tf32` lets it round its inputs to 11 bits.
IEEE, TF32 = PRECISIONS = ("ieee", "tf32")

SPELLINGS = {
    spelling: name
    for name, each in DTYPES.items()
    for spelling in (name, each.array_name.replace("_", ""), *each.spellings)
}


def dtype_name(dtype: object) -> str:
    """The canonical name of a type given as text, or as a NumPy, PyTorch or CuPy type."""
    if type(dtype) is str and dtype in DTYPES:
        return dtype
    text = np.dtype(dtype).name if isinstance(dtype, type) else str(getattr(dtype, "name", dtype))
    name = SPELLINGS.get(text.lower().removeprefix("torch.").replace("_", ""))
    if name is None:
        raise ArgumentError(f"unknown data type {text!r:.60}; the types are {', '.join(ITEMSIZE)}")
    return name


def type_pair(dtype: object, out_dtype: object = None) -> tuple[str, str]:
    """The canonical input and output types, with the output defaulted and the pair checked."""
    name = dtype_name(dtype)
    if DTYPES[name].is_index:
        raise ArgumentTypeError(f"{ARRAY_NAMES[name]} is a type for ids; the input types are {', '.join(OUTPUTS)}")
    if name not in OUTPUTS:
        raise ArgumentError(f"{name} is an output type only; the input types are {', '.join(OUTPUTS)}")
    out_name = OUTPUTS[name][0] if out_dtype in (None, "") else dtype_name(out_dtype)
    if out_name not in OUTPUTS[name]:
        raise ArgumentError(f"{name} inputs give {', '.join(OUTPUTS[name])}, not {out_name}")
    return name, out_name


def is_integer(name: str) -> bool:
    return DTYPES[name].is_integer


def numpy_dtype(name: str) -> "np.dtype[Any]":
    if hasattr(np, ARRAY_NAMES[name]):
        return np.dtype(ARRAY_NAMES[name])
    import ml_dtypes

    scalar_type: type[np.generic] = getattr(ml_dtypes, ARRAY_NAMES[name])
    return np.dtype(scalar_type)
