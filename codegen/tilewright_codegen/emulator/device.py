"""The emulator as a device: it runs a library's GPU kernels, from their sources, on memory of the host."""

import contextlib
import ctypes
import functools
import time
from collections.abc import Callable, Iterator

import numpy as np
from numpy.typing import NDArray

from tilewright.devices.base import Launcher, Location
from tilewright.errors import DeviceError, LibraryError
from tilewright.manifest import Manifest
from tilewright.manifest.launches import ArgumentPacker, Launch

from ..targets import Target
from .kernel import EmulatedKernel

_ALIGNMENT = 256
_POISON = 0xFF  # NaN in every float type but f8e4m3fnuz, and -1 in the integers

_kernel = functools.cache(EmulatedKernel)  # loaded code stays loaded anyway


def source_of(manifest: Manifest, target: str, launch: Launch) -> str:
    """The source of a launch's kernel. A library that was only generated has no binary to say which file it is."""
    known = manifest.files.get(launch.binary or "", {}).get("source")
    named = (path for path in manifest.files if path.startswith(f"sources/{target}/{launch.symbol[:100]}"))
    for path in [known] if known else named:
        source = manifest.read(path).decode()
        if f" {launch.symbol}(" in source:
            return source
    raise LibraryError(f"{manifest.folder} has no source for {launch.symbol}")


class EmulatedDevice:
    """One GPU of a target. Work runs at once, so streams mean nothing to it."""

    place = Location("emulated")

    def __init__(self, target: Target) -> None:
        self.target = target
        self.name = f"emulated {target.name}"
        self.targets = (target.name,)
        self.units = target.units
        self.shared_limit = target.shared_bytes
        self._allocations: dict[int, NDArray[np.uint8]] = {}

    @property
    def buffers(self) -> list[tuple[int, int]]:
        return [(address, address + len(memory)) for address, memory in self._allocations.copy().items()]

    def launcher(self, manifest: Manifest, target: str, launch: Launch) -> Launcher:
        kernel = _kernel(source_of(manifest, target, launch), launch.symbol, self.target)
        pack = ArgumentPacker(launch)

        def run(addresses: tuple[int, ...], stream: int) -> None:
            kernel.run(launch.grid, launch.block, launch.shared_bytes, pack(addresses), self.buffers)

        return run

    def allocate(self, size: int, stream: int) -> int:
        try:
            memory = np.full(size + _ALIGNMENT, _POISON, np.uint8)
        except MemoryError:
            raise DeviceError(f"{self.name}: the host has no room for {size:,} bytes") from None
        padding = -memory.ctypes.data % _ALIGNMENT
        address: int = memory.ctypes.data + padding
        self._allocations[address] = memory[padding : padding + size]
        return address

    def free(self, address: int, stream: int) -> None:
        del self._allocations[address]

    def upload(self, address: int, host_address: int, size: int, stream: int) -> None:
        ctypes.memmove(self._checked(address, size), host_address, size)

    def download(self, host_address: int, address: int, size: int, stream: int) -> None:
        ctypes.memmove(host_address, self._checked(address, size), size)

    def copy(self, address: int, source: int, size: int, stream: int) -> None:
        ctypes.memmove(self._checked(address, size), self._checked(source, size), size)

    def synchronize(self, stream: int) -> None:
        pass

    @contextlib.contextmanager
    def stopwatch(self, enqueue: Callable[[int], None]) -> Iterator[Callable[[], float]]:
        """The time is the emulation's, and says nothing of a GPU."""

        def run() -> float:
            start = time.perf_counter()
            enqueue(0)
            return time.perf_counter() - start

        yield run

    def _checked(self, address: int, size: int) -> int:
        if size and not any(begin <= address and address + size <= end for begin, end in self.buffers):
            raise DeviceError(f"{self.name}: a copy of {size:,} bytes at {address:#x} leaves its allocation")
        return address
