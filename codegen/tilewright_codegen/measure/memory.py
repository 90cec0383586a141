"""A device's memory as measurements use it: scoped allocations, and copies of arrays."""

import ctypes
import mmap
from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np

from tilewright import DeviceError
from tilewright.devices.base import Device
from tilewright.problems import FULL_ALIGNMENT

from ..ops.definition import Array

STREAM = 0


@contextmanager
def allocated(device: Device, size: int) -> Iterator[int]:
    address = device.allocate(max(size, 1), STREAM)
    yield address
    device.free(address, STREAM)  # not after a fault, which a GPU would only report again


@contextmanager
def before_a_fence(size: int) -> Iterator[int]:
    """Host memory that ends within 16 bytes of an unreadable page, so that a CPU kernel that reads on crashes."""
    usable = size + -size % mmap.PAGESIZE
    with mmap.mmap(-1, usable + mmap.PAGESIZE) as pages:
        fence = ctypes.addressof(ctypes.c_char.from_buffer(pages)) + usable
        if ctypes.CDLL(None).mprotect(ctypes.c_void_p(fence), ctypes.c_size_t(mmap.PAGESIZE), 0):
            raise DeviceError("mprotect refused to make a guard page")
        yield (fence - size) // FULL_ALIGNMENT * FULL_ALIGNMENT


def upload(device: Device, address: int, array: Array) -> None:
    if array.size:
        device.upload(address, array.ctypes.data, array.nbytes, STREAM)


def download(device: Device, address: int, count: int, like: Array) -> Array:
    array = np.empty(count, like.dtype)
    if count:
        device.download(array.ctypes.data, address, array.nbytes, STREAM)
    return array


def fill(device: Device, address: int, count: int, values: Array) -> None:
    """Writes `count` elements, repeating the values."""
    upload(device, address, values[:count])
    done = len(values)
    while done < count:
        device.copy(address + done * values.itemsize, address, min(done, count - done) * values.itemsize, STREAM)
        done *= 2
