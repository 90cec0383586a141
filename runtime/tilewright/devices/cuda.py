"""NVIDIA GPUs, through the driver API, in each device's primary context: the one that PyTorch and CuPy use."""

import ctypes
import os
import struct
from array import array
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from functools import cache, lru_cache
from operator import itemgetter
from typing import Any

from ..caching import CACHE_SIZE, cached_property, remember
from ..errors import DeviceError, OutOfMemoryError
from ..manifest import Manifest
from ..manifest.launches import ArgumentPacker, CompactArguments, Launch, Parameter, Signature
from ..settings import dependent_launch
from .base import KEPT_BYTES, Entry, Launcher, Location, function_address

try:
    from cuda.bindings import driver
except ImportError as error:
    raise DeviceError("NVIDIA GPUs need the cuda-bindings package: install tilewright with its extra `cuda`") from error

_FIRST_DRIVERS = {12: 525, 13: 580}  # by the major version of CUDA that they serve
_REFUSED_BINARY = ("CUDA_ERROR_INVALID_IMAGE", "CUDA_ERROR_INVALID_SOURCE", "CUDA_ERROR_NO_BINARY_FOR_GPU")
_TENSOR_MAP_BYTES = 128
_KEPT_ARGUMENTS = 512  # the layers of a model share a launch, and each has addresses of its own
# A manifest that lists no devices has only sm_80, which runs on the later minor versions, and sm_90a.
_ARCHITECTURES = {(9, 0): ("sm_90a",), **{(8, minor): (f"sm_8{minor}", "sm_80") for minor in range(1, 10)}}
_ENTRY_SYMBOLS = {
    "current_context": "cuCtxGetCurrent",
    "encode_tiled": "cuTensorMapEncodeTiled",
    "encode_im2col": "cuTensorMapEncodeIm2col",
}

_CAPTURE_INFO = "cuStreamGetCaptureInfo_v2"  # the form that every driver has

#: For each mode of tensor map, the driver's function, and its inputs between `_TENSOR_INPUTS` and `_ACCESS_INPUTS`.
_MAP_MODES = {
    "tiled": ("cuTensorMapEncodeTiled", ["box"]),
    "im2col": ("cuTensorMapEncodeIm2col", ["lower_corner", "upper_corner", "channels_per_pixel", "pixels_per_column"]),
}
_TENSOR_INPUTS = "data_type", "rank", "dims", "strides"
_ACCESS_INPUTS = "element_strides", "interleave", "swizzle", "l2_promotion", "oob_fill"
#: The C types of the inputs that are arrays, as `struct` names them.
_ARRAY_TYPES = {
    "dims": "Q",
    "strides": "Q",
    "box": "I",
    "lower_corner": "i",
    "upper_corner": "i",
    "element_strides": "I",
}
#: A tensor map is aligned to its size, so this has room for one.
_TensorMapRoom = ctypes.c_char * (2 * _TENSOR_MAP_BYTES)

_Attribute = driver.CUdevice_attribute


def _call(function: Any, *arguments: Any) -> Any:
    status, *results = function(*arguments)
    if status:
        raise _failure(function.__name__, status)
    return results[0] if results else None


def _failure(what: str, status: Any) -> DeviceError:
    if _started_in() != os.getpid():
        return _forked()
    kind = OutOfMemoryError if status.name == "CUDA_ERROR_OUT_OF_MEMORY" else DeviceError
    return kind(f"{what} failed with {status.name}: {(driver.cuGetErrorString(status)[1] or b'').decode()}")


def _forked() -> DeviceError:
    return DeviceError("CUDA cannot be used in a process forked after GPU use; start it with the `spawn` method")


@cache
def _started_in() -> int:
    """Starts the driver, and gives the process that did."""
    try:
        (status,) = driver.cuInit(0)
    except (RuntimeError, OSError) as error:
        raise DeviceError(f"no NVIDIA driver was found ({error}); install driver 525 or later") from None
    if status == driver.CUresult.CUDA_ERROR_NOT_INITIALIZED:
        raise _forked()
    if status:
        raise DeviceError(f"no NVIDIA GPU can be used: cuInit gave {status.name}")
    _check_versions(_driver_version() // 1000, driver.CUDA_VERSION // 1000)
    return os.getpid()


@cache
def _driver_library() -> ctypes.CDLL:
    return ctypes.CDLL("libcuda.so.1")  # the one that the process has


def _driver_version() -> int:
    """The newest CUDA that the driver serves, as 1000 * major + 10 * minor."""
    return int(driver.cuDriverGetVersion()[1])


def _check_versions(served: int, bound: int) -> None:
    """Within a major version any driver will do, and so will a later one."""
    if served < 12:
        raise DeviceError(f"the NVIDIA driver serves CUDA {served}; install driver {_FIRST_DRIVERS[12]} or later")
    if bound < 12:
        raise DeviceError(f'cuda-bindings is for CUDA {bound}; upgrade it: pip install "cuda-bindings>=12.9,<14"')
    if served < bound:
        newer = f"driver {_FIRST_DRIVERS[bound]} or later" if bound in _FIRST_DRIVERS else "a newer driver"
        raise DeviceError(
            f"the NVIDIA driver serves CUDA {served}, but cuda-bindings is for CUDA {bound}. "
            f'Install {newer}, or pip install "cuda-bindings[all]=={served}.*"'
        )


def versions() -> str:
    driven, bound = (f"{each // 1000}.{each % 1000 // 10}" for each in (_driver_version(), driver.CUDA_VERSION))
    return f"driver for CUDA {driven}, cuda-bindings for CUDA {bound}"


def device_count() -> int:
    if _started_in() != os.getpid():
        raise _forked()
    return int(_call(driver.cuDeviceGetCount))


def current_ordinal() -> int:
    if not int(driver.cuCtxGetCurrent()[1] or 0):
        return 0  # asking anyway is an error, which compute-sanitizer reports
    status, device = driver.cuCtxGetDevice()
    return 0 if status else int(device)


def open_device(ordinal: int) -> "CudaDevice":
    if ordinal >= device_count():
        raise DeviceError(f"there is no CUDA device {ordinal}; this process sees {device_count()}")
    return CudaDevice(ordinal)


class CudaDevice:
    def __init__(self, ordinal: int) -> None:
        self.place = Location("cuda", ordinal)
        self._device = _call(driver.cuDeviceGet, ordinal)
        self.name = _call(driver.cuDeviceGetName, 256, self._device).partition(b"\0")[0].decode()
        self.units = self._attribute(_Attribute.CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT)
        self.shared_limit = self._attribute(_Attribute.CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_BLOCK_OPTIN)
        major = self._attribute(_Attribute.CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR)
        minor = self._attribute(_Attribute.CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR)
        self.targets = _ARCHITECTURES.get((major, minor), (f"sm_{major}{minor}",))
        self._functions: dict[tuple[str, str], Any] = {}
        #: The graph node that our latest dependent launch became, in a capture.
        self.own_node = ctypes.c_void_p()

    def _attribute(self, attribute: Any) -> int:
        return int(_call(driver.cuDeviceGetAttribute, attribute, self._device))

    @cached_property
    def context(self) -> Any:
        return _call(driver.cuDevicePrimaryCtxRetain, self._device)

    @contextmanager
    def current(self) -> Iterator[None]:
        """Makes the device current, and lets this thread load and allocate while a graph is being captured."""
        _call(driver.cuCtxPushCurrent, self.context)
        relaxed = driver.CUstreamCaptureMode.CU_STREAM_CAPTURE_MODE_RELAXED
        previous = _call(driver.cuThreadExchangeStreamCaptureMode, relaxed)
        try:
            yield
        finally:
            driver.cuThreadExchangeStreamCaptureMode(previous)
            driver.cuCtxPopCurrent()

    def launcher(self, manifest: Manifest, target: str, launch: Launch) -> Launcher:
        return _KernelLauncher(self, self._function(manifest, launch), launch).__call__

    def entry(self, manifest: Manifest, target: str, launch: Launch) -> Entry:
        return _KernelLauncher(self, self._function(manifest, launch), launch).entry()

    def _function(self, manifest: Manifest, launch: Launch) -> Any:
        content = manifest.read(launch.binary)
        key = manifest.digest(launch.binary), launch.symbol
        if key not in self._functions:
            with self.current():
                module = _load_module(content, launch)
                function = _call(driver.cuModuleGetFunction, module, launch.symbol.encode())
                attribute = driver.CUfunction_attribute
                static = _call(driver.cuFuncGetAttribute, attribute.CU_FUNC_ATTRIBUTE_SHARED_SIZE_BYTES, function)
                most = attribute.CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES
                _call(driver.cuFuncSetAttribute, function, most, self.shared_limit - static)
            self._functions[key] = function
        return self._functions[key]

    @cached_property
    def _pool(self) -> Any:
        properties = driver.CUmemPoolProps()
        properties.allocType = driver.CUmemAllocationType.CU_MEM_ALLOCATION_TYPE_PINNED
        properties.location.type = driver.CUmemLocationType.CU_MEM_LOCATION_TYPE_DEVICE
        properties.location.id = self.place.ordinal
        pool = _call(driver.cuMemPoolCreate, properties)
        threshold = driver.CUmemPool_attribute.CU_MEMPOOL_ATTR_RELEASE_THRESHOLD
        _call(driver.cuMemPoolSetAttribute, pool, threshold, driver.cuuint64_t(KEPT_BYTES))
        return pool

    def allocate(self, size: int, stream: int) -> int:
        with self.current():
            return int(_call(driver.cuMemAllocFromPoolAsync, max(size, 1), self._pool, stream))

    def free(self, address: int, stream: int) -> None:
        with self.current():
            _call(driver.cuMemFreeAsync, address, stream)

    def upload(self, address: int, host_address: int, size: int, stream: int) -> None:
        with self.current():
            _call(driver.cuMemcpyHtoDAsync, address, host_address, size, stream)
            _call(driver.cuStreamSynchronize, stream)

    def download(self, host_address: int, address: int, size: int, stream: int) -> None:
        with self.current():
            _call(driver.cuMemcpyDtoHAsync, host_address, address, size, stream)
            _call(driver.cuStreamSynchronize, stream)

    def copy(self, address: int, source: int, size: int, stream: int) -> None:
        with self.current():
            _call(driver.cuMemcpyDtoDAsync, address, source, size, stream)

    def synchronize(self, stream: int) -> None:
        with self.current():
            _call(driver.cuStreamSynchronize, stream)

    @contextmanager
    def stopwatch(self, enqueue: Callable[[int], None]) -> Iterator[Callable[[], float]]:
        with self.current(), ExitStack() as cleanup:

            def owned(destroy: Any, create: Any, *arguments: Any) -> Any:
                handle = _call(create, *arguments)
                cleanup.callback(destroy, handle)
                return handle

            stream = owned(driver.cuStreamDestroy, driver.cuStreamCreate, 0)
            start, end = (owned(driver.cuEventDestroy, driver.cuEventCreate, 0) for _ in range(2))
            _call(driver.cuStreamBeginCapture, stream, driver.CUstreamCaptureMode.CU_STREAM_CAPTURE_MODE_RELAXED)
            try:
                enqueue(int(stream))
            finally:
                graph = owned(driver.cuGraphDestroy, driver.cuStreamEndCapture, stream)
            replay = owned(driver.cuGraphExecDestroy, driver.cuGraphInstantiate, graph, 0)

            def seconds() -> float:
                _call(driver.cuEventRecord, start, stream)
                _call(driver.cuGraphLaunch, replay, stream)
                _call(driver.cuEventRecord, end, stream)
                _call(driver.cuEventSynchronize, end)
                return float(_call(driver.cuEventElapsedTime, start, end)) / 1000

            yield seconds


def _load_module(content: bytes, launch: Launch) -> Any:
    status, module = driver.cuModuleLoadData(content)
    if not status:
        return module
    error = _failure(f"loading {launch.binary}", status)
    if status.name in _REFUSED_BINARY and _driver_version() < 13000:
        advice = "build the library with the extra `cuda12` and no NVRTC 13, or install driver 580 or later"
        raise DeviceError(f"{error}. A driver for CUDA 12 cannot load what CUDA 13 compiled: {advice}")
    raise error


def _last_node(stream: int) -> int | None:
    """The node that a capturing stream's next one will follow, if there is just one."""
    status, nodes, count = ctypes.c_int(), ctypes.POINTER(ctypes.c_void_p)(), ctypes.c_size_t()
    wanted = ctypes.byref(status), None, None, ctypes.byref(nodes), ctypes.byref(count)
    failed = _driver_library()[_CAPTURE_INFO](ctypes.c_void_p(stream), *wanted)
    return nodes[0] if not failed and count.value == 1 else None


class _Parameters:
    """Room for a launch's arguments, and the `table` of their addresses that the driver reads."""

    def __init__(self, signature: Signature) -> None:
        self.buffer = ctypes.create_string_buffer(signature.packing.size)
        self._pointers = array("Q", [ctypes.addressof(self.buffer) + offset for offset in signature.offsets])
        self.table, _ = self._pointers.buffer_info()


@lru_cache(maxsize=CACHE_SIZE)
def _idle_parameters(signature: Signature) -> list[_Parameters]:
    """The driver copies the arguments, so the launches of all shapes share these. A thread takes one for a launch."""
    return []


class _KernelLauncher:
    """One launch, with its arguments kept ready for the addresses that it saw last."""

    def __init__(self, device: CudaDevice, function: Any, launch: Launch) -> None:
        self._device = device
        self._context = int(device.context)
        self._function = function
        self._launch = launch
        self._pack = ArgumentPacker(launch)
        arguments = launch.compact
        self._maps = arguments.in_use(maps) if (maps := arguments.signature.tensor_maps) else []
        self._dependent = bool(launch.attributes.get("dependent_launch")) and dependent_launch()
        #: By the stream, and whether the launch is dependent.
        self._configs: dict[tuple[int, bool], Any] = {}
        self._contents: dict[tuple[int, ...], bytes] = {}
        #: Tensor maps, by their offset among the arguments and their address.
        self._encoded: dict[tuple[int, int], bytes] = {}
        self._idle = _idle_parameters(arguments.signature)

    def __call__(self, addresses: tuple[int, ...], stream: int) -> None:
        if int(driver.cuCtxGetCurrent()[1] or 0) != self._context:
            with self._device.current():
                return self(addresses, stream)
        content = self._contents.get(addresses) or self._content(addresses)
        is_captured = stream and self._dependent and driver.cuStreamIsCapturing(stream)[1]
        # In a graph, a dependent launch gains only after a kernel that lets it start early.
        is_dependent = (_last_node(stream) or 0) == self._device.own_node.value if is_captured else self._dependent
        key = stream, is_dependent
        config = self._configs.get(key) or remember(self._configs, key, self._config(*key), _KEPT_ARGUMENTS)
        try:
            parameters = self._idle.pop()
        except IndexError:
            parameters = _Parameters(self._launch.compact.signature)
        parameters.buffer.raw = content
        (status,) = driver.cuLaunchKernelEx(config, self._function, parameters.table, 0)
        self._idle.append(parameters)
        if status:
            raise self._failure(status)
        if is_captured:
            self._device.own_node.value = _last_node(stream)
        return None

    def entry(self) -> Entry:
        library = _driver_library()
        others = {name: function_address(library[symbol]) for name, symbol in _ENTRY_SYMBOLS.items()}
        others |= {"config": self._entry_config.getPtr(), "context": self._context}
        if self._dependent:
            own_node = ctypes.addressof(self._device.own_node)
            others |= {"capture_info": function_address(library[_CAPTURE_INFO]), "own_node": own_node}
        return Entry(function_address(library.cuLaunchKernelEx), int(self._function), self._failure, others)

    @cached_property
    def _entry_config(self) -> Any:
        """C holds its address, so it stays out of the cache, which may be cleared."""
        return self._config(0, self._dependent)

    def _failure(self, status: int) -> DeviceError:
        return _failure(f"the launch of {self._launch.symbol}", driver.CUresult(status))

    def _content(self, addresses: tuple[int, ...]) -> bytes:
        content, arguments = self._pack.writable(addresses), self._launch.compact
        for parameter, slot, byte_offset in self._maps:
            if addresses[slot]:
                offset, address = key = parameter.offset, addresses[slot] + byte_offset
                mode = arguments.values[parameter.inputs["mode"]]
                tensor_map = self._encoded.get(key) or _map_encoder(parameter, mode)(arguments, address)
                content[offset : offset + _TENSOR_MAP_BYTES] = tensor_map
                if self._contents:  # many launches never see other addresses than their first
                    remember(self._encoded, key, tensor_map, _KEPT_ARGUMENTS * len(self._maps))
        return remember(self._contents, addresses, bytes(content), _KEPT_ARGUMENTS)

    def _config(self, stream: int, is_dependent: bool) -> Any:
        launch, config = self._launch, driver.CUlaunchConfig()
        config.gridDimX, config.gridDimY, config.gridDimZ = launch.grid
        config.blockDimX, config.blockDimY, config.blockDimZ = launch.block
        config.sharedMemBytes, config.hStream = launch.shared_bytes, stream
        attributes = _launch_attributes(launch.cluster, is_dependent)
        config.attrs, config.numAttrs = attributes, len(attributes)
        return config


@cache
def _launch_attributes(cluster: tuple[int, ...], is_dependent: bool) -> list[Any]:
    """They take longer to make than the rest of a configuration, which copies them."""
    attributes = []
    if cluster != (1, 1, 1):
        attributes.append(driver.CUlaunchAttribute())
        attributes[-1].id = driver.CUlaunchAttributeID.CU_LAUNCH_ATTRIBUTE_CLUSTER_DIMENSION
        sizes = attributes[-1].value.clusterDim
        sizes.x, sizes.y, sizes.z = cluster
    if is_dependent:
        attributes.append(driver.CUlaunchAttribute())
        attributes[-1].id = driver.CUlaunchAttributeID.CU_LAUNCH_ATTRIBUTE_PROGRAMMATIC_STREAM_SERIALIZATION
        attributes[-1].value.programmaticStreamSerializationAllowed = 1
    return attributes


@lru_cache(maxsize=CACHE_SIZE)
def _map_encoder(parameter: Parameter, mode: str) -> Callable[[CompactArguments, int], bytes]:
    """It calls the driver itself, since cuda-bindings wants an object for each size and stride."""
    symbol, own = _MAP_MODES[mode]
    places = {key: parameter.inputs[key] for key in (*_TENSOR_INPUTS, *own, *_ACCESS_INPUTS)}
    function, pick = _driver_library()[symbol], itemgetter(*places.values())
    arrays = [
        (index, struct.Struct(f"={place.stop - place.start}{_ARRAY_TYPES[key]}").pack)
        for index, (key, place) in enumerate(places.items())
        if isinstance(place, slice)
    ]

    def encode(arguments: CompactArguments, address: int) -> bytes:
        inputs, room = [*pick(arguments.values)], _TensorMapRoom()
        for index, pack in arrays:
            inputs[index] = pack(*inputs[index])
        inputs.insert(2, ctypes.c_void_p(address))  # after the type and the rank
        start = -ctypes.addressof(room) % _TENSOR_MAP_BYTES
        if status := function(ctypes.byref(room, start), *inputs):
            what = f"encoding the tensor map {parameter.name} from {arguments.record(parameter).value}"
            raise _failure(what, driver.CUresult(status))
        return room.raw[start : start + _TENSOR_MAP_BYTES]

    return encode
