"""Any other array that speaks DLPack. NumPy's own importer refuses bf16, fp8 and GPUs, so the capsule is read here."""

import ctypes
from collections.abc import Hashable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any

from ..devices import HOST, Location, device_at
from ..dtypes import ARRAY_NAMES, ITEMSIZE
from ..errors import ArgumentError, ArgumentTypeError
from ..operand import dense_strides
from ..problems import Operand
from . import numpy_arrays
from .base import Description, Framework, address_alignment

#: By DLDeviceType: the CPU, CUDA, pinned host memory of CUDA, ROCm, that of ROCm, and CUDA's managed memory.
_KINDS = {1: "cpu", 2: "cuda", 3: "cpu", 10: "hip", 11: "cpu", 13: "cuda"}
#: By DLDataTypeCode and bits.
_DTYPES = {
    (2, 64): "f64",
    (2, 32): "f32",
    (2, 16): "f16",
    (4, 16): "bf16",
    (0, 8): "i8",
    (0, 32): "i32",
    (0, 64): "i64",
    (10, 8): "f8e4m3",
    (11, 8): "f8e4m3fnuz",
}
_READ_ONLY, _IS_COPIED = 1, 2
_LEGACY_CUDA_STREAM = 1

_stream: ContextVar[int] = ContextVar("stream", default=0)
_capsule_name = ctypes.PYFUNCTYPE(ctypes.c_char_p, ctypes.py_object)(("PyCapsule_GetName", ctypes.pythonapi))
_capsule_pointer = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)(
    ("PyCapsule_GetPointer", ctypes.pythonapi)
)


class _Tensor(ctypes.Structure):
    _fields_ = (
        ("data", ctypes.c_uint64),
        ("device_type", ctypes.c_int32),
        ("device_id", ctypes.c_int32),
        ("ndim", ctypes.c_int32),
        ("code", ctypes.c_uint8),
        ("bits", ctypes.c_uint8),
        ("lanes", ctypes.c_uint16),
        ("shape", ctypes.POINTER(ctypes.c_int64)),
        ("strides", ctypes.POINTER(ctypes.c_int64)),
        ("byte_offset", ctypes.c_uint64),
    )


class _VersionedTensor(ctypes.Structure):
    _fields_ = (
        ("version", ctypes.c_uint32 * 2),
        ("manager", ctypes.c_void_p),
        ("deleter", ctypes.c_void_p),
        ("flags", ctypes.c_uint64),
        ("tensor", _Tensor),
    )


class Borrowed:
    """An exported array. Its capsule is never consumed, so it keeps the memory alive and releases it when dropped."""

    def __init__(self, array: Any, *, new: bool = False) -> None:
        """A `new` array is ours to fill, even where its framework holds all arrays to be immutable."""
        self.array, self.new = array, new
        device_type, ordinal = array.__dlpack_device__()
        if device_type not in _KINDS:
            raise ArgumentTypeError(f"an array is on DLPack device type {int(device_type)}, which no target serves")
        place = HOST if _KINDS[device_type] == "cpu" else Location(_KINDS[device_type], ordinal)
        self._capsule = _export(array, place)
        name = _capsule_name(self._capsule)
        pointer = _capsule_pointer(self._capsule, name)
        versioned = _VersionedTensor.from_address(pointer) if name == b"dltensor_versioned" else None
        tensor = versioned.tensor if versioned else _Tensor.from_address(pointer)
        dtype = _DTYPES.get((tensor.code, tensor.bits))
        if dtype is None or tensor.lanes != 1:
            found = getattr(array, "dtype", f"code {tensor.code} of {tensor.bits} bits")
            raise ArgumentTypeError(f"an array has type {found}; the types are {', '.join(ITEMSIZE)}")
        shape = tuple(tensor.shape[: tensor.ndim])
        strides = tuple(tensor.strides[: tensor.ndim]) if tensor.strides else dense_strides(shape)
        self.address: int = tensor.data + tensor.byte_offset
        operand = Operand(shape, strides, dtype, address_alignment(self.address))
        writable = not (versioned and versioned.flags & (_IS_COPIED if new else _READ_ONLY | _IS_COPIED))
        self.description = Description(operand, place, writable, operand.align >= ITEMSIZE[dtype])


def _export(array: Any, place: Location) -> Any:
    """The producer orders its pending work before the stream that it is given."""
    stream = {} if place == HOST else {"stream": _stream.get() or (_LEGACY_CUDA_STREAM if place.kind == "cuda" else 0)}
    try:
        try:
            return array.__dlpack__(**stream, max_version=(1, 1))
        except TypeError:  # DLPack's way to tell a producer from before version 1.
            return array.__dlpack__(**stream)
    except (BufferError, RuntimeError, ValueError) as error:
        raise ArgumentTypeError(f"a {type(array).__name__} could not be passed by DLPack: {error}") from error


def _is_immutable(array: Any) -> bool:
    """JAX and TensorFlow export their arrays as if writable. So this tries an assignment that changes nothing."""
    if not hasattr(array, "__setitem__"):
        return hasattr(array, "__getitem__")  # with neither, it is a bare handle, and its capsule's flags decide
    nothing = (slice(0, 0), ...) if getattr(array, "ndim", 1) else ...
    try:
        array[nothing] = array[nothing]
    except (TypeError, ValueError, NotImplementedError):
        return True
    return False


class DlpackArrays(Framework):
    """Works on `Borrowed` arrays, so that each is exported once in a call."""

    def probe(self, array: Borrowed) -> tuple[Hashable, int]:
        kind: Any = type(array.array)
        return (array.description, kind, array.new), array.address

    def describe(self, name: str, array: Borrowed) -> Description:
        if name in ("out", "scales") and not array.new and _is_immutable(array.array):
            return array.description._replace(writable=False)
        return array.description

    def empty(self, like: Borrowed, operand: Operand) -> Any:
        """A row-major array from the array API namespace of `like`, or NumPy's for a host array that has none."""
        if hasattr(like.array, "__array_namespace__"):
            namespace = like.array.__array_namespace__()
            dtype = getattr(namespace, ARRAY_NAMES[operand.dtype], None)
            if dtype is not None:
                return namespace.empty(operand.shape, dtype=dtype, device=like.array.device)
        if like.description.place != HOST:
            raise ArgumentError(f"a result of the kind {type(like.array).__name__} cannot be made here; pass out=")
        return numpy_arrays.FRAMEWORK.empty(None, operand._replace(strides=dense_strides(operand.shape)))

    def plain_copy(self, array: Borrowed) -> Any:
        operand, place = array.description[:2]
        if place != HOST:
            raise ArgumentError(f"a {type(array.array).__name__} is misaligned, or a strided vector; pass a copy")
        return numpy_arrays.FRAMEWORK.plain_copy(operand.host_view(array.address))

    def current_stream(self, ordinal: int) -> int:
        return _stream.get()

    @contextmanager
    def using(self, stream: int, place: Location) -> Iterator[None]:
        token = _stream.set(stream)
        try:
            yield
        finally:
            _stream.reset(token)


def wait_for(place: Location, stream: int) -> None:
    """DLPack cannot make a producer wait for our stream, so a call on its arrays ends only when the work has."""
    device_at(place).synchronize(stream)


FRAMEWORK = DlpackArrays()
