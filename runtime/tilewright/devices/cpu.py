"""The CPU as a device: kernels are shared objects, and their grids run on one thread pool for the process."""

import ctypes
import itertools
import os
import platform
import re
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import lru_cache
from pathlib import Path
from typing import Any

import numpy as np

from ..caching import cached_property
from ..errors import DeviceError, OutOfMemoryError
from ..manifest import Manifest
from ..manifest.launches import ArgumentPacker, Launch
from .base import HOST, Entry, Launcher, function_address
from .cpu_targets import runnable_targets
from .memory_files import memory_file
from .openmp import share_threads_with_pytorch
from .threads import thread_count

_POOL_ENTRY = "tw_pool_v1_launch"
_ALIGNMENT = 256

_loads = itertools.count()


def load_shared_object(content: bytes, mode: int = ctypes.RTLD_LOCAL) -> ctypes.CDLL:
    """Loads from a private copy, so that nothing done to the library's folder later can reach running code."""
    # The loader hands back whatever it once loaded under a path, and descriptors are reused: spell each path anew.
    detour = f"{id(_loads):b}{next(_loads):032b}".replace("0", "/").replace("1", "./")
    with os.fdopen(memory_file("tilewright"), "wb") as copy:
        copy.write(content)
        copy.flush()
        try:
            return ctypes.CDLL(f"/proc/self/fd/{detour}{copy.fileno()}", mode)
        except OSError as error:
            raise DeviceError(f"a CPU kernel could not be loaded: {str(error).rpartition(': ')[2]}") from None


class CpuDevice:
    place = HOST
    shared_limit = 2**40

    def __init__(self) -> None:
        self.targets = runnable_targets()
        self._objects: dict[str, ctypes.CDLL] = {}
        self._pool: Any = None
        self._memory: dict[int, Any] = {}

    @cached_property
    def name(self) -> str:
        cpuinfo = Path("/proc/cpuinfo").read_text(encoding="utf-8")
        model = re.search(r"^(?:model name|CPU part)\s*: *(.+)", cpuinfo, re.MULTILINE)
        return f"{platform.machine()} {model[1].strip() if model else 'CPU'}"

    @property
    def units(self) -> int:
        return thread_count()

    def launcher(self, manifest: Manifest, target: str, launch: Launch) -> Launcher:
        entry = self.entry(manifest, target, launch)
        run_grid = self._pool
        kernel = ctypes.c_void_p.from_param(entry.kernel)  # else ctypes converts an argument at each call
        blocks, scratch_bytes = map(ctypes.c_int64.from_param, (launch.grid[0], launch.shared_bytes))
        threads = self.units
        pack = lru_cache(maxsize=8)(ArgumentPacker(launch))  # loops come back to the same buffers

        def run(addresses: tuple[int, ...], _stream: int) -> None:
            status = run_grid(kernel, pack(addresses), blocks, scratch_bytes, threads)
            if status:
                raise entry.failure(status)

        return run

    def entry(self, manifest: Manifest, target: str, launch: Launch) -> Entry:
        run_grid = self._pool_entry(manifest.read(manifest.targets[target].pool))
        content, digest = manifest.read(launch.binary), manifest.digest(launch.binary)
        if digest not in self._objects:
            self._objects[digest] = load_shared_object(content)
        return Entry(
            function_address(run_grid),
            function_address(self._objects[digest][launch.symbol]),
            lambda status: DeviceError(f"{launch.symbol} could not run: {os.strerror(status)}"),
            {},
        )

    def _pool_entry(self, content: bytes) -> Any:
        if self._pool is None:
            # Its symbol is global, so that the copies of this runtime inside packed libraries find the same pool.
            process = ctypes.CDLL(None)
            if not hasattr(process, _POOL_ENTRY):
                load_shared_object(content, ctypes.RTLD_GLOBAL)
            self._pool = process[_POOL_ENTRY]
        share_threads_with_pytorch()
        return self._pool

    def allocate(self, size: int, stream: int) -> int:
        try:
            memory = np.empty(size + _ALIGNMENT, np.uint8)
        except MemoryError:
            raise OutOfMemoryError(f"out of memory: {size:,} bytes could not be allocated") from None
        start: int = memory.ctypes.data
        address = start + -start % _ALIGNMENT
        self._memory[address] = memory
        return address

    def free(self, address: int, stream: int) -> None:
        del self._memory[address]

    def upload(self, address: int, host_address: int, size: int, stream: int) -> None:
        ctypes.memmove(address, host_address, size)

    def download(self, host_address: int, address: int, size: int, stream: int) -> None:
        ctypes.memmove(host_address, address, size)

    def copy(self, address: int, source: int, size: int, stream: int) -> None:
        ctypes.memmove(address, source, size)

    def synchronize(self, stream: int) -> None:
        """A launch returns when its work is done."""

    @contextmanager
    def stopwatch(self, enqueue: Callable[[int], None]) -> Iterator[Callable[[], float]]:
        def seconds() -> float:
            start = time.perf_counter()
            enqueue(0)
            return time.perf_counter() - start

        yield seconds


def device_count() -> int:
    return 1


def current_ordinal() -> int:
    return 0


def open_device(ordinal: int) -> CpuDevice:
    return CpuDevice()
