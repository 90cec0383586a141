"""Loads `compiled_calls.c`, which takes a repeated call to its launches as Python would, in less time.

The toolchain compiles it. Without the toolchain, or on a PyTorch that lacks DLPack's C functions, `load` gives None.
"""

import ctypes
import importlib
import sysconfig
from collections.abc import Callable, Hashable, Sequence
from ctypes import POINTER, c_int, c_int64, c_void_p, py_object
from functools import cache
from pathlib import Path
from typing import NamedTuple

import torch
from torch import Tensor

from ..arrays.base import ALIGNMENT_MASK
from ..devices.cpu import load_shared_object
from ..errors import Error
from ..settings import LOG_VARIABLE, SELECTION_VARIABLES, environment, uses_c_calls
from .tensors import DirectRunner

_KERNEL, _RUN, _RUN_INTO = range(3)
_DLPACK_MAJOR = 1


class _ExchangeApi(ctypes.Structure):
    """The start of DLPack's `DLPackExchangeAPI`."""

    _fields_ = (
        ("version", ctypes.c_uint32 * 2),
        ("earlier", c_void_p),
        ("owning_functions", c_void_p * 3),
        ("view_tensor", c_void_p),
    )


class _Given(ctypes.Structure):
    _fields_ = (("view_tensor", c_void_p), ("objects", py_object * 17), ("alignment_mask", c_int64))


class KernelParts(NamedTuple):
    """What C needs to stand in for one of `dispatch`'s kernels, in the order in which it reads them."""

    name: str
    #: It goes into keys by its address, so it must last as long as the process.
    identity: object
    settings: tuple[Callable[[], Hashable], ...]
    precision: Callable[[], str] | None
    #: Each reports to the method `count` of a `Counts`.
    process_routes: Sequence[object]
    #: While there are none, no thread or node has a route.
    own_leases: set[int]
    #: Gives the route of the thread or of the node, if either has one.
    own_route: Callable[[], object]
    #: Takes the library, C's key or None, the arguments and any keywords. Or it is the reason why every call is left.
    run: Callable[..., object] | str
    original: Callable[..., object]
    #: Takes the arguments and any keywords of a call that has a route of its own.
    serve_in_python: Callable[..., object]


class CompiledCalls:
    def __init__(self, code: ctypes.CDLL, view_tensor: int) -> None:
        types = Tensor, torch.nn.Parameter, torch.dtype, DirectRunner
        has_names = getattr(Tensor, "has_names", None)  # before PyTorch 2.13
        variables = environment, LOG_VARIABLE, *SELECTION_VARIABLES
        words = "shortcuts", "out", "__self__", "taken", "left", "reasons"
        self._given = _Given(view_tensor, (*types, has_names, True, *variables, *words), ALIGNMENT_MASK)
        ctypes.pointer(_Given.in_dll(code, "given"))[0] = self._given
        self._function: Callable[[int, object], Callable[..., None]]
        self._function = ctypes.PYFUNCTYPE(py_object, c_int, py_object)(("new_function", code))
        #: The address of the C function of this name.
        self.serve = ctypes.addressof(ctypes.c_char.in_dll(code, "serve"))

    def kernel(self, parts: KernelParts) -> Callable[..., object]:
        return self._function(_KERNEL, parts)

    def launchers(self, state: list[object]) -> tuple[Callable[..., None], Callable[..., None]]:
        """`run` and `run_into`, for the state of a `Repeated`."""
        return self._function(_RUN, state), self._function(_RUN_INTO, state)


def load() -> CompiledCalls | None:
    return _load() if uses_c_calls() else None


@cache
def _load() -> CompiledCalls | None:
    view_tensor = _view_tensor()
    if not view_tensor or sysconfig.get_config_var("Py_GIL_DISABLED") or sysconfig.get_config_var("Py_TRACE_REFS"):
        return None
    try:
        source = Path(__file__).with_suffix(".c").read_text(encoding="utf-8")  # a packed wheel has none
        # The runtime can do without the toolchain, so it does not import it outright.
        code = importlib.import_module("tilewright_codegen.native.compiling").compile_for_this_process(source)
        return CompiledCalls(load_shared_object(code), view_tensor)
    except (OSError, ImportError, Error):
        return None


def _view_tensor() -> int | None:
    """The C function that describes a tensor as DLPack does, and copies nothing."""
    capsule = getattr(Tensor, "__dlpack_c_exchange_api__", None)
    unwrap = ctypes.PYFUNCTYPE(POINTER(_ExchangeApi), py_object, ctypes.c_char_p)
    try:
        api = unwrap(("PyCapsule_GetPointer", ctypes.pythonapi))(capsule, b"dlpack_exchange_api").contents
    except (ValueError, AttributeError):
        return None
    return api.view_tensor if api.version[0] == _DLPACK_MAJOR else None
