"""The path of every call on arrays: checked and bound once for each way that they lie, then launched from a cache."""

from collections.abc import Callable, Hashable, Mapping
from functools import cache
from typing import Any

from ..arrays import FRAMEWORKS, Description, framework_of, is_foreign, stream_handle
from ..caching import remember
from ..devices import HOST, Location
from ..errors import ArgumentError
from ..operand import Operand, dense_strides
from ..ops.binding import Binding, CallOptions
from ..ops.problem import Problem
from ..ops.weight_call import has_weights, weight_call
from .bound import Call, Overlap
from .execution import Executable
from .imported import ImportedCall

_ABSENT = None, 0

#: Gives the binding and what runs it, from the options, the operands, their place and the caller's own settings.
Resolver = Callable[[Any, Mapping[str, Operand], Location, Any], tuple[Binding, Executable | None]]


class Dispatcher:
    def __init__(self, resolve: Resolver) -> None:
        self._resolve = resolve
        self._calls: dict[tuple[Any, ...], Call | ImportedCall] = {}

    def __call__(self, options: CallOptions, arrays: tuple[Any, ...], out: Any, stream: Any, settings: Hashable) -> Any:
        """`arrays` are those that the call reads, in the order of `options.names`."""
        first, second = arrays[0], arrays[1]
        try:  # the usual arrays are spelled out, since a loop takes as long as the probes do
            first_key, first_at = FRAMEWORKS[type(first)].probe(first)
            second_key, second_at = FRAMEWORKS[type(second)].probe(second)
            out_key, out_at = _ABSENT if out is None else FRAMEWORKS[type(out)].probe(out)
            addresses: tuple[int, ...]
            if len(arrays) == 2:
                key: tuple[Any, ...] = options, settings, out_key, first_key, second_key
                addresses = out_at, first_at, second_at
            else:
                third_key, third_at = FRAMEWORKS[type(arrays[2])].probe(arrays[2])
                key = options, settings, out_key, first_key, second_key, third_key
                addresses = out_at, first_at, second_at, third_at
                for array in arrays[3:] if len(arrays) > 3 else ():
                    array_key, at = FRAMEWORKS[type(array)].probe(array)
                    key += (array_key,)
                    addresses += (at,)
            call = self._calls.get(key)
        except (KeyError, TypeError):
            call, key, addresses = None, (), ()
        if call is None:
            inputs = dict(zip(options.names, arrays, strict=True))
            return self._first_call(options, inputs, out, stream, settings, key, addresses)
        return call.run(first, out, addresses) if stream is None else call.run_on(first, out, addresses, stream)

    def _first_call(
        self,
        options: CallOptions,
        inputs: dict[str, Any],
        out: Any,
        stream: Any,
        settings: Hashable,
        key: tuple[Any, ...],
        addresses: tuple[int, ...],
    ) -> Any:
        """`key` and `addresses` are empty if the arrays could not be probed, as when one is of a new type."""
        if has_weights(options, inputs):
            return self._with_weights(options, inputs, out, stream, settings)
        arrays, first = inputs if out is None else inputs | {"out": out}, inputs[options.names[0]]
        if not key and (foreign := _foreign(arrays)):
            return self._borrowing(options, arrays, foreign, stream, settings)
        described = {name: FRAMEWORKS[type(array)].describe(name, array) for name, array in arrays.items()}
        place = _common_place(described)
        for name in ("out",) * (out is not None) + options.problem_type.further_outputs:
            _check_output(name, described[name])
        operands = {name: each.operand for name, each in described.items()}
        if not key:
            keys, addresses = _probed(out, *inputs.values())
            key = options, settings, *keys

        runs = _run_roles(options.problem_type)  # type: ignore[arg-type]  # a class is hashable
        copied = [
            name for name, each in described.items() if not each.plain or (name in runs and _has_gaps(each, runs[name]))
        ]
        if copied:
            Overlap(operands, options).check(addresses)
            with framework_of(first).using(_stream_of(stream, first, place), place):
                copies = {name: framework_of(inputs[name]).plain_copy(inputs[name]) for name in copied}
                return self(options, tuple((inputs | copies).values()), out, stream, settings)

        binding, executable = self._resolve(options, operands, place, settings)
        call = Call(binding, executable, operands, options, place, arrays)
        remember(self._calls, key, call)
        return (call.run if stream is None else call.run_on)(first, out, addresses, stream)

    def _with_weights(
        self, dense: CallOptions, inputs: dict[str, Any], out: Any, stream: Any, settings: Hashable
    ) -> Any:
        """Makes the call on the weights' arrays, and keeps it under the weights' own keys too."""
        options, arrays = weight_call(dense, inputs)
        result = self(options, arrays, out, stream, settings)
        if all(type(each) in FRAMEWORKS for each in (*arrays, out) if each is not None):
            call = self._calls.get((options, settings, *_probed(out, *arrays)[0]))
            if isinstance(call, Call):
                key = dense, settings, *_probed(out, *inputs.values())[0]
                remember(self._calls, key, ImportedCall(call, options.array_counts))
        return result

    def _borrowing(
        self, options: CallOptions, arrays: dict[str, Any], foreign: list[str], stream: Any, settings: Hashable
    ) -> Any:
        from ..arrays import dlpack_arrays

        first, result = options.names[0], arrays.get("out")
        handle = 0 if stream is None else stream_handle(stream)
        if stream is None and first not in foreign:
            handle = _stream_of(None, arrays[first], framework_of(arrays[first]).describe(first, arrays[first]).place)
        with dlpack_arrays.FRAMEWORK.using(handle, HOST):
            borrowed = arrays | {name: dlpack_arrays.Borrowed(arrays[name]) for name in foreign}
            if result is None and first in foreign:
                # Only the framework knows how a new array of its kind lies, so it is made first and passed as `out`.
                operands = {name: framework_of(each).describe(name, each).operand for name, each in borrowed.items()}
                result = dlpack_arrays.FRAMEWORK.empty(borrowed[first], options.bind(operands).out)
                borrowed["out"] = dlpack_arrays.Borrowed(result, new=True) if is_foreign("out", result) else result
            made = self(options, tuple(borrowed[name] for name in options.names), borrowed.get("out"), stream, settings)
        dlpack_arrays.wait_for(borrowed[foreign[0]].description.place, handle)
        return made if result is None else result


def _foreign(arrays: Mapping[str, Any]) -> list[str]:
    """Those that have to be borrowed. The types of the others are in `FRAMEWORKS` afterwards."""
    return [name for name, each in arrays.items() if type(each) not in FRAMEWORKS and is_foreign(name, each)]


def _probed(*arrays: Any) -> tuple[tuple[Any, ...], tuple[int, ...]]:
    """Their keys, and their addresses."""
    keys, addresses = zip(
        *(_ABSENT if each is None else framework_of(each).probe(each) for each in arrays), strict=True
    )
    return keys, addresses


def _common_place(described: Mapping[str, Description]) -> Location:
    first = next(iter(described))
    place = described[first].place
    for name, each in described.items():
        if each.place != place:
            raise ArgumentError(f"{first} is on {place} and {name} on {each.place}; they must share a device")
    return place


def _check_output(name: str, out: Description) -> None:
    if out.operand.overlaps_itself():
        raise ArgumentError(
            f"{name} shares bytes with itself: its shape is {out.operand.shape}, its strides {out.operand.strides}"
        )
    if not out.writable:
        raise ArgumentError(f"{name} is read-only")
    if not out.plain:
        raise ArgumentError(f"{name} is byte-swapped, misaligned or lazily negated, so it cannot be written in place")


@cache
def _run_roles(kind: type[Problem]) -> dict[str, str]:
    """The buffers that kernels may read as one contiguous run: a bias, or a scale for each row or column."""
    return {buffer.name: buffer.role for buffer in kind.buffers if buffer.role in ("vector", "scale")}


def _has_gaps(array: Description, role: str) -> bool:
    operand = array.operand
    if role == "scale" and sum(length > 1 for length in operand.shape) > 1:
        return False
    return operand.used_strides() != operand._replace(strides=dense_strides(operand.shape)).used_strides()


def _stream_of(stream: Any, array: Any, place: Location) -> int:
    if stream is not None:
        return stream_handle(stream)
    return 0 if place is HOST else framework_of(array).current_stream(place.ordinal)
