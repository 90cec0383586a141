"""The framework and the device that a weight's arrays live in, and copies between them and the host."""

import re
import sys
from importlib import import_module
from importlib.util import find_spec
from typing import Any, NamedTuple, Self

import numpy as np

from ..errors import ArgumentError, ArgumentTypeError, DeviceError
from .codes import Array

_LINE_BYTES = 64


class Home(NamedTuple):
    """`device` is named as PyTorch names it, so an AMD GPU is `cuda` too."""

    framework: str
    device: str = "cpu"

    @classmethod
    def of(cls, name: str, array: Any) -> Self:
        if isinstance(array, np.ndarray | np.generic):
            return cls("numpy")
        if "torch" in sys.modules and isinstance(array, sys.modules["torch"].Tensor):
            if array.device.type not in ("cpu", "cuda"):
                raise ArgumentTypeError(f"{name} is a {array.device.type} tensor, which kernels cannot read")
            return cls("torch", str(array.device))
        if "cupy" in sys.modules and isinstance(array, sys.modules["cupy"].ndarray):
            return cls("cupy", f"cuda:{array.device.id}")
        raise ArgumentTypeError(f"{name} must be an array of NumPy, PyTorch or CuPy, not {type(array).__name__}")

    def moved(self, device: Any) -> "Home":
        """The same framework, if it has that device."""
        name = f"cuda:{device}" if type(device) is int else str(device).lower().replace("hip", "cuda")
        if not re.fullmatch(r"cpu|cuda(:\d+)?", name):
            raise ArgumentError(f"a weight moves to cpu, or to a GPU such as cuda or cuda:1, not to {device!r}")
        able = ("numpy", "torch") if name == "cpu" else ("torch", "cupy")
        for framework in (self.framework, *able):
            if framework in able and find_spec(framework) and (name == "cpu" or _has_gpu(framework)):
                return Home(framework, name)
        raise DeviceError(f"a weight on {name} needs a GPU, and PyTorch or CuPy built for it")

    def holding(self, array: Array) -> Any:
        if self.framework == "numpy":
            return array
        module = import_module(self.framework)
        if self.framework == "torch":
            raw = module.from_numpy(array.view(np.uint8))  # it takes none of the types of ml_dtypes
            return raw.view(getattr(module, array.dtype.name)).to(self.device)
        ordinal = self.device.partition(":")[2]
        with module.cuda.Device(int(ordinal) if ordinal else None):
            return module.asarray(array)


def _has_gpu(framework: str) -> bool:
    return bool(import_module(framework).cuda.is_available())


def type_name(array: Any) -> str:
    return str(getattr(array.dtype, "name", array.dtype)).removeprefix("torch.")


def on_host(array: Any) -> Array:
    """As NumPy has it. A float of one byte comes as that byte, and bf16 as f32."""
    name, is_tensor = type_name(array), hasattr(array, "detach")
    if is_tensor:
        array = array.detach().cpu()
        array = array.view(sys.modules["torch"].uint8) if name.startswith(("float8", "float4")) else array
        return np.asarray((array.float() if name == "bfloat16" else array).numpy())
    host: Array = np.asarray(array.get() if hasattr(array, "get") else array)
    if name.startswith("float8"):
        return host.view(np.uint8)
    return host.astype(np.float32 if name == "bfloat16" else host.dtype.newbyteorder("="), copy=False)


def aligned_zeros(shape: tuple[int, ...], dtype: "np.dtype[Any]") -> Array:
    """They start on a cache line, as each of a panel's rows then does."""
    size = int(np.prod(shape)) * dtype.itemsize
    raw = np.zeros(size + _LINE_BYTES, np.uint8)
    start = -raw.ctypes.data % _LINE_BYTES
    return raw[start : start + size].view(dtype).reshape(shape)
