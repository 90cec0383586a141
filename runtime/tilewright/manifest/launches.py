"""A solution for one problem, as plain numbers: all that a host needs in order to launch it."""

import math
import struct
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, fields
from typing import Any, NamedTuple

from ..caching import cached_property

FORMATS = {"i32": "i", "u32": "I", "i64": "q", "f32": "f", "pointer": "Q", "tensor_map": "128s"}
_ADDRESS_TYPES = ("pointer", "tensor_map")
_POINTER = struct.Struct(f"={FORMATS['pointer']}")

#: For each buffer as a launch's values name it, its name in the problem and its place among a call's addresses.
Slots = Mapping[Any, tuple[str | None, int | None]]
_NO_BUFFER = None, None


class Argument(NamedTuple):
    """A number with its `value`, or a pointer into a `buffer`. A tensor map's `value` holds the driver's inputs."""

    name: str
    offset: int
    type: str
    value: Any = None
    buffer: str | None = None
    byte_offset: int = 0
    #: The buffer's place among a call's addresses, or None for a null pointer.
    slot: int | None = None

    def to_json(self) -> dict[str, Any]:
        head = {"name": self.name, "offset": self.offset, "type": self.type}
        if self.type not in _ADDRESS_TYPES:
            return {**head, "value": self.value if math.isfinite(self.value) else str(self.value)}
        return {**head, "buffer": self.buffer, "byte_offset": self.byte_offset, **(self.value or {})}


@dataclass(frozen=True, eq=False)
class Parameter:
    """Its value stands at `place` among a launch's values. An address has its buffer there, then its byte offset."""

    name: str
    offset: int
    type: str
    place: int
    #: For a tensor map, the place of each of the driver's inputs. One that has a value for each axis has a slice.
    inputs: Mapping[str, int | slice] = field(default_factory=dict)


class Signature:
    """A kernel's parameters, which all its launches share. Those that are numbers have consecutive places."""

    def __init__(self, parameters: Iterable[Parameter]) -> None:
        self.parameters = tuple(parameters)
        self.offsets = tuple(each.offset for each in self.parameters)
        self.pointers = [each for each in self.parameters if each.type == "pointer"]
        self.tensor_maps = [each for each in self.parameters if each.type == "tensor_map"]
        places = [each.place for each in self.parameters if each.type not in _ADDRESS_TYPES]
        self.numbers = slice(places[0], places[-1] + 1) if places else slice(0)
        layout = "="
        for each in self.parameters:
            code = FORMATS[each.type]
            layout += f"{each.offset - struct.calcsize(layout)}x"
            layout += f"{struct.calcsize(code)}x" if each.type in _ADDRESS_TYPES else code
        #: Takes the numbers, and leaves zeros for the addresses.
        self.packing = struct.Struct(layout)

    def __reduce__(self) -> tuple[Any, ...]:
        return Signature, (self.parameters,)


class CompactArguments(NamedTuple):
    """A launch's arguments as launchers read them: the `values` as its recipe gave them, and where each one stands.

    A convolution has some seventy arguments. A record for each would take longer to make than to launch, and would slow
    every collection of garbage while the call is cached. So those records are made only for a reader.
    """

    signature: Signature
    values: tuple[Any, ...]
    slots: Slots

    @classmethod
    def of(cls, arguments: Sequence[Argument]) -> "CompactArguments":
        values = [each.value for each in arguments if each.type not in _ADDRESS_TYPES]
        numbers, parameters, slots = iter(range(len(values))), [], {}
        for name, offset, kind, inputs, buffer, byte_offset, slot in arguments:
            if kind not in _ADDRESS_TYPES:
                parameters.append(Parameter(name, offset, kind, next(numbers)))
                continue
            places: dict[str, int | slice] = {}
            parameters.append(Parameter(name, offset, kind, len(values), places))
            slots[offset] = buffer, slot
            values += offset, byte_offset
            for key, each in (inputs or {}).items():
                is_axes = isinstance(each, tuple | list)
                places[key] = slice(len(values), len(values) + len(each)) if is_axes else len(values)
                values += each if is_axes else [each]
        return cls(Signature(parameters), tuple(values), slots)

    def in_use(self, addresses: Iterable[Parameter]) -> list[tuple[Parameter, int, int]]:
        """Those that are not null, each with its slot and its byte offset."""
        _, values, slots = self
        return [
            (each, slot, values[each.place + 1])
            for each in addresses
            if (slot := slots.get(values[each.place], _NO_BUFFER)[1]) is not None
        ]

    def record(self, parameter: Parameter) -> Argument:
        head, value = (parameter.name, parameter.offset, parameter.type), self.values[parameter.place]
        if parameter.type not in _ADDRESS_TYPES:
            return Argument(*head, float(value) if parameter.type == "f32" else int(value))
        (buffer, slot), inputs = self.slots.get(value, _NO_BUFFER), None
        if parameter.inputs:
            given = ((key, self.values[place]) for key, place in parameter.inputs.items())
            inputs = {key: tuple(map(int, each)) if isinstance(each, tuple) else each for key, each in given}
        return Argument(*head, inputs, buffer, int(self.values[parameter.place + 1]) if buffer else 0, slot)


@dataclass(frozen=True)
class Launch:
    """One kernel launch. The grid counts blocks; `shared_bytes` is dynamic, and on the CPU each thread's scratch."""

    binary: str | None
    symbol: str
    grid: tuple[int, ...]
    block: tuple[int, ...]
    cluster: tuple[int, ...]
    attributes: dict[str, int]
    shared_bytes: int
    arguments: tuple[Argument, ...]

    @classmethod
    def of_compact(cls, members: dict[str, Any]) -> "Launch":
        """Its `members` have `compact` in place of `arguments`, which are made when they are first read."""
        launch = object.__new__(cls)
        object.__setattr__(launch, "__dict__", members)
        return launch

    @cached_property  # type: ignore[no-redef]
    def arguments(self) -> tuple[Argument, ...]:
        return tuple(map(self.compact.record, self.compact.signature.parameters))

    @cached_property
    def compact(self) -> CompactArguments:
        return CompactArguments.of(self.arguments)

    def to_json(self) -> dict[str, Any]:
        plain = {each.name: getattr(self, each.name) for each in fields(self)}
        shapes = {key: list(plain[key]) for key in ("grid", "block", "cluster")}
        return {**plain, **shapes, "arguments": [argument.to_json() for argument in self.arguments]}


@dataclass(frozen=True)
class Solution:
    """The launches, in order, with the launch parameters that gave them and the model's estimate of their time.

    All but the parameters are worked out on first use, since selection alone does not need them.
    """

    parameters: dict[str, int]
    _estimate: Callable[[], float] = field(repr=False)
    _records: Callable[[], tuple[int, tuple[Launch, ...]]] = field(repr=False)

    @cached_property
    def estimate_us(self) -> float:
        return self._estimate()

    @property
    def workspace_bytes(self) -> int:
        return self._recorded[0]

    @property
    def launches(self) -> tuple[Launch, ...]:
        return self._recorded[1]

    @cached_property
    def _recorded(self) -> tuple[int, tuple[Launch, ...]]:
        return self._records()

    def to_json(self) -> dict[str, Any]:
        head = {key: getattr(self, key) for key in ("workspace_bytes", "parameters", "estimate_us")}
        return {**head, "launches": [launch.to_json() for launch in self.launches]}


class ArgumentPacker:
    """Lays a launch's arguments out as bytes, for any addresses. Tensor maps are left as zeros."""

    def __init__(self, launch: Launch) -> None:
        self._signature, self._values, _ = arguments = launch.compact
        self._pointers = arguments.in_use(self._signature.pointers)

    @property
    def size(self) -> int:
        return self._signature.packing.size

    def __call__(self, addresses: tuple[int, ...]) -> bytes:
        return bytes(self.writable(addresses))

    def writable(self, addresses: tuple[int, ...]) -> bytearray:
        content = bytearray(self._signature.packing.pack(*self._values[self._signature.numbers]))
        for pointer, slot, byte_offset in self._pointers:
            _POINTER.pack_into(content, pointer.offset, addresses[slot] + byte_offset)
        return content
