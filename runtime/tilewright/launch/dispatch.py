"""The path of every call on arrays: checked and bound once for each way that they lie, then launched from a cache."""

from collections.abc import Callable, Hashable, Sequence
from typing import Any, Protocol

from ..arrays import FRAMEWORKS, Description, framework_of, is_foreign, stream_handle
from ..caching import remember
from ..devices import HOST, Place
from ..errors import ArgumentError
from ..manifest.launches import LATER_BUFFERS, OUT_SLOT
from ..operand import dense_strides
from ..ops.binding import Binding
from ..problems import Operand
from .bound import Call, Overlap
from .execution import Executable

#: The two inputs, out, bias, scale_a and scale_b; None for those not given.
Arrays = tuple[Any, ...]
_ABSENT = None, 0


class Operation(Protocol):
    """A call's options, hashable."""

    @property
    def names(self) -> tuple[str, ...]:
        """Those of its two inputs."""

    def bind(self, operands: Sequence[Any]) -> Binding:
        """Reads the call's `Operand`s, in the order of `Arrays`. Raises where they make no problem."""


#: Gives the binding and what runs it, from the operation, the operands, their place and the caller's own settings.
Resolver = Callable[[Any, Sequence[Operand | None], Place, Any], tuple[Binding, Executable | None]]


class Dispatcher:
    def __init__(self, resolve: Resolver) -> None:
        self._resolve = resolve
        self._calls: dict[tuple[Any, ...], Call] = {}

    def __call__(self, operation: Operation, arrays: Arrays, stream: Any, settings: Hashable) -> Any:
        first, second, out, bias, scale_a, scale_b = arrays
        try:  # spelled out, since a loop takes as long as the probes do
            first_key, first_at = FRAMEWORKS[type(first)].probe(first)
            second_key, second_at = FRAMEWORKS[type(second)].probe(second)
            out_key, out_at = _ABSENT if out is None else FRAMEWORKS[type(out)].probe(out)
            bias_key, bias_at = _ABSENT if bias is None else FRAMEWORKS[type(bias)].probe(bias)
            a_key, a_at = _ABSENT if scale_a is None else FRAMEWORKS[type(scale_a)].probe(scale_a)
            b_key, b_at = _ABSENT if scale_b is None else FRAMEWORKS[type(scale_b)].probe(scale_b)
            call = self._calls[operation, settings, first_key, second_key, out_key, bias_key, a_key, b_key]
        except (KeyError, TypeError):
            call = None
        if call is None:
            return self._first_call(operation, arrays, stream, settings)
        addresses = first_at, second_at, out_at, bias_at, a_at, b_at, 0, 0
        return call.run(first, out, addresses) if stream is None else call.run_on(first, out, addresses, stream)

    def _first_call(self, operation: Operation, arrays: Arrays, stream: Any, settings: Hashable) -> Any:
        names = (*operation.names, *LATER_BUFFERS)
        given = [slot for slot, array in enumerate(arrays) if array is not None or slot < OUT_SLOT]
        foreign = [slot for slot in given if is_foreign(names[slot], arrays[slot])]
        if foreign:
            return self._borrowing(operation, arrays, foreign, stream, settings)
        described = {slot: framework_of(arrays[slot]).describe(names[slot], arrays[slot]) for slot in given}
        place = _common_place(described, names)
        if OUT_SLOT in described:
            _check_output(described[OUT_SLOT])
        operands = [described[slot].operand if slot in described else None for slot in range(len(arrays))]
        probes = [_ABSENT if array is None else framework_of(array).probe(array) for array in arrays]
        keys, addresses = zip(*probes, strict=True)

        copied = [slot for slot, each in described.items() if not each.plain or (slot > OUT_SLOT and _strided(each))]
        if copied:
            Overlap(operands, names).check(addresses)
            framework = framework_of(arrays[0])
            with framework.using(_stream_of(stream, arrays[0], place), place):
                copies = {slot: framework_of(arrays[slot]).plain_copy(arrays[slot]) for slot in copied}
                return self(
                    operation, tuple(copies.get(slot, array) for slot, array in enumerate(arrays)), stream, settings
                )

        binding, executable = self._resolve(operation, operands, place, settings)
        call = Call(binding, executable, operands, names, place, arrays)
        remember(self._calls, (operation, settings, *keys), call)
        run = call.run if stream is None else call.run_on
        return run(arrays[0], arrays[OUT_SLOT], (*addresses, 0, 0), stream)

    def _borrowing(
        self, operation: Operation, arrays: Arrays, foreign: list[int], stream: Any, settings: Hashable
    ) -> Any:
        from ..arrays import dlpack_arrays

        handle = 0 if stream is None else stream_handle(stream)
        if stream is None and 0 not in foreign:
            handle = _stream_of(None, arrays[0], framework_of(arrays[0]).describe(operation.names[0], arrays[0]).place)
        with dlpack_arrays.FRAMEWORK.using(handle, HOST):
            borrowed = [dlpack_arrays.Borrowed(each) if slot in foreign else each for slot, each in enumerate(arrays)]
            result = arrays[OUT_SLOT]
            if result is None and 0 in foreign:
                # Only the framework knows how a new array of its kind lies, so it is made first and passed as `out`.
                names = (*operation.names, *LATER_BUFFERS)
                operands = [
                    None if each is None or is_foreign(name, each) else framework_of(each).describe(name, each).operand
                    for name, each in zip(names, borrowed, strict=False)
                ]
                result = dlpack_arrays.FRAMEWORK.empty(borrowed[0], operation.bind(operands).out)
                borrowed[OUT_SLOT] = dlpack_arrays.Borrowed(result, new=True) if is_foreign("out", result) else result
            made = self(operation, tuple(borrowed), stream, settings)
        dlpack_arrays.wait_for(borrowed[foreign[0]].description.place, handle)
        return made if result is None else result


def _common_place(described: dict[int, Description], names: Sequence[str]) -> Place:
    place = described[0].place
    for slot, each in described.items():
        if each.place != place:
            raise ArgumentError(f"{names[0]} is on {place} and {names[slot]} on {each.place}; they must share a device")
    return place


def _check_output(out: Description) -> None:
    if out.operand.overlaps_itself():
        raise ArgumentError(
            f"out shares bytes with itself: its shape is {out.operand.shape}, its strides {out.operand.strides}"
        )
    if not out.writable:
        raise ArgumentError("out is read-only")
    if not out.plain:
        raise ArgumentError("out is byte-swapped, misaligned or lazily negated, so it cannot be written in place")


def _strided(vector: Description) -> bool:
    """Kernels read a bias or a scale as one contiguous run."""
    operand = vector.operand
    return operand.used_strides() != operand._replace(strides=dense_strides(operand.shape)).used_strides()


def _stream_of(stream: Any, array: Any, place: Place) -> int:
    if stream is not None:
        return stream_handle(stream)
    return 0 if place is HOST else framework_of(array).current_stream(place.ordinal)
