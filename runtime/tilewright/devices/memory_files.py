"""Files that live only in memory, from which shared objects are loaded."""

import ctypes
import os

from ..errors import DeviceError

_CLOSE_ON_EXEC = 1


def memory_file(name: str) -> int:
    """A new descriptor. Some builds of Python, conda's among them, lack `os.memfd_create`."""
    descriptor: int = ctypes.CDLL(None, use_errno=True).memfd_create(name.encode(), _CLOSE_ON_EXEC)
    if descriptor < 0:
        raise DeviceError(f"no file could be made in memory to load a kernel from: {os.strerror(ctypes.get_errno())}")
    return descriptor
