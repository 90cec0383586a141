"""What the runtime needs of a device."""

import ctypes
from collections.abc import Callable, Mapping
from contextlib import AbstractContextManager
from typing import Any, NamedTuple, Protocol, runtime_checkable

from ..errors import DeviceError
from ..manifest import Manifest
from ..manifest.launches import Launch

#: Enqueues a launch, given the call's addresses (see `recipes.buffer_slots`) and a stream.
Launcher = Callable[[tuple[int, ...], int], None]

#: Gives an object that owns this many bytes until it is dropped, and their address.
Scratch = Callable[[int], tuple[Any, int]]

#: A GPU keeps freed memory up to this size, so that the next call need not map it again.
KEPT_BYTES = 2**30


class Location(NamedTuple):
    """Whose memory an array is in: `cpu`, `cuda` or `hip`, and which device of that kind."""

    kind: str
    ordinal: int = 0

    def __str__(self) -> str:
        return self.kind if self.kind == "cpu" else f"{self.kind}:{self.ordinal}"


HOST = Location("cpu")


class Entry(NamedTuple):
    """A loaded launch as addresses, for C code that makes it: the `function` that launches, and its `kernel`."""

    function: int
    kernel: int
    #: Gives the error for a status other than 0. What `driver` points to lasts as long as this does.
    failure: Callable[[int], DeviceError]
    #: For CUDA: the launch's `config`, its `context`, and the driver's other functions.
    driver: Mapping[str, int]


def function_address(function: "ctypes._CData") -> int:
    return ctypes.cast(function, ctypes.c_void_p).value or 0


@runtime_checkable
class HasEntries(Protocol):
    """A device whose launches C can make."""

    def entry(self, manifest: Manifest, target: str, launch: Launch) -> Entry: ...


class Device(Protocol):
    """A CPU, a GPU or an emulator. No method changes the caller's current device; failures raise `DeviceError`.

    Streams are the driver's handles as integers, 0 being the default stream. A device without streams ignores them.
    """

    @property
    def place(self) -> Location:
        """Arrays that are elsewhere, on the host, are copied to the device and back."""

    @property
    def name(self) -> str:
        """The product's name, under which tuning records are kept."""

    @property
    def targets(self) -> tuple[str, ...]:
        """The architectures whose binaries it runs, its own first. A manifest says which each target needs."""

    @property
    def units(self) -> int:
        """Compute units; for the CPU, the threads that a call may use now."""

    @property
    def shared_limit(self) -> int:
        """The most shared memory that a block may have."""

    def launcher(self, manifest: Manifest, target: str, launch: Launch) -> Launcher:
        """Loads the binary, once, through `manifest.read`. The launcher may be called from several threads."""

    def allocate(self, size: int, stream: int) -> int:
        """Memory aligned to 256 bytes, for work that follows on the stream, which may be capturing a graph."""

    def free(self, address: int, stream: int) -> None:
        """Releases memory once the work before it on the stream is done."""

    def upload(self, address: int, host_address: int, size: int, stream: int) -> None:
        """Copies from the host, in order on the stream, and waits for the copy."""

    def download(self, host_address: int, address: int, size: int, stream: int) -> None:
        """Copies to the host, in order on the stream, and waits for the copy."""

    def copy(self, address: int, source: int, size: int, stream: int) -> None:
        """Copies within the device, in order on the stream."""

    def synchronize(self, stream: int) -> None: ...

    def stopwatch(self, enqueue: Callable[[int], None]) -> AbstractContextManager[Callable[[], float]]:
        """Gives a function that runs what `enqueue(stream)` enqueues and returns the seconds that it took.

        A GPU captures the work once as a graph and replays it between events.
        """
