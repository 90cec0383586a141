"""Repeats a call of a library with nothing but its launches. Only this module here knows the runtime's call path."""

import sys
from collections.abc import Callable
from contextvars import ContextVar
from typing import Any, cast

from torch import Tensor

from .. import __version__
from ..launch.bound import RECORDED_CALLS, Call
from . import compiled_calls
from .compiled_launches import BoundLaunches
from .tensors import DirectRunner, Runner

_address = Tensor.data_ptr


def _addresses(first: Tensor, second: Tensor, out: Tensor, bias: Tensor | None = None) -> tuple[int, ...]:
    """In the order of a call's."""
    if bias is None:
        return _address(out), _address(first), _address(second)
    return _address(out), _address(first), _address(second), _address(bias)


class Repeated:
    """One of a library's operations, with its options, for tensors that always lie the same way.

    The first call goes the public way, and is watched. If it ran on the tensors' own memory, later ones only launch.
    """

    def __init__(self, operation: Callable[..., Any], further: str = "bias", **options: Any) -> None:
        self._operation, self._further, self._options = operation, further, options
        self._launch: Callable[[tuple[int, ...]], None] | None = None
        self._spans: list[int] = []
        self._call: Call | None = None
        #: Takes the two inputs, a new tensor for the result, and perhaps the one that `further` names.
        self.run: Callable[..., None] = self._run
        #: As `run`, for a result of the caller's, which might share memory with an input.
        self.run_into: Callable[..., None] = self._run_into
        self._state: list[object] = [self._run, self._run_into, None]  # the last becomes the address of a binding
        self._compiled = compiled_calls.load()
        if self._compiled:
            self.run, self.run_into = self._compiled.launchers(self._state)

    def runner(self, places: tuple[int, ...], allocate: Callable[[], Tensor] | None) -> Runner:
        """For an operator that does nothing but this call, with the arguments at these places."""
        return cast(Runner, DirectRunner(self._state, places, allocate))

    def _run(self, *tensors: Tensor) -> None:
        if self._launch:
            self._hand_to_c(tensors[0])
            self._launch(_addresses(*tensors))
        else:
            self.run_checked(*tensors)

    def _run_into(self, *tensors: Tensor) -> None:
        if self._launch:
            self._hand_to_c(tensors[0])
            addresses = _addresses(*tensors)
            start, end = addresses[0], addresses[0] + self._spans[0]
            if sum(at < end and start < at + span for at, span in zip(addresses, self._spans, strict=True)) == 1:
                return self._launch(addresses)
        return self.run_checked(*tensors)

    def run_checked(self, *tensors: Tensor) -> None:
        # Autograd has seen this call already, and `data` keeps it from being seen again.
        first, second, out, *bias = (tensor.data for tensor in tensors)
        calls: list[tuple[Call, tuple[int, ...]]] = []
        recorder = _recorder(self._operation)
        token = recorder.set(calls)
        try:
            self._operation(first, second, out=out, **{self._further: bias[0] if bias else None}, **self._options)
        finally:
            recorder.reset(token)
        if len(calls) == 1:  # the library of a wheel that another release packed shows none
            (call, used), given = calls[0], _addresses(*tensors)
            if used == given:
                self._spans = [_span(tensor) for tensor in (out, first, second, *bias)]
                self._call, self._launch = call, call.launch

    def _hand_to_c(self, first: Tensor) -> None:
        """This waits for the second call, so that a shape that comes only once does not pay for it."""
        if self._call is None or not self._compiled:
            return
        executable, self._call = self._call.direct, None
        if executable and BoundLaunches.can_describe(executable):
            # Of two threads that get here, only the first's stays: C may be reading it already.
            bound = vars(self).setdefault("_in_c", BoundLaunches(executable, self._spans, first.device))
            self._state[-1] = bound.address


def _recorder(operation: Callable[..., Any]) -> ContextVar[list[tuple[Call, tuple[int, ...]]] | None]:
    """A packed wheel's library has its own copy of the runtime, whose calls are like ours if it is of this release."""
    package = getattr(operation, "func", operation).__module__.rpartition(".")[0]
    bound = sys.modules.get(f"{package}.launch.bound")
    is_alike = bound and sys.modules[package].__version__ == __version__ and hasattr(bound.Call, "direct")
    return bound.RECORDED_CALLS if bound and is_alike else RECORDED_CALLS


def _span(tensor: Tensor) -> int:
    last = sum((size - 1) * stride for size, stride in zip(tensor.shape, tensor.stride(), strict=True))
    return int(max(last + 1, 0) * tensor.element_size())
