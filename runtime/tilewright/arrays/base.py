"""What the runtime needs of an array framework."""

import math
from collections.abc import Callable, Hashable
from contextlib import AbstractContextManager, nullcontext
from functools import lru_cache
from typing import Any, NamedTuple

from ..devices import Location
from ..devices.base import Scratch
from ..dtypes import ITEMSIZE, dtype_name
from ..errors import ArgumentError, ArgumentTypeError
from ..problems import FULL_ALIGNMENT, Operand

ALIGNMENT_MASK = FULL_ALIGNMENT - 1

Allocator = Callable[[Any], tuple[Any, int]]


class Description(NamedTuple):
    """An array as a kernel would see it. One that is not `plain` is byte-swapped, misaligned or lazily negated."""

    operand: Operand
    place: Location
    writable: bool = True
    plain: bool = True


class Framework:
    """One kind of array. The defaults suit a framework that has no streams."""

    #: Tells the framework that the caller's array was changed, if it wants to know.
    written: Callable[[Any], None] | None = None

    def probe(self, array: Any) -> tuple[Hashable, int]:
        """A key that settles `describe`, and the array's address. This runs on every call."""
        raise NotImplementedError

    def describe(self, name: str, array: Any) -> Description:
        """Raises for an array that cannot be used."""
        raise NotImplementedError

    def empty(self, like: Any, operand: Operand) -> Any:
        """A new array on the device of `like`, with the operand's shape and its dense strides."""
        raise NotImplementedError

    def address(self, array: Any) -> int:
        return self.probe(array)[1]

    def allocator(self, operand: Operand) -> Allocator:
        """`empty` for many calls, with the new array's address."""

        def allocate(like: Any) -> tuple[Any, int]:
            array = self.empty(like, operand)
            return array, self.address(array)

        return allocate

    def plain_copy(self, array: Any) -> Any:
        """A row-major copy that kernels can read."""
        raise NotImplementedError

    def current_stream(self, ordinal: int) -> int:
        return 0

    def using(self, stream: int, place: Location) -> AbstractContextManager[Any]:
        """Makes a stream current, so that the framework's allocations and copies are ordered on it."""
        return nullcontext()

    def scratch(self, place: Location) -> Scratch | None:
        """The framework's allocator, where it serves streams and graphs better than the device's own."""
        return None


_name_of_type = lru_cache(maxsize=64, typed=True)(dtype_name)  # NumPy works a type's name out each time


def element_type(name: str, dtype: Hashable) -> str:
    try:
        return _name_of_type(dtype)
    except ArgumentError:
        raise ArgumentTypeError(f"{name} has type {dtype}; the types are {', '.join(ITEMSIZE)}") from None


def address_alignment(address: int) -> int:
    low_bits = address & ALIGNMENT_MASK
    return low_bits & -low_bits or FULL_ALIGNMENT


def byte_strided(name: str, array: Any, address: int, place: Location, *, writable: bool = True) -> Description:
    """Describes a NumPy or CuPy array, whose strides count bytes."""
    dtype = element_type(name, array.dtype)
    size, align = ITEMSIZE[dtype], address_alignment(address)
    shape, strides = array.shape, array.strides
    whole = not math.gcd(*strides) % size or all(
        stride % size == 0 or extent <= 1 for extent, stride in zip(shape, strides, strict=True)
    )
    operand = Operand(shape, tuple([stride // size for stride in strides]), dtype, align)
    return Description(operand, place, writable, array.dtype.isnative and whole and align >= size)


def stream_handle(stream: Any) -> int:
    """The driver's handle of a stream given as an integer, or as PyTorch's, CuPy's or the driver binding's object."""
    if hasattr(stream, "__cuda_stream__"):
        return int(stream.__cuda_stream__()[1])
    handle = getattr(stream, "cuda_stream", getattr(stream, "ptr", stream))
    if isinstance(handle, bool | float) or not hasattr(handle, "__int__") or not 0 <= int(handle) < 2**64:
        raise ArgumentTypeError(f"stream must be a stream or its handle, not {stream!r}")
    return int(handle)
