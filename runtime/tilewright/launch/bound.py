"""A call that has been checked and bound, and waits only for its addresses."""

import itertools
import math
from collections.abc import Sequence
from contextvars import ContextVar
from typing import Any

from ..arrays import framework_of, stream_handle
from ..devices import HOST, Place
from ..devices.base import Launcher
from ..errors import ArgumentError, DeviceError
from ..manifest.launches import OUT_SLOT
from ..ops.binding import Binding
from ..problems import Operand
from ..settings import log_call, log_setting
from .execution import Executable
from .staging import staged

#: While this holds a list, each call that runs is appended with its addresses, so that a layer above can repeat it.
WITNESS: ContextVar[list[tuple["Call", tuple[int, ...]]] | None] = ContextVar("witness", default=None)
_witnessed = WITNESS.get


class Overlap:
    """Refuses an output that shares bytes with an input."""

    def __init__(self, operands: Sequence[Operand | None], names: Sequence[str]) -> None:
        self._out = out = operands[OUT_SLOT]
        self._inputs = []
        if out and 0 not in out.shape:
            low, high = out.span()
            for slot, operand in enumerate(operands):
                if operand and slot != OUT_SLOT and 0 not in operand.shape:
                    start, end = operand.span()
                    self._inputs.append((slot, low - end, high - start, operand, names[slot]))

    def check(self, addresses: Sequence[int]) -> None:
        at = addresses[OUT_SLOT]
        for slot, lowest, highest, operand, name in self._inputs:
            if (
                lowest < addresses[slot] - at < highest
                and self._out
                and self._out.overlaps(at, operand, addresses[slot])
            ):
                raise ArgumentError(f"out shares memory with {name}; pass a copy of {name}, or another out")


class Call:
    """All that is known of a call before its addresses are."""

    def __init__(
        self,
        binding: Binding,
        executable: Executable | None,
        operands: list[Operand | None],
        names: Sequence[str],
        place: Place,
        arrays: Sequence[Any],
    ) -> None:
        self._binding = binding
        self._place = place
        self._framework = framework_of(arrays[0])
        self._allocate = self._framework.allocator(binding.out)
        self._written = framework_of(arrays[0 if arrays[OUT_SLOT] is None else OUT_SLOT]).written
        self._check_overlap = Overlap(operands, names).check
        self._apart: tuple[int, ...] = ()  # the last addresses that passed that check
        self._count = math.prod(length for length, _ in binding.loops)
        self._launch: Launcher = lambda *_: None
        if executable:
            self._launch = executable.launcher(self._framework.scratch(place))
            if binding.loops:
                self._launch = _looped(self._launch, binding)
            if executable.device.place != place:
                whole = [*operands[:OUT_SLOT], binding.out, *operands[OUT_SLOT + 1 :]]
                self._launch = staged(self._launch, executable.device, whole, reads_out=binding.problem.beta != 0)

    def run(self, first: Any, out: Any, addresses: tuple[int, ...], stream: int | None = None) -> Any:
        """`first` is the first input. Without `out`, one is allocated. A `stream` must be the current one."""
        if out is None:
            try:
                out, address = self._allocate(first)
            except (MemoryError, RuntimeError) as error:  # PyTorch raises the second
                raise DeviceError(f"the result could not be allocated: {error}") from error
            addresses = addresses[0], addresses[1], address, addresses[3], addresses[4], addresses[5], 0, 0
        else:
            if addresses != self._apart:
                self._check_overlap(addresses)
                self._apart = addresses
            if self._written:
                self._written(out)
        if (calls := _witnessed()) is not None:
            calls.append((self, addresses))
        self.launch(addresses, stream)
        return out

    def run_on(self, first: Any, out: Any, addresses: tuple[int, ...], stream: Any) -> Any:
        handle = stream_handle(stream)
        with self._framework.using(handle, self._place):
            return self.run(first, out, addresses, handle)

    def launch(self, addresses: tuple[int, ...], stream: int | None = None) -> None:
        """Checks nothing. The default stream is the framework's current one."""
        if stream is None:
            stream = 0 if self._place is HOST else self._framework.current_stream(self._place.ordinal)
        if log_setting():
            log_call(self._binding.problem, self._count)
        self._launch(addresses, stream)


def _looped(once: Launcher, binding: Binding) -> Launcher:
    def launch(addresses: tuple[int, ...], stream: int) -> None:
        for position in itertools.product(*(range(length) for length, _ in binding.loops)):
            moved = list(addresses)
            for index, (_, jumps) in zip(position, binding.loops, strict=True):
                for slot, jump in enumerate(jumps):
                    moved[slot] += index * jump
            once(tuple(moved), stream)

    return launch
