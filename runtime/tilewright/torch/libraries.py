"""Recognises libraries, and numbers them, since an operator's arguments can only be tensors and plain values."""

import ctypes
import os
import sys
import zlib
from types import ModuleType

import torch

from ..errors import ArgumentError, ArgumentTypeError
from ..library import Library, load

DEFAULT = 0

_libraries: dict[int, Library] = {}
_handles: dict[int, int] = {}  # by a library's `id`


def set_library(library: Library) -> None:
    """Sets the library of calls that name none. Until then it is `TILEWRIGHT_LIBRARY`, else `generated/lib`."""
    _libraries[DEFAULT] = checked(library)


def handle_of(library: Library | None) -> int:
    """The library stays loaded from here on, because a compiled graph may hold its number."""
    return DEFAULT if library is None else _keep(id(library))


def _keep(identity: int) -> int:
    """Takes the `id` of an object that the caller holds, since PyTorch 2.11 passes only plain values here."""
    if _handles.get(identity) not in _libraries:
        library = checked(ctypes.cast(identity, ctypes.py_object).value)
        # The same program gets the same number in each process, so that Inductor's cache knows its graphs again.
        handle = 1 + zlib.crc32(" ".join(library.manifest.by_name).encode())
        while _libraries.setdefault(handle, library) is not library:
            handle += 1
        _handles[identity] = handle
    return _handles[identity]


torch.compiler.assume_constant_result(_keep)  # so it runs while a graph is traced, and not after the graph


def library_of(handle: int) -> Library:
    if handle == DEFAULT and DEFAULT not in _libraries:
        set_library(load(os.environ.get("TILEWRIGHT_LIBRARY") or "generated/lib"))
    if handle not in _libraries:
        raise ArgumentError("this graph or model names a library of another process; compile or accelerate it again")
    return _libraries[handle]


def checked(library: Library) -> Library:
    runtime_of(library)
    return library


def runtime_of(library: object) -> ModuleType:
    """The package that a library comes from. A packed wheel has a copy of it, with classes and errors of its own."""
    for kind in type(library).__mro__:
        package = sys.modules.get(kind.__module__.rpartition(".")[0])
        if package and getattr(package, "Library", None) is kind and hasattr(package, "UnservedError"):
            return package
    raise ArgumentTypeError(f"expected a library, as `load` gives it, not {type(library).__name__}")
