"""A call that has been checked and bound, and waits only for its addresses."""

import itertools
import math
from collections.abc import Mapping, Sequence
from contextvars import ContextVar
from typing import Any

from ..arrays import framework_of, stream_handle
from ..caching import cached_property
from ..devices import HOST, Location
from ..devices.base import Launcher
from ..errors import ArgumentError, DeviceError
from ..operand import Operand
from ..ops.binding import Binding, CallOptions
from ..settings import log_call, log_setting
from .execution import Executable
from .staging import staged

#: While this holds a list, each call that runs is appended with its addresses, so that a layer above can repeat it.
RECORDED_CALLS: ContextVar[list[tuple["Call", tuple[int, ...]]] | None] = ContextVar("recorded_calls", default=None)
_recorded_calls = RECORDED_CALLS.get


class Overlap:
    """Refuses an output that shares bytes with an input, unless it is exactly one of the formula's operands."""

    def __init__(self, operands: Mapping[str, Operand], options: CallOptions, output: str = "out") -> None:
        self._operands, self._options, self._output = operands, options, output
        self._slot = ("out", *options.names).index(output)
        #: For each input, its slot, and the distances from the output between which their spans meet.
        self._inputs = []
        out = operands.get(output)
        if out and 0 not in out.shape:
            low, high = out.span()
            for slot, name in enumerate(options.names, 1):
                if name != output and 0 not in (operand := operands[name]).shape:
                    start, end = operand.span()
                    self._inputs.append((slot, low - end, high - start))

    def check(self, addresses: Sequence[int]) -> None:
        at = addresses[self._slot]
        for slot, lowest, highest in self._inputs:
            if lowest < addresses[slot] - at < highest:
                self._check_bytes(at, self._options.names[slot - 1], addresses[slot])

    def _check_bytes(self, at: int, name: str, address: int) -> None:
        output, out, operand = self._output, self._operands[self._output], self._operands[name]
        if address == at and name in self._may_be_out:
            return
        if out.overlaps(at, operand, address):
            raise ArgumentError(f"{output} shares memory with {name}; pass a copy of {name}, or another {output}")

    @cached_property
    def _may_be_out(self) -> set[str]:
        own = {buffer.name for buffer in self._options.problem_type.buffers}
        out = _elements(self._operands[self._output])
        return {name for name, operand in self._operands.items() if name not in own and _elements(operand) == out}


def _elements(operand: Operand) -> tuple[str, list[tuple[int, int]]]:
    """Which bytes hold each element, with axes counted from the last, as broadcasting counts them."""
    axes = zip(reversed(operand.shape), reversed(operand.used_strides()), strict=True)
    return operand.dtype, list(itertools.dropwhile((1, 0).__eq__, reversed([*axes])))


class Call:
    """All that is known of a call before its addresses are. Those are the output's, then each input's."""

    #: What runs the call, if that is all that it takes: once, and on the arrays' own memory.
    direct: Executable | None = None

    def __init__(
        self,
        binding: Binding,
        executable: Executable | None,
        operands: Mapping[str, Operand],
        options: CallOptions,
        place: Location,
        arrays: Mapping[str, Any],
    ) -> None:
        first = arrays[options.names[0]]
        self._binding = binding
        self._place = place
        self._framework = framework_of(first)
        self._allocate = self._framework.allocator(binding.out)
        self._written = framework_of(arrays.get("out", first)).written
        self._check_overlap = Overlap(operands, options).check
        self._apart: tuple[int, ...] = ()  # the last addresses that passed that check
        self._count = math.prod(length for length, _ in binding.loops) if binding.loops else 1
        self._launch: Launcher = lambda *_: None
        self.direct = executable if executable and not binding.loops and executable.device.place == place else None
        if executable:
            assert executable.buffers == ("out", *options.names), "a call's arrays follow its problem's operands"
            self._launch = executable.launcher(self._framework.scratch(place))
            if binding.loops:
                self._launch = _looped(self._launch, binding, executable.buffers)
            if executable.device.place != place:
                whole = [binding.out, *(operands[name] for name in options.names)]
                reads_out = binding.problem.beta != 0 or binding.problem.keeps_out
                further = [executable.buffers.index(name) for name in binding.problem.further_outputs]
                self._launch = staged(self._launch, executable.device, whole, reads_out=reads_out, further=further)
            for name in binding.problem.further_outputs:
                self._launch = _checked(self._launch, Overlap(operands, options, name))

    def run(self, first: Any, out: Any, addresses: tuple[int, ...], stream: int | None = None) -> Any:
        """`first` is the first input. Without `out`, one is allocated. A `stream` must be the current one."""
        if out is None:
            try:
                out, address = self._allocate(first)
            except (MemoryError, RuntimeError) as error:  # PyTorch raises the second
                raise DeviceError(f"the result could not be allocated: {error}") from error
            addresses = (address,) + addresses[1:]  # noqa: RUF005  # unpacking takes twice as long
        else:
            if addresses != self._apart:
                self._check_overlap(addresses)
                self._apart = addresses
            if self._written:
                self._written(out)
        if (calls := _recorded_calls()) is not None:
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


def _checked(unchecked: Launcher, overlap: Overlap) -> Launcher:
    def launch(addresses: tuple[int, ...], stream: int) -> None:
        overlap.check(addresses)
        unchecked(addresses, stream)

    return launch


def _looped(once: Launcher, binding: Binding, buffers: Sequence[str]) -> Launcher:
    def launch(addresses: tuple[int, ...], stream: int) -> None:
        for position in itertools.product(*(range(length) for length, _ in binding.loops)):
            moved = list(addresses)
            for index, (_, jumps) in zip(position, binding.loops, strict=True):
                for slot, name in enumerate(buffers):
                    moved[slot] += index * jumps.get(name, 0)
            once(tuple(moved), stream)

    return launch
