"""AMD GPUs, through hip-python 7 or 10."""

import ctypes
import inspect
import os
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

from ..errors import DeviceError
from ..manifest import Manifest
from ..manifest.launches import ArgumentPacker, Launch
from .base import Launcher, Location
from .hip_memory import HipMemory
from .hip_runtime import binding, call, only_runtime, runtime_version

hip = binding()


def device_count() -> int:
    return int(call(hip.hipGetDeviceCount))


def current_ordinal() -> int:
    return int(call(hip.hipGetDevice))


def versions() -> str:
    version = runtime_version()
    return f"HIP {version[0]}.{version[1]}" if version else "HIP of unknown version"


def open_device(ordinal: int) -> "HipDevice":
    if ordinal >= device_count():
        raise DeviceError(f"there is no HIP device {ordinal}; this process sees {device_count()}")
    return HipDevice(ordinal)


def _properties(ordinal: int) -> Any:
    if len(inspect.signature(hip.hipGetDeviceProperties).parameters) == 1:
        return call(hip.hipGetDeviceProperties, ordinal)
    properties = hip.hipDeviceProp_t()  # version 7 fills an argument
    call(hip.hipGetDeviceProperties, properties, ordinal)
    return properties


def _text(value: str | bytes) -> str:
    return os.fsdecode(value).partition("\0")[0]


class HipDevice:
    def __init__(self, ordinal: int) -> None:
        properties = _properties(ordinal)
        self.place = Location("hip", ordinal)
        self.targets = (_text(properties.gcnArchName).partition(":")[0],)  # binaries run with any of the features
        self.name = _text(properties.name) or self.targets[0]
        self.units = int(properties.multiProcessorCount)
        self.shared_limit = int(properties.sharedMemPerBlock)
        self._functions: dict[tuple[str, str], tuple[Any, bytes]] = {}
        self._memory = HipMemory(self.name)

    @contextmanager
    def current(self) -> Iterator[None]:
        previous = current_ordinal()
        call(hip.hipSetDevice, self.place.ordinal)
        try:
            yield
        finally:
            call(hip.hipSetDevice, previous)

    def launcher(self, manifest: Manifest, target: str, launch: Launch) -> Launcher:
        function, pack = self._function(manifest, launch), ArgumentPacker(launch)
        offsets = launch.compact.signature.offsets
        pointer_array = ctypes.c_uint64 * len(offsets)
        shape, doing = (*launch.grid, *launch.block, launch.shared_bytes), f"the launch of {launch.symbol}"

        def enqueue(addresses: tuple[int, ...], stream: int) -> None:
            if current_ordinal() != self.place.ordinal:
                with self.current():
                    return enqueue(addresses, stream)
            content = ctypes.create_string_buffer(pack(addresses))
            base = ctypes.addressof(content)
            pointers = pointer_array(*[base + offset for offset in offsets])
            call(hip.hipModuleLaunchKernel, function, *shape, stream, ctypes.addressof(pointers), None, doing=doing)
            return None

        return enqueue

    def _function(self, manifest: Manifest, launch: Launch) -> Any:
        content = manifest.read(launch.binary)
        key = manifest.digest(launch.binary), launch.symbol
        if key not in self._functions:
            only_runtime()  # a second one may have come since the start
            with self.current():
                module = call(hip.hipModuleLoadData, content, doing=f"loading {launch.binary} on {self.name}")
                function = call(
                    hip.hipModuleGetFunction, module, launch.symbol.encode(), doing=f"finding {launch.symbol}"
                )
            self._functions[key] = function, content  # the runtime may read the code object again later
        return self._functions[key][0]

    def allocate(self, size: int, stream: int) -> int:
        with self.current():
            return self._memory.allocate(max(size, 1), stream)

    def free(self, address: int, stream: int) -> None:
        with self.current():
            self._memory.free(address, stream)

    def upload(self, address: int, host_address: int, size: int, stream: int) -> None:
        self._copy(address, host_address, size, hip.hipMemcpyKind.hipMemcpyHostToDevice, stream)
        self.synchronize(stream)

    def download(self, host_address: int, address: int, size: int, stream: int) -> None:
        self._copy(host_address, address, size, hip.hipMemcpyKind.hipMemcpyDeviceToHost, stream)
        self.synchronize(stream)

    def copy(self, address: int, source: int, size: int, stream: int) -> None:
        self._copy(address, source, size, hip.hipMemcpyKind.hipMemcpyDeviceToDevice, stream)

    def _copy(self, address: int, source: int, size: int, kind: Any, stream: int) -> None:
        with self.current():
            call(hip.hipMemcpyAsync, address, source, size, kind, stream)

    def synchronize(self, stream: int) -> None:
        with self.current():
            call(hip.hipStreamSynchronize, stream)

    @contextmanager
    def stopwatch(self, enqueue: Callable[[int], None]) -> Iterator[Callable[[], float]]:
        with self.current(), ExitStack() as cleanup:

            def owned(destroy: Any, handle: Any) -> Any:
                cleanup.callback(call, destroy, handle)
                return handle

            stream = owned(hip.hipStreamDestroy, call(hip.hipStreamCreate))
            start, end = (owned(hip.hipEventDestroy, call(hip.hipEventCreate)) for _ in range(2))
            call(hip.hipStreamBeginCapture, stream, hip.hipStreamCaptureMode.hipStreamCaptureModeRelaxed)
            try:
                enqueue(int(stream))
            finally:
                graph = owned(hip.hipGraphDestroy, call(hip.hipStreamEndCapture, stream))
            replay = owned(hip.hipGraphExecDestroy, call(hip.hipGraphInstantiateWithFlags, graph, 0))

            def seconds() -> float:
                call(hip.hipEventRecord, start, stream)
                call(hip.hipGraphLaunch, replay, stream)
                call(hip.hipEventRecord, end, stream)
                call(hip.hipEventSynchronize, end)
                return float(call(hip.hipEventElapsedTime, start, end)) / 1000

            yield seconds
