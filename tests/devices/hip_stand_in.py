"""A stand-in for libamdhip64.so with two GPUs. Each exported function passes its arguments to a method here.

It is as strict as HIP's documentation, takes argument sizes from the code object, and runs kernels in the emulator.
"""

import collections
import ctypes
import hashlib
import itertools
import math
import struct
import time
import traceback

from tilewright.manifest import Manifest
from tilewright_codegen.compile.clang import read_code_object
from tilewright_codegen.emulator.device import EmulatedDevice
from tilewright_codegen.emulator.kernel import EmulatedKernel
from tilewright_codegen.targets import find_target

GPUS = (("Stand-in Radeon", "gfx1100", 48), ("Stand-in Instinct", "gfx942:sramecc+:xnack-", 228))
INVALID_VALUE, OUT_OF_MEMORY, NO_DEVICE, INVALID_IMAGE, LAUNCH_FAILURE = 1, 2, 100, 200, 719
HOST_TO_DEVICE, DEVICE_TO_HOST, DEVICE_TO_DEVICE = 1, 2, 3
DISPATCH = ctypes.CFUNCTYPE(ctypes.c_int, ctypes.c_char_p, ctypes.POINTER(ctypes.c_uint64))


def library_source():
    """HIP's functions here take only integers and pointers, at most 11."""
    names = [name for name in vars(StandIn) if name.startswith("hip")]
    parameters, values = (", ".join(f"{kind}a{i}" for i in range(11)) for kind in ("long ", ""))
    functions = (
        f'int {name}({parameters}) {{ long a[] = {{{values}}}; return dispatch("{name}", a); }}' for name in names
    )
    return f'extern "C" {{ int (*dispatch)(const char*, long*); {" ".join(functions)} }}'


def store(address, layout, *values):
    ctypes.memmove(address, struct.pack(layout, *values), struct.calcsize(layout))


def low(value):
    """The upper half of a 32-bit argument's register is undefined."""
    return value & 0xFFFFFFFF


class StandIn:
    def __init__(self, path, folder):
        self.manifest = Manifest(folder)
        self.memories = [EmulatedDevice(find_target(arch.partition(":")[0])) for _, arch, _ in GPUS]
        self.current, self.last_error, self.capture_mode = 0, 0, 0
        self.version = 60443482  # ROCm 6.4
        self.failures = {}  # function -> status
        self.capacity = math.inf  # of each GPU's memory
        self.waits = []  # (stream, the stream whose event it waited for)
        self.calls = collections.Counter()
        self.launches = []  # (device, stream, symbol)
        self.objects, self.capturing = {}, {}
        self._handles = itertools.count(0x1000, 0x10)
        self._callback = DISPATCH(self._dispatch)
        pointer = ctypes.c_void_p.in_dll(ctypes.CDLL(str(path)), "dispatch")
        pointer.value = ctypes.cast(self._callback, ctypes.c_void_p).value

    def _dispatch(self, name, arguments):
        method = getattr(self, name.decode())
        self.calls[method.__name__] += 1
        try:
            status = self.failures.get(method.__name__) or method(*arguments[: method.__code__.co_argcount - 1]) or 0
        except Exception:
            traceback.print_exc()
            status = INVALID_VALUE
        self.last_error = status or self.last_error
        return status

    def _create(self, address, value):
        handle = next(self._handles)
        self.objects[handle] = self.current, value
        store(address, "Q", handle)

    def _own(self, handle):
        device, value = self.objects[handle]
        assert device == self.current, "a handle of another device"
        return value

    def _enqueue(self, stream, work):
        if stream:
            assert self._own(stream) == "stream"
        if stream in self.capturing:
            self.capturing[stream].append(work)
        else:
            work()

    def _destroy(self, handle):
        del self.objects[handle]

    hipStreamDestroy = hipEventDestroy = hipGraphDestroy = hipGraphExecDestroy = hipModuleUnload = _destroy

    def hipGetLastError(self):
        self.last_error = 0

    def hipRuntimeGetVersion(self, version):
        store(version, "i", self.version)

    def hipGetDeviceCount(self, count):
        store(count, "i", len(GPUS))

    def hipGetDevice(self, ordinal):
        store(ordinal, "i", self.current)

    def hipSetDevice(self, ordinal):
        assert low(ordinal) < len(GPUS)
        self.current = low(ordinal)

    def hipGetDevicePropertiesR0600(self, properties, ordinal):
        name, arch, units = GPUS[low(ordinal)]
        for offset, layout, value in (
            (0, "256s", name.encode()),
            (296, "Q", 65536),
            (388, "i", units),
            (1160, "256s", arch.encode()),
        ):
            store(properties + offset, layout, value)

    def hipMalloc(self, address, size):
        memory = self.memories[self.current]
        if size + sum(end - begin for begin, end in memory.buffers) > self.capacity:
            return OUT_OF_MEMORY
        return store(address, "Q", memory.allocate(size, 0))

    def hipFree(self, address):
        self.memories[self.current].free(address, 0)

    def hipMallocAsync(self, address, size, stream):
        assert stream in self.capturing, "ROCm's pools are trusted only with a graph's memory"
        store(address, "Q", self.memories[self.current].allocate(size, stream))

    def hipFreeAsync(self, address, stream):
        assert stream in self.capturing  # and the graph keeps it

    def hipMemcpyAsync(self, to, source, size, kind, stream):
        memory = self.memories[self.current]
        copy = {HOST_TO_DEVICE: memory.upload, DEVICE_TO_HOST: memory.download, DEVICE_TO_DEVICE: memory.copy}[
            low(kind)
        ]
        self._enqueue(stream, lambda: copy(to, source, size, stream))

    def hipModuleLoadData(self, module, image):
        sections_at, section_bytes, sections = struct.unpack("40xQ10xHH", ctypes.string_at(image, 62))
        data = ctypes.string_at(image, sections_at + section_bytes * sections)
        if f"amdhsa--{self.memories[self.current].target.name}".encode() not in data:
            return INVALID_IMAGE
        entry = next(
            each for each in self.manifest.files.values() if each["sha256"] == hashlib.sha256(data).hexdigest()
        )
        return self._create(module, (read_code_object(data), self.manifest.read(entry["source"]).decode()))

    def hipModuleGetFunction(self, function, module, name):
        (kernels, source), symbol = self._own(module), ctypes.string_at(name).decode()
        self._create(function, (kernels[symbol], EmulatedKernel(source, symbol, self.memories[self.current].target)))

    def hipModuleLaunchKernel(self, function, gx, gy, gz, bx, by, bz, shared_bytes, stream, parameters, extra):
        (metadata, kernel), memory = self._own(function), self.memories[self.current]
        grid, block = [low(size) for size in (gx, gy, gz)], [low(size) for size in (bx, by, bz)]
        assert not extra
        assert all(0 < blocks * threads < 2**32 for blocks, threads in zip(grid, block, strict=True))
        assert max(grid[1:]) <= 65535
        assert math.prod(block) <= 1024
        assert low(shared_bytes) + metadata.resources.shared_bytes <= 65536
        # As HIP does, take each argument's size and place from the code object. The caller's must be the same.
        pointers = (ctypes.c_uint64 * len(metadata.arguments)).from_address(parameters)
        assert [pointer - pointers[0] for pointer in pointers] == [offset for offset, _ in metadata.arguments]
        arguments = b""
        for pointer, (offset, size) in zip(pointers, metadata.arguments, strict=True):
            arguments = arguments.ljust(offset, b"\xff") + ctypes.string_at(pointer, size)
        self.launches.append((self.current, stream, kernel.symbol))
        self._enqueue(stream, lambda: kernel.run(grid, block, low(shared_bytes), arguments, memory.buffers))

    def hipStreamCreate(self, stream):
        self._create(stream, "stream")

    def hipStreamSynchronize(self, stream):
        assert stream not in self.capturing

    def hipStreamIsCapturing(self, stream, status):
        store(status, "i", stream in self.capturing)

    def hipThreadExchangeStreamCaptureMode(self, mode):
        wanted = ctypes.c_int.from_address(mode)
        self.capture_mode, wanted.value = wanted.value, self.capture_mode

    def hipStreamWaitEvent(self, stream, event, flags):
        self.waits.append((stream, self._own(event)[-1][0]))

    def hipStreamBeginCapture(self, stream, mode):
        assert self._own(stream) == "stream"
        self.capturing[stream] = []

    def hipStreamEndCapture(self, stream, graph):
        self._create(graph, self.capturing.pop(stream))

    def hipGraphInstantiateWithFlags(self, replay, graph, flags):
        self._create(replay, self._own(graph))

    def hipGraphLaunch(self, replay, stream):
        for work in self._own(replay):
            self._enqueue(stream, work)

    def hipEventCreate(self, event):
        self._create(event, [])

    def hipEventCreateWithFlags(self, event, flags):
        self._create(event, [])

    def hipEventRecord(self, event, stream):
        self._own(event).append((stream, time.perf_counter()))

    def hipEventSynchronize(self, event):
        assert self._own(event)

    def hipEventElapsedTime(self, milliseconds, start, end):
        store(milliseconds, "f", 1000 * (self._own(end)[-1][1] - self._own(start)[-1][1]))
