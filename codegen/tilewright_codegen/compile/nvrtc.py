"""Compiles for NVIDIA GPUs with NVRTC, which needs no GPU and no driver."""

import functools
import io
import os
import re
import struct
import threading
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from .binary import Binary, CompiledKernel, CompileError, Resources

_FLAGS = ("--std=c++17", "--fmad=false", "--minimal", "--ptxas-options=--verbose")
_LEAST_VERSION = (12, 8)  # the first that knows sm_100 and sm_120
_FIRST_WITH_CACHE = (12, 9)
_SIZED_RECORD = 4  # the kind of .nv.info record whose header gives the length of a body
_PARAMETER_ATTRIBUTE = 0x17

# NVRTC is loaded before its built-ins. A second thread that found it loaded meanwhile would compile without them.
_loading = threading.Lock()
os.register_at_fork(before=_loading.acquire, after_in_parent=_loading.release, after_in_child=_loading.release)


@functools.cache
def _nvrtc() -> tuple[tuple[int, int], Path]:
    """The version and the file of the NVRTC that cuda-bindings finds."""
    try:
        from cuda.bindings import nvrtc
        from cuda.pathfinder import load_nvidia_dynamic_lib

        with _loading:
            library = Path(load_nvidia_dynamic_lib("nvrtc").abs_path)
            _, major, minor = nvrtc.nvrtcVersion()
    except (ImportError, RuntimeError) as error:
        raise CompileError('NVIDIA targets need NVRTC: install the extra `cuda` (pip install ".[cuda]")') from error
    if (major, minor) < _LEAST_VERSION:
        raise CompileError(f"NVIDIA targets need NVRTC 12.8 or later, but {library} is {major}.{minor}; upgrade it")
    return (major, minor), library


@functools.cache
def nvrtc_version() -> str:
    (major, minor), library = _nvrtc()
    return f"NVRTC {major}.{minor} ({library.stat().st_size:,} bytes)"  # the size tells patch releases apart


def _common_flags() -> tuple[str, ...]:
    """The resource report is ptxas's log, which a hit in NVRTC's own cache would skip."""
    return (*_FLAGS, "--no-cache") if _nvrtc()[0] >= _FIRST_WITH_CACHE else _FLAGS


@dataclass(frozen=True)
class CudaCompiler:
    flags: tuple[str, ...]

    @property
    def version(self) -> str:
        return nvrtc_version()

    @property
    def identity(self) -> str:
        return repr((self.version, _common_flags(), self.flags))

    def compile(self, source: str) -> Binary:
        from cuda.bindings import nvrtc

        (program,) = _checked(nvrtc.nvrtcCreateProgram(source.encode(), b"kernel.cu", 0, [], []))
        try:
            flags = [flag.encode() for flag in (*_common_flags(), *self.flags)]
            (status,) = nvrtc.nvrtcCompileProgram(program, len(flags), flags)
            log = _fetch(program, nvrtc.nvrtcGetProgramLogSize, nvrtc.nvrtcGetProgramLog).decode().rstrip("\0\n")
            if status:
                raise CompileError(f"NVRTC failed with {status.name}:\n{log}")
            cubin = _fetch(program, nvrtc.nvrtcGetCUBINSize, nvrtc.nvrtcGetCUBIN)
            ptx = _fetch(program, nvrtc.nvrtcGetPTXSize, nvrtc.nvrtcGetPTX).decode().rstrip("\0")
        finally:
            nvrtc.nvrtcDestroyProgram(program)
        kernels = {symbol: CompiledKernel(used, _parameters(cubin, symbol)) for symbol, used in _resources(log)}
        return Binary(cubin, f"{ptx}\n/* ptxas reported:\n{log}\n*/\n", kernels)


def _checked(result: tuple[Any, ...]) -> tuple[Any, ...]:
    if result[0]:
        raise CompileError(f"NVRTC failed with {result[0].name}")
    return result[1:]


def _fetch(program: object, get_size: Callable[..., Any], get_bytes: Callable[..., Any]) -> bytes:
    buffer = bytearray(*_checked(get_size(program)))
    _checked(get_bytes(program, buffer))
    return bytes(buffer)


def _resources(log: str) -> Iterator[tuple[str, Resources]]:
    for report in log.split("Compiling entry function '")[1:]:
        counts = re.findall(r"(\d+) (?:bytes )?(registers|smem|spill stores|stack frame)", report)
        used = {name: int(count) for count, name in reversed(counts)}  # the entry comes before its callees
        resources = Resources(used["registers"], used.get("smem", 0), used["spill stores"], used["stack frame"])
        yield report.partition("'")[0], resources


def _parameters(cubin: bytes, symbol: str) -> list[list[int]]:
    """The offset and size of each parameter, from the records that the driver reads."""
    from elftools.elf.elffile import ELFFile

    section = ELFFile(io.BytesIO(cubin)).get_section_by_name(f".nv.info.{symbol}")
    records = io.BytesIO(section.data() if section else b"")
    parameters = []
    while header := records.read(4):
        kind, attribute, length = struct.unpack("<BBH", header)
        body = records.read(length) if kind == _SIZED_RECORD else b""
        if attribute == _PARAMETER_ATTRIBUTE:
            _, _, offset, flags = struct.unpack("<IHHI", body)
            parameters.append([offset, flags >> 18])
    return sorted(parameters)
