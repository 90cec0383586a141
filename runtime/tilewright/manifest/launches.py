"""A solution for one problem, as plain numbers: all that a host needs in order to launch it."""

import math
import struct
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field, fields
from typing import Any, NamedTuple

from ..caching import cached_property

FORMATS = {"i32": "i", "u32": "I", "i64": "q", "f32": "f", "pointer": "Q", "tensor_map": "128s"}
_ADDRESS_TYPES = ("pointer", "tensor_map")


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


class Signature:
    """The name, offset and type of each of a kernel's arguments, which all its launches share."""

    def __init__(self, parameters: Iterable[tuple[str, int, str]]) -> None:
        self.parameters = tuple(parameters)
        self.offsets = tuple(offset for _, offset, _ in self.parameters)
        self.address_places = [at for at, (_, _, kind) in enumerate(self.parameters) if kind in _ADDRESS_TYPES]
        layout = "="
        for _, offset, kind in self.parameters:
            layout += f"{offset - struct.calcsize(layout)}x{FORMATS[kind]}"
        self.packing = struct.Struct(layout)

    def __reduce__(self) -> tuple[Any, ...]:
        return Signature, (self.parameters,)


class CompactArguments(NamedTuple):
    """A launch's arguments as launchers read them. `numbers` are the values of those that are no `addresses`.

    A convolution has some seventy numbers. A record for each would take longer to make than to launch, and would slow
    every collection of garbage while the call is cached. So those records are made only for a reader.
    """

    signature: Signature
    numbers: tuple[float, ...]
    addresses: tuple[Argument, ...]

    @classmethod
    def of(cls, arguments: Sequence[Argument]) -> "CompactArguments":
        numbers = tuple(each.value for each in arguments if each.type not in _ADDRESS_TYPES)
        addresses = tuple(each for each in arguments if each.type in _ADDRESS_TYPES)
        return cls(Signature(each[:3] for each in arguments), numbers, addresses)

    def records(self) -> tuple[Argument, ...]:
        numbers, addresses = iter(self.numbers), iter(self.addresses)
        return tuple(
            next(addresses) if kind in _ADDRESS_TYPES else Argument(name, offset, kind, next(numbers))
            for name, offset, kind in self.signature.parameters
        )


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
    def of_compact(cls, compact: CompactArguments, **others: object) -> "Launch":
        """A launch whose `arguments` are made when they are first read."""
        launch = object.__new__(cls)
        vars(launch).update(others, compact=compact)
        return launch

    @cached_property  # type: ignore[no-redef]
    def arguments(self) -> tuple[Argument, ...]:
        return self.compact.records()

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
        arguments = launch.compact
        self._values: list[Any] = [*arguments.numbers]
        self._pointers: list[tuple[int, int, int]] = []
        for index, each in zip(arguments.signature.address_places, arguments.addresses, strict=True):
            self._values.insert(index, 0 if each.type == "pointer" else b"")
            if each.type == "pointer" and each.slot is not None:
                self._pointers.append((index, each.slot, each.byte_offset))
        self._pack, self.size = arguments.signature.packing.pack, arguments.signature.packing.size

    def __call__(self, addresses: tuple[int, ...]) -> bytes:
        values = self._values.copy()
        for index, slot, byte_offset in self._pointers:
            values[index] = addresses[slot] + byte_offset
        return self._pack(*values)
