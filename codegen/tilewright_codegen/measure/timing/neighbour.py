"""The tiny foreign kernel that follows each timed call on a GPU.

In a model, a call's neighbours are other libraries' kernels. Back to back, our calls would overlap each other, and hide
a fixed cost that users pay.
"""

import functools
import hashlib
from collections.abc import Callable
from dataclasses import dataclass
from typing import cast

from tilewright.devices import Device
from tilewright.manifest import Manifest
from tilewright.manifest.launches import Argument, Launch

from ...compile import compile_source
from .. import memory
from ..opening import target_data

SYMBOL = "tw_neighbour"
_QUALIFIER = {"cuda": "__global__", "hip": "__attribute__((global))"}
_loaded: dict[Device, Callable[[int], None]] = {}


def neighbour_source(kind: str) -> str:
    return f'extern "C" {_QUALIFIER[kind]} void {SYMBOL}(unsigned* count) {{ *count += 1; }}\n'


@dataclass(frozen=True)
class _OneBinary:
    """As much of a manifest as a device needs to load a kernel."""

    content: bytes

    def read(self, _path: str | None) -> bytes:
        return self.content

    def digest(self, _path: str | None) -> str:
        return hashlib.sha256(self.content).hexdigest()


def neighbour(device: Device) -> Callable[[int], None]:
    """Gives a function that enqueues the kernel on a stream. It has run once, so that it can be captured."""
    if device not in _loaded:
        _loaded[device] = _load(device)
    return _loaded[device]


def _load(device: Device) -> Callable[[int], None]:
    target = target_data(device)
    binary = _OneBinary(compile_source(neighbour_source(target.kind), target).data)
    one, counter = (1, 1, 1), Argument("count", 0, "pointer", buffer="count", slot=0)
    launch = Launch(SYMBOL, SYMBOL, one, one, one, {}, 0, (counter,))
    launcher = device.launcher(cast(Manifest, binary), target.name, launch)
    enqueue = functools.partial(launcher, (device.allocate(4, memory.STREAM),))
    enqueue(memory.STREAM)
    device.synchronize(memory.STREAM)
    return enqueue
