"""CuPy arrays, on CUDA or ROCm."""

from collections.abc import Hashable, Iterator
from contextlib import contextmanager
from typing import Any

import cupy

from ..devices import Location
from ..dtypes import ITEMSIZE, numpy_dtype
from ..errors import DeviceError
from ..problems import Operand
from .base import ALIGNMENT_MASK, Description, Framework, byte_strided

_MAJOR = int(cupy.__version__.partition(".")[0])
if _MAJOR < 13:
    raise DeviceError(f"tilewright needs CuPy 13 or later, not {cupy.__version__}; upgrade it")


class CupyArrays(Framework):
    def probe(self, array: Any) -> tuple[Hashable, int]:
        address = array.data.ptr
        return (array.data.device_id, array.dtype, array.shape, array.strides, address & ALIGNMENT_MASK), address

    def describe(self, name: str, array: Any) -> Description:
        place = Location("hip" if cupy.cuda.runtime.is_hip else "cuda", array.device.id)
        return byte_strided(name, array, array.data.ptr, place)

    def empty(self, like: Any, operand: Operand) -> Any:
        with like.device:
            memory = cupy.cuda.alloc(operand.span()[1])
        strides = tuple(step * ITEMSIZE[operand.dtype] for step in operand.strides)
        return cupy.ndarray(operand.shape, numpy_dtype(operand.dtype), memory, strides)

    def plain_copy(self, array: Any) -> Any:
        with array.device:
            return array.copy()

    def current_stream(self, ordinal: int) -> int:
        return int(cupy.cuda.get_current_stream(ordinal).ptr)

    @contextmanager
    def using(self, stream: int, place: Location) -> Iterator[None]:
        with cupy.cuda.Device(place.ordinal), _foreign_stream(stream):
            yield


def _foreign_stream(handle: int) -> Any:
    """CuPy 14 brought `from_external`, and deprecated the class."""
    return cupy.cuda.Stream.from_external(_Handle(handle)) if _MAJOR >= 14 else cupy.cuda.ExternalStream(handle)


class _Handle(int):
    """A stream's handle in the form of CUDA's stream protocol."""

    def __cuda_stream__(self) -> tuple[int, int]:
        return 0, int(self)


FRAMEWORK = CupyArrays()
