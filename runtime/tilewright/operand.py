"""How an array lies in memory, apart from any framework."""

from collections.abc import Sequence
from itertools import repeat
from operator import gt, mul
from types import SimpleNamespace
from typing import Any, NamedTuple

import numpy as np

from .dtypes import ITEMSIZE, numpy_dtype

#: No kernel gains from an address that is aligned to more bytes than this.
FULL_ALIGNMENT = 16
#: The limit on any size, stride or operand, in elements. Recipes rank instances in float64, exact up to 2^53.
MOST_ELEMENTS = 2**48
#: How many candidates NumPy may try before it gives up on an overlap.
_PATIENCE: Any = 10**6


class Operand(NamedTuple):
    """How one array of a problem lies in memory. Strides count elements; `align` is its address's, in bytes."""

    shape: tuple[int, ...]
    strides: tuple[int, ...]
    dtype: str
    align: int = FULL_ALIGNMENT

    def span(self) -> tuple[int, int]:
        """The offsets from the operand's address of its lowest byte, and of the byte past its highest."""
        shape, strides, dtype, _ = self
        if 0 in shape:
            return 0, 0
        low, high, size = 0, 1, ITEMSIZE[dtype]
        if strides and min(strides) >= 0:
            return 0, size * (sum(map(mul, shape, strides)) - sum(strides) + 1)
        for extent, stride in zip(shape, strides, strict=True):
            if stride < 0:
                low += (extent - 1) * stride
            else:
                high += (extent - 1) * stride
        return size * low, size * high

    def used_strides(self) -> tuple[int, ...]:
        """The strides, with 0 for each one that no element's address depends on."""
        if 0 in self.shape:
            return (0,) * len(self.shape)
        return tuple(map(mul, self.strides, map(gt, self.shape, repeat(1))))

    def overlaps(self, address: int, other: "Operand", other_address: int) -> bool:
        """Whether the two share a byte. A case too hard to settle quickly counts as sharing."""
        try:
            return bool(np.shares_memory(self.host_view(address), other.host_view(other_address), max_work=_PATIENCE))
        except np.exceptions.TooHardError:
            return True

    def overlaps_itself(self) -> bool:
        if 0 in self.shape:
            return False
        axes = sorted(zip(map(abs, self.strides), self.shape, strict=True))
        reach = 0
        for axis, (stride, extent) in enumerate(axes):
            if extent > 1 and stride <= reach:
                # The axes interleave: compare this one's first slice with the others.
                steps, inner = zip(*axes[: axis + 1], strict=True)
                first = Operand((*inner[:-1], 1), steps, self.dtype)
                rest = Operand((*inner[:-1], extent - 1), steps, self.dtype)
                if first.overlaps(FULL_ALIGNMENT, rest, FULL_ALIGNMENT + stride * ITEMSIZE[self.dtype]):
                    return True
            reach += stride * (extent - 1)
        return False

    def host_view(self, address: int) -> "np.ndarray[Any, Any]":
        """The operand at an address as a NumPy array. Nothing is read, so any address will do for arithmetic."""
        size = ITEMSIZE[self.dtype]
        layout = {"shape": self.shape, "strides": tuple(stride * size for stride in self.strides)}
        interface = {"version": 3, "typestr": f"=u{size}", "data": (address, False), **layout}
        return np.asarray(SimpleNamespace(__array_interface__=interface)).view(numpy_dtype(self.dtype))


def dense_strides(shape: Sequence[int], order: Sequence[int] | None = None) -> tuple[int, ...]:
    """The strides of a dense array whose axes lie in `order`, outermost first."""
    strides = [0] * len(shape)
    step = 1
    for axis in reversed(order or range(len(shape))):
        strides[axis] = step
        step *= shape[axis] or 1
    return tuple(strides)
