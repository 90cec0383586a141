"""Runs a call on host arrays on another device, by copying them there and the result back."""

from collections.abc import Sequence
from contextlib import ExitStack

import numpy as np

from ..devices import Device
from ..devices.base import Launcher
from ..problems import FULL_ALIGNMENT, Operand


def staged(
    launch: Launcher, device: Device, operands: Sequence[Operand], *, reads_out: bool, further: Sequence[int] = ()
) -> Launcher:
    """Each copy keeps its array's strides and alignment, so the problem is the same on the device.

    Out is first, and `further` has the places of any other outputs.
    """

    def run(addresses: tuple[int, ...], stream: int) -> None:
        with ExitStack() as cleanup:
            mirrored = [0] * len(addresses)
            for slot, operand in enumerate(operands):
                low, high = operand.span()
                if high > low:
                    lead = (addresses[slot] + low) % FULL_ALIGNMENT
                    base = device.allocate(lead + high - low, stream)
                    cleanup.callback(device.free, base, stream)
                    mirrored[slot] = base + lead - low
                    if slot or reads_out:
                        device.upload(base + lead, addresses[slot] + low, high - low, stream)
            launch(tuple(mirrored), stream)
            for slot in (0, *further):
                # The span may have gaps that belong to other arrays, so it cannot be copied straight over the output.
                low, high = (out := operands[slot]).span()
                span = np.empty(high - low, np.uint8)
                device.download(span.ctypes.data, mirrored[slot] + low, high - low, stream)
                out.host_view(addresses[slot])[...] = out.host_view(span.ctypes.data - low)

    return run
