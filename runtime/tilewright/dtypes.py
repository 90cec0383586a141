"""Element types: their names, sizes and NumPy counterparts."""

from typing import Any

import numpy as np

from .errors import ArgumentError

ITEMSIZE = {"f32": 4, "f16": 2, "bf16": 2, "i8": 1, "i32": 4, "f8e4m3": 1, "f8e4m3fnuz": 1}

#: What NumPy (with ml_dtypes), PyTorch and CuPy all call each type.
ARRAY_NAMES = {
    "f32": "float32",
    "f16": "float16",
    "bf16": "bfloat16",
    "i8": "int8",
    "i32": "int32",
    "f8e4m3": "float8_e4m3fn",
    "f8e4m3fnuz": "float8_e4m3fnuz",
}

#: The output types of each input type; the first is the default.
OUTPUTS = {
    "f32": ("f32", "f16", "bf16"),
    "f16": ("f16", "f32", "bf16"),
    "bf16": ("bf16", "f32", "f16"),
    "i8": ("i32", "i8", "f32", "f16", "bf16"),
    "f8e4m3": ("bf16", "f16", "f32"),
    "f8e4m3fnuz": ("bf16", "f16", "f32"),
}

_SPELLINGS = {
    **{name: name for name in ITEMSIZE},
    **{array_name.replace("_", ""): name for name, array_name in ARRAY_NAMES.items()},
    **dict.fromkeys(("fp32", "float", "single"), "f32"),
    **dict.fromkeys(("fp16", "half"), "f16"),
    **dict.fromkeys(("bfp16", "bfloat"), "bf16"),
    **dict.fromkeys(("s8",), "i8"),
    **dict.fromkeys(("s32",), "i32"),
    **dict.fromkeys(("fp8e4m3", "f8e4m3fn", "fp8e4m3fn", "e4m3", "e4m3fn"), "f8e4m3"),
    **dict.fromkeys(("fp8e4m3fnuz", "e4m3fnuz"), "f8e4m3fnuz"),
}


def dtype_name(dtype: object) -> str:
    """The canonical name of a type given as text, or as a NumPy, PyTorch or CuPy type."""
    text = np.dtype(dtype).name if isinstance(dtype, type) else str(getattr(dtype, "name", dtype))
    name = _SPELLINGS.get(text.lower().removeprefix("torch.").replace("_", ""))
    if name is None:
        raise ArgumentError(f"unknown data type {text!r:.60}; the types are {', '.join(ITEMSIZE)}")
    return name


def type_pair(dtype: object, out_dtype: object = None) -> tuple[str, str]:
    """The canonical input and output types, with the output defaulted and the pair checked."""
    name = dtype_name(dtype)
    if name not in OUTPUTS:
        raise ArgumentError(f"{name} is an output type only; the input types are {', '.join(OUTPUTS)}")
    out_name = OUTPUTS[name][0] if out_dtype in (None, "") else dtype_name(out_dtype)
    if out_name not in OUTPUTS[name]:
        raise ArgumentError(f"{name} inputs give {', '.join(OUTPUTS[name])}, not {out_name}")
    return name, out_name


def is_integer(name: str) -> bool:
    return name in ("i8", "i32")


def numpy_dtype(name: str) -> "np.dtype[Any]":
    if hasattr(np, ARRAY_NAMES[name]):
        return np.dtype(ARRAY_NAMES[name])
    import ml_dtypes

    scalar_type: type[np.generic] = getattr(ml_dtypes, ARRAY_NAMES[name])
    return np.dtype(scalar_type)
