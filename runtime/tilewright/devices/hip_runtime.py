"""Calls the HIP runtime that is already in the process, such as the private one in PyTorch's wheels, by hip-python."""

import ctypes
import functools
import os
import struct
from importlib import import_module
from pathlib import Path
from typing import Any

from ..errors import DeviceError, OutOfMemoryError
from .memory_files import memory_file

_LEAST_RUNTIME = (6, 0)  # the first with the layout of device properties that hip-python asks for
_DT_NEEDED, _DT_STRTAB, _DT_SYMTAB, _DT_STRSZ, _DT_SONAME = 1, 5, 6, 10, 14
_PT_LOAD, _PT_DYNAMIC, _PT_GNU_STACK = 1, 2, 0x6474E551


def only_runtime() -> str | None:
    """The path of the process's HIP runtime, if it has one. Two would not know each other's memory and streams."""
    mapped = (line.split(maxsplit=5)[-1] for line in os.fsdecode(Path("/proc/self/maps").read_bytes()).splitlines())
    paths = sorted({path for path in mapped if path.rpartition("/")[2].startswith("libamdhip64")})
    if len(paths) > 1:
        raise DeviceError(
            f"this process has two HIP runtimes, {' and '.join(paths)}. Import PyTorch, or whatever brings its own, "
            "before the first GPU call, so that tilewright uses that one"
        )
    return paths[0] if paths else None


@functools.cache
def binding() -> Any:
    """hip-python's `hip` module. Its first call opens the runtime."""
    try:
        from hip import hip
    except ImportError as error:
        raise DeviceError(
            "AMD GPUs need hip-python, which exists for x86-64 Linux: install the extra `hip` (pip install hip-python)"
        ) from error
    if path := only_runtime():
        _alias(_name_opened_by(hip), os.fsencode(path))
    return hip


def call(function: Any, *arguments: Any, doing: str = "") -> Any:
    """Calls a function of `binding()` and gives its result, or raises for its status."""
    if _started_in() != os.getpid():
        raise DeviceError("HIP cannot be used in a process forked after GPU use; start it with the `spawn` method")
    status, *results = function(*arguments)
    if int(status):
        binding().hipGetLastError()  # or the next library to ask, such as PyTorch, would take the error for its own
        kind = OutOfMemoryError if status.name in ("hipErrorOutOfMemory", "hipErrorMemoryAllocation") else DeviceError
        raise kind(f"{doing or function.__name__} failed with {status.name}")
    return results[0] if results else None


@functools.cache
def _started_in() -> int:
    """Starts the runtime, and gives the process that did."""
    try:
        status, count = binding().hipGetDeviceCount()
    except RuntimeError as error:
        raise DeviceError(
            f"no HIP runtime was found ({error}). Install ROCm and put its lib folder on LD_LIBRARY_PATH, or import "
            "PyTorch for ROCm first. Without an AMD GPU, use --emulate"
        ) from None
    only_runtime()
    version = runtime_version()
    if version and version < _LEAST_RUNTIME:
        raise DeviceError(f"the HIP runtime is version {version[0]}.{version[1]}; install ROCm 6.0 or later")
    if int(status) or not count:
        raise DeviceError(
            f"the HIP runtime sees no AMD GPU ({status.name}). Check that `rocminfo` lists it, that you may open "
            "/dev/kfd (group `render`), and HIP_VISIBLE_DEVICES. Without an AMD GPU, use --emulate"
        )
    return os.getpid()


def runtime_version() -> tuple[int, int] | None:
    """HIP's major and minor version, if the runtime tells them."""
    try:
        status, version = binding().hipRuntimeGetVersion()
    except RuntimeError:
        return None
    return None if int(status) else (version // 10_000_000, version // 100_000 % 100)


def _name_opened_by(hip: Any) -> bytes:
    if hip.__name__ == "hip.hip":  # version 7
        return b"libamdhip64.so"
    return bytes(import_module("rocm.bindings.util.paths").get_library_path("amdhip64"))


def _alias(name: bytes, path: bytes) -> None:
    """Makes `dlopen(name)` give the symbols of the loaded library at `path`.

    hip-python takes no path or handle. But the loader first looks among loaded objects for one of that name, and finds
    symbols in an object's dependencies. So load an empty object that has the name and depends on the library.
    """
    strings = b"\0" + name + b"\0" + path + b"\0"
    dynamic_at, symbols_at, strings_at = 232, 328, 352  # after the header and three segments, six tags and one symbol
    tags = (_DT_SONAME, 1, _DT_NEEDED, len(name) + 2, _DT_SYMTAB, symbols_at, _DT_STRTAB, strings_at)
    size, read_write = strings_at + len(strings), 6
    segments = ((_PT_LOAD, 0, size, 4096), (_PT_DYNAMIC, dynamic_at, 96, 8), (_PT_GNU_STACK, 0, 0, 16))
    image = [
        struct.pack("<16s2HI3QI6H", b"\x7fELF\2\1\1", 3, 62, 1, 0, 64, 0, 0, 64, 56, 3, 0, 0, 0),  # shared, x86-64
        *(
            struct.pack("<2I6Q", kind, read_write, at, at, at, length, length, align)
            for kind, at, length, align in segments
        ),
        struct.pack("<10Q40x", *tags, _DT_STRSZ, len(strings)),
        strings,
    ]
    descriptor = memory_file("tilewright-hip-alias")  # stays open: the loader knows the object by this path
    os.write(descriptor, b"".join(image))
    ctypes.CDLL(f"/proc/self/fd/{descriptor}")
