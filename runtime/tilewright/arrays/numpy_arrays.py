"""NumPy arrays."""

import ctypes
import sys
from collections.abc import Hashable
from typing import Any

import numpy as np

from ..devices import HOST
from ..dtypes import ITEMSIZE, numpy_dtype
from ..errors import ArgumentTypeError
from ..problems import Operand
from .base import ALIGNMENT_MASK, Allocator, Description, Framework, byte_strided

# NumPy's C ABI puts the data pointer right after the object's header, so it is this table's word `id(array) // 8`.
# `array.ctypes.data` takes twenty times as long.
_DATA_POINTERS = ctypes.cast(object.__basicsize__, ctypes.POINTER(ctypes.c_uint64))


class NumpyArrays(Framework):
    def probe(self, array: Any) -> tuple[Hashable, int]:
        address = _DATA_POINTERS[id(array) >> 3]
        key = array.dtype, array.shape, array.strides, address & ALIGNMENT_MASK, array.__class__, array.flags.writeable
        return key, address

    def address(self, array: Any) -> int:
        address: int = _DATA_POINTERS[id(array) >> 3]
        return address

    def describe(self, name: str, array: Any) -> Description:
        # NumPy imports its masked arrays on first use, which is slow; where it has not, there are none.
        if "numpy.ma" in sys.modules and isinstance(array, np.ma.MaskedArray):
            raise ArgumentTypeError(f"{name} is a masked array, whose mask would be lost; pass {name}.filled(0)")
        return byte_strided(name, array, self.address(array), HOST, writable=array.flags.writeable)

    def empty(self, like: Any, operand: Operand) -> Any:
        return self.allocator(operand)(like)[0]

    def allocator(self, operand: Operand) -> Allocator:
        shape, dtype = operand.shape, numpy_dtype(operand.dtype)
        strides = tuple(step * ITEMSIZE[operand.dtype] for step in operand.strides)

        def allocate(_like: Any) -> tuple[Any, int]:
            array = np.ndarray(shape, dtype, None, 0, strides)
            return array, _DATA_POINTERS[id(array) >> 3]

        return allocate

    def plain_copy(self, array: Any) -> Any:
        return np.array(array, array.dtype.newbyteorder("="), order="C")


FRAMEWORK = NumpyArrays()
