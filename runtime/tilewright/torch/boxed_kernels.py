"""Loads `boxed_kernels.cpp`, whose kernels spare a call PyTorch's conversion of its arguments to Python and back.

The toolchain compiles it with g++, for the PyTorch that is installed. Where it cannot, `load` gives None.
"""

import ctypes
import importlib
import logging
from collections.abc import Callable
from ctypes import PYFUNCTYPE, c_bool, c_char_p, c_void_p, py_object
from functools import cache, partial
from pathlib import Path

import torch

from ..devices.cpu import load_shared_object
from ..errors import Error
from ..settings import uses_cpp_calls
from . import compiled_calls
from .compiled_calls import KernelParts

_LIBRARIES = "c10", "torch_cpu", "torch_python"


class BoxedKernels:
    def __init__(self, code: ctypes.CDLL, serve: int) -> None:
        self._new = PYFUNCTYPE(c_void_p, c_char_p, c_char_p, c_char_p)(("new_kernel", code))
        self._install = PYFUNCTYPE(c_bool, c_void_p, py_object, c_bool)(("install_kernel", code))
        self._remove = PYFUNCTYPE(None, c_void_p)(("remove_kernel", code))
        # The operator by which C++ raises Python's exceptions. It lasts as long as this registry.
        self._registry = torch.library.Library("_tilewright", "FRAGMENT")
        self._registry.define("restore_error() -> ()")
        self._registry.impl("restore_error", PYFUNCTYPE(None)(("restore_error", code)), "CPU")
        if not PYFUNCTYPE(c_bool, c_void_p, c_char_p)(("start", code))(serve, b"_tilewright::restore_error"):
            raise Error("PyTorch's dispatcher did not take an operator")

    def install(
        self, operator: str, backend: str, parts: KernelParts, register_in_python: Callable[[], None]
    ) -> Callable[[], None] | None:
        """Has the Python kernel of these parts registered, and puts one in front of it. Gives what removes that one."""
        name, _, overload = f"aten::{operator}".partition(".")
        kernel = self._new(name.encode(), overload.encode(), backend.encode())  # now, while it can see PyTorch's own
        register_in_python()
        is_installed = kernel and self._install(kernel, parts, not isinstance(parts.run, str))
        return partial(self._remove, kernel) if is_installed else None


def load() -> BoxedKernels | None:
    compiled = compiled_calls.load()
    return _load(compiled.serve) if compiled and uses_cpp_calls() else None


@cache
def _load(serve: int) -> BoxedKernels | None:
    try:
        return BoxedKernels(load_shared_object(_compile()), serve)
    except (OSError, ImportError, RuntimeError, Error) as error:
        logging.getLogger("tilewright.torch").info("calls do without the kernels in C++: %s", error)
        return None


def _compile() -> bytes:
    source = Path(__file__).with_suffix(".cpp").read_text(encoding="utf-8")
    home = Path(torch.__file__).parent
    code: bytes = importlib.import_module("tilewright_codegen.native.extensions").compile_extension(
        source,
        flags=[f"-D_GLIBCXX_USE_CXX11_ABI={int(torch.compiled_with_cxx11_abi())}"],
        headers=home / "include",
        libraries=[home / "lib" / f"lib{name}.so" for name in _LIBRARIES],
        version=f"{torch.__version__} {torch.version.git_version}",
    )
    return code
